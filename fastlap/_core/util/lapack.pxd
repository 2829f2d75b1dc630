# BLAS and LAPACK on full, row-major matrices. Their column-major order and C int sizes stop here;
# the limit on the dimension keeps every size within an int.

from scipy.linalg.cython_blas cimport dgemm
from scipy.linalg.cython_lapack cimport dgetrf, dpotrf, dpotrs, dsyevd


cdef inline void times_transposed(const double* a, const double* b, int m, int n, int k, double* out) noexcept nogil:
    """out = a b', for a of shape (m, k) and b of shape (n, k)."""
    cdef double one = 1, zero = 0
    dgemm("T", "N", &n, &m, &k, &one, <double*>b, &k, <double*>a, &k, &zero, out, &n)


cdef inline void general_product(int m, int k, int n, double scale, const double* a, int a_stride, bint a_transposed,
                                 const double* b, int b_stride, bint b_transposed, double keep, double* out,
                                 int out_stride) noexcept nogil:
    """out = keep out + scale A B, for A of shape (m, k) and B of shape (k, n). Either may be stored transposed."""
    cdef char a_form = b"T" if a_transposed else b"N", b_form = b"T" if b_transposed else b"N"
    dgemm(&b_form, &a_form, &n, &m, &k, &scale, <double*>b, &b_stride, <double*>a, &a_stride, &keep, out, &out_stride)


cdef inline void lu_of_transpose(double* matrix, int n, int* pivots) noexcept nogil:
    """Overwrite the matrix with the transposes of L and U, where P matrix' = L U. The pivots count from one."""
    cdef int info
    dgetrf(&n, &n, matrix, &n, pivots, &info)


cdef inline bint cholesky(double* matrix, int n) noexcept nogil:
    """Overwrite the upper triangle with U, where matrix = U'U. False unless it is positive definite."""
    cdef int info
    dpotrf("L", &n, matrix, &n, &info)
    return info == 0


cdef inline void cholesky_solve(double* factor, int n, double* vector) noexcept nogil:
    """Overwrite the vector b with the solution of U'U x = b, for the factor that cholesky() left."""
    cdef int info, one = 1
    dpotrs("L", &n, &one, factor, &n, vector, &n, &info)


cdef inline Py_ssize_t eigen_work_size(Py_ssize_t n) noexcept nogil:
    """The doubles that eigen() needs: dsyevd's two workspaces, of doubles and of integers."""
    return (1 + 6 * n + 2 * n * n) + (3 + 5 * n)


cdef inline bint eigen(double* matrix, int n, double* values, double* work) noexcept nogil:
    """Overwrite the rows with eigenvectors, in the order of the ascending `values`. False on failure."""
    cdef int info, doubles = 1 + 6 * n + 2 * n * n, integers = 3 + 5 * n
    dsyevd("V", "L", &n, matrix, &n, values, work, &doubles, <int*>(work + doubles), &integers, &info)
    return info == 0


cdef inline bint eigenvalues(double* matrix, int n, double* values, double* work) noexcept nogil:
    """As eigen(), but the matrix is only destroyed. Both read its upper triangle."""
    cdef int info, doubles = 1 + 6 * n + 2 * n * n, integers = 3 + 5 * n
    dsyevd("N", "L", &n, matrix, &n, values, work, &doubles, <int*>(work + doubles), &integers, &info)
    return info == 0
