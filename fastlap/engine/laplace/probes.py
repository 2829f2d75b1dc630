"""Values of a target far from the posterior, where the density may be undefined."""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array


def probe(target: Target, points: Array) -> Array:
    """The value at each row, or minus infinity where that is not finite."""
    values = target.values(points)
    return np.where(np.isfinite(values), values, -np.inf)
