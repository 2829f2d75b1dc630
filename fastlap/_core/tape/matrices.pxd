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
    # and the product has this many rows and columns.
    PACKED_SIDE = 32
    # Up to FEW_ROWS rows of at least LONG_ROW entries take dot products with B's columns faster than those are copied.
    FEW_ROWS = 12
    LONG_ROW = 32
    # A piece of B is as wide as the kernel's widest tile, and takes 12 KiB of the stack.
    PIECE_ROWS = 64
    PIECE_COLUMNS = 24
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
    cdef Py_ssize_t i
    if out.column_step != 1 or (n == 1 and out.row_step == 1):
        out, a, b, m, n = transposed(out), transposed(b), transposed(a), n, m
    if min(m, n) >= PACKED_SIDE and k * n >= PACKED_ENTRIES:
        general_product(m, k, n, scale, a.data, stride(a, m, k), a.column_step != 1, b.data, stride(b, k, n),
                        b.column_step != 1, keep, out.data, stride(out, m, n))
    elif b.column_step == 1 or n == 1 or k == 0:
        simd.add_product(m, k, n, scale, a.data, a.row_step, a.column_step, b.data, b.row_step, keep, out.data,
                         out.row_step)
    elif a.column_step == 1 and (m == 1 or (m <= FEW_ROWS and k >= LONG_ROW)):
        for i in range(m):
            add_dot_products(keep, at(out, i, 0), scale, at(a, i, 0), b, k, n)
    else:
        add_product_by_pieces(keep, out, scale, a, b, m, k, n)


cdef inline void add_product_by_pieces(double keep, Matrix out, double scale, Matrix a, Matrix b, Py_ssize_t m,
                                       Py_ssize_t k, Py_ssize_t n) noexcept nogil:
    """add_product() for a B that is stored by columns. Each piece of it is first copied by rows."""
    cdef double[PIECE_ROWS * PIECE_COLUMNS] piece
    cdef Py_ssize_t i, j, rows, columns, top, left = 0
    while left < n:
        top, columns = 0, min(n - left, <Py_ssize_t>PIECE_COLUMNS)
        while top < k:
            rows = min(k - top, <Py_ssize_t>PIECE_ROWS)
            for i in range(rows):
                for j in range(columns):
                    piece[i * PIECE_COLUMNS + j] = at(b, top + i, left + j)[0]
            simd.add_product(m, rows, columns, scale, at(a, 0, top), a.row_step, a.column_step, piece, PIECE_COLUMNS,
                             1 if top else keep, at(out, 0, left), out.row_step)
            top += rows
        left += columns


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
