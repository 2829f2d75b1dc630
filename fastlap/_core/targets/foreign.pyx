"""Users' functions as targets: called through Python, or at the address of their compiled code."""

from libc.math cimport NAN, isfinite
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport padded
from fastlap._core.targets.target cimport FAILED, OK, REJECTED, Status, Target

import numpy as np

cdef extern from "<stdbool.h>":
    ctypedef bint bool

# Writes the value or a derivative to `out`, and returns zero if it could not. It may overwrite v.
ctypedef int (*Function)(double* v, Py_ssize_t dim, double* out, const Py_ssize_t* arguments) noexcept nogil


cdef class Callback(Target):
    """Python functions for the value and its first derivatives, in that order. They run with the GIL.

    With `together`, the first function returns the value followed by the gradient, and the second is never called.

    An exception stops the run, unless there is an `on_exception(error, point, order)`. If that returns, the point is
    rejected and the run goes on.
    """

    cdef tuple functions
    cdef bint together
    cdef object on_exception
    cdef object error  # the last exception, for raise_failure()

    def __init__(self, Py_ssize_t dim, *functions, bint together=False, on_exception=None):
        self.dim = dim
        self.order = len(functions) - 1
        self.functions = functions
        self.together = together
        self.on_exception = on_exception
        self.work_size = padded(1 + dim) if together else 0

    cdef Py_ssize_t result_size(self, int order) noexcept nogil:
        if order == 0:
            return 1 + self.dim if self.together else 1
        return self.dim if order == 1 else self.dim * self.dim

    cdef Status call(self, int order, const double* v, double* out, double* work) noexcept nogil:
        """Write the result of the function of this order to `out`."""
        with gil:
            try:
                return OK if self.call_python(order, v, out) else REJECTED
            except BaseException as error:
                self.error = error
                return FAILED

    cdef int call_python(self, int order, const double* v, double* out) except -1:
        """False if the function raised, and `on_exception` let that pass."""
        cdef const double[::1] flat
        try:
            result = self.functions[order](self.copy_of(v))
            if result is None:  # NumPy would take it for NaN
                raise TypeError(f"Your function returned None at {self.copy_of(v)}. For a density of zero, return "
                                "-np.inf.")
            flat = np.asarray(result, dtype=np.float64).reshape(self.result_size(order)).ravel()
        except Exception as error:
            if self.on_exception is None:
                raise
            self.on_exception(error, self.copy_of(v), order)
            out[0] = NAN
            return False
        memcpy(out, &flat[0], flat.shape[0] * sizeof(double))
        return True

    cdef object copy_of(self, const double* v):
        point = np.empty(self.dim)
        cdef double[::1] copy = point
        memcpy(&copy[0], v, self.dim * sizeof(double))
        return point

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef double* first_result = work if self.together else value
        cdef double* rest = work + padded(1 + self.dim) if self.together else work
        cdef Status status = self.call(0, v, first_result, rest)
        value[0] = first_result[0]
        if status != OK:
            return status
        if not isfinite(value[0]):
            return REJECTED
        if grad and self.together:
            memcpy(grad, first_result + 1, self.dim * sizeof(double))
        elif grad:
            status = self.call(1, v, grad, rest)
        if hess and status == OK:
            status = self.call(2, v, hess, rest)
        if status != OK:
            value[0] = NAN
        return status

    cdef int raise_failure(self) except -1:
        raise self.error


cdef class Compiled(Callback):
    """Compiled functions at these addresses. Where one fails, its Python original runs, and raises the real error.

    `arguments` is the table of addresses, shapes and strides that custom/bridge.py makes of the user's args. The
    functions see the first `size` coordinates as v. The rest are hyperparameters, which they read as arguments: each
    row of `slots` has an entry of `arguments`, and the coordinate that it is to point to. Their entries of the gradient
    are zero.
    """

    cdef Function[3] compiled
    cdef const Py_ssize_t[::1] arguments
    cdef const Py_ssize_t[:, ::1] slots
    cdef Py_ssize_t size
    cdef object owners  # of the code, and of the data that `arguments` points to

    def __init__(self, Py_ssize_t dim, functions, addresses, arguments, owners, Py_ssize_t size, slots, *,
                 bint together=False, on_exception=None):
        super().__init__(dim, *functions, together=together, on_exception=on_exception)
        self.arguments = arguments
        self.owners = owners
        self.size = size
        self.slots = slots
        self.work_size += dim + len(arguments)
        for order in range(self.order + 1):
            self.compiled[order] = <Function><size_t>addresses[order]

    cdef Status call(self, int order, const double* v, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t k
        cdef Py_ssize_t* table = <Py_ssize_t*>(work + self.dim)
        # Each thread has its own copy of v, which the function may overwrite, and of the table that points into it.
        memcpy(work, v, self.dim * sizeof(double))
        memcpy(table, &self.arguments[0], self.arguments.shape[0] * sizeof(Py_ssize_t))
        for k in range(self.slots.shape[0]):
            table[self.slots[k, 0]] = <Py_ssize_t>(work + self.slots[k, 1])
        if self.size < self.dim:
            memset(out, 0, self.result_size(order) * sizeof(double))
        if self.compiled[order](work, self.size, out, table):
            return OK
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


# BridgeStan's functions, whose flags after the model are true for a density and false for the parameters. Each returns
# zero if it succeeds.
ctypedef int (*BridgedValue)(void* model, bool propto, bool jacobian, const double* v, double* value,
                             char** error) noexcept nogil
ctypedef int (*BridgedGradient)(void* model, bool propto, bool jacobian, const double* v, double* value, double* grad,
                                char** error) noexcept nogil
ctypedef int (*BridgedConstrain)(void* model, bool transformed, bool generated, const double* v, double* out, void* rng,
                                 char** error) noexcept nogil


cdef class Bridged(Target):
    """Functions with BridgeStan's signatures at these addresses.

    A failure is a density of zero. With `holds_gil`, no two calls overlap. `owner` keeps the code and the model alive.
    """

    cdef BridgedValue value
    cdef BridgedGradient gradient
    cdef void* model
    cdef object owner
    cdef bint holds_gil
    cdef const double[::1] lows, highs

    def __init__(self, Py_ssize_t dim, size_t value, size_t gradient, size_t model, owner, bint holds_gil):
        self.dim, self.order = dim, 1
        self.lows, self.highs = np.full(dim, -np.inf), np.full(dim, np.inf)
        self.value, self.gradient, self.model = <BridgedValue>value, <BridgedGradient>gradient, <void*>model
        self.owner, self.holds_gil = owner, holds_gil

    def confine(self, lows, highs):
        """Take the density for zero outside this box, without a call. It must come before any thread has the target."""
        self.lows, self.highs = np.broadcast_to([lows, highs], (2, self.dim)).copy()

    cdef inline int call(self, const double* v, double* value, double* grad) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.dim):
            if not self.lows[i] <= v[i] <= self.highs[i]:
                return 1
        if grad:
            return self.gradient(self.model, True, True, v, value, grad, NULL)
        return self.value(self.model, True, True, v, value, NULL)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef int failure
        if self.holds_gil:
            with gil:
                failure = self.call(v, value, grad)
        else:
            failure = self.call(v, value, grad)
        if failure:
            value[0] = NAN
        return OK if isfinite(value[0]) else REJECTED


def constrained_by_stan(size_t address, size_t model, const double[:, ::1] points, Py_ssize_t size):
    """A row of so many parameters for each point, by the `bs_param_constrain` at this address. A failure gives NaNs."""
    result = np.empty((points.shape[0], size))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i
    for i in range(points.shape[0]):
        if (<BridgedConstrain>address)(<void*>model, False, False, &points[i, 0], &out[i, 0], NULL, NULL):
            out[i, :] = NAN
    return result
