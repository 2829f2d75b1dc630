"""The effects of coaching in eight schools (Rubin 1981), centred: 10 parameters."""

import numpy as np
from scipy import stats

y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def logp(theta, y, errors):
    mu, tau, effects = theta[0], theta[1], theta[2:]
    prior = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, scale=5)
    return prior + stats.norm.logpdf(effects, mu, tau).sum() + stats.norm.logpdf(y, effects, errors).sum()


x0 = np.r_[0, 1, np.zeros(8)]
args = (y, errors)
bounds = [None, (0, None)] + [None] * 8
