"""The three scales of a model's coordinates, and the maps between them along the last axis of an array.

The compiled target works on the internal scale. A Shear takes that to the unconstrained scale of `logp` and
`Laplace`, and Bounds take that to the user's.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fastlap._core.targets.bounded import Bounded
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.priors import Hyper


class Step(NamedTuple):
    """Adds `matrix` times the coordinates `sources` to the coordinates `targets`, which are others."""

    targets: Indices
    sources: Indices
    matrix: Array


class Shear:
    """A linear map that keeps volumes, made of `steps` that are taken in order. With none it is the identity."""

    def __init__(self, steps: tuple[Step, ...] = ()) -> None:
        self.steps = steps
        self.moves = bool(steps)

    def after(self, targets: Indices, sources: Indices, matrix: Array) -> "Shear":
        """The map that takes this step, and then its own."""
        used = matrix.any(axis=1)
        return Shear((Step(targets[used], sources, matrix[used]), *self.steps)) if used.any() else self

    def followed_by(self, other: "Shear") -> "Shear":
        return Shear(self.steps + other.steps)

    @property
    def inverse(self) -> "Shear":
        return Shear(tuple(step._replace(matrix=-step.matrix) for step in reversed(self.steps)))

    @property
    def moved(self) -> list[int]:
        """The coordinates that it changes."""
        return sorted({i for step in self.steps for i in step.targets.tolist()})

    def apply(self, points: Array) -> Array:
        """Move points from the internal scale to the unconstrained one, as a new array."""
        result = np.array(points, order="C")
        for targets, sources, matrix in self.steps:
            result[..., targets] += result[..., sources] @ matrix.T
        return result

    def undo(self, points: Array) -> Array:
        return self.inverse.apply(points)

    def of_rows(self, rows: Array) -> Array:
        """Linear functions of the internal coordinates, as functions of the unconstrained ones."""
        result = np.array(rows, order="C")
        for targets, sources, matrix in self.steps:
            result[..., sources] -= result[..., targets] @ matrix
        return result

    def of_derivative(self, derivative: Array) -> Array:
        """An internal gradient or Hessian, on the unconstrained scale."""
        if not self.moves:
            return derivative
        for _ in range(derivative.ndim):  # each axis in turn
            derivative = self.of_rows(derivative).T
        return derivative

    def rounding(self, sizes: Array) -> Array:
        """The most that `apply` can lose at a point whose coordinates have these sizes, on the internal scale."""
        sizes, losses, total = sizes.copy(), [], np.zeros(len(sizes))
        for targets, sources, matrix in self.steps:
            terms = np.abs(matrix) @ sizes[sources]
            losses.append(np.count_nonzero(matrix, axis=1) * np.finfo(np.float64).eps * terms)
            sizes[targets] += terms
        for (targets, sources, matrix), loss in zip(reversed(self.steps), reversed(losses), strict=True):
            total[targets] += loss + np.abs(matrix) @ total[sources]
        return total


class Bounds:
    """The map from an unconstrained v to a user's x: low + exp(v), high - exp(-v), or low + (high - low) expit(v).

    Each rises with v. _core/targets/bounded.pyx has the same map, with its Jacobian.
    """

    def __init__(self, lows: Array, highs: Array) -> None:
        self.lows, self.highs = lows, highs
        self.bounded = np.flatnonzero(np.isfinite(lows) | np.isfinite(highs))

    @classmethod
    @functools.lru_cache(maxsize=16)
    def none(cls, dim: int) -> "Bounds":
        """No bounds. They are cached, since building them is a noticeable part of a small fit."""
        return cls(np.full(dim, -np.inf), np.full(dim, np.inf))

    def followed_by(self, hypers: Sequence[Hyper]) -> "Bounds":
        lows, highs = [hyper.low for hyper in hypers], [hyper.high for hyper in hypers]
        return Bounds(np.append(self.lows, lows), np.append(self.highs, highs))

    @np.errstate(over="ignore")
    def constrain(self, points: Array) -> Array:
        """Move points from the unconstrained scale to the user's, in place."""
        for i in self.bounded:
            low, high, v = self.lows[i], self.highs[i], points[..., i]
            if np.isinf(low) or np.isinf(high):
                points[..., i] = low + np.exp(v) if np.isinf(high) else high - np.exp(-v)
            else:
                inset = (high - low) / (1 + np.exp(np.abs(v)))
                points[..., i] = np.where(v < 0, low + inset, high - inset)
        return points

    def unconstrain(self, name: str, points: Array) -> Array:
        """The inverse of `constrain`, as a new array. An error calls the points by this `name`."""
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


class Coordinates(NamedTuple):
    """The coordinates of a posterior, and the maps between their scales. The last of them are the `hypers`.

    A change of 1 / `units` in each coordinate has a like effect on the model.
    """

    names: list[str]
    shear: Shear
    bounds: Bounds
    units: Array
    hypers: tuple[Hyper, ...] = ()

    @classmethod
    def plain(cls, names: list[str]) -> Self:
        """Coordinates whose three scales are the same."""
        return cls(names, Shear(), Bounds.none(len(names)), np.ones(len(names)))

    @property
    def dim(self) -> int:
        return len(self.names)

    def followed_by(self, hypers: dict[Hyper, str]) -> "Coordinates":
        names, units = [*self.names, *hypers.values()], np.append(self.units, np.ones(len(hypers)))
        return Coordinates(names, self.shear, self.bounds.followed_by(list(hypers)), units, tuple(hypers))

    def to_user_scale(self, points: Array) -> None:
        """Move points from the internal scale to the user's, in place."""
        if self.shear.moves:
            points[:] = self.shear.apply(points)
        self.bounds.constrain(points)

    def from_user_scale(self, name: str, points: Array) -> Array:
        """The same points on the internal scale. An error calls the points by this `name`."""
        return self.shear.undo(self.bounds.unconstrain(name, points))
