"""Maps from the units of x to u in [0, 1], where bases live. A log-density model is relative to the uniform law of u."""

import math

import numpy as np

from fastlap._core import simd
from fastlap._types import Array


class Axis:
    """The linear map from [low, high]."""

    periodic = False

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def outside(self, x: Array) -> np.typing.NDArray[np.bool_]:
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

    def outside(self, x: Array) -> np.typing.NDArray[np.bool_]:
        return np.isinf(x)

    def to_unit(self, x: Array) -> Array:
        return super().to_unit(x) % 1

    def __repr__(self) -> str:
        return f"{super().__repr__()} repeated"


class TailedAxis(Axis):
    """A map that spends [0, 1] on the data and still reaches infinite or distant bounds.

    First t = (x - centre) / scale, or its asinh if `compress`, which draws in outliers and long tails. Then u is
    linear in t on `core`, an interval of x, and levels off as tanh(distance / width) beyond each end. A density
    that is bounded in u so gets tails that are exponential in t, and is positive everywhere within the bounds.
    """

    def __init__(
        self,
        bounds: tuple[float, float],
        centre: float,
        scale: float,
        compress: bool,
        core: tuple[float, float],
        widths: tuple[float, float],
    ) -> None:
        super().__init__(*bounds)
        self.centre, self.scale, self.compress, self._widths = centre, scale, compress, widths
        self._core = self.stretch(np.array(core))
        self._start, end = self._level_off(self.stretch(np.array(bounds)))
        self._span = end - self._start

    def stretch(self, x: Array) -> Array:
        """t"""
        with np.errstate(over="ignore"):
            t = (x - self.centre) / self.scale
        return np.arcsinh(t) if self.compress else t

    def _tails(self, t: Array) -> list[tuple[np.typing.NDArray[np.bool_], float, float]]:
        """For each tail: which t are in it, where it starts, and its width."""
        return list(zip([t < self._core[0], t > self._core[1]], self._core, self._widths, strict=True))

    def _level_off(self, t: Array) -> Array:
        for inside, start, width in self._tails(t):
            if inside.any():
                t[inside] = start + width * np.tanh((t[inside] - start) / width)
        return t

    def to_unit(self, x: Array) -> Array:
        return (self._level_off(self.stretch(x)) - self._start) / self._span

    def from_unit(self, u: Array) -> Array:
        t = self._start + u * self._span
        for inside, start, width in self._tails(t):
            t[inside] = start + width * np.arctanh(np.clip((t[inside] - start) / width, -1 + 2e-16, 1 - 2e-16))
        with np.errstate(over="ignore"):
            x = self.centre + self.scale * (np.sinh(t) if self.compress else t)
        return np.select([u <= 0, u >= 1], [self.low, self.high], np.clip(x, self.low, self.high))

    def log_slope(self, x: Array) -> Array | float:
        t = self.stretch(x)
        result = np.full(t.shape, -math.log(self.scale) - math.log(self._span))
        if self.compress:
            result -= _log_cosh(t)
        for inside, start, width in self._tails(t):
            if inside.any():
                result[inside] -= 2 * _log_cosh((t[inside] - start) / width)
        return result

    def __repr__(self) -> str:
        shape = f"asinh((x - {self.centre:.6g}) / {self.scale:.3g})" if self.compress else "x"
        return f"{super().__repr__()} by {shape}"


def _log_cosh(t: Array) -> Array:
    size = np.abs(t)
    return size + simd.log1p(simd.exp(-2 * size)) - math.log(2)
