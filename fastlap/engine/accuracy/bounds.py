"""Two rigorous bounds on the total variation distance. docs/accuracy.md has the proofs.

A row whose weight underflows can still cut the posterior off, so weights meet exponentials only as logs. Whatever
is not a number makes a bound 1.
"""

import math

import numpy as np

from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.accuracy.envelopes import WIDTH, Envelopes
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.remainder import exp_remainder
from fastlap.engine.cumulants.whitened import WhitenedRows
from fastlap.engine.results.laplace import Laplace

ALPHA = 0.01
STAKES = np.array([0.999, *0.5 ** np.arange(1, 8)])
SERIES_TERMS = 14


@np.errstate(all="ignore")
def certified_bound(
    function: CumulantFunction, whitened: WhitenedRows, suprema: Suprema, envelopes: Envelopes, slope: float
) -> float:
    """Log-Sobolev and Pinsker within a ball, and the envelope outside it; the best over all balls."""
    from scipy.special import chdtr

    weights, variances = whitened.weights, whitened.variances
    cubic = math.sqrt(suprema.frobenius**2 / 2 + whitened.trace @ whitened.trace / 4)
    of_normaliser = math.sqrt(weights.second @ (variances + 0.75 * variances**2))
    gradient = slope + cubic + _gradient_remainder(function, whitened) + envelopes.log_normalisers * of_normaliser

    inside = chdtr(whitened.p, envelopes.radii**2)
    log_terms = np.append((envelopes.log_masses + envelopes.high)[1:], envelopes.log_tail)
    log_tails = np.logaddexp.accumulate(log_terms[::-1])[::-1]
    outside = np.minimum(np.maximum(1 - inside, np.exp(log_tails + _mean_shortfall(function, whitened))), 1)
    within = np.minimum(gradient / (2 * np.sqrt(envelopes.curvatures * inside)), 1)
    return float(np.nan_to_num(outside + within - outside * within, nan=1).min())


def _gradient_remainder(function: CumulantFunction, whitened: WhitenedRows) -> float:
    """Bounds the root mean square of the gradient of delta less its cubic term: sqrt(sum e^2 / w)."""
    weights, s = whitened.weights, np.sqrt(whitened.variances)
    # The root mean square of sum_(j >= 3) |t|^j / j! for t ~ N(0, s^2), term by term; or else that of exp(|t|).
    term, series = s**3 * math.sqrt(15) / 6, np.zeros(len(s))
    for j in range(3, SERIES_TERMS):
        series += term
        term *= s * (math.sqrt(2 * j + 1) / (j + 1))
    ratio = s * (math.sqrt(2 * SERIES_TERMS + 1) / (SERIES_TERMS + 1))
    log_series = np.where(ratio < 1, np.log(series + term / (1 - ratio)), np.inf)
    log_terms = weights.log_second + 2 * np.minimum(log_series, s * s + math.log(2) / 2)
    if math.isfinite(function.max_fourth):
        log_terms = np.fmin(
            log_terms,
            2 * (weights.log_counts + np.log(s**3 * math.sqrt(15) / 6 * function.max_fourth)) - weights.log_second,
        )
    return math.sqrt(np.exp(log_terms).sum())


def _mean_shortfall(function: CumulantFunction, whitened: WhitenedRows) -> float:
    """Bounds -E[delta], and so by Jensen's inequality -log E[exp(delta)]."""
    weights, half = whitened.weights, whitened.variances / 2
    terms = np.exp(weights.log_second + np.where(half < 30, np.log(half**2 / 2 * exp_remainder(2, half)), half))
    if math.isfinite(function.max_sixth):
        terms = np.fmin(
            terms, weights.fourth * half**2 / 2 + np.exp(weights.log_counts) * half**3 / 6 * function.max_sixth
        )
    return float(terms.sum())


class SampledBound:
    """With A = E(1 - exp(delta) / c)+ and B = E(exp(delta) / c - 1)+, TV <= max(A, B / (1 - A + B)) for any c.

    `log_c` must not come from the draws made here. `rounding` bounds the error of a computed delta.
    """

    def __init__(self, laplace: Laplace, target: Target, envelopes: Envelopes, log_c: float, rounding: float) -> None:
        self._laplace, self._target, self._envelopes = laplace, target, envelopes
        self._log_c, self._rounding = log_c, rounding

    @np.errstate(all="ignore")
    def at_99_percent(self, draws: int, rng: np.random.Generator) -> float:
        from scipy.special import chdtrc

        envelopes = self._envelopes
        excess = self._mean_gap(1, envelopes.high, draws, rng) + np.exp(envelopes.log_tail - self._log_c)
        if not excess < math.inf:
            return 1.0
        deficit = self._mean_gap(-1, envelopes.low, draws, rng) + chdtrc(envelopes.p, envelopes.radii[-1] ** 2)
        return float(max(deficit, excess / (1 - deficit + excess))) if deficit < 1 else 1.0

    def _mean_gap(self, sign: int, limits: Array, draws: int, rng: np.random.Generator) -> float:
        """B for sign 1 and A for -1. Shells are drawn by the most that they could add, so each score is in [0, 1]."""
        envelopes = self._envelopes
        log_most = _log_gap(sign, limits + 2 * sign * self._rounding - self._log_c)
        log_total = np.logaddexp.reduce(envelopes.log_masses + log_most)
        if not -math.inf < log_total < math.log(1e3 * draws):
            return 0.0 if log_total == -math.inf else math.inf
        chances = np.exp(envelopes.log_masses + log_most - log_total)
        shells = rng.choice(len(chances), draws, p=chances / chances.sum())
        radii, z = envelopes.radii[shells] - WIDTH * rng.random(draws), rng.standard_normal((draws, envelopes.p))
        z *= (radii / np.linalg.norm(z, axis=1))[:, None]
        values = self._target.values(self._laplace.centre + np.vstack([0 * z[0], z]) @ self._laplace.factor.T)
        deltas = values[1:] - values[0] + radii**2 / 2 + sign * self._rounding
        log_scores = _log_gap(sign, deltas - self._log_c) - log_most[shells]
        scores = np.exp(log_scores + envelopes.log_chi_density(radii) - envelopes.log_peaks[shells])
        if not (scores <= 1 + 1e-9).all():
            return math.inf
        return math.exp(log_total) * upper_confidence(np.minimum(scores, 1), ALPHA / 2)


def _log_gap(sign: int, x: Array) -> Array:
    """The log of the positive part of sign (exp(x) - 1)."""
    size = np.maximum(sign * x, 0)
    return np.log(-np.expm1(-size)) + (size if sign > 0 else 0)


def upper_confidence(scores: Array, alpha: float) -> float:
    """A bound on the mean of independent scores in [0, 1], wrong with probability at most alpha at any sample size.

    Bets that the mean is below u are fair at the true mean, so by Markov's inequality they seldom win 1 / alpha.
    """
    low, high = float(scores.mean()), 1.0
    for _ in range(40 if low < 1 - 1e-9 else 0):
        middle = math.sqrt(max(low, 1e-12) * high)
        log_gains = np.log1p(np.outer(STAKES, (middle - scores) / (1 - middle))).sum(axis=1)
        won = np.logaddexp.reduce(log_gains) >= math.log(len(STAKES) / alpha)
        low, high = (low, middle) if won else (middle, high)
    return high
