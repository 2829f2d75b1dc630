"""Gaussian, Student-t and gamma priors, less their constants."""

cimport cython
from libc.math cimport log, log1p
from libc.string cimport memset

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.targets.target cimport Prior

import numpy as np


@cython.final
cdef class GaussianPrior(Prior):
    """-|R (v - mean)|^2 / 2, where R stacks diag(scales) D^order on `rows`, and D takes differences.

    A stiff penalty leaves v' R'R v to cancellation, whereas R v stays accurate. It is also O(dim). `precision` is
    R'R, which only a Hessian needs. It is None if R is diagonal.
    """

    cdef const double[::1] mean, scales
    cdef const double[:, ::1] rows, matrix
    cdef int order
    cdef bint diagonal

    def __init__(self, mean, scales, int order, rows, precision):
        self.mean = mean
        self.scales, self.order, self.rows = scales, order, rows
        self.matrix = precision
        self.dim = len(mean)
        self.diagonal = order == 0 and not len(rows)
        shapes = scales.shape, rows.shape[1], () if precision is None else precision.shape
        if shapes != ((self.dim - order,), self.dim, () if self.diagonal else (self.dim, self.dim)):
            raise ValueError(f"The parts of a Gaussian prior on {self.dim} coordinates do not fit: {shapes}.")
        self.work_size = 2 * padded(self.dim + 1) + len(rows)

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, dim = self.dim
        cdef double* deviations = work
        cdef double* spare = work + padded(dim + 1)
        cdef const double* mean = &self.mean[0]
        for i in range(dim):
            deviations[i] = v[i] - mean[i]
        if self.rows.shape[0]:
            self.add_rows(deviations, value, grad, spare, spare + padded(dim + 1))
        self.add_differences(deviations, value, grad, spare)
        if hess:
            self.subtract_precision(hess)

    cdef inline void add_rows(self, const double* deviations, double* value, double* grad, double* spare,
                              double* projections) noexcept nogil:
        """Add -|rows x|^2 / 2 and its gradient, for the deviations x."""
        cdef Py_ssize_t i, dim = self.dim, count = self.rows.shape[0]
        simd.dot_rows(&self.rows[0, 0], dim, count, dim, deviations, projections)
        value[0] -= 0.5 * simd.dot(projections, projections, count)
        if grad:
            simd.combine_rows(&self.rows[0, 0], dim, count, dim, projections, spare)
            for i in range(dim):
                grad[i] -= spare[i]

    cdef inline void add_differences(self, double* current, double* value, double* grad, double* other) noexcept nogil:
        """Add -|diag(scales) D^order x|^2 / 2 and its gradient. x comes in `current`; both buffers are overwritten."""
        cdef Py_ssize_t i, dim = self.dim, size = self.dim
        cdef const double* scales = &self.scales[0] if dim > self.order else NULL
        while size > dim - self.order:  # current = D current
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

    cdef inline void subtract_precision(self, double* hess) noexcept nogil:
        cdef Py_ssize_t i, dim = self.dim
        cdef const double* precision
        if self.diagonal:
            for i in range(dim):
                hess[i * dim + i] -= self.scales[i] * self.scales[i]
        else:
            precision = &self.matrix[0, 0]
            for i in range(dim * dim):
                hess[i] -= precision[i]

    cdef inline double precision_entry(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        if self.diagonal:
            return self.scales[i] * self.scales[i] if i == j else 0
        return self.matrix[i, j]


cdef class IndependentT(Prior):
    """-(df + 1) / 2 log(1 + z^2 / df) for each coordinate, where z = (v - mean) / scale."""

    cdef const double[::1] mean, scales
    cdef double df

    def __init__(self, double df, mean, scales):
        if len(scales) != len(mean):
            raise ValueError(f"There are {len(scales)} scales for {len(mean)} means.")
        self.df, self.mean, self.scales = df, mean, scales
        self.dim = self.work_size = len(mean)

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i
        cdef double z, pull
        for i in range(self.dim):
            z = (v[i] - self.mean[i]) / self.scales[i]
            work[i] = z * z / self.df
            pull = (self.df + 1) / (self.df + z * z) / self.scales[i]  # minus the gradient, over z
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
        self.df = df
        self.gaussian = gaussian
        self.dim = gaussian.dim
        self.work_size = padded(self.dim) + gaussian.work_size

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, dim = self.dim
        cdef double gaussian_value = 0
        cdef double* gaussian_grad = work
        for i in range(dim):
            gaussian_grad[i] = 0
        self.gaussian.add(v, &gaussian_value, gaussian_grad, NULL, work + padded(dim))
        cdef double outer, q = -2 * gaussian_value
        cdef double weight = (self.df + dim) / (self.df + q)  # by which the Gaussian's gradient is multiplied
        value[0] -= (self.df + dim) / 2 * log1p(q / self.df)
        if grad:
            for i in range(dim):
                grad[i] += weight * gaussian_grad[i]
        if hess:
            for i in range(dim):
                for j in range(dim):
                    outer = gaussian_grad[i] * gaussian_grad[j]
                    hess[i * dim + j] += weight * (2 / (self.df + q) * outer - self.gaussian.precision_entry(i, j))


cdef class GammaPrior(Prior):
    """(shape - 1) log v - rate v, for each coordinate."""

    cdef double shape, rate

    def __init__(self, double shape, double rate, Py_ssize_t dim):
        self.shape, self.rate = shape, rate
        self.dim = dim

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.dim):
            value[0] += (self.shape - 1) * log(v[i]) - self.rate * v[i]
            if grad:
                grad[i] += (self.shape - 1) / v[i] - self.rate
            if hess:
                hess[i * (self.dim + 1)] -= (self.shape - 1) / (v[i] * v[i])


cdef class PlusOnSome(Prior):
    """A prior on all the coordinates, plus another on those at some distinct `positions`."""

    cdef Prior whole, part
    cdef const Py_ssize_t[::1] positions

    def __init__(self, Prior whole not None, Prior part not None, positions):
        if len(positions) != part.dim or not np.all((positions >= 0) & (positions < whole.dim)):
            raise ValueError(f"These are not {part.dim} positions among {whole.dim} coordinates.")
        self.whole, self.part, self.positions = whole, part, positions
        self.dim = whole.dim
        self.work_size = max(whole.work_size, 2 * padded(part.dim) + padded(part.dim * part.dim) + part.work_size)

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, size = self.part.dim
        cdef const Py_ssize_t* at = &self.positions[0]
        # The part is evaluated at a copy of its coordinates, into g and h.
        cdef double* g = work + padded(size)
        cdef double* h = g + padded(size)
        self.whole.add(v, value, grad, hess, work)
        for i in range(size):
            work[i] = v[at[i]]
        memset(g, 0, (padded(size) + (size * size if hess else 0)) * sizeof(double))
        self.part.add(work, value, g if grad else NULL, h if hess else NULL, h + padded(size * size))
        for i in range(size):
            if grad:
                grad[at[i]] += g[i]
            if hess:
                for j in range(size):
                    hess[at[i] * self.dim + at[j]] += h[i * size + j]
