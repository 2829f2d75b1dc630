"""Single passes over a chunk of data. Each adds to its output, so chunks merge by calling it again."""

from libc.string cimport memset

from fastlap._core.util.search cimport last_at_or_below
from fastlap._core.simd.simd cimport Map, aligned_empty, simd

import numpy as np

cdef enum:
    BATCH = 256
    CELLS = 4096


cdef struct Extent:
    double count, least, greatest, at_least, at_greatest


cdef const double* pointer_to(const double[::1] weights):
    if weights is None or not weights.shape[0]:
        return NULL
    return &weights[0]


def add_moments(const double[::1] x, const double[::1] weights, to_unit, double[:, ::1] moments):
    """moments[b, k] += sum of weight t^k over the x that the SimpleMap `to_unit` takes to bin b of [0, 1], where t runs
    from -1 to 1 across a bin.

    There are 4 or 8 moments. `weights` may be None.
    """
    cdef const double* w = pointer_to(weights)
    cdef Map mapping = to_unit._asdict()
    if moments.shape[1] not in (4, 8):
        raise ValueError(f"moments needs 4 or 8 columns, not {moments.shape[1]}.")
    if not x.shape[0]:
        return
    with nogil:
        simd.add_powers(&x[0], w, x.shape[0], mapping, moments.shape[0], moments.shape[1], &moments[0, 0])


def empty_moments(Py_ssize_t bins, Py_ssize_t count):
    """With no row across two cache lines."""
    moments = np.asarray(aligned_empty(bins * count))[:bins * count].reshape(bins, count)
    moments.fill(0)
    return moments


def add_extents(const double[::1] x, const double[::1] weights, const double[::1] lows, const double[::1] highs,
                bint within_first, double[:, :, ::1] table):
    """Cut each of the ascending windows [lows[k], highs[k]] into equal bins, and skip the x that are in none, unless
    all are known to be `within_first`.

    table[k, b] keeps a bin's weight, its least and greatest x, and the weights of those two values.
    """
    cdef const double* w = pointer_to(weights)
    cdef Py_ssize_t i, k, batch, first, count, kept, windows = table.shape[0], bins = table.shape[1]
    cdef const double[::1] scales = bins / np.subtract(highs, lows)
    if table.shape[2] != 5 or scales.shape[0] != windows:
        raise ValueError(f"table needs the shape ({scales.shape[0]}, bins, 5).")
    cdef double[BATCH] values, counts
    cdef int[BATCH] places, near
    # For each of many equal cells, the windows that reach it, which spares most values a search.
    cdef int[CELLS] firsts, reaching
    cdef int cell
    cdef double value, cell_scale = CELLS / (highs[windows - 1] - lows[0])
    with nogil:
        memset(reaching, 0, sizeof(reaching))
        for k in range(windows - 1, -1, -1):
            values[0], values[1] = lows[k], highs[k]
            simd.find_bins(values, 2, lows[0], cell_scale, CELLS, places)
            for i in range(places[0], places[1] + 1):
                firsts[i], reaching[i] = k, reaching[i] + 1

        for batch in range((x.shape[0] + BATCH - 1) // BATCH):
            first = batch * BATCH
            count, kept = min(<Py_ssize_t>BATCH, x.shape[0] - first), 0
            if within_first:
                simd.find_bins(&x[first], count, lows[0], scales[0], bins, places)
                simd.add_extents(&x[first], w + first if w else NULL, places, count, &table[0, 0, 0])
                continue
            simd.find_bins(&x[first], count, lows[0], cell_scale, CELLS, places)
            for i in range(count):
                near[kept] = i
                kept += reaching[places[i]] > 0
            count, kept = kept, 0
            for i in range(count):
                value, cell = x[first + near[i]], places[near[i]]
                k = firsts[cell] + last_at_or_below(value, &lows[firsts[cell]], reaching[cell])
                values[kept], counts[kept] = value, w[first + near[i]] if w else 1
                near[kept] = k * bins + <Py_ssize_t>min(max(0, (value - lows[k]) * scales[k]), bins - 1)
                kept += (lows[k] <= value) & (value <= highs[k])
            simd.add_extents(values, counts, near, kept, &table[0, 0, 0])


def empty_extents(Py_ssize_t windows, Py_ssize_t bins):
    result = np.zeros((windows, bins, 5))
    result[..., 1], result[..., 2] = np.inf, -np.inf
    return result


def merged_extents(const double[:, :, ::1] table, const double[:, :, ::1] other):
    """The table of both samples together."""
    if np.shape(table) != np.shape(other) or table.shape[2] != 5:
        raise ValueError(f"Tables of the shapes {np.shape(table)} and {np.shape(other)} do not match.")
    result = np.empty(np.shape(table))
    cdef double[:, :, ::1] merged = result
    cdef const Extent* a = <const Extent*>&table[0, 0, 0]
    cdef const Extent* b = <const Extent*>&other[0, 0, 0]
    cdef Extent* both = <Extent*>&merged[0, 0, 0]
    cdef Py_ssize_t i
    cdef double least, greatest
    with nogil:
        for i in range(table.shape[0] * table.shape[1]):
            least, greatest = min(a[i].least, b[i].least), max(a[i].greatest, b[i].greatest)
            both[i] = Extent(
                a[i].count + b[i].count, least, greatest,
                a[i].at_least * (a[i].least == least) + b[i].at_least * (b[i].least == least),
                a[i].at_greatest * (a[i].greatest == greatest) + b[i].at_greatest * (b[i].greatest == greatest),
            )
    return result
