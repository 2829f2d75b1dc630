"""Proportions that are not counts of trials."""

import math
from typing import Any

import numpy as np

from fastlap._core.regression import gamma_beta as compiled
from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.repeats import column_sum, weighted_sum
from fastlap._util.types import Array
from fastlap.families.base import NullFit, Response
from fastlap.families.links import OF_PROBABILITIES, LinkedFamily
from fastlap.priors.base import Hyper

# The moments cannot tell smaller precisions from zero, as the data are then all but 0 or 1. It only sets a start.
LEAST_START_PRECISION = 0.01
# The floats nearest to the ends of (0, 1) that keep all their digits.
LOWEST, HIGHEST = float(np.finfo(float).tiny), 1 - float(np.finfo(float).epsneg)


class Beta(LinkedFamily):
    """A proportion with mean mu = expit(eta) and variance mu (1 - mu) / (1 + precision). Its name is "beta".

    Parameters
    ----------
    precision : float or Hyper, optional
        The sum of the beta distribution's two shapes, often written phi. By default it is inferred, under an
        exponential prior whose mean is the data's own estimate.
    link : {"logit", "probit", "cloglog"}, default "logit"
        The function of mu that eta is.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> mu = 1 / (1 + np.exp(1 - x))
    >>> fit = fl.glm(x, rng.beta(8 * mu, 8 * (1 - mu)), family=fl.families.Beta(), rng=0)
    >>> fit.names, fit.mean.round()
    (['Intercept', 'x[0]', 'precision'], array([-1.,  1.,  8.]))
    """

    name = "beta"
    dispersion_name = "precision"
    link = "logit"
    links = ("logit", "probit", "cloglog")
    link_table = OF_PROBABILITIES
    nonnegative = True
    placeholder = 0.5
    dispersion_is_precision = True
    dispersion_moves_coefficients = True
    nanoseconds_per_row = 6.0

    def __init__(self, precision: float | Hyper | None = None, *, link: str = "logit") -> None:
        self._set_dispersion(precision)
        self._set_link(link)

    def check(self, y: Array, trials: Array) -> None:
        checks.refuse_entries("y", y, (y < 0) | (y > 1), "outside (0, 1)", "Divide percentages by 100.")
        remedy = (
            "A beta response is strictly between them. For successes out of trials, use family='binomial'. Otherwise "
            "move the n values inwards, as by (y * (n - 1) + 0.5) / n."
        )
        checks.refuse_entries("y", y, (y == 0) | (y == 1), "exactly 0 or 1", remedy)

    def compile(self, response: Response) -> CompiledFamily:
        return self.linked(compiled.Beta(information=False))

    def compile_information(self, response: Response) -> CompiledFamily:
        return self.linked(compiled.Beta(information=True), information=True)

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, simd.log(response.y), simd.log1p(-response.y)]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return -simd.log(response.y * (1 - response.y))

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        mean, relative_sd = _moments(response)
        if relative_sd == 0 and self.infers_dispersion:
            raise ValueError(f"y is constant at {mean:g}, so the precision cannot be inferred. Give it: Beta(...).")
        by_moments = max((1 - mean) / mean / relative_sd**2 - 1, LEAST_START_PRECISION) if relative_sd else 1.0
        precision = self.dispersion or by_moments
        null_fit = self.null_fit_at(mean, response, has_intercept)
        return null_fit._replace(dispersion=precision, dispersion_mean=precision)

    def summarise(self, response: Response) -> Response:
        """Two rows with the same mean, variance and total weight. They may lie outside (0, 1)."""
        mean, relative_sd = _moments(response)
        total = column_sum(response.weights)
        offsets = np.full(2, weighted_sum(response.weights, response.offset) / total)
        return Response(mean * np.array([1 - relative_sd, 1 + relative_sd]), np.ones(2), np.full(2, total / 2), offsets)

    def pilot_parameters(self, null_fit: NullFit) -> Array:
        return np.log([null_fit.dispersion])

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        """A draw that would round to 0 or 1 is kept just inside, so that it can be fitted."""
        shapes = np.maximum([means * dispersion, (1 - means) * dispersion], LOWEST)
        return np.clip(rng.beta(*shapes), LOWEST, HIGHEST)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import betainc, betaincc

        precision, means = np.exp(parameters[0]), self.mean(eta)
        return (betaincc if upper else betainc)(precision * means, precision * (1 - means), y)


def _moments(response: Response) -> tuple[float, float]:
    """The mean of y, and its sd over that, which does not underflow where y is tiny."""
    y, weights, total = response.y, response.weights, column_sum(response.weights)
    if y.min() == y.max():
        return float(y[0]), 0.0
    mean = weighted_sum(weights, y) / total
    return mean, math.sqrt(weighted_sum(weights, (y / mean - 1) ** 2) / total)
