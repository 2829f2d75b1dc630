"""The posterior of a generalised Pareto law, which is the limit of the excess over a high threshold (Pickands, 1975).

An excess passes y with the probability (1 + shape y / scale)^(-1 / shape). A positive shape is a power law, which has
only the moments of order below 1 / shape. A zero shape is exponential, and with a negative one the tail ends.

Excesses are in units of the greatest, which is the edge of the data. The posterior is tabulated in the growth, which
is log(1 + shape / scale): the log of the factor by which the scale has grown at the edge. Given that, and a prior flat
in the shape and the log scale, 1 / |shape| has a gamma law.
"""

from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices

# The growths that are tabulated. They reach a tail that ends within 1e-6 of the edge, and a shape of 4 among 1000
# excesses. The step is half the least posterior sd, and none is zero, where the formulas are 0 / 0.
GROWTHS = np.arange(-14, 30, 0.1) + 0.05
# The prior of the shape is normal about zero. With this sd, an abrupt end (-1) and Cauchy's tail (1) are 2 sds out.
SHAPE_PRIOR_SD = 0.5
# Above zero its variance is multiplied by count / (count + this). A few excesses can rule out no tail at all, and the
# full prior would make the interval for the mean of 20 normal values three times as wide as Student's.
COUNT_FOR_HEAVY_TAILS = 20
# That prior is applied by resampling, from this many candidates for each draw.
CANDIDATES_PER_DRAW = 4


class ParetoDraws(NamedTuple):
    """For each draw: the shape, the scale of the excess over the edge, and the probability of passing the edge."""

    shapes: Array
    scales: Array
    survivals: Array


class Excesses:
    """Excesses of these `sizes` below one, with these `counts`, and one more at the edge."""

    def __init__(self, sizes: Array, counts: Array) -> None:
        self._sizes, self._counts = sizes, counts
        self._seen = counts.sum() + 1
        self._rates = np.expm1(GROWTHS)  # shape / scale
        self._sums = np.log1p(np.outer(self._rates, sizes)) @ counts + GROWTHS
        # The prior gives d rate / |rate|, and d rate = exp(growth) d growth.
        self._log_posterior = (self._seen - 1) * np.log(self._rates / self._sums) - self._sums + GROWTHS

    def misfit(self, log_densities: Array) -> float:
        """By how many nats a curve with these log densities at the sizes fits them better than the best Pareto law."""
        best = self._log_posterior.argmax()
        shape = self._sums[best] / self._seen
        log_ratios = -(1 + 1 / shape) * np.log1p(self._rates[best] * self._sizes) - log_densities
        shares = self._counts / self._counts.sum()
        return float(self._counts.sum() * (np.logaddexp.reduce(log_ratios + np.log(shares)) - shares @ log_ratios))

    def draws(self, size: int, rng: np.random.Generator) -> ParetoDraws:
        rows = _systematic_sample(self._log_posterior, CANDIDATES_PER_DRAW * size)
        shapes = self._sums[rows] / rng.gamma(self._seen - 1, size=len(rows))
        variances = SHAPE_PRIOR_SD**2 * np.where(shapes > 0, self._seen / (self._seen + COUNT_FOR_HEAVY_TAILS), 1)
        chosen = _systematic_sample(-(shapes**2) / (2 * variances), size)
        shapes, growths = shapes[chosen], GROWTHS[rows[chosen]]
        return ParetoDraws(shapes, shapes / -np.expm1(-growths), np.exp(-growths / shapes))


@np.errstate(divide="ignore", over="ignore")
def survival(excesses: Array, shapes: Array, scales: Array) -> Array:
    """The probability of passing each excess."""
    return np.exp(-np.log1p(np.maximum(shapes * (excesses / scales), -1)) / shapes)


@np.errstate(divide="ignore", over="ignore")
def inverse_survival(probabilities: Array, shapes: Array, scales: Array) -> Array:
    """The excess that is passed with each probability."""
    return scales * (np.expm1(-shapes * np.log(probabilities)) / shapes)


def _systematic_sample(log_weights: Array, size: int) -> Indices:
    below = np.exp(log_weights - log_weights.max()).cumsum()
    return np.searchsorted(below, below[-1] * (np.arange(size) + 0.5) / size)
