"""Finds a user's posterior that is improper towards a bound, or towards infinity from one.

A bounded parameter is sampled on the log scale, where floating point ends about 700 units out. That wall makes every
such posterior look proper to Newton's method and to the chains. So the density is followed outwards instead: if it has
stopped falling by the time that the arithmetic gives out, it has no finite integral.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.linalg import irregular_vector
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.conditional_mode import conditional_mode
from fastlap.engine.laplace.half_nat import guessed_widths
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import Precision
from fastlap.engine.progress import phase
from fastlap.errors import InferenceError

DECADE = math.log(10)
# Distances on the log scale: twenty factors of 10, and then larger steps up to 1e300, where floating point ends.
DISTANCES = DECADE * np.append(np.arange(21), np.arange(30, 301, 10))
# A verdict takes this many values, since it compares the last slope with that of two steps before.
FEWEST_VALUES = 5
# A function that is finite this far out and then is not has overflowed. Nearer in, that is the edge of its support.
# A fifth power of 1e60 is still finite.
OVERFLOW = 60 * DECADE
# A slower fall than this per unit of log distance counts as none. The proper Gamma(0.001, 0.001) has twice as much.
LEAST_FALL = 5e-4
# A slope is settling to its limit, and not turning down, if over two steps it keeps this share of itself less a margin.
SETTLING_SHARE = 0.9
SETTLING_MARGIN = 0.05
# A walk ends after a fall of this many nats, if the fall is not slowing. The density is then under a millionth.
STEADY_FALL = 15
# It ends in any case after a fall that a flat prior could not regain in the 700 units that floating point has.
DEEP_FALL = 800
# Cancellation has ruined a value once its second difference is above NOISE over so short a step, where a smooth
# function's would be about 1e-14. A huge value is allowed a share more, for its ordinary rounding.
NOISE = 1e-3
NOISE_STEP = 1e-7
NOISE_SHARE = 1e-6
# The least gap to a bound, relative to the bound. Any nearer, and the gap has fewer than five digits.
LEAST_GAP = 1e-11
# A walk begins this share of each coordinate's width to one side, which keeps it in the bulk.
SIDESTEP = 0.1

# A marginal density is followed in half decades at first, since the others' Hessian soon has too few digits.
MARGINAL_DISTANCES = DECADE * np.append(np.arange(0, 5, 0.5), np.arange(5, 41, 2))
# It has too few once a coordinate's sd given the others is below this share of its sd: the determinant then rests on
# the seventh digit of a Hessian by differences.
THINNEST = 3e-4
# Until then a marginal's slopes are good to this, which takes the place of LEAST_FALL.
MARGINAL_FALL = 0.02
# Each marginal takes dozens of Hessians, so only this many coordinates are tried.
MOST_MARGINALS = 3
# Above this dimension those are so costly that two distances near the walk's usual end are tried first. A fall between
# them of this much per unit, half that of a scale with a flat prior, is taken for proof enough.
MAX_WALKED_DIM = 20
SHORT_WALK = DECADE * np.array([2, 2.5])
CLEAR_FALL = 0.5
# A walk that gives out further than this share from a finite bound other than zero has not seen the density there.
NEAR_BOUND = 0.01

LARGEST_DRAW = 1e150  # past which a variance overflows


def refuse_improper(model: Model, target: Target, point: Array) -> None:
    """Raise if the posterior is improper along any one bounded coordinate, going from this point."""
    suspects = _suspects(model)
    if not len(suspects):
        return
    phase("Checking that the posterior is proper")
    # Step aside, as a proper posterior may have an improper slice: a hierarchy's sd, with all its effects equal.
    widths = guessed_widths(target, point, model.traits.relative_error)
    point = point + SIDESTEP * widths * irregular_vector(len(point))
    for i in suspects:
        for side in (1, -1):
            if _never_falls(DISTANCES, _slice(model, target, point, i, side), LEAST_FALL):
                raise _improper(model, i, side)


def refuse_improper_marginal(model: Model, smooth: Target, point: Array, movement: Array) -> None:
    """Raise if the marginal density is improper, for one of the bounded coordinates with the largest `movement`.

    It is for a search that ran off and found no mode, as it does along a ridge or into the neck of a funnel.
    """
    if len(point) == 1:
        return
    suspects = _suspects(model)
    suspects = suspects[movement[suspects] != 0] if movement[suspects].any() else suspects
    for i in suspects[np.argsort(-np.abs(movement[suspects]))[:MOST_MARGINALS]]:
        for side in (1, -1):
            _refuse_level_marginal(model, smooth, point, i, side)


def refuse_improper_spread(model: Model, smooth: Target, mode: Array) -> None:
    """Raise if the other coordinates widen as fast as the density falls, as one goes to infinity from its bound.

    That is so of a noise sd with a flat prior and one more observation than there are coefficients.
    """
    if len(mode) == 1:
        return
    bounds = model.coordinates.bounds
    for i in _suspects(model):
        if math.isfinite(bounds.highs[i] - bounds.lows[i]):
            continue
        side = 1 if np.isinf(bounds.highs[i]) else -1
        near, far = smooth.values(mode + np.outer([2 * DECADE, 3 * DECADE], _axis(model, i, side))).tolist()
        slope = (far - near) / DECADE
        # Each of the others widens at most in proportion, which adds dim - 1 to the slope. So a steeper fall is proper.
        if slope > 0.5 - len(mode):
            _refuse_level_marginal(model, smooth, mode, i, side)


def refuse_overflow(model: Model, draws: Array) -> None:
    """Raise if draws on the user's scale have gone so far that their moments cannot be computed."""
    if model.traits.known_shape:
        return
    largest = np.abs(draws).max(axis=0)
    if not largest.max() < LARGEST_DRAW:
        raise InferenceError(
            f"The draws of {model.coordinates.names[largest.argmax()]} reach {largest.max():.1g}. The posterior is "
            "improper, or its tails are too heavy to sample. Give it a proper prior with lighter tails, or fit its log."
        )


def _suspects(model: Model) -> Indices:
    """The bounded coordinates of a model of unknown shape, less the Hypers, whose priors are proper."""
    coordinates = model.coordinates
    bounded = coordinates.bounds.bounded
    if model.traits.known_shape:
        return bounded[:0]
    return bounded[bounded < coordinates.dim - len(coordinates.hypers)]


def _axis(model: Model, i: int, side: int) -> Array:
    """A move of coordinate i by one unit of its log or logit."""
    direction = np.zeros(model.coordinates.dim)
    direction[i] = side * model.coordinates.bounds.log_units[i]
    return direction


def _end_of_range(model: Model, i: int, side: int) -> float:
    bounds = model.coordinates.bounds
    return float(bounds.highs[i] if side > 0 else bounds.lows[i])


def _improper(model: Model, i: int, side: int) -> InferenceError:
    name, end = model.coordinates.names[i], _end_of_range(model, i, side)
    return InferenceError(
        f"The posterior is improper, or too nearly so to compute: its density does not fall fast enough as {name} goes "
        f"to {end:g}. Check that logp uses {name}, and give it a proper prior; a flat or 1/x prior is not one."
    )


def _refuse_level_marginal(model: Model, smooth: Target, point: Array, i: int, side: int) -> None:
    if len(point) > MAX_WALKED_DIM:
        pair = list(_marginal(model, smooth, point, i, side, SHORT_WALK))
        if len(pair) == 2 and pair[0] - pair[1] > CLEAR_FALL * (SHORT_WALK[1] - SHORT_WALK[0]):
            return
    if _never_falls(MARGINAL_DISTANCES, _marginal(model, smooth, point, i, side, MARGINAL_DISTANCES), MARGINAL_FALL):
        raise _improper(model, i, side)


@np.errstate(all="ignore")
def _never_falls(distances: Array, log_densities: Iterator[float], least_fall: float) -> bool:
    """Whether a log density at these distances is level or rising at the last of them, with no sign of turning down."""
    values: list[float] = []
    slopes: list[float] = []
    for count, value in enumerate(log_densities):
        if count:
            slopes.append((value - values[-1]) / (distances[count] - distances[count - 1]))
        values.append(value)
        fall = max(values) - value
        not_slowing = len(slopes) > 1 and slopes[-1] < slopes[-2] + least_fall
        if not fall < DEEP_FALL or (fall > STEADY_FALL and not_slowing):
            return False
    if len(values) < FEWEST_VALUES:
        return False
    return slopes[-1] > max(-least_fall, SETTLING_SHARE * slopes[-3] - SETTLING_MARGIN)


def _slice(model: Model, target: Target, point: Array, i: int, side: int) -> Iterator[float]:
    """The log density as coordinate i alone moves, until the arithmetic gives out. Past the support it is -inf."""
    direction = _axis(model, i, side)
    for count, distance in enumerate(DISTANCES):
        here = point + distance * direction
        if not _is_resolved(model, here):
            return
        value, noise = target(here, 0)[0], 0.0
        if count >= FEWEST_VALUES:  # a difference of log gamma functions turns to noise at a huge shape
            noise = abs(target.values(here + NOISE_STEP * np.outer([-1, 1], direction)).sum() - 2 * value)
        if value == math.inf or noise > NOISE * (1 + NOISE_SHARE * abs(value)):
            return
        if not math.isfinite(value) and distance > OVERFLOW:
            return
        yield value if math.isfinite(value) else -math.inf


def _marginal(model: Model, smooth: Target, start: Array, i: int, side: int, distances: Array) -> Iterator[float]:
    """Laplace's approximation to the log marginal density of coordinate i as it moves, until that gives out."""
    free = np.delete(np.arange(len(start)), i)
    point = previous = start
    for count, distance in enumerate(distances):
        # The other coordinates either stay where they are or, along a ridge, move as they did over the last step.
        guesses = np.array([point, 2 * point - previous if count > 1 else point])
        guesses[:, i] = start[i] + distance * _axis(model, i, side)[i]
        if not _is_resolved(model, guesses[0]):
            return
        values = np.nan_to_num(smooth.values(guesses), nan=-math.inf, neginf=-math.inf)
        outside_support = values.max() == -math.inf
        fit = None if outside_support else conditional_mode(smooth, guesses[values.argmax()], free)
        if fit is None or _is_too_thin(fit[2]):
            if outside_support or _is_short_of_bound(model, point, i, side):
                yield -math.inf
            return
        previous = point
        point, value, precision = fit
        yield value + precision.log_volume


def _is_too_thin(precision: Precision) -> bool:
    return bool(np.min(precision.conditional_sds() / np.sqrt(precision.variances())) < THINNEST)


def _is_short_of_bound(model: Model, point: Array, i: int, side: int) -> bool:
    """A log-uniform prior is level until it nears its bound, so a walk that never got that far proves nothing."""
    end = _end_of_range(model, i, side)
    reached = model.coordinates.bounds.constrain(point.copy())[i]
    return bool(end != 0 and math.isfinite(end) and abs(reached - end) > NEAR_BOUND * abs(end))


def _is_resolved(model: Model, point: Array) -> bool:
    """Whether floating point can still tell every coordinate from its bounds."""
    bounds = model.coordinates.bounds
    x = bounds.constrain(point.copy())
    gaps = np.minimum(x - bounds.lows, bounds.highs - x)
    return bool(np.all((gaps > LEAST_GAP * np.abs(x))[bounds.bounded]))
