from numpy.random cimport bitgen_t

from fastlap._core.target cimport Target


ctypedef struct State:
    double value
    double* z  # whitened position
    double* v  # centre + factor z
    double* grad  # with respect to z


cdef class Chain:
    cdef Target target
    cdef Py_ssize_t dim, stride
    cdef readonly int order  # the derivatives that transition() needs
    cdef double target_acceptance, max_step_size

    cdef State current, proposal
    cdef double* momentum
    cdef double* raw_grad
    cdef const double[::1] centre, factor
    cdef double[::1] memory, work
    cdef object bit_generator  # owns *rng
    cdef bitgen_t* rng
    cdef bint failed
    cdef volatile bint stopped

    cdef public double step_size
    cdef public double acceptance_sum
    cdef public long long transitions, evaluations, divergences, progress

    # Completes `state` from its z. False if the point is rejected or the run is to end.
    cdef bint evaluate(self, State* state) noexcept nogil

    # Fills self.proposal and returns the log of its Metropolis ratio. Each sampler defines this alone.
    cdef double propose(self) noexcept nogil

    cdef double transition(self) noexcept nogil
