"""Laplace approximations at fixed hyperparameters, each begun from the nearest one before it."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.ranges import Box
from fastlap.engine.laplace.failures import is_quadratic
from fastlap.engine.laplace.local_gaussian import rough_mode
from fastlap.engine.model.contract import Model, smooth_target
from fastlap.engine.model.precision import DensePrecision, Precision
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.errors import InferenceError

TOLERANCE, MAX_ITERATIONS = 1e-6, 100
THIN = 300
REMEMBERED_ENTRIES = 2**22  # of the factors of earlier fits


class Conditional(NamedTuple):
    """A Gaussian. Unless it is `smooth`, the point is the highest found and the rest is a rough guess."""

    point: Array
    precision: Precision
    log_evidence: float  # up to a constant
    smooth: bool


class Conditionals:
    def __init__(self, model: WithHypers, threads: int) -> None:
        self.model, self.box, self._threads, self.joint = (
            model,
            Box(model),
            threads,
            model.conditional.log_joint(threads),
        )
        self._places, self._fits = np.empty((0, self.box.count)), list[Conditional]()

    @np.errstate(all="ignore")
    def at(self, t: Array) -> Conditional | None:
        """None if the density is not finite there, or cannot be computed."""
        h, gaps = self.box.to_h(t), np.linalg.norm((self._places - t) / self.box.lengths, axis=1)
        if len(gaps) and not gaps.min():
            return self._fits[gaps.argmin()]
        try:
            point, precision, smooth = self._fit(self.model.at(h), self._fits[gaps.argmin()] if len(gaps) else None)
        except InferenceError:
            return None
        log_evidence = self.joint(np.append(point, h), 0)[0] + precision.log_volume
        if not math.isfinite(log_evidence):
            return None
        found, kept = (
            Conditional(point, precision, float(log_evidence), smooth),
            4 + REMEMBERED_ENTRIES // precision.dim**2,
        )
        self._places, self._fits = np.vstack([self._places, t])[-kept:], [*self._fits, found][-kept:]
        return found

    def _fit(self, fixed: Model, nearby: Conditional | None) -> tuple[Array, Precision, bool]:
        target = smooth_target(fixed, self._threads)
        optimum = maximise(target, nearby.point if nearby else fixed.start(), TOLERANCE, MAX_ITERATIONS)
        if optimum.outcome != Outcome.CONVERGED and nearby:
            again = maximise(target, fixed.start(), TOLERANCE, MAX_ITERATIONS)
            optimum = optimum if again.value < optimum.value else again
        precision = _precision(fixed, target, optimum)
        axes = precision or (nearby.precision if nearby and nearby.smooth else None)
        if not fixed.traits.exact_derivatives and axes and (precision is None or _thinness(precision) > THIN):
            # Differences along the coordinates lose a thin ridge that runs across them. Along its own axes they do not.
            origin = optimum.point
            along = Differenced(
                Callback(fixed.coordinates.dim, lambda z: target(origin + axes.unwhiten(z), 0)[0]),
                fixed.traits.relative_error,
            )
            turned = maximise(along, np.zeros(fixed.coordinates.dim), TOLERANCE, 20)
            if (better := _precision(fixed, along, turned)) is not None:
                return origin + axes.unwhiten(turned.point), axes.adapted(better.dense_root()), True
        return optimum.point, precision or rough_mode(fixed, optimum.point).precision, precision is not None


def _thinness(precision: Precision) -> float:
    """The largest ratio of a coordinate's sd to its sd given the others."""
    return float((np.sqrt(precision.variances()) / precision.conditional_sds()).max())


def _precision(fixed: Model, target: Target, optimum: Optimum) -> Precision | None:
    if optimum.outcome != Outcome.CONVERGED:
        return None
    try:
        precision = DensePrecision.from_hessian(optimum.hessian)
    except np.linalg.LinAlgError:
        return None
    return precision if fixed.traits.known_shape or is_quadratic(fixed, target, optimum, precision) else None
