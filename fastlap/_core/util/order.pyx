"""Order statistics without a sort, and the Monte Carlo errors of importance sampling that rest on them."""

from libc.math cimport INFINITY, isfinite, sqrt
from libc.string cimport memset

from fastlap._core.simd.simd cimport Quantity, simd

import numpy as np

cdef enum:
    BUCKETS = 512
    PROBES = 64


cdef class Ranking:
    """Weighted values, dealt into buckets of equal width. Only a bucket that is asked about is looked into."""

    cdef const double[::1] weights
    cdef const double* x
    cdef Py_ssize_t size
    cdef double total
    cdef Py_ssize_t[PROBES] probes  # spread evenly by weight
    cdef double[BUCKETS + 1] below
    cdef int[::1] buckets
    cdef Py_ssize_t[BUCKETS] lasts
    cdef Py_ssize_t[::1] earlier  # each bucket is a list, from its last member back to -1
    cdef double[::1] values, masses

    def __init__(self, Py_ssize_t size, weights):
        self.size, self.weights = size, np.ones(size) if weights is None else weights
        if not 0 < self.weights.shape[0] == size:
            raise ValueError(f"There are {self.weights.shape[0]} weights for {size} values.")
        self.buckets, self.earlier = np.empty(size, np.intc), np.empty(size, np.intp)
        self.values, self.masses = np.empty(size), np.empty(size)
        self.total = simd.sum(&self.weights[0], size)
        cdef Py_ssize_t k, i = 0
        cdef double passed = self.weights[0]
        for k in range(PROBES):
            while passed < (k + 0.5) / PROBES * self.total and i < size - 1:
                i += 1
                passed += self.weights[i]
            self.probes[k] = i

    cdef void deal(self, const double* x) noexcept nogil:
        cdef const double* weights = &self.weights[0]
        cdef double* below = self.below
        cdef Py_ssize_t* lasts = self.lasts
        cdef int* buckets = &self.buckets[0]
        cdef Py_ssize_t* earlier = &self.earlier[0]
        cdef double low = INFINITY, high = -INFINITY, scale
        cdef Py_ssize_t i, bucket, size = self.size
        for i in range(PROBES):  # a rough range will do, as the end buckets take what lies beyond
            low, high = min(low, x[self.probes[i]]), max(high, x[self.probes[i]])
        scale = BUCKETS / 2 / (high - low) if isfinite(high - low) and high - low > 1e-300 else 0
        simd.find_bins(x, size, low - (high - low) / 2, scale, BUCKETS, buckets)
        memset(below, 0, sizeof(self.below))
        memset(lasts, -1, sizeof(self.lasts))
        for i in range(size):
            bucket = buckets[i]
            below[bucket + 1] += weights[i]
            earlier[i], lasts[bucket] = lasts[bucket], i
        for i in range(BUCKETS):
            below[i + 1] += below[i]
        self.x = x

    cdef double holding(self, double mass) noexcept nogil:
        """The least value that has more than this weight at or below it, by Hoare's selection within its bucket."""
        cdef Py_ssize_t i, kept, count = 0, bucket = 0, step = BUCKETS // 2
        cdef double* values = &self.values[0]
        cdef double* masses = &self.masses[0]
        cdef double pivot = INFINITY, less, up_to
        while step:
            bucket += step if self.below[bucket + step] <= mass else 0
            step >>= 1
        i, mass = self.lasts[bucket], mass - self.below[bucket]
        while i >= 0:
            values[count], masses[count] = self.x[i], self.weights[i]
            i, count = self.earlier[i], count + 1
        while count:
            pivot, less, up_to, kept = values[count >> 1], 0, 0, 0
            for i in range(count):
                less += masses[i] * (values[i] < pivot)
                up_to += masses[i] * (values[i] <= pivot)
            if less <= mass < up_to:
                break
            for i in range(count):
                values[kept], masses[kept] = values[i], masses[i]
                kept += values[i] < pivot if mass < less else values[i] > pivot
            count, mass = kept, mass if mass < less else mass - up_to
        return pivot

    cdef double at(self, double probability) noexcept nogil:
        """It stays half of an average weight from each end, so that a far draw of no weight is never the answer."""
        cdef double least = 0.5 / self.size
        return self.holding(self.total * min(max(least, probability), 1 - least))

    cdef double interpolated(self, double probability) noexcept nogil:
        """For equal weights."""
        cdef double rank = probability * (self.size - 1)
        cdef Py_ssize_t below = max(min(<Py_ssize_t>rank, self.size - 2), 0)
        cdef double lower = self.holding(below + 0.5)
        return lower + (rank - below) * (self.holding(min(below + 1, self.size - 1) + 0.5) - lower)

    cdef double error(self, double probability, double quantile, double spread) noexcept nogil:
        cdef double low = self.at(probability - 3 * spread if 3 * spread < probability else 0)
        cdef double high = self.at(probability + 3 * spread if 3 * spread < 1 - probability else 1)
        return max((high - low) / 6, (high - quantile) / 3.75, (quantile - low) / 3.75)


def quantiles(const double[:, ::1] rows, probabilities, weights=None):
    """Of each row, with a row of the result for each probability. Without weights, by linear interpolation."""
    cdef const double[::1] wanted = np.clip(np.array(probabilities, np.float64), 0, 1)
    cdef Py_ssize_t i, k
    cdef Ranking ranking = Ranking(rows.shape[1], weights)
    cdef bint weighted = weights is not None
    result = np.empty((wanted.shape[0], rows.shape[0]))
    cdef double[:, ::1] out = result
    with nogil:
        for i in range(rows.shape[0]):
            ranking.deal(&rows[i, 0])
            for k in range(wanted.shape[0]):
                out[k, i] = ranking.at(wanted[k]) if weighted else ranking.interpolated(wanted[k])
    return result


def quantile_errors(const double[::1] values, probabilities, spread_below):
    """From the order statistics three standard errors either side of each quantile.

    spread_below(quantile, probability) is the standard error of the share of the values below it; NaN takes in all.
    If the two sides are lopsided, as in a long tail or beside a gap between modes, the farther one counts for more.
    """
    cdef Ranking ranking = Ranking(values.shape[0], None)
    ranking.deal(&values[0])
    return [ranking.error(p, ranking.at(p), spread_below(ranking.at(p), p)) for p in probabilities]


def weighted_errors(const double[:, ::1] quantities, const double[::1] weights, double tail, double added_variance,
                    double[::1] farthest):
    """For each row, the errors of its mean, its sd and its quantiles `tail` from each end, all over its sd.

    The weights sum to one, and mirrored draws adjoin. The share below a quantile is given the `added_variance`.
    `farthest` keeps each draw's greatest squared distance from the mean, in sds.
    """
    cdef Py_ssize_t row, n = weights.shape[0]
    if not (quantities.shape[1] == farthest.shape[0] == n and n % 2 == 0):
        raise ValueError(f"These arrays are not all for {n} draws, in pairs.")
    result = np.empty((quantities.shape[0], 4))
    cdef double[:, ::1] out = result
    cdef const double* x
    cdef double[4] variances
    cdef Quantity q
    cdef Ranking ranking = Ranking(n, weights)
    with nogil:
        for row in range(quantities.shape[0]):
            x = &quantities[row, 0]
            ranking.deal(x)
            q.mean, q.tail, q.low, q.high = simd.dot(&weights[0], x, n), tail, ranking.at(tail), ranking.at(1 - tail)
            q.inverse_sd = 1 / sqrt(simd.centred_squares(x, &weights[0], n, q.mean))
            simd.paired_variances(&q, x, &weights[0], n, &farthest[0], variances)
            out[row, 0], out[row, 1] = sqrt(variances[0]), sqrt(variances[1])
            out[row, 2] = q.inverse_sd * ranking.error(tail, q.low, sqrt(variances[2] + added_variance))
            out[row, 3] = q.inverse_sd * ranking.error(1 - tail, q.high, sqrt(variances[3] + added_variance))
    return result
