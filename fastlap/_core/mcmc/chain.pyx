"""What every Markov chain shares: whitened coordinates, the Metropolis test and step-size adaptation.

A chain moves z, where v = centre + factor z, so that a posterior close to N(centre, factor factor') looks
standard normal to it. It owns its random stream and its memory, and so can run on any thread.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, exp, isfinite, log, pow, sqrt
from libc.string cimport memcpy

from fastlap._core.mcmc.roots cimport Root, TriangularRoot
from fastlap._core.simd.simd cimport aligned_copy, aligned_empty, padded, simd
from fastlap._core.targets.target cimport FAILED, OK, Status
from fastlap._core.util.vectors cimport add_scaled

import numpy as np

# Normals are made in batches of about this many, so that a chain of few dimensions still fills the SIMD lanes.
cdef Py_ssize_t NOISE_BATCH = 256
# The sd of an independence proposal, in whitened units. Wider reaches the tails sooner, and is accepted less often.
cdef double INDEPENDENCE_SD = 1.3

# Dual averaging's gamma is four times the usual value, since whitening puts the first step size near the right one.
cdef double SHRINKAGE = 0.2
# Its t0, which damps the first iterations, as in Hoffman and Gelman.
cdef double ITERATION_OFFSET = 10
# Its kappa, by which the average forgets early step sizes, as in Hoffman and Gelman.
cdef double FORGETTING = 0.75
# Where every move is accepted, or none is, these keep the step size finite and positive. They are not critical.
cdef double MAX_LOG_STEP = 50
cdef double MIN_LOG_STEP = -200

TRACE_COLUMNS = 4  # the log density, the acceptance probability, the evaluations and the divergences


# The state of the step size's adaptation (Hoffman and Gelman 2014, section 3.2).
ctypedef struct DualAveraging:
    double anchor  # the first log step size, towards which the later ones are shrunk
    double ceiling  # the greatest log step size allowed
    double shortfall  # the mean amount by which the acceptance probability has been below its target
    double average  # of the log step sizes so far; it is the one that is kept


cdef inline double next_step_size(DualAveraging* state, Py_ssize_t iteration, double shortfall) noexcept nogil:
    """Take in one iteration's target acceptance less its acceptance probability."""
    state.shortfall += (shortfall - state.shortfall) / (iteration + ITERATION_OFFSET)
    cdef double log_step = min(state.anchor - sqrt(iteration) * state.shortfall / SHRINKAGE, state.ceiling)
    state.average += pow(iteration, -FORGETTING) * (log_step - state.average)
    return exp(max(log_step, MIN_LOG_STEP))


cdef class Chain:
    """The base of the samplers. chain.pxd describes its fields, and the methods that a sampler defines."""

    def __init__(self, Target target not None, centre, factor, bit_generator):
        """`factor` is a Root or a lower triangular matrix. Call move_to() before run()."""
        if target.order < self.order:
            raise ValueError(f"{type(self).__name__} needs a gradient, which this target does not have.")
        self.factor = factor if isinstance(factor, Root) else TriangularRoot(factor)
        if np.shape(centre) != (target.dim,) or self.factor.dim != target.dim:
            raise ValueError(f"centre and factor must both be of dimension {target.dim}.")
        cdef Py_ssize_t stride = padded(target.dim)
        self.target = target
        self.dim, self.stride = target.dim, stride
        self.work = aligned_empty(target.work_size)
        self.centre = centre

        self.bit_generator = bit_generator
        self.rng = <bitgen_t*>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
        cdef Py_ssize_t batch = NOISE_BATCH + 2 * stride
        self.noise = aligned_empty(batch)[:batch]
        self.noise_used = batch

        self.memory = aligned_copy(np.zeros(9 * stride))
        cdef double* row = &self.memory[0]
        self.current = State(0, row, row + stride, row + 2 * stride)
        self.proposal = State(0, row + 3 * stride, row + 4 * stride, row + 5 * stride)
        self.momentum = row + 6 * stride
        self.target_grad = row + 7 * stride
        self.root_work = row + 8 * stride

    def move_to(self, const double[::1] z):
        """Go to this whitened position and return the target's value there, or minus infinity if it is rejected."""
        if z.shape[0] != self.dim:
            raise ValueError(f"z must have {self.dim} coordinates, not {z.shape[0]}.")
        memcpy(self.current.z, &z[0], self.dim * sizeof(double))
        finite = self.evaluate(&self.current)
        if self.failed:
            self.target.raise_failure()
        return self.current.value if finite else -INFINITY

    def stop(self):
        """End run() at its next evaluation, from any thread and for good."""
        self.stopped = True

    cdef void draw_momentum(self) noexcept nogil:
        cdef Py_ssize_t i, size = self.noise.shape[0]
        cdef double* noise = &self.noise[0]
        if self.noise_used + self.dim > size:
            for i in range(size):
                noise[i] = self.uniform()
            simd.normals(noise, size)
            self.noise_used = 0
        memcpy(self.momentum, noise + self.noise_used, self.dim * sizeof(double))
        self.noise_used += self.dim

    cdef bint evaluate(self, State* state) noexcept nogil:
        self.factor.times(state.z, state.v, self.root_work)
        add_scaled(state.v, 1, &self.centre[0], self.dim, state.v)

        self.evaluations += 1
        cdef double* target_grad = self.target_grad if self.order else NULL
        cdef Status status = self.target.evaluate(state.v, &state.value, target_grad, NULL, &self.work[0])
        self.rejected = status != OK
        if status == FAILED:
            self.failed = self.stopped = True
        if status != OK or self.stopped:
            return False
        if self.order:
            self.factor.transposed_times(target_grad, state.grad, self.root_work)
            return isfinite(simd.dot(state.grad, state.grad, self.stride))
        return True

    cdef double propose(self) noexcept nogil:
        return -INFINITY

    cdef void learn(self, Py_ssize_t iteration) noexcept nogil:
        pass

    cdef void count_failure(self) noexcept nogil:
        if self.rejected:
            self.undefined += 1
        elif self.order > 0:  # a random walk has no trajectory that could diverge
            self.divergences += 1

    cdef double move(self) noexcept nogil:
        cdef double log_ratio = self.propose()
        cdef double acceptance = 0
        if log_ratio > -DIVERGENCE:
            acceptance = exp(min(log_ratio, 0))
        else:
            self.count_failure()
        if self.uniform() < acceptance:
            self.current, self.proposal = self.proposal, self.current
        return acceptance

    cdef void jump_between_modes(self) noexcept nogil:
        cdef double source = self.uniform()
        cdef double destination = self.uniform()
        self.metropolis_test(self.jumps.propose(self.current.z, source, destination, self.proposal.z))

    cdef void independence_move(self) noexcept nogil:
        """Propose fresh values of the last coordinates, from a normal wider than theirs. This crosses valleys."""
        cdef Py_ssize_t i
        cdef double log_proposal_ratio = 0
        self.draw_momentum()
        memcpy(self.proposal.z, self.current.z, self.dim * sizeof(double))
        for i in range(max(self.dim - self.independent_coordinates, 0), self.dim):
            self.proposal.z[i] = INDEPENDENCE_SD * self.momentum[i]
            log_proposal_ratio += (self.momentum[i] ** 2 - (self.current.z[i] / INDEPENDENCE_SD) ** 2) / 2
        self.metropolis_test(log_proposal_ratio)

    cdef void metropolis_test(self, double log_proposal_ratio) noexcept nogil:
        """Accept or reject self.proposal.z, given log q(current | proposal) - log q(proposal | current)."""
        if not self.evaluate(&self.proposal):
            return
        if log(self.uniform()) < log_proposal_ratio + self.proposal.value - self.current.value:
            self.current, self.proposal = self.proposal, self.current

    cdef double transition(self) noexcept nogil:
        cdef double acceptance = self.move()
        if self.jumps is not None and not self.stopped:
            self.jump_between_modes()
        if self.independent_coordinates and not self.stopped:
            self.independence_move()
        self.acceptance_sum += acceptance
        self.transitions += 1
        return acceptance

    def run(self, double[:, ::1] draws, Py_ssize_t thin=1, bint adapt=False, double[:, ::1] trace=None):
        """Fill `draws` with every thin-th position. `adapt` tunes the step size by dual averaging.

        If there is a `trace`, each row gets the target's value at that draw, the acceptance probability of the last
        move, and the evaluations and divergences since the draw before.
        """
        if draws.shape[1] != self.dim:
            raise ValueError(f"draws must have {self.dim} columns, not {draws.shape[1]}.")
        cdef bint traced = trace is not None
        if traced and (trace.shape[0], trace.shape[1]) != (draws.shape[0], TRACE_COLUMNS):
            raise ValueError(f"trace must have the shape ({draws.shape[0]}, {TRACE_COLUMNS}).")

        cdef double log_step = log(self.step_size)
        cdef DualAveraging adaptation = DualAveraging(
            anchor=log_step, ceiling=min(log(self.max_step_size), MAX_LOG_STEP), shortfall=0, average=log_step
        )
        cdef long long past_evaluations = self.evaluations, past_divergences = self.divergences
        cdef Py_ssize_t row, iteration = 0
        cdef double acceptance, shortfall
        with nogil:
            while iteration < draws.shape[0] * thin and not self.stopped:
                acceptance = self.transition()
                iteration += 1
                if iteration % thin == 0:
                    row = iteration // thin - 1
                    memcpy(&draws[row, 0], self.current.v, self.dim * sizeof(double))
                    if traced:
                        trace[row, 0] = self.current.value
                        trace[row, 1] = acceptance
                        trace[row, 2] = self.evaluations - past_evaluations
                        trace[row, 3] = self.divergences - past_divergences
                        past_evaluations, past_divergences = self.evaluations, self.divergences
                if adapt:
                    shortfall = 0 if self.met_edge else self.target_acceptance - acceptance
                    self.step_size = next_step_size(&adaptation, iteration, shortfall)
                    self.learn(iteration)
        if adapt:
            self.step_size = exp(max(adaptation.average, MIN_LOG_STEP))
        if self.failed:
            self.target.raise_failure()
