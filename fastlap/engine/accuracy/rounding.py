"""Allowances for floating point. They matter only for huge counts, collinear columns and columns far from zero.

They are generous estimates of the usual size of such errors, and not the worst cases of interval arithmetic.
"""

import math

import numpy as np

from fastlap._core.targets.target import Target
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.results.laplace import Laplace

EPSILON = float(np.finfo(np.float64).eps)
SUM_ERROR = 8 * EPSILON  # of a sum, relative to the size of its terms: each term has been rounded a few times
FACTOR_ERROR = 4 * EPSILON  # of a whitened Hessian, for each unit of its condition number
GRADIENT_MARGIN = 8  # for a gradient, whose terms' size is known only roughly, through their weights
BULK = 8  # sds past sqrt(p), beyond which a Gaussian has less than exp(-32) of its mass


def value_error(lap: Laplace, rows: CumulantRows) -> float:
    """The error of a difference of the target's values."""
    # The terms of a value are about as large as weight * eta, and eta has the error of a sum of x * coefficient.
    weight = rows.weights.second.sum()
    return float(SUM_ERROR * (abs(lap.value) + weight + math.sqrt(weight) * _mode_in_conditional_sds(lap)))


def slope_error(lap: Laplace, rows: CumulantRows, target: Target) -> float:
    """The most that an inexact mode and precision add to the gradient of delta, within the Gaussian's bulk."""
    precision = lap.internal_precision
    _, gradient, hessian = target(lap.centre, 2)
    seen = np.linalg.norm(precision.whiten_gradients(gradient))
    size_of_terms = math.sqrt(rows.weights.second.sum() + abs(lap.value))
    unseen = SUM_ERROR * (GRADIENT_MARGIN * size_of_terms + _mode_in_conditional_sds(lap))

    # The precision whitens the true Hessian only to within its own error times the condition number.
    whitened_hessian = precision.whiten_gradients(precision.whiten_gradients(hessian).T)
    condition = np.sum(precision.variances() / precision.conditional_sds() ** 2)
    mismatch = np.linalg.norm(np.eye(rows.p) + whitened_hessian) + FACTOR_ERROR * condition
    return float(seen + unseen + mismatch * (math.sqrt(rows.p) + BULK))


def shear_error(lap: Laplace) -> float:
    """The distance in sds that rounding moves the Gaussian, as it is taken from the internal scale to the user's."""
    precision = lap.internal_precision
    errors = lap.coordinates.shear.rounding(np.abs(lap.centre) + np.sqrt(precision.variances()))
    return float(np.sum(errors / precision.conditional_sds()))


def _mode_in_conditional_sds(lap: Laplace) -> float:
    """A bound on the distance in sds that the mode moves, for each unit of relative error in its coordinates."""
    return float(np.sum(np.abs(lap.centre) / lap.internal_precision.conditional_sds()))
