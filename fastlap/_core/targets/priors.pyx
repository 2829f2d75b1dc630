"""Gaussian, Student-t and gamma priors, less their constants."""

from libc.math cimport log, log1p

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.targets.target cimport Prior

import numpy as np


cdef class GaussianPrior(Prior):
    """-|R (v - mean)|^2 / 2, where R stacks diag(scales) D^order on `rows`, and D takes differences.

    A stiff penalty leaves v' R'R v to cancellation, whereas R v stays accurate. It is also O(dim). `precision` is
    R'R, which only a Hessian needs. It is None if R is diagonal.
    """

    cdef const double[::1] mean, scales
    cdef const double[:, ::1] rows, matrix
    cdef int order

    def __init__(self, mean, scales, int order, rows, precision):
        self.mean, self.scales, self.order, self.rows, self.matrix = mean, scales, order, rows, precision
        self.dim = len(mean)
        diagonal = order == 0 and not len(rows)
        shapes = np.shape(scales), np.shape(rows)[1], np.shape(precision)
        if shapes != ((self.dim - order,), self.dim, () if diagonal else (self.dim, self.dim)):
            raise ValueError(f"The parts of a Gaussian prior on {self.dim} coordinates do not fit: {shapes}.")
        self.work_size = 2 * padded(self.dim + 1) + len(rows)

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, dim = self.dim, count = self.rows.shape[0], size = dim
        cdef double* current = work
        cdef double* other = work + padded(dim + 1)
        cdef double* projections = other + padded(dim + 1)
        cdef const double* mean = &self.mean[0]
        cdef const double* scales = &self.scales[0] if dim > self.order else NULL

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

        cdef const double* precision
        if hess and self.order == 0 and count == 0:
            for i in range(dim):
                hess[i * dim + i] -= scales[i] * scales[i]
        elif hess:
            precision = &self.matrix[0, 0]
            for i in range(dim * dim):
                hess[i] -= precision[i]


cdef class IndependentT(Prior):
    cdef const double[::1] mean, scales
    cdef double df

    def __init__(self, double df, mean, scales):
        if len(scales) != len(mean):
            raise ValueError(f"There are {len(scales)} scales for {len(mean)} means.")
        self.df, self.mean, self.scales, self.dim, self.work_size = df, mean, scales, len(mean), len(mean)

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i
        cdef double z, pull
        for i in range(self.dim):
            z = (v[i] - self.mean[i]) / self.scales[i]
            work[i], pull = z * z / self.df, (self.df + 1) / (self.df + z * z) / self.scales[i]
            if grad:
                grad[i] -= pull * z
            if hess:
                hess[i * (self.dim + 1)] -= pull / self.scales[i] * (1 - work[i]) / (1 + work[i])
        simd.log1p(work, self.dim, work)
        value[0] -= (self.df + 1) / 2 * simd.sum(work, self.dim)


cdef class MultivariateT(Prior):
    """-(df + dim) / 2 log(1 + q / df), where -q / 2 is the given Gaussian prior."""

    cdef GaussianPrior gaussian
    cdef double df

    def __init__(self, double df, GaussianPrior gaussian not None):
        self.df, self.gaussian, self.dim = df, gaussian, gaussian.dim
        self.work_size = padded(self.dim) + gaussian.work_size

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, dim = self.dim
        cdef double half = 0
        for i in range(dim):
            work[i] = 0
        self.gaussian.add(v, &half, work, NULL, work + padded(dim))
        cdef double spread = self.df - 2 * half, pull = (self.df + dim) / spread
        value[0] -= (self.df + dim) / 2 * log1p(-2 * half / self.df)
        if grad:
            for i in range(dim):
                grad[i] += pull * work[i]
        if hess:
            for i in range(dim):
                for j in range(dim):
                    hess[i * dim + j] += pull * (2 / spread * (work[i] * work[j]) - self.gaussian.matrix[i, j])


cdef class GammaPrior(Prior):
    """(shape - 1) log v - rate v, for each coordinate."""

    cdef double shape, rate

    def __init__(self, double shape, double rate, Py_ssize_t dim):
        self.shape, self.rate, self.dim = shape, rate, dim

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.dim):
            value[0] += (self.shape - 1) * log(v[i]) - self.rate * v[i]
            if grad:
                grad[i] += (self.shape - 1) / v[i] - self.rate
            if hess:
                hess[i * (self.dim + 1)] -= (self.shape - 1) / (v[i] * v[i])
