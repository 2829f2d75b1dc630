"""A function for SciPy to minimise, as a target to maximise."""

cimport numpy as cnp
from libc.math cimport NAN, isfinite
from libc.string cimport memcmp, memcpy

from fastlap._core.targets.target cimport FAILED, OK, REJECTED, Status, Target

import numpy as np

cnp.import_array()


cdef class Objective(Target):
    """`scale` times a Python function and its first derivatives, each called as function(x, *args).

    It counts their `calls`. It keeps the latest value and gradient, so that a search may ask for one derivative after
    another at no loss, and so it serves one thread only. It begins with the function's `value` at `start`.
    """

    cdef readonly double scale
    cdef readonly list calls
    cdef list functions
    cdef tuple args
    cdef cnp.ndarray memory
    cdef double* point
    cdef double* gradient
    cdef double value
    cdef int known  # how many of the value and the gradient are known at that point
    cdef object error  # the last exception, for raise_failure()

    def __init__(self, list functions not None, args, double scale, const double[::1] start, double value):
        self.dim, self.order = start.shape[0], len(functions) - 1
        self.functions, self.args, self.scale, self.calls = functions, tuple(args), scale, [0, 0, 0]
        self.memory = np.concatenate([start, start])
        self.point = <double*>cnp.PyArray_DATA(self.memory)
        self.gradient = self.point + self.dim
        self.value, self.known = scale * value, 1

    cdef int call(self, int order, double* out) except -1:
        """Write the scaled derivative of this order at the present point."""
        cdef cnp.npy_intp i, dim = self.dim, size = 1 if order == 0 else dim if order == 1 else dim * dim
        cdef cnp.ndarray x = cnp.PyArray_EMPTY(1, &dim, cnp.NPY_DOUBLE, 0)
        memcpy(cnp.PyArray_DATA(x), self.point, dim * sizeof(double))
        self.calls[order] += 1
        result = self.functions[order](x, *self.args)
        if order == 2 and not cnp.PyArray_Check(result) and np.ndim(result) == 2:
            result = result @ np.eye(dim)  # a sparse matrix or a LinearOperator
        cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(
            result, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
        )
        if cnp.PyArray_SIZE(array) != size:
            name = ("fun", "jac", "hess")[order]
            raise ValueError(f"{name} must return shape {(dim,) * order}, not {np.shape(array)}.")
        cdef const double* entries = <const double*>cnp.PyArray_DATA(array)
        for i in range(size):
            out[i] = self.scale * entries[i]
        return 0

    cdef int is_finite_at(self, const double* v, double* grad, double* hess) except -1:
        """Whether the value is finite. If so, fill in the derivatives that are asked for."""
        if memcmp(v, self.point, self.dim * sizeof(double)):
            memcpy(self.point, v, self.dim * sizeof(double))
            self.known = 0
        if not self.known:
            self.call(0, &self.value)
            self.known = 1
        if not isfinite(self.value):
            return False
        if grad and self.known < 2:
            self.call(1, self.gradient)
            self.known = 2
        if grad:
            memcpy(grad, self.gradient, self.dim * sizeof(double))
        if hess:
            self.call(2, hess)
        return True

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Status status = FAILED
        with gil:
            try:
                status = OK if self.is_finite_at(v, grad, hess) else REJECTED
            except BaseException as error:
                self.error = error
        value[0] = NAN if status == FAILED else self.value
        return status

    cdef int raise_failure(self) except -1:
        raise self.error
