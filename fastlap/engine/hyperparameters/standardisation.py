"""How the posterior moves and stretches with its hyperparameters, from Gaussian fits on a grid of them.

Given t, v = centre + axes (m(t) + exp(l(t)) z) makes z about standard normal, and so about independent of t. That
centres what the data determine and non-centres the rest. Any m and l are valid: poor ones only cost draws.
"""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._core.targets.transport import Transport
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.conditional_laplace import Conditional, Conditionals
from fastlap.engine.hyperparameters.evidence_mode import NODES, EvidenceMode
from fastlap.engine.hyperparameters.grid import Grid
from fastlap.engine.hyperparameters.moment_matching import MomentMatcher
from fastlap.engine.hyperparameters.ranges import Box
from fastlap.engine.laplace.half_nat import half_nat_scales
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.model.protocols import refined
from fastlap.engine.model.stand_in import for_sampling
from fastlap.engine.model.with_hypers import ConditionalModel, WithHypers
from fastlap.errors import InferenceError

RELEVANT = 40  # nats below the peak


class HasOwnScale(ABC):
    """A model whose last coordinate may be a scale, with which the others should move as they do with a Hyper."""

    @abstractmethod
    def with_scale_as_hyper(self) -> ConditionalModel | None:
        """The same posterior with that coordinate as its first Hyper, or None if that is not worth while."""


class Standardisation(Grid):
    """v is on the internal scale of `sampled`, which is `model` or a stand-in for it. `fixed` is that at the `peak`.

    The stand-in may have a `hidden` Hyper first, for a coordinate of the model. `outer` is the grid of the model's own.
    It is `rugged` if it took extra nodes to follow.
    """

    def __init__(self, model: WithHypers, threads: int) -> None:
        own = model.conditional
        with_scale = own.with_scale_as_hyper() if isinstance(own, HasOwnScale) else None
        sampled = WithHypers(with_scale) if with_scale else model
        peak = EvidenceMode(sampled, threads)
        if sampled is model and (stand_in := for_sampling(own, model.at(peak.h))) is not own:
            assert isinstance(stand_in, ConditionalModel)
            sampled = WithHypers(stand_in)
            peak = EvidenceMode(sampled, threads)
        super().__init__(peak.box, peak.grid(), peak.widths)
        self.peak, self.fixed, self.hidden = peak.t, sampled.at(peak.h), len(sampled.hypers) - len(model.hypers)
        self.size, self.rugged = self.fixed.coordinates.dim, len(self.lines[0]) > NODES[1] + 4
        self._outwards = np.argsort(np.linalg.norm((self.nodes - peak.t) / self.box.lengths, axis=1))
        self._tabulate(peak)
        self.outer = self.summed_over_first(Box(model)) if self.hidden else self

        relevant = np.flatnonzero(self.forecast > self.forecast.max() - RELEVANT)
        points = self.centre + self._table[relevant, : self.size] @ self.axes.T
        self.fixed.to_user_scale(points)
        self.model = WithHypers(refined(own, np.hstack([points, self.box.to_h(self.nodes[relevant])])))
        self.sampled = self.model if sampled is model else sampled

    def laplace_evidence(self, threads: int) -> Array:
        """At the outer nodes, on the model's own scale and up to a constant. It is NaN where there is no mode."""
        if self.hidden:
            return self.outer.forecast
        if self.sampled is self.model:
            return self._log_evidence
        result, plain = np.empty(len(self.nodes)), Conditionals(self.model, threads)
        for i in self._outwards:
            result[i] = found.log_evidence if (found := plain.at(self.nodes[i])) and found.smooth else np.nan
        return result

    def transport(self, joint: Target, log_weights: Array) -> Transport:
        """The density of (z, t), from that of (v, h) and a further factor at each node."""
        weights = log_weights + self._table[:, self.size :].sum(axis=1)
        spline = self.interpolant(np.column_stack([self._table, weights]))
        return Transport(joint, self.centre, self.axes, list(spline.t), spline.c, self.box.logged)

    def place(self, z: Array, t: Array) -> tuple[Array, Array]:
        """v, and the log of its volume per unit of z, up to a constant. One t may serve every row."""
        means, log_scales = np.split(self._spline(t), 2, axis=-1)
        return self.centre + (means + np.exp(log_scales) * z) @ self.axes.T, log_scales.sum(axis=-1)

    def standardised_at_peak(self, gaussian: LocalGaussian) -> tuple[Array, Array]:
        means, log_scales = np.split(self._spline(self.peak), 2)
        centre = self.precision.whiten(gaussian.centre - self.centre) @ self._rotation - means
        columns = self.precision.whiten(gaussian.precision.dense_root().T) @ self._rotation
        return centre / np.exp(log_scales), (columns / np.exp(log_scales)).T

    def _tabulate(self, peak: EvidenceMode) -> None:
        joint, at_peak, count = peak.fits.joint, peak.fits.at(peak.t), len(self.nodes)
        if at_peak is None:
            raise InferenceError(f"The log posterior is not finite for any value tried in {peak.fits.model.hypers}.")
        matcher, matched = MomentMatcher(joint, self.size), list[tuple[Array, Conditional]]()
        reference = matcher.matched(at_peak, peak.h)
        self.centre, self.precision = reference.point, reference.precision
        self._rotation = _common_axes(peak, matcher, reference, at_peak.log_evidence)
        self.axes = self.precision.dense_root() @ self._rotation

        table = np.full((count, 2 * self.size + 2), np.nan)
        self._log_evidence, self.misfits = np.full(count, np.nan), np.full(count, 1e9)
        for i in self._outwards:
            t, h = self.nodes[i], self.box.to_h(self.nodes[i])
            if (laplace := peak.fits.at(t)) is None:
                continue
            nearby = min(matched, key=lambda pair: np.linalg.norm((pair[0] - t) / self.box.lengths), default=(t, None))
            found = matcher.matched(laplace, h, nearby[1])
            scales, by_scales = 1 / np.linalg.norm(found.precision.whiten(self.axes.T), axis=1), found.log_evidence
            if found is not laplace:
                matched.append((t, found))
            elif not self.fixed.traits.known_shape:
                directions = np.pad(self.axes.T, [(0, 0), (0, len(h))])
                scales = half_nat_scales(joint, np.append(found.point, h), directions, scales)
                by_scales = joint(np.append(found.point, h), 0)[0] + (self.precision.log_volume + np.log(scales).sum())
            by_fit = found.log_evidence if found.smooth else np.inf
            table[i] = (
                *self.precision.whiten(found.point - self.centre) @ self._rotation,
                *np.log(scales),
                by_scales,
                by_fit,
            )
            self._log_evidence[i] = laplace.log_evidence if laplace.smooth else np.nan
            self.misfits[i] = matcher.misfit(found.point, partial(_along, self.axes * scales), h)
        table = self.filled(table)
        self.forecast = table[:, -1] if np.isfinite(table[:, -1]).all() else table[:, -2]
        self._table, self._spline = table[:, :-2], self.interpolant(table[:, :-2])


def _along(axes: Array, z: Array) -> Array:
    return z @ axes.T


def _common_axes(peak: EvidenceMode, matcher: MomentMatcher, reference: Conditional, top: float) -> Array:
    """They whiten the posterior at the peak, and keep it uncorrelated as the hyperparameters change.

    For one prior scale and a Gaussian likelihood, that holds across the whole range.
    """
    factor = reference.precision.dense_root()
    change = np.zeros_like(factor)
    for axis, step in enumerate(np.diag(peak.inward * peak.widths)):
        for t in peak.box.clip(peak.t + np.outer([1, 2, 4], step)):  # on a plateau the data do not show until its end
            if (moved := peak.fits.at(t)) is None or moved.log_evidence < top - 0.2:
                break
        moved = moved and matcher.matched(moved, peak.box.to_h(t), reference)
        if moved and moved.smooth and reference.smooth:
            _, stretches, turn = np.linalg.svd(moved.precision.whiten(factor.T).T)
            logs = np.log(stretches) / (np.abs(np.log(stretches)).max() + 1e-9)
            change += 0.618**axis * (turn.T * logs) @ turn  # unequal, to keep the hyperparameters' groups apart
    return np.linalg.eigh(change)[1]
