cdef class Surface:
    # A log evidence over `size` parameters. It remembers the fit at the last point that it was told to keep.
    cdef readonly Py_ssize_t size

    # Minus infinity where there is no fit.
    cdef int evaluate(self, const double* theta, double* value) except -1 nogil

    # Keep the last point, and give the gradient and Newton's step there.
    cdef int keep(self, double* gradient, double* turn) except -1 nogil
