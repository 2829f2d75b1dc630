"""B-splines at given places. The knots run `degree` past each end of [0, 1]."""

from fastlap._core.util.de_boor cimport nonzero_splines
from fastlap._core.util.search cimport last_at_or_below

import numpy as np

cdef enum:
    MAX_DEGREE = 7  # the passes over the data keep eight moments in a bin, which are exact up to this degree


cdef int require_fit(Py_ssize_t knots, int degree) except -1:
    if not 0 <= degree <= MAX_DEGREE or knots < 2 * degree + 2:
        raise ValueError(f"{knots} knots do not fit the degree {degree}.")


def pieces(const double[::1] knots, int degree, const double[:] u, const double[:] inside):
    """For each u, the index of the first spline that is not zero there, and the values of degree + 1 from that one.

    The knot interval is the one that holds the matching entry of `inside`, which settles it for a u on a knot.
    """
    require_fit(knots.shape[0], degree)
    if inside.shape[0] != u.shape[0]:
        raise ValueError(f"There are {inside.shape[0]} intervals for {u.shape[0]} places.")
    result = np.empty(u.shape[0], np.intp), np.empty((u.shape[0], degree + 1))
    cdef Py_ssize_t[::1] firsts = result[0]
    cdef double[:, ::1] values = result[1]
    cdef Py_ssize_t i
    with nogil:
        for i in range(u.shape[0]):
            firsts[i] = last_at_or_below(inside[i], &knots[degree], knots.shape[0] - 2 * degree - 1)
            nonzero_splines(u[i], &knots[degree + firsts[i]], degree, &values[i, 0])
    return result


def series(const double[::1] knots, int degree, const double[:] u, const double[:, ::1] coefficients):
    """The sum of the splines times each column of coefficients, with a row for each u."""
    require_fit(knots.shape[0], degree)
    cdef Py_ssize_t i, d, k, first, count = coefficients.shape[1], intervals = knots.shape[0] - 2 * degree - 1
    if coefficients.shape[0] != intervals + degree:
        raise ValueError(f"There are {coefficients.shape[0]} coefficients for {intervals + degree} splines.")
    result = np.zeros((u.shape[0], count))
    cdef double[:, ::1] out = result
    cdef double[MAX_DEGREE + 1] values
    with nogil:
        for i in range(u.shape[0]):
            first = last_at_or_below(u[i], &knots[degree], intervals)
            if degree == 3:  # the default gets loops of a known length
                nonzero_splines(u[i], &knots[3 + first], 3, values)
            else:
                nonzero_splines(u[i], &knots[degree + first], degree, values)
            for d in range(degree + 1):
                for k in range(count):
                    out[i, k] += values[d] * coefficients[first + d, k]
    return result
