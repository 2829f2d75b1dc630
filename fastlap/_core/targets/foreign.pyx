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
    cdef object error  # the last exception, for raise_failure()

    def __init__(self, Py_ssize_t dim, *functions):
        self.dim = dim
        self.order = len(functions) - 1
        self.functions = functions

    cdef bint call(self, int order, const double* v, double* out, double* work) noexcept nogil:
        """Write the derivative of this order to `out`. False if the function raised; its error is then kept."""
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
        if grad and not self.call(1, v, grad, work):
            return FAILED
        if hess and not self.call(2, v, hess, work):
            return FAILED
        return OK

    cdef int raise_failure(self) except -1:
        raise self.error


cdef class Compiled(Callback):
    """Compiled functions at these addresses. Where one fails, its Python original runs, and raises the real error.

    `arguments` is the table of addresses, shapes and strides that custom/bridge.py makes of the user's args. The
    functions see the first `size` coordinates as v. The rest are hyperparameters, which they read as arguments: each
    row of `slots` has an entry of `arguments`, and the coordinate that it is to point to.
    """

    cdef Function[3] compiled
    cdef const Py_ssize_t[::1] arguments
    cdef const Py_ssize_t[:, ::1] slots
    cdef Py_ssize_t size
    cdef object owners  # of the code, and of the data that `arguments` points to

    def __init__(self, Py_ssize_t dim, functions, addresses, arguments, owners, Py_ssize_t size, slots):
        super().__init__(dim, *functions)
        self.arguments = arguments
        self.owners = owners
        self.size = size
        self.slots = slots
        self.work_size = dim + len(arguments)
        for order in range(self.order + 1):
            self.compiled[order] = <Function><size_t>addresses[order]

    cdef bint call(self, int order, const double* v, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t k
        cdef Py_ssize_t* table = <Py_ssize_t*>(work + self.dim)
        # Each thread has its own copy of v, which the function may overwrite, and of the table that points into it.
        memcpy(work, v, self.dim * sizeof(double))
        memcpy(table, &self.arguments[0], self.arguments.shape[0] * sizeof(Py_ssize_t))
        for k in range(self.slots.shape[0]):
            table[self.slots[k, 0]] = <Py_ssize_t>(work + self.slots[k, 1])
        if self.compiled[order](work, self.size, out, table):
            return True
        return Callback.call(self, order, v, out, work)


cdef class Remote(Callback):
    """A target that is computed elsewhere, such as on Dask's workers, with one round trip for all its derivatives.

    `evaluate(v, order)` answers as a call of a target does, and `values(rows)` as its method of that name.
    """

    def __init__(self, Py_ssize_t dim, int order, evaluate, values):
        self.dim, self.order = dim, order
        self.functions = evaluate, values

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
        cdef double* outputs[3]
        outputs[:] = [value, grad, hess]
        cdef int order, wanted = (grad != NULL) + (hess != NULL)
        results = self.functions[0](np.array(<double[:self.dim]><double*>v), wanted)
        for order in range(wanted + 1):
            flat = np.reshape(results[order], self.dim ** <object>order)
            memcpy(outputs[order], &flat[0], flat.shape[0] * sizeof(double))
        return 0

    def values(self, rows):
        return self.functions[1](np.ascontiguousarray(rows))
