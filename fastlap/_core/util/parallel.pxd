# c/parallel.h documents the loop.
cdef extern from "parallel.h" nogil:
    enum:
        MAX_WORKERS

    ctypedef void (*Task)(void* job, Py_ssize_t index, int worker) noexcept nogil
    void parallel_for(int workers, Py_ssize_t count, Task task, void* job)

cdef enum:
    # Sums are formed chunk by chunk and added in order. The chunks depend on the problem alone, and so do the bits.
    MAX_CHUNKS = 32
    MAX_PARTIAL_SUMS = 1 << 24
    # Starting a thread takes about as long as this many entries of X do.
    ENTRIES_PER_THREAD = 150000


cdef inline Py_ssize_t chunk_count(Py_ssize_t blocks, Py_ssize_t sums_size) noexcept nogil:
    """An even number if there are several, so that two threads share them equally."""
    return max(1, min(<Py_ssize_t>MAX_CHUNKS, blocks // 4, MAX_PARTIAL_SUMS // sums_size) & ~1)
