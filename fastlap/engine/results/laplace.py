"""The Laplace approximation."""

import numpy as np

from fastlap._core.optimise.newton import Optimum
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.linalg import LOG_2PI
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.protocols import HasSeparatePrior, require_unchanged
from fastlap.engine.results.table import Summary
from fastlap.errors import InferenceError


class Laplace:
    """N(mode, cov) on the model's unconstrained scale.

    `centre` and `internal_precision` give the same Gaussian on the model's internal scale, where the target has this
    `value` at the mode.
    """

    def __init__(self, model: Model, optimum: Optimum) -> None:
        self.model, self.coordinates = model, model.coordinates
        self.centre, self.value = optimum.point, optimum.value
        self.internal_hessian, self._log_determinant = optimum.hessian, optimum.log_determinant
        try:
            self.internal_precision = DensePrecision.from_hessian(optimum.hessian)
        except np.linalg.LinAlgError:
            raise InferenceError("The Hessian at the mode is singular to rounding. Use a stronger prior.") from None
        self.mode = self.coordinates.shear.apply(self.centre)
        if model.traits.remote:
            _ = self.log_evidence  # now, so that it outlasts the cluster

    @property
    def factor(self) -> Array:
        """The lower triangular root of the covariance on the internal scale."""
        return self.internal_precision.dense_root()

    @cached_property
    @serial_blas
    def root(self) -> Array:
        """A square root of the covariance, which is root @ root.T."""
        return self.coordinates.shear.apply(self.internal_precision.dense_root().T).T

    @cached_property
    @serial_blas
    def cov(self) -> Array:
        """The covariance matrix."""
        return self.root @ self.root.T

    @cached_property
    @serial_blas
    def precision(self) -> Array:
        """The inverse of `cov`: minus logp's Hessian at the mode."""
        return -self.coordinates.shear.of_derivative(self.internal_hessian)

    @cached_property
    @serial_blas
    def log_evidence(self) -> float | None:
        """An approximation of the log marginal likelihood, or None under an improper prior."""
        log_volume = (self.coordinates.dim * LOG_2PI - self._log_determinant) / 2
        return self.value + self.model.log_constant + log_volume if self.model.traits.proper else None

    @cached_property
    @serial_blas
    def effective_dimension(self) -> float:
        """tr(F cov), with F the likelihood's part of the precision: how many coordinates the data determine."""
        if not isinstance(self.model, HasSeparatePrior):
            return float(self.coordinates.dim)
        information = -self.internal_hessian - self.model.prior_precision(self.centre)
        return float(np.vdot(information, self.factor @ self.factor.T))

    @property
    def sd(self) -> Array:
        """Of each coordinate."""
        return np.sqrt(np.diagonal(self.cov))

    @serial_blas
    def sample(self, size: int, rng: Seed = None) -> Array:
        """Independent draws, of shape (size, dim)."""
        shape = checks.count("size", size, 0), len(self.mode)
        checks.result_shape(f"size={size}", *shape)
        noise = checks.generator(rng).standard_normal(shape)
        return self.mode + noise @ self.root.T

    def _repr_html_(self) -> str:
        columns = {"mode": (self.mode, ".4g"), "sd": (self.sd, ".3g")}
        return Summary.of(self.coordinates.names, columns, ["On the unconstrained scale."], repr(self))._repr_html_()

    def __repr__(self) -> str:
        evidence = "None" if self.log_evidence is None else f"{self.log_evidence:.6g}"
        dimensions = f"dim={len(self.mode)}, effective_dimension={self.effective_dimension:.3g}"
        return f"Laplace({dimensions}, log_evidence={evidence})"


def require_laplace(lap: object) -> None:
    if not isinstance(lap, Laplace):
        raise TypeError(
            f"lap must be the result of fl.laplace(model), or a fit's .laplace, not a {type(lap).__name__}."
        )
    require_unchanged(lap.model)
