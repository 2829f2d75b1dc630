# Arithmetic on vectors that have no padding, which the SIMD kernels of the same names would write past.

cdef inline void add_scaled(const double* x, double scale, const double* y, Py_ssize_t n, double* out) noexcept nogil:
    """out = x + scale y; out may be x or y."""
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = x[i] + scale * y[i]


cdef inline void fill_symmetric(const double* lower, double scale, Py_ssize_t p, double* out) noexcept nogil:
    """Both triangles of out = scale times the lower triangle of a sum, which may be `out` itself."""
    cdef Py_ssize_t i, j, first
    for i in range(p):
        for j in range(i + 1):
            out[i * p + j] = scale * lower[i * p + j]
    for first in range(0, p, 8):  # a cache line of each row at a time
        for j in range(first, p):
            for i in range(first, min(first + 8, j)):
                out[i * p + j] = out[j * p + i]
