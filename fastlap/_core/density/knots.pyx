"""The loops behind a spline's knots. densities/selection/splines/knots.py has the rules and their constants."""

from libc.math cimport log, rint

import numpy as np


cdef class Halving:
    """Halves the intervals between breaks, which lie on the edges of this many equal `bins` of [0, 1].

    No half may be narrower than a bin, than least_at(its middle) if that function is given, or than the entry of
    `least_at_ties` for any of the ascending `tied_places` within it.
    """

    cdef double bins
    cdef object least_at
    cdef const double[::1] tied_places, least_at_ties

    def __init__(self, double bins, least_at, tied_places, least_at_ties):
        if len(tied_places) != len(least_at_ties):
            raise ValueError(f"There are {len(least_at_ties)} spacings for {len(tied_places)} places.")
        self.bins = bins
        self.least_at = least_at
        self.tied_places = tied_places
        self.least_at_ties = least_at_ties

    def halved(self, breaks, wanted):
        """The breaks, and the middle of each `wanted` interval that may be halved."""
        cdef const double[::1] ends = breaks
        cdef const unsigned char[::1] is_wanted = wanted.view(np.uint8)
        cdef Py_ssize_t i, count = is_wanted.shape[0], tie = 0, size = 0
        if ends.shape[0] != count + 1:
            raise ValueError(f"{ends.shape[0]} breaks do not make {count} intervals.")
        if not np.count_nonzero(wanted):
            return breaks
        result, centres = np.empty(2 * count + 1), np.empty(count)
        cdef double[::1] out = result, middles = centres
        for i in range(count):
            middles[i] = rint((ends[i] + ends[i + 1]) / 2 * self.bins) / self.bins
        cdef const double[::1] least_at_middles = np.zeros(count) if self.least_at is None else self.least_at(centres)
        cdef double least
        for i in range(count):
            least = max(1 / self.bins, least_at_middles[i])
            while tie < self.tied_places.shape[0] and (self.tied_places[tie] <= ends[i + 1] or i == count - 1):
                least = max(least, self.least_at_ties[tie])
                tie += 1
            out[size] = ends[i]
            size += 1
            if is_wanted[i] and ends[i + 1] - ends[i] >= 2 * least:
                out[size] = middles[i]
                size += 1
        out[size] = ends[count]
        return result[:size + 1]


def too_wide(const double[::1] breaks, bint periodic, double slack):
    """Which intervals are more than twice as wide as a neighbour, by over the `slack`."""
    cdef Py_ssize_t i, before, after, count = breaks.shape[0] - 1
    result = np.empty(count, np.bool_)
    cdef unsigned char[::1] out = result.view(np.uint8)
    cdef double narrower
    for i in range(count):
        before = (i + count - 1) % count if periodic else max(i - 1, 0)
        after = (i + 1) % count if periodic else min(i + 1, count - 1)
        narrower = min(breaks[before + 1] - breaks[before], breaks[after + 1] - breaks[after])
        out[i] = breaks[i + 1] - breaks[i] > 2 * narrower + slack
    return result


def deviant_stretches(const double[::1] places, const double[::1] observed_below, const double[::1] expected_below,
                      double least_count, double evidence):
    """A row (deviance, low, high) for each stretch of 1, 2, 4 or more places whose count is far from that expected.

    Its Poisson deviance must pass the log of the number of such stretches by `evidence`.
    """
    cdef Py_ssize_t first, count = places.shape[0], lag = 1, size = 0
    if not observed_below.shape[0] == expected_below.shape[0] == count:
        raise ValueError(f"These counts are not both for {count} places.")
    cdef double observed, expected, threshold, deviance
    cdef double[:, ::1] found = np.empty((count * int(count).bit_length(), 3))
    while 2 * lag <= count:
        # There are count / lag disjoint stretches. Those that overlap them add only a little to that multiplicity.
        threshold = log((count - lag) / <double>lag) + log(lag) / 2 + evidence
        for first in range(count - lag):
            observed = max(observed_below[first + lag] - observed_below[first], least_count)
            expected = max(expected_below[first + lag] - expected_below[first], least_count)
            # No deviance exceeds this chi-square, which spares most stretches a logarithm.
            if (observed - expected) * (observed - expected) > threshold * expected:
                deviance = observed * log(observed / expected) - observed + expected
                if deviance > threshold:
                    found[size, 0], found[size, 1], found[size, 2] = deviance, places[first], places[first + lag]
                    size += 1
        lag *= 2
    return found.base[:size]
