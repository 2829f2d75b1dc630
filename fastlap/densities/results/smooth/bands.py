"""Credible bands for a log density in u, from draws of its coefficients."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from fastlap._core.util.order import quantiles
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, Rule
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline

BLOCK_ENTRIES = 2**16  # values of the curves held at a time, however many u there are
BLOCK_POINTS, CUBE_POINTS = 256, 2048
CUBIC_NODES = np.array([0, 0.3, 0.7, 1])
TO_POWERS = np.linalg.inv(np.vander(CUBIC_NODES, increasing=True))
SPREAD_DRAWS = 500
LEAST_BEYOND = 10  # draws beyond the most extreme quantile that is used as a yardstick


class Bands:
    def __init__(
        self, basis: Basis, rule: Rule, points: Array, log_partitions: Array, weights: Array | None = None
    ) -> None:
        self._basis, self._count, self._weights = basis, len(points), weights
        self._table, self._log_partitions = np.ascontiguousarray(points.T), log_partitions  # each draw is a column
        self._known: dict[tuple[bool, float], Callable[[Array], Array]] = {}
        if isinstance(rule, ProductRule):
            self._grid = basis.axis.lattice(CUBE_POINTS)
        else:  # as uneven as the knots
            steps = np.linspace(0, len(rule.breaks) - 1, max(129, 4 * basis.size + 1))
            self._grid = np.clip(np.interp(steps, np.arange(len(rule.breaks)), rule.breaks), 1e-9, 1 - 1e-9)

    def at(self, u: Array, level: float, simultaneous: bool) -> Array:
        """Of shape (2, len(u)): the low ends and the high ends."""
        if (simultaneous, level) not in self._known:
            ends = self._simultaneous(level) if simultaneous else self._pointwise(level)
            self._known[simultaneous, level] = self._interpolated(functools.partial(self._by_block, ends))
        if not simultaneous:
            return self._known[False, level](u)
        (low, high), (lowest, highest) = self.at(u, level, False), self._known[True, level](u)
        return np.array([np.minimum(low, lowest), np.maximum(high, highest)])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def _interpolated(self, direct: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """Between knots every draw is a cubic, and on each piece a quantile is one to within about 0.02 sd."""
        if not isinstance(self._basis, AdaptedSpline | PeriodicSpline):
            return direct
        breaks = self._pieces
        nodes = np.append((breaks[:-1, None] + np.outer(np.diff(breaks), CUBIC_NODES[:3])).ravel(), 1)
        values, known = np.empty((2, len(nodes))), np.zeros(len(nodes), bool)

        def ends(u: Array) -> Array:
            k = np.searchsorted(breaks[1:-1], u, side="right")
            hit, index = np.unique(k, return_inverse=True)
            used = 3 * hit[:, None] + np.arange(4)
            new = np.unique(used[~known[used]])
            values[:, new], known[new] = direct(nodes[new]), True
            powers = np.moveaxis(values[:, used] @ TO_POWERS.T, 2, 0)
            return polynomial.polyval((u - breaks[k]) / np.diff(breaks)[k], powers[..., index], tensor=False)

        return ends

    @cached_property
    def _pieces(self) -> Array:
        """The knots, and more where the spread changes fast, as it does beside a gap in the data."""
        assert isinstance(self._basis, AdaptedSpline | PeriodicSpline)
        breaks, some = self._basis.breaks, slice(None, None, 1 + self._count // SPREAD_DRAWS)
        heights, weights = self._table[:, some] - self._log_partitions[some], self._weights
        weights = np.ones(heights.shape[1]) if weights is None else weights[some]
        spreads = np.abs(heights - (heights @ weights / weights.sum())[:, None]) @ weights
        near = spreads.take(np.arange(4)[:, None] + np.arange(len(breaks) - 1), mode="wrap")
        parts = 2 ** np.searchsorted([2, 4], near.max(axis=0) / near.min(axis=0))
        ends = np.append(0, parts.cumsum())
        return np.interp(np.arange(ends[-1] + 1), ends, breaks)

    def _pointwise(self, level: float) -> Callable[[Array], Array]:
        return lambda curves: quantiles(curves, [(1 - level) / 2, (1 + level) / 2], self._weights)

    def _simultaneous(self, level: float) -> Callable[[Array], Array]:
        """A pointwise band that is about wide enough, stretched about the median until it holds `level` of the curves.

        Starting far out in the tails gives it the shape of a skewed posterior. The stretch is found on a grid over
        the whole support, so it does not depend on u.
        """
        tail = max((1 - level) / 20, LEAST_BEYOND / self._count)
        stretch = self._stretch(level, tail)

        def ends(curves: Array) -> Array:
            wanted = [tail, (1 - level) / 2, 0.5, (1 + level) / 2, 1 - tail, 1]
            far_low, low, median, high, far_high, highest = quantiles(curves, wanted, self._weights)
            far_low, far_high = median + stretch * (np.array([far_low, far_high]) - median)
            # Where there are no data the curves spread over hundreds of nats, yet all stop at one ceiling.
            return np.array([np.minimum(low, far_low), np.clip(far_high, high, highest + math.log(2))])

        return ends

    def _stretch(self, level: float, tail: float) -> float:
        needed = np.zeros(self._count)
        for curves in self._curves(self._grid):
            low, median, high = quantiles(curves, [tail, 0.5, 1 - tail], self._weights)[:, :, None]
            curves -= median
            for yardstick in (high - median, low - median):
                with np.errstate(divide="ignore", invalid="ignore"):
                    needed = np.fmax(needed, np.fmax.reduce(curves * (1 / yardstick)))
        return float(quantiles(needed[None], [level], self._weights)[0, 0])

    def _by_block(self, ends: Callable[[Array], Array], u: Array) -> Array:
        return np.concatenate([np.empty((2, 0)), *map(ends, self._curves(u))], axis=1)

    def _curves(self, u: Array) -> Iterator[Array]:
        """The log density under every draw, as blocks of shape (some of u, draws)."""
        step = max(8, BLOCK_ENTRIES // self._count)
        for first in range(0, len(u), BLOCK_POINTS):
            table = self._basis.at(u[first : first + BLOCK_POINTS])
            for values in (table[start : start + step] for start in range(0, len(table), step)):
                nonzero = np.flatnonzero(values.any(axis=0))  # few, for splines at neighbouring u
                used = slice(nonzero.min(initial=self._basis.size), nonzero.max(initial=0) + 1)
                curves = values[:, used] @ self._table[used]
                curves -= self._log_partitions
                yield curves
