"""The law of sum_j weights_j z_j^2 for standard normal z, by inverting its Laplace transform.

With K(t) = -sum log(1 - 2 weights t) / 2, a tail is the integral of exp(K(t) - t x) / (2 pi i t) along a contour
through that function's saddle point.
"""

import math

import numpy as np

from fastlap._util.types import Array

# The contour is a ray from the saddle point at 60 degrees, along which the integrand falls for any weights.
DIRECTION = np.exp(1j * math.pi / 3)
# The trapezoid rule in the log of the distance converges geometrically. The tests hold this step to a relative 1e-9.
STEP = 0.06
# In widths of the saddle. The part nearer than the first is below rounding, and the integrand has died by the last.
DISTANCES = np.exp(np.arange(-34, 6, STEP))
WEIGHTS_PER_BLOCK = 256  # keeps the table of nodes by weights under 3 MB

NEGLIGIBLE_WEIGHT = 1e-17  # of the largest: below its rounding
BRACKET_MARGIN = 0.01  # in the log, since for equal weights the quantile is at an end of the bracket
QUANTILE_TOLERANCE = 1e-12  # in the log; finer than the quadrature
SADDLE_TOLERANCE = 1e-6  # the integral is the same through any nearby point
# The upper saddle lies between the pole at 0 and the branch point at 1/2. These are as near to them as doubles allow.
UPPER_SADDLE_BRACKET = (1e-300, 0.5 - 1e-16)


def quantile(weights: Array, level: float) -> float:
    """The quantile, good to about a relative 1e-10 in either tail. Some weight must be positive."""
    from scipy.optimize import brentq
    from scipy.special import gammainccinv, gammaincinv

    largest = float(weights.max())
    weights = weights[weights > NEGLIGIBLE_WEIGHT * largest] / largest
    upper = level > 0.5
    tail = 1 - level if upper else level
    # It lies between the quantiles of the largest term alone, and of as many such terms as there are weights.
    gamma_quantile = gammainccinv if upper else gammaincinv
    low, high = 2 * gamma_quantile(np.array([1, len(weights)]) / 2, tail)
    log_quantile = brentq(
        lambda log_x: _log_tail(weights, math.exp(log_x), upper) - math.log(tail),
        math.log(low) - BRACKET_MARGIN,
        math.log(high) + BRACKET_MARGIN,
        xtol=QUANTILE_TOLERANCE,
    )
    return largest * math.exp(log_quantile)


def _log_tail(weights: Array, x: float, upper: bool) -> float:
    """The log probability above x, or below it. The largest weight is one."""
    # The tail on x's own side of the mean is the smaller, and its saddle is well clear of the pole at zero.
    above_mean = bool(x > weights.sum())
    saddle = _saddle_point(weights, x, above_mean)
    tilted = 2 * weights / (1 - 2 * weights * saddle)
    root_curvature = math.sqrt(tilted @ tilted / 2 + 1 / saddle**2)
    offsets = DIRECTION * DISTANCES / min(x, root_curvature)

    log_ratios = -x * offsets  # of exp(K(t) - t x) to its value at the saddle
    for block in np.array_split(tilted, 1 + len(tilted) // WEIGHTS_PER_BLOCK):
        log_ratios -= np.log(1 - np.outer(offsets, block)).sum(axis=1) / 2
    integral = STEP / math.pi * np.sum(np.exp(log_ratios) * offsets / (saddle + offsets)).imag
    log_smaller = math.log(abs(integral)) - saddle * x - float(np.log1p(-2 * weights * saddle).sum()) / 2
    return log_smaller if above_mean == upper else math.log1p(-math.exp(log_smaller))


def _saddle_point(weights: Array, x: float, positive: bool) -> float:
    """The root of K'(t) - x - 1 / t on one side of zero."""
    from scipy.optimize import brentq

    def slope(t: float) -> float:
        return float(np.sum(weights / (1 - 2 * weights * t))) - x - 1 / t

    low, high = UPPER_SADDLE_BRACKET if positive else (-(len(weights) + 2) / x, -0.5 / x)
    return brentq(slope, low, high, rtol=SADDLE_TOLERANCE)
