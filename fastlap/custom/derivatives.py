"""Checks the derivatives that a user wrote against differences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlap._core.targets.differences import Differenced, QuickGradient
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.linalg import irregular_vector
from fastlap._util.types import Array, Mask
from fastlap.engine.laplace.noise import rounding_error
from fastlap.engine.model.coordinates import Bounds

# A wrong term is off by a large share of itself. This is far below that, and well above the error of differences.
TOLERANCE = 1e-3
DIFFERENCE_MARGIN = 10  # over relative_error^(1/3), the error of a second difference, which rules in single precision
SECOND_POINT_SDS = 0.3  # from the start: far enough for a missing term to show, and likely to be inside the support
LEAST_GRADIENT = 0.1  # in inverse sds. A smaller entry is judged as if it were this large, since one may be zero
NOISE_SPACING = 1e-5  # relative to the start: a hundred roundings in single precision, and too short to show a curve
MAX_RELATIVE_ERROR = 1e-5  # past which the check would pass a derivative that is off by a fifth


@dataclass
class DerivativeCheck:
    """Errors are measured in conditional sds, on the unconstrained scale, where no difference can cross a bound."""

    names: list[str]
    bounds: Bounds
    relative_error: float
    functions: dict[int, Callable[[Array], Any]]  # by the order of the derivative

    def run(self, start: Array) -> None:
        """Check at the start and at a point beside it, since a wrong term often happens to vanish at a start."""
        if len(self.functions) == 1:
            return
        try:
            self._check_around(start)
        except ValueError:
            # The fault may lie with the differences, if logp has single precision inside that its result does not show.
            measured = self._measured_error(start)
            if not self.relative_error < measured < MAX_RELATIVE_ERROR:
                raise
            replace(self, relative_error=measured)._check_around(start)

    def _measured_error(self, start: Array) -> float:
        target = self._target(0)
        size = abs(target(start, 0)[0]) + 1
        spacing = NOISE_SPACING * np.where(start == 0, 1, start) * irregular_vector(len(start))
        return rounding_error(target.values, start, spacing, self.relative_error * size) / size

    def _check_around(self, start: Array) -> None:
        values = Differenced(self._target(0), self.relative_error)
        reach = SECOND_POINT_SDS * np.minimum(values.scales(start), 1 + np.abs(start))
        direction = irregular_vector(len(start))
        for point in (start, start + reach * direction):
            if not np.isfinite(values(point, 0)[0]):
                continue
            if 1 in self.functions:
                self._check_gradient(point, values.scales(point))
            if 2 in self.functions:
                self._check_hessian(point, values.scales(point))

    @property
    def _tolerance(self) -> float:
        return max(TOLERANCE, DIFFERENCE_MARGIN * self.relative_error ** (1 / 3))

    def _check_gradient(self, point: Array, scales: Array) -> None:
        given = self._target(1)(point, 1)[1]
        # Two step sizes, as a kink near the point spoils the longer one.
        long = Differenced(self._target(0), self.relative_error)(point, 1)[1]
        short = QuickGradient(self._target(0), self.relative_error, scales)(point, 1)[1]
        errors = np.minimum(np.abs(long - given), np.abs(short - given)) * scales
        self._refuse("grad", point, errors > self._tolerance * (LEAST_GRADIENT + np.abs(long) * scales), given, long)

    def _check_hessian(self, point: Array, scales: Array) -> None:
        given, sizes = self._target(2)(point, 2)[2], np.outer(scales, scales)
        estimate = Differenced(self._target(1 if 1 in self.functions else 0), self.relative_error)(point, 2)[2]
        errors = np.abs(estimate - given) * sizes
        self._refuse("hess", point, errors > self._tolerance * (1 + np.abs(estimate) * sizes), given, estimate)

    def _target(self, order: int) -> Target:
        """A target with the user's functions up to this order. Differences stand in for a missing gradient."""
        values = Differenced(Callback(len(self.names), self.functions[0]), self.relative_error)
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
