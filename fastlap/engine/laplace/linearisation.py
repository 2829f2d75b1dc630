"""A Gaussian for some coordinates given the others, by regressing the gradient on draws from that Gaussian.

At the fixed point its precision is the mean of minus the Hessian, as in Gaussian variational inference. Unlike
Laplace's approximation it needs no mode, and sees through kinks such as those of a double exponential prior.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlap._core.optimise.gradients import gradients_at
from fastlap._core.targets.differences import QuickGradient
from fastlap._core.targets.target import Target
from fastlap._util.linalg import clipped_power, is_positive_definite
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.gradient_draws import antithetic_scores
from fastlap.engine.model.precision import DensePrecision, Precision

# The regression has dim + 1 unknowns for each response. It begins with a few draws for each, and a few more.
DRAWS_PER_COORDINATE = 3
EXTRA_DRAWS = 20
# Limits on the work. A fit that stops short of its fixed point is only noisier for the funnel check, and not biased.
MOST_GRADIENTS = 4000
MOST_ITERATIONS = 6
# An iteration that changes the Gaussian by less than this Kullback-Leibler divergence is the last.
SETTLED = 0.1
# So is one that leaves this small a residual, as the target is then Gaussian.
LINEAR = 1e-6
# The mean Hessian need not be definite, so each precision is kept above this share of the last iteration's.
LEAST_PRECISION = 0.1
# The gradient must be defined at this share of the draws.
LEAST_DEFINED_SHARE = 0.5
# Any small scale will do for the differences in the fixed coordinates, whose derivatives are not used.
UNUSED_SCALE = 1e-3


class SliceGaussian(NamedTuple):
    """The free coordinates are normal about those of `point`, with this precision. The others are fixed there."""

    point: Array
    precision: Precision


class Linearisation:
    """Fits the `free` coordinates. Every fit uses the same standard normal draws, so that their errors are alike."""

    def __init__(self, target: Target, relative_error: float, free: Indices) -> None:
        self._target, self._relative_error, self._free = target, relative_error, free
        self._scores = antithetic_scores(DRAWS_PER_COORDINATE * len(free) + EXTRA_DRAWS, len(free))
        self._residual = 0.0  # the mean square of the whitened gradient that the last regression left

    def first_fit(self, start: SliceGaussian) -> SliceGaussian | None:
        """`fit`, which also sets the number of draws for all later fits.

        Each of the dim^2 entries of the precision has a variance of residual / draws. Those should sum to one half.
        """
        fit = self.fit(start)
        needed = int(np.fmin(2 * self._residual * len(self._free) ** 2, MOST_GRADIENTS))
        if fit is None or needed <= len(self._scores):
            return fit
        self._scores = antithetic_scores(needed, len(self._free))
        return self.fit(fit)

    def fit(self, start: SliceGaussian) -> SliceGaussian | None:
        """Iterate from this Gaussian to the fixed point. The result is None if the gradient is too often undefined."""
        point, precision = start.point.copy(), start.precision
        for _ in range(MOST_ITERATIONS):
            gradients = precision.whiten_gradients(self._gradients(point, precision))
            defined = np.isfinite(gradients).all(axis=1)
            fit = _regress(gradients[defined], self._scores[defined]) if defined.mean() >= LEAST_DEFINED_SHARE else None
            if fit is None:
                return None
            mean_gradient, mean_hessian, mean_square = fit
            curvature, identity = -mean_hessian, np.eye(len(mean_hessian))
            is_definite = is_positive_definite(curvature - LEAST_PRECISION * identity)
            if not is_definite:
                curvature = clipped_power(curvature, 1, LEAST_PRECISION)
            try:
                change = DensePrecision.from_matrix(curvature)
            except np.linalg.LinAlgError:  # its range is too wide for rounding
                return None
            self._residual = float(mean_square / np.diagonal(curvature).mean())

            newton_step = change.whiten_gradients(mean_gradient)  # in the new Gaussian's sds
            precision = DensePrecision(precision.unwhiten(change.dense_root().T).T)
            point[self._free] += precision.unwhiten(newton_step)
            divergence = (newton_step @ newton_step + np.trace(curvature - identity) - change.log_determinant) / 2
            if divergence < SETTLED or (is_definite and self._residual < LINEAR):
                break
        return SliceGaussian(point, precision)

    def _gradients(self, point: Array, precision: Precision) -> Array:
        """The gradient in the free coordinates, at each draw from this Gaussian."""
        draws = np.tile(point, (len(self._scores), 1))
        draws[:, self._free] += precision.unwhiten(self._scores)
        target = self._target
        if target.order == 0:
            scales = np.full(len(point), UNUSED_SCALE)
            scales[self._free] = precision.conditional_sds()
            target = QuickGradient(target, self._relative_error, scales)
        return gradients_at(target, draws)[:, self._free]


def _regress(gradients: Array, scores: Array) -> tuple[Array, Array, float] | None:
    """Regress the gradients on the scores. Return the intercepts, symmetrised slopes and mean square residual.

    Normal scores are nearly orthogonal, so the normal equations lose nothing. None means that they are too few.
    """
    design = np.column_stack([np.ones(len(scores)), scores])
    products = design.T @ gradients
    _, coefficients, failed = lapack.dposv(design.T @ design, products)
    squares = np.vdot(gradients, gradients) - np.vdot(coefficients, products)
    if failed or not np.isfinite(squares):
        return None
    slopes = coefficients[1:]
    return coefficients[0], (slopes + slopes.T) / 2, max(float(squares), 0) / gradients.size
