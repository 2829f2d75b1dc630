"""Importance sampling from a mixture with heavy tails."""

import contextlib
import functools
import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from fastlap._core import simd
from fastlap._core.target import Target
from fastlap._types import Array, Indices
from fastlap.inference.mode import Mode, shares
from fastlap.inference.ridges import ridges
from fastlap.results.diagnostics import pareto_k
from fastlap.results.laplace import Laplace, lower_factor

# The shares of a component that are multivariate Cauchy, and Cauchy along one axis alone; the rest is normal. Those
# tails are so heavy that any variance which exists has an estimate of finite variance. With normal draws, a t(3) can
# look healthy and have the wrong sd.
RADIAL, MAX_RADIAL, AXIAL = 0.15, 0.7, 0.2
AXIAL_SCALE = 2.5
RIDGE_STARTS = 8


def finite_values(target: Target, points: Array) -> Array:
    """Minus infinity wherever the density is zero or undefined."""
    values = target.values(points)
    return np.where(np.isfinite(values), values, -np.inf)


def _values_outwards(target: Target, points: Array, log_densities: Array) -> Array:
    """The farthest draws are thousands of sds out, where a user's function may fail. That is passed on unless the
    draws just inside them already have no weight.
    """
    with contextlib.suppress(Exception):
        return finite_values(target, points)
    values, order = np.full(len(points), -np.inf), np.argsort(-log_densities)
    last = order[:0]
    for band in np.split(
        order, (len(order) * (1 - 0.6 ** np.arange(1, math.log(len(order) / 4, 1 / 0.6)))).astype(int)
    ):
        try:
            values[band], last = finite_values(target, points[band]), band
        except Exception:
            log_ratios = values - log_densities
            if not len(last) or log_ratios[last].max() > log_ratios.max() - 20:
                raise
            break
    return values


class Component:
    """N(centre, factor factor') with heavy tails added. Its axes are the coordinates, and the rows of `extra`."""

    def __init__(self, centre: Array, factor: Array, extra: Array | None = None, radial: float = RADIAL) -> None:
        self.centre, self.factor, self._radial = centre, factor, radial
        self._extra = np.empty((0, len(centre))) if extra is None else extra
        self._inverse = solve_triangular(factor, np.eye(len(centre)), lower=True)
        axes = np.vstack([factor, self._extra @ self._inverse.T])
        self._axes = axes / np.linalg.norm(axes, axis=1)[:, None]
        self._chances = np.full(len(axes), 1 / len(axes))

    def whiten(self, points: Array) -> Array:
        return (points - self.centre) @ self._inverse.T

    def offsets(self, size: int, rng: np.random.Generator) -> Array:
        z, kinds = rng.standard_normal((size, len(self.centre))), rng.random(size)
        radial, axial = np.flatnonzero(kinds < self._radial), np.flatnonzero(kinds > 1 - AXIAL)
        z[radial] /= np.abs(rng.standard_normal((len(radial), 1)))
        axes = self._axes[rng.choice(len(self._axes), len(axial), p=self._chances)]
        moves = AXIAL_SCALE * rng.standard_cauchy(len(axial)) - np.einsum("ij,ij->i", z[axial], axes)
        z[axial] += moves[:, None] * axes
        return z @ self.factor.T

    def log_densities(self, points: Array) -> Array:
        """Three rows: of the normal part alone, of the whole, and of the multivariate Cauchy part."""
        z, dim = self.whiten(points), len(self.centre)
        squares, along = np.einsum("ij,ij->i", z, z), np.square(self._axes @ z.T)
        normal = -(dim * math.log(2 * math.pi) + squares) / 2
        radial = math.lgamma((dim + 1) / 2) - (dim + 1) / 2 * np.log(math.pi * (1 + squares))
        farthest = along.max(axis=0)
        ratios = self._chances @ (
            simd.exp(((along - farthest) / 2).ravel()).reshape(along.shape) / (AXIAL_SCALE**2 + along)
        )
        axial = normal + farthest / 2 + np.log(AXIAL * AXIAL_SCALE * math.sqrt(2 / math.pi) * ratios)
        round_parts = np.logaddexp(normal + math.log(1 - AXIAL - self._radial), radial + math.log(self._radial))
        return np.array([normal, np.logaddexp(round_parts, axial), radial]) - np.log(np.diagonal(self.factor)).sum()

    def adapted(self, points: Array, weights: Array) -> "Component":
        """Moved towards the weighted mean and covariance, less the share of the way that noise explains."""
        if not weights.sum() > 1e-200:
            return self
        z, weights, dim = self.whiten(points), weights / weights.sum(), len(self.centre)
        noise, mean = weights @ weights, weights @ z
        rooted = (z - mean) * np.sqrt(weights)[:, None]
        cov = rooted.T @ rooted
        level = float(np.clip(np.trace(cov) / dim, 0.05, 100))
        excess = cov - level * np.eye(dim)
        mean *= max(0, 1 - noise * dim / (2 * max(mean @ mean, 1e-300)))
        excess_noise = np.sum(np.einsum("ij,ij->i", rooted, rooted) ** 2)
        excess *= np.clip(1 - excess_noise / max(np.sum(excess**2), 1e-300), 0, 0.99)
        values, vectors = np.linalg.eigh(level * np.eye(dim) + excess)
        factor = lower_factor(self.factor @ (vectors * np.sqrt(np.maximum(values, 1e-3))))
        centre = self.centre + self.factor @ mean
        _, whole, radial = Component(centre, factor, self._extra, self._radial).log_densities(points)
        share = float(np.clip(self._radial * weights @ np.exp(radial - whole), RADIAL, MAX_RADIAL))
        return Component(centre, factor, self._extra, share)._aimed(points, weights)

    def with_ridges(self, target: Target, points: Array, weights: Array) -> "Component":
        """Itself, unless the draws that add most to the variance lead to thin tails along none of its axes."""
        z = self.whiten(points)
        influences = weights * np.einsum("ij,ij->i", z, z)
        starts = z[np.argsort(-influences)[:RIDGE_STARTS]]
        widest = np.linalg.eigh((z.T * weights) @ z)[1].T[::-1][:RIDGE_STARTS]
        found = ridges(
            lambda at: finite_values(target, self.centre + at @ self.factor.T), np.vstack([widest, starts]), self._axes
        )
        if not len(found):
            return self
        extra = np.vstack([self._extra, found @ self.factor.T])
        return Component(self.centre, self.factor, extra, self._radial)._aimed(points, weights)

    def _aimed(self, points: Array, weights: Array) -> Self:
        """Half of the axial draws go by how noisy each axis's variance was."""
        noises = np.square(weights * np.square(self._axes @ self.whiten(points).T)).sum(axis=1) + 1e-300
        self._chances = (self._chances + noises / noises.sum()) / 2
        return self


class Proposal:
    def __init__(self, components: list[Component], portions: Array) -> None:
        self._components, self._portions = components, portions / portions.sum()

    @classmethod
    def around(cls, modes: list[Mode]) -> "Proposal":
        """A light mode gets more than its share, since it may be far out, and hold much of the variance."""
        return cls([Component(mode.centre, mode.factor) for mode in modes], shares(modes) + 0.5 / len(modes))

    def draw(self, target: Target, size: int, rng: np.random.Generator) -> "Weighed":
        """In pairs that mirror each other about their component's centre."""
        counts, parts = rng.multinomial((size + 1) // 2, self._portions), []
        for component, count in zip(self._components, counts, strict=True):
            offsets = component.offsets(count, rng)
            parts.append(component.centre + np.stack([offsets, -offsets], axis=1).reshape(-1, target.dim))
        points = np.vstack(parts)
        if len(self._components) == 1:  # mirror images then have one density
            normal, whole, _ = self._components[0].log_densities(points[::2]).repeat(2, axis=1)
        else:
            normal, whole, _ = np.logaddexp.reduce(self._log_densities(points))
        return Weighed(points, _values_outwards(target, points, whole), whole, np.exp(normal - whole))

    def adapted(self, draws: "Weighed") -> "Proposal":
        parts = self._parts(draws)
        components = [one.adapted(draws.points, part) for one, part in zip(self._components, parts, strict=True)]
        return Proposal(components, parts.sum(axis=1) / parts.sum() + 0.5 / len(parts))

    def with_ridges(self, target: Target, draws: "Weighed") -> "Proposal":
        """Itself, if no component finds any."""
        pairs = zip(self._components, self._parts(draws), strict=True)
        components = [one.with_ridges(target, draws.points, part) for one, part in pairs]
        return self if components == self._components else Proposal(components, self._portions)

    def mixed_with(self, other: "Proposal") -> "Proposal":
        return Proposal(self._components + other._components, np.append(self._portions, other._portions))

    def _parts(self, draws: "Weighed") -> Array:
        """Each component's part of the weights, truncated (Ionides 2008) so that one lucky draw cannot decide."""
        weights = np.minimum(draws.weights, len(draws.weights) ** -0.5)
        return weights * np.exp(self._log_densities(draws.points)[:, 1] - draws.log_densities)

    def _log_densities(self, points: Array) -> Array:
        return np.array([one.log_densities(points) for one in self._components]) + np.log(self._portions)[:, None, None]


@dataclass(eq=False)
class Weighed:
    """Draws on the internal scale, with the target's values and the proposal's log density. Mirror images adjoin."""

    points: Array
    values: Array
    log_densities: Array
    controls: Array  # the weights that the proposal's normal part would have, whose mean is one

    def joined(self, other: "Weighed") -> "Weighed":
        return Weighed(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @functools.cached_property
    def log_mass(self) -> float:
        """The log of the target's integral. The controls cancel the noise if the target is nearly normal."""
        log_ratios = self.values - self.log_densities
        peak = float(log_ratios.max())
        return (
            peak + math.log(np.exp(log_ratios - peak).sum() / self.controls.sum()) if math.isfinite(peak) else -math.inf
        )

    @functools.cached_property
    def weights(self) -> Array:
        """They sum to one, unless no draw is in the support."""
        if self.log_mass == -math.inf:
            return np.zeros(len(self.values))
        weights = np.exp(self.values - self.log_densities - self.log_mass)
        return weights / weights.sum()

    @property
    def ess(self) -> float:
        return 1 / float(self.weights @ self.weights) if self.weights.any() else 0.0

    @functools.cached_property
    def pareto_k(self) -> float:
        return pareto_k(self.weights)

    def standard_error(self, terms: Array) -> Array:
        """Of the sum of terms with mean zero, along their last axis."""
        return np.sqrt(np.square(terms[..., ::2] + terms[..., 1::2]).sum(axis=-1))

    def resample(self, rng: np.random.Generator) -> Indices:
        """As many draws again, each as nearly in proportion to its weight as a whole number can be."""
        size = len(self.weights)
        return np.searchsorted(self.weights.cumsum(), (np.arange(size) + rng.uniform(1e-6, 1 - 1e-6)) / size)

    def describe(self) -> str:
        return f"{self.ess:.0f} effective draws of {len(self.weights)}, Pareto k {self.pareto_k:.2f}"

    def under(self, laplace: Laplace) -> tuple[Array, Array]:
        """The weights that Laplace's Gaussian would have, and the squared distances from its mode in its sds."""
        z = Component(laplace.centre, laplace.factor).whiten(self.points)
        squares = np.einsum("ij,ij->i", z, z)
        log_ratios = -squares / 2 - self.log_densities
        ratios = np.exp(log_ratios - log_ratios.max())
        return ratios / ratios.sum(), squares
