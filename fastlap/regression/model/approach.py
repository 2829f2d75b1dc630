"""Gets near the mode of a large GLM cheaply, so that Newton's method needs only the one Hessian that Laplace does."""

import math
from collections.abc import Callable
from typing import Any

from scipy.linalg import lapack

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.targets.target import Target
from fastlap._util.types import Array

# A first search reads about this many rows per coefficient, or failing that at least the second figure.
PILOT_ROWS, FEWEST_PILOT_ROWS, SPARSEST = 100, 15, 16
LEAST_ROWS = 2048
NEAR = 2e-11  # a decrement from which Newton's method ends in one step
MAX_STEPS = 25


def approach(target_on: Callable[[int], Target], point: Array, rows: int, concave: bool, near: float = NEAR) -> Array:
    """`target_on(every)` reads one block of rows in so many. Its mode is a start, and its Hessian a metric for BFGS.

    That stops once the decrement is about `near`.
    """
    every = min(max(rows // max(PILOT_ROWS * len(point), LEAST_ROWS), 4), SPARSEST)
    if rows < every * max(FEWEST_PILOT_ROWS * len(point), LEAST_ROWS):
        return point
    if concave and rows < every * PILOT_ROWS * len(point):  # so few rows' mode is not worth their Hessians
        pilot = maximise(target_on(every), point, max_iterations=0)
        return (
            quasi_newton(target_on(1), point, -pilot.hessian, near) if math.isfinite(pilot.log_determinant) else point
        )
    pilot = maximise(target_on(every), point, tolerance=len(point), max_iterations=12)
    if pilot.outcome != Outcome.CONVERGED:
        return point
    if not concave:
        return pilot.point
    whole = target_on(1)
    evaluated = whole(pilot.point, 1)
    if not evaluated[0] > pilot.value - abs(pilot.value) - rows:  # a far row that the pilot missed has blown up
        return point
    return quasi_newton(whole, pilot.point, -pilot.hessian, near, evaluated)


def quasi_newton(
    target: Target, point: Array, metric: Array, near: float, evaluated: tuple[Any, ...] | None = None
) -> Array:
    """BFGS. It stops at the first sign that the metric is poor, and leaves the rest to exact Hessians.

    `evaluated` is the value and the gradient at the point, if they are known.
    """
    factor, history = (
        lapack.dpotrf(metric.T, clean=False, overwrite_a=True)[0],
        list[tuple[Array, Array, Array, float]](),
    )
    value, gradient = evaluated or target(point, 1)
    solved, decrements, scale = lapack.dpotrs(factor, gradient)[0], [math.inf] * 3, 1.0
    for _ in range(MAX_STEPS):
        rest, step, amounts = gradient, solved, []
        for move, change, solved_change, curvature in reversed(history):
            amounts.append(move @ rest / curvature)
            rest, step = rest - amounts[-1] * change, step - amounts[-1] * solved_change
        step = scale * step
        for (move, change, _, curvature), amount in zip(history, reversed(amounts), strict=True):
            step = step + (amount - change @ step / curvature) * move
        decrements.append(step @ gradient)
        if decrements[-1] ** 2 < near * min(decrements[-2], 1000 * decrements[-1]):  # at this rate, the step gets there
            return point + step
        if not decrements[-1] < decrements[-4] / 10:
            return point
        next_value, next_gradient = target(point + step, 1)
        change = gradient - next_gradient
        if not next_value >= value - 1e-12 * abs(value) or not (curvature := step @ change) > 0:
            return point
        solved_change = lapack.dpotrs(factor, change)[0]
        history.append((step, change, solved_change, curvature))
        scale = curvature / (change @ solved_change)
        point, value, gradient, solved = point + step, next_value, next_gradient, solved - solved_change
    return point
