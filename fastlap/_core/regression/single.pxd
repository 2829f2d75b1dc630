# The two products of a wide block of rows in single precision, which BLAS forms twice as fast. They serve only where
# about six digits will do. Columns are STRIDE apart, as in a matrix's own blocks.

from libc.math cimport sqrt
from libc.string cimport memset
from scipy.linalg.cython_blas cimport ssyrk, strmm

from fastlap._core.rows.matrix cimport STRIDE


cdef inline void add_single_pairs(const double* columns, int p, int n, const double* weights, float* out,
                                  float* work) noexcept nogil:
    """The lower triangle of out += X' diag(weights) X, for weights that are not negative. `work` holds p columns."""
    cdef double[STRIDE] roots
    cdef double least = 0
    cdef float one = 1
    cdef int stride = STRIDE
    cdef Py_ssize_t i, j
    for i in range(n):
        least = max(least, 1e-20 * weights[i])  # those below it add nothing but subnormals, which are slow
    for i in range(n):
        roots[i] = 0 if weights[i] < least else sqrt(weights[i])
    for j in range(p):
        for i in range(n):
            work[j * STRIDE + i] = <float>(roots[i] * columns[j * STRIDE + i])
    ssyrk("U", "T", &p, &n, &one, work, &stride, &one, out, &p)


cdef inline void single_quadratic_forms(const double* columns, int p, int n, const float* lower, double* out,
                                        float* work) noexcept nogil:
    """out = x' L x for each row x, where L is the lower triangle of a square matrix. `work` holds p columns."""
    cdef float one = 1
    cdef int stride = STRIDE
    cdef Py_ssize_t i, j
    for j in range(p):
        for i in range(n):
            work[j * STRIDE + i] = <float>columns[j * STRIDE + i]
    strmm("R", "U", "N", "N", &n, &p, &one, <float*>lower, &p, work, &stride)
    memset(out, 0, n * sizeof(double))
    for j in range(p):
        for i in range(n):
            out[i] += work[j * STRIDE + i] * columns[j * STRIDE + i]
