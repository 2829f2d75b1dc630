"""A least squares model whose coefficients have been integrated out, which leaves the posterior of its sigma."""

from libc.math cimport exp, isfinite, log
from libc.string cimport memset

from fastlap._core.simd.simd cimport simd
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target

import numpy as np


cdef class CollapsedTarget(Target):
    """Standard normal coordinates, then s = log sigma with its marginal posterior.

    regression/model/diagonal.py derives it. With t = exp(-2 (s - reference)), and precisions L = prior + t data along
    the axes, the log density of s is

        -count (s - reference) - t unexplained / 2 - sum((t - 1) squares / L + log L) / 2 + s - exp(s) / prior_mean.
    """

    cdef const double[::1] prior_shares, data_shares, squares
    cdef double reference, count, unexplained, prior_mean

    def __init__(self, Py_ssize_t dim, prior_shares, data_shares, squares, double reference, double count,
                 double unexplained, double prior_mean):
        if not len(prior_shares) == len(data_shares) == len(squares):
            raise ValueError("Each axis needs two shares and a square.")
        self.dim = dim
        self.order = 2
        self.prior_shares, self.data_shares, self.squares = prior_shares, data_shares, squares
        self.reference = reference
        self.count = count
        self.unexplained = unexplained
        self.prior_mean = prior_mean

    cdef void marginal(self, double s, double* value, double* slope, double* curvature) noexcept nogil:
        cdef Py_ssize_t k
        cdef double t = exp(-2 * (s - self.reference))
        cdef double prior = exp(s) / self.prior_mean  # minus its log prior
        cdef double misfit = t * self.unexplained
        cdef double variance, share
        value[0] = s - prior - self.count * (s - self.reference) - misfit / 2
        slope[0] = 1 - prior - self.count + misfit
        curvature[0] = -prior - 2 * misfit
        for k in range(self.squares.shape[0]):
            variance = 1 / (self.prior_shares[k] + t * self.data_shares[k])
            share = t * self.data_shares[k] * variance
            misfit = t * variance * self.squares[k] * variance
            value[0] += (log(variance) - (t - 1) * self.squares[k] * variance) / 2
            slope[0] += misfit + share
            curvature[0] -= 2 * (misfit * (1 - 2 * share) + share * (1 - share))

    def marginals(self, const double[::1] log_sigmas):
        """The log density of s at each of these values, and below that its second derivative."""
        result = np.empty((2, log_sigmas.shape[0]))
        cdef double[:, ::1] out = result
        cdef double slope
        cdef Py_ssize_t i
        with nogil:
            for i in range(log_sigmas.shape[0]):
                self.marginal(log_sigmas[i], &out[0, i], &slope, &out[1, i])
        return result

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t k, last = self.dim - 1
        cdef double slope, curvature
        self.marginal(v[last], value, &slope, &curvature)
        value[0] -= simd.dot(v, v, last) / 2
        if grad:
            for k in range(last):
                grad[k] = -v[k]
            grad[last] = slope
        if hess:
            memset(hess, 0, self.dim * self.dim * sizeof(double))
            for k in range(self.dim):
                hess[k * (self.dim + 1)] = -1 if k < last else curvature
        return OK if isfinite(value[0]) else REJECTED
