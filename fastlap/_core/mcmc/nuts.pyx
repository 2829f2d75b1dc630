"""The multinomial no-U-turn sampler (Hoffman and Gelman 2014, Betancourt 2017), with Stan's three checks at each merge.

The trajectory doubles, forwards or backwards at random, until it turns back on itself or diverges. Each of its points
has the weight exp(-energy), and the draw is chosen among them as they are made. The metric is the Chain's whitening.

Where a posterior is much stiffer in some places than in others, no one step size suits it. A step may then be cut into
2, 4, 8... equal parts, the fewest that conserve the energy well. The trajectory ends at a step whose reverse would take
fewer parts, so that it could have been built from any of its points, and the chain stays exact.
"""

from libc.math cimport INFINITY, exp, fabs
from libc.string cimport memcpy

from fastlap._core.mcmc.chain cimport DIVERGENCE, Chain, State
from fastlap._core.simd.simd cimport aligned_copy, padded, simd

import numpy as np

cdef enum:
    # The most doublings, for 1023 steps, as in Stan.
    MAX_DEPTH = 10
    # Leaving the support within this many steps, the first two doublings, counts against the step size. Later it
    # is put down to the edge, which no step size avoids. Adaptation would otherwise shrink the step without end.
    EARLY_STEPS = 3
    NO_SUBTREE = -1

# The mean acceptance probability that adaptation aims at, as in Stan.
cdef double TARGET_ACCEPTANCE = 0.8
# Weights are relative to the start's, and are cut here so that their sum is finite. Under the posterior a point
# outweighs the start by so much with a chance of under e^-600, so the cut bears only on a chain on its way there.
cdef double MOST_LOG_WEIGHT = 690
# A step is divided if it changes the energy by more than this. On two hierarchies, a half and three both mixed worse.
cdef double MOST_STEP_ERROR = 1


# A stretch of the trajectory, in the order in which it was built: the momenta at its ends, and their sum over it.
ctypedef struct Span:
    double* first
    double* last
    double* total


cdef class NoUTurn(Chain):
    cdef State[2] ends  # of the trajectory: the backward one and the forward one
    cdef double* end_momenta[2]
    cdef Span[MAX_DEPTH + 1] spans  # a stack: the trajectory so far, then the finished parts of the new subtree
    cdef public int max_depth  # warm-up may lower it for a while
    cdef public int max_halvings  # of one step; with none, this is the usual sampler
    cdef State spare  # for a step that may be tried again, or in reverse
    cdef double* spare_momentum
    cdef double[::1] buffers  # owns the vectors above
    cdef double start_energy
    cdef double leaf_acceptance  # the sum of min(1, weight) over this move's steps
    cdef long long leaves  # the number of those steps

    def __cinit__(self, target, *_):
        self.order = 1
        self.step_size = target.dim ** -0.25  # so the variance of the energy error does not grow with the dimension
        self.max_step_size = INFINITY
        self.max_depth = MAX_DEPTH
        self.target_acceptance = TARGET_ACCEPTANCE
        cdef Py_ssize_t k, stride = padded(target.dim)
        self.buffers = aligned_copy(np.zeros((12 + 3 * (MAX_DEPTH + 1)) * stride))
        cdef double* row = &self.buffers[0]
        for k in range(2):
            self.ends[k] = State(0, row, row + stride, row + 2 * stride)
            self.end_momenta[k] = row + 3 * stride
            row += 4 * stride
        self.spare = State(0, row, row + stride, row + 2 * stride)
        self.spare_momentum = row + 3 * stride
        row += 4 * stride
        for k in range(MAX_DEPTH + 1):
            self.spans[k] = Span(row, row + stride, row + 2 * stride)
            row += 3 * stride

    cdef void copy_state(self, State* source, State* out) noexcept nogil:
        out.value = source.value
        memcpy(out.z, source.z, 3 * self.stride * sizeof(double))  # z, v and grad are adjacent

    cdef void start_span(self, Span* span, const double* momentum) noexcept nogil:
        memcpy(span.first, momentum, self.stride * sizeof(double))
        memcpy(span.last, momentum, self.stride * sizeof(double))
        memcpy(span.total, momentum, self.stride * sizeof(double))

    cdef bint no_u_turn(self, const double* start, const double* end, const double* part,
                        const double* rest) noexcept nogil:
        """Whether the momenta at both ends still point along the sum of momenta between them, part + rest."""
        return (simd.dot(start, part, self.stride) + simd.dot(start, rest, self.stride) > 0
                and simd.dot(end, part, self.stride) + simd.dot(end, rest, self.stride) > 0)

    cdef bint merge(self, Span* old, Span* new, bint single_points) noexcept nogil:
        """Extend `old` by `new`. False on a U-turn over both, or over one and the other's nearest point.

        For two `single_points`, the three checks are the same.
        """
        cdef bint goes_on = self.no_u_turn(old.first, new.last, old.total, new.total)
        if goes_on and not single_points:
            goes_on = (self.no_u_turn(old.first, new.first, old.total, new.first)
                       and self.no_u_turn(old.last, new.last, new.total, old.last))
        simd.add_scaled(old.total, 1, new.total, self.stride, old.total)
        old.last, new.last = new.last, old.last  # a swap, so that each span keeps three vectors of its own
        return goes_on

    cdef double leapfrog(self, State* end, double* momentum, double step) noexcept nogil:
        """Move this end on by one step. Returns its log weight, which is the starting energy less its own."""
        simd.add_scaled(momentum, 0.5 * step, end.grad, self.stride, momentum)
        simd.add_scaled(end.z, step, momentum, self.stride, end.z)
        if not self.evaluate(end):
            return -INFINITY
        simd.add_scaled(momentum, 0.5 * step, end.grad, self.stride, momentum)
        return self.log_weight(end, momentum)

    cdef double log_weight(self, State* state, const double* momentum) noexcept nogil:
        return self.start_energy + state.value - 0.5 * simd.dot(momentum, momentum, self.stride)

    cdef double try_step(self, State* start, double* momentum, double step, int halvings) noexcept nogil:
        """Take a step in 2^halvings parts, into the spare state. Returns the log weight there."""
        cdef double log_weight = -INFINITY
        cdef int parts = 1 << halvings
        self.copy_state(start, &self.spare)
        memcpy(self.spare_momentum, momentum, self.stride * sizeof(double))
        for _ in range(parts):
            log_weight = self.leapfrog(&self.spare, self.spare_momentum, step / parts)
            if log_weight == -INFINITY:
                break
        return log_weight

    cdef bint is_final(self, double before, double after) noexcept nogil:
        """Whether a step between these log weights is not divided further. No division helps one out of the support."""
        return fabs(after - before) < MOST_STEP_ERROR or self.rejected or self.stopped

    cdef double divided_step(self, int forward, double step, int* halvings) noexcept nogil:
        """Move an end on by one step in as few parts as will do, and count the `halvings`. Returns its log weight."""
        cdef double before = self.log_weight(&self.ends[forward], self.end_momenta[forward])
        cdef double after = self.try_step(&self.ends[forward], self.end_momenta[forward], step, 0)
        halvings[0] = 0
        while halvings[0] < self.max_halvings and not self.is_final(before, after):
            halvings[0] += 1
            after = self.try_step(&self.ends[forward], self.end_momenta[forward], step, halvings[0])
        self.ends[forward], self.spare = self.spare, self.ends[forward]
        self.end_momenta[forward], self.spare_momentum = self.spare_momentum, self.end_momenta[forward]
        return after

    cdef bint is_reversible(self, int forward, double step, int halvings, double log_weight) noexcept nogil:
        """Whether the way back from the step just taken needs as many halvings as it did."""
        cdef int fewer
        for fewer in range(halvings):
            if self.is_final(log_weight, self.try_step(&self.ends[forward], self.end_momenta[forward], -step, fewer)):
                return False
        return True

    cdef double build_subtree(self, int depth, int forward) noexcept nogil:
        """Take 2^depth steps into spans[1], and leave a draw from them, in proportion to weight, in self.proposal.

        Returns their total weight, or NO_SUBTREE if they diverge or hold a U-turn.
        """
        cdef double step = self.step_size if forward else -self.step_size
        cdef double log_weight, weight, total = 0
        cdef int leaf, finished, top = 0, halvings = 0
        for leaf in range(1, (1 << depth) + 1):
            if self.max_halvings:
                log_weight = self.divided_step(forward, step, &halvings)
            else:
                log_weight = self.leapfrog(&self.ends[forward], self.end_momenta[forward], step)
            self.leaves += 1
            if not log_weight > -DIVERGENCE:
                self.count_failure()
                if self.rejected and self.leaves > EARLY_STEPS:
                    self.leaves -= 1
                return NO_SUBTREE
            if halvings and not self.is_reversible(forward, step, halvings, log_weight):
                return NO_SUBTREE
            weight = exp(min(log_weight, MOST_LOG_WEIGHT))
            if not halvings:  # a step that had to be divided counts as rejected, so that adaptation keeps those few
                self.leaf_acceptance += min(weight, 1)
            total += weight
            if self.uniform() * total < weight:
                self.copy_state(&self.ends[forward], &self.proposal)

            top += 1
            self.start_span(&self.spans[top], self.end_momenta[forward])
            finished = leaf
            while finished % 2 == 0:  # each trailing zero of the count completes a subtree
                if not self.merge(&self.spans[top - 1], &self.spans[top], finished == leaf):
                    return NO_SUBTREE
                top -= 1
                finished //= 2
        return total

    cdef double move(self) noexcept nogil:
        cdef Span* trajectory = &self.spans[0]
        cdef double new, total = 1
        cdef int depth, forward, last_forward = 1
        self.draw_momentum()
        self.start_energy = 0.5 * simd.dot(self.momentum, self.momentum, self.stride) - self.current.value
        self.leaves, self.leaf_acceptance = 0, 0
        self.start_span(trajectory, self.momentum)
        for forward in range(2):
            self.copy_state(&self.current, &self.ends[forward])
            memcpy(self.end_momenta[forward], self.momentum, self.stride * sizeof(double))

        for depth in range(min(max(self.max_depth, 1), MAX_DEPTH)):
            forward = self.uniform() < 0.5
            if forward != last_forward:
                trajectory.first, trajectory.last = trajectory.last, trajectory.first  # `last` is the end that grows
                last_forward = forward
            new = self.build_subtree(depth, forward)
            if new == NO_SUBTREE:
                break
            # Favouring the new half moves further, and leaves the target unchanged.
            if self.uniform() * total < new:
                self.current, self.proposal = self.proposal, self.current
            total += new
            if not self.merge(trajectory, &self.spans[1], depth == 0):
                break
        return self.leaf_acceptance / self.leaves
