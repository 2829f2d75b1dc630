"""A Laplace approximation's precision, split into the likelihood's part and the prior's."""

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.target import Prior
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.results.laplace import Laplace


def whitened(lap: Laplace, matrix: Array) -> Array:
    """A curvature on the internal scale, in the coordinates where F_G is the identity."""
    return lap.factor.T @ matrix @ lap.factor


def information(lap: Laplace) -> Array:
    """F, whitened."""
    return np.eye(lap.model.dim) - whitened(lap, lap.model.prior_precision(lap.centre))


def gaussian_prior(model: Model, purpose: str) -> Prior:
    prior = model.gaussian_prior()
    if prior is None:
        raise ValueError(
            f"{purpose} needs a Gaussian prior on every coordinate, which {model} has not. Give it one, with no bounds "
            "and no inferred dispersion."
        )
    return prior


def internal_point(lap: Laplace, name: str, value: ArrayLike) -> Array:
    return lap.model.identified(lap.model.shear.undo(checks.finite_array(name, value, (lap.model.dim,))))


def symmetric_power(matrix: Array, power: float) -> Array:
    """Of a positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0) ** power) @ vectors.T
