"""A stand-in for sampling a Gaussian GLM that has few rows for its coefficients.

Such a model can fit its data exactly, so as sigma falls its posterior narrows into a funnel. But given sigma the
coefficients are normal, and their standard scores are independent of it.
"""

import numpy as np

from fastlap._core.regression.collapsed import CollapsedTarget
from fastlap._util.repeats import column_sum
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model, Traits
from fastlap.engine.model.stand_in import StandIn
from fastlap.priors.gaussian import GaussianForm
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import Rows


class CollapsedModel(StandIn):
    """Coefficients = mean + axes @ a. The prior of a is standard normal, and seen_k ~ N(gains_k a_k, sigma^2)."""

    log_constant = 0.0

    def __init__(
        self,
        model: Model,
        rows: Rows,
        layout: Layout,
        form: GaussianForm,
        prior_shear: Array,
        prior_mean_of_sigma: float,
    ) -> None:
        # It is not `proper`, as its target leaves out the constant.
        super().__init__(model, Traits(known_shape=True, exact_derivatives=True, modes_are_near=True, funnel_free=True))
        matrix, response, p = rows.matrix, rows.response, layout.p
        # The prior's own coordinates differ from the internal ones in the intercept alone.
        mean_and_root = np.vstack([form.mean, np.linalg.inv(form.root()).T])
        mean_and_root[:, layout.intercept or 0] -= mean_and_root @ prior_shear
        self._mean, root = mean_and_root[0], mean_and_root[1:].T

        scales = np.sqrt(response.weights)
        design = matrix.read(0, matrix.blocks).T * scales[:, None]
        residuals = scales * (response.y - response.offset) - design @ self._mean
        left, gains, right = np.linalg.svd(design @ root, full_matrices=matrix.n < p)
        seen = residuals @ left
        unseen = float(np.sum((residuals - left @ seen) ** 2)) if matrix.n > p else 0.0
        self._target = CollapsedTarget(
            p + 1, gains**2, seen**2, column_sum(response.weights) - len(gains), unseen, prior_mean_of_sigma
        )
        self._axes = root @ right.T
        self._gains, self._seen = (np.pad(values, (0, p - len(gains))) for values in (gains, seen))

    def target(self, threads: int = 1) -> CollapsedTarget:
        return self._target

    def start(self, threads: int = 1) -> Array:
        return np.append(np.zeros(self.coordinates.dim - 1), self._original.start()[-1])

    def to_user_scale(self, points: Array) -> None:
        noise = np.exp(2 * points[:, -1:])
        totals = self._gains**2 + noise
        points[:, :-1] = (
            self._mean + (self._gains * self._seen / totals + points[:, :-1] * np.sqrt(noise / totals)) @ self._axes.T
        )
        self._original.to_user_scale(points)
