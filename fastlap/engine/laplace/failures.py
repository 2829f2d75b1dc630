"""Works out why a climb found no mode, and says so in terms of the model."""

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask
from fastlap.engine.laplace.ascent import runaway
from fastlap.engine.laplace.first_mode import Funnel
from fastlap.engine.laplace.half_nat import widths_at
from fastlap.engine.laplace.summit import Summit
from fastlap.engine.model.contract import Model
from fastlap.errors import InferenceError

PROPER_PRIOR = "Use a proper or stronger prior, or fewer coefficients."
SAMPLE_INSTEAD = "There is no Laplace approximation, but fl.sample and fl.fit work without one."
IMPROPER = {
    Outcome.BAD_START: "The log posterior or its derivatives are not finite at the starting point. "
    "Check the scale of the prior and of the data.",
    Outcome.SINGULAR: "The posterior has no single mode: it is flat along {names}, which neither the data nor the "
    "prior determine to within double precision, as with collinear columns. It may be improper. " + PROPER_PRIOR,
    Outcome.FLATTENS: "The posterior has no mode with curvature: it levels off along {names}, as when the data push "
    "coefficients to infinity (separation, or a group with no events). It is improper. " + PROPER_PRIOR,
    Outcome.NO_ASCENT: "Newton's method found no higher point along {names}, though the derivatives promise one. The "
    "posterior has no mode, or is too ill-conditioned for double precision. It may be improper. " + PROPER_PRIOR,
    Outcome.ITERATION_LIMIT: "Newton's method found no mode, and was still climbing along {names}. "
    "The posterior may be improper. " + PROPER_PRIOR,
}
BOUNDARY = (
    "The density is highest on the boundary of its support, along {names}. Declare that in bounds, if the model is "
    "your own. " + SAMPLE_INSTEAD
)
SPIKE = (
    "The density is unbounded: it grows without limit into a spike or funnel along {names}, and has no mode. "
    "A non-centred form often cures this. " + SAMPLE_INSTEAD
)
NOT_QUADRATIC = (
    "The posterior is not quadratic at its mode along {names}: its curvature vanishes there, or it has a kink. "
    + SAMPLE_INSTEAD
)
STEPS = (
    "The log posterior moves in steps along {names}, as when a parameter is rounded or is a change point, so its "
    'derivatives say little of it. There is no Laplace approximation. Use fl.fit, or fl.sample with method="rw".'
)
NOISE = (
    "The log posterior has rounding noise of about {rounding:.1g}, which hides its curvature. Compute it in double "
    "precision, drop any large constant from it, and tighten the tolerance of any solver in it. " + SAMPLE_INSTEAD
)
BLURRED = (
    "The posterior of {names} is so narrow beside its distance from its bounds that their log or logit scale cannot "
    "resolve it. Leave those bounds out, or bring them nearer."
)

# The map through a coordinate's bounds blurs a posterior whose sd is under this many of its roundings. It is to blame
# if those are this many times as coarse as a float's own.
RESOLVED_ROUNDINGS = 20
MAP_COARSENESS = 4
# Noise of this many nats is taken for the cause if no mode was found. The test of one then reaches a whole sd.
HARMFUL_ROUNDING = 1e-3

# The search ended on an edge if the density is zero within this share of the coordinate's size and its travel.
EDGE_NUDGE = 1e-6
LEAST_EDGE_NUDGE = 1e-12  # for a coordinate that stayed at zero
# It ran into a spike if it gained this many nats, while some curvature grew to this many times the start's largest.
# That is a narrowing by 10,000, which an ordinary poor start seldom needs.
SPIKE_GAIN = 10
SPIKE_SHARPENING = 1e8
# This many widths out, a proper density has fallen by about as large a factor. One that has not fallen by the square
# root of that is improper.
FAR = 1e5
# At a kink the curvature says nothing of the width, which is then taken as this share of the distance travelled.
LEAST_WIDTH = 0.01
NO_CURVATURE = 1e-40  # stands for zero, to keep the width finite
# A density that is this many nats higher out there is still climbing, rather than level.
CLEAR_RISE = 1

# A message names the coordinates that move at least 1 / MINOR_MOVE as far as the one that moves most.
MINOR_MOVE = 30
MAX_NAMES = 12  # which fill about a line


class NoMode(InferenceError):
    """There is no Laplace approximation. The posterior may yet be proper, and then it can be sampled."""


class Spike(NoMode):
    """The density grows without limit, so it has no highest point either."""


def explain(model: Model, target: Target, start: Array, summit: Summit | Funnel) -> InferenceError:
    """The error for a search from `start` that found no quadratic mode. It is a `NoMode` if sampling may yet work."""
    if isinstance(summit, Funnel):
        reached = model.coordinates.bounds.constrain(summit.point[None].copy())
        return Spike(SPIKE.format(names=names_along(model, summit.scales_travel)), reached)
    traits, optimum = model.traits, summit.optimum
    must_be_improper = traits.known_shape and (traits.funnel_free or not traits.proper)
    if must_be_improper or (optimum.outcome == Outcome.BAD_START and np.array_equal(optimum.point, start)):
        return InferenceError(IMPROPER[optimum.outcome].format(names=names_along(model, optimum.direction)), optimum)
    if summit.stepped:
        stepped = np.isin(np.arange(target.dim), summit.stepped) / model.coordinates.units
        refusal = _improper_along_axes(model, target, optimum)
        return refusal or NoMode(STEPS.format(names=names_along(model, stepped)), optimum)

    # A Hessian that is not definite gives no Precision, so these diagnoses read the matrix itself.
    curvatures = np.nan_to_num(np.abs(np.diagonal(optimum.hessian)))
    travel = optimum.point - start
    on_edge = _on_edge(target, optimum.point, travel)
    # A known shape has no edge to end on. Beside a spike, its density only underflows to zero.
    may_be_spike = traits.known_shape or not on_edge.any()
    if may_be_spike and (pinched := _pinched(target, start, optimum.value, curvatures)).any():
        return Spike(SPIKE.format(names=names_along(model, runaway(travel, pinched))), optimum)

    scales = 1 / np.sqrt(np.where(curvatures > 0, curvatures, NO_CURVATURE))
    flattest = _flattest_direction(optimum.hessian, scales)
    widths = np.maximum(scales, LEAST_WIDTH * (1 + np.abs(travel)))
    if refusal := _improper_along(model, target, optimum, [flattest, -flattest, optimum.direction], widths):
        return refusal
    if refusal := _improper_along_axes(model, target, optimum):
        return refusal
    if on_edge.any():
        return NoMode(BOUNDARY.format(names=names_along(model, on_edge / model.coordinates.units)), optimum)
    if summit.rounding > HARMFUL_ROUNDING:
        return NoMode(NOISE.format(rounding=summit.rounding), optimum)
    return NoMode(NOT_QUADRATIC.format(names=names_along(model, flattest)), optimum)


@np.errstate(all="ignore")
def refuse_blurred(model: Model, target: Target, summit: Summit) -> None:
    """Raise if the map through a coordinate's bounds rounds away detail that a float of the user's would keep."""
    optimum, bounds = summit.optimum, model.coordinates.bounds
    if model.traits.known_shape or (summit.precision is not None and summit.rounding < HARMFUL_ROUNDING):
        return
    for i in bounds.bounded[~bounds.far[bounds.bounded]]:
        points = np.tile(optimum.point, (5, 1))
        points[:, i] += RESOLVED_ROUNDINGS * np.spacing(1 + abs(optimum.point[i])) * np.arange(-2, 3)
        values, x = target.values(points), bounds.constrain(points.copy())[:, i]
        near_fall, far_fall = values[2] - (values[1] + values[3]) / 2, values[2] - (values[0] + values[4]) / 2
        # A Gaussian falls by half a nat at one sd and four times as far at two, where a step falls no further.
        is_narrow = near_fall > 0.5 and 2 * near_fall < far_fall < np.inf
        if is_narrow and x[3] - x[2] > MAP_COARSENESS * RESOLVED_ROUNDINGS * np.spacing(abs(x[2])):
            raise InferenceError(BLURRED.format(names=model.coordinates.names[i]), optimum)


def _improper_along_axes(model: Model, target: Target, optimum: Optimum) -> InferenceError | None:
    """At a step or a kink the curvature says nothing, so whether each coordinate comes down is judged by its width."""
    axes, widths = np.eye(target.dim), widths_at(target, optimum.point, model.traits.relative_error)
    return _improper_along(model, target, optimum, [*axes, *-axes], widths)


def _improper_along(
    model: Model, target: Target, optimum: Optimum, directions: list[Array], widths: Array
) -> InferenceError | None:
    """The refusal for the first of these directions along which the density does not come down, if there is one."""
    for direction in directions:
        if (outcome := _improper_outcome(target, optimum, direction, widths)) is not None:
            return InferenceError(IMPROPER[outcome].format(names=names_along(model, direction)), optimum)
    return None


def names_along(model: Model, direction: Array) -> str:
    """The names of the coordinates that change most along an internal direction."""
    coordinates = model.coordinates
    moves = np.nan_to_num(np.abs(coordinates.shear.apply(direction.astype(np.float64))) * coordinates.units)
    names = [coordinates.names[i] for i in np.flatnonzero(moves >= moves.max() / MINOR_MOVE)]
    listed = ", ".join(names[:MAX_NAMES])
    return listed if len(names) <= MAX_NAMES else f"{listed} and {len(names) - MAX_NAMES} more"


def _on_edge(target: Target, point: Array, travel: Array) -> Mask:
    """For each coordinate, whether a nudge either way leaves the support."""
    nudges = np.diag(EDGE_NUDGE * (np.abs(point) + np.abs(travel)) + LEAST_EDGE_NUDGE)
    values = target.values(np.vstack([point + nudges, point - nudges]))
    above, below = np.isfinite(values).reshape(2, -1)
    return ~(above & below)


def _pinched(target: Target, start: Array, last_value: float, curvatures: Array) -> Mask:
    """For each coordinate, whether the search ran into a spike that is narrow in it."""
    first_value, _, first_hessian = target(start, 2)
    sharpened = curvatures > SPIKE_SHARPENING * (np.abs(first_hessian).max() or np.inf)
    return sharpened & (last_value > first_value + SPIKE_GAIN)


def _flattest_direction(hessian: Array, scales: Array) -> Array:
    """The direction of least curvature, with each coordinate measured in its own scale."""
    curvatures, directions = np.linalg.eigh(np.nan_to_num(hessian) * np.outer(scales, scales))
    return scales * directions[:, np.abs(curvatures).argmin()]


def _improper_outcome(target: Target, optimum: Optimum, direction: Array, widths: Array) -> Outcome | None:
    """The key in IMPROPER for what the density does far along this direction, or None if it falls as it should."""
    if not direction.any():
        return None
    rise = target(optimum.point + FAR * direction / np.abs(direction / widths).max(), 0)[0] - optimum.value
    if not rise > -np.log(FAR) / 2:
        return None
    if rise > CLEAR_RISE:
        return Outcome.ITERATION_LIMIT
    return Outcome.FLATTENS if optimum.outcome == Outcome.FLATTENS else Outcome.SINGULAR
