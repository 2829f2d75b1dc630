"""Single passes over a chunk of data. Each adds to its output, so chunks merge by calling it again."""

from libc.string cimport memset

from fastlap._core.util.search cimport last_at_or_below
from fastlap._core.simd.simd cimport Map, aligned_empty, simd

import numpy as np

cdef enum:
    BATCH = 256  # values at a time, so that their scratch arrays stay in the fastest cache
    CELLS = 4096  # in the index of the windows. That is four for each of the most windows, and fits on the stack
    EXTENT_FIELDS = 5


cdef struct Extent:
    # One bin: its weight, its least and greatest values, and the weights of those two values.
    double count, least, greatest, at_least, at_greatest


cdef const double* pointer_to(const double[::1] weights):
    """NULL stands for a weight of one everywhere."""
    if weights is None or not weights.shape[0]:
        return NULL
    return &weights[0]


def add_moments(const double[::1] x, const double[::1] weights, to_unit, double[:, ::1] moments):
    """Add to moments[b, k] the sum of weight * t^k over the x in bin b, where t runs from -1 to 1 across the bin.

    The bins divide [0, 1] equally, and the SimpleMap `to_unit` takes x there. There are 4 or 8 moments. `weights` may
    be None.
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
    """A table of zeros for `add_moments`, aligned so that no row lies across two cache lines."""
    moments = np.asarray(aligned_empty(bins * count))[:bins * count].reshape(bins, count)
    moments.fill(0)
    return moments


def add_extents(const double[::1] x, const double[::1] weights, const double[::1] lows, const double[::1] highs,
                bint within_first, double[:, :, ::1] table):
    """Add each x to the `Extent` of its bin. table[k, b] is bin b of the k-th ascending window [lows[k], highs[k]].

    An x that is in no window is skipped. `within_first` promises that all are in the first, which is quicker.
    """
    cdef const double* w = pointer_to(weights)
    cdef Py_ssize_t i, k, batch, first, count, candidates, kept, windows = table.shape[0], bins = table.shape[1]
    cdef const double[::1] scales = bins / np.subtract(highs, lows)
    if table.shape[2] != EXTENT_FIELDS or scales.shape[0] != windows:
        raise ValueError(f"table needs the shape ({scales.shape[0]}, bins, {EXTENT_FIELDS}).")
    cdef double[BATCH] values, kept_weights
    cdef int[BATCH] places, candidate_rows, kept_bins
    # For each of many equal cells, the first window that reaches it and how many do. This spares most values a search.
    cdef int[CELLS] first_window, reaching
    cdef int cell
    cdef double value, cell_scale = CELLS / (highs[windows - 1] - lows[0])
    with nogil:
        memset(reaching, 0, sizeof(reaching))
        for k in range(windows - 1, -1, -1):
            values[0], values[1] = lows[k], highs[k]
            simd.find_bins(values, 2, lows[0], cell_scale, CELLS, places)
            for i in range(places[0], places[1] + 1):
                first_window[i] = k
                reaching[i] += 1

        for batch in range((x.shape[0] + BATCH - 1) // BATCH):
            first = batch * BATCH
            count = min(<Py_ssize_t>BATCH, x.shape[0] - first)
            if within_first:
                simd.find_bins(&x[first], count, lows[0], scales[0], bins, places)
                simd.add_extents(&x[first], w + first if w else NULL, places, count, &table[0, 0, 0])
                continue

            # Both loops write every entry, and count only those that pass. A branch would often be mispredicted.
            simd.find_bins(&x[first], count, lows[0], cell_scale, CELLS, places)
            candidates = 0
            for i in range(count):
                candidate_rows[candidates] = i
                candidates += reaching[places[i]] > 0
            kept = 0
            for i in range(candidates):
                value = x[first + candidate_rows[i]]
                cell = places[candidate_rows[i]]
                k = first_window[cell] + last_at_or_below(value, &lows[first_window[cell]], reaching[cell])
                values[kept] = value
                kept_weights[kept] = w[first + candidate_rows[i]] if w else 1
                kept_bins[kept] = k * bins + <Py_ssize_t>min(max(0, (value - lows[k]) * scales[k]), bins - 1)
                kept += (lows[k] <= value) & (value <= highs[k])
            simd.add_extents(values, kept_weights, kept_bins, kept, &table[0, 0, 0])


def empty_extents(Py_ssize_t windows, Py_ssize_t bins):
    """A table for `add_extents`, whose least and greatest values any x will replace."""
    result = np.zeros((windows, bins, EXTENT_FIELDS))
    result[..., 1], result[..., 2] = np.inf, -np.inf
    return result


def merged_extents(const double[:, :, ::1] table, const double[:, :, ::1] other):
    """The table of both samples together."""
    if np.shape(table) != np.shape(other) or table.shape[2] != EXTENT_FIELDS:
        raise ValueError(f"Tables of the shapes {np.shape(table)} and {np.shape(other)} do not match.")
    result = np.empty(np.shape(table))
    cdef double[:, :, ::1] merged = result
    cdef const Extent* a = <const Extent*>&table[0, 0, 0]
    cdef const Extent* b = <const Extent*>&other[0, 0, 0]
    cdef Extent* both = <Extent*>&merged[0, 0, 0]
    cdef Py_ssize_t i
    with nogil:
        for i in range(table.shape[0] * table.shape[1]):
            both[i] = merged_extent(a[i], b[i])
    return result


cdef inline Extent merged_extent(Extent a, Extent b) noexcept nogil:
    cdef double least = min(a.least, b.least), greatest = max(a.greatest, b.greatest)
    cdef double at_least = (a.at_least if a.least == least else 0) + (b.at_least if b.least == least else 0)
    cdef double at_greatest = ((a.at_greatest if a.greatest == greatest else 0)
                               + (b.at_greatest if b.greatest == greatest else 0))
    return Extent(a.count + b.count, least, greatest, at_least, at_greatest)
