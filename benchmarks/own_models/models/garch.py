"""GARCH(1, 1) volatility of 500 returns, by a Python loop that fills an array."""

import numpy as np
from scipy import stats

rng = np.random.default_rng(9)
returns, variance = np.empty(500), 1.0
for day in range(500):
    returns[day] = 0.05 + np.sqrt(variance) * rng.normal()
    variance = 0.15 + 0.25 * (returns[day] - 0.05) ** 2 + 0.6 * variance


def logp(params, r):
    mu, omega, alpha, share = params
    beta = share * (1 - alpha)  # so that alpha + beta < 1
    resid = r - mu
    sigma2 = np.zeros(len(r))
    sigma2[0] = np.var(r)
    for t in range(1, len(r)):
        sigma2[t] = omega + alpha * resid[t - 1] ** 2 + beta * sigma2[t - 1]
    prior = stats.norm.logpdf(mu) + stats.halfnorm.logpdf(omega) + stats.beta.logpdf(share, 3, 2)
    return prior + np.sum(stats.norm.logpdf(resid, scale=np.sqrt(sigma2)))


x0 = [0, 0.1, 0.1, 0.8]
args = (returns,)
bounds = [None, (0, None), (0, 1), (0, 1)]
