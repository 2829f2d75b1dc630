cdef enum:
    REACH = 3  # A row's fourth-order weight allows for its change over this many sds, which hold 99.7% of a Gaussian.


ctypedef struct RowCumulants:
    # Input.
    Py_ssize_t n  # a multiple of LANES; the padding has counts of zero
    const double* eta
    const double* data  # the family's own columns, STRIDE apart

    # Output, for a row that adds -count b(eta) to the log-likelihood. Weights are logs, as they can underflow.
    double* log_counts
    double* log_weights  # log(count b'')
    double* third_ratios  # b''' / b''; it may share its memory with eta
    double* fourth_ratios  # b'''' / b''; NULL if they are not wanted

    double* scratch  # of the function's work_size


cdef class CumulantFunction:
    cdef readonly Py_ssize_t columns  # how many of the family's own it reads
    cdef readonly Py_ssize_t work_size
    cdef readonly bint is_bounded  # whether |b'''| and |b''''| are at most b'', and the suprema below are known
    cdef readonly double max_log_concavity  # the supremum of -(log b'')''
    cdef readonly double max_fourth  # the supremum of |b''''|, which may be infinite
    cdef readonly double max_sixth  # the same of the sixth derivative

    cdef void evaluate(self, RowCumulants* rows) noexcept nogil

    # Given the variance of each eta, writes count b''', and the most that count |b''''| averages to within REACH sds.
    cdef void correction_weights(self, RowCumulants* rows, const double* variances, double* thirds,
                                 double* fourths) noexcept nogil
