"""Moments by draw, from the expectations of a few functions at an ensemble's nodes."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastlap._util.types import Array
from fastlap.bases.axes import Axis, Space
from fastlap.densities.results.contract import Ensemble

# A mean with one heavy tail is winsorised where this many observations are expected beyond: at the edge of the data.
EXPECTED_BEYOND = 1.0
# The mean resultant length counts as at least this, so that a uniform law on the circle has a finite circular sd.
LEAST_RESULTANT = 1e-300

Expectations: TypeAlias = Callable[[Array], Array]  # the means by draw of columns of values at some nodes


def column_moments(expectations: Expectations, x: Array, space: Space, centre: Any, scale: Any) -> dict[str, Array]:
    """The moments of one column whose nodes are x. A rough `centre` and `scale` keep them from cancelling."""
    if space.periodic:
        mean, sd = _circular_mean_and_sd(expectations, x, space.bounds)
        return {"mean": mean, "sd": sd}
    with np.errstate(over="ignore", invalid="ignore"):
        powers = np.vander((x - centre) / scale, 5)[:, 3::-1]
        first, second, third, fourth = expectations(powers).T
        # A wild draw can have all its mass at one node. It has no shape, and rounding may make its variance negative.
        variance = np.maximum(second - first**2, 0)
        divisor = np.where(variance > 0, variance, np.nan)
        skewness = (third - 3 * first * variance - first**3) / divisor**1.5
        kurtosis = (fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4) / divisor**2 - 3
    # If a draw's tail is too heavy for a power, that power outweighs the lower ones.
    return {
        "mean": centre + scale * first,
        "sd": np.where(np.isinf(second), second, scale * np.sqrt(variance)),
        "skewness": np.where(np.isinf(third), third, skewness),
        "kurtosis": np.where(np.isinf(fourth), fourth, kurtosis),
    }


def joint_moments(
    expectations: Expectations, x: Array, axes: list[Axis], centre: Array, scale: Array
) -> dict[str, Array]:
    """The means, sds and correlations of several columns, each with its own axis.

    In the correlations, a periodic column counts as the sine of its angle from its fitted mean direction.
    """
    z, circular = (x - centre) / scale, {}
    for j, axis in enumerate(axes):
        if axis.periodic:
            direction, sd = _circular_mean_and_sd(expectations, x[:, j], axis.bounds)
            circular[j] = (direction, sd)
            z[:, j] = np.sin(2 * math.pi * (x[:, j] - direction[0]) / (axis.high - axis.low))
    count = len(axes)
    products = (z[:, :, None] * z[:, None]).reshape(len(z), -1)
    found = expectations(np.column_stack([z, products]))
    means = found[:, :count]
    covs = found[:, count:].reshape(-1, count, count) - means[:, :, None] * means[:, None]
    sds = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
    result = {"mean": centre + scale * means, "sd": scale * sds, "correlation": covs / (sds[:, :, None] * sds[:, None])}
    for j, (direction, sd) in circular.items():
        result["mean"][:, j] = direction
        result["sd"][:, j] = sd
    return result


def with_one_sided_mean(ensemble: Ensemble, observations: float) -> dict[str, Array]:
    """The moments of one column. If only one tail is too heavy for a mean, the data still bound it on the other side.

    Its value then has the heavy tail winsorised at the edge of the data, and its interval is open that way.
    """
    moments = ensemble.moments()
    if not np.isnan(moments["mean"][0]):
        return moments
    tail = EXPECTED_BEYOND / observations
    low, centre, high = ensemble.fitted.ppf(np.array([tail, 0.5, 1 - tail]))
    winsorised = np.column_stack([np.minimum(ensemble.nodes, high), np.maximum(ensemble.nodes, low)])
    with np.errstate(over="ignore", invalid="ignore"):
        means = centre + ensemble.expectations(winsorised - centre)
    for mean, heavy_side in zip(means.T, (1, -1), strict=True):
        if not np.isnan(mean[0]):
            mean[heavy_side * (mean - mean[0]) > 0] = heavy_side * np.inf
            moments["mean"] = mean
    return moments


def _circular_mean_and_sd(expectations: Expectations, x: Array, bounds: tuple[float, float]) -> tuple[Array, Array]:
    """The draws' mean directions lie within half a period of the fitted one, so that an interval has no seam."""
    radians = 2 * math.pi / (bounds[1] - bounds[0])
    angles = radians * (x - bounds[0])
    resultants = expectations(np.column_stack([np.cos(angles), np.sin(angles)])) @ [1, 1j]
    means = np.angle(resultants[0]) % (2 * math.pi) + np.angle(resultants * resultants[0].conjugate())
    sds = np.sqrt(-2 * np.log(np.clip(np.abs(resultants), LEAST_RESULTANT, 1)))
    return bounds[0] + means / radians, sds / radians
