"""Counts with more zeros than their law would give."""

import math
from typing import Any, Self

import numpy as np

from fastlap._core.regression import zero_inflated as compiled
from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.record import Record
from fastlap._util.repeats import column_sum, weighted_sum
from fastlap._util.types import Array
from fastlap.families.base import Family, NullFit, Response, known_or_none
from fastlap.families.counts import CountFamily, NegativeBinomial, Poisson
from fastlap.families.parameter import Parameter, ParameterPrior
from fastlap.priors.base import Hyper

NAME = "zero_probability"
UNIFORM = ParameterPrior(a=1, c=2, note=f"Prior on {NAME}: uniform")


class ZeroInflated(CountFamily):
    """What the families share in which a count of the `plain` family is replaced by zero with one probability."""

    plain: Family
    has_extra_zeros = True
    mean_depends_on_others = True
    nanoseconds_per_row = 6.0

    def _set_probability(self, zero_probability: float | None) -> None:
        if isinstance(zero_probability, Hyper):
            raise TypeError(f"{NAME} must be a number, not {zero_probability}. Leave it out to have it inferred.")
        self.zero_probability = None if zero_probability is None else checks.between(NAME, zero_probability, 0, 1)

    @property
    def other_parameters(self) -> list[Parameter]:
        return [Parameter(NAME, self.zero_probability, 0, 1, UNIFORM)]

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.weights * (response.y == 0), response.y]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        """The plain family's, which for a zero are zero."""
        return self.plain.log_constants(response, dispersion)

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        """The plain family's, of the counts scaled up for those that the extra zeros have replaced."""
        probability = self.zero_probability or _rough_probability(response)
        plain = self.plain.null_fit(response._replace(y=response.y / (1 - probability)), has_intercept)
        return plain._replace(others=(math.log(probability) - math.log1p(-probability),))

    def summarise(self, response: Response) -> Response:
        """One row for any zeros, and one for any other counts."""
        groups = np.flatnonzero(response.y == 0), np.flatnonzero(response.y)
        summaries = [self.plain.summarise(response.at(rows)) for rows in groups if len(rows)]
        return Response(*map(np.concatenate, zip(*summaries, strict=True)))

    def mean(self, eta: Array) -> Array:
        return (1 - self.other_values[0]) * simd.exp(eta)

    def mean_shifts(self, parameters: Array) -> Array:
        """log(1 - zero_probability)"""
        return -np.logaddexp(0, parameters[:, :1])

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        kept = 1 - self.other_values[0]
        return self.plain.simulate(rng, means / kept, trials, dispersion) * (rng.random(means.shape) < kept)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import expit

        extra = (y < 0) if upper else (y >= 0)
        plain = self.plain.cdf(y, eta, trials, parameters[1:], upper)
        return expit(parameters[0]) * extra + expit(-parameters[0]) * plain


class ZeroInflatedPoisson(ZeroInflated):
    """A zero with one probability, and otherwise a Poisson count of mean exp(eta).

    Its name is "zero_inflated_poisson". E[y] is (1 - zero_probability) exp(eta).

    Parameters
    ----------
    zero_probability : float, optional
        That of an extra zero. By default it is inferred, under a uniform prior.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> y = rng.poisson(np.exp(1 + x / 2)) * (rng.random(5000) > 0.3)
    >>> fit = fl.glm(x, y, family=fl.families.ZeroInflatedPoisson(), rng=0)
    >>> fit.names, fit.mean.round(1)
    (['Intercept', 'x[0]', 'zero_probability'], array([1. , 0.5, 0.3]))
    """

    name = "zero_inflated_poisson"
    plain = Poisson()

    def __init__(self, zero_probability: float | None = None) -> None:
        self._set_probability(zero_probability)

    def compile(self, response: Response) -> CompiledFamily:
        return compiled.ZeroInflatedPoisson()

    def compile_information(self, response: Response) -> CompiledFamily:
        return compiled.ZeroInflatedPoisson(reweighted=True)

    def columns(self, response: Response) -> list[Array]:
        return [*super().columns(response), simd.log(np.maximum(response.y, 1))]

    @classmethod
    def from_parameters(cls, parameters: Record) -> Self:
        return cls(known_or_none(parameters, NAME, below=1))


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """A zero with one probability, and otherwise a `NegativeBinomial` count of mean exp(eta).

    Its name is "zero_inflated_negative_binomial". E[y] is (1 - zero_probability) exp(eta).

    Parameters
    ----------
    shape : float or Hyper, optional
        As for `NegativeBinomial`.
    zero_probability : float, optional
        That of an extra zero. By default it is inferred, under a uniform prior.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> y = rng.poisson(np.exp(2 + x) * rng.gamma(3, 1 / 3, size=5000)) * (rng.random(5000) > 0.3)
    >>> fit = fl.glm(x, y, family=fl.families.ZeroInflatedNegativeBinomial(), rng=0)
    >>> fit.names[2:], fit.mean[:3].round(1)
    (['zero_probability', 'shape'], array([2. , 1. , 0.3]))
    """

    name = "zero_inflated_negative_binomial"
    dispersion_name = "shape"
    dispersion_levels_off = True
    plain = NegativeBinomial()

    def __init__(self, shape: float | Hyper | None = None, zero_probability: float | None = None) -> None:
        self._set_dispersion(shape)
        self._set_probability(zero_probability)

    def compile(self, response: Response) -> CompiledFamily:
        return compiled.ZeroInflatedNegativeBinomial(self.plain.compile(response))

    def compile_information(self, response: Response) -> CompiledFamily:
        no_terms = CompiledFamily()  # as those in the shape alone play no part in it
        return compiled.ZeroInflatedNegativeBinomial(no_terms, reweighted=True)

    @classmethod
    def from_parameters(cls, parameters: Record) -> Self:
        return cls(known_or_none(parameters, "shape"), known_or_none(parameters, NAME, below=1))


def _rough_probability(response: Response) -> float:
    """That of an extra zero if the counts are Poisson, but at least half the share of zeros, with a row of them added.

    A Poisson's mean is within 7% of m - 1 / m, where m is the mean of its counts above zero.
    """
    weights, total = response.weights, column_sum(response.weights)
    positives, events = weighted_sum(weights, np.sign(response.y)), weighted_sum(weights, response.y)
    least = (total - positives + 1) / (total + 1) / 2
    if events <= positives:
        return least
    return max(least, 1 - events / (total + 1) / (events / positives - positives / events))
