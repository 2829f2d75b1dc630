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
from fastlap._util.types import Array, Indices, Mask
from fastlap.priors import Hyper

# Bounds on either side of zero are far if both are at least this large. Measured from such a bound, a number near one
# would lose four digits or more.
FAR_BOUND = 1e4
# So they are if both are this many times the start, which then shows that the units are small.
FAR_FROM_START = 1e8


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

    Where `far` is true the bounds lie on either side of zero, and v is shifted and stretched so that x is close to v
    until it nears one of them. `log_units` is the change in v that stands for a unit of the log or the logit.

    Each rises with v. _core/targets/bounded.pyx has the same maps, with their Jacobians.
    """

    def __init__(self, lows: Array, highs: Array, far: Mask | None = None) -> None:
        self.lows, self.highs = lows, highs
        self.bounded = np.flatnonzero(np.isfinite(lows) | np.isfinite(highs))
        self.far = np.zeros(len(lows), dtype=bool) if far is None else far
        self.log_units = np.ones(len(lows))
        if far is not None:
            self.log_units[far] = 1 / (1 / highs[far] - 1 / lows[far])

    @classmethod
    def keeping_digits(cls, lows: Array, highs: Array, start: Array) -> "Bounds":
        """Bounds that cost a posterior near zero no precision, however far away they are."""
        nearest = np.minimum(-lows, highs)
        is_tiny = (start != 0) & (np.abs(start) <= nearest / FAR_FROM_START)
        return cls(lows, highs, ((nearest >= FAR_BOUND) | is_tiny) & np.isfinite(nearest))

    @classmethod
    @functools.lru_cache(maxsize=16)
    def none(cls, dim: int) -> "Bounds":
        """No bounds. They are cached, since building them is a noticeable part of a small fit."""
        return cls(np.full(dim, -np.inf), np.full(dim, np.inf))

    def followed_by(self, hypers: Sequence[Hyper]) -> "Bounds":
        return self.extended(np.array([hyper.low for hyper in hypers]), np.array([hyper.high for hyper in hypers]))

    def extended(self, lows: Array, highs: Array) -> "Bounds":
        """These bounds, and then those of some more coordinates."""
        far = np.append(self.far, np.zeros(len(lows), dtype=bool))
        return Bounds(np.append(self.lows, lows), np.append(self.highs, highs), far)

    def of(self, coordinates: list[int]) -> "Bounds":
        """The bounds of these coordinates alone."""
        return Bounds(self.lows[coordinates], self.highs[coordinates], self.far[coordinates])

    @np.errstate(over="ignore", divide="ignore")
    def constrain(self, points: Array) -> Array:
        """Move points from the unconstrained scale to the user's, in place."""
        for i in self.bounded:
            low, high, v = self.lows[i], self.highs[i], points[..., i]
            if self.far[i]:
                points[..., i] = _from_zero(v, low, high, self.log_units[i])
            elif np.isinf(low) or np.isinf(high):
                points[..., i] = low + np.exp(v) if np.isinf(high) else high - np.exp(-v)
            else:
                inset = (high - low) / (1 + np.exp(np.abs(v)))
                points[..., i] = np.where(v < 0, low + inset, high - inset)
        return points

    @np.errstate(over="ignore")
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
        x, lows, highs = points[..., self.bounded], self.lows[self.bounded], self.highs[self.bounded]
        above, below = (np.where(np.isinf(gap), 1, gap) for gap in (x - lows, highs - x))
        result[..., self.bounded] = np.log(above) - np.log(below)
        for i in np.flatnonzero(self.far):
            result[..., i] = _to_zero(points[..., i], self.lows[i], self.highs[i], self.log_units[i])
        return result

    def around(self, target: Target) -> Target:
        """A target on the user's scale, as one on the unconstrained scale."""
        return Bounded(target, self.lows, self.highs, self.far * self.log_units) if len(self.bounded) else target

    def slopes(self, x: Array) -> Array:
        """dx/dv, at x."""
        with np.errstate(divide="ignore"):
            slopes = 1 / (1 / (x - self.lows) + 1 / (self.highs - x))
        return np.where(np.isinf(slopes), 1, slopes / self.log_units)


def _from_zero(v: Array, low: float, high: float, unit: float) -> Array:
    """x = unit (e^t - 1) / (unit e^t / high - unit / low) for t = v / unit, written so that nothing cancels."""
    t = np.abs(v) / unit
    ahead, behind = np.where(v < 0, -low, high), np.where(v < 0, high, -low)
    x = -np.sign(v) * unit * np.expm1(-t) / (unit / ahead + unit / behind * np.exp(-t))
    return np.where(t < np.finfo(np.float64).eps, v, x)  # t may have underflowed


def _to_zero(x: Array, low: float, high: float, unit: float) -> Array:
    """The inverse of `_from_zero`."""
    v = unit * (np.log1p(-x / low) - np.log1p(-x / high))
    return np.where(np.abs(x) / unit < np.finfo(np.float64).eps, x, v)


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
