"""Laplace approximations at fixed hyperparameters, each begun from the nearest one before it."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.linalg import conditional_sds
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.ranges import Box
from fastlap.engine.laplace.failures import is_quadratic
from fastlap.engine.laplace.local_gaussian import rough_mode
from fastlap.engine.model.contract import Model, smooth_target
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.errors import InferenceError

TOLERANCE, MAX_ITERATIONS = 1e-6, 100
THIN = 300
REMEMBERED_ENTRIES = 2**22  # of the factors of earlier fits


class Conditional(NamedTuple):
    """N(point, factor factor'). Unless it is `smooth`, the point is the highest found and the rest is a rough guess."""

    point: Array
    factor: Array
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
            point, factor, smooth = self._fit(self.model.at(h), self._fits[gaps.argmin()] if len(gaps) else None)
        except InferenceError:
            return None
        log_evidence = self.joint(np.append(point, h), 0)[0] + np.linalg.slogdet(factor)[1]
        if not math.isfinite(log_evidence):
            return None
        found, kept = Conditional(point, factor, float(log_evidence), smooth), 4 + REMEMBERED_ENTRIES // factor.size
        self._places, self._fits = np.vstack([self._places, t])[-kept:], [*self._fits, found][-kept:]
        return found

    def _fit(self, fixed: Model, nearby: Conditional | None) -> tuple[Array, Array, bool]:
        target = smooth_target(fixed, self._threads)
        optimum = maximise(target, nearby.point if nearby else fixed.start(), TOLERANCE, MAX_ITERATIONS)
        if optimum.outcome != Outcome.CONVERGED and nearby:
            again = maximise(target, fixed.start(), TOLERANCE, MAX_ITERATIONS)
            optimum = optimum if again.value < optimum.value else again
        factor = _factor(fixed, target, optimum)
        axes = factor if factor is not None else nearby.factor if nearby and nearby.smooth else None
        if not fixed.traits.exact_derivatives and axes is not None and (factor is None or _thinness(factor) > THIN):
            # Differences along the coordinates lose a thin ridge that runs across them. Along its own axes they do not.
            origin = optimum.point
            along = Differenced(
                Callback(fixed.coordinates.dim, lambda z: target(origin + axes @ z, 0)[0]), fixed.traits.relative_error
            )
            turned = maximise(along, np.zeros(fixed.coordinates.dim), TOLERANCE, 20)
            if (better := _factor(fixed, along, turned)) is not None:
                return origin + axes @ turned.point, axes @ better, True
        smooth = factor is not None
        return (
            optimum.point,
            factor if factor is not None else rough_mode(fixed, optimum.point).precision.dense_root(),
            smooth,
        )


def _thinness(factor: Array) -> float:
    """The largest ratio of a coordinate's sd to its sd given the others."""
    return float((np.linalg.norm(factor, axis=1) / conditional_sds(factor)).max())


def _factor(fixed: Model, target: Target, optimum: Optimum) -> Array | None:
    if optimum.outcome != Outcome.CONVERGED:
        return None
    factor = np.linalg.inv(np.linalg.cholesky(-optimum.hessian)).T
    smooth = fixed.traits.known_shape or is_quadratic(
        fixed, target, optimum, DensePrecision.from_hessian(optimum.hessian)
    )
    return factor if smooth else None
