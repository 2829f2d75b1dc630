"""Where a regression's data put its dispersion, found before its posterior is."""

import math

import numpy as np

from fastlap._core.optimise.cholesky import cholesky_of
from fastlap._core.optimise.newton import Optimum
from fastlap._core.targets.target import Target
from fastlap._util.types import Array

SUPPORTED = 2.0  # nats below the best likelihood, as at the end of a 95% interval
# Steps in the log, away from the peak. Where the data rule out even the first, any prior of this width is negligible.
# Each is about 1.5 times the last, and the last is a factor of 1e13.
STEPS = np.geomspace(0.1, 30, 16)
# The log dispersion is well known if its curvature is above this, for an sd of 0.1, and above the number p of other
# coordinates. Cox and Reid's adjustment has a curvature of about p / 8 at most, and is then taken as linear.
WELL_KNOWN = 100

# The posterior of sigma falls as exp(-n (s / sigma)^2 / 2) below the residuals' root mean square s. So it has nothing
# below s over this.
RESIDUALS_PER_LEAST_SIGMA = 30
# The least sigma is kept between these shares of the prior's mean. The first holds if the fit is exact, and leaves
# sigma above the rounding of y. The second is only a further margin, and is not critical.
LEAST_SIGMA_FLOOR = 1e-12
LEAST_SIGMA_CEILING = 1e-2


def largest_supported(likelihood: Target, prior_precision: Array, optimum: Optimum, most: float) -> float:
    """The largest dispersion that the data support, up to `most`. It is to be the mean of its exponential prior.

    A negative binomial's likelihood levels off as its shape grows. However firmly the data reject that limit, a prior
    that reaches far towards it leaves the posterior a thin, long tail there, which then sets the shape's mean and sd.
    This prior stops soon after the data do. Where they stop it is flat in the log, and so does not move an interval.

    The log dispersion is the last coordinate. The coefficients, whose fit hardly depends on it, stay at the mode, and
    are integrated out as Cox and Reid do. Without that, many coefficients would make the data look nearer to Poisson.
    """
    mode = optimum.point

    def exactly_adjusted(log_dispersion: float) -> tuple[float, float]:
        value, _, hessian = likelihood(np.append(mode[:-1], log_dispersion), 2)
        return value, _adjustment(prior_precision - hessian)

    slope = None
    if -optimum.hessian[-1, -1] > max(WELL_KNOWN, len(mode)):
        slope = (exactly_adjusted(mode[-1] + STEPS[0])[1] - _adjustment(-optimum.hessian)) / STEPS[0]

    def adjusted_likelihood(log_dispersion: float) -> float:
        if slope is None:
            return sum(exactly_adjusted(log_dispersion))
        return likelihood(np.append(mode[:-1], log_dispersion), 0)[0] + slope * log_dispersion

    # The adjustment can move the peak below the mode, so first climb that way.
    top = math.log(most)
    peak = min(mode[-1], top)
    best = adjusted_likelihood(peak)
    for below in peak - STEPS:
        value = adjusted_likelihood(below)
        if not value > best:
            break
        peak, best = below, value

    last, last_fall = peak, 0.0
    for above in np.minimum(peak + STEPS, top):
        value = adjusted_likelihood(above)
        best = max(best, value)
        fall = best - value
        if fall >= SUPPORTED:  # the root of the fall is about linear in the log dispersion
            return math.exp(np.interp(math.sqrt(SUPPORTED), np.sqrt([last_fall, fall]), [last, above]))
        if above == top:
            break
        last, last_fall = above, fall
    return most


def _adjustment(precision: Array) -> float:
    """Minus half the log determinant of all but the last coordinate. With extra zeros it may not be definite."""
    block = precision[:-1, :-1]
    factor = cholesky_of(block)
    return -(factor.log_determinant if factor else np.linalg.slogdet(block)[1]) / 2


def least_sigma(residual: float, prior_mean: float) -> float:
    """A sigma far below any that the posterior holds. `residual` is the root mean square of the least squares fit's."""
    least = min(residual / RESIDUALS_PER_LEAST_SIGMA, LEAST_SIGMA_CEILING * prior_mean)
    return max(least, LEAST_SIGMA_FLOOR * prior_mean)
