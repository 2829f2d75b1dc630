"""A Metropolis move between modes. A point keeps its standard scores, and swaps one mode's Gaussian for another's."""

from libc.math cimport log, log1p

from fastlap._core.simd.simd cimport simd

import numpy as np

# A point is assigned to the modes by t densities with these degrees of freedom, whose heavy tails leave every mode a
# share in it. Any value keeps the chain exact.
cdef double DF = 4


cdef class Jumps:
    """Jumps among the N(centres[k], factors[k] factors[k]'). Each chain needs its own, for the scratch space."""

    def __init__(self, centres, factors):
        self.count, self.dim = np.shape(centres)
        if self.count < 2 or np.shape(factors) != (self.count, self.dim, self.dim):
            raise ValueError(f"Factors of shape {np.shape(factors)} do not fit {self.count} modes.")
        self.centres, self.factors = np.ascontiguousarray(centres), np.ascontiguousarray(factors)
        self.inverses = np.linalg.inv(self.factors)
        self.log_heights = -np.linalg.slogdet(factors).logabsdet
        self.scores = np.empty((self.count, self.dim))
        self.shares = np.empty(self.count)
        self.offset = np.empty(self.dim)

    cdef void locate(self, const double* z) noexcept nogil:
        """Fill in the standard scores of z under each mode, and each mode's share in it."""
        cdef Py_ssize_t i, k, dim = self.dim
        cdef double* scores
        for k in range(self.count):
            scores = &self.scores[k, 0]
            for i in range(dim):
                self.offset[i] = z[i] - self.centres[k, i]
            simd.dot_rows(&self.inverses[k, 0, 0], dim, dim, dim, &self.offset[0], scores)
            self.shares[k] = -(DF + dim) / 2 * log1p(simd.dot(scores, scores, dim) / DF)
        simd.softmax(&self.shares[0], &self.log_heights[0], self.count)

    cdef double propose(self, const double* z, double source, double destination, double* out) noexcept nogil:
        cdef Py_ssize_t i, start = 0, dim = self.dim
        # The mode to leave is drawn by its share in z, and the mode to reach uniformly from the others.
        self.locate(z)
        while start < self.count - 1 and source >= self.shares[start]:
            source -= self.shares[start]
            start += 1
        cdef Py_ssize_t end = (start + 1 + <Py_ssize_t>(destination * (self.count - 1))) % self.count
        # The ratio is that of the two shares, times the Jacobian det factors[end] / det factors[start].
        cdef double forward = log(self.shares[start]) - self.log_heights[start]
        simd.dot_rows(&self.factors[end, 0, 0], dim, dim, dim, &self.scores[start, 0], out)
        for i in range(dim):
            out[i] += self.centres[end, i]
        self.locate(out)
        return log(self.shares[end]) - self.log_heights[end] - forward
