"""The mode of a spline's log density under a penalty on each of its differences, and what the data say of them.

B-splines sum to one, so adding n m m' to minus the likelihood's Hessian, where m is their mean, changes only the
curvature along the level, and leaves a band. The prior's few dense terms become rows that border the band:

    | band + D' P D    .             .  |     the coefficients v; the differences are D v - S b, with precisions P
    | -S' P D          I + S' P S    .  |     the standard normal sizes b of any shapes
    | T                0             -I |     the trends, which add T'T

Its L D L' factor stays within each row's first entry that is not zero, so it takes time linear in the size.

The general Newton method, in optimise/newton.pyx, factors a dense Hessian, and takes a further step to tell a mode
from a plateau. The search for the smoothness needs hundreds of modes, each very near the last. With the general
method finding them, and this factor still used for all else, a default `density` took 1.10 times as long in geometric
mean over four laws and 100 to 1e6 values, and up to 1.17 times. So the plain loop here is tried first. It has no
safeguards: wherever it fails, the caller turns to the general method.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport aligned_empty, padded, simd
from fastlap._core.targets.target cimport OK, Target

import numpy as np

cdef enum:
    TERMS = 4  # the most cubic splines in one difference
    # Past either of these the general method takes over, so they are not critical.
    MAX_ITERATIONS = 50
    MAX_HALVINGS = 30

# The search ends at this Newton decrement, in squared sds. The step that is then known is still taken.
cdef double TOLERANCE = 1e-4
NEAR_MODE = TOLERANCE
# A step must gain this share of what its slope promises (Armijo's usual value), less this share of the value, which
# is its rounding error.
cdef double SUFFICIENT_GAIN = 1e-4
cdef double VALUE_ROUNDING = 1e-14


cdef class PenaltyTerms:
    """All that does not depend on the precisions. Row i of the likelihood's band starts at `band_starts[i]`.

    `partition` has the gradient m. `differences` is D, `trends` is T, and `shapes` is S, with no columns or two.
    """

    def __init__(self, Target likelihood not None, Target partition not None, double total,
                 const Py_ssize_t[::1] band_starts, const double[:, ::1] differences, shapes, trends):
        self.likelihood = likelihood
        self.partition = partition
        self.total = total
        self.shapes = shapes
        self.trends = trends
        self.splines = likelihood.dim
        self.count = differences.shape[0]
        self.shape_count = self.shapes.shape[1]
        self.trend_count = self.trends.shape[0]
        self.size = self.splines + self.shape_count + self.trend_count
        if not (partition.dim == band_starts.shape[0] == differences.shape[1] == self.trends.shape[1] == self.splines
                and self.shapes.shape[0] == self.count and self.shape_count in (0, 2)):
            raise ValueError(f"These differences, shapes and trends do not fit {self.splines} splines.")

        cdef Py_ssize_t j, k, used
        self.row_starts = np.zeros(self.size, np.intp)
        for j in range(self.splines):
            self.row_starts[j] = min(max(band_starts[j], 0), j)
        self.columns = np.zeros((self.count, TERMS), np.intp)
        self.values = np.zeros((self.count, TERMS))
        for k in range(self.count):
            used = 0
            for j in range(self.splines):
                if differences[k, j]:
                    if used == TERMS:
                        raise ValueError(f"A difference has more than {TERMS} terms.")
                    self.columns[k, used:] = j  # unused terms repeat the last column, with the value zero
                    self.values[k, used] = differences[k, j]
                    self.row_starts[j] = min(self.row_starts[j], self.columns[k, 0])
                    used += 1
        self.column_ends = np.zeros(self.size, np.intp)
        for j in range(self.splines):
            self.column_ends[self.row_starts[j]:j] = j


cdef class BandedNewton:
    """The workspace for one search. banded_newton.pxd describes its two main methods."""

    def __init__(self, PenaltyTerms terms not None):
        self.terms = terms
        cdef Py_ssize_t line = padded(max(terms.size, terms.count)), square = line * terms.size
        cdef Py_ssize_t work_size = max(terms.likelihood.work_size, terms.partition.work_size, 2 * (line + TERMS))
        self.memory = aligned_empty(6 * line + 2 * square + work_size)
        self.step = &self.memory[0]
        self.trial = self.step + line
        self.gradient = self.trial + line
        self.mean = self.gradient + line
        self.differences = self.mean + line
        self.inverse_pivots = self.differences + line
        self.hessian = self.inverse_pivots + line
        self.factor = self.hessian + square
        self.work = self.factor + square

    cdef bint maximise(self, const double* precisions, double* point) noexcept nogil:
        cdef Py_ssize_t i, p = self.terms.splines
        cdef double decrement
        self.precisions = precisions
        self.log_posterior = self.evaluate(point)
        if not isfinite(self.log_posterior):
            return False
        for _ in range(MAX_ITERATIONS):
            self.assemble(point)
            if not self.factorise():
                return False
            memset(self.step, 0, self.terms.size * sizeof(double))
            memcpy(self.step, self.gradient, p * sizeof(double))
            self.solve(self.step)
            decrement = simd.dot(self.gradient, self.step, p)
            if decrement <= TOLERANCE:
                for i in range(p):
                    point[i] += self.step[i]
                self.log_posterior += decrement / 2
                self.set_differences(point)
                return True
            if not self.search_line(point, decrement):
                return False
        return False

    cdef bint search_line(self, double* point, double decrement) noexcept nogil:
        """Move the point along self.step, which is halved until it gains enough. False if it never does."""
        cdef Py_ssize_t i, p = self.terms.splines
        cdef double value, length = 1, rounding = VALUE_ROUNDING * fabs(self.log_posterior)
        for _ in range(MAX_HALVINGS):
            for i in range(p):
                self.trial[i] = point[i] + length * self.step[i]
            value = self.evaluate(self.trial)
            if value - self.log_posterior >= SUFFICIENT_GAIN * length * decrement - rounding:
                memcpy(point, self.trial, p * sizeof(double))
                self.log_posterior = value
                return True
            length /= 2
        return False

    cdef double evaluate(self, const double* v) noexcept nogil:
        """The log posterior, with the shapes at their best sizes. It sets the gradient and the likelihood's Hessian."""
        cdef Py_ssize_t j, k, p = self.terms.splines
        cdef const Py_ssize_t* columns = &self.terms.columns[0, 0]
        cdef const double* values = &self.terms.values[0, 0]
        cdef const double* precisions = self.precisions
        cdef const double* differences = self.differences
        cdef double* gradient = self.gradient
        cdef double log_likelihood, trend
        if self.terms.likelihood.evaluate(v, &log_likelihood, gradient, self.hessian, self.work) != OK:
            return -INFINITY
        cdef double squares = self.set_differences(v)
        for k in range(self.terms.count):
            squares += precisions[k] * differences[k] * differences[k]
            for j in range(k * TERMS, (k + 1) * TERMS):
                gradient[columns[j]] -= precisions[k] * differences[k] * values[j]
        for k in range(self.terms.trend_count):
            trend = simd.dot(&self.terms.trends[k, 0], v, p)
            squares += trend * trend
            for j in range(p):
                gradient[j] -= trend * self.terms.trends[k, j]
        return log_likelihood - squares / 2

    cdef double set_differences(self, const double* v) noexcept nogil:
        """Set them to D v - S b, for the best sizes b of any shapes, and return |b|^2."""
        cdef Py_ssize_t j, k
        cdef const Py_ssize_t* columns = &self.terms.columns[0, 0]
        cdef const double* values = &self.terms.values[0, 0]
        cdef double* differences = self.differences
        for k in range(self.terms.count):
            differences[k] = 0
            for j in range(k * TERMS, (k + 1) * TERMS):
                differences[k] += values[j] * v[columns[j]]
        return self.remove_shapes() if self.terms.shape_count else 0

    cdef double remove_shapes(self) noexcept nogil:
        """Solve the two equations (I + S' P S) b = S' P d, subtract S b from the differences d, and return |b|^2."""
        cdef Py_ssize_t k
        cdef const double* shapes = &self.terms.shapes[0, 0]
        cdef double* differences = self.differences
        cdef double m11 = 1, m12 = 0, m22 = 1, right1 = 0, right2 = 0, weighted1, weighted2
        for k in range(self.terms.count):
            weighted1 = self.precisions[k] * shapes[2 * k]
            weighted2 = self.precisions[k] * shapes[2 * k + 1]
            m11 += weighted1 * shapes[2 * k]
            m12 += weighted1 * shapes[2 * k + 1]
            m22 += weighted2 * shapes[2 * k + 1]
            right1 += weighted1 * differences[k]
            right2 += weighted2 * differences[k]
        cdef double b2 = (right2 - m12 / m11 * right1) / (m22 - m12 / m11 * m12)
        cdef double b1 = (right1 - m12 * b2) / m11
        for k in range(self.terms.count):
            differences[k] -= b1 * shapes[2 * k] + b2 * shapes[2 * k + 1]
        return b1 * b1 + b2 * b2

    cdef void assemble(self, const double* v) noexcept nogil:
        """Write the lower triangle of the bordered matrix to self.factor. `v` is the point last evaluated."""
        cdef Py_ssize_t a, b, i, j, k, p = self.terms.splines, size = self.terms.size, shapes = self.terms.shape_count
        cdef double* matrix = self.factor
        cdef double log_partition, weighted
        self.terms.partition.evaluate(v, &log_partition, self.mean, NULL, self.work)
        for i in range(p):
            for j in range(self.terms.row_starts[i], i + 1):
                matrix[i * size + j] = self.terms.total * self.mean[i] * self.mean[j] - self.hessian[i * p + j]

        memset(matrix + p * size, 0, (size - p) * size * sizeof(double))
        for i in range(p, p + shapes):
            matrix[i * size + i] = 1
        for k in range(self.terms.trend_count):
            i = p + shapes + k
            memcpy(matrix + i * size, &self.terms.trends[k, 0], p * sizeof(double))
            matrix[i * size + i] = -1

        for k in range(self.terms.count):
            for a in range(TERMS):
                i = self.terms.columns[k, a]
                weighted = self.precisions[k] * self.terms.values[k, a]
                for b in range(a + 1):
                    matrix[i * size + self.terms.columns[k, b]] += weighted * self.terms.values[k, b]
                for b in range(shapes):
                    matrix[(p + b) * size + i] -= weighted * self.terms.shapes[k, b]
            for a in range(shapes):
                weighted = self.precisions[k] * self.terms.shapes[k, a]
                for b in range(a + 1):
                    matrix[(p + a) * size + p + b] += weighted * self.terms.shapes[k, b]

    cdef bint factorise(self) noexcept nogil:
        """Factor in place, and say whether the Hessian is negative definite: then only the trends' pivots are negative.

        LAPACK has no factor for a band with a border, nor for the corners that a period adds.
        """
        cdef Py_ssize_t i, j, k, negatives = 0, size = self.terms.size
        cdef const Py_ssize_t* starts = &self.terms.row_starts[0]
        cdef double* pivot_sizes = self.work
        cdef double* row
        cdef double entry
        for i in range(size):
            row = self.factor + i * size
            for j in range(starts[i], i):  # the row of L D
                entry = row[j]
                for k in range(max(starts[i], starts[j]), j):
                    entry -= row[k] * self.factor[j * size + k]
                row[j] = entry
            for j in range(starts[i], i):  # the row of L, and the pivot
                entry = row[j] * self.inverse_pivots[j]
                row[i] -= entry * row[j]
                row[j] = entry
            self.inverse_pivots[i] = 1 / row[i]
            pivot_sizes[i] = fabs(row[i])
            negatives += row[i] < 0
        simd.log(pivot_sizes, size, pivot_sizes)
        self.log_determinant = simd.sum(pivot_sizes, size)
        return isfinite(self.log_determinant) and negatives == self.terms.trend_count

    cdef void solve(self, double* x) noexcept nogil:
        """Overwrite x with (L D L')^-1 x."""
        cdef Py_ssize_t i, j, size = self.terms.size
        for i in range(size):
            for j in range(self.terms.row_starts[i], i):
                x[i] -= self.factor[i * size + j] * x[j]
        for i in range(size):
            x[i] *= self.inverse_pivots[i]
        for i in range(size - 1, 0, -1):
            for j in range(self.terms.row_starts[i], i):
                x[j] -= self.factor[i * size + j] * x[i]

    cdef void solve_columns(self, double* x, Py_ssize_t width, const double** rows, double* weights) noexcept nogil:
        """Solve for every column of x at once, by weighted sums of whole rows. `rows` and `weights` are scratch."""
        cdef Py_ssize_t i, j, count, p = self.terms.splines, size = self.terms.size
        for i in range(size):
            rows[0] = x + i * width
            weights[0] = 1
            count = 1
            for j in range(self.terms.row_starts[i], i):
                rows[count] = x + j * width
                weights[count] = -self.factor[i * size + j]
                count += 1
            simd.mix_rows(rows, weights, count, width, x + i * width)
        for j in range(size - 1, -1, -1):
            rows[0] = x + j * width
            weights[0] = self.inverse_pivots[j]
            count = 1
            i = j + 1
            while i < size:
                if self.terms.row_starts[i] <= j:
                    rows[count] = x + i * width
                    weights[count] = -self.factor[i * size + j]
                    count += 1
                i = i + 1 if i < self.terms.column_ends[j] else max(i + 1, p)  # from the band's end to the border
            simd.mix_rows(rows, weights, count, width, x + j * width)

    cdef void standardise(self, double* z, double* variance_reduction, double* covariance_with_z) noexcept nogil:
        """With z = R (v, b) and the bordered matrix A, the covariance is A^-1 R' and the reduction I - R A^-1 R'."""
        cdef Py_ssize_t a, k, p = self.terms.splines, size = self.terms.size, shapes = self.terms.shape_count
        cdef Py_ssize_t count = self.terms.count, width = padded(count)
        cdef double* weights = self.work
        cdef const double** rows = <const double**>(weights + size + TERMS)
        cdef double scale
        memset(covariance_with_z, 0, size * width * sizeof(double))
        for k in range(count):
            scale = sqrt(self.precisions[k])
            z[k] = scale * self.differences[k]
            for a in range(TERMS):
                covariance_with_z[self.terms.columns[k, a] * width + k] += scale * self.terms.values[k, a]
            for a in range(shapes):
                covariance_with_z[(p + a) * width + k] = -scale * self.terms.shapes[k, a]
        self.solve_columns(covariance_with_z, width, rows, weights)
        for k in range(count):
            scale = sqrt(self.precisions[k])
            for a in range(TERMS):
                rows[a] = covariance_with_z + self.terms.columns[k, a] * width
                weights[a] = -scale * self.terms.values[k, a]
            for a in range(shapes):
                rows[TERMS + a] = covariance_with_z + (p + a) * width
                weights[TERMS + a] = scale * self.terms.shapes[k, a]
            simd.mix_rows(rows, weights, TERMS + shapes, width, variance_reduction + k * width)
            variance_reduction[k * width + k] += 1
