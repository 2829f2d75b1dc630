"""A bound on the total variation distance that holds with 99% confidence, at any number of draws.

With A = E(1 - exp(delta) / c)+ and B = E(exp(delta) / c - 1)+, the distance is at most max(A, B / (1 - A + B)) for any
c > 0. The envelopes limit both integrands, so draws give a confidence limit for each.
docs/methods/laplace_accuracy.md has the proof.
"""

import math

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.accuracy.envelopes import SHELL_WIDTH, Envelopes
from fastlap.engine.results.laplace import Laplace

ALPHA = 0.01  # the chance that the bound fails, which A and B share equally
# Shares of its wealth that a bet stakes on each score. The best depends on the scores' variance, so all are mixed.
STAKES = np.array([0.999, *0.5 ** np.arange(1, 8)])
# A confidence limit is above 1 / draws. So no draws are made if the envelope passes their number by this ample factor.
HOPELESS_RATIO = 1e3
SCORE_ROUNDING = 1e-9  # a score that is further than this above 1 shows that the envelope has failed
SMALLEST_LIMIT = 1e-12  # where bisection in logs starts if every score is zero; far below 1 / draws
BISECTIONS = 40  # they narrow the range from there to 1 to a relative 3e-11


class SampledBound:
    """The bound for one c, which is best near Z but must not come from the draws made here.

    `rounding` bounds the error of a computed delta.
    """

    def __init__(self, laplace: Laplace, target: Target, envelopes: Envelopes, log_c: float, rounding: float) -> None:
        self._laplace = laplace
        self._target = target
        self._envelopes = envelopes
        self._log_c = log_c
        self._rounding = rounding

    @np.errstate(all="ignore")
    def at_99_percent(self, draws: int, rng: np.random.Generator) -> float:
        """The bound, from this many draws for each of A and B."""
        from scipy.special import chdtrc

        envelopes = self._envelopes
        excess = self._mean_gap(1, envelopes.high, draws, rng) + np.exp(envelopes.log_tail - self._log_c)
        if not excess < math.inf:
            return 1.0
        deficit = self._mean_gap(-1, envelopes.low, draws, rng) + chdtrc(envelopes.p, envelopes.radii[-1] ** 2)
        return float(max(deficit, excess / (1 - deficit + excess))) if deficit < 1 else 1.0

    def _mean_gap(self, sign: int, envelope: Array, draws: int, rng: np.random.Generator) -> float:
        """A confidence limit for the part of B (sign 1) or of A (sign -1) that lies within the shells.

        A shell is drawn in proportion to the most that it could add, so that each draw's score lies in [0, 1].
        """
        envelopes = self._envelopes
        log_largest_gaps = _log_gap(sign, envelope + 2 * sign * self._rounding - self._log_c)
        log_total = np.logaddexp.reduce(envelopes.log_masses + log_largest_gaps)
        if log_total == -math.inf:
            return 0.0
        if not log_total < math.log(HOPELESS_RATIO * draws):
            return math.inf
        chances = np.exp(envelopes.log_masses + log_largest_gaps - log_total)
        shells = rng.choice(len(chances), draws, p=chances / chances.sum())
        radii = envelopes.radii[shells] - SHELL_WIDTH * rng.random(draws)
        deltas = self._deltas_in_random_directions(radii, rng) + sign * self._rounding
        log_scores = _log_gap(sign, deltas - self._log_c) - log_largest_gaps[shells]
        # The radii are uniform within their shells, so each is weighted by its density.
        scores = np.exp(log_scores + envelopes.log_chi_density(radii) - envelopes.log_peaks[shells])
        if not (scores <= 1 + SCORE_ROUNDING).all():
            return math.inf
        return math.exp(log_total) * upper_confidence(np.minimum(scores, 1), ALPHA / 2)

    def _deltas_in_random_directions(self, radii: Array, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((len(radii), self._envelopes.p))
        z *= (radii / np.linalg.norm(z, axis=1))[:, None]
        # The mode is evaluated in the same call, so that its value is rounded as the others are.
        deviations = self._laplace.internal_precision.unwhiten(np.vstack([np.zeros(z.shape[1]), z]))
        values = self._target.values(self._laplace.centre + deviations)
        return values[1:] - values[0] + radii**2 / 2


def _log_gap(sign: int, x: Array) -> Array:
    """The log of the positive part of sign (exp(x) - 1)."""
    size = np.maximum(sign * x, 0)
    log_gaps = np.log(-np.expm1(-size))
    return log_gaps + size if sign > 0 else log_gaps


def upper_confidence(scores: Array, alpha: float) -> float:
    """A bound on the mean of independent scores in [0, 1], wrong with probability at most alpha at any sample size.

    Bets that the mean is below u are fair if u is the true mean, so by Markov's inequality they seldom multiply their
    stake by 1 / alpha. The bound is the least u at which they do.
    """
    low, high = float(scores.mean()), 1.0
    if low >= 1 - SCORE_ROUNDING:
        return high
    for _ in range(BISECTIONS):
        middle = math.sqrt(max(low, SMALLEST_LIMIT) * high)
        log_gains = np.log1p(np.outer(STAKES, (middle - scores) / (1 - middle))).sum(axis=1)
        if np.logaddexp.reduce(log_gains) >= math.log(len(STAKES) / alpha):
            high = middle
        else:
            low = middle
    return high
