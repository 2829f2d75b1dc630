"""Finds a hierarchy's scales and the coordinates that move with them."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.linalg import irregular_vector
from fastlap._util.types import Array
from fastlap.engine.hierarchies.axes import Axes, axes_at
from fastlap.engine.hierarchies.detection import Scale, coordinates_of, scales_at, with_others
from fastlap.engine.hierarchies.fits import Fit, Fitter, top_from
from fastlap.engine.hierarchies.judgements import fits_throughout, has_no_neck, narrowed_scales, narrows_steadily
from fastlap.engine.hierarchies.posterior import Standardised, TiltedStandardised, moved_through
from fastlap.engine.hierarchies.ramps import with_ramps
from fastlap.engine.hierarchies.starts import Held, pilot_draws, scales_at_start, settled
from fastlap.engine.hierarchies.walks import FULL_FALL, Walk
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape, main_mode
from fastlap.engine.laplace.walls import InsideWalls
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.progress import phase
from fastlap.errors import InferenceError

# The axes are found again until the scales' tops are within this many nats of where they were found, at most so often.
NEAR_TOP = 0.5
MAX_ROUNDS = 8
PILOT_DRAWS = 20  # for each chain, which put a mean within about a third of an sd
# A mean lies up to this far from its own mode, and half an sd more along each skewed coordinate.
SAME_MODE_SDS = 2
# A coordinate whose width alone gives it more kurtosis than this would take over 6000 effective draws for its sd. For
# each draw of the posterior, this many are then spread as its variance is.
MOST_KURTOSIS = 10
TILTED_SHARE = 0.5
MOST_PLAIN_KURTOSIS = 100  # past which the longest unweighted chains would not give an sd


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
def hierarchy_of(
    model: Model, modes: list[LocalGaussian], threads: int, at_start: list[Scale] | None = None
) -> Hierarchy | None:
    """The posterior in coordinates that move with its scales, if it has any and a Gaussian fits the rest given them.

    `at_start` is the result of `scales_at_start`, if the caller has it.
    """
    if model.traits.known_shape or model.coordinates.dim < 2:
        return None
    try:
        return _search(model, modes, threads, at_start)
    except (np.linalg.LinAlgError, InferenceError):  # overflow, or a pilot that ran away, which the last rung explains
        return None


def _search(model: Model, modes: list[LocalGaussian], threads: int, at_start: list[Scale] | None) -> Hierarchy | None:
    phase("Looking for scales")
    main, relative_error = main_mode(modes), model.traits.relative_error
    if main:
        point, scales = main.centre, scales_at(model.target(threads), relative_error, main.centre)
    else:
        point, scales = settled(model, scales_at_start(model, threads) if at_start is None else at_start, threads)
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
        if len(kept := _not_effects(centred, walks)) == len(walks):
            kept = [walk.scale for walk in walks if fits_throughout(walk, centred.centre, centred.axes)]
            if not (kept and kept[0] is walks[0].scale and narrows_steadily(walks[0])):
                break
        if len(kept) == len(walks):
            return _assembled(model, centred, walks) if _has_only(modes, model, centred) else None
        centred = _centred(target, relative_error, centred.point, kept, rounds=1)
    return None


def _not_effects(centred: _Centred, walks: list[Walk]) -> list[Scale]:
    """The scales. Any that is among another's effects joins its members instead, as holding it would keep a funnel."""
    _, axes, fitter, centre = centred
    coordinates = np.array(coordinates_of(fitter.scales))
    effects = [
        coordinates[narrowed_scales(fitter, walk, centre)] if walk.index in axes.owners else coordinates[:0]
        for walk in walks
    ]
    return [
        scale._replace(members=np.union1d(scale.members, own))
        for scale, own in zip(fitter.scales, effects, strict=True)
        if scale.coordinate not in np.concatenate(effects)
    ]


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
        spanned=[walk.scale.coordinate for walk in walks if has_no_neck(fitter, walk, centre)],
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
