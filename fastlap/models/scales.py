"""The three scales of a model's coordinates, and the maps between them along the last axis of an array.

The compiled target works on the internal scale. A Shear takes that to the unconstrained scale of `logp` and
`Laplace`, and Bounds take that to the user's.
"""

import functools
from collections.abc import Sequence

import numpy as np

from fastlap._core.bounded import Bounded
from fastlap._core.target import Target
from fastlap._types import Array
from fastlap.priors import Hyper


class Shear:
    """Adds row . point to coordinate `index`, where the row itself is zero. It keeps volumes."""

    def __init__(self, index: int, row: Array) -> None:
        self.index, self.row, self.moves = index, row, bool(np.count_nonzero(row))

    def apply(self, points: Array, sign: int = 1) -> Array:
        result = np.array(points, order="C")
        if self.moves:
            result[..., self.index] += sign * (points @ self.row)
        return result

    def undo(self, points: Array) -> Array:
        return self.apply(points, -1)

    def of_derivative(self, derivative: Array) -> Array:
        """An internal gradient or Hessian, on the unconstrained scale."""
        for _ in range(derivative.ndim if self.moves else 0):
            derivative = (derivative - derivative[..., self.index, None] * self.row).T
        return derivative


class Bounds:
    """x = low + exp(v), high - exp(-v), or low + (high - low) expit(v), as in _core/bounded.pyx. Each rises with v."""

    def __init__(self, lows: Array, highs: Array) -> None:
        self.lows, self.highs = lows, highs
        self.bounded = np.flatnonzero(np.isfinite(lows) | np.isfinite(highs))

    @classmethod
    @functools.lru_cache(maxsize=16)
    def none(cls, dim: int) -> "Bounds":
        return cls(np.full(dim, -np.inf), np.full(dim, np.inf))

    def followed_by(self, hypers: Sequence[Hyper]) -> "Bounds":
        lows, highs = [hyper.low for hyper in hypers], [hyper.high for hyper in hypers]
        return Bounds(np.append(self.lows, lows), np.append(self.highs, highs))

    @np.errstate(over="ignore")
    def constrain(self, points: Array) -> Array:
        """In place."""
        for i in self.bounded:
            low, high, v = self.lows[i], self.highs[i], points[..., i]
            if np.isinf(low) or np.isinf(high):
                points[..., i] = low + np.exp(v) if np.isinf(high) else high - np.exp(-v)
            else:
                inset = (high - low) / (1 + np.exp(np.abs(v)))
                points[..., i] = np.where(v < 0, low + inset, high - inset)
        return points

    def unconstrain(self, name: str, points: Array) -> Array:
        inside = (self.lows < points) & (points < self.highs)
        if not inside.all():
            *chain, i = np.argwhere(~inside)[0]
            raise ValueError(
                f"{name} has {points[(*chain, i)]:g} at coordinate {i}, which is not strictly inside its bounds "
                f"({self.lows[i]:g}, {self.highs[i]:g}). Start from a point within them."
            )
        result = np.array(points)
        above, below = (np.where(np.isinf(gap), 1, gap) for gap in (points - self.lows, self.highs - points))
        result[..., self.bounded] = (np.log(above) - np.log(below))[..., self.bounded]
        return result

    def around(self, target: Target) -> Target:
        """A target on the user's scale, as one on the unconstrained scale."""
        return Bounded(target, self.lows, self.highs) if len(self.bounded) else target

    def slopes(self, x: Array) -> Array:
        """dx/dv, at x."""
        with np.errstate(divide="ignore"):
            slopes = 1 / (1 / (x - self.lows) + 1 / (self.highs - x))
        return np.where(np.isinf(slopes), 1, slopes)
