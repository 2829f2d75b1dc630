"""A line through points whose error bars are too small, written for emcee: a box prior by `-np.inf`, and no bounds."""

import numpy as np

rng = np.random.default_rng(2)
x = np.sort(rng.uniform(0, 10, 50))
yerr = rng.uniform(0.1, 0.6, 50)
y = (4.0 - 0.9 * x) * (1 + 0.5 * rng.normal(size=50)) + rng.normal(0, yerr)


def log_prior(theta):
    slope, intercept, log_excess = theta
    if -5 < slope < 1 and 0 < intercept < 10 and -10 < log_excess < 1:
        return 0.0
    return -np.inf


def log_likelihood(theta, x, y, yerr):
    slope, intercept, log_excess = theta
    line = slope * x + intercept
    variance = yerr**2 + line**2 * np.exp(2 * log_excess)
    return -0.5 * np.sum((y - line) ** 2 / variance + np.log(2 * np.pi * variance))


def logp(theta, x, y, yerr):
    lp = log_prior(theta)
    if not np.isfinite(lp):
        return -np.inf
    return lp + log_likelihood(theta, x, y, yerr)


x0 = [-1.0, 5.0, -1.0]
args = [x, y, yerr]
bounds = None
