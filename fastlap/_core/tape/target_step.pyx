"""A compiled target, such as a log-partition function, as a step of a record."""

from libc.math cimport NAN

from fastlap._core.simd.simd cimport padded
from fastlap._core.tape.matrices cimport add_product, by_rows
from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.targets.target cimport OK, Target


cdef class TargetStep(Operation):
    """The value, or with `order` 1 the gradient, of a target that never fails. It is NaN at a rejected point."""

    cdef Target target
    cdef int order

    def __init__(self, Target target not None, int order, double nanoseconds):
        if not 0 <= order < target.order:
            raise ValueError(f"The order must be below the target's, which is {target.order}.")
        self.target, self.order, self.nanoseconds = target, order, nanoseconds
        self.input_sizes = (target.dim,)
        self.size = target.dim if order else 1
        self.scratch_size = padded(target.work_size) + self.size * target.dim

    cdef inline double* jacobian(self, Call* call) noexcept nogil:
        return call.scratch + padded(self.target.work_size)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double* jacobian = self.jacobian(call) if call.differentiate else NULL
        cdef double value
        cdef Py_ssize_t i
        if self.order:
            status = self.target.evaluate(call.x[0], &value, call.y, jacobian, call.scratch)
        else:
            status = self.target.evaluate(call.x[0], call.y, jacobian, NULL, call.scratch)
        if status != OK:
            for i in range(self.size):
                call.y[i] = NAN
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t dim = self.target.dim
        if call.dx[0] and call.y[0] == call.y[0]:
            add_product(1, by_rows(call.dx[0], dim), 1, by_rows(call.dy, self.size), by_rows(self.jacobian(call), dim),
                        1, self.size, dim)
