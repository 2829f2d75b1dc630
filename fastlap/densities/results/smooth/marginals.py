"""Integrates some columns out of a joint density."""

import itertools

import numpy as np

from fastlap._util.grids import grid
from fastlap._util.tally import sums_before
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import Rule
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.densities.results.smooth.distributions import JointDistribution

# The intervals of the spline that holds a marginal, by the number of columns, and for more columns than that. They are
# several times as many as a default basis has functions along an axis, and fewer where each costs a larger integral.
INTERVALS = {2: 128, 3: 64}
INTERVALS_FOR_MORE = 32
# The spline is fitted by least squares at this many points for each coefficient, which keeps it from ringing.
POINTS_PER_COEFFICIENT = 1.5
# The outermost lie this share of an interval inside [0, 1], at whose ends x may be infinite.
END_INSET = 0.02
# Far tails are jagged, and would also make it ring. Nothing is asked of them but to stay low, so they are cut off this
# many nats below the peak, where the density is 1e-13 of it.
DEEPEST = 30
# Knots that follow the mass do so through this many of its quantiles, few enough for a grid's nodes to place them.
MASS_QUANTILES = 16
# Knots are merged if they agree to this many decimals, as where those quantiles coincide.
KNOT_DECIMALS = 9
# The spread of the mass along an axis is the distance between these quantiles, which heavy tails do not disturb.
SPREAD_QUANTILES = [0.2, 0.8]
# Values that are held at a time: 8 MiB. Each point counts as at least LEAST_ENTRIES_PER_POINT, for its coordinates.
BLOCK_ENTRIES = 2**20
LEAST_ENTRIES_PER_POINT = 16


class Projection:
    """Takes coefficients of a joint density to those of the `spline` that best follows one column's log marginal.

    The spline's knots suit the `fitted` density, and serve its posterior draws too.
    """

    def __init__(self, fitted: JointDistribution, column: int) -> None:
        self._fitted = fitted
        self._column = column
        axis, breaks = fitted.space.column_axes[column], _marginal_breaks(fitted, column)
        self.spline = PeriodicSpline(breaks, axis) if axis.periodic else AdaptedSpline(breaks, axis)

    def coefficients(self, joint_coefficients: Array) -> Array:
        """A row for each row of the joint density's."""
        spline, intervals = self.spline, len(self.spline.breaks) - 1
        steps = np.linspace(0, intervals, int(POINTS_PER_COEFFICIENT * spline.size))
        u = np.interp(np.clip(steps, END_INSET, intervals - END_INSET), np.arange(intervals + 1), spline.breaks)
        x = spline.axis.from_unit(u)
        of_x = log_marginal(self._fitted, [self._column], x[:, None], np.ascontiguousarray(joint_coefficients.T))
        heights = of_x.T - spline.axis.log_slope(x)
        heights = np.maximum(heights - heights.max(axis=1)[:, None], -DEEPEST)
        return heights @ np.linalg.pinv(spline.at(u)).T


def log_marginal(joint: JointDistribution, columns: list[int], x: Array, coefficients: Array) -> Array:
    """The unnormalised log density of some columns at the rows of x, for each column of coefficients on joint's basis.

    The warped columns are t = A y, where the model's axes lie along y. The integral runs over the free entries of y, at
    the rule's nodes, and x then fixes the others.
    """
    space = joint.space
    loadings = np.linalg.inv(space.mixing)[columns]  # the rows of A
    fixed = _fixed_axes(joint, loadings, coefficients[:, 0])
    free = [j for j in range(space.dimensions) if j not in fixed]
    nodes = grid([joint.rule.factors[j][0] for j in free])
    node_log_weights = np.log(grid([joint.rule.factors[j][1] for j in free])).sum(axis=1)
    y_free = np.column_stack([space.axes[j].from_unit(nodes[:, k].copy()) for k, j in enumerate(free)])

    def integrate(t: Array) -> Array:
        remainders = t[:, None] - y_free @ loadings[:, free].T
        y_fixed = np.linalg.inv(loadings[:, fixed]) @ remainders.reshape(-1, len(columns)).T
        u = np.empty((len(t) * len(nodes), space.dimensions))
        u[:, free] = np.tile(nodes, (len(t), 1))
        log_weights = np.tile(node_log_weights, len(t))
        for j, y in zip(fixed, y_fixed, strict=True):
            u[:, j] = space.axes[j].to_unit(y)
            log_weights += space.axes[j].log_slope(y)
        heights = (joint.basis.series(u, coefficients) + log_weights[:, None]).reshape(len(t), len(nodes), -1)
        peaks = heights.max(axis=1)
        return peaks + np.log(np.exp(heights - peaks[:, None]).sum(axis=1))

    warps, values = [space.warps[j] for j in columns], np.ascontiguousarray(x.T)
    t = np.column_stack([warp(column) for warp, column in zip(warps, values, strict=True)])
    log_slopes = sum(warp.log_slope(column) for warp, column in zip(warps, values, strict=True))
    step = 1 + BLOCK_ENTRIES // (len(nodes) * max(coefficients.shape[1], LEAST_ENTRIES_PER_POINT))
    of_y = np.vstack([integrate(t[start : start + step]) for start in range(0, len(t), step)])
    return of_y + np.reshape(log_slopes, (-1, 1)) - np.linalg.slogdet(loadings[:, fixed])[1]


def axis_cdfs(basis: Basis, rule: Rule, v: Array) -> list[tuple[Array, Array]]:
    """For each axis of the cube, some u from 0 to 1, and roughly the share of the mass below each."""
    masses = _node_masses(basis, rule, v).reshape([len(points) for points, _ in rule.factors])
    cdfs = []
    for j, (_, weights) in enumerate(rule.factors):
        along_axis = np.moveaxis(masses, j, 0).reshape(len(weights), -1).sum(axis=1)
        cdfs.append((sums_before(weights), sums_before(along_axis)))
    return cdfs


def _fixed_axes(joint: JointDistribution, loadings: Array, v: Array) -> list[int]:
    """The axes on which the kept columns depend most. The integrand is then no narrower than the rule was made for."""
    spreads = np.empty(joint.space.dimensions)
    for j, (breaks, below) in enumerate(axis_cdfs(joint.basis, joint.rule, v)):
        low, high = joint.space.axes[j].from_unit(np.interp(SPREAD_QUANTILES, below, breaks))
        spreads[j] = high - low
    choices = map(list, itertools.combinations(range(len(spreads)), len(loadings)))
    return max(choices, key=lambda axes: np.linalg.slogdet(loadings[:, axes] * spreads[axes])[1])


def _marginal_breaks(fitted: JointDistribution, column: int) -> Array:
    """Even knots. If the columns are mixed, half follow the mass, which may fill little of the column's own axis."""
    space = fitted.space
    even = np.linspace(0, 1, INTERVALS.get(space.dimensions, INTERVALS_FOR_MORE) + 1)
    if not space.mixed:
        return even
    u = space.column_axes[column].to_unit(space.from_unit(fitted.rule.points)[:, column].copy())
    shares = np.linspace(0, 1, MASS_QUANTILES + 2)
    masses = _node_masses(fitted.basis, fitted.rule, fitted.v)
    quantiles = np.concatenate([[0], np.quantile(u, shares[1:-1], weights=masses, method="inverted_cdf"), [1]])
    breaks = np.interp(even, (quantiles + shares) / 2, quantiles)
    return np.union1d(np.round(breaks, KNOT_DECIMALS), [0, 1])


def _node_masses(basis: Basis, rule: Rule, v: Array) -> Array:
    heights = basis.series(rule.points, v)
    masses = rule.weights * np.exp(heights - heights.max())
    return masses / masses.sum()
