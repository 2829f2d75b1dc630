"""A small, sorted stand-in for a sample of any size, to read its shape from."""

from typing import NamedTuple

import numpy as np

from fastlap._core.binning import add_extents
from fastlap._types import Array
from fastlap.models.observations import Observations, tally

BINS = 2**13
CROWDED = 1 / 32  # a bin with more than this share of the sample is binned again, more finely


class Sketch(NamedTuple):
    """Distinct values from the sample, ascending. Each bin's count is shared by its least and its greatest value.

    It depends on the weighted sample alone, not on its order or on whether a count came as a weight or as repeats.
    """

    values: Array
    counts: Array

    @classmethod
    def of(cls, observations: Observations) -> "Sketch":
        table = _bins(observations, observations.low, observations.high)
        return cls(*tally(table[:, 1:].ravel(), table[:, 0].repeat(2) / 2))

    def shortest_interval(self, share: float) -> tuple[float, float]:
        """The shortest span of two or more values that holds this share of the sample."""
        below = np.append(0, self.counts.cumsum())
        firsts = np.arange(len(self.values))
        lasts = np.maximum(np.searchsorted(below, below[:-1] + (share - 1e-9) * below[-1]) - 1, firsts + 1)
        firsts, lasts = firsts[lasts < len(firsts)], lasts[lasts < len(firsts)]
        widths = self.values[lasts] - self.values[firsts]
        best = np.argmax(widths <= widths.min() * (1 + 1e-5))  # the first of any ties, whatever the rounding
        return float(self.values[firsts[best]]), float(self.values[lasts[best]])

    def rounding_step(self) -> float | None:
        """The spacing of a grid that every value lies on, if there is one and some values are tied."""
        if len(self.values) < 2 or self.counts.max() <= 1:
            return None
        gaps, offsets = np.diff(self.values), self.values - self.values[0]
        low, high = self.shortest_interval(0.9)
        smallest = gaps[gaps > 1e-7 * (high - low)].min(initial=np.inf)  # a smaller gap is floating-point noise
        if not 1e-9 * offsets[-1] < smallest < np.inf:
            return None
        # Short gaps fix the step well enough to count the steps in long ones.
        multiples = np.round(gaps / smallest)
        short = multiples <= 8
        multiples = np.round(gaps * multiples[short].sum() / gaps[short].sum())
        step = offsets[-1] / multiples.sum()
        on_grid = np.abs(offsets[1:] / step - multiples.cumsum()).max() < 0.05
        return float(step) if on_grid else None


def _bins(observations: Observations, low: float, high: float) -> Array:
    """Rows of (count, least, greatest) for the bins of [low, high] that hold anything."""
    table = np.tile([0, np.inf, -np.inf], (BINS, 1))
    for values, weights in observations.chunks():
        add_extents(values, weights, low, high, table)
    table = table[table[:, 0] > 0]
    crowded = (table[:, 0] > CROWDED * observations.total) & (table[:, 2] - table[:, 1] > 1e-300)
    return np.vstack([table[~crowded], *(_bins(observations, *row[1:]) for row in table[crowded])])
