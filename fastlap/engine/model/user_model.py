"""The face that every model shows to its user."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.model.contract import smooth_target
from fastlap.engine.model.parameters import NamedAxes, Parameters
from fastlap.engine.model.protocols import require_unchanged
from fastlap.engine.model.with_hypers import ConditionalModel, WithHypers, joint_posterior
from fastlap.priors import Prior
from fastlap.priors.base import Values


class UserModel(ConditionalModel):
    """A model as a user builds it and passes it to `fit`. To the user, its Hypers are its last coordinates.

    `names`, `dim`, `prior`, `logp`, `grad`, `hessian` and `at` are for users, as is whatever the reference lists for a
    subclass. The other members, such as `target`, `coordinates` and `with_prior`, are the engine's, and may change.
    """

    prior: Prior | None
    parameters: Parameters | None = None  # unless they are the coordinates themselves
    axes: NamedAxes | None = None

    @property
    def names(self) -> list[str]:
        """The name of each entry of each parameter, with those of any Hypers last."""
        return [*(self.parameters or self.coordinates).names, *self.hypers.values()]

    @property
    def dim(self) -> int:
        """The number of coordinates, with any Hypers. A simplex or a covariance has fewer than it has `names`."""
        return self.coordinates.dim + len(self.hypers)

    @serial_blas
    def at(self, h: ArrayLike) -> Self:
        """Fix the model's Hypers.

        Parameters
        ----------
        h : float or array_like
            A value for each Hyper, within its range and in the order of `names`.

        Returns
        -------
        model
            A model of the same kind and the same data, with no Hyper.
        """
        if not self.hypers:
            raise ValueError(f"{self} has no hyperparameter. Put fl.Hyper(low, high) in place of a number.")
        return self.given(WithHypers(self).values_by_hyper(h))

    def logp(self, v: ArrayLike) -> float:
        """Evaluate the log-likelihood plus the log prior, with their constants.

        Parameters
        ----------
        v : array_like of shape (dim,)
            A point on the unconstrained scale, where a bounded coordinate is replaced by its log or logit.

        Returns
        -------
        float
            The log density, with the Jacobian of any bounds. It is minus infinity where the density is zero.
        """
        value = self._evaluate(v, 0)
        return value + joint_posterior(self).log_constant if math.isfinite(value) else -np.inf

    def grad(self, v: ArrayLike) -> Array:
        """Evaluate the gradient of `logp`.

        Parameters
        ----------
        v : array_like of shape (dim,)
            A point on the unconstrained scale.

        Returns
        -------
        ndarray of shape (dim,)
            By central differences if the model has no gradient of its own.
        """
        return self.coordinates.shear.of_derivative(self._evaluate(v, 1))

    def hessian(self, v: ArrayLike) -> Array:
        """Evaluate the matrix of second derivatives of `logp`.

        Parameters
        ----------
        v : array_like of shape (dim,)
            A point on the unconstrained scale.

        Returns
        -------
        ndarray of shape (dim, dim)
            It is negative definite at a mode.
        """
        return self.coordinates.shear.of_derivative(self._evaluate(v, 2))

    # These three serve a model that can have no Hypers.

    def given(self, values: Values) -> Self:
        return self

    def log_joint(self, threads: int = 1) -> Target:
        return self.target(threads)

    @property
    def log_joint_constant(self) -> float:
        return self.log_constant

    def derived(self, points: Array) -> Iterable[Array]:
        varying = self.parameters.varying(points[:, : self.coordinates.dim]) if self.parameters else ()
        return [np.asarray(varying)] if len(varying) else ()

    def notes(self) -> list[str]:
        return [f"Prior: {self.prior.in_words() if self.prior else 'whatever logp includes'}"]

    @serial_blas
    def _evaluate(self, v: ArrayLike, order: int) -> Any:
        """The target's derivative of this order, on the internal scale."""
        point = self.coordinates.shear.undo(checks.finite_array("v", v, (self.dim,)))
        return smooth_target(joint_posterior(self))(point, order)[order]


def require_model(model: Any) -> None:
    checks.instance("model", model, UserModel, "fl.LogDensity(...), fl.GLM(...) or fl.Custom(...)")
    require_unchanged(model)
