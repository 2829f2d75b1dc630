"""The third and fourth derivatives of a logistic or Poisson likelihood, in one pass over the rows.

Row i adds -b(eta_i) to the log-likelihood, beside a linear term. Below w = b'', c = b''' / w and s is the sd of eta.
"""

from libc.math cimport copysign, exp, fabs, sqrt

from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE, Matrix
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, chunk_count, parallel_for
from fastlap._core.simd.simd cimport aligned_empty, simd

import numpy as np

# The fourth-order weight of a row allows for its curvature's growth over this many sds.
cdef double REACH = 3
cdef Py_ssize_t VECTORS = 6


cdef inline double grown(double weight, double log_weight, double y) noexcept nogil:
    """weight * E_4(y) for a y that is not small, where E_4(y) = 24 (exp(y) - 1 - y - y^2 / 2 - y^3 / 6) / y^4."""
    return 24 * (exp(log_weight + y) - weight * (1 + y * (1 + y / 2 * (1 + y / 3)))) / (y * y * y * y)


cdef void survey_chunk(void* job, Py_ssize_t chunk, int worker) noexcept nogil:
    (<Survey>job).add_chunk(chunk, worker)


cdef class Cumulants:
    """The rows at `point`. The first of the family's columns counts a Poisson row, and the first two a logistic one."""

    cdef Matrix matrix
    cdef const double[::1] point
    cdef Py_ssize_t n, p
    cdef bint logistic

    def __init__(self, Matrix matrix not None, bint logistic, point):
        self.matrix, self.n, self.p, self.logistic, self.point = matrix, matrix.n, matrix.p, logistic, point
        if matrix.others < 2 + logistic or len(point) != matrix.p:
            raise ValueError(f"{matrix.p} predictors and {matrix.others} other columns do not fit this point.")

    cdef Py_ssize_t weigh(self, Py_ssize_t block, double* log_counts, double* log_weights, double* skews,
                          double* work) noexcept nogil:
        """Open one block, fill in its rows, and return their padded number. Weights are logs, as they can underflow."""
        cdef Py_ssize_t i, n = self.matrix.length(block)
        cdef const double* offsets = self.matrix.open(block, work + STRIDE)
        cdef const double* counts = offsets + STRIDE
        cdef double* eta = skews
        self.matrix.times(block, &self.point[0], 1, eta, work + STRIDE)
        simd.add_scaled(offsets, 1, eta, n, eta)
        simd.add_scaled(counts, self.logistic, counts + self.logistic * STRIDE, n, log_counts)
        simd.log(log_counts, n, log_counts)
        if not self.logistic:
            simd.add_scaled(log_counts, 1, eta, n, log_weights)
            for i in range(n):
                skews[i] = 1
            return n
        for i in range(n):
            log_weights[i] = -fabs(eta[i])
        simd.exp(log_weights, n, work)
        for i in range(n):
            skews[i] = copysign((1 - work[i]) / (1 + work[i]), -eta[i])
        simd.log1p(work, n, work)
        simd.add_scaled(log_weights, -2, work, n, log_weights)
        simd.add_scaled(log_weights, 1, log_counts, n, log_weights)
        return n

    def rows(self):
        """The log of each row's count, log w and c."""
        result = np.zeros((3, self.matrix.blocks * BLOCK_ROWS))
        cdef double[:, ::1] out = result
        cdef double[::1] work = aligned_empty(STRIDE + self.matrix.work_size)
        cdef Py_ssize_t block, first
        with nogil:
            for block in range(self.matrix.blocks):
                first = block * BLOCK_ROWS
                self.weigh(block, &out[0, first], &out[1, first], &out[2, first], &work[0])
        return result[:, :self.n]

    def survey(self, const double[:, ::1] cov, int threads):
        """With s^2 = x' cov x, the sums over rows of w c s^2 x, w c (cov x)^3 and w E_4(3 s) s^2 x x'.

        `cov` may have more rows at its end, for the second sum alone: the covariances of other linear quantities.
        """
        if not self.p == cov.shape[1] <= cov.shape[0]:
            raise ValueError(f"cov must have {self.p} columns and at least as many rows.")
        cdef Py_ssize_t p = self.p, entries = self.n * (p + 8) * (1 + p // 8)
        cdef int workers = min(threads, 1 + entries // ENTRIES_PER_THREAD)
        cdef Survey job = Survey(self, cov, workers)
        with nogil:
            parallel_for(workers, job.sums.shape[0], survey_chunk, <void*>job)
        job.finish()
        sums = np.sum(job.sums, axis=0)
        return sums[0, :p], sums[1], np.tril(sums[2:, :p]) + np.tril(sums[2:, :p], -1).T


cdef class Survey:
    cdef Cumulants rows
    cdef const double[:, ::1] cov
    cdef double[:, :, ::1] sums  # by chunk
    cdef double[::1] scratch
    cdef Py_ssize_t scratch_size
    cdef Watch watch

    def __init__(self, Cumulants rows, cov, int workers):
        self.rows, self.cov = rows, cov
        self.sums = np.zeros((chunk_count(rows.matrix.blocks, rows.p * (rows.p + 2)), rows.p + 2, len(cov)))
        self.scratch_size = (VECTORS + len(cov) + 1) * STRIDE + rows.matrix.work_size
        self.scratch = aligned_empty(workers * self.scratch_size)
        start_watch(&self.watch)

    cdef int finish(self) except -1:
        """Passes on Ctrl-C."""
        return -self.watch.interrupted

    cdef void add_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, j, n, block, blocks = self.rows.matrix.blocks, chunks = self.sums.shape[0]
        cdef Py_ssize_t quantities = self.cov.shape[0]
        cdef double* weights = &self.scratch[worker * self.scratch_size]
        cdef double* log_weights = weights + STRIDE
        cdef double* thirds = weights + 2 * STRIDE
        cdef double* variances = weights + 3 * STRIDE
        cdef double* reaches = weights + 4 * STRIDE
        cdef double* fourths = weights + 5 * STRIDE
        cdef double* covariances = weights + VECTORS * STRIDE
        cdef double* work = covariances + (quantities + 1) * STRIDE
        cdef double y
        for block in range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks):
            if interrupted(&self.watch, worker):
                return
            n = self.rows.weigh(block, weights, log_weights, thirds, work - STRIDE)
            simd.exp(log_weights, n, weights)
            self.rows.matrix.times(block, &self.cov[0, 0], quantities, covariances, work)
            self.rows.matrix.row_products(block, covariances, variances, work)

            for i in range(n):
                y = reaches[i] = REACH * sqrt(fabs(variances[i]))
                fourths[i] = weights[i] * (1 + y * (1.0 / 5 + y * (1.0 / 30 + y * (1.0 / 210 + y * (1.0 / 1680)))))
            for i in range(n):
                if reaches[i] > 0.5:
                    fourths[i] = grown(weights[i], log_weights[i], reaches[i])
            for i in range(n):
                thirds[i] *= weights[i]
                fourths[i] *= variances[i]
                variances[i] *= thirds[i]

            self.rows.matrix.add_sums(block, variances, &self.sums[chunk, 0, 0], work)
            for j in range(quantities):
                self.sums[chunk, 1, j] += simd.sum_cubes(thirds, covariances + j * STRIDE, n)
            self.rows.matrix.add_pairs(block, fourths, &self.sums[chunk, 2, 0], quantities, work)
