"""Laplace approximations at fixed hyperparameters, and where their evidence peaks."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.newton import Outcome, maximise
from fastlap._types import Array
from fastlap.errors import InferenceError
from fastlap.inference.failures import is_quadratic
from fastlap.inference.laplace import laplace_if_any
from fastlap.inference.mode import rough_mode
from fastlap.models.base import Model
from fastlap.models.box import Box

SCAN = 7


class Conditional(NamedTuple):
    """The highest point given the hyperparameters. Unless it is `smooth`, the rest is a rough stand-in."""

    point: Array
    precision: Array
    log_evidence: float  # up to a constant
    smooth: bool


class Peak:
    """`t` is near the maximum of Laplace's evidence, which falls by about half a nat over each of `widths`."""

    def __init__(self, model: Model, threads: int) -> None:
        from scipy.optimize import minimize

        self.model, self.box, self.threads = model, Box(model), threads
        self._joint, box = model.log_joint(threads), self.box
        self._visited, self._points = list[Array](), list[Array]()
        t = (box.lows + box.highs) / 2
        laplace_if_any(model.at(box.to_h(t)), threads)  # which explains an improper posterior
        for axis in list(range(box.count)) * min(box.count, 2):
            line = np.where(np.arange(box.count) == axis, np.linspace(box.lows, box.highs, SCAN), t)
            t = min(sorted(line, key=lambda row: abs(row[axis] - t[axis])), key=self._loss)
        inward = np.where(t > (box.lows + box.highs) / 2, -1, 1) * box.lengths
        options = {"initial_simplex": np.vstack([t, t + np.diag(inward / (2 * SCAN))]), "xatol": box.lengths.min() / 30}
        best = minimize(
            self._loss, t, method="Nelder-Mead", options=options | {"fatol": 0.01, "maxfev": 60 * box.count}
        )
        self.t = box.clip(best.x)
        self.h, self.inward = box.to_h(self.t), np.where(self.t > (box.lows + box.highs) / 2, -1, 1)
        self.widths = np.array([self._width(axis, self._loss(self.t)) for axis in range(box.count)])

    @np.errstate(all="ignore")
    def conditional(self, t: Array) -> Conditional | None:
        """From the nearest point found so far. None if the density is not finite there, or cannot be computed."""
        h, fixed = self.box.to_h(t), self.model.at(self.box.to_h(t))
        gaps = [np.linalg.norm((t - other) / self.box.lengths) for other in self._visited]
        try:
            target = fixed.smooth_target(self.threads)
            optimum = maximise(target, self._points[np.argmin(gaps)] if gaps else fixed.start(), 1e-6, 100)
            if optimum.outcome != Outcome.CONVERGED and gaps:
                again = maximise(target, fixed.start(), 1e-6, 100)
                optimum = optimum if again.value < optimum.value else again
        except InferenceError:
            return None
        value = self._joint(np.append(optimum.point, h), 0)[0]
        if not math.isfinite(value):
            return None
        self._visited.append(t)
        self._points.append(optimum.point)
        if optimum.outcome == Outcome.CONVERGED:
            factor = np.linalg.inv(np.linalg.cholesky(-optimum.hessian)).T if fixed.opaque else None
            if factor is None or is_quadratic(fixed, target, optimum, factor):
                return Conditional(optimum.point, -optimum.hessian, value - optimum.log_determinant / 2, True)
        sds = np.diagonal(rough_mode(fixed, optimum.point).factor)
        return Conditional(optimum.point, np.diag(sds**-2.0), value + float(np.log(sds).sum()), False)

    def _loss(self, t: Array) -> float:
        """Beyond the range it slopes back, so that a simplex can settle on an edge."""
        found = self.conditional(self.box.clip(t))
        return 1e300 if found is None else float(np.abs(t - self.box.clip(t)).sum()) - found.log_evidence

    def _width(self, axis: int, least: float) -> float:
        step = self.box.lengths[axis] / 4
        for _ in range(12):
            fall = self._loss(self.t + step * self.inward * (np.arange(self.box.count) == axis)) - least
            if fall < 2:
                return float(min(step / math.sqrt(2 * max(fall, 0.1)), self.box.lengths[axis] / 4))
            step /= min(math.sqrt(2 * fall), 10)
        return float(step)
