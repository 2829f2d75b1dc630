"""The effective sample size of Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021)."""

from libc.math cimport NAN, log10

from fastlap._core.simd cimport simd

import numpy as np

# Chains that mix need a few lags, each one dot product. Past this many, an FFT of them all is cheaper.
cdef Py_ssize_t DIRECT_LAGS = 200


cdef class Correlations:
    """Autocorrelations over all chains, which count a disagreement between chains as correlation."""

    cdef double[:, ::1] centred
    cdef double[::1] products
    cdef double within, pooled

    def __init__(self, const double[:, ::1] series):
        cdef Py_ssize_t c, i, chains = series.shape[0], n = series.shape[1]
        cdef double[::1] means = np.add.reduce(series, axis=1) / n
        cdef double mean, grand_mean = 0, between = 0
        self.centred, self.products = np.empty((chains, n)), None
        for c in range(chains):
            mean = means[c]
            grand_mean += mean / chains
            for i in range(n):
                self.centred[c, i] = series[c, i] - mean
        for c in range(chains):
            between += (means[c] - grand_mean) ** 2 / (chains - 1)
        self.pooled = self.autocovariance(0) + between
        self.within = self.autocovariance(0) * n / (n - 1)

    cdef double autocovariance(self, Py_ssize_t lag) except? -1:
        cdef Py_ssize_t c, chains = self.centred.shape[0], n = self.centred.shape[1]
        cdef double total = 0
        if lag < DIRECT_LAGS:
            for c in range(chains):
                total += simd.dot(&self.centred[c, 0], &self.centred[c, lag], n - lag)
            return total / (chains * n)
        if self.products is None:
            size = 1 << int(2 * n - 1).bit_length()
            self.products = np.fft.irfft(sum([np.abs(np.fft.rfft(row, size)) ** 2 for row in self.centred]))
        return self.products[lag] / (chains * n)

    cdef double at(self, Py_ssize_t lag) except? -1:
        return 1 - (self.within - self.autocovariance(lag)) / self.pooled


def effective_size(const double[:, ::1] series):
    """For two or more chains of two or more draws, already split in half. NaN if nothing varies."""
    cdef Correlations correlations = Correlations(series)
    if not correlations.pooled > 0:
        return NAN
    # Geyer's rule: add the correlations in pairs, made monotone, while the pairs stay positive.
    cdef Py_ssize_t lag = 0, n = series.shape[1]
    cdef double even = 1, pair = 1 + correlations.at(1), least = pair, time = -1, size = series.shape[0] * n
    while pair > 0 and lag + 4 < n:
        least = min(least, pair)
        time += 2 * least
        lag += 2
        even = correlations.at(lag)
        pair = even + correlations.at(lag + 1)
    if even > 0 or pair >= 0:
        time += even
    return size / max(time, 1 / log10(size))
