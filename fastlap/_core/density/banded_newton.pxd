from fastlap._core.targets.target cimport Target


cdef class PenaltyTerms:
    cdef Target likelihood, partition
    cdef double total
    cdef Py_ssize_t p, count, shape_count, size  # of splines, of differences, of shapes, and of the bordered matrix
    cdef Py_ssize_t[::1] firsts, lasts  # the column where a row starts, and the row of the band where a column ends
    cdef Py_ssize_t[:, ::1] columns
    cdef double[:, ::1] values
    cdef const double[:, ::1] shapes, trends


cdef class Smoother:
    cdef PenaltyTerms terms
    cdef const double* precisions
    cdef double height  # the log posterior at the mode
    cdef double log_determinant  # of minus its Hessian there, with the level pinned
    cdef double[::1] memory
    cdef double* gradient
    cdef double* mean
    cdef double* differences
    cdef double* pivots
    cdef double* hessian
    cdef double* factor
    cdef double* work

    # Whether Newton's method takes `point` to the mode, up to its level. The precisions must outlast learn().
    cdef bint maximise(self, const double* precisions, double* point) noexcept nogil

    # For the differences over their prior sds: their values at the mode, the identity less their posterior covariance,
    # and their covariance with each row of the bordered matrix. Rows are padded(count) long.
    cdef void learn(self, double* z, double* learnt, double* responses) noexcept nogil

    cdef double evaluate(self, const double* v) noexcept nogil
    cdef double squares(self, const double* v, double* gradient) noexcept nogil
    cdef void assemble(self, const double* v) noexcept nogil
    cdef bint factorise(self, const double* v) noexcept nogil
    cdef void solve(self, double* x) noexcept nogil
    cdef void solve_columns(self, double* x, Py_ssize_t width, const double** rows, double* weights) noexcept nogil
