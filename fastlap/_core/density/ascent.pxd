cdef class Surface:
    # A log evidence over `size` parameters. Each value takes a fit, which starts from that of the last accepted point.
    cdef readonly Py_ssize_t size

    # Sets the value at a trial point, which is minus infinity where there is no fit.
    cdef int evaluate(self, const double* theta, double* value) except -1 nogil

    # Accepts the last trial point, and sets the gradient and Newton's step there.
    cdef int accept(self, double* gradient, double* newton_step) except -1 nogil
