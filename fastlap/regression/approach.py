"""Gets near the mode of a large GLM cheaply, so that Newton's method needs only the one Hessian that Laplace does.

A subsample of the rows gives a start and a Hessian. From those, BFGS needs only gradients on all the rows.
"""

import math
from collections.abc import Callable

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.quasi_newton import converge
from fastlap.engine.model.precision import DensePrecision

# With m rows per coefficient, a subsample's curvatures are off by up to about 2 / sqrt(m). It aims at the first figure,
# which gives a fifth, and is not tried with fewer than the second, which gives a half.
ROWS_PER_COEFFICIENT = 100
FEWEST_ROWS_PER_COEFFICIENT = 15
# On fewer rows than this, a pass is so quick that there is little to save.
FEWEST_ROWS = 2048
# The subsample is one block of rows in so many. A denser one saves too little. At the sparsest, its cost is already
# small beside that of the passes over all rows, and a sparser one would only need more of those.
LEAST_THINNING = 4
MOST_THINNING = 16
# Newton's method on the subsample is given up after this many steps, as when the subsample is separated.
MAX_SUBSAMPLE_STEPS = 12
# From this decrement Newton's method ends in one step. It is a fifth of that method's limit, as BFGS only predicts it.
NEAR = 2e-11


def approach(target_on: Callable[[int], Target], point: Array, rows: int, concave: bool, near: float = NEAR) -> Array:
    """A better start than `point`, with a Newton decrement of about `near` if all goes well, or else `point` itself.

    `target_on(every)` is the log posterior as estimated from one block of rows in so many.
    """
    dim = len(point)
    every = min(max(rows // max(ROWS_PER_COEFFICIENT * dim, FEWEST_ROWS), LEAST_THINNING), MOST_THINNING)
    if rows < every * max(FEWEST_ROWS_PER_COEFFICIENT * dim, FEWEST_ROWS):
        return point
    if concave and rows < every * ROWS_PER_COEFFICIENT * dim:  # the mode of so few rows is not worth their Hessians
        return _converge_from(maximise(target_on(every), point, max_iterations=0), point, target_on(1), near)

    # The subsample's mode is off by a decrement of about every * dim in any case, so it need not be found closely.
    subsample = maximise(target_on(every), point, tolerance=dim, max_iterations=MAX_SUBSAMPLE_STEPS)
    if subsample.outcome != Outcome.CONVERGED:
        return point
    if not concave:
        return subsample.point
    whole = target_on(1)
    value, gradient = whole(subsample.point, 1)
    if not value > subsample.value - abs(subsample.value) - rows:  # a far row that the subsample missed has blown up
        return point
    return _converge_from(subsample, subsample.point, whole, near, (value, gradient))


def _converge_from(
    subsample: Optimum, start: Array, whole: Target, near: float, at_start: tuple[float, Array] | None = None
) -> Array:
    """BFGS on all the rows from the subsample's Hessian, or `start` itself if that Hessian is singular."""
    if not math.isfinite(subsample.log_determinant):
        return start
    try:
        precision = DensePrecision.from_hessian(subsample.hessian)
    except np.linalg.LinAlgError:  # it was definite only to within rounding
        return start
    return converge(whole, start, precision, near, at_start)
