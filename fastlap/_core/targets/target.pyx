"""The base classes of target.pxd, and a likelihood with its prior."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, isfinite

from fastlap._core.simd.simd cimport aligned_empty
from fastlap._core.util.clock cimport seconds, signals_due

import numpy as np


cdef class Target:
    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        return FAILED

    cdef int raise_failure(self) except -1:
        raise NotImplementedError(f"{type(self).__name__} does not define evaluate")

    def __call__(self, const double[::1] v, int order):
        """(value, gradient, Hessian)[:order + 1]. The value is not finite at a rejected point."""
        if v.shape[0] != self.dim or not 0 <= order <= self.order:
            raise ValueError(f"This target takes {self.dim} coordinates and has derivatives up to order {self.order}.")
        derivatives = [np.empty((self.dim,) * rank) for rank in range(1, order + 1)]
        cdef double[::1] work = aligned_empty(self.work_size)
        cdef double[::1] grad = derivatives[0] if order >= 1 else None
        cdef double[:, ::1] hess = derivatives[1] if order == 2 else None
        cdef double value = NAN
        cdef Status status
        with nogil:
            status = self.evaluate(&v[0], &value, &grad[0] if order >= 1 else NULL,
                                   &hess[0, 0] if order == 2 else NULL, &work[0])
        if status == FAILED:
            self.raise_failure()
        if status == REJECTED:
            for derivative in derivatives:
                derivative.fill(NAN)
        return (value, *derivatives)

    def values(self, rows):
        """The value at each row, which is not finite where a point is rejected."""
        cdef const double[:, ::1] points = np.ascontiguousarray(rows)
        if points.shape[1] != self.dim:
            raise ValueError(f"This target takes {self.dim} coordinates, not {points.shape[1]}.")
        result = np.full(points.shape[0], NAN)
        cdef double[::1] out = result, work = aligned_empty(self.work_size)
        cdef Py_ssize_t i
        cdef double last_signal_check = seconds()
        with nogil:
            for i in range(points.shape[0]):
                if self.evaluate(&points[i, 0], &out[i], NULL, NULL, &work[0]) == FAILED:
                    with gil:
                        self.raise_failure()
                if signals_due(&last_signal_check):
                    with gil:
                        PyErr_CheckSignals()
        return result


cdef class Prior:
    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        pass

    def __call__(self, const double[::1] v):
        """The value, gradient and Hessian of the log prior, less its constant."""
        if v.shape[0] != self.dim:
            raise ValueError(f"This prior takes {self.dim} coordinates, not {v.shape[0]}.")
        gradient, hessian = np.zeros(self.dim), np.zeros((self.dim, self.dim))
        cdef double[:, ::1] hess = hessian
        cdef double[::1] grad = gradient, work = aligned_empty(self.work_size)
        cdef double value = 0
        self.add(&v[0], &value, &grad[0], &hess[0, 0], &work[0])
        return value, gradient, hessian

    def precision(self, v):
        """Minus the Hessian of the log prior."""
        return -self(v)[2]


cdef class Penalised(Target):
    """A log-likelihood plus a log prior."""

    cdef Target likelihood
    cdef Prior prior

    def __init__(self, Target likelihood not None, Prior prior not None):
        if prior.dim != likelihood.dim:
            raise ValueError(f"The prior has {prior.dim} coordinates and the likelihood {likelihood.dim}.")
        self.likelihood, self.prior = likelihood, prior
        self.dim, self.order = likelihood.dim, likelihood.order
        self.work_size = max(likelihood.work_size, prior.work_size)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Status status = self.likelihood.evaluate(v, value, grad, hess, work)
        if status != OK:
            return status
        self.prior.add(v, value, grad, hess, work)
        return OK if isfinite(value[0]) else REJECTED

    cdef int raise_failure(self) except -1:
        return self.likelihood.raise_failure()

    def values(self, rows):
        """The likelihood takes all the rows at once, since it may have a faster way with many."""
        cdef const double[:, ::1] points = np.ascontiguousarray(rows)
        result = self.likelihood.values(points)
        cdef double[::1] out = result, work = aligned_empty(self.prior.work_size)
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                self.prior.add(&points[i, 0], &out[i], NULL, NULL, &work[0])
        return result
