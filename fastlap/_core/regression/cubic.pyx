"""Evaluates cubic splines that share their knots."""

import numpy as np

cdef enum:
    TILE = 128  # points that are placed before any spline is written, so that each is written in a run


def cubic_splines(const double[::1] knots, const double[:, ::1] heights, const double[:, ::1] bends,
                  const double[:] x):
    """Of shape (splines, points), from their heights and second derivatives at the knots. They continue as lines."""
    cdef Py_ssize_t i, j, k, tile, low, count, splines = heights.shape[1], last = knots.shape[0] - 1
    if not (last > 0 and heights.shape[0] == bends.shape[0] == last + 1 and bends.shape[1] == splines):
        raise ValueError(f"These are not splines with {last + 1} knots.")
    result = np.empty((splines, x.shape[0]))
    cdef double[:, ::1] out = result
    cdef double gap, right, left, inside
    cdef Py_ssize_t[TILE] lows
    cdef double[TILE][4] weights
    with nogil:
        for tile in range((x.shape[0] + TILE - 1) // TILE):
            for k in range(min(<Py_ssize_t>TILE, x.shape[0] - tile * TILE)):
                i, low, count = tile * TILE + k, 0, last
                while count > 1:
                    low += (knots[low + count // 2] <= x[i]) * (count // 2)
                    count -= count // 2
                gap = knots[low + 1] - knots[low]
                right = (x[i] - knots[low]) / gap
                left, inside, lows[k] = 1 - right, min(max(right, 0), 1), low
                # A bend weighs gap^2 (t^3 - t) / 6 at the share t of the way to it, and follows its tangent beyond.
                weights[k][0], weights[k][1] = left, right
                weights[k][2] = gap * gap / 6 * ((1 - inside) * (1 - inside) * (3 * left - 2 * (1 - inside)) - left)
                weights[k][3] = gap * gap / 6 * (inside * inside * (3 * right - 2 * inside) - right)
            for j in range(splines):
                for k in range(min(<Py_ssize_t>TILE, x.shape[0] - tile * TILE)):
                    low = lows[k]
                    out[j, tile * TILE + k] = (weights[k][0] * heights[low, j] + weights[k][1] * heights[low + 1, j]
                                               + (weights[k][2] * bends[low, j] + weights[k][3] * bends[low + 1, j]))
    return result
