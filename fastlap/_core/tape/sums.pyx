"""Sums, dot products and running sums."""

from libc.string cimport memcpy

from fastlap._core.simd.simd cimport simd
from fastlap._core.tape.operation cimport Call, Operation


cdef class RowSums(Operation):
    """The sum of each row of a matrix."""

    cdef Py_ssize_t columns

    def __init__(self, Py_ssize_t rows, Py_ssize_t columns):
        self.size, self.columns = rows, columns
        self.input_sizes = (rows * columns,)
        self.nanoseconds = rows * (2 + 0.05 * columns)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            call.y[i] = simd.sum(call.x[0] + i * self.columns, self.columns)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            simd.add_to_each(call.dx[0] + i * self.columns, call.dy[i], self.columns)


cdef class ColumnSums(Operation):
    """The sum of each column of a matrix."""

    cdef Py_ssize_t rows

    def __init__(self, Py_ssize_t rows, Py_ssize_t columns):
        self.rows, self.size = rows, columns
        self.input_sizes = (rows * columns,)
        self.nanoseconds = rows * (2 + 0.1 * columns)

    @property
    def long_side(self):
        return self.size

    def narrowed(self, Py_ssize_t columns, Py_ssize_t width):
        return (ColumnSums(self.rows, width), (True,)) if columns == self.size else None

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        memcpy(call.y, call.x[0], self.size * sizeof(double))
        for i in range(1, self.rows):
            simd.accumulate(call.y, 1, call.x[0] + i * self.size, self.size)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.rows):
            simd.accumulate(call.dx[0] + i * self.size, 1, call.dy, self.size)


cdef class Dot(Operation):
    """The dot product of two vectors."""

    cdef Py_ssize_t length

    def __init__(self, Py_ssize_t length):
        self.size, self.length = 1, length
        self.input_sizes = (length, length)
        self.nanoseconds = 0.1 * length

    cdef bint forward(self, Call* call) noexcept nogil:
        call.y[0] = simd.dot(call.x[0], call.x[1], self.length)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef int k
        if call.dy[0] == 0:  # the other vector may be infinite, in a branch that `where` drops
            return
        if call.dx[0] == call.dx[1]:  # a sum of squares
            simd.accumulate(call.dx[0], 2 * call.dy[0], call.x[0], self.length)
            return
        for k in range(2):
            if call.dx[k]:
                simd.accumulate(call.dx[k], call.dy[0], call.x[1 - k], self.length)


cdef class RunningSums(Operation):
    """The cumulative sums along each row of a matrix."""

    cdef Py_ssize_t rows, columns

    def __init__(self, Py_ssize_t rows, Py_ssize_t columns):
        self.rows, self.columns = rows, columns
        self.size = rows * columns
        self.input_sizes = (self.size,)
        self.nanoseconds = 0.7 * self.size

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t row, i
        cdef double total
        for row in range(self.rows):
            total = 0
            for i in range(row * self.columns, (row + 1) * self.columns):
                total += call.x[0][i]
                call.y[i] = total
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t row, i
        cdef double total
        for row in range(self.rows):
            total = 0
            for i in range((row + 1) * self.columns - 1, row * self.columns - 1, -1):
                total += call.dy[i]
                call.dx[0][i] += total
