"""Normal scores for the hyperparameters: coordinates in which their forecast marginals are standard normal.

A score maps to the logit of t's place in its range. The log of that map's slope is linear between tabulated scores,
which makes the map smooth and increasing whatever the table holds.
"""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._core.targets.transport import Warped
from fastlap._util.grids import grid as product_of
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.grid import HyperGrid
from fastlap.engine.model.coordinates import Bounds

CELL_WIDTH = 0.25  # in sds, which is fine enough to follow a second peak or a plateau
CELLS = 26  # they reach 3.25 sds either way. Beyond, the map is linear, in case the forecast has too light a tail
POINTS_PER_GAP = 64  # between two nodes, for a marginal's distribution function; they cost no fits
LEAST_DENSITY = 1e-300  # keeps the log finite where a marginal underflows
NODE_TAIL = 0.01  # an end node would have an infinite score, so a node's tail probability is at least this
RIDGE = 0.05  # added to the scores' variances, since on a coarse grid their correlation can come out as one


class NormalScores:
    """The scores under this log density of t at a grid's nodes. `correlation_root` is a root of their correlations."""

    def __init__(self, grid: HyperGrid, log_densities: Array) -> None:
        from scipy.special import ndtri

        self._ranges = grid.ranges
        spacings = [np.gradient(line) for line in grid.lines]
        masses = np.exp(log_densities - log_densities.max()) * product_of(spacings).prod(axis=1)
        table = masses.reshape([len(line) for line in grid.lines])
        maps, node_scores = [], []
        for axis, line in enumerate(grid.lines):
            marginal = np.moveaxis(table, axis, 0).reshape(len(line), -1).sum(axis=1) / spacings[axis]
            t, cdf = _distribution_function(line, marginal)
            maps.append(_tabulated_map(t, cdf))
            node_scores.append(ndtri(np.clip(cdf[::POINTS_PER_GAP], NODE_TAIL, 1 - NODE_TAIL)))
        self._logits = np.array([logits for logits, _ in maps])
        self._log_slopes = np.array([log_slopes for _, log_slopes in maps])
        cov = np.atleast_2d(np.cov(product_of(node_scores).T, aweights=masses, ddof=0)) + RIDGE * np.eye(len(maps))
        self.correlation_root = np.linalg.cholesky(cov) / np.sqrt(np.diagonal(cov))[:, None]

    def around(self, target: Target) -> Target:
        """A target on (z, t), as one on (z, scores)."""
        unbounded = np.full(target.dim - self._ranges.count, np.inf)
        bounds = Bounds(np.append(-unbounded, self._ranges.lows), np.append(unbounded, self._ranges.highs))
        return Warped(bounds.around(target), self._logits, self._log_slopes, CELL_WIDTH)

    def to_t(self, scores: Array) -> Array:
        """t for each row of scores, by the same map as `Warped` has in compiled form."""
        from scipy.special import exprel

        axes = np.arange(self._ranges.count)
        positions = scores / CELL_WIDTH + CELLS / 2
        cells = np.clip(positions, 0, CELLS).astype(np.intp)
        fractions = positions - cells
        log_slopes = self._log_slopes[axes, cells]
        next_log_slopes = self._log_slopes[axes, np.minimum(cells + 1, CELLS)]
        changes = np.where(positions > 0, next_log_slopes - log_slopes, 0)
        rises = CELL_WIDTH * fractions * np.exp(log_slopes) * exprel(changes * fractions)
        return self._ranges.bounds.constrain(self._logits[axes, cells] + rises)


def _distribution_function(nodes: Array, densities: Array) -> tuple[Array, Array]:
    """Fine points of t, and the probability below each. The log density is interpolated without overshoot."""
    from scipy.interpolate import PchipInterpolator

    places = np.arange(POINTS_PER_GAP * (len(nodes) - 1) + 1) / POINTS_PER_GAP
    t = np.interp(places, np.arange(len(nodes)), nodes)
    at_midpoints = np.exp(PchipInterpolator(nodes, np.log(densities + LEAST_DENSITY))((t[1:] + t[:-1]) / 2))
    masses = np.append(0, np.cumsum(at_midpoints * np.diff(t)))
    return t, masses / masses[-1]


def _tabulated_map(t: Array, cdf: Array) -> tuple[Array, Array]:
    """The logit and the log of its slope at each edge of a cell."""
    from scipy.special import exprel, logit, ndtr

    # The slope at an edge is the difference of the quantiles half a cell to either side.
    scores = CELL_WIDTH * (np.arange(CELLS + 2) - (CELLS + 1) / 2)
    quantiles = np.interp(ndtr(scores), cdf, t)
    logits = logit((quantiles - t[0]) / (t[-1] - t[0]))
    log_slopes = np.log(np.diff(logits) / CELL_WIDTH)
    # The values are the slopes' exact integral, placed so that a score of zero is at the median.
    rises = np.append(0, np.cumsum(CELL_WIDTH * np.exp(log_slopes[:-1]) * exprel(np.diff(log_slopes))))
    middle = CELLS // 2
    return rises - rises[middle] + logits[middle : middle + 2].mean(), log_slopes
