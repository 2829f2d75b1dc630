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
from fastlap._core.optimise.climbs cimport InverseHessian
from fastlap._core.util.clock cimport seconds, signals_due
from fastlap._core.util.lapack cimport eigen, eigen_work_size
from fastlap._core.util.vectors cimport add_scaled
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

# Quasi-Newton steps go on while each divides the decrement by this. On a plateau such as -v^4 they divide it by about
# three, which leaves that to Newton's own steps to recognise. So many of them take it down by 24 digits.
cdef double SECANT_PROGRESS = 4
cdef int MAX_SECANT_STEPS = 40
# They only estimate the decrement, and so aim at this share of the tolerance. Under a loose one they still go near the
# mode, as the search cannot end before the curvature is steady.
cdef double SECANT_AIM = 0.25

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
    cdef double value, decrement, log_determinant, resolution, tolerance
    cdef double step_curvature  # minus the second derivative along the last step, before its end
    cdef InverseHessian secants  # None unless Hessians are reused
    cdef double[:, ::1] secant_vectors
    cdef int iterations, evaluations
    cdef double last_signal_check
    cdef object callback

    def __init__(self, Target target, start, double tolerance, callback, bint reuse_hessians):
        self.target, self.dim = target, target.dim
        self.tolerance, self.callback = tolerance, callback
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
        if reuse_hessians:
            self.secants, self.secant_vectors = InverseHessian(self.dim, MAX_SECANT_STEPS), np.empty((6, self.dim))
        self.decrement = INFINITY
        self.log_determinant = NAN
        self.last_signal_check = seconds()

    cdef int evaluate(self, const double* v, double* value, int order) except -1 nogil:
        """Whether everything is finite at v, up to this order. Derivatives go to self.grad and self.hess."""
        cdef Py_ssize_t i
        cdef double row
        if signals_due(&self.last_signal_check):
            with gil:
                PyErr_CheckSignals()
        self.evaluations += 1
        cdef Status status = self.target.evaluate(v, value, &self.grad[0] if order else NULL,
                                                  &self.hess[0] if order == 2 else NULL, &self.work[0])
        if status == FAILED:
            with gil:
                self.target.raise_failure()
        if status == OK and order:
            # A product with zeros is zero unless it meets a NaN or an infinity.
            memset(&self.scratch[0], 0, self.dim * sizeof(double))
            for i in range(self.dim):
                row = simd.dot(&self.hess[i * self.dim], &self.scratch[0], self.dim) if order == 2 else 0
                if not isfinite(self.grad[i] + row):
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
        cdef bint finite, accepted, is_whole, goes_on = kind == NEWTON and self.secants is not None
        cdef int attempt
        self.step_curvature = self.decrement
        if goes_on:
            self.factor.forward(&self.grad[0], &self.secant_vectors[0, 0])
        for attempt in range(MAX_BACKTRACKS):
            for i in range(dim):
                self.trial[i] = self.point[i] + length * self.step[i]
            wanted = SUFFICIENT_GAIN * (length * slope + (length * length / 2 if kind == ESCAPE else 0))
            # The full step is usually taken, so its derivatives are computed in the same pass.
            is_whole = attempt == 0 and self.secants is None
            finite = self.evaluate(&self.trial[0], &value, 2 if is_whole else 0)
            accepted = finite and value - self.value >= wanted
            if finite and not accepted and attempt == 0 and kind == NEWTON:
                accepted = self.is_gain_hidden(value, slope)
            if accepted and goes_on and self.take_secant_steps(length, value):
                return True
            if accepted and (is_whole or self.evaluate(&self.trial[0], &value, 2)):
                memcpy(&self.point[0], &self.trial[0], dim * sizeof(double))
                self.value = value
                return True
            length *= 0.5 if attempt < HALVINGS else 0.1
            if length * length == 0:
                break
        self.evaluate(&self.point[0], &self.value, 2)  # the trials have overwritten the derivatives
        return False

    cdef int take_secant_steps(self, double length, double value) except -1 nogil:
        """Go on by BFGS from the trial point, which has this value and is this share of Newton's step away.

        It works in the coordinates that the last Hessian whitens. If it gets anywhere, it moves the search there.
        """
        cdef Py_ssize_t i, taken = 0, dim = self.dim
        cdef size_t size = dim * sizeof(double)
        cdef double* slopes = &self.secant_vectors[0, 0]  # the whitened gradient, which search_line() has left
        cdef double* scores = &self.secant_vectors[1, 0]  # the whitened step
        cdef double* fall = &self.secant_vectors[2, 0]
        cdef double* move = &self.secant_vectors[3, 0]
        cdef double* here = &self.secant_vectors[4, 0]
        cdef double* following = &self.secant_vectors[5, 0]
        cdef double next_value, last, curvature = 0, decrement = self.decrement
        self.secants.reset()
        memcpy(here, &self.trial[0], size)
        for i in range(dim):
            scores[i] = length * slopes[i]
        while True:
            if not self.evaluate(here, &value, 1):
                return False
            memcpy(fall, slopes, size)
            self.factor.forward(&self.grad[0], slopes)
            add_scaled(fall, -1, slopes, dim, fall)
            curvature = simd.dot(scores, fall, dim)
            if not self.secants.take_in(scores, fall):
                break
            memcpy(scores, slopes, size)
            self.secants.multiply(scores)
            last, decrement = decrement, simd.dot(scores, slopes, dim)
            if not min(SECANT_AIM * self.tolerance, NEAR_MODE) < decrement < last / SECANT_PROGRESS:
                break
            memcpy(fall, scores, size)
            self.factor.backward(fall, following)
            add_scaled(here, 1, following, dim, following)
            if not (self.evaluate(following, &next_value, 0)
                    and next_value - value >= SUFFICIENT_GAIN * decrement - VALUE_ROUNDING * fabs(value)):
                break
            add_scaled(following, -1, here, dim, move)
            memcpy(here, following, size)
            taken += 1
        if not (taken and self.evaluate(here, &value, 2)):
            return False
        memcpy(&self.point[0], here, size)
        memcpy(&self.step[0], move, size)
        self.value, self.step_curvature = value, curvature
        return True

    cdef int is_gain_hidden(self, double value, double slope) except -1 nogil:
        """Whether a full step's gain was too small for the new value to show, while the new gradient does show it."""
        cdef double noise = NOISY_GAIN * (VALUE_ROUNDING * fabs(self.value) + NEAR_MODE) + sqrt(self.resolution)
        if not (slope < noise and value - self.value > -noise):
            return False
        if self.secants is not None and not self.evaluate(&self.trial[0], &value, 1):
            return False
        return self.decrement < NEAR_MODE or fabs(simd.dot(&self.grad[0], &self.step[0], self.dim)) < slope / 2

    cdef bint is_curvature_steady(self) noexcept nogil:
        """Whether the curvature along the last step has stayed as it was.

        The decrement also fades on a plateau, as for -exp(-v) or -v^4. But only at a true mode is the curvature steady.
        """
        simd.dot_rows(&self.hess[0], self.dim, self.dim, self.dim, &self.step[0], &self.scratch[0])
        return fabs(simd.dot(&self.scratch[0], &self.step[0], self.dim) / self.step_curvature + 1) < STEADY_CURVATURE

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

    cdef int run(self, int max_iterations, bint has_mode) except -1 nogil:
        """Take steps until there is an Outcome to return."""
        cdef Py_ssize_t i
        cdef double previous = INFINITY  # the decrement before the last step, if that was Newton's own
        cdef bint steady = False, starts_near, starts_at_mode, at_rounding_floor, has_settled
        cdef Step kind
        if not self.evaluate(&self.point[0], &self.value, 2):
            return BAD_START
        while True:
            kind = self.choose_step()
            if kind == NONE:
                return SINGULAR
            if kind == NEWTON:
                starts_near = self.iterations == 0 and self.decrement <= LAST_STEP
                starts_at_mode = starts_near and (has_mode or self.is_step_last())
                at_rounding_floor = previous <= self.decrement < NEAR_MODE  # near the mode, yet no nearer than before
                has_settled = steady and (self.decrement <= self.tolerance or at_rounding_floor)
                if self.decrement <= self.resolution / 4 or starts_at_mode or has_settled:
                    for i in range(self.dim):  # the last step is known, and doubles the digits of the mode
                        self.point[i] += self.step[i]
                    return CONVERGED
                if max(previous, self.decrement) <= min(self.tolerance, FLAT_DECREMENT):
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
            steady = kind == NEWTON and self.is_curvature_steady()


def maximise(Target target not None, start, double tolerance=DEFAULT_TOLERANCE,
             int max_iterations=DEFAULT_MAX_ITERATIONS, callback=None, bint has_mode=False,
             bint reuse_hessians=False):
    """Climb from `start` until the decrement is below `tolerance`. The result's `outcome` says how it ended.

    callback(point, value) is called after each step, and stops the climb by returning true. `has_mode` says that
    a start at the mode needs no second look: the target is known to fall away in every direction, or will be tested.

    `reuse_hessians` suits a target whose derivatives each have their own cost. A point's Hessian is then taken last,
    and an iteration goes on from Newton's step by quasi-Newton ones for as long as they converge quickly.
    """
    if target.order < 2 or np.shape(start) != (target.dim,):
        raise ValueError(f"Newton's method needs a Hessian and a start of shape ({target.dim},).")
    cdef Solver solver = Solver(target, start, tolerance, callback, reuse_hessians)
    cdef int outcome
    with nogil:
        outcome = solver.run(max_iterations, has_mode)
    return Optimum(
        Outcome(outcome), np.asarray(solver.point), solver.value, np.asarray(solver.grad),
        np.asarray(solver.hess).reshape(target.dim, target.dim), solver.log_determinant, solver.decrement,
        np.asarray(solver.step), solver.iterations, solver.evaluations,
    )
