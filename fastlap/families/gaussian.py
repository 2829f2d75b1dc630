"""The normal linear model."""

import math
from typing import Any

import numpy as np

from fastlap._core.regression import families as compiled
from fastlap._core.regression import location_scale
from fastlap._core.regression.likelihood import Regression
from fastlap._core.rows.matrix import Matrix
from fastlap._core.targets.target import Target
from fastlap._util.linalg import LOG_2PI
from fastlap._util.repeats import column_sum
from fastlap._util.types import Array
from fastlap.families.base import NullFit, Response
from fastlap.families.links import OF_REALS, LinkedFamily
from fastlap.families.location_scale import moment_fit, moment_summary
from fastlap.priors.base import Hyper

# The pilot fit's sigma, as a fraction of sd(y), is one over this. Leverages do not depend on sigma. At this one a
# pseudo-observation of sd 2.5 sd(y) moves its row's fitted value by at most 1 / 7.5^2, which is under 2%.
PILOT_SIGMAS_PER_UNIT = 3


class Gaussian(LinkedFamily):
    """A normal response, y ~ N(eta, sigma^2). Its name is "gaussian".

    With `censored` rows it is the Tobit model.

    Parameters
    ----------
    sigma : float or Hyper, optional
        The sd of the noise. By default it is inferred, under an exponential prior whose mean is sd(y).
    link : {"identity", "log"}, default "identity"
        The function of the mean that eta is. Under "log" the noise is still added to the mean, and y may be negative.

    Examples
    --------
    With a known sigma and a flat prior, the mean of four values has an sd of sigma / 2.

    >>> family = fl.families.Gaussian(sigma=3)
    >>> fit = fl.glm(np.ones(4), [1, 2, 4, 5], family=family, prior=fl.priors.Flat(), rng=0)
    >>> fit.mean.round(2), fit.sd.round(2)
    (array([3.]), array([1.5]))
    """

    name = "gaussian"
    dispersion_name = "sigma"
    link = "identity"
    links = ("identity", "log")
    link_table = OF_REALS
    takes_censoring = True
    log_concave = True
    canonical_link = True
    least_squares = True

    def __init__(self, sigma: float | Hyper | None = None, *, link: str = "identity") -> None:
        self._set_dispersion(sigma)
        self._set_link(link)

    def compile(self, response: Response) -> compiled.Family:
        return self.linked(self._unlinked())

    def compile_information(self, response: Response) -> compiled.Family:
        return self.linked(self._unlinked(), information=True)

    def _unlinked(self) -> compiled.Family:
        return location_scale.Normal() if self.is_censored else compiled.Gaussian()

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.y, *([response.censored] if self.is_censored else [])]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return np.where(response.censored == 0, -LOG_2PI / 2, 0) if self.is_censored else -LOG_2PI / 2

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        if self.link == "identity":
            return moment_fit(self, response.y - response.offset, response, has_intercept)
        of_y = moment_fit(self, response.y, response, has_intercept=True)
        # A mean that is not clearly positive has no log. The fit then starts from about its standard error.
        mean = max(of_y.level, of_y.unit / math.sqrt(1 + column_sum(response.weights)))
        level = self.null_fit_at(mean, response, has_intercept=True).level
        return of_y._replace(level=level, unit=1) if has_intercept else of_y._replace(level=0, unit=max(1, abs(level)))

    def summarise(self, response: Response) -> Response:
        if self.link == "identity":
            return moment_summary(response.y - response.offset, response)
        summary = moment_summary(response.y, response)
        return summary._replace(offset=summary.offset + np.average(response.offset, weights=response.weights))

    def pilot_parameters(self, null_fit: NullFit) -> Array:
        return np.log([null_fit.dispersion / (1 if self.is_censored else PILOT_SIGMAS_PER_UNIT)])

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return rng.normal(means, dispersion)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import ndtr

        return ndtr((-1 if upper else 1) * (y - self.mean(eta)) / np.exp(parameters[0]))


def least_squares_target(matrix: Matrix) -> Target:
    """-sum weight (y - offset - x . v)^2 / 2, for a matrix with the offset, weight and y after its predictors."""
    return Regression(matrix, compiled.Gaussian(), np.zeros(1), 1)
