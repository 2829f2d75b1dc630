"""Answers to questions about a density."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.bases.axes import Space
from fastlap.densities.results.smooth.integrals import Ensemble

Expectations: TypeAlias = Callable[[Array], Array]  # of columns of values at some nodes: a row for each density


class Estimate(NamedTuple):
    """The `value` for the density at the mode, and an equal-tailed credible interval."""

    value: Any
    low: Any
    high: Any

    @classmethod
    def of(cls, values: Array | Indices, level: float) -> "Estimate":
        """From the mode's value, followed by those of the draws."""
        low, high = np.quantile(values[1:], [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
        return cls(*(part.item() if part.ndim == 0 else part for part in (values[0], low, high)))

    def __repr__(self) -> str:
        shown = (
            np.array2string(np.asarray(part), separator=", ", formatter={"float": "{:.6g}".format}) for part in self
        )
        return "Estimate(value={}, low={}, high={})".format(*shown)


def probabilities(ensemble: Ensemble, ends: Array) -> Array:
    """Between ends[0] and ends[1], which with a period are finite."""
    axis = ensemble.basis.axis
    ends = ends if axis.periodic else np.clip(ends, *axis.bounds)
    below = ensemble.cumulative(np.clip(axis.to_unit(ends.ravel()), 0, 1)).reshape(len(ensemble.points), *ends.shape)
    between = below[:, 1] - below[:, 0]
    return np.where(ends[1] - ends[0] >= np.ptp(axis.bounds), 1, between % 1) if axis.periodic else between


def box_probabilities(ensemble: Ensemble, corners: Array) -> Array:
    """The same for boxes, whose corners are along the last axis."""
    axes, inside = ensemble.basis.axis.axes, np.ones((len(ensemble.x), corners[0, ..., 0].size), bool)
    for axis, x, (low, high) in zip(axes, ensemble.x.T[..., None], np.moveaxis(corners, -1, 0), strict=True):
        low, high, period = low.ravel(), high.ravel(), axis.high - axis.low
        if axis.periodic:
            inside &= ((x - low) % period <= (high - low) % period) | (high - low >= period)
        else:
            inside &= (low <= x) & (x <= high)
    return ensemble.expectations(inside.astype(np.float64)).reshape(len(ensemble.points), *corners.shape[1:-1])


def moments(ensemble: Ensemble) -> dict[str, Array]:
    axis = ensemble.basis.axis
    if axis.dimensions > 1:
        return _joint_moments(ensemble)
    return column_moments(ensemble.expectations, ensemble.x, axis, *_location(ensemble))


def column_moments(expectations: Expectations, x: Array, axis: Space, centre: Any, scale: Any) -> dict[str, Array]:
    """From the `expectations` of values at the nodes `x`, taken about a rough `centre` and `scale`."""
    if axis.periodic:
        return dict(zip(("mean", "sd"), _circular(expectations, x, axis.bounds), strict=True))
    with np.errstate(over="ignore", invalid="ignore"):
        first, second, third, fourth = expectations(np.vander((x - centre) / scale, 5)[:, 3::-1]).T
    variance = second - first**2
    return {
        "mean": centre + scale * first,
        "sd": scale * np.sqrt(variance),
        "skewness": (third - 3 * first * variance - first**3) / variance**1.5,
        "kurtosis": (fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4) / variance**2 - 3,
    }


def _circular(expectations: Expectations, x: Array, bounds: tuple[float, float]) -> tuple[Array, Array]:
    """The mean direction, continuous about the mode's, and the circular sd."""
    radians = 2 * math.pi / (bounds[1] - bounds[0])
    angles = radians * (x - bounds[0])
    resultants = expectations(np.column_stack([np.cos(angles), np.sin(angles)])) @ [1, 1j]
    means = np.angle(resultants[0]) % (2 * math.pi) + np.angle(resultants * resultants[0].conjugate())
    return bounds[0] + means / radians, np.sqrt(-2 * np.log(np.clip(np.abs(resultants), 1e-300, 1))) / radians


def _joint_moments(ensemble: Ensemble) -> dict[str, Array]:
    """In the correlations, a periodic column counts as the sine of its angle from its mean direction."""
    centre, scale = _location(ensemble)
    x, z, bounds = ensemble.x, (ensemble.x - centre) / scale, ensemble.basis.bounds
    circular = {
        j: _circular(ensemble.expectations, x[:, j], bounds[j])
        for j, a in enumerate(ensemble.basis.axis.axes)
        if a.periodic
    }
    for j, (directions, _) in circular.items():
        z[:, j] = np.sin(2 * math.pi * (x[:, j] - directions[0]) / np.ptp(bounds[j]))
    columns = z.shape[1]
    found = ensemble.expectations(np.column_stack([z, (z[:, :, None] * z[:, None]).reshape(len(z), -1)]))
    means = found[:, :columns]
    covs = found[:, columns:].reshape(-1, columns, columns) - means[:, :, None] * means[:, None]
    sds = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
    result = {"mean": centre + scale * means, "sd": scale * sds, "correlation": covs / (sds[:, :, None] * sds[:, None])}
    for j, pair in circular.items():
        result["mean"][:, j], result["sd"][:, j] = pair
    return result


def _location(ensemble: Ensemble) -> tuple[Array, Array]:
    """A rough centre and scale, about which moments neither cancel nor overflow."""
    masses = ensemble.weights * np.exp(ensemble.log_densities(ensemble.u, slice(1))[:, 0])
    low, centre, high = np.quantile(ensemble.x, [0.05, 0.5, 0.95], axis=0, weights=masses, method="inverted_cdf")
    return centre, np.where(high > low, high - low, 1)
