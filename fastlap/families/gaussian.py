"""The normal linear model."""

import math
from typing import Any

import numpy as np

from fastlap._core.regression import families as compiled
from fastlap._core.regression.likelihood import Regression
from fastlap._core.rows.matrix import Matrix
from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array
from fastlap.families.base import Family, NullFit, Response
from fastlap.priors.base import Hyper

# The pilot fit's sigma, as a fraction of sd(y), is one over this. Leverages do not depend on sigma. At this one a
# pseudo-observation of sd 2.5 sd(y) moves its row's fitted value by at most 1 / 7.5^2, which is under 2%.
PILOT_SIGMAS_PER_UNIT = 3


class Gaussian(Family):
    """A normal response, y ~ N(eta, sigma^2). Its name is "gaussian".

    Parameters
    ----------
    sigma : float or Hyper, optional
        The sd of the noise. By default it is inferred, under an exponential prior whose mean is sd(y).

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
    log_concave = True
    canonical_link = True
    least_squares = True

    def __init__(self, sigma: float | Hyper | None = None) -> None:
        self._set_dispersion(sigma)

    def compile(self, response: Response) -> compiled.Family:
        return compiled.Gaussian()

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.y]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return -LOG_2PI / 2

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        y = response.y - response.offset
        if y.min() == y.max() and not self.dispersion and (has_intercept or y[0] == 0):
            raise ValueError(f"y is constant at {y[0]:g}, so sigma cannot be inferred. Give it: Gaussian(sigma=...).")
        level = float(np.average(y, weights=response.weights)) if has_intercept else 0.0
        spread = max(_root_mean_square(y - level, response.weights), self.dispersion or 0)
        if spread < 1 / checks.LARGEST:
            raise ValueError(f"y has a spread below {1 / checks.LARGEST:g}, too small to work with. Change its units.")
        return NullFit(level, unit=spread, dispersion=spread, dispersion_mean=spread)

    def summarise(self, response: Response) -> Response:
        """Two rows with the same mean, variance and total weight."""
        y = response.y - response.offset
        level = y[0] + np.average(y - y[0], weights=response.weights)  # which is exact if y is constant
        spread = _root_mean_square(y - level, response.weights)
        halves = np.full(2, response.weights.sum() / 2)
        return Response(np.array([level - spread, level + spread]), np.ones(2), halves, np.zeros(2))

    def pilot_parameters(self, null_fit: NullFit) -> Array:
        return np.log([null_fit.unit / PILOT_SIGMAS_PER_UNIT])

    def mean(self, eta: Array) -> Array:
        return eta

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return centres

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return rng.normal(means, dispersion)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import ndtr

        return ndtr((eta - y if upper else y - eta) / np.exp(parameters[0]))


def least_squares_target(matrix: Matrix) -> Target:
    """-sum weight (y - offset - x . v)^2 / 2, for a matrix with the offset, weight and y after its predictors."""
    return Regression(matrix, compiled.Gaussian(), np.zeros(1), 1)


def _root_mean_square(values: Array, weights: Array) -> float:
    return math.sqrt(np.average(values**2, weights=weights))
