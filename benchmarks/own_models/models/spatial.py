"""Disease counts on a 10 x 10 grid, with a conditional autoregressive field of known sparse precision."""

import numpy as np
from scipy import sparse, stats

SIDE = 10
path = sparse.diags([1.0, 1.0], [-1, 1], shape=(SIDE, SIDE))
neighbours = sparse.kronsum(path, path).tocsr()
Q = (2.0 * (sparse.diags(np.ravel(neighbours.sum(axis=1))) - 0.95 * neighbours)).tocsr()

rng = np.random.default_rng(14)
expected = rng.uniform(3, 30, SIDE**2)
deprivation = rng.normal(size=SIDE**2)
true_field = np.linalg.solve(np.linalg.cholesky(Q.toarray()).T, rng.normal(size=SIDE**2))
cases = rng.poisson(expected * np.exp(-0.1 + 0.3 * deprivation + true_field))


def logp(theta, Q, expected, deprivation, cases):
    intercept, slope, field = theta[0], theta[1], theta[2:]
    risk = np.exp(intercept + slope * deprivation + field)
    prior = -0.5 * field @ (Q @ field) + stats.norm.logpdf(theta[:2]).sum()
    return prior + stats.poisson.logpmf(cases, expected * risk).sum()


x0 = np.zeros(2 + SIDE**2)
args = (Q, expected, deprivation, cases)
bounds = None
