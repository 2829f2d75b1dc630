"""A function of scipy.special on single numbers, without the GIL.

It calls the ufunc's own loop for doubles. The symbols of `cython_special` change between SciPy's releases whenever a
function gains a type, and a module that was built against one release then fails to load with another.
"""

cimport numpy as cnp

import inspect

import scipy.special

cnp.import_array()
cnp.import_umath()


cdef class SpecialUfunc:
    def __init__(self, str name):
        cdef cnp.ufunc ufunc = inspect.unwrap(getattr(scipy.special, name))  # SCIPY_ARRAY_API puts wrappers around them
        if ufunc.nin > 3:
            raise ValueError(f"scipy.special.{name} takes more than three arguments.")
        cdef int index = (<object>ufunc).types.index("d" * ufunc.nin + "->d")
        self.ufunc, self.arity = ufunc, ufunc.nin
        self.loop, self.data = <Loop><void*>ufunc.functions[index], (ufunc.data[index] if ufunc.data else NULL)

    cdef double of(self, double a, double b=0, double c=0) noexcept nogil:
        cdef double[4] numbers = [a, b, c, 0]  # the output follows the inputs
        cdef char* pointers[4]
        cdef Py_ssize_t[4] steps = [0, 0, 0, 0]
        cdef Py_ssize_t count = 1
        for k in range(4):
            pointers[k] = <char*>&numbers[k]
        self.loop(pointers, &count, steps, self.data)
        return numbers[self.arity]
