"""Smooth, rising changes of variable from x to t, which spread out the part of a sample that needs room."""

import math
from typing import TypeAlias

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array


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
        return simd.asinh(super().__call__(x))

    def inverse(self, t: Array) -> Array:
        return super().inverse(np.sinh(t))

    def log_slope(self, x: Array) -> Array | float:
        return -math.log(self.scale) - simd.log_hypot(super().__call__(x))

    def __repr__(self) -> str:
        return f"by asinh around {self.centre:.6g} with scale {self.scale:.3g}"


class Logarithm:
    """t = log(x - low + margins[0]) - log(high - x + margins[1]), less the term of an infinite bound.

    A power of the distance to a bound, be it a pole or a zero, is then a straight line in the log density of t.
    """

    def __init__(self, bounds: tuple[float, float], margins: tuple[float, float]) -> None:
        self._bounds, self._margins = bounds, margins
        self._sides = [side for side in (0, 1) if math.isfinite(bounds[side])]

    def __call__(self, x: Array) -> Array:
        return sum(((1 - 2 * side) * simd.log(self._distance(x, side)) for side in self._sides), np.zeros(x.shape))

    def inverse(self, t: Array) -> Array:
        (low, high), (below, above) = self._bounds, self._margins
        if len(self._sides) == 1:
            return low + (np.exp(t) - below) if self._sides == [0] else high - (np.exp(-t) - above)
        nearest = np.exp(math.log(high - low + below + above) - np.logaddexp(0, np.abs(t)))
        return np.where(t < 0, low + (nearest - below), high - (nearest - above))

    def log_slope(self, x: Array) -> Array | float:
        logs = sum(simd.log(self._distance(x, side)) for side in self._sides)
        if len(self._sides) == 1:
            return -logs
        return math.log(self._bounds[1] - self._bounds[0] + sum(self._margins)) - logs  # 1/a + 1/b = (a + b) / (a b)

    def _distance(self, x: Array, side: int) -> Array:
        return np.abs(x - self._bounds[side]) + self._margins[side]

    def __repr__(self) -> str:
        return f"by the log of the distance to {' and to '.join(f'{self._bounds[side]:g}' for side in self._sides)}"


Warp: TypeAlias = Linear | Logarithm
