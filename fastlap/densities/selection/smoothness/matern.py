"""A Matern prior on products of waves."""

import math

import numpy as np

from fastlap._util.types import Array
from fastlap.bases import Basis, Tensor
from fastlap.bases.rules import grid
from fastlap.densities.selection.smoothness.dense_family import DenseFamily, Member
from fastlap.densities.selection.smoothness.roughness import TREND_SCALE
from fastlap.priors.gaussian import GaussianForm

REFERENCE = 5.0  # the frequency, in half waves across an axis, at which the level is given
# Means and sds of the normal priors on: the level, log smoothness, log squared corner frequency, the log precision of
# the trends, and each axis's log squared stretch.
PRIORS = np.array([(3, 4), (math.log(3.5), 0.5), (math.log(4), 2), (-2 * math.log(TREND_SCALE), 3), (0, 2)])


class Spectrum(DenseFamily):
    """log precision = level + smoothness * log((corner^2 + sum of (stretch * frequency)^2) / REFERENCE^2).

    The terms of a normal law, those of degree one and two, get a variance of their own on top.
    """

    label = "Matern spectrum"

    def __init__(self, basis: Basis, most_nodes: int) -> None:
        self.most_nodes = most_nodes
        factors = basis.factors if isinstance(basis, Tensor) else (basis,)
        self.indices = grid([np.arange(factor.size + 1.0) for factor in factors])[1:]
        periodic = np.array([factor.axis.periodic for factor in factors])
        waves = np.where(periodic, 2 * np.ceil(self.indices / 2), np.maximum(self.indices - 1, 2 * self.indices / 3))
        self._squares = np.column_stack([np.ones(len(waves)), waves**2])
        self._trends = np.where(periodic, waves, self.indices).sum(axis=1) <= 2
        self.means, self._sds = PRIORS[[0, 1, 2, 3, *[4] * len(factors)]].T

    def at(self, theta: Array) -> Member:
        level, smoothness, trend_variance = theta[0], math.exp(theta[1]), math.exp(-theta[3]) * self._trends
        terms = self._squares * np.exp(np.delete(theta[2:], 1))
        logs = np.log(terms.sum(axis=1) / REFERENCE**2)
        variances = np.exp(-np.clip(level + smoothness * logs, -100, 100))
        shares, slopes = variances / (variances + trend_variance), smoothness * terms / terms.sum(axis=1)[:, None]
        jacobian = shares[:, None] * np.column_stack([np.ones(len(logs)), smoothness * logs, slopes])
        scales = 1 / np.sqrt(variances + trend_variance)
        log_determinant = 2 * float(np.log(scales).sum())
        return Member(GaussianForm.diagonal(scales), log_determinant, scales, np.insert(jacobian, 3, 1 - shares, 1))

    def stiffened(self, theta: Array, amount: float) -> Array:
        """With every log precision greater by this amount."""
        return theta + amount * np.isin(np.arange(len(theta)), (0, 3))

    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        z = (theta - self.means) / self._sds
        return -float(z @ z / 2 + np.log(self._sds).sum()), -z / self._sds, np.diag(self._sds**-2)
