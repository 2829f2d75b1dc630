# Views of matrices, and their product in any layout.

from fastlap._core.simd.simd cimport simd
from fastlap._core.util.lapack cimport general_product

# Entry (i, j) is data[i * row_step + j * column_step]. One of the steps is 1.
ctypedef struct Matrix:
    double* data
    Py_ssize_t row_step, column_step

cdef enum:
    # BLAS packs its operands to fit the caches. That pays once B has this many entries, which is half of a 1 MiB cache,
    PACKED_ENTRIES = 65536
    # and is used for this many rows of A.
    PACKED_ROWS = 32
    # Dot products pass through a buffer of this length on the stack.
    DOT_PRODUCTS = 64


cdef inline Matrix by_rows(const double* data, Py_ssize_t columns) noexcept nogil:
    return Matrix(<double*>data, columns, 1)


cdef inline Matrix transposed(Matrix a) noexcept nogil:
    return Matrix(a.data, a.column_step, a.row_step)


cdef inline Matrix stored(const double* data, Py_ssize_t rows, Py_ssize_t columns, bint by_columns) noexcept nogil:
    return transposed(by_rows(data, rows)) if by_columns else by_rows(data, columns)


cdef inline double* at(Matrix a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return a.data + i * a.row_step + j * a.column_step


cdef inline Matrix block(Matrix a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """The part from entry (i, j) on."""
    return Matrix(at(a, i, j), a.row_step, a.column_step)


cdef inline void add_product(double keep, Matrix out, double scale, Matrix a, Matrix b, Py_ssize_t m, Py_ssize_t k,
                             Py_ssize_t n) noexcept nogil:
    """out = keep out + scale A B, for A of shape (m, k) and B of shape (k, n). If keep is zero, out is not read."""
    if out.column_step != 1 or (n == 1 and out.row_step == 1):
        out, a, b, m, n = transposed(out), transposed(b), transposed(a), n, m
    if (b.column_step == 1 or n == 1 or k == 0) and (m < PACKED_ROWS or k * n < PACKED_ENTRIES):
        simd.add_product(m, k, n, scale, a.data, a.row_step, a.column_step, b.data, b.row_step, keep, out.data,
                         out.row_step)
    elif m == 1 and a.column_step == 1 and b.row_step == 1:
        add_dot_products(keep, out.data, scale, a.data, b, k, n)
    elif m and n:
        general_product(m, k, n, scale, a.data, stride(a, m, k), a.column_step != 1, b.data, stride(b, k, n),
                        b.column_step != 1, keep, out.data, stride(out, m, n))


cdef inline Py_ssize_t stride(Matrix a, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """The longer step. BLAS wants it to span a row or column, even where there is only one."""
    return max(a.row_step, columns) if a.column_step == 1 else max(a.column_step, rows)


cdef inline void add_dot_products(double keep, double* out, double scale, const double* vector, Matrix b, Py_ssize_t k,
                                  Py_ssize_t n) noexcept nogil:
    """add_product() for one row, and a B that is stored by columns."""
    cdef double[DOT_PRODUCTS] products
    cdef Py_ssize_t j, count, first = 0
    while first < n:
        count = min(n - first, <Py_ssize_t>DOT_PRODUCTS)
        simd.dot_rows(at(b, 0, first), b.column_step, count, k, vector, products)
        for j in range(count):
            out[first + j] = scale * products[j] + (keep * out[first + j] if keep != 0 else 0)
        first += count
