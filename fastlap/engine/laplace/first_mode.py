"""The way from a model's start to a mode.

Newton's method alone suits a log density of known shape. For any other, quasi-Newton steps do the climbing, and
Newton's method has the last word, so that an easy posterior needs one Hessian in all. A climb that goes astray is tried
again in other ways, each of them bounded.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.approach import Approach
from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask
from fastlap.engine.laplace.ascent import STAGE_STEPS, Ascent, width_along
from fastlap.engine.laplace.half_nat import widths_at
from fastlap.engine.laplace.quadratic import precision_if_smooth
from fastlap.engine.laplace.steps import climb_steps, hides_steps, stepped_coordinates
from fastlap.engine.laplace.summit import Summit, end_in_support, summit_of
from fastlap.engine.laplace.trust_region import cautious_climb
from fastlap.engine.model.contract import Model, undifferenced

# A climb that arrives within this many steps is direct. After a longer one, Newton's method gives a second opinion, if
# there is an exact gradient and at most this many coordinates. That takes some hundreds of gradients.
DIRECT_STEPS = 25
MAX_SECOND_OPINION_DIM = 12
# It gets this many steps to come within a tenth of an sd of a mode, which is taken if it is this many nats higher.
MAX_SECOND_OPINION_STEPS = 15
NEAR_DECREMENT = 0.01
CLEARLY_HIGHER = 0.1

# A posterior that takes more slow steps than this is hard, and a cautious climb is the more likely to find its main
# mode. Quick ones do not count: precise data take a few of them for each digit of the noise's sd.
EASY_STEPS = 100
# Each step of a cautious climb takes a Hessian, so it is tried only up to this dimension.
MAX_CAUTIOUS_DIM = 20
# A narrow ridge that curves can take thousands of steps. A larger model gets fewer, as each of them costs more.
MAX_STEPS = 4000
MAX_STEPS_IF_LARGE = 1000
# A cautious climb measures a coordinate by its present size, plus this share of its size at the start.
START_SHARE = 0.1
# If that fails the start's sizes may have misled it. A retry takes steps of at most this times 1 + |v| at first.
RETRY_RADIUS = 0.1
# A climb that holds the scales need only bring the rest near, which this many steps do for most models.
HELD_STEPS = 50
# A coordinate is one of a funnel's scales if it ran at least this share as far as the one that ran furthest.
SCALE_TRAVEL = 0.5
# A funnel's mouth is sought by widening its scales by factors of ten, at most so often, while each of those widens the
# effects by at least this factor.
MAX_WIDENINGS = 15
LEAST_WIDENING = 2
# Once a funnel is known to be there, a narrowing by this factor shows that a second climb is in it too.
KNOWN_FUNNEL_NARROWING = 10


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
    for ascent in _ascents(model, target, start):
        if ascent.runaway is not None:
            if failures:  # the climbs disagree, and those that ended elsewhere tell more
                continue
            funnel = Funnel(ascent.point, ascent.runaway)
            return _mode_above(funnel, model, target, start) or funnel
        summit = summit_of(ascent, model, target)
        optimum, precision, rounding, _ = summit
        if optimum.outcome == Outcome.BAD_START and np.array_equal(optimum.point, start):
            return summit
        if precision is not None and not hides_steps(target, optimum.point, optimum.value, precision, rounding):
            if ascent.steps > DIRECT_STEPS and target.order and target.dim <= MAX_SECOND_OPINION_DIM:
                return _higher_mode(summit, model, target, start) or summit
            return summit
        failures.append(summit._replace(precision=None))
    return _atop_any_steps(target, max(failures, key=lambda summit: summit.optimum.value))


def _higher_mode(summit: Summit, model: Model, target: Target, start: Array) -> Summit | None:
    """The mode that Newton's method alone reaches from the start, if that is a higher one.

    A long climb may have crossed rough ground, as in fitting an oscillation, and where it ends is partly luck.
    """
    relative_error = model.traits.relative_error
    other = maximise(Differenced(target, relative_error), start, NEAR_DECREMENT, MAX_SECOND_OPINION_STEPS)
    if other.outcome != Outcome.CONVERGED or not other.value > summit.optimum.value + CLEARLY_HIGHER:
        return None
    return _smooth_summit(Ascent(target, end_in_support(target, other), relative_error), model, target)


def _smooth_summit(ascent: Ascent, model: Model, target: Target) -> Summit | None:
    """The mode at the end of this climb, if there is a smooth one."""
    ascent.run(MAX_STEPS_IF_LARGE)
    if ascent.runaway is not None:
        return None
    summit = summit_of(ascent, model, target)
    return None if summit.precision is None else summit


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


def _ascents(model: Model, target: Target, start: Array) -> Iterator[Ascent]:
    """Finished climbs from the start, in the order in which to try them."""
    relative_error = model.traits.relative_error
    bold = Ascent(target, start, relative_error)
    if target.dim > MAX_CAUTIOUS_DIM:
        bold.run(MAX_STEPS_IF_LARGE)
        yield bold
        return
    while not bold.is_over and bold.slow_steps < EASY_STEPS and bold.steps < MAX_STEPS_IF_LARGE:
        bold.run(STAGE_STEPS)
    if is_easy := bold.is_over:
        yield bold
    least_sizes = START_SHARE * np.where(start == 0, 1, np.abs(start))
    for least, radius in ((least_sizes, 1), (np.ones(len(start)), RETRY_RADIUS)):
        point = cautious_climb(Differenced(target, relative_error), start, least, radius)
        cautious = Ascent(target, point, relative_error)
        cautious.run(MAX_STEPS)
        yield cautious
    if not is_easy:
        bold.run(MAX_STEPS)
        yield bold
    # A noise sd grows to excuse a poor fit, which levels the way to a better one. With it held, this is least squares.
    is_bounded = np.isin(np.arange(len(start)), model.coordinates.bounds.bounded)
    if is_bounded.any() and not is_bounded.all():
        released = Ascent(target, _climb_holding(is_bounded, target, start, relative_error), relative_error)
        released.run(MAX_STEPS)
        yield released


def _climb_holding(is_held: Mask, target: Target, start: Array, relative_error: float) -> Array:
    """Where a short climb in the other coordinates ends."""
    widths = Differenced(target, relative_error).scales(start)
    approach = Approach(target, start, np.diag(np.where(is_held, 0, widths)), relative_error)
    approach.run(HELD_STEPS)
    return approach.point


def _mode_above(funnel: Funnel, model: Model, target: Target, start: Array) -> Summit | None:
    """A local mode above the funnel's neck, if there is one.

    A start with all the effects equal leads straight into the neck, however much the data set them apart. So the
    scales are held wide until the effects have spread out.
    """
    relative_error = model.traits.relative_error
    mouth = _mouth(funnel, target, start, relative_error)
    spread_out = _climb_holding(funnel.scales_travel != 0, target, mouth, relative_error)
    return _smooth_summit(Ascent(target, spread_out, relative_error, KNOWN_FUNNEL_NARROWING), model, target)


def _mouth(funnel: Funnel, target: Target, start: Array, relative_error: float) -> Array:
    """The start, with its scales raised until it is the data that set the widths of the effects."""
    widths = np.where(funnel.runaway == 0, Differenced(target, relative_error).scales(start), 0)
    point, width = start, width_along(target, start, widths, relative_error)
    for _ in range(MAX_WIDENINGS):
        wider = point - math.log(10) * np.sign(funnel.scales_travel)
        if not np.isfinite(target(wider, 0)[0]):
            break
        last_width, width = width, width_along(target, wider, widths, relative_error)
        if not width > LEAST_WIDENING * last_width:
            break
        point = wider
    return point
