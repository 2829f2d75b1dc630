"""Whole checked fits at large sizes."""

import os

import numpy as np
from scipy import sparse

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


def propagated(n, p, levels=0):
    """A fit that expectation propagation answers. The factor's levels have ten rows each, and some have no events."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = 2 * X @ rng.normal(size=p) / np.sqrt(p) - 2 > rng.logistic(size=n)
    X = sparse.hstack([X, sparse.eye_array(levels, format="csr")[np.arange(n) % levels, 1:]]) if levels else X

    def job():
        assert fl.glm(X, y, family="binomial", progress=False).method == "expectation_propagation"

    return job


class PropagationInN(Job):
    """Logistic, with a factor of a tenth as many levels as rows."""

    params, param_names = [1000, 3000, 10_000, 30_000][SIZES], ["n"]

    def setup(self, n):
        self.job = propagated(n, 3, levels=n // 10)


class PropagationInP(Job):
    """Logistic, 10,000 rows."""

    params, param_names = [200, 400, 800, 1600][SIZES], ["p"]

    def setup(self, p):
        self.job = propagated(10_000, p)


def grouped(n, levels, family):
    rng = np.random.default_rng(0)
    x, g = rng.standard_normal(n), rng.integers(levels, size=n)
    eta = 0.5 * x + rng.standard_normal(levels)[g]
    table = {"y": eta > rng.logistic(size=n) if family == "binomial" else eta + rng.standard_normal(n), "x": x, "g": g}
    return lambda: fl.glm("y ~ x + (1 | g)", table, family=family, rng=0, progress=False)


class MixedInRows(Job):
    """One grouping of 1000 levels."""

    params, param_names = [[10**4, 10**5, 10**6][SIZES], ["gaussian", "binomial"]], ["n", "family"]

    def setup(self, n, family):
        self.job = grouped(n, 1000, family)


class MixedInLevels(Job):
    """One grouping, with ten rows for each level."""

    params, param_names = [[100, 1000, 10_000, 100_000][SIZES], ["gaussian", "binomial"]], ["levels", "family"]

    def setup(self, levels, family):
        self.job = grouped(10 * levels, levels, family)


class AdditiveInRows(Job):
    """Logistic, with two smooths."""

    params, param_names = [2000, 20_000, 200_000][SIZES], ["n"]

    def setup(self, n):
        rng = np.random.default_rng(0)
        x, z = rng.random((2, n))
        table = {"y": np.sin(6 * x) + 4 * (z - 0.5) ** 2 > rng.logistic(size=n), "x": x, "z": z}
        self.job = lambda: fl.glm("y ~ s(x) + s(z)", table, family="binomial", rng=0, progress=False)
