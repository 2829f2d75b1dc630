"""A stand-in for sampling a model with hyperparameters, in the coordinates of guide.py."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from fastlap._core.targets.differences import QuickGradient
from fastlap._core.targets.hyper import LastDifferenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.normal_scores import Scores
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import modes_of
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.stand_in import StandIn

# Differences in z are the more accurate, but past this many coordinates their products with the axes cost too much.
MANY = 48


class StandardisedPosterior(StandIn):
    """Its coordinates are z, and the normal scores of t. All are about standard normal."""

    def __init__(self, guide: Standardisation) -> None:
        priors = [hyper.compile() for hyper in guide.sampled.hypers]
        rows, log_slopes = guide.box.to_h(guide.nodes)[:, :, None], guide.nodes @ guide.box.logged  # of h in t
        log_priors = [sum(prior(h)[0] for prior, h in zip(priors, row, strict=True)) for row in rows]
        self._prepare(guide, log_slopes, guide.forecast + log_slopes + np.nan_to_num(log_priors, nan=-1e300, posinf=0))

    def _prepare(self, guide: Standardisation, log_weights: Array, log_marginal: Array) -> None:
        traits = replace(
            guide.model.traits,
            funnel_free=guide.fixed.traits.funnel_free,
            independent_coordinates=guide.box.count,
            hmc_slowdown=guide.model.coordinates.dim**0.25,  # as the length of NUTS's paths grows
        )
        StandIn.__init__(self, guide.model, traits)
        self.guide, self._log_weights, self.scores = guide, log_weights, Scores(guide, log_marginal)

    def target(self, threads: int = 1) -> Target:
        return self.scores.around(self.target_in_t(threads))

    def target_in_t(self, threads: int) -> Target:
        guide, joint = self.guide, self._joint(threads)
        if joint.order == 0 and self.coordinates.dim > MANY:
            sds = guide.precision.conditional_sds()
            # The steps for h must be relative, so its own differences are taken again.
            of_h = np.where(guide.box.logged, guide.box.to_h(guide.box.lows), guide.widths)
            joint = QuickGradient(joint, self.traits.relative_error, np.append(sds, of_h))
            joint = LastDifferenced(joint, np.where(guide.box.logged, 0, guide.box.lengths))
        return guide.transport(joint, self._log_weights)

    def start(self, threads: int = 1) -> Array:
        return np.zeros(self.coordinates.dim)

    @property
    def log_constant(self) -> float:
        return self.guide.sampled.log_constant + self.guide.precision.log_volume

    def gaussian(self) -> LocalGaussian:
        return LocalGaussian(self.start(), DensePrecision(block_diag(np.eye(self.guide.size), self.scores.factor)), 0)

    def split(self, points: Array) -> tuple[Array, Array]:
        """z and t."""
        return points[:, : self.guide.size], self.scores.to_t(points[:, self.guide.size :])

    def modes(self, rng: np.random.Generator, threads: int) -> list[LocalGaussian]:
        """Those that a search finds with the hyperparameters at their peak."""
        guide, own, found = self.guide, self.gaussian(), []
        modes = modes_of(guide.fixed, rng, threads)
        for mode in modes if len(modes) > 1 else ():
            z, root = guide.standardised_at_peak(mode)
            precision = DensePrecision.from_covariance_root(block_diag(root, self.scores.factor))
            found.append(LocalGaussian(np.append(z, own.centre[guide.size :]), precision, mode.value, mode.shape))
        return found or [own]

    def to_user_scale(self, points: Array) -> None:
        size, (z, t) = self.guide.size, self.split(points)
        points[:, :size], points[:, size:] = self.guide.place(z, t)[0], self.guide.box.to_h(t)
        self.guide.fixed.to_user_scale(points[:, :size])

    def _joint(self, threads: int) -> Target:
        return self.guide.sampled.plus_hyperpriors(self.guide.sampled.conditional.log_joint(threads))


class Working(StandardisedPosterior):
    """Under a working prior with this log density of t at the outer nodes. Its draws stay on the internal scale."""

    def __init__(self, guide: Standardisation, forecast: Array, log_prior: Array) -> None:
        prior, revision = (np.resize(one, len(guide.nodes)) for one in (log_prior, forecast - guide.outer.forecast))
        self._prepare(guide, prior, guide.forecast + revision + prior)
        self.log_prior = guide.outer.interpolant(log_prior[:, None])

    def to_user_scale(self, points: Array) -> None:
        pass

    def _joint(self, threads: int) -> Target:
        return self.guide.sampled.conditional.log_joint(threads)
