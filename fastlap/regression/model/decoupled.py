"""A stand-in for sampling a Gaussian GLM that has few rows for its coefficients.

Such a model can fit its data exactly, so as sigma falls its posterior narrows into a funnel. But given sigma the
coefficients are normal, and their standard scores are independent of it.
"""

from typing import TYPE_CHECKING

import numpy as np

from fastlap._core.regression.decoupled import DecoupledGaussian
from fastlap._util.types import Array
from fastlap.engine.model.stand_in import StandIn
from fastlap.priors.gaussian import GaussianForm

if TYPE_CHECKING:
    from fastlap.regression.model.glm import GLM


class Decoupled(StandIn):
    """Coefficients = mean + axes @ a. The prior of a is standard normal, and seen_k ~ N(gains_k a_k, sigma^2)."""

    funnel_free, log_constant = True, 0.0

    def __init__(self, model: "GLM", form: GaussianForm, prior_shear: Array, prior_mean_of_sigma: float) -> None:
        super().__init__(model)
        self.proper = False  # its target leaves out the constant
        matrix, response, p = model.local_rows("Sampling").matrix, model.response, model.layout.p
        # The prior's own coordinates differ from the internal ones in the intercept alone.
        mean_and_root = np.vstack([form.mean, np.linalg.inv(form.root()).T])
        mean_and_root[:, model.layout.intercept or 0] -= mean_and_root @ prior_shear
        self._mean, root = mean_and_root[0], mean_and_root[1:].T

        scales = np.sqrt(response.weights)
        design = matrix.read(0, matrix.blocks).T * scales[:, None]
        residuals = scales * (response.y - response.offset) - design @ self._mean
        left, gains, right = np.linalg.svd(design @ root, full_matrices=matrix.n < p)
        seen = residuals @ left
        unseen = float(np.sum((residuals - left @ seen) ** 2)) if matrix.n > p else 0.0
        self._target = DecoupledGaussian(p + 1, gains**2, seen**2, model.n - len(gains), unseen, prior_mean_of_sigma)
        self._axes = root @ right.T
        self._gains, self._seen = (np.pad(values, (0, p - len(gains))) for values in (gains, seen))

    def target(self, threads: int = 1) -> DecoupledGaussian:
        return self._target

    def start(self, threads: int = 1) -> Array:
        return np.append(np.zeros(self.dim - 1), self._original.start()[-1])

    def to_user_scale(self, points: Array) -> None:
        noise = np.exp(2 * points[:, -1:])
        totals = self._gains**2 + noise
        points[:, :-1] = (
            self._mean + (self._gains * self._seen / totals + points[:, :-1] * np.sqrt(noise / totals)) @ self._axes.T
        )
        self._original.to_user_scale(points)
