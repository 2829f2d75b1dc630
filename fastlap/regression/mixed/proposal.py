"""The importance proposal for h and for the scores z of the latent coordinates that are not integrated out.

It takes each sd by a root, in which a posterior is nearly symmetric whether it crowds against zero or has a long tail.
Those coordinates v have a t, and z has another that follows v linearly.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastlap._core.simd import simd
from fastlap._util.types import Array, Indices, Mask

SPARE_DF = 5  # the t of v has this many degrees of freedom more than coordinates, and that of z twice as many in all
ROOT = 4
# A draw whose furthest sd is u of its own sds out counts as the root of 1 + LEAN u^4, for u up to the second number.
LEAN, MOST_LEAN = 0.15, 5
WEAK = 0.16  # the least relative sd of an sd that could have a second mode or a shoulder at zero
DEFENSIVE_SHARE = 0.08  # of the draws take one such root uniformly from zero to twice its mean
LEAST_VARIANCE_RATIO = 0.05  # that one refit may leave in any direction


class Cloud(NamedTuple):
    """Draws in mirrored pairs. Those with a root below zero have an infinite `log_density`, and are moved above it."""

    roots: Array
    hs: Array
    scores: Array
    seeds: NDArray[Any]
    of_hs: Array  # the log density of h alone
    log_density: Array  # of h and z, where that of z is relative to a standard normal

    def at(self, rows: Indices | slice) -> "Cloud":
        return Cloud(*(values[rows] for values in self))


@dataclass(frozen=True)
class Proposal:
    """v = mean + u root, and z = score_mean + (v - mean) score_slopes + u' score_root, for spherical u and u'.

    If the surrogate `is_exact`, z is standard normal. A `score_root` of None stands for the identity.
    """

    is_sd: Mask
    mean: Array
    root: Array
    is_exact: bool
    score_mean: Array
    score_slopes: Array
    score_root: Array | None = None

    @classmethod
    def around(cls, is_sd: Mask, h: Array, root: Array, scores: int, is_exact: bool) -> Self:
        mean = np.where(is_sd, np.exp(np.where(is_sd, h, 0) / ROOT), h)
        root = root * np.where(is_sd, mean / ROOT, 1)
        return cls(is_sd, mean, root, is_exact, np.zeros(scores), np.zeros((len(h), scores)))

    @property
    def central_h(self) -> Array:
        return np.where(self.is_sd, ROOT * np.log(np.where(self.is_sd, self.mean, 1)), self.mean)

    def whitened(self, roots: Array) -> Array:
        return (roots - self.mean) @ np.linalg.inv(self.root)

    def draw(self, count: int, rng: np.random.Generator) -> Cloud:
        d, df = len(self.mean), len(self.mean) + SPARE_DF
        roots = self.mean + _mirrored_t(count, d, df, rng) @ self.root
        weak = np.flatnonzero(self.is_sd & (np.linalg.norm(self.root, axis=0) > WEAK / ROOT * self.mean))
        if len(weak):
            pairs = np.arange(int(DEFENSIVE_SHARE * count / 2))
            chosen, places = weak[rng.integers(len(weak), size=len(pairs))], rng.random(len(pairs))
            for side, place in enumerate([places, 1 - places]):
                roots[2 * pairs + side, chosen] = 2 * self.mean[chosen] * place
        log_density = self._log_density(roots, weak, df, 2 * int(DEFENSIVE_SHARE * count / 2) / count)
        log_density[(roots[:, self.is_sd] <= 0).any(axis=1)] = np.inf
        hs = roots.copy()
        roots[:, self.is_sd] = np.abs(roots[:, self.is_sd])
        logs = simd.log(roots[:, self.is_sd])
        hs[:, self.is_sd] = ROOT * logs
        log_density += logs.sum(axis=1) - logs.shape[1] * math.log(ROOT)
        scores, of_scores = self._scores(roots, rng)
        return Cloud(roots, hs, scores, rng.bit_generator.random_raw(count), log_density, log_density + of_scores)

    def _log_density(self, roots: Array, weak: Indices, df: int, defensive: float) -> Array:
        d, inverse = len(self.mean), np.linalg.inv(self.root)
        whitened = (roots - self.mean) @ inverse
        squares, log_volume = np.einsum("ij,ij->i", whitened, whitened), np.linalg.slogdet(self.root)[1]
        own = _log_t(squares, d, df)
        if not len(weak):
            return own - log_volume
        # Leaving a coordinate out of a t takes its part from the distance, and its conditional sd from the root.
        lengths = np.linalg.norm(inverse[weak], axis=1)
        others = np.maximum(squares - np.square(inverse[weak] / lengths[:, None] @ whitened.T), 0)
        is_inside = np.abs(roots.T[weak] / self.mean[weak, None] - 1) <= 1
        ratios = simd.exp(np.minimum(_log_t(others, d - 1, df) - own, 500)) * is_inside
        mixed = 1 - defensive + defensive / len(weak) * (1 / (2 * self.mean[weak] * lengths)) @ ratios
        return own + simd.log(mixed) - log_volume

    def _scores(self, roots: Array, rng: np.random.Generator) -> tuple[Array, Array | float]:
        count, size = len(roots), len(self.score_mean)
        if self.is_exact:
            return _mirrored_t(count, size, math.inf, rng), 0.0
        df = 2 * (size + SPARE_DF)
        noise = _mirrored_t(count, size, df, rng)
        log_density = _log_t(np.einsum("ij,ij->i", noise, noise), size, df) + size * math.log(2 * math.pi) / 2
        if self.score_root is not None:
            noise, log_density = noise @ self.score_root, log_density - np.linalg.slogdet(self.score_root)[1]
        scores = noise + self.score_mean + (roots - self.mean) @ self.score_slopes
        return scores, log_density + np.einsum("ij,ij->i", scores, scores) / 2

    def rough_log_weights(self, cloud: Cloud) -> Array:
        """Those that a normal posterior with the same moments would give."""
        squares, d = np.square(self.whitened(cloud.roots)).sum(axis=1), len(self.mean)
        return np.where(np.isfinite(cloud.of_hs), -squares / 2.4 - _log_t(squares, d, d + SPARE_DF), -np.inf)

    def moved(self, mean: Array, covariance: Array) -> Self:
        """With this mean and covariance of v, both in its whitened coordinates. The law of z given v stays."""
        values, vectors = np.linalg.eigh(covariance)
        root = (vectors * np.sqrt(np.maximum(values, LEAST_VARIANCE_RATIO))).T @ self.root
        centre = np.where(
            self.is_sd, np.maximum(self.mean + mean @ self.root, self.mean / 2), self.mean + mean @ self.root
        )
        return replace(
            self, mean=centre, root=root, score_mean=self.score_mean + (centre - self.mean) @ self.score_slopes
        )

    def matched(self, cloud: Cloud, weights: Array) -> Self:
        """With the weighted moments of v, which lean on the present ones as far as the draws are few."""
        whitened, d = self.whitened(cloud.roots), len(self.mean)
        # The upper end of a skewed sd's interval takes the most draws, so they lean towards it.
        sds = cloud.roots[:, self.is_sd] ** ROOT
        squares = np.square(sds - weights @ sds)
        weights = weights * np.sqrt(1 + LEAN * np.fmin(squares / (weights @ squares), MOST_LEAN**2).max(axis=1) ** 2)
        weights /= weights.sum()
        mean = weights @ whitened
        covariance = (whitened - mean).T * weights @ (whitened - mean)
        trust = 1 / (1 + (d + 2) * (weights @ weights))
        df = d + SPARE_DF  # a t with the posterior's own variance would be too narrow in its middle
        return self.moved(trust * mean, (trust * covariance + (1 - trust) * np.eye(d)) * (df - 1) / df)


def _mirrored_t(count: int, dim: int, df: float, rng: np.random.Generator) -> Array:
    half = simd.normals(rng, count // 2 * dim).reshape(-1, dim)
    if df < math.inf:
        half *= np.sqrt(df / rng.chisquare(df, (len(half), 1)))
    return np.stack([half, -half], axis=1).reshape(count, dim)


def _log_t(squares: Array, dim: int, df: float) -> Array:
    constant = math.lgamma((df + dim) / 2) - math.lgamma(df / 2) - dim / 2 * math.log(df * math.pi)
    return constant - (df + dim) / 2 * simd.log1p(squares / df)
