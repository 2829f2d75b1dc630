"""Smooth, rising changes of variable from x to t, which spread out the part of a sample that needs room.

A warp is called for t, and has an `inverse` and `log_slope`, which is log dt/dx.
"""

import math
from typing import TypeAlias

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array


class Linear:
    """t = (x - centre) / scale."""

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
        return simd.asinh(super().__call__(x))

    def inverse(self, t: Array) -> Array:
        return super().inverse(np.sinh(t))

    def log_slope(self, x: Array) -> Array | float:
        return -math.log(self.scale) - simd.log_hypot(super().__call__(x))

    def __repr__(self) -> str:
        return f"by asinh around {self.centre:.6g} with scale {self.scale:.3g}"


class Logarithm:
    """t = log(x - low + margins[0]) - log(high - x + margins[1]), without the term of a bound that is infinite.

    A power of the distance to a bound, be it a pole or a zero, is then a straight line in the log density of t.
    """

    def __init__(self, bounds: tuple[float, float], margins: tuple[float, float]) -> None:
        self.bounds, self.margins = bounds, margins
        self._finite_sides = [side for side in (0, 1) if math.isfinite(bounds[side])]

    def __call__(self, x: Array) -> Array:
        t = np.zeros(x.shape)
        if 0 in self._finite_sides:
            t += self._log_distance(x, 0)
        if 1 in self._finite_sides:
            t -= self._log_distance(x, 1)
        return t

    def inverse(self, t: Array) -> Array:
        low, high = self.bounds
        low_margin, high_margin = self.margins
        if self._finite_sides == [0]:
            return low + (np.exp(t) - low_margin)
        if self._finite_sides == [1]:
            return high - (np.exp(-t) - high_margin)
        # Measuring from the nearer bound keeps the digits of a point that is close to it.
        distance = np.exp(math.log(high - low + low_margin + high_margin) - np.logaddexp(0, np.abs(t)))
        return np.where(t < 0, low + (distance - low_margin), high - (distance - high_margin))

    def log_slope(self, x: Array) -> Array | float:
        log_distances = sum(self._log_distance(x, side) for side in self._finite_sides)
        if len(self._finite_sides) == 1:
            return -log_distances
        # For the two distances a and b, the slope is 1/a + 1/b = (a + b) / (a b), and a + b does not depend on x.
        return math.log(self.bounds[1] - self.bounds[0] + sum(self.margins)) - log_distances

    def _log_distance(self, x: Array, side: int) -> Array:
        return simd.log(np.abs(x - self.bounds[side]) + self.margins[side])

    def __repr__(self) -> str:
        bounds = " and to ".join(f"{self.bounds[side]:g}" for side in self._finite_sides)
        return f"by the log of the distance to {bounds}"


Warp: TypeAlias = Linear | Logarithm
