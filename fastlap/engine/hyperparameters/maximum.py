"""Where an estimated marginal likelihood is highest, and how well the draws settle that."""

import math
from typing import Literal, NamedTuple

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.engine.hyperparameters.batch_means import (
    covariance,
    critical_value,
    simultaneous_critical_value,
    standard_errors,
)
from fastlap.engine.hyperparameters.curve import Derivatives, EstimatedCurve
from fastlap.engine.hyperparameters.reweighting import Weights
from fastlap.engine.model.precision import DensePrecision

LEVEL = 0.95  # of the intervals for the maximiser
MOST_NODES = 100  # of the grid, those with the highest forecast; each costs a likelihood for every draw
ROUGH_BATCH_SHARE = 0.5  # where one batch has more of the weight than this, log m is not even a rough estimate

NUMERICAL_ERROR = 1e-5  # of the maximiser, in widths, from differences and quadrature; the draws may leave no other
ROUNDING = 1e-9  # in nats and in lengths of the range, so that ties count when the errors are zero
FLAT = 0.1  # nats; a curve that changes by less across a whole range prefers no value in it
# A node that may be as high as the maximum casts doubt on it only from more than this many half-intervals away. Nearer
# ones are just the same peak.
RIVAL_DISTANCE = 4

# A run is long enough once it meets both of these aims.
INTERVAL_AIM = 0.03  # the Monte Carlo interval's reach either way, in widths: little beside what the data leave open
CURVE_ERROR_AIM = 0.05  # the standard error of log m near its top, which is about what a plot can show
NEAR_TOP = 4  # nats, or twice the fall at the ends of the likelihood interval
CURVE_ERROR_QUANTILE = 0.9  # of the errors at those nodes; not the largest, so that one node cannot prolong a run
# A maximum that cannot be placed is put down to the curve, and not to the draws, once either of these is reached.
UNSETTLED_DRAWS = 16_000  # eight times a first run
SHARP_ERROR = 0.003  # nats, at every rival node: far below FLAT
GROWTH_IF_UNEVEN = 4.0  # where the weights give no error to aim by; it is the most that a run grows at one time

Status = Literal["interior", "boundary", "flat"]


class Maximum(NamedTuple):
    """The maximum of the estimate, on the scale t."""

    t: Array
    status: Status
    ends: Array  # of the Monte Carlo interval: a row of lows and a row of highs
    cov: Array  # the Monte Carlo covariance of t
    widths: Array  # the curve's own, with the other Hypers maximised out
    weights: Weights  # the draws' at t
    residuals: Array  # of log m less its maximum, at nodes across the range


class _Nodes(NamedTuple):
    """The nodes at which the estimate is reliable, compared with the maximum."""

    t: Array
    falls: Array
    residuals: Array
    errors: Array

    def may_be_highest(self) -> Mask:
        return self.falls < simultaneous_critical_value(LEVEL, self.residuals) * self.errors + ROUNDING


class MaximumSearch:
    """Finds the `maximum` of a curve, starting from the best of the nodes at which this `forecast` of log m is high.

    `growth` is how many times more draws it needs. `rough_log_marginal` is the estimate at the grid's nodes, or NaN.
    """

    def __init__(self, curve: EstimatedCurve, forecast: Array) -> None:
        self._grid = curve.grid
        self._ranges = curve.ranges
        used = np.argsort(-forecast, kind="stable")[:MOST_NODES]
        places = curve.grid.nodes[used]
        values = curve.draws.over(places)
        reliable = values.reliable

        is_rough_estimate = (values.batch_shares.max(axis=1) < ROUGH_BATCH_SHARE) & np.isfinite(values.log_totals)
        heights = np.where(reliable, values.log_totals, -np.inf)
        if not reliable.any():  # then every estimate must serve
            is_rough_estimate[:] = True
            heights = values.log_totals
        self.rough_log_marginal = np.full(len(forecast), np.nan)
        self.rough_log_marginal[used[is_rough_estimate]] = values.log_totals[is_rough_estimate]

        t = curve.maximise(places[heights.argmax()])
        top = curve.draws.at(t)
        residuals = values.batch_shares[reliable] - top.batch_shares
        errors = standard_errors(residuals) * values.error_inflations[reliable]
        nodes = _Nodes(places[reliable], top.log_total - values.log_totals[reliable], residuals, errors)
        self.maximum, self.growth = self._assess(t, top, curve.derivatives(t), nodes)

    def _assess(self, t: Array, top: Weights, derivatives: Derivatives, nodes: _Nodes) -> tuple[Maximum, float]:
        """The maximum at t with its interval and status, and the growth that the run needs."""
        ranges = self._ranges
        on_edge = (t <= ranges.lows) | (t >= ranges.highs)
        cov, widths, is_curved = self._sandwich(derivatives, on_edge)
        reach = critical_value(LEVEL) * np.sqrt(np.diagonal(cov))
        ends = np.array([t - reach, t + reach])

        # That interval holds unless a node well outside it may be as high, the curve may not be rising at its edge,
        # or it leaves the range. Otherwise it is widened to take in every rival.
        rivals = nodes.may_be_highest()
        has_far_rival = (np.abs(nodes.t[rivals] - t) > RIVAL_DISTANCE * reach + ROUNDING * ranges.lengths).any()
        slope_margins = critical_value(LEVEL) * standard_errors(derivatives.gradient_residuals)
        may_turn_at_edge = (np.abs(derivatives.gradient) < slope_margins)[on_edge].any()
        is_settled = is_curved and not has_far_rival and not may_turn_at_edge and (ends == ranges.clip(ends)).all()
        if is_settled:
            for_interval = float((reach / (INTERVAL_AIM * widths)).max() ** 2)
        else:
            ends = self._enclosing_nodes(np.vstack([ends, nodes.t[rivals]]))
            is_sharp = nodes.errors[rivals].max(initial=0) <= SHARP_ERROR
            for_interval = 0.0 if is_sharp else UNSETTLED_DRAWS / len(top.normalised)

        is_level = self._level_axes(nodes)
        ends[:, is_level] = ranges.lows[is_level], ranges.highs[is_level]
        status: Status = "flat"
        if is_curved and not is_level.any():
            if on_edge.any():
                status = "boundary"
            elif is_settled:
                status = "interior"

        growth = max(for_interval, _growth_for_curve(nodes)) if math.isfinite(top.error_inflation) else GROWTH_IF_UNEVEN
        return Maximum(t, status, ranges.clip(ends), cov, widths, top, nodes.residuals), growth

    def _sandwich(self, derivatives: Derivatives, on_edge: Mask) -> tuple[Array, Array, bool]:
        """The maximiser's covariance and the curve's widths, and whether the curve bends enough for them to exist.

        A Hyper that is on an edge is held there, so it has no variance.
        """
        cov = np.zeros_like(derivatives.hessian)
        widths = self._grid.widths.copy()
        free = np.flatnonzero(~on_edge)
        if not len(free):
            return cov, widths, True
        curvature = -derivatives.hessian[np.ix_(free, free)]
        lengths = self._ranges.lengths[free]
        if not np.linalg.eigvalsh(curvature * np.outer(lengths, lengths))[0] > FLAT:
            return cov, widths, False
        precision = DensePrecision.from_matrix(curvature)
        moves = precision.solve(derivatives.gradient_residuals[free].T)  # each batch's pull on the maximiser
        cov[np.ix_(free, free)] = covariance(moves.T) + NUMERICAL_ERROR**2 * precision.dense_covariance()
        widths[free] = np.sqrt(precision.variances())
        return cov, widths, True

    def _enclosing_nodes(self, points: Array) -> Array:
        """On each axis, the last node below all the points and the first above them, or infinity if there is none."""
        ends = np.empty((2, self._ranges.count))
        for axis, line in enumerate(self._grid.lines):
            ends[0, axis] = line[line < points[:, axis].min()].max(initial=-math.inf)
            ends[1, axis] = line[line > points[:, axis].max()].min(initial=math.inf)
        return ends

    def _level_axes(self, nodes: _Nodes) -> Mask:
        """For each Hyper, whether the curve comes within FLAT of its maximum at every one of its values."""
        high = nodes.t[nodes.falls < FLAT]
        return np.array([np.isin(line, high[:, axis]).all() for axis, line in enumerate(self._grid.lines)])


def _growth_for_curve(nodes: _Nodes) -> float:
    """How many times more draws it takes to meet CURVE_ERROR_AIM."""
    errors = np.append(nodes.errors[nodes.falls < NEAR_TOP], 0)  # the zero is the maximum's own
    return float(np.quantile(errors, CURVE_ERROR_QUANTILE) / CURVE_ERROR_AIM) ** 2
