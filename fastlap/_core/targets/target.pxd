# The contract between models and algorithms. An algorithm cimports this file and never a model.

cdef enum Status:
    FAILED = 0    # stop the run; raise_failure() says why. Zero, as a foreign callback that dies returns zero
    OK = 1
    REJECTED = 2  # the density is zero or undefined here; the outputs mean nothing


cdef class Target:
    # A function on all of R^dim: for a model, its log density up to a constant.
    #
    # Threads share a target, so evaluate() only reads it. Whatever it writes goes to its outputs
    # or to `work`: work_size doubles that the caller owns, start on a cache line, and keep
    # nothing from call to call.
    cdef readonly Py_ssize_t dim
    cdef readonly Py_ssize_t work_size
    cdef readonly int order  # the highest derivative on offer: 0, 1 or 2

    # Overwrites value, grad[dim] and the full symmetric hess[dim * dim]. Pass NULL for a derivative
    # that is not wanted; hess needs grad. OK promises a finite value.
    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil

    # Raises the exception behind FAILED.
    cdef int raise_failure(self) except -1


cdef class Prior:
    # A term that is added to a target's outputs, under the same rules.
    cdef readonly Py_ssize_t dim
    cdef readonly Py_ssize_t work_size

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil
