"""Order statistics without a full sort, and the Monte Carlo errors of importance sampling that rest on them."""

from libc.math cimport INFINITY, isfinite, rint, sqrt
from libc.string cimport memset

from fastlap._core.simd cimport simd

import numpy as np

cdef enum:
    BUCKETS = 512


cdef class Ranking:
    """Values dealt into buckets of equal width. Only a bucket that is asked about is ordered, and only in part."""

    cdef double[::1] values
    cdef int[::1] buckets
    cdef Py_ssize_t[BUCKETS + 2] ends
    cdef Py_ssize_t size

    def __init__(self, Py_ssize_t size):
        self.size, self.values, self.buckets = size, np.empty(size), np.empty(size, np.intc)

    cdef void deal(self, const double* x) noexcept nogil:
        cdef Py_ssize_t i, size = self.size
        cdef Py_ssize_t* ends = self.ends
        cdef int* buckets = &self.buckets[0]
        cdef double* values = &self.values[0]
        cdef double low = INFINITY, high = -INFINITY, scale, place
        for i in range(64):  # a rough range will do, as the end buckets take what lies beyond
            low, high = min(low, x[i * size // 64]), max(high, x[i * size // 64])
        scale = BUCKETS / 2 / (high - low) if isfinite(high - low) and high - low > 1e-300 else 0
        for i in range(size):
            place = (x[i] - low) * scale + BUCKETS // 4
            place = place if place > 0 else 0
            buckets[i] = <int>(place if place < BUCKETS - 1 else BUCKETS - 1)
        memset(ends, 0, sizeof(self.ends))
        for i in range(size):
            ends[buckets[i] + 2] += 1
        for i in range(BUCKETS):
            ends[i + 2] += ends[i + 1]
        for i in range(size):
            values[ends[buckets[i] + 1]] = x[i]
            ends[buckets[i] + 1] += 1

    cdef double at(self, Py_ssize_t rank) noexcept nogil:
        """Hoare's selection, within the bucket that holds this rank."""
        cdef Py_ssize_t i, j, left, right, bucket = 0, step = BUCKETS // 2
        cdef double* values = &self.values[0]
        cdef double pivot
        while step:
            bucket += step if self.ends[bucket + step] <= rank else 0
            step >>= 1
        left, right = self.ends[bucket], self.ends[bucket + 1] - 1
        while left < right:
            i, j, pivot = left, right, values[(left + right) >> 1]
            while i <= j:
                while values[i] < pivot:
                    i += 1
                while pivot < values[j]:
                    j -= 1
                if i <= j:
                    values[i], values[j] = values[j], values[i]
                    i, j = i + 1, j - 1
            left, right = i if j < rank else left, j if rank < i else right
        return values[rank]

    cdef double quantile(self, double probability) noexcept nogil:
        cdef double rank = probability * (self.size - 1)
        cdef Py_ssize_t below = max(min(<Py_ssize_t>rank, self.size - 2), 0)
        cdef double lower = self.at(below)
        return lower + (rank - below) * (self.at(min(below + 1, self.size - 1)) - lower)

    cdef double error(self, double probability, double spread) noexcept nogil:
        cdef double middle = self.at(<Py_ssize_t>rint(probability * (self.size - 1)))
        cdef double low = self.at(<Py_ssize_t>rint((probability - 3 * spread if 3 * spread < probability else 0)
                                                   * (self.size - 1)))
        cdef double high = self.at(<Py_ssize_t>rint((probability + 3 * spread if 3 * spread < 1 - probability else 1)
                                                    * (self.size - 1)))
        return max((high - low) / 6, (high - middle) / 3.75, (middle - low) / 3.75)


def quantiles(const double[:, ::1] rows, probabilities):
    """Of each row, by linear interpolation, with a row of the result for each probability."""
    cdef const double[::1] wanted = np.clip(np.array(probabilities, np.float64), 0, 1)
    cdef Py_ssize_t i, k
    cdef Ranking ranking = Ranking(rows.shape[1])
    result = np.empty((wanted.shape[0], rows.shape[0]))
    cdef double[:, ::1] out = result
    with nogil:
        for i in range(rows.shape[0]):
            ranking.deal(&rows[i, 0])
            for k in range(wanted.shape[0]):
                out[k, i] = ranking.quantile(wanted[k])
    return result


def quantile_errors(const double[::1] values, probabilities, spread_below):
    """From the order statistics three standard errors either side of each quantile.

    spread_below(quantile, probability) is the standard error of the share of the values below it; NaN takes in all.
    If the two sides are lopsided, as in a long tail or beside a gap between modes, the farther one counts for more.
    """
    cdef Ranking ranking = Ranking(values.shape[0])
    ranking.deal(&values[0])
    return [ranking.error(p, spread_below(ranking.at(int(p * (ranking.size - 1))), p)) for p in probabilities]


def weighted_errors(const double[:, ::1] quantities, const double[::1] weights, const Py_ssize_t[::1] picks,
                    double tail, double[::1] farthest):
    """For each row, the errors of its mean, its sd and its quantiles `tail` from each end, all over its sd.

    The weights sum to one, mirrored draws adjoin, and `picks` resample them, which the quantiles are read from.
    `farthest` keeps each draw's greatest squared distance from the mean, in sds.
    """
    cdef Py_ssize_t row, i, n = weights.shape[0]
    if not (quantities.shape[1] == picks.shape[0] == farthest.shape[0] == n and n % 2 == 0):
        raise ValueError(f"These arrays are not all for {n} draws, in pairs.")
    result = np.empty((quantities.shape[0], 4))
    cdef double[:, ::1] out = result, scratch = np.empty((6, n))
    cdef double* z = &scratch[0, 0]
    cdef double* terms = &scratch[1, 0]
    cdef const double* w = &weights[0]
    cdef const double* x
    cdef double mean, scale, low, high, rounding = tail * (1 - tail) / (6 * n)  # resampling adds this variance
    cdef Ranking ranking = Ranking(n)
    with nogil:
        for row in range(quantities.shape[0]):
            x = &quantities[row, 0]
            mean = simd.dot(w, x, n)
            for i in range(n):
                z[i] = x[i] - mean
                terms[i] = z[i] * z[i]
            scale = 1 / sqrt(simd.dot(w, terms, n))
            for i in range(n):
                z[i] *= scale
                farthest[i] = z[i] * z[i] if not z[i] * z[i] <= farthest[i] else farthest[i]
            for i in range(n):
                terms[i] = z[picks[i]]
            ranking.deal(terms)
            low, high = ranking.at(<Py_ssize_t>(tail * n)), ranking.at(<Py_ssize_t>((1 - tail) * n))
            for i in range(n):
                terms[i], terms[n + i] = w[i] * z[i], w[i] * (z[i] * z[i] - 1) / 2
            for i in range(n):
                terms[2 * n + i] = w[i] * (1 - tail if z[i] <= low else -tail)
                terms[3 * n + i] = w[i] * (tail if z[i] <= high else tail - 1)
            out[row, 0], out[row, 1] = sqrt(paired_squares(terms, n)), sqrt(paired_squares(terms + n, n))
            out[row, 2] = ranking.error(tail, sqrt(paired_squares(terms + 2 * n, n) + rounding))
            out[row, 3] = ranking.error(1 - tail, sqrt(paired_squares(terms + 3 * n, n) + rounding))
    return result


cdef inline double paired_squares(double* terms, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n // 2):
        terms[i] = terms[2 * i] + terms[2 * i + 1]
    return simd.dot(terms, terms, n // 2)
