"""What every Markov chain shares: whitened coordinates, the Metropolis test and step-size adaptation.

A chain moves z, where v = centre + factor z, so that a posterior close to N(centre, factor factor') looks
standard normal to it. It owns its random stream and its memory, and so can run on any thread.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, exp, isfinite, log, pow, sqrt
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport aligned_copy, aligned_empty, padded, simd
from fastlap._core.targets.target cimport FAILED, OK, Status

import numpy as np

# Products with the triangular factor go in strips this wide, and skip most of its zeros.
cdef Py_ssize_t STRIP = 32
# Normals are made about this many at a time.
cdef Py_ssize_t NOISE = 256
# Four times the usual value, since whitening puts the first step size near the right one.
cdef double SHRINKAGE = 0.2
cdef double REDRAWN_SD = 1.3
TRACE_COLUMNS = 4  # in a row of a trace


cdef class Chain:
    def __init__(self, Target target not None, centre, factor, bit_generator):
        """`factor` is lower triangular. Call move_to() before run()."""
        if target.order < self.order:
            raise ValueError(f"{type(self).__name__} needs a gradient, which this target does not have.")
        if np.shape(centre) != (target.dim,) or np.shape(factor) != (target.dim, target.dim):
            raise ValueError(f"centre and factor must both be of dimension {target.dim}.")
        self.target, self.dim, self.stride = target, target.dim, padded(target.dim)
        rows = np.zeros((self.dim, self.stride))
        rows[:, :self.dim] = factor
        self.centre, self.factor = centre, aligned_copy(rows)
        self.bit_generator = bit_generator
        self.rng = <bitgen_t*>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
        self.work, self.memory = aligned_empty(target.work_size), aligned_copy(np.zeros(8 * self.stride))
        self.noise = aligned_empty(NOISE + 2 * self.stride)[:NOISE + 2 * self.stride]
        self.noise_used = self.noise.shape[0]
        cdef double* row = &self.memory[0]
        cdef Py_ssize_t stride = self.stride
        self.current = State(0, row, row + stride, row + 2 * stride)
        self.proposal = State(0, row + 3 * stride, row + 4 * stride, row + 5 * stride)
        self.momentum, self.raw_grad = row + 6 * stride, row + 7 * stride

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
                noise[i] = self.rng.next_double(self.rng.state)
            simd.normals(noise, size)
            self.noise_used = 0
        memcpy(self.momentum, noise + self.noise_used, self.dim * sizeof(double))
        self.noise_used += self.dim

    cdef bint evaluate(self, State* state) noexcept nogil:
        cdef Py_ssize_t i, strip, first, size, dim = self.dim, stride = self.stride, strips = (dim - 1) // STRIP + 1
        cdef const double* factor = &self.factor[0]
        cdef const double* centre = &self.centre[0]
        for strip in range(strips):
            first = strip * STRIP
            size = min(STRIP, dim - first)
            simd.dot_rows(factor + first * stride, stride, size, padded(first + size), state.z, state.v + first)
        for i in range(dim):
            state.v[i] += centre[i]

        self.evaluations += 1
        cdef Status status = self.target.evaluate(state.v, &state.value, self.raw_grad if self.order else NULL, NULL,
                                                  &self.work[0])
        self.rejected = status != OK
        if status == FAILED:
            self.failed = self.stopped = True
        if status != OK or self.stopped:
            return False
        if self.order:
            for strip in range(strips):
                first = strip * STRIP
                simd.combine_rows(factor + first * stride + first, stride, dim - first, min(STRIP, stride - first),
                                  self.raw_grad + first, state.grad + first)
            return isfinite(simd.dot(state.grad, state.grad, stride))
        return True

    cdef double propose(self) noexcept nogil:
        return -INFINITY

    cdef void count_failure(self) noexcept nogil:
        self.undefined += self.rejected
        if self.order > 0 and not self.rejected:
            self.divergences += 1

    cdef double move(self) noexcept nogil:
        cdef double log_ratio = self.propose(), acceptance = 0
        if log_ratio > -DIVERGENCE:
            acceptance = exp(min(log_ratio, 0))
        else:
            self.count_failure()
        if self.rng.next_double(self.rng.state) < acceptance:
            self.current, self.proposal = self.proposal, self.current
        return acceptance

    cdef void jump(self) noexcept nogil:
        cdef double source = self.rng.next_double(self.rng.state), destination = self.rng.next_double(self.rng.state)
        self.consider(self.jumps.propose(self.current.z, source, destination, self.proposal.z))

    cdef void redraw(self) noexcept nogil:
        """An independence move of the last coordinates, from a normal wider than theirs. It crosses valleys."""
        cdef Py_ssize_t i
        cdef double log_ratio = 0
        self.draw_momentum()
        memcpy(self.proposal.z, self.current.z, self.dim * sizeof(double))
        for i in range(max(self.dim - self.independent_coordinates, 0), self.dim):
            self.proposal.z[i] = REDRAWN_SD * self.momentum[i]
            log_ratio += (self.momentum[i] ** 2 - (self.current.z[i] / REDRAWN_SD) ** 2) / 2
        self.consider(log_ratio)

    cdef void consider(self, double log_ratio) noexcept nogil:
        """The Metropolis test of self.proposal.z, given the log ratio of the proposal's densities."""
        if not self.evaluate(&self.proposal):
            return
        if log(self.rng.next_double(self.rng.state)) < log_ratio + self.proposal.value - self.current.value:
            self.current, self.proposal = self.proposal, self.current

    def run(self, double[:, ::1] draws, Py_ssize_t thin=1, bint adapt=False, double[:, ::1] trace=None):
        """Fill `draws` with every thin-th position. Any `trace` gets the target's value there, the last move's
        acceptance, and the evaluations and divergences since the draw before.

        `adapt` tunes the step size by dual averaging (Hoffman and Gelman 2014, section 3.2).
        """
        cdef Py_ssize_t count = 0, size = self.dim * sizeof(double)
        cdef double acceptance, shortfall = 0, anchor = log(self.step_size), average = anchor, log_step
        if draws.shape[1] != self.dim:
            raise ValueError(f"draws must have {self.dim} columns, not {draws.shape[1]}.")
        cdef bint traced = trace is not None
        if traced and (trace.shape[0], trace.shape[1]) != (draws.shape[0], TRACE_COLUMNS):
            raise ValueError(f"trace must have the shape ({draws.shape[0]}, {TRACE_COLUMNS}).")
        cdef long long evaluations = self.evaluations, divergences = self.divergences
        cdef double* row
        with nogil:
            while count < draws.shape[0] * thin and not self.stopped:
                acceptance = self.move()
                if self.jumps is not None and not self.stopped:
                    self.jump()
                if self.independent_coordinates and not self.stopped:
                    self.redraw()
                self.acceptance_sum += acceptance
                self.transitions += 1
                count += 1
                if count % thin == 0:
                    memcpy(&draws[count // thin - 1, 0], self.current.v, size)
                    if traced:
                        row = &trace[count // thin - 1, 0]
                        row[0], row[1] = self.current.value, acceptance
                        row[2], row[3] = self.evaluations - evaluations, self.divergences - divergences
                        evaluations, divergences = self.evaluations, self.divergences
                if adapt:
                    acceptance = self.target_acceptance if self.blameless else acceptance
                    shortfall += (self.target_acceptance - acceptance - shortfall) / (count + 10)
                    log_step = min(anchor - sqrt(count) * shortfall / SHRINKAGE, log(self.max_step_size), 50)
                    average += pow(count, -0.75) * (log_step - average)
                    self.step_size = exp(max(log_step, -200))
        if adapt:
            self.step_size = exp(max(average, -200))
        if self.failed:
            self.target.raise_failure()
