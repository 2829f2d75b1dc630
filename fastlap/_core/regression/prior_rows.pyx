"""A t prior on one coefficient, as a row like those of the data, so that the same checks serve both."""

from fastlap._core.regression.families cimport Family, Rows
from fastlap._core.simd.simd cimport simd


cdef class StudentRows(Family):
    """-c log(1 + eta^2), where eta is the coefficient's score over the root of the df. The column is c."""

    def __init__(self):
        self.columns = 1

    cdef void evaluate(self, Rows* rows) noexcept nogil:
        cdef double* squares = rows.scratch
        cdef double pull
        cdef Py_ssize_t i
        for i in range(rows.n):
            squares[i] = rows.eta[i] * rows.eta[i]
        simd.log1p(squares, rows.n, rows.value)
        for i in range(rows.n):
            pull = 2 * rows.data[i] / (1 + squares[i])
            rows.value[i] *= -rows.data[i]
            rows.slope[i] = -pull * rows.eta[i]
            rows.curvature[i] = pull * (squares[i] - 1) / (1 + squares[i])
