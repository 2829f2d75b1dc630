"""Data from each family, with its E[y] and its log-likelihood written afresh, for all that comes after a fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import fastlap as fl


class Case(NamedTuple):
    """`law(eta, own)` is SciPy's, where `own` maps the names of the family's parameters to their values."""

    options: dict
    law: Callable
    truth: dict = {}  # noqa: RUF012
    level: float = 0.5
    slope: float = 0.5


class ZeroInflated(NamedTuple):
    plain: object
    probability: object

    def mean(self):
        return (1 - self.probability) * self.plain.mean()

    def logpmf(self, y):
        return np.log((1 - self.probability) * self.plain.pmf(y) + self.probability * (y == 0))

    def rvs(self, random_state):
        y = self.plain.rvs(random_state=random_state)
        return y * (random_state.random(y.shape) > self.probability)


class Ordered(NamedTuple):
    eta: object
    own: dict

    def mean(self):
        at_most = np.stack([special.expit(self.own[f"cut[{k}]"] - self.eta) for k in range(3)], axis=-1)
        return np.diff(at_most, prepend=0, append=1)

    def logpmf(self, y):
        return np.log(np.sum(self.mean() * (np.asarray(y)[..., None] == np.arange(4)), axis=-1))

    def rvs(self, random_state):
        return np.sum(random_state.random((len(self.eta), 1)) > self.mean().cumsum(axis=1), axis=1)


def _negative_binomial(eta, own):
    return stats.nbinom(own["shape"], own["shape"] / (own["shape"] + np.exp(eta)))


def _beta(eta, own):
    return stats.beta(own["precision"] * special.expit(eta), own["precision"] * special.expit(-eta))


CASES = {
    "gaussian": Case({"family": "gaussian"}, lambda eta, own: stats.norm(eta, own["sigma"]), {"sigma": 2}),
    "binomial": Case({"family": "binomial"}, lambda eta, _: stats.binom(1, special.expit(eta))),
    "probit": Case({"family": "probit"}, lambda eta, _: stats.binom(1, special.ndtr(eta))),
    "robit": Case({"family": fl.families.Robit(4)}, lambda eta, _: stats.binom(1, special.stdtr(4, eta))),
    "cloglog": Case(
        {"family": "binomial", "link": "cloglog"}, lambda eta, _: stats.binom(1, -np.expm1(-np.exp(eta))), level=-0.5
    ),
    "poisson": Case({"family": "poisson"}, lambda eta, _: stats.poisson(np.exp(eta))),
    "poisson, identity": Case({"family": "poisson", "link": "identity"}, lambda eta, _: stats.poisson(eta), level=8),
    "negative binomial": Case({"family": "negative_binomial"}, _negative_binomial, {"shape": 3}, level=1.5),
    "gamma": Case(
        {"family": "gamma"}, lambda eta, own: stats.gamma(own["shape"], scale=np.exp(eta) / own["shape"]), {"shape": 3}
    ),
    "gamma, inverse": Case(
        {"family": "gamma", "link": "inverse"},
        lambda eta, own: stats.gamma(own["shape"], scale=1 / eta / own["shape"]),
        {"shape": 5},
        level=5,
    ),
    "beta": Case({"family": "beta"}, _beta, {"precision": 10}),
    "weibull": Case(
        {"family": "weibull"}, lambda eta, own: stats.weibull_min(1 / own["sigma"], scale=np.exp(eta)), {"sigma": 1.5}
    ),
    "lognormal": Case(
        {"family": "lognormal"}, lambda eta, own: stats.lognorm(own["sigma"], scale=np.exp(eta)), {"sigma": 1.2}
    ),
    "student t": Case(
        {"family": "student_t"}, lambda eta, own: stats.t(own["df"], eta, own["sigma"]), {"df": 5, "sigma": 2}
    ),
    "ordinal": Case({"family": "ordinal"}, Ordered, {"cut[0]": -1, "cut[1]": 0.3, "cut[2]": 1.5}, level=0),
    "zero-inflated poisson": Case(
        {"family": "zero_inflated_poisson"},
        lambda eta, own: ZeroInflated(stats.poisson(np.exp(eta)), own["zero_probability"]),
        {"zero_probability": 0.3},
        level=1.2,
    ),
    "zero-inflated negative binomial": Case(
        {"family": "zero_inflated_negative_binomial"},
        lambda eta, own: ZeroInflated(_negative_binomial(eta, own), own["zero_probability"]),
        {"zero_probability": 0.3, "shape": 4},
        level=2,
    ),
}


def simulate(case, rng, n, p=2):
    X = rng.normal(size=(n, p))
    return X, case.law(case.level + case.slope * X.sum(axis=1) / np.sqrt(p), case.truth).rvs(random_state=rng)


def linear_predictors(fit, draws, X):
    """Of shape (draws, rows), for a fit to an array."""
    by_name = dict(zip(fit.names, draws.T[:, :, None], strict=True))
    return by_name.get("Intercept", 0) + sum(by_name[f"x[{j}]"] * X[:, j] for j in range(X.shape[1]))


def law_by_draw(case, fit, draws, X):
    return case.law(linear_predictors(fit, draws, X), dict(zip(fit.names, draws.T[:, :, None], strict=True)))


def log_density(law, y):
    is_continuous = isinstance(getattr(law, "dist", None), stats.rv_continuous)
    return law.logpdf(y) if is_continuous else law.logpmf(y)
