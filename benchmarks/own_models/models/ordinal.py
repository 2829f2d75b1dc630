"""A proportional-odds regression of five ratings. The cutpoints are the first one and the gaps between them."""

import numpy as np
from scipy import special, stats

rng = np.random.default_rng(7)
X = rng.normal(size=(500, 4))
rating = np.digitize(X @ [1.0, -0.6, 0.3, 0.0] + rng.logistic(size=500), [-2.0, -0.5, 0.7, 2.4])


def logp(theta, X, rating):
    beta, cutpoints = theta[:4], np.cumsum(theta[4:])
    n = len(rating)
    below = special.expit(cutpoints[None, :] - (X @ beta)[:, None])
    probs = np.diff(np.hstack([np.zeros((n, 1)), below, np.ones((n, 1))]), axis=1)
    loglik = np.log(probs[np.arange(n), rating]).sum()
    return loglik + stats.norm.logpdf(beta, 0, 2.5).sum() + stats.norm.logpdf(cutpoints, 0, 5).sum()


x0 = [0, 0, 0, 0, -1.5, 1, 1, 1]
args = (X, rating)
bounds = [None] * 5 + [(0, None)] * 3
