cdef class InverseHessian:
    cdef Py_ssize_t dim, count
    cdef double scale
    cdef double[:, ::1] steps, falls
    cdef double[::1] curvatures, amounts

    # Forgets all steps.
    cdef void reset(self) noexcept nogil

    # As update() and times(), the latter in place.
    cdef bint take_in(self, const double* step, const double* fall) noexcept nogil
    cdef void multiply(self, double* vector) noexcept nogil
