"""The average of a smooth inverse link over a normal linear predictor, in as few evaluations as each row needs."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._util.types import Array

# The largest sd for each number of Gauss-Hermite nodes. They keep the average of expit within 5e-9 of its size.
NODES_BY_SD = ((0.05, 3), (0.25, 5), (0.5, 8), (0.75, 12), (1.25, 24))
# Wider rows take the trapezoid rule. It stops where the normal has 1e-15 of its mass left.
TRAPEZOID_REACH = 8
# It has this many steps on each side for each unit of eta's sd. A step is then 0.4 in eta, short beside a link's width.
TRAPEZOID_STEPS_PER_SD = 20
LARGEST_TRAPEZOID_SD = 80  # which bounds the work. Beyond it a link is all but a step
BLOCK_ENTRIES = 2**16  # evaluations at a time, which stay in the cache


def normal_average(function: Callable[[Array], Array], centres: Array, sds: Array) -> Array:
    """E function(centre + sd z) for each row, where z is standard normal. A row's rule depends on its own sd alone."""
    result = np.full(len(centres), np.nan)
    below, largest = -1.0, np.fmax.reduce(sds, initial=0)
    for limit, scores, weights in _rules():
        rows = np.flatnonzero((sds > below) & (sds <= limit))
        step = BLOCK_ENTRIES // len(scores)
        for start in range(0, len(rows), step):
            some = slice(start, start + step) if len(rows) == len(sds) else rows[start : start + step]
            eta = scores[:, None] * sds[some]
            eta += centres[some]
            result[some] = weights @ function(eta)
        if limit >= largest:
            break
        below = limit
    return result


@functools.cache
def _rules() -> list[tuple[float, Array, Array]]:
    """The largest sd, the scores and the weights of each rule, from the narrowest up."""
    rules = [(limit, *hermite_e.hermegauss(nodes)) for limit, nodes in NODES_BY_SD]
    while (limit := 2 * rules[-1][0]) <= LARGEST_TRAPEZOID_SD:
        scores = np.linspace(-TRAPEZOID_REACH, TRAPEZOID_REACH, 1 + 2 * int(TRAPEZOID_STEPS_PER_SD * limit))
        rules.append((limit if limit < LARGEST_TRAPEZOID_SD else np.inf, scores, np.exp(-(scores**2) / 2)))
    return [(limit, scores, weights / weights.sum()) for limit, scores, weights in rules]
