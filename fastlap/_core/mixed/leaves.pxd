from fastlap._core.mixed.design cimport Design
from fastlap._core.mixed.surrogate cimport State, Surrogate


cdef class Leaves:
    cdef readonly Py_ssize_t levels, width, nodes, work_size
    cdef Py_ssize_t totals_at
    cdef Design design
    cdef Surrogate surrogate
    cdef const double[::1] scores, log_weights
    cdef const Py_ssize_t[::1] generators

    # The log-likelihood with the leaves integrated out, relative to their prior density at x, in which they are at
    # their conditional means. `pulls` is the gradient of that log prior. The same seed gives the same nodes.
    cdef double integrate(self, const State* state, const double* parameters, const double* pulls,
                          unsigned long long seed, const double* x, double* work) noexcept nogil
    # After that, so many rows of the leaves' standard scores. Each level's are drawn from its nodes, by their weights.
    cdef void draw_scores(self, unsigned long long seed, Py_ssize_t count, double* out, double* work) noexcept nogil

    cdef inline Py_ssize_t first_node(self, Py_ssize_t level, Py_ssize_t k, unsigned long long seed) noexcept nogil
    cdef void place_nodes(self, const State* state, Py_ssize_t level, unsigned long long seed, double* offsets,
                          double* totals) noexcept nogil
    cdef void add_prior(self, const State* state, const double* pulls, const double* offsets,
                        double* totals) noexcept nogil
