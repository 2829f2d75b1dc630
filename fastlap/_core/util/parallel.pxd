# parallel.h documents the loop.
cdef extern from "parallel.h" nogil:
    enum:
        MAX_WORKERS

    ctypedef void (*Task)(void* job, Py_ssize_t index, int worker) noexcept nogil
    void parallel_for(int workers, Py_ssize_t count, Task task, void* job)

cdef enum:
    # Sums are formed chunk by chunk and added in order. The chunks depend on the problem alone, and so do the bits.
    # More chunks would serve more threads, and leave more partial sums to add.
    MAX_CHUNKS = 32
    # Each chunk clears and adds its own partial sums, which a few blocks of work must pay for.
    MIN_BLOCKS_PER_CHUNK = 4
    # The doubles that all the chunks' partial sums may take together, which is 128 MiB.
    MAX_PARTIAL_SUMS = 1 << 24
    # Starting a thread takes about as long as this many entries of X do.
    ENTRIES_PER_THREAD = 150000


cdef inline Py_ssize_t chunk_count(Py_ssize_t blocks, Py_ssize_t sums_size) noexcept nogil:
    """How many chunks to cut a sum into. Several are an even number, so that two threads share them equally."""
    cdef Py_ssize_t most = min(<Py_ssize_t>MAX_CHUNKS, blocks // MIN_BLOCKS_PER_CHUNK, MAX_PARTIAL_SUMS // sums_size)
    return max(1, most - most % 2)
