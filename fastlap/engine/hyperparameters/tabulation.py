"""The posterior's mean and scales at each node of a grid of hyperparameters, along axes that all nodes share."""

from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.conditional_laplace import ConditionalGaussian
from fastlap.engine.hyperparameters.evidence_mode import EvidenceMode
from fastlap.engine.hyperparameters.grid import Forecast, HyperGrid
from fastlap.engine.hyperparameters.moment_matching import FAILED_MISFIT, MomentMatcher
from fastlap.engine.laplace.half_nat import half_nat_scales
from fastlap.errors import InferenceError

# The posterior at the mode is compared with that at the first of these many widths away where the evidence has fallen
# by VISIBLE_FALL nats. One width is usual, but on a plateau the data do not show until its end.
PROBE_WIDTHS = (1, 2, 4)
VISIBLE_FALL = 0.2  # well under the half nat that a Gaussian curve falls in one width
NO_STRETCH = 1e-9  # the log of a stretch that is only rounding; it keeps 0 / 0 away where h changes no scale
# Each hyperparameter's stretches count this much less than those of the one before. Any ratio far from a simple
# fraction keeps their groups of directions from sharing an eigenvalue, and so from mixing.
AXIS_RATIO = 0.618


class CommonAxes:
    """The columns of `matrix` whiten the `reference` Gaussian, turned by an orthogonal `rotation`.

    They are dense by nature: they are eigenvectors of the change in a whole covariance.
    """

    def __init__(self, reference: ConditionalGaussian, rotation: Array) -> None:
        self.origin = reference.centre
        self.precision = reference.precision
        self.matrix = reference.precision.dense_root() @ rotation
        self._rotation = rotation

    def components(self, deviations: Array) -> Array:
        """The multiples of the axes that add up to each deviation."""
        return self.precision.whiten(deviations) @ self._rotation


class Table(NamedTuple):
    """At each node, the posterior is near origin + axes (means + exp(log_scales) z) for a standard normal z."""

    axes: CommonAxes
    means: Array
    log_scales: Array
    forecast: Forecast
    laplace_evidence: Array  # the log of plain Laplace's, or NaN where there is no smooth mode


def tabulate(mode: EvidenceMode, grid: HyperGrid) -> Table:
    """Fit a Gaussian at every node. A node where that fails takes the values of the nearest where it does not."""
    at_mode = mode.fits.at(mode.t)
    if at_mode is None:
        raise InferenceError(f"The log posterior is not finite for any value tried in {mode.fits.model.hypers}.")
    log_joint, dim, count = mode.fits.log_joint, len(at_mode.centre), len(grid.nodes)
    matcher = MomentMatcher(log_joint, dim)
    axes = _common_axes(mode, at_mode, matcher)

    rows = np.full((count, 2 * dim + 2), np.nan)
    laplace_evidence = np.full(count, np.nan)
    misfits = np.full(count, FAILED_MISFIT)
    matched: dict[int, ConditionalGaussian] = {}
    for i in grid.outwards_from(mode.t):
        laplace = mode.fits.at(grid.nodes[i])
        if laplace is None:
            continue
        h = grid.ranges.to_h(grid.nodes[i])
        gaussian = matcher.matched(laplace, h, _nearest(matched, grid, i))
        if gaussian is not laplace:
            matched[i] = gaussian
        # The sd along each axis, given the others.
        scales = 1 / np.linalg.norm(gaussian.precision.whiten(axes.matrix.T), axis=1)
        evidence_by_scales = gaussian.log_evidence
        if gaussian is laplace and not mode.fits.model.traits.known_shape:
            scales, evidence_by_scales = _measured_scales(log_joint, np.append(laplace.centre, h), axes, scales)
        evidence_by_fit = gaussian.log_evidence if gaussian.smooth else np.inf
        means = axes.components(gaussian.centre - axes.origin)
        rows[i] = np.concatenate([means, np.log(scales), [evidence_by_scales, evidence_by_fit]])
        misfits[i] = _misfit(matcher, gaussian.centre, axes.matrix * scales, h)
        if laplace.smooth:
            laplace_evidence[i] = laplace.log_evidence

    rows = grid.filled(rows)
    by_scales, by_fit = rows[:, -2], rows[:, -1]
    # The two kinds of evidence err differently, so one kind serves every node: the fits' own, if all are smooth.
    forecast = Forecast(grid, by_fit if np.isfinite(by_fit).all() else by_scales, misfits)
    return Table(axes, rows[:, :dim], rows[:, dim : 2 * dim], forecast, laplace_evidence)


def _nearest(gaussians: dict[int, ConditionalGaussian], grid: HyperGrid, node: int) -> ConditionalGaussian | None:
    """Of the Gaussians at some nodes, the one that is nearest to this node."""
    if not gaussians:
        return None
    nodes = list(gaussians)
    return gaussians[nodes[grid.ranges.distances(grid.nodes[nodes], grid.nodes[node]).argmin()]]


def _measured_scales(log_joint: Target, point: Array, axes: CommonAxes, guesses: Array) -> tuple[Array, float]:
    """The half-nat scales at (v, h), which hold at a kink too, and the log evidence that they imply."""
    directions = np.zeros((len(guesses), len(point)))
    directions[:, : len(guesses)] = axes.matrix.T
    scales = half_nat_scales(log_joint, point, directions, guesses)
    log_volume = axes.precision.log_volume + np.log(scales).sum()
    return scales, log_joint(point, 0)[0] + log_volume


def _misfit(matcher: MomentMatcher, centre: Array, scaled_axes: Array, h: Array) -> float:
    return matcher.misfit(centre, lambda z: z @ scaled_axes.T, h)


def _common_axes(mode: EvidenceMode, at_mode: ConditionalGaussian, matcher: MomentMatcher) -> CommonAxes:
    """Axes that whiten the posterior at the mode, and keep it uncorrelated as the hyperparameters change.

    For one prior scale and a Gaussian likelihood, that holds exactly across the whole range.
    """
    reference = matcher.matched(at_mode, mode.h)
    dim = len(reference.centre)
    whitened_axes = reference.precision.unwhiten(np.eye(dim))
    change = np.zeros((dim, dim))
    for axis in range(mode.ranges.count):
        t, probe = _probe(mode, axis, at_mode.log_evidence)
        if probe is None:
            continue
        probe = matcher.matched(probe, mode.ranges.to_h(t), reference)
        if probe.smooth and reference.smooth:
            _, stretches, directions = np.linalg.svd(probe.precision.whiten(whitened_axes).T)
            relative_logs = np.log(stretches) / (np.abs(np.log(stretches)).max() + NO_STRETCH)
            change += AXIS_RATIO**axis * (directions.T * relative_logs) @ directions
    return CommonAxes(reference, np.linalg.eigh(change)[1])


def _probe(mode: EvidenceMode, axis: int, top: float) -> tuple[Array, ConditionalGaussian | None]:
    """A point along an axis at which the evidence is visibly below its `top`, and the fit there."""
    step = mode.inward * mode.widths * mode.ranges.unit(axis)
    for multiple in PROBE_WIDTHS:
        t = mode.ranges.clip(mode.t + multiple * step)
        fit = mode.fits.at(t)
        if fit is None or fit.log_evidence < top - VISIBLE_FALL:
            break
    return t, fit
