"""The log-likelihood of a block of rows, given their linear predictors. One class for each family.

The classes share a module because each module costs the build seconds, however little it holds.
"""

from libc.math cimport M_2_SQRTPI, M_PI, M_SQRT1_2, M_SQRT2, exp, fabs, lgamma, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE
from fastlap._core.simd.simd cimport StudentT, aligned_empty, padded, simd
from fastlap._core.util.special cimport log_gamma_ratio

import numpy as np

# From this count, log Gamma(y + r) and log Gamma(y + 1) are near 1e5, and their difference would lose five digits.
cdef double LARGE_COUNT = 1e4
# From here, the normal's hazard less x has lost four digits, and four terms of its continued fraction lose fewer.
cdef double FAR_TAIL = 100


cdef class Family:
    """The base of compiled families. families.pxd says what each method must do."""

    def __cinit__(self):
        self.parameter_order = 2

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        pass

    cdef double total(self, Rows* rows) noexcept nogil:
        self.evaluate(rows)
        return simd.sum(rows.value, rows.n)

    cdef double total_with_slopes(self, Rows* rows) noexcept nogil:
        return Family.total(self, rows)

    cdef void add_dispersion_terms(self, double log_dispersion, double* out) noexcept nogil:
        pass

    def values(self, const double[:, ::1] eta, const double[:, ::1] data, const double[:, ::1] parameters,
               int order=0):
        """The value, or its first or second derivative, at each entry of eta, of shape (draws, rows).

        `data` has shape (columns, rows), and `parameters` has shape (draws, parameter_count).
        """
        cdef Py_ssize_t block, column, draw, first, count, n = eta.shape[1]
        if (data.shape[0], data.shape[1]) != (self.columns, n):
            raise ValueError(f"These data are not {self.columns} columns of {n} rows.")
        if (parameters.shape[0], parameters.shape[1]) != (eta.shape[0], self.parameter_count):
            raise ValueError(f"These parameters are not {eta.shape[0]} draws of {self.parameter_count}.")
        result = np.empty((eta.shape[0], n))
        cdef double[:, ::1] out = result
        cdef double[::1] memory = aligned_empty((1 + self.columns + ROW_ARRAYS) * STRIDE)
        cdef Rows rows
        rows.eta = &memory[0]
        rows.data = &memory[STRIDE]
        point_rows_at(&rows, &memory[(1 + self.columns) * STRIDE])
        cdef const double* wanted = rows.curvature if order == 2 else rows.slope if order == 1 else rows.value
        with nogil:
            for block in range((n + BLOCK_ROWS - 1) // BLOCK_ROWS):
                first = block * BLOCK_ROWS
                count = min(<Py_ssize_t>BLOCK_ROWS, n - first)
                rows.n = padded(count)
                memset(&memory[0], 0, (1 + self.columns) * STRIDE * sizeof(double))
                for column in range(self.columns):
                    memcpy(&memory[(1 + column) * STRIDE], &data[column, first], count * sizeof(double))
                for draw in range(eta.shape[0]):
                    memcpy(&memory[0], &eta[draw, first], count * sizeof(double))
                    rows.parameters = &parameters[draw, 0] if self.parameter_count else NULL
                    self.evaluate(&rows)
                    memcpy(&out[draw, first], wanted, count * sizeof(double))
        return result


cdef class Gaussian(Family):
    """Columns: weight, y. The dispersion is the sd."""

    def __init__(self):
        self.columns = 2
        self.parameter_count = 1

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef const double* weights = rows.data
        cdef const double* y = rows.data + STRIDE
        cdef double* residuals = rows.scratch
        cdef double log_sd = rows.parameters[0], precision = exp(-2 * log_sd), squares
        cdef Py_ssize_t i
        for i in range(rows.n):
            residuals[i] = y[i] - rows.eta[i]
            rows.curvature[i] = -precision * weights[i]
        for i in range(rows.n):
            rows.slope[i] = -rows.curvature[i] * residuals[i]
        for i in range(rows.n):
            rows.value[i] = -0.5 * rows.slope[i] * residuals[i] - log_sd * weights[i]
        if rows.parameter_order:
            squares = simd.dot(rows.slope, residuals, rows.n)
            rows.parameter_slopes[0] += squares - simd.sum(weights, rows.n)
            rows.parameter_curvatures[0] += -2 * squares
            for i in range(rows.n):
                rows.cross[i] = -2 * rows.slope[i]


cdef class Poisson(Family):
    """Columns: weight, y, log y. The value is relative to the best possible, so that huge counts cost it no digits."""

    def __init__(self):
        self.columns = 3

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef const double* weights = rows.data
        cdef const double* y = rows.data + STRIDE
        cdef const double* log_y = rows.data + 2 * STRIDE
        cdef double* means = rows.scratch
        cdef Py_ssize_t i
        simd.exp(rows.eta, rows.n, means)
        for i in range(rows.n):
            rows.slope[i] = weights[i] * (y[i] - means[i])
            rows.curvature[i] = -weights[i] * means[i]
        for i in range(rows.n):
            rows.value[i] = weights[i] * y[i] * (rows.eta[i] - log_y[i]) + rows.slope[i]


cdef class NegativeBinomial(Family):
    """Columns: weight, weight * y. With shape r, it is logistic in eta - log r, with y successes and r failures."""

    cdef const double[::1] counts, frequencies

    def __init__(self, counts, frequencies):
        """`counts` are the distinct y, and `frequencies` the total weight of each."""
        if len(counts) != len(frequencies):
            raise ValueError(f"There are {len(frequencies)} frequencies for {len(counts)} counts.")
        self.columns = 2
        self.parameter_count = 1
        self.counts = counts
        self.frequencies = frequencies

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef double* logits = rows.scratch
        cdef double* failures = logits + STRIDE
        cdef double* zeros = failures + STRIDE
        cdef double log_shape = rows.parameters[0], shape = exp(log_shape), failure_value = 0
        cdef Py_ssize_t i, n = rows.n
        for i in range(n):
            logits[i] = rows.eta[i] - log_shape
            failures[i] = shape * rows.data[i]
        if rows.parameter_order:
            # The failures' own term and its slope, since their number grows with r.
            memset(zeros, 0, n * sizeof(double))
            simd.logistic(logits, zeros, failures, n, rows.value, rows.cross, rows.curvature)
            failure_value = simd.sum(rows.value, n)
        simd.logistic(logits, rows.data + STRIDE, failures, n, rows.value, rows.slope, rows.curvature)
        if rows.parameter_order:
            rows.parameter_slopes[0] += failure_value - simd.sum(rows.slope, n)
            rows.parameter_curvatures[0] += failure_value + simd.sum(rows.curvature, n) - 2 * simd.sum(rows.cross, n)
            for i in range(n):
                rows.cross[i] -= rows.curvature[i]

    cdef void add_dispersion_terms(self, double log_dispersion, double* out) noexcept nogil:
        """log Gamma(y + r) - log Gamma(r), less log Gamma(y + 1), once for each distinct y."""
        cdef double shape = exp(log_dispersion), y
        cdef double[3] by_shape, by_count, of_count  # each is log Gamma(a + b) - log Gamma(a), and two derivatives in a
        cdef Py_ssize_t k
        for k in range(self.counts.shape[0]):
            y = self.counts[k]
            log_gamma_ratio(shape, y, by_shape)
            if y < max(shape, LARGE_COUNT):
                log_gamma_ratio(1, y, of_count)
                out[0] += self.frequencies[k] * (by_shape[0] - of_count[0])
            else:  # pair the two largest terms, which nearly cancel
                log_gamma_ratio(y + 1, shape - 1, by_count)
                out[0] += self.frequencies[k] * (by_count[0] - lgamma(shape))
            out[1] += self.frequencies[k] * shape * by_shape[1]
            out[2] += self.frequencies[k] * shape * (by_shape[1] + shape * by_shape[2])


cdef class Logit(Family):
    """Columns: weight * successes, weight * failures."""

    def __init__(self):
        self.columns = 2

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        simd.logistic(rows.eta, rows.data, rows.data + STRIDE, rows.n, rows.value, rows.slope, rows.curvature)

    cdef double total(self, Rows* rows) noexcept nogil:
        return simd.logistic_sum(rows.eta, rows.data, rows.data + STRIDE, rows.n)

    cdef double total_with_slopes(self, Rows* rows) noexcept nogil:
        return simd.logistic_slopes(rows.eta, rows.data, rows.data + STRIDE, rows.n, rows.slope)


cdef class Probit(Family):
    """Columns as for Logit. Everything is found from the normal's tail beyond |eta|, in which no digits are lost.

    `series` has the Chebyshev coefficients of erfcx(z) (1 + 2 z), which is smooth and bounded in t = (z - 4) / (z + 4).
    """

    cdef const double[::1] series

    def __init__(self, series, Py_ssize_t parameter_count=0):
        self.columns = 2
        self.parameter_count = parameter_count  # which it ignores, when it stands for the limit of another family
        self.series = series

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef double* size = rows.scratch
        cdef double* log_tail = size + STRIDE
        cdef double* hazard = log_tail + STRIDE
        cdef double* excess = hazard + STRIDE
        cdef double* minus_tail = excess + STRIDE
        cdef double* log_body = size  # log(1 - tail), once the sizes are no longer needed
        cdef double along, against, body_slope
        cdef Py_ssize_t i, n = rows.n
        cdef bint positive
        for i in range(n):
            size[i] = fabs(rows.eta[i])
        self.tail(size, n, log_tail, hazard, excess)
        simd.exp(log_tail, n, minus_tail)
        for i in range(n):
            minus_tail[i] = -minus_tail[i]
        simd.log1p(minus_tail, n, log_body)
        for i in range(n):
            positive = rows.eta[i] > 0
            # The outcomes that agree with the sign of eta, and those that do not. Indexing by it takes no branch.
            along, against = rows.data[i + (1 - positive) * STRIDE], rows.data[i + positive * STRIDE]
            body_slope = -hazard[i] * minus_tail[i] / (1 + minus_tail[i])
            rows.value[i] = along * log_body[i] + against * log_tail[i]
            rows.slope[i] = (2 * positive - 1) * (along * body_slope - against * hazard[i])
            rows.curvature[i] = (-along * body_slope * (body_slope + hazard[i] - excess[i])
                                 - against * hazard[i] * excess[i])

    cdef void tail(self, const double* x, Py_ssize_t n, double* log_tail, double* hazard,
                   double* excess) noexcept nogil:
        """For x >= 0, with the normal's upper tail Q and density f, find log Q, the hazard f / Q, and that less x."""
        cdef Py_ssize_t i
        cdef double* half_erfcx = excess
        for i in range(n):
            hazard[i] = (x[i] * M_SQRT1_2 - 4) / (x[i] * M_SQRT1_2 + 4)
        simd.chebyshev(&self.series[0], self.series.shape[0], hazard, n, half_erfcx)
        for i in range(n):
            half_erfcx[i] /= 2 + 2 * M_SQRT2 * x[i]
        simd.log(half_erfcx, n, log_tail)
        for i in range(n):
            log_tail[i] -= 0.5 * x[i] * x[i]
            hazard[i] = M_2_SQRTPI / (2 * M_SQRT2) / half_erfcx[i]
        for i in range(n):
            excess[i] = hazard[i] - x[i] if x[i] < FAR_TAIL else 1 / (x[i] + 2 / (x[i] + 3 / (x[i] + 4 / x[i])))


cdef class Robit(Family):
    """Columns as for Logit. The dispersion is the df, in which there is a first derivative only."""

    def __init__(self):
        self.columns = 2
        self.parameter_count = 1
        self.parameter_order = 1

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef double df = exp(rows.parameters[0])
        cdef double[3] ratio
        log_gamma_ratio(df / 2, 0.5, ratio)
        # Its last two fields are the density at zero, and the derivative of the log of that in log df.
        cdef StudentT t = StudentT(df, rows.parameters[0], exp(ratio[0]) / sqrt(M_PI * df), (df * ratio[1] - 1) / 2)
        cdef double df_slope = 0
        simd.robit(&t, rows.eta, rows.data, rows.data + STRIDE, rows.n, rows.value, rows.slope, rows.curvature,
                   &df_slope if rows.parameter_order else NULL)
        if rows.parameter_order:
            rows.parameter_slopes[0] += df_slope
