"""Cholesky factors and triangular systems.

Each algorithm works on panels of rows, so that nearly all of its arithmetic is in products of matrices.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport simd
from fastlap._core.tape.matrices cimport Matrix, add_product, at, block, by_rows, stored, transposed
from fastlap._core.tape.operation cimport Call, Operation

cdef enum:
    # The rows of the product kernel's tallest tile.
    PANEL = 8
    # A matrix of more than LARGE rows is first cut into panels that are tall enough for BLAS.
    TALL_PANEL = 64
    LARGE = 512


cdef inline Py_ssize_t panel_height(Py_ssize_t rows) noexcept nogil:
    return TALL_PANEL if rows > LARGE else PANEL


cdef void copy_upper(Matrix source, Py_ssize_t n, double* u) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i, n):
            u[i * n + j] = at(source, i, j)[0]


cdef bint factorise(double* u, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(1, n):  # the products below overlap this triangle, and would be slow on subnormal leftovers
        memset(u + i * n, 0, i * sizeof(double))
    return factorise_rows(by_rows(u, n), n, n)


cdef bint factorise_rows(Matrix u, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Row i of U is (A[i] - the sum over k < i of U[k, i] U[k]) / U[i, i]."""
    cdef Py_ssize_t i, k, first = 0, height = panel_height(rows), last = (rows - 1) % height + 1
    cdef double pivot
    if rows <= PANEL:
        for i in range(rows):
            pivot = at(u, i, i)[0]
            for k in range(i):
                pivot -= at(u, k, i)[0] * at(u, k, i)[0]
                at(u, i, k)[0] = 0
            if pivot <= 0:
                return False
            pivot = at(u, i, i)[0] = sqrt(pivot)
            simd.add_product(1, i, columns - i - 1, -1 / pivot, at(u, 0, i), 0, u.row_step, at(u, 0, i + 1), u.row_step,
                             1 / pivot, at(u, i, i + 1), 0)
        return True
    while first < rows:
        if first:
            add_product(1, block(u, first, first), -1, transposed(block(u, 0, first)), block(u, 0, first), last - first,
                        first, columns - first)
        if not factorise_rows(block(u, first, first), last - first, columns - first):
            return False
        if height > PANEL:
            for i in range(first, last):
                memset(at(u, i, first), 0, (i - first) * sizeof(double))
        first, last = last, last + height
    return True


cdef void substitute(Matrix t, bint lower, bint unit, Py_ssize_t n, Matrix b, Py_ssize_t m) noexcept nogil:
    if not n * m:
        return
    if n <= PANEL:
        substitute_panel(t, lower, unit, n, b, m)
        return
    cdef Py_ssize_t rows, first, known, done = 0
    while done < n:
        rows = min(panel_height(n), n - done)
        first = done if lower else n - done - rows
        known = 0 if lower else n - done
        if done:
            add_product(1, block(b, first, 0), -1, block(t, first, known), block(b, known, 0), rows, done, m)
        substitute(block(t, first, first), lower, unit, rows, block(b, first, 0), m)
        done += rows


cdef inline void substitute_panel(Matrix t, bint lower, bint unit, Py_ssize_t n, Matrix b, Py_ssize_t m) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double scale, rest
    cdef double[PANEL] known
    if not lower:  # with its rows and columns reversed, it is a lower triangle
        t = Matrix(at(t, n - 1, n - 1), -t.row_step, -t.column_step)
        b = Matrix(at(b, n - 1, 0), -b.row_step, b.column_step)
    if m > 1:
        for i in range(n):
            scale = 1 if unit else 1 / at(t, i, i)[0]
            simd.add_product(1, i, m, -scale, at(t, i, 0), 0, t.column_step, b.data, b.row_step, scale, at(b, i, 0), 0)
        return
    for i in range(<int>PANEL):  # the compiler unrolls a fixed count, and keeps `known` in registers
        if i == n:
            return
        scale = 1 if unit else 1 / at(t, i, i)[0]
        rest = at(b, i, 0)[0]
        for k in range(i):
            rest -= at(t, i, k)[0] * known[k]
        known[i] = rest * scale
        at(b, i, 0)[0] = known[i]


cdef void solve_symmetric(const double* u, Py_ssize_t n, double* g) noexcept nogil:
    solve_symmetric_block(by_rows(u, n), n, by_rows(g, n))


cdef void solve_symmetric_block(Matrix u, Py_ssize_t n, Matrix g) noexcept nogil:
    """From the last row up: G[i, j] = (R[i, j] - the sum over k > i of U[i, k] G[k, j]) / U[i, i], for j >= i."""
    cdef Py_ssize_t i, j, k, first, rows, last = n
    cdef double scale, rest
    if n <= PANEL:
        for i in range(n - 1, -1, -1):
            scale = 1 / at(u, i, i)[0]
            for j in range(n - 1, i - 1, -1):
                rest = at(g, i, j)[0]
                for k in range(n - 1, i, -1):
                    rest -= at(u, i, k)[0] * at(g, k, j)[0]
                at(g, i, j)[0] = at(g, j, i)[0] = rest * scale
        return
    while last > 0:
        rows = min(panel_height(n), last)
        first = last - rows
        if last < n:
            add_product(1, block(g, first, last), -1, block(u, first, last), block(g, last, last), rows, n - last,
                        n - last)
            substitute(block(u, first, first), False, False, rows, block(g, first, last), n - last)
            for j in range(last, n):
                for i in range(first, last):
                    at(g, j, i)[0] = at(g, i, j)[0]
            add_product(1, block(g, first, first), -1, block(u, first, last), block(g, last, first), rows, n - last,
                        rows)
        solve_symmetric_block(block(u, first, first), rows, block(g, first, first))
        last = first


cdef class Cholesky(Operation):
    """The upper triangular U, by rows, for which U'U has the same upper triangle as A. It is zero if there is none.

    The adjoint of that triangle is the upper triangle of the symmetric G that solves U G = dU there, with half of its
    diagonal. This takes twice the arithmetic of the factor, and no more than the inverse of A would.
    """

    cdef Py_ssize_t n
    cdef bint by_columns

    def __init__(self, Py_ssize_t n, bint by_columns):
        self.n, self.by_columns = n, by_columns
        self.size = n * n
        self.input_sizes = (n * n,)
        self.nanoseconds = n * (20 + n * (0.4 + 0.004 * n))

    cdef bint forward(self, Call* call) noexcept nogil:
        copy_upper(stored(call.x[0], self.n, self.n, self.by_columns), self.n, call.y)
        if not factorise(call.y, self.n):
            memset(call.y, 0, self.size * sizeof(double))
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, n = self.n
        if call.y[0] == 0 or not call.dx[0]:
            return
        solve_symmetric(call.y, n, call.dy)
        for i in range(n):
            call.dy[i * n + i] *= 0.5
        add_triangle(call.dx[0], 1, call.dy, n, self.by_columns)


cdef void add_triangle(double* out, double scale, const double* source, Py_ssize_t n, bint lower) noexcept nogil:
    cdef Py_ssize_t i, first
    for i in range(n):
        first = i * n if lower else i * n + i
        simd.accumulate(out + first, scale, source + first, i + 1 if lower else n - i)


cdef class TriangularSolve(Operation):
    """X = T^-1 B, for B of shape (n, m) by rows. Its adjoints are dB = T'^-1 dX, and dT = -dB X' on T's triangle."""

    cdef Py_ssize_t n, m
    cdef bint lower, by_columns

    def __init__(self, Py_ssize_t n, Py_ssize_t m, bint lower, bint by_columns):
        self.n, self.m, self.lower, self.by_columns = n, m, lower, by_columns
        self.size = n * m
        self.input_sizes = (n * n, n * m)
        self.scratch_size = n * n if m > 1 else 0
        self.nanoseconds = n * (5 + 0.05 * n + m * (0.1 + 0.015 * n))

    cdef bint forward(self, Call* call) noexcept nogil:
        memcpy(call.y, call.x[1], self.size * sizeof(double))
        substitute(stored(call.x[0], self.n, self.n, self.by_columns), self.lower, False, self.n,
                   by_rows(call.y, self.m), self.m)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, first, n = self.n, m = self.m
        substitute(stored(call.x[0], n, n, not self.by_columns), not self.lower, False, n, by_rows(call.dy, m), m)
        if call.dx[1]:
            simd.accumulate(call.dx[1], 1, call.dy, self.size)
        if not call.dx[0]:
            return
        # As T is stored, its adjoint is minus a triangle of left right'.
        cdef const double* left = call.y if self.by_columns else call.dy
        cdef const double* right = call.dy if self.by_columns else call.y
        cdef bint lower = self.lower != self.by_columns
        if m > 1:
            add_product(0, by_rows(call.scratch, n), 1, by_rows(left, m), transposed(by_rows(right, m)), n, m, n)
            add_triangle(call.dx[0], -1, call.scratch, n, lower)
            return
        for i in range(n):
            first = 0 if lower else i
            simd.accumulate(call.dx[0] + i * n + first, -left[i], right + first, i + 1 if lower else n - i)
