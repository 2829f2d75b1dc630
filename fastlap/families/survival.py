"""Times whose log is eta + sigma * noise, as in R's survreg. They may be censored."""

from abc import abstractmethod
from typing import Any

import numpy as np

from fastlap._core.regression import families as compiled
from fastlap._core.regression import location_scale
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array
from fastlap.families.base import Family, NullFit, Response
from fastlap.families.counts import average_of_exponentials
from fastlap.families.gaussian import PILOT_SIGMAS_PER_UNIT
from fastlap.families.location_scale import moment_fit, moment_summary
from fastlap.priors.base import Hyper

# A Weibull's likelihood falls as exp(-exp(z)), so its longest time bounds sigma from below, and Newton's method takes a
# step for each unit of z. The null fit leaves no z above this.
LARGEST_NULL_SCORE = 6


class LogTimeFamily(Family):
    """A subclass gives the noise, in compiled form and by `log_mean_factor`."""

    dispersion_name = "sigma"
    link = "log"
    nonnegative = True
    placeholder = 0.5
    mean_depends_on_dispersion = True

    def __init__(self, sigma: float | Hyper | None = None) -> None:
        self._set_dispersion(sigma)

    @abstractmethod
    def log_mean_factor(self, sigma: Any) -> Any:
        """The log of E[exp(sigma * noise)]."""

    def check(self, y: Array, trials: Array) -> None:
        remedy = (
            "Times are positive. Give a time that was too short to measure as the shortest that could be, with "
            "censored=-1. A row that is right-censored at zero says nothing, and can be dropped."
        )
        checks.refuse_entries("y", y, y <= 0, "zero or negative", remedy)

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, simd.log(response.y), response.censored]

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        return moment_fit(self, simd.log(response.y) - response.offset, response, has_intercept)

    def summarise(self, response: Response) -> Response:
        """The logs of its times are held in the offset, where they cannot overflow."""
        summary = moment_summary(simd.log(response.y) - response.offset, response)
        return summary._replace(y=np.ones(len(summary.y)), offset=-summary.y)

    def pilot_parameters(self, null_fit: NullFit) -> Array:
        return np.log([null_fit.unit / (PILOT_SIGMAS_PER_UNIT if self.least_squares else 1)])

    def mean(self, eta: Array) -> Array:
        return simd.exp(eta + self.log_mean_factor(self.dispersion or 1.0))

    def mean_by_draw(self, eta: Array, dispersions: Array) -> Array:
        return simd.exp(eta + self.log_mean_factor(dispersions))

    def mean_shifts(self, parameters: Array) -> Array:
        return self.log_mean_factor(np.exp(parameters))

    def average_of_draws(self, means: Array) -> Array:
        return average_of_exponentials(means)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return self.mean(centres + sds**2 / 2)


class Weibull(LogTimeFamily):
    """Times with P(y > t) = exp(-(t / exp(eta))^(1 / sigma)). Its name is "weibull".

    That is log y = eta + sigma * noise, where the noise is the log of a standard exponential variable. The mean is
    exp(eta) Gamma(1 + sigma). A coefficient b multiplies times by exp(b), and the hazard by exp(-b / sigma).

    Parameters
    ----------
    sigma : float or Hyper, optional
        The `scale` of R's survreg, which is one over the Weibull distribution's shape. At 1 the times are exponential.
        By default it is inferred, under an exponential prior whose mean is about sd(log y).

    Examples
    --------
    The study ends at time 10, and the times that would be longer are censored there.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> times = np.exp(2 + x) * rng.weibull(2, size=5000)
    >>> fit = fl.glm(x, np.minimum(times, 10), family="weibull", censored=times > 10, rng=0)
    >>> fit.names, fit.mean.round(1)
    (['Intercept', 'x[0]', 'sigma'], array([2. , 1. , 0.5]))
    """

    name = "weibull"
    dispersion_moves_coefficients = True
    takes_censoring = True
    log_concave = True

    def compile(self, response: Response) -> compiled.Family:
        return location_scale.ExtremeValue()

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return np.where(response.censored == 0, -simd.log(response.y), 0)

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        level, spread, *_ = super().null_fit(response, has_intercept)
        longest = float(np.max(simd.log(response.y) - response.offset))
        spread = max(spread, (longest - level) / LARGEST_NULL_SCORE)
        if has_intercept:
            level += np.euler_gamma * spread  # which is minus the mean of the noise
        return NullFit(level, unit=spread, dispersion=spread, dispersion_mean=spread)

    def summarise(self, response: Response) -> Response:
        """A further row, of no weight, has the longest time."""
        longest = np.max(simd.log(response.y) - response.offset)
        return Response(*map(np.append, super().summarise(response), (1, 1, 0, -longest, 0)))

    def log_mean_factor(self, sigma: Any) -> Any:
        from scipy.special import gammaln

        return gammaln(1 + sigma)

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        noise = -rng.gumbel(size=means.shape)
        return means * simd.exp(dispersion * noise - self.log_mean_factor(dispersion))

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        hazards = simd.exp((simd.log(y) - eta) / np.exp(parameters[0]))
        return np.exp(-hazards) if upper else -np.expm1(-hazards)


class Lognormal(LogTimeFamily):
    """A positive response with log y ~ N(eta, sigma^2). Its name is "lognormal".

    The median is exp(eta), and the mean is exp(eta + sigma^2 / 2).

    Parameters
    ----------
    sigma : float or Hyper, optional
        The sd of log y. By default it is inferred, under an exponential prior whose mean is sd(log y).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> fit = fl.glm(x, rng.lognormal(2 + x, 0.5), family="lognormal", rng=0)
    >>> fit.names, fit.mean.round(1)
    (['Intercept', 'x[0]', 'sigma'], array([2. , 1. , 0.5]))
    """

    name = "lognormal"
    takes_censoring = True
    log_concave = True
    canonical_link = True
    least_squares = True

    def compile(self, response: Response) -> compiled.Family:
        return location_scale.Normal() if self.is_censored else compiled.Gaussian()

    def columns(self, response: Response) -> list[Array]:
        return super().columns(response)[: 3 if self.is_censored else 2]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return np.where(response.censored == 0, -simd.log(response.y) - LOG_2PI / 2, 0)

    def log_mean_factor(self, sigma: Any) -> Any:
        return sigma**2 / 2

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        noise = rng.standard_normal(means.shape)
        return means * simd.exp(dispersion * noise - self.log_mean_factor(dispersion))

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import ndtr

        return ndtr((-1 if upper else 1) * (simd.log(y) - eta) / np.exp(parameters[0]))
