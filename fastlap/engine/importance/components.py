"""The parts of an importance proposal: Gaussians with heavy tails added.

A component works on whitened draws z, with a column for each draw, since most of its arithmetic goes one coordinate at
a time. Its tails are so heavy that any variance which exists has an estimate of finite variance. With normal draws
alone, a t(3) posterior can look healthy and have the wrong sd.
"""

import math

import numpy as np

from fastlap._core.importance.tails import axial_log_ratios
from fastlap._core.simd import simd
from fastlap._core.targets.target import Target
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array
from fastlap.engine.importance.ridges import find_ridges
from fastlap.engine.model.precision import Precision

# The shares of the draws that are multivariate Cauchy, and Cauchy along one axis alone. Larger shares would cover heavy
# tails better, and waste more draws on a normal posterior.
RADIAL_SHARE = 0.15
AXIAL_SHARE = 0.2
# Adaptation may raise the first share to this, which leaves a tenth of the draws normal.
MAX_RADIAL_SHARE = 0.7
# The scale of the axial draws, in sds. Half of them then lie past 2.5 sds, where the normal ones run out.
AXIAL_SCALE = 2.5

# One adaptation may multiply the mean variance by at most these, so that a few uneven weights cannot ruin a component.
MOST_SHRINKING = 0.05
MOST_GROWTH = 100
# It trusts the draws' correlations by at most this share, and keeps every variance above a floor. The covariance then
# stays definite, however few draws count.
MOST_TRUST = 0.99
LEAST_VARIANCE = 1e-3
# The search for ridges starts from this many of the widest directions, and as many of the most influential draws.
RIDGE_STARTS = 8
# With more coordinates than this, a few steps of the power method find those directions far sooner than a whole
# decomposition does. A ridge need only be within reach of a start.
MOST_DECOMPOSED = 64
POWER_STEPS = 3

NO_WEIGHT = 1e-200  # a weight below this counts as zero, since its square underflows
TINY = 1e-300  # keeps a divisor positive


class Component:
    """A mixture of a Gaussian, a multivariate Cauchy, and Gaussians that are Cauchy along one axis.

    The axes are the gradients of the coordinates and the rows of `ridges`. `radial` is the multivariate Cauchy's
    share. A subclass may choose other axial draws, by overriding `_along` and `_axial_ratios` together.
    """

    def __init__(
        self, centre: Array, precision: Precision, ridges: Array | None = None, radial: float = RADIAL_SHARE
    ) -> None:
        self.centre, self.precision = centre, precision.triangular()
        self._radial, self._axial = radial, AXIAL_SHARE
        self._ridges = np.empty((0, len(centre))) if ridges is None else ridges
        # Coordinate i is row i of the root times z. With the rows at hand, an axial draw gets its axis in dim steps.
        # By `whiten_gradients` it would take a product with the root, which is dim^2 steps for a dense precision.
        axes = precision.dense_root()
        if len(self._ridges):
            axes = np.vstack([axes, self.precision.whiten(self._ridges)])
        self._axes = axes / np.linalg.norm(axes, axis=1)[:, None]
        self._chances = np.full(len(axes), 1 / len(axes))

    def whiten(self, points: Array) -> Array:
        """A column z for each row of `points`."""
        return self.precision.whiten(points - self.centre).T

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """A column z for each draw."""
        z = simd.normals(rng, len(self.centre) * size).reshape(len(self.centre), size)
        radial, axial, _ = rng.multinomial(size, [self._radial, self._axial, 0])  # the last part takes the rest
        z[:, :radial] /= np.abs(rng.standard_normal(radial))
        # Each axial draw has its projection on one axis replaced.
        chosen = rng.choice(len(self._axes), axial, p=self._chances)
        axes = np.take(self._axes.T, chosen, axis=1)
        moved = z[:, radial : radial + axial]
        moved += (self._along(chosen, rng) - np.einsum("ij,ij->j", moved, axes)) * axes
        return z

    def offsets(self, z: Array) -> Array:
        """The draws' deviations from the centre, as columns. This may overwrite z."""
        return self.precision.unwhiten_overwriting(z.T).T

    def log_densities(self, z: Array) -> Array:
        """Three rows of log densities: the normal part's, the whole mixture's, and the multivariate Cauchy part's."""
        dim, squares = len(self.centre), np.einsum("ij,ij->j", z, z)
        normal = -(dim * LOG_2PI + squares) / 2
        radial = math.lgamma((dim + 1) / 2) - (dim + 1) / 2 * (math.log(math.pi) + simd.log1p(squares))
        parts = [
            normal + math.log(1 - self._axial - self._radial),
            radial + math.log(self._radial),
            normal + math.log(self._axial) + self._axial_ratios(self._axes @ z),
        ]
        return np.array([normal, log_sum(np.array(parts)), radial]) - self.precision.log_volume

    def adapted(self, points: Array, weights: Array) -> "Component":
        """A component that is moved towards the mean, the covariance and the tails of these weighted draws."""
        if not weights.sum() > NO_WEIGHT:
            return self
        weights = weights / weights.sum()
        mean, root = _shrunk_moments(self.whiten(points).T, weights)
        centre = self.centre + self.precision.unwhiten(mean)
        moved = Component(centre, self.precision.adapted(root), self._ridges, self._radial)
        # This is one EM step for the multivariate Cauchy's share.
        _, whole, radial = moved.log_densities(moved.whiten(points))
        moved._radial = float(np.clip(self._radial * weights @ np.exp(radial - whole), RADIAL_SHARE, MAX_RADIAL_SHARE))
        moved._favour_noisy_axes(points, weights)
        return moved

    def with_ridges(self, target: Target, relative_error: float, points: Array, weights: Array) -> "Component":
        """A component with an axis for each new thin tail that these draws lead to, or this one if there is none."""
        z = self.whiten(points).T
        influences = weights * np.einsum("ij,ij->i", z, z)
        influential = z[np.argsort(-influences)[:RIDGE_STARTS]]
        starts = np.vstack([_widest_directions(z, weights, influential), influential])
        found = find_ridges(target, relative_error, self.centre, self.precision, starts, self._axes)
        if not len(found):
            return self
        every_ridge = np.vstack([self._ridges, self.precision.unwhiten(found)])
        extended = Component(self.centre, self.precision, every_ridge, self._radial)
        extended._favour_noisy_axes(points, weights)
        return extended

    def _along(self, chosen: Array, rng: np.random.Generator) -> Array:
        """Where the axial draws lie on their chosen axes."""
        return AXIAL_SCALE * rng.standard_cauchy(len(chosen))

    def _axial_ratios(self, along: Array) -> Array:
        """The log of the axial part's density over the normal one, from a row of projections on each axis."""
        return axial_log_ratios(np.ascontiguousarray(along), self._chances, AXIAL_SCALE)

    def _favour_noisy_axes(self, points: Array, weights: Array) -> None:
        """Share out half of the axial draws by the Monte Carlo variance of each axis's second moment."""
        noises = np.square(weights * np.square(self._axes @ self.whiten(points))).sum(axis=1) + TINY
        self._chances = (self._chances + noises / noises.sum()) / 2


def _widest_directions(z: Array, weights: Array, guesses: Array) -> Array:
    """The leading eigenvectors of the weighted second moments of whitened rows, as rows."""
    if z.shape[1] <= MOST_DECOMPOSED:
        return np.linalg.eigh((z.T * weights) @ z)[1].T[::-1][:RIDGE_STARTS]
    for _ in range(POWER_STEPS):
        guesses = np.linalg.qr(z.T @ (weights[:, None] * (z @ guesses.T)))[0].T
    return guesses


def _shrunk_moments(z: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean of whitened rows and a root of their covariance, less the share of each that noise explains.

    The mean is shrunk towards zero, and the covariance towards a multiple of the identity.
    """
    dim, mean = z.shape[1], weights @ z
    weighted_deviations = (z - mean) * np.sqrt(weights)[:, None]
    covariance = weighted_deviations.T @ weighted_deviations

    mean_noise = weights @ weights * dim
    mean *= max(0, 1 - mean_noise / (2 * max(float(mean @ mean), TINY)))

    level = float(np.clip(np.trace(covariance) / dim, MOST_SHRINKING, MOST_GROWTH))
    excess = covariance - level * np.eye(dim)
    excess_noise = np.sum(np.einsum("ij,ij->i", weighted_deviations, weighted_deviations) ** 2)
    excess *= np.clip(1 - excess_noise / max(np.sum(excess**2), TINY), 0, MOST_TRUST)
    variances, axes = np.linalg.eigh(level * np.eye(dim) + excess)
    return mean, axes * np.sqrt(np.maximum(variances, LEAST_VARIANCE))


def log_sum(logs: Array) -> Array:
    """log(sum(exp(logs))) along the first axis."""
    peaks = logs.max(axis=0)
    return peaks + simd.log(simd.exp(logs - peaks).sum(axis=0))
