"""A family under a link other than its own, by the chain rule.

The family's own predictor is theta = h(eta). If l is its log-likelihood, then the slope in eta is l' h', and the
curvature is l'' h'^2 + l' h''.
"""

from libc.math cimport INFINITY, fabs

from fastlap._core.regression.families cimport Family, Rows
from fastlap._core.rows.matrix cimport STRIDE
from fastlap._core.simd.simd cimport simd


cdef extern from "scalar.h":
    enum:
        OPERATION_expm1, OPERATION_log_ndtr

# exp(eta) is taken within this range of eta, in which its square is finite and not zero.
cdef double CLOGLOG_REACH = 300
# A curvature below this share of its first term is rounding error, and is made zero. So a row whose log-likelihood is
# linear, such as a success under the log link, has no higher derivatives either.
cdef double CANCELLED = 1e-14


cdef class Transform:
    """The function h, which is defined for eta between `low` and `high`. One such eta is `inside`."""

    cdef double low, high, inside

    def __cinit__(self):
        self.low, self.high = -INFINITY, INFINITY

    cdef void apply(self, const double* eta, Py_ssize_t n, double* theta, double* first, double* second,
                    double* scratch) noexcept nogil:
        """Write h and its two derivatives. `scratch` has two arrays, STRIDE apart."""


cdef class LogOfPower(Transform):
    """The log of the mean eta^power."""

    cdef double power

    def __init__(self, double power):
        self.power = power
        self.low, self.inside = 0, 1

    cdef void apply(self, const double* eta, Py_ssize_t n, double* theta, double* first, double* second,
                    double* scratch) noexcept nogil:
        cdef double inverse, power = self.power
        cdef Py_ssize_t i
        simd.log(eta, n, theta)
        for i in range(n):
            inverse = 1 / eta[i]
            theta[i] *= power
            first[i] = power * inverse
            second[i] = -power * inverse * inverse


cdef class Exponential(Transform):
    """The mean exp(eta) itself."""

    cdef void apply(self, const double* eta, Py_ssize_t n, double* theta, double* first, double* second,
                    double* scratch) noexcept nogil:
        cdef Py_ssize_t i
        simd.exp(eta, n, theta)
        for i in range(n):
            first[i] = second[i] = theta[i]


cdef class LogitOfIdentity(Transform):
    """The logit of the mean eta."""

    def __init__(self):
        self.low, self.high, self.inside = 0, 1, 0.5

    cdef void apply(self, const double* eta, Py_ssize_t n, double* theta, double* first, double* second,
                    double* scratch) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n):
            first[i] = 1 / (eta[i] * (1 - eta[i]))
            second[i] = (2 * eta[i] - 1) * first[i] * first[i]
            scratch[i] = eta[i] / (1 - eta[i])
        simd.log(scratch, n, theta)


cdef class LogitOfLog(Transform):
    """The logit of the mean exp(eta), which is eta - log(1 - exp(eta))."""

    def __init__(self):
        self.high, self.inside = 0, -1

    cdef void apply(self, const double* eta, Py_ssize_t n, double* theta, double* first, double* second,
                    double* scratch) noexcept nogil:
        cdef Py_ssize_t i
        simd.unary(OPERATION_expm1, eta, n, first, second)
        for i in range(n):
            first[i] = -1 / first[i]
            second[i] *= first[i] * first[i]
        simd.log(first, n, theta)
        simd.accumulate(theta, 1, eta, n)


cdef class LogitOfCloglog(Transform):
    """The logit of the mean q = 1 - exp(-t), where t = exp(eta). It is t + log q, which far to the left is eta."""

    cdef void apply(self, const double* eta, Py_ssize_t n, double* theta, double* first, double* second,
                    double* scratch) noexcept nogil:
        cdef double* t = scratch
        cdef double* q = scratch + STRIDE
        cdef double reach = CLOGLOG_REACH
        cdef Py_ssize_t i
        for i in range(n):
            theta[i] = min(max(eta[i], -reach), reach)
        simd.exp(theta, n, t)
        simd.affine(t, n, 0, -1, 0, theta)
        simd.unary(OPERATION_expm1, theta, n, q, second)
        for i in range(n):
            q[i] = -q[i]
            first[i] = t[i] / q[i]
            second[i] = first[i] * (1 - first[i] * second[i])
        simd.log(q, n, theta)
        for i in range(n):
            theta[i] += t[i] + min(eta[i] + reach, 0.0)


cdef class LogitOfProbit(Transform):
    """The logit of the mean Phi(eta), which is log Phi(eta) - log Phi(-eta)."""

    cdef void apply(self, const double* eta, Py_ssize_t n, double* theta, double* first, double* second,
                    double* scratch) noexcept nogil:
        cdef double* log_tail = scratch
        cdef double* hazard = scratch + STRIDE
        cdef Py_ssize_t i
        simd.affine(eta, n, 0, -1, 0, second)
        simd.unary(OPERATION_log_ndtr, second, n, log_tail, hazard)
        simd.unary(OPERATION_log_ndtr, eta, n, theta, first)
        for i in range(n):
            second[i] = hazard[i] * (hazard[i] - eta[i]) - first[i] * (first[i] + eta[i])
        simd.accumulate(theta, -1, log_tail, n)
        simd.accumulate(first, 1, hazard, n)


cdef class Linked(Family):
    """`family` at theta = transform(eta). Its first `counted` columns add up to a row's number of observations.

    Outside the transform's range the likelihood is zero. A `barrier` above zero gives a stand-in with no such walls,
    for finding a way inside them. Each observation then adds that multiple of the log of its distance to each wall, and
    from `margin` inside a wall the sum goes on as its quadratic.

    With `information` the curvature leaves out l' h'', whose expectation is zero. With `concave` it is known not to be
    positive, though its two terms may cancel to a rounding error that is.
    """

    cdef Family family
    cdef Transform transform
    cdef Py_ssize_t counted
    cdef bint information, concave
    cdef double barrier, margin

    def __init__(self, Family family not None, Transform transform not None, Py_ssize_t counted, bint information,
                 bint concave, double barrier, double margin):
        self.family, self.transform = family, transform
        self.columns, self.counted = family.columns, min(counted, family.columns)
        self.parameter_count, self.parameter_order = family.parameter_count, family.parameter_order
        self.information, self.concave = information, concave
        self.barrier, self.margin = barrier, margin

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        self.chain(rows, 2)

    cdef double total(self, Rows* rows) noexcept nogil:
        return self.chain(rows, 0)

    cdef double total_with_slopes(self, Rows* rows) noexcept nogil:
        return self.chain(rows, 1)

    cdef void add_dispersion_terms(self, double log_dispersion, double* out) noexcept nogil:
        self.family.add_dispersion_terms(log_dispersion, out)

    cdef double chain(self, Rows* rows, int order) noexcept nogil:
        """Fill in the derivatives up to this order. Below order 2 it returns the sum of the values."""
        cdef double[STRIDE] moved, theta, first, second
        cdef const double* eta = rows.eta
        cdef const double* inside = eta
        cdef double* slope = rows.slope
        cdef double* curvature = rows.curvature
        cdef double total = 0, share = 0 if self.information else 1, most = 0 if self.concave else INFINITY
        cdef double bend, both, cancelled = CANCELLED
        cdef Py_ssize_t i, k, n = rows.n
        cdef bint by_row = order == 2 or self.barrier > 0
        if self.move_inside(eta, n, moved):
            inside, by_row = moved, True
        self.transform.apply(inside, n, theta, first, second, rows.scratch)

        rows.eta = theta
        if by_row:
            self.family.evaluate(rows)
            for i in range(n):
                bend = curvature[i] * first[i] * first[i]
                both = bend + share * slope[i] * second[i]
                curvature[i] = 0 if fabs(both) < cancelled * fabs(bend) else min(both, most)
        else:
            total = self.family.total_with_slopes(rows) if order else self.family.total(rows)
        rows.eta = eta
        if by_row or order:
            for i in range(n):
                slope[i] *= first[i]
        if rows.parameter_order == 2:
            for k in range(self.parameter_count):
                for i in range(n):
                    rows.cross[k * STRIDE + i] *= first[i]

        if self.barrier > 0:
            self.add_barrier(rows, inside)
        elif inside != eta:
            for i in range(n):
                if inside[i] != eta[i] and self.observations(rows, i) > 0:
                    rows.value[i] = -INFINITY
        return simd.sum(rows.value, n) if by_row and order < 2 else total

    cdef bint move_inside(self, const double* eta, Py_ssize_t n, double* moved) noexcept nogil:
        """Whether any eta is out of range, as that of the padding may be. If so, `moved` has them all within it."""
        cdef double least, greatest, low = self.transform.low + self.margin, high = self.transform.high - self.margin
        cdef Py_ssize_t i
        if low == -INFINITY and high == INFINITY:
            return False
        simd.extremes(eta, n, &least, &greatest)
        if low < least and greatest < high:
            return False
        for i in range(n):
            if self.barrier > 0:
                moved[i] = min(max(eta[i], low), high)
            else:
                moved[i] = eta[i] if low < eta[i] < high else self.transform.inside
        return True

    cdef void add_barrier(self, Rows* rows, const double* inside) noexcept nogil:
        """Add the barrier at these points inside the walls, and carry the sum on from there to eta."""
        cdef double* distances = rows.scratch
        cdef double* logs = rows.scratch + STRIDE
        cdef double wall, inward, weight, beyond
        cdef Py_ssize_t i, side
        for side in range(2):
            wall, inward = (self.transform.high, -1.0) if side else (self.transform.low, 1.0)
            if inward * wall == -INFINITY:
                continue
            simd.affine(inside, rows.n, wall, inward, 0, distances)
            simd.log(distances, rows.n, logs)
            for i in range(rows.n):
                weight = self.barrier * self.observations(rows, i)
                rows.value[i] += weight * logs[i]
                rows.slope[i] += inward * weight / distances[i]
                rows.curvature[i] -= weight / (distances[i] * distances[i])
        for i in range(rows.n):
            beyond = rows.eta[i] - inside[i]
            rows.value[i] += beyond * (rows.slope[i] + beyond * rows.curvature[i] / 2)
            rows.slope[i] += beyond * rows.curvature[i]

    cdef inline double observations(self, Rows* rows, Py_ssize_t i) noexcept nogil:
        cdef double count = 0
        cdef Py_ssize_t column
        for column in range(self.counted):
            count += rows.data[column * STRIDE + i]
        return count
