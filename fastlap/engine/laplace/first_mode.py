"""The way from a model's start to a mode.

Newton's method alone suits a log density of known shape. For any other, quasi-Newton steps do the climbing, and
Newton's method has the last word, so that an easy posterior needs one Hessian in all. A climb that goes astray is tried
again in other ways, each of them bounded.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlap._core.optimise.approach import Approach
from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.affine import Affine
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.ascent import Ascent
from fastlap.engine.laplace.quadratic import precision_if_smooth
from fastlap.engine.laplace.steps import climb_steps, hides_steps, stepped_coordinates, widths_at
from fastlap.engine.laplace.trust_region import cautious_climb
from fastlap.engine.model.contract import Model, undifferenced
from fastlap.engine.model.precision import Precision

# A posterior that takes more steps than this is hard, and a cautious climb is the more likely to find its main mode.
EASY_STEPS = 100
# Each step of a cautious climb takes a Hessian, so it is tried only up to this dimension.
MAX_CAUTIOUS_DIM = 20
# A narrow ridge that curves can take thousands of steps. A larger model gets fewer, as each of them costs more.
MAX_STEPS = 4000
MAX_STEPS_IF_LARGE = 1000
# A cautious climb measures a coordinate by its present size, plus this share of its size at the start.
START_SHARE = 0.1
# If that fails the start's sizes may have misled it. The second takes steps of at most this times 1 + |v| at first.
SECOND_RADIUS = 0.1
# A coordinate is one of a funnel's scales if it ran at least this share as far as the one that ran furthest.
SCALE_TRAVEL = 0.5
# Once a funnel is known to be there, a narrowing by this factor shows that a second climb is in it too.
KNOWN_FUNNEL_NARROWING = 10

# Newton's method starts next to the mode if there is one, so it needs few steps. A large model gets the fewest.
MAX_NEWTON_STEPS = 10
MAX_NEWTON_STEPS_IF_LARGE = 4
# Below this `_thinness` of a Hessian, differences along the coordinates leave its widest direction few digits.
THIN = 1e-4
# Below this, double precision itself leaves it about one.
TOO_THIN = 1e-14
# Newton's method has done all it can once the gain that it expects is within this many rounding errors.
HIDDEN_GAIN = 3


class Summit(NamedTuple):
    """Where a climb ended. `precision` is None unless that is a mode at which the log density is quadratic.

    `rounding` is the error of the values there, in nats. `stepped` lists the coordinates in which they are a staircase.
    """

    optimum: Optimum
    precision: Precision | None
    rounding: float
    stepped: Sequence[int] = ()

    @property
    def relative_error(self) -> float:
        return self.rounding / (abs(self.optimum.value) + 1)


class Funnel(NamedTuple):
    """A climb ran into a funnel, as far as this `point`. `runaway` is the travel of those outside its neck."""

    point: Array
    runaway: Array

    @property
    def scales_travel(self) -> Array:
        """`runaway`, less the coordinates that only drifted."""
        travel = np.abs(self.runaway)
        return np.where(travel < SCALE_TRAVEL * travel.max(), 0, self.runaway)


def first_mode(model: Model, smooth: Target, start: Array) -> Summit | Funnel:
    """The first smooth mode that a climb from the start reaches. If there is none, where the highest climb ended.

    `smooth` is the model's target with a Hessian.
    """
    traits = model.traits
    if not traits.known_shape:
        return _search(model, undifferenced(smooth), start)
    optimum = maximise(smooth, start, has_mode=traits.log_concave and traits.proper)
    return Summit(optimum, precision_if_smooth(model, smooth, optimum), rounding=0)


@np.errstate(all="ignore")
def _search(model: Model, target: Target, start: Array) -> Summit | Funnel:
    failures: list[Summit] = []
    for ascent in _ascents(target, start, model.traits.relative_error):
        if ascent.runaway is not None:
            if failures:  # the climbs disagree, and those that ended elsewhere tell more
                continue
            funnel = Funnel(ascent.point, ascent.runaway)
            return _mode_above(funnel, model, target, start) or funnel
        summit = _summit(model, target, ascent)
        optimum, precision, rounding, _ = summit
        if optimum.outcome == Outcome.BAD_START and np.array_equal(optimum.point, start):
            return summit
        if precision is not None and not hides_steps(target, optimum.point, optimum.value, precision, rounding):
            return summit
        failures.append(summit._replace(precision=None))
    return _atop_any_steps(target, max(failures, key=lambda summit: summit.optimum.value))


def _atop_any_steps(target: Target, summit: Summit) -> Summit:
    """If steps are what stopped a climb, go on to their top."""
    point, relative_error = end_in_support(target, summit.optimum), summit.relative_error
    stepped = stepped_coordinates(target, point, widths_at(target, point, relative_error), summit.rounding)
    if not len(stepped):
        return summit
    top = climb_steps(target, point, stepped, relative_error)
    return summit._replace(
        optimum=summit.optimum._replace(point=top, value=target(top, 0)[0]), stepped=stepped.tolist()
    )


def end_in_support(target: Target, optimum: Optimum) -> Array:
    """Where Newton's method ended. It does not evaluate its last step, so at an edge that may have to be taken back."""
    # Rounding may leave one step back just outside, so two are tried as well.
    points = (optimum.point, optimum.point - optimum.direction, optimum.point - 2 * optimum.direction)
    return next((point for point in points if np.isfinite(target(point, 0)[0])), optimum.point)


def _ascents(target: Target, start: Array, relative_error: float) -> Iterator[Ascent]:
    """Finished climbs from the start, in the order in which to try them."""
    bold = Ascent(target, start, relative_error)
    bold.run(EASY_STEPS if target.dim <= MAX_CAUTIOUS_DIM else MAX_STEPS_IF_LARGE)
    if target.dim > MAX_CAUTIOUS_DIM:
        yield bold
        return
    if is_easy := bold.is_over:
        yield bold
    least_sizes = START_SHARE * np.where(start == 0, 1, np.abs(start))
    for least, radius in ((least_sizes, 1), (np.ones(len(start)), SECOND_RADIUS)):
        point = cautious_climb(Differenced(target, relative_error), start, least, radius)
        cautious = Ascent(target, point, relative_error)
        cautious.run(MAX_STEPS)
        yield cautious
    if not is_easy:
        bold.run(MAX_STEPS)
        yield bold


def _mode_above(funnel: Funnel, model: Model, target: Target, start: Array) -> Summit | None:
    """A local mode above the funnel's neck, if there is one.

    A start with all the effects equal leads straight into the neck, however much the data set them apart. So the
    scales are held at their start until the effects have spread out.
    """
    relative_error = model.traits.relative_error
    widths = Differenced(target, relative_error).scales(start)
    held = Approach(target, start, np.diag(np.where(funnel.scales_travel, 0, widths)), relative_error)
    held.run(EASY_STEPS // 2)
    ascent = Ascent(target, held.point, relative_error, KNOWN_FUNNEL_NARROWING)
    ascent.run(MAX_STEPS_IF_LARGE)
    if ascent.runaway is not None:
        return None
    summit = _summit(model, target, ascent)
    return None if summit.precision is None else summit


def _summit(model: Model, target: Target, ascent: Ascent) -> Summit:
    """Finish a climb by Newton's method, and judge where that ends."""
    smooth = Differenced(target, ascent.relative_error)
    # If the climb has arrived, one Hessian shows it. A flat top would pass here, but not the test for a quadratic.
    optimum = maximise(smooth, ascent.point, max_iterations=0, has_mode=True)
    rounding = ascent.relative_error * (abs(optimum.value) + 1)
    if optimum.outcome != Outcome.BAD_START and target.order < 2 and _thinness(optimum.hessian) < THIN:
        along_axes = _newton_along_axes(target, ascent, rounding)
        if along_axes and (precision := precision_if_smooth(model, target, along_axes, rounding)):
            return Summit(along_axes, precision, rounding)
    if optimum.outcome == Outcome.CONVERGED and (precision := precision_if_smooth(model, target, optimum, rounding)):
        return Summit(optimum, precision, rounding)
    if optimum.outcome in (Outcome.CONVERGED, Outcome.ITERATION_LIMIT):
        optimum = _newton(smooth, ascent.point, rounding)
    return Summit(optimum, precision_if_smooth(model, target, optimum, rounding), rounding)


def _newton(smooth: Target, start: Array, rounding: float) -> Optimum:
    """Newton's method, which counts as converged if rounding hides all that is left to gain."""
    steps = MAX_NEWTON_STEPS if smooth.dim <= MAX_CAUTIOUS_DIM else MAX_NEWTON_STEPS_IF_LARGE
    optimum = maximise(smooth, start, max_iterations=steps)
    is_stuck = optimum.outcome in (Outcome.NO_ASCENT, Outcome.ITERATION_LIMIT)
    if is_stuck and np.isfinite(optimum.log_determinant) and optimum.decrement < HIDDEN_GAIN * rounding:
        return optimum._replace(outcome=Outcome.CONVERGED, point=optimum.point + optimum.direction)
    return optimum


def _newton_along_axes(target: Target, ascent: Ascent, rounding: float) -> Optimum | None:
    """The mode, by differences along the climb's axes, in which a narrow ridge is as wide as it is long."""
    along_axes = Differenced(Affine(target, ascent.point, ascent.axes), ascent.relative_error, short_steps=True)
    found = _newton(along_axes, np.zeros(target.dim), rounding)
    if found.outcome != Outcome.CONVERGED:
        return None
    try:
        inverse = np.linalg.inv(ascent.axes)
    except np.linalg.LinAlgError:
        return None
    hessian = inverse @ found.hessian @ inverse.T
    if not _thinness(hessian) > TOO_THIN:
        return None
    return found._replace(
        point=ascent.point + found.point @ ascent.axes,
        gradient=inverse @ found.gradient,
        hessian=hessian,
        log_determinant=np.linalg.slogdet(hessian)[1],
        direction=found.direction @ ascent.axes,
    )


def _thinness(hessian: Array) -> float:
    """The least share of a diagonal entry that is left as a pivot of Cholesky's method, or zero if that fails."""
    root, failed = lapack.dpotrf(-hessian[::-1, ::-1], lower=True)  # in the order in which a Precision factors it
    return 0.0 if failed else float(np.min(np.diagonal(root) ** 2 / -np.diagonal(hessian)[::-1]))
