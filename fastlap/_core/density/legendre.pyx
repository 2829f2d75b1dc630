"""Legendre's polynomials at given places."""

from libc.math cimport sqrt

import numpy as np


def orthonormal_legendre(const double[:] u, Py_ssize_t size):
    """sqrt(2 j + 1) P_j(2 u - 1), with a row for each j from 1 to `size`."""
    cdef Py_ssize_t i, j, n = u.shape[0]
    result = np.empty((1 + size, n))
    cdef double[:, ::1] out = result
    cdef double rise, fall
    if n and size:
        with nogil:
            for i in range(n):
                out[0, i], out[1, i] = 1, sqrt(3.0) * (2 * u[i] - 1)
            for j in range(2, size + 1):
                rise, fall = sqrt((4.0 * j * j - 1) / 3) / j, sqrt((2.0 * j + 1) / (2 * j - 3)) * (j - 1) / j
                next_row(&out[1, 0], &out[j - 1, 0], &out[j - 2, 0], rise, fall, n, &out[j, 0])
    return result[1:]


cdef inline void next_row(const double* first, const double* last, const double* before, double rise, double fall,
                          Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = rise * first[i] * last[i] - fall * before[i]
