"""Normal scores for the hyperparameters: coordinates in which their forecast marginals are standard normal.

A score maps to t, or to the logit of its place in a range. The log of that map's slope is linear between tabulated
scores, which makes the map smooth and increasing whatever the table holds.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._core.targets.transport import Warped
from fastlap._util.grids import grid as product_of
from fastlap._util.interpolation import MonotoneCubic
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.grid import HyperGrid
from fastlap.engine.model.coordinates import Bounds

CELL_WIDTH = 0.25  # in sds, which is fine enough to follow a second peak or a plateau
CELLS = 26  # they reach 3.25 sds either way. Beyond, the map is linear, in case the forecast has too light a tail
POINTS_PER_GAP = 64  # between two nodes, for a marginal's distribution function; they cost no fits
LEAST_DENSITY = 1e-300  # keeps the log finite where a marginal underflows
NODE_TAIL = 0.01  # an end node would have an infinite score, so a node's tail probability is at least this
RIDGE = 0.05  # added to the scores' variances, since on a coarse grid their correlation can come out as one


class ScoreMap(NamedTuple):
    """The unconstrained t at each edge of a cell of the scores, and the log of its slope there."""

    values: Array
    log_slopes: Array


def warped(target: Target, maps: list[ScoreMap]) -> Warped:
    """The target with scores in place of its last coordinates."""
    values, log_slopes = map(np.array, zip(*maps, strict=True))
    return Warped(target, values, log_slopes, CELL_WIDTH)


def unwarped(scores: Array, maps: list[ScoreMap]) -> Array:
    """The unconstrained t for each row of scores. The map never calls its target, so any will do."""
    return warped(Callback(len(maps), sum), maps).moved(scores)[0]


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
            t, cdf = distribution_function(line, marginal)
            maps.append(score_map(t, cdf, Bounds(line[:1], line[-1:])))
            node_scores.append(ndtri(np.clip(cdf[::POINTS_PER_GAP], NODE_TAIL, 1 - NODE_TAIL)))
        self._maps = maps
        cov = np.atleast_2d(np.cov(product_of(node_scores).T, aweights=masses, ddof=0)) + RIDGE * np.eye(len(maps))
        self.correlation_root = np.linalg.cholesky(cov) / np.sqrt(np.diagonal(cov))[:, None]

    def around(self, target: Target) -> Target:
        """A target on (z, t), as one on (z, scores)."""
        unbounded = np.full(target.dim - self._ranges.count, np.inf)
        bounds = Bounds(np.append(-unbounded, self._ranges.lows), np.append(unbounded, self._ranges.highs))
        return warped(bounds.around(target), self._maps)

    def to_t(self, scores: Array) -> Array:
        """t for each row of scores."""
        return self._ranges.bounds.constrain(unwarped(scores, self._maps))


def distribution_function(nodes: Array, densities: Array) -> tuple[Array, Array]:
    """Fine points of t, and the probability below each. The log density is interpolated without overshoot."""
    places = np.arange(POINTS_PER_GAP * (len(nodes) - 1) + 1) / POINTS_PER_GAP
    t = np.interp(places, np.arange(len(nodes)), nodes)
    at_midpoints = np.exp(MonotoneCubic(nodes, np.log(densities + LEAST_DENSITY))((t[1:] + t[:-1]) / 2))
    masses = np.append(0, np.cumsum(at_midpoints * np.diff(t)))
    return t, masses / masses[-1]


def score_map(t: Array, cdf: Array, bounds: Bounds) -> ScoreMap:
    """The map for one coordinate that has this distribution function and these bounds."""
    # The slope at an edge is the difference of the quantiles half a cell to either side.
    scores = CELL_WIDTH * (np.arange(CELLS + 2) - (CELLS + 1) / 2)
    quantiles = np.interp(list(map(NormalDist().cdf, scores)), cdf, t)
    values = bounds.unconstrain("t", quantiles[:, None])[:, 0]
    log_slopes = np.log(np.diff(values) / CELL_WIDTH)
    # The values are the slopes' exact integral, placed so that a score of zero is at the median.
    changes = np.diff(log_slopes)
    growths = np.divide(np.expm1(changes), changes, out=np.ones(CELLS), where=changes != 0)
    rises = np.append(0, np.cumsum(CELL_WIDTH * np.exp(log_slopes[:-1]) * growths))
    middle = CELLS // 2
    return ScoreMap(rises - rises[middle] + values[middle : middle + 2].mean(), log_slopes)
