"""GLMs and users' own models, as the number of coefficients p and of rows n grow."""

import numpy as np

import fastlap as fl
from fastlap._core.optimise.newton import maximise

from .problems import Job, logistic_data


class GLMMode(Job):
    """From raw arrays to the Laplace approximation."""

    params = [["gaussian", "binomial", "probit", "poisson", "negative_binomial", "robit"], [5, 50], [10**3, 10**5]]
    param_names = ["family", "p", "n"]

    def setup(self, family, p, n):
        X, y = logistic_data(n, p)
        y = 4 * y if family == "negative_binomial" else y
        family = fl.families.Robit(4) if family == "robit" else family
        self.build = lambda prior=None: fl.GLM(X, y, family=family, prior=prior)
        self.job = lambda: fl.laplace(self.build())

    def track_passes_over_x(self, *_):
        model = self.build(fl.priors.Normal(2.5))  # the default would find the mode while it is built
        return maximise(model.target(), model.start()).evaluations

    track_passes_over_x.unit = "passes"


class GLMFit(Job):
    params = [[5, 50], [10**2, 10**4, 10**5]]
    param_names = ["p", "n"]

    def setup(self, p, n):
        X, y = logistic_data(n, p)
        self.job = lambda: fl.glm(X, y, family="binomial", rng=0, progress=False)


class Accuracy(Job):
    params = [[5, 20], [10**3, 10**4]]
    param_names = ["p", "n"]

    def setup(self, p, n):
        lap = fl.laplace(fl.GLM(*logistic_data(n, p), family="binomial"))
        self.job = lambda: fl.accuracy(lap, rng=0)


class EmpiricalBayes(Job):
    params = [["df", "scale"], [3, 30], [10**2, 10**3]]
    param_names = ["unknown", "p", "n"]

    def setup(self, unknown, p, n):
        df, scale = (fl.Hyper(0.3, 30), 2) if unknown == "df" else (4, fl.Hyper(0.01, 10))
        model = fl.GLM(*logistic_data(n, p), family=fl.families.Robit(df), prior=fl.priors.Normal(scale))
        self.job = lambda: fl.empirical_bayes(model, draws=200, rng=0, progress=False)


def logistic_logp(v, X, y):
    eta = X @ v
    return y @ eta - np.sum(np.logaddexp(0, eta)) - v @ v / 2


def logistic_grad(v, X, y):
    return (y - 1 / (1 + np.exp(-X @ v))) @ X - v


class CustomSample(Job):
    """A jitted function, which Numba runs: with its own gradient, or with differences. recorder.py has plain ones."""

    params = [[True, False], [3, 12], [30, 300]]
    param_names = ["gradient given", "p", "n"]

    def setup(self, given, p, n):
        import numba  # here, as it would slow the start of every other benchmark

        logp, grad = numba.njit(logistic_logp), numba.njit(logistic_grad) if given else None
        model = fl.Custom(logp, np.zeros(p), grad=grad, args=logistic_data(n, p))
        fl.laplace(model)
        self.job = lambda: fl.sample(model, draws=500, rng=0, threads=1, progress=False)
