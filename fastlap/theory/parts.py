"""A Laplace approximation's precision, split into the likelihood's part and the prior's."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.target import Prior
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import HasSeparatePrior
from fastlap.engine.results.laplace import Laplace


@runtime_checkable
class HasScoreVariance(Protocol):
    def score_variance(self, point: Array) -> Array | None:
        """The sandwich estimate of the variance of the likelihood's gradient, if the model has one."""


@runtime_checkable
class HasFreeDirection(Protocol):
    def identified(self, point: Array) -> Array:
        """Of the points that have this one's likelihood and prior, the one at which the model holds its posterior."""


def with_separate_prior(model: Model) -> HasSeparatePrior:
    if not isinstance(model, HasSeparatePrior):
        raise TypeError(f"{model} cannot tell its prior from its likelihood, as the theory needs. Use fl.accuracy.")
    return model


def whitened(lap: Laplace, matrix: Array) -> Array:
    """A curvature on the internal scale, in the coordinates where F_G is the identity."""
    return lap.factor.T @ matrix @ lap.factor


def information(lap: Laplace) -> Array:
    """F, whitened."""
    return np.eye(lap.coordinates.dim) - whitened(lap, with_separate_prior(lap.model).prior_precision(lap.centre))


def gaussian_prior(model: Model, purpose: str) -> Prior:
    prior = with_separate_prior(model).gaussian_prior()
    if prior is None:
        raise ValueError(
            f"{purpose} needs a Gaussian prior on every coordinate, which {model} has not. Give it one, with no bounds "
            "and no inferred dispersion."
        )
    return prior


def internal_point(lap: Laplace, name: str, value: ArrayLike) -> Array:
    point = lap.coordinates.shear.undo(checks.finite_array(name, value, (lap.coordinates.dim,)))
    return lap.model.identified(point) if isinstance(lap.model, HasFreeDirection) else point


def symmetric_power(matrix: Array, power: float) -> Array:
    """Of a positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0) ** power) @ vectors.T
