"""Eigenvalues of symmetric matrices, and the exponential of any."""

from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, fabs, frexp, isfinite, ldexp
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport simd
from fastlap._core.tape.matrices cimport Matrix, add_product, at, by_rows, stored, transposed
from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.tape.triangular cimport copy_upper, factorise, substitute
from fastlap._core.util.lapack cimport eigen, eigen_work_size, eigenvalues

# Eigenvalues that differ by less than this share of the largest are equal but for rounding.
cdef double EQUAL_EIGENVALUES = 1e3 * DBL_EPSILON

# scipy.stats takes an eigenvalue of a covariance for zero if it is below this share of the largest.
NEGLIGIBLE_EIGENVALUE = 1e6 * DBL_EPSILON
cdef double NEGLIGIBLE = NEGLIGIBLE_EIGENVALUE
# An estimate of the least eigenvalue is trusted if it is this many times the threshold. It is the inverse of one of the
# n terms of trace A^-1, and the one that is likely to be largest.
cdef double ESTIMATE_MARGIN = 100

cdef enum:
    # For a norm up to 1, the series of the exponential is cut after x^19, as 1 / 20! is below the rounding error. It is
    # summed as a polynomial in x^4 whose coefficients are cubics (Paterson and Stockmeyer), in seven products.
    POWERS = 4
    TERMS = 20

cdef double[TERMS] INVERSE_FACTORIALS
INVERSE_FACTORIALS[0] = 1
cdef int term
for term in range(1, TERMS):
    INVERSE_FACTORIALS[term] = INVERSE_FACTORIALS[term - 1] / term


cdef void fill_with_nan(double* out, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = NAN


cdef class SymmetricEigen(Operation):
    """The ascending eigenvalues w of a symmetric matrix, and then its eigenvectors as the rows of Q.

    The adjoint is Q' M Q, where M[i, i] = dw[i] and M[i, j] = Q[i] . dQ[j] / (w[j] - w[i]). Equal eigenvalues have no
    one set of eigenvectors, so the result is taken not to depend on that choice.
    """

    cdef Py_ssize_t n

    def __init__(self, Py_ssize_t n):
        self.n = n
        self.input_sizes = (n * n,)
        self.size = n + n * n
        self.scratch_size = eigen_work_size(n)
        self.nanoseconds = 500 + n * n * (40 + 0.1 * n)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t n = self.n
        memcpy(call.y + n, call.x[0], n * n * sizeof(double))
        if not (isfinite(simd.sum(call.x[0], n * n)) and eigen(call.y + n, n, call.y, call.scratch)):
            fill_with_nan(call.y, self.size)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.n
        cdef const double* w = call.y
        cdef Matrix q = by_rows(call.y + n, n), middle = by_rows(call.scratch, n)
        cdef Matrix partial = by_rows(call.scratch + n * n, n)
        cdef double least_gap = EQUAL_EIGENVALUES * max(fabs(w[0]), fabs(w[n - 1]))
        if not call.dx[0]:
            return
        add_product(0, middle, 1, q, transposed(by_rows(call.dy + n, n)), n, n, n)
        for i in range(n):
            for j in range(n):
                at(middle, i, j)[0] = at(middle, i, j)[0] / (w[j] - w[i]) if fabs(w[j] - w[i]) > least_gap else 0
            at(middle, i, i)[0] = call.dy[i]
        add_product(0, partial, 1, middle, q, n, n, n)
        add_product(1, by_rows(call.dx[0], n), 1, transposed(q), partial, n, n, n)


cdef class Definiteness(Operation):
    """How scipy.stats judges a covariance A: 1 if it is definite, 0 if it is singular, and -1 if it is no covariance.

    It takes the input and the output of a `Cholesky` step. Eigenvalues cost ten times as much as that, so they are
    computed only if two cheaper tests both fail.
    """

    cdef Py_ssize_t n
    cdef bint by_columns

    def __init__(self, Py_ssize_t n, bint by_columns):
        self.n, self.by_columns = n, by_columns
        self.input_sizes = (n * n, n * n)
        self.size = 1
        self.scratch_size = n * n + n + eigen_work_size(n)
        self.nanoseconds = n * (5 + 0.05 * n)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, n = self.n
        cdef Matrix a = stored(call.x[0], n, n, self.by_columns)
        cdef double* values = call.scratch + n * n
        cdef double threshold = 0
        for i in range(n):  # the trace is at least the largest eigenvalue
            threshold += NEGLIGIBLE * at(a, i, i)[0]
        call.y[0] = 1
        if call.x[1][0] > 0 and isfinite(threshold) and isfinite(call.x[1][n * n - 1]):
            if least_eigenvalue_estimate(call.x[1], n, call.scratch) > ESTIMATE_MARGIN * threshold:
                return True
            copy_upper(a, n, call.scratch)
            for i in range(n):
                call.scratch[i * n + i] -= threshold
            if factorise(call.scratch, n):
                return True
        call.y[0] = -1
        memset(call.scratch, 0, n * n * sizeof(double))
        copy_upper(a, n, call.scratch)
        if isfinite(simd.sum(call.scratch, n * n)) and eigenvalues(call.scratch, n, values, values + n):
            threshold = NEGLIGIBLE * max(fabs(values[0]), fabs(values[n - 1]))
            call.y[0] = (values[0] > threshold) - (values[0] < -threshold)
        return True


cdef double least_eigenvalue_estimate(const double* u, Py_ssize_t n, double* column) noexcept nogil:
    """1 / |U^-1 e|^2, for the unit vector e of the least pivot. It is at least the least eigenvalue of U'U."""
    cdef Py_ssize_t i, least = 0
    for i in range(n):
        column[i] = 0
        if u[i * n + i] <= u[least * n + least]:
            least = i
    column[least] = 1
    substitute(by_rows(u, n), False, False, least + 1, by_rows(column, 1), 1)
    return 1 / simd.dot(column, column, least + 1)


cdef class MatrixExponential(Operation):
    """exp(A), by scaling and squaring. Its adjoint is the upper right block of exp([[A', dY], [0, A']])."""

    cdef Py_ssize_t n

    def __init__(self, Py_ssize_t n):
        self.n = n
        self.input_sizes = (n * n,)
        self.size = n * n
        self.scratch_size = (POWERS + 2) * 4 * n * n
        self.nanoseconds = 200 + n * n * (2 + 0.25 * n)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double norm = greatest_row_sum(call.x[0], self.n)
        if isfinite(norm):
            memcpy(call.scratch, call.x[0], self.size * sizeof(double))
            memcpy(call.y, exponential(call.scratch, self.n, norm), self.size * sizeof(double))
        else:
            fill_with_nan(call.y, self.size)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.n
        cdef Matrix blocks = by_rows(call.scratch, 2 * n)
        cdef double norm = greatest_row_sum(call.x[0], n)  # the block is linear in dY, so that needs no scaling
        if not call.dx[0] or not isfinite(norm):
            return
        for i in range(n):
            for j in range(n):
                at(blocks, i, j)[0] = at(blocks, n + i, n + j)[0] = call.x[0][j * n + i]
                at(blocks, i, n + j)[0], at(blocks, n + i, j)[0] = call.dy[i * n + j], 0
        blocks.data = exponential(call.scratch, 2 * n, norm)
        for i in range(n):
            for j in range(n):
                call.dx[0][i * n + j] += at(blocks, i, n + j)[0]


cdef double greatest_row_sum(const double* a, Py_ssize_t n) noexcept nogil:
    """Of the absolute values. It is NaN if any entry is."""
    cdef Py_ssize_t i, j
    cdef double total, greatest = 0
    for i in range(n):
        total = 0
        for j in range(n):
            total += fabs(a[i * n + j])
        if total > greatest or total != total:
            greatest = total
    return greatest


cdef double* exponential(double* work, Py_ssize_t n, double norm) noexcept nogil:
    """`work` holds a matrix and room for POWERS + 1 more, one of which is returned as its exponential."""
    cdef Py_ssize_t i, size = n * n
    cdef int power, cubic, first, squarings
    frexp(norm, &squarings)
    squarings = max(squarings, 0)
    simd.affine(work, size, 0, ldexp(1, -squarings), 0, work)
    for power in range(1, POWERS):
        add_product(0, by_rows(work + power * size, n), 1, by_rows(work + (power - 1) * size, n), by_rows(work, n), n,
                    n, n)
    cdef Matrix highest = by_rows(work + (POWERS - 1) * size, n)
    cdef Matrix total = by_rows(work + POWERS * size, n), before = by_rows(work + (POWERS + 1) * size, n)
    for cubic in range(1, TERMS // POWERS + 1):
        first = TERMS - cubic * POWERS
        total, before = before, total
        simd.add_product(1, POWERS - 1, size, 1, INVERSE_FACTORIALS + first + 1, 0, 1, work, size, 0, total.data, 0)
        if cubic > 1:
            add_product(1, total, 1, highest, before, n, n, n)
        for i in range(n):
            at(total, i, i)[0] += INVERSE_FACTORIALS[first]
    for _ in range(squarings):
        total, before = before, total
        add_product(0, total, 1, before, before, n, n, n)
    return total.data
