"""Works out why Newton's method found no mode, and says so in terms of the model."""

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import Precision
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
    "The density is highest on the boundary of its support, along {names}. Declare that in bounds. " + SAMPLE_INSTEAD
)
SPIKE = (
    "The density is unbounded: it grows without limit into a spike or funnel along {names}, and has no mode. "
    "A non-centred form often cures this. " + SAMPLE_INSTEAD
)
NOT_QUADRATIC = (
    "The posterior is not quadratic at its mode along {names}: its curvature vanishes there, or it has a kink. "
    + SAMPLE_INSTEAD
)
FAR = 1e5


class NoMode(InferenceError):
    """The posterior may yet be proper, and then it can be sampled."""


class Spike(NoMode):
    """It has no highest point either."""


def is_quadratic(model: Model, target: Target, optimum: Optimum, precision: Precision) -> bool:
    """Whether the value falls as the Hessian says, a little way along each axis of the Gaussian."""
    axes = precision.unwhiten(np.eye(precision.dim))
    least = (
        30 * (model.traits.relative_error * abs(optimum.value)) ** 0.5
    )  # any nearer, and rounding would hide the fall
    for reach in {max(0.02, least), max(0.002, least)}:
        drops = optimum.value - target.values(optimum.point + reach * np.vstack([axes, -axes]))
        ratios = drops.reshape(2, -1).sum(axis=0) / reach**2
        if not np.all((ratios > 0.7) & (ratios < 1.4)):
            return False
    return True


def explain(model: Model, target: Target, start: Array, optimum: Optimum) -> InferenceError:
    outcome, point = optimum.outcome, optimum.point
    if outcome == Outcome.BAD_START or (
        model.traits.known_shape and (model.traits.funnel_free or not model.traits.proper)
    ):
        return InferenceError(IMPROPER[outcome].format(names=moving(model, optimum.direction)), optimum)

    curvatures = np.nan_to_num(np.abs(np.diagonal(optimum.hessian)))
    nudges = np.diag(1e-6 * (np.abs(point) + np.abs(point - start)) + 1e-12)
    blocked = ~np.isfinite(target.values(np.vstack([point + nudges, point - nudges]))).reshape(2, -1).all(axis=0)
    first_value, _, first_hessian = target(start, 2)
    sharpened = curvatures > 1e8 * (np.abs(first_hessian).max() or np.inf)
    if optimum.value > first_value + 10 and sharpened.any() and not blocked.any():
        # The coordinates that set the funnel's width run off, while those inside it are pinched.
        return Spike(SPIKE.format(names=moving(model, (point - start) * (sharpened.all() | ~sharpened))), optimum)

    # Far along the direction of least curvature, or of the last step, a proper density must have fallen a long way.
    scales = 1 / np.sqrt(np.where(curvatures > 0, curvatures, 1e-40))
    values, vectors = np.linalg.eigh(np.nan_to_num(optimum.hessian) * np.outer(scales, scales))
    weakest = scales * vectors[:, np.abs(values).argmin()]
    lengths = np.maximum(scales, 0.01 * (1 + np.abs(point - start)))  # at a kink, curvature says nothing of the width
    for direction in (weakest, -weakest, optimum.direction):
        rise = target(point + FAR * direction / max(np.abs(direction / lengths).max(), 1e-300), 0)[0] - optimum.value
        if direction.any() and rise > -np.log(FAR) / 2:
            kind = Outcome.ITERATION_LIMIT if rise > 1 else outcome if outcome == Outcome.FLATTENS else Outcome.SINGULAR
            return InferenceError(IMPROPER[kind].format(names=moving(model, direction)), optimum)
    if blocked.any():
        return NoMode(BOUNDARY.format(names=moving(model, blocked / model.coordinates.units)), optimum)
    return NoMode(NOT_QUADRATIC.format(names=moving(model, weakest)), optimum)


def moving(model: Model, direction: Array) -> str:
    """The names of the coordinates that change most along an internal direction."""
    sizes = np.nan_to_num(np.abs(model.coordinates.shear.apply(direction.astype(np.float64))) * model.coordinates.units)
    names = [model.coordinates.names[i] for i in np.flatnonzero(sizes >= sizes.max() / 30)]
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
