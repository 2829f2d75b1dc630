"""Sums over a regression's rows, weighted by their information or by their leverage, in one pass.

A row's information W is minus the curvature of its log-likelihood in eta, or zero where that is convex. With `single`,
the work that grows as p^2 is done in single precision, and the caller must judge whether that has served.
"""

from libc.math cimport fabs
from libc.string cimport memset

from fastlap._core.regression.families cimport ROW_ARRAYS, Family, Rows, point_rows_at
from fastlap._core.regression.single cimport add_single_pairs, single_quadratic_forms
from fastlap._core.regression.work cimport hessian_chunks, work_of
from fastlap._core.rows.matrix cimport STRIDE, Matrix
from fastlap._core.simd.simd cimport aligned_empty, simd
from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, parallel_for
from fastlap._core.util.vectors cimport fill_symmetric

import numpy as np

from fastlap._core.rows.matrix import fold

cdef enum:
    # Each chunk's sums are p rows for X' diag(k) X, and then these.
    COLUMN_SUMS = 0
    SCORE = 1
    TOTAL = 2
    VECTOR_SUMS = 3
    ROW_VECTORS = 4  # of scratch: the linear predictor without and with the offset, its variance, and k


cdef void add_chunk(void* job, Py_ssize_t chunk, int worker) noexcept nogil:
    (<Pass>job).add_chunk(chunk, worker)


cdef class ObservationCounts(Family):
    """A stand-in whose information is the sum of the first `counted` of a family's columns, so that X'WX is X'X."""

    cdef Py_ssize_t counted

    def __init__(self, Py_ssize_t columns, Py_ssize_t counted):
        self.columns = columns
        self.counted = min(counted, columns)

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef Py_ssize_t column
        memset(rows.slope, 0, rows.n * sizeof(double))
        memset(rows.curvature, 0, rows.n * sizeof(double))
        for column in range(self.counted):
            simd.add_scaled(rows.curvature, -1, rows.data + column * STRIDE, rows.n, rows.curvature)


cdef class ExpectedInformation(Family):
    """A binomial family with Fisher's information in place of its curvature, for a link that is not log-concave.

    For one trial that is minus the product of the slopes at a success and at a failure.
    """

    cdef Family family

    def __init__(self, Family family not None):
        if family.columns != 2:
            raise ValueError(f"A binomial family has two columns, not {family.columns}.")
        self.family = family
        self.columns = 2
        self.parameter_count = family.parameter_count

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        # Columns of zeros, ones and zeros. The first pair of them is one failure, and the second is one success.
        cdef double[3 * STRIDE] outcomes
        cdef double[STRIDE] products
        cdef const double* data = rows.data
        cdef Py_ssize_t i, outcome
        memset(outcomes, 0, sizeof(outcomes))
        for i in range(rows.n):
            outcomes[STRIDE + i] = 1
            products[i] = data[i] + data[STRIDE + i]  # the number of trials, so far
        for outcome in range(2):
            rows.data = &outcomes[outcome * STRIDE]
            self.family.evaluate(rows)
            for i in range(rows.n):
                products[i] *= rows.slope[i]
        rows.data = data
        self.family.evaluate(rows)
        for i in range(rows.n):
            rows.curvature[i] = products[i]


def information(Matrix matrix not None, Family family not None, parameters, point, int threads,
                Py_ssize_t every=1, bint single=False):
    """X'WX, X'W, the likelihood's gradient, and the sum of W, over one block of rows in `every`."""
    cdef Pass job = Pass(matrix, family, parameters, point, every, single)
    gram, vectors = job.run(threads)
    return gram, vectors[COLUMN_SUMS], vectors[SCORE], float(vectors[TOTAL, 0])


def pseudo_observations(Matrix matrix not None, Family family not None, parameters, point, cov,
                        double level, double least_sd, double most_sds, int threads, bint single=False):
    """The sum of h x x' / sd^2 over the rows, with the leverages h = W x' cov x.

    A row's sd is `least_sd`, or what it takes to put x . point within `most_sds` of `level`.
    """
    if np.shape(cov) != (matrix.p, matrix.p):
        raise ValueError(f"cov must be {matrix.p} by {matrix.p}.")
    cdef Pass job = Pass(matrix, family, parameters, point, 1, single)
    job.by_leverage = True
    if single:
        lower = np.multiply(cov, 2, dtype=np.float32, order="C")
        np.fill_diagonal(lower, np.diagonal(cov))
        job.single_cov = lower
    else:
        job.folded_cov = fold(cov)
    job.level = level
    job.least_sd = least_sd
    job.sd_per_distance = 1 / most_sds
    return job.run(threads)[0]


cdef class Pass:
    """One pass that forms X' diag(k) X. k is the information, or `by_leverage` it is the leverage over sd^2."""

    cdef Matrix matrix
    cdef Family family
    cdef const double[::1] parameters, point, folded_cov
    cdef double level, least_sd, sd_per_distance
    cdef bint by_leverage, single
    cdef const float[:, ::1] single_cov  # its lower triangle is folded
    cdef float[:, :, ::1] single_sums  # by chunk
    cdef double[:, :, ::1] sums  # by chunk
    cdef double[::1] scratch
    cdef Py_ssize_t every, blocks, scratch_size
    cdef Watch watch

    def __init__(self, Matrix matrix, Family family, parameters, point, Py_ssize_t every, bint single):
        if len(point) != matrix.p or matrix.others != 1 + family.columns:
            raise ValueError(f"{matrix.p} predictors and {matrix.others} other columns do not fit this point.")
        if len(parameters) != family.parameter_count:
            raise ValueError(f"The family has {family.parameter_count} parameters, not {len(parameters)}.")
        self.matrix = matrix
        self.family = family
        self.parameters = parameters
        self.point = point
        self.every = every
        self.single = single
        self.blocks = (matrix.blocks + every - 1) // every

    cdef run(self, int threads):
        """The matrix, and the VECTOR_SUMS as rows."""
        cdef Py_ssize_t p = self.matrix.p
        cdef Py_ssize_t chunks = hessian_chunks(self.blocks, p, p * (p + VECTOR_SUMS))
        cdef Py_ssize_t entries = work_of(self.blocks, <Py_ssize_t>self.matrix.entries, True)
        cdef int workers = min(threads, 1 + entries // ENTRIES_PER_THREAD)
        self.sums = np.zeros((chunks, p + VECTOR_SUMS, p))
        if self.single:
            self.single_sums = np.zeros((chunks, p, p), np.float32)
        self.scratch_size = (ROW_VECTORS + ROW_ARRAYS + p) * STRIDE + self.matrix.work_size
        self.scratch = aligned_empty(workers * self.scratch_size)
        start_watch(&self.watch)
        with nogil:
            parallel_for(workers, chunks, add_chunk, <void*>self)
        self.pass_on_interrupt()
        result = np.add.reduce(self.sums) if chunks > 1 else np.asarray(self.sums[0])
        cdef double[:, ::1] total = result
        fill_symmetric(&total[0, 0], 1, p, &total[0, 0])
        return result[:p], result[p:]

    cdef int pass_on_interrupt(self) except -1:
        """Raise the exception that Ctrl-C has left pending, if it has."""
        return -1 if self.watch.interrupted else 0

    cdef void add_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, j, index, block, p = self.matrix.p, blocks = self.blocks, chunks = self.sums.shape[0]
        cdef double* linear = &self.scratch[worker * self.scratch_size]
        cdef double* eta = linear + STRIDE
        cdef double* variances = eta + STRIDE
        cdef double* weights = variances + STRIDE
        cdef double* spare = linear + (ROW_VECTORS + ROW_ARRAYS) * STRIDE
        cdef double* work = spare + p * STRIDE
        cdef const double* offsets
        cdef const double* columns = NULL
        cdef double sd, level = self.level, least_sd = self.least_sd, sd_per_distance = self.sd_per_distance
        cdef Rows rows
        point_rows_at(&rows, linear + ROW_VECTORS * STRIDE)
        rows.eta = eta
        rows.parameters = &self.parameters[0] if self.family.parameter_count else NULL
        for index in range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks):
            if interrupted(&self.watch, worker):
                return
            block = index * self.every
            offsets = self.matrix.open(block, work)
            rows.n = self.matrix.length(block)
            rows.data = offsets + STRIDE
            self.matrix.times(block, &self.point[0], 1, linear, work)
            simd.add_scaled(offsets, 1, linear, rows.n, eta)
            self.family.evaluate(&rows)
            for i in range(rows.n):
                weights[i] = max(-rows.curvature[i], 0.0)
            if self.single:
                columns = self.matrix.predictors(block, work)
            if self.by_leverage:
                if self.single:
                    single_quadratic_forms(columns, p, rows.n, &self.single_cov[0, 0], variances, <float*>spare)
                else:
                    self.matrix.quadratic_forms(block, &self.folded_cov[0], variances, spare, work)
                for i in range(rows.n):
                    sd = max(fabs(linear[i] - level) * sd_per_distance, least_sd)
                    weights[i] *= max(variances[i], 0.0) / (sd * sd)
            else:
                self.matrix.add_sums(block, weights, &self.sums[chunk, p + COLUMN_SUMS, 0], work)
                self.matrix.add_sums(block, rows.slope, &self.sums[chunk, p + SCORE, 0], work)
                self.sums[chunk, p + TOTAL, 0] += simd.sum(weights, rows.n)
            if self.single:
                add_single_pairs(columns, p, rows.n, weights, &self.single_sums[chunk, 0, 0], <float*>spare)
            else:
                self.matrix.add_pairs(block, weights, &self.sums[chunk, 0, 0], p, work)
        if self.single:
            for i in range(p):
                for j in range(i + 1):
                    self.sums[chunk, i, j] = self.single_sums[chunk, i, j]
