"""A target in other linear coordinates, or on a slice."""

from libc.string cimport memcpy

from fastlap._core.simd.simd cimport aligned_copy, padded, simd
from fastlap._core.targets.substitution cimport Substitution
from fastlap._core.targets.target cimport OK, Status, Target

import numpy as np


cdef class Linear(Substitution):
    """The inner target at centre + z @ axes, as a function of z. It has a gradient if that has, and never a Hessian."""

    cdef const double[::1] centre

    def __init__(self, Target inner not None, centre, shape):
        self.centre = np.array(centre, dtype=np.float64)
        if not (self.centre.shape[0] == shape[1] == inner.dim and shape[0]):
            raise ValueError(f"The centre and at least one axis must have {inner.dim} coordinates.")
        self.inner = inner
        self.dim, self.order = shape[0], min(inner.order, 1)
        self.work_size = 2 * padded(inner.dim) + inner.work_size

    cdef void project(self, const double* gradient, double* out) noexcept nogil:
        """axes @ gradient."""

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t size = padded(self.inner.dim)
        cdef double* gradient = work + size
        self.move(v, work, NULL)
        cdef Status status = self.inner.evaluate(work, value, gradient if grad else NULL, NULL, gradient + size)
        if status == OK and grad:
            self.project(gradient, grad)
        return status


cdef class Affine(Linear):
    """`axes` is an array."""

    cdef const double[::1] axes

    def __init__(self, Target inner not None, centre, axes):
        super().__init__(inner, centre, np.shape(axes))
        rows = np.zeros((self.dim, padded(inner.dim)))
        rows[:, :inner.dim] = axes
        self.axes = aligned_copy(rows)

    cdef double move(self, const double* v, double* point, double* work) noexcept nogil:
        cdef Py_ssize_t i, size = self.inner.dim
        simd.combine_rows(&self.axes[0], padded(size), self.dim, size, v, point)
        for i in range(size):
            point[i] += self.centre[i]
        return 0

    cdef void project(self, const double* gradient, double* out) noexcept nogil:
        simd.dot_rows(&self.axes[0], padded(self.inner.dim), self.dim, self.inner.dim, gradient, out)

    def moved(self, rows):
        cdef Py_ssize_t stride = padded(self.inner.dim)
        axes = np.asarray(self.axes)[:self.dim * stride].reshape(self.dim, stride)[:, :self.inner.dim]
        with np.errstate(invalid="ignore", over="ignore"):
            return rows @ axes + self.centre, np.zeros(len(rows))


cdef class SparseAffine(Linear):
    """`axes` is one of SciPy's sparse arrays."""

    cdef const double[::1] entries
    cdef const Py_ssize_t[::1] columns, starts

    def __init__(self, Target inner not None, centre, axes):
        super().__init__(inner, centre, axes.shape)
        rows = axes.tocsr()
        self.entries = rows.data.astype(np.float64)
        self.columns, self.starts = rows.indices.astype(np.intp), rows.indptr.astype(np.intp)

    cdef double move(self, const double* v, double* point, double* work) noexcept nogil:
        cdef Py_ssize_t i, k
        memcpy(point, &self.centre[0], self.inner.dim * sizeof(double))
        for i in range(self.dim):
            for k in range(self.starts[i], self.starts[i + 1]):
                point[self.columns[k]] += v[i] * self.entries[k]
        return 0

    cdef void project(self, const double* gradient, double* out) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef double total
        for i in range(self.dim):
            total = 0
            for k in range(self.starts[i], self.starts[i + 1]):
                total += gradient[self.columns[k]] * self.entries[k]
            out[i] = total


cdef class Slice(Linear):
    """The `free` coordinates, with the others as they are at this point."""

    cdef const Py_ssize_t[::1] free

    def __init__(self, Target inner not None, point, free):
        super().__init__(inner, point, (len(free), len(point)))
        self.free = np.arange(inner.dim)[free]

    cdef double move(self, const double* v, double* point, double* work) noexcept nogil:
        cdef Py_ssize_t i
        memcpy(point, &self.centre[0], self.inner.dim * sizeof(double))
        for i in range(self.dim):
            point[self.free[i]] = v[i]
        return 0

    cdef void project(self, const double* gradient, double* out) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.dim):
            out[i] = gradient[self.free[i]]
