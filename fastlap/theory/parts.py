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


# These two are protocols and not base classes, since the models lie beside the theory and cannot import it.
@runtime_checkable
class HasScoreVariance(Protocol):
    """A model that keeps its observations, and so can estimate the noise in its gradient."""

    def score_variance(self, point: Array) -> Array | None:
        """The sandwich estimate of the variance of the likelihood's gradient, if the model has one."""


@runtime_checkable
class HasFreeDirection(Protocol):
    """A model whose likelihood and prior may both be constant along some direction."""

    def identified(self, point: Array) -> Array:
        """Of the points that have this one's likelihood and prior, the one at which the model holds its posterior."""


def with_separate_prior(model: Model) -> HasSeparatePrior:
    """The model, or an error if it cannot tell its prior from its likelihood."""
    if not isinstance(model, HasSeparatePrior):
        raise TypeError(f"{model} cannot tell its prior from its likelihood, as the theory needs. Use fl.accuracy.")
    return model


def gaussian_prior(model: Model, purpose: str) -> Prior:
    """The model's log prior on the internal scale, or an error that names the `purpose` if it is not Gaussian."""
    prior = with_separate_prior(model).gaussian_prior()
    if prior is None:
        raise ValueError(
            f"{purpose} needs a Gaussian prior on every coordinate, which {model} has not. Give it one, with no bounds "
            "and no inferred dispersion."
        )
    return prior


def dense_root(lap: Laplace) -> Array:
    """The root L of F_G^-1 on the internal scale. `lap.root` is the same on the unconstrained scale."""
    return lap.internal_precision.dense_root()


def whitened(lap: Laplace, matrix: Array) -> Array:
    """A curvature on the internal scale, in the coordinates where F_G is the identity."""
    root = dense_root(lap)
    return root.T @ matrix @ root


def information(lap: Laplace) -> Array:
    """F, in the coordinates where F_G is the identity."""
    return np.eye(lap.coordinates.dim) - whitened(lap, with_separate_prior(lap.model).prior_precision(lap.centre))


def internal_point(lap: Laplace, name: str, value: ArrayLike) -> Array:
    """A user's argument of this `name`, checked and taken from the unconstrained scale to the internal one."""
    point = lap.coordinates.shear.undo(checks.finite_array(name, value, (lap.coordinates.dim,)))
    return lap.model.identified(point) if isinstance(lap.model, HasFreeDirection) else point
