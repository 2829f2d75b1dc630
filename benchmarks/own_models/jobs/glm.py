"""The gradient of a logistic regression of 20,000 x 20 on one core, as a user spells it and as the built-in GLM."""

import numpy as np
from scipy import special, stats
from threadpoolctl import threadpool_limits

import fastlap as fl
from benchmarks.own_models import loops
from benchmarks.suite.problems import logistic_data
from benchmarks.timing import side_by_side

ROWS, COLUMNS = 20_000, 20
POINTS = 20


def by_logaddexp(beta, X, y):
    eta = X @ beta
    return np.sum(y * eta - np.logaddexp(0, eta)) - 0.5 * np.sum(beta**2)


def by_scipy_stats(beta, X, y):
    return stats.bernoulli.logpmf(y, special.expit(X @ beta)).sum() + stats.norm.logpdf(beta).sum()


def by_probabilities(beta, X, y):
    p = 1 / (1 + np.exp(-X @ beta))
    return np.sum(y * np.log(p) + (1 - y) * np.log(1 - p)) - 0.5 * beta @ beta


def measure(spelling, seed):
    X, y = logistic_data(ROWS, COLUMNS)
    glm = fl.GLM(X, y, family="binomial", prior=fl.priors.Normal(1), intercept=False)
    model = fl.Custom(globals()[f"by_{spelling}"], np.zeros(COLUMNS), args=(X, y))
    if not model.compiled:
        raise SystemExit("The function is not compiled.")
    points = fl.laplace(glm).sample(POINTS, rng=seed)
    recorded, built_in = model.target(threads=1), glm.target(threads=1)
    np.testing.assert_allclose(recorded(points[0], 1)[1], built_in(points[0], 1)[1], atol=1e-6)
    with threadpool_limits(1):
        ours, theirs = side_by_side(
            lambda: loops.of_target(recorded, points), lambda: loops.of_target(built_in, points)
        )
    return {"seconds": ours / POINTS, "peer_seconds": theirs / POINTS}
