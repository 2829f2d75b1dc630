"""Where a GLM's data put its dispersion, found before its posterior is."""

import math

import numpy as np

from fastlap._core.target import Target
from fastlap._types import Array

SUPPORTED = 2.0  # nats below the best likelihood, as at the end of a 95% interval
# Steps in the log, up from the mode. Where the data rule out even the first, any prior of this width is negligible.
STEPS = np.geomspace(0.1, 30, 16)


def upper_limit(likelihood: Target, mode: Array, most: float) -> float:
    """The largest dispersion that the data support, to be the mean of its exponential prior.

    A negative binomial's likelihood levels off as its shape grows. However firmly the data reject that limit, a prior
    that reaches far towards it leaves the posterior a thin, long tail there, which then sets the shape's mean and sd.
    This prior stops soon after the data do. Where they stop it is flat in the log, and so does not move an interval.

    The log dispersion is the last coordinate. The coefficients, whose fit hardly depends on it, stay at the mode.
    """
    if mode[-1] >= math.log(most):
        return most
    logs = np.minimum(mode[-1] + np.append(0, STEPS), math.log(most))
    values = likelihood.values(np.column_stack([np.tile(mode[:-1], (len(logs), 1)), logs]))
    falls = np.maximum.accumulate(np.maximum.accumulate(values) - values)
    if falls[-1] < SUPPORTED:
        return most
    past = int(np.argmax(falls >= SUPPORTED))
    return math.exp(np.interp(math.sqrt(SUPPORTED), np.sqrt(falls[past - 1 : past + 1]), logs[past - 1 : past + 1]))


def least_sigma(squares: Target, point: Array, n: float, prior_mean: float) -> float:
    """A sigma far below any that the posterior holds. `squares` is the Gaussian likelihood at sigma = 1."""
    value, gradient, hessian = squares(point, 2)
    sizes = np.sqrt(-np.diagonal(hessian)) + 1e-300
    explained = gradient / sizes @ np.linalg.lstsq(-hessian / sizes / sizes[:, None], gradient / sizes)[0]
    residual = math.sqrt(max(-2 * value * (1 - 1e-12) - explained, 0) / n)
    return max(min(residual / 30, 1e-2 * prior_mean), 1e-12 * prior_mean)
