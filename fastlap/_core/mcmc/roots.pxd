cdef class Root:
    # A square root L of a covariance, by which a chain's whitened position z is the deviation L z.
    #
    # Chains share one, so its methods only read it. Vectors are padded with zeros for the SIMD kernels, and `out` is
    # never the input. `work` has room for one such vector.
    cdef readonly Py_ssize_t dim

    # out = L z
    cdef void times(self, const double* z, double* out, double* work) noexcept nogil

    # out = L' gradient
    cdef void transposed_times(self, const double* gradient, double* out, double* work) noexcept nogil


cdef class TriangularRoot(Root):
    cdef const double[::1] factor
