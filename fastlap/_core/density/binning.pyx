"""Single passes over a chunk of data. Each adds to its output, so chunks merge by calling it again."""

from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from fastlap._core.util.search cimport last_at_or_below
from fastlap._core.simd.simd cimport LANES, Map, aligned_empty, simd

import numpy as np

cdef extern from * nogil:
    void __builtin_prefetch(const void* address)

cdef enum:
    AHEAD = 512  # values, or one page, by which a slow loop fetches ahead
    BATCH = 256  # values at a time, so that their scratch arrays stay in the fastest cache
    CELLS = 4096  # in the index of the windows. That is four for each of the most windows, and fits on the stack
    EXTENT_FIELDS = 5
    SPARE_ROWS = 2 * LANES  # of a table of extents: for the values outside its window, and for those of a busy bin
    BUSY_PARTS = 5  # a bin is busy if it takes over one in this many values. Its updates then wait for each other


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
                double[:, ::1] table):
    """Add each x to the `Extent` of its bin, in a table from `empty_extents`.

    Each of the ascending windows [lows[k], highs[k]] has the same number of equal bins. An x in none is skipped.
    """
    cdef const double* w = pointer_to(weights)
    cdef Py_ssize_t windows = lows.shape[0], bins = (table.shape[0] - SPARE_ROWS) // max(windows, 1)
    cdef const double[::1] scales = bins / np.subtract(highs, lows)
    if table.shape[1] != EXTENT_FIELDS or bins < 1 or not 0 < windows == highs.shape[0]:
        raise ValueError(f"A table of the shape {np.shape(table)} does not fit {windows} windows.")
    if not x.shape[0]:
        return
    with nogil:
        if windows == 1:
            add_in_window(&x[0], w, x.shape[0], lows[0], highs[0], bins, &table[0, 0])
        else:
            add_in_windows(&x[0], w, x.shape[0], &lows[0], &highs[0], &scales[0], windows, bins, &table[0, 0])


cdef void add_in_window(const double* x, const double* w, Py_ssize_t n, double low, double high, int bins,
                        double* table) noexcept nogil:
    """A long tail leaves most values in one bin. Those go to spare rows in turn, which are then merged into it."""
    cdef int[BATCH] places
    cdef int i, count, busy = -1
    cdef Py_ssize_t batch, first
    cdef Extent* rows = <Extent*>table
    for batch in range((n + BATCH - 1) // BATCH):
        first = batch * BATCH
        count = min(<Py_ssize_t>BATCH, n - first)
        simd.find_bins_within(x + first, count, low, high, bins, places)
        if batch == 0 and n > BATCH:
            busy = busy_bin(places)
        if busy >= 0:
            for i in range(count):
                places[i] = bins + LANES + (i & (LANES - 1)) if places[i] == busy else places[i]
        simd.add_extents(x + first, w + first if w else NULL, places, count, table)
    if busy >= 0:
        for i in range(bins + LANES, bins + SPARE_ROWS):
            rows[busy], rows[i] = merged_extent(rows[busy], rows[i]), empty_extent()


cdef int busy_bin(const int* places) noexcept nogil:
    """The busiest of the bins that begin a whole batch, or -1 if none of them is busy."""
    cdef int i, j, count, busiest = -1, most = BATCH // BUSY_PARTS
    for i in range(2 * BUSY_PARTS):
        count = 0
        for j in range(BATCH):
            count += places[j] == places[i]
        if count > most:
            busiest, most = places[i], count
    return busiest


cdef void add_in_windows(const double* x, const double* w, Py_ssize_t n, const double* lows, const double* highs,
                         const double* scales, Py_ssize_t windows, Py_ssize_t bins, double* table) noexcept nogil:
    cdef Py_ssize_t i, k, batch, first, count, candidates, kept
    cdef double[BATCH] values, kept_weights
    cdef int[BATCH] places, candidate_rows, kept_bins
    # For each of many equal cells, the first window that reaches it and how many do. This spares most values a search.
    cdef int[CELLS + LANES] first_window, reaching
    cdef int cell
    cdef double value, low = lows[0], high = highs[windows - 1]
    memset(reaching, 0, sizeof(reaching))
    for k in range(windows - 1, -1, -1):
        values[0], values[1] = lows[k], highs[k]
        simd.find_bins_within(values, 2, low, high, CELLS, places)
        for i in range(places[0], places[1] + 1):
            first_window[i] = k
            reaching[i] += 1

    for batch in range((n + BATCH - 1) // BATCH):
        first = batch * BATCH
        count = min(<Py_ssize_t>BATCH, n - first)
        # Both loops write every entry, and count only those that pass. A branch would often be mispredicted.
        simd.find_bins_within(x + first, count, low, high, CELLS, places)
        candidates = 0
        for i in range(count):
            __builtin_prefetch(x + first + i + AHEAD)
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
        simd.add_extents(values, kept_weights, kept_bins, kept, table)


cdef inline Extent empty_extent() noexcept nogil:
    """Any x will replace its least and greatest values."""
    return Extent(0, INFINITY, -INFINITY, 0, 0)


def empty_extents(Py_ssize_t bins):
    """A table with a row for each of so many bins, and then a few spare rows, which mean nothing."""
    result = np.empty((bins + SPARE_ROWS, EXTENT_FIELDS))
    cdef double[:, ::1] table = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(bins + SPARE_ROWS):
            (<Extent*>&table[i, 0])[0] = empty_extent()
    return result


def merged_extents(const double[:, ::1] table, const double[:, ::1] other):
    """The table of both samples together."""
    if np.shape(table) != np.shape(other) or table.shape[1] != EXTENT_FIELDS:
        raise ValueError(f"Tables of the shapes {np.shape(table)} and {np.shape(other)} do not match.")
    result = np.empty(np.shape(table))
    cdef double[:, ::1] merged = result
    cdef const Extent* a = <const Extent*>&table[0, 0]
    cdef const Extent* b = <const Extent*>&other[0, 0]
    cdef Extent* both = <Extent*>&merged[0, 0]
    cdef Py_ssize_t i
    with nogil:
        for i in range(table.shape[0]):
            both[i] = merged_extent(a[i], b[i])
    return result


cdef inline Extent merged_extent(Extent a, Extent b) noexcept nogil:
    cdef double least = min(a.least, b.least), greatest = max(a.greatest, b.greatest)
    cdef double at_least = (a.at_least if a.least == least else 0) + (b.at_least if b.least == least else 0)
    cdef double at_greatest = ((a.at_greatest if a.greatest == greatest else 0)
                               + (b.at_greatest if b.greatest == greatest else 0))
    return Extent(a.count + b.count, least, greatest, at_least, at_greatest)


def thinned(const double[::1] x, const double[::1] weights, const double[::1] values, const double[::1] shares):
    """x and its weights, where each of the ascending `values` keeps only its share of its weight, or is left out.

    The weights stay None unless some share is positive.
    """
    cdef const double* w = pointer_to(weights)
    cdef Py_ssize_t i, k, kept = 0, n = x.shape[0], count = values.shape[0]
    if not 0 < count == shares.shape[0] or (w and weights.shape[0] != n):
        raise ValueError("Each x needs one weight, and each of some values one share.")
    cdef bint is_weighted = weights is not None or np.any(shares)
    kept_x, kept_weights = np.empty(n), np.empty(n if is_weighted else 0)
    cdef double[::1] out = kept_x, out_weights = kept_weights
    cdef double value, share, only = values[0]
    cdef bint differs
    with nogil:  # each loop writes every entry, and counts only those that stay, so that it needs no branch
        if count == 1 and not is_weighted:
            for i in range(n):
                __builtin_prefetch(&x[i] + AHEAD)
                value = out[kept] = x[i]
                kept += fabs(value - only) > 0  # quicker than !=, which must look out for NaN
        else:
            for i in range(n):
                value = out[kept] = x[i]
                k = last_at_or_below(value, &values[0], count)
                differs = value != values[k]
                share = differs + (1 - differs) * shares[k]
                if is_weighted:
                    out_weights[kept] = share * (w[i] if w else 1)
                kept += share > 0
    return kept_x[:kept], kept_weights[:kept] if is_weighted else None
