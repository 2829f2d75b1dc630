"""BFGS from near a mode, where each value is a pass over much data.

It starts from a given precision and corrects that by the gradients that it sees. It takes whole steps unless they fall,
and gives up as soon as they stop paying. The `Climber` of the mode search, which searches along each step, does worse:
on 30 large GLMs it took 1.6 times as many passes, and left an extra Hessian to Newton's method.
"""

import math

from fastlap._core.optimise.cholesky import Cholesky
from fastlap._core.optimise.climbs import InverseHessian
from fastlap._core.targets.target import Target
from fastlap._util.types import Array

# `converge` takes at most this many steps, and goes on only while the decrement falls by this factor in so many steps.
# At a slower rate, exact Hessians are the quicker way. They cost more gradients as the coordinates grow in number.
MAX_CONVERGE_STEPS = 60
LEAST_PROGRESS = 10
FEWEST_PROGRESS_STEPS = 3
MOST_PROGRESS_STEPS = 8
COORDINATES_PER_PROGRESS_STEP = 35
# It expects the next step to shrink the decrement as the last one did, but by default by no more than this factor.
MOST_EXPECTED_PROGRESS = 1000
# A value that falls by less than this share of itself may only have been rounded: it is a sum over many rows.
VALUE_ROUNDING = 1e-12
STEP_LENGTHS = (1, 1 / 3, 1 / 10)  # are tried in turn, until one does not lower the value


def converge(
    target: Target,
    start: Array,
    precision: Cholesky,
    decrement: float,
    at_start: tuple[float, Array] | None = None,
    most_progress: float = MOST_EXPECTED_PROGRESS,
) -> tuple[Array, bool]:
    """A point whose Newton decrement is about this small, and True; or the best before the precision proved too poor.

    `at_start` is the value and the gradient at the start, if they are known. Each step takes one more gradient, and is
    trusted to divide the decrement by at most `most_progress`.
    """
    value, gradient = at_start or target(start, 1)
    point, gradient = start, precision.whiten_gradients(gradient)
    inverse_hessian = InverseHessian(len(start), MAX_CONVERGE_STEPS)
    patience = min(max(len(start) // COORDINATES_PER_PROGRESS_STEP, FEWEST_PROGRESS_STEPS), MOST_PROGRESS_STEPS)
    decrements = [math.inf] * patience
    for _ in range(MAX_CONVERGE_STEPS):
        step = inverse_hessian.times(gradient)
        move, latest = precision.unwhiten(step), step.dot(gradient)
        if latest**2 <= decrement * min(decrements[-1], most_progress * latest) < math.inf:
            return point + move, True  # at this rate the step gets there, and need not be evaluated
        if not latest < decrements[-patience] / LEAST_PROGRESS:
            break
        decrements.append(latest)
        for length in STEP_LENGTHS:
            following = point + length * move
            next_value, next_gradient = target(following, 1)
            if next_value >= value - VALUE_ROUNDING * abs(value):
                break
        else:
            break
        next_gradient = precision.whiten_gradients(next_gradient)
        if not inverse_hessian.update(length * step, gradient - next_gradient):
            return following, False
        point, value, gradient = following, next_value, next_gradient
    return point, False
