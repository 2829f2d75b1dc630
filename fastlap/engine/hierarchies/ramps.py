"""Tilts a hierarchy towards the far tails of its positive effects, if they are as heavy as a lognormal's or more.

The sd of such an effect rests on rare draws, which chains would take minutes to gather.
"""

import numpy as np

from fastlap.engine.hierarchies.posterior import Ramps, Standardised
from fastlap.engine.hierarchies.starts import pilot_draws
from fastlap.engine.model.contract import Model

PILOT_DRAWS = 600  # for each chain, which give the quantile below to about a tenth of an sd
# A tail is heavy if this quantile of the log lies this far above its median. A lognormal then has a kurtosis of 8.
START_QUANTILE = 0.97
HEAVY_REACH = 0.85
MOST_RAMPS = 4  # each costs about a tenth of the effective draws
# The factor grows as the effect's square from that quantile on, and levels off at this height.
MOST_FACTOR = 30
# The far tail begins at this many times that quantile's distance from the median. For a normal log that is 6.2 sds, and
# beyond it lies under 2% of a lognormal's variance, up to a log sd of 2.
FAR_REACHES = 3.3


def with_ramps(standardised: Standardised, model: Model, scales: list[int], threads: int) -> Standardised:
    """The `standardised` form of the model, tilted further if it needs that."""
    bounds = model.coordinates.bounds
    sides = 1.0 * np.isfinite(bounds.lows) - np.isfinite(bounds.highs)  # in which the user's value grows as e^|v|
    sides[scales] = 0
    if not np.any(standardised.sds()[sides != 0] > HEAVY_REACH / 4):
        return standardised
    logs = sides * standardised.originals(pilot_draws(standardised, standardised.gaussian, PILOT_DRAWS, threads))
    medians, starts = np.quantile(logs, [0.5, START_QUANTILE], axis=0)
    heavy = np.argsort(medians - starts)[:MOST_RAMPS]
    heavy = heavy[(starts - medians)[heavy] > HEAVY_REACH]
    if not len(heavy):
        return standardised
    ends = medians + FAR_REACHES * (starts - medians)
    return standardised.ramped(Ramps(heavy, sides[heavy], (sides * starts)[heavy], (sides * ends)[heavy], MOST_FACTOR))
