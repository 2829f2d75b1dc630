"""A joint target, in coordinates that move and stretch with its hyperparameters."""

from libc.math cimport exp, expm1
from libc.string cimport memcpy, memset

from fastlap._core.util.de_boor cimport nonzero_splines
from fastlap._core.util.search cimport last_at_or_below
from fastlap._core.simd.simd cimport aligned_copy, padded, simd
from fastlap._core.targets.target cimport OK, Status, Target

import numpy as np

cdef enum:
    MAX_HYPERS = 3


cdef Py_ssize_t cubic_basis(const double* knots, Py_ssize_t size, double t, double* values,
                            double* slopes) noexcept nogil:
    """The four of `size` cubic B-splines that are not zero at t. Returns the first one's index."""
    cdef Py_ssize_t r, first = last_at_or_below(t, knots + 3, size - 3)
    cdef const double* around = knots + 3 + first
    cdef double share
    nonzero_splines(t, around, 2, values)
    slopes[0] = 0
    for r in range(3):
        share = 3 * values[r] / (around[r + 1] - around[r - 2])
        slopes[r], slopes[r + 1] = slopes[r] - share, share
    nonzero_splines(t, around, 3, values)
    return first


cdef class Transport(Target):
    """At (z, t), the inner target at (centre + axes (m + exp(l) z), h), plus w. h is exp(t) where `logged`, or else t.

    m, l and w are the columns of a tensor product of cubic splines in t, with these `knots` and `coefficients`.
    """

    cdef Target inner
    cdef const double[::1] centre, axes, coefficients
    cdef const double[:, ::1] knots
    cdef Py_ssize_t size, count
    cdef Py_ssize_t[MAX_HYPERS] nodes
    cdef bint[MAX_HYPERS] logged

    def __init__(self, Target inner not None, centre, axes, knots, coefficients, logged):
        self.inner, self.dim, self.order = inner, inner.dim, min(inner.order, 1)
        self.size, self.count = len(centre), len(knots)
        shapes = np.shape(axes), np.shape(coefficients), self.size + self.count
        wanted = (self.size, self.size), (*[len(row) - 4 for row in knots], 2 * self.size + 1), self.dim
        if shapes != wanted or not 0 < self.count <= MAX_HYPERS:
            raise ValueError(f"The parts of a transport have the shapes {shapes}, and not {wanted}.")
        self.centre, self.knots = centre, np.array(knots)
        self.axes = aligned_copy(np.pad(axes, [(0, 0), (0, padded(self.size) - self.size)]))
        spare = padded(2 * self.size + 1) - (2 * self.size + 1)
        self.coefficients = aligned_copy(np.pad(coefficients, [(0, 0)] * self.count + [(0, spare)]))
        for k in range(self.count):
            self.nodes[k], self.logged[k] = coefficients.shape[k], logged[k]
        self.work_size = padded(2 * self.size + 1) + 4 * padded(self.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, k, corner, digit, offset, size = self.size, width = padded(2 * size + 1)
        cdef double* row = work
        cdef double* scales = row + width
        cdef double* moved = scales + padded(self.dim)
        cdef double* point = moved + padded(self.dim)
        cdef double* inner_grad = point + padded(self.dim)
        cdef double[MAX_HYPERS][4] values, slopes
        cdef Py_ssize_t[MAX_HYPERS] firsts
        cdef const double* corners[64]
        cdef double weight, pull
        for k in range(self.count):
            firsts[k] = cubic_basis(&self.knots[k, 0], self.nodes[k], v[size + k], values[k], slopes[k])
        memset(row, 0, width * sizeof(double))
        for corner in range(1 << 2 * self.count):
            offset, weight = 0, 1
            for k in range(self.count):
                digit = corner >> 2 * k & 3
                offset, weight = offset * self.nodes[k] + firsts[k] + digit, weight * values[k][digit]
            corners[corner] = &self.coefficients[offset * width]
            simd.add_scaled(row, weight, corners[corner], width, row)

        simd.exp(row + size, size, scales)
        for i in range(size):
            moved[i] = row[i] + scales[i] * v[i]
        simd.dot_rows(&self.axes[0], padded(size), size, size, moved, point)
        for i in range(size):
            point[i] += self.centre[i]
        for k in range(self.count):
            point[size + k] = exp(v[size + k]) if self.logged[k] else v[size + k]
        cdef Status status = self.inner.evaluate(point, value, inner_grad if grad else NULL, NULL,
                                                 inner_grad + padded(self.dim))
        if status != OK:
            return status
        value[0] += row[2 * size]
        if grad == NULL:
            return OK

        # The row becomes the gradient with respect to m, l and w.
        simd.combine_rows(&self.axes[0], padded(size), size, size, inner_grad, row)
        for i in range(size):
            grad[i] = row[i] * scales[i]
            row[size + i] = grad[i] * v[i]
        row[2 * size] = 1
        for k in range(self.count):
            grad[size + k] = inner_grad[size + k] * (point[size + k] if self.logged[k] else 1)
        for corner in range(1 << 2 * self.count):
            pull = simd.dot(row, corners[corner], 2 * size + 1)
            for k in range(self.count):
                weight = pull
                for i in range(self.count):
                    digit = corner >> 2 * i & 3
                    weight *= slopes[i][digit] if i == k else values[i][digit]
                grad[size + k] += weight
        return OK

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()


cdef class Warped(Target):
    """The inner target with a rising map g on each of its last coordinates, and the Jacobian.

    A row of `values` has g at `step` apart about zero, and one of `log_slopes` has log g', which is linear in between
    and level beyond.
    """

    cdef Target inner
    cdef const double[:, ::1] heights, log_slopes
    cdef double step

    def __init__(self, Target inner not None, values, log_slopes, double step):
        if np.shape(values) != np.shape(log_slopes) or len(values) > min(inner.dim, MAX_HYPERS):
            raise ValueError(f"Tables of shapes {np.shape(values)} and {np.shape(log_slopes)} do not fit this target.")
        self.inner, self.heights, self.log_slopes, self.step = inner, values, log_slopes, step
        self.dim, self.order, self.work_size = inner.dim, min(inner.order, 1), padded(inner.dim) + inner.work_size

    cdef double warp(self, Py_ssize_t k, double v, double* log_slope, double* bend) noexcept nogil:
        """g, log g' and its derivative."""
        cdef Py_ssize_t last = self.heights.shape[1] - 1
        cdef double position = v / self.step + last / 2.0
        cdef Py_ssize_t cell = <Py_ssize_t>min(position, last) if position > 0 else 0
        cdef double run = (position - cell) * self.step, start = self.log_slopes[k, cell]
        bend[0] = (self.log_slopes[k, cell + 1] - start) / self.step if 0 < position < last else 0
        log_slope[0] = start + bend[0] * run
        return self.heights[k, cell] + exp(start) * (expm1(bend[0] * run) / bend[0] if bend[0] else run)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t k, count = self.heights.shape[0], first = self.dim - count
        cdef double[MAX_HYPERS] log_slopes, bends
        memcpy(work, v, first * sizeof(double))
        for k in range(count):
            work[first + k] = self.warp(k, v[first + k], &log_slopes[k], &bends[k])
        cdef Status status = self.inner.evaluate(work, value, grad, NULL, work + padded(self.dim))
        for k in range(count if status == OK else 0):
            value[0] += log_slopes[k]
            if grad:
                grad[first + k] = grad[first + k] * exp(log_slopes[k]) + bends[k]
        return status

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
