"""The values of each hyperparameter that the data allow: its profile likelihood interval under the estimate of m."""

import functools
import math

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.curve import EstimatedCurve
from fastlap.engine.hyperparameters.maximum import Maximum

LIKELIHOOD_FALL = 1.920729410347062  # of log m at an end: half the 95% point of chi-square with one degree of freedom

# Lengths are in widths of the curve.
END_TOLERANCE = 0.002  # a thousandth of the distance to an end, and below its Monte Carlo error
FIRST_BRACKET = 2.2  # from the maximiser: just past the 1.96 at which a Gaussian curve has its end
LEAST_BRACKET = 0.5  # from a start that is already that far out
LEAST_AIM = 0.1  # a start that is nearer the maximiser than this gives no direction, and the axis is followed
LARGEST_FALL = 1e6  # stands in where m is zero, since the root finder needs finite values

PROFILE_TOLERANCE = 0.5  # for the other Hypers; loose, since the last Newton step is still taken and the rounds repeat
PROFILE_GAIN = 0.01  # nats; once maximising over them gains less, an end would move by under 0.005 widths
MAX_PROFILE_ROUNDS = 8  # a Gaussian curve needs two, and a bent ridge a few more


def likelihood_ends(curve: EstimatedCurve, maximum: Maximum, rough_log_marginal: Array) -> Array:
    """A row of the least and a row of the greatest t at which log m is within LIKELIHOOD_FALL of its maximum.

    `rough_log_marginal` is the estimate at the grid's nodes, or NaN.
    """
    level = maximum.weights.log_total - LIKELIHOOD_FALL
    # Starting from the outermost node that is high enough takes in any lesser peak.
    inside = np.vstack([maximum.t, curve.grid.nodes[rough_log_marginal > level]])
    ends = np.empty((2, curve.ranges.count))
    for axis in range(curve.ranges.count):
        ends[0, axis] = _end(curve, maximum, inside[inside[:, axis].argmin()], axis, -1, level)
        ends[1, axis] = _end(curve, maximum, inside[inside[:, axis].argmax()], axis, 1, level)
    return ends


def _end(curve: EstimatedCurve, maximum: Maximum, point: Array, axis: int, side: int, level: float) -> float:
    """Go out along a line from the maximiser, maximise over the other Hypers there, and aim the line again."""
    ranges = curve.ranges
    for _ in range(MAX_PROFILE_ROUNDS):
        point = _crossing(curve, maximum, point, axis, side, level)
        if ranges.count == 1 or not ranges.lows[axis] < point[axis] < ranges.highs[axis]:
            break
        higher = curve.maximise(point, held_axis=axis, tolerance=PROFILE_TOLERANCE)
        if not curve.height(higher) > level + PROFILE_GAIN:
            break
        point = higher
    return float(point[axis])


def _crossing(curve: EstimatedCurve, maximum: Maximum, start: Array, axis: int, side: int, level: float) -> Array:
    """Where log m falls to `level` on the line from the maximiser through `start`, or else the end of the range."""
    from scipy.optimize import brentq

    ranges, width, top = curve.ranges, maximum.widths[axis], maximum.weights.log_total
    travelled = side * (start - maximum.t)[axis]
    direction = (start - maximum.t) / travelled if travelled > LEAST_AIM * width else side * ranges.unit(axis)

    @functools.cache
    def excess(distance: float) -> float:
        """The root of the fall less that at the level. It is linear in the distance for a Gaussian curve."""
        fall = top - curve.height(ranges.clip(start + distance * direction))
        return math.sqrt(min(max(fall, 0), LARGEST_FALL)) - math.sqrt(top - level)

    edge = ranges.highs[axis] if side > 0 else ranges.lows[axis]
    room = float(side * (edge - start[axis]))
    near, far = 0.0, min(max(FIRST_BRACKET * width - travelled, LEAST_BRACKET * width), room)
    while excess(far) < 0:
        if far == room:
            return ranges.clip(start + 2 * room * direction)  # overshooting lands exactly on the edge
        near, far = far, min(2 * far, room)
    return ranges.clip(start + brentq(excess, near, far, xtol=END_TOLERANCE * width) * direction)
