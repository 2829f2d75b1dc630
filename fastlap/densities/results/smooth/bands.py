"""Credible bands for a log density in u, from draws of its coefficients."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import polynomial

from fastlap._core.density.curves import log_densities_by_draw
from fastlap._core.util.order import quantiles
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.bases import Basis

# The basis is evaluated at this many u at a time. The curves are then formed at a few of those, so that about
# BLOCK_ENTRIES values stay in the cache, but at no fewer than LEAST_BLOCK_POINTS, for the sake of the matrix product.
TABLE_POINTS = 256
BLOCK_ENTRIES = 2**16
LEAST_BLOCK_POINTS = 8

# A simultaneous band starts from a pointwise one whose tails are this many times smaller than it may miss in all, which
# is about Bonferroni's for a curve with ten independent stretches. It is not critical, as the band is then rescaled.
TAIL_DIVISOR = 20
# Those tails hold at least this many draws, so that their quantiles are not mere noise.
LEAST_DRAWS_BEYOND = 10
# However few the draws are, it is no narrower than the quartiles.
MAX_TAIL = 0.25
# Where there are no data the curves spread over hundreds of nats, yet all stop at one ceiling. So the band is not
# stretched past twice the density of the highest draw.
ABOVE_HIGHEST_DRAW = math.log(2)

# A band is interpolated between knots by the cubic through these shares of the way. They include both ends, so that it
# is continuous, and lie near Lobatto's points.
CUBIC_NODES = np.array([0, 0.3, 0.7, 1])
CUBIC_TO_POWERS = np.linalg.inv(np.vander(CUBIC_NODES, increasing=True))
# An interval is halved for each of these ratios that the spreads of its four coefficients exceed.
SPREAD_RATIOS = [2, 4]
# About this many draws judge those spreads, to within 4%, which is ample for such ratios.
SPREAD_DRAWS = 500

Ends: TypeAlias = Callable[[Array], Array]  # gives two rows: the low ends and the high ends


class BandDraws(NamedTuple):
    """Rows of `coefficients`, their log partitions, and their importance weights if they have any."""

    coefficients: Array
    log_partitions: Array
    weights: Array | None


class Bands:
    """Quantiles of the draws' log densities. A simultaneous band holds the curves at every u of the `grid`."""

    def __init__(self, basis: Basis, grid: Array, draws: BandDraws) -> None:
        self._basis = basis
        self._grid = grid
        self._columns = np.ascontiguousarray(draws.coefficients.T)  # one for each draw
        self._log_partitions = np.ascontiguousarray(draws.log_partitions)
        self._weights = draws.weights
        self._count = len(draws.coefficients)
        self._pointwise: dict[float, Ends] = {}
        self._simultaneous: dict[float, Ends] = {}

    def pointwise(self, u: Array, level: float) -> Array:
        """The low ends and the high ends, of shape (2, len(u))."""
        if level not in self._pointwise:
            tails = [(1 - level) / 2, (1 + level) / 2]
            self._pointwise[level] = self._function_of_u(lambda curves: quantiles(curves, tails, self._weights))
        return self._pointwise[level](u)

    def simultaneous(self, u: Array, level: float) -> Array:
        """As `pointwise`, which it always contains."""
        if level not in self._simultaneous:
            self._simultaneous[level] = self._function_of_u(self._simultaneous_ends(level))
        low, high = self.pointwise(u, level)
        lowest, highest = self._simultaneous[level](u)
        return np.array([np.minimum(low, lowest), np.maximum(high, highest)])

    def __getstate__(self) -> dict[str, Any]:
        """The bands that are remembered are closures, which a pickle cannot hold."""
        return vars(self) | {"_pointwise": {}, "_simultaneous": {}}

    def _simultaneous_ends(self, level: float) -> Ends:
        """A pointwise band that is about wide enough, stretched about the median until it holds `level` of the curves.

        Starting far out in the tails gives it the shape of a skewed posterior. The stretch is found on a grid over
        the whole support, so it does not depend on u.
        """
        tail = min(max((1 - level) / TAIL_DIVISOR, LEAST_DRAWS_BEYOND / self._count), MAX_TAIL)
        stretch = self._stretch(level, tail)

        def ends(curves: Array) -> Array:
            wanted = [tail, (1 - level) / 2, 0.5, (1 + level) / 2, 1 - tail, 1]
            far_low, low, median, high, far_high, highest = quantiles(curves, wanted, self._weights)
            far_low, far_high = median + stretch * (np.array([far_low, far_high]) - median)
            return np.array([np.minimum(low, far_low), np.clip(far_high, high, highest + ABOVE_HIGHEST_DRAW)])

        return ends

    def _stretch(self, level: float, tail: float) -> float:
        """The factor by which the band with these tails must be widened to hold `level` of the curves on the grid."""
        needed = np.zeros(self._count)
        for curves in self._curves(self._grid):
            low, median, high = quantiles(curves, [tail, 0.5, 1 - tail], self._weights)[:, :, None]
            curves -= median
            for half_width in (high - median, low - median):
                with np.errstate(divide="ignore", invalid="ignore"):
                    needed = np.fmax(needed, np.fmax.reduce(curves * (1 / half_width)))
        return float(quantiles(needed[None], [level], self._weights)[0, 0])

    def _function_of_u(self, of_curves: Ends) -> Ends:
        """Between close knots every draw is a cubic, and on each piece a quantile is one to within about 0.02 sd."""
        direct = functools.partial(self._by_block, of_curves)
        return direct if self._pieces is None else _LazyCubics(self._pieces, direct)

    @cached_property
    def _pieces(self) -> Array | None:
        """The knots, and more where the spread changes fast, as it does beside a gap in the data."""
        knots = self._basis.interpolation_knots
        if knots is None:
            return None
        some = slice(None, None, 1 + self._count // SPREAD_DRAWS)
        heights = self._columns[:, some] - self._log_partitions[some]
        weights = np.ones(heights.shape[1]) if self._weights is None else self._weights[some]
        spreads = np.abs(heights - (heights @ weights / weights.sum())[:, None]) @ weights
        by_interval = spreads.take(np.arange(len(CUBIC_NODES))[:, None] + np.arange(len(knots) - 1), mode="wrap")
        parts = 2 ** np.searchsorted(SPREAD_RATIOS, by_interval.max(axis=0) / by_interval.min(axis=0))
        ends = np.append(0, parts.cumsum())
        return np.interp(np.arange(ends[-1] + 1), ends, knots)

    def _by_block(self, of_curves: Ends, u: Array) -> Array:
        return np.concatenate([np.empty((2, 0)), *map(of_curves, self._curves(u))], axis=1)

    def _curves(self, u: Array) -> Iterator[Array]:
        """The log density under every draw, as blocks of shape (some of u, draws)."""
        step = max(LEAST_BLOCK_POINTS, BLOCK_ENTRIES // self._count)
        for first in range(0, len(u), TABLE_POINTS):
            table = self._basis.at(u[first : first + TABLE_POINTS])
            for start in range(0, len(table), step):
                yield log_densities_by_draw(table[start : start + step], self._columns, self._log_partitions)


class _LazyCubics:
    """Interpolates both ends of a band by a cubic between each two `breaks`. A node is computed when first needed."""

    def __init__(self, breaks: Array, exact: Ends) -> None:
        self._breaks = breaks
        self._exact = exact
        self._nodes = np.append((breaks[:-1, None] + np.outer(np.diff(breaks), CUBIC_NODES[:-1])).ravel(), 1)
        self._values = np.empty((2, len(self._nodes)))
        self._known = np.zeros(len(self._nodes), bool)

    def __call__(self, u: Array) -> Array:
        piece = np.searchsorted(self._breaks[1:-1], u, side="right")
        distinct, index = np.unique(piece, return_inverse=True)
        used = (len(CUBIC_NODES) - 1) * distinct[:, None] + np.arange(len(CUBIC_NODES))
        new = np.unique(used[~self._known[used]])
        self._values[:, new] = self._exact(self._nodes[new])
        self._known[new] = True
        powers = np.moveaxis(self._values[:, used] @ CUBIC_TO_POWERS.T, 2, 0)
        t = (u - self._breaks[piece]) / np.diff(self._breaks)[piece]
        return polynomial.polyval(t, powers[..., index], tensor=False)
