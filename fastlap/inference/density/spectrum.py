"""A Matern prior on products of waves, and the few combinations of them that the data can speak to."""

import math

import numpy as np

from fastlap._types import Array
from fastlap.bases import Basis, Tensor
from fastlap.bases.combined import Combined
from fastlap.bases.rules import grid
from fastlap.inference.density.blend import Blend
from fastlap.inference.density.dense import DenseFamily, Member
from fastlap.inference.density.differences import TREND_SCALE
from fastlap.inference.density.smoothness import Setting, inverse
from fastlap.priors.gaussian import GaussianForm

REFERENCE = 5.0  # the frequency, in half waves across an axis, at which the level is given
# Means and sds of the normal priors on: the level, log smoothness, log squared corner frequency, the log precision of
# the trends, and each axis's log squared stretch.
PRIORS = np.array([(3, 4), (math.log(3.5), 0.5), (math.log(4), 2), (-2 * math.log(TREND_SCALE), 3), (0, 2)])
LEAST_INFORMATION = 0.03  # as a share of the prior's precision, for a combination to be kept
MAX_COMBINATIONS = 240
# Far from the data, the sd of the log density is held to this many nats, or to this share of the way up to a level at
# which an observation would have been expected.
FREE_SD, SHARE_OF_DEPTH = 3.0, 0.22
PROBES, TAMING_ROUNDS = 2000, 12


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


def reduced(setting: Setting) -> Setting:
    """The same fit on the combinations that the data inform, and those that the mode and its shifts lie along.

    The rest would stay as the prior has them, add little to any band where there are data, and slow every draw.
    """
    likelihood, sds = setting.likelihood, np.diagonal(setting.precision()) ** -0.5
    information, vectors = np.linalg.eigh(-likelihood.target(setting.mode, 2)[2] * np.outer(sds, sds))
    kept = vectors[:, -int(np.clip((information > LEAST_INFORMATION).sum(), 1, MAX_COMBINATIONS)) :][:, ::-1]
    needed = np.column_stack([setting.mode, setting.shifts()]) / sds[:, None]
    others, sizes, _ = np.linalg.svd(needed - kept @ (kept.T @ needed), full_matrices=False)
    directions = np.hstack([kept, others[:, sizes > 1e-6]])
    combinations, coordinates = sds[:, None] * directions, directions.T @ needed
    return setting._replace(
        likelihood=likelihood.recombined(Combined(likelihood.basis, combinations), combinations),
        precision=lambda: np.eye(len(coordinates)),
        mode=coordinates[:, 0].copy(),
        shifts=lambda: coordinates[:, 1:],
    )


def tamed(blend: Blend) -> Blend:
    """With the prior tightened where there are no data, in combinations that it makes independent.

    Left alone, the log density in an empty corner swings by hundreds of nats until it meets the likelihood's wall, and
    a sampler needs as many steps for each draw. The extra precision at each probe is scaled until its sd is allowed.
    """
    likelihood, basis = blend.likelihood, blend.likelihood.basis
    assert isinstance(basis, Combined)
    phi, mean, cov = likelihood.partition(blend.mode, 2)
    dimensions = basis.axis.dimensions
    table = basis.at(grid([np.linspace(0, 1, round(PROBES ** (1 / dimensions)))] * dimensions))
    depths = phi - table @ blend.mode - math.log(likelihood.total / basis.inner.size)
    table, allowed = table[depths > 0] - mean, np.maximum(FREE_SD, SHARE_OF_DEPTH * depths[depths > 0]) ** 2
    precision, amounts = blend.rows.T @ blend.rows, 0.01 / allowed
    for _ in range(TAMING_ROUNDS):
        variances = (table @ inverse(likelihood.total * cov + precision + table.T * amounts @ table) * table).sum(
            axis=1
        )
        amounts *= variances / allowed
    root = np.linalg.cholesky(precision + table.T * amounts @ table).T
    combinations = np.linalg.inv(root)
    likelihood = likelihood.recombined(Combined(basis.inner, basis.combinations @ combinations), combinations)
    return blend._replace(likelihood=likelihood, mode=root @ blend.mode, rows=np.eye(basis.size))
