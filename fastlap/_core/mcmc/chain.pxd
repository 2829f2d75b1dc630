from numpy.random cimport bitgen_t

from fastlap._core.mcmc.jumps cimport Jumps
from fastlap._core.targets.target cimport Target

# A proposal whose log ratio is below minus this has left the posterior, and counts as a divergence.
cdef enum:
    DIVERGENCE = 1000


ctypedef struct State:
    double value
    double* z  # whitened position
    double* v  # centre + factor z
    double* grad  # with respect to z


cdef class Chain:
    cdef Target target
    cdef Py_ssize_t dim, stride
    cdef readonly int order  # the derivatives that transition() needs
    cdef double max_step_size

    cdef State current, proposal
    cdef double* momentum
    cdef double* raw_grad
    cdef const double[::1] centre, factor
    cdef double[::1] memory, work
    cdef object bit_generator  # owns *rng
    cdef bitgen_t* rng
    cdef double[::1] noise
    cdef Py_ssize_t noise_used
    cdef bint failed, rejected
    cdef bint blameless  # the last move met the edge of the support, as it would have at any step size
    cdef volatile bint stopped

    cdef public Jumps jumps  # between modes, one after each move; or None
    cdef public Py_ssize_t independent_coordinates  # how many of the last coordinates redraw() moves after each iteration
    cdef public double step_size, target_acceptance
    cdef public double acceptance_sum
    cdef public long long transitions, evaluations, divergences, undefined

    # Fills self.momentum with standard normals.
    cdef void draw_momentum(self) noexcept nogil

    # Completes `state` from its z. False if the point is rejected or the run is to end.
    cdef bint evaluate(self, State* state) noexcept nogil

    # Counts the move that has just been given up: as undefined if the last point was rejected, or else as divergent.
    cdef void count_failure(self) noexcept nogil

    # Fills self.proposal and returns the log of its Metropolis ratio. A simple sampler defines this alone.
    cdef double propose(self) noexcept nogil

    # Updates self.current and returns the acceptance probability.
    cdef double move(self) noexcept nogil

    cdef void jump(self) noexcept nogil
    cdef void redraw(self) noexcept nogil
    cdef void consider(self, double log_ratio) noexcept nogil
