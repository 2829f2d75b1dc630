"""The passes over the rows of a mixed model, whose design A has a few sparse entries in each row, and dense columns."""

from libc.string cimport memset

from fastlap._core.regression.families cimport ROW_ARRAYS, Rows, point_rows_at
from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE
from fastlap._core.simd.simd cimport aligned_copy, aligned_empty, padded, simd

import numpy as np

from fastlap._core.rows.matrix import fold

cdef enum:
    GROUP = 12  # points whose linear predictors for a block stay in the first cache together


cdef class Design:
    """Row i has values[k, i] in the ascending columns[k, i], and its row of the `dense` matrix in the last columns.

    The arrays are padded to whole blocks of rows, with values of zero. So is every vector over the rows that the
    methods take or give. Those methods work on the blocks from `first` up to `last`.
    """

    def __init__(self, Pattern pattern not None, Matrix dense not None, columns, values, Family family not None):
        if not columns.shape == values.shape == (len(columns), dense.blocks * BLOCK_ROWS):
            raise ValueError(f"The sparse entries are not those of {dense.blocks} blocks.")
        if dense.p > pattern.border or dense.others != 1 + family.columns:
            raise ValueError("The dense columns do not fit the pattern, or the others do not fit the family.")
        self.pattern, self.dense, self.family, self.columns, self.values = pattern, dense, family, columns, values
        self.width, self.first_dense = len(columns), pattern.size - dense.p
        self.eta_at = padded(dense.work_size)
        self.rows_at = self.eta_at + GROUP * STRIDE
        count = family.parameter_count
        self.work_size = self.rows_at + (ROW_ARRAYS + count) * STRIDE + padded(count) + padded(count * count)

    cdef const double* predict(self, Py_ssize_t block, const double* x, double* eta, double* work) noexcept nogil:
        cdef const double* others = self.dense.open(block, work)
        cdef Py_ssize_t i, k, n = self.dense.length(block)
        cdef const int* columns
        cdef const double* values
        self.dense.times(block, x + self.first_dense, 1, eta, work)
        simd.add_scaled(eta, 1, others, n, eta)
        for k in range(self.width):
            columns, values = &self.columns[k, block * BLOCK_ROWS], &self.values[k, block * BLOCK_ROWS]
            for i in range(n):
                eta[i] += values[i] * x[columns[i]]
        return others + STRIDE

    cdef void add_sums(self, Py_ssize_t block, const double* w, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, k, start, n = self.dense.length(block)
        cdef const int* columns
        cdef const double* values
        self.dense.add_sums(block, w, out + self.first_dense, work)
        for k in range(self.width):
            columns, values = &self.columns[k, block * BLOCK_ROWS], &self.values[k, block * BLOCK_ROWS]
            # Neighbours are often of one level, and each of their sums would wait for the last one's store.
            for start in range(n // 8):
                for i in range(8):
                    out[columns[start + i * (n // 8)]] += values[start + i * (n // 8)] * w[start + i * (n // 8)]

    cdef double log_likelihood(self, const double* x, const double* parameters, double* grad, double* parameter_grad,
                               double* work) noexcept nogil:
        cdef Py_ssize_t block, count = self.family.parameter_count
        cdef double total = 0
        cdef Rows rows
        point_rows_at(&rows, work + self.rows_at)
        rows.eta, rows.parameters = work + self.eta_at, parameters
        if parameter_grad:
            rows.parameter_order, rows.parameter_slopes = 1, parameter_grad
            rows.parameter_curvatures = work + self.work_size - padded(count * count)
            memset(rows.parameter_curvatures, 0, count * count * sizeof(double))
        for block in range(self.dense.blocks):
            rows.n, rows.data = self.dense.length(block), self.predict(block, x, work + self.eta_at, work)
            if grad:
                total += self.family.total_with_slopes(&rows)
                self.add_sums(block, rows.slope, grad, work)
            else:
                total += self.family.total(&rows)
        return total

    cdef void add_log_likelihoods(self, const double* xs, const double* parameters, Py_ssize_t step, Py_ssize_t count,
                                  double* totals, double* work) noexcept nogil:
        cdef Py_ssize_t block, i
        cdef double* eta
        cdef const double* offsets
        cdef Rows rows
        point_rows_at(&rows, work + self.rows_at)
        for block in range(self.dense.blocks):
            offsets = self.dense.open(block, work)
            rows.n, rows.data = self.dense.length(block), offsets + STRIDE
            for i in range(count):
                eta = work + self.eta_at + i % GROUP * STRIDE
                if not i % GROUP:
                    self.dense.times(block, xs + i * self.dense.p, min(<Py_ssize_t>GROUP, count - i), eta, work)
                simd.add_scaled(eta, 1, offsets, rows.n, eta)
                rows.eta, rows.parameters = eta, parameters + i * step
                totals[i] += self.family.total(&rows)

    def times(self, const double[::1] x, double[::1] out, Py_ssize_t first, Py_ssize_t last):
        """out = offset + A x"""
        self.require(x.shape[0] == self.pattern.size, out.shape[0], first, last)
        cdef double[::1] work = aligned_empty(self.work_size)
        cdef Py_ssize_t block
        with nogil:
            for block in range(first, last):
                self.predict(block, &x[0], &out[block * BLOCK_ROWS], &work[0])

    def transposed_times(self, const double[:, ::1] weights, Py_ssize_t first, Py_ssize_t last):
        """A' w for each row w of the weights."""
        self.require(True, weights.shape[1], first, last)
        result = np.zeros((weights.shape[0], self.pattern.size))
        cdef double[:, ::1] out = result
        cdef double[::1] work = aligned_empty(self.work_size)
        cdef Py_ssize_t block, k
        with nogil:
            for block in range(first, last):
                self.dense.open(block, &work[0])
                for k in range(weights.shape[0]):
                    self.add_sums(block, &weights[k, block * BLOCK_ROWS], &out[k, 0], &work[0])
        return result

    def gram(self, const double[::1] weights, Py_ssize_t first, Py_ssize_t last):
        """A' diag(weights) A, as the pattern stores it."""
        self.require(True, weights.shape[0], first, last)
        cdef Pattern pattern = self.pattern
        cdef Py_ssize_t block, i, j, k, row, at, step, column, p = self.dense.p
        result = np.zeros(pattern.entries)
        cdef double[::1] out = result, work = aligned_empty(self.work_size), corner = np.zeros(p * p)
        cdef const double* dense
        cdef double entry
        with nogil:
            for block in range(first, last):
                self.dense.open(block, &work[0])
                self.dense.add_pairs(block, &weights[block * BLOCK_ROWS], &corner[0], p, &work[0])
                dense = self.dense.predictors(block, &work[0])
                for i in range(min(<Py_ssize_t>BLOCK_ROWS, self.dense.n - block * BLOCK_ROWS)):
                    row = block * BLOCK_ROWS + i
                    for k in range(self.width):
                        column, entry = self.columns[k, row], weights[row] * self.values[k, row]
                        for j in range(k, self.width):
                            out[pattern.position(column, self.columns[j, row])] += entry * self.values[j, row]
                        at = pattern.position(column, self.first_dense)
                        step = pattern.stride if column < pattern.sparse else 1
                        for j in range(p):
                            out[at + j * step] += entry * dense[j * STRIDE + i]
            for j in range(p):
                for i in range(j, p):
                    out[pattern.diagonal(self.first_dense + j) + i - j] = corner[i * p + j]
        return result

    def quadratic_forms(self, const double[::1] matrix, double[::1] out, Py_ssize_t first, Py_ssize_t last):
        """out = a' S a for each row a of A, where S is a matrix on the pattern whose tail is stored in full."""
        cdef Pattern pattern = self.pattern
        self.require(matrix.shape[0] == pattern.entries, out.shape[0], first, last)
        cdef Py_ssize_t block, i, j, k, row, at, step, column, p = self.dense.p
        tail = np.asarray(matrix)[pattern.tail_at:][:pattern.tail**2].reshape(pattern.tail, -1)
        cdef double[::1] folded = fold(tail[pattern.tail - p:, pattern.tail - p:])
        cdef double[::1] work = aligned_empty(self.work_size), spare = aligned_empty(p * STRIDE)
        cdef const double* dense
        cdef double total
        with nogil:
            for block in range(first, last):
                self.dense.open(block, &work[0])
                self.dense.quadratic_forms(block, &folded[0], &out[block * BLOCK_ROWS], &spare[0], &work[0])
                dense = self.dense.predictors(block, &work[0])
                for i in range(min(<Py_ssize_t>BLOCK_ROWS, self.dense.n - block * BLOCK_ROWS)):
                    row = block * BLOCK_ROWS + i
                    for k in range(self.width):
                        column = self.columns[k, row]
                        total = matrix[pattern.diagonal(column)] * self.values[k, row] / 2
                        for j in range(k + 1, self.width):
                            total += matrix[pattern.position(column, self.columns[j, row])] * self.values[j, row]
                        at = pattern.position(column, self.first_dense)
                        step = pattern.stride if column < pattern.sparse else 1
                        for j in range(p):
                            total += matrix[at + j * step] * dense[j * STRIDE + i]
                        out[row] += 2 * total * self.values[k, row]

    def expect(self, const double[::1] means, const double[::1] sds, const double[:, ::1] rule,
               const double[::1] parameters, int order, double[:, ::1] out, Py_ssize_t first, Py_ssize_t last):
        """Average the family over normal linear predictors, by a rule whose two rows are its scores and its weights.

        `out` gets the slopes, the curvatures and, at `order` 2, each parameter's mixed derivatives. The result is the
        sum of the values, and then its gradient and its Hessian's lower triangle in the parameters, as one vector.
        """
        cdef Py_ssize_t block, node, j, n, at, count = self.family.parameter_count
        cdef Py_ssize_t outputs = 2 + (count if order == 2 else 0)
        fits = parameters.shape[0] == count and out.shape[0] >= outputs and rule.shape[0] == 2
        self.require(fits and means.shape[0] == sds.shape[0] == out.shape[1], out.shape[1], first, last)
        result = np.zeros(1 + count + count * count)
        cdef double[::1] totals = result, sums = np.zeros(len(result) + 1)
        cdef double[::1] work = aligned_copy(np.zeros(self.work_size))
        cdef Rows rows
        point_rows_at(&rows, &work[self.rows_at])
        rows.eta, rows.parameters, rows.parameter_order = &work[self.eta_at], &parameters[0] if count else NULL, order
        rows.parameter_slopes, rows.parameter_curvatures = &sums[1], &sums[1 + count]
        with nogil:
            for block in range(first, last):
                at = block * BLOCK_ROWS
                n = rows.n = self.dense.length(block)
                rows.data = self.dense.open(block, &work[0]) + STRIDE
                for j in range(outputs):
                    memset(&out[j, at], 0, BLOCK_ROWS * sizeof(double))
                for node in range(rule.shape[1]):
                    memset(&sums[0], 0, totals.shape[0] * sizeof(double))
                    simd.add_scaled(&means[at], rule[0, node], &sds[at], n, &work[self.eta_at])
                    self.family.evaluate(&rows)
                    sums[0] = simd.sum(rows.value, n)
                    simd.accumulate(&totals[0], rule[1, node], &sums[0], totals.shape[0])
                    simd.accumulate(&out[0, at], rule[1, node], rows.slope, n)
                    simd.accumulate(&out[1, at], rule[1, node], rows.curvature, n)
                    for j in range(2, outputs):
                        simd.accumulate(&out[j, at], rule[1, node], rows.cross + (j - 2) * STRIDE, n)
        return result

    def dispersion_terms(self, double log_dispersion):
        """What `expect` leaves out if the dispersion is unknown, and its two derivatives."""
        cdef double[3] terms = [0, 0, 0]
        self.family.add_dispersion_terms(log_dispersion, terms)
        return terms[0], terms[1], terms[2]

    def require(self, bint fits, Py_ssize_t length, Py_ssize_t first, Py_ssize_t last):
        """The guard of the methods above, which read and write without bounds."""
        if not (fits and length == self.dense.blocks * BLOCK_ROWS and 0 <= first <= last <= self.dense.blocks):
            raise ValueError("These arrays or blocks are not those of this design.")
