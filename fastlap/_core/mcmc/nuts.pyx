"""The multinomial no-U-turn sampler, with Stan's three checks at each merge. The metric is the Chain's whitening."""

from libc.math cimport INFINITY, exp, fabs, log1p
from libc.string cimport memcpy

from fastlap._core.mcmc.chain cimport DIVERGENCE, Chain, State
from fastlap._core.simd.simd cimport aligned_copy, padded, simd

import numpy as np

cdef enum:
    MAX_DEPTH = 10


# A stretch of the trajectory, in the order in which it was built: the momenta at its ends, and their sum over it.
ctypedef struct Span:
    double* first
    double* last
    double* total


cdef inline double log_sum(double a, double b) noexcept nogil:
    return max(a, b) + log1p(exp(-fabs(a - b)))


cdef class NoUTurn(Chain):
    cdef State[2] edges  # backward and forward
    cdef double* edge_momenta[2]
    cdef Span[MAX_DEPTH + 1] spans  # a stack: the trajectory so far, then the finished parts of the new subtree
    cdef double[::1] buffers
    cdef double start_energy, leaf_acceptance
    cdef long long leaves

    def __cinit__(self, target, *_):
        self.order, self.max_step_size = 1, INFINITY
        self.step_size, self.target_acceptance = target.dim ** -0.25, 0.8
        cdef Py_ssize_t k, stride = padded(target.dim)
        self.buffers = aligned_copy(np.zeros((8 + 3 * (MAX_DEPTH + 1)) * stride))
        cdef double* row = &self.buffers[0]
        for k in range(2):
            self.edges[k], self.edge_momenta[k] = State(0, row, row + stride, row + 2 * stride), row + 3 * stride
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

    cdef bint spreading(self, const double* start, const double* end, const double* part,
                        const double* rest) noexcept nogil:
        """Whether the momenta at both ends still point along the sum of momenta between them, part + rest."""
        return (simd.dot(start, part, self.stride) + simd.dot(start, rest, self.stride) > 0
                and simd.dot(end, part, self.stride) + simd.dot(end, rest, self.stride) > 0)

    cdef bint merge(self, Span* old, Span* new, bint single_points) noexcept nogil:
        """Extend `old` by `new`. False on a U-turn over both, or over one and the other's nearest point."""
        cdef bint open = self.spreading(old.first, new.last, old.total, new.total) and (
            single_points or self.spreading(old.first, new.first, old.total, new.first)
            and self.spreading(old.last, new.last, new.total, old.last)
        )
        simd.add_scaled(old.total, 1, new.total, self.stride, old.total)
        old.last, new.last = new.last, old.last
        return open

    cdef double leapfrog(self, State* edge, double* momentum, double step) noexcept nogil:
        """Move the edge on, and return the log weight of where it lands."""
        simd.add_scaled(momentum, 0.5 * step, edge.grad, self.stride, momentum)
        simd.add_scaled(edge.z, step, momentum, self.stride, edge.z)
        if not self.evaluate(edge):
            return -INFINITY
        simd.add_scaled(momentum, 0.5 * step, edge.grad, self.stride, momentum)
        return self.start_energy + edge.value - 0.5 * simd.dot(momentum, momentum, self.stride)

    cdef double build_subtree(self, int depth, int forward) noexcept nogil:
        """2^depth steps into spans[1], with a draw from them in self.proposal. Returns their log weight, or -inf."""
        cdef double log_weight, log_total = -INFINITY
        cdef int leaf, finished, top = 0
        for leaf in range(1, (1 << depth) + 1):
            log_weight = self.leapfrog(&self.edges[forward], self.edge_momenta[forward],
                                       self.step_size if forward else -self.step_size)
            self.leaves += 1
            if not log_weight > -DIVERGENCE:
                self.count_failure()
                if self.rejected and self.leaves > 3:  # the edge of the support, which no step size avoids
                    self.leaves -= 1
                return -INFINITY
            self.leaf_acceptance += exp(min(log_weight, 0))
            log_total = log_sum(log_total, log_weight)
            if self.rng.next_double(self.rng.state) < exp(log_weight - log_total):
                self.copy_state(&self.edges[forward], &self.proposal)

            top += 1
            self.start_span(&self.spans[top], self.edge_momenta[forward])
            finished = leaf
            while finished % 2 == 0:  # each trailing zero of the count completes a subtree
                if not self.merge(&self.spans[top - 1], &self.spans[top], finished == leaf):
                    return -INFINITY
                top -= 1
                finished //= 2
        return log_total

    cdef double move(self) noexcept nogil:
        cdef Span* trajectory = &self.spans[0]
        cdef double log_new, log_total = 0
        cdef int depth, forward, last_forward = 1
        self.draw_momentum()
        self.start_energy = 0.5 * simd.dot(self.momentum, self.momentum, self.stride) - self.current.value
        self.leaves, self.leaf_acceptance = 0, 0
        self.start_span(trajectory, self.momentum)
        for forward in range(2):
            self.copy_state(&self.current, &self.edges[forward])
            memcpy(self.edge_momenta[forward], self.momentum, self.stride * sizeof(double))

        for depth in range(MAX_DEPTH):
            forward = self.rng.next_double(self.rng.state) < 0.5
            if forward != last_forward:
                trajectory.first, trajectory.last, last_forward = trajectory.last, trajectory.first, forward
            log_new = self.build_subtree(depth, forward)
            if log_new == -INFINITY:
                break
            # Favouring the new half moves further, and leaves the target unchanged.
            if self.rng.next_double(self.rng.state) < exp(log_new - log_total):
                self.current, self.proposal = self.proposal, self.current
            log_total = log_sum(log_total, log_new)
            if not self.merge(trajectory, &self.spans[1], depth == 0):
                break
        return self.leaf_acceptance / self.leaves
