"""The law of sum_j weights_j z_j^2 for standard normal z, by inverting its Laplace transform."""

import math

import numpy as np

from fastlap._util.types import Array

# The contour is a ray from the saddle point at 60 degrees, along which the integrand falls for any weights. The
# trapezoid rule in the log of the distance converges geometrically.
DIRECTION = np.exp(1j * math.pi / 3)
STEP = 0.06
DISTANCES = np.exp(np.arange(-34, 6, STEP))


def quantile(weights: Array, level: float) -> float:
    """Good to about 1e-10, relatively, in either tail. Some weight must be positive."""
    from scipy.optimize import brentq
    from scipy.special import gammainccinv, gammaincinv

    largest, upper = float(weights.max()), level > 0.5
    weights = weights[weights > 1e-17 * largest] / largest
    tail = 1 - level if upper else level
    # It lies between the quantiles of the largest term alone, and of as many such terms as there are weights.
    low, high = 2 * (gammainccinv if upper else gammaincinv)(np.array([1, len(weights)]) / 2, tail)
    log_quantile = brentq(
        lambda log_x: _log_tail(weights, math.exp(log_x), upper) - math.log(tail),
        math.log(low) - 0.01,
        math.log(high) + 0.01,
        xtol=1e-12,
    )
    return largest * math.exp(log_quantile)


def _log_tail(weights: Array, x: float, upper: bool) -> float:
    """The log probability above x, or below it. The largest weight is one."""
    from scipy.optimize import brentq

    def slope(t: float) -> float:
        return float(np.sum(weights / (1 - 2 * weights * t))) - x - 1 / t

    # The tail on x's own side of the mean is the smaller, and its saddle is well clear of the pole at zero.
    above = x > weights.sum()
    saddle = brentq(slope, *((1e-300, 0.5 - 1e-16) if above else (-(len(weights) + 2) / x, -0.5 / x)), rtol=1e-6)
    scaled = 2 * weights / (1 - 2 * weights * saddle)
    offsets = DIRECTION * DISTANCES / min(x, math.sqrt(scaled @ scaled / 2 + 1 / saddle**2))
    log_ratios = -x * offsets
    for part in np.array_split(scaled, 1 + len(scaled) // 256):
        log_ratios -= np.log(1 - np.outer(offsets, part)).sum(axis=1) / 2
    integral = STEP / math.pi * np.sum(np.exp(log_ratios) * offsets / (saddle + offsets)).imag
    log_smaller = math.log(abs(integral)) - saddle * x - float(np.log1p(-2 * weights * saddle).sum()) / 2
    return log_smaller if above == upper else math.log1p(-math.exp(log_smaller))
