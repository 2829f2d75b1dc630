"""The log of a sum of exponentials, as mixtures and hidden Markov models take it."""

from libc.math cimport INFINITY, fabs

from fastlap._core.simd.simd cimport simd
from fastlap._core.tape.operation cimport Call, Operation

cdef enum:
    # The columns that pass through the stages together. For a few rows, they stay in the L1 cache.
    BLOCK = 256


cdef class LogSumExp(Operation):
    """log(sum(exp(x))) down each column of a matrix.

    The scratch keeps the sum of exp(x - peak) for each column, and then those exponentials, block by block.
    """

    cdef Py_ssize_t rows

    def __init__(self, Py_ssize_t rows, Py_ssize_t columns):
        self.rows, self.size = rows, columns
        self.input_sizes = (rows * columns,)
        self.scratch_size = (rows + 1) * columns
        self.nanoseconds = 30 + 1.5 * self.scratch_size

    @property
    def long_side(self):
        return self.size

    def narrowed(self, Py_ssize_t columns, Py_ssize_t width):
        return (LogSumExp(self.rows, width), (True,)) if columns == self.size else None

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double[BLOCK] peaks
        cdef Py_ssize_t first = 0, count, row, i
        cdef const double* x
        cdef double* totals
        cdef double* terms
        while first < self.size:
            count = min(<Py_ssize_t>BLOCK, self.size - first)
            totals, terms = call.scratch + first, call.scratch + self.size + first * self.rows
            for i in range(count):
                peaks[i], totals[i] = -INFINITY, 0
            for row in range(self.rows):
                x = call.x[0] + row * self.size + first
                for i in range(count):
                    peaks[i] = x[i] if x[i] > peaks[i] else peaks[i]
            for i in range(count):  # an infinite peak less itself would be NaN
                peaks[i] = peaks[i] if fabs(peaks[i]) < INFINITY else 0
            for row in range(self.rows):
                x = call.x[0] + row * self.size + first
                for i in range(count):
                    terms[row * count + i] = x[i] - peaks[i]
            simd.exp(terms, self.rows * count, terms)
            for row in range(self.rows):
                for i in range(count):
                    totals[i] += terms[row * count + i]
            simd.log(totals, count, call.y + first)
            for i in range(count):
                call.y[first + i] += peaks[i]
            first += count
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef double[BLOCK] factors
        cdef Py_ssize_t first = 0, count, row, i
        cdef const double* totals
        cdef const double* terms
        cdef double* dx
        while first < self.size:
            count = min(<Py_ssize_t>BLOCK, self.size - first)
            totals, terms = call.scratch + first, call.scratch + self.size + first * self.rows
            for i in range(count):  # a column that is all -inf has no slope
                factors[i] = call.dy[first + i] / totals[i] if totals[i] > 0 else 0
            for row in range(self.rows):
                dx = call.dx[0] + row * self.size + first
                for i in range(count):  # a column that `where` drops may hold NaN
                    dx[i] += factors[i] * terms[row * count + i] if factors[i] != 0 else 0
            first += count
