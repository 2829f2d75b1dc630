"""The posterior of the smoothness, by Laplace's method."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastlap._core import target
from fastlap._core.newton import Optimum, Outcome, maximise
from fastlap._types import Array
from fastlap.bases.rules import MAX_NODES
from fastlap.errors import InferenceError
from fastlap.inference.density.penalties import Family, Penalised
from fastlap.models.likelihoods import Likelihood
from fastlap.models.refinement import settle

MAX_STEPS, LONGEST_STEP = 40, 3.0
NEAR_PEAK = 0.02  # the Newton decrement, in squared sds, for ten parameters or more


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


def climb(family: Family, likelihood: Likelihood, theta: Array, start: Array, most_nodes: int = 0) -> Setting | None:
    """Newton's method on the log evidence, with the likelihood's curvature held fixed in each step.

    With z the standardised differences at the mode, and N their prior covariance less their posterior one, the gradient
    in rho is (diag N - z^2) / 2 and the Fisher information N^2 / 2, entry by entry. None if there is no mode.
    Given `most_nodes`, the quadrature is refined on the way, and a prior that needs more than that is out of bounds.
    """
    best, step, damping = None, np.zeros(len(theta)), 1.0
    for _ in range(MAX_STEPS):
        prior = family.at(theta + step)
        likelihood, optimum = _mode(likelihood, prior, start, most_nodes)
        log_prior, gradient, curvature = family.log_prior(theta + step)
        value = (
            optimum.value + (prior.log_determinant - optimum.log_determinant) / 2 + log_prior if optimum else -math.inf
        )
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
        if damping * (turn @ gradient) < NEAR_PEAK * min(len(theta) / 10, 1):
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


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix."""
    lower = lapack.dpotri(np.linalg.cholesky(matrix), lower=True)[0]
    return lower + np.tril(lower, -1).T


def _mode(likelihood: Likelihood, prior: Penalised, start: Array, most_nodes: int) -> tuple[Likelihood, Optimum | None]:
    compiled = prior.form.compile()
    optimum = None if most_nodes else maximise(target.Penalised(likelihood.target, compiled), start, 1e-4)
    if optimum is None or optimum.outcome != Outcome.CONVERGED:
        try:
            likelihood, optimum = settle(likelihood, compiled, start, 1e-2, most_nodes or MAX_NODES)
        except InferenceError:
            return likelihood, None
    return likelihood, optimum if optimum.outcome == Outcome.CONVERGED else None
