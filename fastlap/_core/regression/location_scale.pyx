"""Families in which u = eta + sigma * noise, where u is y or its log, and may be censored."""

from libc.math cimport exp

from fastlap._core.regression.families cimport Family, Rows
from fastlap._core.rows.matrix cimport STRIDE
from fastlap._core.simd.simd cimport simd


cdef extern from "scalar.h":
    enum:
        OPERATION_expm1, OPERATION_log_ndtr

# From here, the normal's hazard less x has lost four digits, and four terms of its continued fraction lose fewer.
cdef double FAR_TAIL = 100
# Beyond this on the left, the log of the extreme value law's cdf is z to rounding. On the right it is zero.
cdef double EXTREME_REACH = 300


cdef class LocationScale(Family):
    """Columns: weight, u, and the censoring, which is 0 if u is exact, 1 if the truth is above it, and -1 if below.

    With z = (u - eta) / sigma, a row has g(z), which is the log of the noise's density or of one of its tails. An exact
    row has -log sigma too.
    """

    def __init__(self):
        self.columns = 3
        self.parameter_count = 1

    cdef void noise(self, const double* z, const double* censoring, Py_ssize_t n, double* g, double* first,
                    double* second) noexcept nogil:
        """Write g and its two derivatives."""

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef double[STRIDE] z, exact, first, second, moments
        cdef const double* weights = rows.data
        cdef const double* u = rows.data + STRIDE
        cdef const double* censoring = rows.data + 2 * STRIDE
        cdef const double* eta = rows.eta
        cdef double* value = rows.value
        cdef double log_sigma = rows.parameters[0], inverse = exp(-log_sigma), score
        cdef Py_ssize_t i, n = rows.n
        for i in range(n):
            score = (u[i] - eta[i]) * inverse
            z[i] = score if weights[i] > 0 else 0  # so that the padding cannot overflow
            exact[i] = 1 - censoring[i] * censoring[i]
        self.noise(z, censoring, n, value, first, second)
        for i in range(n):
            value[i] = weights[i] * (value[i] - exact[i] * log_sigma)
            first[i] *= weights[i]
            second[i] *= weights[i]
        simd.affine(first, n, 0, -inverse, 0, rows.slope)
        simd.affine(second, n, 0, inverse * inverse, 0, rows.curvature)
        if rows.parameter_order:
            rows.parameter_slopes[0] -= simd.dot(z, first, n) + simd.dot(weights, exact, n)
        if rows.parameter_order == 2:
            for i in range(n):
                moments[i] = first[i] + z[i] * second[i]
            rows.parameter_curvatures[0] += simd.dot(z, moments, n)
            simd.affine(moments, n, 0, inverse, 0, rows.cross)


cdef class Normal(LocationScale):
    """Standard normal noise. An exact row leaves out -log(2 pi) / 2."""

    cdef void noise(self, const double* z, const double* censoring, Py_ssize_t n, double* g, double* first,
                    double* second) noexcept nogil:
        cdef double[STRIDE] x, log_tail, hazard, excess
        cdef double least, greatest, depth
        cdef Py_ssize_t i
        for i in range(n):
            x[i] = -censoring[i] * z[i]  # either tail is Phi(x)
        simd.unary(OPERATION_log_ndtr, x, n, log_tail, hazard)
        simd.add_scaled(hazard, 1, x, n, excess)
        simd.extremes(x, n, &least, &greatest)
        if least < -FAR_TAIL:
            for i in range(n):
                depth = -x[i]
                if depth > FAR_TAIL:
                    excess[i] = 1 / (depth + 2 / (depth + 3 / (depth + 4 / depth)))
        for i in range(n):
            g[i] = -0.5 * z[i] * z[i] if censoring[i] == 0 else log_tail[i]
        for i in range(n):
            first[i] = -z[i] if censoring[i] == 0 else -censoring[i] * hazard[i]
        for i in range(n):
            second[i] = -1 if censoring[i] == 0 else -hazard[i] * excess[i]


cdef class ExtremeValue(LocationScale):
    """The noise is the log of a standard exponential variable. With t = exp(z), its upper tail is exp(-t)."""

    cdef void noise(self, const double* z, const double* censoring, Py_ssize_t n, double* g, double* first,
                    double* second) noexcept nogil:
        cdef double[STRIDE] t
        cdef double exact, least, greatest
        cdef Py_ssize_t i
        simd.exp(z, n, t)
        for i in range(n):
            exact = 1 - censoring[i]
            g[i] = exact * z[i] - t[i]
            first[i] = exact - t[i]
            second[i] = -t[i]
        simd.extremes(censoring, n, &least, &greatest)
        if least < 0:
            self.lower_tail(z, censoring, n, g, first, second)

    cdef void lower_tail(self, const double* z, const double* censoring, Py_ssize_t n, double* g, double* first,
                         double* second) noexcept nogil:
        """Rewrite the left-censored rows. They have log q for q = 1 - exp(-t), whose slope is t exp(-t) / q."""
        cdef double[STRIDE] x, t, q, survival
        cdef double reach = EXTREME_REACH
        cdef Py_ssize_t i
        for i in range(n):
            x[i] = min(max(z[i], -reach), reach)
        simd.exp(x, n, t)
        simd.affine(t, n, 0, -1, 0, x)
        simd.unary(OPERATION_expm1, x, n, q, survival)
        simd.affine(q, n, 0, -1, 0, q)
        simd.log(q, n, x)
        for i in range(n):
            if censoring[i] < 0:
                g[i] = x[i] + min(z[i] + reach, 0.0)
                first[i] = t[i] * survival[i] / q[i]
                second[i] = first[i] * min(1 - t[i] - first[i], 0.0)
