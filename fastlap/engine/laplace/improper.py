"""Finds a user's posterior that is improper towards a bound, or towards infinity from one.

A bounded parameter is sampled on the log scale, where floating point ends about 700 units out. That wall makes every
such posterior look proper to Newton's method and to the chains. So the density is followed outwards instead: if it has
stopped falling by the time that the arithmetic gives out, it has no finite integral.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.conditional_mode import conditional_mode
from fastlap.engine.model.contract import Model
from fastlap.errors import CatchUserError, InferenceError

# Distances on the log scale: twenty factors of 10, and then larger steps up to 1e300. A verdict takes FEWEST of them.
DISTANCES, FEWEST = math.log(10) * np.append(np.arange(21), np.arange(30, 301, 10)), 5
# A function that is finite this far out and then is not has overflowed. Nearer in, that is the edge of its support.
OVERFLOW = 60 * math.log(10)
# A slower fall than this per unit of log distance counts as none. The proper Gamma(0.001, 0.001) has twice as much.
LEAST_FALL = 5e-4
SETTLING = 0.05  # a slope that drops by less than this over two steps is settling to its limit, not turning down
# A walk ends after this fall if the fall is not slowing, and after a fall too deep to be regained within the range.
STEADY_FALL, DEEP_FALL = 15, 800
# Cancellation has ruined a value once it changes this much over a step that short.
NOISE, NOISE_STEP = 1e-3, 1e-7
LEAST_GAP = 1e-11  # from a bound, relative to it. Any nearer, and the gap has too few digits
# A marginal density is followed in half decades at first, since the others' Hessian soon has too few digits. It has
# once a pivot of its Cholesky factor is below THINNEST of that row's length. Until then slopes are good to
# MARGINAL_FALL. Each marginal takes dozens of Hessians.
MARGINAL_DISTANCES = math.log(10) * np.append(np.arange(0, 5, 0.5), np.arange(5, 41, 2))
THINNEST, MARGINAL_FALL, MOST_MARGINALS = 3e-4, 0.02, 3
LARGEST_DRAW = 1e150  # past which a variance overflows


def refuse_improper(model: Model, target: Target, point: Array) -> None:
    """Raise if the posterior is improper along any one bounded coordinate, going from this point."""
    if not len(own := _own_bounded(model)):
        return
    with CatchUserError():
        # Step aside, as a proper posterior may have an improper slice: a hierarchy's sd, with all its effects equal.
        reach = 0.1 * np.minimum(Differenced(target, model.traits.relative_error).scales(point), 1 + np.abs(point))
        point = point + reach * np.sin(1 + np.arange(model.coordinates.dim))
    for i in own:
        for side in (1, -1):
            if _never_falls(
                DISTANCES, _slice(model, target, point, side * (np.arange(model.coordinates.dim) == i)), LEAST_FALL
            ):
                raise _improper(model, i, side)


def refuse_improper_marginal(model: Model, smooth: Target, point: Array, movement: Array) -> None:
    """The same with the other coordinates integrated out, for those bounded ones that have the largest `movement`.

    It is for a search that ran off and found no mode, as it does along a ridge or into the neck of a funnel.
    """
    own = _own_bounded(model)
    for i in own[np.argsort(-np.abs(movement[own]))[:MOST_MARGINALS]] if model.coordinates.dim > 1 else ():
        for side in (1, -1):
            if _never_falls(MARGINAL_DISTANCES, _marginal(model, smooth, point, i, side), MARGINAL_FALL):
                raise _improper(model, i, side)


def refuse_improper_spread(model: Model, smooth: Target, mode: Array) -> None:
    """Raise if the other coordinates widen as fast as the density falls, as one goes to infinity from its bound.

    That is so of a noise sd with a flat prior and one more observation than there are coefficients.
    """
    own, lows, highs = _own_bounded(model), model.coordinates.bounds.lows, model.coordinates.bounds.highs
    for i in own[np.isinf(highs[own] - lows[own])] if model.coordinates.dim > 1 else ():
        side, slope = 1 if np.isinf(highs[i]) else -1, -math.inf
        with CatchUserError():
            ends = smooth.values(mode + np.outer(DISTANCES[2:4], side * (np.arange(model.coordinates.dim) == i)))
            slope = (float(ends[1]) - float(ends[0])) / DISTANCES[1]
        # Each of the others widens at most in proportion, so a steeper fall is proper.
        marginal = _marginal(model, smooth, mode, i, side)
        if slope > 0.5 - model.coordinates.dim and _never_falls(MARGINAL_DISTANCES, marginal, MARGINAL_FALL):
            raise _improper(model, i, side)


def refuse_overflow(model: Model, draws: Array) -> None:
    """Raise if draws on the user's scale have gone so far that their moments cannot be computed."""
    if not model.traits.known_shape and not (largest := np.abs(draws).max(axis=0)).max() < LARGEST_DRAW:
        raise InferenceError(
            f"The draws of {model.coordinates.names[largest.argmax()]} reach {largest.max():.1g}. The posterior is "
            "improper, or its tails are too heavy to sample. Give it a proper prior with lighter tails, or fit its log."
        )


def _own_bounded(model: Model) -> Indices:
    """Of a user's model, less the Hypers, whose priors are proper."""
    bounded = model.coordinates.bounds.bounded
    return (
        bounded[bounded < model.coordinates.dim - len(model.coordinates.hypers)]
        if not model.traits.known_shape
        else bounded[:0]
    )


def _improper(model: Model, i: int, side: int) -> InferenceError:
    name, end = (
        model.coordinates.names[i],
        (model.coordinates.bounds.highs if side > 0 else model.coordinates.bounds.lows)[i],
    )
    return InferenceError(
        f"The posterior is improper, or too nearly so to compute: its density does not fall fast enough as {name} goes "
        f"to {end:g}. Check that logp uses {name}, and give it a proper prior; a flat or 1/x prior is not one."
    )


@np.errstate(all="ignore")
def _never_falls(distances: Array, log_densities: Iterator[float], least_fall: float) -> bool:
    """Whether a log density at these distances is level or rising at the last of them, with no sign of turning down."""
    values, slopes = list[float](), list[float]()
    for value in log_densities:
        if values:
            slopes.append((value - values[-1]) / (distances[len(values)] - distances[len(values) - 1]))
        values.append(value)
        fall = max(values) - value
        if not fall < DEEP_FALL or (fall > STEADY_FALL and len(slopes) > 1 and slopes[-1] < slopes[-2] + least_fall):
            return False
    return len(values) >= FEWEST and slopes[-1] > max(-least_fall, 0.9 * slopes[-3] - SETTLING)


def _slice(model: Model, target: Target, point: Array, direction: Array) -> Iterator[float]:
    """The log density along a ray, until the arithmetic gives out. It is minus infinity past the support."""
    for count, distance in enumerate(DISTANCES):
        if not _is_resolved(model, here := point + distance * direction):
            return
        value, noise = math.nan, 0.0
        with CatchUserError():
            value = target(here, 0)[0]
            if count >= FEWEST:  # a difference of log gamma functions turns to noise at a huge shape
                noise = abs(target.values(here + NOISE_STEP * np.outer([-1, 1], direction)).sum() - 2 * value)
        if value == math.inf or noise > NOISE * (1 + 1e-6 * abs(value)):
            return
        if not math.isfinite(value) and distance > OVERFLOW:
            return
        yield value if math.isfinite(value) else -math.inf


def _marginal(model: Model, smooth: Target, point: Array, i: int, side: int) -> Iterator[float]:
    """The same for Laplace's approximation to the marginal density of coordinate i."""
    free, start, earlier = np.delete(np.arange(model.coordinates.dim), i), point[i], point
    end = (model.coordinates.bounds.highs if side > 0 else model.coordinates.bounds.lows)[i]
    for count, distance in enumerate(MARGINAL_DISTANCES):
        # Along a ridge the others move as they did over the last step.
        guesses = np.array([point, 2 * point - earlier if count > 1 else point])
        guesses[:, i], fit = start + side * distance, None
        if not _is_resolved(model, guesses[0]):
            return
        with CatchUserError():
            values = np.nan_to_num(smooth.values(guesses), nan=-math.inf, neginf=-math.inf)
            if values.max() == -math.inf:
                yield -math.inf
            fit = conditional_mode(smooth, guesses[values.argmax()], free)
        if fit is None or not fit.converged or min(np.diagonal(fit.root) / np.linalg.norm(fit.root, axis=1)) < THINNEST:
            if abs(model.coordinates.bounds.constrain(point.copy())[i] - end) > 0.01 * abs(end) > 0:
                yield -math.inf  # a log-uniform prior is level until it nears its bound, and this never got that far
            return
        earlier, point = point, fit.point
        yield fit.value + fit.log_volume


def _is_resolved(model: Model, point: Array) -> bool:
    x, bounds = model.coordinates.bounds.constrain(point.copy()), model.coordinates.bounds
    gaps = np.minimum(x - bounds.lows, bounds.highs - x)
    return bool(np.all((gaps > LEAST_GAP * np.abs(x))[bounds.bounded]))
