"""Standard scores for a posterior that moves and stretches with its hyperparameters.

Given t, v = origin + axes (m(t) + exp(l(t)) z) makes z about standard normal, and so about independent of t. That
centres what the data determine and non-centres the rest. Any m and l are valid: poor ones only cost draws.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import block_diag

from fastlap._core.targets.affine import Affine
from fastlap._core.targets.target import Target
from fastlap._core.targets.transport import Transport
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.conditional_laplace import ConditionalLaplace
from fastlap.engine.hyperparameters.evidence_mode import EvidenceMode
from fastlap.engine.hyperparameters.ranges import HyperRanges
from fastlap.engine.hyperparameters.tabulation import tabulate
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.model.protocols import refined
from fastlap.engine.model.stand_in import for_sampling
from fastlap.engine.model.with_hypers import ConditionalModel, WithHypers
from fastlap.engine.progress import phase

# An approximate target must be accurate at every node within this many nats of the top. No working prior lifts the
# others far enough to be visited.
RELEVANT_NATS = 40


class HasOwnScale(ABC):
    """A model whose last coordinate may be a scale, with which the others should move as they do with a Hyper."""

    @abstractmethod
    def with_scale_as_hyper(self) -> ConditionalModel | None:
        """The same posterior with that coordinate as its first Hyper, or None if that is not worth while."""


class Standardisation:
    """The map between v and z, from Gaussian fits on a grid of t.

    Attributes
    ----------
    model
        The model that was given, refined if its target was too coarse.
    sampled
        That model, or the same posterior in a form that suits a sampler better. v is on its internal scale.
    fixed
        `sampled` with its Hypers fixed at the mode of the evidence.
    dim
        The length of v and of z.
    added_hypers
        How many Hypers `sampled` has before the model's own: one if a scale has become a Hyper, and otherwise none.
    grid, forecast
        The nodes over all the Hypers of `sampled`, and what the fits say at them.
    own_forecast
        The same over the model's own Hypers.
    """

    def __init__(self, model: WithHypers, threads: int) -> None:
        phase("Fitting Gaussians over the Hypers' range")
        sampled, mode = _form_to_sample(model, threads)
        self.fixed = sampled.at(mode.h)
        self.dim = self.fixed.coordinates.dim
        self.added_hypers = len(sampled.hypers) - len(model.hypers)
        self.ranges = mode.ranges
        self.grid = mode.grid()
        self._mode = mode.t

        self._table = table = tabulate(mode, self.grid)
        self.axes = table.axes
        self._spline = self.grid.interpolant(np.hstack([table.means, table.log_scales]))
        self.forecast = self.own_forecast = table.forecast
        if self.added_hypers:
            self.own_forecast = table.forecast.without_first_axis(HyperRanges(model))

        self.model = WithHypers(refined(model.conditional, self._relevant_means()))
        self.sampled = self.model if sampled is model else sampled

    def unstandardise(self, z: Array, t: Array) -> tuple[Array, Array]:
        """v, and the log of its volume per unit of z, up to a constant. One t may serve every row of z."""
        means, log_scales = np.split(self._spline(t), 2, axis=-1)
        v = self.axes.origin + (means + np.exp(log_scales) * z) @ self.axes.matrix.T
        return v, log_scales.sum(axis=-1)

    def standardise_at_mode(self, gaussian: LocalGaussian) -> tuple[Array, Array]:
        """The mean of z and a root of its covariance, if v has this Gaussian and t is at the evidence's mode."""
        means, log_scales = np.split(self._spline(self._mode), 2)
        centre = self.axes.components(gaussian.centre - self.axes.origin) - means
        columns = self.axes.components(gaussian.precision.unwhiten(np.eye(self.dim)))
        return centre / np.exp(log_scales), (columns / np.exp(log_scales)).T

    def standardised_target(self, target: Target, log_factors: Array) -> Target:
        """The density of (z, t), from a target on (v, h) and the log of a further factor at each node."""
        table = self._table
        log_volumes = table.log_scales.sum(axis=1)
        spline = self.grid.interpolant(np.column_stack([table.means, table.log_scales, log_factors + log_volumes]))
        count = self.ranges.count
        axes = block_diag(self.axes.matrix.T, np.eye(count))
        along_axes = Affine(target, np.append(self.axes.origin, np.zeros(count)), axes)
        return Transport(along_axes, list(spline.t), spline.c, self.ranges.logged, self.dim)

    def laplace_evidence(self, threads: int) -> Array:
        """Laplace's log evidence at the nodes of `own_forecast`, up to a constant. It is NaN where there is no mode."""
        if self.added_hypers:
            return self.own_forecast.log_marginal
        if self.sampled is self.model:
            return self._table.laplace_evidence
        # Laplace's approximation depends on the coordinates, and the user knows only the model's own.
        fits = ConditionalLaplace(self.model, threads)
        result = np.full(len(self.grid.nodes), np.nan)
        for i in self.grid.outwards_from(self._mode):
            fit = fits.at(self.grid.nodes[i])
            if fit is not None and fit.smooth:
                result[i] = fit.log_evidence
        return result

    def _relevant_means(self) -> Array:
        """The posterior's mean followed by h, on the user's scale, at each node that the chains may visit."""
        log_marginal = self.forecast.log_marginal
        relevant = log_marginal > log_marginal.max() - RELEVANT_NATS
        points = self.axes.origin + self._table.means[relevant] @ self.axes.matrix.T
        self.fixed.to_user_scale(points)
        return np.hstack([points, self.ranges.to_h(self.grid.nodes[relevant])])


def _form_to_sample(model: WithHypers, threads: int) -> tuple[WithHypers, EvidenceMode]:
    """The form of the posterior that suits a sampler best, and the mode of its evidence."""
    own = model.conditional
    with_scale = own.with_scale_as_hyper() if isinstance(own, HasOwnScale) else None
    if with_scale is not None:
        sampled = WithHypers(with_scale)
        return sampled, EvidenceMode(sampled, threads)
    mode = EvidenceMode(model, threads)
    stand_in = for_sampling(own, model.at(mode.h))
    if stand_in is own:
        return model, mode
    assert isinstance(stand_in, ConditionalModel)
    sampled = WithHypers(stand_in)
    return sampled, EvidenceMode(sampled, threads)
