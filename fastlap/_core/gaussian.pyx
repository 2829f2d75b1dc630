"""The Gaussian prior."""

from fastlap._core.simd cimport padded, simd
from fastlap._core.target cimport Prior

import numpy as np


cdef class GaussianPrior(Prior):
    """-|R (v - mean)|^2 / 2, where R stacks diag(scales) D^order on `rows`, and D takes differences.

    A stiff penalty leaves v' R'R v to cancellation, whereas R v stays accurate. It is also O(dim).
    """

    cdef const double[::1] mean, scales
    cdef const double[:, ::1] rows, precision
    cdef int order

    def __init__(self, mean, scales, int order, rows, precision):
        self.mean, self.scales, self.order, self.rows, self.precision = mean, scales, order, rows, precision
        self.dim = len(mean)
        shapes = np.shape(scales), np.shape(rows)[1], np.shape(precision)
        if shapes != ((self.dim - order,), self.dim, (self.dim, self.dim)):
            raise ValueError(f"The parts of a Gaussian prior on {self.dim} coordinates do not fit: {shapes}.")
        self.work_size = 2 * padded(self.dim + 1) + len(rows)

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, dim = self.dim, count = self.rows.shape[0], size = dim
        cdef double* current = work
        cdef double* other = work + padded(dim + 1)
        cdef double* projections = other + padded(dim + 1)
        cdef const double* mean = &self.mean[0]
        cdef const double* scales = &self.scales[0]

        for i in range(dim):
            current[i] = v[i] - mean[i]
        if count:
            simd.dot_rows(&self.rows[0, 0], dim, count, dim, current, projections)
            value[0] -= 0.5 * simd.dot(projections, projections, count)
            if grad:
                simd.combine_rows(&self.rows[0, 0], dim, count, dim, projections, other)
                for i in range(dim):
                    grad[i] -= other[i]

        while size > dim - self.order:
            size -= 1
            for i in range(size):
                other[i] = current[i + 1] - current[i]
            current, other = other, current
        for i in range(size):
            other[i] = scales[i] * scales[i] * current[i]
        value[0] -= 0.5 * simd.dot(current, other, size)
        if grad == NULL:
            return

        while size < dim:  # other = D' other
            current[0], current[size] = -other[0], other[size - 1]
            for i in range(1, size):
                current[i] = other[i - 1] - other[i]
            current, other = other, current
            size += 1
        for i in range(dim):
            grad[i] -= other[i]

        cdef const double* precision = &self.precision[0, 0]
        if hess:
            for i in range(dim * dim):
                hess[i] -= precision[i]
