"""Newton's method in a trust region, for a start from which bolder steps go astray.

A step to the top of a quadratic moves furthest the coordinates that matter least. In a nonlinear regression that sends
a rate to infinity, or two components onto each other, and the climb ends on a plateau. Levenberg's damping moves the
best determined directions first, and the others once those are right.
"""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

# It need only reach the basin of a mode, so it ends after this many Hessians, or within a hundredth of an sd.
MAX_ITERATIONS = 60
NEAR_DECREMENT = 1e-4
# The usual rule: a step that gains less than the first share of its prediction cuts the radius to a quarter of its
# length, and one that gains more than the second allows twice its length.
POOR_GAIN = 0.25
GOOD_GAIN = 0.75
# The radius is at most this, in sizes of the coordinates, and the climb ends once it is below the second number.
MAX_RADIUS = 1.0
MIN_RADIUS = 1e-6
# The dampings that are tried, least first, as shares of one that is sure to keep the step within the radius.
DAMPINGS = np.append(0, 0.7 ** np.arange(100)[::-1])


@np.errstate(all="ignore")
def cautious_climb(smooth: Target, start: Array, least_sizes: Array, radius: float) -> Array:
    """Where the climb ends. A step's length is measured in `|v| + least_sizes`, and is at first at most `radius`."""
    point = start
    for _ in range(MAX_ITERATIONS):
        value, gradient, hessian = smooth(point, 2)
        sizes = np.abs(point) + least_sizes
        scaled_hessian = hessian * np.outer(sizes, sizes)
        if not np.isfinite(scaled_hessian).all():
            break
        curvatures, directions = np.linalg.eigh(scaled_hessian)
        curvatures, slopes = np.abs(curvatures), (gradient * sizes) @ directions
        if not np.nansum(slopes**2 / curvatures) > NEAR_DECREMENT:
            break
        gain_share = 0.0
        while not gain_share > 0:
            if not radius > MIN_RADIUS:
                return point
            steps = slopes / (curvatures + DAMPINGS[:, None] * np.linalg.norm(slopes) / radius)
            step = steps[np.append(np.linalg.norm(steps[:-1], axis=1) <= radius, True).argmax()]
            trial = point + sizes * (directions @ step)
            gain_share = (smooth(trial, 0)[0] - value) / (slopes @ step - curvatures @ step**2 / 2)
            if not gain_share > POOR_GAIN:
                radius = float(np.linalg.norm(step)) / 4
            elif gain_share > GOOD_GAIN:
                radius = min(max(radius, 2 * float(np.linalg.norm(step))), MAX_RADIUS)
        point = trial
    return point
