"""900 measurements in 80 counties of unequal sizes, with a centred intercept for each: 84 parameters."""

import numpy as np
from scipy import stats

rng = np.random.default_rng(16)
county = rng.choice(80, 900, p=rng.dirichlet(np.full(80, 0.8)))
upstairs = 1.0 * (rng.random(900) < 0.2)
y = rng.normal(1.5, 0.3, 80)[county] - 0.7 * upstairs + rng.normal(0, 0.75, 900)


def logp(theta, county, upstairs, y):
    mu, beta, tau, sigma = theta[:4]
    intercepts = theta[4:]
    prior = stats.norm.logpdf(theta[:4], 0, [10, 10, 1, 1]).sum() + stats.norm.logpdf(intercepts, mu, tau).sum()
    return prior + stats.norm.logpdf(y, intercepts[county] + beta * upstairs, sigma).sum()


x0 = np.r_[0, 0, 1, 1, np.zeros(80)]
args = (county, upstairs, y)
bounds = [None] * 2 + [(0, None)] * 2 + [None] * 80
