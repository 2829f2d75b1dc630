"""Why values are tied: rounding, heaping, a point mass, or rows that were repeated."""

from typing import NamedTuple

import numpy as np

from fastlap._types import Array
from fastlap.inference.density.heaps import CLEAR, heaps_on_grid, peel
from fastlap.inference.density.sketch import Sketch
from fastlap.models.placement import Heaps, Rounding

# If the densest half of the data spans more steps than this, intervals give the same fit as points, more slowly.
FINE_ROUNDING = 32


class Ties(NamedTuple):
    """`step` is that of the grid that the data lie on, or zero, whether or not `rounding` makes intervals of it.

    If nothing else explains the ties, each distinct observation counts as `repeats` of them.
    """

    rounding: Rounding
    step: float
    repeats: float

    @classmethod
    def of(cls, sketch: Sketch, resolution: float | str | None) -> "Ties":
        if isinstance(resolution, float):
            return cls(Rounding(resolution), resolution, 1.0)
        step = _rounding_step(sketch)
        if resolution is None:
            return cls(Rounding(), step, 1.0 if step else _repeats(sketch))
        if step:
            low, high = sketch.shortest_interval(0.5)
            heaps = _joined(heaps_on_grid(sketch, step)[2])
            return cls(Rounding(step if high - low < FINE_ROUNDING * step else None, heaps), step, 1.0)
        ties, repeats = sketch.ties.copy(), _repeats(sketch)
        if found := _heaps_among_exact(sketch):
            return cls(Rounding(None, _joined(found)), 0.0, 1.0)
        found = peel(sketch.values, ties, repeats) if ties.max() > CLEAR else []
        return cls(Rounding(None, _joined(found)), 0.0, _repeats(sketch._replace(ties=ties)) if found else repeats)

    def width(self, total: float, share: float) -> float:
        """The greatest step to which this share of all the observations were rounded."""
        heaps = self.rounding.heaps
        order = np.argsort(-heaps.widths)
        return float(heaps.widths[order][heaps.counts[order].cumsum() > share * total].max(initial=self.step))

    @property
    def least_scale(self) -> float:
        """The narrowest feature that a map may magnify. Any less, and it would fit the grid."""
        widths = self.rounding.heaps.widths
        return max(self.step * (2 if self.rounding.resolution else 25), widths.min() if len(widths) else 0)

    def notes(self, sketch: Sketch, name: str) -> list[str]:
        resolution, heaps = self.rounding
        notes = [f"Each value of {name} stands for an interval of width {resolution:.6g}."] if resolution else []
        if len(heaps.values):
            steps = np.quantile(heaps.widths, [0.05, 0.95], weights=heaps.counts, method="inverted_cdf")
            notes.append(
                f"{name} is heaped: {heaps.counts.sum() / sketch.counts.sum():.0%} of it is taken as rounded more "
                f"coarsely, to steps of {' to '.join(dict.fromkeys(f'{step:.4g}' for step in steps))}."
            )
        if self.repeats > 1.2:
            notes.append(
                f"Values of {name} repeat {self.repeats:.3g} times on average, without lying on a grid. The repeats "
                "narrow the bands, but add no detail to the curve."
            )
        return notes

    def point_mass(self, sketch: Sketch, name: str, refuse: bool) -> list[str]:
        """A sentence on a value that is tied far more often than its neighbours; an error if it dominates."""
        ties, heaps = sketch.ties.copy(), self.rounding.heaps
        np.subtract.at(ties, np.searchsorted(sketch.values, heaps.values), heaps.counts)
        top = ties.argmax()
        share = ties[top] / sketch.counts.sum()
        neighbours = np.pad(sketch.ties, 1, constant_values=1)[[top, top + 2]]
        if share < 0.02 or ties[top] < 10 * neighbours.max() or len(ties) <= (8 if self.rounding.resolution else 1):
            return []
        if self.rounding.resolution:
            return [f"{name} may have a point mass: {share:.0%} of it is exactly {sketch.values[top]:g}."]
        message = (
            f"{name} has a point mass: {share:.0%} of it is exactly {sketch.values[top]:g}, which no density can "
            f"describe. Fit the other values alone, or give the resolution that {name} was rounded to."
        )
        if refuse and share >= 0.2:
            raise ValueError(message)
        return [message]


def _rounding_step(sketch: Sketch) -> float:
    """The spacing of a grid that nearly all the sample lies on, if there is one and some values are tied."""
    if sketch.ties.max() <= 1:
        return 0.0
    # The common values come first, since one stray 2.5 among counts would halve the step.
    for values in (sketch.values[sketch.ties > max(1, sketch.ties.max() / 50)], sketch.values):
        if step := _grid_step(values):
            offsets = (sketch.values - values[0]) / step
            if sketch.counts @ (np.abs(offsets - np.round(offsets)) < 0.05) >= 0.98 * sketch.counts.sum():
                return step
    return 0.0


def _grid_step(values: Array) -> float:
    """The step that these ascending values would have if they lay on a grid."""
    gaps = np.diff(values)
    gaps = gaps[gaps > 1e-7 * np.quantile(gaps, 0.9)] if len(gaps) else gaps  # a smaller gap is floating-point noise
    if not len(gaps):
        return 0.0
    step = gaps.min()
    for most in (8, 1000):  # short gaps fix the step well enough to count the steps in longer ones
        usable = gaps[gaps < most * step]
        step = usable.sum() / np.round(usable / step).sum()
    return float(step)


def _heaps_among_exact(sketch: Sketch) -> list[Heaps]:
    """Where some observations are exact and others are rounded, the tied values alone lie on a grid."""
    usual = np.quantile(sketch.ties, 0.1)
    for least in (1.5 * usual, max(sketch.ties.max() / 10, 2.5 * usual)):  # the second overlooks chance ties
        tied = sketch.ties > least
        if tied.sum() < 4 or not (step := _grid_step(sketch.values[tied])):
            continue
        offsets = (sketch.values - sketch.values[tied][0]) / step
        errors = np.abs(offsets - np.round(offsets))
        if errors[tied].max() < 1e-3 and np.ptp(offsets[tied]) < 50 * tied.sum():
            on_grid = errors <= max(2 * errors[tied].max(), 1e-9)
            ties = sketch.ties[on_grid]
            values, counts, coarser = heaps_on_grid(Sketch(sketch.values[on_grid], ties, 0 * ties), step)
            return [Heaps(values, counts, np.full(len(values), step)), *coarser]
    return []


def _joined(levels: list[Heaps]) -> Heaps:
    return Heaps(*map(np.concatenate, zip(Heaps(), *levels, strict=True)))


def _repeats(sketch: Sketch) -> float:
    """The mean multiplicity of an observation, point masses aside. One if the values are a grid of changing step."""
    ties, gaps = sketch.ties, np.diff(sketch.values)
    if ties.max() <= 1:
        return 1.0
    if len(ties) >= 5:  # as the logs of rounded data are; 29% of neighbouring gaps are this alike by chance
        alike = np.abs(np.diff(np.log(gaps))) < 0.6
        if not sketch.hidden.any() and np.average(alike, weights=ties[1:-1]) > 0.8:
            return 1.0
    usual = ties[ties <= 10 * np.quantile(ties, 0.9, method="lower")]
    return max(float(usual @ usual / usual.sum()), 1.0)
