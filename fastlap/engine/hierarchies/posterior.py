"""A hierarchy's posterior in coordinates that move with its scales: z, and then a score for each scale."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from fastlap._core.targets.substitution import Substitution
from fastlap._core.targets.target import Target
from fastlap._core.targets.transport import Transport
from fastlap._util.interpolation import cubic_spline
from fastlap._util.types import Array, Mask
from fastlap.engine.hierarchies.axes import Axes
from fastlap.engine.hierarchies.fits import Fit, Fitter
from fastlap.engine.hierarchies.walks import FULL_FALL, Walk
from fastlap.engine.hyperparameters.normal_scores import distribution_function, score_map, warped
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.model.precision import DensePrecision, LowRankPrecision, Precision
from fastlap.engine.model.stand_in import StandIn

# Importance draws are aimed at a scale's tail if a variance comes mainly from this many sds out or more. Nearer in,
# the heavy tails of the usual proposal cover it.
FAR_SCORE = 1.8
WIDEST_SCORES = 4  # the sd of any sum of the scores is taken to be at most this, since it rests on rough differences
NANOSECONDS_PER_ENTRY = 0.25  # of a product with the axes
SCORES = np.linspace(-8, 8, 65)  # at which a score's map is tabulated, to invert it


class Standardised(StandIn):
    """The `original` posterior, from these `axes`, the fit at their `centre`, and a walk through that for each scale.

    Attributes
    ----------
    is_proper
        Whether the marginal of each scale has been seen to fall away on both sides.
    spanned
        The coordinates of the scales whose funnels are known to be gone.
    tails
        Gaussians for the far parts of the scales' ranges that hold much of some variance.
    kurtoses
        A forecast of each coordinate's kurtosis, from the changes in its width alone.
    """

    def __init__(self, original: Model, axes: Axes, fitter: Fitter, centre: Fit, walks: list[Walk]) -> None:
        traits, dim = original.traits, original.coordinates.dim
        nanoseconds = traits.nanoseconds and traits.nanoseconds + NANOSECONDS_PER_ENTRY * axes.entries
        # Split HMC may be slower as the length of NUTS's paths grows.
        super().__init__(original, replace(traits, hmc_slowdown=dim**0.25, nanoseconds=nanoseconds))
        self._axes, self._centre, self._size = axes, centre, len(centre.mean)
        self.is_proper = all(walk.fall(side) > FULL_FALL for walk in walks for side in (1, -1))
        self.spanned: list[int] = []
        self.tails: list[LocalGaussian] = []
        self.kurtoses = np.ones(dim)

        # A neck needs its own scale's map to come last, so that no other shifts what that has narrowed.
        later = [(walk, axes.owners == walk.index) for walk in walks[1:]]
        parts = [(walk, is_own) for walk, is_own in later if is_own.any()]
        parts += [(walks[0], np.ones(self._size, bool)), *((walk, ~is_own) for walk, is_own in later)]
        self._splines = [(walk.index, *self._spline(walk, moved)) for walk, moved in parts]
        self._maps = [score_map(*_distribution(walk), Bounds.none(1)) for walk in walks]
        self._layers = self._around(original.target())
        self.gaussian = self._gaussian(fitter)

    def target(self, threads: int = 1) -> Target:
        return self._around(self._original.target(threads))[-1]

    def start(self, threads: int = 1) -> Array:
        return self.gaussian.centre.copy()

    @property
    def log_constant(self) -> float:
        return self._original.log_constant + self._axes.log_volume

    def to_user_scale(self, points: Array) -> None:
        points[:] = moved_through(self._layers, points)
        self._original.to_user_scale(points)

    def ridge_at(self, t: Array) -> Array:
        """The original's internal point at the posterior's mean given these scales."""
        return moved_through(self._layers[:-1], np.append(self._centre.mean, t)[None])[0]

    def weigh_tails(self, walk: Walk, squares: Array) -> None:
        """Add to `tails` and `kurtoses`, from each coordinate's mean squared deviation at each node of a walk."""
        heights = np.array([node.log_marginal for node in walk.nodes])
        masses = np.exp(heights - heights.max()) * np.gradient(walk.places)
        masses /= masses.sum()
        variances = masses @ squares
        self.kurtoses = np.fmax(self.kurtoses, masses @ (squares / variances) ** 2)

        column = self._size + walk.index
        rows = np.tile(self.gaussian.centre, (len(SCORES), 1))
        rows[:, column] = SCORES
        scores = np.interp(walk.places, self._layers[-1].moved(rows)[0][:, column], SCORES)
        sources = np.nan_to_num(masses * scores @ squares / variances)
        for score in filter(lambda score: abs(score) > FAR_SCORE, (sources.min(), sources.max())):
            centre = self.gaussian.centre.copy()
            centre[column] = score
            value = self.gaussian.value - score**2 / 2
            self.tails.append(LocalGaussian(centre, self.gaussian.precision, value, Shape.TAIL))

    def _around(self, target: Target) -> list[Substitution]:
        layers = self._axes.around(target)
        for index, knots, coefficients in self._splines:
            layers.append(Transport(layers[-1], [knots], coefficients, np.zeros(1, bool), self._size + index))
        return [*layers, warped(layers[-1], self._maps)]

    def _spline(self, walk: Walk, is_moved: Mask) -> tuple[Array, Array]:
        """Of the map that takes the centre's Gaussian to each node's, along these axes."""
        log_scales = (np.array([node.log_sds for node in walk.nodes]) - self._centre.log_sds) * is_moved
        shifts = (np.array([node.mean for node in walk.nodes]) - np.exp(log_scales) * self._centre.mean) * is_moved
        return cubic_spline(walk.places, np.column_stack([shifts, log_scales, log_scales.sum(axis=1)]))

    def _gaussian(self, fitter: Fitter) -> LocalGaussian:
        """The one that the coordinates were built to have. Each score is standard only given the other scales."""
        target, centre, count = self._layers[-1], self._centre, len(self._maps)
        sds, variances, vectors = np.exp(centre.log_sds), np.ones(count), np.eye(count)
        if count > 1:
            gradients = fitter.gradients(centre.log_sds, target)
            sides = [fitter.points(step, centre.mean, centre.log_sds) for step in np.vstack([-vectors, vectors])]
            below, above = np.split(np.array([gradients.at(side)[:, -count:].mean(axis=0) for side in sides]), 2)
            curvatures, vectors = np.linalg.eigh(np.nan_to_num(below - above + (below - above).T) / 4)
            variances = 1 / np.clip(curvatures, WIDEST_SCORES**-2, WIDEST_SCORES**2)
        if self._axes.coupling is None:
            axes = np.hstack([np.zeros((count, self._size)), vectors.T])
            precision: Precision = LowRankPrecision(np.append(sds, np.ones(count)), axes, np.sqrt(variances))
        else:
            coupled = DensePrecision.from_matrix(self._axes.coupling).stretched(sds).dense_root()
            precision = DensePrecision.from_covariance_root(block_diag(coupled, vectors * np.sqrt(variances)))
        point = np.append(centre.mean, np.zeros(count))
        return LocalGaussian(point, precision, target(point, 0)[0])


def moved_through(layers: list[Substitution], points: Array) -> Array:
    """Rows of the last one's coordinates, as those of the first one's inner target."""
    for layer in reversed(layers):
        points = layer.moved(points)[0]
    return points


def _distribution(walk: Walk) -> tuple[Array, Array]:
    heights = np.array([node.log_marginal for node in walk.nodes])
    return distribution_function(walk.places, np.exp(heights - heights.max()))
