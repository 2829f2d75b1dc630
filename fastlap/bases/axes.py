"""Maps from the units of x to u in [0, 1], where bases live. A log density is relative to the uniform law of u."""

import math
from collections.abc import Iterator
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


class Linear:
    """t = (x - centre) / scale"""

    def __init__(self, centre: float, scale: float) -> None:
        self._centre, self._scale = centre, scale

    def __call__(self, x: Array) -> Array:
        return (x - self._centre) / self._scale

    def inverse(self, t: Array) -> Array:
        return self._centre + self._scale * t

    def log_slope(self, x: Array) -> Array | float:
        return -math.log(self._scale)

    def __repr__(self) -> str:
        return "evenly"


class Asinh:
    """t = asinh((x - centre) / scale) + a constant, for the nearest centre. It draws in long tails and wide gaps.

    The slope is 1 / hypot(x - centre, scale), and one centre hands over to the next where their slopes are equal.
    Centres ascend, and each lies further from the next than either scale.
    """

    def __init__(self, centres: Array, scales: Array) -> None:
        self._centres, self._scales = centres, scales
        gaps = np.diff(centres)
        self._joins = centres[:-1] + gaps / 2 + np.diff(scales) / gaps * (scales[:-1] + scales[1:]) / 2
        before, after = (np.arcsinh((self._joins - centres[k]) / scales[k]) for k in (slice(-1), slice(1, None)))
        self._offsets = np.append(0, (before - after).cumsum())
        self._joins_in_t = before + self._offsets[:-1]

    def __call__(self, x: Array) -> Array:
        k = _piece(self._joins, x)
        return np.arcsinh((x - self._centres[k]) / self._scales[k]) + self._offsets[k]

    def inverse(self, t: Array) -> Array:
        k = _piece(self._joins_in_t, t)
        return self._centres[k] + self._scales[k] * np.sinh(t - self._offsets[k])

    def log_slope(self, x: Array) -> Array | float:
        k = _piece(self._joins, x)
        z = np.abs(x - self._centres[k]) / self._scales[k]
        larger = np.maximum(z, 1)  # so that no square overflows
        return -np.log(self._scales[k]) - simd.log(larger) - simd.log1p((np.minimum(z, 1) / larger) ** 2) / 2

    def __repr__(self) -> str:
        return f"densest near {', '.join(format(centre, '.4g') for centre in self._centres)}"


class TailedAxis(Axis):
    """A map that spends [0, 1] on the data and still reaches infinite or distant bounds.

    u is linear in t = warp(x) on `core`, an interval of x, and levels off as tanh(distance / width) beyond each end.
    A density that is bounded in u so gets tails that are exponential in t, and is positive everywhere in the bounds.
    """

    def __init__(
        self, bounds: tuple[float, float], warp: Linear | Asinh, core: tuple[float, float], widths: tuple[float, float]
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


def _piece(joins: Array, values: Array) -> Any:
    return np.searchsorted(joins, values) if len(joins) else 0


def _log_cosh(t: Array) -> Array:
    size = np.abs(t)
    return size + simd.log1p(simd.exp(-2 * size)) - math.log(2)
