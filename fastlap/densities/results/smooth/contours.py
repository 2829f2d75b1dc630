"""The regions of highest density of two columns, on a grid that is fit to draw."""

import numpy as np

from fastlap._util.grids import grid
from fastlap._util.types import Array
from fastlap.densities.results.curve_plot import EXTENT_QUANTILES, extent
from fastlap.densities.results.smooth.distributions import JointDistribution
from fastlap.densities.results.smooth.marginals import log_marginal

# The probabilities that the regions hold.
REGIONS = (0.95, 0.75, 0.5, 0.25)
# Their heights are quantiles of the density at this many draws, so each probability is right to about 0.4%.
DRAWS = 20_000
# Each axis has this many lines evenly spaced in x, and as many in probability. It changes only how a plot looks.
GRID_LINES = 90
# They stop this share of the width short of the ends, where the density may be zero or infinite.
INSET = 1e-6
# Past this correlation the grid leans with the data, so that a thin ridge is still resolved.
LEANING_CORRELATION = 0.9
# That correlation is taken with each column clipped at this many interdecile ranges, so that no far draw decides it.
CLIPPED_RANGES = 2
# Heights are rescaled if the log density is this far from zero, as extreme units can make it, and are then cut off at
# MAX_LOG_HEIGHT. exp overflows at 709.
EXTREME_LOG_DENSITY = 600
MAX_LOG_HEIGHT = 700


def highest_density_regions(joint: JointDistribution, pair: list[int]) -> tuple[Array, Array, dict[float, float]]:
    """A grid for two columns, their density on it, and the height above which each of the REGIONS lies."""
    draws = joint.rvs((DRAWS,), np.random.default_rng(0))[:, pair]
    x = _leaning_grid(draws, np.array(joint.space.bounds)[pair])
    at_draws = _unnormalised_log_density(joint, pair, draws)
    log_unit = joint.log_partition
    if not abs(np.median(at_draws) - log_unit) < EXTREME_LOG_DENSITY:
        log_unit = float(np.median(at_draws))
    heights = np.exp(np.quantile(at_draws, 1 - np.array(REGIONS)) - log_unit)
    on_grid = _unnormalised_log_density(joint, pair, x.reshape(-1, 2)).reshape(x.shape[:2])
    return x, np.exp(np.minimum(on_grid - log_unit, MAX_LOG_HEIGHT)), dict(zip(REGIONS, heights.tolist(), strict=True))


def _unnormalised_log_density(joint: JointDistribution, pair: list[int], x: Array) -> Array:
    space = joint.space
    lows, highs = np.array(space.bounds)[pair].T
    inside = ((lows < x) & (x < highs)).all(axis=1)
    heights = np.full(len(x), -np.inf)
    if space.dimensions == len(pair):  # no column is left to integrate out
        ordered = x[inside][:, np.argsort(pair)]
        heights[inside] = joint.basis.series(space.to_unit(ordered), joint.v) + space.log_slope(ordered)
    else:
        heights[inside] = log_marginal(joint, pair, x[inside], joint.v[:, None])[:, 0]
    return heights


def _leaning_grid(draws: Array, bounds: Array) -> Array:
    """Points of shape (lines, lines, 2) that cover these draws, sheared along their slope if they are correlated."""
    low, middle, high = np.quantile(draws, [0.1, 0.5, 0.9], axis=0)
    ranges = high - low
    correlation = np.corrcoef(np.clip((draws - middle) / ranges, -CLIPPED_RANGES, CLIPPED_RANGES).T)[0, 1]
    slope, second_bounds = 0.0, tuple(bounds[1])
    if abs(correlation) > LEANING_CORRELATION:
        slope = correlation * ranges[1] / ranges[0]
        second_bounds = (-np.inf, np.inf)
    lines = [_lines(draws[:, 0], tuple(bounds[0])), _lines(draws[:, 1] - slope * draws[:, 0], second_bounds)]
    points = grid(lines) @ np.array([[1, slope], [0, 1]])
    return points.reshape(len(lines[0]), len(lines[1]), 2)


def _lines(values: Array, bounds: tuple[float, float]) -> Array:
    start, end = extent(np.quantile(values, EXTENT_QUANTILES), bounds)
    even = start + (end - start) * np.linspace(INSET, 1 - INSET, GRID_LINES)
    quantiles = np.quantile(values, np.linspace(0, 1, GRID_LINES))
    return np.union1d(even, quantiles[(start < quantiles) & (quantiles < end)])
