"""A mixed model whose log-likelihood is replaced by a quadratic in the latent coordinates, which then integrate out.

The latent coordinates are the effects and then the fixed coefficients. Measured from the `origin`, they are x. The
hyperparameters h are the covariances' parameters, and then the family's unknown ones, which are their `centre` plus d.
With s = exp(power d[-1]), which is how the rows' information grows with the dispersion, the log-likelihood is

    c(d) + s ((linear + cross' d)' x - x' gram x / 2 - mean_term - mean_slopes' d).

c has the given slopes and curvatures at the centre, and is quadratic in d but for following s in the last of them. For
least squares all this is exact. The fixed coefficients' log prior is a quadratic too. `constant` has what both lack.
"""

from libc.math cimport exp, expm1, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport aligned_empty, padded, simd
from fastlap._core.targets.target cimport OK, REJECTED, Status

import numpy as np


cdef class Surrogate(Target):
    """The log density of h, with its exact gradient. `terms` has the arrays and numbers above as its attributes."""

    def __init__(self, Pattern pattern not None, Covariances covariances not None, Prior prior not None, terms):
        self.pattern, self.covariances, self.prior = pattern, covariances, prior
        self.gram, self.linear, self.cross, self.origin = terms.gram, terms.linear, terms.cross, terms.origin
        self.prior_linear, self.prior_precision = terms.prior_linear, terms.prior_precision
        self.centre, self.centre_slopes, self.mean_slopes = terms.centre, terms.centre_slopes, terms.mean_slopes
        self.centre_curvatures = terms.centre_curvatures
        self.constant, self.mean_term, self.power = terms.constant, terms.mean_term, terms.power
        self.fixed, self.unknown = len(terms.origin), len(terms.centre)
        self.dim, self.order = covariances.dim + self.unknown, 1
        is_whole = len(terms.gram) == pattern.entries and terms.cross.shape == (self.unknown, len(terms.linear))
        if not (is_whole and len(terms.linear) == pattern.size and prior.dim == self.dim):
            raise ValueError("These terms are not those of this pattern and this prior.")
        self.state_size = (pattern.entries + padded(pattern.size) + 3 * padded(covariances.size) + 2 * padded(self.dim)
                           + padded(max(pattern.work_size, prior.work_size, covariances.size)))
        self.work_size = self.state_size + pattern.entries + 3 * padded(pattern.size)

    def log_priors(self, const double[:, ::1] hs):
        """The part of the value at each row that is the prior on h."""
        if hs.shape[1] != self.dim:
            raise ValueError(f"h must have {self.dim} entries.")
        result = np.zeros(hs.shape[0])
        cdef double[::1] out = result, work = aligned_empty(self.prior.work_size)
        for i in range(hs.shape[0]):
            self.prior.add(&hs[i, 0], &out[i], NULL, NULL, &work[0])
        return result

    cdef void place(self, State* state, double* memory) noexcept nogil:
        cdef Py_ssize_t blocks = padded(self.covariances.size)
        state.factor = memory
        state.whitened = memory + self.pattern.entries
        state.roots = state.whitened + padded(self.pattern.size)
        state.precisions = state.roots + blocks
        state.slopes = state.precisions + blocks
        state.shift = state.slopes + blocks
        state.prior_grad = state.shift + padded(self.dim)
        state.scratch = state.prior_grad + padded(self.dim)

    cdef bint condition(self, const double* h, State* state) noexcept nogil:
        cdef Py_ssize_t i, j, size = self.pattern.size, first_fixed = size - self.fixed
        cdef double* column
        for i in range(self.unknown):
            state.shift[i] = h[self.covariances.dim + i] - self.centre[i]
        cdef double log_scale = self.power * state.shift[self.unknown - 1] if self.power else 0
        state.scale = exp(log_scale)
        state.shared = self.covariances.fill(h, state.roots, state.precisions, state.scratch) - size * log_scale / 2
        memset(state.prior_grad, 0, self.dim * sizeof(double))
        self.prior.add(h, &state.shared, state.prior_grad, NULL, state.scratch)

        memcpy(state.factor, &self.gram[0], self.pattern.entries * sizeof(double))
        memcpy(state.whitened, &self.linear[0], size * sizeof(double))
        self.covariances.add_precision(self.pattern, state.precisions, 1 / state.scale, state.factor)
        for j in range(self.fixed):
            column = state.factor + self.pattern.diagonal(first_fixed + j) - j
            for i in range(j, self.fixed):
                column[i] += self.prior_precision[j, i] / state.scale
            state.whitened[first_fixed + j] += self.prior_linear[j] / state.scale
        for i in range(self.unknown):
            simd.accumulate(state.whitened, state.shift[i], &self.cross[i, 0], size)
        if not (isfinite(state.shared) and self.pattern.factorise(state.factor, state.scratch)):
            return False
        self.pattern.forward(state.factor, state.whitened)
        state.shared -= self.pattern.log_determinant(state.factor, state.scratch)
        state.value = (state.shared + self.family_terms(state, NULL)
                       + state.scale * simd.dot(state.whitened, state.whitened, size) / 2)
        return isfinite(state.value)

    cdef double family_terms(self, const State* state, double* grad) noexcept nogil:
        """The terms of the log-likelihood that are free of x. Their gradient in d is added to `grad`."""
        cdef Py_ssize_t i, j, last = self.unknown - 1
        cdef const double* d = state.shift
        cdef double slope, rise, total = self.constant, scaled = self.mean_term
        for i in range(self.unknown):
            slope = self.centre_slopes[i]
            for j in range(self.unknown):
                slope += self.centre_curvatures[i, j] * d[j]
            total += (self.centre_slopes[i] + slope) * d[i] / 2
            scaled += self.mean_slopes[i] * d[i]
            if grad:
                grad[i] += slope - state.scale * self.mean_slopes[i]
        if self.power:
            rise = expm1(self.power * d[last]) / self.power - d[last]
            total += self.centre_curvatures[last, last] * (rise / self.power - d[last] * d[last] / 2)
            if grad:
                grad[last] += self.centre_curvatures[last, last] * rise - self.power * state.scale * scaled
        return total - state.scale * scaled

    cdef void locate(self, const State* state, const double* z, Py_ssize_t count, Py_ssize_t first,
                     double* x) noexcept nogil:
        cdef Py_ssize_t size = self.pattern.size, start = max(first, size - count)
        memcpy(x + first, state.whitened + first, (size - first) * sizeof(double))
        if count:
            simd.accumulate(x + start, 1 / sqrt(state.scale), z + start - (size - count), size - start)
        self.pattern.backward(state.factor, x, first)
        simd.accumulate(x + size - self.fixed, 1, &self.origin[0], self.fixed)

    cdef double pull_back(self, State* state, const double* of_matrix, const double* v, const double* m,
                          const double* of_linear, double* grad) noexcept nogil:
        cdef Py_ssize_t i, j, first_fixed = self.pattern.size - self.fixed
        cdef double entry, total
        memset(state.slopes, 0, self.covariances.size * sizeof(double))
        if of_matrix:
            self.covariances.add_blocks(self.pattern, of_matrix, state.slopes)
        self.covariances.add_products(-1, v, m, state.slopes)
        for i in range(self.covariances.size):
            state.slopes[i] /= state.scale
        # Both priors enter L L' and its linear term divided by the scale.
        total = simd.dot(of_linear + first_fixed, &self.prior_linear[0], self.fixed)
        for j in range(self.fixed):
            for i in range(self.fixed):
                entry = -v[first_fixed + i] * m[first_fixed + j]
                if of_matrix:
                    entry += of_matrix[self.pattern.diagonal(first_fixed + j) + i - j]
                total += entry * self.prior_precision[j, i]
        for i in range(self.unknown):
            grad[self.covariances.dim + i] = simd.dot(&self.cross[i, 0], of_linear, self.pattern.size)
        return -total / state.scale - simd.dot(state.slopes, state.precisions, self.covariances.size)

    cdef void finish(self, const double* h, State* state, double of_log_scale, double weight,
                     double* grad) noexcept nogil:
        self.covariances.gradient(h, state.roots, state.precisions, state.slopes, weight, grad, state.scratch)
        grad[self.dim - 1] += self.power * (of_log_scale - weight * self.pattern.size / 2)
        simd.accumulate(grad, weight, state.prior_grad, self.dim)

    cdef void marginal_gradient(self, const double* h, State* state, const double* half_inverse, double* grad,
                                double* work) noexcept nogil:
        """`half_inverse` is the derivative of -log det L, and `work` has room for three latent vectors."""
        cdef Py_ssize_t i, size = self.pattern.size
        cdef double* m = work
        cdef double* v = m + padded(size)
        cdef double* of_linear = v + padded(size)
        memcpy(m, state.whitened, size * sizeof(double))
        self.pattern.backward(state.factor, m, 0)
        for i in range(size):
            of_linear[i], v[i] = state.scale * m[i], state.scale * m[i] / 2
        cdef double of_log_scale = self.pull_back(state, half_inverse, v, m, of_linear, grad)
        self.family_terms(state, grad + self.covariances.dim)
        self.finish(h, state, of_log_scale + state.scale * simd.dot(state.whitened, state.whitened, size) / 2, 1, grad)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef State state
        cdef double* half_inverse = work + self.state_size
        self.place(&state, work)
        if not self.condition(v, &state):
            return REJECTED
        value[0] = state.value
        if grad:
            self.pattern.derivative(state.factor, NULL, NULL, NULL, -1, half_inverse, state.scratch)
            self.marginal_gradient(v, &state, half_inverse, grad, half_inverse + self.pattern.entries)
        return OK


cdef class Conditional:
    """The surrogate's Gaussian at h. If there is none, its `value` is minus infinity and it has no other use."""

    cdef readonly double value
    cdef readonly object h
    cdef Surrogate surrogate
    cdef State state
    cdef const double[::1] point
    cdef double[::1] memory, half_inverse

    def __init__(self, Surrogate surrogate not None, h):
        if np.shape(h) != (surrogate.dim,):
            raise ValueError(f"h must have {surrogate.dim} entries.")
        self.point = self.h = np.array(h, dtype=np.float64)
        self.surrogate, self.memory = surrogate, aligned_empty(surrogate.state_size)
        self.half_inverse = None
        cdef bint exists
        with nogil:
            surrogate.place(&self.state, &self.memory[0])
            exists = surrogate.condition(&self.point[0], &self.state)
        self.value = self.state.value if exists else -np.inf

    def mean(self):
        """That of all the latent coordinates."""
        result = np.empty(self.surrogate.pattern.size)
        cdef double[::1] x = result
        with nogil:
            self.surrogate.locate(&self.state, NULL, 0, 0, &x[0])
        return result

    def solve(self, vector):
        """The covariance times a latent vector."""
        result = np.broadcast_to(vector, self.surrogate.pattern.size) / self.state.scale
        cdef double[::1] x = result
        with nogil:
            self.surrogate.pattern.forward(self.state.factor, &x[0])
            self.surrogate.pattern.backward(self.state.factor, &x[0], 0)
        return result

    def prior_times(self, const double[::1] x):
        """The effects' prior precision times a latent vector, with zeros for the fixed coefficients."""
        if x.shape[0] != self.surrogate.pattern.size:
            raise ValueError(f"x must have {self.surrogate.pattern.size} entries.")
        result = np.zeros(x.shape[0])
        cdef double[::1] out = result
        self.surrogate.covariances.add_times(self.state.precisions, 1, &x[0], &out[0])
        return result

    def covariance(self):
        """Its entries on the pattern."""
        self.invert()
        return np.asarray(self.half_inverse) * (-2 / self.state.scale)

    def effective_dimensions(self):
        """For each term, the number of its effects less tr(P S), in their prior precision P and covariance S."""
        cdef Covariances covariances = self.surrogate.covariances
        self.invert()
        memset(self.state.slopes, 0, covariances.size * sizeof(double))
        covariances.add_blocks(self.surrogate.pattern, &self.half_inverse[0], self.state.slopes)
        return [
            levels * q + 2 * simd.dot(self.state.slopes + <Py_ssize_t>block, self.state.precisions + <Py_ssize_t>block,
                                      q * q) / self.state.scale
            for _, levels, _, q, block, _ in np.asarray(covariances.table).tolist()
        ]

    def gradient(self):
        """That of the `value` in h."""
        self.invert()
        result = np.empty(self.surrogate.dim)
        cdef double[::1] grad = result, work = aligned_empty(3 * padded(self.surrogate.pattern.size))
        with nogil:
            self.surrogate.marginal_gradient(&self.point[0], &self.state, &self.half_inverse[0], &grad[0], &work[0])
        return result

    def mean_gradient(self, weights):
        """That in h of weights @ mean."""
        cdef double[::1] v = self.solve(weights) * self.state.scale, m = np.empty(self.surrogate.pattern.size)
        result = np.empty(self.surrogate.dim)
        cdef double[::1] grad = result
        with nogil:
            memcpy(&m[0], self.state.whitened, m.shape[0] * sizeof(double))
            self.surrogate.pattern.backward(self.state.factor, &m[0], 0)
            self.surrogate.finish(&self.point[0], &self.state,
                                  self.surrogate.pull_back(&self.state, NULL, &v[0], &m[0], &v[0], &grad[0]), 0,
                                  &grad[0])
        return result

    cdef void invert(self):
        if self.half_inverse is not None:
            return
        self.half_inverse = np.zeros(self.surrogate.pattern.entries)
        with nogil:
            self.surrogate.pattern.derivative(self.state.factor, NULL, NULL, NULL, -1, &self.half_inverse[0],
                                              self.state.scratch)
