"""Symmetric matrices with the pattern of a mixed model's precision, and their Cholesky factors.

The first `sparse` columns are the levels of the largest factor, and of any that it is nested in. Eliminating them fills
in nothing among themselves. The other columns are a dense `tail`. The last `border` rows, such as those of the fixed
coefficients, meet nearly every sparse column, and so are held densely there too. One vector stores the lower triangle:

| Part | Layout |
|---|---|
| The sparse columns above the border | Compressed by column, each starting at its diagonal |
| Their border | One padded vector for each of its rows |
| The tail | A square, whose row j holds column j from the diagonal on |
"""

from libc.math cimport sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotri

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.util.lapack cimport cholesky

import numpy as np

cdef enum:
    # From this width on, BLAS forms the border's products faster than single dot products do.
    WIDE_BORDER = 16
    # Up to this size, LAPACK's overhead makes it slower than our own panels.
    SMALL_TAIL = 256
    # A multiplication at a looked-up place takes about as long as this many in BLAS.
    SCATTER_COST = 20


cdef inline bint small_cholesky(double* matrix, Py_ssize_t n) noexcept nogil:
    """As lapack.pxd's cholesky(), a panel of four columns at a time. It overwrites some of the other triangle."""
    cdef Py_ssize_t i, j, k, width, first = 0
    cdef double* panel
    cdef double[4] inverses
    while first < n:
        width, panel = min(n - first, 4), matrix + first * (n + 1)
        if first:
            simd.add_product(width, first, n - first, -1, matrix + first, 1, n, matrix + first, n, 1, panel, n)
        for j in range(width):
            if not panel[j * n + j] > 0:
                return False
            inverses[j] = 1 / sqrt(panel[j * n + j])
            for i in range(j, width):
                panel[j * n + i] *= inverses[j]
            for k in range(j + 1, width):
                for i in range(k, width):
                    panel[k * n + i] -= panel[j * n + k] * panel[j * n + i]
        first += 4
        if first < n:
            solve_panel(panel, panel + n, panel + 2 * n, panel + 3 * n, inverses, n - first + 4)
    return True


cdef inline void solve_panel(double* a, double* b, double* c, double* d, const double* inverses,
                             Py_ssize_t length) noexcept nogil:
    """Finish four columns of a factor, whose first four rows are done and have these inverses on their diagonal."""
    cdef Py_ssize_t i
    cdef double ab = a[1], ac = a[2], ad = a[3], bc = b[2], bd = b[3], cd = c[3]
    cdef double of_a = inverses[0], of_b = inverses[1], of_c = inverses[2], of_d = inverses[3], x, y, z
    for i in range(4, length):
        x = a[i] * of_a
        y = (b[i] - ab * x) * of_b
        z = (c[i] - ac * x - bc * y) * of_c
        a[i], b[i], c[i], d[i] = x, y, z, (d[i] - ad * x - bd * y - cd * z) * of_d


cdef class Pattern:
    """The rows of sparse column j are indices[starts[j]:starts[j + 1]]. They ascend from j, and end above the border.

    Any two rows of one column must meet in the pattern themselves, so that the factor needs no further entry.
    """

    def __init__(self, Py_ssize_t size, Py_ssize_t border, starts, indices):
        self.starts, self.indices = starts, indices
        self.size, self.border, self.sparse = size, border, len(starts) - 1
        self.tail = size - self.sparse
        if not 0 < border <= self.tail or starts[self.sparse] != len(indices):
            raise ValueError(f"These columns and a border of {border} do not make a matrix of size {size}.")
        self.stride = padded(self.sparse)
        self.border_at = padded(len(indices))
        self.tail_at = self.border_at + border * self.stride
        self.entries = self.tail_at + padded(self.tail * self.tail)
        self.work_size = padded(size) + 2 * padded(self.tail)
        counts = np.diff(starts).astype(np.float64)
        scattered = float(counts @ (counts / 2 + border + 3))
        self.multiplications = SCATTER_COST * scattered + self.sparse * border**2 / 2.0 + self.tail**3 / 6.0
        self.arguments = size, border, starts, indices

    def __reduce__(self):
        return Pattern, self.arguments

    cdef bint factorise(self, double* matrix, double* work) noexcept nogil:
        cdef Py_ssize_t j, k, w, other
        cdef double pivot, inverse
        cdef double* border = matrix + self.border_at
        for j in range(self.sparse):
            pivot = matrix[self.starts[j]]
            if not pivot > 0:
                return False
            inverse = 1 / sqrt(pivot)
            for k in range(self.starts[j], self.starts[j + 1]):
                matrix[k] *= inverse
            for w in range(self.border):
                work[w] = border[w * self.stride + j] * inverse
                border[w * self.stride + j] = work[w]
            if self.starts[j + 1] > self.starts[j] + 1:
                self.update_from(matrix, j, work)

        cdef double* corner = matrix + self.diagonal(self.size - self.border)
        cdef int width = self.border, depth = self.sparse, stride = self.stride, tail = self.tail
        cdef double minus_one = -1, one = 1
        if self.sparse and self.border >= WIDE_BORDER:
            dsyrk("L", "T", &width, &depth, &minus_one, border, &stride, &one, corner, &tail)
        elif self.sparse:
            for w in range(self.border):
                simd.dot_rows(border + w * self.stride, self.stride, self.border - w, self.sparse,
                              border + w * self.stride, work)
                for other in range(w, self.border):
                    corner[w * self.tail + other] -= work[other - w]
        if tail > SMALL_TAIL:
            return cholesky(matrix + self.tail_at, tail)
        return small_cholesky(matrix + self.tail_at, tail)

    cdef void update_from(self, double* matrix, Py_ssize_t column, const double* border) noexcept nogil:
        """Take a finished sparse column's outer product from the later columns, but for its border's with itself."""
        cdef Py_ssize_t a, b, w, target, at, end = self.starts[column + 1]
        cdef const int* indices = &self.indices[0]
        cdef double entry
        cdef double* row
        for a in range(self.starts[column] + 1, end):
            target, entry = indices[a], matrix[a]
            if target >= self.sparse:
                row = matrix + self.diagonal(target) - target
                for b in range(a, end):
                    row[indices[b]] -= entry * matrix[b]
                row += self.size - self.border
                for w in range(self.border):
                    row[w] -= entry * border[w]
                continue
            at = self.starts[target]
            for b in range(a, end):
                while indices[at] < indices[b]:
                    at += 1
                matrix[at] -= entry * matrix[b]
            for w in range(self.border):
                matrix[self.border_at + w * self.stride + target] -= entry * border[w]

    cdef double log_determinant(self, const double* factor, double* work) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            work[j] = factor[self.diagonal(j)]
        simd.log(work, self.size, work)
        return simd.sum(work, self.size)

    cdef void forward(self, const double* factor, double* x) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef const double* column
        for j in range(self.sparse):
            x[j] /= factor[self.starts[j]]
            for k in range(self.starts[j] + 1, self.starts[j + 1]):
                x[self.indices[k]] -= factor[k] * x[j]
        for k in range(self.border if self.sparse else 0):
            x[self.size - self.border + k] -= simd.dot(factor + self.border_at + k * self.stride, x, self.sparse)
        for j in range(self.sparse, self.size):
            column = factor + self.diagonal(j)
            x[j] /= column[0]
            simd.accumulate(x + j + 1, -x[j], column + 1, self.size - j - 1)

    cdef void backward(self, const double* factor, double* x, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef const double* column
        cdef double total
        for j in range(self.size - 1, max(self.sparse, first) - 1, -1):
            column = factor + self.diagonal(j)
            x[j] = (x[j] - simd.dot(column + 1, x + j + 1, self.size - j - 1)) / column[0]
        if first >= self.sparse:
            return
        for k in range(self.border):
            simd.accumulate(x, -x[self.size - self.border + k], factor + self.border_at + k * self.stride, self.sparse)
        for j in range(self.sparse - 1, first - 1, -1):
            total = x[j]
            for k in range(self.starts[j] + 1, self.starts[j + 1]):
                total -= factor[k] * x[self.indices[k]]
            x[j] = total / factor[self.starts[j]]

    cdef void derivative_of_tail(self, const double* factor, const double* z, const double* u, double c,
                                 double* out) noexcept nogil:
        """S = L^-T M L^-1 in full, where M[i, j] = (c [i = j] - z[i] u[j]) / 2 for i >= j (Murray, 2016)."""
        cdef int i, j, info, n = self.tail
        cdef double one = 1
        if not z:
            memcpy(out, factor, <Py_ssize_t>n * n * sizeof(double))
            dpotri("L", &n, out, &n, &info)
        for j in range(n):
            for i in range(j, n):
                out[j * n + i] = -z[i] * u[j] / 2 if z else out[j * n + i] * c / 2
                out[i * n + j] = out[j * n + i]
        if z:
            for j in range(n):
                out[j * n + j] += c / 2
            dtrsm("L", "L", "T", "N", &n, &n, &one, <double*>factor, &n, out, &n)
            dtrsm("R", "L", "N", "N", &n, &n, &one, <double*>factor, &n, out, &n)

    cdef void derivative(self, const double* factor, const double* z, const double* e, const double* u, double c,
                         double* out, double* work) noexcept nogil:
        """This reverses the elimination, a column at a time. For the inverse it is Takahashi's recursion."""
        cdef Py_ssize_t j, a, b, w, at, start, end, target, first_border = self.size - self.border
        self.derivative_of_tail(factor + self.tail_at, z + self.sparse if z else NULL, u + self.sparse if z else NULL,
                                c, out + self.tail_at)
        if not self.sparse:
            return
        cdef const int* indices = &self.indices[0]
        cdef const double* row
        cdef double* border = work
        cdef double* sums = work + padded(self.border)  # S times the column, along the border
        cdef double total, inverse, weight
        simd.add_product(self.border, self.border, self.stride, 1, out + self.diagonal(first_border), self.tail, 1,
                         factor + self.border_at, self.stride, 0, out + self.border_at, self.stride)
        for j in range(self.sparse - 1, -1, -1):
            start, end = self.starts[j], self.starts[j + 1]
            for w in range(self.border):
                border[w] = factor[self.border_at + w * self.stride + j]
                sums[w] = out[self.border_at + w * self.stride + j]
            for a in range(start + 1, end):
                out[a] = 0
            for a in range(start + 1, end):
                target, total = indices[a], 0
                if target >= self.sparse:
                    row = out + self.diagonal(target) - target
                    for b in range(a + 1, end):
                        total += row[indices[b]] * factor[b]
                        out[b] += row[indices[b]] * factor[a]
                    for w in range(self.border):
                        total += row[first_border + w] * border[w]
                        sums[w] += row[first_border + w] * factor[a]
                else:
                    at = self.starts[target]
                    for b in range(a + 1, end):
                        while indices[at] < indices[b]:
                            at += 1
                        total += out[at] * factor[b]
                        out[b] += out[at] * factor[a]
                    row = out + self.border_at + target
                    for w in range(self.border):
                        total += row[w * self.stride] * border[w]
                        sums[w] += row[w * self.stride] * factor[a]
                out[a] += total + out[self.diagonal(target)] * factor[a]

            inverse, weight = 1 / factor[start], u[j] / 2 if z else 0
            total = c * inverse / 2 - (e[j] * weight if z else 0)
            for a in range(start + 1, end):
                out[a] = -(out[a] + (e[indices[a]] * weight if z else 0)) * inverse
                total -= out[a] * factor[a]
            for w in range(self.border):
                sums[w] = -(sums[w] + (e[first_border + w] * weight if z else 0)) * inverse
                out[self.border_at + w * self.stride + j] = sums[w]
                total -= sums[w] * border[w]
            out[start] = total * inverse
