"""Maps from the units of x to u in [0, 1], where bases live. A log density is relative to the uniform law of u."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlap._core import simd
from fastlap._types import Array, Mask


class Axis:
    """The linear map from [low, high]."""

    periodic = False

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def outside(self, x: Array) -> Mask:
        return (x < self.low) | (x > self.high) | np.isinf(x)

    def to_unit(self, x: Array) -> Array:
        """For a vector of x within the bounds."""
        return (x - self.low) / (self.high - self.low)

    def from_unit(self, u: Array) -> Array:
        return np.where(u < 1, np.minimum(self.low + u * (self.high - self.low), self.high), self.high)

    def log_slope(self, x: Array) -> Array | float:
        """log du/dx"""
        return -math.log(self.high - self.low)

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


class Linear:
    """t = (x - centre) / scale"""

    def __init__(self, centre: float, scale: float) -> None:
        self.centre, self.scale = centre, scale

    def __call__(self, x: Array) -> Array:
        return (x - self.centre) / self.scale

    def inverse(self, t: Array) -> Array:
        return self.centre + self.scale * t

    def log_slope(self, x: Array) -> Array | float:
        return -math.log(self.scale)

    def __repr__(self) -> str:
        return "evenly"


class Asinh(Linear):
    """t = asinh((x - centre) / scale), which draws in outliers and long tails."""

    def __call__(self, x: Array) -> Array:
        return np.arcsinh(super().__call__(x))

    def inverse(self, t: Array) -> Array:
        return super().inverse(np.sinh(t))

    def log_slope(self, x: Array) -> Array | float:
        z = np.abs(super().__call__(x))
        larger = np.maximum(z, 1)  # so that no square overflows
        return -math.log(self.scale) - simd.log(larger) - simd.log1p((np.minimum(z, 1) / larger) ** 2) / 2

    def __repr__(self) -> str:
        return f"by asinh around {self.centre:.6g} with scale {self.scale:.3g}"


class TailedAxis(Axis):
    """A map that spends [0, 1] on the data and still reaches infinite or distant bounds.

    u is linear in t = warp(x) on `core`, an interval of x, and levels off as tanh(distance / width) beyond each end.
    A density that is bounded in u so gets tails that are exponential in t, and is positive everywhere in the bounds.
    """

    def __init__(
        self, bounds: tuple[float, float], warp: Linear, core: tuple[float, float], widths: tuple[float, float]
    ) -> None:
        super().__init__(*bounds)
        self._warp, self._core, self._widths = warp, core, widths
        self._core_in_t = warp(np.array(core))
        self._start, end = self._levelled(np.array(bounds))
        self._span = end - self._start

    @np.errstate(over="ignore")
    def _levelled(self, x: Array) -> Array:
        t = self._warp(x)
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
        return np.select([u <= 0, u >= 1], [self.low, self.high], np.clip(self._warp.inverse(t), self.low, self.high))

    @np.errstate(over="ignore")
    def log_slope(self, x: Array) -> Array | float:
        result = self._warp.log_slope(x) - math.log(self._span)
        for inside, start, width in self._tails(x, self._core):
            result = np.full(x.shape, result)
            result[inside] -= 2 * _log_cosh((self._warp(x[inside]) - start) / width)
        return result

    def _tails(self, values: Array, core: Any) -> Iterator[tuple[Mask, float, float]]:
        """For each tail that some of these x or t are in: which they are, where it starts in t, and its width."""
        tails = zip([values < core[0], values > core[1]], self._core_in_t, self._widths, strict=True)
        return (tail for tail in tails if tail[0].any())

    def __repr__(self) -> str:
        return f"{super().__repr__()} mapped {self._warp}"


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
