"""Moves a mixed model's expansion, and its hyperparameters, to the bulk of the posterior.

Each round expands the likelihood once, and then climbs the surrogate in h, which takes no pass over the rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.mixed.surrogate import Conditional
from fastlap._core.optimise.approach import Approach
from fastlap._core.targets.target import Target
from fastlap._util.threads import in_parallel
from fastlap._util.types import Array
from fastlap.errors import InferenceError
from fastlap.regression.mixed.expansion import Point, Problem, Terms

MOST_ROUNDS = 40
# The rounds end once h moves by less than this many sds or this much itself, and the latent step gains less than this
# for each coordinate. What is left only costs the samplers a little efficiency.
SETTLED_SDS, SETTLED_MOVE, SETTLED_GAIN = 0.3, 0.02, 0.01
CLIMB_STEPS = 200
CLIMB_DECREMENT = 1e-3
RELATIVE_ERROR = 1e-14
# The surrogate holds only near its centre. So the family's parameters get a unit precision about that, which grows by
# this factor until they move by no more than this.
DAMPING_GROWTH, LONGEST_PARAMETER_MOVE, MOST_DAMPINGS = 8, 1.5, 12
STEP_CUT, MOST_CUTS = 0.3, 40
# With this many rows for each latent coordinate, and none of them in a group, the predictors' variances do not matter.
MANY_ROWS_EACH = 300
WIDEST_SD = 3  # of a linear predictor in its units, as far as the averaging rule can follow a likelihood
HESSIAN_STEP = 0.02  # in sds
LEAST_CURVATURE = 1 / 25  # in units of the climb's own estimate


class Settled(NamedTuple):
    """The `terms` of an expansion, with the mode `h` of its surrogate and the `point` of its mean there.

    The rows of `axes` are roughly those of the Gaussian at that mode.
    """

    terms: Terms
    point: Point
    h: Array
    axes: Array


def first_guess(problem: Problem, threads: int) -> tuple[Point, Array, Array]:
    """From the fit without effects: a point, h, and axes."""
    parts, structure = problem.parts, problem.structure
    start = parts.start(threads)
    latent, unknown = np.append(np.zeros(structure.effects), start[: structure.fixed]), start[structure.fixed :]
    predictors = structure.predictors(latent, threads)
    if parts.family.least_squares and parts.family.infers_dispersion:
        weights, y = parts.family.columns(structure.response)
        squares = weights @ np.square(y - predictors[: structure.n]) / np.sum(weights)
        unknown = np.log([squares]) / 2 if squares > 0 else unknown
    scales, sds = problem.scales.start()
    sds = np.append(sds, np.full(len(unknown), 1 / np.sqrt(max(parts.data.n, 1))))
    return Point(latent, predictors, None, unknown), np.append(scales, unknown), np.diag(sds)


def settle(problem: Problem, point: Point, h: Array, axes: Array, threads: int) -> Settled:
    first, structure = problem.scales.dim, problem.structure
    found = problem.derivatives(point, problem.highest_order, threads)
    averages = not problem.parts.family.least_squares and (
        structure.leaves is not None or structure.n < MANY_ROWS_EACH * structure.size
    )
    for _ in range(MOST_ROUNDS):
        terms = problem.expand(point, threads, found)
        terms, climbed, climbed_axes = _climbed(problem, terms, h, axes)
        conditional = _existing(Conditional(problem.surrogate(terms), climbed))
        if problem.is_exact:
            latent = conditional.mean()
            point = Point(latent, structure.predictors(latent, threads), None, climbed[first:])
            return Settled(terms, point, climbed, climbed_axes)
        moved, gain, is_whole = step_towards(problem, point, conditional, threads)
        if not is_whole:  # the expansion was too far off to say where h should be
            conditional = _existing(Conditional(problem.surrogate(terms), h))
            point = step_towards(problem, point, conditional, threads)[0]
            found = problem.derivatives(point, problem.highest_order, threads)
            continue
        is_near = np.abs(climbed - h) < np.maximum(SETTLED_SDS * np.linalg.norm(climbed_axes, axis=0), SETTLED_MOVE)
        point, h, axes = moved, climbed, climbed_axes
        if is_near.all() and gain < SETTLED_GAIN * structure.size and (point.sds is not None or not averages):
            break
        if averages:
            sds = np.sqrt(structure.variances(conditional.covariance(), threads))
            sds = np.minimum(sds, WIDEST_SD * problem.parts.null_fit.unit)
            point = point._replace(sds=(sds + (0 if point.sds is None else point.sds)) / 2)
        found = problem.derivatives(point, problem.highest_order, threads)
    return Settled(terms, point, h, axes)


def step_towards(problem: Problem, point: Point, target: Conditional, threads: int) -> tuple[Point, float, bool]:
    """A point on the way to the target's mean and parameters; what that gains; and whether it got there."""

    def height(at: Point) -> float:
        penalty = at.latent @ target.prior_times(at.latent) / 2
        return float(problem.derivatives(at, 0, threads)[1][0] + problem.log_prior(at.latent) - penalty)

    start = point._replace(unknown=target.h[problem.scales.dim :])
    latent, before = target.mean(), height(start)
    if not np.isfinite(before):
        return point, 0.0, False
    predictors, share = problem.structure.predictors(latent, threads), 1.0
    for _ in range(MOST_CUTS):
        trial = start._replace(
            latent=latent + (1 - share) * (point.latent - latent),
            predictors=predictors + (1 - share) * (point.predictors - predictors),
        )
        # A whole step may lose a little, as it allows for the change in the parameters.
        if (gain := height(trial) - before) > -SETTLED_GAIN * share:
            return trial, abs(gain), share == 1
        share *= STEP_CUT
    return start, 0.0, False


def _climbed(problem: Problem, terms: Terms, h: Array, axes: Array) -> tuple[Terms, Array, Array]:
    """The terms as they were damped, and the mode and the axes of their surrogate."""
    first, curvatures, is_free = problem.scales.dim, terms.centre_curvatures, problem.parts.family.least_squares
    for damping in [0] if is_free or not len(problem.unknown) else DAMPING_GROWTH ** np.arange(MOST_DAMPINGS):
        damped = terms._replace(centre_curvatures=curvatures - damping * np.eye(len(curvatures)))
        mode, found_axes = climb(problem.surrogate(damped), h, axes, CLIMB_DECREMENT)
        if not damping or _is_trusted(problem, h[first:], mode[first:]):
            break
    return damped, mode, found_axes


def _is_trusted(problem: Problem, old: Array, new: Array) -> bool:
    if problem.parts.family.has_cuts:  # which must stay in order
        return bool(np.all(np.abs(np.diff(new, prepend=0) / np.diff(old, prepend=0) - 1.25) < 0.75))
    return bool(np.abs(new - old).max() <= LONGEST_PARAMETER_MOVE)


def climb(target: Target, start: Array, axes: Array, decrement: float) -> tuple[Array, Array]:
    ascent = Approach(target, start, axes, RELATIVE_ERROR)
    ascent.run(CLIMB_STEPS, decrement)
    return ascent.point, ascent.axes


def root_at(gradient: Callable[[Array], Array], mode: Array, axes: Array, threads: int = 1) -> Array:
    """Rows R for which R'R is the covariance of the Gaussian at a mode, by differences along the climb's axes."""
    centre, *others = in_parallel(gradient, [mode, *(mode + HESSIAN_STEP * axes)], threads)
    whitened = np.nan_to_num((centre - np.array(others)) @ axes.T / HESSIAN_STEP)
    values, vectors = np.linalg.eigh((whitened + whitened.T) / 2)
    return (vectors / np.sqrt(np.where(values > 0, values, LEAST_CURVATURE))).T @ axes


def _existing(conditional: Conditional) -> Conditional:
    if conditional.value == -np.inf:
        raise InferenceError(
            "The precision of the coefficients and the effects is singular. Under a flat prior, that means collinear "
            "columns or separated outcomes, so use the default prior. Otherwise the model may fit y exactly."
        )
    return conditional
