"""Regressions in every family, up to hundreds of coefficients, for the rungs that draw no sample."""

import numpy as np
from scipy import special

import fastlap as fl
from benchmarks.promise.exact import by_long_run
from benchmarks.promise.problems import log_uniform


def _counts(rng, eta, shape=None):
    means = np.exp(eta + rng.uniform(-2, 2))
    return rng.poisson(means if shape is None else means * rng.gamma(shape, 1 / shape, len(eta)))


def _with_zeros(rng, counts):
    return counts * (rng.random(len(counts)) > log_uniform(rng, 0.02, 0.5))


def _proportions(rng, eta):
    means, precision = special.expit(eta + rng.uniform(-1, 1)), log_uniform(rng, 3, 100)
    return np.clip(rng.beta(means * precision, (1 - means) * precision), 1e-9, 1 - 1e-9)


def _categories(rng, eta):
    latent = eta + rng.logistic(size=len(eta))
    shares = rng.dirichlet(np.full(rng.integers(3, 7), 3))
    return np.digitize(latent, np.quantile(latent, shares.cumsum()[:-1]))


RESPONSES = {
    "binomial": lambda rng, eta: 1 * (rng.logistic(size=len(eta)) < eta - rng.choice([0, 1, 3])),
    "probit": lambda rng, eta: 1 * (rng.normal(size=len(eta)) < eta - rng.choice([0, 1])),
    "poisson": _counts,
    "negative_binomial": lambda rng, eta: _counts(rng, eta + 1, log_uniform(rng, 0.5, 50)),
    "gaussian": lambda rng, eta: eta + rng.normal(size=len(eta)),
    "gamma": lambda rng, eta: np.exp(eta) * rng.gamma(log_uniform(rng, 0.5, 10), size=len(eta)),
    "student_t": lambda rng, eta: eta + rng.standard_t(log_uniform(rng, 2, 40), len(eta)),
    "beta": _proportions,
    "ordinal": _categories,
    "zero_inflated_poisson": lambda rng, eta: _with_zeros(rng, _counts(rng, eta + 2)),
    "zero_inflated_negative_binomial": lambda rng, eta: _with_zeros(rng, _counts(rng, eta + 3, log_uniform(rng, 1, 8))),
    "weibull": lambda rng, eta: np.exp(eta) * rng.weibull(log_uniform(rng, 0.7, 4), len(eta)),
    "lognormal": lambda rng, eta: np.exp(eta + rng.normal(size=len(eta))),
}
CENSORED = ["gaussian", "weibull", "lognormal"]
JUDGED_ROWS = 20


def model_of(rng, X, eta, family, prior=None):
    y, options = RESPONSES[family](rng, eta), {}
    if family in CENSORED and rng.random() < 0.6:
        limits = rng.permutation(np.maximum(y, np.quantile(y, rng.uniform(0, 0.7))))
        y, options = np.minimum(y, limits), {"censored": y > limits}
    return fl.GLM(X, y, family=family, prior=prior, **options)


def correlated_columns(rng, n, p):
    lags = np.abs(np.subtract.outer(range(p), range(p)))
    X = rng.normal(size=(n, p)) @ np.linalg.cholesky(rng.choice([0, 0.5, 0.9]) ** lags).T
    eta = X @ rng.normal(size=p)
    return X, eta / eta.std() * log_uniform(rng, 0.2, 1.5)


def few_columns(rng, family):
    p = rng.choice([1, 2, 5, 10, 20])
    X, eta = correlated_columns(rng, int(log_uniform(rng, 20 + 5 * p, 3000)), p)
    return model_of(rng, X, eta, family), X


def hundreds_of_columns(rng, family):
    """From twenty rows for each column to fewer than one."""
    p = int(log_uniform(rng, 40, 300))
    n = int(min(p * log_uniform(rng, 0.7 if family in ("binomial", "probit", "poisson") else 3, 20), 3000))
    X, eta = correlated_columns(rng, n, p)
    prior = fl.priors.Normal(np.append(3, np.full(p, log_uniform(rng, 0.5, 3) / np.sqrt(p))))
    return model_of(rng, X, eta, family, prior if family != "ordinal" and rng.random() < 0.3 else None), X


def large_factor(rng, family):
    """Levels of unequal sizes, of which some may have no events, beside a few numbers and perhaps a second factor."""
    levels = int(log_uniform(rng, 10, 200))
    n = int(levels * log_uniform(rng, 5, 15))
    X, eta = correlated_columns(rng, n, 3)
    for count in [levels, rng.integers(3, 20)][: rng.integers(1, 3)]:
        codes = np.append(np.arange(count), rng.choice(count, n - count, p=rng.dirichlet(np.full(count, 10))))
        codes = rng.permutation(codes)
        X, eta = np.hstack([X, np.eye(count)[codes, 1:]]), eta + rng.normal(0, rng.uniform(0, 1), count)[codes]
    return model_of(rng, X, eta, family), X


def t_prior(rng, family):
    p = rng.choice([2, 5, 20, 60])
    X, eta = correlated_columns(rng, int(log_uniform(rng, 20 + 5 * p, 3000)), p)
    df, scale = rng.choice([1, 3, 7]), log_uniform(rng, 0.1, 2.5)
    scatter = np.eye(p + (family != "ordinal")) * scale**2
    prior = fl.priors.StudentT(df, scale) if rng.random() < 0.7 else fl.priors.StudentT(df, scatter=scatter)
    return model_of(rng, X, eta, family, prior), X


def in_any_family(make):
    """The kind that `make` builds, with predictions judged at some of its rows."""

    def kind(rng):
        model, X = make(rng, str(rng.choice(list(RESPONSES))))
        return model, by_long_run(model, rng.permutation(X)[:JUDGED_ROWS])

    kind.__name__ = make.__name__
    return kind


KINDS = {
    in_any_family(few_columns): 78,
    in_any_family(hundreds_of_columns): 13,
    in_any_family(large_factor): 13,
    in_any_family(t_prior): 13,
}
