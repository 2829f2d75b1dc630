from fastlap._core.tape.inner cimport InnerFunction


cdef class Switches:
    # Threads share it, and each brings work_size doubles that start on a cache line.
    cdef InnerFunction function, tests
    cdef Py_ssize_t count, timed_count, work_size

    cdef void begin(self, const double* parameters, double* work) noexcept nogil

    # Whether a timed switch lies between the time of `point` and after[0]. If so, before[0] and after[0] become the
    # neighbouring times on its two sides.
    cdef bint find_timed(self, const double* point, double* before, double* after, double* work) noexcept nogil

    # For the switches on the line between two points, adds what their moving does to the integral of the function,
    # whose adjoints are `to_integral`. `to_state` may be the same array. `to_parameters` may be NULL.
    cdef void pull_back(self, const double* start, const double* end, const double* to_integral, double* to_state,
                        double* to_parameters, double* work) noexcept nogil

    cdef void differentiate(self, Py_ssize_t switch, const double* point, double* work) noexcept nogil
    cdef bint bracket(self, Py_ssize_t count, double* work) noexcept nogil
    cdef bint cut(self, double share, Py_ssize_t count, double* work) noexcept nogil
    cdef Py_ssize_t first_change(self, const double* point, Py_ssize_t count, double* work) noexcept nogil
