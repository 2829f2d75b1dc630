"""Products of matrices, and the same operation on each matrix of a stack."""

from libc.string cimport memset

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.tape.matrices cimport PACKED_ENTRIES, Matrix, add_product, by_rows, stored, transposed
from fastlap._core.tape.operation cimport MAX_INPUTS, Call, Operation

import numpy as np


cdef class Product(Operation):
    """A B by rows, for A of shape (m, k) and B of shape (k, n). It is fastest when n is the long side.

    A and B are each given by rows, unless they are said to be given by columns.
    """

    cdef readonly Py_ssize_t m, k, n
    cdef readonly bint a_by_columns, b_by_columns

    def __init__(self, Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint a_by_columns=False, bint b_by_columns=False):
        self.m, self.k, self.n = m, k, n
        self.a_by_columns, self.b_by_columns = a_by_columns and min(m, k) > 1, b_by_columns and min(k, n) > 1
        self.input_sizes = (m * k, k * n)
        self.size = m * n
        self.nanoseconds = 5 + (0.05 + 0.02 * m) * k * n

    @property
    def long_side(self):
        return self.n

    def narrowed(self, Py_ssize_t columns, Py_ssize_t width):
        if columns != self.n or self.b_by_columns:
            return None
        return Product(self.m, self.k, width, self.a_by_columns), (False, True)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t m = self.m, k = self.k, n = self.n
        if m == 1 and not self.b_by_columns and k * n >= PACKED_ENTRIES:  # this kernel reads memory faster
            simd.combine_rows(call.x[1], n, k, n, call.x[0], call.y)
        else:
            add_product(0, by_rows(call.y, n), 1, stored(call.x[0], m, k, self.a_by_columns),
                        stored(call.x[1], k, n, self.b_by_columns), m, k, n)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t m = self.m, k = self.k, n = self.n
        cdef Matrix a = stored(call.x[0], m, k, self.a_by_columns), b = stored(call.x[1], k, n, self.b_by_columns)
        cdef Matrix dy = by_rows(call.dy, n)
        if call.dx[0]:
            add_product(1, stored(call.dx[0], m, k, self.a_by_columns), 1, dy, transposed(b), m, n, k)
        if call.dx[1]:
            add_product(1, stored(call.dx[1], k, n, self.b_by_columns), 1, transposed(a), dy, k, m, n)


cdef class SparseProduct(Operation):
    """A B, for a constant sparse A with `column_count` columns, and a B with `width` columns that is given by rows.

    A is in compressed sparse row form: for each e from starts[i] up to starts[i + 1], its row i has weights[e] in the
    column columns[e]. Entries in the same place add up.
    """

    cdef readonly object starts, columns, weights
    cdef readonly Py_ssize_t row_count, column_count, width
    cdef const Py_ssize_t[::1] start_view
    cdef const int[::1] column_view
    cdef const double[::1] weight_view

    def __init__(self, starts, columns, weights, Py_ssize_t column_count, Py_ssize_t width=1):
        starts, columns = np.array(starts, np.intp), np.asarray(columns)
        if starts[0] != 0 or (np.diff(starts) < 0).any() or not starts[len(starts) - 1] == len(columns) == len(weights):
            raise ValueError("The starts of the rows must rise from zero to the number of entries.")
        if len(columns) and not 0 <= columns.min() <= columns.max() < column_count:
            raise ValueError(f"The columns must be from 0 to {column_count - 1}.")
        self.starts, self.columns, self.weights = starts, columns.astype(np.intc), np.array(weights, np.float64)
        for array in (self.starts, self.columns, self.weights):
            array.flags.writeable = False
        self.start_view, self.column_view, self.weight_view = self.starts, self.columns, self.weights
        self.row_count, self.column_count, self.width = len(starts) - 1, column_count, width
        self.input_sizes = (column_count * width,)
        self.size = self.row_count * width
        self.nanoseconds = (self.row_count + 0.5 * len(columns)) * (1 if width == 1 else 5 + 0.1 * width)

    def rows(self, Py_ssize_t first, Py_ssize_t last):
        """The product with the rows of A from `first` up to `last`. It takes the same input."""
        starts = self.starts[first:last + 1]
        entries = slice(starts[0], starts[len(starts) - 1])
        return SparseProduct(starts - starts[0], self.columns[entries], self.weights[entries], self.column_count,
                             self.width)

    cdef bint forward(self, Call* call) noexcept nogil:
        if not self.weight_view.shape[0] or self.width > 1:
            memset(call.y, 0, self.size * sizeof(double))
        if not self.weight_view.shape[0]:
            return True
        cdef const Py_ssize_t* starts = &self.start_view[0]
        cdef const int* columns = &self.column_view[0]
        cdef const double* weights = &self.weight_view[0]
        cdef const double* x = call.x[0]
        cdef double* y = call.y
        cdef Py_ssize_t i, e = 0, width = self.width
        cdef double even, odd  # two sums, so that an addition need not wait for the one before
        if width > 1:
            for i in range(self.row_count):
                for e in range(starts[i], starts[i + 1]):
                    simd.accumulate(y + i * width, weights[e], x + columns[e] * width, width)
            return True
        for i in range(self.row_count):
            even = odd = 0
            while e + 1 < starts[i + 1]:
                even += weights[e] * x[columns[e]]
                odd += weights[e + 1] * x[columns[e + 1]]
                e += 2
            if e < starts[i + 1]:
                even += weights[e] * x[columns[e]]
                e += 1
            y[i] = even + odd
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        if not self.weight_view.shape[0] or not call.dx[0]:
            return
        cdef const Py_ssize_t* starts = &self.start_view[0]
        cdef const int* columns = &self.column_view[0]
        cdef const double* weights = &self.weight_view[0]
        cdef double* dx = call.dx[0]
        cdef Py_ssize_t i, e, width = self.width
        cdef double adjoint
        if width > 1:
            for i in range(self.row_count):
                for e in range(starts[i], starts[i + 1]):
                    simd.accumulate(dx + columns[e] * width, weights[e], call.dy + i * width, width)
            return
        for i in range(self.row_count):
            adjoint = call.dy[i]
            for e in range(starts[i], starts[i + 1]):
                dx[columns[e]] += weights[e] * adjoint


cdef class Stack(Operation):
    """An operation on each of `count` sets of inputs, which lie one after another. It must touch no padding."""

    cdef Operation operation
    cdef Py_ssize_t count, input_count
    cdef Py_ssize_t[MAX_INPUTS] steps

    def __init__(self, Operation operation not None, Py_ssize_t count):
        self.operation, self.count, self.input_count = operation, count, len(operation.input_sizes)
        for k, size in enumerate(operation.input_sizes):
            self.steps[<Py_ssize_t>k] = size
        self.input_sizes = tuple([count * size for size in operation.input_sizes])
        self.size = count * operation.size
        self.scratch_size = count * padded(operation.scratch_size)
        self.nanoseconds = count * (2 + operation.nanoseconds)

    cdef Call part(self, Call* call, Py_ssize_t index) noexcept nogil:
        """What forward() needs of the call for one set of inputs."""
        cdef Call part = call[0]
        cdef Py_ssize_t k
        for k in range(self.input_count):
            part.x[k] += index * self.steps[k]
        part.y += index * self.operation.size
        part.scratch += index * padded(self.operation.scratch_size)
        return part

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Call part
        cdef Py_ssize_t index
        for index in range(self.count):
            part = self.part(call, index)
            if not self.operation.forward(&part):
                return False
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Call part
        cdef Py_ssize_t index, k
        for index in range(self.count):
            part = self.part(call, index)
            part.dy += index * self.operation.size
            for k in range(self.input_count):
                if part.dx[k]:
                    part.dx[k] += index * self.steps[k]
            self.operation.backward(&part)
