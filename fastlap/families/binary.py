"""Successes out of trials, where each succeeds with probability F(eta) for a distribution function F."""

import functools
import math
from abc import abstractmethod
from statistics import NormalDist
from typing import Any

import numpy as np

from fastlap._core.regression import families as compiled
from fastlap._core.regression.information import ExpectedInformation
from fastlap._core.rows.cumulants import Softplus
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.repeats import column_sum, is_repeat, weighted_sum
from fastlap._util.types import Array
from fastlap.families.base import Family, GammaMixing, NullFit, Response
from fastlap.families.gammas import draw_log_gammas
from fastlap.families.links import OF_PROBABILITIES, LinkedFamily
from fastlap.families.normal_average import normal_average
from fastlap.priors.base import Hyper

LARGEST_SHARE = 1 - 1e-15  # of successes. With more than 1e15 trials the share could round to 1, whose link is infinite
ERFCX_DEGREE = 24  # of the probit's Chebyshev series, which a test holds to 1e-10 far into both tails
NORMAL_DF = 1e9  # past this, the t's continued fraction loses more to rounding than the normal differs by
# A t quantile grows like share^(-1 / df), so at a small df it would start the fit, and scale the prior, absurdly far
# out. The limit is a judgement: it is about the largest logit that the floats can tell from certainty.
LARGEST_ROBIT_LINK = 30


class BinaryFamily(Family):
    """What the families of binary outcomes share. A subclass gives F in compiled form, and its inverse."""

    takes_trials = True
    nonnegative = True
    discrete = True
    separable = True
    counting_columns = 2

    @abstractmethod
    def compile(self, response: Response | None = None) -> compiled.Family:
        """successes * log F(eta) + failures * log(1 - F(eta)). It needs nothing of the response but its columns."""

    @abstractmethod
    def quantile(self, probability: float) -> float:
        """The inverse of F."""

    @property
    def unit(self) -> float:
        """What in eta is like one unit of the logit: 1 / log 3 of the way from a probability of 1/2 to 3/4."""
        return self.quantile(0.75) / math.log(3)

    def check(self, y: Array, trials: Array) -> None:
        checks.refuse_non_counts(
            "y",
            y,
            "Code outcomes as 0 and 1. Numbers of successes, and proportions, need the attempts in each row as "
            "trials=, not as weights=. On Dask they must be numbers of successes.",
        )
        checks.refuse_entries(
            "y", y, y > trials, "above the number of trials", "Code outcomes as 0 and 1, or give trials."
        )

    def compile_information(self, response: Response) -> compiled.Family:
        return self.compile() if self.log_concave else ExpectedInformation(self.compile())

    def columns(self, response: Response) -> list[Array]:
        """The weighted successes and failures."""
        outcomes = [response.y, response.trials - response.y]
        return outcomes if is_repeat(response.weights, 1) else [response.weights * counts for counts in outcomes]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        """The log of the binomial coefficient."""
        if response.trials.max() <= 1:
            return 0
        from scipy.special import betaln

        return -betaln(response.y + 1, response.trials - response.y + 1) - np.log1p(response.trials)

    def single_outcomes(self, response: Response) -> list[tuple[Array, Array]]:
        n = len(response.y)
        return [(np.ones(n), response.y), (np.zeros(n), response.trials - response.y)]

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        if not has_intercept:
            return NullFit(0, self.unit)
        successes = weighted_sum(response.weights, response.y)
        trials = weighted_sum(response.weights, response.trials)
        share = min((successes + 0.5) / (trials + 1), LARGEST_SHARE)  # half of each outcome keeps its link finite
        mean_offset = weighted_sum(response.weights, response.offset) / column_sum(response.weights)
        return NullFit(self.quantile(share) - mean_offset, self.unit)

    def mean(self, eta: Array) -> Array:
        return simd.exp(self._log_probabilities(eta.reshape(1, -1), self.known_parameters[None])[0]).reshape(eta.shape)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return normal_average(self.mean, centres, sds)

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        if np.all(trials == 1):  # at a tenth of a binomial draw's cost
            return rng.random(np.broadcast(trials, means).shape) < means
        return rng.binomial(trials.astype(np.int64), means)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        """y is exceeded with over y successes, and is not with at least trials - y failures."""
        from scipy.special import betainc

        needed = y + 1 if upper else trials - y
        one_trial = np.repeat([[float(upper)], [float(not upper)]], len(y), axis=1)
        chances = np.exp(self.compile().values(np.array([eta]), one_trial, np.array([parameters]))[0])
        at_least = betainc(np.maximum(needed, 1), np.maximum(trials - needed + 1, 1), chances)
        return np.where(needed <= 0, 1.0, np.where(needed > trials, 0.0, at_least))

    def _log_probabilities(self, eta: Array, parameters: Array) -> Array:
        """log F at eta of shape (draws, rows), which is the log-likelihood of one success."""
        one_success = np.repeat([[1.0], [0.0]], eta.shape[1], axis=1)
        return self.compile().values(eta, one_success, parameters)


class Binomial(BinaryFamily, LinkedFamily):
    """Logistic regression: successes out of `trials`, each with probability expit(eta). Its name is "binomial".

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "log", "identity"}, default "logit"
        The function of the probability that eta is. Coefficients are log hazard ratios under "cloglog", log risk ratios
        under "log", and risk differences under "identity". The last two keep each fitted probability inside (0, 1).

    Examples
    --------
    One group has 250 successes in 1000 trials, and the other 500, so the odds ratio is 3.

    >>> fit = fl.glm([0, 1], [250, 500], family=fl.families.Binomial(), trials=1000, rng=0)
    >>> np.exp(fit.mean).round(1)
    array([0.3, 3. ])
    """

    name = "binomial"
    link = "logit"
    links = ("logit", "probit", "cloglog", "log", "identity")
    link_table = OF_PROBABILITIES
    concave_links = links
    log_concave = True
    canonical_link = True
    cumulant_function = Softplus

    def __init__(self, *, link: str = "logit") -> None:
        self._set_link(link)

    def compile(self, response: Response | None = None) -> compiled.Family:
        return compiled.Probit(_erfcx_series()) if self.link == "probit" else self.linked(compiled.Logit())

    def quantile(self, probability: float) -> float:
        return self.link_functions.of(probability)

    @property
    def unit(self) -> float:
        return self.link_functions.unit(0.5)

    def mean(self, eta: Array) -> Array:
        return self.link_functions.mean(eta)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return self.link_functions.normal_mean(centres, sds)


class Probit(BinaryFamily):
    """Successes out of `trials`, each with the normal probability Phi(eta). Its name is "probit".

    Examples
    --------
    Phi(-1) is 0.159 and Phi(1) is 0.841.

    >>> fit = fl.glm([0, 1], [159, 841], family=fl.families.Probit(), trials=1000, rng=0)
    >>> fit.mean.round(1)
    array([-1.,  2.])
    """

    name = "probit"
    link = "probit"
    log_concave = True

    def compile(self, response: Response | None = None) -> compiled.Family:
        return compiled.Probit(_erfcx_series())

    def quantile(self, probability: float) -> float:
        return NormalDist().inv_cdf(probability)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return OF_PROBABILITIES["probit"].normal_mean(centres, sds)


class Robit(BinaryFamily):
    """Successes out of `trials`, each with the probability that a Student t variable is below eta.

    The heavy tails make the fit robust to a few outcomes that contradict the rest, but allow several modes.

    Parameters
    ----------
    df : float or Hyper
        The degrees of freedom, which may be any positive number. About 7 is near the logit, and a large value is near
        the probit.

    Examples
    --------
    With one degree of freedom, the quartiles of t are -1 and 1.

    >>> fit = fl.glm([0, 1], [2500, 7500], family=fl.families.Robit(df=1), trials=10_000, rng=0)
    >>> fit.mean.round(1)
    array([-1.,  2.])
    """

    name = "robit"
    dispersion_name = "df"
    requires_dispersion = True
    dispersion_sets_scale = True
    mean_depends_on_dispersion = True
    merges_repeats = True
    nanoseconds_per_row = 15.0  # for a continued fraction

    def __init__(self, df: float | Hyper) -> None:
        if df is None:
            raise TypeError("df must be a positive number or a Hyper, not None. Try Robit(4).")
        self._set_dispersion(df)
        if self.hyper and self.hyper.high >= NORMAL_DF:
            raise ValueError(f"df={df} reaches past {NORMAL_DF:g}. Stop at 1000, which is all but probit.")

    @property
    def df(self) -> float | Hyper | None:
        """The degrees of freedom. In a loaded fit they are None if they were a Hyper, and are then in its draws."""
        return self.dispersion or self.hyper

    def compile(self, response: Response | None = None) -> compiled.Family:
        if self.dispersion and self.dispersion >= NORMAL_DF:
            return compiled.Probit(_erfcx_series(), parameter_count=1)
        return compiled.Robit()

    def quantile(self, probability: float) -> float:
        from scipy.special import stdtrit

        df = self.hyper.middle if self.hyper else self.dispersion
        return float(np.clip(stdtrit(df, probability), -LARGEST_ROBIT_LINK, LARGEST_ROBIT_LINK))

    def gamma_mixing(self) -> GammaMixing:
        """A t variable is a normal one whose precision is gamma with shape df / 2."""
        return GammaMixing(0.5, _draw_log_precisions)

    def mean_by_draw(self, eta: Array, dispersions: Array) -> Array:
        return np.exp(self._log_probabilities(np.ascontiguousarray(eta.T), np.log(dispersions)[:, None])).T


@functools.cache
def _erfcx_series() -> Array:
    """The Chebyshev coefficients of erfcx(z) (1 + 2 z) in t = (z - 4) / (z + 4), as the compiled probit takes them."""
    from scipy.special import erfcx

    def scaled(t: Any) -> Any:
        z = 4 * (1 + t) / (1 - t)
        return erfcx(z) * (1 + 2 * z)

    return np.polynomial.chebyshev.chebinterpolate(scaled, ERFCX_DEGREE)


def _draw_log_precisions(eta: Array, response: Response, shapes: Array, rng: np.random.Generator) -> Array:
    """A robit's latent precision for each trial. A failure at eta is a success at -eta."""
    outcomes = response.weights * np.array([response.y, response.trials - response.y])
    signed_eta = np.repeat(np.hstack([eta, -eta]), outcomes.astype(np.intp).ravel(), axis=1)
    shape_by_trial = np.repeat(shapes, signed_eta.shape[1])
    return _log_precisions_given_success(signed_eta.ravel(), shape_by_trial, rng).reshape(signed_eta.shape)


def _log_precisions_given_success(eta: Array, shapes: Array, rng: np.random.Generator) -> Array:
    """Draw log lambda from the density Gamma(lambda; a, a) Phi(eta sqrt(lambda)), by rejection.

    Where eta is negative, the proposal takes Phi's decay exp(-eta^2 lambda / 2) into its rate, which leaves erfcx.
    """
    from scipy.special import erfcx, ndtr

    result = np.empty(len(eta))
    pending = np.arange(len(eta))
    while len(pending):
        x, a = eta[pending], shapes[pending]
        logs = draw_log_gammas(a, rng) - np.log(a + np.minimum(x, 0) ** 2 / 2)
        scores = x * np.exp(logs / 2)
        result[pending] = logs
        acceptance = np.where(x > 0, ndtr(scores), erfcx(np.abs(scores) / math.sqrt(2)))
        pending = pending[rng.random(len(pending)) > acceptance]
    return result
