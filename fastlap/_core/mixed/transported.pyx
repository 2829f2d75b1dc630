"""A mixed model's true posterior, in coordinates that move with its hyperparameters.

The latent point is the surrogate's mean at h, plus the root of its covariance there times the scores z. If the
surrogate is exact, z is standard normal and independent of h. Otherwise it nearly is, so the posterior has no funnel,
whether the data say much or little about each effect.
"""

from libc.math cimport isfinite, log, sqrt
from libc.string cimport memcmp, memcpy, memset

from fastlap._core.mixed.design cimport Design
from fastlap._core.mixed.leaves cimport Leaves
from fastlap._core.mixed.pattern cimport Pattern
from fastlap._core.mixed.surrogate cimport State, Surrogate
from fastlap._core.simd.simd cimport aligned_empty, padded, simd
from fastlap._core.targets.target cimport OK, REJECTED, Prior, Status, Target

import numpy as np


cdef class Transported(Target):
    """The log density of z followed by h, with its exact gradient.

    `prior` is that of the fixed coefficients. `parameters` are the family's, with NaN for each that is in h.
    """

    cdef Design design
    cdef Surrogate surrogate
    cdef Pattern pattern
    cdef Prior prior
    cdef const double[::1] parameters
    cdef const Py_ssize_t[::1] unknown
    cdef bint infers_dispersion
    cdef Py_ssize_t vectors_at, parameters_at, rows_at

    def __init__(self, Design design not None, Surrogate surrogate not None, Prior prior not None, parameters):
        self.design, self.surrogate, self.pattern, self.prior = design, surrogate, design.pattern, prior
        self.parameters, self.unknown = parameters, np.flatnonzero(np.isnan(parameters))
        is_family = len(parameters) == design.family.parameter_count and len(self.unknown) == surrogate.unknown
        if not (is_family and surrogate.pattern is design.pattern and prior.dim == surrogate.fixed):
            raise ValueError("These are not the parts of one model.")
        self.infers_dispersion = len(parameters) and np.isnan(parameters[len(parameters) - 1])
        self.dim, self.order = self.pattern.size + surrogate.dim, 1
        self.vectors_at = surrogate.state_size
        self.parameters_at = self.vectors_at + 5 * padded(self.pattern.size)
        self.rows_at = self.parameters_at + 2 * padded(len(parameters))
        self.work_size = self.rows_at + max(design.work_size, prior.work_size, self.pattern.entries)

    cdef double add_priors(self, const double* h, const State* state, const double* x, double* grad, double* terms,
                           double* work) noexcept nogil:
        """The log density but for the rows. It sets its gradient in x, the family's parameters and their own terms."""
        cdef Py_ssize_t i, first_fixed = self.pattern.size - self.prior.dim, count = self.parameters.shape[0]
        cdef double* parameters = work + self.parameters_at
        for i in range(count):
            parameters[i] = self.parameters[i]
        for i in range(self.unknown.shape[0]):
            parameters[self.unknown[i]] = h[self.surrogate.covariances.dim + i]
        terms[0] = terms[1] = terms[2] = 0
        if self.infers_dispersion:
            self.design.family.add_dispersion_terms(parameters[count - 1], terms)
        memset(grad, 0, self.pattern.size * sizeof(double))
        self.surrogate.covariances.add_times(state.precisions, -1, x, grad)
        cdef double value = state.shared + terms[0] + simd.dot(grad, x, first_fixed) / 2
        self.prior.add(x + first_fixed, &value, grad + first_fixed, NULL, work + self.rows_at)
        return value

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, size = self.pattern.size, count = self.parameters.shape[0]
        cdef const double* h = v + size
        cdef double* x = work + self.vectors_at
        cdef double* u = x + padded(size)
        cdef double* parameter_grad = work + self.parameters_at + padded(count)
        cdef double[3] terms
        cdef State state
        self.surrogate.place(&state, work)
        if not self.surrogate.condition(h, &state):
            return REJECTED
        self.surrogate.locate(&state, v, size, 0, x)
        value[0] = self.add_priors(h, &state, x, u, terms, work)
        memset(parameter_grad, 0, count * sizeof(double))
        value[0] += self.design.log_likelihood(x, work + self.parameters_at, u if grad else NULL,
                                               parameter_grad if grad and self.unknown.shape[0] else NULL,
                                               work + self.rows_at)
        if not isfinite(value[0]):
            return REJECTED
        if not grad:
            return OK

        # u has the gradient in x = origin + m + e, where m = L^-T whitened, and e = L^-T z for the scaled scores z.
        cdef double* z = u + padded(size)
        cdef double* m = z + padded(size)
        cdef double* e = m + padded(size)
        cdef double* of_matrix = work + self.rows_at
        cdef double unit = 1 / sqrt(state.scale)
        self.pattern.forward(state.factor, u)
        for i in range(size):
            z[i], grad[i], m[i] = unit * v[i], unit * u[i], state.whitened[i]
        self.pattern.backward(state.factor, m, 0)
        for i in range(size):
            e[i] = x[i] - m[i]
        simd.accumulate(e + size - self.prior.dim, -1, &self.surrogate.origin[0], self.prior.dim)
        self.pattern.derivative(state.factor, z, e, u, -1, of_matrix, state.scratch)
        cdef double of_log_scale = -simd.dot(z, u, size) / 2
        self.pattern.backward(state.factor, u, 0)
        of_log_scale += self.surrogate.pull_back(&state, of_matrix, u, m, u, grad + size)
        self.surrogate.covariances.add_products(-0.5, x, x, state.slopes)
        self.surrogate.finish(h, &state, of_log_scale, 1, grad + size)
        for i in range(self.unknown.shape[0]):
            grad[size + self.surrogate.covariances.dim + i] += parameter_grad[self.unknown[i]]
        grad[self.dim - 1] += terms[1]
        return OK

    def complete(self, const double[:, ::1] hs, const double[:, ::1] scores, double[:, ::1] latent,
                 bint with_rows=False, Leaves leaves=None, const unsigned long long[::1] seeds=None,
                 double[:, :, ::1] drawn=None):
        """Fill the last latent coordinates for each h, from the last scores. Any scores before those are zero.

        The result has a row of the surrogate's log densities of h, and `with_rows` a row of this target's. Any `leaves`
        are then integrated out of it, with a seed for each h. `drawn` gets some rows of their scores for each.
        """
        cdef Py_ssize_t i, size = self.pattern.size, dim = hs.shape[1], kept = latent.shape[1], count = scores.shape[1]
        is_paired = hs.shape[0] == scores.shape[0] == latent.shape[0] and (leaves is None or len(seeds) == len(hs))
        if not (is_paired and dim == self.surrogate.dim and self.prior.dim <= kept <= size and 0 < count <= size):
            raise ValueError("These arrays are not those of draws from this model.")
        if drawn is not None and (leaves is None or np.shape(drawn)[::2] != (len(hs), leaves.levels * leaves.width)):
            raise ValueError("This array is not one for the scores of these leaves.")
        result = np.full((2, hs.shape[0]), -np.inf)
        cdef double[:, ::1] out = result
        cdef Py_ssize_t room = max(self.design.work_size if leaves is None else leaves.work_size, self.prior.work_size)
        cdef double[::1] memory = aligned_empty(self.rows_at + room)
        cdef double* work = &memory[0]
        cdef double* x = work + self.vectors_at
        cdef double* pulls = x + padded(size)
        cdef double[3] terms
        cdef bint exists = False, in_batch = with_rows and not self.design.width and kept == size
        cdef Py_ssize_t step = self.parameters.shape[0] + 1
        cdef double[:, ::1] parameters = np.zeros((hs.shape[0] if in_batch else 0, step))
        cdef State state
        with nogil:
            self.surrogate.place(&state, work)
            for i in range(hs.shape[0]):
                if not i or memcmp(&hs[i, 0], &hs[i - 1, 0], dim * sizeof(double)):
                    exists = self.surrogate.condition(&hs[i, 0], &state)
                if not exists:
                    memset(&latent[i, 0], 0, kept * sizeof(double))
                    continue
                out[0, i] = state.value
                self.surrogate.locate(&state, &scores[i, 0], count, 0 if with_rows else size - kept, x)
                if with_rows:
                    out[1, i] = self.add_priors(&hs[i, 0], &state, x, pulls, terms, work)
                    if in_batch:
                        memcpy(&parameters[i, 0], work + self.parameters_at, (step - 1) * sizeof(double))
                    elif leaves is None:
                        out[1, i] += self.design.log_likelihood(x, work + self.parameters_at, NULL, NULL,
                                                                work + self.rows_at)
                    else:
                        out[1, i] += leaves.integrate(&state, work + self.parameters_at, pulls, seeds[i], x,
                                                      work + self.rows_at)
                        if drawn is not None:
                            leaves.draw_scores(seeds[i], drawn.shape[1], &drawn[i, 0, 0], work + self.rows_at)
                memcpy(&latent[i, 0], x + size - kept, kept * sizeof(double))
            if in_batch and hs.shape[0]:
                self.design.add_log_likelihoods(&latent[0, 0], &parameters[0, 0], step, hs.shape[0], &out[1, 0],
                                                work + self.rows_at)
        return np.where(np.isfinite(result), result, -np.inf)


cdef class Placed(Target):
    """A target at a `template` whose entries at these `positions` are the coordinates, the last few `logged`."""

    cdef Target inner
    cdef const double[::1] template
    cdef const Py_ssize_t[::1] positions
    cdef Py_ssize_t logged

    def __init__(self, Target inner not None, template, positions, Py_ssize_t logged):
        if len(template) != inner.dim or not 0 <= min(positions) <= max(positions) < inner.dim:
            raise ValueError(f"These are not places among {inner.dim} coordinates.")
        self.inner, self.template, self.positions, self.logged = inner, template, positions, logged
        self.dim, self.order, self.work_size = len(positions), 1, 2 * padded(inner.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, size = padded(self.inner.dim), plain = self.dim - self.logged
        memcpy(work, &self.template[0], self.inner.dim * sizeof(double))
        for i in range(self.dim):
            work[self.positions[i]] = v[i] if i < plain else log(v[i])
        cdef Status status = self.inner.evaluate(work, value, work + size if grad else NULL, NULL, work + 2 * size)
        for i in range(self.dim if grad else 0):
            grad[i] = work[size + self.positions[i]] / (1 if i < plain else v[i])
        return status
