"""Where to evaluate a density in order to draw it."""

import numpy as np

from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, grid
from fastlap.bases.spaces import ProductSpace
from fastlap.densities.results.curve import Curve
from fastlap.densities.results.smooth.marginals import log_marginal
from fastlap.densities.results.smooth.rejection import rejection_sample

SHOWN = np.array([0.0001, 0.02, 0.98, 0.9999])
REGIONS = (0.95, 0.75, 0.5, 0.25)
GRID, DRAWS = 90, 20_000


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
    """A grid for two columns, their density on it, and the heights above which lie the REGIONS."""
    space = basis.axis
    assert isinstance(space, ProductSpace)
    bounds, spans = np.array([space.bounds] * 2)[:, pair]

    def log_density(x: Array) -> Array:
        inside, heights = ((bounds[:, 0] < x) & (x < bounds[:, 1])).all(axis=1), np.full(len(x), -np.inf)
        if space.dimensions == 2:
            ordered = x[inside][:, np.argsort(pair)]
            heights[inside] = basis.series(space.to_unit(ordered), v) + space.log_slope(ordered)
        else:
            heights[inside] = log_marginal(basis, rule, pair, x[inside], v[:, None])[:, 0]
        return heights

    draws = space.from_unit(rejection_sample(basis, v, DRAWS, np.random.default_rng(0)))[:, pair]
    # The grid leans with the data, so that a thin ridge is still resolved.
    low, middle, high = np.quantile(draws, [0.1, 0.5, 0.9], axis=0)
    correlation, lean = np.corrcoef(np.clip((draws - middle) / (high - low), -2, 2).T)[0, 1], np.eye(2)
    if abs(correlation) > 0.9:
        lean[1, 0], spans[1] = correlation * (high - low)[1] / (high - low)[0], (-np.inf, np.inf)
    lines = []
    for values, span in zip((draws[:, 0], draws[:, 1] - lean[1, 0] * draws[:, 0]), spans, strict=True):
        start, end = _extent(np.quantile(values, SHOWN), span)
        even, by_mass = (
            start + (end - start) * np.linspace(1e-6, 1 - 1e-6, GRID),
            np.quantile(values, np.linspace(0, 1, GRID)),
        )
        lines.append(np.union1d(even, by_mass[(start < by_mass) & (by_mass < end)]))
    x, at_draws = grid(lines) @ lean.T, log_density(draws)
    unit = log_partition if abs(np.median(at_draws) - log_partition) < 600 else np.median(at_draws)  # lest it overflow
    levels = np.exp(np.quantile(at_draws, 1 - np.array(REGIONS)) - unit)
    density = np.exp(np.minimum(log_density(x) - unit, 700)).reshape([len(line) for line in lines])
    return x.reshape(*density.shape, 2), density, dict(zip(REGIONS, levels.tolist(), strict=True))


def _extent(quantiles: Array, bounds: tuple[float, float]) -> tuple[float, float]:
    """All but the far tails, and out to a bound that is near."""
    far_low, low, high, far_high = quantiles
    margin = (high - low) / 2
    start = bounds[0] if low - margin <= bounds[0] else max(far_low, low - margin)
    return start, bounds[1] if high + margin >= bounds[1] else min(far_high, high + margin)
