"""Users' functions as targets: called through Python, or at the address of their compiled code."""

from libc.math cimport isfinite
from libc.string cimport memcpy

from fastlap._core.targets.target cimport FAILED, OK, REJECTED, Status, Target

import numpy as np

# Writes the value or a derivative to `out`, and returns zero if it could not. It may overwrite v.
ctypedef int (*Function)(double* v, Py_ssize_t dim, double* out, const Py_ssize_t* arguments) noexcept nogil


cdef class Callback(Target):
    """Python functions for the value and its first derivatives, in that order. They run with the GIL."""

    cdef tuple functions
    cdef object error

    def __init__(self, Py_ssize_t dim, *functions):
        self.dim, self.order, self.functions = dim, len(functions) - 1, functions

    cdef bint call(self, int order, const double* v, double* out, double* work) noexcept nogil:
        with gil:
            try:
                self.call_python(order, v, out)
                return True
            except BaseException as error:
                self.error = error
                return False

    cdef int call_python(self, int order, const double* v, double* out) except -1:
        point = np.empty(self.dim)
        cdef double[::1] copy = point
        memcpy(&copy[0], v, self.dim * sizeof(double))
        result = self.functions[order](point)
        if result is None:  # NumPy would take it for NaN
            raise TypeError(f"Your function returned None at {point}. For a density of zero, return -np.inf.")
        result = np.asarray(result, dtype=np.float64).reshape((self.dim,) * order)
        cdef const double[::1] flat = result.ravel()
        memcpy(out, &flat[0], flat.shape[0] * sizeof(double))
        return 0

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        if not self.call(0, v, value, work):
            return FAILED
        if not isfinite(value[0]):
            return REJECTED
        if (grad and not self.call(1, v, grad, work)) or (hess and not self.call(2, v, hess, work)):
            return FAILED
        return OK

    cdef int raise_failure(self) except -1:
        raise self.error


cdef class Compiled(Callback):
    """The same functions at these addresses. Where one fails, its Python original runs, and raises the real error.

    They see the first `size` coordinates as v. The rest are hyperparameters, which they read as arguments: each row of
    `slots` has an entry of `arguments`, and the coordinate that it is to point to.
    """

    cdef Function[3] compiled
    cdef const Py_ssize_t[::1] arguments
    cdef const Py_ssize_t[:, ::1] slots
    cdef Py_ssize_t size
    cdef object owners  # of the code, and of the data that `arguments` points to

    def __init__(self, Py_ssize_t dim, functions, addresses, arguments, owners, Py_ssize_t size, slots):
        super().__init__(dim, *functions)
        self.arguments, self.owners, self.size, self.slots = arguments, owners, size, slots
        self.work_size = dim + len(arguments)
        for order in range(self.order + 1):
            self.compiled[order] = <Function><size_t>addresses[order]

    cdef bint call(self, int order, const double* v, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t k
        cdef Py_ssize_t* table = <Py_ssize_t*>(work + self.dim)
        memcpy(work, v, self.dim * sizeof(double))
        memcpy(table, &self.arguments[0], self.arguments.shape[0] * sizeof(Py_ssize_t))
        for k in range(self.slots.shape[0]):
            table[self.slots[k, 0]] = <Py_ssize_t>(work + self.slots[k, 1])
        return self.compiled[order](work, self.size, out, table) or Callback.call(self, order, v, out, work)


cdef class Remote(Callback):
    """A target that is computed elsewhere: evaluate(v, order) and values(points) answer as a target's own do."""

    def __init__(self, Py_ssize_t dim, int order, evaluate, values):
        self.dim, self.order, self.functions = dim, order, (evaluate, values)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        with gil:
            try:
                self.fetch(v, value, grad, hess)
            except BaseException as error:
                self.error = error
                return FAILED
        return OK if isfinite(value[0]) else REJECTED

    cdef int fetch(self, const double* v, double* value, double* grad, double* hess) except -1:
        cdef const double[::1] flat
        results = self.functions[0](np.array(<double[:self.dim]><double*>v), 2 if hess else 1 if grad else 0)
        for order, result in enumerate(results):
            flat = np.reshape(result, self.dim ** order)
            memcpy(hess if order == 2 else grad if order else value, &flat[0], flat.shape[0] * sizeof(double))
        return 0

    def values(self, rows):
        return self.functions[1](np.ascontiguousarray(rows))
