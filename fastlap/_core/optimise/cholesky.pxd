cdef class Cholesky:
    cdef readonly Py_ssize_t dim
    cdef readonly Py_ssize_t singles  # how many coordinates are eliminated singly
    cdef readonly double log_determinant
    cdef double least_pivot  # the least share of a diagonal entry that the coordinates before it leave
    cdef Py_ssize_t[::1] order, counts
    cdef double[::1] diagonal, entries

    # Factor sign * matrix, with each diagonal entry raised by `jitter` times its size. False unless that is definite.
    cdef bint factorise(self, const double* matrix, double sign, double jitter) noexcept nogil

    # One after the other, these solve A x = b.
    cdef void forward(self, const double* vector, double* scores) noexcept nogil
    cdef void backward(self, double* scores, double* vector) noexcept nogil

    cdef void choose_order(self, const double* matrix) noexcept nogil
    cdef own_copy(self, vector)
