"""BFGS in whitened coordinates, for where a Hessian at every step would cost too much.

SciPy's BFGS takes longer than the rest of a small fit, holds a dense matrix, and fails at a NaN.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, isfinite, sqrt
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport aligned_empty, simd
from fastlap._core.targets.target cimport FAILED, OK, Status, Target
from fastlap._core.util.clock cimport seconds, signals_due
from fastlap._core.util.vectors cimport add_scaled

from collections import namedtuple

import numpy as np


cpdef enum Ending:
    SETTLED  # near a maximum, or against the edge of the support
    KNOWN  # in the basin of a known mode
    UNFINISHED  # out of steps
    LOST  # the density is zero at the start

# A climb has settled once a step gains fewer nats than this, as one of 0.005 sds would. Newton's method does the rest.
cdef double SETTLED_GAIN = 1e-5
# A step is at most this many times as long as the last, so that a flat stretch cannot throw the climb far off. But it
# may always be one sd long, and never more than LONGEST_STEP sds.
cdef double STEP_GROWTH = 4
cdef double LONGEST_STEP = 1e4

# The line search compares the gain with the one that the slope predicts. A step to the top of a parabola gains half of
# that. One that gains less than the first share is cut back, and one that gains more than the second is doubled.
cdef double LEAST_GAIN_SHARE = 0.1
cdef double MOST_GAIN_SHARE = 0.6
cdef double CUT_BACK = 4
# It gives up outside these multiples of the step.
cdef double SHORTEST_MULTIPLE = 1e-9
cdef double LONGEST_MULTIPLE = 1e6

# A forward difference is this many roots of the values' relative error long, in sds. That balances truncation against
# rounding for values of about a million. For coarse values, as in single precision, it stops at the second length.
cdef double DIFFERENCE_PER_ROOT = 2000
cdef double LONGEST_DIFFERENCE = 0.05
# A target's own gradient counts as this many calls, about what a pass forwards and backwards takes.
cdef Py_ssize_t GRADIENT_CALLS = 3
CALLS_PER_GRADIENT = GRADIENT_CALLS  # the same, for Python

# Where a climb ended. `slope` is the length of the last whitened gradient, which stays large at a kink or an edge.
Climb = namedtuple("Climb", "ending point value slope", module=__name__)


cdef class InverseHessian:
    """BFGS's estimate of the inverse of minus the Hessian, from up to `max_steps` steps. It begins as the identity.

    It is never formed, but applied from the steps by Nocedal's (1980) two loops. So no matrix is dim by dim.
    """

    def __init__(self, Py_ssize_t dim, Py_ssize_t max_steps):
        self.dim, self.count, self.scale = dim, 0, 1
        self.steps, self.falls = np.empty((max_steps, dim)), np.empty((max_steps, dim))
        self.curvatures, self.amounts = np.empty(max_steps), np.empty(max_steps)

    cdef void reset(self) noexcept nogil:
        self.count, self.scale = 0, 1

    cdef bint take_in(self, const double* step, const double* fall) noexcept nogil:
        cdef double curvature = simd.dot(step, fall, self.dim)
        if not curvature > 0 or self.count == self.steps.shape[0]:
            return False
        memcpy(&self.steps[self.count, 0], step, self.dim * sizeof(double))
        memcpy(&self.falls[self.count, 0], fall, self.dim * sizeof(double))
        self.curvatures[self.count] = curvature
        self.count += 1
        # Directions that no step has explored are taken to curve as the latest one did.
        self.scale = curvature / simd.dot(fall, fall, self.dim)
        return True

    cdef void multiply(self, double* vector) noexcept nogil:
        cdef Py_ssize_t i, k, dim = self.dim
        cdef double correction
        for k in range(self.count - 1, -1, -1):
            self.amounts[k] = simd.dot(&self.steps[k, 0], vector, dim) / self.curvatures[k]
            add_scaled(vector, -self.amounts[k], &self.falls[k, 0], dim, vector)
        for i in range(dim):
            vector[i] *= self.scale
        for k in range(self.count):
            correction = self.amounts[k] - simd.dot(&self.falls[k, 0], vector, dim) / self.curvatures[k]
            add_scaled(vector, correction, &self.steps[k, 0], dim, vector)

    def update(self, const double[::1] step, const double[::1] fall):
        """Take in a step, and the gradient's fall over it. False if the target was not concave along it."""
        require_length(step, self.dim)
        require_length(fall, self.dim)
        return self.take_in(&step[0], &fall[0])

    def times(self, const double[::1] gradient):
        """The step to the top of the present quadratic model."""
        require_length(gradient, self.dim)
        result = np.array(gradient)
        cdef double[::1] vector = result
        self.multiply(&vector[0])
        return result


cdef class Basins:
    """The points within `radius` sds of any of the Gaussians that have been added."""

    cdef Py_ssize_t dim
    cdef double radius
    cdef double[:, ::1] centres
    cdef double[::1] scores
    cdef size_t[::1] root_addresses
    cdef list roots  # owns the memory at those addresses

    def __init__(self, Py_ssize_t dim, double radius):
        self.dim, self.radius, self.roots = dim, radius, []
        self.centres, self.scores, self.root_addresses = np.empty((0, dim)), np.empty(dim), np.empty(0, np.uintp)

    def add(self, centre, root):
        """Add the Gaussian whose covariance has this lower triangular root."""
        cdef const double[:, ::1] rows = np.ascontiguousarray(root)
        if not rows.shape[0] == rows.shape[1] == self.dim:
            raise ValueError(f"root must have the shape ({self.dim}, {self.dim}).")
        self.centres = np.vstack([self.centres, centre])
        self.roots.append(rows)
        self.root_addresses = np.append(self.root_addresses, np.uintp(<size_t>&rows[0, 0]))

    cdef bint holds(self, const double* point) noexcept nogil:
        """It whitens by forward substitution, which shows a far point to be far within a few coordinates."""
        cdef Py_ssize_t i, k
        cdef double squares
        cdef const double* row
        for k in range(self.centres.shape[0]):
            squares = 0
            for i in range(self.dim):
                row = <const double*>self.root_addresses[k] + i * self.dim
                self.scores[i] = (point[i] - self.centres[k, i] - simd.dot(row, &self.scores[0], i)) / row[i]
                squares += self.scores[i] ** 2
                if not squares < self.radius ** 2:
                    break
            else:
                return True
        return False

    def __contains__(self, const double[::1] point):
        require_length(point, self.dim)
        return self.holds(&point[0])


cdef class Climber:
    """Climbs a target from afar, with a search along each step, until it settles or enters the `known` basins.

    It moves in the span of the rows of `axes`, each of which is about one sd long. If the target has no gradient, it
    takes a forward difference along each. `calls` counts the work so far, in values of the target.
    """

    cdef readonly Py_ssize_t calls
    cdef Target target
    cdef Basins known
    cdef InverseHessian inverse
    cdef const double[:, ::1] axes
    cdef Py_ssize_t dim, rank
    cdef double difference, value, last_signal_check
    cdef double[::1] memory, work
    cdef double* point
    cdef double* trial
    cdef double* offset
    cdef double* target_gradient
    # These three are whitened.
    cdef double* gradient
    cdef double* fall
    cdef double* step

    def __init__(self, Target target not None, axes, double relative_error, Py_ssize_t max_steps, Basins known=None):
        self.target, self.known, self.axes = target, known, np.ascontiguousarray(axes)
        self.rank, self.dim = self.axes.shape[0], target.dim
        if not 0 < self.rank <= self.axes.shape[1] == self.dim or (known is not None and known.dim != self.dim):
            raise ValueError(f"There must be from 1 to {self.dim} axes, and they and the basins need that dimension.")
        self.inverse = InverseHessian(self.rank, max_steps)
        self.difference = min(DIFFERENCE_PER_ROOT * sqrt(relative_error), LONGEST_DIFFERENCE)
        self.memory, self.work = np.zeros(7 * self.dim), aligned_empty(target.work_size)
        self.point = &self.memory[0]
        self.trial, self.offset = self.point + self.dim, self.point + 2 * self.dim
        self.target_gradient, self.gradient = self.point + 3 * self.dim, self.point + 4 * self.dim
        self.fall, self.step = self.point + 5 * self.dim, self.point + 6 * self.dim
        self.last_signal_check = seconds()

    def climb(self, const double[::1] start, Py_ssize_t steps):
        """Take up to this many steps from the start, afresh."""
        require_length(start, self.dim)
        memcpy(self.point, &start[0], self.dim * sizeof(double))
        cdef int ending
        with nogil:
            ending = self.run(steps)
        slope = sqrt(simd.dot(self.gradient, self.gradient, self.rank))
        return Climb(ENDINGS[ending], np.array(self.memory[:self.dim]), self.value, slope)

    cdef int run(self, Py_ssize_t steps) except -1 nogil:
        cdef Py_ssize_t i, taken, rank = self.rank
        cdef double length, multiple, gain, longest = LONGEST_STEP
        self.inverse.reset()
        if not self.evaluate(self.point, &self.value, NULL):
            return LOST
        for taken in range(steps):
            memcpy(self.fall, self.gradient, rank * sizeof(double))
            if not self.find_gradient():  # as on the edge of the support
                return SETTLED
            if taken:
                add_scaled(self.fall, -1, self.gradient, rank, self.fall)
                self.inverse.take_in(self.step, self.fall)
            memcpy(self.step, self.gradient, rank * sizeof(double))
            self.inverse.multiply(self.step)
            length = sqrt(simd.dot(self.step, self.step, rank))
            if length > longest:
                for i in range(rank):
                    self.step[i] *= longest / length
                length = longest

            simd.combine_rows(&self.axes[0, 0], self.dim, rank, self.dim, self.step, self.offset)
            multiple = self.search_line(simd.dot(self.step, self.gradient, rank), &gain)
            if multiple:
                add_scaled(self.point, multiple, self.offset, self.dim, self.point)
            if self.known is not None and self.known.holds(self.point):
                return KNOWN
            if gain < SETTLED_GAIN:
                return SETTLED
            for i in range(rank):
                self.step[i] *= multiple
            longest = min(max(1, STEP_GROWTH * multiple * length), LONGEST_STEP)
        return UNFINISHED

    cdef int evaluate(self, const double* v, double* value, double* gradient) except -1 nogil:
        """Whether the density is positive at v. If it is not, the value is minus infinity."""
        if signals_due(&self.last_signal_check):
            with gil:
                PyErr_CheckSignals()
        self.calls += GRADIENT_CALLS if gradient else 1
        cdef Status status = self.target.evaluate(v, value, gradient, NULL, &self.work[0])
        if status == FAILED:
            with gil:
                self.target.raise_failure()
        if status != OK:
            value[0] = -INFINITY
        return status == OK

    cdef double value_along(self, const double* direction, double multiple) except? -1 nogil:
        cdef double value
        add_scaled(self.point, multiple, direction, self.dim, self.trial)
        self.evaluate(self.trial, &value, NULL)
        return value

    cdef int find_gradient(self) except -1 nogil:
        """Set self.gradient, and return whether it is finite."""
        cdef Py_ssize_t i
        cdef double value, rise
        if self.target.order:
            if not self.evaluate(self.point, &value, self.target_gradient):
                return False
            simd.dot_rows(&self.axes[0, 0], self.dim, self.rank, self.dim, self.target_gradient, self.gradient)
        else:
            for i in range(self.rank):
                rise = self.value_along(&self.axes[i, 0], self.difference) - self.value
                if not isfinite(rise):  # beside the edge of the support, only a move away from it can gain
                    rise = min(self.value - self.value_along(&self.axes[i, 0], -self.difference), 0)
                self.gradient[i] = rise / self.difference
        return isfinite(simd.dot(self.gradient, self.gradient, self.rank))

    cdef double search_line(self, double slope, double* gain) except -1 nogil:
        """A multiple of the offset, with self.value moved to there. Heavy tails and steep walls call for long ones."""
        cdef double longer, multiple = 1, value = self.value_along(self.offset, 1)
        while not value - self.value > LEAST_GAIN_SHARE * multiple * slope:
            multiple /= CUT_BACK
            if multiple < SHORTEST_MULTIPLE:
                gain[0] = 0
                return 0
            value = self.value_along(self.offset, multiple)
        while value - self.value > MOST_GAIN_SHARE * multiple * slope and multiple < LONGEST_MULTIPLE:
            longer = self.value_along(self.offset, 2 * multiple)
            if not longer > value:
                break
            multiple, value = 2 * multiple, longer
        gain[0] = value - self.value
        self.value = value
        return multiple


cdef tuple ENDINGS = tuple(Ending)  # a look-up here is many times quicker than a call of the enum


cdef int require_length(const double[::1] vector, Py_ssize_t dim) except -1:
    if vector.shape[0] != dim:
        raise ValueError(f"A vector of {dim} coordinates is needed, not of {vector.shape[0]}.")
    return 0
