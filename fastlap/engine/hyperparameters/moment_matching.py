"""A posterior's own mean and covariance in place of Laplace's, where it has few coordinates and is not Gaussian.

The moments only choose coordinates, so the numbers here trade time against the samplers' efficiency.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.conditional_laplace import ConditionalGaussian
from fastlap.engine.laplace.probes import probe

DRAWS = 768  # for one round of importance sampling
MAX_DIM = 16  # which leaves about five draws for each mean and covariance; more coordinates would make them noise
DEGREES_OF_FREEDOM = 6  # of the proposal, whose tails must be heavier than the posterior's
WEIGHT_FLOOR = 1e-6  # added to every weight, so that the covariance is definite even if a few draws hold them all

MAX_ROUNDS = 6  # after the first; a limit on the work at a node whose proposal does not settle
GOOD_EFFICIENCY = 0.3  # effective draws per draw, from which on the rounds stop once they gain little
WORTHWHILE_GAIN = 1.15  # the factor by which a round must then raise the efficiency to earn another
LEAST_EFFICIENCY = 0.08  # about 60 effective draws; moments from fewer are no better than Laplace's

TRIAL_DRAWS = 48  # for a misfit, which is needed at every node and only roughly
TRIAL_OUTLIERS = 2  # dropped from each end
TRIAL_RANGE = 3.2  # the expected range of the rest, if they are standard normal
CLOSE_MISFIT = 0.15  # importance weights with this sd in the log lose 2% of their draws, so nothing is left to gain
FAILED_MISFIT = 1e9  # where the density is zero or undefined; it is finite, so that ratios of misfits are too


class _Round(NamedTuple):
    gaussian: ConditionalGaussian
    efficiency: float  # of the draws that gave it


class MomentMatcher:
    """Adaptive importance sampling from a t.

    The noise comes from a fixed seed, so results are smooth in h, and do not depend on the user's seed.
    """

    def __init__(self, log_joint: Target, dim: int) -> None:
        self._log_joint = log_joint
        rng = np.random.default_rng(0)
        normals = rng.standard_normal((DRAWS // 2, min(dim, MAX_DIM)))
        half = normals * np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (len(normals), 1)))
        self._noise = np.vstack([half, -half])
        self._trial_noise = rng.standard_normal((TRIAL_DRAWS, dim))
        squares = (self._noise**2).sum(axis=1)
        self._log_densities = -(DEGREES_OF_FREEDOM + dim) / 2 * np.log1p(squares / DEGREES_OF_FREEDOM)
        # Dividing by what the same draws give for a standard normal puts the evidence on the scale of Laplace's.
        self._log_gaussian_mass = np.logaddexp.reduce(-squares / 2 - self._log_densities)

    @np.errstate(all="ignore")
    def matched(
        self, laplace: ConditionalGaussian, h: Array, nearby: ConditionalGaussian | None = None
    ) -> ConditionalGaussian:
        """The Gaussian with the posterior's moments at h, or `laplace` itself if that is as good as can be found.

        It starts from the moments at a `nearby` h, if they are the closer.
        """
        if len(laplace.centre) > MAX_DIM:
            return laplace
        if laplace.smooth and self.misfit(laplace.centre, laplace.precision.unwhiten, h) < CLOSE_MISFIT:
            return laplace
        starts = [laplace] if nearby is None else [laplace, nearby]
        latest = max((self._round(start, h) for start in starts), key=lambda found: found.efficiency)
        for _ in range(MAX_ROUNDS):
            before = latest.efficiency
            latest = self._round(latest.gaussian, h)
            if GOOD_EFFICIENCY < latest.efficiency < WORTHWHILE_GAIN * before:
                break
        return latest.gaussian if latest.efficiency > LEAST_EFFICIENCY else laplace

    @np.errstate(all="ignore")
    def misfit(self, centre: Array, unwhiten: Callable[[Array], Array], h: Array) -> float:
        """About the sd of the log ratio of the posterior to the Gaussian of centre + unwhiten(z)."""
        noise = self._trial_noise
        log_ratios = np.sort(self._values(centre + unwhiten(noise), h) + (noise**2).sum(axis=1) / 2)
        spread = (log_ratios[-1 - TRIAL_OUTLIERS] - log_ratios[TRIAL_OUTLIERS]) / TRIAL_RANGE
        return float(spread) if math.isfinite(spread) else FAILED_MISFIT

    def _round(self, start: ConditionalGaussian, h: Array) -> _Round:
        """The weighted moments of draws around `start`."""
        log_weights = self._values(start.centre + start.precision.unwhiten(self._noise), h) - self._log_densities
        log_mass = np.logaddexp.reduce(log_weights)
        if not math.isfinite(log_mass):
            return _Round(start, 0)
        weights = np.exp(log_weights - log_mass)
        efficiency = 1 / (DRAWS * weights @ weights)

        weights = np.minimum(weights, DRAWS**-0.5)  # truncated, so that one lucky draw cannot decide
        centre = start.centre + start.precision.unwhiten(weights @ self._noise / weights.sum())
        cov = np.atleast_2d(np.cov(self._noise.T, aweights=weights + WEIGHT_FLOOR, ddof=0))
        precision = start.precision.adapted(np.linalg.cholesky(cov))
        log_evidence = log_mass - self._log_gaussian_mass + start.precision.log_volume
        return _Round(ConditionalGaussian(centre, precision, float(log_evidence), smooth=True), float(efficiency))

    def _values(self, points: Array, h: Array) -> Array:
        return probe(self._log_joint, np.hstack([points, np.broadcast_to(h, (len(points), len(h)))]))
