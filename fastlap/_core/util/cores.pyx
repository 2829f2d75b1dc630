"""Which core a thread is on, where the system says."""

cdef extern from "parallel.h":
    int current_core()


def here():
    """The number of the calling thread's core, or -1 if it is not known."""
    return current_core()
