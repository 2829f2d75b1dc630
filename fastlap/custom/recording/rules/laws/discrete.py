"""The distributions of counts.

In a log probability, the terms that depend on the data alone come last, so that a sum over the data takes them out.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastlap.custom.recording.rules import formulas as f
from fastlap.custom.recording.rules.formulas import Operand, gammaln, log, log1m, log_poch, weighted
from fastlap.custom.recording.rules.laws.law import (
    Discrete,
    Pair,
    Tail,
    nonnegative,
    positive,
    positive_probability,
    probability,
    valid_if,
    whole,
)
from fastlap.custom.recording.rules.special import hurwitz_zeta
from fastlap.custom.recording.tape import Unsupported


def _log_choose(n: Operand, k: Operand) -> Operand:
    fewer = f.minimum(k, n - k)
    return log_poch(n - fewer + 1, fewer) - gammaln(fewer + 1)


def _log_chances(k: Operand, n: Operand, log_odds: Operand) -> Operand:
    """k log(p) + (n - k) log(1 - p), from one log: that of the commoner outcome, so that the terms do not cancel."""
    towards = f.where(2 * k >= n, 1.0, -1.0) * log_odds
    rarer = f.minimum(k, n - k)
    common = weighted(n, f.log_expit(towards))
    return common if f.always(rarer == 0) else common - weighted(rarer, towards)


class Trials(Discrete):
    """A distribution whose last shape is a chance p. Each failure magnifies p's rounding by 1 / (1 - p)."""

    def failures(self, k: Operand, *shapes: Operand) -> Operand:
        return k

    def rounded_terms(self, k: Operand, *shapes: Operand) -> Operand:
        failures = self.failures(k, *shapes)
        return super().rounded_terms(k, *shapes) + np.where(failures > 0, failures / (1 - shapes[-1]), 0)


class Bernoulli(Trials, name="bernoulli"):
    shapes, checked_by_formula, ends = {"p": probability}, ("p",), (0.0, 1.0)

    def failures(self, k: Operand, *shapes: Operand) -> Operand:
        return 1 - k

    def logpmf(self, k: Operand, p: Operand) -> Operand:
        log_odds = f.log_odds(p)
        if log_odds is not None:
            return _log_chances(k, 1.0, log_odds)
        link, arguments = f.origin(p)
        return f.log_ndtr((2 * k - 1) * arguments[0]) if link == "ndtr" else f.compute("log_bernoulli", k, p)

    def tail(self, tail: Tail, k: Operand, p: Operand) -> Operand:
        return tail.from_both(1 - p, p)

    def moments(self, p: Operand) -> Pair:
        return p, p * (1 - p)


class Binomial(Trials, name="binom"):
    shapes, checked_by_formula = {"n": whole, "p": probability}, ("p",)

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return 0.0, shapes[0]

    def failures(self, k: Operand, *shapes: Operand) -> Operand:
        return shapes[0] - k

    def logpmf(self, k: Operand, n: Operand, p: Operand) -> Operand:
        log_odds = f.log_odds(p)
        if log_odds is not None:
            return _log_chances(k, n, log_odds) + _log_choose(n, k)
        return weighted(k, log(p)) + weighted(n - k, log1m(p)) + _log_choose(n, k)

    def tail(self, tail: Tail, k: Operand, n: Operand, p: Operand) -> Operand:
        return tail.opposite.compiled("Beta", k + 1, n - k, p)

    def moments(self, n: Operand, p: Operand) -> Pair:
        return n * p, n * p * (1 - p)


class Poisson(Discrete, name="poisson"):
    shapes, checked_by_formula = {"mu": nonnegative}, ("mu",)

    def logpmf(self, k: Operand, mu: Operand) -> Operand:
        return weighted(k, log(mu)) - mu - gammaln(k + 1)

    def tail(self, tail: Tail, k: Operand, mu: Operand) -> Operand:
        return tail.opposite.compiled("Gamma", k + 1, mu)

    def moments(self, mu: Operand) -> Pair:
        return mu, mu


class NegativeBinomial(Trials, name="nbinom"):
    shapes, checked_by_formula = {"n": positive, "p": positive_probability}, ("p",)

    def logpmf(self, k: Operand, n: Operand, p: Operand) -> Operand:
        log_odds, odds = f.log_odds(p), f.odds(p)
        if log_odds is not None:
            powers = (n + k) * f.log_expit(log_odds) - weighted(k, log_odds)
        elif odds is not None:  # as in n / (n + mean), where 1 - p would cancel for a large n
            against = f.divide(odds[1], odds[0])
            powers = weighted(k, log(against)) - (n + k) * f.log1p(against)
        else:
            powers = n * log(positive(p)) + weighted(k, log1m(p))
        return powers + f.by_value(lambda k, n: log_poch(n, k) - gammaln(k + 1), k, n)

    def tail(self, tail: Tail, k: Operand, n: Operand, p: Operand) -> Operand:
        return tail.compiled("Beta", n, k + 1, p)

    def moments(self, n: Operand, p: Operand) -> Pair:
        return n * (1 - p) / p, n * (1 - p) / f.square(p)


class Geometric(Trials, name="geom"):
    shapes, ends = {"p": positive_probability}, (1.0, math.inf)

    def logpmf(self, k: Operand, p: Operand) -> Operand:
        return weighted(k - 1, log1m(p)) + log(p)

    def tail(self, tail: Tail, k: Operand, p: Operand) -> Operand:
        return tail.from_logsf(k * log1m(p))

    def moments(self, p: Operand) -> Pair:
        return 1 / p, (1 - p) / f.square(p)


class BetaBinomial(Discrete, name="betabinom"):
    shapes: ClassVar = {"n": whole, "a": positive, "b": positive}

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return 0.0, shapes[0]

    def logpmf(self, k: Operand, n: Operand, a: Operand, b: Operand) -> Operand:
        rising = [
            f.by_value(lambda count, start: log_poch(start, count), count, start)
            for count, start in ((k, a), (n - k, b), (n, a + b))
        ]
        return rising[0] + rising[1] - rising[2] + _log_choose(n, k)

    def tail(self, tail: Tail, k: Operand, n: Operand, a: Operand, b: Operand) -> Operand:
        """Sums of the probabilities, which lie along a new first axis."""
        if not f.is_constant(n):
            raise Unsupported("the number of trials of scipy.stats.betabinom depends on a parameter. Only a and b may.")
        ndim = max(getattr(argument, "ndim", 0) for argument in (k, n, a, b))
        counts = np.arange(np.nanmax(np.append(n, 0)) + 1).reshape(-1, *[1] * ndim)
        masses = f.where(counts > n, 0.0, f.exp(self.logpmf(np.minimum(counts, n), n, a, b)))
        cdf, sf = (f.operand(np.sum(masses * chosen, axis=0)) for chosen in (counts <= k, counts > k))
        return tail.from_both(cdf, sf)

    def moments(self, n: Operand, a: Operand, b: Operand) -> Pair:
        return n * a / (a + b), n * a * b * (a + b + n) / (f.square(a + b) * (a + b + 1))


class Skellam(Discrete, name="skellam"):
    shapes, ends = {"mu1": positive, "mu2": positive}, (-math.inf, math.inf)

    def logpmf(self, k: Operand, mu1: Operand, mu2: Operand) -> Operand:
        scaled_bessel = f.special("Ive", f.absolute(k), 2 * f.sqrt(mu1 * mu2))
        return log(scaled_bessel) + 0.5 * k * (log(mu1) - log(mu2)) - f.square(f.sqrt(mu1) - f.sqrt(mu2))


class LogSeries(Discrete, name="logser"):
    shapes, ends = {"p": lambda p: valid_if((p > 0) & (p < 1), p)}, (1.0, math.inf)

    def logpmf(self, k: Operand, p: Operand) -> Operand:
        return k * f.log(p) - f.log(k) - f.log(-f.log1m(p))


class Zipf(Discrete, name="zipf"):
    shapes, ends = {"a": lambda a: valid_if(a > 1, a)}, (1.0, math.inf)

    def logpmf(self, k: Operand, a: Operand) -> Operand:
        return -a * f.log(k) - f.log(hurwitz_zeta(a, 1.0))
