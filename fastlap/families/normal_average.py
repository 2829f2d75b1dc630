"""The average of an inverse link for probabilities over a normal linear predictor."""

from collections.abc import Callable

import numpy as np

from fastlap._util.types import Array

TRAPEZOID_REACH = 8  # sds, where the normal has 1e-15 of its mass left
# The rule has this many steps on each side for each unit of eta's sd. A step is then 0.4 in eta, short beside the
# link's own width.
TRAPEZOID_STEPS_PER_SD = 20
FEWEST_TRAPEZOID_STEPS = 10  # steps of 0.8 sd integrate the normal itself to exp(-2 pi^2 / 0.8^2) = 4e-14
MOST_TRAPEZOID_STEPS = 1000  # which bounds the memory. It binds from an sd of 50, where the link is all but a step


def normal_average(mean: Callable[[Array], Array], centres: Array, sds: Array) -> Array:
    """By the trapezoid rule, in steps that are short beside both the normal's width and the link's."""
    steps = int(np.clip(TRAPEZOID_STEPS_PER_SD * sds.max(), FEWEST_TRAPEZOID_STEPS, MOST_TRAPEZOID_STEPS))
    scores = np.linspace(-TRAPEZOID_REACH, TRAPEZOID_REACH, 1 + 2 * steps)
    weights = np.exp(-(scores**2) / 2)
    return mean(centres[:, None] + np.outer(sds, scores)) @ (weights / weights.sum())
