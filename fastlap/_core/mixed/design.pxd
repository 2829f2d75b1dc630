from fastlap._core.mixed.pattern cimport Pattern
from fastlap._core.regression.families cimport Family
from fastlap._core.rows.matrix cimport Matrix


cdef class Design:
    cdef readonly Pattern pattern
    cdef readonly Matrix dense
    cdef readonly Family family
    cdef readonly Py_ssize_t width, work_size
    cdef Py_ssize_t first_dense, rows_at, eta_at
    cdef const int[:, ::1] columns
    cdef const double[:, ::1] values

    # eta = offset + A x for one block of rows. It returns the family's columns of data for them.
    cdef const double* predict(self, Py_ssize_t block, const double* x, double* eta, double* work) noexcept nogil

    # out += A' w, for the block that predict() has last opened.
    cdef void add_sums(self, Py_ssize_t block, const double* w, double* out, double* work) noexcept nogil

    # The sum of the family's values. Unless `grad` is NULL, its gradient in x is added there, and that in the family's
    # parameters to `parameter_grad`, if that is not NULL either.
    cdef double log_likelihood(self, const double* x, const double* parameters, double* grad, double* parameter_grad,
                               double* work) noexcept nogil

    # Adds that sum to each of `count` totals, for as many rows of `xs` and of `parameters`, the latter `step` apart.
    # It is for a design with no sparse entries, where several points' linear predictors are one matrix product.
    cdef void add_log_likelihoods(self, const double* xs, const double* parameters, Py_ssize_t step, Py_ssize_t count,
                                  double* totals, double* work) noexcept nogil
