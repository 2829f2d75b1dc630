"""Runs a list of operations forwards and backwards. assembler.pyx makes the list."""

from cpython.mem cimport PyMem_Free
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport LANES, aligned_empty, padded
from fastlap._core.tape.operation cimport Call, Operation

import numpy as np


cdef inline const double* numbers_at(const Place* place, const double* values) noexcept nogil:
    return place.constants if place.constants else values + place.address


cdef inline void fill_padding(double* values, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Vector kernels compute on the padding too. Whatever was left there might be subnormal, and so slow."""
    cdef Py_ssize_t k
    if first < end:
        for k in range(<int>LANES):  # a fixed count is faster, and what it overruns is not yet computed
            values[first + k] = 1


cdef class Program:
    def __dealloc__(self):
        PyMem_Free(self.instructions)

    cdef bint forward(self, const double* x, double* y, bint differentiate, double* work) noexcept nogil:
        cdef double* values = work + self.literals.shape[0]
        cdef double* scratch = work + 2 * self.value_count
        cdef const Instruction* instruction
        cdef Call call
        cdef Py_ssize_t i, k
        memcpy(work, &self.literals[0], self.literals.shape[0] * sizeof(double))
        memcpy(values, x, self.input_size * sizeof(double))
        fill_padding(values, self.input_size, padded(self.input_size))
        call.differentiate = differentiate
        for i in range(self.count):
            instruction = self.instructions + i
            for k in range(instruction.input_count):
                call.x[k] = numbers_at(&instruction.inputs[k], values)
            call.y, call.scratch = values + instruction.output, scratch + instruction.scratch
            if not (<Operation>instruction.operation).forward(&call):
                return False
            fill_padding(values, instruction.padding, instruction.end)
        memcpy(y, numbers_at(&self.output, values), self.output_size * sizeof(double))
        return True

    cdef void backward(self, const double* dy, double* dx, double* work) noexcept nogil:
        cdef double* values = work + self.literals.shape[0]
        cdef double* adjoints = values + self.value_count
        cdef double* scratch = work + 2 * self.value_count
        cdef const Instruction* instruction
        cdef Call call
        cdef Py_ssize_t i, k
        cdef bint varies
        memset(work + self.value_count, 0, self.value_count * sizeof(double))
        if not self.output.constants:
            memcpy(adjoints + self.output.address, dy, self.output_size * sizeof(double))
        for i in range(self.count - 1, -1, -1):
            instruction, varies = self.instructions + i, False
            for k in range(instruction.input_count):
                call.x[k] = numbers_at(&instruction.inputs[k], values)
                call.dx[k] = NULL if instruction.inputs[k].constants else adjoints + instruction.inputs[k].address
                varies |= call.dx[k] != NULL
            if not varies:  # an operation may count on at least one adjoint
                continue
            call.y, call.dy = values + instruction.output, adjoints + instruction.output
            call.scratch = scratch + instruction.scratch
            (<Operation>instruction.operation).backward(&call)
        memcpy(dx, adjoints, self.input_size * sizeof(double))

    def __call__(self, const double[::1] x, const double[::1] dy=None):
        """The output at x, or None if the path does not hold there. With `dy`, the pair of that and dy' Jacobian."""
        if x.shape[0] != self.input_size or (dy is not None and dy.shape[0] != self.output_size):
            raise ValueError(f"This program takes {self.input_size} numbers and gives {self.output_size}.")
        output, gradient = np.empty(self.output_size), np.zeros(self.input_size)
        cdef double[::1] y = output, dx = gradient, work = aligned_empty(self.work_size)
        if not self.forward(&x[0], &y[0] if self.output_size else &work[0], dy is not None, &work[0]):
            return None
        if dy is None:
            return output
        if self.output_size:
            self.backward(&dy[0], &dx[0], &work[0])
        return output, gradient
