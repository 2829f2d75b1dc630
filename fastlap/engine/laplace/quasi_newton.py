"""BFGS, for where a Hessian at every step would cost too much.

It starts from a given precision and corrects that by the gradients that it sees. Two rules drive it. `climb` starts far
from any mode, so it searches along each step. `converge` starts near one, where each value is a pass over much data, so
it takes whole steps and gives up as soon as they stop paying. Put in place of the second rule, on 30 GLMs large
enough to start from a subsample, the first took 1.6 times as many passes, and left an extra Hessian to Newton's method.

SciPy's BFGS takes longer than the rest of a small fit, holds a dense matrix, and fails at a NaN.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.model.precision import Precision

# A climb that has not settled after this many steps is taken to lead nowhere.
MAX_CLIMB_STEPS = 200
# It has settled once a step gains fewer nats than this, as one of 0.005 sds would. Newton's method does the rest.
SETTLED_GAIN = 1e-5
# A step is at most this many times as long as the last, so that a flat stretch cannot throw the climb far off. But it
# may always be one sd long, and never more than LONGEST_STEP sds.
STEP_GROWTH = 4
LONGEST_STEP = 1e4

# The line search compares the gain with the one that the slope predicts. A step to the top of a parabola gains half of
# that. One that gains less than the first share is cut back, and one that gains more than the second is doubled.
LEAST_GAIN_SHARE = 0.1
MOST_GAIN_SHARE = 0.6
CUT_BACK = 4
# It gives up outside these multiples of the step.
SHORTEST_MULTIPLE = 1e-9
LONGEST_MULTIPLE = 1e6

# `converge` takes at most this many steps, and goes on only while the decrement falls by this factor in so many steps.
# At a slower rate, exact Hessians are the quicker way.
MAX_CONVERGE_STEPS = 25
LEAST_PROGRESS = 10
PROGRESS_STEPS = 3
# It expects the next step to shrink the decrement as the last one did, but by no more than this factor.
MOST_EXPECTED_PROGRESS = 1000
# A value that falls by less than this share of itself may only have been rounded: it is a sum over many rows.
VALUE_ROUNDING = 1e-12


class BFGS:
    """The state of an ascent: a point, its value and gradient, and the steps that have led there.

    Steps and gradients are whitened by the first precision. The estimate of the inverse Hessian is never formed. It is
    applied from the steps in the compact form of Byrd, Nocedal and Schnabel (1994), so no matrix is dim by dim.
    """

    def __init__(self, precision: Precision, point: Array, value: float, gradient: Array, max_steps: int) -> None:
        self.point, self.value, self.gradient = point, value, precision.whiten_gradients(gradient)
        self._precision = precision
        self._steps, self._gradient_falls = np.empty((2, max_steps, len(point)))
        self._count = 0
        self._scale = 1.0

    def next_step(self) -> Array:
        """The step to the top of the present quadratic model."""
        if not self._count:
            return self.gradient
        steps, falls = self._steps[: self._count], self._gradient_falls[: self._count]
        curvatures = steps.dot(falls.T)  # only the upper triangle is read
        amounts = lapack.dtrtrs(curvatures, steps.dot(self.gradient))[0]
        unexplored = self._scale * (self.gradient - amounts.dot(falls))
        corrections = lapack.dtrtrs(curvatures, curvatures.diagonal() * amounts - falls.dot(unexplored), trans=1)[0]
        return unexplored + corrections.dot(steps)

    def move(self, point: Array, step: Array, value: float, gradient: Array) -> bool:
        """Go to this point, which that whitened step led to. Return whether the target was concave along the step."""
        gradient = self._precision.whiten_gradients(gradient)
        fall = self.gradient - gradient
        self.point, self.value, self.gradient = point, value, gradient
        curvature = step.dot(fall)
        if not curvature > 0:
            return False
        self._steps[self._count], self._gradient_falls[self._count] = step, fall
        self._count += 1
        # Directions that no step has explored are taken to curve as the latest one did.
        self._scale = curvature / fall.dot(fall)
        return True


def climb(target: Target, start: Array, precision: Precision, is_known: Callable[[Array], bool]) -> Array | None:
    """Climb from afar to near a maximum. The result is None if the climb comes to a known point, or never settles."""
    value, gradient = target(start, 1)
    bfgs = BFGS(precision, start, value, gradient, MAX_CLIMB_STEPS)
    longest = LONGEST_STEP
    for _ in range(MAX_CLIMB_STEPS):
        if not np.isfinite(bfgs.gradient).all():  # as on the edge of the support
            return bfgs.point if math.isfinite(bfgs.value) else None
        step = bfgs.next_step()
        if (length := math.hypot(*step.tolist())) > longest:
            step = step * (longest / length)
        offset = precision.unwhiten(step)
        multiple, gain = _search_line(target, bfgs.point, bfgs.value, offset, step.dot(bfgs.gradient))
        point, step = bfgs.point + multiple * offset, multiple * step
        if is_known(point):
            return None
        if gain < SETTLED_GAIN:
            return point
        bfgs.move(point, step, bfgs.value + gain, target(point, 1)[1])
        longest = min(max(1, STEP_GROWTH * math.hypot(*step.tolist())), LONGEST_STEP)
    return None


def converge(
    target: Target, start: Array, precision: Precision, decrement: float, at_start: tuple[float, Array] | None = None
) -> Array:
    """A point whose Newton decrement is about this small, or the best point before the precision proved too poor.

    `at_start` is the value and the gradient at the start, if they are known. Each step takes one more gradient.
    """
    value, gradient = at_start or target(start, 1)
    bfgs = BFGS(precision, start, value, gradient, MAX_CONVERGE_STEPS)
    decrements = [math.inf] * PROGRESS_STEPS
    for _ in range(MAX_CONVERGE_STEPS):
        step = bfgs.next_step()
        point, following = bfgs.point, bfgs.point + precision.unwhiten(step)
        latest = step.dot(bfgs.gradient)
        if latest**2 < decrement * min(decrements[-1], MOST_EXPECTED_PROGRESS * latest):
            return following  # at this rate the step gets there, and need not be evaluated
        if not latest < decrements[-PROGRESS_STEPS] / LEAST_PROGRESS:
            return point
        decrements.append(latest)
        value, gradient = target(following, 1)
        if not value >= bfgs.value - VALUE_ROUNDING * abs(bfgs.value):
            return point
        if not bfgs.move(following, step, value, gradient):
            return point
    return bfgs.point


def _search_line(target: Target, point: Array, value: float, offset: Array, slope: float) -> tuple[float, float]:
    """A multiple of the offset, and its gain. Longer ones are tried too, as heavy tails and steep walls call for."""

    def gain_at(multiple: float) -> float:
        return target(point + multiple * offset, 0)[0] - value

    multiple, gain = 1.0, gain_at(1)
    while not LEAST_GAIN_SHARE * multiple * slope < gain < math.inf:
        multiple /= CUT_BACK
        if multiple < SHORTEST_MULTIPLE:
            return 0, 0
        gain = gain_at(multiple)
    while gain > MOST_GAIN_SHARE * multiple * slope and multiple < LONGEST_MULTIPLE:
        longer = gain_at(2 * multiple)
        if not gain < longer < math.inf:
            break
        multiple, gain = 2 * multiple, longer
    return multiple, gain
