"""Values of a target far from the posterior, where a user's function may fail."""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.errors import CatchUserError

# An exception loses every value of its call. Points on a ray come nearest first, so small first batches save those.
BATCHES = (slice(0, 10), slice(10, 20), slice(20, None))


def probe(target: Target, points: Array) -> Array:
    """The value at each row, or minus infinity where that is not finite and after the user's function has failed."""
    values = np.full(len(points), -np.inf)
    with CatchUserError():
        for batch in BATCHES:
            values[batch] = target.values(points[batch])
    return np.where(np.isfinite(values), values, -np.inf)
