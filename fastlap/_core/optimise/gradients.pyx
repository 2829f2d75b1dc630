"""A target's gradient at many points, without a call from Python for each."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN

from fastlap._core.simd.simd cimport aligned_empty
from fastlap._core.targets.target cimport FAILED, OK, Status, Target
from fastlap._core.util.clock cimport seconds, signals_due

import numpy as np


def gradients_at(Target target not None, rows):
    """A row for each point, which is NaN where the point is rejected."""
    cdef const double[:, ::1] points = np.ascontiguousarray(rows)
    if points.shape[1] != target.dim or target.order < 1:
        raise ValueError(f"This takes a target with a gradient, and points of its {target.dim} coordinates.")
    result = np.empty((points.shape[0], target.dim))
    cdef double[:, ::1] out = result
    cdef double[::1] work = aligned_empty(target.work_size)
    cdef double value, last_signal_check = seconds()
    cdef Status status
    cdef Py_ssize_t i
    with nogil:
        for i in range(points.shape[0]):
            status = target.evaluate(&points[i, 0], &value, &out[i, 0], NULL, &work[0])
            if status == FAILED:
                with gil:
                    target.raise_failure()
            if status != OK:
                out[i, :] = NAN
            if signals_due(&last_signal_check):
                with gil:
                    PyErr_CheckSignals()
    return result
