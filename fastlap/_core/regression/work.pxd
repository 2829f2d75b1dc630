# How the work of a pass over the rows is shared among threads, by rough measures of it.

from fastlap._core.rows.matrix cimport BLOCK_ROWS
from fastlap._core.util.parallel cimport chunk_count

cdef enum:
    # A row's log-likelihood takes about as long as this many entries of X do.
    ENTRIES_PER_FAMILY = 8
    # A row's pairs of columns take about as long as one more read of it for each so many of its entries.
    ENTRIES_PER_EXTRA_READ = 16
    # A Hessian this wide is 320 kB, and begins to leave the cache. It then takes more blocks to be worth its own sum.
    CACHED_COLUMNS = 200


cdef inline Py_ssize_t work_of(Py_ssize_t blocks, Py_ssize_t width, bint pairs) noexcept nogil:
    """The time of a pass over rows of this many entries, in entries of X. With `pairs` it also forms X'WX."""
    cdef Py_ssize_t reads = 1 + width // ENTRIES_PER_EXTRA_READ if pairs else 1
    return blocks * BLOCK_ROWS * (width + ENTRIES_PER_FAMILY) * reads


cdef inline Py_ssize_t hessian_chunks(Py_ssize_t blocks, Py_ssize_t p, Py_ssize_t sums_size) noexcept nogil:
    """How many chunks to cut a pass into, if each keeps partial sums of this size, with a p x p matrix among them."""
    return chunk_count(blocks // (1 + p // CACHED_COLUMNS), sums_size)
