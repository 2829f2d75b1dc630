"""A Gaussian linear model in coordinates that make its coefficients independent of its sd."""

from libc.math cimport exp, isfinite, log
from libc.string cimport memset

from fastlap._core.simd.simd cimport simd
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target


cdef class CollapsedTarget(Target):
    """Standard normal coordinates, then s = log sigma with its marginal posterior.

    Independent N(0, variances + sigma^2) data have these `squares`, and `spare` further N(0, sigma^2) data have squares
    that sum to `residual`. sigma is exponential with mean `prior_mean`.
    """

    cdef const double[::1] variances, squares
    cdef double spare, residual, prior_mean

    def __init__(self, Py_ssize_t dim, variances, squares, double spare, double residual, double prior_mean):
        if len(variances) != len(squares):
            raise ValueError(f"There are {len(variances)} variances for {len(squares)} squares.")
        self.dim = dim
        self.order = 2
        self.variances = variances
        self.squares = squares
        self.spare = spare
        self.residual = residual
        self.prior_mean = prior_mean

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t k, last = self.dim - 1
        cdef double noise = exp(2 * v[last])  # sigma^2
        cdef double prior = exp(v[last]) / self.prior_mean  # minus its log prior
        cdef double misfit = self.residual / noise
        cdef double total, share
        # The value, and its slope and curvature in s, begin with the prior, the Jacobian and the spare data.
        cdef double slope = 1 - self.spare - prior + misfit
        cdef double curvature = -prior - 2 * misfit
        value[0] = (1 - self.spare) * v[last] - prior - 0.5 * (misfit + simd.dot(v, v, last))
        for k in range(self.variances.shape[0]):
            total = self.variances[k] + noise
            share = noise / total
            misfit = self.squares[k] / total
            value[0] -= 0.5 * (log(total) + misfit)
            slope += share * (misfit - 1)
            curvature += 2 * share * ((1 - share) * (misfit - 1) - share * misfit)
        if grad:
            for k in range(last):
                grad[k] = -v[k]
            grad[last] = slope
        if hess:
            memset(hess, 0, self.dim * self.dim * sizeof(double))
            for k in range(self.dim):
                hess[k * (self.dim + 1)] = -1 if k < last else curvature
        return OK if isfinite(value[0]) else REJECTED
