"""A small, sorted stand-in for a sample of any size, to read its shape from."""

import functools
from typing import NamedTuple

import numpy as np

from fastlap._core.density.binning import add_extents, empty_extents, merged_extents
from fastlap._util.types import Array, Chunks, Mask
from fastlap.densities.data.observations import Observations

BINS, LEAST_BINS, ALL_BINS = 2**13, 32, 2**15
MAX_WINDOWS = ALL_BINS // LEAST_BINS
CROWDED = 1 / 32  # a bin with more than this share of the sample is binned again, more finely
# So is one that stands this many sds above both its neighbours, by whether any ties are in sight. If there are, and
# the bins hide few observations, all are. Either is done this many times over.
OUTSTANDING, FEW_HIDDEN, MAX_ZOOMS = {False: 5, True: 3}, 2**16, 4
COUNT, LEAST, GREATEST, AT_LEAST, AT_GREATEST = range(5)


class Sketch(NamedTuple):
    """The least and the greatest value of each of many bins, ascending.

    `ties` is how often each occurs, and `hidden` how many observations lie between it and the next. The sketch depends
    on the weighted sample alone, not on its order or on whether a count came as a weight or as repeats. Sampling
    weights are left out of it, as only rows can be tied.
    """

    values: Array
    ties: Array
    hidden: Array

    @classmethod
    def of(cls, observations: Observations) -> "Sketch":
        table = _bins(observations.unweighted() if observations.weighting.kind == "sampling" else observations)
        two = table[:, LEAST] < table[:, GREATEST]
        kept = np.column_stack([np.ones_like(two), two])
        hidden = np.column_stack([_inside(table), np.zeros(len(table))])
        return cls(table[:, [LEAST, GREATEST]][kept], table[:, [AT_LEAST, AT_GREATEST]][kept], hidden[kept])

    def weighted(self, observations: Observations) -> "Sketch":
        """The same values, with the weights that these observations have at and between them."""
        weights = observations.weights_around(self.values)[0]
        return Sketch(self.values, weights[1::2], weights[2::2])

    @property
    def counts(self) -> Array:
        """With the hidden observations shared by the values on either side."""
        return self.ties + (self.hidden + np.append(0, self.hidden[:-1])) / 2

    def thinned(self, repeats: float) -> "Sketch":
        """As if each observation had not been repeated this many times."""
        return Sketch(self.values, self.ties / repeats, self.hidden / repeats)

    def shortest_interval(self, share: float, least: int = 2) -> tuple[float, float]:
        """The shortest span of `least` values or more that holds this share of the sample."""
        below = np.append(0, self.counts.cumsum())
        firsts = np.arange(len(self.values))
        lasts = np.maximum(np.searchsorted(below, below[:-1] + (share - 1e-9) * below[-1]) - 1, firsts + least - 1)
        firsts, lasts = firsts[lasts < len(firsts)], lasts[lasts < len(firsts)]
        widths = self.values[lasts] - self.values[firsts]
        best = np.argmax(widths <= widths.min() * (1 + 1e-5))  # the first of any ties, whatever the rounding
        return float(self.values[firsts[best]]), float(self.values[lasts[best]])


def _bins(observations: Observations) -> Array:
    """A row for each bin that holds anything, ascending. Each pass over the data looks closer at some of the last."""
    windows, finished = np.array([[observations.low], [observations.high]]), list[Array]()
    while windows.size:
        count = windows.shape[1]
        bins = int(np.clip(ALL_BINS // count, LEAST_BINS, BINS))
        table = observations.reduce(functools.partial(_extents, windows, bins, not finished), merged_extents)
        outstanding = _outstanding(table, first=not finished) & (len(finished) < MAX_ZOOMS)
        table, outstanding = table[table[..., COUNT] > 0], outstanding[table[..., COUNT] > 0]
        again = (table[:, COUNT] > CROWDED * observations.total) | outstanding
        again &= (_inside(table) > 0) & (table[:, GREATEST] - table[:, LEAST] > 1e-300)
        finished.append(table[~again])
        windows = np.ascontiguousarray(table[again][:, [LEAST, GREATEST]].T)
    table = np.vstack(finished)
    return table[np.argsort(table[:, LEAST])]


@np.errstate(divide="ignore", over="ignore")
def _extents(windows: Array, bins: int, whole: bool, chunks: Chunks) -> Array:
    table = empty_extents(windows.shape[1], bins)
    for values, weights in chunks:
        add_extents(values, weights, windows[0], windows[1], whole, table)
    return table


def _outstanding(table: Array, first: bool) -> Mask:
    """The bins that may hide a heap."""
    inside = _inside(table)
    tied = table[..., AT_LEAST:].max() > 1
    if tied and ((first and inside.sum() <= FEW_HIDDEN) or np.count_nonzero(inside) <= MAX_WINDOWS):
        return inside > 0
    counts = np.zeros((len(table), table.shape[1] + 2))
    counts[:, 1:-1] = table[..., COUNT]
    excess = (inside - np.maximum(counts[:, :-2], counts[:, 2:])) / np.sqrt(table[..., COUNT] + 1)
    # Under large weights most bins stand out, and only so many can be looked into.
    return excess > max(OUTSTANDING[bool(tied)], np.sort(excess, axis=None)[-MAX_WINDOWS])


def _inside(table: Array) -> Array:
    """The count strictly between a bin's least and greatest values."""
    rest = table[..., COUNT] - table[..., AT_LEAST] - table[..., AT_GREATEST]
    return np.where(rest > 1e-9 * table[..., COUNT], rest, 0)
