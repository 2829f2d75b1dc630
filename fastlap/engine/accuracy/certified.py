"""A bound on the total variation distance that uses no randomness. docs/methods/laplace_accuracy.md has the proof.

A row whose weight underflows can still cut the posterior off, so weights meet exponentials only as logs. Whatever
is not a number makes the bound 1.
"""

import math

import numpy as np

from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._util.types import Array
from fastlap.engine.accuracy.envelopes import Envelopes
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.remainder import exp_remainder
from fastlap.engine.cumulants.whitened import WhitenedRows

# A series is summed up to this power, and a geometric series bounds the rest. Any value is valid; more is tighter.
SERIES_TERMS = 14
# Past this y, exp(y) stands in for exp(y) - 1 - y. It is larger by a relative 3e-12, and its log cannot overflow.
LARGE_EXPONENT = 30


@np.errstate(all="ignore")
def certified_bound(
    function: CumulantFunction, whitened: WhitenedRows, suprema: Suprema, envelopes: Envelopes, slope: float
) -> float:
    """The best bound over all balls, by the log-Sobolev and Pinsker inequalities within one and the envelope outside.

    `slope` is the most that an inexact mode adds to the gradient of delta.
    """
    from scipy.special import chdtr

    gaussian_mass = chdtr(whitened.p, envelopes.radii**2)
    gradient = _gradient_bound(function, whitened, suprema, envelopes, slope)
    distance_within = np.minimum(gradient / (2 * np.sqrt(envelopes.curvatures * gaussian_mass)), 1)

    posterior_tails = np.exp(_log_tails(envelopes) + _mean_shortfall(function, whitened))
    mass_outside = np.minimum(np.maximum(1 - gaussian_mass, posterior_tails), 1)
    bounds = mass_outside + distance_within - mass_outside * distance_within
    return float(np.nan_to_num(bounds, nan=1).min())


def _gradient_bound(
    function: CumulantFunction, whitened: WhitenedRows, suprema: Suprema, envelopes: Envelopes, slope: float
) -> Array:
    """For each ball, a bound on the root mean square of the gradient of delta."""
    of_cubic_term = math.sqrt(suprema.frobenius**2 / 2 + whitened.trace @ whitened.trace / 4)
    variances = whitened.variances
    of_normaliser = envelopes.log_normalisers * math.sqrt(whitened.weights.second @ (variances + 0.75 * variances**2))
    return slope + of_cubic_term + _gradient_remainder(function, whitened) + of_normaliser


def _gradient_remainder(function: CumulantFunction, whitened: WhitenedRows) -> float:
    """A bound on the root mean square of the gradient of delta less its cubic term.

    It is sqrt(sum e^2 / w), where e bounds the root mean square of a row's own remainder.
    """
    weights, sds = whitened.weights, np.sqrt(whitened.variances)
    log_terms = weights.log_second + 2 * _log_exponential_remainder(sds)
    if math.isfinite(function.max_fourth):
        # By Taylor's theorem the remainder is also at most count max_fourth |t|^3 / 6, and E t^6 = 15 s^6.
        log_remainders = weights.log_counts + np.log(sds**3 * math.sqrt(15) / 6 * function.max_fourth)
        log_terms = np.fmin(log_terms, 2 * log_remainders - weights.log_second)
    return math.sqrt(np.exp(log_terms).sum())


def _log_exponential_remainder(sds: Array) -> Array:
    """The log of a bound on the root mean square of sum_(j >= 3) |t|^j / j!, for t ~ N(0, sd^2)."""
    term = sds**3 * math.sqrt(15) / 6
    series = np.zeros(len(sds))
    for j in range(3, SERIES_TERMS):
        series += term
        term *= sds * (math.sqrt(2 * j + 1) / (j + 1))
    ratio = sds * (math.sqrt(2 * SERIES_TERMS + 1) / (SERIES_TERMS + 1))  # of the next two terms; later ones are less
    term_by_term = np.where(ratio < 1, np.log(series + term / (1 - ratio)), np.inf)
    of_whole_exponential = sds * sds + math.log(2) / 2  # E exp(2 |t|) <= 2 exp(2 sd^2)
    return np.minimum(term_by_term, of_whole_exponential)


def _log_tails(envelopes: Envelopes) -> Array:
    """For each ball, the log of a bound on the part of E[exp(delta)] that lies outside it."""
    log_terms = np.append((envelopes.log_masses + envelopes.high)[1:], envelopes.log_tail)
    return np.logaddexp.accumulate(log_terms[::-1])[::-1]


def _mean_shortfall(function: CumulantFunction, whitened: WhitenedRows) -> float:
    """A bound on -E[delta], and so on -log Z by Jensen's inequality. A row adds w (exp(y) - 1 - y) for y = s^2 / 2."""
    weights, y = whitened.weights, whitened.variances / 2
    log_growths = np.where(y < LARGE_EXPONENT, np.log(y**2 / 2 * exp_remainder(2, y)), y)
    terms = np.exp(weights.log_second + log_growths)
    if math.isfinite(function.max_sixth):
        # By Taylor's theorem to the sixth order instead, since odd powers have mean zero.
        sixth_order = np.exp(weights.log_counts) * y**3 / 6 * function.max_sixth
        terms = np.fmin(terms, weights.fourth * y**2 / 2 + sixth_order)
    return float(terms.sum())
