"""The log-likelihood of a block of ordered categories."""

from libc.math cimport INFINITY
from libc.string cimport memset

from fastlap._core.regression.families cimport Family, Rows
from fastlap._core.rows.matrix cimport STRIDE
from fastlap._core.simd.simd cimport simd

cpdef enum:
    MOST_CATEGORIES = 256  # which sizes the tables on the stack


# The log of the link's tail beyond one of each row's two cuts, and its derivatives in that cut.
ctypedef struct Tail:
    int[STRIDE] cuts
    double[STRIDE] value, slope, curvature


cdef class Ordinal(Family):
    """Columns: weight, category from 0, and 1 unless that is the first or last. Parameters: the cuts after the first.

    P(y <= k) = F(cut_k - eta), where the first cut is zero and `link` is a binary family with the probability F. A
    category's probability is the difference of two lower tails or of two upper ones, whichever are smaller, so that no
    digits are lost far out. With their logs A > B, its log is A + log(1 - exp(B - A)).
    """

    cdef Family link

    def __init__(self, Family link not None, Py_ssize_t categories):
        if not 2 <= categories <= MOST_CATEGORIES or link.columns != 2 or link.parameter_count:
            raise ValueError(f"It takes a binary family without parameters, and 2 to {MOST_CATEGORIES} categories.")
        self.columns = 3
        self.parameter_count = categories - 2
        self.link = link

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef const double* weights = rows.data
        cdef const double* is_inner = rows.data + 2 * STRIDE
        cdef double* odds = rows.scratch  # of the far tail to the category
        cdef double* shares = odds + STRIDE  # of the near tail that the category has
        cdef double* logs = shares + STRIDE
        cdef Tail near, far
        cdef double gap
        cdef Py_ssize_t i, n = rows.n
        self.find_tails(rows, &near, &far)
        for i in range(n):
            logs[i] = min(far.value[i] - near.value[i], 0.0)  # so cuts that are out of order leave no share
        simd.exp(logs, n, odds)
        for i in range(n):
            shares[i] = 1 - is_inner[i] * odds[i]
            odds[i] *= is_inner[i] / shares[i]
        simd.log(shares, n, logs)
        for i in range(n):
            rows.value[i] = weights[i] * (near.value[i] + logs[i])
        for i in range(n):
            gap = near.slope[i] - far.slope[i]
            rows.slope[i] = -weights[i] * (near.slope[i] + odds[i] * gap)
            rows.curvature[i] = weights[i] * (near.curvature[i] + odds[i] * (near.curvature[i] - far.curvature[i])
                                              - odds[i] * gap * (1 + odds[i]) * gap)
        if rows.parameter_order:
            self.add_cut_slopes(rows, &near, &far, odds)
        if rows.parameter_order == 2:
            self.add_cut_curvatures(rows, &near, &far, odds)

    cdef void find_tails(self, Rows* rows, Tail* near, Tail* far) noexcept nogil:
        """The first and last categories have one cut, which stands for both."""
        cdef double[MOST_CATEGORIES] cuts, middles
        cdef double[STRIDE] to_near, to_far
        cdef double[2 * STRIDE] sides  # the link's data: a success for a lower tail, or a failure for an upper one
        cdef int k, upper, last = self.parameter_count
        cdef Py_ssize_t i
        cuts[0], middles[0], middles[last + 1] = 0, -INFINITY, INFINITY
        for k in range(1, last + 1):
            cuts[k] = rows.parameters[k - 1]
            middles[k] = (cuts[k - 1] + cuts[k]) / 2
        for i in range(rows.n):
            k = <int>rows.data[STRIDE + i]
            upper = (rows.eta[i] < middles[k]) | (k > last)
            near.cuts[i] = k - upper
            far.cuts[i] = min(max(k - 1 + upper, 0), last)
            to_near[i] = cuts[near.cuts[i]] - rows.eta[i]
            to_far[i] = cuts[far.cuts[i]] - rows.eta[i]
            sides[i] = 1 - upper
            sides[STRIDE + i] = upper
        self.evaluate_link(rows, to_near, sides, near)
        self.evaluate_link(rows, to_far, sides, far)

    cdef void evaluate_link(self, Rows* rows, const double* x, const double* sides, Tail* tail) noexcept nogil:
        cdef Rows binary = rows[0]
        binary.eta, binary.data, binary.parameter_order = x, sides, 0
        binary.value, binary.slope, binary.curvature = &tail.value[0], &tail.slope[0], &tail.curvature[0]
        self.link.evaluate(&binary)

    cdef void add_cut_slopes(self, Rows* rows, Tail* near, Tail* far, const double* odds) noexcept nogil:
        cdef double[MOST_CATEGORIES] by_near, by_far
        cdef Py_ssize_t i, k, count = self.parameter_count + 1
        memset(by_near, 0, count * sizeof(double))
        memset(by_far, 0, count * sizeof(double))
        for i in range(rows.n):
            by_near[near.cuts[i]] += rows.data[i] * (1 + odds[i]) * near.slope[i]
            by_far[far.cuts[i]] -= rows.data[i] * odds[i] * far.slope[i]
        for k in range(1, count):
            rows.parameter_slopes[k - 1] += by_near[k] + by_far[k]

    cdef void add_cut_curvatures(self, Rows* rows, Tail* near, Tail* far, const double* odds) noexcept nogil:
        """Their Hessian is tridiagonal, as a row has two neighbouring cuts."""
        cdef double[MOST_CATEGORIES] diagonal, below
        cdef (double*)[MOST_CATEGORIES] cross
        cdef double weight, variance, by_near, by_far, by_both
        cdef Py_ssize_t i, k, size = self.parameter_count
        for k in range(size + 1):
            diagonal[k] = below[k] = 0
            cross[k] = rows.cross + (k - 1) * STRIDE if k else rows.scratch + STRIDE  # the first cut's is not wanted
            memset(cross[k], 0, rows.n * sizeof(double))
        for i in range(rows.n):
            weight = rows.data[i]
            variance = weight * odds[i] * (1 + odds[i])
            by_near = weight * (1 + odds[i]) * near.curvature[i] - variance * near.slope[i] * near.slope[i]
            by_far = -weight * odds[i] * far.curvature[i] - variance * far.slope[i] * far.slope[i]
            by_both = variance * near.slope[i] * far.slope[i]
            diagonal[near.cuts[i]] += by_near
            diagonal[far.cuts[i]] += by_far
            below[max(near.cuts[i], far.cuts[i])] += by_both
            cross[near.cuts[i]][i] = -(by_near + by_both)
            cross[far.cuts[i]][i] -= by_far + by_both
        for k in range(size):
            rows.parameter_curvatures[k * size + k] += diagonal[k + 1]
            if k:
                rows.parameter_curvatures[k * size + k - 1] += below[k + 1]
