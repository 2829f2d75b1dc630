from numpy.random cimport bitgen_t

from fastlap._core.mcmc.jumps cimport Jumps
from fastlap._core.mcmc.roots cimport Root
from fastlap._core.targets.target cimport Target

cdef enum:
    # A move whose energy rises by this much has left the posterior, and counts as a divergence. It is Stan's limit.
    DIVERGENCE = 1000


# A point of a chain. Its three vectors lie one after another in memory.
ctypedef struct State:
    double value  # the target's log density
    double* z  # the whitened position
    double* v  # the position as the target sees it, centre + factor z
    double* grad  # the gradient of the log density with respect to z


cdef class Chain:
    cdef Target target
    cdef Py_ssize_t dim
    cdef Py_ssize_t stride  # the length of each vector in memory: dim, padded with zeros for the SIMD kernels
    cdef readonly int order  # the highest derivative that move() needs
    cdef double max_step_size

    cdef State current, proposal
    cdef double* momentum
    cdef double* target_grad  # with respect to v
    cdef double* root_work
    cdef const double[::1] centre
    cdef Root factor
    cdef double[::1] memory  # owns the vectors above
    cdef double[::1] work  # the target's scratch space

    cdef object bit_generator  # owns *rng
    cdef bitgen_t* rng
    cdef double[::1] noise  # a batch of standard normals
    cdef Py_ssize_t noise_used

    cdef bint failed  # the target has an exception to raise
    cdef bint rejected  # the density was zero or undefined at the last point evaluated
    cdef bint met_edge  # the last move left the support, as it would have at any step size
    cdef volatile bint stopped

    # Two further moves that may follow each move(): a jump between modes, unless `jumps` is None, and fresh values
    # for this many of the last coordinates.
    cdef public Jumps jumps
    cdef public Py_ssize_t independent_coordinates

    cdef public double step_size, target_acceptance
    cdef public double acceptance_sum
    cdef public long long transitions, evaluations, divergences, undefined

    # Returns a uniform draw from [0, 1).
    cdef inline double uniform(self) noexcept nogil:
        return self.rng.next_double(self.rng.state)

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

    # Follows each iteration of a run that adapts, which count from one. A sampler may tune more than its step here.
    cdef void learn(self, Py_ssize_t iteration) noexcept nogil

    # One iteration: move(), and then the further moves. Returns the acceptance probability of move().
    cdef double transition(self) noexcept nogil

    cdef void jump_between_modes(self) noexcept nogil
    cdef void independence_move(self) noexcept nogil
    cdef void metropolis_test(self, double log_proposal_ratio) noexcept nogil
