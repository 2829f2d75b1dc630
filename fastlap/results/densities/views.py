"""Where to evaluate a density in order to draw it."""

import math

import numpy as np

from fastlap._types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, grid
from fastlap.bases.spaces import ProductSpace
from fastlap.results.densities.curve import Curve
from fastlap.results.densities.marginals import log_marginal

SHOWN = np.array([0.0001, 0.02, 0.98, 0.9999])
REGIONS = (0.95, 0.75, 0.5, 0.25)
GRID = 120


def plot_grid(curve: Curve, periodic: bool) -> Array:
    """Even in x and in probability."""
    start, end = curve.bounds if periodic else _extent(curve.ppf(SHOWN), curve.bounds)
    inset = 1e-9 * (end - start)  # a Dictionary may be infinite on a bound
    quantiles = curve.ppf(np.linspace(0.002, 0.998, 400))
    return np.union1d(np.linspace(start + inset, end - inset, 400), quantiles[(start < quantiles) & (quantiles < end)])


def pole_ceiling(curve: Curve, x: Array) -> float:
    """The greatest density worth showing on this grid. A pole or a point mass would otherwise flatten all the rest."""
    edges = np.linspace(x[0], x[-1], 101)
    return 3 * float(np.max(np.diff(curve.cdf(edges)) / np.diff(edges)))


def regions(
    basis: Basis, rule: ProductRule, v: Array, log_partition: float, pair: list[int]
) -> tuple[Array, Array, dict[float, float]]:
    """A grid for two columns, their density on it, and the heights above which lie each of the shares in REGIONS."""
    space = basis.axis
    assert isinstance(space, ProductSpace)
    nodes, masses = (
        space.from_unit(rule.points)[:, pair],
        rule.weights * np.exp(basis.series(rule.points, v) - log_partition),
    )
    bounds, spans = np.array([space.bounds] * 2)[:, pair]
    # The grid leans with the data, so that a thin ridge is still resolved.
    cov, lean = np.cov((nodes - nodes.mean(axis=0)).T, aweights=masses, ddof=0), np.eye(2)
    if (np.isinf(bounds[1]).all() or space.mixed) and cov[0, 1] ** 2 > 0.8 * cov[0, 0] * cov[1, 1]:
        lean[1, 0], spans[1] = cov[0, 1] / cov[0, 0], (-np.inf, np.inf)
    quantiles = np.quantile(nodes @ np.linalg.inv(lean).T, SHOWN, axis=0, weights=masses, method="inverted_cdf")
    extents = np.array([_extent(*arguments) for arguments in zip(quantiles.T, spans, strict=True)])
    x = grid([start + (end - start) * (np.arange(GRID) + 0.5) / GRID for start, end in extents]) @ lean.T
    inside, heights = ((bounds[:, 0] < x) & (x < bounds[:, 1])).all(axis=1), np.full(len(x), -np.inf)
    if space.dimensions == 2:
        ordered = x[inside][:, np.argsort(pair)]
        heights[inside] = basis.series(space.to_unit(ordered), v) + space.log_slope(ordered)
    else:
        heights[inside] = log_marginal(basis, rule, pair, x[inside], v[:, None])[:, 0]
    density = np.exp(heights - log_partition)
    descending = np.sort(density)[::-1]
    held = descending.cumsum() * math.prod(np.diff(extents)[:, 0] / GRID)
    levels = {share: float(np.interp(share, held, descending)) for share in REGIONS if share < held[-1]}
    return x.reshape(GRID, GRID, 2), density.reshape(GRID, GRID), levels


def _extent(quantiles: Array, bounds: tuple[float, float]) -> tuple[float, float]:
    """All but the far tails, and out to a bound that is near."""
    far_low, low, high, far_high = quantiles
    margin = (high - low) / 2
    start = bounds[0] if low - margin <= bounds[0] else max(far_low, low - margin)
    return start, bounds[1] if high + margin >= bounds[1] else min(far_high, high + margin)
