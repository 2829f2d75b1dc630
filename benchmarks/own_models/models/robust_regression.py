"""A small linear regression with outliers, and Student t errors of unknown degrees of freedom."""

import numpy as np
from scipy import stats

rng = np.random.default_rng(1)
X = rng.normal(size=(80, 3))
y = 1.0 + X @ [2.0, -1.0, 0.5] + rng.normal(0, 0.7, 80)
y[:6] += rng.normal(0, 6, 6)


def logp(theta, X, y):
    alpha, beta, sigma, nu = theta[0], theta[1:4], theta[4], theta[5]
    lp = stats.norm.logpdf(alpha, 0, 10) + stats.norm.logpdf(beta, 0, 5).sum()
    lp += stats.halfnorm.logpdf(sigma, scale=5) + stats.gamma.logpdf(nu, 2, scale=10)
    return lp + stats.t.logpdf(y, df=nu, loc=alpha + X @ beta, scale=sigma).sum()


x0 = [0, 0, 0, 0, 1, 5]
args = (X, y)
bounds = [None] * 4 + [(0, None)] * 2
