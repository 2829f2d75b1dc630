"""A small, sorted stand-in for a sample of any size, to read its shape from."""

from typing import NamedTuple

import numpy as np

from fastlap._core.binning import add_extents
from fastlap._tally import tally
from fastlap._types import Array
from fastlap.models.observations import Observations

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
        """The spacing of a grid that nearly all the sample lies on, if there is one and some values are tied."""
        if self.counts.max() <= 1:
            return None
        # The common values come first, since one stray 2.5 among counts would halve the step.
        for values in (self.values[self.counts > max(1, self.counts.max() / 50)], self.values):
            if step := _grid_step(values):
                offsets = (self.values - values[0]) / step
                if self.counts @ (np.abs(offsets - np.round(offsets)) < 0.05) >= 0.98 * self.counts.sum():
                    return step
        return None


def _grid_step(values: Array) -> float | None:
    """The step that these ascending values would have if they lay on a grid."""
    gaps = np.diff(values)
    gaps = gaps[gaps > 1e-7 * np.quantile(gaps, 0.9)] if len(gaps) else gaps  # a smaller gap is floating-point noise
    if not len(gaps):
        return None
    step = gaps.min()
    for most in (8, 1000):  # short gaps fix the step well enough to count the steps in longer ones
        usable = gaps[gaps < most * step]
        step = usable.sum() / np.round(usable / step).sum()
    return float(step)


def _bins(observations: Observations, low: float, high: float) -> Array:
    """Rows of (count, least, greatest) for the bins of [low, high] that hold anything."""
    table = np.tile([0, np.inf, -np.inf], (BINS, 1))
    for values, weights in observations.chunks():
        add_extents(values, weights, low, high, table)
    table = table[table[:, 0] > 0]
    crowded = (table[:, 0] > CROWDED * observations.total) & (table[:, 2] - table[:, 1] > 1e-300)
    return np.vstack([table[~crowded], *(_bins(observations, *row[1:]) for row in table[crowded])])
