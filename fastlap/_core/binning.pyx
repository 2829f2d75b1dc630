"""Single passes over a chunk of data. Each adds to its output, so chunks merge by calling it again."""

import numpy as np


cdef const double* pointer_to(const double[::1] weights):
    if weights is None:
        return NULL
    return &weights[0]


cdef inline void add_powers(const double* u, const double* weights, Py_ssize_t n, double* moments, Py_ssize_t bins,
                            int count) noexcept nogil:
    cdef Py_ssize_t i, index
    cdef double position, t, square, even, odd
    cdef int power
    for i in range(n):
        position = u[i] * bins
        index = min(max(<Py_ssize_t>position, 0), bins - 1)
        t = 2 * (position - index) - 1
        square = t * t
        even = weights[i] if weights else 1
        odd = even * t
        for power in range(0, count, 2):
            moments[index * count + power] += even
            moments[index * count + power + 1] += odd
            even *= square
            odd *= square


def add_moments(const double[::1] u, const double[::1] weights, double[:, ::1] moments):
    """moments[b, k] += sum of weight t^k over the u in bin b of [0, 1], where t runs from -1 to 1 across a bin.

    There are 4 or 8 moments. `weights` may be None.
    """
    cdef const double* w = pointer_to(weights)
    if moments.shape[1] not in (4, 8):
        raise ValueError(f"moments needs 4 or 8 columns, not {moments.shape[1]}.")
    with nogil:
        if moments.shape[1] == 4:
            add_powers(&u[0], w, u.shape[0], &moments[0, 0], moments.shape[0], 4)
        else:
            add_powers(&u[0], w, u.shape[0], &moments[0, 0], moments.shape[0], 8)


cdef struct Extent:
    double count, least, greatest, at_least, at_greatest


cdef inline Py_ssize_t window_of(double value, const double* lows, Py_ssize_t count) noexcept nogil:
    """The last window that starts at or below the value, or else the first."""
    cdef Py_ssize_t half, first = 0
    while count > 1:
        half = count >> 1
        first += half if lows[first + half] <= value else 0
        count -= half
    return first


def add_extents(const double[::1] x, const double[::1] weights, const double[::1] lows, const double[::1] highs,
                double[:, :, ::1] table):
    """Cut each of the ascending windows [lows[k], highs[k]] into equal bins, and skip the x that are in none.

    table[k, b] keeps a bin's weight, its least and greatest x, and the weights of those two values.
    """
    cdef const double* w = pointer_to(weights)
    cdef Py_ssize_t i, k, windows = table.shape[0], bins = table.shape[1]
    cdef const double[::1] scales = bins / np.subtract(highs, lows)
    cdef double value, weight
    cdef Extent* entry
    if table.shape[2] != 5 or scales.shape[0] != windows:
        raise ValueError(f"table needs the shape ({scales.shape[0]}, bins, 5).")
    with nogil:
        for i in range(x.shape[0]):
            value, weight = x[i], w[i] if w else 1
            k = window_of(value, &lows[0], windows)
            if not lows[k] <= value <= highs[k]:
                continue
            entry = <Extent*>&table[k, min(max(<Py_ssize_t>((value - lows[k]) * scales[k]), 0), bins - 1), 0]
            entry.count += weight
            if value <= entry.least:
                entry.at_least = weight + (entry.at_least if value == entry.least else 0)
                entry.least = value
            if value >= entry.greatest:
                entry.at_greatest = weight + (entry.at_greatest if value == entry.greatest else 0)
                entry.greatest = value
