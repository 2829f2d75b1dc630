# The contract between a family's log-likelihood and the passes over a regression's rows.

from fastlap._core.rows.matrix cimport STRIDE


cdef enum:
    ROW_ARRAYS = 8  # that a Rows needs: four outputs and four of scratch


# One block of rows: what a family reads, and where it writes.
ctypedef struct Rows:
    Py_ssize_t n  # a multiple of LANES; the padding has zeros for data, and must give zeros
    const double* eta
    const double* data  # the family's own columns, STRIDE apart
    double log_dispersion
    bint dispersion_derivatives

    # Each row's weighted log-likelihood, less its constant, and its first two derivatives in eta.
    double* value
    double* slope
    double* curvature
    # Only if dispersion_derivatives: d slope / d log_dispersion by row, and the sums of the value's two derivatives.
    double* cross
    double dispersion_slope, dispersion_curvature

    double* scratch  # four arrays, STRIDE apart


cdef inline void point_rows_at(Rows* rows, double* memory) noexcept nogil:
    """Put the outputs and the scratch in this memory, of ROW_ARRAYS * STRIDE doubles."""
    rows.value = memory
    rows.slope = memory + STRIDE
    rows.curvature = memory + 2 * STRIDE
    rows.cross = memory + 3 * STRIDE
    rows.scratch = memory + 4 * STRIDE


cdef class Family:
    cdef readonly Py_ssize_t columns  # how many columns of data it reads
    cdef readonly int dispersion_order  # the highest derivative in the dispersion

    # Fills in the outputs of the rows. It is the only method that a family must have.
    cdef void evaluate(self, Rows* rows) noexcept nogil

    # The sum of evaluate()'s values, which a family may have a shorter way to.
    cdef double total(self, Rows* rows) noexcept nogil

    # That sum, with the slopes and any dispersion derivatives filled in.
    cdef double total_with_slopes(self, Rows* rows) noexcept nogil

    # Adds the terms that depend on the dispersion and not on eta, and their two derivatives, to out[0..3).
    cdef void add_dispersion_terms(self, double log_dispersion, double* out) noexcept nogil
