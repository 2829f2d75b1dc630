"""The forms in which a posterior is held, one for each way of finding it. All are on the user's scale."""

import functools
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._core.simd import simd
from fastlap._core.util.order import quantiles
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.engine.results.deferred import DeferredEvidence
from fastlap.engine.results.draws import Draws
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.named import pick
from fastlap.engine.results.skew import SavedSkewCorrection, SkewCorrection
from fastlap.engine.results.tails import tail_scores

# The draws that stand for a Gaussian answer. They give a 2.5% quantile to 0.04 sd, a fifth of what is promised.
GAUSSIAN_DRAWS = 4000
# The terms of a bounded coordinate's Hermite series. The variance of exp(s z) has most of its weight near the term s^2,
# so these are ample up to s = 5, far past where a Gaussian is a fair answer.
HERMITE_TERMS = 60
PROPAGATED = "expectation_propagation"  # the method, and the saved form of its answer
MIN_SAVED_DRAWS = 4  # one for each chain of an export; no fit has so few
WEIGHT_SUM_ROUNDING = 1e-9  # far above the rounding in a sum of weights, and far below any effect on an answer


class Answer(ABC):
    """A posterior distribution. `method` names the way in which it was found."""

    method: str

    @property
    @abstractmethod
    def mean(self) -> Array:
        """The mean of each coordinate."""

    @property
    @abstractmethod
    def cov(self) -> Array:
        """The covariance matrix."""

    @property
    def sd(self) -> Array:
        """The standard deviation of each coordinate."""
        return np.sqrt(np.diagonal(self.cov))

    @property
    @abstractmethod
    def log_evidence(self) -> float | None:
        """The log marginal likelihood, if this method gives one."""

    @property
    @abstractmethod
    def points(self) -> Array:
        """Equally weighted draws, for whatever has no closed form. They are the same ones every time."""

    @abstractmethod
    def interval(self, tail: float) -> Array:
        """The quantiles `tail` and 1 - `tail` of each coordinate, of shape (dim, 2)."""

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        """Draws that are picked from `points`, and are repeated only once those run out."""
        return pick(self.points, size, rng)

    def some(self, size: int, rng: np.random.Generator) -> Array:
        """About this many typical points, at the least cost."""
        return np.ascontiguousarray(self.points[:: 1 + len(self.points) // size])

    @abstractmethod
    def to_record(self) -> Fields:
        """The fields of a saved file. A Laplace fit that the answer rests on is saved apart."""


class Gaussian(Answer):
    """The Laplace approximation, mapped through the model's bounds. `seed` fixes its `points`."""

    def __init__(self, laplace: Laplace, seed: int, method: str = "laplace") -> None:
        self.laplace = laplace
        self.method = method
        self._seed = seed
        self._bounds = laplace.coordinates.bounds

    @cached_property
    def mean(self) -> Array:
        if not len(self._bounds.bounded):
            return self._unconstrained_mean
        mean = self._unconstrained_mean.copy()
        mean[self._bounds.bounded] = self._hermite_series[0]
        return mean

    @cached_property
    def sd(self) -> Array:
        if not len(self._bounds.bounded):
            return self.laplace.sd
        sd = self.laplace.sd.copy()
        sd[self._bounds.bounded] = np.linalg.norm(self._hermite_series[1:], axis=0)
        return sd

    @cached_property
    def cov(self) -> Array:
        """By Mehler's formula, if z_i and z_j have correlation r, the covariance is sum_k a_ik a_jk r^k over k >= 1."""
        bounded, sd = self._bounds.bounded, self.laplace.sd
        if not len(bounded):
            return self.laplace.cov
        correlations = self.laplace.cov / np.outer(sd, sd)
        slopes = sd.copy()  # a coordinate without bounds has only this first term
        slopes[bounded] = self._hermite_series[1]
        cov, block, among_bounded = correlations * np.outer(slopes, slopes), np.ix_(bounded, bounded), 0.0
        for coefficients in self._hermite_series[:0:-1]:  # Horner's rule
            among_bounded = (among_bounded + np.outer(coefficients, coefficients)) * correlations[block]
        cov[block] = among_bounded
        return cov

    @property
    def log_evidence(self) -> float | None:
        return self.laplace.log_evidence

    @cached_property
    def points(self) -> Array:
        return self.sample(GAUSSIAN_DRAWS, np.random.default_rng(self._seed))

    def interval(self, tail: float) -> Array:
        return self._bounds.constrain(self._at_scores(tail_scores(tail))).T

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._bounds.constrain(self.laplace.sample(size, rng))

    def some(self, size: int, rng: np.random.Generator) -> Array:
        """These are the Gaussian's own draws even under a skew correction, which would cost a pass over the data."""
        return Gaussian.sample(self, size, rng)

    def linear(self, rows: Array, tail: float | None) -> tuple[Array, Array, Array | None]:
        """The means, sds and quantiles of rows @ (the first coordinates), which must have no bounds.

        The quantiles are `tail` from each end and have shape (2, rows). They are None if `tail` is.
        """
        contrasts = np.zeros((len(rows), len(self.mean)))
        contrasts[:, : rows.shape[1]] = rows
        loadings = self.laplace.loadings(contrasts)
        means = rows @ self.mean[: rows.shape[1]]
        sds = np.linalg.norm(loadings, axis=1)
        if tail is None:
            return means, sds, None
        directions = loadings / np.where(sds > 0, sds, 1)[:, None]
        return means, sds, means + sds * self._at_scores_along(tail_scores(tail), directions)

    def to_record(self) -> Fields:
        return {"form": "gaussian", "method": self.method, "seed": str(self._seed)}

    def _at_scores_along(self, scores: Array, directions: Array) -> Array:
        return scores[:, None]

    @property
    def _unconstrained_mean(self) -> Array:
        return self.laplace.mode

    def _at_scores(self, scores: Array) -> Array:
        """The unconstrained coordinates' quantiles at these normal scores, of shape (scores, dim)."""
        return self.laplace.mode + np.outer(scores, self.laplace.sd)

    @cached_property
    def _hermite_series(self) -> Array:
        """Bounded coordinate i is sum_k a_ik h_k(z_i), in orthonormal Hermite polynomials. Row k has the a_ik."""
        scores, projection = _hermite_projection()
        values = self._bounds.constrain(self._at_scores(scores))[:, self._bounds.bounded]
        # A middle value is taken out first, so that a coordinate far from zero loses no precision in its spread.
        middle = values[HERMITE_TERMS // 2]
        series = projection @ (values - middle)
        series[0] += middle
        return series


@functools.cache
def _hermite_projection() -> tuple[Array, Array]:
    """Normal scores, and the matrix that takes a function's values there to the terms of its Hermite series."""
    scores, weights = hermite_e.hermegauss(HERMITE_TERMS)
    polynomials = hermite_e.hermevander(scores, HERMITE_TERMS - 1) * np.sqrt(weights)[:, None]
    polynomials /= np.linalg.norm(polynomials, axis=0)
    return scores, (polynomials * polynomials[:, :1]).T


class Skewed(Gaussian):
    """A Gaussian's covariance, with a correction's mean and skewness. It is Laplace's, or that of another `method`."""

    def __init__(self, correction: SkewCorrection, seed: int, method: str = "skew_laplace") -> None:
        super().__init__(correction.laplace, seed, method)
        self._correction = correction

    @property
    def log_evidence(self) -> float | None:
        return self._correction.log_evidence

    @cached_property
    def points(self) -> Array:
        dim = len(self.mean)
        noise = simd.normals(np.random.default_rng(self._seed), GAUSSIAN_DRAWS // 2 * dim)
        return self._bounds.constrain(self._correction.transform_mirrored(noise.reshape(-1, dim)))

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._bounds.constrain(self._correction.transform(rng.standard_normal((size, len(self.mean)))))

    def to_record(self) -> Fields:
        fields = {"seed": str(self._seed), **self._correction._to_record()}
        if self.method == PROPAGATED:
            return {"form": PROPAGATED, "gaussian": self.laplace._gaussian_fields(), **fields}
        return {"form": "skewed_gaussian", **fields}

    @property
    def _unconstrained_mean(self) -> Array:
        return self._correction.mean

    def _at_scores(self, scores: Array) -> Array:
        return self._correction.at_scores(scores)

    def _at_scores_along(self, scores: Array, directions: Array) -> Array:
        return self._correction.at_scores_along(scores, directions)


class Weighted(Answer):
    """Importance `draws`, whose `weights` sum to one.

    `by_products` has any number that the target gave with each draw. Only the model knows what they mean, so they are
    not among this answer's saved fields: a result that needs them saves them under their own name.

    Equally weighted draws come from systematic resampling, which takes the draws that lie at even steps of the
    cumulative weight. The first lies this `phase` of a step in.
    """

    def __init__(
        self,
        draws: Array,
        weights: Array,
        phase: float,
        log_evidence: DeferredEvidence | float | None,
        by_products: Array | None,
        method: str = "importance",
    ) -> None:
        self.method = method
        self.draws = draws
        self.weights = weights
        self.by_products = by_products
        self._phase = phase
        self._evidence = log_evidence if isinstance(log_evidence, DeferredEvidence) else DeferredEvidence(log_evidence)

    def with_draws(self, draws: Array) -> "Weighted":
        """Those of a function of the coordinates."""
        return Weighted(draws, self.weights, self._phase, self._evidence, None, self.method)

    @cached_property
    def mean(self) -> Array:
        # Averaging the deviations from one draw loses no precision if the posterior is narrow and far from zero.
        heaviest = self.draws[self.weights.argmax()]
        return heaviest + self.weights @ (self.draws - heaviest)

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(self.weights @ np.square(self.draws - self.mean))

    @cached_property
    def cov(self) -> Array:
        deviations = (self.draws - self.mean) * np.sqrt(self.weights)[:, None]
        return deviations.T @ deviations

    @property
    def log_evidence(self) -> float | None:
        return self._evidence.value()

    @cached_property
    def points(self) -> Array:
        return self._resampled(len(self.weights))

    def some(self, size: int, rng: np.random.Generator) -> Array:
        return self._resampled(size)

    def interval(self, tail: float) -> Array:
        return quantiles(np.ascontiguousarray(self.draws.T), [tail, 1 - tail], self.weights).T

    def to_record(self) -> Fields:
        return {
            "form": "weighted_draws",
            "method": self.method,
            "draws": self.draws,
            "weights": self.weights,
            "resampling_phase": self._phase,
            **self._evidence.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record, dim: int) -> Self:
        draws = record.array("draws", (None, dim), order="K")
        weights = record.array("weights", (len(draws),))
        record.require(len(draws) >= MIN_SAVED_DRAWS, "draws", f"must have at least {MIN_SAVED_DRAWS} rows")
        record.require(np.all(weights >= 0), "weights", "must not be negative")
        record.require(abs(weights.sum() - 1) <= WEIGHT_SUM_ROUNDING, "weights", "must sum to one")
        phase = record.number("resampling_phase", 0, 1)
        methods = ["importance", "laplace", "checked_laplace", NestedDraws.method]
        method = record.choice("method", methods) if "method" in record else "importance"
        return cls(draws, weights, phase, DeferredEvidence.from_record(record), None, method)

    def _resampled(self, size: int) -> Array:
        picks = np.searchsorted(self.weights.cumsum(), (np.arange(size) + self._phase) / size)
        # The last step can lie past the last cumulative weight, which is one only to rounding.
        return np.ascontiguousarray(self.draws[np.minimum(picks, len(self.draws) - 1)])


class NestedDraws(Weighted):
    """Draws from nested Laplace. They are in random order, so any phase serves."""

    method = "nested_laplace"

    def __init__(self, draws: Array, weights: Array, evidence: DeferredEvidence) -> None:
        super().__init__(draws, weights, 0.5, evidence, None, NestedDraws.method)

    def to_record(self) -> Fields:
        return super().to_record() | {"form": self.method}


class Sampled(Answer):
    """The `draws` of Markov chains."""

    method = "mcmc"

    def __init__(self, draws: Draws, evidence: DeferredEvidence | None = None) -> None:
        self.draws = draws
        self._evidence = evidence or DeferredEvidence()

    def with_draws(self, draws: Draws) -> "Sampled":
        """Those of a function of the coordinates."""
        return Sampled(draws, self._evidence)

    @property
    def mean(self) -> Array:
        return self.draws.mean

    @cached_property
    def cov(self) -> Array:
        return np.atleast_2d(np.cov(self.points.T))

    @property
    def sd(self) -> Array:
        return self.draws.sd

    @property
    def log_evidence(self) -> float | None:
        return self._evidence.value()

    @property
    def points(self) -> Array:
        return self.draws.pooled

    def interval(self, tail: float) -> Array:
        return self.draws._interval(tail)

    def to_record(self) -> Fields:
        return {"form": "chains", **self.draws._to_record(), **self._evidence.to_record()}


def read_answer(record: Record, names: list[str], laplace: Laplace | None) -> Answer:
    """The inverse of `to_record`, for the forms that `fit` gives."""
    forms = ["gaussian", "skewed_gaussian", PROPAGATED, NestedDraws.method, "weighted_draws", "chains"]
    form = record.choice("form", forms)
    if form == "chains":
        return Sampled(Draws._from_record(record, names), DeferredEvidence.from_record(record))
    if form == "weighted_draws":
        return Weighted.from_record(record, len(names))
    if form == NestedDraws.method:
        weighted = Weighted.from_record(record, len(names))
        return NestedDraws(weighted.draws, weighted.weights, DeferredEvidence.from_record(record))
    if laplace is None:
        raise record.invalid("form", f"is {form}, which needs the field laplace")
    if form == "gaussian":
        return Gaussian(laplace, record.seed("seed"), record.choice("method", ["laplace", "checked_laplace", "exact"]))
    if form == PROPAGATED:
        gaussian = Laplace._from_gaussian_fields(record.record("gaussian"), laplace.coordinates)
        return Skewed(SavedSkewCorrection(gaussian, record), record.seed("seed"), PROPAGATED)
    return Skewed(SavedSkewCorrection(laplace, record), record.seed("seed"))
