"""One column of the data, with what was given for it, what its ties mean, and the maps that are worth trying."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.axes import Axis
from fastlap.densities.data.grids import noisy_grid
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import Ties
from fastlap.densities.selection.maps import candidate_axes, periodic_axes

LARGEST = 1e290  # so that the maps and grids of x have room to spare
ARCS = 16  # to a period, for judging where it is emptiest


class Options(NamedTuple):
    """What the caller gave for one column."""

    bounds: tuple[float, float] | None
    period: float | None
    resolution: float | str | None

    @property
    def support(self) -> tuple[float, float]:
        """Where x may lie, which with a period is anywhere."""
        return (-math.inf, math.inf) if self.period or not self.bounds else self.bounds

    def turn(self, observations: Observations) -> tuple[float, float]:
        """The period that results are reported on."""
        assert self.period
        if self.bounds and not math.isclose(self.bounds[1] - self.bounds[0], self.period):
            raise ValueError(f"bounds={self.bounds} must span exactly one period={self.period:g}; or leave bounds out.")
        centred = -self.period / 2 <= observations.low < 0 and observations.high <= self.period / 2
        return self.bounds or ((-self.period / 2, self.period / 2) if centred else (0.0, self.period))


class Column:
    """`grain` is the length below which the data say nothing of a joint density. A given basis needs no `axes`.

    Only a column that is `alone` has `piles`, since a joint density spreads each value evenly over its interval.
    """

    def __init__(
        self, observations: Observations, sketch: Sketch, options: Options, given_basis: bool, alone: bool
    ) -> None:
        self.support, self.period = support, period = options.support, options.period
        self.observations, rows = _tidied(observations, sketch, period, options.resolution is not None)
        self.sketch, self.ties = rows, (ties := Ties.of(rows, options.resolution))
        if observations.weighting.kind == "sampling":
            self.sketch = rows.weighted(self.observations)
            self.ties = ties.reweighted(rows, self.sketch)
        self.grain, step = self.ties.width(observations.total, 0.05), ties.rounding.resolution or 0
        self.axes: dict[Axis, float] = {}
        self.piles = ties.piles(rows, support) if alone and not (period or given_basis) else []
        if period and not given_basis:
            self.axes = periodic_axes(self.sketch, period, options.turn(observations), step)
        elif not given_basis:
            self.axes = candidate_axes(rows.thinned(ties.repeats), support, step, ties.least_scale, self.piles)

    def notes(self, given_prior: bool) -> list[str]:
        ties, name, heaps, notes = self.ties, self.observations.name, self.ties.rounding.heaps, []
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
        return notes


def checked_options(
    data: list[Observations], bounds: Any, period: Any, resolution: Any, basis: Basis | None
) -> tuple[list[Options], Basis | None]:
    """The options of each column, checked against its data; and the basis with any periods."""
    count = len(data)
    if count > 1 and np.iterable(bounds) and all(entry is None for entry in bounds):
        bounds = None
    supports = checks.each("bounds", bounds, count, single=not checks.is_pairs(bounds))
    supports = [None if pair is None else checks.bounds(pair, finite=False) for pair in supports]
    periods = checks.each("period", period, count, single=isinstance(period, str) or not np.iterable(period))
    periods = [None if length is None else checks.between("period", length, 0) for length in periods]
    steps = checks.each(
        "resolution", resolution, count, single=isinstance(resolution, str) or not np.iterable(resolution)
    )
    for j, step in enumerate(steps):
        if isinstance(step, str):
            checks.choice("resolution", step, ["auto", "discrete"])
        elif step is not None:
            steps[j] = checks.between("resolution", step, 0)
    if basis is not None:
        own = list(basis.bounds) if count > 1 else [basis.bounds]
        if any(given not in (None, pair) for given, pair in zip(supports, own, strict=True)):
            raise ValueError(f"bounds={bounds} differs from the bounds of basis={basis}. Give only the basis.")
        supports, basis = own, basis.repeated(*periods) if any(periods) else basis
    options = list(map(Options, supports, periods, steps))
    for observations, given in zip(data, options, strict=True):
        _require_spread(
            observations, math.isfinite(given.support[1] - given.support[0]) or bool(given.period), given.resolution
        )
        observations.require_within(Axis(*given.support))
    return options, basis


def _tidied(
    observations: Observations, sketch: Sketch, period: float | None, rounded: bool
) -> tuple[Observations, Sketch]:
    """On one turn of any period, cut open where that matters least, and without the noise that hides a grid."""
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
    if observations.total < 2 - 1e-9 and observations.weighting.kind == "sampling":
        raise ValueError(
            f"x has an effective sample size of {observations.total:.3g} under these weights, and a density needs at "
            "least two. Add rows, or trim the largest weight."
        )
    if observations.total < 2 - 1e-9:
        raise ValueError(
            f"x has {observations.total:g} observation in all, and a density needs at least two. "
            "If there are weights, they are counts unless weight_kind='sampling' is given."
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
        and resolution in ("auto", None)
    ):
        raise ValueError(
            f"{observations.name} is constant: every value is {observations.low!r}, so the data have no spread. "
            "Give two finite bounds, or the resolution that they were rounded to."
        )
