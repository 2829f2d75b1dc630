"""A Gaussian for some coordinates given the others, by regressing the gradient on draws from that Gaussian.

At the fixed point its precision is the mean of minus the Hessian, as in Gaussian variational inference. Unlike
Laplace's approximation it needs no mode, and sees through kinks such as those of a double exponential prior.
"""

from typing import NamedTuple

import numpy as np

from fastlap._core.targets.differences import QuickGradient
from fastlap._core.targets.target import Target
from fastlap._util.linalg import conditional_sds, lower_factor
from fastlap._util.types import Array, Indices

MOST_GRADIENTS, MOST_ITERATIONS = 4000, 6
# An iteration that changes the Gaussian by less than this Kullback-Leibler divergence is the last.
SETTLED = 0.1
LINEAR = 1e-6  # so is one that leaves this small a residual, as the target is then Gaussian
LEAST_PRECISION = 0.1  # relative to the last iteration's, since the mean Hessian need not be definite


class Conditional(NamedTuple):
    """The free coordinates are normal about those of `point`, with the covariance factor @ factor.T."""

    point: Array
    factor: Array

    @property
    def log_volume(self) -> float:
        return float(np.log(np.diagonal(self.factor)).sum())


class Linearisation:
    """Every fit uses the same standard normal draws, so that their errors are alike."""

    def __init__(self, target: Target, rounding: float, free: Indices) -> None:
        self._target, self._rounding, self._free = target, rounding, free
        self._noise = self._draws(3 * len(free) + 20)
        self._residual = 0.0  # the mean square of the whitened gradient that the last regression left

    def first_fit(self, start: Conditional) -> Conditional | None:
        """Also sets the number of draws. Each entry of the precision has a variance of residual / draws."""
        fit = self.fit(start)
        needed = min(int(2 * self._residual * len(self._free) ** 2), MOST_GRADIENTS)
        if fit is None or needed <= len(self._noise):
            return fit
        self._noise = self._draws(needed)
        return self.fit(fit)

    def fit(self, start: Conditional) -> Conditional | None:
        """None if the gradient is undefined at too many draws."""
        point, factor = start.point.copy(), start.factor
        for _ in range(MOST_ITERATIONS):
            gradients = self._gradients(point, factor) @ factor
            finite = np.isfinite(gradients).all(axis=1)
            if finite.mean() < 0.5:
                return None
            design = np.column_stack([np.ones(finite.sum()), self._noise[finite]])
            coefficients = np.linalg.lstsq(design, gradients[finite])[0]
            precisions, axes = np.linalg.eigh(-(coefficients[1:] + coefficients[1:].T) / 2)
            definite, precisions = precisions.min() > LEAST_PRECISION, np.maximum(precisions, LEAST_PRECISION)
            self._residual = float(np.mean(np.square(gradients[finite] - design @ coefficients)) / precisions.mean())
            root = axes / np.sqrt(precisions)
            step = coefficients[0] @ root
            point[self._free] += factor @ root @ step
            factor = lower_factor(factor @ root)
            if definite and self._residual < LINEAR:
                break
            if step @ step / 2 + np.square(np.log(precisions)).sum() / 4 < SETTLED:
                break
        return Conditional(point, factor)

    def _draws(self, count: int) -> Array:
        half = np.random.default_rng(0).standard_normal((count // 2 + 1, len(self._free)))
        return np.vstack([half, -half])

    def _gradients(self, point: Array, factor: Array) -> Array:
        rows, target = np.tile(point, (len(self._noise), 1)), self._target
        rows[:, self._free] += self._noise @ factor.T
        if target.order == 0:
            scales = np.full(len(point), 1e-3)  # the derivatives in the other coordinates are not used
            scales[self._free] = conditional_sds(factor)
            target = QuickGradient(target, self._rounding, scales)
        return np.array([target(row, 1)[1] for row in rows])[:, self._free]
