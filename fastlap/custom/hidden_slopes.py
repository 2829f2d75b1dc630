"""Finds where a record's gradient, though exact for the steps that it took, is not the slope of the function.

A special case such as `if shape == 0` has no slope in the shape, so a climb that starts in it never leaves. Nor has
`np.round(x, 8)` or a fine table any slope, though the function rises through their steps. The values show both.
And where a function drops a product that is NaN, the gradient may be NaN though the values are smooth.
"""

import numpy as np

from fastlap._core.targets.differences import Differenced, ValuesOnly
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.custom.comparison import ROUNDING_ERRORS
from fastlap.engine.model.coordinates import Bounds

# The gradient is checked towards this many draws, since one may happen to lie across the fault.
DIRECTIONS = 3
# The values are this many sds apart, as for the differences that would replace the gradient.
STEP = 0.03
# A slope that is off by fewer nats per sd than this moves the mode by under a fifth of the promised error.
LEAST_MISS = 0.02
# A miss counts if it is the same to within this share at half the step. One from rounding or a single jump is not.
AGREEMENT = 0.25
# A coordinate that ends within this many sds of its start may never have left it.
UNMOVED = 1e-3


@np.errstate(all="ignore")
def hides_slope(target: Target, points: Array, start: Array, bounds: Bounds, relative_error: float) -> bool:
    """Whether the gradient at the first point is not the slope of the values. Any other points are draws."""
    point, moves = points[0], points[1:][:: max((len(points) - 1) // DIRECTIONS, 1)][:DIRECTIONS] - points[0]
    if not np.all((bounds.lows < point) & (point < bounds.highs)):
        return False
    value, gradient = target(point, 1)
    if not np.isfinite(gradient).all():
        return bool(np.isfinite(value))
    if not len(moves):
        moves = _moves_from_curvature(target, point, bounds, relative_error)
    if (is_unmoved := np.abs(point - start) < UNMOVED * np.abs(moves).max(axis=0)).any():
        point = np.where(is_unmoved, start, point)
        value, gradient = target(point, 1)
    # The bend along a move grows with the dimension, and would hide a miss in one coordinate.
    step = STEP / np.sqrt(len(point))

    def miss(move: Array, length: float) -> float:
        """How far the gradient lies outside the slopes on either side. At a bend or a kink it is between them."""
        ends = point + np.outer([-length, length], move)
        if not np.all((bounds.lows < ends) & (ends < bounds.highs)):
            return 0.0
        gaps = (target.values(ends) - value - (ends - point) @ gradient) / [-length, length]
        rounding = ROUNDING_ERRORS * relative_error * abs(value) / length
        return float(gaps.mean()) if abs(gaps.mean()) > max(LEAST_MISS, rounding, np.ptp(gaps)) else 0.0

    return any((gap := miss(move, step)) and abs(miss(move, step / 2) - gap) < AGREEMENT * abs(gap) for move in moves)


def _moves_from_curvature(target: Target, point: Array, bounds: Bounds, relative_error: float) -> Array:
    """Moves of about one conditional sd in each coordinate, for want of draws."""
    values = Differenced(bounds.around(ValuesOnly(target)), relative_error)
    scales = values.scales(bounds.unconstrain("point", point)) * bounds.slopes(point)
    return scales * np.random.default_rng(0).standard_normal((DIRECTIONS, len(point)))
