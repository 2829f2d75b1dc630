"""Counts by distinct value."""

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.repeats import is_repeat
from fastlap._util.types import Array


def tally(values: Array, counts: Array, noise: float = 0.0) -> tuple[Array, Array]:
    """The distinct values, ascending, and the total count of each. One within `noise` of the last is the same."""
    if not noise and simd.are_counts(np.ascontiguousarray(values, np.float64)) and values.max(initial=0) < len(values):
        whole = values.astype(np.intp)  # small whole numbers need no sorting
        occurrences = np.bincount(whole)
        distinct = occurrences.nonzero()[0]
        totals = occurrences if is_repeat(counts, 1) else np.bincount(whole, counts)
        return distinct.astype(values.dtype), totals[distinct].astype(np.float64)
    order = values.argsort(kind="stable")
    ascending = values[order]
    firsts = (ascending - np.concatenate([[-np.inf], ascending[:-1]]) > noise).nonzero()[0]
    return ascending[firsts], np.add.reduceat(counts[order], firsts).astype(np.float64)


def sums_before(counts: Array) -> Array:
    """The sum of the counts before each, and then of all."""
    sums = np.zeros(len(counts) + 1)
    counts.cumsum(out=sums[1:])
    return sums
