"""Evaluates cubic splines that share their knots."""

from fastlap._core.simd.simd cimport LANES, aligned_empty, padded, simd

import numpy as np

cdef enum:
    TILE = 64  # points whose values are found a point at a time, and then written a spline at a time


def cubic_splines(const double[::1] knots, heights, bends, const double[:] x):
    """Of shape (splines, points), from their heights and second derivatives at the knots. They continue as lines."""
    cdef Py_ssize_t i, k, tile, low, count, splines = heights.shape[1], last = knots.shape[0] - 1
    if not (last > 0 and splines and heights.shape == bends.shape == (last + 1, splines)):
        raise ValueError(f"These are not splines with {last + 1} knots.")
    cdef Py_ssize_t width = padded(splines), stride = padded(x.shape[0]) + LANES
    arrays, result = np.zeros((last + 1, 2, width)), np.empty((splines, stride))
    arrays[:, 0, :splines], arrays[:, 1, :splines] = heights, bends
    cdef double[:, :, ::1] table = arrays
    cdef double[:, ::1] out = result
    cdef double[::1] by_point = aligned_empty(TILE * width), no_shift = np.zeros(splines)
    cdef double gap, right, left, inside
    cdef Py_ssize_t[TILE] lows
    cdef double[TILE][4] weights
    cdef const double* rows[4]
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
                weights[k][0], weights[k][2] = left, right
                weights[k][1] = gap * gap / 6 * ((1 - inside) * (1 - inside) * (3 * left - 2 * (1 - inside)) - left)
                weights[k][3] = gap * gap / 6 * (inside * inside * (3 * right - 2 * inside) - right)
            count = min(<Py_ssize_t>TILE, x.shape[0] - tile * TILE)
            for k in range(count):
                for i in range(4):
                    rows[i] = &table[lows[k], 0, 0] + i * width
                simd.mix_rows(rows, weights[k], 4, width, &by_point[k * width])
            simd.transpose(<char*>&by_point[0], width * sizeof(double), sizeof(double), count, splines, &no_shift[0],
                           &out[0, tile * TILE], stride)
    return result[:, :x.shape[0]]
