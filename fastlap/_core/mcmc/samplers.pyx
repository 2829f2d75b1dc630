"""The proposals: random walk, Langevin and split Hamiltonian. All work in a Chain's whitened coordinates."""

from libc.math cimport INFINITY, M_PI_2, ceil, cos, sin, sqrt
from libc.string cimport memset

from fastlap._core.mcmc.chain cimport Chain
from fastlap._core.simd.simd cimport aligned_empty, simd

import numpy as np

# A trajectory of split HMC turns by an angle that is uniform between these. On average that is a little over a quarter
# turn, since a skewed posterior is wider than its Laplace approximation.
cdef double SHORTEST_TURN = 0.8 * M_PI_2
cdef double LONGEST_TURN = 1.4 * M_PI_2
# If steps this long are accepted, the posterior is nearly Gaussian, and no direction is fast enough to resonate. The
# turn then keeps between these, which gives about a sixth more effective draws for each gradient.
cdef double NEARLY_GAUSSIAN_STEP = 0.6
cdef double SHORTEST_EVEN_TURN = 0.95 * M_PI_2
cdef double LONGEST_EVEN_TURN = 1.15 * M_PI_2
# The Gaussian of such a posterior is refitted to the draws, along with this many more from the standard normal.
cdef double PRIOR_DRAWS = 10
# A visit to a heavy tail must not unsettle the step size, so that moves no mean or variance by more than these.
cdef double MOST_SHIFT = 1
cdef double MOST_VARIANCE_RATIO = 2
# The first few iterations are left out of that, as they may be far from the posterior; and it waits for this many more.
cdef Py_ssize_t SETTLING_ITERATIONS = 5
cdef Py_ssize_t DRAWS_PER_REFIT = 30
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


ctypedef struct Sums:
    # Over the draws of warm-up, for one whitened coordinate z and the gradient g along it.
    double z, z_squared, g, g_squared


cdef class SplitHamiltonian(Chain):
    """HMC that solves a Gaussian exactly, as a rotation, and takes the rest of the density as kicks.

    A quarter turn gives an independent draw from a Gaussian, for squares as for means. Its length is jittered,
    lest it resonate with a direction whose scale is off, and is cut into steps of at most step_size radians.

    The Gaussian has a mean and an sd for each whitened coordinate. It is standard until adaptation `refits` it.
    """

    cdef public bint refits
    cdef double[::1] means, sds
    cdef double[::1] scores  # (z - means) / sds along a trajectory
    cdef double[:, ::1] sums  # a row of Sums for each coordinate

    def __cinit__(self, target, *_):
        self.order = 1
        self.max_step_size = LONGEST_TURN
        self.step_size = 1  # two or three steps in a turn; the Gaussian part sets no limit in any dimension
        self.target_acceptance = SPLIT_ACCEPTANCE
        self.means, self.sds = np.zeros(target.dim), np.ones(target.dim)
        self.scores, self.sums = aligned_empty(target.dim), np.empty((target.dim, sizeof(Sums) // sizeof(double)))

    @property
    def gaussian(self):
        """Copies of its means and sds."""
        return np.array(self.means), np.array(self.sds)

    cdef inline double draw_turn(self) noexcept nogil:
        if self.step_size >= NEARLY_GAUSSIAN_STEP:
            return SHORTEST_EVEN_TURN + (LONGEST_EVEN_TURN - SHORTEST_EVEN_TURN) * self.uniform()
        return SHORTEST_TURN + (LONGEST_TURN - SHORTEST_TURN) * self.uniform()

    cdef double propose(self) noexcept nogil:
        cdef double turn = self.draw_turn()
        cdef double steps = min(ceil(turn / self.step_size), MAX_STEPS)
        cdef double angle = min(turn / steps, self.step_size)
        cdef double cosine = cos(angle), sine = sin(angle)
        cdef double kicked, kick = 0.5 * angle
        cdef double* momentum = self.momentum
        cdef double* z = self.proposal.z
        cdef double* scores = &self.scores[0]
        cdef const double* grad = self.current.grad
        cdef const double* means = &self.means[0]
        cdef const double* sds = &self.sds[0]
        cdef Py_ssize_t i, dim = self.dim, stride = self.stride

        self.draw_momentum()
        cdef double start_log_weight = self.current.value - 0.5 * simd.dot(momentum, momentum, stride)
        for i in range(dim):
            scores[i] = (self.current.z[i] - means[i]) / sds[i]
        self.met_edge = False
        for _ in range(<int>steps):
            for i in range(dim):
                kicked = momentum[i] + kick * (sds[i] * grad[i] + scores[i])  # by the gradient of the rest
                momentum[i] = cosine * kicked - sine * scores[i]
                scores[i] = cosine * scores[i] + sine * kicked
            for i in range(dim):
                z[i] = means[i] + sds[i] * scores[i]
            if not self.evaluate(&self.proposal):
                if self.rejected and steps >= FINE_STEPS:
                    self.met_edge = simd.dot(momentum, momentum, stride) < STABLE_MOMENTUM * dim
                return -INFINITY
            grad, kick = self.proposal.grad, angle  # the half kicks of two steps together
        for i in range(dim):
            momentum[i] += 0.5 * angle * (sds[i] * grad[i] + scores[i])
        return self.proposal.value - 0.5 * simd.dot(momentum, momentum, stride) - start_log_weight

    cdef void learn(self, Py_ssize_t iteration) noexcept nogil:
        cdef Py_ssize_t i, count = iteration - SETTLING_ITERATIONS
        cdef Sums* sums = <Sums*>&self.sums[0, 0]
        cdef double z, g
        if not self.refits:
            return
        if count <= 0:
            memset(sums, 0, self.dim * sizeof(Sums))
            return
        for i in range(self.dim):
            z, g = self.current.z[i], self.current.grad[i]
            sums[i] = Sums(sums[i].z + z, sums[i].z_squared + z * z, sums[i].g + g, sums[i].g_squared + g * g)
        if count % DRAWS_PER_REFIT == 0 and self.step_size >= NEARLY_GAUSSIAN_STEP:
            self.refit(sums, count + PRIOR_DRAWS)

    cdef void refit(self, const Sums* sums, double count) noexcept nogil:
        """For a Gaussian, g = (mean - z) / sd^2. So the draws' own noise cancels from sd(z) / sd(g) and z + sd^2 g."""
        cdef Py_ssize_t i
        cdef double z, g, variance
        for i in range(self.dim):
            z, g = sums[i].z / count, sums[i].g / count
            variance = sqrt((sums[i].z_squared + PRIOR_DRAWS - count * z * z)
                            / (sums[i].g_squared + PRIOR_DRAWS - count * g * g))
            variance = min(max(1 / MOST_VARIANCE_RATIO, variance), MOST_VARIANCE_RATIO)
            self.means[i], self.sds[i] = min(max(-MOST_SHIFT, z + variance * g), MOST_SHIFT), sqrt(variance)
