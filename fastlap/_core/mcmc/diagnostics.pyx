"""The loops behind R-hat and the effective sample size. Series have shape (chains, draws), with four draws or more."""

cimport cython
from libc.math cimport M_PI, M_SQRT2, NAN, erfc, exp, fabs, log10, sqrt

from fastlap._core.simd.simd cimport simd

import numpy as np

ctypedef fused number:
    double
    unsigned char  # a NumPy bool

# Chains that mix need a few lags, each one dot product. Past this many, an FFT of them all is cheaper.
cdef Py_ssize_t DIRECT_LAGS = 200
# Halley's method cubes the error, so after a step as short as this a normal quantile is exact to rounding.
cdef double LAST_QUANTILE_STEP = 1e-5


@cython.internal
cdef class Halves:
    """Each chain as two, so that a drift shows as disagreement. An odd chain loses its middle draw."""

    cdef double[:, ::1] centred  # a row for each half, less its own mean
    cdef double[::1] products  # the sums of lagged products at every lag, once an FFT has been needed
    cdef Py_ssize_t count, length  # the shape of `centred`
    cdef double within, pooled  # the variance inside a half, and over all of them

    cdef double autocovariance(self, Py_ssize_t lag) except? -1:
        cdef Py_ssize_t h
        cdef double total = 0
        if lag < DIRECT_LAGS:
            for h in range(self.count):
                total += simd.dot(&self.centred[h, 0], &self.centred[h, lag], self.length - lag)
            return total / (self.count * self.length)
        if self.products is None:
            size = 1 << int(2 * self.length - 1).bit_length()  # padded, so that no lag wraps around
            self.products = np.fft.irfft(sum([np.abs(np.fft.rfft(row, size)) ** 2 for row in self.centred]))
        return self.products[lag] / (self.count * self.length)

    cdef double correlation(self, Py_ssize_t lag) except? -1:
        """A disagreement between halves counts as correlation."""
        return 1 - (self.within - self.autocovariance(lag)) / self.pooled


cdef Halves split(const number[:, ::1] series):
    cdef Halves halves = Halves()
    cdef Py_ssize_t h, i, count = 2 * series.shape[0], length = series.shape[1] // 2
    halves.count, halves.length = count, length
    halves.centred = np.empty((count, length))
    halves.products = None
    cdef double* row
    cdef const number* source
    cdef double origin = series[0, 0]
    cdef double mean, change, grand_mean = 0, between = 0
    for h in range(count):
        source = &series[h // 2, series.shape[1] - length if h % 2 else 0]
        row = &halves.centred[h, 0]
        for i in range(length):
            row[i] = source[i] - origin  # a constant series becomes exactly zero
        mean = simd.sum(row, length) / length
        for i in range(length):
            row[i] -= mean
        # Welford's update of the variance between the halves' means.
        change = mean - grand_mean
        grand_mean += change / (h + 1)
        between += change * (mean - grand_mean) / (count - 1)
    halves.pooled = halves.autocovariance(0) + between
    halves.within = halves.autocovariance(0) * length / (length - 1)
    return halves


def split_rhat(const double[:, ::1] series):
    """The root of the pooled variance over the variance within a half chain."""
    cdef Halves halves = split(series)
    return sqrt(halves.pooled / halves.within)


def effective_size(const double[:, ::1] series):
    """The effective sample size of the mean, or NaN if nothing varies."""
    return geyer_size(split(series))


def indicator_size(const unsigned char[:, ::1] series):
    """The effective sample size of the mean of zeros and ones."""
    return geyer_size(split(series))


cdef double geyer_size(Halves halves) except? -1:
    """Geyer's initial monotone sequence: add the correlations in pairs, made to fall, while the pairs are positive."""
    if not halves.pooled > 0:
        return NAN
    cdef Py_ssize_t lag = 0
    cdef double even = 1  # the correlation at `lag`
    cdef double pair = 1 + halves.correlation(1)
    cdef double least = pair
    cdef double time = -1  # becomes the integrated autocorrelation time
    cdef double size = halves.count * halves.length
    while pair > 0 and lag + 4 < halves.length:
        least = min(least, pair)
        time += 2 * least
        lag += 2
        even = halves.correlation(lag)
        pair = even + halves.correlation(lag + 1)
    # These last two steps steady the estimate for antithetic chains, and are as in Stan and ArviZ.
    if even > 0 or pair >= 0:
        time += even
    return size / max(time, 1 / log10(size))


def scores_by_half_rank(Py_ssize_t size):
    """Blom's normal quantiles at (r - 3/8) / (size + 1/4), for r = 1, 1.5, 2 and so on. Ties need halves.

    Each comes from its neighbour by Halley's method, as scipy.special takes longer to import than a fit does to run.
    """
    result = np.zeros(2 * size - 1)
    cdef double[::1] scores = result
    cdef double share, step, score = 0, spacing = 0
    cdef Py_ssize_t i
    for i in range(size - 2, -1, -1):
        share = (i / 2.0 + 5.0 / 8) / (size + 1.0 / 4)
        score, step = score + spacing, 1
        while fabs(step) > LAST_QUANTILE_STEP:
            step = (share - erfc(-score / M_SQRT2) / 2) * sqrt(2 * M_PI) * exp(score * score / 2)
            step /= 1 - score * step / 2
            score += step
        scores[i], scores[2 * size - 2 - i], spacing = score, -score, score - scores[i + 1]
    return result


def rank_scores(const double[::1] values, const double[::1] by_half_rank):
    """The scores of the values' ranks, and of the ranks of their distances from the median, from one sort.

    Ties share their mean rank, so `by_half_rank` has 2 n - 1 entries.
    """
    cdef Py_ssize_t i, n = values.shape[0], low = (n - 1) // 2, high = low + 1
    cdef Py_ssize_t[::1] order = np.argsort(values), outwards = np.empty(n, np.intp)
    cdef double[::1] distances = np.empty(n)
    cdef double median = (values[order[low]] + values[order[n // 2]]) / 2
    for i in range(n):
        distances[i] = fabs(values[i] - median)
    for i in range(n):  # merge the two sides of the median
        if high == n or (low >= 0 and distances[order[low]] <= distances[order[high]]):
            outwards[i] = order[low]
            low -= 1
        else:
            outwards[i] = order[high]
            high += 1
    return scores_in_order(values, order, by_half_rank), scores_in_order(distances, outwards, by_half_rank)


cdef scores_in_order(const double[::1] values, const Py_ssize_t[::1] order, const double[::1] by_half_rank):
    """The score of each value's rank, given the order that sorts the values."""
    cdef Py_ssize_t i, first = 0, end, n = values.shape[0]
    result = np.empty(n)
    cdef double[::1] scores = result
    while first < n:
        end = first + 1
        while end < n and values[order[end]] == values[order[first]]:
            end += 1
        for i in range(first, end):
            scores[order[i]] = by_half_rank[first + end - 1]
        first = end
    return result
