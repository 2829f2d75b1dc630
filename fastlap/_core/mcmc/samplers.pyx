"""The proposals: random walk, Langevin and split Hamiltonian. All work in a Chain's whitened coordinates."""

from libc.math cimport INFINITY, M_PI_2, ceil, cos, sin
from libc.string cimport memcpy

from fastlap._core.mcmc.chain cimport Chain
from fastlap._core.simd.simd cimport simd

# A trajectory of split HMC turns by an angle that is uniform between these. On average that is a little over a quarter
# turn, since a skewed posterior is wider than its Laplace approximation.
cdef double SHORTEST_TURN = 0.8 * M_PI_2
cdef double LONGEST_TURN = 1.4 * M_PI_2
# The most steps in a trajectory, which bounds the cost of a move as NUTS's greatest depth does.
cdef double MAX_STEPS = 1024
# Above the usual 0.8, which takes as many gradients per effective draw and twice as many draws to store.
cdef double SPLIT_ACCEPTANCE = 0.9
# A trajectory that leaves the support says nothing against the step size if it was fine and stable. It is fine with
# this many steps. With fewer, the step could be too long; with more, an edge would force small steps on every move.
cdef double FINE_STEPS = 8
# It is stable while its mean squared momentum, at first near one, is below this. An unstable one soon passes any limit.
cdef double STABLE_MOMENTUM = 100


cdef class RandomWalk(Chain):
    """Random-walk Metropolis, which proposes z + step_size * noise."""

    def __cinit__(self, target, *_):
        self.order = 0
        self.max_step_size = INFINITY
        # The optimal scale for a Gaussian. Its acceptance rate is 0.44 in one dimension, and falls to 0.234.
        self.step_size = 2.38 * target.dim ** -0.5
        self.target_acceptance = 0.234 + 0.206 / target.dim

    cdef double propose(self) noexcept nogil:
        self.draw_momentum()
        simd.add_scaled(self.current.z, self.step_size, self.momentum, self.stride, self.proposal.z)
        if not self.evaluate(&self.proposal):
            return -INFINITY
        return self.proposal.value - self.current.value


cdef class Langevin(Chain):
    """MALA, which proposes z + step_size^2 / 2 * gradient + step_size * noise. That is one leapfrog step."""

    def __cinit__(self, target, *_):
        self.order = 1
        self.max_step_size = INFINITY
        # The optimal scale for a Gaussian in many dimensions, and its acceptance rate.
        self.step_size = 1.65 * target.dim ** (-1.0 / 6)
        self.target_acceptance = 0.574

    cdef double propose(self) noexcept nogil:
        cdef double* momentum = self.momentum
        cdef double step = self.step_size
        self.draw_momentum()
        cdef double start_log_weight = self.current.value - 0.5 * simd.dot(momentum, momentum, self.stride)
        simd.add_scaled(momentum, 0.5 * step, self.current.grad, self.stride, momentum)
        simd.add_scaled(self.current.z, step, momentum, self.stride, self.proposal.z)
        if not self.evaluate(&self.proposal):
            return -INFINITY
        simd.add_scaled(momentum, 0.5 * step, self.proposal.grad, self.stride, momentum)
        return self.proposal.value - 0.5 * simd.dot(momentum, momentum, self.stride) - start_log_weight


cdef class SplitHamiltonian(Chain):
    """HMC that solves the standard normal exactly, as a rotation, and takes the rest of the density as kicks.

    A quarter turn gives an independent draw from a Gaussian, for squares as for means. Its length is jittered,
    lest it resonate with a direction whose scale is off, and is cut into steps of at most step_size radians.
    """

    def __cinit__(self, target, *_):
        self.order = 1
        self.max_step_size = LONGEST_TURN
        self.step_size = 1  # two or three steps in a turn; the Gaussian part sets no limit in any dimension
        self.target_acceptance = SPLIT_ACCEPTANCE

    cdef double propose(self) noexcept nogil:
        cdef double turn = SHORTEST_TURN + (LONGEST_TURN - SHORTEST_TURN) * self.uniform()
        cdef double steps = min(ceil(turn / self.step_size), MAX_STEPS)
        cdef double angle = min(turn / steps, self.step_size)
        cdef double cosine = cos(angle), sine = sin(angle)
        cdef double kicked, kick = 0.5 * angle
        cdef double* momentum = self.momentum
        cdef double* z = self.proposal.z
        cdef double* grad = self.proposal.grad
        cdef Py_ssize_t i, stride = self.stride

        self.draw_momentum()
        cdef double start_log_weight = self.current.value - 0.5 * simd.dot(momentum, momentum, stride)
        memcpy(z, self.current.z, stride * sizeof(double))
        memcpy(grad, self.current.grad, stride * sizeof(double))
        self.met_edge = False
        for _ in range(<int>steps):
            for i in range(self.dim):
                kicked = momentum[i] + kick * (grad[i] + z[i])  # grad + z is the gradient of the rest
                momentum[i] = cosine * kicked - sine * z[i]
                z[i] = cosine * z[i] + sine * kicked
            if not self.evaluate(&self.proposal):
                if self.rejected and steps >= FINE_STEPS:
                    self.met_edge = simd.dot(momentum, momentum, stride) < STABLE_MOMENTUM * self.dim
                return -INFINITY
            kick = angle  # the half kicks of two steps together
        for i in range(self.dim):
            momentum[i] += 0.5 * angle * (grad[i] + z[i])
        return self.proposal.value - 0.5 * simd.dot(momentum, momentum, stride) - start_log_weight
