"""Tilts a hierarchy towards the far tails of its positive effects, if they are as heavy as a lognormal's or more.

The sd of such an effect rests on rare draws, which chains would take minutes to gather.
"""

import numpy as np

from fastlap._core.targets.ramped import Ramped
from fastlap.engine.hierarchies.posterior import Standardised
from fastlap.engine.hierarchies.starts import pilot_draws
from fastlap.engine.model.contract import Model

PILOT_DRAWS = 400  # for each chain, which give a skewness to about 0.15
# A tail is heavy if the log has at least this sd and this skewness. A lognormal then has a kurtosis of 5.4, and a gamma
# has a skewness of -0.35.
LEAST_LOG_SD = 0.35
LEAST_LOG_SKEWNESS = -0.1
MOST_RAMPS = 6  # each costs about a tenth of the effective draws
# The factor grows as the effect's square from this quantile on, and levels off at this height.
START_QUANTILE = 0.97
MOST_FACTOR = 30


def with_ramps(standardised: Standardised, model: Model, scales: list[int], threads: int) -> Standardised:
    """The `standardised` form of the model, tilted further if it needs that."""
    bounds = model.coordinates.bounds
    sides = 1.0 * np.isfinite(bounds.lows) - np.isfinite(bounds.highs)  # in which the user's value grows as e^|v|
    sides[scales] = 0
    if not np.any(standardised.sds()[sides != 0] > LEAST_LOG_SD / 2):
        return standardised
    logs = sides * standardised.originals(pilot_draws(standardised, standardised.gaussian, PILOT_DRAWS, threads))
    sds, third_moments = logs.std(axis=0), np.mean((logs - logs.mean(axis=0)) ** 3, axis=0)
    heavy = np.flatnonzero((sds > LEAST_LOG_SD) & (third_moments > LEAST_LOG_SKEWNESS * sds**3))
    heavy = heavy[np.argsort(-(sds[heavy] ** 2) - third_moments[heavy])[:MOST_RAMPS]]
    if not len(heavy):
        return standardised
    starts = sides[heavy] * np.quantile(logs[:, heavy], START_QUANTILE, axis=0)
    return standardised.ramped(lambda target: Ramped(target, heavy, starts, 2 * sides[heavy], MOST_FACTOR))
