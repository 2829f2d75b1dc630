"""Newton's method for the maximum of any target.

Progress is measured by the Newton decrement g' (-H)^-1 g. It is the squared distance to the mode in posterior
standard deviations, so it does not depend on units, as the length of a step or of a gradient would.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.limits cimport INT_MAX
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, log, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.util.clock cimport seconds, signals_due
from fastlap._core.util.lapack cimport cholesky, cholesky_solve, eigen, eigen_work_size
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
# Within this decrement of a mode, rounding error can hide a true gain in the value.
cdef double NEAR_MODE = 1e-6
# Where a mode is known to exist, one step from a start within this decrement leaves about as many sds.
cdef double LAST_STEP = 1e-10
cdef double SUFFICIENT_GAIN = 1e-4
cdef int MAX_BACKTRACKS = 200

# log_determinant is that of minus the Hessian (NaN unless it is definite), and `direction` the last step tried.
Optimum = namedtuple(
    "Optimum", "outcome point value gradient hessian log_determinant decrement direction iterations evaluations",
    module=__name__,
)


cdef class Solver:
    cdef Target target
    cdef Py_ssize_t dim
    cdef double[::1] point, grad, hess, trial, step, factor, scales, eigenvalues, scratch, work, eigen_work
    cdef double value, decrement, log_determinant
    cdef int iterations, evaluations
    cdef double last_signal_check
    cdef object callback

    def __init__(self, Target target, start, callback):
        self.target, self.dim, self.callback = target, target.dim, callback
        if eigen_work_size(self.dim) > INT_MAX:
            raise ValueError(f"{self.dim} coordinates are too many for Newton's method: LAPACK's sizes would overflow.")
        self.point = np.array(start, dtype=np.float64)
        cdef double[:, ::1] rows = np.zeros((6, self.dim))
        self.grad, self.trial, self.step = rows[0], rows[1], rows[2]
        self.scales, self.eigenvalues, self.scratch = rows[3], rows[4], rows[5]
        cdef Py_ssize_t end = target.work_size, square = self.dim * self.dim
        self.hess, self.work = np.zeros(square), aligned_empty(end + square + eigen_work_size(self.dim))
        self.factor, self.eigen_work = self.work[end:], self.work[end + square:]
        self.decrement, self.log_determinant, self.last_signal_check = INFINITY, NAN, seconds()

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
        """Set self.step, self.decrement and self.log_determinant."""
        cdef Py_ssize_t i, dim = self.dim
        self.log_determinant = 0
        for i in range(dim * dim):
            self.factor[i] = -self.hess[i]
        if not cholesky(&self.factor[0], dim):
            return self.choose_safe_step()
        for i in range(dim):
            if self.factor[i * (dim + 1)] ** 2 < -NEGLIGIBLE_CURVATURE * self.hess[i * (dim + 1)]:
                return self.choose_safe_step()
            self.log_determinant += 2 * log(self.factor[i * (dim + 1)])
        memcpy(&self.step[0], &self.grad[0], dim * sizeof(double))
        cholesky_solve(&self.factor[0], dim, &self.step[0])
        self.decrement = simd.dot(&self.grad[0], &self.step[0], dim)
        return NEWTON

    cdef Step choose_safe_step(self) noexcept nogil:
        """Newton's step with each curvature replaced by its size, which always points uphill."""
        cdef Py_ssize_t i, j, dim = self.dim
        cdef double* vectors = &self.factor[0]
        self.log_determinant = NAN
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
            kind = ESCAPE if lowest < -1e4 * floor else NONE
            length = copysign(1 / sqrt(-lowest) if kind == ESCAPE else 1, self.scratch[0])
            for i in range(dim):
                self.step[i] = length * vectors[i]
        for i in range(dim):
            self.step[i] *= self.scales[i]
        return kind

    cdef int search_line(self, Step kind) except -1 nogil:
        """Move along self.step, backtracking until the gain is a fair share of the one predicted."""
        cdef Py_ssize_t i, dim = self.dim
        cdef double length = 1, value, wanted, slope = simd.dot(&self.grad[0], &self.step[0], dim)
        cdef double rounding = 1e-12 * fabs(self.value) + NEAR_MODE
        cdef bint finite, accepted
        cdef int attempt
        for attempt in range(MAX_BACKTRACKS):
            for i in range(dim):
                self.trial[i] = self.point[i] + length * self.step[i]
            wanted = SUFFICIENT_GAIN * (length * slope + (length * length / 2 if kind == ESCAPE else 0))
            # The full step is usually taken, so its derivatives are computed in the same pass.
            finite = self.evaluate(&self.trial[0], &value, attempt == 0)
            accepted = finite and value - self.value >= wanted
            if finite and not accepted and attempt == 0 and kind == NEWTON and slope < 1000 * rounding:
                # The value may be too noisy to show so small a gain; a smaller slope shows it too.
                accepted = self.decrement < NEAR_MODE or fabs(simd.dot(&self.grad[0], &self.step[0], dim)) < slope / 2
                accepted = accepted and value - self.value > -1000 * rounding
            if accepted and (attempt == 0 or self.evaluate(&self.trial[0], &value, True)):
                memcpy(&self.point[0], &self.trial[0], dim * sizeof(double))
                self.value = value
                return True
            length *= 0.5 if attempt < 8 else 0.1
            if length * length == 0:
                break
        self.evaluate(&self.point[0], &self.value, True)
        return False

    cdef int run(self, double tolerance, int max_iterations, bint has_mode) except -1 nogil:
        cdef Py_ssize_t i, dim = self.dim
        cdef double previous = INFINITY
        cdef bint steady = False
        cdef Step kind
        if not self.evaluate(&self.point[0], &self.value, True):
            return BAD_START
        while True:
            kind = self.choose_step()
            has_mode &= self.iterations == 0
            if kind == NONE:
                return SINGULAR
            if kind == NEWTON:
                # The last case is rounding error's floor: near the mode, yet no nearer than a step ago.
                if self.decrement <= LAST_STEP * has_mode or steady and (self.decrement <= tolerance
                                                                         or previous <= self.decrement < NEAR_MODE):
                    for i in range(dim):  # the last step is known, and doubles the digits of the mode
                        self.point[i] += self.step[i]
                    return CONVERGED
                if max(previous, self.decrement) <= min(tolerance, 1e-14):
                    return FLATTENS
            if self.iterations == max_iterations:
                return ITERATION_LIMIT
            self.iterations += 1
            if not self.search_line(kind):
                # So near a mode, the value is too coarse to show the gain, as it is in single precision.
                return CONVERGED if kind == NEWTON and self.decrement < 100 * NEAR_MODE else NO_ASCENT
            if self.callback is not None:
                with gil:
                    if self.callback(np.array(self.point), self.value):
                        return STOPPED

            # The decrement also fades on a plateau, as for -exp(-v) or -v^4. Only at a true mode does the
            # curvature along the step, which was the decrement, stay as it was.
            previous = self.decrement if kind == NEWTON else INFINITY
            simd.dot_rows(&self.hess[0], dim, dim, dim, &self.step[0], &self.scratch[0])
            steady = fabs(simd.dot(&self.scratch[0], &self.step[0], dim) / previous + 1) < 0.1


def maximise(Target target not None, start, double tolerance=1e-14, int max_iterations=300, callback=None,
             bint has_mode=False):
    """Climb from `start` until the decrement is below `tolerance`. The result's `outcome` says how it ended.

    callback(point, value) is called after each step, and stops the climb by returning true. `has_mode` says that
    the target is concave and falls away in every direction, so that a start at the mode needs no second look.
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
