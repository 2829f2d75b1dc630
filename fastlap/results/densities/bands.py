"""Credible bands for a log density in u, from draws of its coefficients."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastlap._types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, Rule
from fastlap.results.quantiles import quantiles

BLOCK_ENTRIES = 2**16  # values of the curves held at a time, however many u there are
CUBE_POINTS = 2048
LEAST_BEYOND = 10  # draws beyond the most extreme quantile that is used as a yardstick


class Bands:
    """Each method returns an array of shape (2, len(u)): the low ends and the high ends."""

    def __init__(self, basis: Basis, rule: Rule, points: Array, log_partitions: Array) -> None:
        self._basis, self._points, self._log_partitions = basis, points, log_partitions
        if isinstance(rule, ProductRule):
            self._grid = basis.axis.lattice(CUBE_POINTS)
        else:  # as uneven as the knots
            steps = np.linspace(0, len(rule.breaks) - 1, max(129, 4 * basis.size + 1))
            self._grid = np.clip(np.interp(steps, np.arange(len(rule.breaks)), rule.breaks), 1e-9, 1 - 1e-9)

    def pointwise(self, u: Array, level: float) -> Array:
        return self._by_block(u, lambda curves: quantiles(curves, [(1 - level) / 2, (1 + level) / 2]))

    def simultaneous(self, u: Array, level: float) -> Array:
        """A pointwise band that is about wide enough, stretched about the median until it holds `level` of the curves.

        Starting far out in the tails gives it the shape of a skewed posterior. The stretch is found on a grid over
        the whole support, so it does not depend on u.
        """
        tail = max((1 - level) / 20, LEAST_BEYOND / len(self._points))
        stretch = self._stretch(level, tail)

        def ends(curves: Array) -> Array:
            wanted = [tail, (1 - level) / 2, 0.5, (1 + level) / 2, 1 - tail, 1]
            far_low, low, median, high, far_high, highest = quantiles(curves, wanted)
            far_low, far_high = median + stretch * (np.array([far_low, far_high]) - median)
            # Where there are no data the curves spread over hundreds of nats, yet all stop at one ceiling.
            return np.array([np.minimum(low, far_low), np.clip(far_high, high, highest + math.log(2))])

        return self._by_block(u, ends)

    def _stretch(self, level: float, tail: float) -> float:
        needed = np.zeros(len(self._points))
        for curves in self._curves(self._grid):
            low, median, high = quantiles(curves, [tail, 0.5, 1 - tail])[:, :, None]
            curves -= median
            for yardstick in (high - median, low - median):
                with np.errstate(divide="ignore", invalid="ignore"):
                    needed = np.fmax(needed, np.fmax.reduce(curves * (1 / yardstick)))
        return float(np.quantile(needed, level))

    def _by_block(self, u: Array, ends: Callable[[Array], Array]) -> Array:
        return np.concatenate([np.empty((2, 0)), *map(ends, self._curves(u))], axis=1)

    def _curves(self, u: Array) -> Iterator[Array]:
        """The log density under every draw, as blocks of shape (some of u, draws)."""
        step = max(8, BLOCK_ENTRIES // len(self._points))
        for start in range(0, len(u), step):
            values = self._basis.at(u[start : start + step])
            nonzero = np.flatnonzero(values.any(axis=0))  # few, for splines at neighbouring u
            used = slice(nonzero.min(initial=self._basis.size), nonzero.max(initial=0) + 1)
            curves = values[:, used] @ self._points[:, used].T
            curves -= self._log_partitions
            yield curves
