"""Counts whose mean is exp(eta)."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from fastlap._core.regression import families as compiled
from fastlap._core.rows.cumulants import Exponential
from fastlap._core.simd import simd
from fastlap._core.util.order import quantiles
from fastlap._util import checks
from fastlap._util.repeats import column_sum, weighted_sum
from fastlap._util.tally import tally
from fastlap._util.types import Array
from fastlap.families.base import Family, GammaMixing, NullFit, Response
from fastlap.families.gammas import draw_log_gammas
from fastlap.families.links import OF_POSITIVES, LinkedFamily
from fastlap.priors.base import Hyper

# Unless some draw is this many times the average of thousands, their tail is too light to need care. It only saves
# time, and so is not critical.
UNEVEN_DRAWS = 20
# The upper tail that is taken as no heavier than a normal's. It starts where a 95% interval ends, so thousands of draws
# still place its start well.
TAIL = 0.025
# Means are kept between these, near the ends of the floats' range, so that their logs are finite.
SMALLEST_MEAN = 1e-300
LARGEST_MEAN = 1e308
LARGEST_SIMULATED_MEAN = 1e18  # NumPy draws counts as 64-bit integers, which end at 9.2e18
# The prior mean of a negative binomial's shape is at most this many times 1 + mean(y). The variance is then within a
# tenth of the Poisson's, so the prior reaches that limit, and still has every moment.
NEAR_POISSON_SHAPE = 10


class CountFamily(Family):
    """What the families of counts with a log link share."""

    link = "log"
    nonnegative = True
    discrete = True

    def check(self, y: Array, trials: Array) -> None:
        checks.refuse_non_counts("y", y, "For a rate, pass the counts, with the log of the exposure as offset.")

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        """The level is the log of the events per exposure. Half an event keeps it finite if there are none."""
        events = weighted_sum(response.weights, response.y)
        peak = float(response.offset.max())  # which is taken out so that no exposure overflows
        exposure = weighted_sum(response.weights, np.exp(response.offset - peak))
        level = math.log((events + 0.5) / exposure) - peak
        if has_intercept:
            return NullFit(level, unit=1)
        return NullFit(0, unit=max(1, abs(level)))  # the slopes must then reach the level themselves

    def summarise(self, response: Response) -> Response:
        """One row with the average count and the average exposure."""
        peak = response.offset.max()
        exposure = np.average(np.exp(response.offset - peak), weights=response.weights, keepdims=True)
        return super().summarise(response)._replace(offset=peak + np.log(exposure))

    def sample_size(self, response: Response) -> float:
        """Each event counts, so that a table of large counts determines as many coefficients as it has cells."""
        return max(super().sample_size(response), weighted_sum(response.weights, response.y))

    def mean(self, eta: Array) -> Array:
        return simd.exp(eta)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return self.mean(centres + sds**2 / 2)

    def average_of_draws(self, means: Array) -> Array:
        return average_of_exponentials(means)


class LinkedCountFamily(LinkedFamily, CountFamily):
    """Counts whose mean may also be eta or its square. An offset is then no log of an exposure."""

    link_table = OF_POSITIVES

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        if self.link == "log":
            return super().null_fit(response, has_intercept)
        mean = (weighted_sum(response.weights, response.y) + 0.5) / column_sum(response.weights)
        return self.null_fit_at(mean, response, has_intercept)

    def summarise(self, response: Response) -> Response:
        return super().summarise(response) if self.link == "log" else Family.summarise(self, response)

    def average_of_draws(self, means: Array) -> Array:
        return super().average_of_draws(means) if self.link == "log" else means.mean(axis=1)


class Poisson(LinkedCountFamily):
    """Counts whose mean and variance are exp(eta). Its name is "poisson".

    For rates, pass the counts as y and the log of the exposure as `offset`.

    Parameters
    ----------
    link : {"log", "identity", "sqrt"}, default "log"
        The function of the mean that eta is. The last two keep eta above zero in each fitted row.

    Examples
    --------
    One group has 200 events in 100 years, and the other 600 in 150 years, which is twice the rate.

    >>> fit = fl.glm([0, 1], [200, 600], family=fl.families.Poisson(), offset=np.log([100, 150]), rng=0)
    >>> np.exp(fit.mean).round(1)
    array([2., 2.])
    """

    name = "poisson"
    links = concave_links = ("log", "identity", "sqrt")
    log_concave = True
    canonical_link = True
    cumulant_function = Exponential

    def __init__(self, *, link: str = "log") -> None:
        self._set_link(link)

    def compile(self, response: Response) -> compiled.Family:
        return self.linked(compiled.Poisson())

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.y, simd.log(np.maximum(response.y, 1))]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        """The log-likelihood at a mean of y, since the compiled value is relative to that."""
        from scipy.special import gammaln, xlogy

        return xlogy(response.y, response.y) - response.y - gammaln(response.y + 1)

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return _draw_poisson(rng, means)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import pdtr, pdtrc

        return np.where(y < 0, float(upper), (pdtrc if upper else pdtr)(np.maximum(y, 0), self.mean(eta)))


class NegativeBinomial(LinkedCountFamily):
    """Counts with mean mu = exp(eta) and variance mu + mu^2 / shape. Its name is "negative_binomial".

    Parameters
    ----------
    shape : float or Hyper, optional
        R's `theta`, and one over statsmodels' `alpha`. The larger it is, the nearer the counts are to Poisson. By
        default it is inferred, under an exponential prior whose mean is the largest shape that the data support.
    link : {"log", "identity", "sqrt"}, default "log"
        The function of mu that eta is. The last two keep eta above zero in each fitted row.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=2000)
    >>> y = rng.poisson(np.exp(2 + x) * rng.gamma(3, 1 / 3, size=2000))
    >>> fit = fl.glm(x, y, family=fl.families.NegativeBinomial(), rng=0)
    >>> fit.names, fit.mean.round()
    (['Intercept', 'x[0]', 'shape'], array([2., 1., 3.]))
    """

    name = "negative_binomial"
    dispersion_name = "shape"
    links = ("log", "identity", "sqrt")
    log_concave = True
    dispersion_levels_off = True

    def __init__(self, shape: float | Hyper | None = None, *, link: str = "log") -> None:
        self._set_dispersion(shape)
        self._set_link(link)

    def compile(self, response: Response) -> compiled.Family:
        return self.linked(compiled.NegativeBinomial(*tally(response.y, response.weights)))

    def compile_information(self, response: Response) -> compiled.Family:
        return self.linked(compiled.NegativeBinomial(*tally(response.y, response.weights)), information=True)

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.weights * response.y]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        """log Gamma(y + shape) - log Gamma(shape) - log y!, which a target that varies the shape has itself."""
        if dispersion is None:
            return 0
        from scipy.special import betaln

        return -betaln(dispersion, response.y + 1) - np.log(dispersion + response.y)

    def gamma_mixing(self) -> GammaMixing | None:
        """y is Poisson with mean lambda exp(eta), where lambda is gamma with this family's shape."""
        return GammaMixing(1.0, _draw_log_rates) if self.link == "log" else None

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        mean_count = weighted_sum(response.weights, response.y) / response.weights.sum()
        return super().null_fit(response, has_intercept)._replace(dispersion_mean=NEAR_POISSON_SHAPE * (1 + mean_count))

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return _draw_poisson(rng, rng.gamma(dispersion, means / dispersion))

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import betainc

        shape, means, counts = np.exp(parameters[-1]), self.mean(eta), np.maximum(y, 0) + 1
        arguments = (counts, shape, means / (shape + means)) if upper else (shape, counts, shape / (shape + means))
        return np.where(y < 0, float(upper), betainc(*arguments))


def average_of_exponentials(means: Array) -> Array:
    """The average of each row of exp(eta), where the upper tail of eta counts as no heavier than a normal's.

    Where few events inform a row, the plain average is set by its one or two largest draws. These come from where only
    the prior holds the coefficients, and so say nothing of the data.
    """
    averages = means.mean(axis=1)
    uneven = means.max(axis=1) > UNEVEN_DRAWS * averages
    if uneven.any():
        averages[uneven] = np.minimum(averages[uneven], _average_with_lognormal_tail(means[uneven]))
    return averages


def _draw_poisson(rng: np.random.Generator, means: Array) -> Any:
    if means.max() > LARGEST_SIMULATED_MEAN:
        raise ValueError(f"A posterior draw predicts a count of {means.max():.3g} at X. Use a tighter prior.")
    return rng.poisson(means)


def _draw_log_rates(eta: Array, response: Response, shapes: Array, rng: np.random.Generator) -> Array:
    """Given y, a negative binomial's latent lambda is Gamma(shape + y, rate shape + exp(eta))."""
    copies = response.weights.astype(np.intp)
    y = np.repeat(response.y, copies)
    log_rates = np.logaddexp(np.log(shapes)[:, None], np.repeat(eta, copies, axis=1))
    return draw_log_gammas(shapes[:, None] + y, rng) - log_rates


def _average_with_lognormal_tail(means: Array) -> Array:
    """The average of each row, with its upper TAIL replaced by that of a lognormal through its median and that cut."""
    from scipy.special import log_ndtr

    draws = np.minimum(means, LARGEST_MEAN)
    median, cut = np.maximum(quantiles(draws, [0.5, 1 - TAIL]), SMALLEST_MEAN)
    z = NormalDist().inv_cdf(1 - TAIL)
    sd = (np.log(cut) - np.log(median)) / z
    with np.errstate(over="ignore"):
        # This is the cut times E[exp(sd (Z - z)) - 1; Z > z], for a standard normal Z.
        excess = cut * (np.exp(sd * (sd / 2 - z) + log_ndtr(sd - z)) - TAIL)
        return np.minimum(draws, cut[:, None]).mean(axis=1) + excess
