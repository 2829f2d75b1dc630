"""The functions of scipy.integrate that sum given values. Those that call a function of the user's are in `solvers`."""

from typing import Any

import numpy as np
from scipy import integrate

from fastlap.custom.recording.rules.series import rows_and_widths, trapezoid
from fastlap.custom.recording.traced import RULES, as_array, call, rule

RULES[integrate.trapezoid] = trapezoid


@rule(integrate.cumulative_trapezoid)
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    if initial not in (None, 0):
        raise ValueError("`initial` must be `None` or `0`.")
    rows, widths = rows_and_widths(y, x, dx, axis)
    sums = np.cumsum((rows[..., 1:] + rows[..., :-1]) * (widths / 2), axis=-1)
    if initial is not None:
        sums = np.concatenate([np.zeros((*sums.shape[:-1], 1)), sums], axis=-1)
    return np.moveaxis(sums, -1, axis)


@rule(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral of a parabola over each pair of intervals. An odd one at the end has that through its neighbour."""
    rows, widths = rows_and_widths(y, x, dx, axis)
    count = rows.shape[-1]
    if count < 3:
        return trapezoid(y, x, dx, axis)
    weights, end = as_array(np.zeros((*widths.shape[:-1], count))), count - 1 - (count - 1) % 2
    left, right = widths[..., 0:end:2], widths[..., 1:end:2]
    sixth = (left + right) / 6
    weights[..., 0:end:2] += sixth * (2 - _ratio(right, left))
    weights[..., 1:end:2] += sixth * _ratio((left + right) ** 2, left * right)
    weights[..., 2 : end + 1 : 2] += sixth * (2 - _ratio(left, right))
    if end < count - 1:
        left, right = widths[..., -2], widths[..., -1]
        weights[..., -3] -= _ratio(right**3, 6 * left * (left + right))
        weights[..., -2] += _ratio(right * (right + 3 * left), 6 * left)
        weights[..., -1] += _ratio(right * (2 * right + 3 * left), 6 * (left + right))
    return np.sum(rows * weights, axis=-1)


def _ratio(top: Any, bottom: Any) -> Any:
    """Zero for an interval of no width, as in SciPy."""
    return call(np.where, bottom == 0, 0.0, top / bottom)
