"""A small, sorted stand-in for a sample of any size, to read its shape from.

Sorting a large sample would cost more than the whole fit. So one pass cuts its range into equal bins, and keeps each
bin's count, its two extreme values and their counts. Further passes cut up again the few bins that may hide something.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastlap._core.density.binning import add_extents, empty_extents, merged_extents
from fastlap._util.tally import sums_before
from fastlap._util.types import Array, Chunks, Indices, Mask
from fastlap.densities.data.observations import Observations

# Weighted counts are sums of floats. A difference this small, in a count or in a share of one, is rounding error.
COUNT_ROUNDING = 1e-9
# Widths within this share of each other are equal but for rounding, which changes with the units of x.
EQUAL_WIDTHS = 1e-5

# A pass shares its bins among the windows that it looks into. More bins would see more, but fall out of the cache.
BINS_PER_PASS = 2**15
MOST_BINS_PER_WINDOW = 2**13
LEAST_BINS_PER_WINDOW = 32
MAX_WINDOWS = BINS_PER_PASS // LEAST_BINS_PER_WINDOW
# A window must be wider than this, or bins / width would overflow.
NARROWEST_WINDOW = 1e-300

# A bin with more than this share of the sample is always cut up again, so that quantiles can be read from the sketch.
CROWDED_SHARE = 1 / 32
# So is a bin that stands this many Poisson sds above both its neighbours, since it may hide a heap or an atom. Chance
# all but never gives 5 in so many bins. Once ties have been seen, a heap is likely enough to be worth false alarms.
OUTSTANDING_SDS = 5
OUTSTANDING_SDS_IF_TIED = 3
# If there are ties and the first pass hides at most this many observations, a second is cheap and looks into all bins.
FEW_HIDDEN = 2**16
# At most this many passes are spent on outstanding bins. Each magnifies at least 32 times, so together a million.
MAX_ZOOMS = 4
# Bins that hide many observations are cut up as one window if they lie within this share of the last. That is quicker
# than sorting the observations into windows, and leaves a smaller sketch.
NARROW_RUN = 1 / 8
# What is left of a sketch without its atoms serves as that of the rest, if its bins are at most this much wider.
MOST_COARSENING = 2

# The columns of a table of bins, as `add_extents` fills them.
COUNT, LEAST, GREATEST, AT_LEAST, AT_GREATEST = range(5)


class Sketch(NamedTuple):
    """The least and the greatest value of each of many bins, ascending.

    `ties` is how often each value occurs, and `hidden` how many observations lie between it and the next. The sketch
    depends on the weighted sample alone, not on its order or on whether a count came as a weight or as repeats.
    Sampling weights are left out of it, as only rows can be tied.
    """

    values: Array
    ties: Array
    hidden: Array

    @classmethod
    def of(cls, observations: Observations) -> "Sketch":
        if observations.weighting.kind == "sampling":
            observations = observations.unweighted()
        table = _occupied_bins(observations)
        has_two_values = table[:, LEAST] < table[:, GREATEST]
        kept = np.column_stack([np.ones_like(has_two_values), has_two_values])
        hidden = np.column_stack([_count_inside(table), np.zeros(len(table))])
        return cls(table[:, [LEAST, GREATEST]][kept], table[:, [AT_LEAST, AT_GREATEST]][kept], hidden[kept])

    @property
    def counts(self) -> Array:
        """The ties of each value, plus half of the hidden observations on either side of it."""
        return self.ties + (self.hidden + np.append(0, self.hidden[:-1])) / 2

    @property
    def total(self) -> float:
        """The number of observations."""
        return float(self.counts.sum())

    def weighted(self, observations: Observations) -> "Sketch":
        """The same values, with the weights that these observations have at and between them."""
        weights = observations.weights_around(self.values)[0]
        return Sketch(self.values, weights[1::2], weights[2::2])

    def thinned(self, repeats: float) -> "Sketch":
        """The sketch as it would be if each observation had not been repeated this many times."""
        return Sketch(self.values, self.ties / repeats, self.hidden / repeats)

    def without(self, indices: Indices, kept_shares: Array) -> "Sketch | None":
        """The sketch of what is left when each of these values keeps only a share of its ties, or none.

        It is None if a new look at the data would show more.
        """
        ties = self.ties.copy()
        ties[indices] *= kept_shares
        kept = np.flatnonzero(ties)
        if not len(kept) or self.hidden[: kept[0]].any() or self.hidden[kept[-1] :].any():
            return None
        rest = Sketch(self.values[kept], ties[kept], np.add.reduceat(self.hidden, kept))
        if not rest.hidden.any():
            return rest
        widest = np.diff(rest.values)[rest.hidden[:-1] > 0].max()
        is_fine = widest <= MOST_COARSENING * (rest.values[-1] - rest.values[0]) / MOST_BINS_PER_WINDOW
        is_large = rest.hidden.sum() > FEW_HIDDEN
        return rest if is_fine and is_large and rest.hidden.max() <= CROWDED_SHARE * rest.total else None

    def densest_half(self) -> tuple[float, float]:
        """The shortest interval that holds half the sample: a measure of its spread that no tail or outlier moves."""
        return self.shortest_interval(0.5)

    def shortest_interval(self, share: float, least_values: int = 2) -> tuple[float, float]:
        """The shortest interval that holds this share of the sample, and at least this many distinct values."""
        below = sums_before(self.counts)
        firsts = np.arange(len(self.values))
        lasts = np.searchsorted(below, below[:-1] + (share - COUNT_ROUNDING) * below[-1]) - 1
        lasts = np.maximum(lasts, firsts + least_values - 1)
        fits = lasts < len(self.values)
        firsts, lasts = firsts[fits], lasts[fits]
        widths = self.values[lasts] - self.values[firsts]
        best = np.argmax(widths <= widths.min() * (1 + EQUAL_WIDTHS))  # the first of the shortest
        return float(self.values[firsts[best]]), float(self.values[lasts[best]])


def _occupied_bins(observations: Observations) -> Array:
    """A row for each bin that holds anything, ascending. Each pass cuts up some bins of the last: its windows."""
    lows, highs = np.array([observations.low]), np.array([observations.high])
    finished: list[Array] = []
    zooms = 0
    while len(lows):
        is_first_pass = not finished
        bins = int(np.clip(BINS_PER_PASS // len(lows), LEAST_BINS_PER_WINDOW, MOST_BINS_PER_WINDOW))
        table = observations.reduce(functools.partial(_binned, lows, highs, bins), merged_extents)[: len(lows) * bins]

        again = table[:, COUNT] > CROWDED_SHARE * observations.total
        if zooms < MAX_ZOOMS:
            again |= _may_hide_a_heap(table.reshape(len(lows), bins, -1), is_first_pass).ravel()
        occupied = np.flatnonzero(table[:, COUNT])
        table, again = table[occupied], again[occupied]
        again &= (_count_inside(table) > 0) & (table[:, GREATEST] - table[:, LEAST] > NARROWEST_WINDOW)

        firsts = lasts = np.flatnonzero(again)
        if len(lows) == 1 and _are_one_window(table[again], occupied[again] / bins):
            firsts, lasts = firsts[:1], lasts[-1:]
            again[firsts[0] : lasts[0]] = True
        else:
            zooms += 1
        finished.append(table[~again])
        lows, highs = table[firsts, LEAST], table[lasts, GREATEST]
    table = np.vstack(finished)
    return table[np.argsort(table[:, LEAST], kind="stable")]  # which merges the passes' sorted runs


def _are_one_window(table: Array, places: Array) -> bool:
    """Whether these bins, at these places in [0, 1) across their window, are best cut up together.

    Not if they hide few observations or are mostly tied, since a window for each may then show every value.
    """
    if len(table) < 2 or _count_inside(table).sum() <= FEW_HIDDEN:
        return False
    return bool(np.ptp(places) < NARROW_RUN and np.median(table[:, AT_LEAST:]) <= 1)


@np.errstate(divide="ignore", over="ignore")  # the window of constant data has no width
def _binned(lows: Array, highs: Array, bins: int, chunks: Chunks) -> Array:
    table = empty_extents(len(lows) * bins)
    for values, weights in chunks:
        add_extents(values, weights, lows, highs, table)
    return table


def _may_hide_a_heap(table: Array, is_first_pass: bool) -> Mask:
    """Which bins of each window deserve a closer look."""
    inside = _count_inside(table)
    has_ties = table[..., AT_LEAST:].max() > 1
    if has_ties and ((is_first_pass and inside.sum() <= FEW_HIDDEN) or np.count_nonzero(inside) <= MAX_WINDOWS):
        return inside > 0
    counts = np.zeros((len(table), table.shape[1] + 2))  # with an empty bin at each end
    counts[:, 1:-1] = table[..., COUNT]
    excess_in_sds = (inside - np.maximum(counts[:, :-2], counts[:, 2:])) / np.sqrt(table[..., COUNT] + 1)
    threshold = OUTSTANDING_SDS_IF_TIED if has_ties else OUTSTANDING_SDS
    # Under large weights most bins stand out, and only so many can be looked into.
    return excess_in_sds > max(threshold, np.sort(excess_in_sds, axis=None)[-MAX_WINDOWS])


def _count_inside(table: Array) -> Array:
    """The count strictly between each bin's least and greatest values."""
    rest = table[..., COUNT] - table[..., AT_LEAST] - table[..., AT_GREATEST]
    return np.where(rest > COUNT_ROUNDING * table[..., COUNT], rest, 0)
