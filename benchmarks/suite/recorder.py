"""Users' functions with no gradient: the time to record one, to replay it, and to fit it, as n and p grow."""

import os

import numpy as np
import scipy  # which loads scipy.stats on first use, and so spares the other benchmarks that time

import fastlap as fl

from .problems import Job, logistic_data

# A quick run, which only shows that the benchmarks work, takes the smallest size alone.
SIZES = slice(1 if os.environ.get("FASTLAP_QUICK") else None)


def logistic(v, X, y):
    return scipy.stats.bernoulli.logpmf(y, scipy.special.expit(X @ v)).sum() + scipy.stats.norm.logpdf(v).sum()


def moving_average(v, y):
    """A moving average of order len(v). Each error needs the ones before it, so the loop cannot become array steps."""
    errors = [0.0] * len(v)
    for observed in y:
        errors.append(observed - sum(v[lag] * errors[-1 - lag] for lag in range(len(v))))
    return -0.5 * np.sum(np.square(errors)) - 0.5 * v @ v


def recorded(logp, p, args):
    """The compiled target. A function that fell back to Python would be timed as if it were a slow record."""
    model = fl.Custom(logp, np.zeros(p), args=args)
    if not model.compiled:
        raise RuntimeError(f"{logp.__name__} was not recorded.")
    return model.target(threads=1)


class Vectorised:
    """A logistic regression, by scipy.stats."""

    params, param_names = [[3, 20, 100][SIZES], [10**2, 10**3, 10**4, 10**5][SIZES]], ["p", "n"]

    def problem(self, p, n):
        return logistic, logistic_data(n, p)

    def setup(self, p, n):
        self.logp, self.args = self.problem(p, n)
        self.target, self.point = recorded(self.logp, p, self.args), np.full(p, 0.01)

    def time_recording(self, p, _):
        """With the checks of `Custom`, and the comparison with Python around the start."""
        recorded(self.logp, p, self.args)

    def time_gradient(self, *_):
        self.target(self.point, 1)


class ScalarLoop(Vectorised):
    """A moving average, by a Python loop over single numbers."""

    params = [[1, 4][SIZES], [10**2, 10**3, 10**4][SIZES]]

    def problem(self, p, n):
        return moving_average, (np.random.default_rng(0).normal(size=n),)


class RecordedFit(Job):
    """From the logistic function to a checked posterior."""

    params, param_names = [[3, 20][SIZES], [10**2, 10**3, 10**4, 10**5][SIZES]], ["p", "n"]

    def setup(self, p, n):
        args = logistic_data(n, p)
        recorded(logistic, p, args)
        self.job = lambda: fl.fit(fl.Custom(logistic, np.zeros(p), args=args), rng=0, progress=False)


def centred(v, y):
    mu, tau, effects = v[0], v[1], v[2:]
    return scipy.stats.norm.logpdf(effects, mu, tau).sum() + scipy.stats.norm.logpdf(y, effects).sum() - tau


class CentredFit(Job):
    """From a centred hierarchy, whose data leave its sd near zero, to a checked posterior."""

    params, param_names = [[10, 100, 1000][SIZES]], ["groups"]

    def setup(self, groups):
        y, bounds = np.random.default_rng(0).normal(0, 1.1, groups), [None, (0, None), *[None] * groups]
        model = fl.Custom(centred, [0, 1, *np.zeros(groups)], args=(y,), bounds=bounds)
        self.job = lambda: fl.fit(model, rng=0, progress=False)
