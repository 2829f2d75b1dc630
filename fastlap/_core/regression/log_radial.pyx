"""A target in coordinates that straighten a cone from the origin. regression/model/log_radial.py chooses them."""

from libc.math cimport cosh, isfinite, log, sinh, tanh
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport aligned_copy, padded, simd
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target

import numpy as np


cdef class LogRadialTarget(Target):
    """The inner target at axes @ x, where x_0 = sinh(v_0) and x_j = v_j cosh(v_0)^powers_j, with the Jacobian.

    Any further coordinates pass through.
    """

    cdef Target inner
    cdef const double[::1] axes, powers
    cdef Py_ssize_t size
    cdef double total_power  # of cosh(v_0) in the Jacobian

    def __init__(self, Target inner not None, axes, powers):
        self.size = len(powers)
        if np.shape(axes) != (self.size, self.size) or not 0 < self.size <= inner.dim:
            raise ValueError(f"Axes of shape {np.shape(axes)} do not fit {self.size} of {inner.dim} coordinates.")
        self.inner = inner
        self.dim = inner.dim
        self.order = min(inner.order, 1)
        self.axes = aligned_copy(axes)
        self.powers = powers
        self.total_power = 1 + np.sum(powers[1:])
        self.work_size = 4 * padded(self.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t j, size = self.size
        cdef double* widths = work
        cdef double* x = widths + padded(self.dim)
        cdef double* point = x + padded(self.dim)
        cdef double* inner_grad = point + padded(self.dim)
        cdef double length = cosh(v[0]), log_length = log(length)
        cdef double widening = self.total_power  # the derivative in log_length, through the Jacobian and the widths
        for j in range(size):
            widths[j] = self.powers[j] * log_length
        simd.exp(widths, size, widths)
        for j in range(size):
            x[j] = v[j] * widths[j]
        x[0] = sinh(v[0])
        memcpy(point, v, self.dim * sizeof(double))
        simd.dot_rows(&self.axes[0], size, size, size, x, point)
        cdef Status status = self.inner.evaluate(point, value, inner_grad if grad else NULL, NULL,
                                                 inner_grad + padded(self.dim))
        if status != OK:
            return status
        value[0] += self.total_power * log_length
        if grad:
            memcpy(grad, inner_grad, self.dim * sizeof(double))
            simd.combine_rows(&self.axes[0], size, size, size, inner_grad, point)  # now the gradient in x
            for j in range(1, size):
                grad[j] = point[j] * widths[j]
                widening += self.powers[j] * point[j] * x[j]
            grad[0] = point[0] * length + widening * tanh(v[0])
        return OK if isfinite(value[0]) else REJECTED

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
