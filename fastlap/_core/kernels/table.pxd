# A user's matrix of any layout and real dtype, which is read a block of rows at a time and never copied whole.

cimport numpy as cnp
from libc.stdlib cimport labs

cdef enum:
    SHORT_ROW = 8  # with fewer entries, a row is not worth a loop of its own

ctypedef struct Table:
    const char* entries
    Py_ssize_t n, p
    Py_ssize_t row_step, column_step  # in bytes
    Py_ssize_t dtype  # NumPy's number for it

ctypedef fused Entry:
    cnp.npy_double
    cnp.npy_float
    cnp.npy_longlong
    cnp.npy_long
    cnp.npy_int
    cnp.npy_short
    cnp.npy_byte
    cnp.npy_ubyte


cdef inline bint is_readable(Py_ssize_t dtype) noexcept nogil:
    return dtype in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT, cnp.NPY_LONGLONG, cnp.NPY_LONG, cnp.NPY_INT, cnp.NPY_SHORT,
                     cnp.NPY_BYTE, cnp.NPY_UBYTE, cnp.NPY_BOOL)


cdef inline bint has_rows_in_place(const Table* table) noexcept nogil:
    return table.dtype == cnp.NPY_DOUBLE and table.column_step == sizeof(double)


cdef inline bint has_columns_in_place(const Table* table) noexcept nogil:
    return table.dtype == cnp.NPY_DOUBLE and table.row_step == sizeof(double) and not has_rows_in_place(table)


cdef inline Table some_columns(const Table* table, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    return Table(table.entries + first * table.column_step, table.n, count, table.row_step, table.column_step,
                 table.dtype)


cdef inline const double* read_rows(const Table* table, Py_ssize_t first, Py_ssize_t count, double* buffer,
                                    Py_ssize_t* stride) noexcept nogil:
    """These rows as doubles, `stride` apart: where they lie if they can be, and otherwise in the buffer."""
    if has_rows_in_place(table):
        stride[0] = table.row_step // <Py_ssize_t>sizeof(double)
        return <const double*>(table.entries + first * table.row_step)
    stride[0] = table.p
    return copied_rows(table, first, count, buffer)


cdef inline double* copied_rows(const Table* table, Py_ssize_t first, Py_ssize_t count, double* buffer) noexcept nogil:
    cdef const char* start = table.entries + first * table.row_step
    if table.dtype == cnp.NPY_DOUBLE:
        copy_rows(<cnp.npy_double*>start, table, count, buffer)
    elif table.dtype == cnp.NPY_FLOAT:
        copy_rows(<cnp.npy_float*>start, table, count, buffer)
    elif table.dtype == cnp.NPY_LONGLONG:
        copy_rows(<cnp.npy_longlong*>start, table, count, buffer)
    elif table.dtype == cnp.NPY_LONG:
        copy_rows(<cnp.npy_long*>start, table, count, buffer)
    elif table.dtype == cnp.NPY_INT:
        copy_rows(<cnp.npy_int*>start, table, count, buffer)
    elif table.dtype == cnp.NPY_SHORT:
        copy_rows(<cnp.npy_short*>start, table, count, buffer)
    elif table.dtype == cnp.NPY_BYTE:
        copy_rows(<cnp.npy_byte*>start, table, count, buffer)
    else:
        copy_rows(<cnp.npy_ubyte*>start, table, count, buffer)
    return buffer


cdef inline void copy_rows(Entry* start, const Table* table, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t i, j, k, group, p = table.p
    cdef Py_ssize_t down = table.row_step // <Py_ssize_t>sizeof(Entry)
    cdef Py_ssize_t across = table.column_step // <Py_ssize_t>sizeof(Entry)
    if across == 1 and down == p:
        for i in range(count * p):
            out[i] = start[i]
    elif across == 1:
        for i in range(count):
            for j in range(p):
                out[i * p + j] = start[i * down + j]
    elif labs(across) < labs(down) and p >= SHORT_ROW:
        for i in range(count):
            for j in range(p):
                out[i * p + j] = start[i * down + j * across]
    else:  # four columns at a time, each of which is one stream from memory
        for group in range(p // 4):
            for i in range(count):
                for k in range(4):
                    out[i * p + 4 * group + k] = start[i * down + (4 * group + k) * across]
        for j in range(p - p % 4, p):
            for i in range(count):
                out[i * p + j] = start[i * down + j * across]
