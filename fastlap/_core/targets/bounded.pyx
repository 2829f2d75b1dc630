"""A target on a box, seen from the whole of R^dim."""

from libc.math cimport INFINITY, exp, fabs, log, log1p

from fastlap._core.simd.simd cimport padded
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target


cdef class Bounded(Target):
    """x = low + exp(v), high - exp(-v), or low + (high - low) expit(v); the log Jacobian is added.

    models/scales.py has the same maps for arrays of draws.
    """

    cdef Target inner
    cdef const double[::1] lows, highs

    def __init__(self, Target inner not None, lows, highs):
        if not len(lows) == len(highs) == inner.dim:
            raise ValueError(f"There must be a low and a high bound for each of {inner.dim} coordinates.")
        self.inner, self.lows, self.highs = inner, lows, highs
        self.dim, self.order, self.work_size = inner.dim, inner.order, 4 * padded(inner.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, j, dim = self.dim
        cdef double* x = work
        cdef double* slopes = x + padded(dim)  # dx/dv
        cdef double* growths = slopes + padded(dim)  # the first two derivatives of log dx/dv
        cdef double* bends = growths + padded(dim)
        cdef double low, high, odds, share, log_jacobian = 0
        for i in range(dim):
            low, high, bends[i] = self.lows[i], self.highs[i], 0
            if low == -INFINITY and high == INFINITY:
                x[i], slopes[i], growths[i] = v[i], 1, 0
            elif low == -INFINITY or high == INFINITY:
                growths[i] = 1 if high == INFINITY else -1
                slopes[i] = exp(growths[i] * v[i])
                x[i] = low + slopes[i] if high == INFINITY else high - slopes[i]
                log_jacobian += growths[i] * v[i]
            else:
                odds = exp(-fabs(v[i]))
                share = odds / (1 + odds)  # of the way from the nearer bound
                x[i] = low + (high - low) * share if v[i] < 0 else high - (high - low) * share
                slopes[i], bends[i] = (high - low) * share * (1 - share), -2 * share * (1 - share)
                growths[i] = 1 - 2 * share if v[i] < 0 else 2 * share - 1
                log_jacobian += log(high - low) - fabs(v[i]) - 2 * log1p(odds)
            if not low < x[i] < high:  # rounded onto a bound, where the user's function need not be defined
                value[0] = -INFINITY
                return REJECTED

        cdef Status status = self.inner.evaluate(x, value, grad, hess, bends + padded(dim))
        if status != OK:
            return status
        value[0] += log_jacobian
        if hess:
            for i in range(dim):
                for j in range(dim):
                    hess[i * dim + j] *= slopes[i] * slopes[j]
                hess[i * dim + i] += grad[i] * slopes[i] * growths[i] + bends[i]
        if grad:
            for i in range(dim):
                grad[i] = grad[i] * slopes[i] + growths[i]
        return OK

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
