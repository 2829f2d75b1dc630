"""Whole checked fits at large sizes."""

import os

import numpy as np

import fastlap as fl

from .problems import Job

# A quick run, which only shows that the benchmarks work, leaves out the largest.
SIZES = slice(1 if os.environ.get("FASTLAP_QUICK") else None)


def logistic(n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = X @ rng.normal(size=p) / np.sqrt(p) > rng.logistic(size=n)
    return lambda: fl.glm(X, y, family="binomial", rng=0, progress=False)


class DensityInN(Job):
    """Density of normal points."""

    params, param_names = [10**5, 10**6, 10**7, 3 * 10**7, 10**8][SIZES], ["n"]

    def setup(self, n):
        x = np.random.default_rng(0).standard_normal(n)
        self.job = lambda: fl.density(x, rng=0, progress=False)


class GLMInN(Job):
    """Logistic, 20 columns."""

    params, param_names = [10**4, 10**5, 10**6, 10**7][SIZES], ["n"]

    def setup(self, n):
        self.job = logistic(n, 20)


class GLMInP(Job):
    """Logistic, 200,000 rows."""

    params, param_names = [25, 50, 100, 200, 400][SIZES], ["p"]

    def setup(self, p):
        self.job = logistic(200_000, p)
