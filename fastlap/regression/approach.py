"""Gets near the mode of a large GLM cheaply, so that Newton's method needs only the one Hessian that Laplace does.

BFGS needs only gradients, once it has a rough Hessian. That comes from an earlier fit, or from a subsample of the rows,
which may give a start too. Failing those it is an exact one, as it is where few columns make that cheap.
"""

from collections.abc import Callable

import numpy as np

from fastlap._core.optimise.cholesky import Cholesky, cholesky_of
from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.quasi_newton import converge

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
# From so many coordinates a Hessian costs five gradients or more. BFGS then pays even if it must start from exact ones,
# of which it gets this many. If those do not suffice, as for separated data, Newton's method is the quicker.
MANY_COORDINATES = 48
MAX_HESSIANS = 2
# A Newton step errs by the mean change of the curvature along it, and the next step on the same Hessian by the whole
# change. That is twice as much, and so four times as much in the decrement.
STALE_HESSIAN_LOSS = 4
# Where the target is not concave, the diagonal of its Hessian grows by the first of these shares that makes it so.
JITTERS = (0, 0.1, 1, 3, 30)
PROBE = 1e-3  # a move of a parameter, or of the linear predictors in their unit, over which curvature hardly changes
COORDINATES_PER_GRADIENT = 12  # a Hessian costs about one gradient for so many coordinates


def approach(
    target_on: Callable[[int], Target],
    point: Array,
    rows: int,
    proper: bool,
    near: float = NEAR,
    precision: Array | None = None,
) -> Array:
    """A better start than `point`, with a Newton decrement of about `near` if all goes well, or else `point` itself.

    `target_on(every)` is the log posterior as estimated from one block of rows in so many. Only if it is `proper` is
    BFGS sure to have a mode to go to. `precision` is roughly minus its Hessian, if that is known.
    """
    dim, every = len(point), thinning(rows, len(point))
    if not is_large(rows, dim):
        return point
    whole, at_start = target_on(1), None
    if precision is None and every > 1 and (rows >= every * ROWS_PER_COEFFICIENT * dim or not proper):
        # The subsample's mode is off by a decrement of about every * dim in any case, so it need not be found closely.
        part = target_on(every)
        subsample = maximise(part, point, tolerance=dim, max_iterations=MAX_SUBSAMPLE_STEPS)
        if subsample.outcome != Outcome.CONVERGED:
            return point
        if not proper:
            return subsample.point
        # On few columns a Hessian costs under three gradients. It saves more than that, unless a rough mode will do.
        is_exact = dim < MANY_COORDINATES and near <= NEAR
        # That way starts before the subsample's last step, where its derivatives are known.
        start = subsample.point - subsample.direction if is_exact else subsample.point
        at_start = whole(start, 2 if is_exact else 1)
        if not at_start[0] > subsample.value - abs(subsample.value) - rows:  # a far row that it missed has blown up
            return point
        if is_exact and (nearer := _from_exact_hessian(whole, part, start, at_start, subsample, near)) is not None:
            return nearer
        point, precision, at_start = start, -subsample.hessian, at_start[:2]
    elif not proper:
        return point
    elif precision is None and every > 1:  # the mode of so few rows is not worth their Hessians
        precision = -target_on(every)(point, 2)[2]

    arrived = False
    if precision is not None and (factor := _definite_factor(precision)):
        point, arrived = converge(whole, point, factor, near, at_start)
    for _ in range(MAX_HESSIANS if dim >= MANY_COORDINATES else 0):
        if arrived:
            break
        value, gradient, hessian = whole(point, 2)
        if not (factor := _definite_factor(-hessian)):
            break
        point, arrived = converge(whole, point, factor, near, (value, gradient))
    return point


def _from_exact_hessian(
    whole: Target, part: Target, start: Array, at_start: tuple[float, Array, Array], subsample: Optimum, near: float
) -> Array | None:
    """Near the mode, given the derivatives of both targets at the start. It is None if the first step does not climb.

    The subsample `part` shows what Newton's step neglects: the gradient's terms past the linear one, and the change in
    the Hessian. Its error is a small share of those, and so they are had almost without a pass over the rows.
    """
    value, gradient, hessian = at_start
    if not (factor := cholesky_of(-hessian)):
        return None
    step = factor.solve(gradient)
    _, slopes, curvatures = part(start + step, 2)
    with np.errstate(all="ignore"):  # a step that has blown up has no factor, or no higher value
        if not (factor := cholesky_of(subsample.hessian - curvatures - hessian)):
            return None
        point = start + step + factor.solve(slopes - subsample.gradient - subsample.hessian @ step)
        next_value, next_gradient = whole(point, 1)
        progress = float(gradient @ step) / max(float(next_gradient @ factor.solve(next_gradient)), near)
    if not next_value >= value:
        return None
    return converge(whole, point, factor, near, (next_value, next_gradient), progress / STALE_HESSIAN_LOSS)[0]


def thinning(rows: int, dim: int) -> int:
    """A subsample reads one block of rows in so many. It is 1 if they are too few for that."""
    every = min(max(rows // max(ROWS_PER_COEFFICIENT * dim, FEWEST_ROWS), LEAST_THINNING), MOST_THINNING)
    return every if rows >= every * max(FEWEST_ROWS_PER_COEFFICIENT * dim, FEWEST_ROWS) else 1


def is_large(rows: int, dim: int) -> bool:
    """Whether `approach` can save any time."""
    return dim >= MANY_COORDINATES or thinning(rows, dim) > 1


def lacks_subsample(rows: int, dim: int) -> bool:
    """Whether `approach` would take an exact Hessian, unless it is given a rough one."""
    return dim >= MANY_COORDINATES and thinning(rows, dim) == 1


def precision_like(information: Array, observations: float, target: Target, point: Array) -> Array | None:
    """Roughly minus the Hessian, whose block for the coefficients is about a multiple of this `information`.

    One difference of gradients gives the multiple, and one more the row of each of the family's parameters. It is None
    if those are so many that an exact Hessian is the cheaper.
    """
    p, dim = len(information), len(point)
    if (dim - p) * COORDINATES_PER_GRADIENT > dim:
        return None
    squares, gradient = np.diagonal(information), target(point, 1)[1]
    moves = PROBE * np.eye(1 + dim - p, dim, p - 1)
    moves[0, :p] = PROBE * np.sqrt(observations / p / np.where(squares > 0, squares, np.inf))
    precision, move = np.empty((dim, dim)), moves[0, :p]
    with np.errstate(all="ignore"):  # BFGS does without a guess that is not finite
        falls = gradient - np.array([target(point + one, 1)[1] for one in moves])
        precision[:p, :p] = np.abs(falls[0, :p] @ move) / (move @ information @ move) * information
        precision[p:] = falls[1:] / PROBE
    precision[:, p:] = precision[p:].T
    return precision


def _definite_factor(precision: Array) -> Cholesky | None:
    return next(filter(None, (cholesky_of(precision, jitter) for jitter in JITTERS)), None)
