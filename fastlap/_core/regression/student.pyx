"""The log-likelihood of a block of rows with Student's t noise."""

from libc.math cimport M_PI, exp, log, sqrt

from fastlap._core.regression.families cimport Family, Rows
from fastlap._core.rows.matrix cimport STRIDE
from fastlap._core.simd.simd cimport simd
from fastlap._core.util.special cimport log_gamma_ratio

cdef double LARGEST_SQUARE = 1e300  # of z, which keeps z^2 / (1 + z^2) from being NaN


cdef class StudentT(Family):
    """Columns: weight, y. Parameters: log(df - least_df), log sigma.

    With z = (y - eta) / (sigma sqrt(df)), a row's value is c(df) - log sigma - (df + 1) log(1 + z^2) / 2. If it is
    `reweighted`, the curvature is that of iteratively reweighted least squares, which is never positive.
    """

    cdef double least_df
    cdef bint reweighted

    def __init__(self, double least_df, bint reweighted=False):
        self.columns = 2
        self.parameter_count = 2
        self.least_df = least_df
        self.reweighted = reweighted

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef const double* weights = rows.data
        cdef const double* y = rows.data + STRIDE
        cdef double* z = rows.scratch
        cdef double* logs = z + STRIDE  # log(1 + z^2) / 2
        cdef double* inner = logs + STRIDE  # 1 / (1 + z^2)
        cdef double* outer = inner + STRIDE  # z^2 / (1 + z^2)
        cdef double excess = exp(rows.parameters[0]), df = self.least_df + excess, log_sigma = rows.parameters[1]
        cdef double inverse_width = exp(-log_sigma) / sqrt(df), bend = 0 if self.reweighted else 1
        cdef double[3] ratio
        log_gamma_ratio(df / 2, 0.5, ratio)
        cdef double peak = ratio[0] - log(M_PI * df) / 2 - log_sigma, steepness = (df + 1) * inverse_width
        cdef Py_ssize_t i, n = rows.n
        for i in range(n):
            z[i] = (y[i] - rows.eta[i]) * inverse_width
        simd.log_hypot(z, n, logs)
        for i in range(n):
            outer[i] = min(z[i] * z[i], LARGEST_SQUARE)
            inner[i] = 1 / (1 + outer[i])
            outer[i] *= inner[i]
        for i in range(n):
            rows.value[i] = weights[i] * (peak - (df + 1) * logs[i])
        for i in range(n):
            rows.slope[i] = steepness * weights[i] * (z[i] * inner[i])
        for i in range(n):
            rows.curvature[i] = -steepness * inverse_width * weights[i] * inner[i] * (1 - 2 * bend * outer[i])
        if not rows.parameter_order:
            return

        cdef double total = simd.sum(weights, n), outers = simd.dot(weights, outer, n)
        cdef double by_df = (total * (ratio[1] - 1 / df) + (df + 1) / df * outers) / 2 - simd.dot(weights, logs, n)
        rows.parameter_slopes[0] += excess * by_df
        rows.parameter_slopes[1] += (df + 1) * outers - total
        if rows.parameter_order < 2:
            return

        for i in range(n):
            rows.cross[i] = rows.slope[i] * (excess / df) * (outer[i] - 1 / (df + 1))
        for i in range(n):
            rows.cross[STRIDE + i] = -2 * rows.slope[i] * inner[i]
        for i in range(n):
            inner[i] *= outer[i]
        cdef double products = (df + 1) * simd.dot(weights, inner, n)
        cdef double by_df_twice = total * ratio[2] / 4 + (total + (df - 1) * outers - products) / (2 * df * df)
        rows.parameter_curvatures[0] += excess * (by_df + excess * by_df_twice)
        rows.parameter_curvatures[2] += excess * (outers - products / df)
        rows.parameter_curvatures[3] -= 2 * products
