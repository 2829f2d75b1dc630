"""Integrates some columns out of a joint density."""

import itertools

import numpy as np

from fastlap._types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import ProductRule, grid
from fastlap.bases.spaces import ProductSpace
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline

INTERVALS = {2: 128, 3: 64}  # of the spline that holds a marginal, by the number of columns; 32 for more
BLOCK_ENTRIES = 2**20


def log_marginal(basis: Basis, rule: ProductRule, columns: list[int], x: Array, coefficients: Array) -> Array:
    """Of these columns at the rows of x, before normalising, for each column of `coefficients`.

    With warp(x) = A y and the model's axes along y, the integral runs over some of the y, and x fixes the others.
    Those are the ones that x depends on most, so that the integrand is no narrower than the rule was made for.
    """
    space = basis.axis
    assert isinstance(space, ProductSpace)
    loadings = np.linalg.inv(space.mixing)[columns]
    spreads = np.array([np.diff(axis.from_unit(np.array([0.25, 0.75])))[0] for axis in space.axes])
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


def marginal_spline(basis: Basis, column: int) -> Basis:
    space = basis.axis
    assert isinstance(space, ProductSpace)
    axis = space.column_axes[column]
    breaks = np.linspace(0, 1, INTERVALS.get(space.dimensions, 32) + 1)
    return (PeriodicSpline if axis.periodic else AdaptedSpline)(breaks, axis)


def marginal_coefficients(basis: Basis, rule: ProductRule, column: int, spline: Basis, points: Array) -> Array:
    """The spline that best follows the log marginal, for each row of `points`."""
    u = spline.axis.lattice(3 * spline.size // 2)
    x = spline.axis.from_unit(u)
    heights = log_marginal(basis, rule, [column], x[:, None], np.ascontiguousarray(points.T)).T - spline.axis.log_slope(
        x
    )
    return (heights - heights.max(axis=1)[:, None]) @ np.linalg.pinv(spline.at(u)).T
