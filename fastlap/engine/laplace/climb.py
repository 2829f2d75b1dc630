"""A quasi-Newton ascent for the search for modes, where a Hessian by differences would cost too much."""

import math
from collections.abc import Callable

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.model.precision import Precision

MAX_ITERATIONS = 200
SETTLED = 1e-5  # the gain at which a climb ends


def climb(target: Target, start: Array, precision: Precision, is_known: Callable[[Array], bool]) -> Array | None:
    """BFGS from the covariance factor @ factor.T. None if it comes to a known point, or never settles.

    SciPy's would take longer than the rest of a fit, cannot stop at a known point, and fails at a NaN.
    """
    factor = precision.dense_root()
    point, inverse, reach = start, np.eye(len(start)), math.inf
    value, gradient = target(point, 1)
    gradient = gradient @ factor
    for _ in range(MAX_ITERATIONS):
        if not np.isfinite(gradient).all():
            return point if math.isfinite(value) else None
        step = inverse @ gradient
        step *= min(1, min(reach, 1e4) / max(math.hypot(*step), 1e-300))
        length, gain = _search_line(target, point, value, factor @ step, gradient @ step)
        step *= length
        point, value, reach = point + factor @ step, value + gain, max(1, 4 * math.hypot(*step))
        if is_known(point):
            return None
        if gain < SETTLED:
            return point
        change = gradient - (gradient := target(point, 1)[1] @ factor)
        if (curvature := change @ step) > 0:
            moved = inverse @ change
            half = np.outer(step, (1 + change @ moved / curvature) / 2 * step - moved) / curvature
            inverse += half + half.T
    return None


def _search_line(target: Target, point: Array, value: float, step: Array, slope: float) -> tuple[float, float]:
    """A length and its gain. Longer steps are tried too, since heavy tails and steep walls both call for them."""
    length = 1.0
    while not (gain := target(point + length * step, 0)[0] - value) > 0.1 * length * slope or gain == math.inf:
        length /= 4
        if length < 1e-9:
            return 0, 0
    while gain > 0.6 * length * slope and length < 1e6:
        longer = target(point + 2 * length * step, 0)[0] - value
        if not gain < longer < math.inf:
            break
        length, gain = 2 * length, longer
    return length, gain
