"""The evidence for the log weights of a roughness penalty, with their prior. smoothness.py has the formulas."""

from libc.math cimport INFINITY, M_PI, exp, fabs, log, log1p, sqrt, tanh

from fastlap._core.density.ascent cimport Surface
from fastlap._core.util.lapack cimport cholesky, cholesky_solve
from fastlap._core.simd.simd cimport aligned_empty, padded, simd
from fastlap._core.density.banded_newton cimport PenaltyTerms, Smoother

import numpy as np

cdef double LEVEL_RANGE = 20  # of the log weight, over which its prior is about flat
cdef double WANDER = 2  # the sd of the step in log weight from one knot to the next


cdef class Weighting:
    """Takes log weights to the precisions of some differences: exp(offset + log weight), eased into their limits.

    At the log weight `invisible`, what the penalty allows is just too little for the data to see.
    """

    cdef const double[::1] offsets, floors
    cdef double ceiling, slack
    cdef readonly double invisible

    def __init__(self, offsets, floors, double ceiling, double invisible):
        self.offsets, self.floors, self.ceiling, self.invisible = offsets, floors, ceiling, invisible
        self.slack = (np.log(floors) - offsets).sum() / len(offsets) - 3

    cdef void ease(self, const double* log_weights, bint varying, double* precisions, double* slopes) noexcept nogil:
        cdef Py_ssize_t k, count = self.offsets.shape[0]
        cdef double eased
        for k in range(count):
            slopes[k] = min(self.offsets[k] + log_weights[k * varying], 500)
        simd.exp(slopes, count, slopes)
        for k in range(count):
            eased = 1 / (1 + slopes[k] / self.ceiling)
            precisions[k] = self.floors[k] + slopes[k] * eased
            slopes[k] *= eased * eased / precisions[k]

    def precisions(self, double log_weight):
        """And the slopes of their logs."""
        cdef double[:, ::1] out = np.empty((2, self.offsets.shape[0]))
        self.ease(&log_weight, False, &out[0, 0], &out[1, 0])
        return np.asarray(out)

    def level_prior(self, double level):
        return self.prior_at(level)

    cdef (double, double, double) prior_at(self, double level) noexcept nogil:
        """Its log less log(2 pi) / 2, its slope, and a positive curvature. It is flat in the log weight where the data
        can see the effect, and flat in the sd where they cannot, or most of its mass would be on an exact trend.
        """
        cdef double beyond = (level - self.invisible) / 2, barrier = exp(min(self.slack - level, 50))
        cdef double share = (1 + tanh(beyond / 2)) / 2, softplus = max(beyond, 0) + log1p(exp(-fabs(beyond)))
        return (-softplus - barrier - log(LEVEL_RANGE / sqrt(2 * M_PI)), barrier - share / 2,
                barrier + max(share * (1 - share), 0.1) / 4)


cdef class SplineEvidence(Surface):
    """For one log weight, or if `varying` for one a difference, as a random walk.

    Round a period the differences are one too many: `cycle` @ differences = 0. Otherwise it is empty. `log_volume` is
    the prior's log determinant at unit precisions. If Newton's method fails, rescue(precisions, start) gives new terms
    and a new start, or None.
    """

    cdef Weighting weighting
    cdef Smoother smoother
    cdef object rescue
    cdef bint varying
    cdef const double[::1] cycle
    cdef double log_volume, common, kept_common
    cdef readonly double height
    cdef Py_ssize_t count, width, links
    cdef double[::1] point, mode, precisions, slopes, kept_precisions, kept_slopes, pulls, scratch, z, table, matrix

    def __init__(self, PenaltyTerms terms not None, Weighting weighting not None, bint varying, cycle,
                 double log_volume, start, rescue):
        self.smoother, self.weighting, self.varying, self.rescue = Smoother(terms), weighting, varying, rescue
        self.cycle, self.log_volume, self.count, self.width = cycle, log_volume, terms.count, padded(terms.count)
        if len(start) != terms.p or weighting.offsets.shape[0] != self.count or len(cycle) not in (0, self.count):
            raise ValueError(f"These do not fit {self.count} differences of {terms.p} splines.")
        self.size = self.count if varying else 1
        self.links = (self.count - (len(cycle) == 0)) * varying
        self.point, self.mode = np.array([start, start])
        rows = np.zeros((7, self.count))
        self.precisions, self.slopes, self.kept_precisions, self.kept_slopes, self.pulls, self.scratch, self.z = rows
        self.table, self.matrix = aligned_empty((self.count + terms.size) * self.width), np.empty(self.size * self.size)

    cdef int evaluate(self, const double* theta, double* value) except -1 nogil:
        cdef Py_ssize_t k
        cdef double spread = 0
        self.weighting.ease(theta, self.varying, &self.precisions[0], &self.slopes[0])
        self.point[:] = self.mode
        if not self.smoother.maximise(&self.precisions[0], &self.point[0]):
            with gil:
                if not self.rescued():
                    value[0] = -INFINITY
                    return 0
        simd.log(&self.precisions[0], self.count, &self.scratch[0])
        cdef double log_determinant = self.log_volume + simd.sum(&self.scratch[0], self.count)
        for k in range(self.cycle.shape[0]):
            spread += self.cycle[k] * self.cycle[k] / self.precisions[k]
        log_determinant += log(spread) if spread else 0
        value[0] = self.smoother.height + (log_determinant - self.smoother.log_determinant) / 2 + self.log_prior(theta)

    cdef int rescued(self) except -1:
        found = self.rescue(np.array(self.precisions), np.array(self.mode))
        if found is None:
            return False
        self.smoother, np.asarray(self.point)[:] = Smoother(found[0]), found[1]
        return self.smoother.maximise(&self.precisions[0], &self.point[0])

    cdef double log_prior(self, const double* theta) noexcept nogil:
        """It leaves its gradient in `pulls`, and in `common` what the level adds to every entry of its curvature."""
        cdef Py_ssize_t k, n = self.size
        cdef double value, slope, curvature, move
        value, slope, curvature = self.weighting.prior_at(simd.sum(theta, n) / n)
        self.common = curvature / (n * n)
        for k in range(n):
            self.pulls[k] = slope / n
        for k in range(self.links):
            move = (theta[(k + 1) % n] - theta[k]) / WANDER
            value -= move * move / 2
            self.pulls[k] += move / WANDER
            self.pulls[(k + 1) % n] -= move / WANDER
        return value - (n - 1) * log(WANDER) + (log(n) / 2 if self.links == n else 0)

    cdef int keep(self, double* gradient, double* turn) except -1 nogil:
        cdef Py_ssize_t i, j, count = self.count, n = self.size
        cdef double* learnt = &self.table[0]
        cdef double* row
        cdef const double* z = &self.z[0]
        cdef const double* slopes = &self.slopes[0]
        cdef double* out = &self.scratch[0]
        self.mode[:], self.kept_precisions[:], self.kept_slopes[:] = self.point, self.precisions, self.slopes
        self.height, self.kept_common = self.smoother.height, self.common
        self.smoother.learn(&self.z[0], learnt, learnt + count * self.width)
        if self.cycle.shape[0]:
            self.remove_cycle(learnt)

        self.matrix[0] = 0
        for i in range(n):
            gradient[i] = self.pulls[i]
        for i in range(count):
            row, out = learnt + i * self.width, &self.matrix[i * n] if self.varying else out
            gradient[i * self.varying] += slopes[i] * (row[i] - z[i] * z[i]) / 2
            for j in range(i, count):
                out[j] = slopes[i] / 4 * slopes[j] * row[j] * (row[j] + z[i] * z[j])
            if not self.varying:
                self.matrix[0] += 2 * simd.sum(out + i, count - i) - out[i]
        self.add_prior_curvature(&self.matrix[0], self.common)
        cdef bint definite = cholesky(&self.matrix[0], n)  # rounded data can leave it otherwise
        for i in range(n):
            turn[i] = gradient[i]
        if definite:
            cholesky_solve(&self.matrix[0], n, turn)

    cdef void remove_cycle(self, double* learnt) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(self.count):
            self.scratch[i] = self.cycle[i] / sqrt(self.precisions[i])
        cdef double scale = 1 / simd.dot(&self.scratch[0], &self.scratch[0], self.count)
        for i in range(self.count):
            for j in range(self.count):
                learnt[i * self.width + j] -= scale * self.scratch[i] * self.scratch[j]

    cdef void add_prior_curvature(self, double* matrix, double common) noexcept nogil:
        """To the upper triangle."""
        cdef Py_ssize_t i, j, n = self.size
        for i in range(n):
            simd.affine(matrix + i * (n + 1), n - i, 0, 1, common, matrix + i * (n + 1))
        for i in range(self.links):
            j = (i + 1) % n
            matrix[i * (n + 1)] += 1 / WANDER ** 2
            matrix[j * (n + 1)] += 1 / WANDER ** 2
            matrix[min(i, j) * n + max(i, j)] -= 1 / WANDER ** 2

    def kept(self):
        """The mode, the precisions and their log slopes, what Smoother.learn gives, and the upper triangle of the
        prior's curvature.
        """
        cdef double[:, ::1] curvature = np.zeros((self.size, self.size))
        self.add_prior_curvature(&curvature[0, 0], self.kept_common)
        rows = self.count + self.mode.shape[0]
        table = np.asarray(self.table)[:rows * self.width].reshape(rows, -1)[:, :self.count]
        vectors = map(np.asarray, (self.mode, self.kept_precisions, self.kept_slopes, self.z))
        return *vectors, table[:self.count], table[self.count:], np.asarray(curvature)
