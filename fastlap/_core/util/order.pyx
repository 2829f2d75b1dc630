"""Order statistics without a sort, and the Monte Carlo errors of importance sampling that rest on them."""

cimport cython
from libc.math cimport INFINITY, isfinite, sqrt
from libc.string cimport memchr, memset

from fastlap._core.simd.simd cimport Quantity, simd

import numpy as np

cdef enum:
    # As many as a byte can name, so that memchr finds the members of one.
    BUCKETS = 256
    # The values that are given their buckets at a time. Those numbers then stay in the nearest cache.
    BLOCK = 512
    # The values that are looked at to find the buckets' range. They affect only the speed.
    PROBES = 64

# Below this range, the reciprocal of a bucket's width would overflow. All the values then share one bucket.
cdef double MIN_RANGE = 1e-300
# A quantile's error comes from the order statistics this many standard errors either side of it. A wide window
# holds more values, and so is less noisy, and it sees a gap or a long tail near the quantile.
cdef double WINDOW = 3
# Where one side of the window is more than this many times as long as their mean, that side sets the error.
cdef double LOPSIDED = 1.25
# Equal weights can sum to a probability exactly. It is moved this far towards the median, which is more than their
# rounding errors, so that every machine takes the same value.
cdef double TIE_MARGIN = 1e-10


@cython.internal
cdef class Ranking:
    """Quantiles of weighted values, in linear time.

    distribute() puts the values into buckets of equal width. select() then looks into one bucket alone.
    """

    cdef const double[::1] weights
    cdef const double* x
    cdef Py_ssize_t size
    cdef double total  # of the weights
    cdef Py_ssize_t[PROBES] probes  # indices, spread evenly by weight
    cdef unsigned char[::1] buckets  # of each value
    cdef double[BUCKETS + 1] below  # the weight in all the buckets before each
    cdef double[::1] values, masses  # scratch space for one bucket

    def __init__(self, Py_ssize_t size, weights):
        self.size = size
        self.weights = np.ones(size) if weights is None else weights
        if not 0 < self.weights.shape[0] == size:
            raise ValueError(f"There are {self.weights.shape[0]} weights for {size} values.")
        self.buckets = np.empty(size, np.uint8)
        self.values, self.masses = np.empty(size), np.empty(size)
        self.total = simd.sum(&self.weights[0], size)
        cdef Py_ssize_t k, i = 0
        cdef double passed = self.weights[0]
        for k in range(PROBES):
            while passed < (k + 0.5) / PROBES * self.total and i < size - 1:
                i += 1
                passed += self.weights[i]
            self.probes[k] = i

    cdef void distribute(self, const double* x) noexcept nogil:
        """Take these values. The buckets reach past the probes, and the end ones take what lies further still."""
        cdef const double* weights = &self.weights[0]
        cdef double* below = self.below
        cdef unsigned char* buckets = &self.buckets[0]
        cdef int[BLOCK] found
        cdef double low = INFINITY, high = -INFINITY, scale
        cdef Py_ssize_t i, count, first = 0
        for i in range(PROBES):
            low, high = min(low, x[self.probes[i]]), max(high, x[self.probes[i]])
        scale = BUCKETS / 2 / (high - low) if isfinite(high - low) and high - low > MIN_RANGE else 0
        memset(below, 0, sizeof(self.below))
        while first < self.size:
            count = min(<Py_ssize_t>BLOCK, self.size - first)
            simd.find_bins(x + first, count, low - (high - low) / 2, scale, BUCKETS, found)
            for i in range(count):
                buckets[first + i] = found[i]
            for i in range(count):
                below[found[i] + 1] += weights[first + i]
            first += count
        for i in range(BUCKETS):
            below[i + 1] += below[i]
        self.x = x

    cdef double select(self, double mass) noexcept nogil:
        """The least value that has more than this weight at or below it."""
        cdef Py_ssize_t bucket = 0, step = BUCKETS // 2
        while step:
            bucket += step if self.below[bucket + step] <= mass else 0
            step >>= 1
        cdef const unsigned char* buckets = &self.buckets[0]
        cdef const unsigned char* member = <const unsigned char*>memchr(buckets, bucket, self.size)
        cdef Py_ssize_t i, count = 0
        while member:
            i = member - buckets
            self.values[count], self.masses[count] = self.x[i], self.weights[i]
            count += 1
            member = <const unsigned char*>memchr(member + 1, bucket, self.size - i - 1)
        return quickselect(&self.values[0], &self.masses[0], count, mass - self.below[bucket])

    cdef double quantile(self, double probability) noexcept nogil:
        """It stays half of an average weight from each end, so that a far draw of no weight is never the answer."""
        cdef double least = 0.5 / self.size
        probability += TIE_MARGIN if probability <= 0.5 else -TIE_MARGIN
        return self.select(self.total * min(max(least, probability), 1 - least))

    cdef double interpolated_quantile(self, double probability) noexcept nogil:
        """For weights of one: linear between two order statistics, as NumPy's default is."""
        cdef double rank = min(max(probability, 0), 1) * (self.size - 1)
        cdef Py_ssize_t below = max(min(<Py_ssize_t>rank, self.size - 2), 0)
        cdef double lower = self.select(below + 0.5)
        return lower + (rank - below) * (self.select(min(below + 1, self.size - 1) + 0.5) - lower)

    cdef double quantile_error(self, double probability, double quantile, double share_error) noexcept nogil:
        """The standard error of a quantile, given that of the share of the values below it."""
        cdef double reach = WINDOW * share_error
        cdef double low = self.quantile(probability - reach if reach < probability else 0)
        cdef double high = self.quantile(probability + reach if reach < 1 - probability else 1)
        cdef double one_side = LOPSIDED * WINDOW
        return max((high - low) / (2 * WINDOW), (high - quantile) / one_side, (quantile - low) / one_side)


cdef double quickselect(double* values, double* masses, Py_ssize_t count, double mass) noexcept nogil:
    """The least value with more than `mass` at or below it, by Hoare's selection. Both arrays are overwritten.

    The comparisons enter the loops as zeros and ones, since a branch on them would be mispredicted half the time.
    """
    cdef Py_ssize_t i, kept
    cdef double less, up_to, pivot = INFINITY
    while count:
        pivot = values[count >> 1]
        less = up_to = 0
        for i in range(count):
            less += masses[i] * (values[i] < pivot)
            up_to += masses[i] * (values[i] <= pivot)
        if less <= mass < up_to:
            break
        kept = 0
        for i in range(count):
            values[kept], masses[kept] = values[i], masses[i]
            kept += values[i] < pivot if mass < less else values[i] > pivot
        count = kept
        if not mass < less:
            mass -= up_to
    return pivot


def quantiles(const double[:, ::1] rows, probabilities, weights=None):
    """The quantiles of each row, of shape (probabilities, rows). Without weights they are interpolated linearly."""
    cdef const double[::1] wanted = np.array(probabilities, np.float64)
    cdef Py_ssize_t i, k
    cdef Ranking ranking = Ranking(rows.shape[1], weights)
    cdef bint weighted = weights is not None
    result = np.empty((wanted.shape[0], rows.shape[0]))
    cdef double[:, ::1] out = result
    with nogil:
        for i in range(rows.shape[0]):
            ranking.distribute(&rows[i, 0])
            for k in range(wanted.shape[0]):
                out[k, i] = ranking.quantile(wanted[k]) if weighted else ranking.interpolated_quantile(wanted[k])
    return result


def quantile_errors(const double[::1] values, probabilities, spread_below):
    """The Monte Carlo error of each quantile, from the order statistics in a window about it.

    spread_below(quantile, probability) is the standard error of the share of the values below it; NaN takes in all.
    If the two sides are lopsided, as in a long tail or beside a gap between modes, the farther one counts for more.
    """
    cdef Ranking ranking = Ranking(values.shape[0], None)
    ranking.distribute(&values[0])
    errors = []
    for probability in probabilities:
        quantile = ranking.quantile(probability)
        errors.append(ranking.quantile_error(probability, quantile, spread_below(quantile, probability)))
    return errors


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
            ranking.distribute(x)
            q.tail = tail
            q.low, q.high = ranking.quantile(tail), ranking.quantile(1 - tail)
            q.mean = simd.dot(&weights[0], x, n)
            q.inverse_sd = 1 / sqrt(simd.centred_squares(x, &weights[0], n, q.mean))
            simd.paired_variances(&q, x, &weights[0], n, &farthest[0], variances)
            out[row, 0], out[row, 1] = sqrt(variances[0]), sqrt(variances[1])
            out[row, 2] = q.inverse_sd * ranking.quantile_error(tail, q.low, sqrt(variances[2] + added_variance))
            out[row, 3] = q.inverse_sd * ranking.quantile_error(1 - tail, q.high, sqrt(variances[3] + added_variance))
    return result
