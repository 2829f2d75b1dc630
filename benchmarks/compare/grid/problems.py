"""The families and shapes of the grid, and data simulated from each."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

import fastlap as fl
from benchmarks.suite.problems import correlated_predictors

# Rows, numeric columns, and the levels of a factor.
SHAPES = {
    "200x5": (200, 5, 0),
    "5000x20": (5000, 20, 0),
    "200000x20": (200_000, 20, 0),
    "5000x200": (5000, 200, 0),
    "20000x1000": (20_000, 1000, 0),
    "factor": (3000, 4, 300),
}
INTERFACES = ["arrays", "formula"]
SIGNAL_SD = 0.7  # of the linear predictor, from all the numeric columns together
LEVEL_SD = 0.4


def _overdispersed(rng, eta):
    return rng.poisson(rng.gamma(3, np.exp(1 + eta) / 3))


def _inflated(rng, counts):
    return counts * (rng.random(len(counts)) > 0.25)


def _logistic(rng, eta):
    return rng.logistic(size=len(eta)) < eta - 0.3


# The response at a linear predictor whose mean is zero.
RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(1 + eta),
    "binomial": _logistic,
    "probit": lambda rng, eta: rng.normal(size=len(eta)) < eta - 0.2,
    "poisson": lambda rng, eta: rng.poisson(np.exp(1 + eta)),
    "negative_binomial": _overdispersed,
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(1 + eta) / 3),
    "student_t": lambda rng, eta: 1 + eta + rng.standard_t(4, len(eta)),
    "beta": lambda rng, eta: rng.beta(15 * expit(eta), 15 * expit(-eta)).clip(1e-9, 1 - 1e-9),
    "ordinal": lambda rng, eta: np.digitize(eta + rng.logistic(size=len(eta)), [-1.5, -0.4, 0.5, 1.6]),
    "zero_inflated_poisson": lambda rng, eta: _inflated(rng, rng.poisson(np.exp(1 + eta))),
    "zero_inflated_negative_binomial": lambda rng, eta: _inflated(rng, _overdispersed(rng, eta)),
    "weibull": lambda rng, eta: np.exp(1 + eta) * rng.weibull(1.5, len(eta)),
    "lognormal": lambda rng, eta: rng.lognormal(1 + eta, 0.7),
    "binomial_t_prior": _logistic,
}
FAMILIES = list(RESPONSES)


class Problem(NamedTuple):
    """One regression, as a matrix without an intercept and as a frame. The matrix of a factor is sparse."""

    family: str
    X: Any
    y: np.ndarray
    formula: str
    frame: pd.DataFrame

    def fit(self, interface, method="auto"):
        options = {"family": self.family}
        if self.family == "binomial_t_prior":
            options = {"family": "binomial", "prior": fl.priors.StudentT(df=4, scale=2.5)}
        data = (self.X, self.y) if interface == "arrays" else (self.formula, self.frame)
        return fl.glm(*data, method=method, rng=0, progress=False, **options)


@functools.lru_cache(maxsize=1)
def _design(n, p, levels, seed):
    """The matrix, the frame and the linear predictor, which all families share."""
    rng = np.random.default_rng(seed)
    X = correlated_predictors(n, p, rng)
    eta = X @ rng.normal(size=p)
    eta *= SIGNAL_SD / eta.std()
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(p)])
    if levels:
        codes = rng.permutation(np.append(np.arange(levels), rng.integers(levels, size=n - levels)))
        eta += rng.normal(0, LEVEL_SD, levels)[codes]
        frame["group"] = pd.Categorical.from_codes(codes, [f"g{level:04}" for level in range(levels)])
        X = sparse.hstack([X, sparse.eye_array(levels, format="csr")[codes][:, 1:]], format="csr")
    return X, frame, eta


def simulate(family, n, p, levels=0, seed=0):
    X, frame, eta = _design(n, p, levels, seed)
    y = RESPONSES[family](np.random.default_rng([seed, 1]), eta).astype(float)
    return Problem(family, X, y, "y ~ " + " + ".join(frame.columns), frame.assign(y=y))
