"""Cholesky's method for a symmetric matrix whose coordinates may be taken in any order.

The levels of a factor share no rows, so their block of a regression's Hessian is diagonal. Such coordinates are taken
first, and singly, which fills in nothing among them. Only what they leave of the rest is factored as a dense matrix:

    A = U'U,  U = [D B]   where D is diagonal and R is upper triangular.
                  [0 R]
"""

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport simd
from fastlap._core.util.lapack cimport cholesky, general_product

import numpy as np
from scipy.linalg import lapack

cdef enum:
    FEWEST_FOR_SINGLES = 48  # coordinates. Fewer are factored in microseconds as they are
    SPARSE_SHARE = 3  # a row is sparse if at most one entry in this many is not zero; singles pay if they are as common
    RUN = 16  # entries that are tested for zero together
    TAKEN = -1  # in place of a row's count
    LEFT = -2


cdef inline Py_ssize_t next_nonzero(const double* row, Py_ssize_t j, Py_ssize_t dim) noexcept nogil:
    """The first column from j on that is not zero, or dim."""
    cdef uint64_t bits, entry
    cdef Py_ssize_t k
    while j + RUN <= dim and row[j] == 0:
        bits = 0
        for k in range(<Py_ssize_t>RUN):
            memcpy(&entry, row + j + k, sizeof(double))
            bits |= entry
        if bits << 1:  # without the sign
            break
        j += RUN
    while j < dim and row[j] == 0:
        j += 1
    return j


cdef class Cholesky:
    """Room for the factor of a matrix of this size. `cholesky_of` gives one that has been filled."""

    def __init__(self, Py_ssize_t dim):
        self.dim = dim
        cdef Py_ssize_t[::1] indices = np.empty(2 * dim, np.intp)
        self.order, self.counts = indices[:dim], indices[dim:]
        self.entries = np.empty(dim * (dim + 1))  # B and then R, which are as wide as each other
        self.diagonal = self.entries[dim * dim:]

    cdef void choose_order(self, const double* matrix) noexcept nogil:
        """Put first some coordinates that share no entry. The sparsest rows choose first, as they rule out fewest."""
        cdef Py_ssize_t i, j, dim = self.dim, most = dim // SPARSE_SHARE, limit = 1, placed = 0
        if dim >= FEWEST_FOR_SINGLES:
            for i in range(dim):
                self.counts[i], j = 0, next_nonzero(matrix + i * dim, 0, dim)
                while j < dim and self.counts[i] <= most:
                    self.counts[i] += 1
                    j = next_nonzero(matrix + i * dim, j + 1, dim)
            while limit < most:
                limit = min(2 * limit, most)
                for i in range(dim):
                    if 0 <= self.counts[i] <= limit:
                        j = next_nonzero(matrix + i * dim, 0, dim)
                        while j < dim:
                            if self.counts[j] != TAKEN:
                                self.counts[j] = LEFT
                            j = next_nonzero(matrix + i * dim, j + 1, dim)
                        self.counts[i], self.order[placed] = TAKEN, i
                        placed += 1
        self.singles = placed = placed if placed >= most else 0
        for i in range(dim):
            if not self.singles or self.counts[i] != TAKEN:
                self.order[placed] = i
                placed += 1

    cdef bint factorise(self, const double* matrix, double sign, double jitter) noexcept nogil:
        self.choose_order(matrix)
        cdef Py_ssize_t i, j, dim = self.dim, singles = self.singles, rest = dim - singles
        cdef const Py_ssize_t* columns = &self.order[0] + singles
        cdef double* border = &self.entries[0]
        cdef double* corner = border + singles * rest
        cdef const double* row
        cdef double scale, pivot
        for i in range(dim):
            row = matrix + self.order[i] * dim
            self.diagonal[i] = sign * row[self.order[i]] + jitter * fabs(row[self.order[i]])
            if not self.diagonal[i] > 0:
                return False
            scale = sign / sqrt(self.diagonal[i]) if i < singles else sign
            if singles:
                for j in range(rest):
                    border[i * rest + j] = scale * row[columns[j]]
            else:
                for j in range(i, dim):
                    border[i * dim + j] = scale * row[j]
            if i >= singles:
                corner[(i - singles) * (rest + 1)] = self.diagonal[i]
        if singles and rest:
            general_product(rest, singles, rest, -1, border, rest, True, border, rest, False, 1, corner, rest)
        if rest and not cholesky(corner, rest):
            return False

        self.log_determinant, self.least_pivot = 0, 1
        for i in range(dim):
            pivot = sqrt(self.diagonal[i]) if i < singles else corner[(i - singles) * (rest + 1)]
            if not pivot > 0:  # LAPACK may pass a NaN
                return False
            self.least_pivot = min(self.least_pivot, pivot * pivot / self.diagonal[i])
            self.log_determinant += 2 * log(pivot)
            self.diagonal[i] = pivot
        return True

    cdef void forward(self, const double* vector, double* scores) noexcept nogil:
        """Solve U' scores = vector."""
        cdef Py_ssize_t i, first, dim = self.dim, singles = self.singles, rest = dim - singles
        for i in range(dim):
            scores[i] = vector[self.order[i]]
        for i in range(dim):
            first = max(i + 1, singles)
            scores[i] /= self.diagonal[i]
            simd.accumulate(scores + first, -scores[i], &self.entries[i * rest + first - singles], dim - first)

    cdef void backward(self, double* scores, double* vector) noexcept nogil:
        """Solve U vector = scores, which are overwritten."""
        cdef Py_ssize_t i, first, dim = self.dim, singles = self.singles, rest = dim - singles
        for i in range(dim - 1, -1, -1):
            first = max(i + 1, singles)
            scores[i] -= simd.dot(&self.entries[i * rest + first - singles], scores + first, dim - first)
            scores[i] /= self.diagonal[i]
            vector[self.order[i]] = scores[i]

    def whiten_gradients(self, gradient):
        """U'^-1 g, which is a gradient in the coordinates z = U x. There A is the identity."""
        cdef double[::1] given = self.own_copy(gradient)
        result = np.empty(self.dim)
        cdef double[::1] out = result
        self.forward(&given[0], &out[0])
        return result

    def unwhiten(self, scores):
        """U^-1 z."""
        cdef double[::1] given = self.own_copy(scores)
        result = np.empty(self.dim)
        cdef double[::1] out = result
        self.backward(&given[0], &out[0])
        return result

    def solve(self, vector):
        """A^-1 b."""
        return self.unwhiten(self.whiten_gradients(vector))

    cdef own_copy(self, vector):
        result = np.array(vector, np.float64)
        if result.shape != (self.dim,):
            raise ValueError(f"A vector of shape {result.shape} does not fit {self.dim} coordinates.")
        return result

    def root(self):
        """A square matrix whose rows r have sum r r' = A. It is U, with its columns in their given order."""
        cdef Py_ssize_t i, j, singles = self.singles, rest = self.dim - singles
        result = np.zeros((self.dim, self.dim))
        cdef double[:, ::1] out = result
        for i in range(self.dim):
            out[i, self.order[i]] = self.diagonal[i]
            for j in range(max(i - singles, 0), rest):
                out[i, self.order[singles + j]] = self.entries[i * rest + j]
        return result

    def inverse(self):
        """A^-1, which is D^-2 plus G (R'R)^-1 G', where G stacks -D^-1 B on the identity."""
        cdef Py_ssize_t i, j, dim = self.dim, singles = self.singles, rest = dim - singles
        if not rest:
            return np.diag(1 / np.square(self.diagonal)[np.argsort(self.order)])
        rows = np.asarray(self.entries)[:dim * rest].reshape(dim, rest)
        result = lapack.dpotri(rows[singles:].T, lower=True)[0].T
        cdef double[:, ::1] out = result
        for i in range(rest):
            for j in range(i):
                out[i, j] = out[j, i]
        if not singles:
            return result
        spread = np.empty((dim, rest))
        spread[self.order] = np.vstack([-rows[:singles] / np.asarray(self.diagonal)[:singles, None], np.eye(rest)])
        out = result = spread @ result @ spread.T
        for i in range(singles):
            out[self.order[i], self.order[i]] += self.diagonal[i] ** -2
        return result


def cholesky_of(matrix, double jitter=0):
    """The factor of a symmetric matrix, or None unless it is positive definite.

    Each diagonal entry is first raised by `jitter` times its size.
    """
    cdef const double[:, ::1] entries = np.ascontiguousarray(matrix)
    if entries.shape[0] != entries.shape[1] or not entries.shape[0]:
        raise ValueError(f"A matrix of shape {np.shape(matrix)} has no Cholesky factor.")
    cdef Cholesky factor = Cholesky(entries.shape[0])
    cdef bint definite
    with nogil:
        definite = factor.factorise(&entries[0, 0], 1, jitter)
    return factor if definite else None
