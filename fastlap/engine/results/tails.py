"""The ends of an equal-tailed interval."""

from statistics import NormalDist

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array


def tail_of(level: float) -> float:
    """The probability beyond each end of an equal-tailed interval of a user's level."""
    return (1 - checks.between("level", level, 0, 1)) / 2


def tail_scores(tail: float) -> Array:
    """The standard normal's two quantiles that leave this probability beyond them, the lower first."""
    return np.array([1, -1]) * NormalDist().inv_cdf(tail)
