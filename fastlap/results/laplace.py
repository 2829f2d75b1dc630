"""The Laplace approximation."""

import math

import numpy as np
from scipy.linalg import qr, solve_triangular

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.models.base import Model


class Laplace:
    """N(mode, cov), where `precision`, the inverse of `cov`, is minus the Hessian of the model's logp at its mode.

    `factor` is the lower Cholesky factor of `cov`. `log_evidence` approximates the log marginal likelihood, and is
    None under an improper prior. `effective_dimension` is tr(F cov), with F the likelihood's part of the precision:
    how many coefficients the data determine.
    """

    def __init__(self, model: Model, mode: Array, precision: Array, logp: float) -> None:
        self.model, self.mode, self.precision = model, mode, precision
        root = np.linalg.cholesky(precision)
        self.factor = lower_factor(solve_triangular(root, np.eye(model.dim), lower=True).T)
        self.cov = self.factor @ self.factor.T
        log_volume = model.dim * math.log(2 * math.pi) / 2 - float(np.log(np.diagonal(root)).sum())
        self.log_evidence = logp + log_volume if model.prior_form.proper else None
        self.effective_dimension = float(np.vdot(precision - model.prior_form.precision, self.cov))

    @property
    def sd(self) -> Array:
        return np.sqrt(np.diagonal(self.cov))

    @serial_blas
    def sample(self, size: int, rng: Seed = None) -> Array:
        """Independent draws, of shape (size, dim)."""
        noise = _checks.generator(rng).standard_normal((_checks.count("size", size, 0), len(self.mode)))
        return self.mode + noise @ self.factor.T

    def __repr__(self) -> str:
        evidence = "None" if self.log_evidence is None else f"{self.log_evidence:.6g}"
        dimensions = f"dim={len(self.mode)}, effective_dimension={self.effective_dimension:.3g}"
        return f"Laplace({dimensions}, log_evidence={evidence})"


def lower_factor(root: Array) -> Array:
    """The Cholesky factor of root @ root.T, without squaring the condition number."""
    lower = qr(root.T, mode="r")[0].T
    return lower * np.sign(np.diagonal(lower))
