"""Positive amounts whose sd is proportional to their mean."""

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
from fastlap.families.links import OF_POSITIVES, LinkedFamily
from fastlap.priors.base import Hyper

# Below this, log(mean y) - mean(log y) has lost half its digits, and half the variance of log y is as near.
SMALL_GAP = 1e-9


class Gamma(LinkedFamily):
    """A positive response with mean mu = exp(eta) and variance mu^2 / shape. Its name is "gamma".

    Parameters
    ----------
    shape : float or Hyper, optional
        One over R's dispersion. A shape of 1 is the exponential distribution. By default it is inferred, under an
        exponential prior whose mean is the data's own estimate.
    link : {"log", "identity", "inverse"}, default "log"
        The function of mu that eta is. R's default is "inverse".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> fit = fl.glm(x, np.exp(2 + x) * rng.gamma(3, 1 / 3, size=5000), family=fl.families.Gamma(), rng=0)
    >>> fit.names, fit.mean.round()
    (['Intercept', 'x[0]', 'shape'], array([2., 1., 3.]))
    """

    name = "gamma"
    dispersion_name = "shape"
    link = "log"
    links = ("log", "identity", "inverse")
    link_table = OF_POSITIVES
    concave_links = canonical_links = ("inverse",)
    nonnegative = True
    placeholder = 0.5
    log_concave = True
    dispersion_is_precision = True

    def __init__(self, shape: float | Hyper | None = None, *, link: str = "log") -> None:
        self._set_dispersion(shape)
        self._set_link(link)

    def check(self, y: Array, trials: Array) -> None:
        remedy = "A gamma response is positive. Model the zeros apart, as a binary outcome, and fit the rest."
        checks.refuse_entries("y", y, y <= 0, "zero or negative", remedy)

    def compile(self, response: Response) -> CompiledFamily:
        return self.linked(compiled.Gamma())

    def compile_information(self, response: Response) -> CompiledFamily:
        return self.linked(compiled.Gamma(), information=not self.log_concave)

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, simd.log(response.y)]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return -simd.log(response.y)

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        mean_log, gap = self._log_means(response)
        if gap == 0 and self.infers_dispersion:
            raise ValueError("y is constant, so the shape cannot be inferred. Give it: Gamma(shape=...).")
        # The estimate solves log(a) - digamma(a) = gap. That is 1 / (2 a) at a large shape, and 1 / a at a small one.
        shape = self.dispersion or ((1 + 2 * gap) / (2 * gap * (1 + gap)) if gap else 1.0)
        if self.link == "log":
            level, unit = (mean_log + gap, 1.0) if has_intercept else (0.0, max(1, abs(mean_log + gap)))
        else:
            level, unit, *_ = self.null_fit_at(math.exp(mean_log + gap), response, has_intercept)
        # A row's information is the shape, so at a small one a vague observation must be vaguer.
        return NullFit(level, unit * max(1, shape**-0.5), dispersion=shape, dispersion_mean=shape)

    def summarise(self, response: Response) -> Response:
        """Two rows with the same mean, mean log and total weight."""
        mean_log, gap = self._log_means(response)
        reach = gap + math.log1p(math.sqrt(-math.expm1(-2 * gap)))  # whose cosh is exp(gap)
        total = column_sum(response.weights)
        if self.link == "log":
            logs, offset = np.zeros(2), -mean_log - np.array([-reach, reach])
        else:
            logs = mean_log + np.array([-reach, reach])
            offset = np.full(2, weighted_sum(response.weights, response.offset) / total)
        return Response(np.exp(logs), np.ones(2), np.full(2, total / 2), offset)

    def _log_means(self, response: Response) -> tuple[float, float]:
        """The mean of log y, and by how much the log of its mean is larger. A log link's offset is taken out first."""
        logs = simd.log(response.y)
        if self.link == "log":
            logs -= response.offset
        peak, total = float(logs.max()), column_sum(response.weights)
        logs -= peak
        mean_log = weighted_sum(response.weights, logs) / total
        gap = math.log(weighted_sum(response.weights, simd.exp(logs)) / total) - mean_log
        if gap < SMALL_GAP:
            gap = weighted_sum(response.weights, (logs - mean_log) ** 2) / total / 2
        return peak + mean_log, gap

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return rng.gamma(dispersion, means / dispersion)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import gammainc, gammaincc

        shape = np.exp(parameters[0])
        return (gammaincc if upper else gammainc)(shape, shape * y / self.mean(eta))
