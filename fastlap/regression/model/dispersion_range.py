"""Where a GLM's data put its dispersion, found before its posterior is."""

import math

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

SUPPORTED = 2.0  # nats below the best likelihood, as at the end of a 95% interval
# Steps in the log, away from the peak. Where the data rule out even the first, any prior of this width is negligible.
STEPS = np.geomspace(0.1, 30, 16)


def upper_limit(likelihood: Target, prior_precision: Array, mode: Array, most: float) -> float:
    """The largest dispersion that the data support, to be the mean of its exponential prior.

    A negative binomial's likelihood levels off as its shape grows. However firmly the data reject that limit, a prior
    that reaches far towards it leaves the posterior a thin, long tail there, which then sets the shape's mean and sd.
    This prior stops soon after the data do. Where they stop it is flat in the log, and so does not move an interval.

    The log dispersion is the last coordinate. The coefficients, whose fit hardly depends on it, stay at the mode, and
    are integrated out as Cox and Reid do. Without that, many coefficients would make the data look nearer to Poisson.
    """

    def adjusted(log_dispersion: float) -> float:
        value, _, hessian = likelihood(np.append(mode[:-1], log_dispersion), 2)
        return value - np.linalg.slogdet(prior_precision - hessian[:-1, :-1])[1] / 2

    top = math.log(most)
    peak = min(mode[-1], top)
    best = adjusted(peak)
    for below in peak - STEPS:
        if not (value := adjusted(below)) > best:
            break
        peak, best = below, value
    last, last_fall = peak, 0.0
    for above in np.minimum(peak + STEPS, top):
        best = max(best, value := adjusted(above))
        if (fall := best - value) >= SUPPORTED:  # its root is about linear in the log dispersion
            return math.exp(np.interp(math.sqrt(SUPPORTED), np.sqrt([last_fall, fall]), [last, above]))
        if above == top:
            break
        last, last_fall = above, fall
    return most


def least_sigma(squares: Target, point: Array, n: float, prior_mean: float) -> float:
    """A sigma far below any that the posterior holds. `squares` is the Gaussian likelihood at sigma = 1."""
    value, gradient, hessian = squares(point, 2)
    sizes = np.sqrt(-np.diagonal(hessian)) + 1e-300
    explained = gradient / sizes @ np.linalg.lstsq(-hessian / sizes / sizes[:, None], gradient / sizes)[0]
    residual = math.sqrt(max(-2 * value * (1 - 1e-12) - explained, 0) / n)
    return max(min(residual / 30, 1e-2 * prior_mean), 1e-12 * prior_mean)
