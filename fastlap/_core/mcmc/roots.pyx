"""The forms in which a chain multiplies by the root of its metric. roots.pxd has the contract.

Each step of a chain takes two such products. A full triangle takes dim^2 operations for them, which in a few hundred
dimensions is far more than most gradients do.
"""

from fastlap._core.simd.simd cimport aligned_copy, padded, simd
from fastlap._core.util.vectors cimport add_scaled

import numpy as np

# Products with a triangle go in strips this wide. A narrower strip skips more of its zeros, and a wider one takes fewer
# calls. It must be a multiple of the SIMD padding.
cdef Py_ssize_t STRIP = 32
# A row of fewer entries than this is quicker in a plain loop than by a call of a kernel.
cdef Py_ssize_t SHORT_ROW = 8


cdef class Root:
    cdef void times(self, const double* z, double* out, double* work) noexcept nogil:
        pass

    cdef void transposed_times(self, const double* gradient, double* out, double* work) noexcept nogil:
        pass


cdef double[::1] with_padded_rows(matrix):
    rows, columns = np.shape(matrix)
    result = np.zeros((max(rows, 1), padded(columns)))
    result[:rows, :columns] = matrix
    return aligned_copy(result)


cdef class TriangularRoot(Root):
    """L is this lower triangular matrix."""

    def __init__(self, factor):
        self.dim = len(factor)
        if np.shape(factor) != (self.dim, self.dim):
            raise ValueError(f"factor must be square, not of shape {np.shape(factor)}.")
        self.factor = with_padded_rows(factor)

    cdef void times(self, const double* z, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t strip, first, size, stride = padded(self.dim)
        for strip in range((self.dim - 1) // STRIP + 1):
            first = strip * STRIP
            size = min(STRIP, self.dim - first)
            simd.dot_rows(&self.factor[first * stride], stride, size, padded(first + size), z, out + first)

    cdef void transposed_times(self, const double* gradient, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t strip, first, stride = padded(self.dim)
        for strip in range((self.dim - 1) // STRIP + 1):
            first = strip * STRIP
            simd.combine_rows(&self.factor[first * stride + first], stride, self.dim - first,
                              min(STRIP, stride - first), gradient + first, out + first)


cdef class LowRankRoot(Root):
    """L = diag(scales) (I + U' diag(stretches - 1) U), where U has a row for each of a few orthonormal `axes`."""

    cdef const double[::1] scales, axes, changes
    cdef Py_ssize_t rank

    def __init__(self, scales, axes, stretches):
        self.dim, self.rank = len(scales), len(stretches)
        if np.shape(axes) != (self.rank, self.dim) or self.rank > self.dim:
            raise ValueError(f"axes must have the shape ({self.rank}, {self.dim}), with no more rows than columns.")
        self.scales = aligned_copy(scales)
        self.axes = with_padded_rows(axes)
        self.changes = with_padded_rows(axes * (stretches[:, None] - 1))

    cdef void times(self, const double* z, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, stride = padded(self.dim)
        cdef const double* scales = &self.scales[0]
        if self.rank:
            simd.dot_rows(&self.axes[0], stride, self.rank, stride, z, work)
            simd.combine_rows(&self.changes[0], stride, self.rank, stride, work, out)
            simd.add_scaled(out, 1, z, stride, out)
            z = out
        for i in range(self.dim):
            out[i] = scales[i] * z[i]

    cdef void transposed_times(self, const double* gradient, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, stride = padded(self.dim)
        cdef const double* scales = &self.scales[0]
        for i in range(self.dim):
            out[i] = scales[i] * gradient[i]
        if self.rank:
            simd.dot_rows(&self.axes[0], stride, self.rank, stride, out, work)
            for i in range(self.rank):
                simd.add_scaled(out, work[i], &self.changes[i * stride], stride, out)


cdef class EnvelopeRoot(Root):
    """L is the inverse of C', for the lower Cholesky `factor` C of a precision whose coordinates are in this `order`.

    Each row of C is kept from its first nonzero entry, so a banded precision takes dim times its width.
    """

    cdef const double[::1] entries, inverse_diagonal
    cdef const Py_ssize_t[::1] order, starts  # row i has the entries from starts[i] to starts[i + 1], left of (i, i)

    def __init__(self, factor, order):
        self.dim = len(factor)
        if np.shape(factor) != (self.dim, self.dim) or sorted(order) != list(range(self.dim)):
            raise ValueError("factor must be square, and order a permutation of its coordinates.")
        kept = np.tril(np.logical_or.accumulate(factor != 0, axis=1), -1)
        self.entries = np.append(factor[kept], 0)
        self.starts = np.append(0, kept.sum(axis=1).cumsum()).astype(np.intp)
        self.inverse_diagonal = 1 / np.diagonal(factor)
        self.order = np.array(order, np.intp)

    cdef void times(self, const double* z, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, size
        cdef const double* row
        cdef double solved
        for i in range(self.dim):
            work[i] = z[i]
        for i in range(self.dim - 1, -1, -1):
            row, size = &self.entries[self.starts[i]], self.starts[i + 1] - self.starts[i]
            solved = out[self.order[i]] = work[i] * self.inverse_diagonal[i]
            add_scaled(work + i - size, -solved, row, size, work + i - size)

    cdef void transposed_times(self, const double* gradient, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, size
        cdef const double* row
        cdef double rest
        for i in range(self.dim):
            row, size = &self.entries[self.starts[i]], self.starts[i + 1] - self.starts[i]
            rest = gradient[self.order[i]]
            if size < SHORT_ROW:
                for j in range(size):
                    rest -= row[j] * out[i - size + j]
            else:
                rest -= simd.dot(row, out + i - size, size)
            out[i] = rest * self.inverse_diagonal[i]
