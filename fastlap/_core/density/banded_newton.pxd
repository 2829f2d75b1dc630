from fastlap._core.targets.target cimport Target


cdef class PenaltyTerms:
    cdef Target likelihood, partition
    cdef double total  # the number of observations
    cdef Py_ssize_t splines, count, shape_count, trend_count  # `count` is that of the differences
    cdef Py_ssize_t size  # of the bordered matrix: the splines, then the shapes, then the trends
    cdef Py_ssize_t[::1] row_starts  # for each row of that matrix, the first column that is not zero
    cdef Py_ssize_t[::1] column_ends  # for each column, the last row of the band that reaches it
    cdef Py_ssize_t[:, ::1] columns  # for each difference, the splines that it touches
    cdef double[:, ::1] values  # and its multiple of each
    cdef const double[:, ::1] shapes, trends


cdef class BandedNewton:
    cdef PenaltyTerms terms
    cdef const double* precisions
    cdef double log_posterior  # at the mode
    cdef double log_determinant  # of minus its Hessian there, with the level pinned

    # All the arrays below lie in `memory`.
    cdef double[::1] memory
    cdef double* step
    cdef double* trial
    cdef double* gradient  # of the log posterior
    cdef double* hessian  # of the likelihood alone
    cdef double* mean  # of the splines under the current density
    cdef double* differences  # less their shapes
    cdef double* factor  # the bordered matrix, and then L below its diagonal
    cdef double* inverse_pivots  # one over D
    cdef double* work

    # Takes `point` to the mode, up to its level, and says whether it could. The precisions must outlast standardise().
    cdef bint maximise(self, const double* precisions, double* point) noexcept nogil

    # For z, the differences over their prior sds, sets: their values at the mode, the identity less their posterior
    # covariance, and their covariance with each row of the bordered matrix. Rows are padded(count) long.
    cdef void standardise(self, double* z, double* variance_reduction, double* covariance_with_z) noexcept nogil

    cdef bint search_line(self, double* point, double decrement) noexcept nogil
    cdef double evaluate(self, const double* v) noexcept nogil
    cdef double set_differences(self, const double* v) noexcept nogil
    cdef double remove_shapes(self) noexcept nogil
    cdef void assemble(self, const double* v) noexcept nogil
    cdef bint factorise(self) noexcept nogil
    cdef void solve(self, double* x) noexcept nogil
    cdef void solve_columns(self, double* x, Py_ssize_t width, const double** rows, double* weights) noexcept nogil
