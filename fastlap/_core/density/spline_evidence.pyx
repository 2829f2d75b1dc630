"""The evidence for the log weights theta of a spline's roughness penalty, with their prior.

densities/selection/smoothness/evidence.py has the formulas, and defines z, rho and the variance reduction N.
"""

from libc.math cimport INFINITY, M_PI, exp, fabs, log, log1p, sqrt, tanh

from fastlap._core.density.ascent cimport Surface
from fastlap._core.density.banded_newton cimport BandedNewton, PenaltyTerms
from fastlap._core.simd.simd cimport aligned_empty, padded, simd
from fastlap._core.util.lapack cimport cholesky, cholesky_solve

from collections import namedtuple

import numpy as np

# The prior of the mean log weight is about flat over a range of this length, which normalises it. Every family has the
# same, so it changes no choice among them.
cdef double PRIOR_RANGE = 20
# Below the log weight at which the precisions reach their floors, nothing changes any more. The prior ends this far
# below it, where they are within 5% of the floors.
cdef double BELOW_FLOORS = 3
# The flat part of that prior has no curvature. It is given this much, as if its sd were about 6, so that Newton's steps
# and Laplace's integral stay finite where the data say nothing.
cdef double LEAST_PRIOR_CURVATURE = 0.025
# The sd of the step in log weight from one knot to the next. The local sd of the curve may then change e-fold at each
# knot, which lets a sharp peak lie beside a smooth tail. A smaller one would follow noise less, and peaks worse.
cdef double WALK_SD = 2
# Exponents are held below these, far beyond any effect, so that nothing overflows.
cdef double MAX_LOG_PRECISION = 500
cdef double MAX_LOG_BARRIER = 50

# The fit at the last accepted theta. `slopes` is d rho / d theta.
AcceptedFit = namedtuple(
    "AcceptedFit", "mode log_posterior precisions slopes z variance_reduction covariance_with_z hyperprior_curvature",
    module=__name__,
)


cdef class PenaltyWeights:
    """Takes log weights to the precisions of some differences, and gives the prior of their mean.

    With w = exp(log scale + log weight), a precision is floor + 1 / (1 / w + 1 / ceiling), which keeps it within both
    limits smoothly. At the log weight `invisible`, what the penalty allows is just too little for the data to see.
    """

    cdef const double[::1] log_scales, floors
    cdef double ceiling
    cdef double lowest  # the log weight at which the prior ends
    cdef readonly double invisible

    def __init__(self, log_scales, floors, double ceiling, double invisible):
        self.log_scales = log_scales
        self.floors = floors
        self.ceiling = ceiling
        self.invisible = invisible
        self.lowest = (np.log(floors) - log_scales).sum() / len(log_scales) - BELOW_FLOORS

    def precisions(self, double log_weight):
        """Two rows: the precisions at one common log weight, and the slopes of their logs in it."""
        cdef double[:, ::1] out = np.empty((2, self.log_scales.shape[0]))
        self.fill_precisions(&log_weight, False, &out[0, 0], &out[1, 0])
        return np.asarray(out)

    def log_prior(self, double log_weight):
        """The log prior of the mean log weight plus log(2 pi) / 2, its slope, and a positive curvature."""
        return self.log_prior_at(log_weight)

    cdef void fill_precisions(self, const double* log_weights, bint varying, double* precisions,
                              double* slopes) noexcept nogil:
        """There is a log weight for each difference if they are `varying`, and otherwise one for all."""
        cdef Py_ssize_t k, count = self.log_scales.shape[0]
        cdef double* unlimited = slopes  # until each is overwritten
        cdef double shrinkage
        for k in range(count):
            unlimited[k] = min(self.log_scales[k] + log_weights[k if varying else 0], MAX_LOG_PRECISION)
        simd.exp(unlimited, count, unlimited)
        for k in range(count):
            shrinkage = 1 / (1 + unlimited[k] / self.ceiling)
            precisions[k] = self.floors[k] + unlimited[k] * shrinkage
            slopes[k] = unlimited[k] * (shrinkage * shrinkage / precisions[k])

    cdef (double, double, double) log_prior_at(self, double log_weight) noexcept nogil:
        """The prior is flat in the log weight where the data can see its effect. Where they cannot it is flat in the
        sd, exp(-log weight / 2), or most of its mass would be on an exact trend. A softplus joins the two parts.
        """
        cdef double beyond = (log_weight - self.invisible) / 2
        cdef double softplus = max(beyond, 0) + log1p(exp(-fabs(beyond)))
        cdef double logistic = (1 + tanh(beyond / 2)) / 2
        cdef double barrier = exp(min(self.lowest - log_weight, MAX_LOG_BARRIER))
        cdef double value = -softplus - barrier - log(PRIOR_RANGE / sqrt(2 * M_PI))
        return value, barrier - logistic / 2, barrier + max(logistic * (1 - logistic) / 4, LEAST_PRIOR_CURVATURE)


cdef class SplineEvidence(Surface):
    """The log posterior of one log weight; or if `varying`, of one for each difference, which are a random walk.

    `cycle` and `log_determinant_at_unit` are those of the `Differences`. If the banded steps find no mode,
    fall_back(precisions, start) gives new terms and a new start, or None.
    """

    cdef PenaltyWeights weights
    cdef BandedNewton newton
    cdef object fall_back
    cdef bint varying
    cdef const double[::1] cycle
    cdef double log_determinant_at_unit
    cdef Py_ssize_t count  # of the differences
    cdef Py_ssize_t width  # of a row of `table`
    cdef Py_ssize_t links  # the steps of the walk. Round a period, one joins the last log weight to the first
    cdef double[::1] scratch

    # At the trial point. The prior of the mean log weight adds the same amount to every entry of the curvature.
    cdef double[::1] point, precisions, slopes, prior_gradient
    cdef double curvature_of_mean

    # At the accepted point. `table` holds the rows of N, and under them those of the covariance with z.
    cdef double[::1] mode, accepted_precisions, accepted_slopes, z, table, curvature
    cdef double log_posterior, accepted_curvature_of_mean

    def __init__(self, PenaltyTerms terms not None, PenaltyWeights weights not None, bint varying, cycle,
                 double log_determinant_at_unit, start, fall_back):
        cdef Py_ssize_t count = terms.count
        if len(start) != terms.splines or weights.log_scales.shape[0] != count or len(cycle) not in (0, count):
            raise ValueError(f"These do not fit {count} differences of {terms.splines} splines.")
        self.newton = BandedNewton(terms)
        self.weights = weights
        self.varying = varying
        self.cycle = cycle
        self.log_determinant_at_unit = log_determinant_at_unit
        self.fall_back = fall_back
        self.count = count
        self.width = padded(count)
        self.size = count if varying else 1
        self.links = 0
        if varying:
            self.links = count if len(cycle) else count - 1

        self.point, self.mode = np.array([start, start])
        self.precisions, self.slopes, self.prior_gradient, self.scratch = np.zeros((4, count))
        self.accepted_precisions, self.accepted_slopes, self.z = np.zeros((3, count))
        self.table = aligned_empty((count + terms.size) * self.width)
        self.curvature = np.empty(self.size * self.size)

    def accepted(self):
        """The `AcceptedFit`, after an ascent that found one."""
        cdef double[:, ::1] prior_curvature = np.zeros((self.size, self.size))
        self.add_prior_curvature(&prior_curvature[0, 0], self.accepted_curvature_of_mean)
        cdef Py_ssize_t i, j
        for i in range(self.size):
            for j in range(i):
                prior_curvature[i, j] = prior_curvature[j, i]
        rows = self.count + self.mode.shape[0]
        table = np.asarray(self.table)[:rows * self.width].reshape(rows, -1)[:, :self.count]
        return AcceptedFit(
            np.asarray(self.mode), self.log_posterior, np.asarray(self.accepted_precisions),
            np.asarray(self.accepted_slopes), np.asarray(self.z), table[:self.count], table[self.count:],
            np.asarray(prior_curvature),
        )

    cdef int evaluate(self, const double* theta, double* value) except -1 nogil:
        self.weights.fill_precisions(theta, self.varying, &self.precisions[0], &self.slopes[0])
        self.point[:] = self.mode
        if not self.newton.maximise(&self.precisions[0], &self.point[0]):
            with gil:
                if not self.maximise_by_falling_back():
                    value[0] = -INFINITY
                    return 0
        cdef double log_determinants = self.prior_log_determinant() - self.newton.log_determinant
        value[0] = self.newton.log_posterior + log_determinants / 2 + self.log_prior(theta)

    cdef int accept(self, double* gradient, double* newton_step) except -1 nogil:
        cdef Py_ssize_t i
        self.mode[:] = self.point
        self.accepted_precisions[:] = self.precisions
        self.accepted_slopes[:] = self.slopes
        self.log_posterior = self.newton.log_posterior
        self.accepted_curvature_of_mean = self.curvature_of_mean
        self.newton.standardise(&self.z[0], &self.table[0], &self.table[self.count * self.width])
        if self.cycle.shape[0]:
            self.remove_cycle(&self.table[0])

        self.set_derivatives(gradient)
        for i in range(self.size):
            newton_step[i] = gradient[i]
        # Rounded data can leave the curvature indefinite. The step is then along the gradient.
        if cholesky(&self.curvature[0], self.size):
            cholesky_solve(&self.curvature[0], self.size, newton_step)

    cdef int maximise_by_falling_back(self) except -1:
        """Whether the fallback found a mode. The banded steps then start again from it, to factor the Hessian."""
        found = self.fall_back(np.array(self.precisions), np.array(self.mode))
        if found is None:
            return False
        terms, point = found
        self.newton = BandedNewton(terms)
        np.asarray(self.point)[:] = point
        return self.newton.maximise(&self.precisions[0], &self.point[0])

    cdef double prior_log_determinant(self) noexcept nogil:
        """Round a period, the constraint on the differences adds the log of the variance of cycle @ differences."""
        cdef Py_ssize_t k
        cdef double cycle_variance = 0
        simd.log(&self.precisions[0], self.count, &self.scratch[0])
        cdef double result = self.log_determinant_at_unit + simd.sum(&self.scratch[0], self.count)
        for k in range(self.cycle.shape[0]):
            cycle_variance += self.cycle[k] * self.cycle[k] / self.precisions[k]
        return result + log(cycle_variance) if cycle_variance else result

    cdef double log_prior(self, const double* theta) noexcept nogil:
        """The log prior of theta, plus log(2 pi) / 2 for each entry. It sets prior_gradient and curvature_of_mean."""
        cdef Py_ssize_t k, n = self.size
        cdef double value, slope, curvature, move
        value, slope, curvature = self.weights.log_prior_at(simd.sum(theta, n) / n)
        self.curvature_of_mean = curvature / (n * n)
        for k in range(n):
            self.prior_gradient[k] = slope / n
        for k in range(self.links):
            move = (theta[(k + 1) % n] - theta[k]) / WALK_SD
            value -= move * move / 2
            self.prior_gradient[k] += move / WALK_SD
            self.prior_gradient[(k + 1) % n] -= move / WALK_SD
        value -= (n - 1) * log(WALK_SD)
        if self.links == n:  # a walk that must return to its start is sqrt(n) times as dense
            value += log(n) / 2
        return value

    cdef void set_derivatives(self, double* gradient) noexcept nogil:
        """The gradient in theta, and the upper triangle of self.curvature. One log weight gets the sums of both."""
        cdef Py_ssize_t i, j, count = self.count
        cdef const double* z = &self.z[0]
        cdef const double* slopes = &self.slopes[0]
        cdef const double* reduction
        cdef double* row
        self.curvature[0] = 0
        for i in range(self.size):
            gradient[i] = self.prior_gradient[i]
        for i in range(count):
            reduction = &self.table[i * self.width]
            row = &self.curvature[i * count] if self.varying else &self.scratch[0]
            gradient[i if self.varying else 0] += slopes[i] * (reduction[i] - z[i] * z[i]) / 2
            for j in range(i, count):
                row[j] = slopes[i] / 4 * slopes[j] * reduction[j] * (reduction[j] + z[i] * z[j])
            if not self.varying:
                self.curvature[0] += 2 * simd.sum(row + i, count - i) - row[i]
        self.add_prior_curvature(&self.curvature[0], self.curvature_of_mean)

    cdef void remove_cycle(self, double* variance_reduction) noexcept nogil:
        """Round a period, z has no prior variance along one direction. So the data took none away there."""
        cdef Py_ssize_t i, j
        cdef double* direction = &self.scratch[0]
        for i in range(self.count):
            direction[i] = self.cycle[i] / sqrt(self.precisions[i])
        cdef double scale = 1 / simd.dot(direction, direction, self.count)
        for i in range(self.count):
            for j in range(self.count):
                variance_reduction[i * self.width + j] -= scale * direction[i] * direction[j]

    cdef void add_prior_curvature(self, double* matrix, double curvature_of_mean) noexcept nogil:
        """Add the curvature of minus the log prior of theta to the upper triangle of a matrix."""
        cdef Py_ssize_t i, j, n = self.size
        cdef double* diagonal
        for i in range(n):
            diagonal = matrix + i * (n + 1)
            simd.affine(diagonal, n - i, 0, 1, curvature_of_mean, diagonal)
        for i in range(self.links):
            j = (i + 1) % n
            matrix[i * (n + 1)] += 1 / WALK_SD ** 2
            matrix[j * (n + 1)] += 1 / WALK_SD ** 2
            matrix[min(i, j) * n + max(i, j)] -= 1 / WALK_SD ** 2
