"""A prior on named coefficients, as a function of those of recoded columns."""

from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.targets.target cimport Prior


cdef class RecodedPrior(Prior):
    """A prior at W v, where W is the identity but for its columns `sources`, to which the rows of `moves` are added."""

    cdef Prior prior
    cdef const Py_ssize_t[::1] sources
    cdef const double[:, ::1] moves

    def __init__(self, Prior prior not None, sources, moves):
        if moves.shape != (len(sources), prior.dim) or not all(0 <= j < prior.dim for j in sources):
            raise ValueError(f"These moves do not fit {prior.dim} coefficients.")
        self.prior, self.sources, self.moves = prior, sources, moves
        self.dim = prior.dim
        self.work_size = 3 * padded(self.dim) + padded(self.dim * self.dim) + prior.work_size

    cdef void pull_back(self, double* row, double* scratch) noexcept nogil:
        """Replace a row by its product with W."""
        cdef Py_ssize_t k
        for k in range(self.sources.shape[0]):
            scratch[k] = simd.dot(&self.moves[k, 0], row, self.dim)
        for k in range(self.sources.shape[0]):
            row[self.sources[k]] += scratch[k]

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, k, p = self.dim
        # The inner prior is evaluated at W v, into g and h. The chain rule then adds W' g and W' h W.
        cdef double* scratch = work + padded(p)
        cdef double* g = scratch + padded(p)
        cdef double* h = g + padded(p)
        memcpy(work, v, p * sizeof(double))
        for k in range(self.sources.shape[0]):
            for i in range(p):
                work[i] += v[self.sources[k]] * self.moves[k, i]
        memset(g, 0, (padded(p) + (p * p if hess else 0)) * sizeof(double))
        self.prior.add(work, value, g if grad else NULL, h if hess else NULL, h + padded(p * p))
        if grad:
            self.pull_back(g, scratch)
            for i in range(p):
                grad[i] += g[i]
        if not hess:
            return
        for i in range(p):
            self.pull_back(h + i * p, scratch)
        for i in range(p):  # column i of h W is row i of W' h
            for j in range(p):
                g[j] = h[j * p + i]
            self.pull_back(g, scratch)
            for j in range(i):  # one triangle serves for both, so that the sum stays exactly symmetric
                hess[i * p + j] += g[j]
                hess[j * p + i] += g[j]
            hess[i * p + i] += g[i]
