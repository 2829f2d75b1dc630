"""The accuracy that `fit` promises, and how many draws that takes."""

import math

import numpy as np

from fastlap._util.types import Array

# In posterior sds: every mean, every sd, and both ends of every 95% interval.
TOLERANCES = np.array([0.1, 0.1, 0.2, 0.2])
TAILS = (0.025, 0.975)
# The chance that any is missed: half of the 5% promised, as the errors are themselves estimates.
RISK = 0.025
CERTAIN = 4.5  # erfc is 2e-10 there


def growth_needed(errors: Array) -> float:
    """How many times more draws it takes for the chances of a miss, added up, to fall below the risk.

    `errors` has a row for each quantity, with the Monte Carlo errors that match TOLERANCES.
    """
    margins = (TOLERANCES / np.maximum(errors, 1e-9) / math.sqrt(2)).ravel()
    margins, growth = margins[~(margins > CERTAIN)].tolist(), 1.0
    while growth < 100 and not sum(math.erfc(margin * math.sqrt(growth)) for margin in margins) <= RISK:
        growth *= 1.1
    return growth
