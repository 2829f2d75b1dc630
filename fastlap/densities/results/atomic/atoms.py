"""Values that have a probability of their own, and the posterior of those probabilities."""

from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices, Mask
from fastlap.bases.axes import Axis, PeriodicAxis

# The prior count of each point mass and of the rest, and of each end of discrete data. The probability of an atom, or
# of the values on one side of a point, then has Jeffreys' interval.
PRIOR_COUNT = 0.5
# An end of discrete data is closed if the decay of its counts would have put this many observations one step beyond.
CLOSED_END = 5
TAIL_COUNT = 10  # the extreme observations whose mean excess is the scale of an open end
TAIL_POINTS = 6  # unseen values that share its prior count


class Atoms(NamedTuple):
    """Ascending `values`, with the sums of their `weights` and of the `squares` of those, which for counts are equal.

    If there is also a continuous part, its sums come last. The whole distribution lies within `bounds`, and the data
    on a grid of this `step`, unless it is zero.
    """

    values: Array
    weights: Array
    squares: Array
    bounds: tuple[float, float]
    periodic: bool
    step: float

    @property
    def axis(self) -> Axis:
        return (PeriodicAxis if self.periodic else Axis)(*self.bounds)

    @property
    def shares(self) -> Array:
        """As observed."""
        return self.weights / self.weights.sum()

    def find(self, x: Array) -> tuple[Indices, Mask]:
        """For each x, the index of the atom that it is, and whether it is one."""
        x = wrap_into_period(self.axis, x)
        index = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return index, self.values[index] == x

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

    def with_unseen(self) -> tuple["Atoms", Array]:
        """For discrete data: these atoms among others of no weight, beyond each open end; and the prior counts."""
        prior = np.zeros(len(self.values))
        if self.periodic:
            return self, prior + 2 * PRIOR_COUNT / len(prior)
        added = [self._beyond(end) for end in (0, -1)]
        values, index = np.unique(np.concatenate([self.values, *added]), return_inverse=True)
        counts = np.concatenate([prior, *(np.full(len(some), PRIOR_COUNT / len(some)) for some in added)])
        sums = np.zeros((3, len(values)))
        sums[:2, index[: len(prior)]] = self.weights, self.squares
        np.add.at(sums[2], index, counts)
        return self._replace(values=values, weights=sums[0], squares=sums[1]), sums[2]

    def _beyond(self, end: int) -> Array:
        """Where the prior count of one end lies: at quantiles of an exponential tail, or on the end itself."""
        inwards, last = slice(None, None, 1 if end == 0 else -1), self.values[end]
        depths, counts = np.abs(self.values - last)[inwards], (self.weights**2 / self.squares)[inwards]
        if not self.step or len(counts) == 1:
            return np.array([last])
        beside = counts[1] if depths[1] < 1.5 * self.step else 0
        if counts[0] ** 2 >= CLOSED_END * max(beside, counts[0]):
            return np.array([last])
        used = np.diff(np.minimum(counts.cumsum(), min(TAIL_COUNT, counts.sum() / 2)), prepend=0)
        scale = max(depths[used > 0][-1] - np.average(depths, weights=used), self.step / 2)
        steps = np.ceil(-np.log((np.arange(TAIL_POINTS) + 0.5) / TAIL_POINTS) * scale / self.step)
        steps = np.minimum(steps, np.floor(abs(self.bounds[end] - last) / self.step + 1e-9))
        return np.clip(last + steps * (-self.step if end == 0 else self.step), *self.bounds)


def wrap_into_period(axis: Axis, x: Array) -> Array:
    """x moved by whole periods into the bounds of a periodic axis. Values already there keep every bit."""
    if not axis.periodic:
        return x
    period = axis.high - axis.low
    with np.errstate(invalid="ignore"):
        moved = x - period * np.floor((x - axis.low) / period)
    return np.where(
        (axis.low <= x) & (x < axis.high), x, np.where(moved >= axis.high, axis.low, np.maximum(moved, axis.low))
    )
