from fastlap._core.mixed.pattern cimport Pattern

# A term's effects are independent across its `levels`. Those of level k start at coordinate first + k step.
ctypedef struct Term:
    Py_ssize_t first, levels, step, width
    Py_ssize_t block  # where its width x width matrix lies among those of all the terms
    Py_ssize_t parameter  # where its parameters start


# Below, each of `roots`, `precisions` and `slopes` has a matrix for each term, and `size` entries in all.
cdef class Covariances:
    cdef readonly Py_ssize_t dim, size
    cdef Py_ssize_t count
    cdef const Term* terms
    cdef const Py_ssize_t[:, ::1] table

    # Fills the covariances' lower roots and their inverses, and returns half the log determinant of the precision P of
    # all the effects. `work` has `size` entries.
    cdef double fill(self, const double* parameters, double* roots, double* precisions, double* work) noexcept nogil

    # matrix += scale P
    cdef void add_precision(self, Pattern pattern, const double* precisions, double scale,
                            double* matrix) noexcept nogil

    # slopes += the sum over the levels of a matrix's blocks, or of scale (x y' + y x') / 2
    cdef void add_blocks(self, Pattern pattern, const double* matrix, double* slopes) noexcept nogil
    cdef void add_products(self, double scale, const double* x, const double* y, double* slopes) noexcept nogil

    # out += scale P x
    cdef void add_times(self, const double* precisions, double scale, const double* x, double* out) noexcept nogil

    # The gradient in the parameters of a function with these `slopes` in the precisions, plus `weight` times what
    # fill() returns. It destroys the slopes.
    cdef void gradient(self, const double* parameters, const double* roots, const double* precisions, double* slopes,
                       double weight, double* out, double* work) noexcept nogil
