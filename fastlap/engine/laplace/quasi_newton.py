"""BFGS from near a mode, where each value is a pass over much data.

It starts from a given precision and corrects that by the gradients that it sees. It takes whole steps, and gives up as
soon as they stop paying. The `Climber` of the mode search, which searches along each step, does worse here: on 30 GLMs
large enough to start from a subsample it took 1.6 times as many passes, and left an extra Hessian to Newton's method.
"""

import math

from fastlap._core.optimise.climbs import InverseHessian
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.model.precision import Precision

# `converge` takes at most this many steps, and goes on only while the decrement falls by this factor in so many steps.
# At a slower rate, exact Hessians are the quicker way.
MAX_CONVERGE_STEPS = 25
LEAST_PROGRESS = 10
PROGRESS_STEPS = 3
# It expects the next step to shrink the decrement as the last one did, but by no more than this factor.
MOST_EXPECTED_PROGRESS = 1000
# A value that falls by less than this share of itself may only have been rounded: it is a sum over many rows.
VALUE_ROUNDING = 1e-12


def converge(
    target: Target, start: Array, precision: Precision, decrement: float, at_start: tuple[float, Array] | None = None
) -> Array:
    """A point whose Newton decrement is about this small, or the best point before the precision proved too poor.

    `at_start` is the value and the gradient at the start, if they are known. Each step takes one more gradient.
    """
    value, gradient = at_start or target(start, 1)
    point, gradient = start, precision.whiten_gradients(gradient)
    inverse_hessian = InverseHessian(len(start), MAX_CONVERGE_STEPS)
    decrements = [math.inf] * PROGRESS_STEPS
    for _ in range(MAX_CONVERGE_STEPS):
        step = inverse_hessian.times(gradient)
        following, latest = point + precision.unwhiten(step), step.dot(gradient)
        if latest**2 < decrement * min(decrements[-1], MOST_EXPECTED_PROGRESS * latest):
            return following  # at this rate the step gets there, and need not be evaluated
        if not latest < decrements[-PROGRESS_STEPS] / LEAST_PROGRESS:
            return point
        decrements.append(latest)
        next_value, next_gradient = target(following, 1)
        if not next_value >= value - VALUE_ROUNDING * abs(value):
            return point
        next_gradient = precision.whiten_gradients(next_gradient)
        if not inverse_hessian.update(step, gradient - next_gradient):
            return point
        point, value, gradient = following, next_value, next_gradient
    return point
