"""One Gaussian prior that stands for the whole posterior of the smoothness.

The posterior of the coefficients is a mixture, over the families and over the parameters of each. A mixture would be
slow to check and to sample. So it is replaced by the one prior under which Laplace's approximation has the mixture's
mean and evidence, and a somewhat wider form of its covariance.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fastlap._util.linalg import LOG_2PI, clipped_power, is_positive_definite, lower_inverse
from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.selection.smoothness.empty_stretches import firmer_prior_root
from fastlap.densities.selection.smoothness.evidence import FittedFamily, total_evidence
from fastlap.densities.selection.smoothness.penalties import SplinePenalty
from fastlap.densities.selection.smoothness.roughness import Spline
from fastlap.engine.model.precision import DensePrecision
from fastlap.errors import InferenceError
from fastlap.priors.gaussian import Averaged
from fastlap.priors.gaussian_form import GaussianForm

# A family with less than this share of the evidence is left out. Even tempered, its weight would be about 1%.
NEGLIGIBLE_SHARE = 1e-4
# The printout lists the families whose share does not round to 0%.
REPORTED_SHARE = 0.005

# The smoothness that estimates best leaves a bias that its own posterior understates, most of all in small samples. So
# for the covariance alone, each penalty is taken at this share of its weight, and each family's evidence to this power.
PENALTY_SHARE_FOR_BANDS = 0.5
EVIDENCE_POWER_FOR_BANDS = 0.5
# The local weights of a varying penalty are poorly known, and a variance that is averaged over them is far above that
# at their mode. So in place of the share above, each log weight is lowered by this many of its posterior sds.
LOCAL_WEIGHT_SDS = 0.8

# The prior gives at least this share of the posterior precision in every direction, which keeps it proper.
LEAST_SHARE_OF_PRECISION = 1e-6


class AveragedModel(NamedTuple):
    """A model, given by its posterior `mode`, its evidence, and a root R of its prior precision R'R."""

    likelihood: Likelihood
    mode: Array
    prior_root: Array
    log_evidence: float
    description: str

    @classmethod
    def of(cls, fits: list[FittedFamily], repeats: float) -> Self:
        """Average some families, which were fitted with each observation counted 1 / `repeats` times.

        The result counts every observation in full. Its prior is stiffer by as much, so the curve stays the same.
        """
        if not fits:
            raise InferenceError("No smoothness gives this density a posterior mode. Give a basis and a prior.")
        log_evidence = total_evidence(fits)
        fits = [fit for fit in fits if fit.log_evidence > log_evidence + math.log(NEGLIGIBLE_SHARE)]
        shares = np.exp(np.array([fit.log_evidence for fit in fits]) - total_evidence(fits))
        likelihood = max((fit.likelihood for fit in fits), key=lambda found: found.rule.size)  # the finest quadrature
        mode = shares @ [fit.mode for fit in fits]

        tempered = shares**EVIDENCE_POWER_FOR_BANDS / np.sum(shares**EVIDENCE_POWER_FOR_BANDS)
        curvature = _likelihood_curvature(likelihood, mode)
        precisions = (curvature + _precision_for_bands(fit) for fit in fits)
        covariances = [DensePrecision.from_matrix(one).dense_covariance() for one in precisions]
        within_root = np.linalg.cholesky(np.einsum("k,kij->ij", tempered, covariances))
        between_root = _spread_of_modes(fits, tempered, mode, likelihood)
        prior_root = _matching_prior_root(curvature, within_root, between_root, repeats)
        full = likelihood.raised_to(1)
        if isinstance(full.basis, Spline):
            prior_root = firmer_prior_root(full, full.basis, mode, repeats * curvature, prior_root)

        log_evidence += (repeats - 1) * (shares @ [fit.log_posterior for fit in fits] + likelihood.log_constant)
        return cls(full, mode, prior_root, log_evidence, _description(fits, shares))

    def as_log_density(self) -> LogDensity:
        """The prior's mean is where its gradient cancels the likelihood's, and its constant gives the evidence."""
        root = self.prior_root
        value, gradient = self.likelihood.target(self.mode, 1)
        z = np.linalg.solve(root.T, gradient)
        mean = self.mode - np.linalg.solve(root, z)
        posterior = DensePrecision.from_matrix(_likelihood_curvature(self.likelihood, self.mode) + root.T @ root)
        log_posterior = value + self.likelihood.log_constant - z @ z / 2
        log_constant = self.log_evidence - log_posterior + (posterior.log_determinant - len(mean) * LOG_2PI) / 2
        prior = Averaged(GaussianForm.dense(root, mean, log_constant), self.description)
        return LogDensity.from_likelihood(self.likelihood, prior, self.mode)


def _precision_for_bands(fit: FittedFamily) -> Array:
    """The prior precision from which a family's share of the covariance is formed."""
    family = fit.family
    if not (isinstance(family, SplinePenalty) and family.varying):
        return PENALTY_SHARE_FOR_BANDS * fit.prior_precision()
    log_weights = fit.theta - LOCAL_WEIGHT_SDS * fit.theta_sds()
    return family.differences.prior(family.differences.local_precisions(log_weights)).precision


def _spread_of_modes(fits: list[FittedFamily], weights: Array, mean: Array, likelihood: Likelihood) -> Array:
    """A root of the covariance of the mode about this mean: between the families, and over the parameters of each."""
    blocks = [
        math.sqrt(weight) * np.column_stack([fit.mode - mean, fit.mode_shifts()])
        for weight, fit in zip(weights, fits, strict=True)
    ]
    root = np.hstack(blocks)
    constant = likelihood.basis.level
    if constant is not None:  # a move of the level changes no density, and the prior pins it
        root -= np.outer(constant, likelihood.basis_sums @ root / (likelihood.basis_sums @ constant))
    return root


def _matching_prior_root(curvature: Array, within_root: Array, between_root: Array, repeats: float) -> Array:
    """A root of `repeats` times the prior precision that gives the posterior both of these covariances.

    In coordinates where the covariance within is the identity and the likelihood's curvature is F, the prior precision
    P = I - F gives just that. The covariance B between modes is put down to an uncertain prior mean, which makes the
    precision P (P + B)^-1 P.
    """
    identity = np.eye(len(curvature))
    whitening = lower_inverse(within_root)
    between = whitening @ between_root
    precision = _with_eigenvalues_above(identity - within_root.T @ curvature @ within_root, LEAST_SHARE_OF_PRECISION)
    precision = precision @ np.linalg.solve(precision + between @ between.T, precision)
    whitened_root = np.linalg.cholesky(repeats * (precision + LEAST_SHARE_OF_PRECISION * identity))
    return whitened_root.T @ whitening


def _likelihood_curvature(likelihood: Likelihood, mode: Array) -> Array:
    """Minus the Hessian, less any negative part, which rounded data may have."""
    curvature = -likelihood.target(mode, 2)[2]
    return _with_eigenvalues_above(curvature, 0) if likelihood.cells else curvature


def _with_eigenvalues_above(matrix: Array, least: float) -> Array:
    """Raise any lesser eigenvalues to `least`. A Cholesky factor usually shows, far sooner, that there are none."""
    if is_positive_definite(matrix - least * np.eye(len(matrix))):
        return matrix
    return clipped_power(matrix, 1, least)


def _description(fits: list[FittedFamily], shares: Array) -> str:
    ranked = sorted(zip(shares, (fit.family.label for fit in fits), strict=True), reverse=True)
    parts = "; ".join(f"{label} {share:.0%}" for share, label in ranked if share >= REPORTED_SHARE)
    return f"smoothness averaged by the evidence ({parts})"
