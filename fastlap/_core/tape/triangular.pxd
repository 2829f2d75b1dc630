from fastlap._core.tape.matrices cimport Matrix

# Each u and g is a full square matrix by rows.

# Copies the upper triangle of `source` to u.
cdef void copy_upper(Matrix source, Py_ssize_t n, double* u) noexcept nogil

# Replaces the upper triangle of A by the U with U'U = A, and the rest by zeros. False if a pivot is zero or negative.
cdef bint factorise(double* u, Py_ssize_t n) noexcept nogil

# Replaces B, of shape (n, m) and by rows, by T^-1 B. Only the one triangle of T is read, and not a `unit` diagonal.
cdef void substitute(Matrix t, bint lower, bint unit, Py_ssize_t n, Matrix b, Py_ssize_t m) noexcept nogil

# Replaces R by the symmetric G for which U G has the same upper triangle as R (Takahashi's recurrence).
cdef void solve_symmetric(const double* u, Py_ssize_t n, double* g) noexcept nogil
