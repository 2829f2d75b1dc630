"""The accuracy that `fit` promises, and how many draws that takes."""

import math

import numpy as np

from fastlap._util.types import Array

# The promise, in posterior sds: every mean, every sd, and both ends of every 95% interval.
TOLERANCES = np.array([0.1, 0.1, 0.2, 0.2])
TAILS = (0.025, 0.975)
# The chance that any is missed: half of the 5% promised, as the errors are themselves estimates.
RISK = 0.025

# A margin of this many times sqrt(2) standard errors is missed with a chance of 2e-10, which is left out of the sum.
SAFE_MARGIN = 4.5
LEAST_ERROR = 1e-9  # keeps the margin of an exact estimate finite
# The growth is found to within this factor, up to a limit that no sampler's budget would allow in one step.
GROWTH_STEP = 1.1
MAX_GROWTH = 100

# A run is extended this much further than its errors ask, since they are noisy and each look at them has a cost.
GROWTH_PADDING = 1.15
# It grows by at least this factor, which keeps the looks few, and so also the chances to stop on a lucky estimate.
LEAST_GROWTH = 1.3


def growth_needed(errors: Array) -> float:
    """How many times more draws it takes for the chances of a miss, added up, to fall below the risk.

    `errors` has a row for each quantity, with the Monte Carlo errors that match TOLERANCES. The result is one if there
    are enough draws already. An error that is NaN is never small enough.
    """
    margins = (TOLERANCES / np.maximum(errors, LEAST_ERROR) / math.sqrt(2)).ravel()
    at_risk = margins[~(margins > SAFE_MARGIN)].tolist()
    growth = 1.0
    while growth < MAX_GROWTH and not sum(math.erfc(margin * math.sqrt(growth)) for margin in at_risk) <= RISK:
        growth *= GROWTH_STEP
    return growth


def padded_growth(growth: float) -> float:
    """The factor by which to extend a run whose errors ask for this growth."""
    return max(GROWTH_PADDING * growth, LEAST_GROWTH)
