"""Why values are tied: rounding, heaping, or rows that were repeated."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.data.grids import grid_gaps, is_uneven_grid, rounding_step
from fastlap.densities.data.heaps import heaps_among_exact, heaps_on_grid, peel
from fastlap.densities.data.placement import Heaps, Intervals, Rounding
from fastlap.densities.data.sketch import Sketch

# If the densest half of the data spans more steps than this, intervals give the same fit as points, more slowly.
FINE_ROUNDING = 32
UNEVEN_WEIGHTS = 1.5  # with more repeats than this, a value that stands out is put down to its weight
REPEATED = 5  # copies of a value, which chance does not give on a grid that is half empty
FINEST_HEAP = 1e-3  # as a share of the densest half. Single precision has finer ones
# The smoothness of constant data is chosen as if they had at most this many: more only steepen the walls around them.
MOST_IF_CONSTANT = 1e6
PILE, LEAST_PILE = 2, 10  # an extreme value is an edge if it has this many times its neighbour's count, and this many


class Ties(NamedTuple):
    """`step` is that of the grid that the data lie on, or zero, whether or not `rounding` makes intervals of it.

    If nothing else explains the ties, each distinct observation counts as `repeats` of them.
    """

    rounding: Rounding
    step: float = 0.0
    repeats: float = 1.0

    @classmethod
    def of(cls, sketch: Sketch, resolution: float | str | None) -> "Ties":
        ties, total = cls._found(sketch, resolution), float(sketch.counts.sum())
        if total > MOST_IF_CONSTANT and total - sketch.ties.max() <= total / MOST_IF_CONSTANT:
            return ties._replace(repeats=total / MOST_IF_CONSTANT)
        return ties

    @classmethod
    def _found(cls, sketch: Sketch, resolution: float | str | None) -> "Ties":
        given = resolution if isinstance(resolution, float) else None
        if sketch.ties.max() <= 1 or len(sketch.values) == 1:
            return cls(Rounding(given), given or 0.0)
        return cls._rounded(sketch, given, resolution is not None)

    @classmethod
    def _rounded(cls, sketch: Sketch, given: float | None, modelled: bool) -> "Ties":
        step, (low, high) = rounding_step(sketch), sketch.shortest_interval(0.5)
        finest, uneven = FINEST_HEAP * (high - low), not given and is_uneven_grid(sketch, step)
        if given and not math.isclose(step, given, rel_tol=1e-3):
            return cls(Rounding(given), given)
        if step and not (given or uneven) and _is_repeated(sketch, step, low, high):
            return cls(Rounding(), 0.0, _repeats(sketch.ties))
        step, repeats = step * (not uneven), 1.0 if step or uneven else _repeats(sketch.ties)
        if not modelled:
            return cls(Rounding(), step, repeats)
        if step:
            coarse = high - low < FINE_ROUNDING * step or _has_crowded_step(sketch)
            heaps = _joined(heaps_on_grid(sketch, step)[2], finest)
            return cls(Rounding(given or (step if coarse else None), heaps), step)
        if not uneven and (found := heaps_among_exact(sketch)):
            return cls(Rounding(None, _joined(found, finest)))
        left = sketch.ties.copy()
        heaps = _joined(peel(sketch.values, left) if repeats < UNEVEN_WEIGHTS else [], finest)
        if not uneven:
            return cls(Rounding(None, heaps), 0.0, repeats)
        below, above = grid_gaps(sketch.values, left)[:, left >= 2] / 2
        return cls(Rounding(None, heaps, Intervals(sketch.values[left >= 2], left[left >= 2], below, above)))

    def reweighted(self, rows: Sketch, weighted: Sketch) -> "Ties":
        """These ties, which were found among unweighted `rows`, with the weights that the same values have."""

        def counts(values: Array, unweighted: Array) -> Array:
            at = np.searchsorted(rows.values, values)
            return unweighted * weighted.ties[at] / rows.ties[at]

        resolution, heaps, steps = self.rounding
        heaps = heaps._replace(counts=counts(heaps.values, heaps.counts))
        steps = steps._replace(counts=counts(steps.values, steps.counts))
        return self._replace(rounding=Rounding(resolution, heaps, steps))

    def piles(self, sketch: Sketch, bounds: tuple[float, float]) -> list[float]:
        """The extreme values on which rounded data pile up, unless a bound says where in that interval they end.

        The data leave the shape within an interval free, and the curve would go on rising to its outer end.
        """
        step, found = self.rounding.resolution, []
        if not step or len(sketch.values) < 2:
            return []
        for end, bound in zip((0, -1), bounds, strict=True):
            distances = np.abs(sketch.values - sketch.values[end]) / step
            own, beside = sketch.ties[end], sketch.counts[(distances > 0) & (distances < 1.5)].sum()
            clear = own - PILE * beside > math.sqrt(own + PILE**2 * beside)  # by more than the sd of chance
            if clear and own >= LEAST_PILE and abs(bound - sketch.values[end]) > 0.51 * step:
                found.append(float(sketch.values[end]))
        return found

    def unheaped(self, sketch: Sketch) -> Array:
        """The ties, less those that were rounded more coarsely."""
        heaps = self.rounding.heaps
        return sketch.ties - np.bincount(np.searchsorted(sketch.values, heaps.values), heaps.counts, len(sketch.ties))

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


def _is_repeated(sketch: Sketch, step: float, low: float, high: float) -> bool:
    """Whether nearly every value is tied although the grid is mostly empty from `low` to `high`."""
    occupied = np.count_nonzero((low <= sketch.values) & (sketch.values <= high))
    return bool(occupied < (high - low) / step / 2 and np.quantile(sketch.ties, 0.1) >= REPEATED)


def _has_crowded_step(sketch: Sketch) -> bool:
    """Whether a narrow peak or a pole, and not a point mass, puts much of the data in one step."""
    top = int(sketch.ties.argmax())
    beside = np.pad(sketch.ties, 1)[[top, top + 2]].max()
    return bool(max(sketch.counts.sum() / FINE_ROUNDING, 20) < sketch.ties[top] < 10 * beside)


def _repeats(ties: Array) -> float:
    """The mean multiplicity of an observation. Heaps among single values, and point masses, are left out."""
    ordered = np.sort(ties)
    if np.quantile(ordered, 0.9, method="lower") <= 2 * ordered[0]:
        usual = ordered[ordered <= 20 * ordered[0]]
    else:
        leaps = np.flatnonzero(ordered[1:] >= 10 * ordered[:-1])
        usual = ordered[: 1 + leaps[leaps >= 0.9 * len(ties) - 1].min(initial=len(ties))]
    return max(float(usual @ usual / usual.sum()), 1.0)


def _joined(levels: list[Heaps], finest: float = 0.0) -> Heaps:
    heaps = Heaps(*map(np.concatenate, zip(Heaps(), *levels, strict=True)))
    return Heaps(*(field[(heaps.widths > finest) & (heaps.counts > 0)] for field in heaps))
