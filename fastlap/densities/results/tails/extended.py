"""Quantiles, probabilities and means by draw, with each draw's tails replaced beyond the extreme observations."""

from collections.abc import Iterator

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.types import Array, Mask
from fastlap.bases.axes import JoinedAxis, Space, TailedAxis
from fastlap.densities.results.contract import Distribution
from fastlap.densities.results.smooth.distributions import ColumnDistribution
from fastlap.densities.results.smooth.integrals import ColumnIntegrals, QuantileTable
from fastlap.densities.results.tails.distribution import ExtendedDistribution
from fastlap.densities.results.tails.tail import LADDER, Side, Tail

# The fitted density keeps the model's tails, and so does one draw in this many. The convention is then one of the
# possibilities, and an interval reaches the value that it goes with.
KEPT_ONE_IN = 10
# A mean that the fitted tails are too heavy to have is NaN, if it is also infinite in this share of the new tails.
SURELY_INFINITE = 0.975
# The new tails are random, and the same every time.
SEED = 0
# The table behind the quantiles is kept for the next question if it has at most this many values, which take 16 MiB.
MOST_KEPT_CDFS = 2**21


class ExtendedDraws:
    """The densities of some `integrals`, of which the first is `fitted`, with new tails on these `sides`."""

    def __init__(self, fitted: ColumnDistribution, integrals: ColumnIntegrals, sides: list[Side]) -> None:
        x = integrals.x
        self._sides = [side for side in sides if np.any(side.excesses(x[np.isfinite(x)]) > 0)]
        self._fitted = fitted
        self._integrals = integrals
        self._space = fitted.space
        self._replaced: Mask = np.arange(integrals.densities.number) % KEPT_ONE_IN > 0
        self._kept_table: QuantileTable | None = None

    def distributions(self, own: Iterator[Distribution]) -> Iterator[Distribution]:
        """Each density as a whole, given the model's `own`."""
        rows = self._replaced.cumsum() - 1
        for distribution, is_replaced, row in zip(own, self._replaced, rows, strict=True):
            if is_replaced and self._tails:
                yield ExtendedDistribution(
                    distribution, [tail.row(row) for tail in self._tails], self._body_scales[row]
                )
            else:
                yield distribution

    def cdfs(self, x: Array) -> Array:
        """At a vector of x within the bounds."""
        cdfs = self._rescaled(self._integrals.cumulative(np.clip(self._space.to_unit(x), 0, 1)))
        for tail in self._tails:
            outer = tail.side.excesses(x) > 0
            cdfs[np.ix_(self._replaced, outer)] = tail.side.outward(tail.beyond(x[outer]))
        return cdfs

    def quantiles(self, q: Array) -> Array:
        """For one row of q, or a row for each density."""
        table = self._kept_table or self._integrals.quantile_table(self._rescaled, self._ladders.ravel())
        self._kept_table = table if table.cdfs.size <= MOST_KEPT_CDFS else None
        u = table.quantiles(q, self._fitted.in_u.ppf)
        x = self._space.from_unit(u.ravel()).reshape(u.shape)
        for tail in self._tails:
            beyond = tail.side.outward(q if len(q) == 1 else q[self._replaced])
            inner = np.where(tail.side.excesses(x) > 0, tail.side.edge, x)[self._replaced]
            x[self._replaced] = np.where(beyond < tail.masses, tail.quantiles(beyond), inner)
        return x

    @np.errstate(over="ignore", divide="ignore", invalid="ignore")
    def expectations(self, values: Array) -> Array:
        """The mean of each column of values at the nodes. It is infinite for a draw whose new tail is too heavy.

        Where the model's own tails are too heavy, the fitted mean is winsorised at the edges. The draws that keep those
        tails then have no answer, so each repeats that of the draw before it.
        """
        if not self._tails:
            return self._integrals.expectations(values)
        x = self._integrals.x
        outer = [np.flatnonzero(tail.side.excesses(x) > 0)[:: tail.side.sign] for tail in self._tails]
        winsorised = values.copy()
        for nodes in outer:
            winsorised[nodes] = values[nodes[:1]]
        own, inner = np.hsplit(self._integrals.expectations(np.hstack([values, winsorised])), 2)

        body = inner[self._replaced]
        for tail, nodes in zip(self._tails, outer, strict=True):
            body -= tail.own_masses * values[nodes[0]]
        extended = self._body_scales * body + self._over_tails(values)
        too_heavy = ~np.isfinite(own[0])
        means = np.where(too_heavy, inner, own)
        means[self._replaced] = extended
        if too_heavy.any():
            means[KEPT_ONE_IN::KEPT_ONE_IN] = means[KEPT_ONE_IN - 1 : -1 : KEPT_ONE_IN]
        means[:, too_heavy & (np.mean(~np.isfinite(extended), axis=0) >= SURELY_INFINITE)] = np.nan
        return means

    def _over_tails(self, values: Array) -> Array:
        """The sum of the integrals over the new tails. If they are infinite both ways, the heavier decides."""
        x, median = self._integrals.x, self._fitted.ppf(np.array([0.5]))[0]
        finite = np.flatnonzero(np.isfinite(x))
        parts = []
        for tail in self._tails:
            nodes = finite[:: tail.side.sign]
            centre = int(np.abs(x[nodes] - median).argmin())
            parts.append(tail.integrals(x[nodes], values[nodes], centre))
        integrals, divergences = np.array(parts).swapaxes(0, 1)
        heavier = np.take_along_axis(integrals, divergences.argmax(axis=0)[None], axis=0)[0]
        total = np.where(np.isinf(heavier), heavier, integrals.sum(axis=0))
        # A function that overflows in a tail gives 0 * inf in the draws that end before that.
        return np.where(np.isnan(total), np.copysign(np.inf, values[finite[[0, -1]]].sum(axis=0)), total)

    def _rescaled(self, cdfs: Array) -> Array:
        """The model's distribution functions, made right between the edges. They still rise beyond them."""
        if self._tails:
            cdfs[self._replaced] = self._tails[0].rescaled(cdfs[self._replaced], self._body_scales)
        return cdfs

    @cached_property
    def _body_scales(self) -> Array:
        own, new = np.sum([(tail.own_masses, tail.masses) for tail in self._tails], axis=0)
        return np.maximum(1 - new, 0) / (1 - own)

    @cached_property
    def _ladders(self) -> Array:
        """A row of u for each side: the fitted quantiles of the LADDER, and then the edge."""
        ppf, to_unit = self._fitted.in_u.ppf, self._space.to_unit
        rows = [np.append(ppf(side.outward(LADDER)), to_unit(np.array([side.edge]))) for side in self._sides]
        return np.clip(rows, 0, 1)

    @cached_property
    def _tails(self) -> list[Tail]:
        sides = self._sides
        if not sides:
            return []
        cdfs = np.hsplit(self._integrals.rough_cumulative(self._ladders.ravel())[self._replaced], len(sides))
        rng = np.random.default_rng(SEED)
        tails = (Tail.of(side, self._fitted, side.outward(below), rng) for side, below in zip(sides, cdfs, strict=True))
        return [tail for tail in tails if tail is not None]


def open_sides(space: Space) -> list[Side]:
    """The ends at which the map levels off past the data. A basis on bounds of its own has none."""
    first, last = (space.pieces[0], space.pieces[-1]) if isinstance(space, JoinedAxis) else (space, space)
    if not (isinstance(first, TailedAxis) and isinstance(last, TailedAxis)):
        return []
    sides = [(Side(-1, first.core[0], first.low), first), (Side(1, last.core[1], last.high), last)]
    # A piece with no core holds no exact observation, so it has no extreme one.
    return [side for side, piece in sides if side.edge != side.bound and piece.core[0] < piece.core[1]]
