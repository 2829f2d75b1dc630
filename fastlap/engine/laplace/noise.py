"""Measures the rounding noise in a function's values, as their scatter about a polynomial on a short segment.

The type of a result does not give it. The arithmetic behind a double may have been in single precision, terms may
cancel, and a solver inside the function has a tolerance.
"""

import functools
from collections.abc import Callable

import numpy as np

from fastlap._util.types import Array

# A segment has this many points, and a polynomial of this degree leaves three of them to show the scatter. Over a
# hundredth of an sd, the terms that it leaves out are below double precision.
POINTS = 8
DEGREE = 4
# Where the points lie. Equal gaps could make rounded values fall exactly on a line.
PLACES = np.arange(POINTS) + np.sin(1 + np.arange(POINTS) ** 2) / 3
# Rounded values repeat on a segment that is too short, so it is lengthened by this factor, at most so often.
LENGTHENING = 10
MAX_LENGTHENINGS = 2
# Noise is on every segment, while a kink or a step spoils only one. So the median of this many is taken.
SEGMENTS = 3
# A rounding error is at most about this many times its sd.
ERROR_PER_SD = 3


def rounding_error(
    values: Callable[[Array], Array], point: Array, spacing: Array, expected: float, may_lengthen: bool = True
) -> float:
    """The size of the errors in the values beside this point, or `expected` if they are no larger than that.

    `values` takes a row for each point. The points follow one another at about `spacing`, which is a vector.
    """
    errors: list[float] = []
    for _ in range(SEGMENTS + MAX_LENGTHENINGS):
        first = 1 + POINTS * len(errors)  # the point itself is left out, as a start or a mode is often on a kink
        heights = values(point + np.outer(first + PLACES, spacing))
        if not np.isfinite(heights).all():
            break
        if may_lengthen and len(set(heights.tolist())) < POINTS:
            spacing = LENGTHENING * spacing
            continue
        errors.append(ERROR_PER_SD * float(np.linalg.norm(_scatter_weights() @ (heights - heights[0]))))
        if errors[0] <= expected:
            break
        if len(errors) == SEGMENTS:
            return max(sorted(errors)[SEGMENTS // 2], expected)
    return expected


@functools.cache
def _scatter_weights() -> Array:
    """Rows that ignore any polynomial of DEGREE, scaled so that the length of their product with noise is its sd."""
    columns = np.linalg.qr(np.vander(PLACES - PLACES.mean(), DEGREE + 1), mode="complete")[0]
    return columns[:, DEGREE + 1 :].T / np.sqrt(POINTS - DEGREE - 1)
