"""Finds the coordinates in which a log density is a staircase, as `int(v[0])` or a change point makes it.

Derivatives see only the treads of a staircase, so they can neither climb it nor guide a sampler along it. Everything
here uses values alone.
"""

import numpy as np

from fastlap._core.optimise.approach import Approach
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.laplace.half_nat import widths_at
from fastlap.engine.model.precision import Precision

# A stretch of a coordinate reaches this many widths each way, unevenly so that no piece ends on a round number.
REACH_BELOW, REACH_ABOVE = 2.03, 2.11
# It is cut into this many pieces. The slope in the middle of each is taken over this share of it.
PIECES = 8
SLOPE_SHARE = 1e-3
# Steps matter if they add up to this many nats over the stretch. Less than that costs a sampler little.
LEAST_TOTAL = 0.3
# The worst piece is cut up again this often, to 1e-8 of the stretch. Only a jump is then left of any change in slope.
MAGNIFICATIONS = 8
# A jump is at least this many nats, and this many rounding errors, since rounding makes a staircase of anything.
LEAST_JUMP = 1e-5
JUMP_ERRORS = 10
# A fine staircase is measured as noise too. So no more is put down to rounding than single precision would give, with
# a few terms of some hundreds: this many nats, or this share of the value.
MOST_ROUNDING = 1e-4
MOST_RELATIVE_ROUNDING = 1e-6

# A Gaussian falls by half a nat at one sd. Where the density falls less or more than this, it is searched for steps.
LEAST_FALL, MOST_FALL = 0.25, 1

# A staircase is climbed by trying these multiples of its width on each side, in so many sweeps at the most.
SCAN = np.geomspace(0.5, 500, 13)
MAX_SWEEPS = 8
# A sweep that gains fewer nats than this is the last. The sampler does the rest.
LEAST_SWEEP_GAIN = 0.1
# At each point tried, the smooth coordinates take this many steps of their own, since a change point is only as good as
# the levels on its two sides. With more than a few staircases that would cost too much.
PROFILE_STEPS = 10
MAX_PROFILED = 3


def stepped_coordinates(target: Target, point: Array, widths: Array, rounding: float) -> Indices:
    """The coordinates along which steps matter, within about two `widths` of this point."""
    return np.flatnonzero([_has_steps(target, point, i, width, rounding) for i, width in enumerate(widths)])


def hides_steps(target: Target, mode: Array, value: float, precision: Precision, rounding: float) -> bool:
    """Whether this mode is only that of one tread, so that its Gaussian says little of the posterior."""
    sds = precision.conditional_sds()
    offsets = np.diag(sds)
    falls = value - target.values(mode + np.vstack([offsets, -offsets])).reshape(2, -1)
    mean_falls = (falls[0] + falls[1]) / 2
    is_gaussian = (falls.min(axis=0) > 0) & (mean_falls > LEAST_FALL) & (mean_falls < MOST_FALL)
    return any(_has_steps(target, mode, i, sds[i], rounding) for i in np.flatnonzero(~is_gaussian).tolist())


@np.errstate(all="ignore")
def _has_steps(target: Target, point: Array, i: int, width: float, rounding: float) -> bool:
    """Whether the slopes miss much of the change in value, and the place where they miss most holds a jump."""
    start, length = point[i] - REACH_BELOW * width, (REACH_BELOW + REACH_ABOVE) * width
    for magnification in range(MAGNIFICATIONS + 1):
        length /= PIECES
        ends, middles = start + length * np.arange(PIECES + 1), start + length * (np.arange(PIECES) + 0.5)
        points = np.tile(point, (3 * PIECES + 1, 1))
        points[:, i] = np.concatenate([ends, middles, middles + SLOPE_SHARE * length])
        at_ends, at_middles, beside_middles = np.split(target.values(points), [PIECES + 1, 2 * PIECES + 1])
        rises = np.diff(at_ends)
        misses = np.nan_to_num(np.abs(rises - (beside_middles - at_middles) / SLOPE_SHARE), posinf=0)
        if not misses.sum() > (LEAST_JUMP if magnification else LEAST_TOTAL):
            return False
        start = ends[misses.argmax()]
    rounding = min(rounding, max(MOST_ROUNDING, MOST_RELATIVE_ROUNDING * abs(at_ends[0])))
    # At the foot of a steep wall a piece's rise lies between those of its neighbours. Over a jump it is beyond both.
    points[:4, i] = start + length * np.arange(-1, 3)
    before, rise, after = np.diff(target.values(points[:4]))
    jump = abs(rise - np.median([before, rise, after]))
    return bool(max(LEAST_JUMP, JUMP_ERRORS * rounding) < jump < np.inf)


@np.errstate(all="ignore")
def climb_steps(target: Target, point: Array, stepped: Indices, relative_error: float) -> Array:
    """A point near the top, found by scanning each of these coordinates in turn while the others follow."""
    is_smooth: Mask = ~np.isin(np.arange(len(point)), stepped)
    steps = PROFILE_STEPS if len(stepped) <= MAX_PROFILED and is_smooth.any() else 0
    value = target(point, 0)[0]

    def follow(trial: Array, axes: Array, steps: int) -> tuple[float, Array]:
        if not steps:
            return target(trial, 0)[0], trial
        approach = Approach(target, trial, axes, relative_error)
        approach.run(steps)
        return approach.value, approach.point

    for _ in range(MAX_SWEEPS):
        before, widths = value, widths_at(target, point, relative_error)
        axes = np.diag(np.where(is_smooth, widths, 0))
        for i in stepped:
            trials = np.tile(point, (2 * len(SCAN), 1))
            trials[:, i] += min(widths[i], 1 + abs(point[i])) * np.append(SCAN, -SCAN)
            for height, end in (follow(trial, axes, steps) for trial in trials):
                if value < height < np.inf:
                    value, point = height, end
        value, point = follow(point, axes, PROFILE_STEPS)
        if not value > before + LEAST_SWEEP_GAIN:
            break
    return point
