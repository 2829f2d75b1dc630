"""Laplace approximations at fixed hyperparameters, each begun from the nearest one before it."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.ranges import HyperRanges
from fastlap.engine.laplace.local_gaussian import rough_mode
from fastlap.engine.laplace.quadratic import precision_if_smooth
from fastlap.engine.laplace.summit import end_in_support
from fastlap.engine.model.contract import Model, smooth_target
from fastlap.engine.model.precision import Precision
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.errors import InferenceError

# There are hundreds of these fits and they only choose coordinates, so Newton's method stops sooner than for an answer.
TOLERANCE = 1e-6
MAX_ITERATIONS = 100
MAX_RIDGE_ITERATIONS = 20  # it starts next to the mode, in whitened coordinates
# A coordinate whose sd is this many times its conditional sd lies on a thin ridge. The relative error of a Hessian by
# differences grows as the square of that ratio, so here it has lost five of its eight or so digits.
THIN_RIDGE = 300
REMEMBERED_ENTRIES = 2**22  # of the precisions of earlier fits: 32 MB
FEWEST_REMEMBERED = 4  # however large they are, so that a search can step back without fitting again


class ConditionalGaussian(NamedTuple):
    """A Gaussian for the posterior at one h. Unless it is `smooth`, it is a rough guess at the highest point."""

    centre: Array
    precision: Precision
    log_evidence: float  # up to a constant that does not depend on h
    smooth: bool


class ConditionalLaplace:
    """Laplace's approximation as a function of t. `log_joint` is the model's log p(data, v | h)."""

    def __init__(self, model: WithHypers, threads: int) -> None:
        self.model = model
        self.ranges = HyperRanges(model)
        self.log_joint = model.conditional.log_joint(threads)
        self._threads = threads
        self._places = np.empty((0, self.ranges.count))
        self._fits: list[ConditionalGaussian] = []

    @np.errstate(all="ignore")
    def at(self, t: Array) -> ConditionalGaussian | None:
        """The fit at t, or None if the density is not finite there or cannot be computed."""
        nearest = None
        if self._fits:
            distances = self.ranges.distances(self._places, t)
            nearest = self._fits[distances.argmin()]
            if distances.min() == 0:
                return nearest
        h = self.ranges.to_h(t)
        try:
            centre, precision, smooth = _fit(self.model.at(h), nearest, self._threads)
        except InferenceError:
            return None
        log_evidence = self.log_joint(np.append(centre, h), 0)[0] + precision.log_volume
        if not math.isfinite(log_evidence):
            return None
        fit = ConditionalGaussian(centre, precision, float(log_evidence), smooth)
        self._remember(t, fit)
        return fit

    def _remember(self, t: Array, fit: ConditionalGaussian) -> None:
        kept = FEWEST_REMEMBERED + REMEMBERED_ENTRIES // fit.precision.dim**2
        self._places = np.vstack([self._places, t])[-kept:]
        self._fits = [*self._fits, fit][-kept:]


def _fit(model: Model, nearby: ConditionalGaussian | None, threads: int) -> tuple[Array, Precision, bool]:
    """The highest point found, the precision there, and whether it is a smooth maximum."""
    target = smooth_target(model, threads)
    optimum = _highest_point(model, target, nearby)
    precision = _precision_or_none(model, target, optimum)
    if not model.traits.exact_derivatives and (precision is None or _is_thin(precision)):
        guess = precision
        if guess is None and nearby is not None and nearby.smooth:
            guess = nearby.precision
        refitted = None if guess is None else _fit_along_axes(model, target, optimum.point, guess)
        if refitted is not None:
            return *refitted, True
    if precision is None:
        point = end_in_support(target, optimum)
        return point, rough_mode(model, point).precision, False
    return optimum.point, precision, True


def _highest_point(model: Model, target: Target, nearby: ConditionalGaussian | None) -> Optimum:
    """Newton's method from a nearby fit's mode, and from the model's own start if that fails."""
    if nearby is None:
        return maximise(target, model.start(), TOLERANCE, MAX_ITERATIONS)
    warm = maximise(target, nearby.centre, TOLERANCE, MAX_ITERATIONS)
    if warm.outcome == Outcome.CONVERGED:
        return warm
    cold = maximise(target, model.start(), TOLERANCE, MAX_ITERATIONS)
    return warm if cold.value < warm.value else cold


def _fit_along_axes(model: Model, target: Target, origin: Array, guess: Precision) -> tuple[Array, Precision] | None:
    """The mode and precision by differences in the coordinates that `guess` whitens, if the mode is smooth there.

    Differences along the model's own coordinates lose a thin ridge that runs across them.
    """
    values = Callback(guess.dim, lambda z: target(origin + guess.unwhiten(z), 0)[0])
    whitened = Differenced(values, model.traits.relative_error)
    optimum = maximise(whitened, np.zeros(guess.dim), TOLERANCE, MAX_RIDGE_ITERATIONS)
    correction = _precision_or_none(model, whitened, optimum)
    if correction is None:
        return None
    return origin + guess.unwhiten(optimum.point), guess.adapted(correction.dense_root())


def _is_thin(precision: Precision) -> bool:
    return bool((np.sqrt(precision.variances()) / precision.conditional_sds()).max() > THIN_RIDGE)


def _precision_or_none(model: Model, target: Target, optimum: Optimum) -> Precision | None:
    """The precision at a smooth mode. A singular Hessian is no error here, since a rough guess will do instead."""
    try:
        return precision_if_smooth(model, target, optimum)
    except InferenceError:
        return None
