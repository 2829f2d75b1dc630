"""A stand-in for sampling a binary regression whose link or prior has heavy tails.

Few data fix the direction of the coefficients far better than their length, so the posterior is a cone from the
origin. In the log of the distance along it, with the cross-section scaled to match, it is nearly Gaussian.

The change of coordinates is exact, so the constants here affect only how fast the chains mix.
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
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.stand_in import StandIn
from fastlap.engine.model.with_hypers import ConditionalModel
from fastlap.priors.base import Values

NEAREST = 0.5  # sds from the origin to the mode. Any nearer, the mode's direction is noise
FARTHEST = 10  # beyond this the cone is all but a cylinder
PROBE = 5  # sds past the mode, far enough for a heavy tail to show. The cone's shape is measured there
LEAST_CURVATURE = 1e-9  # across the cone at the probe, so that a flat or convex direction has a log


class LogRadialModel(StandIn, ConditionalModel, HasOtherStarts):
    """The original's coordinates are `axes` @ x, where x_0 = sinh(v_0) and x_j = v_j cosh(v_0)^powers_j.

    The first axis runs from the origin through the `mode`. A power of 1 is a true cone, and 0 is a cylinder.
    """

    original: ConditionalModel

    def __init__(self, model: ConditionalModel, axes: Array, powers: Array, mode: Array) -> None:
        super().__init__(model, model.traits)
        self._axes = axes
        self._powers = powers
        self._mode = mode
        self.hypers = model.hypers

    @classmethod
    def if_cone(cls, model: ConditionalModel, fixed: Model) -> Self | None:
        """None if `fixed`, which is the model at some value of any Hypers, shows no cone."""
        target = fixed.target()
        optimum = maximise(target, fixed.start())
        if optimum.outcome != Outcome.CONVERGED:
            return None
        mode, precision = optimum.point, DensePrecision.from_hessian(optimum.hessian)
        whitened_mode = precision.whiten(mode)
        distance = float(np.linalg.norm(whitened_mode))
        if not NEAREST < distance < FARTHEST:
            return None
        value, _, hessian = target(mode * (1 + PROBE / distance), 2)
        laplace_fall = PROBE**2 / 2
        if not value > optimum.value - laplace_fall / 2:
            return None

        # Across the cone the curvature is 1 at the mode. At the probe it is one over the square of the new width.
        across = precision.unwhiten(null_space([whitened_mode]).T).T
        curvatures, rotation = np.linalg.eigh(-across.T @ hessian @ across)
        log_widths = -np.log(np.maximum(curvatures, LEAST_CURVATURE)) / 2
        log_growth = math.log(math.hypot(1, distance + PROBE) / math.hypot(1, distance))  # that of cosh(v_0)
        powers = np.append(0, np.clip(log_widths / log_growth, 0, 1))
        return cls(model, np.column_stack([mode / distance, across @ rotation]), powers, mode)

    def target(self, threads: int = 1) -> Target:
        return LogRadialTarget(self.original.target(threads), self._axes, self._powers)

    def log_joint(self, threads: int = 1) -> Target:
        return LogRadialTarget(self.original.log_joint(threads), self._axes, self._powers)

    def start(self, threads: int = 1) -> Array:
        return self._from_original(self._mode)

    def other_starts(self, threads: int = 1) -> list[Array]:
        return [self._from_original(point) for point in other_starts(self.original, threads)]

    @property
    def log_constant(self) -> float:
        return self.original.log_constant + self._log_volume

    @property
    def log_joint_constant(self) -> float:
        return self.original.log_joint_constant + self._log_volume

    def to_user_scale(self, points: Array) -> None:
        x = points * np.cosh(points[:, :1]) ** self._powers
        x[:, 0] = np.sinh(points[:, 0])
        points[:] = x @ self._axes.T
        self.original.to_user_scale(points)

    def given(self, values: Values) -> Self:
        return type(self)(self.original.given(values), self._axes, self._powers, self._mode)

    @property
    def _log_volume(self) -> float:
        """The constant part of the log Jacobian."""
        return float(np.linalg.slogdet(self._axes)[1])

    def _from_original(self, point: Array) -> Array:
        x = np.linalg.solve(self._axes, point)
        v = x / math.hypot(1, x[0]) ** self._powers
        v[0] = math.asinh(x[0])
        return v
