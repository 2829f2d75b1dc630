"""The rows of a design matrix: packed in blocks, left where they lie, or sparse. matrix.pxd has the contract.

In a block, vectors run down the rows however few the predictors are, and all of it stays in cache from its linear
predictor to its Hessian.
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, parallel_for
from fastlap._core.simd.simd cimport LANES, aligned_empty, padded, simd

import numpy as np

cnp.import_array()

cdef extern from * nogil:
    void __builtin_prefetch(const void* address)

ROWS_PER_BLOCK = BLOCK_ROWS

cdef enum:
    MAX_EXTRAS = 8  # columns beside the predictors that one call of pack() writes; a fixed limit spares an allocation
    SPARSE_ENTRY_COST = 4  # in dense entries, roughly: a sparse one is indexed, and is not worked on in vectors
    CACHED_BLOCK_COLUMNS = 4000  # the columns of all blocks, or 8 MB, beyond which they may come from main memory
    PANEL_ROWS = 4  # a panel of a folded matrix is a multiple of this high, as simd.multiply takes rows in groups
    COLUMNS_PER_PANEL_STEP = 32  # it grows by one such group for this many columns, so there are at most 8 panels
    HUGE_PAGE = 1 << 18  # doubles, or 2 MiB. NumPy asks Linux for such pages behind its large arrays
    FEWEST_HUGE_PAGES = 8  # of an array that is rounded up to them, which then wastes an eighth at most

cdef double NO_SHIFT = 0  # something for a pointer to a shift to point at


def empty_blocks(Py_ssize_t n, Py_ssize_t columns):
    """Aligned room for n rows, of shape (blocks, columns, STRIDE). Only the last block is cleared, for its padding."""
    cdef Py_ssize_t count = block_count(n), size = count * columns * STRIDE
    cdef Py_ssize_t unit = HUGE_PAGE if size >= FEWEST_HUGE_PAGES * HUGE_PAGE else LANES
    # A large array lies on whole huge pages. Its ends would otherwise take a thousand faults of small ones.
    cdef cnp.ndarray memory = np.empty((size + unit - 1) // unit * unit + unit)
    cdef double* start = <double*>cnp.PyArray_DATA(memory)
    cdef Py_ssize_t skipped = (unit - <size_t>start // sizeof(double) % unit) % unit
    if count:
        memset(start + skipped + size - columns * STRIDE, 0, columns * STRIDE * sizeof(double))
    return memory[skipped:skipped + size].reshape(count, columns, STRIDE)


cdef inline Py_ssize_t block_count(Py_ssize_t n) noexcept nogil:
    return (n + BLOCK_ROWS - 1) // BLOCK_ROWS


cdef inline Py_ssize_t rows_in_block(Py_ssize_t n, Py_ssize_t block) noexcept nogil:
    """The number of rows in one block of n, without padding."""
    return min(<Py_ssize_t>BLOCK_ROWS, n - block * BLOCK_ROWS)


cdef inline Py_ssize_t folded_row(Py_ssize_t i, Py_ssize_t p) noexcept nogil:
    """Where row i starts in the result of fold()."""
    cdef Py_ssize_t height = panel_height(p), first = i - i % height
    return first * (first + height) // 2 + (i - first) * min(first + height, p)


cdef inline Py_ssize_t panel_height(Py_ssize_t p) noexcept nogil:
    """Low panels skip more of the zeros above the diagonal, and high ones read a wide block less often."""
    return PANEL_ROWS * (1 + p // COLUMNS_PER_PANEL_STEP)


def fold(const double[:, :] symmetric):
    """The lower triangular L with x'Lx = x'Sx, which takes half the work.

    Its rows are stored in panels, each cut off after its last diagonal entry.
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
    # An n x p array in any layout, with its steps in bytes, and what to subtract from each column.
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
    """Write one block of the shifted rows as columns, STRIDE apart."""
    cdef Py_ssize_t first = block * BLOCK_ROWS, count = rows_in_block(source.n, block)
    simd.transpose(source.entries + first * source.row_step, source.row_step, source.column_step, count, source.p,
                   source.shift, columns, STRIDE)


ctypedef struct Packing:
    # One call of pack(), shared by its threads.
    Strided source, weights
    Py_ssize_t blocks, runs
    # The predictors go to columns + block * block_step + worker * worker_step: in the blocks, or in a worker's scratch.
    double* columns
    Py_ssize_t block_step, worker_step
    Strided[MAX_EXTRAS] extras
    double* extra_columns[MAX_EXTRAS]  # where each goes in the first block
    Py_ssize_t extra_count, block_size
    double* moments  # two for each block and predictor


cdef void pack_run(void* argument, Py_ssize_t run, int worker) noexcept nogil:
    """Runs are long, as threads that first touch the same huge page would both wait for it to be cleared."""
    cdef Packing* job = <Packing*>argument
    cdef Py_ssize_t block
    for block in range(run * job.blocks // job.runs, (run + 1) * job.blocks // job.runs):
        pack_block(job, block, worker)


cdef void pack_block(Packing* job, Py_ssize_t block, int worker) noexcept nogil:
    cdef Py_ssize_t j, p = job.source.p, count = rows_in_block(job.source.n, block)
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
    """Write source - shift into the blocks, and return its columns' weighted sums and sums of squares.

    It goes into the columns from `first_column` on, or nowhere if that is None. Each of the `extras` goes into the
    column that is its key.
    """
    cdef Py_ssize_t block, column, n = source.shape[0], p = source.shape[1], count = block_count(n)
    written = list(extras)
    if first_column is not None and p:
        written += [first_column, first_column + p - 1]
    if (shift.shape[0] != p or blocks.shape[0] < count or blocks.shape[2] != STRIDE or len(extras) > MAX_EXTRAS
            or min(written) < 0 or max(written) >= blocks.shape[1]):
        raise ValueError(f"A matrix of shape ({n}, {p}) does not fit these blocks and shifts.")

    cdef Packing job
    job.source = strided(source, shift)
    job.weights = one_column(weights, n)
    job.blocks = count
    job.runs = min(threads, 1 + n * p // ENTRIES_PER_THREAD)
    job.block_size = blocks.shape[1] * STRIDE

    cdef cnp.ndarray by_block = np.empty(count * p * 2), moments = np.zeros((p, 2))
    cdef double* totals = <double*>cnp.PyArray_DATA(moments)
    job.moments = <double*>cnp.PyArray_DATA(by_block)

    cdef double[::1] scratch
    if first_column is None:
        scratch = np.empty(threads * p * STRIDE)
        job.columns = &scratch[0]
        job.block_step, job.worker_step = 0, p * STRIDE
    else:
        job.columns = &blocks[0, <Py_ssize_t>first_column, 0]
        job.block_step, job.worker_step = job.block_size, 0

    job.extra_count = 0
    for column, values in extras.items():
        job.extras[job.extra_count] = one_column(values, n)
        job.extra_columns[job.extra_count] = &blocks[0, column, 0]
        job.extra_count += 1
    with nogil:
        parallel_for(job.runs, job.runs, pack_run, &job)
        for block in range(count):
            simd.accumulate(totals, 1, job.moments + 2 * block * p, 2 * p)
    return moments


cdef inline Py_ssize_t product_work_size(Py_ssize_t p) noexcept nogil:
    """The scratch that the dense products need, at the start of `work`."""
    return LANES * STRIDE + padded(p)


cdef class Matrix:
    """`blocks` holds the p predictors and then the other columns."""

    def __init__(self, blocks, Py_ssize_t n, Py_ssize_t p):
        if blocks.shape[1] <= p or blocks.shape[::2] != (block_count(n), STRIDE):
            raise ValueError(f"Blocks of shape {blocks.shape} do not hold {n} rows of {p} predictors.")
        if not blocks.flags.aligned:  # one that Dask has moved lies at any offset in a message
            blocks = blocks.copy()
        self.stored = blocks
        self.n, self.p, self.others, self.blocks = n, p, blocks.shape[1] - p, len(blocks)
        self.entries = p
        self.work_size = product_work_size(p)
        self.arguments = blocks, n, p

    def __reduce__(self):
        return type(self), self.arguments

    @property
    def packed(self):
        """The blocks, if they hold the predictors."""
        return self.arguments[0] if type(self) is Matrix else None

    def read(self, Py_ssize_t first, Py_ssize_t last):
        """The predictors of the blocks from `first` up to `last`, as an array of shape (p, rows)."""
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
        cdef const double* others = &self.stored[block, self.stored.shape[1] - self.others, 0]
        cdef Py_ssize_t i
        if self.blocks * self.stored.shape[1] > CACHED_BLOCK_COLUMNS:  # fetch these while the predictors are read
            for i in range(self.others * STRIDE // LANES):
                __builtin_prefetch(others + i * LANES)
        return others

    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil:
        return &self.stored[block, 0, 0]

    cdef Py_ssize_t length(self, Py_ssize_t block) noexcept nogil:
        return padded(rows_in_block(self.n, block))

    cdef void times(self, Py_ssize_t block, const double* coefficients, Py_ssize_t count, double* out,
                    double* work) noexcept nogil:
        cdef const double* columns = self.predictors(block, work)
        if count > 1:
            simd.multiply(coefficients, count, self.p, columns, STRIDE, self.length(block), out)
        elif self.blocks * self.p > CACHED_BLOCK_COLUMNS:
            simd.combine_streamed_rows(columns, STRIDE, self.p, self.length(block), coefficients, out)
        else:
            simd.combine_rows(columns, STRIDE, self.p, self.length(block), coefficients, out)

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
    cdef Py_ssize_t added  # 1 or 0
    cdef Py_ssize_t start  # of the open block's columns in `work`

    def __init__(self, others, source, shift, Py_ssize_t added):
        if len(shift) != source.shape[1]:
            raise ValueError(f"There are {len(shift)} shifts for {source.shape[1]} columns.")
        super().__init__(others, len(source), 0)
        source, shift = np.require(source, requirements="A"), np.require(shift, requirements="A")
        self.source = strided(source, shift)
        self.added = added
        self.arguments = others, source, shift, added
        self.entries = self.p = added + source.shape[1]
        self.start = product_work_size(self.p)
        self.work_size = self.start + self.p * STRIDE

    cdef const double* open(self, Py_ssize_t block, double* work) noexcept nogil:
        cdef Py_ssize_t i, rows = rows_in_block(self.n, block)
        if self.added:
            for i in range(BLOCK_ROWS):
                work[self.start + i] = 1 if i < rows else 0
        transpose_block(&self.source, block, work + self.start + self.added * STRIDE)
        return &self.stored[block, 0, 0]

    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil:
        return work + self.start


cdef class Recoded(Matrix):
    """A dense matrix in which column replaced[k] is base @ combinations[k]. It is formed whenever a block is read."""

    cdef Matrix base
    cdef const Py_ssize_t[::1] replaced
    cdef const double[:, ::1] combinations
    cdef const unsigned char[::1] is_zero  # for each combination
    cdef Py_ssize_t start  # of the open block's columns in `work`

    def __init__(self, Matrix base not None, replaced, combinations):
        if np.shape(combinations) != (len(replaced), base.p) or not np.all((replaced >= 0) & (replaced < base.p)):
            raise ValueError(f"These combinations do not fit {base.p} columns.")
        self.replaced, self.combinations = [np.require(array, requirements="AC") for array in (replaced, combinations)]
        self.base = base
        self.is_zero = (~combinations.any(axis=1)).astype(np.uint8)
        self.arguments = base, replaced, combinations
        self.stored = base.stored
        self.n, self.p, self.others, self.blocks = base.n, base.p, base.others, base.blocks
        self.entries = base.entries
        self.start = padded(base.work_size)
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
        self.values, self.indices, self.starts = values, indices, starts
        self.p = p
        self.work_size = p * STRIDE
        self.arguments = others, values, indices, starts, p
        self.entries = <double>SPARSE_ENTRY_COST * len(values) / self.n

    @property
    def parts(self):
        """The other columns, and the values, indices and starts of the compressed rows."""
        return self.arguments[:4]

    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil:
        cdef Py_ssize_t i, e
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        memset(work, 0, self.p * STRIDE * sizeof(double))
        for i in range(rows_in_block(self.n, block)):
            for e in range(starts[i], starts[i + 1]):
                work[self.indices[e] * STRIDE + i] = self.values[e]
        return work

    cdef void times(self, Py_ssize_t block, const double* coefficients, Py_ssize_t count, double* out,
                    double* work) noexcept nogil:
        cdef Py_ssize_t i, e, k, rows = rows_in_block(self.n, block), length = self.length(block)
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        cdef const double* values = &self.values[0] if self.entries else NULL
        cdef const int* indices = &self.indices[0] if self.entries else NULL
        cdef double total
        cdef double[4] totals
        for _ in range(count // 4):  # four vectors share each entry's loads, and each row's branch
            for i in range(rows):
                totals[0] = totals[1] = totals[2] = totals[3] = 0
                for e in range(starts[i], starts[i + 1]):
                    for k in range(4):
                        totals[k] += values[e] * coefficients[k * self.p + indices[e]]
                for k in range(4):
                    out[k * STRIDE + i] = totals[k]
            for k in range(4):
                memset(out + k * STRIDE + rows, 0, (length - rows) * sizeof(double))
            coefficients += 4 * self.p
            out += 4 * STRIDE
        for _ in range(count % 4):
            for i in range(rows):
                total = 0
                for e in range(starts[i], starts[i + 1]):
                    total += values[e] * coefficients[indices[e]]
                out[i] = total
            for i in range(rows, length):
                out[i] = 0
            coefficients += self.p
            out += STRIDE

    cdef void add_sums(self, Py_ssize_t block, const double* w, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, e
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        for i in range(rows_in_block(self.n, block)):
            if w[i] != 0:  # a sum over one cluster's rows has few that are not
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
        for i in range(rows_in_block(self.n, block)):
            for e in range(starts[i], starts[i + 1]):
                row = out + indices[e] * out_stride
                scale = w[i] * values[e]
                for f in range(starts[i], e + 1):
                    row[indices[f]] += scale * values[f]

    cdef void row_products(self, Py_ssize_t block, const double* other, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, e
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        memset(out, 0, self.length(block) * sizeof(double))
        for i in range(rows_in_block(self.n, block)):
            for e in range(starts[i], starts[i + 1]):
                out[i] += self.values[e] * other[self.indices[e] * STRIDE + i]

    cdef void quadratic_forms(self, Py_ssize_t block, const double* folded, double* out, double* spare,
                              double* work) noexcept nogil:
        cdef Py_ssize_t i, e, f
        cdef const Py_ssize_t* starts = &self.starts[block * BLOCK_ROWS]
        cdef const double* row
        memset(out, 0, self.length(block) * sizeof(double))
        for i in range(rows_in_block(self.n, block)):
            for e in range(starts[i], starts[i + 1]):
                row = folded + folded_row(self.indices[e], self.p)
                for f in range(starts[i], e + 1):
                    out[i] += self.values[e] * self.values[f] * row[self.indices[f]]
