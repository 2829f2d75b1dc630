"""The covariance of each term's effects, as a function of its parameters, and the prior on those.

A term of width q has q log sds, and then the inverse tanh of each partial correlation r, row by row below the diagonal.
Row i of the covariance's root is sd[i] times a unit vector, whose entry j takes the share r[i, j] of what the earlier
entries leave of its length (Lewandowski, Kurowicka and Joe, 2009).
"""

from libc.math cimport M_LN2, cosh, exp, fabs, log, log1p, tanh
from libc.string cimport memset

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.targets.target cimport Prior

import numpy as np


cdef inline void multiply(const double* a, const double* b, Py_ssize_t q, double* out) noexcept nogil:
    cdef Py_ssize_t i, j, k
    for i in range(q):
        for j in range(q):
            out[i * q + j] = 0
            for k in range(q):
                out[i * q + j] += a[i * q + k] * b[k * q + j]


cdef class Covariances:
    """Each row of `terms` has the first coordinate, the levels, the step between them, and the width."""

    def __init__(self, terms):
        terms = np.array(terms, dtype=np.intp).reshape(-1, 4)
        widths = terms[:, 3]
        sizes = np.column_stack([widths**2, widths * (widths + 1) // 2])
        self.size, self.dim = sizes.sum(axis=0)
        self.table = np.hstack([terms, sizes.cumsum(axis=0) - sizes])
        self.terms, self.count = <const Term*>&self.table[0, 0], len(terms)

    def __reduce__(self):
        return Covariances, (np.asarray(self.table)[:, :4],)

    def roots(self, const double[:, :] parameters):
        """For each term, its covariance's lower root at each row of parameters."""
        if parameters.shape[1] < self.dim:
            raise ValueError(f"These covariances have {self.dim} parameters, not {parameters.shape[1]}.")
        cdef const double[:, ::1] rows = np.ascontiguousarray(parameters)
        result = np.empty((rows.shape[0], self.size))
        cdef double[:, ::1] out = result, work = np.empty((2, self.size))
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                self.fill(&rows[i, 0], &out[i, 0], &work[0, 0], &work[1, 0])
        return [result[:, block:block + q * q].reshape(-1, q, q) for q, block in np.asarray(self.table)[:, 3:5]]

    cdef double fill(self, const double* parameters, double* roots, double* precisions, double* work) noexcept nogil:
        cdef Py_ssize_t t, i, j, k, q
        cdef const double* correlation
        cdef double* root
        cdef double* precision
        cdef double left, total = 0
        for t in range(self.count):
            q, root, precision = self.terms[t].width, roots + self.terms[t].block, precisions + self.terms[t].block
            correlation = parameters + self.terms[t].parameter + q
            for i in range(q):
                left = exp(parameters[self.terms[t].parameter + i])
                for j in range(i):
                    root[i * q + j], root[j * q + i] = left * tanh(correlation[0]), 0
                    left /= cosh(correlation[0])
                    correlation += 1
                root[i * q + i] = left
                total -= self.terms[t].levels * log(left)
            for j in range(q):  # row j of `work` is column j of the root's inverse
                for i in range(q):
                    left = i == j
                    for k in range(i):
                        left -= root[i * q + k] * work[j * q + k]
                    work[j * q + i] = left / root[i * q + i]
                for i in range(j + 1):
                    left = 0
                    for k in range(j, q):
                        left += work[i * q + k] * work[j * q + k]
                    precision[i * q + j] = precision[j * q + i] = left
        return total

    cdef void add_precision(self, Pattern pattern, const double* precisions, double scale,
                            double* matrix) noexcept nogil:
        cdef Py_ssize_t t, level, i, j
        cdef Term term
        cdef double entry
        for t in range(self.count):
            term = self.terms[t]
            for j in range(term.width):
                for i in range(j, term.width):
                    entry = scale * precisions[term.block + j * term.width + i]
                    for level in range(term.levels):
                        matrix[pattern.diagonal(term.first + level * term.step + j) + i - j] += entry

    cdef void add_blocks(self, Pattern pattern, const double* matrix, double* slopes) noexcept nogil:
        cdef Py_ssize_t t, level, i, j
        cdef Term term
        cdef double total
        for t in range(self.count):
            term = self.terms[t]
            for j in range(term.width):
                for i in range(j, term.width):
                    total = 0
                    for level in range(term.levels):
                        total += matrix[pattern.diagonal(term.first + level * term.step + j) + i - j]
                    slopes[term.block + j * term.width + i] += total
                    if i > j:
                        slopes[term.block + i * term.width + j] += total

    cdef void add_products(self, double scale, const double* x, const double* y, double* slopes) noexcept nogil:
        cdef Py_ssize_t t, level, i, j
        cdef Term term
        cdef double total
        for t in range(self.count):
            term = self.terms[t]
            for j in range(term.width):
                for i in range(term.width):
                    total = 0
                    if term.step == 1:
                        total = simd.dot(x + term.first, y + term.first, term.levels)
                    else:
                        for level in range(term.levels):
                            total += x[term.first + level * term.step + i] * y[term.first + level * term.step + j]
                    slopes[term.block + j * term.width + i] += scale * total / 2
                    slopes[term.block + i * term.width + j] += scale * total / 2

    cdef void add_times(self, const double* precisions, double scale, const double* x, double* out) noexcept nogil:
        cdef Py_ssize_t t, level, i, j
        cdef Term term
        cdef double entry
        for t in range(self.count):
            term = self.terms[t]
            if term.step == 1:
                simd.accumulate(out + term.first, scale * precisions[term.block], x + term.first, term.levels)
                continue
            for j in range(term.width):
                for i in range(term.width):
                    entry = scale * precisions[term.block + j * term.width + i]
                    for level in range(term.levels):
                        out[term.first + level * term.step + i] += entry * x[term.first + level * term.step + j]

    cdef void gradient(self, const double* parameters, const double* roots, const double* precisions, double* slopes,
                       double weight, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t t, i, j, q, at
        cdef const double* root
        cdef double* slope
        cdef double left, later, r
        for t in range(self.count):
            q, root, slope = self.terms[t].width, roots + self.terms[t].block, slopes + self.terms[t].block
            # With P = (R R')^-1 and the slopes M in P, those in R are -2 P M P R.
            multiply(precisions + self.terms[t].block, slope, q, work)
            multiply(work, precisions + self.terms[t].block, q, slope)
            multiply(slope, root, q, work)
            for i in range(q):
                at = self.terms[t].parameter + q + i * (i - 1) // 2
                left = root[i * q + i]
                later = -2 * work[i * q + i] * left - weight * self.terms[t].levels
                for j in range(i - 1, -1, -1):
                    r = tanh(parameters[at + j])
                    left *= cosh(parameters[at + j])
                    out[at + j] = -2 * work[i * q + j] * left * (1 - r * r) - r * later
                    later -= 2 * work[i * q + j] * root[i * q + j]
                out[self.terms[t].parameter + i] = later


cdef class ScalePrior(Prior):
    """`on_sds` is a prior on the sds themselves. Each partial correlation r has the density (1 - r^2)^(power - 1).

    `powers` has an entry for each parameter, which is zero for a log sd. There is no Hessian.
    """

    cdef Prior on_sds
    cdef const double[::1] powers

    def __init__(self, Prior on_sds not None, powers):
        if np.count_nonzero(powers == 0) != on_sds.dim:
            raise ValueError(f"The prior is not on the {np.count_nonzero(powers == 0)} sds.")
        self.on_sds, self.powers, self.dim = on_sds, powers, len(powers)
        self.work_size = 2 * padded(on_sds.dim) + on_sds.work_size

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, k = 0
        cdef double* slopes = work + padded(self.on_sds.dim)
        for i in range(self.dim):
            if self.powers[i]:
                value[0] -= 2 * self.powers[i] * (fabs(v[i]) + log1p(exp(-2 * fabs(v[i]))) - M_LN2)
            else:
                work[k] = exp(v[i])
                value[0] += v[i]
                k += 1
        memset(slopes, 0, k * sizeof(double))
        self.on_sds.add(work, value, slopes if grad else NULL, NULL, slopes + padded(k))
        k = 0
        for i in range(self.dim if grad else 0):
            if self.powers[i]:
                grad[i] -= 2 * self.powers[i] * tanh(v[i])
            else:
                grad[i] += 1 + work[k] * slopes[k]
                k += 1
