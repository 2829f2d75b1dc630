cdef class Jumps:
    cdef Py_ssize_t count, dim
    cdef const double[:, ::1] centres
    cdef const double[:, :, ::1] factors, inverses
    cdef const double[::1] log_heights
    cdef double[:, ::1] scores
    cdef double[::1] shares, offset

    cdef void locate(self, const double* z) noexcept nogil

    # Writes a proposal to `out`, given two uniforms. Returns its log Metropolis ratio, less the target's part.
    cdef double propose(self, const double* z, double source, double destination, double* out) noexcept nogil
