"""The third and fourth derivatives of a likelihood that is a sum over rows, in one pass over them.

A row adds -count b(eta) to the log-likelihood, beside a term that is linear in eta. Below, w = count b'' is its
weight, c = b''' / b'', and s is the sd of its eta.
"""

from libc.math cimport INFINITY, copysign, exp, fabs, sqrt

from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE, Matrix
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, chunk_count, parallel_for
from fastlap._core.simd.simd cimport aligned_empty, simd

import numpy as np

# Below this y, five terms of the series give E_4(y) to 3e-6. Above it, the closed form no longer cancels badly.
cdef double SERIES_LIMIT = 0.5
cdef Py_ssize_t ROW_ARRAYS = 6  # that add_chunk lays out before the covariances


cdef class CumulantFunction:
    """The function b. What is here serves one that `is_bounded`, as the error bounds need it to be."""

    def __cinit__(self):
        self.work_size = STRIDE
        self.is_bounded = True

    def __reduce__(self):
        return type(self), ()

    cdef void evaluate(self, RowCumulants* rows) noexcept nogil:
        pass

    cdef void correction_weights(self, RowCumulants* rows, const double* variances, double* thirds,
                                 double* fourths) noexcept nogil:
        """The second is w E_4(3 s), since the fourth derivative is at most w, which grows no faster than exp."""
        cdef Py_ssize_t i, n = rows.n
        cdef double* weights = thirds
        cdef double* reaches = rows.scratch
        cdef double y
        self.evaluate(rows)
        simd.exp(rows.log_weights, n, weights)
        # The series has no branch, so it is vectorised. The few rows that it does not serve are then done again.
        for i in range(n):
            y = reaches[i] = <int>REACH * sqrt(fabs(variances[i]))
            fourths[i] = weights[i] * (1 + y * (1.0 / 5 + y * (1.0 / 30 + y * (1.0 / 210 + y * (1.0 / 1680)))))
        for i in range(n):
            if reaches[i] > SERIES_LIMIT:
                fourths[i] = grown_weight(weights[i], rows.log_weights[i], reaches[i])
        for i in range(n):
            thirds[i] *= rows.third_ratios[i]


cdef class Exponential(CumulantFunction):
    """b = exp(eta), as for Poisson counts. The first column is the count."""

    def __cinit__(self):
        self.columns = 1
        self.max_log_concavity = 0
        self.max_fourth = self.max_sixth = INFINITY

    cdef void evaluate(self, RowCumulants* rows) noexcept nogil:
        cdef Py_ssize_t i, n = rows.n
        simd.log(rows.data, n, rows.log_counts)
        simd.add_scaled(rows.log_counts, 1, rows.eta, n, rows.log_weights)
        for i in range(n):
            rows.third_ratios[i] = 1
        if rows.fourth_ratios:
            for i in range(n):
                rows.fourth_ratios[i] = 1


cdef class Softplus(CumulantFunction):
    """b = log(1 + exp(eta)), as for a logistic likelihood. The first two columns add up to the count of trials."""

    def __cinit__(self):
        # With mu = b', -(log b'')'' = 2 mu (1 - mu). All three suprema are reached at eta = 0.
        self.columns = 2
        self.max_log_concavity = 0.5
        self.max_fourth = 0.125
        self.max_sixth = 0.25

    cdef void evaluate(self, RowCumulants* rows) noexcept nogil:
        cdef Py_ssize_t i, n = rows.n
        cdef const double* eta = rows.eta
        cdef double* log_weights = rows.log_weights
        cdef double* ratios = rows.third_ratios
        cdef double* odds = rows.scratch  # of the less likely outcome
        simd.add_scaled(rows.data, 1, rows.data + STRIDE, n, rows.log_counts)
        simd.log(rows.log_counts, n, rows.log_counts)
        for i in range(n):
            log_weights[i] = -fabs(eta[i])
        simd.exp(log_weights, n, odds)
        for i in range(n):
            ratios[i] = copysign((1 - odds[i]) / (1 + odds[i]), -eta[i])  # 1 - 2 mu
        simd.log1p(odds, n, odds)
        simd.add_scaled(log_weights, -2, odds, n, log_weights)  # b'' = odds / (1 + odds)^2
        simd.add_scaled(log_weights, 1, rows.log_counts, n, log_weights)
        if rows.fourth_ratios:
            for i in range(n):
                rows.fourth_ratios[i] = 1.5 * (ratios[i] * ratios[i]) - 0.5  # 1 - 6 mu (1 - mu)


cdef class Cumulants:
    """The rows of `matrix` with the coefficients at `point`."""

    cdef Matrix matrix
    cdef CumulantFunction function
    cdef const double[::1] point
    cdef Py_ssize_t n, p

    def __init__(self, Matrix matrix not None, CumulantFunction function not None, point):
        self.matrix, self.n, self.p = matrix, matrix.n, matrix.p
        self.function = function
        self.point = point
        if matrix.others < 1 + function.columns or len(point) != matrix.p:
            raise ValueError(f"{matrix.p} predictors and {matrix.others} other columns do not fit this point.")

    cdef void open_block(self, Py_ssize_t block, RowCumulants* rows, double* work) noexcept nogil:
        """Fill in the inputs of the rows. `work` is the matrix's."""
        cdef const double* offsets = self.matrix.open(block, work)
        cdef double* eta = rows.third_ratios
        rows.n = self.matrix.length(block)
        self.matrix.times(block, &self.point[0], 1, eta, work)
        simd.add_scaled(offsets, 1, eta, rows.n, eta)
        rows.eta = eta
        rows.data = offsets + STRIDE

    def rows(self):
        """An array of shape (4, n): the log of each row's count, log w, c, and b'''' / b''."""
        result = np.zeros((4, self.matrix.blocks * BLOCK_ROWS))
        cdef double[:, ::1] out = result
        cdef double[::1] work = aligned_empty(self.function.work_size + self.matrix.work_size)
        cdef Py_ssize_t block, first
        cdef RowCumulants rows
        rows.scratch = &work[0]
        with nogil:
            for block in range(self.matrix.blocks):
                first = block * BLOCK_ROWS
                rows.log_counts = &out[0, first]
                rows.log_weights = &out[1, first]
                rows.third_ratios = &out[2, first]
                rows.fourth_ratios = &out[3, first]
                self.open_block(block, &rows, rows.scratch + self.function.work_size)
                self.function.evaluate(&rows)
        return result[:, :self.n]

    def correction_sums(self, const double[:, ::1] cov, int threads):
        """With s^2 = x' cov x, the sums over rows of w c s^2 x, w c (cov x)^3 and f s^2 x x'.

        f is the size of the fourth derivative, from the function's `correction_weights`.

        `cov` may have more rows at its end, for the second sum alone: the covariances of other linear quantities.
        """
        if not self.p == cov.shape[1] <= cov.shape[0]:
            raise ValueError(f"cov must have {self.p} columns and at least as many rows.")
        # A rough count of the work, which only sets the number of threads. A row's p^2 products are done in vectors.
        cdef Py_ssize_t p = self.p, entries = self.n * (p + 8) * (1 + p // 8)
        cdef int workers = min(threads, 1 + entries // ENTRIES_PER_THREAD)
        cdef CorrectionSums job = CorrectionSums(self, cov, workers)
        with nogil:
            parallel_for(workers, job.sums.shape[0], add_chunk, <void*>job)
        job.raise_if_interrupted()
        sums = np.sum(job.sums, axis=0)
        return sums[0, :p], sums[1], np.tril(sums[2:, :p]) + np.tril(sums[2:, :p], -1).T


cdef inline double grown_weight(double weight, double log_weight, double y) noexcept nogil:
    """weight * E_4(y) for a y that is not small, where E_4(y) = 24 (exp(y) - 1 - y - y^2 / 2 - y^3 / 6) / y^4."""
    return 24 * (exp(log_weight + y) - weight * (1 + y * (1 + y / 2 * (1 + y / 3)))) / (y * y * y * y)


cdef void add_chunk(void* job, Py_ssize_t chunk, int worker) noexcept nogil:
    (<CorrectionSums>job).add_chunk(chunk, worker)


cdef class CorrectionSums:
    """One call's work, shared by its threads. Each chunk of rows has sums of its own, so threads change no bit."""

    cdef Cumulants rows
    cdef const double[:, ::1] cov
    cdef double[:, :, ::1] sums  # for each chunk: the two vectors, and then the rows of the matrix
    cdef double[::1] scratch
    cdef Py_ssize_t scratch_size
    cdef Watch watch

    def __init__(self, Cumulants rows, cov, int workers):
        self.rows = rows
        self.cov = cov
        self.sums = np.zeros((chunk_count(rows.matrix.blocks, rows.p * (rows.p + 2)), rows.p + 2, len(cov)))
        self.scratch_size = (ROW_ARRAYS + len(cov)) * STRIDE + rows.function.work_size + rows.matrix.work_size
        self.scratch = aligned_empty(workers * self.scratch_size)
        start_watch(&self.watch)

    cdef int raise_if_interrupted(self) except -1:
        return -self.watch.interrupted

    cdef void add_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, j, n, block, blocks = self.rows.matrix.blocks, chunks = self.sums.shape[0]
        cdef Py_ssize_t quantities = self.cov.shape[0]
        cdef double* variances = &self.scratch[worker * self.scratch_size]
        cdef double* thirds = variances + STRIDE
        cdef double* fourths = variances + 2 * STRIDE
        cdef double* covariances = variances + ROW_ARRAYS * STRIDE
        cdef RowCumulants rows
        rows.log_counts = variances + 3 * STRIDE
        rows.log_weights = variances + 4 * STRIDE
        rows.third_ratios = variances + 5 * STRIDE
        rows.fourth_ratios = NULL
        rows.scratch = covariances + quantities * STRIDE
        cdef double* work = rows.scratch + self.rows.function.work_size

        for block in range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks):
            if interrupted(&self.watch, worker):
                return
            self.rows.open_block(block, &rows, work)
            n = rows.n
            self.rows.matrix.times(block, &self.cov[0, 0], quantities, covariances, work)
            self.rows.matrix.row_products(block, covariances, variances, work)
            self.rows.function.correction_weights(&rows, variances, thirds, fourths)
            for i in range(n):
                fourths[i] *= variances[i]  # f s^2
                variances[i] *= thirds[i]  # w c s^2
            self.rows.matrix.add_sums(block, variances, &self.sums[chunk, 0, 0], work)
            for j in range(quantities):
                self.sums[chunk, 1, j] += simd.sum_cubes(thirds, covariances + j * STRIDE, n)
            self.rows.matrix.add_pairs(block, fourths, &self.sums[chunk, 2, 0], quantities, work)
