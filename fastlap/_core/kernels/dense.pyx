"""The Gram matrix and the log-partition function of a dense table.

Sums are cut into chunks by the table's shape alone, so the bits of those that BLAS does not form are the same on any
number of threads.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_SetInterrupt
from libc.limits cimport INT_MAX
from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, log1p, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dsyrk

from fastlap._core.kernels.table cimport (
    Table, copied_rows, has_columns_in_place, has_rows_in_place, is_readable, read_rows
)
from fastlap._core.simd.simd cimport LANES, gram_work_size, padded, simd
from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.util.lapack cimport general_product
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, MAX_CHUNKS, MAX_WORKERS, parallel_for
from fastlap._core.util.vectors cimport fill_symmetric

cnp.import_array()

cdef enum Result:
    FINITE
    NOT_FINITE
    NO_MEMORY

cdef enum:
    # From this many columns, the sums of a Gram matrix leave the cache, and BLAS is the better kernel.
    WIDE = 400
    # A block for a Gram matrix has this many rows, and more for each column, since it clears and adds a whole matrix.
    GRAM_ROWS = 256
    GRAM_ROWS_PER_COLUMN = 3
    SLAB_ROWS = 768  # that go to BLAS at once, which then runs at its full speed
    READ_ROWS = 64  # of a slab at a time, which stay in the cache until they are scaled
    LONG_ROW = 64  # entries, from which a row is worth a call of its own
    LONG_COLUMN = 2048  # the rows of a block that is read by columns, each of which is then a stream from memory
    STACK_ROWS = 1024  # a stack's heights are found for this many rows and vectors at a time, in 1 MiB
    STACK_VECTORS = 128
    FEWEST_STACKED = 4  # with fewer vectors, a matrix product is no quicker than one vector at a time
    CACHED_ENTRIES = 16384  # of a block that is read twice: 128 KiB
    LEAST_BLOCK_ROWS = 24  # which spread the cost of merging its mean
    ENTRIES_PER_EXP = 12  # the time of a row's log and exp, in entries read
    COLUMNS_PER_READ = 24  # a row's pairs count as one more read of it for each so many columns

cdef object count_threads = None


def use_threads(function):
    """`function()` says how many threads a large call may use. It is asked only then."""
    global count_threads
    count_threads = function


cdef int workers_for(Py_ssize_t chunks) noexcept nogil:
    cdef Py_ssize_t threads = 1
    if chunks > 1:
        with gil:
            threads = allowed_threads()
    return max(1, min(chunks, threads, <Py_ssize_t>MAX_WORKERS))


cdef Py_ssize_t allowed_threads() noexcept:
    try:
        return count_threads()
    except KeyboardInterrupt:  # it cannot be raised from here, so it is left for the next check of signals
        PyErr_SetInterrupt()
        return 1


cdef Py_ssize_t chunks_for(Py_ssize_t entries, Py_ssize_t most) noexcept nogil:
    """For work that takes as long as reading these entries. Several are an even number, for two threads to share."""
    cdef Py_ssize_t count = min(entries // ENTRIES_PER_THREAD, most, <Py_ssize_t>MAX_CHUNKS)
    return max(1, count - count % 2)


cdef double* on_cache_line(void* memory) noexcept nogil:
    """`memory` must have LANES doubles to spare."""
    cdef size_t line = LANES * sizeof(double)
    return <double*>((<size_t>memory + line - 1) // line * line)


cdef bint must_stop(Watch* watch, int worker) noexcept nogil:
    """For Ctrl-C. Numba's code has no watch, as it could not pass the exception on."""
    return watch != NULL and interrupted(watch, worker)


cdef Result finiteness(const double* values, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if not isfinite(values[i * step]):
            return NOT_FINITE
    return FINITE


# One pass over a table, shared by its threads. Each chunk has `sums_size` sums, and each worker `work_size` of scratch.
ctypedef struct Pass:
    const Table* table
    const double* weights
    const double* vector  # the centre of a Gram matrix, or the coefficients of a log-partition function
    double* masses
    double* block_logs
    double* sums
    double* work
    Py_ssize_t chunks, block_rows, sums_size, work_size
    int order
    bint by_columns
    Watch* watch


cdef void gram_of_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef Pass* job = <Pass*>argument
    cdef Py_ssize_t count, stride, n = job.table.n, p = job.table.p
    cdef Py_ssize_t start = chunk * n // job.chunks, first = start, last = (chunk + 1) * n // job.chunks
    cdef double* sums = job.sums + chunk * job.sums_size
    cdef double* of_block = job.work + worker * job.work_size
    cdef double* work = of_block + padded(p * p)
    cdef const double* rows
    while first < last and not (first > start and must_stop(job.watch, worker)):
        count = min(job.block_rows, last - first)
        rows = read_rows(job.table, first, count, work + gram_work_size(p), &stride)
        simd.gram(rows, stride, count, p, job.weights + first, job.vector, of_block if first > start else sums, work)
        if first > start:
            simd.accumulate(sums, 1, of_block, p * p)
        first += count


cdef Result narrow_gram(const Table* table, const double* weights, const double* centre, double* out,
                        Watch* watch) noexcept nogil:
    cdef Py_ssize_t chunk, n = table.n, p = table.p
    cdef Pass job
    job.table, job.weights, job.vector, job.watch = table, weights, centre, watch
    job.chunks = chunks_for(n * padded(p) * (1 + p // COLUMNS_PER_READ), min(n, 2 + n // (GRAM_ROWS + p)))
    job.block_rows = min(n, GRAM_ROWS + GRAM_ROWS_PER_COLUMN * p)
    job.sums_size = padded(p * p)
    job.work_size = job.sums_size + gram_work_size(p) + (0 if has_rows_in_place(table) else padded(job.block_rows * p))
    cdef int workers = workers_for(job.chunks)
    cdef void* memory = malloc((LANES + workers * job.work_size + job.chunks * job.sums_size) * sizeof(double))
    if not memory:
        return NO_MEMORY
    job.work = on_cache_line(memory)
    job.sums = out if job.chunks == 1 else job.work + workers * job.work_size
    memset(out, 0, p * p * sizeof(double))
    parallel_for(workers, job.chunks, gram_of_chunk, &job)
    for chunk in range(job.chunks if job.chunks > 1 else 0):
        simd.accumulate(out, 1, job.sums + chunk * job.sums_size, p * p)
    free(memory)
    return FINITE


cdef Result wide_gram(const Table* table, const double* weights, const double* centre, double* out,
                      Watch* watch) noexcept nogil:
    """Rows are scaled by the roots of their weights, and those of each sign go to BLAS as one symmetric product."""
    cdef Py_ssize_t i, j, count, stride = 0, first = 0
    cdef int p = table.p, positives, negatives
    cdef double root, zero = 0, one = 1, minus_one = -1
    cdef double* buffer = <double*>malloc((READ_ROWS + min(<Py_ssize_t>SLAB_ROWS, table.n)) * table.p * sizeof(double))
    if not buffer:
        return NO_MEMORY
    cdef double* scaled = buffer + READ_ROWS * table.p
    cdef double* row
    cdef const double* source = NULL
    while first < table.n and not must_stop(watch, 0):
        count, positives, negatives = min(<Py_ssize_t>SLAB_ROWS, table.n - first), 0, 0
        for i in range(count):
            if i % READ_ROWS:
                source += stride
            else:
                source = read_rows(table, first + i, min(<Py_ssize_t>READ_ROWS, count - i), buffer, &stride)
            if weights[first + i] < 0:
                negatives += 1
                row = scaled + (count - negatives) * table.p
            else:
                row = scaled + positives * table.p
                positives += 1
            root = sqrt(fabs(weights[first + i]))
            for j in range(table.p):
                row[j] = root * (source[j] - (centre[j] if centre else 0))
        dsyrk("U", "N", &p, &positives, &one, scaled, &p, &one if first else &zero, out, &p)
        dsyrk("U", "N", &p, &negatives, &minus_one, scaled + positives * table.p, &p, &one, out, &p)
        first += count
    free(buffer)
    fill_symmetric(out, 1, table.p, out)
    return FINITE


cdef int gram(const Table* table, const double* weights, const double* centre, double* out,
              Watch* watch) noexcept nogil:
    """out = (table - centre)' diag(weights) (table - centre). `centre` may be NULL."""
    cdef Result result
    if table.p < WIDE:
        result = narrow_gram(table, weights, centre, out, watch)
    else:
        result = wide_gram(table, weights, centre, out, watch)
    return finiteness(out, table.p, table.p + 1) if result == FINITE else result


cdef bint take_logs(const double* weights, Py_ssize_t first, Py_ssize_t count, double* logs) noexcept nogil:
    """Of some of the weights, which may be NULL for ones. False if they are all zero."""
    cdef Py_ssize_t i
    if not weights:
        memset(logs, 0, count * sizeof(double))
        return True
    for i in range(first, first + count):
        if weights[i] != 0:
            simd.log(weights + first, count, logs)
            return True
    return False


cdef double log_sum(double* heights, const double* log_weights, Py_ssize_t count, bint has_weight) noexcept nogil:
    """log sum weights exp(heights). Each height is replaced by its share, which is zero if nothing has weight."""
    if has_weight:
        return simd.softmax(heights, log_weights, count)
    if finiteness(heights, count, 1) != FINITE:
        return NAN
    memset(heights, 0, count * sizeof(double))
    return -INFINITY


cdef void merge(double* phi, double* mean, double other_phi, const double* other_mean, Py_ssize_t p) noexcept nogil:
    """Add a set of nodes to another, each given by its log total and its mean."""
    if other_phi == -INFINITY:
        return
    cdef Py_ssize_t j
    cdef double odds = exp(-fabs(other_phi - phi[0])), larger = 1 / (1 + odds), smaller = odds * larger
    cdef double share = larger if other_phi > phi[0] else smaller, rest = smaller if other_phi > phi[0] else larger
    phi[0] = max(phi[0], other_phi) + log1p(odds)
    for j in range(p):
        mean[j] = rest * mean[j] + share * other_mean[j]


cdef void dot_rows_forwards(const double* rows, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t p, const double* v,
                            double* out) noexcept nogil:
    """Long rows are read as four streams that only ascend, which memory serves fastest."""
    cdef Py_ssize_t i, k, quarter = count // 4 if p >= LONG_ROW else 0
    cdef double[4] four
    for i in range(quarter):
        simd.dot_rows(rows + i * stride, quarter * stride, 4, p, v, four)
        for k in range(4):
            out[i + k * quarter] = four[k]
    simd.dot_rows(rows + 4 * quarter * stride, stride, count - 4 * quarter, p, v, out + 4 * quarter)


cdef void mean_of_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    """Each block is read once from memory, for both its heights and its mean."""
    cdef Pass* job = <Pass*>argument
    cdef const Table* table = job.table
    cdef Py_ssize_t block, first, count, stride = 0, p = table.p, blocks = (table.n - 1) // job.block_rows + 1
    cdef double* sums = job.sums + chunk * job.sums_size
    cdef double* mean = job.work + worker * job.work_size
    cdef double* logs = mean + padded(p)
    cdef double* masses = logs + padded(job.block_rows)
    cdef double* buffer = masses + padded(job.block_rows)
    cdef const double* rows = NULL
    cdef double phi
    memset(sums, 0, job.sums_size * sizeof(double))
    sums[0] = -INFINITY
    for block in range(chunk * blocks // job.chunks, (chunk + 1) * blocks // job.chunks):
        first = block * job.block_rows
        count = min(job.block_rows, table.n - first)
        if job.masses:
            masses = job.masses + first
        if job.by_columns:
            rows, stride = <const double*>table.entries + first, table.column_step // <Py_ssize_t>sizeof(double)
            simd.combine_rows(rows, stride, p, count, job.vector, masses)
        else:
            rows = read_rows(table, first, count, buffer, &stride)
            dot_rows_forwards(rows, stride, count, p, job.vector, masses)
        phi = log_sum(masses, logs, count, take_logs(job.weights, first, count, logs))
        if job.order and job.by_columns:
            simd.dot_rows(rows, stride, p, count, masses, mean)
        elif job.order:
            simd.combine_rows(rows, stride, count, p, masses, mean)
        if job.masses:
            job.block_logs[block] = phi
        merge(sums, sums + 1, phi, mean, p if job.order else 0)
        if blocks > 1 and must_stop(job.watch, worker):
            return


cdef int at_vector(const Table* table, const double* v, const double* weights, int order, double* phi,
                   double* gradient, double* hessian, Watch* watch) noexcept nogil:
    cdef Py_ssize_t i, block, chunk, n = table.n, p = table.p
    cdef Pass job
    job.table, job.weights, job.vector, job.order, job.watch = table, weights, v, order, watch
    job.block_rows = min(n, padded(LEAST_BLOCK_ROWS + CACHED_ENTRIES // (p + 2)))
    job.by_columns = has_columns_in_place(table) and job.block_rows < n
    if job.by_columns:
        job.block_rows = max(job.block_rows, min(<Py_ssize_t>LONG_COLUMN, padded((n + 1) // 2)))
    cdef Py_ssize_t blocks = (n - 1) // job.block_rows + 1, kept = n + blocks if order == 2 else 0
    cdef bint is_copied = not (has_rows_in_place(table) or job.by_columns)
    job.chunks = chunks_for(n * (p * (1 + is_copied) + ENTRIES_PER_EXP), blocks)
    job.sums_size = padded(1 + p)
    job.work_size = padded(p) + padded(job.block_rows) * (2 + p * is_copied)
    cdef int workers = workers_for(job.chunks)
    cdef void* memory = malloc((LANES + workers * job.work_size + job.chunks * job.sums_size + kept) * sizeof(double))
    if not memory:
        return NO_MEMORY
    job.work = on_cache_line(memory)
    job.sums = job.work + workers * job.work_size
    job.masses = job.sums + job.chunks * job.sums_size if kept else NULL
    job.block_logs = job.masses + n if kept else NULL
    parallel_for(workers, job.chunks, mean_of_chunk, &job)

    for chunk in range(1, job.chunks):
        merge(job.sums, job.sums + 1, job.sums[chunk * job.sums_size], job.sums + chunk * job.sums_size + 1, p)
    phi[0] = job.sums[0]
    for i in range(p if order else 0):
        gradient[i] = job.sums[1 + i]
    cdef int result = finiteness(job.sums, 1 + p, 1)
    cdef double share
    if order == 2 and result == FINITE:
        for block in range(blocks):
            share = exp(job.block_logs[block] - phi[0])
            for i in range(block * job.block_rows, min((block + 1) * job.block_rows, n)):
                job.masses[i] *= share
        result = gram(table, job.masses, gradient, hessian, watch)
    free(memory)
    return result


cdef int at_stack(const Table* table, const double* stack, Py_ssize_t size, const double* weights, int order,
                  double* phi, double* gradients, Watch* watch) noexcept nogil:
    """Up to the gradient. A block's heights for many vectors are one matrix product, and so are their means."""
    cdef Py_ssize_t i, k, group, count, vectors, stride, first = 0, n = table.n, p = table.p
    cdef Py_ssize_t most_rows = min(n, <Py_ssize_t>STACK_ROWS), most_vectors = min(size, <Py_ssize_t>STACK_VECTORS)
    cdef double* logs = <double*>malloc((most_rows * (1 + most_vectors + p) + most_vectors * p) * sizeof(double))
    if not logs:
        return NO_MEMORY
    cdef double* masses = logs + most_rows
    cdef double* means = masses + most_rows * most_vectors
    cdef const double* rows
    cdef double[STACK_VECTORS] block_logs
    # BLAS takes either layout, unless rows or columns overlap or run backwards.
    cdef bint has_weight, by_columns = has_columns_in_place(table) and 8 * n <= table.column_step < INT_MAX
    cdef bint is_in_place = has_rows_in_place(table) and 8 * p <= table.row_step < INT_MAX
    for k in range(size):
        phi[k] = -INFINITY
    if order:
        memset(gradients, 0, size * p * sizeof(double))
    while first < n:
        count = min(most_rows, n - first)
        has_weight = take_logs(weights, first, count, logs)
        if by_columns or is_in_place:
            rows = <const double*>(table.entries + first * table.row_step)
            stride = (table.column_step if by_columns else table.row_step) // 8
        else:
            rows, stride = copied_rows(table, first, count, means + most_vectors * p), p
        for group in range((size - 1) // most_vectors + 1):
            if must_stop(watch, 0):
                break
            k = group * most_vectors
            vectors = min(most_vectors, size - k)
            general_product(vectors, p, count, 1, stack + k * p, p, False, rows, stride, not by_columns, 0,
                            masses, count)
            for i in range(vectors):
                block_logs[i] = log_sum(masses + i * count, logs, count, has_weight)
            if order:
                general_product(vectors, count, p, 1, masses, count, False, rows, stride, by_columns, 0, means, p)
            for i in range(vectors):
                merge(phi + k + i, gradients + (k + i) * p * order, block_logs[i], means + i * p, p * order)
        first += count
    free(logs)
    return NOT_FINITE if finiteness(phi, size, 1) != FINITE else finiteness(gradients, size * p * order, 1)


cdef int partition(const Table* table, const double* stack, Py_ssize_t size, const double* weights, int order,
                   double* phi, double* gradients, double* hessians, Watch* watch) noexcept nogil:
    """phi and its derivatives up to this order, at each of so many vectors. `weights` may be NULL for ones."""
    cdef Py_ssize_t k, p = table.p
    cdef int result = FINITE
    if order < 2 and size >= FEWEST_STACKED:
        return at_stack(table, stack, size, weights, order, phi, gradients, watch)
    for k in range(size):
        result = at_vector(table, stack + k * p, weights, order, phi + k, gradients + k * p if order else NULL,
                           hessians + k * p * p if order == 2 else NULL, watch)
        if result != FINITE or (size > 1 and must_stop(watch, 0)):
            break
    return result


# For Numba: the two functions, and the Result that each returns.
ADDRESSES = {"gram": <size_t>&gram, "partition": <size_t>&partition}
RESULTS = <int>FINITE, <int>NOT_FINITE, <int>NO_MEMORY


def reads(dtype):
    """Whether a table of this dtype is read where it lies."""
    return dtype.isnative and is_readable(dtype.num)


cdef bint as_table(object matrix, Table* table) noexcept:
    if not cnp.PyArray_CheckExact(matrix):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>matrix
    if cnp.PyArray_NDIM(array) != 2 or not (cnp.PyArray_ISBEHAVED_RO(array) and is_readable(cnp.PyArray_TYPE(array))):
        return False
    table[0] = Table(cnp.PyArray_BYTES(array), cnp.PyArray_DIM(array, 0), cnp.PyArray_DIM(array, 1),
                     cnp.PyArray_STRIDE(array, 0), cnp.PyArray_STRIDE(array, 1), cnp.PyArray_TYPE(array))
    return table.n > 0 and table.p > 0


cdef cnp.ndarray as_vectors(object values, Py_ssize_t size, int most_rank):
    """As contiguous doubles, or None unless it is a plain array of real numbers whose last axis has this size."""
    if not cnp.PyArray_CheckExact(values):
        return None
    cdef cnp.ndarray array = <cnp.ndarray>values
    cdef int rank = cnp.PyArray_NDIM(array)
    cdef bint fits = 0 < rank <= most_rank and cnp.PyArray_DIM(array, rank - 1) == size
    if not (fits and is_readable(cnp.PyArray_TYPE(array))):
        return None
    return cnp.PyArray_FROM_OTF(array, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)


cdef cnp.ndarray empty(int rank, cnp.npy_intp side, bint is_stack=False, cnp.npy_intp size=0):
    """With so many axes of this side, after one of this size for a stack."""
    cdef cnp.npy_intp[3] shape = [size, side, side]
    return cnp.PyArray_EMPTY(rank + is_stack, &shape[not is_stack], cnp.NPY_DOUBLE, 0)


cdef double* doubles(cnp.ndarray array) noexcept nogil:
    return NULL if array is None else <double*>cnp.PyArray_DATA(array)


cdef int is_finite(int result, Watch* watch) except -1:
    if watch.interrupted:
        return -1  # its exception is pending
    if result == NO_MEMORY:
        raise MemoryError
    return result == FINITE


def weighted_gram(X, w, Py_ssize_t most_columns):
    """X' diag(w) X. It is None unless both are plain arrays that fit each other, and the result is finite."""
    cdef Table table
    if not as_table(X, &table) or table.p > most_columns:
        return None
    weights = as_vectors(w, table.n, 1)
    if weights is None:
        return None
    out = empty(2, table.p)
    cdef int result
    cdef Watch watch
    start_watch(&watch)
    with nogil:
        result = gram(&table, doubles(weights), NULL, doubles(out), &watch)
    return out if is_finite(result, &watch) else None


def log_partition(psi, v, weights, order, Py_ssize_t most_columns):
    """(phi, gradient, Hessian)[:order + 1], or None as for `weighted_gram`."""
    cdef Table table
    if type(order) is not int or not 0 <= order <= 2 or not as_table(psi, &table):
        return None
    cdef int wanted = order, result
    stack, masses = as_vectors(v, table.p, 2), as_vectors(weights, table.n, 1)
    if stack is None or (masses is None and weights is not None) or (wanted == 2 and table.p > most_columns):
        return None
    cdef bint is_stack = cnp.PyArray_NDIM(stack) == 2
    cdef Py_ssize_t size = len(stack) if is_stack else 1
    cdef cnp.ndarray values = empty(0, 0, True, size) if is_stack else None
    cdef cnp.ndarray gradients = empty(1, table.p, is_stack, size) if wanted else None
    cdef cnp.ndarray hessians = empty(2, table.p, is_stack, size) if wanted == 2 else None
    cdef double phi
    cdef double* logs = doubles(values) if is_stack else &phi
    cdef Watch watch
    start_watch(&watch)
    with nogil:
        result = partition(&table, doubles(stack), size, doubles(masses), wanted, logs, doubles(gradients),
                           doubles(hessians), &watch)
    return (values if is_stack else phi, gradients, hessians)[:wanted + 1] if is_finite(result, &watch) else None
