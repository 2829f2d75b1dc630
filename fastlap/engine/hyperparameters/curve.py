"""The estimate of log m as a function of t, with its derivatives and Newton's method on it."""

from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.differences import (
    clipped_newton_steps,
    finite_derivatives,
    stencil,
    stencil_gradients,
)
from fastlap.engine.hyperparameters.grid import HyperGrid
from fastlap.engine.hyperparameters.reweighting import ReweightedDraws

# Lengths are in widths of the curve.
DIFFERENCE_STEP = 2e-3  # the same draws serve every t, so the curve is smooth, and this errs by about its square
DIFFERENCE_STEP_ACROSS_JUMPS = 0.15  # where draws drop out one by one, a difference must span many of them
TOLERANCE = 1e-4  # far inside the Monte Carlo interval that a run aims at
LONGEST_STEP = 3  # a quadratic says little further out
LEAST_CURVATURE = 1e-9  # keeps a flat direction from dividing by zero; LONGEST_STEP then limits the step
MAX_STEPS = 40  # enough to cross a plateau in steps of that length
MAX_STEPS_ACROSS_JUMPS = 10  # noise keeps the steps from ever meeting the tolerance, so more would gain nothing
LOSS_ACROSS_JUMPS = 0.1  # nats that a step may then lose, since the heights are noisier than the wide differences
SHORTENING = 3  # of a step that does not gain
MAX_SHORTENINGS = 12  # they take the longest step below the tolerance


class Derivatives(NamedTuple):
    gradient: Array
    hessian: Array
    gradient_residuals: Array  # with a row for each Hyper and a column for each batch


class EstimatedCurve:
    """log m by these `draws`, over the range of a `grid`. It `has_jumps` if their weights are not continuous in h."""

    def __init__(self, draws: ReweightedDraws, grid: HyperGrid, has_jumps: bool) -> None:
        self.draws = draws
        self.grid = grid
        self.ranges = grid.ranges
        self._steps = grid.widths * (DIFFERENCE_STEP_ACROSS_JUMPS if has_jumps else DIFFERENCE_STEP)
        self._max_steps = MAX_STEPS_ACROSS_JUMPS if has_jumps else MAX_STEPS
        self._allowed_loss = LOSS_ACROSS_JUMPS if has_jumps else 0.0

    def height(self, t: Array) -> float:
        return self.draws.at(t).log_total

    @np.errstate(invalid="ignore")
    def derivatives(self, t: Array) -> Derivatives:
        """The derivatives by differences. At an edge of the range they are taken just inside it."""
        ranges, steps = self.ranges, self._steps
        centre = np.clip(t, ranges.lows + steps, ranges.highs - steps)
        values = self.draws.over(centre + steps * stencil(ranges.count))
        gradient, hessian = finite_derivatives(values.log_totals, ranges.count)
        residuals = stencil_gradients(values.batch_shares, ranges.count) / steps
        return Derivatives(gradient / steps, hessian / np.outer(steps, steps), residuals.T)

    def maximise(self, start: Array, held_axis: int | None = None, tolerance: float = TOLERANCE) -> Array:
        """Newton's method within the range, along every axis but one that is held, to within `tolerance` widths.

        The compiled method would not do. It has no bounds, whereas a maximum on an edge is common here and must be
        told exactly; and it needs heights that agree with the derivatives, which they do not across jumps.
        """
        t, height = start, self.height(start)
        for _ in range(self._max_steps):
            step = self._newton_step(t, held_axis)
            for _ in range(MAX_SHORTENINGS):
                trial = self.ranges.clip(t + step)
                if np.abs((trial - t) / self.grid.widths).max() < tolerance:
                    return trial
                trial_height = self.height(trial)
                if trial_height - height > -self._allowed_loss:
                    break
                step /= SHORTENING
            else:
                return t
            t, height = trial, trial_height
        return t

    def _newton_step(self, t: Array, held_axis: int | None) -> Array:
        """The step along the axes that are free: neither held, nor at an edge beyond which the curve rises."""
        gradient, hessian, _ = self.derivatives(t)
        is_blocked = ((t <= self.ranges.lows) & (gradient < 0)) | ((t >= self.ranges.highs) & (gradient > 0))
        if held_axis is not None:
            is_blocked[held_axis] = True
        free = np.flatnonzero(~is_blocked)
        widths = self.grid.widths[free]
        curvatures, axes = np.linalg.eigh(-hessian[np.ix_(free, free)] * np.outer(widths, widths))
        curvatures = np.maximum(np.abs(curvatures), LEAST_CURVATURE)  # so that the step goes uphill in a dip too
        step = np.zeros(len(t))
        step[free] = widths * clipped_newton_steps(gradient[free] * widths, curvatures, axes, LONGEST_STEP)
        return step
