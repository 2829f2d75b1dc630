"""Where an estimated marginal likelihood is highest, and how well the draws settle that."""

import functools
import math

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.engine.hyperparameters.grid import Grid
from fastlap.engine.hyperparameters.result import LEVEL, Maximum
from fastlap.engine.hyperparameters.reweighting import (
    BATCHES,
    Reweighted,
    clipped_newton_steps,
    multiplier,
    standard_errors,
    stencil,
    stencil_derivatives,
)

DIFFERENCE, ACROSS_JUMPS = 2e-3, 0.15  # in widths of the curve
NUMERICAL_ERROR = 1e-5  # the same, which matters if the draws leave no error at all
FLAT = 0.1  # nats, from one end of a range to the other

# A run will do once the interval reaches this many of the curve's widths either way, and log m has this standard
# error wherever it is within this many nats of the top.
REACH, CURVE_ERROR, NEAR_TOP = 0.03, 0.05, 4
# A maximum that cannot be placed is put down to the curve after this many draws, or once log m has this error.
UNSETTLED_DRAWS, SHARP = 16_000, 0.003
MOST_NODES = 100

# Half the 95% point of chi-square with one degree of freedom: the fall in log m at a likelihood interval's ends.
LIKELIHOOD_FALL = 1.920729410347062
# An end is placed to this many widths. It is moved again while maximising over the other Hypers gains this many nats.
END_TOLERANCE, PROFILE_GAIN, PROFILE_ROUNDS = 0.002, 0.01, 8


class Search:
    """`growth` is how many times more draws the `maximum` needs. `rough_log_m` is at the grid's nodes, or NaN.

    `jumps` says that the draws' weights are not continuous in h.
    """

    def __init__(self, draws: Reweighted, grid: Grid, forecast: Array, jumps: bool) -> None:
        self._grid, box, used = grid, grid.box, np.argsort(-forecast, kind="stable")[:MOST_NODES]
        nodes, (log_m, shares, cautions) = grid.nodes[used], draws.over(grid.nodes[used])
        reliable, steps = np.isfinite(cautions), grid.widths * (ACROSS_JUMPS if jumps else DIFFERENCE)
        self._draws, self._steps, self._jumps = draws, steps, jumps
        self.rough_log_m = np.full(len(forecast), np.nan)
        self.rough_log_m[used] = np.where(
            ((shares.max(axis=1) < 0.5) & np.isfinite(log_m)) | ~reliable.any(), log_m, np.nan
        )

        t = _climb(draws, grid, nodes[np.where(reliable | ~reliable.any(), log_m, -np.inf).argmax()], steps, jumps)
        top, (slopes, hessian, slope_residuals) = draws.at(t), _derivatives(draws, grid, t, steps)
        on_edge = (t <= box.lows) | (t >= box.highs)
        cov, widths, curved = self._spread(np.flatnonzero(~on_edge), hessian, slope_residuals)
        reach = multiplier(LEVEL) * np.sqrt(np.diagonal(cov))
        ends = np.array([t - reach, t + reach])

        # The ends hold unless a node well outside them may be as high, or the curve may not be rising at its edge.
        nodes, residuals, falls = nodes[reliable], shares[reliable] - top.shares, top.log_total - log_m[reliable]
        errors = standard_errors(residuals) * cautions[reliable]
        rivals = falls < multiplier(LEVEL, residuals) * errors + 1e-9
        rivalled = (np.abs(nodes[rivals] - t) > 4 * reach + 1e-9 * box.lengths).any()
        unsure = (np.abs(slopes) < multiplier(LEVEL) * standard_errors(slope_residuals.T))[on_edge].any()
        settled = curved and not (unsure or rivalled) and (ends == box.clip(ends)).all()
        if not settled:
            ends = np.array([self._node_beyond(np.vstack([ends, nodes[rivals]]), side) for side in (-1, 1)])
        level = np.array([np.isin(axis, nodes[falls < FLAT, k]).all() for k, axis in enumerate(grid.lines)])
        ends[:, level] = box.lows[level], box.highs[level]
        if level.any() or not (settled or (curved and on_edge.any())):
            status = "flat"
        else:
            status = "boundary" if on_edge.any() else "interior"
        self.maximum = Maximum(t, status, box.clip(ends), cov, widths, top, residuals)

        for_interval = float((reach / (REACH * widths)).max() ** 2)
        if not settled:
            blurred = errors[rivals].max(initial=0) > SHARP
            for_interval = UNSETTLED_DRAWS / len(top.normalised) * blurred
        for_curve = float(np.quantile(np.append(errors[falls < NEAR_TOP], 0), 0.9) / CURVE_ERROR) ** 2
        self.growth = max(for_interval, for_curve) if math.isfinite(top.caution) else 4.0

    def likelihood_ends(self) -> Array:
        """The least and greatest value of each Hyper at which log m is within LIKELIHOOD_FALL of its maximum."""
        return np.array([[self._likelihood_end(k, side) for k in range(self._grid.box.count)] for side in (-1, 1)])

    def _likelihood_end(self, axis: int, side: int) -> float:
        """Go out along a line from the maximiser, maximise over the other Hypers there, and aim the line again."""
        top, box = self.maximum, self._grid.box
        level = top.weights.log_total - LIKELIHOOD_FALL
        # Starting from the outermost node that is high enough takes in any lesser peak.
        inside = np.vstack([top.t, self._grid.nodes[self.rough_log_m > level]])
        point = inside[(side * inside[:, axis]).argmax()]
        for _ in range(PROFILE_ROUNDS):
            point = self._crossing(point, axis, side, level)
            if box.count == 1 or not box.lows[axis] < point[axis] < box.highs[axis]:
                break
            higher = _climb(self._draws, self._grid, point, self._steps, self._jumps, held=axis, tolerance=0.5)
            if not self._draws.at(higher).log_total > level + PROFILE_GAIN:
                break
            point = higher
        return float(point[axis])

    def _crossing(self, start: Array, axis: int, side: int, level: float) -> Array:
        """Where log m falls to `level` on the line from the maximiser through `start`, or else the end of the range."""
        from scipy.optimize import brentq

        top, box, width = self.maximum, self._grid.box, self.maximum.widths[axis]
        gone = side * (start - top.t)[axis]
        direction = (start - top.t) / gone if gone > width / 10 else side * (np.arange(box.count) == axis)

        @functools.cache
        def excess(distance: float) -> float:
            """On the scale of the root of the fall, which is linear in the distance for a Gaussian curve."""
            fall = top.weights.log_total - self._draws.at(box.clip(start + distance * direction)).log_total
            return math.sqrt(min(max(fall, 0), 1e6)) - math.sqrt(top.weights.log_total - level)

        room = float(side * ((box.highs if side > 0 else box.lows) - start)[axis])
        inner, outer = 0.0, min(max(2.2 * width - gone, width / 2), room)
        while excess(outer) < 0:
            if outer == room:
                return box.clip(start + 2 * room * direction)
            inner, outer = outer, min(2 * outer, room)
        return box.clip(start + brentq(excess, inner, outer, xtol=END_TOLERANCE * width) * direction)

    def _spread(self, free: Indices, hessian: Array, slope_residuals: Array) -> tuple[Array, Array, bool]:
        """The maximiser's covariance and the curve's widths, and whether the curve bends enough for them to exist."""
        cov, widths, lengths = np.zeros_like(hessian), self._grid.widths.copy(), self._grid.box.lengths[free]
        bend = -hessian[np.ix_(free, free)]
        if len(free) and not np.linalg.eigvalsh(bend * np.outer(lengths, lengths))[0] > FLAT:
            return cov, widths, False
        inverse = np.linalg.inv(bend)
        moves = slope_residuals[:, free] @ inverse  # each batch's pull on the maximiser
        cov[np.ix_(free, free)] = moves.T @ moves * BATCHES / (BATCHES - 1) + NUMERICAL_ERROR**2 * inverse
        widths[free] = np.sqrt(np.diagonal(inverse))
        return cov, widths, True

    def _node_beyond(self, points: Array, side: int) -> list[float]:
        """On each axis, the next node past all the points on that side."""
        pairs = zip(self._grid.lines, (side * points).max(axis=0), strict=True)
        return [side * min((side * nodes)[side * nodes > far], default=math.inf) for nodes, far in pairs]


def _climb(
    draws: Reweighted,
    grid: Grid,
    start: Array,
    steps: Array,
    jumps: bool,
    held: int | None = None,
    tolerance: float = 1e-4,
) -> Array:
    """Newton's method within the range, along every axis but `held`, until a step is under `tolerance` widths.

    Steps are cut back until they gain, unless jumps make the heights noisy.
    """
    box, t, height = grid.box, start, draws.at(start).log_total
    for _ in range(10 if jumps else 40):
        slopes, hessian, _ = _derivatives(draws, grid, t, steps)
        free = np.flatnonzero(~(((t <= box.lows) & (slopes < 0)) | ((t >= box.highs) & (slopes > 0))))
        free = free[free != held]
        scales, step = grid.widths[free], np.zeros(box.count)
        bends, axes = np.linalg.eigh(-hessian[np.ix_(free, free)] * np.outer(scales, scales))
        step[free] = scales * clipped_newton_steps(slopes[free] * scales, np.maximum(np.abs(bends), 1e-9), axes, 3)
        for _ in range(12):
            trial = box.clip(t + step)
            if np.abs((trial - t) / grid.widths).max() < tolerance:
                return trial
            if (gain := draws.at(trial).log_total - height) > -0.1 * jumps:
                break
            step /= 3
        else:
            break
        t, height = trial, height + gain
    return t


@np.errstate(invalid="ignore")
def _derivatives(draws: Reweighted, grid: Grid, t: Array, steps: Array) -> tuple[Array, Array, Array]:
    """The gradient and Hessian of log m, and the gradient's residuals by batch. At an edge, from just inside."""
    box = grid.box
    log_m, shares, _ = draws.over(np.clip(t, box.lows + steps, box.highs - steps) + steps * stencil(box.count))
    slopes, hessian = (np.nan_to_num(part, posinf=0, neginf=0) for part in stencil_derivatives(log_m, box.count))
    return slopes / steps, hessian / np.outer(steps, steps), stencil_derivatives(shares, box.count)[0] / steps
