"""The geometric path from a mixture of Gaussians to a target."""

from libc.math cimport INFINITY, exp, isfinite, log
from libc.string cimport memset

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target


cdef class Tempered(Target):
    """power * inner + (1 - power) log q, where q = sum_k exp(log_heights[k] - |whiteners[k] (v - centres[k])|^2 / 2).

    At a power of zero it is log q everywhere, and the inner target is not called.
    """

    cdef Target inner
    cdef double power
    cdef const double[::1] log_heights
    cdef const double[:, ::1] centres
    cdef const double[:, :, ::1] whiteners

    def __init__(self, Target inner not None, double power, log_heights, centres, whiteners):
        count, dim = len(log_heights), inner.dim
        if not count or centres.shape != (count, dim) or whiteners.shape != (count, dim, dim):
            raise ValueError(f"These are not the parts of {count} Gaussians in {dim} coordinates.")
        self.inner, self.power = inner, power
        self.log_heights, self.centres, self.whiteners = log_heights, centres, whiteners
        self.dim, self.order = dim, min(inner.order, 1)
        self.work_size = max(inner.work_size, (count + 1) * padded(dim) + padded(count))

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, k, dim = self.dim, count = self.log_heights.shape[0]
        cdef Status status
        if self.power:
            status = self.inner.evaluate(v, value, grad, NULL, work)
            if status != OK:
                return status
        else:
            value[0] = 0
            if grad:
                memset(grad, 0, dim * sizeof(double))

        cdef double* scores = work + padded(dim)  # a row for each Gaussian
        cdef double* terms = scores + count * padded(dim)
        cdef double top = -INFINITY, total = 0
        for k in range(count):
            for i in range(dim):
                work[i] = v[i] - self.centres[k, i]
            simd.dot_rows(&self.whiteners[k, 0, 0], dim, dim, dim, work, scores + k * padded(dim))
            terms[k] = self.log_heights[k] - simd.dot(scores + k * padded(dim), scores + k * padded(dim), dim) / 2
            top = max(top, terms[k])
        for k in range(count):
            terms[k] = exp(terms[k] - top)
            total += terms[k]
        value[0] = self.power * value[0] + (1 - self.power) * (top + log(total))
        if grad:
            for i in range(dim):
                grad[i] *= self.power
            for k in range(count):
                simd.combine_rows(&self.whiteners[k, 0, 0], dim, dim, dim, scores + k * padded(dim), work)
                for i in range(dim):
                    grad[i] -= (1 - self.power) * terms[k] / total * work[i]
        return OK if isfinite(value[0]) else REJECTED

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
