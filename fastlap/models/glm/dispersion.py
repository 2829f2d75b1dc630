"""The scale of the exponential prior on a dispersion whose likelihood levels off, as a negative binomial's shape does.

However firmly the data reject the limit, a prior that reaches far towards it leaves the posterior a thin, long tail
there, which then sets the dispersion's mean and sd. So the prior's mean is the largest value that the data support.
Near that value it is flat in the log, and so does not move the upper end of an interval.
"""

import math

import numpy as np

from fastlap._core.target import Target
from fastlap._types import Array

SUPPORTED = 2.0  # nats below the best likelihood, as at the end of a 95% interval
# Steps in the log, up from the mode. Where the data rule out even the first, any prior of this width is negligible.
STEPS = np.geomspace(0.1, 30, 16)


def upper_limit(likelihood: Target, mode: Array, most: float) -> float:
    """The log dispersion is the last coordinate. The coefficients, whose fit hardly depends on it, stay at the mode."""
    if mode[-1] >= math.log(most):
        return most
    logs = np.minimum(mode[-1] + np.append(0, STEPS), math.log(most))
    values = likelihood.values(np.column_stack([np.tile(mode[:-1], (len(logs), 1)), logs]))
    falls = np.maximum.accumulate(np.maximum.accumulate(values) - values)
    if falls[-1] < SUPPORTED:
        return most
    past = int(np.argmax(falls >= SUPPORTED))
    return math.exp(np.interp(math.sqrt(SUPPORTED), np.sqrt(falls[past - 1 : past + 1]), logs[past - 1 : past + 1]))
