"""The third and fourth derivatives of a logistic or Poisson likelihood, in one pass over regression.pyx's blocks.

Row i adds -b(eta_i) to the log-likelihood, beside a linear term. Below w = b'', c = b''' / w and s is the sd of eta.
"""

from libc.math cimport copysign, exp, fabs, sqrt
from libc.string cimport memset

from fastlap._core.families cimport BLOCK_ROWS, STRIDE
from fastlap._core.parallel cimport ENTRIES_PER_THREAD, chunk_count, parallel_for
from fastlap._core.simd cimport LANES, aligned_empty, padded, simd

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

    cdef const double[:, :, ::1] blocks
    cdef const double[::1] point
    cdef Py_ssize_t n, p
    cdef bint logistic

    def __init__(self, blocks, Py_ssize_t n, bint logistic, point):
        self.blocks, self.n, self.logistic, self.point, self.p = blocks, n, logistic, np.append(point, 1), len(point)
        if blocks.shape[1] < self.p + 2 + logistic or blocks.shape[::2] != ((n + BLOCK_ROWS - 1) // BLOCK_ROWS, STRIDE):
            raise ValueError(f"Blocks of shape {blocks.shape} do not hold {n} rows of {self.p} predictors.")

    cdef Py_ssize_t weigh(self, Py_ssize_t block, double* log_counts, double* log_weights, double* skews,
                          double* work) noexcept nogil:
        """Fill in the rows of one block, and return their padded number. Weights are logs, as they can underflow."""
        cdef Py_ssize_t i, n = padded(min(<Py_ssize_t>BLOCK_ROWS, self.n - block * BLOCK_ROWS))
        cdef const double* counts = &self.blocks[block, self.p + 1, 0]
        cdef double* eta = skews
        simd.multiply(&self.point[0], 1, self.p + 1, &self.blocks[block, 0, 0], STRIDE, n, eta)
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
        result = np.zeros((3, self.blocks.shape[0] * BLOCK_ROWS))
        cdef double[:, ::1] out = result
        cdef double[::1] work = aligned_empty(STRIDE)
        cdef Py_ssize_t block, first
        with nogil:
            for block in range(self.blocks.shape[0]):
                first = block * BLOCK_ROWS
                self.weigh(block, &out[0, first], &out[1, first], &out[2, first], &work[0])
        return result[:, :self.n]

    def survey(self, const double[:, ::1] cov, int threads):
        """With s^2 = x' cov x, the sums over rows of w c s^2 x, w c (cov x)^3 and w E_4(3 s) s^2 x x'.

        `cov` has one more row at its end, for the second sum alone: the covariances of some other linear quantity.
        """
        if (cov.shape[0], cov.shape[1]) != (self.p + 1, self.p):
            raise ValueError(f"cov must be {self.p + 1} by {self.p}.")
        cdef Py_ssize_t p = self.p, entries = self.n * (p + 8) * (1 + p // 8)
        cdef int workers = min(threads, 1 + entries // ENTRIES_PER_THREAD)
        cdef Survey job = Survey(self, cov, workers)
        with nogil:
            parallel_for(workers, job.sums.shape[0], survey_chunk, <void*>job)
        sums = np.sum(job.sums, axis=0)
        return sums[0, :p], sums[1], np.tril(sums[2:, :p]) + np.tril(sums[2:, :p], -1).T


cdef class Survey:
    cdef Cumulants rows
    cdef const double[:, ::1] cov
    cdef double[:, :, ::1] sums  # by chunk
    cdef double[::1] scratch
    cdef Py_ssize_t scratch_size

    def __init__(self, Cumulants rows, cov, int workers):
        self.rows, self.cov = rows, cov
        self.sums = np.zeros((chunk_count(rows.blocks.shape[0], rows.p * (rows.p + 2)), rows.p + 2, rows.p + 1))
        self.scratch_size = (VECTORS + LANES + rows.p + 1) * STRIDE
        self.scratch = aligned_empty(workers * self.scratch_size)

    cdef void add_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, j, n, block, p = self.rows.p, blocks = self.rows.blocks.shape[0], chunks = self.sums.shape[0]
        cdef double* weights = &self.scratch[worker * self.scratch_size]
        cdef double* log_weights = weights + STRIDE
        cdef double* thirds = weights + 2 * STRIDE
        cdef double* variances = weights + 3 * STRIDE
        cdef double* reaches = weights + 4 * STRIDE
        cdef double* fourths = weights + 5 * STRIDE
        cdef double* work = weights + VECTORS * STRIDE
        cdef double* covariances = work + LANES * STRIDE
        cdef const double* columns
        cdef double y
        for block in range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks):
            columns, n = &self.rows.blocks[block, 0, 0], self.rows.weigh(block, weights, log_weights, thirds, work)
            simd.exp(log_weights, n, weights)
            simd.multiply(&self.cov[0, 0], p + 1, p, columns, STRIDE, n, covariances)
            memset(variances, 0, n * sizeof(double))
            for j in range(p):
                simd.add_entrywise(columns + j * STRIDE, covariances + j * STRIDE, n, variances)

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

            for j in range(p):
                self.sums[chunk, 0, j] += simd.dot(columns + j * STRIDE, variances, n)
            for j in range(p + 1):
                self.sums[chunk, 1, j] += simd.sum_cubes(thirds, covariances + j * STRIDE, n)
            simd.add_pair_products(columns, STRIDE, p, n, fourths, &self.sums[chunk, 2, 0], p + 1, work)
