"""Positions that depend on variables: finding them, and reading a table at them. None of this needs a branch.

A position travels as a double, and has no derivative.
"""

from libc.math cimport NAN
from libc.string cimport memcpy

from fastlap._core.tape.operation cimport Call, Operation

import math


cdef inline bint precedes(double a, double b) noexcept nogil:
    """NumPy's order, in which NaN comes last."""
    return a < b or (b != b and a == a)


cdef class Take(Operation):
    """The entries of a table at `size` positions. A position outside the table gives NaN."""

    cdef Py_ssize_t length

    def __init__(self, Py_ssize_t length, Py_ssize_t size):
        self.length, self.size = length, size
        self.input_sizes = (length, size)
        self.nanoseconds = 0.7 * size

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            call.y[i] = call.x[0][<Py_ssize_t>call.x[1][i]] if 0 <= call.x[1][i] < self.length else NAN
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        if not call.dx[0]:
            return
        for i in range(self.size):
            if 0 <= call.x[1][i] < self.length:
                call.dx[0][<Py_ssize_t>call.x[1][i]] += call.dy[i]


cdef class SearchSorted(Operation):
    """For each of `size` numbers, how many entries of a sorted table precede it, or also equal it if `right`."""

    cdef Py_ssize_t length
    cdef bint right

    def __init__(self, Py_ssize_t length, Py_ssize_t size, bint right):
        self.length, self.size, self.right = length, size, right
        self.input_sizes = (length, size)
        self.nanoseconds = 2 * size * math.log2(length + 1)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, low, high, middle
        cdef const double* table = call.x[0]
        cdef double number
        for i in range(self.size):
            low, high, number = 0, self.length, call.x[1][i]
            while low < high:
                middle = (low + high) >> 1
                if (not precedes(number, table[middle])) if self.right else precedes(table[middle], number):
                    low = middle + 1
                else:
                    high = middle
            call.y[i] = low
        return True


cdef class ArgSort(Operation):
    """The positions that sort each row of a matrix. Equal entries keep their order."""

    cdef Py_ssize_t rows, columns

    def __init__(self, Py_ssize_t rows, Py_ssize_t columns):
        self.rows, self.columns = rows, columns
        self.size, self.scratch_size = rows * columns, columns
        self.input_sizes = (self.size,)
        self.nanoseconds = 3 * self.size * math.log2(columns + 1)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t row, i
        for row in range(self.rows):
            for i in range(self.columns):
                call.y[row * self.columns + i] = i
            merge_sort(call.x[0] + row * self.columns, call.y + row * self.columns, self.columns, call.scratch)
        return True


cdef void merge_sort(const double* keys, double* positions, Py_ssize_t count, double* spare) noexcept nogil:
    """Sort the positions by their keys."""
    if count < 2:
        return
    cdef Py_ssize_t half = count >> 1, left = 0, right = half, merged = 0
    merge_sort(keys, positions, half, spare)
    merge_sort(keys, positions + half, count - half, spare)
    memcpy(spare, positions, half * sizeof(double))
    while left < half:
        if right < count and precedes(keys[<Py_ssize_t>positions[right]], keys[<Py_ssize_t>spare[left]]):
            positions[merged] = positions[right]
            right += 1
        else:
            positions[merged] = spare[left]
            left += 1
        merged += 1
