"""The gamma and beta families, which share the gamma function and its derivatives."""

from libc.math cimport M_PI, exp, fabs, log

from fastlap._core.regression.families cimport Family, Rows
from fastlap._core.rows.matrix cimport STRIDE
from fastlap._core.simd.simd cimport LANES, simd


cdef extern from "scalar.h":
    enum:
        OPERATION_expm1, OPERATION_gammaln

# From this shape on, two terms of Stirling's series are good to 1e-13, and a log a - log Gamma(a) would be no better.
cdef double LARGE_SHAPE = 100


cdef inline double trigamma(double x) noexcept nogil:
    """For x from 1 to 1e30, to 1e-14. Eight terms of the sum of 1 / (x + k)^2, and then the series of DLMF 5.15.8.

    The terms are paired from the two ends. With p = (x + k) (x + 7 - k), a pair is (2 p + (7 - 2 k)^2) / p^2.
    """
    cdef double p0 = x * (x + 7), p1 = p0 + 6, p2 = p0 + 10, p3 = p0 + 12
    cdef double q0 = p0 * p0, q1 = p1 * p1, q2 = p2 * p2, q3 = p3 * p3
    cdef double outer = ((2 * p0 + 49) * q1 + (2 * p1 + 25) * q0) / (q0 * q1)
    cdef double inner = ((2 * p2 + 9) * q3 + (2 * p3 + 1) * q2) / (q2 * q3)
    cdef double r = 1 / (x + 8), s = r * r
    cdef double series = 1. / 6 + s * (-1. / 30 + s * (1. / 42 + s * (-1. / 30 + s * (5. / 66 - s * (691. / 2730)))))
    return outer + inner + r * (1 + r * (0.5 + r * series))


cdef inline double stirling(double a, double log_a) noexcept nogil:
    """a log a - a - log Gamma(a), for a large shape."""
    cdef double r = 1 / a
    return (log_a - log(2 * M_PI)) / 2 - r * (1. / 12 - r * r / 360)


cdef inline double stirling_slope(double a) noexcept nogil:
    """Its derivative in log a."""
    cdef double r = 1 / a
    return 0.5 + r * (1. / 12 - r * r / 120)


cdef inline double stirling_curvature(double a) noexcept nogil:
    """Its second derivative in log a."""
    cdef double r = 1 / a
    return r * (r * r / 40 - 1. / 12)


cdef void gamma_constant(double log_shape, double* out) noexcept nogil:
    """G(a) = a log a - a - log Gamma(a), and its two derivatives in log a. Gamma(1 + a) is tame at a small a."""
    cdef double[LANES] x, log_gamma, digamma
    cdef double a = exp(log_shape)
    cdef Py_ssize_t i
    if a >= LARGE_SHAPE:
        out[0], out[1], out[2] = stirling(a, log_shape), stirling_slope(a), stirling_curvature(a)
        return
    for i in range(LANES):
        x[i] = 1 + a
    simd.unary(OPERATION_gammaln, x, LANES, log_gamma, digamma)
    out[0] = a * (log_shape - 1) + log_shape - log_gamma[0]
    out[1] = a * (log_shape - digamma[0]) + 1
    out[2] = a * (log_shape - digamma[0] + 1 - a * trigamma(1 + a))


cdef class Gamma(Family):
    """Columns: weight, log y. With shape a and d = log y - eta, a row has a (d - expm1(d)) and the gamma_constant."""

    def __init__(self):
        self.columns = 2
        self.parameter_count = 1

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef const double* weights = rows.data
        cdef const double* log_y = rows.data + STRIDE
        cdef const double* eta = rows.eta
        cdef double* gaps = rows.scratch
        cdef double* value = rows.value
        cdef double* slope = rows.slope
        cdef double* curvature = rows.curvature
        cdef double shape = exp(rows.parameters[0]), misfit, count
        cdef double[3] constant
        cdef Py_ssize_t i, n = rows.n
        for i in range(n):
            gaps[i] = log_y[i] - eta[i]
        simd.unary(OPERATION_expm1, gaps, n, slope, curvature)
        for i in range(n):
            value[i] = shape * weights[i] * (gaps[i] - slope[i])
        for i in range(n):
            slope[i] *= shape * weights[i]
            curvature[i] *= -shape * weights[i]
        gamma_constant(rows.parameters[0], constant)
        if rows.parameter_order:
            misfit, count = simd.sum(value, n), simd.sum(weights, n)
            rows.parameter_slopes[0] += misfit + count * constant[1]
            rows.parameter_curvatures[0] += misfit + count * constant[2]
            simd.affine(slope, n, 0, 1, 0, rows.cross)
        simd.accumulate(value, constant[0], weights, n)


cdef class Beta(Family):
    """Columns: weight, log y, log(1 - y). The mean is m = expit(eta), and the shapes are m and 1 - m times a precision.

    The outcome y and its mirror image 1 - y are the two `sides`. Each adds a log(y / m) + G(a) for its own mean and
    shape, where G is the gamma_constant, and G(precision) is taken away. So no terms of the size of a log a cancel.
    With `information`, the curvature is its own expectation.
    """

    cdef bint information

    def __init__(self, bint information):
        self.columns = 3
        self.parameter_count = 1
        self.information = information

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        self.fill(rows, 2)

    cdef double total(self, Rows* rows) noexcept nogil:
        self.fill(rows, 0)
        return simd.sum(rows.value, rows.n)

    cdef double total_with_slopes(self, Rows* rows) noexcept nogil:
        self.fill(rows, 1)
        return simd.sum(rows.value, rows.n)

    cdef void fill(self, Rows* rows, int order) noexcept nogil:
        """The values, and their derivatives up to this order."""
        # For each side: its mean and the log of that, its term's slope in log precision, and G'' - G' in log a.
        cdef double[2][STRIDE] means, log_means, slopes, bends
        cdef double[STRIDE] x, odds, softplus, log_gammas, digammas
        cdef const double* weights = rows.data
        cdef const double* eta = rows.eta
        cdef const double* logs
        cdef double* value = rows.value
        cdef double log_precision = rows.parameters[0], precision = exp(log_precision), large = LARGE_SHAPE
        cdef double likely, unlikely, a, log_a, direct, series, m, rest, pull, first, count
        cdef double[3] constant
        cdef Py_ssize_t i, side, n = rows.n
        gamma_constant(log_precision, constant)
        for i in range(n):
            x[i] = -fabs(eta[i])
        simd.exp(x, n, odds)
        simd.log1p(odds, n, softplus)
        for i in range(n):
            likely = 1 / (1 + odds[i])
            unlikely = odds[i] * likely
            means[0][i] = likely if eta[i] > 0 else unlikely
            means[1][i] = unlikely if eta[i] > 0 else likely
        for i in range(n):
            log_means[0][i] = min(eta[i], 0.0) - softplus[i]
            log_means[1][i] = min(-eta[i], 0.0) - softplus[i]
            value[i] = -constant[0]

        for side in range(2):
            logs = rows.data + (1 + side) * STRIDE
            for i in range(n):
                x[i] = 1 + min(precision * means[side][i], large)
            simd.unary(OPERATION_gammaln, x, n, log_gammas, &digammas[0] if order else NULL)
            for i in range(n):
                a, log_a = precision * means[side][i], log_precision + log_means[side][i]
                direct, series = a * (log_a - 1) + log_a - log_gammas[i], stirling(a, log_a)
                slopes[side][i] = a * (logs[i] - log_means[side][i])
                value[i] += slopes[side][i] + (direct if a < large else series)
            for i in range(n if order else 0):
                a, log_a = precision * means[side][i], log_precision + log_means[side][i]
                direct, series = a * (log_a - digammas[i]) + 1, stirling_slope(a)
                slopes[side][i] += direct if a < large else series
            for i in range(n if order == 2 else 0):
                a = precision * means[side][i]
                direct, series = a * (1 - a * trigamma(x[i])) - 1, stirling_curvature(a) - stirling_slope(a)
                bends[side][i] = direct if a < large else series
        for i in range(n):
            value[i] *= weights[i]
        if order == 0:
            return

        for i in range(n):
            rows.slope[i] = weights[i] * (means[1][i] * slopes[0][i] - means[0][i] * slopes[1][i])
        if rows.parameter_order:
            first = simd.dot(weights, slopes[0], n) + simd.dot(weights, slopes[1], n)
            count = simd.sum(weights, n)
            rows.parameter_slopes[0] += first - count * constant[1]
        if order == 1:
            return

        for i in range(n):
            m, rest = means[0][i], means[1][i]
            pull = 0 if self.information else (rest - m) * rows.slope[i]
            rows.curvature[i] = pull + weights[i] * (
                rest * rest * bends[0][i] + m * m * bends[1][i] - precision * m * rest
            )
        if rows.parameter_order == 2:
            for i in range(n):
                rows.cross[i] = rows.slope[i] + weights[i] * (means[1][i] * bends[0][i] - means[0][i] * bends[1][i])
            first += simd.dot(weights, bends[0], n) + simd.dot(weights, bends[1], n)
            rows.parameter_curvatures[0] += first - count * constant[2]
