"""The posterior of the smoothness, by Laplace's method, and one Gaussian prior that stands for all of it."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastlap._core import target
from fastlap._core.newton import Optimum, Outcome, maximise
from fastlap._types import Array
from fastlap.errors import InferenceError
from fastlap.inference.density.penalties import Family, Penalised
from fastlap.models.likelihoods import Likelihood
from fastlap.models.refinement import settle
from fastlap.priors.gaussian import LOG_2PI, Averaged, GaussianForm

MAX_STEPS, LONGEST_STEP = 40, 3.0
NEAR_PEAK = 0.02  # the Newton decrement, in squared sds of the parameters
NEGLIGIBLE = 1e-3  # a share of the evidence
LEAST_SHARE_OF_PRECISION = 1e-6


class Setting(NamedTuple):
    """A family at its most probable parameters `theta`, with the coefficients at their `mode`.

    `log_evidence` integrates over both. `freedom` is the share of each difference that the data determine. The
    uncertainty in theta gives the mode the covariance shifts @ shifts.T. `height` is the log posterior there.
    """

    log_evidence: float
    family: Family
    theta: Array
    likelihood: Likelihood
    precision: Array
    mode: Array
    height: float
    freedom: Array
    shifts: Array


def climb(family: Family, likelihood: Likelihood, theta: Array, start: Array, checked: bool = False) -> Setting | None:
    """Newton's method on the log evidence, with the likelihood's curvature held fixed in each step.

    With z the standardised differences at the mode, and N their prior covariance less their posterior one, the gradient
    in rho is (diag N - z^2) / 2 and the Fisher information N^2 / 2, entry by entry. None if there is no mode. `checked`
    refines the quadrature on the way.
    """
    best, step, damping = None, np.zeros(len(theta)), 1.0
    for _ in range(MAX_STEPS):
        prior = family.at(theta + step)
        likelihood, optimum = _mode(likelihood, prior, start, checked)
        log_prior, gradient, curvature = family.log_prior(theta + step)
        value = optimum.value + (prior.log_determinant - optimum.log_determinant) / 2 + log_prior if optimum else -math.inf
        if optimum is None or (best and value < best[0] - 1):
            step /= 4
            if not best or np.abs(step).max() < 0.05:
                break
            continue
        theta, start = theta + step, optimum.point
        responses, z = prior.standardise(inverse(-optimum.hessian)), prior.standardise(start)
        learnt, jacobian = prior.cov - prior.standardise(responses.T), prior.jacobian
        gradient = gradient + (np.diagonal(learnt) - z * z) @ jacobian / 2
        information = curvature + jacobian.T @ (learnt * learnt) @ jacobian / 2
        scaled = z[:, None] * jacobian
        # Halfway between the expected information and the average of that and the observed.
        turn = np.linalg.solve((information + curvature + scaled.T @ learnt @ scaled / 2) / 2, gradient)
        best = value, prior, optimum, information, np.diagonal(learnt), responses, scaled
        damping = damping / 2 if gradient @ step < 0 else min(1.5 * damping, 1)  # the last step went past the peak
        if damping * (turn @ gradient) < NEAR_PEAK:
            break
        step = turn * min(damping, LONGEST_STEP / np.abs(turn).max())
    if not best:
        return None
    value, prior, optimum, information, freedom, responses, scaled = best
    factor = np.linalg.cholesky(information)
    log_evidence = value + likelihood.log_constant - float(np.log(np.diagonal(factor)).sum())
    shifts = solve_triangular(factor, scaled.T @ responses, lower=True, check_finite=False).T
    return Setting(log_evidence, family, theta, likelihood, prior.form.precision, start, optimum.value, freedom, shifts)


def total_evidence(settings: list[Setting]) -> float:
    return float(np.logaddexp.reduce([setting.log_evidence for setting in settings], initial=-math.inf))


def average(settings: list[Setting], repeats: float) -> tuple[Likelihood, Averaged]:
    """The prior under which Laplace's posterior has the mean of the settings' mixture, and nearly its covariance.

    In coordinates where the settings' mean posterior covariance is the identity, a prior precision P = I - F gives just
    that, for the likelihood's curvature F. The covariance B of the modes is put down to an uncertain prior mean, which
    makes it P (P + B)^-1 P. The settings were fitted with each observation counted 1 / `repeats` times.
    """
    if not settings:
        raise InferenceError("No smoothness gives this density a posterior mode. Give a basis and a prior.")
    log_evidence = total_evidence(settings)
    settings = [setting for setting in settings if setting.log_evidence > log_evidence + math.log(NEGLIGIBLE)]
    shares = np.exp([setting.log_evidence - total_evidence(settings) for setting in settings])
    likelihood = max((setting.likelihood for setting in settings), key=lambda found: found.rule.size)
    mode = shares @ [setting.mode for setting in settings]
    value, gradient, hessian = likelihood.target(mode, 2)
    curvature = _clipped(-hessian, 0) if likelihood.cells else -hessian

    within = sum(share * inverse(curvature + setting.precision) for share, setting in zip(shares, settings, strict=True))
    factor = np.linalg.cholesky(within)
    spread = [np.column_stack([setting.mode - mode, setting.shifts]) for setting in settings]
    between = solve_triangular(factor, np.hstack([*map(np.multiply, np.sqrt(shares), spread)]), lower=True)
    information = factor.T @ curvature @ factor
    precision = _clipped(np.eye(len(mode)) - information, LEAST_SHARE_OF_PRECISION)
    precision = precision @ np.linalg.solve(precision + between @ between.T, precision)
    root = np.linalg.cholesky(_clipped(precision, LEAST_SHARE_OF_PRECISION))

    # The mean is where the prior's pull balances the likelihood's at this mode, and the constant keeps the evidence.
    pull = solve_triangular(root, factor.T @ gradient, lower=True)
    mean = mode - factor @ solve_triangular(root.T, pull)
    rows = math.sqrt(repeats) * solve_triangular(factor.T, root).T
    log_determinant = np.linalg.slogdet(repeats * (information + root @ root.T))[1] - 2 * np.log(np.diagonal(factor)).sum()
    log_evidence += (repeats - 1) * (shares @ [setting.height for setting in settings] + likelihood.log_constant)
    log_posterior = repeats * (value + likelihood.log_constant - pull @ pull / 2)
    log_constant = log_evidence - log_posterior + (log_determinant - len(mode) * LOG_2PI) / 2
    ranked = sorted(zip(shares, (setting.family.label for setting in settings), strict=True), reverse=True)
    parts = "; ".join(f"{label}: {share:.0%}" for share, label in ranked if share >= 0.005)
    prior = Averaged(GaussianForm.dense(rows, mean, log_constant), f"roughness, averaged over its weight ({parts})")
    return likelihood.raised_to(1), prior


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix."""
    lower = lapack.dpotri(np.linalg.cholesky(matrix), lower=True)[0]
    return lower + np.tril(lower, -1).T


def _mode(likelihood: Likelihood, prior: Penalised, start: Array, checked: bool) -> tuple[Likelihood, Optimum | None]:
    compiled = prior.form.compile()
    optimum = None if checked else maximise(target.Penalised(likelihood.target, compiled), start, 1e-4)
    if optimum is None or optimum.outcome != Outcome.CONVERGED:
        try:
            likelihood, optimum = settle(likelihood, compiled, start, aim=1e-2)
        except InferenceError:
            return likelihood, None
    return likelihood, optimum if optimum.outcome == Outcome.CONVERGED else None


def _clipped(matrix: Array, least: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, least) @ vectors.T
