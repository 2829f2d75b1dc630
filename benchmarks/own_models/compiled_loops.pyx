"""Gradients at many points with no Python between them. Each function returns the log density at each point."""

from libc.math cimport INFINITY

from fastlap._core.targets.target cimport FAILED, OK, Status, Target

import numpy as np

# stanli_grad, of stanli's C interface. It returns zero on success.
ctypedef int (*StanliGradient)(void* model, const double* point, double* value, double* gradient) noexcept nogil

cdef enum:
    CACHE_LINE = 64


def of_target(Target target not None, const double[:, ::1] points):
    values, space = np.empty(points.shape[0]), np.empty(target.work_size + CACHE_LINE)
    cdef double[::1] out = values, gradient = np.empty(target.dim)
    cdef double[::1] work = space[-space.ctypes.data % CACHE_LINE // space.itemsize:]
    cdef Py_ssize_t i
    cdef Status status = OK
    with nogil:
        for i in range(points.shape[0]):
            status = target.evaluate(&points[i, 0], &out[i], &gradient[0], NULL, &work[0])
            if status == FAILED:
                break
            if status != OK:
                out[i] = -INFINITY
    if status == FAILED:
        target.raise_failure()
    return values


def of_function(size_t function, size_t model, const double[:, ::1] points):
    values = np.empty(points.shape[0])
    cdef double[::1] out = values, gradient = np.empty(points.shape[1])
    cdef Py_ssize_t i
    with nogil:
        for i in range(points.shape[0]):
            if (<StanliGradient>function)(<void*>model, &points[i, 0], &out[i], &gradient[0]) != 0:
                out[i] = -INFINITY
    return values
