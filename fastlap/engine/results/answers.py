"""The forms in which a posterior is held, one for each way of finding it. All are on the user's scale."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._core.simd import simd
from fastlap._core.util.order import quantiles
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.engine.results.draws import Draws
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.next_order import NextOrder, skewed_scores, tail_scores

LAPLACE_POINTS = 4000
HERMITE_TERMS = 60


class Answer(ABC):
    method: str

    @property
    @abstractmethod
    def mean(self) -> Array: ...

    @property
    @abstractmethod
    def cov(self) -> Array: ...

    @property
    def sd(self) -> Array:
        return np.sqrt(np.diagonal(self.cov))

    @property
    @abstractmethod
    def log_evidence(self) -> float | None: ...

    @property
    @abstractmethod
    def points(self) -> Array:
        """The draws behind whatever has no closed form; the same ones every time."""

    @abstractmethod
    def interval(self, tail: float) -> Array:
        """The quantiles `tail` and 1 - `tail`, of shape (dim, 2)."""

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        """Picked from `points`, and repeated only once those run out."""
        return self.points[np.resize(rng.permutation(len(self.points)), size)]

    def some(self, size: int, rng: np.random.Generator) -> Array:
        """About this many typical points, at the least cost."""
        return np.ascontiguousarray(self.points[:: 1 + len(self.points) // size])


class Gaussian(Answer):
    """Laplace's, through the model's bounds."""

    def __init__(self, laplace: Laplace, seed: int, method: str = "laplace") -> None:
        self.laplace, self._seed, self.method = laplace, seed, method

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def cov(self) -> Array:
        return self._moments[1]

    @property
    def log_evidence(self) -> float | None:
        return self.laplace.log_evidence

    @cached_property
    def points(self) -> Array:
        return self.sample(LAPLACE_POINTS, np.random.default_rng(self._seed))

    def interval(self, tail: float) -> Array:
        return self._at(tail_scores(tail)).T

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self.laplace.coordinates.bounds.constrain(self.laplace.sample(size, rng))

    def some(self, size: int, rng: np.random.Generator) -> Array:
        return Gaussian.sample(self, size, rng)

    def linear(self, rows: Array, tail: float | None) -> tuple[Array, Array, Array | None]:
        """For rows @ (the first coordinates, which have no bounds): means, sds and quantiles of shape (2, rows)."""
        loadings = rows @ self.laplace.root[: rows.shape[1]]
        means, sds = rows @ self.mean[: rows.shape[1]], np.linalg.norm(loadings, axis=1)
        if tail is None:
            return means, sds, None
        skewness = self._skewness_along(loadings / np.where(sds > 0, sds, 1)[:, None])
        return means, sds, means + sds * skewed_scores(tail_scores(tail), skewness)

    def _skewness_along(self, directions: Array) -> Array:
        return np.zeros(len(directions))

    def _at(self, scores: Array) -> Array:
        """Each coordinate at these numbers of Laplace's sds from the mode: (scores, dim)."""
        return self.laplace.coordinates.bounds.constrain(self.laplace.mode + np.outer(scores, self.laplace.sd))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """By Mehler's formula: if coordinate i is sum_k a_ik h_k(z_i) in orthonormal Hermite polynomials, and z_i and
        z_j have correlation r, then their covariance is sum_k a_ik a_jk r^k over k >= 1.
        """
        if not len(self.laplace.coordinates.bounds.bounded):
            return self.laplace.mode, self.laplace.cov
        scores, weights = hermite_e.hermegauss(HERMITE_TERMS)
        polynomials = hermite_e.hermevander(scores, HERMITE_TERMS - 1) * np.sqrt(weights)[:, None]
        polynomials /= np.linalg.norm(polynomials, axis=0)
        middle = self._at(np.zeros(1))
        terms = (polynomials * polynomials[:, :1]).T @ (self._at(scores) - middle)
        correlations = self.laplace.cov / np.outer(self.laplace.sd, self.laplace.sd)
        cov = np.zeros_like(correlations)
        for term in terms[:0:-1]:
            cov = (cov + np.outer(term, term)) * correlations
        return middle[0] + terms[0], cov


class Skewed(Gaussian):
    """Laplace's covariance, with the next order's mean and skewness. Its models have no bounds."""

    def __init__(self, next_order: NextOrder, seed: int) -> None:
        super().__init__(next_order.laplace, seed, "skew_laplace")
        self._next_order = next_order

    @property
    def mean(self) -> Array:
        return self._next_order.mean

    @property
    def log_evidence(self) -> float | None:
        return self._next_order.log_evidence

    @cached_property
    def points(self) -> Array:
        noise = simd.normals(np.random.default_rng(self._seed), LAPLACE_POINTS // 2 * len(self.mean))
        return self._next_order.transform_mirrored(noise.reshape(-1, len(self.mean)))

    def interval(self, tail: float) -> Array:
        return self._next_order.beyond(tail)

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._next_order.transform(rng.standard_normal((size, len(self.mean))))

    def _skewness_along(self, directions: Array) -> Array:
        return self._next_order.skewness_along(directions)


class Weighted(Answer):
    """Importance `draws`, whose `weights` sum to one. `by_products` are those of a `MirroredTarget`.

    An unweighted sample takes the draws that lie at even steps of weight, starting this `phase` of a step in.
    """

    method = "importance"

    def __init__(
        self, draws: Array, weights: Array, phase: float, log_evidence: float | None, by_products: Array | None
    ) -> None:
        self.draws, self.weights, self.by_products = draws, weights, by_products
        self._phase, self._log_evidence = phase, log_evidence

    @cached_property
    def mean(self) -> Array:
        heaviest = self.draws[self.weights.argmax()]
        return heaviest + self.weights @ (self.draws - heaviest)

    @cached_property
    def cov(self) -> Array:
        deviations = (self.draws - self.mean) * np.sqrt(self.weights)[:, None]
        return deviations.T @ deviations

    @property
    def log_evidence(self) -> float | None:
        return self._log_evidence

    @cached_property
    def points(self) -> Array:
        return self._resampled(len(self.weights))

    def some(self, size: int, rng: np.random.Generator) -> Array:
        return self._resampled(size)

    def interval(self, tail: float) -> Array:
        return quantiles(np.ascontiguousarray(self.draws.T), [tail, 1 - tail], self.weights).T

    def _resampled(self, size: int) -> Array:
        picks = np.searchsorted(self.weights.cumsum(), (np.arange(size) + self._phase) / size)
        return np.ascontiguousarray(self.draws[picks])


class Sampled(Answer):
    method = "mcmc"

    def __init__(self, draws: Draws) -> None:
        self.draws = draws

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
    def log_evidence(self) -> None:
        return None

    @property
    def points(self) -> Array:
        return self.draws.pooled

    def interval(self, tail: float) -> Array:
        return np.quantile(self.points, [tail, 1 - tail], axis=0).T
