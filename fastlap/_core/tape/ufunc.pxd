ctypedef void (*Loop)(char** arguments, const Py_ssize_t* count, const Py_ssize_t* steps, void* data) noexcept nogil


cdef class SpecialUfunc:
    cdef object ufunc
    cdef Loop loop
    cdef void* data
    cdef int arity

    cdef double of(self, double a, double b=*, double c=*) noexcept nogil
