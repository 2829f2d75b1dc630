"""The parts of an importance proposal. Each is a Gaussian with heavier tails, and whitens to z, a draw to a column."""

import math
from typing import Self

import numpy as np

from fastlap._core.simd import simd
from fastlap._core.targets.target import Target
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array
from fastlap.engine.importance.ridges import ridges
from fastlap.engine.model.precision import Precision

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


class Component:
    """N(centre, factor factor') with heavy tails added. Its axes are the coordinates, and the rows of `extra`."""

    def __init__(self, centre: Array, precision: Precision, extra: Array | None = None, radial: float = RADIAL) -> None:
        self.centre, self.precision, self._radial, self._axial = centre, precision, radial, AXIAL
        self._extra = np.empty((0, len(centre))) if extra is None else extra
        axes = precision.whiten_gradients(np.eye(len(centre)))
        if len(self._extra):
            axes = np.vstack([axes, precision.whiten(self._extra)])
        self._axes = axes / np.linalg.norm(axes, axis=1)[:, None]
        self._chances = np.full(len(axes), 1 / len(axes))

    def whiten(self, points: Array) -> Array:
        return self.precision.whiten(points - self.centre).T

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        z = simd.normals(rng, len(self.centre) * size).reshape(len(self.centre), size)
        radial, axial, _ = rng.multinomial(size, [self._radial, self._axial, 0])
        z[:, :radial] /= np.abs(rng.standard_normal(radial))
        chosen, moved = rng.choice(len(self._axes), axial, p=self._chances), z[:, radial : radial + axial]
        axes = np.take(self._axes.T, chosen, axis=1)
        moved += (self._along(chosen, rng) - np.einsum("ij,ij->j", moved, axes)) * axes
        return z

    def offsets(self, z: Array) -> Array:
        """From the centre, in place of z."""
        return self.precision.unwhiten_overwriting(z.T).T

    def log_densities(self, z: Array) -> Array:
        """Three rows: of the normal part alone, of the whole, and of the multivariate Cauchy part."""
        dim, squares = len(self.centre), np.einsum("ij,ij->j", z, z)
        normal = -(dim * LOG_2PI + squares) / 2
        radial = math.lgamma((dim + 1) / 2) - (dim + 1) / 2 * (math.log(math.pi) + simd.log1p(squares))
        parts = normal + math.log(1 - self._axial - self._radial), radial + math.log(self._radial)
        whole = log_sum(np.array([*parts, normal + math.log(self._axial) + self._axial_ratios(self._axes @ z)]))
        return np.array([normal, whole, radial]) - self.precision.log_volume

    def _along(self, chosen: Array, rng: np.random.Generator) -> Array:
        """Where the axial draws lie on their axes."""
        return AXIAL_SCALE * rng.standard_cauchy(len(chosen))

    def _axial_ratios(self, along: Array) -> Array:
        """The log of their density over the normal one."""
        squares = np.square(along, out=along)
        farthest = squares.max(axis=0)
        ratios = simd.exp((squares - farthest) / 2) / (AXIAL_SCALE**2 + squares)
        return farthest / 2 + simd.log(AXIAL_SCALE * math.sqrt(2 / math.pi) * self._chances @ ratios)

    def adapted(self, points: Array, weights: Array) -> "Component":
        """Moved towards the weighted mean and covariance, less the share of the way that noise explains."""
        if not weights.sum() > 1e-200:
            return self
        z, weights, dim = self.whiten(points).T, weights / weights.sum(), len(self.centre)
        noise, mean = weights @ weights, weights @ z
        rooted = (z - mean) * np.sqrt(weights)[:, None]
        cov = rooted.T @ rooted
        level = float(np.clip(np.trace(cov) / dim, 0.05, 100))
        excess = cov - level * np.eye(dim)
        mean *= max(0, 1 - noise * dim / (2 * max(mean @ mean, 1e-300)))
        excess_noise = np.sum(np.einsum("ij,ij->i", rooted, rooted) ** 2)
        excess *= np.clip(1 - excess_noise / max(np.sum(excess**2), 1e-300), 0, 0.99)
        values, vectors = np.linalg.eigh(level * np.eye(dim) + excess)
        precision = self.precision.adapted(vectors * np.sqrt(np.maximum(values, 1e-3)))
        moved = Component(self.centre + self.precision.unwhiten(mean), precision, self._extra, self._radial)
        _, whole, radial = moved.log_densities(moved.whiten(points))
        moved._radial = float(np.clip(self._radial * weights @ np.exp(radial - whole), RADIAL, MAX_RADIAL))
        return moved._aimed(points, weights)

    def with_ridges(self, target: Target, points: Array, weights: Array) -> "Component":
        """Itself, unless the draws that add most to the variance lead to thin tails along none of its axes."""
        z = self.whiten(points).T
        influences = weights * np.einsum("ij,ij->i", z, z)
        starts = z[np.argsort(-influences)[:RIDGE_STARTS]]
        widest = np.linalg.eigh((z.T * weights) @ z)[1].T[::-1][:RIDGE_STARTS]
        found = ridges(
            lambda at: finite_values(target, self.centre + self.precision.unwhiten(at)),
            np.vstack([widest, starts]),
            self._axes,
        )
        if not len(found):
            return self
        extra = np.vstack([self._extra, self.precision.unwhiten(found)])
        return Component(self.centre, self.precision, extra, self._radial)._aimed(points, weights)

    def _aimed(self, points: Array, weights: Array) -> Self:
        """Half of the axial draws go by how noisy each axis's variance was."""
        noises = np.square(weights * np.square(self._axes @ self.whiten(points))).sum(axis=1) + 1e-300
        self._chances = (self._chances + noises / noises.sum()) / 2
        return self


def log_sum(logs: Array) -> Array:
    """log(sum(exp(logs))) down the columns."""
    peaks = logs.max(axis=0)
    return peaks + simd.log(simd.exp(logs - peaks).sum(axis=0))
