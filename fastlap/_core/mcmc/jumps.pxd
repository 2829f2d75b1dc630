cdef class Jumps:
    cdef Py_ssize_t count  # of the modes
    cdef Py_ssize_t dim
    cdef const double[:, ::1] centres
    cdef const double[:, :, ::1] factors, inverses
    cdef const double[::1] log_heights  # of each Gaussian at its centre, up to a constant
    cdef double[::1] offset  # scratch space

    # What locate() finds for a point: its standard scores under each mode, and the probability that it is each one's.
    cdef double[:, ::1] scores
    cdef double[::1] shares

    cdef void locate(self, const double* z) noexcept nogil

    # Writes a proposal to `out`, given two uniforms. Returns its log Metropolis ratio, less the target's part.
    cdef double propose(self, const double* z, double source, double destination, double* out) noexcept nogil
