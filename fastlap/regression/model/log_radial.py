"""A stand-in for sampling a binary regression whose link or prior has heavy tails.

Few data fix the direction of the coefficients far better than their length, so the posterior is a cone from the
origin. In the log of the distance along it, with the cross-section scaled to match, it is nearly Gaussian.
"""

import math
from typing import Self

import numpy as np
from scipy.linalg import null_space

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.regression.log_radial import LogRadialTarget
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.mode_search import HasOtherStarts, other_starts
from fastlap.engine.model.contract import Model
from fastlap.engine.model.stand_in import StandIn
from fastlap.engine.model.with_hypers import ConditionalModel
from fastlap.priors.base import Values

FARTHEST = 10  # sds from the origin to the mode; beyond, the cone is all but a cylinder
PROBE = 5  # sds past the mode, where the density must have fallen less than half as far as Laplace's


class LogRadialModel(StandIn, ConditionalModel, HasOtherStarts):
    """See _core/regression/log_radial.pyx for its coordinates."""

    _original: ConditionalModel

    def __init__(self, model: ConditionalModel, axes: Array, powers: Array, mode: Array) -> None:
        super().__init__(model, model.traits)
        self._axes, self._powers, self._mode = axes, powers, mode
        self.hypers = model.hypers

    @classmethod
    def around(cls, model: ConditionalModel, fixed: Model) -> Self | None:
        """None if `fixed`, which is the model at some value of any Hypers, shows no cone."""
        target = fixed.target()
        optimum = maximise(target, fixed.start())
        if optimum.outcome != Outcome.CONVERGED:
            return None
        mode, root = optimum.point, np.linalg.cholesky(-optimum.hessian).T
        distance = float(np.linalg.norm(root @ mode))
        if not 0.5 < distance < FARTHEST:
            return None
        value, _, hessian = target(mode * (1 + PROBE / distance), 2)
        if not value > optimum.value - PROBE**2 / 4:
            return None
        across = np.linalg.solve(root, null_space([root @ mode]))
        curvatures, turns = np.linalg.eigh(-across.T @ hessian @ across)
        growth = math.log(math.hypot(1, distance + PROBE) / math.hypot(1, distance))
        powers = np.clip(-np.log(np.maximum(curvatures, 1e-9)) / (2 * growth), 0, 1)
        return cls(model, np.column_stack([mode / distance, across @ turns]), np.append(0, powers), mode)

    def target(self, threads: int = 1) -> Target:
        return LogRadialTarget(self._original.target(threads), self._axes, self._powers)

    def log_joint(self, threads: int = 1) -> Target:
        return LogRadialTarget(self._original.log_joint(threads), self._axes, self._powers)

    def start(self, threads: int = 1) -> Array:
        return self._straightened(self._mode)

    def other_starts(self, threads: int = 1) -> list[Array]:
        return [self._straightened(point) for point in other_starts(self._original, threads)]

    @property
    def log_constant(self) -> float:
        return self._original.log_constant + float(np.linalg.slogdet(self._axes)[1])

    @property
    def log_joint_constant(self) -> float:
        return self._original.log_joint_constant + float(np.linalg.slogdet(self._axes)[1])

    def to_user_scale(self, points: Array) -> None:
        x = points * np.cosh(points[:, :1]) ** self._powers
        x[:, 0] = np.sinh(points[:, 0])
        points[:] = x @ self._axes.T
        self._original.to_user_scale(points)

    def given(self, values: Values) -> Self:
        return type(self)(self._original.given(values), self._axes, self._powers, self._mode)

    def _straightened(self, point: Array) -> Array:
        x = np.linalg.solve(self._axes, point)
        return np.append(math.asinh(x[0]), (x / math.hypot(1, x[0]) ** self._powers)[1:])
