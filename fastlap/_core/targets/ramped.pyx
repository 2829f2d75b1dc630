"""A target that is raised in the far tails of some coordinates, so that chains visit those more often."""

from libc.math cimport exp, log
from libc.string cimport memcpy

from fastlap._core.targets.substitution cimport Substitution
from fastlap._core.targets.target cimport OK, Status, Target

import numpy as np

cdef double MOST_EXPONENT = 100  # by which a factor has long been level; it keeps exp finite


cdef class Ramped(Substitution):
    """The inner density times (1 + r) / (1 + r / `most`) for each of some coordinates, r = exp(slope (v - start))."""

    cdef const Py_ssize_t[::1] coordinates
    cdef const double[::1] starts, slopes
    cdef double most

    def __init__(self, Target inner not None, coordinates, starts, slopes, double most):
        self.coordinates = np.arange(inner.dim)[coordinates]
        self.starts, self.slopes = np.broadcast_to([starts, slopes], (2, len(coordinates))).astype(np.float64, "C")
        self.inner, self.most = inner, most
        self.dim, self.order, self.work_size = inner.dim, min(inner.order, 1), inner.work_size

    cdef double log_factor(self, const double* v, double* grad) noexcept nogil:
        """It adds its gradient to any `grad`."""
        cdef Py_ssize_t k
        cdef double r, total = 0
        for k in range(self.coordinates.shape[0]):
            r = exp(min(self.slopes[k] * (v[self.coordinates[k]] - self.starts[k]), MOST_EXPONENT))
            total += log((1 + r) / (1 + r / self.most))
            if grad:
                grad[self.coordinates[k]] += self.slopes[k] * (r / (1 + r) - r / (self.most + r))
        return total

    cdef double move(self, const double* v, double* point, double* work) noexcept nogil:
        memcpy(point, v, self.dim * sizeof(double))
        return self.log_factor(v, NULL)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Status status = self.inner.evaluate(v, value, grad, NULL, work)
        if status == OK:
            value[0] += self.log_factor(v, grad)
        return status
