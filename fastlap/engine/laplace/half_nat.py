"""The width of a density without its Hessian: how far it goes before it has fallen by half a nat.

That distance is one sd of a Gaussian. Unlike a curvature, it also has a meaning at a kink or an edge.
"""

import numpy as np

from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array

# One step multiplies or divides a squared scale by at most this, since a fall far from half a nat says little.
MAX_VARIANCE_CHANGE = 10
# A step that would cross more than this share of the bracket, in logs, gives way to bisection. Any share below one
# makes the bracket shrink.
MAX_SHARE_OF_BRACKET = 0.75
# Enough steps to mend a guess that is wrong by a factor of 1e12.
MAX_STEPS = 25
# The relative accuracy of a scale. It is finer than a proposal needs, so that a table of scales is smooth.
TOLERANCE = 0.01
# Both sides have fallen by half a nat within this many widths, since a width is their root mean square.
PAST_WIDTH = 2


@np.errstate(all="ignore")
def half_nat_scales(target: Target, centre: Array, directions: Array, guesses: Array) -> Array:
    """For each row of `directions`, the multiple of it at which the density is half a nat below that at the centre.

    It is the root mean square of the two sides' distances. So a slight skew cancels, and beside a wall the open side
    sets the width.
    """
    top, both_ways = target(centre, 0)[0], np.stack([directions, -directions])
    scales = np.stack([guesses, guesses])
    too_near, too_far = np.zeros(scales.shape), np.full(scales.shape, np.inf)
    for _ in range(MAX_STEPS):
        points = (centre + scales[:, :, None] * both_ways).reshape(-1, len(centre))
        values = target.values(points).reshape(scales.shape)
        falls = np.where(np.isfinite(values), top - values, np.inf)
        too_near = np.where(falls < 0.5, scales, too_near)
        too_far = np.where(falls < 0.5, too_far, scales)
        # This step is exact for a Gaussian. At a steep wall it overshoots, and bisection takes over.
        stepped = scales * np.clip(2 * falls, 1 / MAX_VARIANCE_CHANGE, MAX_VARIANCE_CHANGE) ** -0.5
        changes, bisected = np.abs(np.log(stepped / scales)), np.sqrt(too_near) * np.sqrt(too_far)
        overshoots = (changes > TOLERANCE) & (changes > MAX_SHARE_OF_BRACKET * np.log(too_far / too_near))
        previous, scales = scales, np.where(overshoots, bisected, stepped)
        if np.all(np.abs(scales - previous) < TOLERANCE * scales.mean(axis=0)):
            break
    return np.hypot(*scales) / np.sqrt(2)


@np.errstate(all="ignore")
def widths_at(target: Target, point: Array, relative_error: float) -> Array:
    """How far each coordinate can move alone before the density has fallen by half a nat."""
    axes = np.eye(len(point))
    widths = half_nat_scales(target, point, axes, guessed_widths(target, point, relative_error))
    # On the very edge of a step the curvature is unbounded, and its guess is too short for the search to mend.
    ends = target.values(point + PAST_WIDTH * np.vstack([axes, -axes]) * widths).reshape(2, -1)
    is_short = (np.fmax(*ends) > target(point, 0)[0] - 0.5) & (widths < 1 + np.abs(point))
    if is_short.any():
        widths[is_short] = half_nat_scales(target, point, axes[is_short], 1 + np.abs(point[is_short]))
    return widths


def guessed_widths(target: Target, point: Array, relative_error: float) -> Array:
    """A first guess at `widths_at` from the curvature. It is at most 1 + |v|, since a flat stretch has none."""
    return np.minimum(Differenced(target, relative_error).scales(point), 1 + np.abs(point))
