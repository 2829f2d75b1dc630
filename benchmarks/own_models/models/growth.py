"""Six visits by each of 30 children, with centred and correlated intercepts and slopes: 66 parameters."""

import numpy as np
from scipy import stats

rng = np.random.default_rng(18)
child, age = np.repeat(np.arange(30), 6), np.tile(np.linspace(-1, 1, 6), 30)
true_lines = rng.multivariate_normal([3, 1], [[1, 0.2], [0.2, 0.25]], 30)
y = true_lines[child, 0] + true_lines[child, 1] * age + rng.normal(0, 0.7, 180)


def logp(theta, child, age, y):
    mu, tau, rho, sigma = theta[:2], theta[2:4], theta[4], theta[5]
    level, slope = theta[6:36], theta[36:]
    prior = stats.norm.logpdf(theta[:4], 0, [5, 5, 2, 2]).sum() + np.log1p(-(rho**2)) + stats.norm.logpdf(sigma, 0, 2)
    prior += stats.norm.logpdf(level, mu[0], tau[0]).sum()
    expected = mu[1] + rho * tau[1] / tau[0] * (level - mu[0])
    prior += stats.norm.logpdf(slope, expected, tau[1] * np.sqrt(1 - rho**2)).sum()
    return prior + stats.norm.logpdf(y, level[child] + slope[child] * age, sigma).sum()


x0 = np.r_[0, 0, 1, 1, 0, 1, np.zeros(60)]
args = (child, age, y)
bounds = [None] * 2 + [(0, None)] * 2 + [(-1, 1), (0, None)] + [None] * 60
