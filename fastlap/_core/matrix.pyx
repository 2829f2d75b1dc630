"""The rows of a regression: packed in blocks, left where they lie, or sparse. matrix.pxd has the contract.

In a block, vectors run down the rows however few the predictors are, and all of it stays in cache from its linear
predictor to its Hessian.
"""

from libc.string cimport memset

from fastlap._core.families cimport BLOCK_ROWS, STRIDE
from fastlap._core.parallel cimport ENTRIES_PER_THREAD, parallel_for
from fastlap._core.simd cimport LANES, aligned_empty, padded, simd

import numpy as np


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)

ROWS_PER_BLOCK = BLOCK_ROWS


def empty_blocks(Py_ssize_t n, Py_ssize_t columns):
    shape = (n + BLOCK_ROWS - 1) // BLOCK_ROWS, columns, STRIDE
    blocks = np.asarray(aligned_empty(shape[0] * columns * STRIDE))[:shape[0] * columns * STRIDE].reshape(shape)
    blocks[shape[0] - 1] = 0
    return blocks


ctypedef struct Strided:
    const char* entries
    Py_ssize_t n, p, row_step, column_step
    const double* shift


cdef inline Strided strided(const double[:, :] source, const double[::1] shift):
    return Strided(
        <const char*>&source[0, 0], source.shape[0], source.shape[1], source.strides[0], source.strides[1], &shift[0]
    )


cdef void transpose_block(const Strided* source, Py_ssize_t block, double* columns) noexcept nogil:
    cdef Py_ssize_t i, j, group, first = block * BLOCK_ROWS, count = min(<Py_ssize_t>BLOCK_ROWS, source.n - first)
    cdef Py_ssize_t row_step = source.row_step, column_step = source.column_step
    cdef double* out
    cdef const char* entry
    cdef double shift
    for group in range((count + LANES - 1) // LANES):  # a cache line of each column at a time
        for j in range(source.p):
            entry = source.entries + (first + group * LANES) * row_step + j * column_step
            __builtin_prefetch(entry + 3 * LANES * row_step + 7 * j * column_step)  # in C order, every line in turn
            out, shift = columns + j * STRIDE + group * LANES, source.shift[j]
            if (group + 1) * LANES <= count:
                for i in range(LANES):
                    out[i] = (<const double*>(entry + i * row_step))[0] - shift
            else:
                for i in range(LANES):
                    out[i] = (<const double*>(entry + i * row_step))[0] - shift if group * LANES + i < count else 0


ctypedef struct Packing:
    Strided source
    Py_ssize_t block_step, worker_step, weight_step
    const double* weights
    double* blocks
    double* moments


cdef void pack_block(void* argument, Py_ssize_t block, int worker) noexcept nogil:
    cdef Packing* job = <Packing*>argument
    cdef Py_ssize_t i, j, first = block * BLOCK_ROWS, count = min(<Py_ssize_t>BLOCK_ROWS, job.source.n - first)
    cdef double* column = job.blocks + block * job.block_step + worker * job.worker_step
    cdef double* moments = job.moments + 2 * block * job.source.p
    cdef double[BLOCK_ROWS] weights, weighted
    transpose_block(&job.source, block, column)
    for i in range(count):
        weights[i] = job.weights[(first + i) * job.weight_step]
    for j in range(job.source.p):
        for i in range(count):
            weighted[i] = weights[i] * column[i]
        moments[2 * j], moments[2 * j + 1] = simd.sum(weighted, count), simd.dot(weighted, column, count)
        column += STRIDE


def pack(const double[:, :] source, const double[::1] shift, const double[:] weights, double[:, :, ::1] blocks,
         Py_ssize_t first_column, int threads):
    """Write source - shift into the blocks, unless they are None. Returns its weighted sums and sums of squares."""
    cdef Py_ssize_t n = source.shape[0], p = source.shape[1], count = (n + BLOCK_ROWS - 1) // BLOCK_ROWS
    cdef bint kept = blocks is not None
    cdef bint fits = not kept or (blocks.shape[0] >= count and blocks.shape[1] >= first_column + p)
    if shift.shape[0] != p or weights.shape[0] != n or not fits:
        raise ValueError(f"A matrix of shape ({n}, {p}) does not fit these blocks, weights and shifts.")
    if not kept:
        blocks, first_column = np.empty((threads, p, STRIDE)), 0
    moments = np.zeros((count, p, 2))
    cdef double[:, :, ::1] out = moments
    cdef Py_ssize_t size = blocks.shape[1] * STRIDE
    cdef Packing job = Packing(
        strided(source, shift), size * kept, size * (not kept), weights.strides[0] // <Py_ssize_t>sizeof(double),
        &weights[0], &blocks[0, first_column, 0], &out[0, 0, 0],
    )
    with nogil:
        parallel_for(min(threads, 1 + n * p // ENTRIES_PER_THREAD), count, pack_block, &job)
    return moments.sum(axis=0)


cdef class Matrix:
    """`blocks` holds the p predictors and then the other columns."""

    def __init__(self, blocks, Py_ssize_t n, Py_ssize_t p):
        if blocks.shape[1] <= p or blocks.shape[::2] != ((n + BLOCK_ROWS - 1) // BLOCK_ROWS, STRIDE):
            raise ValueError(f"Blocks of shape {blocks.shape} do not hold {n} rows of {p} predictors.")
        self.stored, self.n, self.p, self.others, self.blocks = blocks, n, p, blocks.shape[1] - p, len(blocks)
        self.entries, self.work_size, self.arguments = p, LANES * STRIDE + padded(p), (blocks, n, p)

    def __reduce__(self):
        return type(self), self.arguments

    @property
    def packed(self):
        """The blocks, if they hold the predictors."""
        return self.arguments[0] if type(self) is Matrix else None

    def read(self, Py_ssize_t first, Py_ssize_t last):
        """The predictors of these blocks, transposed."""
        first, last = max(first, 0), min(last, self.blocks)
        cdef double[::1] work = aligned_empty(self.work_size)
        result = np.zeros((self.p, (last - first) * BLOCK_ROWS))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i, j, block
        cdef const double* columns
        for block in range(first, last):
            self.open(block, &work[0])
            columns = self.predictors(block, &work[0])
            for j in range(self.p):
                for i in range(self.length(block)):
                    out[j, (block - first) * BLOCK_ROWS + i] = columns[j * STRIDE + i]
        return result[:, :self.n - first * BLOCK_ROWS]

    cdef const double* open(self, Py_ssize_t block, double* work) noexcept nogil:
        return &self.stored[block, self.stored.shape[1] - self.others, 0]

    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil:
        return &self.stored[block, 0, 0]

    cdef Py_ssize_t length(self, Py_ssize_t block) noexcept nogil:
        return padded(min(<Py_ssize_t>BLOCK_ROWS, self.n - block * BLOCK_ROWS))

    cdef void times(self, Py_ssize_t block, const double* coefficients, Py_ssize_t count, double* out,
                    double* work) noexcept nogil:
        if count == 1:
            simd.combine_rows(self.predictors(block, work), STRIDE, self.p, self.length(block), coefficients, out)
        else:
            simd.multiply(coefficients, count, self.p, self.predictors(block, work), STRIDE, self.length(block), out)

    cdef void add_sums(self, Py_ssize_t block, const double* w, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t j
        simd.dot_rows(self.predictors(block, work), STRIDE, self.p, self.length(block), w, work)
        for j in range(self.p):
            out[j] += work[j]

    cdef void add_pairs(self, Py_ssize_t block, const double* w, double* out, Py_ssize_t out_stride,
                        double* work) noexcept nogil:
        cdef const double* columns = self.predictors(block, work)
        simd.add_pair_products(columns, STRIDE, self.p, self.length(block), w, out, out_stride, work)

    cdef void row_products(self, Py_ssize_t block, const double* other, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t j, n = self.length(block)
        cdef const double* columns = self.predictors(block, work)
        memset(out, 0, n * sizeof(double))
        for j in range(self.p):
            simd.add_entrywise(columns + j * STRIDE, other + j * STRIDE, n, out)


cdef class InPlace(Matrix):
    """source - shift, after a column of ones if one is `added`. Each block is transposed whenever it is read."""

    cdef Strided source
    cdef Py_ssize_t added, start

    def __init__(self, others, source, shift, Py_ssize_t added):
        if len(shift) != source.shape[1]:
            raise ValueError(f"There are {len(shift)} shifts for {source.shape[1]} columns.")
        super().__init__(others, len(source), 0)
        self.source, self.added, self.arguments = strided(source, shift), added, (others, source, shift, added)
        self.entries = self.p = added + source.shape[1]
        self.start = LANES * STRIDE + padded(self.p)
        self.work_size = self.start + self.p * STRIDE

    cdef const double* open(self, Py_ssize_t block, double* work) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.added * BLOCK_ROWS):
            work[self.start + i] = block * BLOCK_ROWS + i < self.n
        transpose_block(&self.source, block, work + self.start + self.added * STRIDE)
        return &self.stored[block, 0, 0]

    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil:
        return work + self.start


cdef class Sparse(Matrix):
    """Compressed rows, whose column indices ascend. Every product costs as many entries as it touches."""

    cdef const double[::1] values
    cdef const int[::1] indices
    cdef const Py_ssize_t[::1] starts

    def __init__(self, others, values, indices, starts, Py_ssize_t p):
        if not (starts[len(starts) - 1] == len(values) == len(indices) and np.all((indices >= 0) & (indices < p))):
            raise ValueError(f"These are not the compressed rows of {p} columns.")
        super().__init__(others, len(starts) - 1, 0)
        self.values, self.indices, self.starts, self.p, self.work_size = values, indices, starts, p, p * STRIDE
        self.arguments = others, values, indices, starts, p
        self.entries = 4.0 * len(values) / self.n  # each costs about four dense ones

    cdef inline Py_ssize_t count(self, Py_ssize_t block) noexcept nogil:
        return min(<Py_ssize_t>BLOCK_ROWS, self.n - block * BLOCK_ROWS)

    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil:
        cdef Py_ssize_t i, e
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        memset(work, 0, self.p * STRIDE * sizeof(double))
        for i in range(self.count(block)):
            for e in range(starts[i], starts[i + 1]):
                work[self.indices[e] * STRIDE + i] = self.values[e]
        return work

    cdef void times(self, Py_ssize_t block, const double* coefficients, Py_ssize_t count, double* out,
                    double* work) noexcept nogil:
        cdef Py_ssize_t i, e, rows = self.count(block), length = self.length(block)
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        cdef const double* values = &self.values[0]
        cdef const int* indices = &self.indices[0]
        cdef double total
        for _ in range(count):
            for i in range(rows):
                total = 0
                for e in range(starts[i], starts[i + 1]):
                    total += values[e] * coefficients[indices[e]]
                out[i] = total
            for i in range(rows, length):
                out[i] = 0
            coefficients, out = coefficients + self.p, out + STRIDE

    cdef void add_sums(self, Py_ssize_t block, const double* w, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, e
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        for i in range(self.count(block)):
            for e in range(starts[i], starts[i + 1]):
                out[self.indices[e]] += w[i] * self.values[e]

    cdef void add_pairs(self, Py_ssize_t block, const double* w, double* out, Py_ssize_t out_stride,
                        double* work) noexcept nogil:
        cdef Py_ssize_t i, e, f
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        cdef const double* values = &self.values[0]
        cdef const int* indices = &self.indices[0]
        cdef double* row
        cdef double scale
        for i in range(self.count(block)):
            for e in range(starts[i], starts[i + 1]):
                row, scale = out + indices[e] * out_stride, w[i] * values[e]
                for f in range(starts[i], e + 1):
                    row[indices[f]] += scale * values[f]

    cdef void row_products(self, Py_ssize_t block, const double* other, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, e
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        memset(out, 0, self.length(block) * sizeof(double))
        for i in range(self.count(block)):
            for e in range(starts[i], starts[i + 1]):
                out[i] += self.values[e] * other[self.indices[e] * STRIDE + i]
