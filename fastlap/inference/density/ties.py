"""Why values are tied: rounding, heaping, a point mass, or rows that were repeated."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._types import Array, Indices
from fastlap.inference.density.grids import grid_gaps, is_uneven_grid, rounding_step
from fastlap.inference.density.heaps import heaps_among_exact, heaps_on_grid, peel
from fastlap.inference.density.sketch import Sketch
from fastlap.models.placement import Heaps, Intervals, Rounding

# If the densest half of the data spans more steps than this, intervals give the same fit as points, more slowly.
FINE_ROUNDING = 32
UNEVEN_WEIGHTS = 1.5  # with more repeats than this, a value that stands out is put down to its weight
FINEST_HEAP = 1e-3  # as a share of the densest half. Single precision has finer ones
POINT_MASS = 0.02  # the least share of the data for one value to be named
POINT_MASS_REACH = 0.005  # it is spread as far as this share of the others lie from it
# The smoothness of constant data is chosen as if they had at most this many: more only steepen the walls around them.
MOST_IF_CONSTANT = 1e6
PILE, LEAST_PILE = 2, 10  # an extreme value is an edge if it has this many times its neighbour's count, and this many


class Ties(NamedTuple):
    """`step` is that of the grid that the data lie on, or zero, whether or not `rounding` makes intervals of it.

    If nothing else explains the ties, each distinct observation counts as `repeats` of them. `point_masses` index the
    sketch, and end the heaps in `rounding` unless it has a resolution.
    """

    rounding: Rounding
    step: float = 0.0
    repeats: float = 1.0
    point_masses: Indices = np.empty(0, np.intp)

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
        ties = cls._rounded(sketch, given, resolution is not None)
        atoms = ties._point_masses(sketch)
        if ties.rounding.resolution or not len(atoms):
            return ties._replace(point_masses=atoms)
        spread = Heaps(sketch.values[atoms], ties.unheaped(sketch)[atoms], _reach(sketch, atoms))
        return ties._replace(
            rounding=ties.rounding._replace(heaps=_joined([ties.rounding.heaps, spread])), point_masses=atoms
        )

    @classmethod
    def _rounded(cls, sketch: Sketch, given: float | None, modelled: bool) -> "Ties":
        step, (low, high) = rounding_step(sketch), sketch.shortest_interval(0.5)
        finest, uneven = FINEST_HEAP * (high - low), not given and is_uneven_grid(sketch, step)
        if given and not math.isclose(step, given, rel_tol=1e-3):
            return cls(Rounding(given), given)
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

    def _point_masses(self, sketch: Sketch) -> Indices:
        """The values that hold a fair share of the data, and are tied far more often than their neighbours."""
        ties, beside = self.unheaped(sketch), np.pad(sketch.ties, 1)
        weight = min(self.repeats, np.sort(ties)[-2]) * (3 if self.repeats > UNEVEN_WEIGHTS else 1)
        usual = np.maximum(np.maximum(beside[:-2], beside[2:]), max(weight, 1))
        enough = len(ties) > 8 or not self.rounding.resolution
        return np.flatnonzero((ties >= POINT_MASS * sketch.counts.sum()) & (ties >= 10 * usual) & enough)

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

    @property
    def heaps(self) -> Heaps:
        """Without the point masses."""
        count = len(self.rounding.heaps.values) - len(self.point_masses) * (not self.rounding.resolution)
        return Heaps(*(field[:count] for field in self.rounding.heaps))

    def unheaped(self, sketch: Sketch) -> Array:
        """The ties, less those that were rounded more coarsely."""
        heaps = self.rounding.heaps
        return sketch.ties - np.bincount(np.searchsorted(sketch.values, heaps.values), heaps.counts, len(sketch.ties))

    def width(self, total: float, share: float) -> float:
        """The greatest step to which this share of all the observations were rounded."""
        heaps = self.heaps
        order = np.argsort(-heaps.widths)
        return float(heaps.widths[order][heaps.counts[order].cumsum() > share * total].max(initial=self.step))

    @property
    def least_scale(self) -> float:
        """The narrowest feature that a map may magnify. Any less, and it would fit the grid."""
        widths = self.rounding.heaps.widths
        return max(self.step * (2 if self.rounding.resolution else 25), widths.min() if len(widths) else 0)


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


def _reach(sketch: Sketch, atoms: Indices) -> Array:
    """How wide each point mass is taken to be. A spline would otherwise chase it without end, and ring around it."""
    counts = sketch.counts.copy()
    counts[atoms] = 0
    below, share = counts.cumsum() - counts / 2, max(POINT_MASS_REACH * counts.sum(), 5)
    ends = np.interp(np.add.outer([-share, share], below[atoms]), below, sketch.values, -np.inf, np.inf)
    widths = 2 * np.abs(ends - sketch.values[atoms]).min(axis=0)
    return np.minimum(widths, np.ptp(sketch.values[counts > 0] if np.count_nonzero(counts) > 1 else sketch.values) / 20)


def _joined(levels: list[Heaps], finest: float = 0.0) -> Heaps:
    heaps = Heaps(*map(np.concatenate, zip(Heaps(), *levels, strict=True)))
    return Heaps(*(field[(heaps.widths > finest) & (heaps.counts > 0)] for field in heaps))
