"""The recursive part of a linear filter."""

from fastlap._core.tape.operation cimport Call, Operation


cdef class Recurrence(Operation):
    """y[t] = x[t] - a[0] y[t - 1] - ... - a[order - 1] y[t - order] along each row, with y zero before the start.

    The inputs are the matrix x and the coefficients a.
    """

    cdef Py_ssize_t rows, columns, order

    def __init__(self, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t order):
        self.rows, self.columns, self.order = rows, columns, order
        self.size = rows * columns
        self.input_sizes = (self.size, order)
        self.nanoseconds = self.size * (2 + 0.5 * order)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t row, t, lag
        cdef double* y
        cdef double total
        for row in range(self.rows):
            y = call.y + row * self.columns
            for t in range(self.columns):
                total = call.x[0][row * self.columns + t]
                for lag in range(min(t, self.order), 0, -1):  # the newest last, so that the others need not wait
                    total -= call.x[1][lag - 1] * y[t - lag]
                y[t] = total
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        """The adjoints of x obey the same recurrence, backwards in time."""
        cdef Py_ssize_t row, t, lag
        cdef double* y
        cdef double* dy
        cdef double adjoint
        for row in range(self.rows):
            y, dy = call.y + row * self.columns, call.dy + row * self.columns
            for t in range(self.columns - 1, -1, -1):
                adjoint = dy[t]
                if adjoint == 0:  # an unused output may be infinite
                    continue
                if call.dx[0]:
                    call.dx[0][row * self.columns + t] += adjoint
                for lag in range(1, min(t, self.order) + 1):
                    dy[t - lag] -= call.x[1][lag - 1] * adjoint
                    if call.dx[1]:
                        call.dx[1][lag - 1] -= y[t - lag] * adjoint
