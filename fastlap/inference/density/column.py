"""One column of the data, with what was given for it, what its ties mean, and the maps that are worth trying."""

import math
from typing import Any

import numpy as np

from fastlap import _checks
from fastlap._types import Array
from fastlap.bases import Basis
from fastlap.bases.axes import Axis
from fastlap.inference.density.grids import noisy_grid
from fastlap.inference.density.sketch import Sketch
from fastlap.inference.density.support import candidate_axes, periodic_axes
from fastlap.inference.density.ties import Ties
from fastlap.models.observations import Observations

DOMINANT = 0.2  # a point mass with this share of the data is refused
LARGEST = 1e290  # so that the maps and grids of x have room to spare
ARCS = 16  # to a period, for judging where it is emptiest


class Column:
    """`grain` is the length below which the data say nothing of a joint density. A given basis needs no `axes`.

    Only a column that is `alone` has `piles`, since a joint density spreads each value evenly over its interval.
    """

    def __init__(
        self,
        observations: Observations,
        bounds: tuple[float, float] | None,
        period: float | None,
        resolution: float | str | None,
        given_basis: bool,
        alone: bool,
    ) -> None:
        support = bounds or (-math.inf, math.inf)
        _require_spread(observations, math.isfinite(support[1] - support[0]) or bool(period), resolution)
        self.support, self.period = (-math.inf, math.inf) if period else support, period
        observations.require_within(Axis(*self.support))
        self.observations, self.sketch = _tidied(observations, period, resolution is not None)
        self.ties = ties = Ties.of(self.sketch, resolution)
        self.grain, step = ties.width(observations.total, 0.05), ties.rounding.resolution or 0
        if (
            not (given_basis or step)
            and self.sketch.ties[ties.point_masses].max(initial=0) >= DOMINANT * observations.total
        ):
            raise ValueError(self._point_mass())
        self.axes: dict[Axis, float] = {}
        self.piles = ties.piles(self.sketch, support) if alone and not (period or given_basis) else []
        if period and not given_basis:
            centred = -period / 2 <= observations.low < 0 and observations.high <= period / 2
            turn = bounds or ((-period / 2, period / 2) if centred else (0.0, period))
            self.axes = periodic_axes(self.sketch, period, turn, step)
        elif not given_basis:
            self.axes = candidate_axes(self.sketch.thinned(ties.repeats), support, step, ties.least_scale, self.piles)

    def notes(self, given_prior: bool) -> list[str]:
        ties, name, heaps, notes = self.ties, self.observations.name, self.ties.heaps, []
        if ties.rounding.resolution:
            notes.append(f"Each value of {name} stands for an interval of width {ties.rounding.resolution:.6g}.")
        for pile in self.piles:
            notes.append(f"{name} piles up at {pile:.10g}, which is taken as its edge. If it is not, give bounds.")
        if len(ties.rounding.steps.values):
            notes.append(f"{name} lies on a grid of changing step, and each tied value stands for its interval.")
        if len(heaps.values):
            widths = np.quantile(heaps.widths, [0.05, 0.95], weights=heaps.counts, method="inverted_cdf")
            notes.append(
                f"{name} is heaped: {heaps.counts.sum() / self.observations.total:.0%} of it is taken as rounded more "
                f"coarsely, to steps of {' to '.join(dict.fromkeys(f'{width:.6g}' for width in widths))}."
            )
        if ties.repeats > 1.2 and not (given_prior or ties.step or len(self.sketch.values) == 1):
            notes.append(
                f"Values of {name} repeat {ties.repeats:.3g} times on average, without lying on a grid. The repeats "
                "narrow the bands, but add no detail to the curve."
            )
        return [*notes, self._point_mass()] if len(ties.point_masses) else notes

    def _point_mass(self) -> str:
        """A sentence on the greatest."""
        top = self.ties.point_masses[self.sketch.ties[self.ties.point_masses].argmax()]
        name, value = self.observations.name, self.sketch.values[top]
        value = round(value % self.period / self.period, 9) % 1 * self.period if self.period else value
        found = f"{self.sketch.ties[top] / self.observations.total:.0%} of it is exactly {value:g}"
        if self.ties.rounding.resolution:
            return f"{name} may have a point mass: {found}."
        return (
            f"{name} has a point mass: {found}, which no density can describe. "
            f"Fit the other values alone, or give the resolution that {name} was rounded to."
        )


def describe(
    data: list[Observations], bounds: Any, period: Any, resolution: Any, basis: Basis | None
) -> tuple[list[Column], Basis | None]:
    """Each column with its options checked, and the basis with any periods."""
    count = len(data)
    if count > 1 and np.iterable(bounds) and all(entry is None for entry in bounds):
        bounds = None
    supports = _checks.each("bounds", bounds, count, single=not _checks.is_pairs(bounds))
    supports = [None if pair is None else _checks.bounds(pair, finite=False) for pair in supports]
    periods = _checks.each("period", period, count, single=isinstance(period, str) or not np.iterable(period))
    periods = [None if length is None else _checks.between("period", length, 0) for length in periods]
    steps = _checks.each(
        "resolution", resolution, count, single=isinstance(resolution, str) or not np.iterable(resolution)
    )
    for j, step in enumerate(steps):
        if isinstance(step, str):
            _checks.choice("resolution", step, ["auto"])
        elif step is not None:
            steps[j] = _checks.between("resolution", step, 0)
    if basis is not None:
        own = list(basis.bounds) if count > 1 else [basis.bounds]
        if any(given not in (None, pair) for given, pair in zip(supports, own, strict=True)):
            raise ValueError(f"bounds={bounds} differs from the bounds of basis={basis}. Give only the basis.")
        supports, basis = own, basis.repeated(*periods) if any(periods) else basis
    options = zip(data, supports, periods, steps, strict=True)
    return [Column(*each, given_basis=basis is not None, alone=count == 1) for each in options], basis


def _tidied(observations: Observations, period: float | None, rounded: bool) -> tuple[Observations, Sketch]:
    """On one turn of any period, cut open where that matters least, and without the noise that hides a grid."""
    sketch = Sketch.of(observations)
    if period:
        cut = _emptiest_place(sketch, period)
        observations = observations.mapped(lambda x: x - period * np.floor((x - cut) / period), observations.name)
        sketch = Sketch.of(observations)
    if rounded and (found := noisy_grid(sketch)):
        (origin, step), low, high = found, observations.low, observations.high

        def snapped(x: Array) -> Array:
            nearest = np.clip(origin + step * np.round((x - origin) / step), low, high)
            return np.where(np.abs(x - nearest) < 0.05 * step, nearest, x)

        observations = observations.mapped(snapped, observations.name)
        sketch = Sketch.of(observations)
    return observations, sketch


def _emptiest_place(sketch: Sketch, period: float) -> float:
    """The middle of the gap around which an arc holds the fewest observations."""
    order = np.argsort(sketch.values % period, kind="stable")
    angles, counts = sketch.values[order] % period, sketch.counts[order]
    around, below = np.concatenate([angles - period, angles, angles + period]), np.tile(counts, 3).cumsum()
    gaps = np.diff(angles, append=angles[0] + period)
    middles = angles + gaps / 2
    held = np.diff(np.interp(np.add.outer([-period / ARCS, period / ARCS], middles), around, below), axis=0)[0]
    return float(middles[np.argmin(np.where(gaps > 0.01 * gaps.mean(), held, np.inf))] - period)


def _require_spread(observations: Observations, bounded: bool, resolution: float | str | None) -> None:
    if observations.total < 2 - 1e-9:
        raise ValueError(
            f"x has {observations.total:g} observation in all, and a density needs at least two. "
            "If there are weights, they are counts: scale them to sum to the sample size."
        )
    low, high = observations.low, observations.high
    if max(-low, high) > LARGEST or 0 < high - low < 1 / LARGEST:
        raise ValueError(
            f"{observations.name} runs from {low:g} to {high:g}, but its size must be below {LARGEST:g} and its range "
            f"above {1 / LARGEST:g}. Change its units, or take logs."
        )
    if (
        observations.high - observations.low <= 4 * math.ulp(observations.low)
        and not bounded
        and not isinstance(resolution, float)
    ):
        raise ValueError(
            f"{observations.name} is constant: every value is {observations.low!r}, so the data have no spread. "
            "Give two finite bounds, or the resolution that they were rounded to."
        )
