"""A basis at its quadrature nodes: dense, banded (B-splines) or trigonometric."""

from libc.math cimport M_SQRT2, fabs, sqrt
from libc.string cimport memset

from fastlap._core.simd.simd cimport LANES, Circle, aligned_copy, gram_work_size, padded, simd

import numpy as np

BLOCK = LANES  # a banded design takes its nodes in blocks of this many, which fill one vector

# A function whose sd is below this share of its mean is constant: that is some fifty rounding errors of the mean.
cdef double CONSTANT_SD = 1e-14
# Functions are nonnegative and sum to one if they do so to within this, which allows for a recurrence's rounding.
cdef double UNITY_ROUNDING = 1e-12


cdef class Design:
    """The base class. design.pxd gives the two methods that a subclass defines."""

    cdef void apply(self, const double* v, double* out, double* work) noexcept nogil:
        pass

    cdef void moments(self, double* mass, double* mean, double* cov, double* work) noexcept nogil:
        pass


cdef class DenseDesign(Design):
    """Any matrix of shape (nodes, dim). It is not copied."""

    cdef const double[:, ::1] psi
    cdef readonly object table

    def __init__(self, psi):
        self.psi = self.table = psi
        self.nodes, self.dim = self.psi.shape[0], self.psi.shape[1]
        self.work_size = gram_work_size(self.dim)

    cdef void apply(self, const double* v, double* out, double* work) noexcept nogil:
        simd.dot_rows(&self.psi[0, 0], self.dim, self.nodes, self.dim, v, out)

    cdef void moments(self, double* mass, double* mean, double* cov, double* work) noexcept nogil:
        cdef Py_ssize_t j, k
        simd.combine_rows(&self.psi[0, 0], self.dim, self.nodes, self.dim, mass, mean)
        if cov:
            simd.gram(&self.psi[0, 0], self.dim, self.nodes, self.dim, mass, mean, cov, work)
            # The rounding error in the mean of a constant column must not pass for curvature.
            for j in range(self.dim):
                if sqrt(cov[j * (self.dim + 1)]) < CONSTANT_SD * fabs(mean[j]):
                    for k in range(self.dim):
                        cov[j * self.dim + k] = cov[k * self.dim + j] = 0


cdef class BandedDesign(Design):
    """values[b, i, d] is function offsets[b] + d at node i of block b; the other functions are zero there."""

    def __init__(self, values, offsets, Py_ssize_t dim):
        blocks, lanes, width = values.shape
        if lanes != LANES or len(offsets) != blocks or offsets.min() < 0 or offsets.max() + width > dim:
            raise ValueError(f"A band of shape {values.shape} at these offsets does not fit {dim} functions.")
        self.values = aligned_copy(values.transpose(0, 2, 1))
        self.offsets = offsets
        self.band.values = &self.values[0]
        self.band.offsets = &self.offsets[0]
        self.band.width = width
        self.sums_to_one = values.min() > -UNITY_ROUNDING and np.abs(values.sum(axis=2) - 1).max() < UNITY_ROUNDING
        self.blocks = blocks
        self.nodes = blocks * LANES
        self.dim = dim
        self.work_size = dim * LANES

    cdef void apply(self, const double* v, double* out, double* work) noexcept nogil:
        simd.band_apply(&self.band, self.blocks, v, out)

    cdef void adjoint(self, const double* w, Py_ssize_t first, Py_ssize_t count, double* out,
                      double* work) noexcept nogil:
        memset(work, 0, self.dim * LANES * sizeof(double))
        simd.band_adjoint(&self.band, first, min(first + count, self.blocks), w, work)
        simd.band_adjoint(&self.band, 0, first + count - self.blocks, w, work)
        simd.lane_sums(work, self.dim, out)

    cdef void moments(self, double* mass, double* mean, double* cov, double* work) noexcept nogil:
        cdef Py_ssize_t j, k, dim = self.dim
        self.adjoint(mass, 0, self.blocks, mean, work)
        if cov:
            for j in range(dim):
                for k in range(dim):
                    cov[j * dim + k] = -mean[j] * mean[k]
            simd.band_gram(&self.band, self.blocks, mass, dim, cov)


def circle_shape(count, frequencies):
    """Split `count` angles into (rows, columns): FFTs run down the rows, and vectors along the columns."""
    rows = 1
    while count % (2 * rows) == 0 and 2 * rows * LANES <= count and rows < 2 * frequencies:
        rows *= 2
    return rows, count // rows


cdef class TrigonometricDesign(Design):
    """sqrt(2) cos(j a), each followed by sqrt(2) sin(j a) if `with_sines`, at a = 2 pi (i + phase) / count.

    Products of these functions are sums of two others, so the covariance is Toeplitz plus Hankel in the
    moments up to twice the top frequency. Nodes are reordered and padded; `occupied` marks the real ones.
    """

    cdef Circle circle
    cdef const double[::1] shift_cos, shift_sin, root_cos, root_sin
    cdef Py_ssize_t frequencies, table_size
    cdef int per_frequency  # functions: the cosine alone, or the cosine and the sine
    cdef readonly object occupied

    def __init__(self, Py_ssize_t dim, bint with_sines, Py_ssize_t count, double phase):
        self.dim = dim
        self.per_frequency = 2 if with_sines else 1
        self.frequencies = (dim + 1) // 2 if with_sines else dim  # the last cosine may lack its sine
        rows, columns = circle_shape(count, self.frequencies)
        column = np.arange(padded(columns))
        self.occupied = np.tile(column < columns, rows)

        shifts = np.outer(np.arange(2 * self.frequencies + 1), column + phase) % count * (2 * np.pi / count)
        roots = np.arange(rows) * (2 * np.pi / rows)
        self.shift_cos, self.shift_sin = aligned_copy(np.cos(shifts)), aligned_copy(np.sin(shifts))
        self.root_cos, self.root_sin = np.cos(roots), np.sin(roots)
        self.circle = Circle(rows, len(column), &self.shift_cos[0], &self.shift_sin[0],
                             &self.root_cos[0], &self.root_sin[0])
        self.nodes = rows * len(column)
        self.table_size = padded(4 * self.frequencies + 2)
        self.work_size = self.nodes + 4 * self.table_size

    cdef void apply(self, const double* v, double* out, double* work) noexcept nogil:
        cdef double* cosines = work + self.nodes
        cdef double* sines = cosines + self.table_size
        cdef Py_ssize_t j, step = self.per_frequency
        for j in range(self.frequencies):
            cosines[j + 1] = M_SQRT2 * v[step * j]
            sines[j + 1] = M_SQRT2 * v[2 * j + 1] if step == 2 and 2 * j + 1 < self.dim else 0
        simd.series_values(&self.circle, cosines, sines, self.frequencies, out, work)

    cdef void moments(self, double* mass, double* mean, double* cov, double* work) noexcept nogil:
        cdef double* cosines = work + self.nodes
        cdef double* sines = cosines + self.table_size
        cdef Py_ssize_t j, step = self.per_frequency
        simd.series_moments(&self.circle, mass, self.frequencies * (2 if cov else 1), cosines, sines, work)
        for j in range(self.frequencies):
            mean[step * j] = M_SQRT2 * cosines[j + 1]
            if step == 2 and 2 * j + 1 < self.dim:
                mean[2 * j + 1] = M_SQRT2 * sines[j + 1]
        if cov:
            self.fill_rows(False, cosines, sines, mean, cov, sines + self.table_size)
            if step == 2:
                self.fill_rows(True, cosines, sines, mean, cov, sines + self.table_size)

    cdef void fill_rows(self, bint sine_rows, const double* cosines, const double* sines, const double* mean,
                        double* cov, double* work) noexcept nogil:
        """The covariance's rows for the cosines or for the sines, from these identities in frequencies j and k:

        2 cos j cos k = cos(k - j) + cos(k + j)      2 cos j sin k = sin(k - j) + sin(k + j)
        2 sin j cos k = sin(j - k) + sin(k + j)      2 sin j sin k = cos(k - j) - cos(k + j)
        """
        cdef Py_ssize_t j, m, step = self.per_frequency, top = self.frequencies
        cdef double* toeplitz = work + step * (top - 1)  # by k - j, which may be negative
        cdef double* hankel = work + self.table_size  # by k + j
        cdef double sine
        for m in range(1 - top, top):
            sine = sines[m] if m > 0 else -sines[-m] if m < 0 else 0
            toeplitz[step * m] = -sine if sine_rows else cosines[max(m, -m)]
            if step == 2:
                toeplitz[2 * m + 1] = cosines[max(m, -m)] if sine_rows else sine
        for m in range(2, 2 * top + 1):
            hankel[step * m] = sines[m] if sine_rows else cosines[m]
            if step == 2:
                hankel[2 * m + 1] = -cosines[m] if sine_rows else sines[m]
        for j in range(top):
            m = step * j + 1 if sine_rows else step * j
            if m < self.dim:
                simd.add_three(toeplitz - step * j, hankel + step * (j + 2), -mean[m], mean, self.dim,
                               cov + m * self.dim)
