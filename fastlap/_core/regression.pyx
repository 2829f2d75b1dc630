"""The likelihood of a generalised linear model, in one pass over blocks of rows.

A block holds BLOCK_ROWS rows, column by column: the predictors, the offset, then the family's data. Vectors so run
down the rows however few the predictors are, and a block stays in cache from its linear predictor to its Hessian.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport exp, isfinite
from libc.string cimport memcpy, memset

from fastlap._core.families cimport BLOCK_ROWS, ROW_ARRAYS, STRIDE, Family, Rows, point_rows_at
from fastlap._core.parallel cimport ENTRIES_PER_THREAD, chunk_count, parallel_for
from fastlap._core.simd cimport LANES, aligned_empty, padded, simd
from fastlap._core.target cimport OK, REJECTED, Prior, Status, Target

import numpy as np


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)

ROWS_PER_BLOCK = BLOCK_ROWS

# In a batch, this many points share each read of a block, and Ctrl-C is heard after this many entries of X.
cdef Py_ssize_t GROUP = 48, ENTRIES_PER_ROUND = 1 << 30


def empty_blocks(Py_ssize_t n, Py_ssize_t columns):
    shape = (n + BLOCK_ROWS - 1) // BLOCK_ROWS, columns, STRIDE
    blocks = np.asarray(aligned_empty(shape[0] * columns * STRIDE))[:shape[0] * columns * STRIDE].reshape(shape)
    blocks[shape[0] - 1] = 0
    return blocks


ctypedef struct Packing:
    const char* source
    Py_ssize_t n, p, row_step, column_step, block_size
    const double* shift
    const double* weights
    double* blocks
    double* moments


cdef void pack_block(void* argument, Py_ssize_t block, int worker) noexcept nogil:
    cdef Packing* job = <Packing*>argument
    cdef Py_ssize_t i, j, group, first = block * BLOCK_ROWS, count = min(<Py_ssize_t>BLOCK_ROWS, job.n - first)
    cdef Py_ssize_t row_step = job.row_step
    cdef double* columns = job.blocks + block * job.block_size
    cdef double* out
    cdef const char* entry
    cdef double[BLOCK_ROWS] weighted
    cdef double shift
    for group in range((count + LANES - 1) // LANES):  # a cache line of each column at a time
        for j in range(job.p):
            entry = job.source + (first + group * LANES) * row_step + j * job.column_step
            __builtin_prefetch(entry + 3 * LANES * row_step + 7 * j * job.column_step)  # in C order, every line in turn
            out, shift = columns + j * STRIDE + group * LANES, job.shift[j]
            if (group + 1) * LANES <= count:
                for i in range(LANES):
                    out[i] = (<const double*>(entry + i * row_step))[0] - shift
            else:
                for i in range(count - group * LANES):
                    out[i] = (<const double*>(entry + i * row_step))[0] - shift
    for j in range(job.p):
        out = columns + j * STRIDE
        for i in range(count):
            weighted[i] = job.weights[first + i] * out[i]
        job.moments[2 * (block * job.p + j)] = simd.sum(weighted, count)
        job.moments[2 * (block * job.p + j) + 1] = simd.dot(weighted, out, count)


def pack(const double[:, :] source, const double[::1] shift, const double[::1] weights, double[:, :, ::1] blocks,
         Py_ssize_t first_column, int threads):
    """Write source - shift into the blocks. Returns its weighted sums and sums of squares, of shape (columns, 2)."""
    cdef Py_ssize_t n = source.shape[0], p = source.shape[1], count = (n + BLOCK_ROWS - 1) // BLOCK_ROWS
    if shift.shape[0] != p or weights.shape[0] != n or blocks.shape[0] < count or blocks.shape[1] < first_column + p:
        raise ValueError(f"A matrix of shape ({n}, {p}) does not fit these blocks, weights and shifts.")
    moments = np.zeros((count, p, 2))
    cdef double[:, :, ::1] out = moments
    cdef Packing job = Packing(
        <const char*>&source[0, 0], n, p, source.strides[0], source.strides[1], blocks.shape[1] * STRIDE,
        &shift[0], &weights[0], &blocks[0, first_column, 0], &out[0, 0, 0],
    )
    with nogil:
        parallel_for(min(threads, 1 + n * p // ENTRIES_PER_THREAD), count, pack_block, &job)
    return moments.sum(axis=0)


ctypedef struct Pass:
    void* regression
    const double* v
    int order
    double* partial_sums
    double* scratch


cdef void add_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    (<Regression>(<Pass*>argument).regression).add_chunk(<Pass*>argument, chunk, worker)


ctypedef struct Batch:
    void* regression
    const double* coefficients
    const double* log_dispersions
    Py_ssize_t count, first, last  # the number of points, and this round's blocks
    double* values
    double* scratch


cdef void add_group(void* argument, Py_ssize_t group, int worker) noexcept nogil:
    (<Regression>(<Batch*>argument).regression).add_group(<Batch*>argument, group, worker)


cdef class Regression(Target):
    """The coordinates are the coefficients, then the log dispersion if that is None.

    With `every` above one it reads only every so-manyth block, and scales up: a cheap stand-in for the whole.
    """

    cdef const double[:, :, ::1] blocks
    cdef Family family
    cdef Py_ssize_t n, p, every, used_blocks, chunks, sums_size, scratch_size
    cdef int threads, batch_threads
    cdef double log_dispersion

    def __init__(self, blocks, Py_ssize_t n, Family family not None, log_dispersion, int threads, Py_ssize_t every=1):
        self.blocks, self.n, self.family, self.every = blocks, n, family, every
        self.p = blocks.shape[1] - 1 - family.columns
        if self.p < 1 or blocks.shape[2] != STRIDE or len(blocks) != (n + BLOCK_ROWS - 1) // BLOCK_ROWS:
            raise ValueError(f"Blocks of shape {blocks.shape} do not hold {n} rows of this family.")
        self.dim, self.order, self.log_dispersion = self.p + (log_dispersion is None), 2, log_dispersion or 0
        if log_dispersion is None:
            self.order = family.dispersion_order
        self.used_blocks = (len(blocks) + every - 1) // every
        self.sums_size = LANES + padded(self.dim) + padded(self.dim * self.dim)
        self.chunks = chunk_count(self.used_blocks, self.sums_size)
        self.threads, self.batch_threads = min(threads, self.chunks), threads
        self.scratch_size = (1 + ROW_ARRAYS + LANES) * STRIDE + padded(self.p)
        self.work_size = self.chunks * self.sums_size + self.threads * self.scratch_size

    cdef void add_chunk(self, Pass* job, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, index, block, p = self.p, dim = self.dim
        cdef double* value = job.partial_sums + chunk * self.sums_size
        cdef double* grad = value + LANES
        cdef double* hess = grad + padded(dim)
        cdef double* eta = job.scratch + worker * self.scratch_size
        cdef double* pair_work = eta + (1 + ROW_ARRAYS) * STRIDE
        cdef double* products = pair_work + LANES * STRIDE
        cdef const double* columns
        cdef Rows rows
        point_rows_at(&rows, eta + STRIDE)
        rows.eta, rows.log_dispersion = eta, job.v[p] if dim > p else self.log_dispersion
        rows.dispersion_derivatives = dim > p and job.order > 0
        memset(value, 0, (self.sums_size if job.order == 2 else LANES + dim) * sizeof(double))

        for index in range(chunk * self.used_blocks // self.chunks, (chunk + 1) * self.used_blocks // self.chunks):
            block = index * self.every
            columns = &self.blocks[block, 0, 0]
            rows.n = padded(min(<Py_ssize_t>BLOCK_ROWS, self.n - block * BLOCK_ROWS))
            rows.data = columns + (p + 1) * STRIDE
            simd.combine_rows(columns, STRIDE, p, rows.n, job.v, eta)
            for i in range(rows.n):
                eta[i] += columns[p * STRIDE + i]
            self.family.evaluate(&rows)
            value[0] += simd.sum(rows.value, rows.n)
            if job.order == 0:
                continue
            add_products(columns, p, rows.n, rows.slope, grad, products)
            if dim > p:
                grad[p] += rows.dispersion_slope
            if job.order == 1:
                continue
            simd.add_pair_products(columns, STRIDE, p, rows.n, rows.curvature, hess, dim, pair_work)
            if dim > p:
                add_products(columns, p, rows.n, rows.cross, hess + p * dim, products)
                hess[p * dim + p] += rows.dispersion_curvature

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, j, chunk, dim = self.dim
        cdef Pass job = Pass(<void*>self, v, 2 if hess else 1 if grad else 0, work, work + self.chunks * self.sums_size)
        cdef Py_ssize_t entries = self.used_blocks * BLOCK_ROWS * (self.p + 8) * (1 + self.p // 16 if hess else 1)
        parallel_for(min(self.threads, 1 + entries // ENTRIES_PER_THREAD), self.chunks, add_chunk, &job)

        cdef Py_ssize_t size = self.sums_size if hess else LANES + dim
        cdef double scale = self.blocks.shape[0] / <double>self.used_blocks
        for chunk in range(1, self.chunks):
            for i in range(size):
                work[i] += work[chunk * self.sums_size + i]
        value[0] = scale * work[0]
        if grad:
            for i in range(dim):
                grad[i] = scale * work[LANES + i]
        if hess:
            for i in range(dim):
                for j in range(i + 1):
                    hess[i * dim + j] = hess[j * dim + i] = scale * work[LANES + padded(dim) + i * dim + j]

        cdef double[3] terms = [0, 0, 0]
        if dim > self.p:
            self.family.add_dispersion_terms(v[self.p], terms)
            add_to_last(terms, dim, value, grad, hess)
        return OK if isfinite(value[0]) else REJECTED

    cdef void add_group(self, Batch* job, Py_ssize_t group, int worker) noexcept nogil:
        cdef Py_ssize_t k, index, p = self.p, first = group * GROUP, count = min(GROUP, job.count - first)
        cdef double* etas = job.scratch + worker * (GROUP + ROW_ARRAYS) * STRIDE
        cdef const double* columns
        cdef Rows rows
        point_rows_at(&rows, etas + GROUP * STRIDE)
        rows.dispersion_derivatives = False
        for index in range(job.first, job.last):
            columns = &self.blocks[index * self.every, 0, 0]
            rows.n = padded(min(<Py_ssize_t>BLOCK_ROWS, self.n - index * self.every * BLOCK_ROWS))
            rows.data = columns + (p + 1) * STRIDE
            simd.multiply(job.coefficients + first * (p + 1), count, p + 1, columns, STRIDE, rows.n, etas)
            for k in range(count):
                rows.eta, rows.log_dispersion = etas + k * STRIDE, job.log_dispersions[first + k]
                job.values[first + k] += self.family.total(&rows)

    def values(self, const double[:, :] points):
        """The linear predictors of many points are one matrix product, and X is read once for them all."""
        cdef Py_ssize_t k, count = points.shape[0], groups = (count + GROUP - 1) // GROUP
        if points.shape[1] != self.dim or not count:
            return super().values(points)
        given, result = np.asarray(points), np.zeros(count)
        cdef double[:, ::1] coefficients = np.ones((count, self.p + 1))  # the last is the offset's
        np.asarray(coefficients)[:, :self.p] = given[:, :self.p]
        cdef double[::1] logs = given[:, self.p].copy() if self.dim > self.p else np.full(count, self.log_dispersion)
        cdef Py_ssize_t per_block = count * BLOCK_ROWS * (self.p + 8), step = 1 + ENTRIES_PER_ROUND // per_block
        cdef int workers = min(self.batch_threads, 1 + per_block * self.used_blocks // (8 * ENTRIES_PER_THREAD))
        cdef double[::1] out = result, scratch = aligned_empty(workers * (GROUP + ROW_ARRAYS) * STRIDE)
        cdef Batch job = Batch(<void*>self, &coefficients[0, 0], &logs[0], count, 0, 0, &out[0], &scratch[0])
        while job.last < self.used_blocks:
            job.first, job.last = job.last, min(job.last + step, self.used_blocks)
            with nogil:
                parallel_for(workers, groups, add_group, &job)
            PyErr_CheckSignals()

        cdef double[3] terms
        for k in range(count):
            terms = [0, 0, 0]
            if self.dim > self.p:
                self.family.add_dispersion_terms(logs[k], terms)
            out[k] = out[k] * self.blocks.shape[0] / self.used_blocks + terms[0]
        return result


cdef inline void add_products(const double* columns, Py_ssize_t p, Py_ssize_t n, const double* vector, double* out,
                              double* work) noexcept nogil:
    cdef Py_ssize_t j
    simd.dot_rows(columns, STRIDE, p, n, vector, work)
    for j in range(p):
        out[j] += work[j]


cdef inline void add_to_last(const double* terms, Py_ssize_t dim, double* value, double* grad,
                             double* hess) noexcept nogil:
    """Add a function of the last coordinate, given with its two derivatives."""
    value[0] += terms[0]
    if grad:
        grad[dim - 1] += terms[1]
    if hess:
        hess[dim * dim - 1] += terms[2]


cdef class RegressionPrior(Prior):
    """A prior on coefficients that equal the target's, but for the intercept, to which shear . v is added.

    With a `dispersion_mean`, a last coordinate is the log of an exponential variable with that mean, less its constant.
    """

    cdef Prior prior
    cdef const double[::1] shear
    cdef Py_ssize_t intercept
    cdef double dispersion_mean

    def __init__(self, Prior prior not None, Py_ssize_t intercept, shear, dispersion_mean):
        if len(shear) != prior.dim or not 0 <= intercept < prior.dim:
            raise ValueError(f"The shear and the intercept do not fit {prior.dim} coefficients.")
        self.prior, self.intercept, self.shear, self.dispersion_mean = prior, intercept, shear, dispersion_mean or 0
        self.dim = prior.dim + (dispersion_mean is not None)
        self.work_size = 2 * padded(prior.dim) + padded(prior.dim * prior.dim) + prior.work_size

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, k = self.intercept, p = self.prior.dim
        cdef const double* shear = &self.shear[0]
        cdef double* g = work + padded(p)
        cdef double* h = g + padded(p)
        memcpy(work, v, p * sizeof(double))
        work[k] += simd.dot(shear, v, p)
        memset(g, 0, (padded(p) + (p * p if hess else 0)) * sizeof(double))
        self.prior.add(work, value, g if grad else NULL, h if hess else NULL, h + padded(p * p))
        if grad:
            for i in range(p):
                grad[i] += g[i] + shear[i] * g[k]
        if hess:
            for i in range(p):
                for j in range(p):
                    hess[i * self.dim + j] += (h[i * p + j] + shear[i] * shear[j] * h[k * p + k]
                                               + (shear[i] * h[k * p + j] + shear[j] * h[k * p + i]))

        cdef double[3] terms
        if self.dim > p:
            terms[2] = -exp(v[p]) / self.dispersion_mean
            terms[0], terms[1] = v[p] + terms[2], 1 + terms[2]
            add_to_last(terms, self.dim, value, grad, hess)
