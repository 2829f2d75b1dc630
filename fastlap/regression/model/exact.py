"""The regressions whose posterior is known exactly: least squares, and any family under sampling weights."""

import functools
import math

import numpy as np

from fastlap._core.optimise.newton import Outcome
from fastlap._util.types import Array
from fastlap.engine.exact import DEPTH, ConditionallyNormal
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.results.scale_mixture import GivenScale
from fastlap.regression.model.diagonal import LOWEST_LOG_RATIO, diagonalise
from fastlap.regression.model.likelihood import SandwichLikelihood
from fastlap.regression.model.parts import Parts


def is_normal(parts: Parts) -> bool:
    """Whether the likelihood and the prior are both normal in all the coordinates."""
    has_normal_likelihood = parts.family.least_squares or isinstance(parts.likelihood, SandwichLikelihood)
    return has_normal_likelihood and parts.prior.is_gaussian and not parts.dispersion.names


def conditionally_normal(parts: Parts, threads: int) -> ConditionallyNormal | None:
    """The posterior, if they are normal in the coefficients, and the only other coordinate is a dispersion."""
    if not (parts.prior.is_gaussian and parts.family.infers_dispersion and len(parts.dispersion.names) == 1):
        return None
    if isinstance(parts.likelihood, SandwichLikelihood):
        return _under_sandwich(parts, parts.likelihood, threads)
    forms = diagonalise(parts, threads) if parts.family.least_squares else None
    return forms[1] if forms else None


def _under_sandwich(parts: Parts, likelihood: SandwichLikelihood, threads: int) -> ConditionallyNormal | None:
    """The coefficients are independent of the log dispersion, which has a normal likelihood in the root's last row."""
    (root, values), p = likelihood.normal, parts.data.layout.p
    if root[:-1, p].any() or root[-1, :p].any():
        return None
    optimum = parts.mode(threads)
    if optimum.outcome != Outcome.CONVERGED:
        return None
    axes, mode = DensePrecision.from_hessian(optimum.hessian[:p, :p]).dense_root(), float(optimum.point[p])
    normal = GivenScale(optimum.point[:p], axes, np.ones(p), np.zeros(p), np.zeros(p), mode)
    estimate, sd, prior_mean = values[-1] / root[-1, p], 1 / abs(root[-1, p]), parts.null_fit.dispersion_mean
    reach = math.sqrt(2 * DEPTH) * sd  # as the prior is log-concave too
    low = mode + max(-reach, LOWEST_LOG_RATIO)
    high = min(mode + reach, max(mode, math.log(prior_mean)) + math.log(2 * DEPTH))
    return ConditionallyNormal(normal, functools.partial(_log_dispersion_density, estimate, sd, prior_mean), low, high)


def _log_dispersion_density(estimate: float, sd: float, prior_mean: float, logs: Array) -> Array:
    """A normal likelihood times the exponential prior of the dispersion itself, and its second derivative."""
    prior = np.exp(logs) / prior_mean
    return np.array([logs - prior - ((logs - estimate) / sd) ** 2 / 2, -prior - sd**-2])
