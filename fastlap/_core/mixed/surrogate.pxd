from fastlap._core.mixed.covariances cimport Covariances
from fastlap._core.mixed.pattern cimport Pattern
from fastlap._core.targets.target cimport Prior, Target


# The Gaussian of the latent coordinates at one value h of the hyperparameters. Its precision is `scale` L L'.
ctypedef struct State:
    double scale
    double value  # the log density of h
    double shared  # the part of that which the true posterior has too: the priors' constants, and the Jacobian
    double* factor  # L
    double* whitened  # L' times the mean
    double* roots  # these three are as in covariances.pxd
    double* precisions
    double* slopes
    double* shift  # the family's unknown parameters, less their centre
    double* prior_grad
    double* scratch  # for any one step


cdef class Surrogate(Target):
    cdef readonly Pattern pattern
    cdef readonly Covariances covariances
    cdef Prior prior
    cdef Py_ssize_t fixed, unknown, state_size
    cdef const double[::1] gram, linear, origin, prior_linear, centre, centre_slopes, mean_slopes
    cdef const double[:, ::1] cross, prior_precision, centre_curvatures
    cdef double constant, mean_term, power

    # Points a state into `memory`, of state_size doubles.
    cdef void place(self, State* state, double* memory) noexcept nogil

    # Fills the state at h. False if there is no such Gaussian.
    cdef bint condition(self, const double* h, State* state) noexcept nogil

    # The latent point x whose standard scores are z in the last `count` coordinates, and zero before. Only its entries
    # from `first` on are found.
    cdef void locate(self, const State* state, const double* z, Py_ssize_t count, Py_ssize_t first,
                     double* x) noexcept nogil

    # Starts a gradient in h. The function has the derivative `of_matrix` - (v m' + m v') / 2 in L L', where m is the
    # mean less the origin, and `of_linear` in L L' m. `of_matrix` may be NULL. This fills state.slopes and the
    # family's part of `grad`, and returns the derivative in the log scale.
    cdef double pull_back(self, State* state, const double* of_matrix, const double* v, const double* m,
                          const double* of_linear, double* grad) noexcept nogil

    # Ends it, adding `weight` times the gradient of state.shared but for its term in L.
    cdef void finish(self, const double* h, State* state, double of_log_scale, double weight,
                     double* grad) noexcept nogil

    cdef void marginal_gradient(self, const double* h, State* state, const double* half_inverse, double* grad,
                                double* work) noexcept nogil
    cdef double family_terms(self, const State* state, double* grad) noexcept nogil
