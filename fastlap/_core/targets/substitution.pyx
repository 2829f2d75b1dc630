"""What all changes of coordinates share. substitution.pxd has the contract."""

from fastlap._core.simd.simd cimport aligned_empty

import numpy as np

# Rows are moved in groups of about this many numbers, which bounds the memory of a stack of substitutions.
cdef Py_ssize_t GROUP_VALUES = 2 ** 19


cdef class Substitution(Target):
    cdef double move(self, const double* v, double* point, double* work) noexcept nogil:
        return 0

    def moved(self, rows):
        """The inner target's point for each row, and the log weights."""
        cdef const double[:, ::1] sources = np.ascontiguousarray(rows)
        if sources.shape[1] != self.dim:
            raise ValueError(f"This target takes {self.dim} coordinates, not {sources.shape[1]}.")
        result = np.empty((sources.shape[0], self.inner.dim)), np.empty(sources.shape[0])
        cdef double[:, ::1] points = result[0]
        cdef double[::1] log_weights = result[1], work = aligned_empty(self.work_size - self.inner.work_size)
        cdef Py_ssize_t i
        with nogil:
            for i in range(sources.shape[0]):
                log_weights[i] = self.move(&sources[i, 0], &points[i, 0], &work[0])
        return result

    def values(self, rows):
        """The inner target takes many rows at once, since it may have a faster way with them."""
        result, size = np.empty(len(rows)), 1 + GROUP_VALUES // self.dim
        for first in range(0, len(rows), size):
            points, log_weights = self.moved(rows[first:first + size])
            with np.errstate(invalid="ignore"):
                result[first:first + size] = self.inner.values(points) + log_weights
        return result

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
