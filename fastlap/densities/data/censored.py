"""Censored observations, gathered into a few hundred limits at most, however many distinct ones there are.

The log probability beyond a limit is smooth in it. So limits that few observations lie between are replaced by their
mean, which leaves an error of second order in the width of the group.
"""

import functools
import math
from typing import NamedTuple, Self

import numpy as np

from fastlap._util.tally import sums_before
from fastlap._util.types import Array, Chunks
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.sketch import Sketch

# The limits, and the exact values, are each cut into this many equal shares times n^(1/4). The error of grouping falls
# as the square of that number, and so stays the same small part of the sampling error at any n.
SHARES_PER_ROOT = 4
MOST_SHARES = 256
# Towards either end they are cut this many times more for each unit of the logit, so that groups shrink to single rows.
CUTS_PER_LOGIT = 1.5
# Cuts fall this far past whole numbers on that scale, where rounding error never decides which side a value is on.
CUT_PHASE = 1 / math.pi


class Limits(NamedTuple):
    """Ascending `values`, beyond each of which some observations lie. They are all censored on the same side.

    `counts` are the sums of their weights. `squares` and `fourths` are the sums of those powers of the weights, which
    only sampling weights need.
    """

    values: Array = np.empty(0)
    counts: Array = np.empty(0)
    squares: Array = np.empty(0)
    fourths: Array = np.empty(0)

    @classmethod
    def of(cls, censored: Observations, sketch: Sketch, exact: Sketch) -> Self:
        """Group some observations, which have this `sketch`, in one pass. Groups are narrow where exact values are."""
        starts = _group_starts(sketch, exact)
        counts, excesses, squares, fourths = censored.reduce(functools.partial(_group_sums, starts))
        seen = counts > 0
        return cls(starts[seen] + excesses[seen] / counts[seen], counts[seen], squares[seen], fourths[seen])

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def scaled(self, factor: float) -> "Limits":
        """The same, with every weight multiplied by this factor."""
        return Limits(self.values, factor * self.counts, factor**2 * self.squares, factor**4 * self.fourths)

    def tallied(self) -> "Limits":
        """The same, with one entry for each distinct value."""
        values, *sums = self
        distinct, index = np.unique(values, return_inverse=True)
        return Limits(distinct, *(np.bincount(index, one).astype(np.float64) for one in sums))


class Censored(NamedTuple):
    """The limits of the `left`-censored observations, whose truth is below them, and of the `right`-censored ones.

    On a side that has any, the data end at its entry of `horizons`, and say only how much lies beyond that. The
    horizon of any other side is infinite.
    """

    left: Limits = Limits()
    right: Limits = Limits()
    horizons: tuple[float, float] = (-math.inf, math.inf)

    @property
    def total(self) -> float:
        return self.left.total + self.right.total

    def scaled(self, factor: float) -> "Censored":
        """The same, with every weight multiplied by this factor."""
        return Censored(self.left.scaled(factor), self.right.scaled(factor), self.horizons)


UNCENSORED = Censored()


def _group_starts(limits: Sketch, exact: Sketch) -> Array:
    """The least limit of each group. A limit that is tied often enough to fill a group has one to itself."""
    shares = min(SHARES_PER_ROOT * (limits.total + exact.total) ** 0.25, MOST_SHARES)
    exact_below = sums_before(exact.counts)[np.searchsorted(exact.values, limits.values)]
    below = limits.counts.cumsum() - np.array([limits.counts, np.zeros(len(limits.values))])
    scale = _graded(below, limits.total, shares) + _graded(exact_below, exact.total, shares)
    before, after = np.floor(scale + CUT_PHASE)
    is_heavy = after - before > 1
    is_start = np.append(True, (np.diff(before) > 0) | is_heavy[1:])
    return limits.values[is_start]


def _graded(below: Array, total: float, shares: float) -> Array:
    """Ranks on a scale that has these many units evenly spread, and more towards the ends."""
    return shares * below / total + CUTS_PER_LOGIT * np.log((below + 1) / (np.maximum(total - below, 0) + 1))


def _group_sums(starts: Array, chunks: Chunks) -> Array:
    """For each group, the sums of w, of w times the distance from its start, of w^2 and of w^4."""
    sums = np.zeros((4, len(starts)))
    for x, weights in chunks:
        groups = np.searchsorted(starts[1:], x, side="right")
        excesses = x - starts[groups]
        if weights is None:
            sums[[0, 2, 3]] += np.bincount(groups, minlength=len(starts))
            sums[1] += np.bincount(groups, excesses, len(starts))
        else:
            terms = weights, weights * excesses, np.square(weights), np.square(np.square(weights))
            sums += [np.bincount(groups, term, len(starts)) for term in terms]
    return sums
