"""The third and fourth derivatives of any family's log-likelihood, by differences of the two that it has exactly."""

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

from fastlap._core.regression.families cimport ROW_ARRAYS, Family, Rows, point_rows_at
from fastlap._core.rows.cumulants cimport REACH, CumulantFunction, RowCumulants
from fastlap._core.rows.matrix cimport STRIDE
from fastlap._core.simd.simd cimport simd

import numpy as np

# The step, as a share of the scale on which the curvature can change. It leaves the fourth derivative six digits.
cdef double STEP = 1e-3
# This stands for a curvature or a reach of zero, by which other numbers are divided.
cdef double TINY = 1e-60
# A row with this share of its predictor's precision is differenced again, this many sds to either side.
cdef double HIGH_LEVERAGE = 0.1
cdef double NEAR_REACH = 0.5

cdef enum:
    # The function's arrays, STRIDE apart, before the family's.
    ETA = 0
    STEPS = 1
    SLOPES = 2  # their second difference
    CURVATURES = 3  # at the centre
    AHEAD = 4  # the curvature there
    ARRAYS = 5


cdef class DifferencedFamily(CumulantFunction):
    """b is minus the log-likelihood of the family that `compile()` gives, with these `parameters`.

    Unless that `is_convex`, w is the size of its curvature. `unit` is the natural scale of the linear predictor.
    """

    cdef Family family
    cdef const double[::1] parameters
    cdef double unit
    cdef bint is_convex
    cdef tuple arguments

    def __init__(self, compile, parameters, double unit, bint is_convex):
        self.arguments = compile, parameters, unit, is_convex
        self.family = <Family?>compile()
        if len(parameters) != self.family.parameter_count:
            raise ValueError(f"This family has {self.family.parameter_count} parameters, not {len(parameters)}.")
        self.parameters = np.append(parameters, 0.0)  # which is never empty
        self.unit, self.is_convex = unit, is_convex
        self.columns = self.family.columns
        self.is_bounded = False
        self.work_size = (ARRAYS + ROW_ARRAYS) * STRIDE

    def __reduce__(self):
        return type(self), self.arguments

    cdef void evaluate(self, RowCumulants* rows) noexcept nogil:
        cdef double* curvatures = rows.scratch + CURVATURES * STRIDE
        cdef double* ahead = rows.scratch + AHEAD * STRIDE
        cdef double* steps = rows.scratch + STEPS * STRIDE
        cdef Py_ssize_t i, n = rows.n
        cdef Rows family_rows = self.evaluate_at_centres(rows)
        cdef const double* behind = family_rows.curvature
        for i in range(n):
            rows.log_weights[i] = max(fabs(curvatures[i]), TINY)
            rows.log_counts[i] = 0
        # Precise observations make the scale less than the unit, as their information shows.
        cdef double step = STEP * min(self.unit, sqrt(n / simd.sum(rows.log_weights, n)))
        for i in range(n):
            steps[i] = step
        self.evaluate_either_side(rows, &family_rows)
        for i in range(n):
            rows.third_ratios[i] = (behind[i] - ahead[i]) / (2 * step * rows.log_weights[i])
        if rows.fourth_ratios:
            for i in range(n):
                rows.fourth_ratios[i] = (2 * curvatures[i] - ahead[i] - behind[i]) / (step * step * rows.log_weights[i])
        simd.log(rows.log_weights, n, rows.log_weights)

    cdef void correction_weights(self, RowCumulants* rows, const double* variances, double* thirds,
                                 double* fourths) noexcept nogil:
        """Both come from the slopes and curvatures at REACH sds to either side, which show any wall in between.

        At a distance y, the slopes' second difference over y^2 is l3 + l5 y^2 / 12 and so on, where lk is the k-th
        derivative. The curvatures' central difference is l3 + l5 y^2 / 6. Together they give l3 to fourth order.
        """
        cdef const double* slopes = rows.scratch + SLOPES * STRIDE
        cdef const double* curvatures = rows.scratch + CURVATURES * STRIDE
        cdef const double* ahead = rows.scratch + AHEAD * STRIDE
        cdef double* reaches = rows.scratch + STEPS * STRIDE
        cdef double inverse, by_slopes, by_curvatures, even
        cdef Py_ssize_t i
        cdef Rows family_rows = self.evaluate_at_centres(rows)
        cdef const double* behind = family_rows.curvature
        for i in range(rows.n):
            reaches[i] = <int>REACH * sqrt(fabs(variances[i])) + TINY
        self.evaluate_either_side(rows, &family_rows)
        for i in range(rows.n):
            inverse = 1 / reaches[i]
            by_slopes, by_curvatures = slopes[i] * inverse * inverse, (ahead[i] - behind[i]) * inverse / 2
            even = (ahead[i] + behind[i] - 2 * curvatures[i]) * inverse
            thirds[i] = by_curvatures - 2 * by_slopes
            fourths[i] = (fabs(even) + 3 * fabs(by_curvatures - by_slopes)) * inverse
        # A t's curvature has died away by then, which hides how fast it falls. That matters in a row of high leverage.
        cdef double leverage = 0
        for i in range(rows.n):
            leverage = max(leverage, fabs(curvatures[i] * variances[i]))
        if leverage > HIGH_LEVERAGE:
            for i in range(rows.n):
                reaches[i] = NEAR_REACH * sqrt(fabs(variances[i])) + TINY
            self.evaluate_either_side(rows, &family_rows)
            for i in range(rows.n):
                even = fabs(ahead[i] + behind[i] - 2 * curvatures[i]) / reaches[i] / reaches[i]
                if even > fourths[i] and fabs(curvatures[i] * variances[i]) > HIGH_LEVERAGE:
                    fourths[i] = even
        # The square of the third derivative changes a variance too, as much as a fourth of l3^2 / w can. Where w may
        # pass through zero, it is taken as at least its mean.
        cdef double least = TINY
        if not self.is_convex:
            for i in range(rows.n):
                least += fabs(curvatures[i]) / rows.n
        for i in range(rows.n):
            even = thirds[i] * thirds[i] / (fabs(curvatures[i]) + least)
            fourths[i] = even if even > fourths[i] else fourths[i]

    cdef Rows evaluate_at_centres(self, RowCumulants* rows) noexcept nogil:
        """Keeps the CURVATURES, and starts the difference of the SLOPES."""
        cdef Rows family_rows
        cdef Py_ssize_t i
        point_rows_at(&family_rows, rows.scratch + ARRAYS * STRIDE)
        family_rows.n, family_rows.eta, family_rows.data = rows.n, rows.eta, rows.data
        family_rows.parameters = &self.parameters[0]
        self.family.evaluate(&family_rows)
        memcpy(rows.scratch + CURVATURES * STRIDE, family_rows.curvature, rows.n * sizeof(double))
        for i in range(rows.n):
            rows.scratch[SLOPES * STRIDE + i] = -2 * family_rows.slope[i]
        return family_rows

    cdef void evaluate_either_side(self, RowCumulants* rows, Rows* family_rows) noexcept nogil:
        """Evaluates the family STEPS ahead, and then as far behind."""
        cdef int side
        family_rows.eta = rows.scratch + ETA * STRIDE
        for side in range(1, -2, -2):
            simd.add_scaled(rows.eta, side, rows.scratch + STEPS * STRIDE, rows.n, rows.scratch + ETA * STRIDE)
            self.family.evaluate(family_rows)
            simd.accumulate(rows.scratch + SLOPES * STRIDE, 1, family_rows.slope, rows.n)
            if side > 0:
                memcpy(rows.scratch + AHEAD * STRIDE, family_rows.curvature, rows.n * sizeof(double))
