"""The base class of stepper.pxd."""

from libc.math cimport NAN


cdef class Stepper:
    cdef double attempt(self, Step* step, Solve* solve) noexcept nogil:
        return NAN

    cdef void accept(self, Step* step, const double* times, double* states, Solve* solve) noexcept nogil:
        pass

    cdef void pull_back(self, Step* step, const double* times, const double* to_states, double* to_state,
                        Solve* solve) noexcept nogil:
        pass
