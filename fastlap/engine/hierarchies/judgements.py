"""What a walk shows of its scale: whether it is one, whether the fits follow it, and whether its funnel is gone."""

import math

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.engine.hierarchies.axes import Axes
from fastlap.engine.hierarchies.fits import Fit, Fitter
from fastlap.engine.hierarchies.walks import FULL_FALL, Walk

FEWEST_NODES = 4  # for a cubic spline
# Over this many nats around its top, the first scale must change the posterior's log volume by this much, and this
# share of its changes must be the same way. A bend or a kink does not.
BULK_FALL = 5
LEAST_VOLUME_CHANGE = 0.5
STEADY_SHARE = 0.9
# It must change this many times what any one axis does, or else keep that axis's log sd this near to a straight line.
SEVERAL_AXES = 2
STRAIGHT_WITHIN = 0.05
# The new coordinates are of no use if the mean misfit over a scale's marginal is this much above the centre's.
MOST_MISFIT = 0.5
# A funnel is gone if its neck hides no more than this many nats of volume from the fit this far down the marginal.
NECK_FALL = 7
MOST_HIDDEN_VOLUME = 1.0
# There is no neck to hide unless some log sd has fallen by this much there.
LEAST_NARROWING = 0.7
# Another scale is among this one's effects if its curvature grows by this factor towards the narrow end. An item's
# discrimination usually has 3 or more. At 2, the discriminations' own sd can be lost.
EFFECT_STIFFENING = 2.8
# The Hessian there comes from differences this many sds long. Along no axis may it be below this share of the fit's.
SHORT_STEP = 0.01
LEAST_CURVATURE = 0.1


def narrows_steadily(walk: Walk) -> bool:
    """A bend widens one axis too, towards a fold where its other arm begins, which fits along this arm would lose."""
    log_sds = np.array([node.log_sds for node in walk.nodes])
    bulk = log_sds[walk.heights > walk.top.log_marginal - BULK_FALL]
    changes, spans = np.diff(bulk.sum(axis=1)), np.abs(bulk[-1] - bulk[0])
    if not abs(changes.sum()) > max(STEADY_SHARE * np.abs(changes).sum(), LEAST_VOLUME_CHANGE):
        return False
    if spans.sum() > SEVERAL_AXES * spans.max():
        return True
    only = log_sds[:, spans.argmax()]
    line = np.interp(walk.places, walk.places[[0, -1]], only[[0, -1]])
    return not any(walk.at_wall.values()) and bool(np.abs(only - line).max() < STRAIGHT_WITHIN)


def fits_throughout(walk: Walk, centre: Fit, axes: Axes) -> bool:
    """A marginal that never falls may be improper, or go on through zero, as that of an sd with no bound does."""
    if len(walk.nodes) < FEWEST_NODES or not all(walk.fall(side) > FULL_FALL or walk.at_wall[side] for side in (1, -1)):
        return False
    allowed = MOST_MISFIT
    if walk.index not in axes.owners:  # it must stretch the axes more than it shears them, as a correlation does not
        scores = (walk.places - walk.masses @ walk.places) / walk.spread[walk.index]
        stretches = walk.masses * scores @ np.array([node.log_sds for node in walk.nodes])  # for each sd of the scale
        allowed = min(allowed, float(np.mean((2 * stretches) ** 2)))
    return bool(walk.masses @ [node.misfit for node in walk.nodes] < centre.misfit + allowed)


def has_no_neck(fitter: Fitter, walk: Walk, centre: Fit) -> bool:
    """Whether, far down the narrow side, the posterior is as wide in every direction as along the axes."""
    side = walk.narrow_side
    if walk.fall(side) < NECK_FALL:
        return False
    deep = next(node for node in walk.nodes[::-side] if node.log_marginal > walk.top.log_marginal - NECK_FALL)
    if (deep.log_sds - centre.log_sds).min() > -LEAST_NARROWING:
        return True
    return _hidden_volume(fitter, deep) < _hidden_volume(fitter, centre) + MOST_HIDDEN_VOLUME


def narrowed_scales(fitter: Fitter, walk: Walk, centre: Fit) -> Mask:
    """The other scales that are this one's effects too, as an item's discrimination is. No axis takes them along."""
    ratios = _scale_curvatures(fitter, walk.end(walk.narrow_side)) / _scale_curvatures(fitter, centre)
    return (ratios > EFFECT_STIFFENING) & (np.arange(len(ratios)) != walk.index)


def _scale_curvatures(fitter: Fitter, fit: Fit) -> Array:
    """Along each scale, one sd out along every axis."""
    size, gradients = len(fit.mean), fitter.gradients(fit.log_sds)
    point, lengths = fitter.points(fit.t, fit.mean, fit.log_sds)[0], [SHORT_STEP * scale.sd for scale in fitter.scales]
    falls = gradients.falls(point, np.eye(len(fit.t), len(point), size) * np.c_[lengths])
    return falls[:, size:].diagonal() / lengths


def _hidden_volume(fitter: Fitter, fit: Fit) -> float:
    """The log volume that the correlations between the axes add, which is infinite if the fit is far too narrow."""
    steps = SHORT_STEP * np.eye(len(fit.mean), len(fit.mean) + len(fit.t)) * np.exp(fit.log_sds)[:, None]
    falls = fitter.gradients(fit.log_sds).falls(np.append(fit.mean, fit.t), steps)
    curvature = falls[:, : len(steps)] * steps.diagonal() / SHORT_STEP**2
    sign, log_determinant = np.linalg.slogdet(curvature)
    if sign <= 0 or not curvature.diagonal().min() > LEAST_CURVATURE:
        return math.inf
    return float(np.log(curvature.diagonal()).sum() - log_determinant) / 2
