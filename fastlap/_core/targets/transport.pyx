"""A joint target, in coordinates that move and stretch with its hyperparameters."""

from libc.math cimport exp, expm1
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport aligned_copy, padded, simd
from fastlap._core.targets.substitution cimport Substitution
from fastlap._core.targets.target cimport OK, Status, Target
from fastlap._core.util.de_boor cimport nonzero_splines
from fastlap._core.util.search cimport last_at_or_below

import numpy as np

cdef enum:
    # The most hyperparameters that a model may have. The work of a tensor product grows fourfold with each.
    MAX_HYPERS = 3
    MAX_TERMS = 64  # 4^MAX_HYPERS


# The terms of a tensor product of cubic splines that are not zero at one point. There are four along each axis.
ctypedef struct Terms:
    double[MAX_HYPERS][4] values
    double[MAX_HYPERS][4] slopes
    const double* coefficients[MAX_TERMS]  # the row that each term multiplies


cdef inline Py_ssize_t spline_of(Py_ssize_t term, Py_ssize_t axis) noexcept nogil:
    """Which of the four splines on this axis is a factor of the term: a digit of its number in base four."""
    return (term >> (2 * axis)) & 3


cdef Py_ssize_t cubic_basis(const double* knots, Py_ssize_t size, double t, double* values,
                            double* slopes) noexcept nogil:
    """Write the four of `size` cubic B-splines that are not zero at t, and their slopes. Returns the first's index.

    Past the last knots they go on straight.
    """
    cdef double share, inside = min(max(t, knots[3]), knots[size])
    cdef Py_ssize_t r, first = last_at_or_below(inside, knots + 3, size - 3)
    cdef const double* around = knots + 3 + first
    nonzero_splines(inside, around, 2, values)  # a cubic's slope is a difference of two quadratics
    slopes[0] = 0
    for r in range(3):
        share = 3 * values[r] / (around[r + 1] - around[r - 2])
        slopes[r] -= share
        slopes[r + 1] = share
    nonzero_splines(inside, around, 3, values)
    for r in range(4):
        values[r] += (t - inside) * slopes[r]
    return first


cdef class Transport(Substitution):
    """A joint target of parameters y and hyperparameters h, as a function of standardised parameters z and of t.

    h is exp(t) where `logged`, and otherwise t. y = m + exp(l) z, where m and l are a shift and a log scale for each
    parameter. The value is the inner target's at (y, h), plus a log weight w. The functions m(t), l(t) and w(t) are the
    columns, in that order, of a tensor product of cubic splines with these `knots` and `coefficients`.

    The parameters are the first coordinates, and the hyperparameters begin at the coordinate `first`. Any others stay
    as they are.
    """

    cdef const double[::1] coefficients
    cdef const double[:, ::1] knots
    cdef Py_ssize_t size  # the number of parameters
    cdef Py_ssize_t first, count  # of the hyperparameters
    cdef Py_ssize_t width  # of a row (m, l, w), with its padding
    cdef Py_ssize_t[MAX_HYPERS] splines  # the number along each axis
    cdef bint[MAX_HYPERS] logged

    def __init__(self, Target inner not None, knots, coefficients, logged, Py_ssize_t first):
        self.inner = inner
        self.dim = inner.dim
        self.order = min(inner.order, 1)
        self.size, self.first, self.count = coefficients.shape[len(knots)] // 2, first, len(knots)
        columns = 2 * self.size + 1
        is_within = 0 < self.count <= MAX_HYPERS and self.size <= first <= self.dim - self.count
        if coefficients.shape != (*[len(row) - 4 for row in knots], columns) or not is_within:
            raise ValueError(f"Coefficients of shape {coefficients.shape} do not fit these knots and this target.")
        self.knots = np.array(knots)
        self.width = padded(columns)
        self.coefficients = aligned_copy(np.pad(coefficients, [(0, 0)] * self.count + [(0, self.width - columns)]))
        for k in range(self.count):
            self.splines[k] = coefficients.shape[k]
            self.logged[k] = logged[k]
        self.work_size = self.width + 2 * padded(self.dim) + inner.work_size

    cdef void interpolate(self, const double* t, Terms* terms, double* row) noexcept nogil:
        """Write (m, l, w) at t to `row`, and the terms that make it up to `terms`."""
        cdef Py_ssize_t[MAX_HYPERS] firsts
        cdef Py_ssize_t k, term, index
        cdef double weight
        for k in range(self.count):
            firsts[k] = cubic_basis(&self.knots[k, 0], self.splines[k], t[k], terms.values[k], terms.slopes[k])
        memset(row, 0, self.width * sizeof(double))
        for term in range(1 << (2 * self.count)):
            index = 0
            weight = 1
            for k in range(self.count):
                index = index * self.splines[k] + firsts[k] + spline_of(term, k)
                weight *= terms.values[k][spline_of(term, k)]
            terms.coefficients[term] = &self.coefficients[index * self.width]
            simd.add_scaled(row, weight, terms.coefficients[term], self.width, row)

    cdef void add_spline_gradient(self, const Terms* terms, const double* row_grad, double* t_grad) noexcept nogil:
        """The chain rule through interpolate(), given the gradient with respect to (m, l, w)."""
        cdef Py_ssize_t i, k, term
        cdef double projection, product
        for term in range(1 << (2 * self.count)):
            projection = simd.dot(row_grad, terms.coefficients[term], 2 * self.size + 1)
            for k in range(self.count):
                product = projection
                for i in range(self.count):
                    product *= terms.slopes[i][spline_of(term, i)] if i == k else terms.values[i][spline_of(term, i)]
                t_grad[k] += product

    cdef double place(self, const double* v, Terms* terms, double* point, double* work) noexcept nogil:
        """move(), which leaves the terms, and in `work` the row (m, l, w) and then exp(l)."""
        cdef Py_ssize_t i, k, size = self.size
        cdef double* row = work
        cdef double* scales = row + self.width
        self.interpolate(v + self.first, terms, row)
        simd.exp(row + size, size, scales)
        for i in range(size):
            point[i] = row[i] + scales[i] * v[i]
        memcpy(point + size, v + size, (self.dim - size) * sizeof(double))
        for k in range(self.count):
            if self.logged[k]:
                point[self.first + k] = exp(v[self.first + k])
        return row[2 * size]

    cdef double move(self, const double* v, double* point, double* work) noexcept nogil:
        cdef Terms terms
        return self.place(v, &terms, point, work)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, k, size = self.size
        cdef double* row = work
        cdef double* scales = row + self.width
        cdef double* point = scales + padded(self.dim)
        cdef Terms terms
        cdef double log_weight = self.place(v, &terms, point, work)
        cdef Status status = self.inner.evaluate(point, value, grad, NULL, point + padded(self.dim))
        if status != OK:
            return status
        value[0] += log_weight
        if grad == NULL:
            return OK

        # The row becomes the gradient with respect to m, l and w.
        memcpy(row, grad, size * sizeof(double))
        for i in range(size):
            grad[i] *= scales[i]
            row[size + i] = grad[i] * v[i]
        row[2 * size] = 1
        for k in range(self.count):
            if self.logged[k]:
                grad[self.first + k] *= point[self.first + k]
        self.add_spline_gradient(&terms, row, grad + self.first)
        return OK


cdef class Warped(Substitution):
    """The inner target with a rising map g on each of its last coordinates, and the Jacobian.

    A row of `values` has g at `step` apart about zero, and one of `log_slopes` has log g', which is linear in between
    and level beyond.
    """

    cdef const double[:, ::1] heights, log_slopes
    cdef double step

    def __init__(self, Target inner not None, values, log_slopes, double step):
        if np.shape(values) != np.shape(log_slopes) or len(values) > inner.dim:
            raise ValueError(f"Tables of shapes {np.shape(values)} and {np.shape(log_slopes)} do not fit this target.")
        self.inner = inner
        self.heights, self.log_slopes = values, log_slopes
        self.step = step
        self.dim = inner.dim
        self.order = min(inner.order, 1)
        self.work_size = padded(2 * len(values)) + padded(inner.dim) + inner.work_size

    cdef double warp(self, Py_ssize_t k, double v, double* log_slope, double* bend) noexcept nogil:
        """Returns the k-th map g at v. Writes log g' to `log_slope`, and the derivative of that to `bend`."""
        cdef Py_ssize_t last = self.heights.shape[1] - 1
        cdef double position = v / self.step + last / 2.0
        cdef Py_ssize_t cell = <Py_ssize_t>min(position, last) if position > 0 else 0
        cdef double run = (position - cell) * self.step
        cdef double start = self.log_slopes[k, cell]
        bend[0] = (self.log_slopes[k, cell + 1] - start) / self.step if 0 < position < last else 0
        log_slope[0] = start + bend[0] * run
        return self.heights[k, cell] + exp(start) * (expm1(bend[0] * run) / bend[0] if bend[0] else run)

    cdef double move(self, const double* v, double* point, double* work) noexcept nogil:
        """It leaves the log slope and the bend of each map in `work`."""
        cdef Py_ssize_t k, count = self.heights.shape[0], first = self.dim - count
        cdef double log_jacobian = 0
        memcpy(point, v, first * sizeof(double))
        for k in range(count):
            point[first + k] = self.warp(k, v[first + k], work + k, work + count + k)
            log_jacobian += work[k]
        return log_jacobian

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t k, count = self.heights.shape[0], first = self.dim - count
        cdef double* point = work + padded(2 * count)
        cdef double log_jacobian = self.move(v, point, work)
        cdef Status status = self.inner.evaluate(point, value, grad, NULL, point + padded(self.dim))
        if status != OK:
            return status
        value[0] += log_jacobian
        if grad:
            for k in range(count):
                grad[first + k] = grad[first + k] * exp(work[k]) + work[count + k]
        return OK
