"""The mode of a spline's log density under a penalty on each of its differences, and what the data say of them.

B-splines sum to one, so adding n m m' to minus the likelihood's Hessian, where m is their mean, changes only the
curvature along the level, and leaves a band. The prior's few dense terms become rows that border the band:

    | band + D' P D    .             .  |     the coefficients v; the differences are D v - S b, with precisions P
    | -S' P D          I + S' P S    .  |     the standard normal sizes b of any shapes
    | T                0             -I |     the trends, which add T'T

Its L D L' factor stays within each row's first entry that is not zero, so a Newton step takes time linear in the size.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport aligned_empty, padded, simd
from fastlap._core.targets.target cimport OK, Target

import numpy as np

cdef enum:
    TERMS = 4  # in a difference of cubic splines
    MAX_ITERATIONS = 50
    MAX_HALVINGS = 30

cdef double NEAR_MODE = 1e-4  # the Newton decrement, in squared sds


cdef class PenaltyTerms:
    """All that does not depend on the precisions. Row i of the likelihood's band starts at `firsts[i]`.

    `partition` has the gradient m. `shapes` has no columns or two.
    """

    def __init__(self, Target likelihood not None, Target partition not None, double total,
                 const Py_ssize_t[::1] firsts, const double[:, ::1] differences, shapes, trends):
        self.likelihood, self.partition, self.total = likelihood, partition, total
        self.shapes, self.trends = shapes, trends
        self.p, self.count, self.shape_count = likelihood.dim, differences.shape[0], self.shapes.shape[1]
        self.size = self.p + self.shape_count + self.trends.shape[0]
        if not (partition.dim == firsts.shape[0] == differences.shape[1] == self.trends.shape[1] == self.p
                and self.shapes.shape[0] == self.count and self.shape_count in (0, 2)):
            raise ValueError(f"These differences, shapes and trends do not fit {self.p} splines.")
        self.firsts, self.columns = np.zeros(self.size, np.intp), np.zeros((self.count, TERMS), np.intp)
        self.values = np.zeros((self.count, TERMS))
        cdef Py_ssize_t j, k, used
        for j in range(self.p):
            self.firsts[j] = min(max(firsts[j], 0), j)
        for k in range(self.count):
            used = 0
            for j in range(self.p):
                if differences[k, j]:
                    if used == TERMS:
                        raise ValueError(f"A difference has more than {TERMS} terms.")
                    self.columns[k, used:], self.values[k, used] = j, differences[k, j]
                    self.firsts[j], used = min(self.firsts[j], self.columns[k, 0]), used + 1
        self.lasts = np.zeros(self.size, np.intp)
        for j in range(self.p):
            self.lasts[self.firsts[j]:j] = j


cdef class Smoother:
    def __init__(self, PenaltyTerms terms not None):
        self.terms = terms
        cdef Py_ssize_t line = padded(max(terms.size, terms.count)), square = line * terms.size
        cdef Py_ssize_t work_size = max(terms.likelihood.work_size, terms.partition.work_size, 2 * (line + TERMS))
        self.memory = aligned_empty(6 * line + 2 * square + work_size)
        self.gradient, self.mean = &self.memory[2 * line], &self.memory[3 * line]
        self.differences, self.pivots = &self.memory[4 * line], &self.memory[5 * line]
        self.hessian = self.pivots + line
        self.factor, self.work = self.hessian + square, self.hessian + 2 * square

    cdef bint maximise(self, const double* precisions, double* point) noexcept nogil:
        cdef Py_ssize_t i, p = self.terms.p
        cdef double decrement, length, value
        cdef double* step = &self.memory[0]
        cdef double* trial = step + padded(self.terms.size)
        self.precisions = precisions
        self.height = self.evaluate(point)
        for _ in range(MAX_ITERATIONS):
            if not (isfinite(self.height) and self.factorise(point)):
                return False
            memset(step, 0, self.terms.size * sizeof(double))
            memcpy(step, self.gradient, p * sizeof(double))
            self.solve(step)
            decrement, length = simd.dot(self.gradient, step, p), 1
            if decrement <= NEAR_MODE:
                for i in range(p):
                    point[i] += step[i]
                self.height += decrement / 2
                self.squares(point, NULL)
                return True
            for _ in range(MAX_HALVINGS):
                for i in range(p):
                    trial[i] = point[i] + length * step[i]
                value = self.evaluate(trial)
                if value - self.height >= 1e-4 * length * decrement - 1e-14 * fabs(self.height):
                    break
                length /= 2
            else:
                return False
            memcpy(point, trial, p * sizeof(double))
            self.height = value
        return False

    cdef double evaluate(self, const double* v) noexcept nogil:
        cdef double value
        if self.terms.likelihood.evaluate(v, &value, self.gradient, self.hessian, self.work) != OK:
            return -INFINITY
        return value - self.squares(v, self.gradient) / 2

    cdef double squares(self, const double* v, double* gradient) noexcept nogil:
        """With the shapes at their best sizes. It sets the differences, and takes its pull off any gradient."""
        cdef Py_ssize_t j, k, p = self.terms.p, count = self.terms.count
        cdef const Py_ssize_t* columns = &self.terms.columns[0, 0]
        cdef const double* values = &self.terms.values[0, 0]
        cdef const double* shapes = &self.terms.shapes[0, 0] if self.terms.shape_count else NULL
        cdef const double* precisions = self.precisions
        cdef double* d = self.differences
        cdef double total = 0, aa = 1, ab = 0, bb = 1, along_a = 0, along_b = 0, a, b, trend
        for k in range(count):
            d[k] = 0
            for j in range(k * TERMS, (k + 1) * TERMS):
                d[k] += values[j] * v[columns[j]]
        if self.terms.shape_count:
            for k in range(count):
                a, b = precisions[k] * shapes[2 * k], precisions[k] * shapes[2 * k + 1]
                aa, ab, bb = aa + a * shapes[2 * k], ab + a * shapes[2 * k + 1], bb + b * shapes[2 * k + 1]
                along_a, along_b = along_a + a * d[k], along_b + b * d[k]
            b = (along_b - ab / aa * along_a) / (bb - ab / aa * ab)
            a = (along_a - ab * b) / aa
            total = a * a + b * b
            for k in range(count):
                d[k] -= a * shapes[2 * k] + b * shapes[2 * k + 1]
        for k in range(count):
            total += precisions[k] * d[k] * d[k]
            for j in range(k * TERMS, (k + 1) * TERMS if gradient else 0):
                gradient[columns[j]] -= precisions[k] * d[k] * values[j]
        for k in range(self.terms.trends.shape[0]):
            trend = simd.dot(&self.terms.trends[k, 0], v, p)
            total += trend * trend
            for j in range(p if gradient else 0):
                gradient[j] -= trend * self.terms.trends[k, j]
        return total

    cdef void assemble(self, const double* v) noexcept nogil:
        cdef Py_ssize_t a, b, i, j, k, p = self.terms.p, size = self.terms.size, border = p + self.terms.shape_count
        cdef double* matrix = self.factor
        cdef double phi, pull
        self.terms.partition.evaluate(v, &phi, self.mean, NULL, self.work)
        for i in range(p):
            for j in range(self.terms.firsts[i], i + 1):
                matrix[i * size + j] = self.terms.total * self.mean[i] * self.mean[j] - self.hessian[i * p + j]
        memset(matrix + p * size, 0, (size - p) * size * sizeof(double))
        for i in range(p, size):
            matrix[i * size + i] = 1 if i < border else -1
            if i >= border:
                memcpy(matrix + i * size, &self.terms.trends[i - border, 0], p * sizeof(double))
        for k in range(self.terms.count):
            for a in range(TERMS):
                i, pull = self.terms.columns[k, a], self.precisions[k] * self.terms.values[k, a]
                for b in range(a + 1):
                    matrix[i * size + self.terms.columns[k, b]] += pull * self.terms.values[k, b]
                for b in range(border - p):
                    matrix[(p + b) * size + i] -= pull * self.terms.shapes[k, b]
            for a in range(border - p):
                pull = self.precisions[k] * self.terms.shapes[k, a]
                for b in range(a + 1):
                    matrix[(p + a) * size + p + b] += pull * self.terms.shapes[k, b]

    cdef bint factorise(self, const double* v) noexcept nogil:
        """Whether the Hessian is negative definite, which leaves one negative pivot for each trend."""
        cdef Py_ssize_t i, j, k, negatives = 0, size = self.terms.size
        cdef const Py_ssize_t* firsts = &self.terms.firsts[0]
        cdef double* row
        cdef double entry
        self.assemble(v)
        for i in range(size):
            row = self.factor + i * size
            for j in range(firsts[i], i):
                entry = row[j]
                for k in range(max(firsts[i], firsts[j]), j):
                    entry -= row[k] * self.factor[j * size + k]
                row[j] = entry
            for j in range(firsts[i], i):
                entry = row[j] * self.pivots[j]
                row[i], row[j] = row[i] - entry * row[j], entry
            self.pivots[i], self.work[i] = 1 / row[i], fabs(row[i])  # inverted
            negatives += row[i] < 0
        simd.log(self.work, size, self.work)
        self.log_determinant = simd.sum(self.work, size)
        return isfinite(self.log_determinant) and negatives == self.terms.trends.shape[0]

    cdef void solve(self, double* x) noexcept nogil:
        cdef Py_ssize_t i, j, size = self.terms.size
        for i in range(size):
            for j in range(self.terms.firsts[i], i):
                x[i] -= self.factor[i * size + j] * x[j]
        for i in range(size):
            x[i] *= self.pivots[i]
        for i in range(size - 1, 0, -1):
            for j in range(self.terms.firsts[i], i):
                x[j] -= self.factor[i * size + j] * x[i]

    cdef void solve_columns(self, double* x, Py_ssize_t width, const double** rows, double* weights) noexcept nogil:
        """The same for each column. `rows` and `weights` are scratch."""
        cdef Py_ssize_t i, j, count, p = self.terms.p, size = self.terms.size
        for i in range(size):
            rows[0], weights[0], count = x + i * width, 1, 1
            for j in range(self.terms.firsts[i], i):
                rows[count], weights[count], count = x + j * width, -self.factor[i * size + j], count + 1
            simd.mix_rows(rows, weights, count, width, x + i * width)
        for j in range(size - 1, -1, -1):
            rows[0], weights[0], count, i = x + j * width, self.pivots[j], 1, j + 1
            while i < size:
                if self.terms.firsts[i] <= j:
                    rows[count], weights[count], count = x + i * width, -self.factor[i * size + j], count + 1
                i = i + 1 if i < self.terms.lasts[j] else max(i + 1, p)
            simd.mix_rows(rows, weights, count, width, x + j * width)

    cdef void learn(self, double* z, double* learnt, double* responses) noexcept nogil:
        cdef Py_ssize_t a, k, p = self.terms.p, size = self.terms.size, count = self.terms.count, width = padded(count)
        cdef Py_ssize_t shapes = self.terms.shape_count
        cdef double* weights = self.work
        cdef const double** rows = <const double**>(weights + size + TERMS)
        cdef double scale
        memset(responses, 0, size * width * sizeof(double))
        for k in range(count):
            scale = sqrt(self.precisions[k])
            z[k] = scale * self.differences[k]
            for a in range(TERMS):
                responses[self.terms.columns[k, a] * width + k] += scale * self.terms.values[k, a]
            for a in range(shapes):
                responses[(p + a) * width + k] = -scale * self.terms.shapes[k, a]
        self.solve_columns(responses, width, rows, weights)
        for k in range(count):
            scale = sqrt(self.precisions[k])
            for a in range(TERMS):
                rows[a], weights[a] = responses + self.terms.columns[k, a] * width, -scale * self.terms.values[k, a]
            for a in range(shapes):
                rows[TERMS + a], weights[TERMS + a] = responses + (p + a) * width, scale * self.terms.shapes[k, a]
            simd.mix_rows(rows, weights, TERMS + shapes, width, learnt + k * width)
            learnt[k * width + k] += 1
