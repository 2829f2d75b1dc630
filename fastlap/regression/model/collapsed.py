"""A stand-in for sampling a least squares model that has few rows for its coefficients.

Such a model can fit its data exactly, so as sigma falls its posterior narrows into a funnel. But under a normal prior
the coefficients can be integrated out, which leaves the marginal posterior of sigma. Given sigma they are normal, and
their standard scores are independent of it. Those scores and log sigma are the coordinates here.
"""

import numpy as np

from fastlap._core.regression.collapsed import CollapsedTarget
from fastlap._util.repeats import column_sum
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model, Traits
from fastlap.engine.model.stand_in import StandIn
from fastlap.families import Family
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.data.rows import Rows
from fastlap.regression.model.prior import CoefficientPrior


class CollapsedModel(StandIn):
    """A singular value decomposition splits the regression into independent ones, each of a single coefficient.

    The coefficients are mean + axes @ a, where a is standard normal under the prior. The data give one rotated response
    for each a_k, which is N(singular_value_k a_k, sigma^2). The work is dense by nature.
    """

    log_constant = 0.0  # it is not `proper`, so nothing reads this

    def __init__(
        self, model: Model, rows: Rows, family: Family, prior: CoefficientPrior, prior_mean_of_sigma: float
    ) -> None:
        super().__init__(model, Traits(known_shape=True, exact_derivatives=True, modes_are_near=True, funnel_free=True))
        assert isinstance(prior.form, GaussianForm)
        self._mean = prior.to_internal(prior.form.mean)
        prior_root = prior.to_internal(np.linalg.inv(prior.form.root()).T).T  # of the prior's covariance

        response, n, p = rows.response, rows.matrix.n, rows.matrix.p
        root_weights = np.sqrt(response.weights)
        X = rows.transposed().T * root_weights[:, None]
        residuals = root_weights * (family.columns(response)[1] - response.offset) - X @ self._mean
        left, singular_values, right = np.linalg.svd(X @ prior_root, full_matrices=n < p)
        rotated = residuals @ left
        unexplained = float(np.sum((residuals - left @ rotated) ** 2)) if n > p else 0.0
        spare = column_sum(response.weights) - len(rotated)
        self._target = CollapsedTarget(p + 1, singular_values**2, rotated**2, spare, unexplained, prior_mean_of_sigma)

        # With fewer rows than coefficients, the data say nothing along the last axes.
        self._axes = prior_root @ right.T
        self._singular_values = np.pad(singular_values, (0, p - len(rotated)))
        self._rotated = np.pad(rotated, (0, p - len(rotated)))

    def target(self, threads: int = 1) -> CollapsedTarget:
        return self._target

    def start(self, threads: int = 1) -> Array:
        return np.append(np.zeros(self.coordinates.dim - 1), self._original.start()[-1])

    def to_user_scale(self, points: Array) -> None:
        noise_variance = np.exp(2 * points[:, -1:])
        marginal_variances = self._singular_values**2 + noise_variance
        means = self._singular_values * self._rotated / marginal_variances
        sds = np.sqrt(noise_variance / marginal_variances)
        points[:, :-1] = self._mean + (means + points[:, :-1] * sds) @ self._axes.T
        self._original.to_user_scale(points)
