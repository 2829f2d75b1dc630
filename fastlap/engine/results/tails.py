"""The ends of an equal-tailed interval, under a normal law or a skewed one."""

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


def skewed_scores(scores: Array, skewness: Array) -> Array:
    """Cornish and Fisher's quantiles z + skewness (z^2 - 1) / 6, of shape (scores, skewnesses).

    That parabola turns back at z = -3 / skewness. Past the turn the quantile stays level, so that it never decreases.
    """
    z = scores[:, None]
    turned = z * skewness < -3
    z = np.where(turned, -3 / np.where(turned, skewness, 1), z)
    return z + skewness * (z * z - 1) / 6
