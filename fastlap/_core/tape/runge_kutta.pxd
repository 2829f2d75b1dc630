from fastlap._core.tape.stepper cimport Solve, Step, Stepper


cdef class RungeKutta(Stepper):
    cdef const double[:, ::1] a, a_transposed, errors, dense
    cdef const double[::1] c
    cdef bint alternates

    # h times the size of the Jacobian's dominant eigenvalue, for the step that has just been attempted.
    cdef double stiffness(self, Step* step, Solve* solve) noexcept nogil

    cdef void stages(self, Step* step, Py_ssize_t first, Py_ssize_t end, Solve* solve) noexcept nogil
    cdef void basis(self, Step* step, double time, double* out) noexcept nogil
