# The contract between a family's log-likelihood and the passes over a regression's rows.

from fastlap._core.rows.matrix cimport STRIDE


cdef enum:
    # A Rows needs so many: three outputs, eight of scratch and one `cross`. Each further `cross` needs one more.
    ROW_ARRAYS = 12


# One block of rows: what a family reads, and where it writes.
ctypedef struct Rows:
    Py_ssize_t n  # a multiple of LANES; the padding has zeros for data, and must give zeros
    const double* eta
    const double* data  # the family's own columns, STRIDE apart
    const double* parameters  # the family's own, on the unconstrained scale, with any log dispersion last
    int parameter_order  # the highest derivative in them that is wanted

    # Each row's weighted log-likelihood, less its constant, and its first two derivatives in eta.
    double* value
    double* slope
    double* curvature
    # From parameter_order 1: the gradient of the values' sum in the parameters, which a family adds to.
    double* parameter_slopes
    # At order 2: the lower triangle of that sum's square Hessian, which it adds to as well, and d slope / d parameter
    # by row, in an array for each parameter, STRIDE apart. At order 1 they may be written, and are not read.
    double* parameter_curvatures
    double* cross

    double* scratch  # eight arrays, STRIDE apart


cdef inline void point_rows_at(Rows* rows, double* memory) noexcept nogil:
    """Put the outputs and the scratch in this memory, of ROW_ARRAYS * STRIDE doubles. Sets parameter_order to 0."""
    rows.value = memory
    rows.slope = memory + STRIDE
    rows.curvature = memory + 2 * STRIDE
    rows.scratch = memory + 3 * STRIDE
    rows.cross = memory + (ROW_ARRAYS - 1) * STRIDE
    rows.parameter_order = 0


cdef class Family:
    cdef readonly Py_ssize_t columns  # how many columns of data it reads
    cdef readonly Py_ssize_t parameter_count
    cdef readonly int parameter_order  # the highest derivative in them that it can give

    # Fills in the outputs of the rows. It is the only method that a family must have.
    cdef void evaluate(self, Rows* rows) noexcept nogil

    # The sum of evaluate()'s values, which a family may have a shorter way to.
    cdef double total(self, Rows* rows) noexcept nogil

    # That sum, with the slopes and any derivatives in the parameters filled in.
    cdef double total_with_slopes(self, Rows* rows) noexcept nogil

    # Adds any terms in the dispersion alone that evaluate() leaves out, and their two derivatives, to out[0..3).
    cdef void add_dispersion_terms(self, double log_dispersion, double* out) noexcept nogil
