"""A posterior's own mean and covariance in place of Laplace's, where it has few coordinates and is not Gaussian."""

import math
from collections.abc import Callable

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.conditional_laplace import Conditional
from fastlap.engine.importance.components import finite_values

MAX_DIM, DRAWS, TRIAL_DRAWS, ROUNDS, DF = 16, 768, 48, 6, 6
CLOSE = 0.15  # a misfit that leaves nothing to gain


class MomentMatcher:
    """Adaptive importance sampling from a t. The noise is fixed, so results are smooth in h and depend on no seed."""

    def __init__(self, joint: Target, size: int) -> None:
        self._joint, rng = joint, np.random.default_rng(0)
        normals = rng.standard_normal((DRAWS // 2, min(size, MAX_DIM)))
        half = normals * np.sqrt(DF / rng.chisquare(DF, (len(normals), 1)))
        self._noise = np.vstack([half, -half])
        self._trial = rng.standard_normal((TRIAL_DRAWS, size))
        self._log_densities = -(DF + size) / 2 * np.log1p((self._noise**2).sum(axis=1) / DF)
        self._log_gaussian_mass = np.logaddexp.reduce(-(self._noise**2).sum(axis=1) / 2 - self._log_densities)

    @np.errstate(all="ignore")
    def matched(self, laplace: Conditional, h: Array, nearby: Conditional | None = None) -> Conditional:
        """Starting from the moments at a `nearby` h, if they are closer."""
        if len(laplace.point) > MAX_DIM:
            return laplace
        if laplace.smooth and self.misfit(laplace.point, laplace.precision.unwhiten, h) < CLOSE:
            return laplace
        best, efficiency = max((self._step(start, h) for start in (laplace, nearby) if start), key=lambda pair: pair[1])
        for _ in range(ROUNDS):
            before, (best, efficiency) = efficiency, self._step(best, h)
            if efficiency > 0.3 and efficiency < 1.15 * before:
                break
        return best if efficiency > 0.08 else laplace

    @np.errstate(all="ignore")
    def misfit(self, point: Array, unwhiten: Callable[[Array], Array], h: Array) -> float:
        """About the sd of the log ratio of the posterior to this Gaussian. Two draws may be outliers."""
        log_ratios = self._values(point + unwhiten(self._trial), h) + (self._trial**2).sum(axis=1) / 2
        return float(np.nan_to_num(np.ptp(np.sort(log_ratios)[[2, -3]]) / 3.2, nan=1e9, posinf=1e9))

    def _step(self, start: Conditional, h: Array) -> tuple[Conditional, float]:
        log_weights = self._values(start.point + start.precision.unwhiten(self._noise), h) - self._log_densities
        log_mass = np.logaddexp.reduce(log_weights)
        if not math.isfinite(log_mass):
            return start, 0
        weights = np.exp(log_weights - log_mass)
        efficiency = 1 / (DRAWS * weights @ weights)
        weights = np.minimum(weights, DRAWS**-0.5)  # so that one lucky draw cannot decide
        cov = np.atleast_2d(np.cov(self._noise.T, aweights=weights + 1e-6, ddof=0))
        point = start.point + start.precision.unwhiten(weights @ self._noise / weights.sum())
        log_evidence = log_mass - self._log_gaussian_mass + start.precision.log_volume
        return Conditional(point, start.precision.adapted(np.linalg.cholesky(cov)), float(log_evidence), True), float(
            efficiency
        )

    def _values(self, points: Array, h: Array) -> Array:
        return finite_values(self._joint, np.hstack([points, np.broadcast_to(h, (len(points), len(h)))]))
