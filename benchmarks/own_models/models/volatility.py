"""500 returns whose log variance is a centred autoregression: 503 parameters."""

import numpy as np
from scipy import signal, stats

rng = np.random.default_rng(20)
returns = np.exp((signal.lfilter([0.25], [1, -0.95], rng.normal(size=600))[100:] - 1) / 2) * rng.normal(size=500)


def logp(theta, returns):
    mu, phi, sigma, h = theta[0], theta[1], theta[2], theta[3:]
    prior = stats.cauchy.logpdf(mu, 0, 10) + stats.halfcauchy.logpdf(sigma, scale=5)
    prior += stats.norm.logpdf(h[0], mu, sigma / np.sqrt(1 - phi**2))
    prior += stats.norm.logpdf(h[1:], mu + phi * (h[:-1] - mu), sigma).sum()
    return prior + stats.norm.logpdf(returns, 0, np.exp(h / 2)).sum()


x0 = np.r_[0, 0.5, 1, np.zeros(500)]
args = (returns,)
bounds = [None, (-1, 1), (0, None)] + [None] * 500
