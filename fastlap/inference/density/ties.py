"""Why values are tied: rounding, heaping, a point mass, or rows that were repeated."""

from typing import NamedTuple

import numpy as np

from fastlap._types import Array, Mask
from fastlap.inference.density.heaps import heaps_on_grid, peel
from fastlap.inference.density.sketch import Sketch
from fastlap.models.placement import Heaps, Intervals, Rounding

# If the densest half of the data spans more steps than this, intervals give the same fit as points, more slowly.
FINE_ROUNDING = 32
POINT_MASS, DOMINANT = 0.02, 0.2  # shares of the data at one value, for it to be named, and refused
UNEVEN_WEIGHTS = 1.5  # with more repeats than this, a value that stands out is put down to its weight
FINEST_HEAP = 1e-3  # as a share of the densest half. Single precision has finer ones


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
        if sketch.ties.max() <= 1 or len(sketch.values) == 1:
            return cls(Rounding(), 0.0, 1.0)
        step = _rounding_step(sketch)
        uneven = _is_uneven_grid(sketch, step)
        step, repeats = step * (not uneven), 1.0 if step or uneven else _repeats(sketch.ties)
        if resolution is None:
            return cls(Rounding(), step, repeats)
        low, high = sketch.shortest_interval(0.5)
        if step:
            coarse = high - low < FINE_ROUNDING * step or _has_crowded_step(sketch)
            return cls(
                Rounding(step if coarse else None, _joined(heaps_on_grid(sketch, step)[2], high - low)), step, 1.0
            )
        if not uneven and (found := _heaps_among_exact(sketch)):
            return cls(Rounding(None, _joined(found, high - low)), 0.0, 1.0)
        left = sketch.ties.copy()
        heaps = _joined(peel(sketch.values, left) if repeats < UNEVEN_WEIGHTS else [], high - low)
        if not uneven:
            return cls(Rounding(None, heaps), 0.0, repeats)
        below, above = grid_gaps(sketch.values, left)[:, left >= 2] / 2
        steps = Intervals(sketch.values[left >= 2], left[left >= 2], below, above)
        return cls(Rounding(None, heaps, steps), 0.0, 1.0)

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
        resolution, heaps, steps = self.rounding
        notes = [f"Each value of {name} stands for an interval of width {resolution:.6g}."] if resolution else []
        if len(steps.values):
            notes.append(f"{name} lies on a grid of changing step, and each tied value stands for its interval.")
        if len(heaps.values):
            widths = np.quantile(heaps.widths, [0.05, 0.95], weights=heaps.counts, method="inverted_cdf")
            notes.append(
                f"{name} is heaped: {heaps.counts.sum() / sketch.counts.sum():.0%} of it is taken as rounded more "
                f"coarsely, to steps of {' to '.join(dict.fromkeys(f'{width:.6g}' for width in widths))}."
            )
        if self.repeats > 1.2:
            notes.append(
                f"Values of {name} repeat {self.repeats:.3g} times on average, without lying on a grid. The repeats "
                "narrow the bands, but add no detail to the curve."
            )
        return notes

    def unheaped(self, sketch: Sketch) -> Array:
        """The ties, less those that were rounded more coarsely."""
        heaps = self.rounding.heaps
        return sketch.ties - np.bincount(np.searchsorted(sketch.values, heaps.values), heaps.counts, len(sketch.ties))

    def point_masses(self, sketch: Sketch) -> Mask:
        """The values that hold a fair share of the data, and are tied far more often than their neighbours."""
        ties, beside = self.unheaped(sketch), np.pad(sketch.ties, 1)
        usual = np.maximum(np.maximum(beside[:-2], beside[2:]), max(min(self.repeats, np.sort(ties)[-2:][0]), 1))
        enough = len(ties) > (8 if self.rounding.resolution else 1)
        return (ties >= POINT_MASS * sketch.counts.sum()) & (ties >= 10 * usual) & enough

    def point_mass_note(self, sketch: Sketch, name: str, refuse: bool) -> list[str]:
        """On the greatest one. It is an error if that dominates."""
        if not (found := self.point_masses(sketch)).any():
            return []
        top = (sketch.ties * found).argmax()
        share = sketch.ties[top] / sketch.counts.sum()
        if self.rounding.resolution:
            return [f"{name} may have a point mass: {share:.0%} of it is exactly {sketch.values[top]:g}."]
        message = (
            f"{name} has a point mass: {share:.0%} of it is exactly {sketch.values[top]:g}, which no density can "
            f"describe. Fit the other values alone, or give the resolution that {name} was rounded to."
        )
        if refuse and share >= DOMINANT:
            raise ValueError(message)
        return [message]


def grid_gaps(values: Array, counts: Array) -> Array:
    """The gaps below and above each value if it and its neighbours look like a grid, or else the lesser one twice."""
    gaps, beside = np.pad(np.diff(values), 1, "edge"), np.pad(counts, 1)
    both = np.array([gaps[:-1], gaps[1:]])
    on_grid = (np.minimum(beside[:-2], beside[2:]) >= 1.5) & (both.max(axis=0) < 11 * both.min(axis=0))
    return np.where(on_grid, both, both.min(axis=0))  # a step may grow tenfold


def _rounding_step(sketch: Sketch) -> float:
    """The spacing of a grid that nearly all the sample lies on, or zero."""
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


def _joined(levels: list[Heaps], densest_half: float) -> Heaps:
    heaps = Heaps(*map(np.concatenate, zip(Heaps(), *levels, strict=True)))
    return Heaps(*(field[(heaps.widths > FINEST_HEAP * densest_half) & (heaps.counts > 0)] for field in heaps))


def _is_uneven_grid(sketch: Sketch, step: float) -> bool:
    """Whether the step changes along the data, as with significant digits, or the logs of rounded values."""
    gaps, ties = np.diff(sketch.values), sketch.ties[1:-1]
    if len(ties) < 3 or sketch.hidden.sum() > 0.1 * ties.sum():
        return False
    alike = np.abs(np.diff(np.log(gaps))) < 0.6  # as 29% of neighbouring gaps are by chance
    on_step = np.minimum(gaps[:-1], gaps[1:]) < 1.5 * step
    return bool(np.average(alike, weights=ties) > 0.8 and np.average(on_step, weights=ties) < 0.7)


def _has_crowded_step(sketch: Sketch) -> bool:
    """Whether a narrow peak or a pole, and not a point mass, puts much of the data in one step."""
    top = int(sketch.ties.argmax())
    beside = np.pad(sketch.ties, 1)[[top, top + 2]].max()
    return bool(max(sketch.counts.sum() / FINE_ROUNDING, 20) < sketch.ties[top] < 10 * beside)


def _repeats(ties: Array) -> float:
    """The mean multiplicity of an observation, point masses aside."""
    usual = ties[ties <= 10 * np.quantile(ties, 0.9, method="lower")]
    return max(float(usual @ usual / usual.sum()), 1.0)
