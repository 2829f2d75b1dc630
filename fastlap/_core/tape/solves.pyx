"""Systems, determinants and inverses of any square matrix A, from one factorisation that they all share.

Each takes A, by rows, and its factors. It reads only the factors, and passes its adjoint straight to A.
"""

from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport simd
from fastlap._core.tape.matrices cimport Matrix, add_product, at, by_rows, transposed
from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.tape.triangular cimport factorise, solve_symmetric, substitute
from fastlap._core.util.lapack cimport lu_of_transpose

cdef enum:
    # The kinds of factors.
    SINGULAR = 0
    LU = 1
    CHOLESKY = 2
    # Up to this size, a call of LAPACK costs more than plain loops.
    LARGEST_BY_LOOPS = 12


cdef inline Py_ssize_t factors_size(Py_ssize_t n) noexcept nogil:
    return n * n + n + 1


cdef inline int kind_of(const double* factors, Py_ssize_t n) noexcept nogil:
    return <int>factors[n * n + n]


cdef class Factorisation(Operation):
    """A square of factors, then n pivots, and last the kind of the factors, which is zero if A is singular.

    If A is exactly symmetric and positive definite, the square is its upper Cholesky factor, which halves the work.
    Otherwise it holds L and U by columns, and L U is A once each row i in turn has been swapped with row pivots[i].
    """

    cdef Py_ssize_t n

    def __init__(self, Py_ssize_t n):
        self.n = n
        self.input_sizes = (n * n,)
        self.size = factors_size(n)
        self.scratch_size = n
        self.nanoseconds = n * (20 + n * (0.6 + 0.008 * n))

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.n
        cdef double* factors = call.y
        cdef int* pivots = <int*>call.scratch
        memset(factors + n * n, 0, n * sizeof(double))
        if is_symmetric(call.x[0], n):
            memcpy(factors, call.x[0], n * n * sizeof(double))
            factors[n * n + n] = CHOLESKY
            if factorise(factors, n):
                return True
        for i in range(n):
            for j in range(n):
                factors[i * n + j] = call.x[0][j * n + i]
        if n <= LARGEST_BY_LOOPS:
            eliminate(factors, n, pivots)
        else:
            lu_of_transpose(factors, n, pivots)
        factors[n * n + n] = LU
        for i in range(n):
            factors[n * n + i] = min(max(pivots[i] - 1, i), n - 1)  # LAPACK promises nothing if A holds a NaN
            if factors[i * n + i] == 0:
                factors[n * n + n] = SINGULAR
        return True


cdef bint is_symmetric(const double* a, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i):
            if a[i * n + j] != a[j * n + i]:
                return False
    return True


cdef void eliminate(double* columns, Py_ssize_t n, int* pivots) noexcept nogil:
    """Gaussian elimination with partial pivoting, with the same arguments and results as lu_of_transpose()."""
    cdef Py_ssize_t i, j, k, best
    cdef double* column
    cdef double scale
    for k in range(n):
        column, best = columns + k * n, k
        for i in range(k + 1, n):
            if fabs(column[i]) > fabs(column[best]):
                best = i
        pivots[k] = best + 1
        if best != k:
            for j in range(n):
                columns[j * n + k], columns[j * n + best] = columns[j * n + best], columns[j * n + k]
        if column[k] == 0:
            continue
        for i in range(k + 1, n):
            column[i] /= column[k]
        for j in range(k + 1, n):
            scale = columns[j * n + k]
            for i in range(k + 1, n):
                columns[j * n + i] -= scale * column[i]


cdef void solve(const double* factors, Py_ssize_t n, bint of_transpose, double* b, Py_ssize_t m) noexcept nogil:
    """Replace B, of shape (n, m) and by rows, by A^-1 B or by A'^-1 B."""
    cdef Matrix square = by_rows(factors, n), right = by_rows(b, m)
    cdef Py_ssize_t i
    if kind_of(factors, n) == CHOLESKY:
        substitute(transposed(square), True, False, n, right, m)
        substitute(square, False, False, n, right, m)
    elif of_transpose:
        substitute(square, True, False, n, right, m)
        substitute(square, False, True, n, right, m)
        for i in range(n - 1, -1, -1):
            swap_rows(right, m, i, <Py_ssize_t>factors[n * n + i])
    else:
        for i in range(n):
            swap_rows(right, m, i, <Py_ssize_t>factors[n * n + i])
        substitute(transposed(square), True, True, n, right, m)
        substitute(transposed(square), False, False, n, right, m)


cdef inline void swap_rows(Matrix b, Py_ssize_t m, Py_ssize_t i, Py_ssize_t other) noexcept nogil:
    cdef Py_ssize_t j
    if i != other:
        for j in range(m):
            at(b, i, j)[0], at(b, other, j)[0] = at(b, other, j)[0], at(b, i, j)[0]


cdef void invert(const double* factors, Py_ssize_t n, bint of_transpose, double* out) noexcept nogil:
    """With A = U'U, the inverse is symmetric, and U A^-1 = U'^-1 is lower triangular with a known diagonal."""
    cdef bint symmetric = kind_of(factors, n) == CHOLESKY
    cdef Py_ssize_t i
    memset(out, 0, n * n * sizeof(double))
    for i in range(n):
        out[i * n + i] = 1 / factors[i * n + i] if symmetric else 1
    if symmetric:
        solve_symmetric(factors, n, out)
    else:
        solve(factors, n, of_transpose, out, n)


cdef class Solve(Operation):
    """X = A^-1 B, or A'^-1 B, for B of shape (n, m) by rows. The first has dB = A'^-1 dX and dA = -dB X'."""

    cdef Py_ssize_t n, m
    cdef bint of_transpose

    def __init__(self, Py_ssize_t n, Py_ssize_t m, bint of_transpose):
        self.n, self.m, self.of_transpose = n, m, of_transpose
        self.input_sizes = (n * n, factors_size(n), n * m)
        self.size = n * m
        self.nanoseconds = n * (10 + 0.1 * n + m * (0.2 + 0.03 * n))

    cdef bint forward(self, Call* call) noexcept nogil:
        memcpy(call.y, call.x[2], self.size * sizeof(double))
        solve(call.x[1], self.n, self.of_transpose, call.y, self.m)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t n = self.n, m = self.m
        solve(call.x[1], n, not self.of_transpose, call.dy, m)
        if call.dx[2]:
            simd.accumulate(call.dx[2], 1, call.dy, self.size)
        cdef Matrix left = by_rows(call.y if self.of_transpose else call.dy, m)
        cdef Matrix right = by_rows(call.dy if self.of_transpose else call.y, m)
        if call.dx[0]:
            add_product(1, by_rows(call.dx[0], n), -1, left, transposed(right), n, m, n)


cdef class LogDeterminant(Operation):
    """The sign of det A, and log |det A|, whose derivative is A'^-1."""

    cdef Py_ssize_t n

    def __init__(self, Py_ssize_t n):
        self.n = n
        self.input_sizes = (n * n, factors_size(n))
        self.size = 2
        self.scratch_size = n * n
        self.nanoseconds = 10 + 2 * n

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, n = self.n
        cdef const double* factors = call.x[1]
        cdef int kind = kind_of(factors, n)
        cdef double sign = 1
        if kind == SINGULAR:
            call.y[0], call.y[1] = 0, -INFINITY
            return True
        for i in range(n):
            call.scratch[i] = fabs(factors[i * n + i])
            if kind == LU and (factors[i * n + i] < 0) != (factors[n * n + i] != i):
                sign = -sign
        simd.log(call.scratch, n, call.scratch)
        call.y[0], call.y[1] = sign, simd.sum(call.scratch, n) * (2 if kind == CHOLESKY else 1)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        if call.dx[0] and call.dy[1] != 0:
            invert(call.x[1], self.n, True, call.scratch)
            simd.accumulate(call.dx[0], call.dy[1], call.scratch, self.n * self.n)


cdef class Inverse(Operation):
    """Y = A^-1 by rows. Its adjoint is dA = -Y' dY Y'."""

    cdef readonly Py_ssize_t n

    def __init__(self, Py_ssize_t n):
        self.n = n
        self.input_sizes = (n * n, factors_size(n))
        self.size = self.scratch_size = n * n
        self.nanoseconds = n * (20 + n * (0.6 + 0.016 * n))

    cdef bint forward(self, Call* call) noexcept nogil:
        invert(call.x[1], self.n, False, call.y)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t n = self.n
        cdef Matrix inverse_transpose = transposed(by_rows(call.y, n)), partial = by_rows(call.scratch, n)
        if call.dx[0]:
            add_product(0, partial, 1, by_rows(call.dy, n), inverse_transpose, n, n, n)
            add_product(1, by_rows(call.dx[0], n), -1, inverse_transpose, partial, n, n, n)


cdef class AllFinite(Operation):
    """One if every entry is finite, and otherwise zero. It is SciPy's `check_finite`."""

    cdef Py_ssize_t length

    def __init__(self, Py_ssize_t length):
        self.length, self.size = length, 1
        self.input_sizes = (length,)
        self.nanoseconds = 0.05 * length

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        call.y[0] = 1
        if not isfinite(simd.sum(call.x[0], self.length)):  # it may only have overflowed
            for i in range(self.length):
                if not isfinite(call.x[0][i]):
                    call.y[0] = 0
        return True
