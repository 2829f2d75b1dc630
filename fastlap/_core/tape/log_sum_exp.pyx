"""The log of a sum of exponentials, as mixtures and hidden Markov models take it."""

from libc.float cimport DBL_MAX

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.tape.operation cimport Call, Operation


cdef extern from "scalar.h":
    enum:
        OPERATION_add, OPERATION_subtract, OPERATION_divide, OPERATION_maximum, OPERATION_minimum, OPERATION_keep_if

cdef enum:
    # The columns that pass through the stages together. For a few rows, they stay in the L1 cache.
    BLOCK = 256
    # The value of `repeats` for a kernel's second argument.
    SECOND_REPEATED = 2

# The peaks are held between these, since an infinite one less itself would be NaN.
cdef double LOWEST = -DBL_MAX, HIGHEST = DBL_MAX


cdef class LogSumExp(Operation):
    """log(sum(exp(x))) down each column of a matrix, which has two rows or more.

    For each block of columns, the scratch keeps a row of sums, and then the rows of exp(x - peak) that they add up.
    """

    cdef Py_ssize_t rows

    def __init__(self, Py_ssize_t rows, Py_ssize_t columns):
        if rows < 2:
            raise ValueError(f"LogSumExp needs two rows or more, and not {rows}.")
        self.rows, self.size = rows, columns
        self.input_sizes = (rows * columns,)
        self.scratch_size = (rows + 1) * padded(columns)
        self.nanoseconds = 30 + self.scratch_size

    @property
    def long_side(self):
        return self.size

    def narrowed(self, Py_ssize_t columns, Py_ssize_t width):
        return (LogSumExp(self.rows, width), (True,)) if columns == self.size else None

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double[BLOCK] peaks
        cdef Py_ssize_t first = 0, width, row
        cdef const double* x
        cdef double* totals
        cdef double* terms
        while first < self.size:
            width = padded(min(<Py_ssize_t>BLOCK, self.size - first))
            x, totals = call.x[0] + first, call.scratch + first * (self.rows + 1)
            terms = totals + width
            simd.binary(OPERATION_maximum, x, &LOWEST, SECOND_REPEATED, width, peaks)
            for row in range(1, self.rows):
                simd.binary(OPERATION_maximum, peaks, x + row * self.size, 0, width, peaks)
            simd.binary(OPERATION_minimum, peaks, &HIGHEST, SECOND_REPEATED, width, peaks)
            for row in range(self.rows):
                simd.binary(OPERATION_subtract, x + row * self.size, peaks, 0, width, terms + row * width)
            simd.exp(terms, self.rows * width, terms)
            simd.binary(OPERATION_add, terms, terms + width, 0, width, totals)
            for row in range(2, self.rows):
                simd.accumulate(totals, 1, terms + row * width, width)
            simd.log(totals, width, call.y + first)
            simd.accumulate(call.y + first, 1, peaks, width)
            first += width
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef double[BLOCK] factors
        cdef Py_ssize_t first = 0, width, row
        cdef const double* totals
        while first < self.size:
            width = padded(min(<Py_ssize_t>BLOCK, self.size - first))
            totals = call.scratch + first * (self.rows + 1)
            simd.binary(OPERATION_divide, call.dy + first, totals, 0, width, factors)
            simd.binary(OPERATION_keep_if, call.dy + first, factors, 0, width, factors)  # an unused column may be NaN
            for row in range(self.rows):
                simd.unary_adjoints(totals + (row + 1) * width, width, factors, call.dx[0] + row * self.size + first)
            first += width
