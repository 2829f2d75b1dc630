"""A Matern prior on products of waves."""

import math
from collections.abc import Sequence

import numpy as np

from fastlap._util.grids import grid
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.densities.selection.smoothness.dense_family import DenseFamily, FamilyMember
from fastlap.densities.selection.smoothness.roughness import TREND_SCALE
from fastlap.priors.gaussian_form import GaussianForm

# The frequency, in half waves across an axis, at which the level is given. It is about the finest that a moderate
# sample resolves, so the level and the smoothness are nearly independent in the posterior.
REFERENCE_FREQUENCY = 5.0
# Log precisions are held within this, which is far beyond any effect and far from overflow.
LOG_PRECISION_LIMIT = 100

# The places of the parameters in theta. The log squared stretches of the axes follow.
LEVEL, LOG_SMOOTHNESS, LOG_SQUARED_CORNER, TREND_LOG_PRECISION = range(4)

# The mean and sd of the normal prior on each. They are wide, and mainly give the search a start and a curvature.
LEVEL_PRIOR = (3, 4)  # an sd of about a fifth of a nat for a wave of the reference frequency
LOG_SMOOTHNESS_PRIOR = (math.log(3.5), 0.5)  # in two dimensions, Matern's 5/2: twice differentiable
LOG_SQUARED_CORNER_PRIOR = (math.log(4), 2)  # correlations reach about one wave across an axis
TREND_LOG_PRECISION_PRIOR = (-2 * math.log(TREND_SCALE), 3)
LOG_SQUARED_STRETCH_PRIOR = (0, 2)  # one axis may well be three times as rough as another


class MaternFamily(DenseFamily):
    """Independent normal priors on the products of some `factors`, each of which has its functions in order of
    frequency:

        log precision = level + smoothness * log((corner^2 + sum of (stretch * frequency)^2) / REFERENCE_FREQUENCY^2)

    The trends, which are the terms of a normal law (those of degree one and two), get a variance of their own on top.
    `indices` has a row for each product, which says which function of each factor it takes. Zero is the constant.
    """

    label = "Matern spectrum"

    def __init__(self, factors: Sequence[Basis], most_nodes: int) -> None:
        self.most_nodes = most_nodes
        self.indices = grid([np.arange(factor.size + 1.0) for factor in factors])[1:]
        periodic = np.array([factor.axis.periodic for factor in factors])
        # A sine and its cosine share a frequency. The j-th of `Waves` has about j - 1 half waves, but the first more.
        frequencies = np.where(
            periodic, 2 * np.ceil(self.indices / 2), np.maximum(self.indices - 1, 2 * self.indices / 3)
        )
        self._squares = np.column_stack([np.ones(len(frequencies)), frequencies**2])  # the first is for the corner
        self._is_trend = np.where(periodic, frequencies, self.indices).sum(axis=1) <= 2

        priors = [LEVEL_PRIOR, LOG_SMOOTHNESS_PRIOR, LOG_SQUARED_CORNER_PRIOR, TREND_LOG_PRECISION_PRIOR]
        priors += [LOG_SQUARED_STRETCH_PRIOR for _ in factors]
        self.prior_means, self._prior_sds = np.array(priors).T

    def at(self, theta: Array) -> FamilyMember:
        smoothness = math.exp(theta[LOG_SMOOTHNESS])
        terms = self._squares * np.exp(np.append(theta[LOG_SQUARED_CORNER], theta[TREND_LOG_PRECISION + 1 :]))
        sums = terms.sum(axis=1)
        logs = np.log(sums / REFERENCE_FREQUENCY**2)
        matern_variances = np.exp(-np.clip(theta[LEVEL] + smoothness * logs, -LOG_PRECISION_LIMIT, LOG_PRECISION_LIMIT))
        variances = matern_variances + np.where(self._is_trend, math.exp(-theta[TREND_LOG_PRECISION]), 0)

        # The log precision of a sum of two variances moves with that of each, in proportion to its share.
        matern_shares = matern_variances / variances
        matern_slopes = np.column_stack([np.ones(len(logs)), smoothness * logs, smoothness * terms / sums[:, None]])
        jacobian = np.insert(matern_shares[:, None] * matern_slopes, TREND_LOG_PRECISION, 1 - matern_shares, axis=1)

        root = 1 / np.sqrt(variances)
        return FamilyMember(GaussianForm.diagonal(root), 2 * float(np.log(root).sum()), root, jacobian)

    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        z = (theta - self.prior_means) / self._prior_sds
        value = -float(z @ z / 2 + np.log(self._prior_sds).sum())
        return value, -z / self._prior_sds, np.diag(self._prior_sds**-2)

    def stiffened(self, theta: Array, amount: float) -> Array:
        """The parameters under which every log precision is greater by this amount."""
        stiffer = theta.copy()
        stiffer[[LEVEL, TREND_LOG_PRECISION]] += amount
        return stiffer
