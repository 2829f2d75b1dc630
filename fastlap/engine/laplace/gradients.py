"""Gradients of any target, and their differences."""

import numpy as np

from fastlap._core.optimise.gradients import gradients_at
from fastlap._core.targets.differences import QuickGradient
from fastlap._core.targets.target import Target
from fastlap._util.types import Array


class Gradients:
    """A target that has none of its own is differenced, in proportion to the coordinates' `widths`."""

    def __init__(self, target: Target, relative_error: float, widths: Array) -> None:
        self.target = target if target.order else QuickGradient(target, relative_error, widths)

    def at(self, points: Array) -> Array:
        return gradients_at(self.target, points)

    def falls(self, point: Array, steps: Array) -> Array:
        """Minus the Hessian times each row of `steps`, as a secant. A row is zero if it leaves the support."""
        return np.nan_to_num(self.at(point - steps) - self.at(point + steps), posinf=0, neginf=0) / 2


def irregular_signs(count: int) -> Array:
    """They follow no pattern that a model could have, and are the same at every call."""
    return np.where(np.random.default_rng(0).random(count) < 0.5, -1.0, 1.0)
