"""One Gaussian prior that stands for the whole posterior of the smoothness."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastlap._util.linalg import LOG_2PI, inverse
from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.selection.smoothness.evidence import Setting, total_evidence
from fastlap.errors import InferenceError
from fastlap.priors.gaussian import Averaged, GaussianForm

NEGLIGIBLE = 1e-4  # a share of the evidence
# The smoothness that estimates best leaves a bias that its own posterior understates, most of all in small samples. So
# the covariance takes each penalty at this share of its weight, and each setting's evidence to this power.
CAUTION = 0.5
LEAST_SHARE_OF_PRECISION = 1e-6


class Blend(NamedTuple):
    """A model, given by its posterior's `mode`, its evidence, and the prior precision rows.T @ rows."""

    likelihood: Likelihood
    mode: Array
    rows: Array
    log_evidence: float
    description: str

    @classmethod
    def of(cls, settings: list[Setting], repeats: float) -> Self:
        """Laplace's posterior gets the mean of the settings' mixture, and a cautious form of its covariance.

        Where the settings' mean posterior covariance is the identity and the likelihood's curvature is F, the prior
        precision P = I - F gives just that. The covariance B of the modes is put down to an uncertain prior mean, which
        makes it P (P + B)^-1 P. The settings were fitted with each observation counted 1 / `repeats` times.
        """
        if not settings:
            raise InferenceError("No smoothness gives this density a posterior mode. Give a basis and a prior.")
        log_evidence = total_evidence(settings)
        settings = [setting for setting in settings if setting.log_evidence > log_evidence + math.log(NEGLIGIBLE)]
        shares = np.exp(np.array([setting.log_evidence for setting in settings]) - total_evidence(settings))
        likelihood = max((setting.likelihood for setting in settings), key=lambda found: found.rule.size)
        mode = shares @ [setting.mode for setting in settings]
        curvature = _curvature(likelihood, mode)

        tempered = shares**CAUTION / np.sum(shares**CAUTION)
        covariances = [inverse(curvature + CAUTION * setting.precision()) for setting in settings]
        factor = np.linalg.cholesky(np.tensordot(tempered, covariances, 1))
        spread = [np.column_stack([setting.mode - mode, setting.shifts()]) for setting in settings]
        moves = np.hstack([*map(np.multiply, np.sqrt(tempered), spread)])
        if (level := likelihood.basis.level) is not None:
            moves -= np.outer(level, likelihood.basis_sums @ moves / (likelihood.basis_sums @ level))
        between = solve_triangular(factor, moves, lower=True, check_finite=False)
        precision = _clipped(np.eye(len(mode)) - factor.T @ curvature @ factor, LEAST_SHARE_OF_PRECISION)
        precision = precision @ np.linalg.solve(precision + between @ between.T, precision)
        root = np.linalg.cholesky(repeats * (precision + LEAST_SHARE_OF_PRECISION * np.eye(len(mode))))

        log_evidence += (repeats - 1) * (shares @ [setting.height for setting in settings] + likelihood.log_constant)
        ranked = sorted(zip(shares, (setting.family.label for setting in settings), strict=True), reverse=True)
        parts = "; ".join(f"{label} {share:.0%}" for share, label in ranked if share >= 0.005)
        description = f"smoothness averaged by the evidence ({parts})"
        return cls(likelihood.raised_to(1), mode, solve_triangular(factor.T, root).T, log_evidence, description)

    def model(self) -> LogDensity:
        """The prior's mean is where its pull balances the likelihood's, and its constant gives the evidence."""
        value, gradient = self.likelihood.target(self.mode, 1)
        pull = np.linalg.solve(self.rows.T, gradient)
        mean = self.mode - np.linalg.solve(self.rows, pull)
        log_determinant = np.linalg.slogdet(_curvature(self.likelihood, self.mode) + self.rows.T @ self.rows)[1]
        log_posterior = value + self.likelihood.log_constant - pull @ pull / 2
        log_constant = self.log_evidence - log_posterior + (log_determinant - len(mean) * LOG_2PI) / 2
        form = GaussianForm.dense(self.rows, mean, log_constant)
        return LogDensity.from_likelihood(self.likelihood, Averaged(form, self.description), self.mode)


def _curvature(likelihood: Likelihood, mode: Array) -> Array:
    """Minus the Hessian, less any negative part, which rounded data may have."""
    curvature = -likelihood.target(mode, 2)[2]
    return _clipped(curvature, 0) if likelihood.cells else curvature


def _clipped(matrix: Array, least: float) -> Array:
    """With no eigenvalue below `least`."""
    if not lapack.dpotrf(matrix - least * np.eye(len(matrix)), lower=True)[1]:
        return matrix
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, least) @ vectors.T
