"""Products of a design matrix with vectors that have an entry for each row. Each is one pass, on several threads."""

cimport cython
from libc.math cimport fabs
from libc.string cimport memcpy, memset

from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE, Matrix
from fastlap._core.simd.simd cimport aligned_empty, simd
from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, chunk_count, parallel_for

import numpy as np

from fastlap._core.rows.matrix import fold

# A product with this many vectors takes about as long as one more read of the matrix. It only sets the threads.
cdef Py_ssize_t VECTORS_PER_READ = 8


def times(Matrix matrix not None, coefficients, int threads):
    """coefficients @ X', of shape (vectors, n). It leaves out the offset."""
    cdef Times job = Times(matrix, len(coefficients), coefficients=coefficients, outputs=len(coefficients))
    job.run(threads, 1)
    return np.asarray(job.by_row)


def transposed_times(Matrix matrix not None, weights, int threads):
    """weights @ X, of shape (vectors, p)."""
    count = len(weights)
    return TransposedTimes(matrix, count, weights=weights).run(threads, count * matrix.p).reshape(count, matrix.p)


def quadratic_forms(Matrix matrix not None, cov, int threads):
    """x' cov x for each row x."""
    if np.shape(cov) != (matrix.p, matrix.p):
        raise ValueError(f"cov must be {matrix.p} by {matrix.p}.")
    cdef QuadraticForms job = QuadraticForms(matrix, matrix.p, outputs=1)
    job.folded = fold(cov)
    job.run(threads, 1)
    return np.asarray(job.by_row)[0]


def gram(Matrix matrix not None, weights, int threads):
    """X' diag(weights) X."""
    result = Gram(matrix, matrix.p, weights=weights[None]).run(threads, matrix.p**2).reshape(matrix.p, matrix.p)
    cdef double[:, ::1] entries = result
    cdef Py_ssize_t i, j
    for i in range(matrix.p):
        for j in range(i):
            entries[j, i] = entries[i, j]
    return result


def power_sums(Matrix matrix not None, coefficients, weights, int threads):
    """With y = X @ coefficients[k], the sums of y^3, |y|^3 and y^4, each under its own row of the three `weights`."""
    if len(weights) != 3:
        raise ValueError("There must be three rows of weights.")
    count = len(coefficients)
    return PowerSums(matrix, count, coefficients=coefficients, weights=weights).run(threads, 3 * count).reshape(3, -1)


def neighbours(Matrix matrix not None, coefficients, scales, weights, double least, int threads):
    """With y = scales * (X @ coefficients[k]): each row's first k at which |y| > `least`, or -1, and its y there.

    The third result has the sum of weights * |y|^3 for each k.
    """
    count = len(coefficients)
    cdef Neighbours job = Neighbours(matrix, count, coefficients=coefficients, weights=[scales, weights], outputs=2)
    job.least = least
    sums = job.run(threads, count)
    owners, values = np.asarray(job.by_row)
    return owners.astype(np.intp), values, sums


cdef void add_chunk(void* job, Py_ssize_t chunk, int worker) noexcept nogil:
    (<Pass>job).add_chunk(chunk, worker)


@cython.internal
cdef class Pass:
    """A pass that works on so many `vectors`. Each chunk of rows has sums of its own, so threads change no bit."""

    cdef Matrix matrix
    cdef const double[:, ::1] coefficients, weights
    cdef double[:, ::1] by_row, sums
    cdef double[::1] scratch
    cdef Py_ssize_t vectors, scratch_size
    cdef Watch watch

    def __init__(self, Matrix matrix, Py_ssize_t vectors, coefficients=None, weights=None, Py_ssize_t outputs=0):
        self.matrix, self.vectors = matrix, vectors
        if coefficients is not None:
            self.coefficients = np.ascontiguousarray(coefficients)
            if self.coefficients.shape[1] != matrix.p or not vectors:
                raise ValueError(f"There must be rows of {matrix.p} coefficients.")
        if weights is not None:
            self.weights = np.ascontiguousarray(weights)
            if self.weights.shape[1] != matrix.n or not vectors:
                raise ValueError(f"There must be rows of {matrix.n} weights.")
        if outputs:
            self.by_row = np.empty((outputs, matrix.n))

    cdef run(self, int threads, Py_ssize_t sums_size):
        cdef Matrix matrix = self.matrix
        cdef Py_ssize_t chunks = chunk_count(matrix.blocks, sums_size)
        cdef double entries = matrix.n * (1 + matrix.entries) * (1 + self.vectors // VECTORS_PER_READ)
        cdef int workers = <int>min(threads, chunks, 1 + entries / <double>ENTRIES_PER_THREAD)
        self.sums = np.zeros((chunks, sums_size))
        self.scratch_size = (self.vectors + 4) * STRIDE + matrix.work_size
        self.scratch = aligned_empty(workers * self.scratch_size)
        start_watch(&self.watch)
        with nogil:
            parallel_for(workers, chunks, add_chunk, <void*>self)
        self.raise_if_interrupted()
        return np.add.reduce(self.sums)

    cdef int raise_if_interrupted(self) except -1:
        return -self.watch.interrupted

    cdef void add_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t block, blocks = self.matrix.blocks, chunks = self.sums.shape[0]
        cdef double* spare = &self.scratch[worker * self.scratch_size]
        cdef double* work = spare + (self.vectors + 4) * STRIDE
        for block in range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks):
            if interrupted(&self.watch, worker):
                return
            self.matrix.open(block, work)
            self.add_block(block, &self.sums[chunk, 0], spare, work)

    cdef void add_block(self, Py_ssize_t block, double* sums, double* spare, double* work) noexcept nogil:
        """`spare` has room for four arrays more than there are vectors, STRIDE apart."""

    cdef const double* padded_weights(self, Py_ssize_t vector, Py_ssize_t block, double* spare) noexcept nogil:
        """One block of a row of the weights, which is copied to `spare` if it needs zeros after it."""
        cdef Py_ssize_t first = block * BLOCK_ROWS, left = self.matrix.n - first
        if left >= BLOCK_ROWS:
            return &self.weights[vector, first]
        memset(spare, 0, BLOCK_ROWS * sizeof(double))
        return <double*>memcpy(spare, &self.weights[vector, first], left * sizeof(double))

    cdef void store(self, Py_ssize_t vector, Py_ssize_t block, const double* values) noexcept nogil:
        cdef Py_ssize_t first = block * BLOCK_ROWS
        memcpy(&self.by_row[vector, first], values, min(<Py_ssize_t>BLOCK_ROWS, self.matrix.n - first) * sizeof(double))


@cython.internal
cdef class Times(Pass):
    cdef void add_block(self, Py_ssize_t block, double* sums, double* spare, double* work) noexcept nogil:
        cdef Py_ssize_t k
        self.matrix.times(block, &self.coefficients[0, 0], self.vectors, spare, work)
        for k in range(self.vectors):
            self.store(k, block, spare + k * STRIDE)


@cython.internal
cdef class TransposedTimes(Pass):
    cdef void add_block(self, Py_ssize_t block, double* sums, double* spare, double* work) noexcept nogil:
        cdef Py_ssize_t k
        cdef const double* weights
        for k in range(self.vectors):
            weights = self.padded_weights(k, block, spare)
            if simd.dot(weights, weights, BLOCK_ROWS) != 0:  # a vector that picks a few rows is zero in most blocks
                self.matrix.add_sums(block, weights, sums + k * self.matrix.p, work)


@cython.internal
cdef class QuadraticForms(Pass):
    cdef const double[::1] folded

    cdef void add_block(self, Py_ssize_t block, double* sums, double* spare, double* work) noexcept nogil:
        self.matrix.quadratic_forms(block, &self.folded[0], spare, spare + STRIDE, work)
        self.store(0, block, spare)


@cython.internal
cdef class Gram(Pass):
    cdef void add_block(self, Py_ssize_t block, double* sums, double* spare, double* work) noexcept nogil:
        self.matrix.add_pairs(block, self.padded_weights(0, block, spare), sums, self.matrix.p, work)


@cython.internal
cdef class PowerSums(Pass):
    cdef void add_block(self, Py_ssize_t block, double* sums, double* spare, double* work) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.matrix.length(block), count = self.vectors
        cdef const double* cubic = self.padded_weights(0, block, spare)
        cdef const double* sizes = self.padded_weights(1, block, spare + STRIDE)
        cdef const double* quartic = self.padded_weights(2, block, spare + 2 * STRIDE)
        cdef double* scaled = spare + 3 * STRIDE
        cdef double* y
        self.matrix.times(block, &self.coefficients[0, 0], count, spare + 4 * STRIDE, work)
        for k in range(count):
            y = spare + (4 + k) * STRIDE
            sums[k] += simd.sum_cubes(cubic, y, n)
            for i in range(n):
                y[i] = fabs(y[i])
                scaled[i] = quartic[i] * y[i]
            sums[count + k] += simd.sum_cubes(sizes, y, n)
            sums[2 * count + k] += simd.sum_cubes(scaled, y, n)


@cython.internal
cdef class Neighbours(Pass):
    cdef double least

    cdef void add_block(self, Py_ssize_t block, double* sums, double* spare, double* work) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.matrix.length(block), first = block * BLOCK_ROWS
        cdef Py_ssize_t count = min(<Py_ssize_t>BLOCK_ROWS, self.matrix.n - first)
        cdef const double* scales = self.padded_weights(0, block, spare)
        cdef const double* weights = self.padded_weights(1, block, spare + STRIDE)
        cdef double* sizes = spare + 2 * STRIDE
        cdef double* y
        cdef double least = self.least
        self.matrix.times(block, &self.coefficients[0, 0], self.vectors, spare + 4 * STRIDE, work)
        for i in range(count):
            self.by_row[0, first + i], self.by_row[1, first + i] = -1, 0
        for k in range(self.vectors - 1, -1, -1):  # so that the first is written last
            y = spare + (4 + k) * STRIDE
            for i in range(n):
                sizes[i] = fabs(y[i] * scales[i])
            sums[k] += simd.sum_cubes(weights, sizes, n)
            for i in range(count):
                if sizes[i] > least:
                    self.by_row[0, first + i], self.by_row[1, first + i] = k, y[i] * scales[i]
