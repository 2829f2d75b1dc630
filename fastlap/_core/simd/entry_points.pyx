"""The dense kernels as plain C functions, for code that Numba compiles. They return zero on a bad result."""

from libc.math cimport isfinite

from fastlap._core.simd.simd cimport gram_work_size, simd


cdef int gram(const double* rows, Py_ssize_t n, Py_ssize_t p, const double* weights, double* out,
              double* work) noexcept nogil:
    """`out` gets rows' diag(weights) rows. `work` has work_size(p) entries."""
    cdef Py_ssize_t j
    simd.gram(rows, p, n, p, weights, NULL, out, work)
    for j in range(p):
        if not isfinite(out[j * (p + 1)]):
            return 0
    return 1


cdef int partition(const double* psi, Py_ssize_t n, Py_ssize_t p, const double* v, const double* weights, int order,
                   double* out, double* work) noexcept nogil:
    """`out` gets phi, the gradient and the Hessian, one after another. `work` has 2 n more entries than gram's."""
    cdef double* masses = work
    cdef double* log_weights = work + n
    cdef double* gradient = out + 1
    simd.log(weights, n, log_weights)
    simd.dot_rows(psi, p, n, p, v, masses)
    out[0] = simd.softmax(masses, log_weights, n)
    if order >= 1:
        simd.combine_rows(psi, p, n, p, masses, gradient)
    if order == 2:
        simd.gram(psi, p, n, p, masses, gradient, gradient + p, work + 2 * n)
    return isfinite(out[0])


cdef Py_ssize_t work_size(Py_ssize_t p) noexcept nogil:
    return gram_work_size(p)


ADDRESSES = {"gram": <size_t>&gram, "partition": <size_t>&partition, "work_size": <size_t>&work_size}
