"""Answers to questions about a density."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlap._types import Array, Indices
from fastlap.results.densities.ensemble import Ensemble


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


def moments(ensemble: Ensemble) -> dict[str, Array]:
    axis = ensemble.basis.axis
    if axis.dimensions > 1:
        return _joint_moments(ensemble)
    if axis.periodic:
        start, period = axis.bounds[0], axis.bounds[1] - axis.bounds[0]
        angles = 2 * math.pi / period * (ensemble.x - start)
        resultants = ensemble.expectations(np.column_stack([np.cos(angles), np.sin(angles)])) @ [1, 1j]
        means = np.angle(resultants[0]) % (2 * math.pi) + np.angle(resultants * resultants[0].conjugate())
        sds = np.sqrt(-2 * np.log(np.clip(np.abs(resultants), 1e-300, 1)))
        return {"mean": start + period / (2 * math.pi) * means, "sd": period / (2 * math.pi) * sds}
    centre, scale = _location(ensemble)
    with np.errstate(over="ignore", invalid="ignore"):
        first, second, third, fourth = ensemble.expectations(np.vander((ensemble.x - centre) / scale, 5)[:, 3::-1]).T
    variance = second - first**2
    return {
        "mean": centre + scale * first,
        "sd": scale * np.sqrt(variance),
        "skewness": (third - 3 * first * variance - first**3) / variance**1.5,
        "kurtosis": (fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4) / variance**2 - 3,
    }


def _joint_moments(ensemble: Ensemble) -> dict[str, Array]:
    centre, scale = _location(ensemble)
    z = (ensemble.x - centre) / scale
    columns = z.shape[1]
    found = ensemble.expectations(np.column_stack([z, (z[:, :, None] * z[:, None]).reshape(len(z), -1)]))
    means = found[:, :columns]
    covs = found[:, columns:].reshape(-1, columns, columns) - means[:, :, None] * means[:, None]
    sds = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
    return {"mean": centre + scale * means, "sd": scale * sds, "correlation": covs / (sds[:, :, None] * sds[:, None])}


def _location(ensemble: Ensemble) -> tuple[Array, Array]:
    """A rough centre and scale, about which moments neither cancel nor overflow."""
    masses = ensemble.rule.weights * np.exp(ensemble.log_densities(ensemble.rule.points, slice(1))[:, 0])
    low, centre, high = np.quantile(ensemble.x, [0.05, 0.5, 0.95], axis=0, weights=masses, method="inverted_cdf")
    return centre, np.where(high > low, high - low, 1)
