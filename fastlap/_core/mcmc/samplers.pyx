"""The proposals: random walk, Langevin and split Hamiltonian. All work in a Chain's whitened coordinates."""

from libc.math cimport INFINITY, M_PI_2, ceil, cos, sin
from libc.string cimport memcpy

from fastlap._core.mcmc.chain cimport Chain
from fastlap._core.simd.simd cimport simd

# On average a little over a quarter turn, since a skewed posterior is wider than its Laplace approximation.
cdef double SHORTEST_TURN = 0.8 * M_PI_2, LONGEST_TURN = 1.4 * M_PI_2
cdef double MAX_STEPS = 1024


cdef class RandomWalk(Chain):
    """z + step_size * noise."""

    def __cinit__(self, target, *_):
        # The best scale and rate for a Gaussian: 0.44 in one dimension, falling to 0.234.
        self.order, self.max_step_size = 0, INFINITY
        self.step_size, self.target_acceptance = 2.38 * target.dim ** -0.5, 0.234 + 0.206 / target.dim

    cdef double propose(self) noexcept nogil:
        self.draw_momentum()
        simd.add_scaled(self.current.z, self.step_size, self.momentum, self.stride, self.proposal.z)
        return self.proposal.value - self.current.value if self.evaluate(&self.proposal) else -INFINITY


cdef class Langevin(Chain):
    """z + step_size^2 / 2 * gradient + step_size * noise, written as the leapfrog step that it is."""

    def __cinit__(self, target, *_):
        self.order, self.max_step_size = 1, INFINITY
        self.step_size, self.target_acceptance = 1.65 * target.dim ** (-1.0 / 6), 0.574

    cdef double propose(self) noexcept nogil:
        cdef double* momentum = self.momentum
        cdef double step = self.step_size
        self.draw_momentum()
        cdef double start = self.current.value - 0.5 * simd.dot(momentum, momentum, self.stride)
        simd.add_scaled(momentum, 0.5 * step, self.current.grad, self.stride, momentum)
        simd.add_scaled(self.current.z, step, momentum, self.stride, self.proposal.z)
        if not self.evaluate(&self.proposal):
            return -INFINITY
        simd.add_scaled(momentum, 0.5 * step, self.proposal.grad, self.stride, momentum)
        return self.proposal.value - 0.5 * simd.dot(momentum, momentum, self.stride) - start


cdef class SplitHamiltonian(Chain):
    """HMC that solves the standard normal exactly, as a rotation, and takes the rest of the density as kicks.

    A quarter turn gives an independent draw from a Gaussian, for squares as for means. Its length is jittered,
    lest it resonate with a direction whose scale is off, and is cut into steps of at most step_size radians.
    """

    def __cinit__(self, target, *_):
        self.order, self.max_step_size = 1, LONGEST_TURN
        # Above the usual 0.8, which takes as many gradients per effective draw and twice as many draws to store.
        self.step_size, self.target_acceptance = 1, 0.9

    cdef double propose(self) noexcept nogil:
        cdef double turn = SHORTEST_TURN + (LONGEST_TURN - SHORTEST_TURN) * self.rng.next_double(self.rng.state)
        cdef double steps = min(ceil(turn / self.step_size), MAX_STEPS), angle = min(turn / steps, self.step_size)
        cdef double cosine = cos(angle), sine = sin(angle), kick = 0.5 * angle, kicked
        cdef double* momentum = self.momentum
        cdef double* z = self.proposal.z
        cdef double* grad = self.proposal.grad
        cdef Py_ssize_t i, stride = self.stride

        self.draw_momentum()
        cdef double start = self.current.value - 0.5 * simd.dot(momentum, momentum, stride)
        memcpy(z, self.current.z, stride * sizeof(double))
        memcpy(grad, self.current.grad, stride * sizeof(double))
        self.blameless = False
        for _ in range(<int>steps):
            for i in range(self.dim):
                kicked = momentum[i] + kick * (grad[i] + z[i])  # grad + z is the gradient of the rest
                momentum[i] = cosine * kicked - sine * z[i]
                z[i] = cosine * z[i] + sine * kicked
            if not self.evaluate(&self.proposal):
                self.blameless = self.rejected and steps >= 8 and simd.dot(momentum, momentum, stride) < 100 * self.dim
                return -INFINITY
            kick = angle  # the half kicks of two steps together
        for i in range(self.dim):
            momentum[i] += 0.5 * angle * (grad[i] + z[i])
        return self.proposal.value - 0.5 * simd.dot(momentum, momentum, stride) - start
