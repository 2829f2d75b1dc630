"""Laws that SciPy lacks, built from those that it has."""

import numpy as np
from scipy import stats

TRUE_PARAMETERS = {
    "ordinal": [-1.0, 0.2, 1.0, 2.0],
    "student_t": [3.0, 0.7],
    "zero_inflated_poisson": [0.3],
    "zero_inflated_negative_binomial": [0.3, 4.0],
}
SEVERAL_PARAMETERS = list(TRUE_PARAMETERS)
ORDINAL_NOISES = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


class ZeroInflated:
    """What the tests use of a frozen law: a zero with this probability, and otherwise a draw of `plain`."""

    dist = stats.poisson  # which shows that it is discrete

    def __init__(self, plain, probability):
        self.plain, self.extra, self.kept = plain, probability, 1 - probability

    def logpmf(self, y):
        counted = np.log(self.kept) + self.plain.logpmf(y)
        return np.where(y == 0, np.logaddexp(np.log(self.extra), counted), counted)

    def cdf(self, y):
        return self.extra * (y >= 0) + self.kept * self.plain.cdf(y)

    def sf(self, y):
        return self.extra * (y < 0) + self.kept * self.plain.sf(y)

    def mean(self):
        return self.kept * self.plain.mean()

    def var(self):
        return self.kept * (self.plain.var() + self.extra * self.plain.mean() ** 2)

    def rvs(self, random_state):
        counts = self.plain.rvs(random_state=random_state)
        return counts * (random_state.random(counts.shape) < self.kept)


def ordinal_probabilities(eta, cuts, noise=stats.logistic):
    """Of each category, along a new last axis, in which the cuts also lie."""
    return np.diff(noise.cdf(cuts - eta[..., None]), prepend=0, append=1)


def responses(name, eta, rng):
    """From one of the families that have SEVERAL_PARAMETERS, with those in TRUE_PARAMETERS."""
    first, last = TRUE_PARAMETERS[name][0], TRUE_PARAMETERS[name][-1]
    if name == "ordinal":
        return np.digitize(eta + rng.logistic(size=len(eta)), TRUE_PARAMETERS[name])
    if name == "student_t":
        return eta + last * rng.standard_t(first, len(eta))
    frailties = 1 if name == "zero_inflated_poisson" else rng.gamma(last, 1 / last, len(eta))
    return rng.poisson(np.exp(eta) * frailties) * (rng.random(len(eta)) > first)
