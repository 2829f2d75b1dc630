"""Integrates some columns out of a joint density."""

import itertools

import numpy as np

from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, grid
from fastlap.bases.spaces import ProductSpace
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline

INTERVALS = {2: 128, 3: 64}  # of the spline that holds a marginal, by the number of columns; 32 for more
BLOCK_ENTRIES = 2**20
DEEPEST = 30  # nats below the peak


def node_masses(basis: Basis, rule: ProductRule, v: Array) -> Array:
    heights = basis.series(rule.points, v)
    masses = rule.weights * np.exp(heights - heights.max())
    return masses / masses.sum()


def axis_shares(basis: Basis, rule: ProductRule, v: Array) -> list[tuple[Array, Array]]:
    """For each axis of the cube, some u from 0 to 1 and roughly the share of the mass below each."""
    masses = node_masses(basis, rule, v).reshape([len(points) for points, _ in rule.factors])
    sums = (np.moveaxis(masses, j, 0).reshape(masses.shape[j], -1).sum(axis=1) for j in range(masses.ndim))
    return [
        (np.append(0, w.cumsum()), np.append(0, mass.cumsum())) for (_, w), mass in zip(rule.factors, sums, strict=True)
    ]


def log_marginal(basis: Basis, rule: ProductRule, columns: list[int], x: Array, coefficients: Array) -> Array:
    """Of these columns at the rows of x, before normalising, for each column of `coefficients`.

    With warp(x) = A y and the model's axes along y, the integral runs over some of the y, and x fixes the others.
    Those are the ones that x depends on most, so that the integrand is no narrower than the rule was made for.
    """
    space = basis.axis
    assert isinstance(space, ProductSpace)
    loadings = np.linalg.inv(space.mixing)[columns]
    shares = axis_shares(basis, rule, coefficients[:, 0])
    middles = (np.interp([0.2, 0.8], below, breaks) for breaks, below in shares)
    spreads = np.array([np.diff(axis.from_unit(u))[0] for axis, u in zip(space.axes, middles, strict=True)])
    choices = map(list, itertools.combinations(range(space.dimensions), len(columns)))
    fixed = max(choices, key=lambda some: np.linalg.slogdet(loadings[:, some] * spreads[some])[1])
    free = [j for j in range(space.dimensions) if j not in fixed]
    nodes, weights = (grid([rule.factors[j][part] for j in free]) for part in (0, 1))
    y_free = np.column_stack([space.axes[j].from_unit(nodes[:, k].copy()) for k, j in enumerate(free)])

    warps = [(space.warps[j], x[:, k].copy()) for k, j in enumerate(columns)]
    t, log_slopes = np.column_stack([warp(v) for warp, v in warps]), sum(warp.log_slope(v) for warp, v in warps)
    results, step = [], 1 + BLOCK_ENTRIES // (len(nodes) * max(coefficients.shape[1], 16))
    for start in range(0, len(x), step):
        rest = t[start : start + step, None] - y_free @ loadings[:, free].T
        y_fixed = np.linalg.inv(loadings[:, fixed]) @ rest.reshape(-1, len(columns)).T
        u, log_weights = np.empty((y_fixed.shape[1], space.dimensions)), np.tile(np.log(weights).sum(axis=1), len(rest))
        u[:, free] = np.tile(nodes, (len(rest), 1))
        for j, y in zip(fixed, y_fixed, strict=True):
            u[:, j] = space.axes[j].to_unit(y)
            log_weights += space.axes[j].log_slope(y)
        heights = (basis.series(u, coefficients) + log_weights[:, None]).reshape(len(rest), len(nodes), -1)
        peaks = heights.max(axis=1)
        results.append(peaks + np.log(np.exp(heights - peaks[:, None]).sum(axis=1)))
    return np.vstack(results) + np.reshape(log_slopes, (-1, 1)) - np.linalg.slogdet(loadings[:, fixed])[1]


def marginal_spline(basis: Basis, rule: ProductRule, column: int, v: Array) -> AdaptedSpline | PeriodicSpline:
    """If the columns are mixed, half of its knots follow the mass, which may fill little of the column's own axis."""
    space = basis.axis
    assert isinstance(space, ProductSpace)
    axis, breaks = space.column_axes[column], np.linspace(0, 1, INTERVALS.get(space.dimensions, 32) + 1)
    if space.mixed:
        u = axis.to_unit(space.from_unit(rule.points)[:, column].copy())
        shares = np.linspace(0, 1, 18)[1:-1]
        coarse = np.quantile(u, shares, weights=node_masses(basis, rule, v), method="inverted_cdf")
        coarse = np.concatenate([[0], coarse, [1]])
        breaks = np.interp(breaks, (coarse + np.linspace(0, 1, len(coarse))) / 2, coarse)
        breaks = np.union1d(np.round(breaks, 9), [0, 1])
    return (PeriodicSpline if axis.periodic else AdaptedSpline)(breaks, axis)


def marginal_coefficients(
    basis: Basis, rule: ProductRule, column: int, spline: AdaptedSpline | PeriodicSpline, points: Array
) -> Array:
    """The spline that best follows the log marginal, for each row of `points`."""
    steps = np.linspace(0, len(spline.breaks) - 1, 3 * spline.size // 2)
    u = np.interp(np.clip(steps, 0.02, steps[-1] - 0.02), np.arange(len(spline.breaks)), spline.breaks)
    x, table = spline.axis.from_unit(u), spline.at(u)
    heights = log_marginal(basis, rule, [column], x[:, None], np.ascontiguousarray(points.T)).T - spline.axis.log_slope(
        x
    )
    # Far tails are jagged, and would make the spline ring. Nothing is asked of them but to stay low.
    heights = np.maximum(heights - heights.max(axis=1)[:, None], -DEEPEST)
    return heights @ np.linalg.pinv(table).T
