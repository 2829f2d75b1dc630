"""The `bounds`, `period` and `resolution` that a user gave, sorted out by column and checked against the data."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlap._util import checks
from fastlap.bases import Basis
from fastlap.bases.axes import Axis
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.sketch import COUNT_ROUNDING

# The greatest size of x, and one over its least range. It leaves the maps and grids of x a factor of 1e18 to spare.
LARGEST = 1e290
# Values within this many units in the last place differ only by the rounding of a few operations.
CONSTANT_ULPS = 4


class Options(NamedTuple):
    """What the caller gave for one column."""

    bounds: tuple[float, float] | None
    period: float | None
    resolution: float | str | None

    @property
    def support(self) -> tuple[float, float]:
        """Where x may lie, which with a period is anywhere."""
        if self.period or not self.bounds:
            return -math.inf, math.inf
        return self.bounds

    @property
    def given_step(self) -> float:
        """The resolution if it is a number, and otherwise zero."""
        return self.resolution if isinstance(self.resolution, float) else 0.0

    def reported_period(self, observations: Observations) -> tuple[float, float]:
        """The one period that results are reported on: the bounds if given, or else the one that suits the data."""
        assert self.period
        if self.bounds:
            if not math.isclose(self.bounds[1] - self.bounds[0], self.period):
                raise ValueError(
                    f"bounds={self.bounds} must span exactly one period={self.period:g}; or leave bounds out."
                )
            return self.bounds
        half = self.period / 2
        if -half <= observations.low < 0 and observations.high <= half:
            return -half, half
        return 0.0, self.period


def checked_options(
    columns: list[Observations], bounds: Any, period: Any, resolution: Any, basis: Basis | None
) -> tuple[list[Options], Basis | None]:
    """The options of each column, checked against its data; and the basis, made periodic if there are periods."""
    count = len(columns)
    supports = _each_support(bounds, count)
    periods = [_checked_period(one) for one in _each("period", period, count)]
    resolutions = [_checked_resolution(one) for one in _each("resolution", resolution, count)]
    if basis is not None:
        of_basis = list(basis.bounds) if count > 1 else [basis.bounds]
        if any(given not in (None, pair) for given, pair in zip(supports, of_basis, strict=True)):
            raise ValueError(f"bounds={bounds} differs from the bounds of basis={basis}. Give only the basis.")
        supports = of_basis
        if any(periods):
            basis = basis.repeated(*periods)

    options = [Options(*given) for given in zip(supports, periods, resolutions, strict=True)]
    for observations, given in zip(columns, options, strict=True):
        _require_two_observations(observations)
        _require_usable_spread(observations, given)
        observations.require_within(Axis(*given.support))
    return options, basis


def _each(name: str, value: Any, count: int) -> list[Any]:
    """An entry for each column, from one number or word for all, or from a sequence."""
    return checks.each(name, value, count, single=isinstance(value, str) or not np.iterable(value))


def _each_support(bounds: Any, count: int) -> list[tuple[float, float] | None]:
    if count > 1 and np.iterable(bounds) and all(entry is None for entry in bounds):
        bounds = None
    pairs = checks.each("bounds", bounds, count, single=not checks.is_pairs(bounds))
    return [None if pair is None else checks.bounds(pair, finite=False) for pair in pairs]


def _checked_period(period: Any) -> float | None:
    return None if period is None else checks.between("period", period, 0)


def _checked_resolution(resolution: Any) -> float | str | None:
    if isinstance(resolution, str):
        checks.choice("resolution", resolution, ["auto", "discrete"])
        return resolution
    return None if resolution is None else checks.between("resolution", resolution, 0)


def _require_two_observations(observations: Observations) -> None:
    if observations.total >= 2 - COUNT_ROUNDING:
        return
    if observations.weighting.kind == "sampling":
        raise ValueError(
            f"x has an effective sample size of {observations.total:.3g} under these weights, and a density needs at "
            "least two. Add rows, or trim the largest weight."
        )
    raise ValueError(
        f"x has {observations.total:g} observation in all, and a density needs at least two. "
        "If there are weights, they are counts unless weight_kind='sampling' is given."
    )


def _require_usable_spread(observations: Observations, options: Options) -> None:
    """Constant data can be fitted only if bounds, a period or a resolution give them a scale."""
    low, high = observations.low, observations.high
    if max(-low, high) > LARGEST or 0 < high - low < 1 / LARGEST:
        raise ValueError(
            f"{observations.name} runs from {low:g} to {high:g}, but its size must be below {LARGEST:g} and its range "
            f"above {1 / LARGEST:g}. Change its units, or take logs."
        )
    is_constant = high - low <= CONSTANT_ULPS * math.ulp(low)
    is_bounded = math.isfinite(options.support[1] - options.support[0]) or bool(options.period)
    if is_constant and not is_bounded and options.resolution in ("auto", None):
        raise ValueError(
            f"{observations.name} is constant: every value is {low!r}, so the data have no spread. "
            "Give two finite bounds, or the resolution that they were rounded to."
        )
