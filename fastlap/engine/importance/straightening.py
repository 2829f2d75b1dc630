"""Coordinates in which a posterior is nearly standard normal, if one parameter alone bends it or sets its width.

Given the sd t of a hierarchy, the rest are about N(c(t), L(t) L(t)'), though the whole is far from normal. Laplace's
method gives c, L and the marginal density of t at some nodes, between which they are interpolated. The new coordinates
are the normal score of t under that marginal, and L(t)^-1 (x - c(t)). The Jacobian is exact whatever the nodes, so poor
ones only make importance weights uneven.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.gradients import gradients_at
from fastlap._core.simd import simd
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.interpolation import MonotoneCubic
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.gradient_draws import antithetic_scores
from fastlap.engine.laplace.linearisation import SliceGaussian
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.probes import probe
from fastlap.engine.laplace.slices import LaplaceSlices
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.model.precision import DensePrecision

# With more coordinates, MCMC is as quick. It was for 85 effects, and took two to three times as long for 21.
MAX_DIM = 64
# The shift of the mean comes from gradients at this many draws, this many sds out, where cubic terms rule.
SLOPE_DRAWS = 64
SLOPE_REACH = 0.1
# Each coordinate is tried as the scale at this many draws. One outside the support counts as this many nats off.
SLICE_DRAWS = 30
MOST_MISFIT = 1e3
# A near tie goes to a coordinate with bounds, as a scale usually has, and whose far tail the nodes then follow.
BOUNDED_ADVANTAGE = 0.02

# The first step from the mode, in sds. Each later one is within this factor of the one before.
FIRST_STEP = 0.5
MOST_STEP_CHANGE = 1.6
# Steps aim to change no log width by more than this, and to find the centre within this many sds of its forecast.
WIDTH_CHANGE = 0.35
FORECAST_ERROR = 1
# They aim to raise the marginal's distance from its top, as a normal's in sds, by no more than this.
SCORE_CHANGE = 0.6
# The nodes end where the marginal has fallen by this many nats. It must have fallen by the second wherever they end.
FULL_FALL = 12
LEAST_FALL = 7
# Towards infinity from a bound the user's parameter grows as e^t, and a faint tail can hold most of its variance. So
# the nodes go on to this fall, which must come at this many nats a unit. It takes 2 for the variance to exist.
DEEP_FALL = 30
STEEP_SLOPE = 3
MAX_NODES_PER_SIDE = 40
# The marginal's distribution function is tabulated at this many points.
KNOTS = 200


class _Node(NamedTuple):
    """The Gaussian of the other coordinates at one value of t, and the log of the marginal density there."""

    gaussian: SliceGaussian
    log_marginal: float


class Straightened(Callback):
    """A target in the new coordinates. The first is the score of its coordinate number `scale`.

    `spans_scale` says that the nodes reach all of that coordinate's range that matters, so no neck in it is missed.
    """

    def __init__(self, target: Target, scale: int, nodes: list[_Node], spans_scale: bool) -> None:
        super().__init__(target.dim, lambda scores: self.values(scores[None])[0])
        self._inner, self.scale, self.spans_scale = target, scale, spans_scale
        points = np.array([node.gaussian.point for node in nodes])
        self._nodes, self._centres = points[:, scale], np.delete(points, scale, axis=1)
        self._roots = np.array([node.gaussian.precision.dense_root() for node in nodes])

        edges = np.linspace(self._nodes[0], self._nodes[-1], KNOTS + 2)
        log_marginal = MonotoneCubic(self._nodes, np.array([node.log_marginal for node in nodes]))
        log_masses = log_marginal((edges[:-1] + edges[1:]) / 2)
        cumulative = np.exp(np.maximum(log_masses - log_masses.max(), -FULL_FALL)).cumsum()
        self._knots = edges[1:-1]
        self._knot_scores = np.array([NormalDist().inv_cdf(share) for share in cumulative[:-1] / cumulative[-1]])

    def values(self, scores: Array) -> Array:
        points, log_jacobians = self.points_at(scores)
        return self._inner.values(points) + log_jacobians

    def points_at(self, scores: Array) -> tuple[Array, Array]:
        """The target's own coordinates for each row, and the log of the Jacobian."""
        # The map to t is linear between the knots, and goes on straight past them.
        knot = np.searchsorted(self._knot_scores[1:-1], scores[:, 0])
        slopes = (np.diff(self._knots) / np.diff(self._knot_scores))[knot]
        t = self._knots[knot] + slopes * (scores[:, 0] - self._knot_scores[knot])
        others, log_volumes = self._others_at(t, scores.T[1:])
        return np.vstack([others[: self.scale], t, others[self.scale :]]).T, simd.log(slopes) + log_volumes

    def _others_at(self, t: Array, z: Array) -> tuple[Array, Array]:
        """c(t) + L(t) z for each column, and log |L(t)|. Past the outermost nodes, c and L stay as they are."""
        places = np.interp(t, self._nodes, np.arange(len(self._nodes)))
        intervals = np.minimum(places.astype(np.int8), len(self._nodes) - 2)
        order = np.argsort(intervals, kind="stable")
        others, shares, log_volumes = z.take(order, axis=1), (places - intervals)[order], np.empty(len(t))
        ends = np.bincount(intervals).cumsum().tolist()
        for k, columns in enumerate(map(slice, [0, *ends], ends)):
            low, high = self._roots[k : k + 2] @ others[:, columns] + self._centres[k : k + 2, :, None]
            others[:, columns] = low + shares[columns] * (high - low)
            # The roots are triangular, so a blend of two has the blend of their diagonals.
            low, high = self._roots[k : k + 2].diagonal(axis1=1, axis2=2)[:, :, None]
            log_volumes[columns] = simd.log(low + shares[columns] * (high - low)).sum(axis=0)
        original = np.empty_like(order)
        original[order] = np.arange(len(t))
        return others.take(original, axis=1), log_volumes[original]


def straightened(target: Target, relative_error: float, mode: LocalGaussian, bounds: Bounds) -> Straightened | None:
    """The target in new coordinates, or None if Laplace's method fails before the marginal has fallen away.

    The scale is the coordinate that leaves the others most nearly normal when it is held at the mode.
    """
    if not (target.order and 1 < target.dim <= MAX_DIM):
        return None
    misfits = _misfits_given_each(target, mode)
    misfits[bounds.bounded] -= BOUNDED_ADVANTAGE
    scale = int(misfits.argmin())
    towards_mean = 1 if _mean_shifts(target, mode)[scale] > 0 else -1
    free = np.delete(np.arange(target.dim), scale)
    slices = LaplaceSlices(target, relative_error, free)
    root = mode.precision.dense_root()
    covariances = root @ root[scale]
    sd = math.sqrt(covariances[scale])
    inverse_root = np.linalg.inv(root)[:, free]
    try:
        first = SliceGaussian(mode.centre, DensePrecision.from_matrix(inverse_root.T @ inverse_root))
    except np.linalg.LinAlgError:
        return None
    nodes = [_Node(first, mode.value + first.precision.log_volume)]
    spans_scale = True
    for side in (towards_mean, -towards_mean):  # first towards the top, from which the falls are measured
        is_exponential = scale in bounds.bounded and math.isinf((bounds.highs if side > 0 else bounds.lows)[scale])
        wanted_fall = DEEP_FALL if is_exponential else FULL_FALL
        _walk(nodes, slices, target, side * FIRST_STEP * covariances / sd, free, wanted_fall)
        fall = max(node.log_marginal for node in nodes) - nodes[-1].log_marginal
        if not fall > LEAST_FALL or (is_exponential and not _falls_steeply(nodes, scale)):
            return None
        spans_scale &= fall > wanted_fall
        nodes.reverse()
    nodes.sort(key=lambda node: node.gaussian.point[scale])
    return Straightened(target, scale, nodes, spans_scale)


def _falls_steeply(nodes: list[_Node], scale: int) -> bool:
    """Whether the marginal falls steeply to the last node, from the one before and from its top."""
    top, end = max(nodes, key=lambda node: node.log_marginal), nodes[-1]
    return all(
        node.log_marginal - end.log_marginal > STEEP_SLOPE * abs(node.gaussian.point - end.gaussian.point)[scale]
        for node in (nodes[-2], top)
    )


def _mean_shifts(target: Target, mode: LocalGaussian) -> Array:
    """In proportion to how many sds each coordinate's mean is from its mode, to first order."""
    precision = mode.precision
    offsets = SLOPE_REACH * precision.unwhiten(antithetic_scores(SLOPE_DRAWS, target.dim))
    mean_gradient = np.nan_to_num(gradients_at(target, mode.centre + offsets)).mean(axis=0)
    return precision.unwhiten(precision.whiten_gradients(mean_gradient)) / np.sqrt(precision.variances())


def _misfits_given_each(target: Target, mode: LocalGaussian) -> Array:
    """For each coordinate, how far the log density is from the Gaussian's while that one stays at the mode."""
    root = mode.precision.dense_root()
    axes = root / np.linalg.norm(root, axis=1)[:, None]
    z = antithetic_scores(SLICE_DRAWS, target.dim)
    z = z - (axes @ z.T)[:, :, None] * axes[:, None, :]
    differences = probe(target, mode.centre + z @ root.T) - mode.value + np.square(z).sum(axis=2) / 2
    return np.log1p(np.minimum(np.abs(differences), MOST_MISFIT)).mean(axis=1)  # in logs, lest one draw decide


def _walk(nodes: list[_Node], slices: LaplaceSlices, target: Target, step: Array, free: Indices, fall: float) -> None:
    """Add nodes after the last, beginning with this step, until the marginal has had this fall or no Gaussian fits."""
    top = max(node.log_marginal for node in nodes)
    for _ in range(MAX_NODES_PER_SIDE):
        last = nodes[-1]
        forecast = last.gaussian.point + step
        fit = slices.fit(last.gaussian._replace(point=forecast))
        if fit is None:
            break
        log_marginal = target(fit.point, 0)[0] + fit.precision.log_volume
        nodes.append(_Node(fit, log_marginal))
        top = max(top, log_marginal)
        if top - log_marginal > fall:
            break
        widenings = fit.precision.dense_root().diagonal() / last.gaussian.precision.dense_root().diagonal()
        changes = [
            np.abs(np.log(widenings)).max() / WIDTH_CHANGE,
            math.sqrt(np.linalg.norm(fit.precision.whiten((fit.point - forecast)[free])) / FORECAST_ERROR),
            (math.sqrt(2 * (top - log_marginal)) - math.sqrt(2 * (top - last.log_marginal))) / SCORE_CHANGE,
        ]
        step = (fit.point - last.gaussian.point) / min(max(*changes, 1 / MOST_STEP_CHANGE), MOST_STEP_CHANGE)
