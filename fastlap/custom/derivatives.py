"""Checks the derivatives that a user wrote against differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlap._core.targets.differences import Differenced, QuickGradient
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask
from fastlap.engine.model.coordinates import Bounds


@dataclass
class DerivativeCheck:
    """Errors are measured in conditional sds, on the unconstrained scale, where no difference can cross a bound."""

    names: list[str]
    bounds: Bounds
    rounding: float
    functions: dict[int, Callable[[Array], Any]]  # by the order of the derivative

    def run(self, start: Array) -> None:
        """At the start and at a point beside it, since a start is often where a wrong term happens to vanish."""
        if len(self.functions) == 1:
            return
        values = Differenced(self._target(0), self.rounding)
        reach = 0.3 * np.minimum(values.scales(start), 1 + np.abs(start))
        for point in (start, start + reach * np.sin(1 + np.arange(len(start)))):
            if not np.isfinite(values(point, 0)[0]):
                continue
            if 1 in self.functions:
                self._check_gradient(point, values.scales(point))
            if 2 in self.functions:
                self._check_hessian(point, values.scales(point))

    @property
    def _tolerance(self) -> float:
        return max(1e-3, 10 * self.rounding ** (1 / 3))

    def _check_gradient(self, point: Array, scales: Array) -> None:
        given = self._target(1)(point, 1)[1]
        # Two step sizes, as a kink near the point spoils the longer one.
        long = Differenced(self._target(0), self.rounding)(point, 1)[1]
        short = QuickGradient(self._target(0), self.rounding, scales)(point, 1)[1]
        errors = np.minimum(np.abs(long - given), np.abs(short - given)) * scales
        self._refuse("grad", point, errors > self._tolerance * (0.1 + np.abs(long) * scales), given, long)

    def _check_hessian(self, point: Array, scales: Array) -> None:
        given, sizes = self._target(2)(point, 2)[2], np.outer(scales, scales)
        estimate = Differenced(self._target(1 if 1 in self.functions else 0), self.rounding)(point, 2)[2]
        errors = np.abs(estimate - given) * sizes
        self._refuse("hess", point, errors > self._tolerance * (1 + np.abs(estimate) * sizes), given, estimate)

    def _target(self, order: int) -> Target:
        """With the user's functions up to this order. Differences stand in for a gradient that a Hessian lacks."""
        values = Differenced(Callback(len(self.names), self.functions[0]), self.rounding)
        functions = {1: lambda x: values(x, 1)[1]} | self.functions
        return self.bounds.around(Callback(len(self.names), *(functions[k] for k in range(order + 1))))

    def _refuse(self, name: str, point: Array, wrong: Mask, given: Array, estimate: Array) -> None:
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0])
            where = " and ".join(f"coordinate {i} ({self.names[i]})" for i in index)
            scale = ", on the unconstrained scale" if np.isin(index, self.bounds.bounded).any() else ""
            raise ValueError(
                f"{name} is wrong in {where} at v = {self.bounds.constrain(point.copy())}: it gives {given[index]:.6g} "
                f"where differences give {estimate[index]:.6g}{scale}. Correct it, or leave {name} out."
            )
