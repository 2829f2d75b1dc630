"""Counts by distinct value."""

import numpy as np

from fastlap._types import Array


def tally(values: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct values, ascending, and the total count of each."""
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, counts).astype(np.float64)
