"""Quasi-Newton steps from a poor start to near a maximum, for a target whose Hessian would have to be differenced.

The estimate of the inverse of minus the Hessian is held as A'A. The rows of A are the axes of the Gaussian that the
steps have seen so far, each one sd long. BFGS's update is applied to A itself, so the estimate stays definite.

A target with no gradient is differenced along those axes, and not along its coordinates. On a narrow ridge only that
resolves the slope along the ridge. The same values give the curvature along each axis, which resets its length.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, cbrt, fabs, isfinite, sqrt
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport aligned_empty, simd
from fastlap._core.targets.target cimport FAILED, OK, Status, Target
from fastlap._core.util.clock cimport seconds, signals_due
from fastlap._core.util.vectors cimport add_scaled

import numpy as np


cpdef enum Ending:
    CLIMBING  # the steps ran out
    SETTLED  # the gradient has all but vanished
    STALLED  # no higher point was found, or the gradient is not finite

# The ascent has settled at this decrement, a millionth of an sd, or once the next gain is a few rounding errors.
cdef double SETTLED_DECREMENT = 1e-12
cdef double ROUNDING_ERRORS = 10

# A step must gain this share of what its slope predicts. It is the usual constant in Armijo's rule.
cdef double SUFFICIENT_GAIN = 1e-4
# A step to the top of a parabola gains half of that prediction. One that gains more than this share is lengthened.
cdef double TOO_SHORT_GAIN = 0.7
cdef double LENGTHENING = 3
# A step that fails is cut to the top of the parabola through what is known, but to between these shares of itself.
cdef double LEAST_CUT = 0.1
cdef double MOST_CUT = 0.5
# A line search cuts or lengthens at most this often, which spans ten powers of ten or more.
cdef int MAX_TRIALS = 30
# The first trial moves no coordinate by more than this times 1 + |v|. Where the curvature is slight, a whole step would
# land on a far plateau, or at a point where the user's function fails.
cdef double LONGEST_MOVE = 1

# A difference's step, in sds, is this times the cube root of the value's rounding error, as balances that against
# truncation. It is at most LONGEST_DIFFERENCE, unless the bend would then be under LEAST_BEND_ERRORS rounding errors.
cdef double DIFFERENCE_PER_CUBE_ROOT = 2
cdef double LONGEST_DIFFERENCE = 0.3
cdef double LEAST_BEND_ERRORS = 100
# One step or difference lengthens an axis by at most this factor, since a slight curvature seldom holds far.
cdef double MOST_STRETCH = 3
# A difference shortens it by at most this one, and is then taken again, since it was too long to give the slope.
cdef double MOST_SHRINKAGE = 30


cdef class Approach:
    """An ascent from `start` that can be resumed. The rows of `axes` are the first guess at the Gaussian's axes.

    The point moves only along those rows, so a row of zeros holds a coordinate fixed.
    `point` and `axes` change in place as it runs. `precision` is the relative error of the target's values.
    """

    cdef readonly object point, axes
    cdef readonly double value
    cdef Target target
    cdef Py_ssize_t dim
    cdef double precision, last_signal_check
    cdef double[:, ::1] rows
    # `slopes` and `step` are in units of the axes, and `move` is that step in the target's coordinates.
    cdef double[::1] position, trial, move, gradient, slopes, last_slopes, step, work

    def __init__(self, Target target not None, start, axes, double precision):
        if np.shape(start) != (target.dim,) or np.shape(axes) != (target.dim, target.dim):
            raise ValueError(f"start and axes must both be of dimension {target.dim}.")
        self.target, self.dim, self.precision = target, target.dim, precision
        self.position = self.point = np.array(start, dtype=np.float64)
        self.rows = self.axes = np.array(axes, dtype=np.float64, order="C")
        cdef double[:, ::1] vectors = np.zeros((6, self.dim))
        self.trial, self.move, self.gradient = vectors[0], vectors[1], vectors[2]
        self.slopes, self.last_slopes, self.step = vectors[3], vectors[4], vectors[5]
        self.work = aligned_empty(target.work_size)
        self.last_signal_check = seconds()

    def run(self, int steps, double tolerance=SETTLED_DECREMENT):
        """Take at most this many steps, each of one gradient, until the decrement is below `tolerance`."""
        cdef int ending
        with nogil:
            ending = self.ascend(steps, tolerance)
        return Ending(ending)

    cdef int ascend(self, int steps, double tolerance) except -1 nogil:
        cdef double decrement
        self.value = self.evaluate(&self.position[0], NULL)
        if self.value == -INFINITY or not self.measure_slopes():
            return STALLED
        for _ in range(steps):
            decrement = simd.dot(&self.slopes[0], &self.slopes[0], self.dim)
            if decrement < max(tolerance, ROUNDING_ERRORS * self.rounding()):
                return SETTLED
            if not (isfinite(decrement) and self.search_line(decrement)):
                return STALLED
            memcpy(&self.last_slopes[0], &self.slopes[0], self.dim * sizeof(double))
            if not self.measure_slopes():
                return STALLED
            self.update_axes()
        return CLIMBING

    cdef double rounding(self) noexcept nogil:
        return self.precision * (fabs(self.value) + 1)

    cdef double evaluate(self, const double* v, double* gradient) except? INFINITY nogil:
        """The value at v, or minus infinity if it is rejected."""
        cdef double value
        if signals_due(&self.last_signal_check):
            with gil:
                PyErr_CheckSignals()
        cdef Status status = self.target.evaluate(v, &value, gradient, NULL, &self.work[0])
        if status == FAILED:
            with gil:
                self.target.raise_failure()
        return value if status == OK else -INFINITY

    cdef double gain_along(self, const double* direction, double length) except? INFINITY nogil:
        add_scaled(&self.position[0], length, direction, self.dim, &self.trial[0])
        return self.evaluate(&self.trial[0], NULL) - self.value

    cdef int search_line(self, double slope) except -1 nogil:
        """Move along the quasi-Newton step, on which the value has this slope. False if no point on it is higher."""
        cdef Py_ssize_t i, dim = self.dim
        cdef double length = 1, gain, further
        simd.combine_rows(&self.rows[0, 0], dim, dim, dim, &self.slopes[0], &self.move[0])
        for i in range(dim):
            if length * fabs(self.move[i]) > LONGEST_MOVE * (1 + fabs(self.position[i])):
                length = LONGEST_MOVE * (1 + fabs(self.position[i])) / fabs(self.move[i])

        for _ in range(MAX_TRIALS):
            gain = self.gain_along(&self.move[0], length)
            if gain > SUFFICIENT_GAIN * length * slope:
                break
            if length * slope < self.rounding():
                return False
            length *= min(max(length * slope / (2 * (length * slope - gain)), LEAST_CUT), MOST_CUT)
        else:
            return False
        for _ in range(MAX_TRIALS):
            if gain < TOO_SHORT_GAIN * length * slope:
                break
            further = self.gain_along(&self.move[0], LENGTHENING * length)
            if not further > gain:
                break
            length, gain = LENGTHENING * length, further

        for i in range(dim):
            self.position[i] += length * self.move[i]
            self.move[i] *= length
            self.step[i] = length * self.slopes[i]
        return True

    cdef int measure_slopes(self) except -1 nogil:
        """Set the value, and the derivative along each axis, at the present point. False if they cannot be had."""
        cdef Py_ssize_t i
        self.value = self.evaluate(&self.position[0], &self.gradient[0] if self.target.order else NULL)
        if self.value == -INFINITY:
            return False
        if self.target.order:
            simd.dot_rows(&self.rows[0, 0], self.dim, self.dim, self.dim, &self.gradient[0], &self.slopes[0])
            return True
        for i in range(self.dim):
            if not self.difference_along(i):
                return False
        return True

    cdef int difference_along(self, Py_ssize_t i) except -1 nogil:
        """Set the slope along axis i by a central difference, and rescale the axis to a curvature of one."""
        cdef double rounding = self.rounding(), ahead, behind, stretch
        cdef double reach = max(min(DIFFERENCE_PER_CUBE_ROOT * cbrt(rounding), LONGEST_DIFFERENCE),
                                sqrt(LEAST_BEND_ERRORS * rounding))
        for _ in range(MAX_TRIALS):
            ahead, behind = self.gain_along(&self.rows[i, 0], reach), self.gain_along(&self.rows[i, 0], -reach)
            self.slopes[i] = (ahead - behind) / (2 * reach)
            stretch = reach / sqrt(fabs(ahead + behind))
            if stretch * MOST_SHRINKAGE > 1:
                self.rescale(i, min(stretch, MOST_STRETCH))
                return True
            self.rescale(i, 1 / MOST_SHRINKAGE)
        return False

    cdef void rescale(self, Py_ssize_t i, double factor) noexcept nogil:
        """Multiply axis i by this factor, and keep all that is measured in its units."""
        cdef Py_ssize_t j
        for j in range(self.dim):
            self.rows[i, j] *= factor
        self.slopes[i] *= factor
        self.last_slopes[i] *= factor
        self.step[i] /= factor

    cdef void update_axes(self) noexcept nogil:
        """BFGS's update for the step s and the slopes' fall y: A -= q s'A, with q = y / s'y - s / sqrt(s'y s's)."""
        cdef Py_ssize_t i, j, dim = self.dim
        cdef double* step = &self.step[0]
        cdef double* move = &self.move[0]
        cdef double* axis
        cdef double rise = simd.dot(step, &self.slopes[0], dim), square = simd.dot(step, step, dim)
        cdef double curvature = simd.dot(step, &self.last_slopes[0], dim) - rise
        cdef double weight, stretch
        if not 0 < curvature < INFINITY:
            return
        # The update is slow to lengthen axes that are too short, as all are after a poor start. So a step that met too
        # little curvature first lengthens them all.
        stretch = min(max(sqrt(square / curvature), 1), MOST_STRETCH)
        for i in range(dim):
            weight = (stretch * (self.last_slopes[i] - self.slopes[i]) / curvature
                      - step[i] / (sqrt(curvature) * sqrt(square)))
            axis = &self.rows[i, 0]
            for j in range(dim):
                axis[j] = stretch * axis[j] - weight * move[j]
            self.slopes[i] = stretch * self.slopes[i] - weight * rise
