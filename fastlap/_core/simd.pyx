"""Chooses the vector kernels for this CPU, and offers the plainest of them on arrays."""

import os

import numpy as np


cdef extern from "simd.h":
    int supported_kernels(const Kernels** tables)

ctypedef void (*Elementwise)(const double* x, Py_ssize_t n, double* out) noexcept nogil

cdef const Kernels* tables[MAX_PATHS]
cdef int table_count = supported_kernels(tables)


def available_paths():
    """The instruction sets that this CPU can run, fastest last."""
    return [tables[i].name.decode() for i in range(table_count)]


def active_path():
    return simd.name.decode()


def use_path(name):
    """Switch the whole process to one of `available_paths()`."""
    global simd
    paths = available_paths()
    if name not in paths:
        raise ValueError(f"The SIMD path {name!r} is not available on this CPU; set FASTLAP_SIMD to one of {paths}.")
    simd = tables[<int>paths.index(name)]


use_path(os.environ.get("FASTLAP_SIMD") or available_paths()[table_count - 1])


cdef double[::1] aligned_empty(Py_ssize_t size):
    """At least `size` doubles that start on a cache line, where vector loads are twice as fast."""
    cdef double[::1] buffer = np.empty(size + LANES)
    return buffer[(-<size_t>&buffer[0] // sizeof(double)) % LANES:]


cdef double[::1] aligned_copy(array):
    cdef double[::1] copy = aligned_empty(array.size)
    np.asarray(copy)[:array.size].reshape(array.shape)[...] = array
    return copy


cdef elementwise(Elementwise function, const double[::1] x):
    result = np.empty(x.shape[0])
    cdef double[::1] out = result
    if x.shape[0]:
        with nogil:
            function(&x[0], x.shape[0], &out[0])
    return result


def exp(x):
    return elementwise(simd.exp, x)


def log(x):
    return elementwise(simd.log, x)


def log1p(x):
    return elementwise(simd.log1p, x)


def gram(const double[:, ::1] rows, const double[::1] weights):
    """rows' diag(weights) rows, for a matrix that is not empty."""
    cdef Py_ssize_t n = rows.shape[0], p = rows.shape[1]
    result = np.empty((p, p))
    cdef double[:, ::1] out = result
    cdef double[::1] work = aligned_empty(gram_work_size(p))
    with nogil:
        simd.gram(&rows[0, 0], p, n, p, &weights[0], NULL, &out[0, 0], &work[0])
    return result
