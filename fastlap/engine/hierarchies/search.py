"""Finds a hierarchy's scales and the coordinates that move with them, and judges whether those are of use."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.linalg import irregular_vector
from fastlap._util.types import Array
from fastlap.engine.hierarchies.axes import Axes, axes_at
from fastlap.engine.hierarchies.detection import (
    Scale,
    coordinates_of,
    scales_at,
    with_others,
)
from fastlap.engine.hierarchies.fits import Fit, Fitter, top_from
from fastlap.engine.hierarchies.posterior import Standardised, TiltedStandardised, moved_through
from fastlap.engine.hierarchies.ramps import with_ramps
from fastlap.engine.hierarchies.starts import Held, pilot_draws, settled
from fastlap.engine.hierarchies.walks import FULL_FALL, Walk
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape, main_mode
from fastlap.engine.laplace.walls import InsideWalls
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.progress import phase

# The axes are found again until the scales' tops are within this many nats of where they were found, at most so often.
NEAR_TOP = 0.5
MAX_ROUNDS = 8
PILOT_DRAWS = 20  # for each chain, which put a mean within about a third of an sd
FEWEST_NODES = 4  # for a cubic spline
# Over this many nats around its top, the first scale must change the posterior's log volume by this much, and this
# share of its changes must be the same way. A bend or a kink does not.
BULK_FALL = 5
LEAST_VOLUME_CHANGE = 0.5
STEADY_SHARE = 0.9
# The new coordinates are of no use if the mean misfit over a scale's marginal is this much above the centre's.
MOST_MISFIT = 0.5
# A mean lies up to this far from its own mode, and half an sd more along each skewed coordinate.
SAME_MODE_SDS = 2
# A coordinate whose width alone gives it more kurtosis than this would take over 6000 effective draws for its sd. For
# each draw of the posterior, this many are then spread as its variance is.
MOST_KURTOSIS = 10
TILTED_SHARE = 0.5
MOST_PLAIN_KURTOSIS = 100  # past which the longest unweighted chains would not give an sd
# A funnel is gone if its neck hides no more than this many nats of volume from the fit this far down the marginal.
NECK_FALL = 7
MOST_HIDDEN_VOLUME = 1.0
# There is no neck to hide unless some log sd has fallen by this much there.
LEAST_NARROWING = 0.7
# The Hessian there comes from differences this many sds long. Along no axis may it be below this share of the fit's.
SHORT_STEP = 0.01
LEAST_CURVATURE = 0.1


class Hierarchy(NamedTuple):
    """What has been found of a posterior's scales.

    Attributes
    ----------
    plain
        The posterior in coordinates that move with them.
    best
        The same, but tilted if a far tail of one of them holds much of some variance.
    kurtosis
        The most that any coordinate has from the changes in its width alone.
    spanned
        The coordinates of those whose funnels are known to be gone.
    is_proper
        Whether the marginal of each has been seen to fall away on both sides.
    heavy_tail
        The name of a coordinate whose variance has been seen not to converge, if there is one.
    given_scales
        The posterior with them held at the top of their marginal.
    """

    plain: Standardised
    best: Standardised
    kurtosis: float
    spanned: list[int]
    is_proper: bool
    heavy_tail: str | None
    given_scales: Held

    def for_chains(self, threads: int, prefers_plain: bool) -> Standardised:
        """`plain` if that is preferred and will do, or else `best`, with ramps for any heavy-tailed effects."""
        if prefers_plain and self.kurtosis < MOST_PLAIN_KURTOSIS:
            return self.plain
        held = self.given_scales
        return with_ramps(self.best, held.original, coordinates_of(held.scales), threads)


class _Centred(NamedTuple):
    point: Array  # the centre, in the model's coordinates
    axes: Axes
    fitter: Fitter
    centre: Fit


@np.errstate(all="ignore")
def hierarchy_of(model: Model, modes: list[LocalGaussian], threads: int) -> Hierarchy | None:
    """The posterior in coordinates that move with its scales, if it has any and a Gaussian fits the rest given them."""
    if model.traits.known_shape or model.coordinates.dim < 2:
        return None
    phase("Looking for scales")
    main, relative_error = main_mode(modes), model.traits.relative_error
    if main:
        point, scales = main.centre, scales_at(model.target(threads), relative_error, main.centre)
    else:
        point, scales = settled(model, threads)
    if not scales:
        return None
    phase("Fitting Gaussians over the scales' range")
    if walled := _with_scales_logged(model, point, scales):
        model, point = walled, walled.start()
        scales = scales_at(model.target(threads), relative_error, point)
    target = model.target(threads)
    centred = _centred(target, relative_error, point, scales)
    if centred is None and target.order:
        # Chains may miss a neck, but unlike a mode they lie where the volume is.
        point = pilot_draws(model, None, PILOT_DRAWS, threads).mean(axis=0)
        centred = _centred(target, relative_error, point, scales_at(target, relative_error, point))
    while centred is not None:
        walks: list[Walk] = []
        for _ in centred.fitter.scales:
            walks.append(Walk(centred.fitter, centred.centre, walks))
        kept = [walk.scale for walk in walks if _fits_throughout(walk, centred.centre, centred.axes)]
        if not (kept and kept[0] is walks[0].scale and _narrows_steadily(walks[0])):
            break
        if len(kept) == len(walks):
            return _assembled(model, centred, walks) if _has_only(modes, model, centred) else None
        centred = _centred(target, relative_error, centred.point, kept, rounds=1)
    return None


def _assembled(model: Model, centred: _Centred, walks: list[Walk]) -> Hierarchy:
    _, axes, fitter, centre = centred
    layers = axes.around(model.target())

    def on_user_scale(fit: Fit) -> Array:
        return model.parameters_at(moved_through(layers, fitter.points(fit.t, fit.mean, fit.log_sds)))

    def squares_at(fit: Fit) -> Array:
        return np.square(on_user_scale(fit) - middle).mean(axis=0)

    middle, tilts, kurtosis, heavy_tail = on_user_scale(centre).mean(axis=0), [], 1.0, None
    tables = [np.array(list(map(squares_at, walk.nodes))) for walk in walks]
    variances = np.max([walk.masses @ table for walk, table in zip(walks, tables, strict=True)], axis=0)
    for walk, table in zip(walks, tables, strict=True):
        ratios, is_rising = walk.follow_tails(table / variances, lambda fit: squares_at(fit) / variances)
        ratios = np.nan_to_num(ratios / np.maximum(walk.masses @ ratios, 1))
        kurtoses = walk.masses @ ratios**2
        is_heavy, kurtosis = kurtoses > MOST_KURTOSIS, max(kurtosis, kurtoses.max())
        tilts.append(np.log1p(TILTED_SHARE * ratios[:, is_heavy].max(axis=1, initial=0)))
        heavy_tail = model.coordinates.names[is_rising.argmax()] if is_rising.any() else heavy_tail
    plain = Standardised(model, axes, centre, walks)
    return Hierarchy(
        plain=plain,
        best=TiltedStandardised(model, axes, centre, walks, tilts) if any(map(np.any, tilts)) else plain,
        kurtosis=kurtosis,
        spanned=[walk.scale.coordinate for walk in walks if _has_no_neck(fitter, walk, centre)],
        is_proper=all(walk.fall(side) > FULL_FALL for walk in walks for side in (1, -1)),
        heavy_tail=heavy_tail,
        given_scales=Held(model, centred.point, fitter.scales),
    )


def _has_only(modes: list[LocalGaussian], model: Model, centred: _Centred) -> bool:
    """Whether these modes differ in their scales alone. The new coordinates would hide any other.

    A rough one is taken for a climb that stalled in a neck.
    """
    modes = [mode for mode in modes if mode.shape is not Shape.ROUGH]
    if len(modes) < 2:
        return True
    if isinstance(model, InsideWalls):
        return False
    _, axes, fitter, centre = centred
    for mode in modes:
        fit = fitter.fit(mode.centre[coordinates_of(fitter.scales)], centre.mean, centre.log_sds)
        if fit is None:
            return False
        point = moved_through(axes.around(model.target()), np.append(fit.mean, fit.t)[None])[0]
        if mode.distance(point) > SAME_MODE_SDS + math.sqrt(len(point)) / 2:
            return False
    return True


def _with_scales_logged(model: Model, point: Array, scales: list[Scale]) -> InsideWalls | None:
    """The model with a bound declared for each scale that ends at zero, as after `if tau <= 0: return -np.inf`."""
    lows, target = np.full(len(point), -np.inf), model.target()
    for k in coordinates_of(scales):
        beyond = point * (1 + np.outer([0, 0.1, -0.1], irregular_vector(len(point))))
        beyond[:, k] = point[k] * np.array([-1e-6, -0.3, -3])
        if point[k] > 0 and not np.isfinite(target.values(beyond)).any():
            lows[k] = 0
    return InsideWalls(model, Bounds(lows, np.full(len(point), np.inf)), point[None]) if 0 in lows else None


def _centred(
    target: Target, relative_error: float, point: Array, scales: list[Scale], rounds: int = MAX_ROUNDS
) -> _Centred | None:
    """Axes near the top of the scales' marginal, and a fit there."""
    for remaining in reversed(range(rounds)):
        axes = axes_at(target, relative_error, point, scales) if scales else None
        if axes is None:
            return None
        layers, size = axes.around(target), len(axes.owners)
        fitter = Fitter(layers[-1], relative_error, axes.owners, scales)
        first = fitter.fit(axes.start[size:], axes.start[:size], np.zeros(size), for_slopes=True)
        if first is None:
            return None
        centre = top_from(fitter, first)
        point = moved_through(layers, np.append(centre.mean, centre.t)[None])[0]
        found = with_others(scales_at(target, relative_error, point, coordinates_of(scales)), scales[:1], len(point))
        is_same = set(coordinates_of(found)) <= set(coordinates_of(scales))
        if not remaining or (is_same and centre.log_marginal < first.log_marginal + NEAR_TOP):
            return _Centred(point, axes, fitter, centre)
        scales = found
    return None


def _narrows_steadily(walk: Walk) -> bool:
    least = walk.top.log_marginal - BULK_FALL
    changes = np.diff([node.log_sds.sum() for node in walk.nodes if node.log_marginal > least])
    return bool(abs(changes.sum()) > max(STEADY_SHARE * np.abs(changes).sum(), LEAST_VOLUME_CHANGE))


def _fits_throughout(walk: Walk, centre: Fit, axes: Axes) -> bool:
    """A marginal that never falls may be improper, or go on through zero, as that of an sd with no bound does."""
    if len(walk.nodes) < FEWEST_NODES or not all(walk.fall(side) > FULL_FALL or walk.at_wall[side] for side in (1, -1)):
        return False
    allowed = MOST_MISFIT
    if walk.index not in axes.owners:  # it must stretch the axes more than it shears them, as a correlation does not
        allowed = min(
            allowed, walk.masses @ [np.mean((2 * (node.log_sds - centre.log_sds)) ** 2) for node in walk.nodes]
        )
    return bool(walk.masses @ [node.misfit for node in walk.nodes] < centre.misfit + allowed)


def _has_no_neck(fitter: Fitter, walk: Walk, centre: Fit) -> bool:
    """Whether, far down the narrow side, the posterior is as wide in every direction as along the axes."""
    side = 1 if walk.scale.rate > 0 else -1
    if walk.fall(side) < NECK_FALL:
        return False
    deep = next(node for node in walk.nodes[::-side] if node.log_marginal > walk.top.log_marginal - NECK_FALL)
    if (deep.log_sds - centre.log_sds).min() > -LEAST_NARROWING:
        return True
    return _hidden_volume(fitter, deep) < _hidden_volume(fitter, centre) + MOST_HIDDEN_VOLUME


def _hidden_volume(fitter: Fitter, fit: Fit) -> float:
    """The log volume that the correlations between the axes add, which is infinite if the fit is far too narrow."""
    steps = SHORT_STEP * np.eye(len(fit.mean), len(fit.mean) + len(fit.t)) * np.exp(fit.log_sds)[:, None]
    falls = fitter.gradients(fit.log_sds).falls(np.append(fit.mean, fit.t), steps)
    curvature = falls[:, : len(steps)] * steps.diagonal() / SHORT_STEP**2
    sign, log_determinant = np.linalg.slogdet(curvature)
    if sign <= 0 or not curvature.diagonal().min() > LEAST_CURVATURE:
        return math.inf
    return float(np.log(curvature.diagonal()).sum() - log_determinant) / 2
