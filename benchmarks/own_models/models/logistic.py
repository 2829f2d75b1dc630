"""A logistic regression of 4000 rows on 12 correlated columns."""

import numpy as np
from scipy import stats
from scipy.special import expit

rng = np.random.default_rng(3)
X = rng.normal(size=(4000, 12)) + 0.6 * rng.normal(size=(4000, 1))
y = rng.binomial(1, expit(-0.7 + X @ rng.normal(0, 0.4, 12)))


def logp(params, X, y):
    p = expit(params[0] + X.dot(params[1:]))
    return np.sum(stats.bernoulli.logpmf(y, p)) + np.sum(stats.norm.logpdf(params, 0, 2.5))


x0 = np.zeros(13)
args = (X, y)
bounds = None
