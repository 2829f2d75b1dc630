# cells.pyx explains the encoding. A cell is handled here as its 64 bits.

from libc.stdint cimport int64_t

cdef enum:
    POSITION_BITS = 28
    STEP_BITS = 22
    # The 14 bits above those: a positive quiet NaN, with one more bit that no arithmetic sets.
    TAG = 0x1FFF


cdef inline bint is_variable(int64_t cell) noexcept nogil:
    return cell >> (POSITION_BITS + STEP_BITS) == TAG


cdef inline Py_ssize_t step_in(int64_t cell) noexcept nogil:
    return (cell >> POSITION_BITS) & ((1 << STEP_BITS) - 1)


cdef inline Py_ssize_t position_in(int64_t cell) noexcept nogil:
    return cell & ((1 << POSITION_BITS) - 1)


cdef inline int64_t first_cell(Py_ssize_t step) noexcept nogil:
    return ((<int64_t>TAG << STEP_BITS) | step) << POSITION_BITS
