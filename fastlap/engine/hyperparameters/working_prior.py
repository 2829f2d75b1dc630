"""The prior of t under which the chains run for Rao-Blackwellisation.

It changes the Monte Carlo error and not what is estimated, so the numbers here affect only efficiency.
"""

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.grid import Forecast

MOST_LIFT = 12  # nats; so the chains cover a little more than the 10 nats that a plot shows, and waste no draws beyond
# The lift is halved where the misfit is TOLERATED_MISFIT plus MISFIT_RATIO times that at the top, and it soon vanishes
# beyond. There z is so far from standard that the chains would stall.
TOLERATED_MISFIT = 5
MISFIT_RATIO = 5
MISFIT_POWER = 4
MAX_PRIOR_ERROR = 2.5  # nats across the range; a prior that is further off starves some of it of draws twelvefold


def flattening_prior(forecast: Forecast) -> Array:
    """The log of a prior under which the peak's flanks fall only as a power, so that the chains see them too.

    It does not draw them to where they would be slow: among ripples, or where the Gaussians fit much worse.
    """
    log_marginal, misfits = forecast.log_marginal, forecast.misfits
    if forecast.grid.is_rugged:
        return np.zeros(len(log_marginal))
    falls = log_marginal.max() - log_marginal
    # A Gaussian peak then falls as its distance to the power of minus the dimension, which gives each doubling of the
    # distance an equal share of the draws.
    power = forecast.grid.ranges.count / 2
    wanted_falls = power * np.log1p(falls / power)
    lifts = MOST_LIFT * np.tanh((falls - wanted_falls) / MOST_LIFT)
    tolerated = TOLERATED_MISFIT + MISFIT_RATIO * misfits[log_marginal.argmax()]
    return lifts / (1 + (misfits / tolerated) ** MISFIT_POWER)


def revised_forecast(forecast: Forecast, estimate: Array) -> Forecast | None:
    """The forecast corrected by a run's `estimate` of log m, if its prior was so far off that the run should restart.

    Where the estimate is NaN, the nearest node's correction serves.
    """
    corrections = forecast.grid.filled((estimate - forecast.log_marginal)[:, None])[:, 0]
    revised = forecast._replace(log_marginal=forecast.log_marginal + corrections)
    error = np.ptp(flattening_prior(revised) - flattening_prior(forecast))
    return revised if error > MAX_PRIOR_ERROR else None
