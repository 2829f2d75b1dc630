"""Finds a way inside the walls of a link such as the log-binomial's, whose likelihood is zero outside a range of eta.

Newton's method would jam against a wall, and the fit without predictors may lie beyond one. So the default prior is
placed, and the mode approached, under stand-ins for the family that have a log barrier in place of each wall.
"""

import math
from collections.abc import Callable

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap._util.weights import WeightKind
from fastlap.errors import InferenceError
from fastlap.families import Family, NullFit

# Each of n observations has a barrier of this weight over sqrt(n), and then of the square of that. The first moves the
# fit by a fraction of a standard error, and the second is a hundredth of one observation in all.
FIRST_BARRIER = 0.1
NEAR_DECREMENT = 1e-4  # of each climb, which only gives a start
PROBED_SHARE = 1e-3  # of a step. A climb that has jammed is within rounding of the wall, so it is not critical
# A posterior that is highest on a wall is sampled in a second or two with up to this many coefficients. With a few
# more it lies in a corner of many walls, which turn back nearly every move, and sampling can take minutes.
MOST_COEFFICIENTS_AT_A_WALL = 8


def stand_ins(family: Family, null_fit: NullFit, observations: float) -> list[Family]:
    """The family without its walls, under a strong barrier and under a weak one."""
    barrier = FIRST_BARRIER / math.sqrt(max(observations, 1))
    return [family.without_walls(weight, null_fit) for weight in (barrier, barrier**2)]


def inside_walls(
    family: Family, stages: list[Family], target_of: Callable[[Family], Target], start: Array, null: Array
) -> Array:
    """Coefficients near the mode of target_of(family), at which that is finite. `stages` are its `stand_ins`.

    `null` has those of the fit without predictors.
    """
    inside, point = None, start
    for stage in stages:
        point = maximise(target_of(stage), point, tolerance=NEAR_DECREMENT).point
        if math.isfinite(target_of(family)(point, 0)[0]):
            inside = point
    if inside is None and math.isfinite(target_of(family)(null, 0)[0]):  # as when a gamma response is all but zero
        raise _pushed_to_wall(family, "The posterior has a spike there, too narrow to be found")
    if inside is None:
        raise ValueError(
            f"link={family.link!r} needs the linear predictor to be {family.walls} in every row, and no coefficients "
            f"were found that make it so. Add an intercept, widen any prior, or use link={type(family).link!r}."
        )
    return inside


def stopped_at_wall(target: Target, optimum: Optimum) -> bool:
    """Whether Newton's method failed because its next step leads straight out of the support."""
    beyond = optimum.point + PROBED_SHARE * optimum.direction
    return optimum.outcome != Outcome.CONVERGED and not math.isfinite(target(beyond, 0)[0])


def require_tractable(family: Family, coefficients: int, weight_kind: WeightKind | None) -> None:
    """Refuse a posterior that is highest on a wall, unless it can be sampled."""
    if weight_kind == "sampling":
        reason = "Under sampling weights an estimate there has no standard error"
    elif coefficients > MOST_COEFFICIENTS_AT_A_WALL:
        reason = (
            f"That posterior can be found with up to {MOST_COEFFICIENTS_AT_A_WALL} coefficients, not {coefficients}"
        )
    else:
        return
    raise _pushed_to_wall(family, reason)


def _pushed_to_wall(family: Family, reason: str) -> InferenceError:
    return InferenceError(
        f"link={family.link!r} needs the linear predictor to be {family.walls} in every row, and the data push some "
        f"rows to that limit, which suggests that the link does not suit them. {reason}. Use "
        f"link={type(family).link!r}, and compare its predictions for ratios or differences of means."
    )
