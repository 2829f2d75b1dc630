"""The mean and the variance of each row's linear predictor, in one pass over the rows where they lie."""

from libc.string cimport memcpy, memset

from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE, Matrix
from fastlap._core.simd.simd cimport aligned_empty, padded, simd

import numpy as np

from fastlap._core.rows.matrix import empty_blocks

cdef enum:
    GROUP = 24  # products of a block that are formed at a time: whole tiles of simd.multiply, which stay in the cache
    STREAMS = 20  # vectors that are read side by side


cdef class Columns(Matrix):
    """Separate contiguous vectors of n doubles, as a frame has them, after a column of ones if one is `added`."""

    cdef const Py_ssize_t[::1] addresses
    cdef Py_ssize_t added  # 1 or 0
    cdef Py_ssize_t start  # of the open block's columns in `work`

    def __init__(self, list vectors, Py_ssize_t n, Py_ssize_t added):
        super().__init__(empty_blocks(n, 1), n, 0)
        self.addresses = addresses_of(vectors, n)
        self.added = added
        self.arguments = vectors, n, added
        self.entries = self.p = added + len(vectors)
        self.start = self.work_size
        self.work_size = self.start + self.p * STRIDE

    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, first = block * BLOCK_ROWS, count = min(<Py_ssize_t>BLOCK_ROWS, self.n - first)
        cdef double* column
        for j in range(self.p):
            column = work + self.start + j * STRIDE
            if j < self.added:
                for i in range(count):
                    column[i] = 1
            else:
                memcpy(column, <const double*>self.addresses[j - self.added] + first, count * sizeof(double))
            for i in range(count, padded(count)):
                column[i] = 0
        return work + self.start

    cdef void times(self, Py_ssize_t block, const double* coefficients, Py_ssize_t count, double* out,
                    double* work) noexcept nogil:
        """One product with a whole block reads the vectors where they lie, which takes half the time of a copy."""
        if count > 1 or (block + 1) * BLOCK_ROWS > self.n:
            Matrix.times(self, block, coefficients, count, out, work)
            return
        cdef const double* sources[1 + STREAMS]
        cdef double[1 + STREAMS] weights
        cdef Py_ssize_t i, size, done = 0, total = self.p - self.added
        for i in range(BLOCK_ROWS):
            out[i] = coefficients[0] if self.added else 0
        sources[0], weights[0] = out, 1
        while done < total:
            size = min(<Py_ssize_t>STREAMS, total - done)
            for i in range(size):
                sources[1 + i] = <const double*>self.addresses[done + i] + block * BLOCK_ROWS
                weights[1 + i] = coefficients[self.added + done + i]
            simd.mix_rows(sources, weights, 1 + size, BLOCK_ROWS, out)
            done += size


cdef addresses_of(list vectors, Py_ssize_t n):
    cdef const double[::1] vector
    addresses = []
    for vector in vectors:
        if vector.shape[0] != n:
            raise ValueError(f"A column of {vector.shape[0]} values does not fit {n} rows.")
        addresses.append(<Py_ssize_t>&vector[0])
    return np.array(addresses, np.intp)


def linear_moments(Matrix matrix not None, const double[:, ::1] coefficients, Py_ssize_t kept, Py_ssize_t first,
                   Py_ssize_t last):
    """The products of the blocks from `first` up to `last` with each row of coefficients.

    The result has a row for each of the first `kept` products, and a last row with the sum of squares of the rest.
    """
    cdef Py_ssize_t block, k, start, size, rows, length, count = coefficients.shape[0]
    if coefficients.shape[1] != matrix.p or not 0 <= kept <= count or not 0 <= first < last <= matrix.blocks:
        raise ValueError(f"These coefficients and blocks do not fit {matrix.n} rows of {matrix.p} predictors.")
    result = np.empty((kept + 1, min(last * BLOCK_ROWS, matrix.n) - first * BLOCK_ROWS))
    cdef double[:, ::1] out = result
    cdef double[::1] memory = aligned_empty((1 + GROUP) * STRIDE + matrix.work_size)
    cdef double* squares = &memory[0]
    cdef double* products = squares + STRIDE
    cdef double* work = products + GROUP * STRIDE
    with nogil:
        for block in range(first, last):
            matrix.open(block, work)
            length = matrix.length(block)
            rows = min(<Py_ssize_t>BLOCK_ROWS, matrix.n - block * BLOCK_ROWS)
            memset(squares, 0, length * sizeof(double))
            start = 0
            while start < count:
                size = min(<Py_ssize_t>GROUP, count - start)
                matrix.times(block, &coefficients[start, 0], size, products, work)
                for k in range(size):
                    if start + k < kept:
                        memcpy(&out[start + k, (block - first) * BLOCK_ROWS], products + k * STRIDE,
                               rows * sizeof(double))
                    else:
                        simd.add_entrywise(products + k * STRIDE, products + k * STRIDE, length, squares)
                start += size
            memcpy(&out[kept, (block - first) * BLOCK_ROWS], squares, rows * sizeof(double))
    return result
