"""A target in other linear coordinates, or on a slice."""

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.targets.target cimport OK, Status, Target

import numpy as np


cdef class Affine(Target):
    """The inner target at centre + z @ axes, as a function of z. It has a gradient if that has, and never a Hessian."""

    cdef Target inner
    cdef const double[::1] centre
    cdef const double[:, ::1] axes

    def __init__(self, Target inner not None, centre, axes):
        self.centre, self.axes = np.array(centre, dtype=np.float64), np.array(axes, dtype=np.float64, order="C")
        if not self.centre.shape[0] == self.axes.shape[1] == inner.dim:
            raise ValueError(f"The centre and each axis must have {inner.dim} coordinates.")
        self.inner = inner
        self.dim, self.order = self.axes.shape[0], min(inner.order, 1)
        self.work_size = 2 * padded(inner.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, size = self.inner.dim
        cdef double* point = work
        cdef double* gradient = work + padded(size)
        simd.combine_rows(&self.axes[0, 0], size, self.dim, size, v, point)
        for i in range(size):
            point[i] += self.centre[i]
        cdef Status status = self.inner.evaluate(point, value, gradient if grad else NULL, NULL,
                                                 gradient + padded(size))
        if status == OK and grad:
            simd.dot_rows(&self.axes[0, 0], size, self.dim, size, gradient, grad)
        return status

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
