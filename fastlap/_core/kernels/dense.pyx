"""The Gram matrix and the log-partition function of a dense table.

Sums are cut into chunks by the table's shape alone, so their bits are the same on any number of threads.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_SetInterrupt
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, copysign, exp, fabs, isfinite, log, log1p, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from fastlap._core.kernels.table cimport (
    Table, copied_rows, has_columns_in_place, has_rows_in_place, is_readable, read_rows, some_columns
)
from fastlap._core.simd.simd cimport LANES, MAX_GRAM_DEPTH, gram_work_size, padded, simd
from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, MAX_CHUNKS, MAX_WORKERS, parallel_for

cnp.import_array()

cdef enum Result:
    FINITE
    NOT_FINITE
    NO_MEMORY

cdef enum:
    # From this many columns, the sums of a Gram matrix leave the cache. Threads then split those, and not the rows.
    WIDE = 400
    # A block for a Gram matrix has this many rows, and more for each column, since it clears and adds a whole matrix.
    GRAM_ROWS = 256
    GRAM_ROWS_PER_COLUMN = 3
    BAND = 96  # columns, which is whole tiles on every path. Two packed bands and their sums take 300 KiB of L2 cache
    BAND_WORK = BAND * MAX_GRAM_DEPTH  # room for a band's rows in one layer, or for the sums of two bands
    SLAB_LAYERS = 4  # more would visit the result less often, but leave the L3 cache sooner
    LONG_ROW = 64  # entries, from which a row is worth a call of its own
    LONG_COLUMN = 2048  # the rows of a block that is read by columns, each of which is then a stream from memory
    STACK_ROWS = 96  # a stack's heights are found for this many rows and vectors at a time, which the L1 cache holds
    STACK_VECTORS = 48
    STACK_COLUMNS = 256  # of the table in one product, lest the vectors of a wide one leave the L2 cache
    ROWS_PER_STACK_CHUNK = 1024  # which spread the cost of clearing and merging its moments
    PRODUCTS_PER_READ = 4  # the multiplications of a matrix product that take as long as reading an entry
    PRODUCTS_PER_EXP = 24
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
    const double* vector  # the centre of a Gram matrix, or the coefficients: one vector, or a transposed stack
    double* masses
    double* block_logs
    double* sums
    double* work
    Py_ssize_t chunks, block_rows, sums_size, work_size, stack_width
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


# Some rows of a wide table, packed in layers of MAX_GRAM_DEPTH rows. The threads share them, and split the result.
ctypedef struct Slab:
    const Table* table
    const double* weights
    const double* centre
    double* lefts  # the rows, times the roots of the weights' sizes
    double* rights  # the same with the weights' signs, which is `lefts` if none is negative
    double* out
    double* work
    Py_ssize_t first, rows, bands, layer_size
    Watch* watch


cdef void pack_band(void* argument, Py_ssize_t index, int worker) noexcept nogil:
    """One band of columns in one layer."""
    cdef Slab* slab = <Slab*>argument
    cdef Py_ssize_t i, stride, layer = index // slab.bands, column = index % slab.bands * BAND
    cdef Py_ssize_t first = slab.first + layer * MAX_GRAM_DEPTH
    cdef Py_ssize_t count = min(<Py_ssize_t>MAX_GRAM_DEPTH, slab.first + slab.rows - first)
    cdef Py_ssize_t place = layer * slab.layer_size + column * MAX_GRAM_DEPTH
    cdef Table band = some_columns(slab.table, column, min(<Py_ssize_t>BAND, slab.table.p - column))
    cdef const double* rows = read_rows(&band, first, count, slab.work + worker * BAND_WORK, &stride)
    cdef const double* centre = slab.centre + column if slab.centre else NULL
    cdef double[MAX_GRAM_DEPTH] scales
    for i in range(count):
        scales[i] = sqrt(fabs(slab.weights[first + i]))
    simd.pack_rows(rows, stride, count, band.p, scales, centre, slab.lefts + place, MAX_GRAM_DEPTH)
    if slab.rights != slab.lefts:
        for i in range(count):
            scales[i] = copysign(scales[i], slab.weights[first + i])
        simd.pack_rows(rows, stride, count, band.p, scales, centre, slab.rights + place, MAX_GRAM_DEPTH)


cdef void add_square(void* argument, Py_ssize_t index, int worker) noexcept nogil:
    """Add the products of two bands to the lower triangle. After the last slab, copy them to the upper one."""
    cdef Slab* slab = <Slab*>argument
    cdef Py_ssize_t i, j, layer, p = slab.table.p, top = index // slab.bands * BAND, left = index % slab.bands * BAND
    if left > top or must_stop(slab.watch, worker):
        return
    cdef Py_ssize_t height = min(<Py_ssize_t>BAND, p - top), width = min(<Py_ssize_t>BAND, p - left)
    cdef double* sums = slab.work + worker * BAND_WORK
    cdef double* out = slab.out + top * p + left
    memset(sums, 0, BAND * BAND * sizeof(double))
    for i in range(height if slab.first else 0):
        memcpy(sums + i * BAND, out + i * p, width * sizeof(double))
    for layer in range((slab.rows - 1) // MAX_GRAM_DEPTH + 1):
        simd.add_packed_products(slab.lefts + layer * slab.layer_size + top * MAX_GRAM_DEPTH,
                                 slab.rights + layer * slab.layer_size + left * MAX_GRAM_DEPTH, MAX_GRAM_DEPTH,
                                 min(<Py_ssize_t>MAX_GRAM_DEPTH, slab.rows - layer * MAX_GRAM_DEPTH), height,
                                 left == top, sums, BAND)
    for i in range(height):
        memcpy(out + i * p, sums + i * BAND, width * sizeof(double))
    if slab.first + slab.rows == slab.table.n:
        for j in range(width):
            for i in range(j if left == top else 0, height):
                slab.out[(left + j) * p + top + i] = sums[i * BAND + j]


cdef Result wide_gram(const Table* table, const double* weights, const double* centre, double* out,
                      Watch* watch) noexcept nogil:
    cdef Py_ssize_t i, n = table.n, p = table.p, copies = 1
    cdef Py_ssize_t layers = min(<Py_ssize_t>SLAB_LAYERS, (n - 1) // MAX_GRAM_DEPTH + 1)
    for i in range(n):
        if weights[i] < 0:
            copies = 2
    cdef Slab slab
    slab.table, slab.weights, slab.centre, slab.out, slab.watch = table, weights, centre, out, watch
    slab.bands, slab.layer_size = (p - 1) // BAND + 1, padded(p) * MAX_GRAM_DEPTH
    cdef int workers = workers_for(chunks_for((n + GRAM_ROWS) * p * (p // COLUMNS_PER_READ), slab.bands * slab.bands))
    cdef void* memory = malloc((LANES + workers * BAND_WORK + copies * layers * slab.layer_size) * sizeof(double))
    if not memory:
        return NO_MEMORY
    slab.work = on_cache_line(memory)
    slab.lefts = slab.work + workers * BAND_WORK
    slab.rights = slab.lefts + (copies - 1) * layers * slab.layer_size
    for i in range(1, copies * layers + 1):  # the last panel of each layer, for its padding
        memset(slab.lefts + i * slab.layer_size - LANES * MAX_GRAM_DEPTH, 0, LANES * MAX_GRAM_DEPTH * sizeof(double))
    slab.first = 0
    if not n:
        memset(out, 0, p * p * sizeof(double))
    while slab.first < n and not must_stop(watch, 0):
        slab.rows = min(layers * MAX_GRAM_DEPTH, n - slab.first)
        parallel_for(workers, ((slab.rows - 1) // MAX_GRAM_DEPTH + 1) * slab.bands, pack_band, &slab)
        parallel_for(workers, slab.bands * slab.bands, add_square, &slab)
        slab.first += slab.rows
    free(memory)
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
    elif order == 0 and has_rows_in_place(table) and p >= LONG_ROW:  # a block is read once, and need not be cached
        job.block_rows = max(job.block_rows, min(<Py_ssize_t>LONG_COLUMN, (n - 1) // chunks_for(n * p, n) + 1))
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


cdef void stack_of_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    """Each vector has a column, both of a block's masses and of the sums: its peak, its total, and then its moments.

    So the table is the left factor of both products, and may have any layout.
    """
    cdef Pass* job = <Pass*>argument
    cdef const Table* table = job.table
    cdef Py_ssize_t k, count, down, across, column, p = table.p, width = job.stack_width
    cdef Py_ssize_t first = chunk * table.n // job.chunks, last = (chunk + 1) * table.n // job.chunks
    cdef double* peaks = job.sums + chunk * job.sums_size
    cdef double* logs = job.work + worker * job.work_size
    cdef double* masses = logs + padded(job.block_rows)
    cdef const double* rows
    memset(peaks, 0, job.sums_size * sizeof(double))
    for k in range(width):
        peaks[k] = -DBL_MAX
    while first < last:
        count = min(job.block_rows, last - first)
        if table.dtype == cnp.NPY_DOUBLE:
            rows = <const double*>(table.entries + first * table.row_step)
            down = table.row_step // <Py_ssize_t>sizeof(double)
            across = table.column_step // <Py_ssize_t>sizeof(double)
        else:
            rows, down, across = copied_rows(table, first, count, masses + job.block_rows * width), p, 1
        for k in range((p - 1) // STACK_COLUMNS + 1):
            column = k * STACK_COLUMNS
            simd.add_product(count, min(<Py_ssize_t>STACK_COLUMNS, p - column), width, 1, rows + column * across, down,
                             across, job.vector + column * width, width, k > 0, masses, width)
        if not take_logs(job.weights, first, count, logs):
            for k in range(count):
                logs[k] = -INFINITY
        simd.exp_down_columns(masses, count, width, logs, peaks, peaks + width, 1 + job.order * p)
        if job.order:
            simd.add_product(p, count, width, 1, rows, across, down, masses, width, 1, peaks + 2 * width, width)
        first += count
        if first < last and must_stop(job.watch, worker):
            return


cdef void merge_stacks(const Pass* job, Py_ssize_t size, double* phi, double* gradients) noexcept nogil:
    """Add up the chunks' sums for so many vectors."""
    cdef Py_ssize_t j, k, chunk, p = job.table.p, width = job.stack_width
    cdef double* sums
    cdef double* moments = job.sums + 2 * width
    cdef double peak, total
    for k in range(size):  # each chunk's peak is replaced by the factor that its moments take
        peak, total = -DBL_MAX, 0
        for chunk in range(job.chunks):
            peak = max(peak, job.sums[chunk * job.sums_size + k])
        for chunk in range(job.chunks):
            sums = job.sums + chunk * job.sums_size
            sums[k] = exp(sums[k] - peak)
            total += sums[k] * sums[width + k]
        phi[k] = peak + log(total)
        for chunk in range(job.chunks):
            job.sums[chunk * job.sums_size + k] /= total
    for j in range(p * job.order):
        for k in range(size):
            moments[j * width + k] *= job.sums[k]
        for chunk in range(1, job.chunks):
            sums = job.sums + chunk * job.sums_size
            for k in range(size):
                moments[j * width + k] += sums[k] * sums[(2 + j) * width + k]
        for k in range(size):
            gradients[k * p + j] = moments[j * width + k]


cdef int at_stack(const Table* table, const double* stack, Py_ssize_t size, const double* weights, int order,
                  double* phi, double* gradients, Watch* watch) noexcept nogil:
    """Up to the gradient, for at most STACK_VECTORS. A block's heights are one matrix product, as are its moments."""
    cdef Py_ssize_t j, k, n = table.n, p = table.p, width = padded(size)
    cdef Pass job
    job.table, job.weights, job.order, job.stack_width, job.watch = table, weights, order, width, watch
    job.block_rows = min(n, <Py_ssize_t>STACK_ROWS)
    job.chunks = chunks_for(n * width * (p * (1 + order) + PRODUCTS_PER_EXP) // PRODUCTS_PER_READ,
                            2 + n // ROWS_PER_STACK_CHUNK)
    job.sums_size = (2 + order * p) * width
    job.work_size = padded(job.block_rows) * (1 + width + (0 if table.dtype == cnp.NPY_DOUBLE else p))
    cdef int workers = workers_for(job.chunks)
    cdef void* memory = malloc(
        (LANES + p * width + workers * job.work_size + job.chunks * job.sums_size) * sizeof(double)
    )
    if not memory:
        return NO_MEMORY
    cdef double* transposed = on_cache_line(memory)
    for j in range(p):
        for k in range(size):
            transposed[j * width + k] = stack[k * p + j]
        for k in range(size, width):
            transposed[j * width + k] = 0
    job.vector, job.work = transposed, transposed + p * width
    job.sums = job.work + workers * job.work_size
    parallel_for(workers, job.chunks, stack_of_chunk, &job)
    merge_stacks(&job, size, phi, gradients)
    free(memory)
    return NOT_FINITE if finiteness(phi, size, 1) != FINITE else finiteness(gradients, size * p * order, 1)


cdef int partition(const Table* table, const double* stack, Py_ssize_t size, const double* weights, int order,
                   double* phi, double* gradients, double* hessians, Watch* watch) noexcept nogil:
    """phi and its derivatives up to this order, at each of so many vectors. `weights` may be NULL for ones."""
    cdef Py_ssize_t count, k = 0, p = table.p
    cdef int result = FINITE
    while k < size and result == FINITE and not (k and must_stop(watch, 0)):
        count = min(size - k, <Py_ssize_t>STACK_VECTORS) if order < 2 and size - k >= FEWEST_STACKED else 1
        if count > 1:
            result = at_stack(table, stack + k * p, count, weights, order, phi + k,
                              gradients + k * p if order else NULL, watch)
        else:
            result = at_vector(table, stack + k * p, weights, order, phi + k, gradients + k * p if order else NULL,
                               hessians + k * p * p if order == 2 else NULL, watch)
        k += count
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
