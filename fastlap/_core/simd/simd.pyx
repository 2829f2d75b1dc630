"""Chooses the vector kernels for this CPU, and offers the plainest of them on arrays."""

from libc.math cimport INFINITY

import os

import numpy as np


cdef extern from "simd.h":
    int supported_kernels(const Kernels** tables)

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #define SANITIZED 1
    #else
    #define SANITIZED 0
    #endif
    """
    const bint SANITIZED

ctypedef void (*Elementwise)(const double* x, Py_ssize_t n, double* out) noexcept nogil

cdef const Kernels* tables[MAX_PATHS]
cdef int table_count = supported_kernels(tables)


def available_paths():
    """The instruction sets that this CPU can run, fastest last."""
    return [tables[i].name.decode() for i in range(table_count)]


def active_path():
    """The instruction set in use."""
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
    if SANITIZED:  # the spare entries would hide an overrun by one vector
        return np.empty(max(size, 1))
    cdef double[::1] buffer = np.empty(size + LANES)
    cdef size_t past_line = (<size_t>&buffer[0] // sizeof(double)) % LANES
    return buffer[(LANES - past_line) % LANES:]


cdef double[::1] aligned_copy(array):
    """A flat copy in C order that starts on a cache line. It may have spare entries at its end."""
    cdef double[::1] copy = aligned_empty(array.size)
    np.asarray(copy)[:array.size].reshape(array.shape)[...] = array
    return copy


cdef elementwise(Elementwise function, array):
    result = np.empty(array.shape)
    cdef const double[::1] x = array.ravel()
    cdef double[::1] out = result.ravel()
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


def asinh(x):
    """asinh(x). Near zero its error is about 1e-16 in absolute terms, and not relative to x."""
    return elementwise(simd.asinh, x)


def log_hypot(x):
    """log sqrt(1 + x^2), without overflow. Near zero its error is about 1e-16 in absolute terms."""
    return elementwise(simd.log_hypot, x)


def sum_log_hypot(const double[::1] x, double centre, double scale):
    """The sum of log_hypot((x - centre) * scale)."""
    cdef double total = 0
    if x.shape[0]:
        with nogil:
            total = simd.sum_log_hypot(&x[0], x.shape[0], centre, scale)
    return total


def extremes(const double[::1] x):
    """The least and the greatest entry. Both are NaN if any entry is."""
    cdef double least = INFINITY, greatest = -INFINITY
    if x.shape[0]:
        with nogil:
            simd.extremes(&x[0], x.shape[0], &least, &greatest)
    return least, greatest


def are_counts(const double[::1] x):
    """Whether every entry is whole, finite and not negative."""
    return not x.shape[0] or simd.are_counts(&x[0], x.shape[0])


def normals(rng, Py_ssize_t size):
    """Standard normals, in a third of the time that `rng` would take."""
    result = rng.random(2 * padded((size + 1) // 2))
    cdef double[::1] out = result
    if size:
        with nogil:
            simd.normals(&out[0], out.shape[0])
    return result[:size]


def mirrored(const double[::1] centre, const double[:, ::1] offsets):
    """Antithetic pairs: column 2 i of the result is centre + offsets[:, i], and the next is centre - offsets[:, i]."""
    if centre.shape[0] != offsets.shape[0]:
        raise ValueError(f"There are {centre.shape[0]} centres for {offsets.shape[0]} rows.")
    result = np.empty((offsets.shape[0], 2 * offsets.shape[1]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i, j
    cdef double middle
    with nogil:
        for j in range(offsets.shape[0]):
            middle = centre[j]
            for i in range(offsets.shape[1]):
                out[j, 2 * i], out[j, 2 * i + 1] = middle + offsets[j, i], middle - offsets[j, i]
    return result
