"""A posterior with hyperparameters, in coordinates that are all about standard normal: z, and the scores of t."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from fastlap._core.targets.differences import QuickGradient
from fastlap._core.targets.hyper import LastDifferenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.normal_scores import NormalScores
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import modes_of
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.stand_in import StandIn

# A gradient by differences is the more accurate in z. But each difference then takes a product with the axes, which
# makes dim^3 in all, so past this many coordinates they are taken in v.
MAX_DIM_DIFFERENCED_IN_Z = 48
LOG_OF_NOTHING = -1e300  # for a prior density that is undefined at an end of its range; it keeps differences finite


class InStandardCoordinates(StandIn):
    """What the posterior shares under the Hypers' own priors and under a working prior.

    At the grid's nodes, `log_factors` are added to the target, and `log_marginal` forecasts the density of t.
    """

    def __init__(self, standardisation: Standardisation, log_factors: Array, log_marginal: Array) -> None:
        model = standardisation.model
        traits = replace(
            model.traits,
            funnel_free=standardisation.fixed.traits.funnel_free,
            independent_coordinates=standardisation.ranges.count,
            hmc_slowdown=model.coordinates.dim**0.25,  # as the length of NUTS's paths grows
        )
        super().__init__(model, traits)
        self.standardisation = standardisation
        self._log_factors = log_factors
        self._scores = NormalScores(standardisation.grid, log_marginal)

    @abstractmethod
    def _target_in_v_and_h(self, threads: int) -> Target:
        """The log density before any change of coordinates, without the `log_factors`."""

    def target(self, threads: int = 1) -> Target:
        return self._scores.around(self.target_in_z_and_t(threads))

    def target_in_z_and_t(self, threads: int) -> Target:
        target = self._target_in_v_and_h(threads)
        if target.order == 0 and self.coordinates.dim > MAX_DIM_DIFFERENCED_IN_Z:
            target = self._with_differences(target)
        return self.standardisation.standardised_target(target, self._log_factors)

    def start(self, threads: int = 1) -> Array:
        return np.zeros(self.coordinates.dim)

    @property
    def log_constant(self) -> float:
        return self.standardisation.sampled.log_constant + self.standardisation.axes.precision.log_volume

    def gaussian(self) -> LocalGaussian:
        """The Gaussian that the coordinates were built to have."""
        root = block_diag(np.eye(self.standardisation.dim), self._scores.correlation_root)
        return LocalGaussian(self.start(), DensePrecision(root), 0)

    def modes(self, rng: np.random.Generator, threads: int) -> list[LocalGaussian]:
        """`gaussian` alone, or else the several modes that a search finds with the Hypers at the evidence's mode."""
        modes = modes_of(self.standardisation.fixed, rng, threads)
        if len(modes) < 2:
            return [self.gaussian()]
        return [self._standardised(mode) for mode in modes]

    def z_and_t(self, points: Array) -> tuple[Array, Array]:
        dim = self.standardisation.dim
        return points[:, :dim], self._scores.to_t(points[:, dim:])

    def unstandardise(self, points: Array) -> None:
        """Move rows of these coordinates to the user's scale, in place."""
        standardisation, dim = self.standardisation, self.standardisation.dim
        z, t = self.z_and_t(points)
        points[:, :dim] = standardisation.unstandardise(z, t)[0]
        points[:, dim:] = standardisation.ranges.to_h(t)
        standardisation.fixed.to_user_scale(points[:, :dim])

    def _standardised(self, mode: LocalGaussian) -> LocalGaussian:
        """A mode of v at the evidence's mode, as one of all the coordinates."""
        z, root = self.standardisation.standardise_at_mode(mode)
        centre = np.append(z, np.zeros(self.standardisation.ranges.count))
        precision = DensePrecision.from_covariance_root(block_diag(root, self._scores.correlation_root))
        return LocalGaussian(centre, precision, mode.value, mode.shape)

    def _with_differences(self, target: Target) -> Target:
        """A target on (v, h) that has values alone, with a gradient by differences."""
        standardisation, ranges = self.standardisation, self.standardisation.ranges
        scales_of_h = np.where(ranges.logged, ranges.to_h(ranges.lows), standardisation.grid.widths)
        scales = np.append(standardisation.axes.precision.conditional_sds(), scales_of_h)
        differenced = QuickGradient(target, self.traits.relative_error, scales)
        # The steps for a logged h must be relative to it, so the differences in h are taken again.
        return LastDifferenced(differenced, np.where(ranges.logged, 0, ranges.lengths))


class StandardisedPosterior(InStandardCoordinates):
    """The joint posterior under the Hypers' own priors, as `fit` and `sample` draw from it."""

    def __init__(self, standardisation: Standardisation) -> None:
        nodes, ranges = standardisation.grid.nodes, standardisation.ranges
        log_jacobians = nodes[:, ranges.logged].sum(axis=1)  # of h in t
        log_priors = np.zeros(len(nodes))
        for hyper, values in zip(standardisation.sampled.hypers, ranges.to_h(nodes).T, strict=True):
            prior = hyper.compile()
            log_priors += [prior(np.array([h]))[0] for h in values]
        log_priors = np.nan_to_num(log_priors, nan=LOG_OF_NOTHING, posinf=0)
        log_marginal = standardisation.forecast.log_marginal + log_jacobians + log_priors
        super().__init__(standardisation, log_jacobians, log_marginal)

    def to_user_scale(self, points: Array) -> None:
        self.unstandardise(points)

    def _target_in_v_and_h(self, threads: int) -> Target:
        sampled = self.standardisation.sampled
        return sampled.plus_hyperpriors(sampled.conditional.log_joint(threads))


class WorkingPosterior(InStandardCoordinates):
    """The joint posterior under a working prior, as `empirical_bayes` draws from it.

    `log_prior` is the log density of t, and `log_marginal` the latest forecast of log m, at the nodes of the model's
    own Hypers.
    """

    def __init__(self, standardisation: Standardisation, log_marginal: Array, log_prior: Array) -> None:
        own = standardisation.own_forecast
        # Neither depends on an added Hyper, which is the grid's slowest axis.
        repeats = len(standardisation.grid.nodes) // len(own.grid.nodes)
        log_factors = np.tile(log_prior, repeats)
        revision = np.tile(log_marginal - own.log_marginal, repeats)
        super().__init__(standardisation, log_factors, standardisation.forecast.log_marginal + revision + log_factors)
        self._log_prior = own.grid.interpolant(log_prior[:, None])

    def log_prior(self, t: Array) -> Array:
        """The log of the working prior at rows of the model's own t."""
        return self._log_prior(t)[:, 0]

    def to_user_scale(self, points: Array) -> None:
        """Leave the draws as they are, since the estimators need their z."""

    def parameters_at(self, points: Array) -> Array:
        parameters = np.array(points, order="C")
        self.unstandardise(parameters)
        return parameters

    def _target_in_v_and_h(self, threads: int) -> Target:
        return self.standardisation.sampled.conditional.log_joint(threads)
