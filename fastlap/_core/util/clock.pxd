# Lets a long loop without the GIL answer Ctrl-C.

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from fastlap._core.util.parallel cimport MAX_WORKERS

cdef enum:
    # Too short a wait for a person to notice, and long enough that taking the GIL costs nothing.
    MILLISECONDS_BETWEEN_CHECKS = 50


cdef inline double seconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef inline bint signals_due(double* last_check) noexcept nogil:
    """Whether it is time to take the GIL and listen for Ctrl-C."""
    if seconds() < last_check[0] + 1e-3 * <int>MILLISECONDS_BETWEEN_CHECKS:
        return False
    last_check[0] = seconds()
    return True


cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()  # without a test of its result, so that the exception stays pending


ctypedef struct Watch:
    # For the workers of one long pass. Only the main thread hears signals, and it tells the others.
    double[MAX_WORKERS] last_checks
    bint interrupted


cdef inline void start_watch(Watch* watch) noexcept nogil:
    cdef double now = seconds()
    watch.interrupted = False
    for worker in range(<int>MAX_WORKERS):
        watch.last_checks[worker] = now


cdef inline bint interrupted(Watch* watch, int worker) noexcept nogil:
    """Whether to stop. If so, the main thread has an exception pending, which its caller must pass on."""
    # The read is volatile, since another thread sets the flag.
    if not (<volatile bint*>&watch.interrupted)[0] and signals_due(&watch.last_checks[worker]):
        with gil:
            if check_signals():
                watch.interrupted = True
    return watch.interrupted
