"""A hierarchy's posterior in coordinates that move with its scales: z, and then a score for each scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.ramped import Ramped
from fastlap._core.targets.substitution import Substitution
from fastlap._core.targets.target import Target
from fastlap._core.targets.transport import Transport
from fastlap._util.interpolation import cubic_spline
from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.hierarchies.axes import Axes
from fastlap.engine.hierarchies.fits import Fit
from fastlap.engine.hierarchies.walks import Walk
from fastlap.engine.hyperparameters.normal_scores import distribution_function, score_map, unwarped, warped
from fastlap.engine.laplace.gradient_draws import antithetic_scores
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.model.precision import DensePrecision, DiagonalPrecision, Precision
from fastlap.engine.model.stand_in import StandIn, Tilted, TiltedDraws

SD_DRAWS = 50
ROWS_AT_ONCE = 256  # that go through all the maps, so that they stay in the cache


class Ramps(NamedTuple):
    """Factors that favour one tail of some `coordinates`, on these `sides`. They rise from the `starts` to `most`.

    The tails beyond the `ends` are those that no lognormal would reach.
    """

    coordinates: Indices
    sides: Array
    starts: Array
    ends: Array
    most: float

    def around(self, target: Target) -> Substitution:
        return Ramped(target, self.coordinates, self.starts, 2 * self.sides, self.most)


class Standardised(StandIn):
    """The `original` posterior, from these `axes`, the fit at their `centre`, and a walk through that for each scale.

    `gaussian` is the one that the coordinates were built to have. Any `tilts` have the log of a factor at each node of
    each walk, by which the target is multiplied. Any `ramps` multiply it by another, of the original's coordinates.
    """

    def __init__(
        self,
        original: Model,
        axes: Axes,
        centre: Fit,
        walks: list[Walk],
        tilts: list[Array] | None = None,
        ramps: Ramps | None = None,
    ) -> None:
        # Split HMC may be slower as the length of NUTS's paths grows.
        super().__init__(
            original, replace(original.traits, hmc_slowdown=original.coordinates.dim**0.25, stiff=bool(ramps))
        )
        self._axes, self._centre, self._size = axes, centre, len(centre.mean)
        self._walks, self._tilts, self._ramps = walks, tilts, ramps

        # The last of these is applied first. A neck needs its own scale's map to come after the others', so that none
        # shifts what that has narrowed.
        self._splines = [self._spline(walk, axes.owners == walk.index, True) for walk in walks[:0:-1]]
        self._splines.append(self._spline(walks[0], np.ones(self._size, bool), False))
        self._splines += [self._spline(walk, axes.owners != walk.index, False) for walk in walks[1:]]
        self._maps = []
        for walk in walks:
            heights = walk.heights
            if tilts:
                heights = heights + tilts[walk.index]
                self._splines.append((walk.index, *cubic_spline(walk.places, tilts[walk.index][:, None])))
            t, cdf = distribution_function(walk.places, np.exp(heights - heights.max()))
            self._maps.append(score_map(t, cdf, Bounds.none(1)))
        self._layers = self._around(original.target())
        self.gaussian = self._gaussian()

    def target(self, threads: int = 1) -> Target:
        return self._around(self.original.target(threads))[-1]

    def start(self, threads: int = 1) -> Array:
        return self.gaussian.centre.copy()

    @property
    def log_constant(self) -> float:
        return self.original.log_constant + self._axes.log_volume

    def to_user_scale(self, points: Array) -> None:
        self.original.to_user_scale(self.originals(points))

    def originals(self, points: Array) -> Array:
        """Move rows to the original's internal scale, in place."""
        for first in range(0, len(points), ROWS_AT_ONCE):
            some = points[first : first + ROWS_AT_ONCE]
            some[:] = moved_through(self._layers, some)
        return points

    def sds(self) -> Array:
        """Roughly, those of the original's internal coordinates."""
        scores = antithetic_scores(SD_DRAWS, self.coordinates.dim)
        return self.originals(self.gaussian.centre + self.gaussian.precision.unwhiten(scores)).std(axis=0)

    def ramped(self, ramps: Ramps) -> "TiltedStandardised":
        return TiltedStandardised(self.original, self._axes, self._centre, self._walks, self._tilts, ramps)

    def _around(self, target: Target) -> list[Substitution]:
        layers = self._axes.around(self._ramps.around(target) if self._ramps else target)
        for spline in self._splines:
            layers.append(_transport(layers[-1], self._size, *spline))
        return [*layers, warped(layers[-1], self._maps)]

    def _spline(self, walk: Walk, is_moved: Mask, moves_scales: bool) -> tuple[int, Array, Array]:
        """Of the map from the centre's Gaussian to each node's: along these axes, and perhaps in the earlier scales."""
        centre, earlier = self._centre, slice(walk.index * moves_scales)
        t, means, log_sds = map(np.array, list(zip(*walk.nodes, strict=True))[:3])
        log_scales = (log_sds - centre.log_sds) * is_moved
        shifts, followers = (means - np.exp(log_scales) * centre.mean) * is_moved, (t - centre.t)[:, earlier]
        table = np.column_stack([shifts, followers, log_scales, 0 * followers, log_scales.sum(axis=1)])
        return walk.index, *cubic_spline(walk.places, table)

    def _gaussian(self) -> LocalGaussian:
        count, coupling = len(self._maps), self._axes.coupling
        point = np.append(self._centre.mean, np.zeros(count))
        sds = np.append(np.exp(self._centre.log_sds), np.ones(count))
        precision: Precision = DiagonalPrecision(sds)
        if coupling is not None:
            precision = DensePrecision.from_matrix(block_diag(coupling, np.eye(count))).stretched(sds)
        return LocalGaussian(point, precision, self._layers[-1](point, 0)[0])


class TiltedStandardised(Standardised, Tilted):
    """One that has `tilts` or `ramps`."""

    def log_tilts(self, points: Array) -> Array:
        return self.described(points).log_tilts if self._ramps else self._log_tilts_of_scales(points)

    def described(self, points: Array) -> TiltedDraws:
        log_tilts, moved = self._log_tilts_of_scales(points), self.originals(points.copy())
        far_tails = {}
        if ramps := self._ramps:
            log_tilts += ramps.around(self.original.target()).moved(moved)[1]
            are_beyond = ramps.sides * (moved[:, ramps.coordinates] - ramps.ends) > 0
            names = [self.coordinates.names[i] for i in ramps.coordinates]
            far_tails = dict(zip(names, are_beyond.T, strict=True))
        self.original.to_user_scale(moved)
        return TiltedDraws(moved, log_tilts, far_tails)

    def _log_tilts_of_scales(self, points: Array) -> Array:
        count, total = len(self._maps), np.zeros(len(points))
        t = unwarped(points[:, self._size :], self._maps)
        for spline in self._splines[-count:] if self._tilts else []:
            total += _transport(Callback(count, sum), 0, *spline).moved(t)[1]
        return total


def _transport(inner: Target, size: int, index: int, knots: Array, coefficients: Array) -> Transport:
    """By the scale of this index, among those that follow the first `size` coordinates."""
    return Transport(inner, [knots], coefficients, np.zeros(1, bool), size + index)


def moved_through(layers: list[Substitution], points: Array) -> Array:
    """Rows of the last one's coordinates, as those of the first one's inner target."""
    for layer in reversed(layers):
        points = layer.moved(points)[0]
    return points
