"""The log-likelihood of a block of counts, each of which is replaced by a zero with one probability."""

from libc.math cimport exp, fabs, log1p
from libc.string cimport memset

from fastlap._core.regression.families cimport Family, Rows
from fastlap._core.rows.matrix cimport STRIDE
from fastlap._core.simd.simd cimport simd

# A Poisson's eta counts as at most this, so that the square of its mean is finite. A zero's likelihood is level long
# before, and any other count's is nothing.
cdef double LARGEST_ETA = 300

cdef enum:
    # The scratch arrays.
    ZEROS = 0
    ARGUMENTS = 1  # of exp or of the logistic kernel
    BY_SHAPE = 2  # the plain counts' first and second derivatives in the log shape
    BY_SHAPE_TWICE = 3
    FAILURES = 4
    MIXED = 5  # the three outputs of the logistic kernel for the zeros


cdef class ZeroInflated(Family):
    """Columns: weight, the weight if y is zero, y. Parameters: g, the logit of that probability, then any log shape.

    With the plain count's log-likelihood l, a row's is log expit(-g) + l, or for a zero log expit(-g) + log(e^g + e^l).
    A zero is a plain count with chance expit(l - g). Its derivatives are those of l times that chance, plus the
    variance of the score between the two kinds of zero. If it is `reweighted`, the curvature lacks that variance, as in
    the EM algorithm, and is never positive.
    """

    cdef bint reweighted

    cdef void plain_counts(self, Rows* rows) noexcept nogil:
        """Put l and its derivatives, without weights, in the outputs, and those in any shape in the scratch."""

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef const double* weights = rows.data
        cdef const double* zero_weights = rows.data + STRIDE
        cdef double* logits = rows.scratch + ARGUMENTS * STRIDE
        cdef double* log_extra = rows.scratch + MIXED * STRIDE  # the log chance that a zero is an extra one
        cdef double* counted = log_extra + STRIDE  # the weight that is a plain count's
        cdef double* minus_variances = counted + STRIDE
        cdef double g = rows.parameters[0], log_plain = -max(g, 0) - log1p(exp(-fabs(g)))
        cdef double bend = 0 if self.reweighted else 1
        cdef Py_ssize_t i, n = rows.n
        memset(rows.scratch + ZEROS * STRIDE, 0, n * sizeof(double))
        self.plain_counts(rows)
        for i in range(n):
            logits[i] = rows.value[i] - g
        simd.logistic(logits, rows.scratch + ZEROS * STRIDE, zero_weights, n, log_extra, counted, minus_variances)
        for i in range(n):
            counted[i] = (weights[i] - zero_weights[i]) - counted[i]
        for i in range(n):
            rows.value[i] = (weights[i] * log_plain + (weights[i] - zero_weights[i]) * rows.value[i]
                             + zero_weights[i] * g - log_extra[i])
        if rows.parameter_order:
            self.add_parameter_derivatives(rows, counted, minus_variances)
        for i in range(n):
            rows.curvature[i] = counted[i] * rows.curvature[i] - bend * minus_variances[i] * rows.slope[i] ** 2
        for i in range(n):
            rows.slope[i] *= counted[i]

    cdef void add_parameter_derivatives(self, Rows* rows, const double* counted,
                                        const double* minus_variances) noexcept nogil:
        """The slopes and the shape's `cross` are still those of the plain counts."""
        cdef const double* by_shape = rows.scratch + BY_SHAPE * STRIDE
        cdef double* products = rows.scratch + ARGUMENTS * STRIDE
        cdef Py_ssize_t i, n = rows.n
        cdef double total = simd.sum(rows.data, n), plain = 1 / (1 + exp(rows.parameters[0]))
        cdef double extra = 1 / (1 + exp(-rows.parameters[0]))
        for i in range(n):
            products[i] = rows.data[i] - counted[i]
        rows.parameter_slopes[0] += simd.sum(products, n) - total * extra
        if self.parameter_count == 2:
            rows.parameter_slopes[1] += simd.dot(counted, by_shape, n)
        if rows.parameter_order < 2:
            return

        rows.parameter_curvatures[0] -= total * extra * plain + simd.sum(minus_variances, n)
        for i in range(n):
            rows.cross[i] = minus_variances[i] * rows.slope[i]
        if self.parameter_count == 2:
            for i in range(n):
                products[i] = minus_variances[i] * by_shape[i]
            for i in range(n):
                rows.cross[STRIDE + i] = counted[i] * rows.cross[STRIDE + i] - products[i] * rows.slope[i]
            rows.parameter_curvatures[2] += simd.sum(products, n)
            rows.parameter_curvatures[3] += (simd.dot(counted, rows.scratch + BY_SHAPE_TWICE * STRIDE, n)
                                             - simd.dot(products, by_shape, n))


cdef class ZeroInflatedPoisson(ZeroInflated):
    """A fourth column has log y, or 0 for a zero. As for Poisson, l is relative to the best possible."""

    def __init__(self, bint reweighted=False):
        self.columns = 4
        self.parameter_count = 1
        self.reweighted = reweighted

    cdef void plain_counts(self, Rows* rows) noexcept nogil:
        cdef const double* y = rows.data + 2 * STRIDE
        cdef const double* log_y = y + STRIDE
        cdef double* eta = rows.scratch + ARGUMENTS * STRIDE
        cdef double* means = rows.scratch + MIXED * STRIDE
        cdef Py_ssize_t i, n = rows.n
        for i in range(n):
            eta[i] = min(rows.eta[i], LARGEST_ETA)
        simd.exp(eta, n, means)
        for i in range(n):
            rows.slope[i] = y[i] - means[i]
            rows.curvature[i] = -means[i]
        for i in range(n):
            rows.value[i] = y[i] * (eta[i] - log_y[i]) + rows.slope[i]


cdef class ZeroInflatedNegativeBinomial(ZeroInflated):
    """The `plain` negative binomial of the same counts has the terms in the shape alone, which a zero lacks."""

    cdef Family plain

    def __init__(self, Family plain not None, bint reweighted=False):
        self.columns = 3
        self.parameter_count = 2
        self.plain = plain
        self.reweighted = reweighted

    cdef void plain_counts(self, Rows* rows) noexcept nogil:
        """With shape r, l is logistic in eta - log r, with y successes and r failures."""
        cdef double* logits = rows.scratch + ARGUMENTS * STRIDE
        cdef double* failures = rows.scratch + FAILURES * STRIDE
        cdef double* by_shape = rows.scratch + BY_SHAPE * STRIDE
        cdef double* twice = rows.scratch + BY_SHAPE_TWICE * STRIDE
        cdef double log_shape = rows.parameters[1], shape = exp(log_shape)
        cdef Py_ssize_t i, n = rows.n
        for i in range(n):
            logits[i] = rows.eta[i] - log_shape
            failures[i] = shape
        simd.logistic(logits, rows.data + 2 * STRIDE, failures, n, rows.value, rows.slope, rows.curvature)
        if not rows.parameter_order:
            return
        # The failures' own term and its slope, since their number grows with r.
        cdef double* cross = rows.cross + STRIDE
        simd.logistic(logits, rows.scratch + ZEROS * STRIDE, failures, n, by_shape, cross, twice)
        for i in range(n):
            twice[i] = by_shape[i] + rows.curvature[i] - 2 * cross[i]
        for i in range(n):
            by_shape[i] -= rows.slope[i]
            cross[i] -= rows.curvature[i]

    cdef void add_dispersion_terms(self, double log_dispersion, double* out) noexcept nogil:
        self.plain.add_dispersion_terms(log_dispersion, out)
