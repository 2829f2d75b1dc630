"""The response distributions of a generalised linear model. Each pairs with a class in _core/families.pyx."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from fastlap._core.regression import families as compiled
from fastlap._core.simd import simd
from fastlap._core.util.order import quantiles
from fastlap._util import checks
from fastlap._util.repeats import column_sum, is_repeat, weighted_sum
from fastlap._util.tally import tally
from fastlap._util.types import Array
from fastlap.priors.base import Hyper
from fastlap.priors.parameters import positive

__all__ = ["Binomial", "Family", "Gaussian", "NegativeBinomial", "Poisson", "Probit", "Robit"]

NORMAL_DF = 1e9  # past this, the t's continued fraction loses more to rounding than the normal differs by
# Unless some draw is this many times the average of thousands, their tail is too light to need care.
UNEVEN_DRAWS = 20


class Response(NamedTuple):
    y: Array
    trials: Array
    weights: Array
    offset: Array


class Guess(NamedTuple):
    """What the response alone suggests. It scales the default priors, and starts the search for the mode."""

    level: float  # of the linear predictor, less the offset
    unit: float  # a large effect on the linear predictor
    dispersion: float = 1.0
    dispersion_mean: float = 1.0  # of its exponential prior


class Family(ABC):
    takes_trials = False
    log_concave = False  # in eta. A family that claims it is spared the search for other modes
    cost = 2.0  # nanoseconds a row, roughly
    dispersion_name: str | None = None
    dispersion: float | None = None  # inferred if it has a name, and neither a value nor a Hyper
    hyper: Hyper | None = None
    dispersion_sets_scale = False  # of the linear predictor
    dispersion_levels_off = False  # the likelihood tends to a constant as the dispersion grows

    def at(self, dispersion: float) -> Self:
        """With this value in place of its Hyper."""
        family = copy.copy(self)
        family.dispersion, family.hyper = dispersion, None
        return family

    def _set_dispersion(self, value: float | Hyper) -> None:
        checked = positive(str(self.dispersion_name), value)
        self.dispersion, self.hyper = (None, checked) if isinstance(checked, Hyper) else (checked, None)

    def check(self, y: Array, trials: Array) -> None:  # noqa: B027
        """Refuse responses that cannot occur."""

    @abstractmethod
    def compile(self, response: Response) -> compiled.Family: ...

    @abstractmethod
    def columns(self, response: Response) -> list[Array]:
        """The data that the compiled family reads. The first is the weight, or with trials the first two add up to
        the weight times the trials.
        """

    @abstractmethod
    def log_constants(self, response: Response, dispersion: Any) -> Any:
        """What the compiled value leaves out of each row's log-likelihood, before weighting."""

    @abstractmethod
    def guess(self, response: Response, centred: bool) -> Guess:
        """`centred` says that the model has an intercept."""

    def sample_size(self, response: Response) -> float:
        """How many observations the coefficients have to share."""
        return weighted_sum(response.weights, response.trials)

    def rough_dispersion(self, guess: Guess) -> float:
        """A value at which to fit the coefficients while the default prior is placed."""
        return self.dispersion if self.dispersion and self.dispersion_sets_scale else 1.0

    def summarise(self, response: Response) -> Response:
        """A row or two from which `guess` learns as much, even when they are joined to those of other data."""
        total = response.weights.sum()
        y, trials, _, offset = (np.average(values, weights=response.weights, keepdims=True) for values in response)
        return Response(y, trials, np.array([total]), offset)

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """E[y] for one trial. It rises with eta."""

    def mean_by_draw(self, eta: Array, dispersions: Array) -> Array:
        """The same for eta of shape (rows, draws), where each draw has its own dispersion."""
        return self.mean(eta)

    def average_of_draws(self, means: Array) -> Array:
        """The posterior mean of E[y], from its draws of shape (rows, draws)."""
        return means.mean(axis=1)

    @abstractmethod
    def normal_mean(self, centres: Array, sds: Array) -> Array:
        """The average of `mean` over a normal eta."""

    @abstractmethod
    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any: ...

    def __repr__(self) -> str:
        value = self.dispersion or self.hyper
        given = f"{self.dispersion_name}={value:g}" if value else ""
        return f"{type(self).__name__}({given})"


class Gaussian(Family):
    """y ~ N(eta, sigma^2). `sigma` is inferred unless it is given."""

    log_concave, dispersion_name = True, "sigma"

    def __init__(self, sigma: float | Hyper | None = None) -> None:
        if sigma is not None:
            self._set_dispersion(sigma)

    def compile(self, response: Response) -> compiled.Family:
        return compiled.Gaussian()

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.y]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return -math.log(2 * math.pi) / 2

    def guess(self, response: Response, centred: bool) -> Guess:
        y = response.y - response.offset
        if y.min() == y.max() and not self.dispersion and (centred or y[0] == 0):
            raise ValueError(f"y is constant at {y[0]:g}, so sigma cannot be inferred. Give it: Gaussian(sigma=...).")
        level = float(np.average(y, weights=response.weights)) if centred else 0.0
        spread = max(math.sqrt(np.average((y - level) ** 2, weights=response.weights)), self.dispersion or 0)
        if spread < 1 / checks.LARGEST:
            raise ValueError(f"y has a spread below {1 / checks.LARGEST:g}, too small to work with. Change its units.")
        return Guess(level, spread, spread, spread)

    def rough_dispersion(self, guess: Guess) -> float:
        """Leverages do not depend on sigma. At this one the prior moves no fitted value by more than 2%."""
        return guess.unit / 3

    def summarise(self, response: Response) -> Response:
        y = response.y - response.offset
        level = y[0] + np.average(y - y[0], weights=response.weights)
        spread = math.sqrt(np.average((y - level) ** 2, weights=response.weights))
        return Response(
            np.array([level - spread, level + spread]), np.ones(2), np.full(2, response.weights.sum() / 2), np.zeros(2)
        )

    def mean(self, eta: Array) -> Array:
        return eta

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return centres

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return rng.normal(means, dispersion)


class Poisson(Family):
    """Counts with mean exp(eta)."""

    log_concave = True

    def check(self, y: Array, trials: Array) -> None:
        checks.refuse_non_counts("y", y, "For a rate, pass the counts, with the log of the exposure as offset.")

    def compile(self, response: Response) -> compiled.Family:
        return compiled.Poisson()

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.y, simd.log(np.maximum(response.y, 1))]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        from scipy.special import gammaln, xlogy

        return xlogy(response.y, response.y) - response.y - gammaln(response.y + 1)

    def guess(self, response: Response, centred: bool) -> Guess:
        events, peak = weighted_sum(response.weights, response.y), float(response.offset.max())
        level = math.log((events + 0.5) / weighted_sum(response.weights, np.exp(response.offset - peak))) - peak
        # A shape far above the mean is all but Poisson; the prior reaches there, and still has every moment.
        shape_mean = 10 * (1 + events / response.weights.sum())
        return Guess(level, 1, 1, shape_mean) if centred else Guess(0, max(1, abs(level)), 1, shape_mean)

    def sample_size(self, response: Response) -> float:
        """Each event counts, so that a table of large counts determines as many coefficients as it has cells."""
        return max(super().sample_size(response), weighted_sum(response.weights, response.y))

    def summarise(self, response: Response) -> Response:
        peak = response.offset.max()
        exposure = np.average(np.exp(response.offset - peak), weights=response.weights, keepdims=True)
        return super().summarise(response)._replace(offset=peak + np.log(exposure))

    def mean(self, eta: Array) -> Array:
        return simd.exp(eta)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return self.mean(centres + sds**2 / 2)

    def average_of_draws(self, means: Array) -> Array:
        """Past its 97.5% point, the tail of eta counts as no heavier than a normal's.

        Where few events inform a row, the plain average of exp(eta) is set by its one or two largest draws. These come
        from where only the prior holds the coefficients, and so say nothing of the data.
        """
        averages = means.mean(axis=1)
        if (uneven := means.max(axis=1) > UNEVEN_DRAWS * averages).any():
            from scipy.special import log_ndtr

            draws, z = np.minimum(means[uneven], 1e308), NormalDist().inv_cdf(0.975)
            median, cut = np.maximum(quantiles(draws, [0.5, 0.975]), 1e-300)
            sd = (np.log(cut) - np.log(median)) / z
            # E[exp(sd (Z - z)) - 1; Z > z], for a standard normal Z
            with np.errstate(over="ignore"):
                excess = cut * (np.exp(sd * (sd / 2 - z) + log_ndtr(sd - z)) - 0.025)
                averages[uneven] = np.minimum(averages[uneven], np.minimum(draws, cut[:, None]).mean(axis=1) + excess)
        return averages

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        if means.max() > 1e18:
            raise ValueError(f"A posterior draw predicts a count of {means.max():.3g} at X. Use a tighter prior.")
        return rng.poisson(means)


class NegativeBinomial(Poisson):
    """Counts with mean mu = exp(eta) and variance mu + mu^2 / shape. `shape` is inferred unless it is given."""

    dispersion_name, dispersion_levels_off = "shape", True

    def __init__(self, shape: float | Hyper | None = None) -> None:
        if shape is not None:
            self._set_dispersion(shape)

    def compile(self, response: Response) -> compiled.Family:
        return compiled.NegativeBinomial(*tally(response.y, response.weights))

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.weights * response.y]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        if dispersion is None:  # the compiled family then has these terms itself
            return 0
        from scipy.special import betaln

        return -betaln(dispersion, response.y + 1) - np.log(dispersion + response.y)

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return super().simulate(rng, rng.gamma(dispersion, means / dispersion), trials, dispersion)


class Binomial(Family):
    """Successes out of `trials`, each with probability expit(eta)."""

    takes_trials = log_concave = True

    def check(self, y: Array, trials: Array) -> None:
        checks.refuse_non_counts("y", y, "Code outcomes as 0 and 1, or pass numbers of successes with trials.")
        checks.refuse_entries(
            "y", y, y > trials, "above the number of trials", "Code outcomes as 0 and 1, or give trials."
        )

    def compile(self, response: Response | None = None) -> compiled.Family:
        return compiled.Logit()

    def columns(self, response: Response) -> list[Array]:
        outcomes = [response.y, response.trials - response.y]
        return outcomes if is_repeat(response.weights, 1) else [response.weights * counts for counts in outcomes]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        if response.trials.max() <= 1:
            return 0
        from scipy.special import betaln

        return -betaln(response.y + 1, response.trials - response.y + 1) - np.log1p(response.trials)

    def guess(self, response: Response, centred: bool) -> Guess:
        successes, trials, offset = (
            weighted_sum(response.weights, v) for v in (response.y, response.trials, response.offset)
        )
        share = min((successes + 0.5) / (trials + 1), 1 - 1e-15)
        level = self._link(share) - (offset and offset / column_sum(response.weights))
        # The unit does to a probability of one half what a unit of the logit does.
        return Guess(level if centred else 0, self._link(0.75) / math.log(3))

    def mean(self, eta: Array) -> Array:
        one_success = np.repeat([[1.0], [0.0]], eta.size, axis=1)
        log_means = self.compile().values(eta.reshape(1, -1), one_success, np.log([self.dispersion or 1.0]))
        return simd.exp(log_means[0]).reshape(eta.shape)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        """By the trapezoid rule, in steps that are short beside both the normal's width and the link's."""
        scores = np.linspace(-8, 8, 1 + 2 * int(np.clip(20 * sds.max(), 10, 1000)))
        weights = np.exp(-(scores**2) / 2)
        return self.mean(centres[:, None] + np.outer(sds, scores)) @ (weights / weights.sum())

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return rng.binomial(trials.astype(np.int64), means)

    def _link(self, share: float) -> float:
        return math.log(share / (1 - share))


class Probit(Binomial):
    """Successes out of `trials`, each with probability Phi(eta)."""

    def compile(self, response: Response | None = None) -> compiled.Family:
        return compiled.Probit(_erfcx_series())

    def _link(self, share: float) -> float:
        return NormalDist().inv_cdf(share)


class Robit(Binomial):
    """Successes out of `trials`, each with the probability that a t variable with `df` degrees is below eta."""

    log_concave, cost, dispersion_name = False, 15.0, "df"
    dispersion_sets_scale = True

    def __init__(self, df: float | Hyper) -> None:
        self._set_dispersion(df)
        if self.hyper and self.hyper.high >= NORMAL_DF:
            raise ValueError(f"df={df} reaches past {NORMAL_DF:g}. Stop at 1000, which is all but probit.")

    @property
    def df(self) -> float | Hyper | None:
        return self.dispersion or self.hyper

    def compile(self, response: Response | None = None) -> compiled.Family:
        return compiled.Robit() if (self.dispersion or 0) < NORMAL_DF else Probit().compile()

    def mean_by_draw(self, eta: Array, dispersions: Array) -> Array:
        one_success = np.repeat([[1.0], [0.0]], len(eta), axis=1)
        return np.exp(self.compile().values(np.ascontiguousarray(eta.T), one_success, np.log(dispersions))).T

    def _link(self, share: float) -> float:
        from scipy.special import stdtrit

        return float(np.clip(stdtrit(self.hyper.middle if self.hyper else self.dispersion, share), -30, 30))


BY_NAME: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "probit": Probit,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}


def as_family(family: Family | str) -> Family:
    return family if isinstance(family, Family) else BY_NAME[checks.choice("family", family, BY_NAME)]()


@functools.cache
def _erfcx_series() -> Array:
    from scipy.special import erfcx

    def scaled(t: Any) -> Any:
        z = 4 * (1 + t) / (1 - t)
        return erfcx(z) * (1 + 2 * z)

    return np.polynomial.chebyshev.chebinterpolate(scaled, 24)
