"""Newton's method for the maximum of any target.

Progress is measured by the Newton decrement g' (-H)^-1 g. It is the squared distance to the mode in posterior
standard deviations, so it does not depend on units, as the length of a step or of a gradient would.

It factors each Hessian itself, and not through a Precision, because it runs without the GIL and must also step from a
Hessian that is not definite.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.limits cimport INT_MAX
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.optimise.cholesky cimport Cholesky
from fastlap._core.util.clock cimport seconds, signals_due
from fastlap._core.util.lapack cimport eigen, eigen_work_size
from fastlap._core.simd.simd cimport aligned_empty, simd
from fastlap._core.targets.target cimport FAILED, OK, Status, Target

from collections import namedtuple

import numpy as np


cpdef enum Outcome:
    CONVERGED
    BAD_START  # the value or a derivative is not finite at the start
    SINGULAR  # the gradient is zero, and so is the curvature along `direction`
    FLATTENS  # the gradient and the curvature fade together along `direction`
    NO_ASCENT  # no point along `direction` is higher, though the derivatives promise one
    ITERATION_LIMIT
    STOPPED  # by the callback


cdef enum Step:
    NEWTON  # the Hessian is negative definite
    MODIFIED  # it is not, and its eigenvalues were replaced
    ESCAPE  # along upward curvature, away from a saddle
    NONE

# Curvature below this share of the largest, after scaling to a unit diagonal, is rounding error.
cdef double NEGLIGIBLE_CURVATURE = 1e-13
# Upward curvature must be this many times that to count as a saddle, as a Hessian by differences has fewer digits.
cdef double SADDLE_MARGIN = 1e4
# Within this decrement of a mode, a thousandth of an sd, rounding error can hide a true gain in the value.
cdef double NEAR_MODE = 1e-6
# Within this one, a hundredth of an sd, a value in single precision can. A failed line search there is no failure.
cdef double NEAR_COARSE_MODE = 100 * NEAR_MODE
# Where a mode is known to exist, one step from a start within this decrement leaves about as many sds.
cdef double LAST_STEP = 1e-10
# A float's spacing is allowed for up to this decrement, about three sds. A narrower peak is taken for a spike.
cdef double COARSEST_RESOLUTION = 10
# The curvature along a step is steady if it changes by less than this share. That of -v^4 loses over half each time.
cdef double STEADY_CURVATURE = 0.1
# If it is still not steady once the decrement is this small, the target is levelling off.
cdef double FLAT_DECREMENT = 1e-14

# A step must gain this share of what its slope predicts. It is the usual constant in Armijo's rule.
cdef double SUFFICIENT_GAIN = 1e-4
# The relative rounding error of a value that is a long sum. A gain below NOISY_GAIN such errors may not show in it.
cdef double VALUE_ROUNDING = 1e-12
cdef double NOISY_GAIN = 1000
# A step is halved this often. If it is still too long it is wrong by orders of magnitude, and is cut to a tenth.
cdef int HALVINGS = 8
# That is enough cuts to take the square of its length down to underflow.
cdef int MAX_BACKTRACKS = 200

# The tolerance is a decrement, and this one is 1e-7 sds. The limit on iterations only ends a search that has no mode.
cdef double DEFAULT_TOLERANCE = 1e-14
cdef int DEFAULT_MAX_ITERATIONS = 300

# Where a search ended. `log_determinant` is that of minus the Hessian, or NaN unless that is definite. `direction` is
# the last step tried.
Optimum = namedtuple(
    "Optimum", "outcome point value gradient hessian log_determinant decrement direction iterations evaluations",
    module=__name__,
)


cdef class Solver:
    """The state of one search: a point with its derivatives, the step from it, and the memory that these take."""

    cdef Target target
    cdef Cholesky factor
    cdef Py_ssize_t dim
    cdef double[::1] point, grad, hess, trial, step, vectors, scales, eigenvalues, scratch, work, eigen_work
    cdef double value, decrement, log_determinant, resolution
    cdef int iterations, evaluations
    cdef double last_signal_check
    cdef object callback

    def __init__(self, Target target, start, callback):
        self.target, self.dim = target, target.dim
        self.callback = callback
        if eigen_work_size(self.dim) > INT_MAX:
            raise ValueError(f"{self.dim} coordinates are too many for Newton's method: LAPACK's sizes would overflow.")
        self.point = np.array(start, dtype=np.float64)
        cdef double[:, ::1] rows = np.zeros((6, self.dim))
        self.grad, self.trial, self.step = rows[0], rows[1], rows[2]
        self.scales, self.eigenvalues, self.scratch = rows[3], rows[4], rows[5]
        cdef Py_ssize_t square = self.dim * self.dim
        self.hess, self.factor = np.zeros(square), Cholesky(self.dim)
        # One block holds the target's workspace, then any eigenvectors, then LAPACK's workspace.
        self.work = aligned_empty(target.work_size + square + eigen_work_size(self.dim))
        self.vectors = self.work[target.work_size:]
        self.eigen_work = self.work[target.work_size + square:]
        self.decrement = INFINITY
        self.log_determinant = NAN
        self.last_signal_check = seconds()

    cdef int evaluate(self, const double* v, double* value, bint derivatives) except -1 nogil:
        """Whether everything asked for is finite at v. Derivatives go to self.grad and self.hess."""
        cdef Py_ssize_t i
        if signals_due(&self.last_signal_check):
            with gil:
                PyErr_CheckSignals()
        self.evaluations += 1
        cdef Status status = self.target.evaluate(v, value, &self.grad[0] if derivatives else NULL,
                                                  &self.hess[0] if derivatives else NULL, &self.work[0])
        if status == FAILED:
            with gil:
                self.target.raise_failure()
        if status == OK and derivatives:
            # A product with zeros is zero unless it meets a NaN or an infinity.
            memset(&self.scratch[0], 0, self.dim * sizeof(double))
            for i in range(self.dim):
                if not isfinite(self.grad[i] + simd.dot(&self.hess[i * self.dim], &self.scratch[0], self.dim)):
                    return False
        return status == OK

    cdef Step choose_step(self) noexcept nogil:
        """Set self.step, self.decrement and self.log_determinant, and return the kind of step."""
        cdef Py_ssize_t dim = self.dim
        if not self.factor.factorise(&self.hess[0], -1, 0) or self.factor.least_pivot < NEGLIGIBLE_CURVATURE:
            return self.choose_safe_step()
        self.log_determinant = self.factor.log_determinant
        self.factor.forward(&self.grad[0], &self.scratch[0])
        self.factor.backward(&self.scratch[0], &self.step[0])
        self.decrement = simd.dot(&self.grad[0], &self.step[0], dim)
        self.measure_resolution()
        return NEWTON

    cdef void measure_resolution(self) noexcept nogil:
        """Set the decrement that comes of moving each coordinate by one rounding error, as matters far from zero.

        No float need lie nearer to the mode than half of such a move, and the value has noise of about its root.
        """
        cdef Py_ssize_t i
        self.resolution = 0
        for i in range(self.dim):
            self.resolution -= self.hess[i * (self.dim + 1)] * (DBL_EPSILON * self.point[i]) ** 2
        if not self.resolution < COARSEST_RESOLUTION:
            self.resolution = 0

    cdef Step choose_safe_step(self) noexcept nogil:
        """Newton's step with each curvature replaced by its size, which always points uphill."""
        cdef Py_ssize_t i, j, dim = self.dim
        cdef double* vectors = &self.vectors[0]
        self.log_determinant = NAN
        # The Hessian is scaled to a unit diagonal first, so that its eigenvalues do not depend on units.
        for i in range(dim):
            self.scales[i] = 1 / sqrt(fabs(self.hess[i * (dim + 1)])) if self.hess[i * (dim + 1)] else 1
            self.trial[i] = self.scales[i] * self.grad[i]
        for i in range(dim):
            for j in range(dim):
                vectors[i * dim + j] = -self.scales[i] * self.hess[i * dim + j] * self.scales[j]
        if not eigen(vectors, dim, &self.eigenvalues[0], &self.eigen_work[0]):
            return NONE

        cdef double lowest = self.eigenvalues[0], largest = max(-lowest, self.eigenvalues[dim - 1])
        cdef double floor = NEGLIGIBLE_CURVATURE * largest if largest else 1, length
        cdef Step kind = MODIFIED
        simd.dot_rows(vectors, dim, dim, dim, &self.trial[0], &self.scratch[0])
        for i in range(dim):
            self.scratch[i] /= max(fabs(self.eigenvalues[i]), floor)
        simd.combine_rows(vectors, dim, dim, dim, &self.scratch[0], &self.step[0])
        self.decrement = simd.dot(&self.trial[0], &self.step[0], dim)

        if self.decrement < NEAR_MODE:
            # The gradient has vanished, so the step goes along the lowest eigenvector instead.
            kind = ESCAPE if lowest < -SADDLE_MARGIN * floor else NONE
            length = copysign(1 / sqrt(-lowest) if kind == ESCAPE else 1, self.scratch[0])
            for i in range(dim):
                self.step[i] = length * vectors[i]
        for i in range(dim):
            self.step[i] *= self.scales[i]
        return kind

    cdef int search_line(self, Step kind) except -1 nogil:
        """Move along self.step, backtracking until the gain is a fair share of the one predicted."""
        cdef Py_ssize_t i, dim = self.dim
        cdef double length = 1, value, wanted
        cdef double slope = simd.dot(&self.grad[0], &self.step[0], dim)
        cdef bint finite, accepted
        cdef int attempt
        for attempt in range(MAX_BACKTRACKS):
            for i in range(dim):
                self.trial[i] = self.point[i] + length * self.step[i]
            wanted = SUFFICIENT_GAIN * (length * slope + (length * length / 2 if kind == ESCAPE else 0))
            # The full step is usually taken, so its derivatives are computed in the same pass.
            finite = self.evaluate(&self.trial[0], &value, attempt == 0)
            accepted = finite and value - self.value >= wanted
            if finite and not accepted and attempt == 0 and kind == NEWTON:
                accepted = self.is_gain_hidden(value, slope)
            if accepted and (attempt == 0 or self.evaluate(&self.trial[0], &value, True)):
                memcpy(&self.point[0], &self.trial[0], dim * sizeof(double))
                self.value = value
                return True
            length *= 0.5 if attempt < HALVINGS else 0.1
            if length * length == 0:
                break
        self.evaluate(&self.point[0], &self.value, True)  # the trials have overwritten the derivatives
        return False

    cdef bint is_gain_hidden(self, double value, double slope) noexcept nogil:
        """Whether a full step's gain was too small for the new value to show, while the new gradient does show it."""
        cdef double noise = NOISY_GAIN * (VALUE_ROUNDING * fabs(self.value) + NEAR_MODE) + sqrt(self.resolution)
        if not (slope < noise and value - self.value > -noise):
            return False
        return self.decrement < NEAR_MODE or fabs(simd.dot(&self.grad[0], &self.step[0], self.dim)) < slope / 2

    cdef bint is_curvature_steady(self, double previous_decrement) noexcept nogil:
        """Whether the curvature along the last step, which was the previous decrement, has stayed as it was.

        The decrement also fades on a plateau, as for -exp(-v) or -v^4. But only at a true mode is the curvature steady.
        """
        simd.dot_rows(&self.hess[0], self.dim, self.dim, self.dim, &self.step[0], &self.scratch[0])
        return fabs(simd.dot(&self.scratch[0], &self.step[0], self.dim) / previous_decrement + 1) < STEADY_CURVATURE

    cdef int is_step_last(self) except -1 nogil:
        """Whether the curvature is steady along the coming step, as a gradient at its end shows without a Hessian."""
        cdef Py_ssize_t i
        cdef double value
        for i in range(self.dim):
            self.trial[i] = self.point[i] + self.step[i]
        self.evaluations += 1
        cdef Status status = self.target.evaluate(&self.trial[0], &value, &self.scratch[0], NULL, &self.work[0])
        if status == FAILED:
            with gil:
                self.target.raise_failure()
        cdef double slope_left = simd.dot(&self.scratch[0], &self.step[0], self.dim)
        return status == OK and fabs(slope_left) < STEADY_CURVATURE / 2 * self.decrement

    cdef int run(self, double tolerance, int max_iterations, bint has_mode) except -1 nogil:
        """Take steps until there is an Outcome to return."""
        cdef Py_ssize_t i
        cdef double previous = INFINITY  # the decrement before the last step, if that was Newton's own
        cdef bint steady = False, starts_near, starts_at_mode, at_rounding_floor, has_settled
        cdef Step kind
        if not self.evaluate(&self.point[0], &self.value, True):
            return BAD_START
        while True:
            kind = self.choose_step()
            if kind == NONE:
                return SINGULAR
            if kind == NEWTON:
                starts_near = self.iterations == 0 and self.decrement <= LAST_STEP
                starts_at_mode = starts_near and (has_mode or self.is_step_last())
                at_rounding_floor = previous <= self.decrement < NEAR_MODE  # near the mode, yet no nearer than before
                has_settled = steady and (self.decrement <= tolerance or at_rounding_floor)
                if self.decrement <= self.resolution / 4 or starts_at_mode or has_settled:
                    for i in range(self.dim):  # the last step is known, and doubles the digits of the mode
                        self.point[i] += self.step[i]
                    return CONVERGED
                if max(previous, self.decrement) <= min(tolerance, FLAT_DECREMENT):
                    return FLATTENS
            if self.iterations == max_iterations:
                return ITERATION_LIMIT
            self.iterations += 1
            if not self.search_line(kind):
                return CONVERGED if kind == NEWTON and self.decrement < NEAR_COARSE_MODE else NO_ASCENT
            if self.callback is not None:
                with gil:
                    if self.callback(np.array(self.point), self.value):
                        return STOPPED
            previous = self.decrement if kind == NEWTON else INFINITY
            steady = self.is_curvature_steady(previous)


def maximise(Target target not None, start, double tolerance=DEFAULT_TOLERANCE,
             int max_iterations=DEFAULT_MAX_ITERATIONS, callback=None, bint has_mode=False):
    """Climb from `start` until the decrement is below `tolerance`. The result's `outcome` says how it ended.

    callback(point, value) is called after each step, and stops the climb by returning true. `has_mode` says that
    a start at the mode needs no second look: the target is known to fall away in every direction, or will be tested.
    """
    if target.order < 2 or np.shape(start) != (target.dim,):
        raise ValueError(f"Newton's method needs a Hessian and a start of shape ({target.dim},).")
    cdef Solver solver = Solver(target, start, callback)
    cdef int outcome
    with nogil:
        outcome = solver.run(tolerance, max_iterations, has_mode)
    return Optimum(
        Outcome(outcome), np.asarray(solver.point), solver.value, np.asarray(solver.grad),
        np.asarray(solver.hess).reshape(target.dim, target.dim), solver.log_determinant, solver.decrement,
        np.asarray(solver.step), solver.iterations, solver.evaluations,
    )
