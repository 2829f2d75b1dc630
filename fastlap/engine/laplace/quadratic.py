"""Tests that the log density is quadratic where Newton's method ended, as it is not at a kink or on a flat top."""

import math

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import Precision
from fastlap.engine.results.laplace import precision_at_optimum

# A mode is tested at these distances, in sds. A smooth skew does not show so near, while a kink or a flat top does.
# There are two, since the fall at a kink matches a quadratic's at one distance.
REACHES = (0.02, 0.002)
# The distance is at least this many roots of the value's rounding error, so the fall is hundreds of such errors.
ROUNDING_MARGIN = 30
# Values with errors of more nats than this describe no posterior.
MAX_ROUNDING = 1
# The fall there, over the one that the Hessian predicts, must lie between these. They allow for an inexact Hessian.
LEAST_FALL_RATIO = 0.7
MOST_FALL_RATIO = 1.4
# A curved ridge is tested at three distances, each this many times the last. That is more than the two ratios above
# are apart, so a fall that goes as the first or the third power of the distance cannot pass twice.
REACH_GROWTH = 3


def precision_if_smooth(
    model: Model, target: Target, optimum: Optimum, rounding: float | None = None
) -> Precision | None:
    """The precision where Newton's method ended, or None unless it converged to a quadratic maximum.

    `rounding` is the error of the values there, if it has been measured. It raises `InferenceError` if the method
    converged and yet the Hessian cannot be factored.
    """
    if optimum.outcome != Outcome.CONVERGED:
        return None
    precision = precision_at_optimum(optimum)
    if model.traits.known_shape:
        return precision
    if rounding is None:
        rounding = model.traits.relative_error * abs(optimum.value)
    return precision if rounding < MAX_ROUNDING and _is_quadratic(target, optimum, precision, rounding) else None


@np.errstate(invalid="ignore")
def _is_quadratic(target: Target, optimum: Optimum, precision: Precision, rounding: float) -> bool:
    """Whether the value falls as the Hessian says, a little way along each axis of the Gaussian."""
    axes = precision.dense_root().T  # the probes are dim points of dim coordinates, however the precision is stored
    reaches = sorted({max(reach, ROUNDING_MARGIN * math.sqrt(rounding)) for reach in REACHES})
    passed = _is_near_one(_fall_ratios(target, optimum, axes, np.array(reaches)))
    if passed.all():
        return True
    # A straight axis leaves a ridge that curves, which adds a large fourth power to the fall. Extrapolation removes it.
    ratios = _fall_ratios(target, optimum, axes[~passed], reaches[0] * REACH_GROWTH ** np.arange(3))
    return bool(_is_near_one(ratios[:-1] - np.diff(ratios, axis=0) / (REACH_GROWTH**2 - 1)).all())


def _fall_ratios(target: Target, optimum: Optimum, axes: Array, reaches: Array) -> Array:
    """The mean fall on the two sides over the Gaussian's, with a row for each reach and a column for each axis."""
    offsets = np.multiply.outer(np.outer([1, -1], reaches), axes)
    falls = optimum.value - target.values(optimum.point + offsets.reshape(-1, axes.shape[1]))
    return falls.reshape(2, len(reaches), -1).sum(axis=0) / reaches[:, None] ** 2


def _is_near_one(ratios: Array) -> Mask:
    return np.all((ratios > LEAST_FALL_RATIO) & (ratios < MOST_FALL_RATIO), axis=0)
