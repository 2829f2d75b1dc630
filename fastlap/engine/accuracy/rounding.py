"""Allowances for floating point. They matter only for huge counts, collinear columns and columns far from zero."""

import math

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.linalg import conditional_sds
from fastlap._util.types import Array
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.results.laplace import Laplace

EPSILON = float(np.finfo(np.float64).eps)


def of_values(lap: Laplace, rows: CumulantRows) -> float:
    """The error of a difference of the target's values."""
    # The terms of a value are about as large as weight * eta, and eta has the error of a sum of x * coefficient.
    weight = rows.weights.second.sum()
    return float(8 * EPSILON * (abs(lap.value) + weight + math.sqrt(weight) * _stiffness(lap) @ np.abs(lap.centre)))


def of_slope(lap: Laplace, rows: CumulantRows, target: Target) -> float:
    """The most that an inexact mode and factor add to the gradient of the log ratio, within the bulk."""
    (_, gradient, hessian), sizes = target(lap.centre, 2), _stiffness(lap)
    unseen = 8 * EPSILON * (8 * math.sqrt(rows.weights.second.sum() + abs(lap.value)) + sizes @ np.abs(lap.centre))
    # The factor whitens the true Hessian only to within its own error times the condition number.
    condition = float(np.sum((sizes[:, None] * lap.factor) ** 2))
    mismatch = np.linalg.norm(np.eye(rows.p) + lap.factor.T @ hessian @ lap.factor) + 4 * EPSILON * condition
    return float(np.linalg.norm(gradient @ lap.factor) + unseen + mismatch * (math.sqrt(rows.p) + 8))


def of_shear(lap: Laplace) -> float:
    """The distance that the Gaussian moves as it is taken from the internal scale to the user's."""
    return float(
        lap.coordinates.shear.rounding(np.abs(lap.centre) + np.linalg.norm(lap.factor, axis=1)) @ _stiffness(lap)
    )


def _stiffness(lap: Laplace) -> Array:
    """One over each internal coordinate's conditional sd."""
    return 1 / conditional_sds(lap.factor)
