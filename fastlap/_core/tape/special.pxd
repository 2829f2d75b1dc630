from fastlap._core.tape.operation cimport Operation


cdef class Special(Operation):
    # A function of up to three numbers x, entry by entry.
    cdef int arity
    cdef Py_ssize_t[3] strides  # 0 for an input that is one number for all entries

    cdef double value(self, const double* x) noexcept nogil

    # The derivative in x[k], where the value is y.
    cdef double slope(self, int k, const double* x, double y) noexcept nogil
