from fastlap._core.tape.operation cimport Operation

cdef extern from "scalar.h" nogil:
    double scalar_value(int code, double a, double b)


cdef class Elementwise(Operation):
    cdef readonly str name
    cdef readonly int code
    cdef int repeats  # bit k is set if input k is one number for all entries
    cdef bint is_unary
