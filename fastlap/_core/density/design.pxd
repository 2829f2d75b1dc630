from fastlap._core.simd.simd cimport Band


cdef class Design:
    # Psi: `dim` basis functions at `nodes` quadrature nodes, held in whatever form makes its products cheap.
    cdef readonly Py_ssize_t nodes, dim, work_size

    # out = Psi v
    cdef void apply(self, const double* v, double* out, double* work) noexcept nogil

    # The mean of Psi under `mass`, which sums to one and may be destroyed, and its covariance unless cov is NULL.
    cdef void moments(self, double* mass, double* mean, double* cov, double* work) noexcept nogil


cdef class BandedDesign(Design):
    cdef Band band
    cdef bint sums_to_one  # and is nonnegative, as B-splines are. A curve then stays within its coefficients
    cdef Py_ssize_t blocks
    cdef const double[::1] values
    cdef const Py_ssize_t[::1] offsets

    # out = Psi' w over `count` blocks from `first`, going round to block 0 after the last.
    cdef void adjoint(self, const double* w, Py_ssize_t first, Py_ssize_t count, double* out,
                      double* work) noexcept nogil
