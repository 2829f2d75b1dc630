from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef inline double seconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef inline bint signals_due(double* last_check) noexcept nogil:
    """Whether it is time to take the GIL and listen for Ctrl-C."""
    if seconds() < last_check[0] + 0.05:
        return False
    last_check[0] = seconds()
    return True
