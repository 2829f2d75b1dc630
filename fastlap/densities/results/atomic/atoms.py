"""Values that have a probability of their own, and the posterior of those probabilities."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util import checks
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Indices, Mask
from fastlap.bases.axes import Axis, PeriodicAxis
from fastlap.bases.records.spaces import read_bounds

# The prior count of each point mass and of the rest, and of each end of discrete data. The probability of an atom, or
# of the values on one side of a point, then has Jeffreys' interval.
PRIOR_COUNT = 0.5
# A saved file may have this many, as each is a coordinate of a posterior. It is twice what `density` ever finds.
MAX_SAVED_ATOMS = checks.MAX_DIM


class Atoms(NamedTuple):
    """Ascending `values`, with the sums of their `weights` and of the `squares` of those, which for counts are equal.

    If there is also a continuous part, its sums come last. The whole distribution lies within `bounds`, which are one
    period if it is `periodic`. The data lie on a grid of this `step`, unless that is zero.
    """

    values: Array
    weights: Array
    squares: Array
    bounds: tuple[float, float]
    periodic: bool
    step: float

    @property
    def axis(self) -> Axis:
        """The support."""
        return PeriodicAxis(*self.bounds) if self.periodic else Axis(*self.bounds)

    @property
    def shares(self) -> Array:
        """The observed share of each atom, and then of any continuous part."""
        return self.weights / self.weights.sum()

    def find(self, x: Array) -> tuple[Indices, Mask]:
        """For each x, the index of the atom that it is, and whether it is one."""
        x = wrap_into_period(self.axis, x)
        index = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return index, self.values[index] == x

    def among(self, values: Array) -> "Atoms":
        """For discrete data: these ascending values, which include the atoms, with no weight on the others."""
        weights, squares = np.zeros((2, len(values)))
        seen = np.searchsorted(values, self.values)
        weights[seen], squares[seen] = self.weights, self.squares
        return self._replace(values=values, weights=weights, squares=squares)

    def draws(self, prior: Array, size: int, rng: np.random.Generator, scores: Array | None = None) -> Array:
        """Rows of probabilities: independent gammas, normalised. With counts that is the Dirichlet posterior.

        Each gamma has the atom's weight as its mean and the sum of squares as its variance, plus `prior` rows of the
        usual weight there. The mean of any function f then has the sandwich variance, sum w^2 (f - mean)^2 / (sum w)^2.
        Standard normal `scores`, if given, say how high the last gamma lies in each row.
        """
        seen = np.flatnonzero(self.weights)
        scales = np.interp(np.arange(len(prior)), seen, self.squares[seen] / self.weights[seen])
        gammas = scales * rng.standard_gamma(self.weights / scales + prior, (size, len(prior)))
        if scores is not None:
            gammas[:, -1] = np.interp(scores, np.sort(rng.standard_normal(size)), np.sort(gammas[:, -1]))
        return gammas / gammas.sum(axis=1, keepdims=True)

    def to_record(self) -> Fields:
        return {
            "values": self.values,
            "weights": self.weights,
            "squared_weights": self.squares,
            "low": float(self.bounds[0]),
            "high": float(self.bounds[1]),
            "periodic": bool(self.periodic),
            "step": float(self.step),
        }

    @classmethod
    def from_record(cls, record: Record, continuous_parts: int) -> "Atoms":
        """With the sums of this many continuous parts, zero or one, after those of the atoms."""
        periodic = record.flag("periodic")
        bounds = read_bounds(record, finite=periodic)
        values = read_values(record, bounds)
        weights = record.array("weights", (len(values) + continuous_parts,))
        squares = record.array("squared_weights", weights.shape)
        record.require(np.all((weights > 0) & (weights <= checks.LARGEST)), "weights", "must be positive and not huge")
        usable = (squares / weights > 0) & (squares / weights <= checks.LARGEST) & np.isfinite(weights**2 / squares)
        record.require(usable.all(), "squared_weights", "must be positive, and of a size that fits the weights")
        step = record.number("step", 0)
        span = bounds[1] - bounds[0] if periodic else values[-1] - values[0]
        record.require(step == 0 or math.isfinite(span / step), "step", "is too small for these values")
        return cls(values, weights, squares, bounds, periodic, step)


def read_values(record: Record, bounds: tuple[float, float]) -> Array:
    """The field `values` of a saved file, which must ascend within these bounds."""
    values = record.array("values", (None,))
    record.require(0 < len(values) <= MAX_SAVED_ATOMS, "values", f"must have from 1 to {MAX_SAVED_ATOMS} entries")
    record.require(np.all(values[1:] > values[:-1]), "values", "must ascend")
    record.require(bounds[0] <= values[0] and values[-1] <= bounds[1], "values", f"must lie within {bounds}")
    record.require(np.isfinite(values[-1] - values[0]), "values", "must have a finite range")
    return values


def wrap_into_period(axis: Axis, x: Array) -> Array:
    """x moved by whole periods into the bounds of a periodic axis. Values already there keep every bit."""
    if not axis.periodic:
        return x
    period = axis.high - axis.low
    with np.errstate(invalid="ignore"):
        moved = x - period * np.floor((x - axis.low) / period)
    moved = np.where(moved >= axis.high, axis.low, np.maximum(moved, axis.low))  # as rounding can leave it just outside
    return np.where((axis.low <= x) & (x < axis.high), x, moved)
