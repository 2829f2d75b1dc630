"""The problems that the benchmarks share."""

import tracemalloc
from abc import ABC, abstractmethod

import numpy as np

import fastlap as fl

BASES = {
    "cosine": fl.bases.Cosine,
    "fourier": fl.bases.Fourier,
    "spline": fl.bases.BSpline,
    "legendre": fl.bases.Legendre,
}


def two_humps(n):
    """On (0, 1), and built in place, so that the data are all the memory that it takes."""
    rng, x = np.random.default_rng(0), np.empty(n)
    for block in np.array_split(x, 1 + n // 50_000):
        left = rng.random(len(block)) < 0.4
        block[:] = rng.beta(np.where(left, 3, 9), np.where(left, 12, 4))
    return x


def log_density(kind, p, n):
    prior = fl.priors.Roughness(2, (p / 16) ** 3) if kind == "spline" else fl.priors.Sobolev(2, 30)
    return fl.LogDensity(two_humps(n), basis=BASES[kind](p, (0, 1)), prior=prior)


def correlated_predictors(n, p, rng):
    """Neighbouring columns have correlation 0.5."""
    return rng.normal(size=(n, p)) @ np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(p), range(p)))).T


def logistic_data(n, p):
    rng = np.random.default_rng(0)
    X = correlated_predictors(n, p, rng)
    return X, 1.0 * (rng.logistic(size=n) < X @ rng.normal(size=p) / np.sqrt(p))


def student_logp(v, scales, df):
    """A multivariate t."""
    return -(df + len(v)) / 2 * np.log1p(np.sum((v / scales) ** 2) / df)


def student_grad(v, scales, df):
    return -(df + len(v)) / (df + np.sum((v / scales) ** 2)) * v / scales**2


def peak_bytes(job):
    """What the job itself allocates. asv's peakmem counts the interpreter and the inputs too, which hides it."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


class Job(ABC):
    """Time and peak memory of `self.job`, which a subclass's setup defines."""

    @abstractmethod
    def setup(self, *_): ...

    def time_job(self, *_):
        self.job()

    def track_peak_memory(self, *_):
        return peak_bytes(self.job)

    track_peak_memory.unit = "bytes"
