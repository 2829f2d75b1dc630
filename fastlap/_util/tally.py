"""Counts by distinct value."""

import numpy as np

from fastlap._util.types import Array


def tally(values: Array, counts: Array, noise: float = 0.0) -> tuple[Array, Array]:
    """The distinct values, ascending, and the total count of each. One within `noise` of the last is the same."""
    order = np.argsort(values, kind="stable")
    firsts = np.flatnonzero(np.diff(values[order], prepend=-np.inf) > noise)
    return values[order[firsts]], np.add.reduceat(counts[order], firsts).astype(np.float64)
