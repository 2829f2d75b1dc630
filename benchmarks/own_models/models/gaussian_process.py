"""The amplitude, length scale and noise of a Gaussian process at 50 points, with the process integrated out."""

import numpy as np
from scipy import stats
from scipy.linalg import cho_factor, cho_solve

rng = np.random.default_rng(11)
x = np.sort(rng.uniform(0, 10, 50))
y = np.sin(1.3 * x) + 0.5 * np.cos(0.4 * x) + rng.normal(0, 0.3, 50)


def kernel(x1, x2, amplitude, length):
    return amplitude**2 * np.exp(-0.5 * np.subtract.outer(x1, x2) ** 2 / length**2)


def logp(theta, x, y):
    amplitude, length, noise = theta
    K = kernel(x, x, amplitude, length) + noise**2 * np.eye(len(x))
    L, lower = cho_factor(K, lower=True)
    marginal = -0.5 * y @ cho_solve((L, lower), y) - np.sum(np.log(np.diag(L)))
    prior = stats.halfnorm.logpdf(amplitude, scale=2) + stats.invgamma.logpdf(length, 5, scale=5)
    return marginal + prior + stats.halfnorm.logpdf(noise)


x0 = [1, 1, 0.5]
args = (x, y)
bounds = [(0, None)] * 3
