"""Maps from the units of x to u in [0, 1], where bases live. A log density is relative to the uniform law of u."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array, Chunks, Mask, SimpleMap
from fastlap.bases.warps import Asinh, Linear, Warp


class Space(ABC):
    """A map from x to the unit interval, or from rows of x to the unit cube."""

    axes: list["Axis"]  # one for each column
    dimensions = 1
    periodic = False
    simple: SimpleMap | None = None  # if that is all there is to it

    @property
    @abstractmethod
    def bounds(self) -> Any:
        """(low, high), or such a pair for each column."""

    @abstractmethod
    def outside(self, x: Array) -> Mask:
        """For each entry."""

    @abstractmethod
    def to_unit(self, x: Array) -> Array:
        """For x within the bounds."""

    @abstractmethod
    def from_unit(self, u: Array) -> Array: ...

    @abstractmethod
    def log_slope(self, x: Array) -> Array | float:
        """log |du/dx|"""

    @abstractmethod
    def repeated(self, periods: list[float | None]) -> "Space":
        """With a period, or None, for each column."""

    def log_jacobian(self, x: Array, weights: Array | None) -> float:
        """The weighted sum of `log_slope`."""
        log_slopes = self.log_slope(x)
        if isinstance(log_slopes, np.ndarray):
            return float(log_slopes.sum() if weights is None else weights @ log_slopes)
        return log_slopes * (len(x) if weights is None else float(weights.sum()))

    def units(self, chunks: Chunks) -> Chunks:
        return ((self.to_unit(x), weights) for x, weights in chunks)

    def between(self, low: float, high: float) -> "Space":
        """The same map for x in this range, by a shorter way if there is one."""
        return self

    def lattice(self, count: int) -> Array:
        """This many u, spread evenly. In a cube they step by powers of the generalised golden ratio."""
        places = (np.arange(count) + 0.5) / count
        if self.dimensions == 1:
            return places
        ratio = max(np.roots([1, *[0] * (self.dimensions - 2), -1, -1]).real)
        return np.column_stack([places, np.outer(places * count, ratio ** -np.arange(1.0, self.dimensions)) % 1])


class Axis(Space):
    """The linear map from [low, high]."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high, self.axes = low, high, [self]

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def outside(self, x: Array) -> Mask:
        return (x < self.low) | (x > self.high) | np.isinf(x)

    def to_unit(self, x: Array) -> Array:
        return (x - self.low) / (self.high - self.low)

    def from_unit(self, u: Array) -> Array:
        return np.where(u < 1, np.minimum(self.low + u * (self.high - self.low), self.high), self.high)

    def log_slope(self, x: Array) -> Array | float:
        return -math.log(self.high - self.low)

    def repeated(self, periods: list[float | None]) -> "Axis":
        (period,) = periods
        if period and not math.isclose(self.high - self.low, period):
            raise ValueError(f"The bounds of the basis, {self.bounds}, must span exactly one period={period:g}.")
        return PeriodicAxis(self.low, self.high) if period and not self.periodic else self

    def __repr__(self) -> str:
        return f"({self.low:.12g}, {self.high:.12g})"


class PeriodicAxis(Axis):
    """The linear map from one period, [low, high], repeated along the whole line."""

    periodic = True

    def outside(self, x: Array) -> Mask:
        return np.isinf(x)

    def to_unit(self, x: Array) -> Array:
        return super().to_unit(x) % 1

    def __repr__(self) -> str:
        return f"{super().__repr__()} repeated"


class FocusedAxis(PeriodicAxis):
    """A smooth map of the period that magnifies by 1 / scale at `centre`: tan(angle / 2) is divided by `scale`."""

    def __init__(self, low: float, high: float, centre: float, scale: float) -> None:
        super().__init__(low, high)
        self._centre, self._scale, self._radians = centre, scale, math.pi / (high - low)
        self._start = _turned(np.array([self._radians * (low - centre)]), 1 / scale)[0]

    def to_unit(self, x: Array) -> Array:
        return (_turned(self._radians * (x - self._centre), 1 / self._scale) - self._start) / math.pi % 1

    def from_unit(self, u: Array) -> Array:
        x = self._centre + _turned(self._start + math.pi * u, self._scale) / self._radians
        return np.select([u <= 0, u >= 1], [self.low, self.high], np.clip(x, self.low, self.high))

    def log_slope(self, x: Array) -> Array | float:
        half = self._radians * (x - self._centre)
        return super().log_slope(x) - np.log(self._scale * np.cos(half) ** 2 + np.sin(half) ** 2 / self._scale)

    def __repr__(self) -> str:
        return f"{super().__repr__()}, magnified {1 / self._scale:.3g} times at {self._centre:.6g}"


def _turned(angles: Array, factor: float) -> Array:
    """arctan(factor tan(angle)), continued so that it keeps rising."""
    whole = math.pi * np.round(angles / math.pi)
    return whole + np.arctan2(factor * np.sin(angles - whole), np.cos(angles - whole))


class TailedAxis(Axis):
    """A map that spends [0, 1] on the data and still reaches infinite or distant bounds.

    u is linear in t = warp(x) on `core`, an interval of x, and levels off as tanh(distance / width) beyond each end.
    A density that is bounded in u so gets tails that are exponential in t, and is positive everywhere in the bounds.
    """

    def __init__(
        self, bounds: tuple[float, float], warp: Warp, core: tuple[float, float], widths: tuple[float, float]
    ) -> None:
        super().__init__(*bounds)
        self.warp, self._core, self._widths = warp, core, widths
        self._core_in_t = warp(np.array(core))
        self._start, end = self._levelled(np.array(bounds))
        self._span = end - self._start

    def between(self, low: float, high: float) -> Axis:
        inside = self._core[0] <= low and high <= self._core[1]
        return _Core(self.bounds, self.warp, self._start, self._span) if inside else self

    @np.errstate(over="ignore")
    def _levelled(self, x: Array) -> Array:
        t = self.warp(x)
        for inside, start, width in self._tails(t, self._core_in_t):
            t[inside] = start + width * np.tanh((t[inside] - start) / width)
        return t

    def to_unit(self, x: Array) -> Array:
        return (self._levelled(x) - self._start) / self._span

    @np.errstate(over="ignore")
    def from_unit(self, u: Array) -> Array:
        t = self._start + u * self._span
        for inside, start, width in self._tails(t, self._core_in_t):
            t[inside] = start + width * np.arctanh(np.clip((t[inside] - start) / width, -1 + 2e-16, 1 - 2e-16))
        return np.select([u <= 0, u >= 1], [self.low, self.high], np.clip(self.warp.inverse(t), self.low, self.high))

    @np.errstate(over="ignore")
    def log_slope(self, x: Array) -> Array | float:
        result = self.warp.log_slope(x) - math.log(self._span)
        for inside, start, width in self._tails(x, self._core):
            result = np.full(x.shape, result)
            result[inside] -= 2 * _log_cosh((self.warp(x[inside]) - start) / width)
        return result

    def _tails(self, values: Array, core: Any) -> Iterator[tuple[Mask, float, float]]:
        """For each tail that some of these x or t are in: which they are, where it starts in t, and its width."""
        tails = zip([values < core[0], values > core[1]], self._core_in_t, self._widths, strict=True)
        return (tail for tail in tails if tail[0].any())

    def __repr__(self) -> str:
        return f"{super().__repr__()} mapped {self.warp}"


class _Core(Axis):
    """A TailedAxis short of its tails."""

    def __init__(self, bounds: tuple[float, float], warp: Warp, start: float, span: float) -> None:
        super().__init__(*bounds)
        self._warp, self._start, self._span = warp, start, span
        # The usual warps get shorter ways through a large sample, unless their scale cannot be inverted.
        if isinstance(warp, Linear) and warp.scale > 1e-300:
            self.simple = SimpleMap(warp.centre, 1 / warp.scale, 1 / span, -start / span, isinstance(warp, Asinh))

    def to_unit(self, x: Array) -> Array:
        return (self._warp(x) - self._start) / self._span

    def log_jacobian(self, x: Array, weights: Array | None) -> float:
        if self.simple and self.simple.curved and weights is None:
            centre, scale = self.simple.centre, self.simple.scale
            return len(x) * math.log(scale / self._span) - simd.sum_log_hypot(x, centre, scale)
        return super().log_jacobian(x, weights)

    def log_slope(self, x: Array) -> Array | float:
        return self._warp.log_slope(x) - math.log(self._span)


class JoinedAxis(Axis):
    """Axes whose bounds meet, side by side in [0, 1]. A gap between clusters then takes up almost none of it."""

    def __init__(self, pieces: list[TailedAxis], shares: Array) -> None:
        super().__init__(pieces[0].low, pieces[-1].high)
        self._pieces, self._shares = pieces, shares / shares.sum()
        self._joins = np.array([piece.high for piece in pieces[:-1]])
        self._starts = self._shares.cumsum() - self._shares

    def to_unit(self, x: Array) -> Array:
        return _by_piece(x, self._joins, lambda k, x: self._starts[k] + self._shares[k] * self._pieces[k].to_unit(x))

    def from_unit(self, u: Array) -> Array:
        x = _by_piece(
            u, self._starts[1:], lambda k, u: self._pieces[k].from_unit((u - self._starts[k]) / self._shares[k])
        )
        return np.where(u < 1, x, self.high)

    def log_slope(self, x: Array) -> Array | float:
        return _by_piece(x, self._joins, lambda k, x: math.log(self._shares[k]) + self._pieces[k].log_slope(x))

    def __repr__(self) -> str:
        return f"{super().__repr__()} mapped in {len(self._pieces)} pieces"


def _by_piece(values: Array, joins: Array, function: Callable[[int, Array], Array | float]) -> Array:
    result, pieces = np.empty(len(values)), np.searchsorted(joins, values)
    for k in range(len(joins) + 1):
        members = np.flatnonzero(pieces == k)
        result[members] = function(k, values[members])
    return result


def _log_cosh(t: Array) -> Array:
    size = np.abs(t)
    return size + simd.log1p(simd.exp(-2 * size)) - math.log(2)
