# Arithmetic on vectors that have no padding, which the SIMD kernels of the same names would write past.

cdef inline void add_scaled(const double* x, double scale, const double* y, Py_ssize_t n, double* out) noexcept nogil:
    """out = x + scale y; out may be x or y."""
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = x[i] + scale * y[i]
