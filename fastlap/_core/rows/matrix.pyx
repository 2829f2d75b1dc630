"""The rows of a regression: packed in blocks, left where they lie, or sparse. matrix.pxd has the contract.

In a block, vectors run down the rows however few the predictors are, and all of it stays in cache from its linear
predictor to its Hessian.
"""

from libc.string cimport memcpy, memset

from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, parallel_for
from fastlap._core.simd.simd cimport LANES, aligned_empty, padded, simd

import numpy as np

ROWS_PER_BLOCK = BLOCK_ROWS

cdef enum:
    MAX_EXTRAS = 8

cdef double NO_SHIFT = 0


def empty_blocks(Py_ssize_t n, Py_ssize_t columns):
    shape = (n + BLOCK_ROWS - 1) // BLOCK_ROWS, columns, STRIDE
    blocks = np.asarray(aligned_empty(shape[0] * columns * STRIDE))[:shape[0] * columns * STRIDE].reshape(shape)
    blocks[shape[0] - 1] = 0
    return blocks


cdef inline Py_ssize_t folded_row(Py_ssize_t i, Py_ssize_t p) noexcept nogil:
    """Where row i starts in the result of fold()."""
    cdef Py_ssize_t height = panel_height(p), first = i - i % height
    return first * (first + height) // 2 + (i - first) * min(first + height, p)


cdef inline Py_ssize_t panel_height(Py_ssize_t p) noexcept nogil:
    """Low panels skip more of the zeros above the diagonal, and high ones read a wide block less often."""
    return 4 * (1 + p // 32)


def fold(const double[:, :] symmetric):
    """The lower triangular L with x'Lx = x'Sx, which takes half the work. Its rows are stored in panels, each cut off
    after its last diagonal entry.
    """
    cdef Py_ssize_t i, j, p = symmetric.shape[0]
    if symmetric.shape[1] != p or not p:
        raise ValueError(f"A matrix of shape ({p}, {symmetric.shape[1]}) is not square.")
    result = np.zeros(folded_row(p - 1, p) + p)
    cdef double[::1] out = result
    for i in range(p):
        for j in range(i + 1):
            out[folded_row(i, p) + j] = symmetric[i, j] if i == j else 2 * symmetric[i, j]
    return result


ctypedef struct Strided:
    const char* entries
    Py_ssize_t n, p, row_step, column_step
    const double* shift


cdef inline Strided strided(const double[:, :] source, const double[::1] shift):
    if not source.shape[1]:  # an intercept alone
        return Strided(<const char*>&NO_SHIFT, source.shape[0], 0, 0, 0, &NO_SHIFT)
    return Strided(
        <const char*>&source[0, 0], source.shape[0], source.shape[1], source.strides[0], source.strides[1], &shift[0]
    )


cdef void transpose_block(const Strided* source, Py_ssize_t block, double* columns) noexcept nogil:
    cdef Py_ssize_t first = block * BLOCK_ROWS, count = min(<Py_ssize_t>BLOCK_ROWS, source.n - first)
    simd.transpose(source.entries + first * source.row_step, source.row_step, source.column_step, count, source.p,
                   source.shift, columns, STRIDE)


ctypedef struct Packing:
    Strided source, weights
    Strided[MAX_EXTRAS] extras
    double* extra_columns[MAX_EXTRAS]  # like `columns`, in the first block
    double* columns
    Py_ssize_t count, runs, extra_count, block_size, block_step, worker_step
    double* moments


cdef void pack_run(void* argument, Py_ssize_t run, int worker) noexcept nogil:
    """Runs are long, as threads that first touch the same huge page would both wait for it to be cleared."""
    cdef Packing* job = <Packing*>argument
    cdef Py_ssize_t block
    for block in range(run * job.count // job.runs, (run + 1) * job.count // job.runs):
        pack_block(job, block, worker)


cdef void pack_block(Packing* job, Py_ssize_t block, int worker) noexcept nogil:
    cdef Py_ssize_t j, p = job.source.p, count = min(<Py_ssize_t>BLOCK_ROWS, job.source.n - block * BLOCK_ROWS)
    cdef double* columns = job.columns + block * job.block_step + worker * job.worker_step
    cdef double[BLOCK_ROWS] weights
    transpose_block(&job.weights, block, weights)
    transpose_block(&job.source, block, columns)
    for j in range(p):
        simd.weighted_sums(columns + j * STRIDE, weights, padded(count), job.moments + 2 * (block * p + j))
    for j in range(job.extra_count):
        transpose_block(&job.extras[j], block, job.extra_columns[j] + block * job.block_size)


cdef Strided one_column(const double[:] values, Py_ssize_t n) except *:
    if values.shape[0] != n:
        raise ValueError(f"A column of {values.shape[0]} values does not fit {n} rows.")
    return Strided(<const char*>&values[0], n, 1, values.strides[0], 0, &NO_SHIFT)


def pack(const double[:, :] source, const double[::1] shift, weights, double[:, :, ::1] blocks, first_column,
         dict extras, int threads):
    """Write source - shift into the blocks from `first_column`, unless that is None, and each of the `extras` into the
    column that is its key. Returns the weighted sums and sums of squares of source - shift.
    """
    cdef Py_ssize_t column, n = source.shape[0], p = source.shape[1], count = (n + BLOCK_ROWS - 1) // BLOCK_ROWS
    cdef bint kept = first_column is not None
    columns = [*extras, first_column, first_column + p - 1] if kept and p else extras
    if (shift.shape[0] != p or blocks.shape[0] < count or blocks.shape[2] != STRIDE or len(extras) > MAX_EXTRAS
            or min(columns) < 0 or max(columns) >= blocks.shape[1]):
        raise ValueError(f"A matrix of shape ({n}, {p}) does not fit these blocks and shifts.")
    moments = np.empty((count, p, 2))
    cdef double[:, :, ::1] out = moments
    cdef double[::1] scratch = None if kept else np.empty(threads * p * STRIDE)
    cdef Packing job
    job.source, job.weights, job.moments = strided(source, shift), one_column(weights, n), &out[0, 0, 0] if p else NULL
    job.block_size, job.extra_count = blocks.shape[1] * STRIDE, 0
    job.columns = &blocks[0, <Py_ssize_t>first_column, 0] if kept else &scratch[0]
    job.block_step, job.worker_step = job.block_size * kept, p * STRIDE * (not kept)
    for column, values in extras.items():
        job.extras[job.extra_count], job.extra_columns[job.extra_count] = one_column(values, n), &blocks[0, column, 0]
        job.extra_count += 1
    job.count, job.runs = count, min(threads, 1 + n * p // ENTRIES_PER_THREAD)
    with nogil:
        parallel_for(job.runs, job.runs, pack_run, &job)
    return moments.sum(axis=0)


cdef class Matrix:
    """`blocks` holds the p predictors and then the other columns."""

    def __init__(self, blocks, Py_ssize_t n, Py_ssize_t p):
        if blocks.shape[1] <= p or blocks.shape[::2] != ((n + BLOCK_ROWS - 1) // BLOCK_ROWS, STRIDE):
            raise ValueError(f"Blocks of shape {blocks.shape} do not hold {n} rows of {p} predictors.")
        blocks = np.require(blocks, requirements="A")  # one that Dask has moved lies at any offset in a message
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

    cdef void quadratic_forms(self, Py_ssize_t block, const double* folded, double* out, double* spare,
                              double* work) noexcept nogil:
        cdef Py_ssize_t j, first = 0, last, n = self.length(block)
        cdef const double* columns = self.predictors(block, work)
        memset(out, 0, n * sizeof(double))
        while first < self.p:
            last = min(first + panel_height(self.p), self.p)
            simd.multiply(folded + folded_row(first, self.p), last - first, last, columns, STRIDE, n, spare)
            for j in range(first, last):
                simd.add_entrywise(columns + j * STRIDE, spare + (j - first) * STRIDE, n, out)
            first = last


cdef class InPlace(Matrix):
    """source - shift, after a column of ones if one is `added`. Each block is transposed whenever it is read."""

    cdef Strided source
    cdef Py_ssize_t added, start

    def __init__(self, others, source, shift, Py_ssize_t added):
        if len(shift) != source.shape[1]:
            raise ValueError(f"There are {len(shift)} shifts for {source.shape[1]} columns.")
        super().__init__(others, len(source), 0)
        source, shift = np.require(source, requirements="A"), np.require(shift, requirements="A")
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


cdef class Recoded(Matrix):
    """A dense matrix in which column replaced[k] is base @ combinations[k]. It is formed whenever a block is read."""

    cdef Matrix base
    cdef const Py_ssize_t[::1] replaced
    cdef const double[:, ::1] combinations
    cdef const unsigned char[::1] is_zero
    cdef Py_ssize_t start

    def __init__(self, Matrix base not None, replaced, combinations):
        if np.shape(combinations) != (len(replaced), base.p) or not np.all((replaced >= 0) & (replaced < base.p)):
            raise ValueError(f"These combinations do not fit {base.p} columns.")
        self.replaced, self.combinations = [np.require(array, requirements="AC") for array in (replaced, combinations)]
        self.base, self.is_zero = base, (~combinations.any(axis=1)).astype(np.uint8)
        self.stored, self.n, self.p, self.others, self.blocks = base.stored, base.n, base.p, base.others, base.blocks
        self.entries, self.start, self.arguments = base.entries, padded(base.work_size), (base, replaced, combinations)
        self.work_size = self.start + self.p * STRIDE

    cdef const double* open(self, Py_ssize_t block, double* work) noexcept nogil:
        cdef const double* others = self.base.open(block, work)
        cdef double* column
        cdef Py_ssize_t k
        memcpy(work + self.start, self.base.predictors(block, work), self.p * STRIDE * sizeof(double))
        for k in range(self.replaced.shape[0]):
            column = work + self.start + self.replaced[k] * STRIDE
            if self.is_zero[k]:
                memset(column, 0, STRIDE * sizeof(double))
            else:
                self.base.times(block, &self.combinations[k, 0], 1, column, work)
        return others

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
        values, indices, starts = [np.require(array, requirements="A") for array in (values, indices, starts)]
        self.values, self.indices, self.starts, self.p, self.work_size = values, indices, starts, p, p * STRIDE
        self.arguments = others, values, indices, starts, p
        self.entries = 4.0 * len(values) / self.n  # each costs about four dense ones

    @property
    def parts(self):
        """The other columns, and the values, indices and starts of the compressed rows."""
        return self.arguments[:4]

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
        cdef const double* values = &self.values[0] if self.entries else NULL
        cdef const int* indices = &self.indices[0] if self.entries else NULL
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
        cdef const double* values = &self.values[0] if self.entries else NULL
        cdef const int* indices = &self.indices[0] if self.entries else NULL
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

    cdef void quadratic_forms(self, Py_ssize_t block, const double* folded, double* out, double* spare,
                              double* work) noexcept nogil:
        cdef Py_ssize_t i, e, f
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        cdef const double* row
        memset(out, 0, self.length(block) * sizeof(double))
        for i in range(self.count(block)):
            for e in range(starts[i], starts[i + 1]):
                row = folded + folded_row(self.indices[e], self.p)
                for f in range(starts[i], e + 1):
                    out[i] += self.values[e] * self.values[f] * row[self.indices[f]]
