"""One tail of each draw of a density, beyond the extreme observation.

A result keeps no data, so the fitted curve stands in for them. How many observations it stands for is read from the
spread of the draws. That serves weights and marginals alike, and needs nothing that a saved file lacks.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.results.contract import Distribution
from fastlap.densities.results.tails.pareto import COUNT_FOR_HEAVY_TAILS, Excesses, inverse_survival, survival

# The observations beyond each of these tail probabilities are counted. The last is past the edge of any sample.
LADDER = 0.5 ** np.arange(1, 41)
# Smoothing narrows the draws, so that a tail seems to hold more observations than it does. This share of them is real.
COUNT_DISCOUNT = 0.75
# The Pareto law is fitted to the outer COUNT_PER_ROOT sqrt(n) observations, but to at most this share and this number.
# More would narrow the posterior of the shape below its drift along a normal or a lognormal tail.
COUNT_PER_ROOT = 4.0
MOST_SHARE = 1 / 3
MOST_COUNT = 1000
# With fewer than three, the shape would have no posterior.
LEAST_COUNT = 3.0
# The count is halved while the curve fits better than any Pareto law by this many nats, as it does if that stretch
# holds another mode. It stays above FEW, which can show no shape of their own.
MOST_MISFIT = 2.0
FEW = 10
# The curve stands for the observations from this rank inwards, in this many cells. The first is known: it is the edge.
FIRST_RANK = 1.5
CELLS = 32
# A new tail holds at most this probability, so that even a handful of observations leave some between the two.
MOST_MASS = 0.4
# The shape beyond the data may differ from that within them, with this sd. That of a normal tail rises by about as much
# from the 97% point to the 99.9% point.
SHAPE_DRIFT = 0.07
# Whatever the law, the probability beyond the greatest of n observations is about an exponential variate over n. This
# share of the draws rely on that, and the rest on the Pareto law, which smoothing may have made too light. The share
# falls off in a small sample, where the Pareto law is vague enough.
LAW_FREE_SHARE = 0.5
# A small sample cannot show an abrupt end, and its smooth curve hides one. So up to this share of its draws have a tail
# that is this much shorter, which all but ends at the edge.
ABRUPT_SHARE = 0.06
ABRUPT_SCALE = 1e-3
# A mean over a tail uses about this many nodes, in geometric steps from this share of the median scale.
MEAN_NODES = 64
FIRST_NODE = 0.02


class Side(NamedTuple):
    """An end of the data: its `sign` is -1 or 1, and the support runs from their `edge` to a `bound`."""

    sign: int
    edge: float
    bound: float

    def excesses(self, x: Array) -> Array:
        return self.sign * (x - self.edge)

    def outward(self, probabilities: Array) -> Array:
        """The probabilities beyond some points from those below them, or the reverse."""
        return probabilities if self.sign < 0 else 1 - probabilities


class Tail(NamedTuple):
    """Pareto laws on one `side`, cut off at its bound. The rest are columns, with a row for each draw.

    The tails have these `masses`, in the place of the `own_masses` that the draws had beyond the edge.
    """

    side: Side
    own_masses: Array
    masses: Array
    shapes: Array
    scales: Array

    @classmethod
    def of(cls, side: Side, fitted: Distribution, beyond: Array, rng: np.random.Generator) -> Self | None:
        """`beyond` has each draw's probability past the fitted quantiles of the LADDER, and then past the edge.

        The result is None if the curve has no stretch inside the edge to learn from.
        """
        own = beyond[:, -1]
        count, weight = _outer_count(beyond[:, :-1])
        sample = _PseudoSample.of(side, fitted, count, weight)
        while sample and sample.misfit > MOST_MISFIT and count > FEW:
            count /= 2
            sample = _PseudoSample.of(side, fitted, count, weight) or sample._replace(misfit=0)
        if sample is None:
            return None

        shapes, scales, survivals = sample.excesses.draws(len(own), rng)
        shapes += rng.normal(0, SHAPE_DRIFT, len(own))
        counts = survivals * rng.gamma(count, size=len(own))
        # A draw with much mass of its own out there gets a heavy tail, so that the two uncertainties are not added.
        ranks = np.argsort(np.argsort(own))[:, None]
        order = np.argsort(counts)[ranks]
        chances, ampleness = rng.random(len(own)), count**2 / (count**2 + COUNT_FOR_HEAVY_TAILS**2)
        law_free = chances < LAW_FREE_SHARE * ampleness
        scales[chances > 1 - ABRUPT_SHARE * (1 - ampleness)] *= ABRUPT_SCALE
        counts = np.sort(np.where(law_free, rng.exponential(size=len(own)), counts))[ranks]
        masses = np.minimum(weight * counts, MOST_MASS)
        return cls(side, own[:, None], masses, shapes[order], sample.reach * scales[order])

    def row(self, index: int) -> Self:
        """The tail of one draw, whose methods then work entry by entry."""
        return type(self)(self.side, *(column[index] for column in self[1:]))

    @np.errstate(divide="ignore", invalid="ignore")
    def logpdf(self, x: Array) -> Array:
        """At x between the edge and the bound."""
        passing = survival(self.side.excesses(x), self.shapes, self.scales)
        at_edge = self.masses / (1 - self._past_bound()) / self.scales
        return np.where(passing > 0, np.log(at_edge) + (1 + self.shapes) * np.log(passing), -np.inf)

    def rescaled(self, cdfs: Array, body_scales: Array | float) -> Array:
        """The draws' own distribution functions, moved to meet this tail at its edge and scaled from there."""
        return self.side.outward(self.masses + body_scales * (self.side.outward(cdfs) - self.own_masses))

    def beyond(self, x: Array) -> Array:
        """The probability past each x, which counts as at least the edge."""
        cut = self._past_bound()
        passing = survival(np.maximum(self.side.excesses(x), 0), self.shapes, self.scales)
        return self.masses * np.maximum(passing - cut, 0) / (1 - cut)

    @np.errstate(over="ignore", divide="ignore", invalid="ignore")
    def quantiles(self, probabilities: Array) -> Array:
        """The inverse of `beyond`, for probabilities below the masses."""
        cut = self._past_bound()
        excesses = inverse_survival(cut + (1 - cut) * probabilities / self.masses, self.shapes, self.scales)
        return self.side.edge + self.side.sign * np.minimum(excesses, abs(self.side.bound - self.side.edge))

    def integrals(self, x: Array, values: Array, centre: int) -> tuple[Array, Array]:
        """The integral over the tail of each column of values, at some x that run outwards from `centre`.

        Past the last x, each is taken to go on growing as a power of the distance from the centre. The second result
        is that power times the shape. If it reaches one, the integral is infinite.
        """
        excesses = self.side.excesses(x)
        first = min(FIRST_NODE * float(np.median(self.scales)), excesses[-1])
        nodes = np.unique(np.searchsorted(excesses[:-1], np.geomspace(first, excesses[-1], MEAN_NODES)))
        ends = np.concatenate([[self.side.edge], x[nodes[:-1]] / 2 + x[nodes[1:]] / 2, x[-1:]])
        passing = self.beyond(ends)
        total = -np.diff(passing) @ values[nodes] + passing[:, -1:] * values[-1]
        if math.isfinite(self.side.bound):
            return total, np.zeros(total.shape)

        distances, rises = np.abs(x[centre:] - x[centre]), values[centre:] - values[centre]
        powers = _growth_powers(distances, np.abs(rises))
        divergences = powers * self.shapes
        last_scales = (self.scales + self.shapes * excesses[-1]) / distances[-1]
        further = passing[:, -1:] * rises[-1] * powers * last_scales / (1 - divergences)
        return np.where(divergences < 1, total + further, np.copysign(np.inf, rises[-1])), divergences

    def _past_bound(self) -> Array:
        return survival(self.side.excesses(np.array(self.side.bound)), self.shapes, self.scales)


class _PseudoSample(NamedTuple):
    """The outer part of a curve as `excesses` over a threshold, from which the edge is `reach` away.

    The curve fits them better than any Pareto law by `misfit` nats.
    """

    excesses: Excesses
    reach: float
    misfit: float

    @classmethod
    def of(cls, side: Side, fitted: Distribution, count: float, weight: float) -> Self | None:
        """The last `count` observations, each of which stands for the probability `weight`."""
        ranks = np.geomspace(count + FIRST_RANK - 1, FIRST_RANK, CELLS + 1)
        shares = weight * np.append(ranks[0], (ranks[1:] + ranks[:-1]) / 2)
        # A curve spills over a steep end. What lies beyond the edge, but for one observation, stands for no data.
        spilled = max(side.outward(fitted.cdf(np.array([side.edge]))).item() - weight, 0)
        x = fitted.ppf(side.outward(spilled + shares))
        depths = -side.excesses(x)
        if not 0 < depths[0] < math.inf:
            return None
        excesses = Excesses(np.clip(1 - depths[1:] / depths[0], 0, 1), -np.diff(ranks))
        return cls(excesses, depths[0], excesses.misfit(fitted.logpdf(x[1:])))


@np.errstate(divide="ignore", invalid="ignore")
def _outer_count(beyond: Array) -> tuple[float, float]:
    """How many observations to fit a Pareto law to, and the probability that each of them stands for."""
    counts = COUNT_DISCOUNT * (1 - LADDER) * LADDER**2 / beyond.var(axis=0)  # as for a binomial share
    counts = np.minimum.accumulate(np.nan_to_num(counts, nan=0))
    total = counts[0] / LADDER[0]
    count = max(min(COUNT_PER_ROOT * math.sqrt(total), MOST_SHARE * total, MOST_COUNT), LEAST_COUNT)
    return count, float(np.interp(count, counts[::-1], LADDER[::-1])) / count


def _growth_powers(distances: Array, sizes: Array) -> Array:
    """The power by which each column of sizes grows over the outer half of these distances. It is zero if bounded."""
    half = max(int(np.searchsorted(distances, distances[-1] / 2)) - 1, 0)
    powers = np.log(sizes[-1] / sizes[: half + 1].max(axis=0)) / np.log(distances[-1] / distances[half])
    return np.where(np.isfinite(powers) & (powers > 0), powers, 0)
