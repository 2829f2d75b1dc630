"""Designs made of others: products of one per axis, and linear combinations of one's functions."""

from libc.limits cimport INT_MAX
from libc.string cimport memset

from fastlap._core.density.design cimport Design
from fastlap._core.util.lapack cimport times_transposed
from fastlap._core.simd.simd cimport aligned_copy, padded, simd

import numpy as np


cdef enum:
    # The columns of a Kronecker product's steps: where a matrix starts among the entries, its shape, and how many
    # vectors it is applied to.
    START, ROWS, COLUMNS, VECTORS


cdef class Kronecker:
    """The Kronecker product of some matrices, which is applied one axis at a time and never formed."""

    cdef const double[::1] entries
    cdef const Py_ssize_t[:, ::1] steps
    cdef Py_ssize_t buffer_size  # enough for the result of any step but the last

    def __init__(self, matrices):
        steps = []
        start = 0
        size = np.prod([matrix.shape[1] for matrix in matrices])  # of the vector that the next step takes
        for matrix in matrices[::-1]:
            if steps:
                self.buffer_size = max(self.buffer_size, padded(size))
            rows, columns = matrix.shape
            steps.append((start, rows, columns, size // columns))
            start += matrix.size
            size = size // columns * rows
        self.entries = aligned_copy(np.concatenate([matrix.ravel() for matrix in matrices[::-1]]))
        self.steps = np.array(steps, dtype=np.intp)
        if np.max(self.steps[:, ROWS:]) > INT_MAX:
            raise ValueError("This tensor product is too large for BLAS. Use fewer functions or nodes.")

    cdef void apply(self, const double* x, double* out, double* work) noexcept nogil:
        """Each step contracts the last axis and puts the new one first. `work` holds two buffers."""
        cdef Py_ssize_t i, count = self.steps.shape[0]
        cdef const Py_ssize_t* step
        cdef double* result
        for i in range(count):
            step = &self.steps[i, 0]
            result = out if i == count - 1 else work + i % 2 * self.buffer_size
            times_transposed(&self.entries[step[START]], x, step[ROWS], step[VECTORS], step[COLUMNS], result)
            x = result


cdef class TensorDesign(Design):
    """The products of one function from each axis, on the grid of nodes, without the first `skipped` of them.

    Each of `tables` has an axis's functions (columns) at its nodes (rows). So Psi is their Kronecker product, and the
    second moments come from the Kronecker product of the tables of each axis's pairs of functions.
    """

    cdef Kronecker values, sums, pair_sums
    # The second moment of products j and k lies at row_offsets[j] + column_offsets[k] among the sums over pairs.
    cdef const Py_ssize_t[::1] row_offsets, column_offsets
    cdef Py_ssize_t skipped, products

    def __init__(self, tables, Py_ssize_t skipped):
        sizes = np.array([table.shape[1] for table in tables])
        self.values = Kronecker(tables)
        self.sums = Kronecker([table.T for table in tables])
        self.pair_sums = Kronecker([(table.T[:, None] * table.T).reshape(-1, len(table)) for table in tables])
        self.skipped = skipped
        self.products = sizes.prod()
        self.nodes = np.prod([len(table) for table in tables])
        self.dim = self.products - skipped
        indices = np.transpose(np.unravel_index(np.arange(skipped, self.products), sizes))
        strides = (self.products // sizes.cumprod()) ** 2
        self.row_offsets, self.column_offsets = indices @ (strides * sizes), indices @ strides
        self.work_size = padded(self.products ** 2) + 2 * max(
            self.values.buffer_size, self.sums.buffer_size, self.pair_sums.buffer_size
        )

    cdef void apply(self, const double* v, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t j
        memset(work, 0, self.skipped * sizeof(double))
        for j in range(self.dim):
            work[self.skipped + j] = v[j]
        self.values.apply(work, out, work + padded(self.products))

    cdef void moments(self, double* mass, double* mean, double* cov, double* work) noexcept nogil:
        cdef Py_ssize_t j, k, dim = self.dim
        self.sums.apply(mass, work, work + padded(self.products))
        for j in range(dim):
            mean[j] = work[self.skipped + j]
        if cov:
            self.pair_sums.apply(mass, work, work + padded(self.products ** 2))
            for j in range(dim):
                for k in range(dim):
                    cov[j * dim + k] = work[self.row_offsets[j] + self.column_offsets[k]] - mean[j] * mean[k]


cdef class CombinedDesign(Design):
    """Psi W, for another design Psi. `combinations` is W', a row for each new function."""

    cdef Design inner
    cdef const double[:, ::1] combinations

    def __init__(self, Design inner not None, combinations):
        if combinations.shape[1] != inner.dim:
            raise ValueError(f"Combinations of shape {combinations.shape} do not fit {inner.dim} functions.")
        self.inner = inner
        self.combinations = combinations
        self.nodes = inner.nodes
        self.dim = len(combinations)
        self.work_size = padded(inner.dim) + padded(inner.work_size) + (inner.dim + self.dim) * inner.dim

    cdef void apply(self, const double* v, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t size = self.inner.dim
        simd.combine_rows(&self.combinations[0, 0], size, self.dim, size, v, work)
        self.inner.apply(work, out, work + padded(size))

    cdef void moments(self, double* mass, double* mean, double* cov, double* work) noexcept nogil:
        cdef Py_ssize_t j, k, size = self.inner.dim, dim = self.dim
        cdef const double* combinations = &self.combinations[0, 0]
        cdef double* inner_cov = work + padded(size) + padded(self.inner.work_size)
        cdef double* half_product = inner_cov + size * size  # W' C, on the way to W' C W
        self.inner.moments(mass, work, inner_cov if cov else NULL, work + padded(size))
        simd.dot_rows(combinations, size, dim, size, work, mean)
        if cov:
            times_transposed(combinations, inner_cov, dim, size, size, half_product)
            times_transposed(combinations, half_product, dim, dim, size, cov)
            for j in range(dim):  # rounding leaves it slightly asymmetric
                for k in range(j):
                    cov[k * dim + j] = cov[j * dim + k]
