"""Products of matrices."""

from fastlap._core.simd.simd cimport simd
from fastlap._core.tape.operation cimport Call, Operation


cdef class Product(Operation):
    """A B, for row-major A of shape (m, k) and B of shape (k, n). It is fastest when n is the long side."""

    cdef readonly Py_ssize_t m, k, n

    def __init__(self, Py_ssize_t m, Py_ssize_t k, Py_ssize_t n):
        self.m, self.k, self.n = m, k, n
        self.input_sizes = (m * k, k * n)
        self.size = m * n
        self.scratch_size = k
        self.nanoseconds = m * (5 + 0.06 * k * n)

    @property
    def long_side(self):
        return self.n

    def narrowed(self, Py_ssize_t columns, Py_ssize_t width):
        return (Product(self.m, self.k, width), (False, True)) if columns == self.n else None

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.m):
            simd.combine_rows(call.x[1], self.n, self.k, self.n, call.x[0] + i * self.k, call.y + i * self.n)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(self.m):
            if call.dx[0]:
                simd.dot_rows(call.x[1], self.n, self.k, self.n, call.dy + i * self.n, call.scratch)
                simd.accumulate(call.dx[0] + i * self.k, 1, call.scratch, self.k)
            if call.dx[1]:
                for j in range(self.k):
                    simd.accumulate(call.dx[1] + j * self.n, call.x[0][i * self.k + j], call.dy + i * self.n, self.n)
