"""The prior of discrete data, which allows for values beyond those that were seen."""

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.results.atomic.atoms import PRIOR_COUNT, Atoms

# An end is closed if the decay of its counts would have put this many observations one step beyond it. Seeing none
# there then has a chance below 1%.
CLOSED_END = 5
# The scale of an open end is the mean excess of this many extreme observations, which is good to about a third. More
# would reach into the body of the data.
TAIL_COUNT = 10
# Its prior count is shared by this many unseen values. Each is a coordinate of the posterior, so they are kept few.
TAIL_POINTS = 6
# A bound counts as a point of the grid if it is within this many steps of one, as rounding can leave it.
GRID_ROUNDING = 1e-9


def dirichlet_prior(seen: Atoms) -> tuple[Array, Array]:
    """Ascending values, which include those that were seen, and the prior count of each.

    Each end has PRIOR_COUNT. A circle has no ends, so there the counts of both are spread over all the values.
    """
    if seen.periodic:
        return seen.values, np.full(len(seen.values), 2 * PRIOR_COUNT / len(seen.values))
    ends = [_tail_values(seen, direction) for direction in (-1, 1)]
    values = np.unique(np.concatenate([seen.values, *ends]))
    counts = np.zeros(len(values))
    for end in ends:
        np.add.at(counts, np.searchsorted(values, end), PRIOR_COUNT / len(end))
    return values, counts


def _tail_values(seen: Atoms, direction: int) -> Array:
    """Where the count of the low (-1) or high (1) end lies: at quantiles of an exponential tail, or on the end."""
    inwards = slice(None, None, -direction)
    last, bound = seen.values[inwards][0], seen.bounds[::-direction][0]
    depths = np.abs(seen.values - last)[inwards]
    counts = (seen.weights**2 / seen.squares)[inwards]  # effective numbers of rows
    if not seen.step or len(counts) == 1:
        return np.array([last])
    is_adjacent = depths[1] < 1.5 * seen.step  # nearer to one step than to two
    beside = counts[1] if is_adjacent else 0
    if counts[0] ** 2 >= CLOSED_END * max(beside, counts[0]):
        return np.array([last])
    extreme = np.diff(np.minimum(counts.cumsum(), min(TAIL_COUNT, counts.sum() / 2)), prepend=0)
    mean_excess = depths[extreme > 0][-1] - np.average(depths, weights=extreme)
    scale = max(mean_excess, seen.step / 2)
    steps = np.ceil(-np.log((np.arange(TAIL_POINTS) + 0.5) / TAIL_POINTS) * scale / seen.step)
    steps = np.minimum(steps, np.floor(abs(bound - last) / seen.step + GRID_ROUNDING))
    return np.clip(last + steps * (direction * seen.step), *seen.bounds)
