"""The cheap way to the mode of a large GLM leaves Newton's method one Hessian, and does not change where that ends."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastlap as fl
from fastlap.regression.approach import approach

MEANS = {"binomial": (expit, lambda mean: mean * (1 - mean)), "poisson": (np.exp, lambda mean: mean)}


def newton_terms(X, y, family, point):
    """The gradient and the precision under a standard normal prior, by NumPy."""
    mean_of, variance_of = MEANS[family]
    means = mean_of(X @ point)
    return (y - means) @ X - point, X.T * variance_of(means) @ X + np.eye(len(point))


def simulated(rng, n, p, family):
    X = rng.normal(size=(n, p))
    means = MEANS[family][0](X @ rng.normal(size=p) / np.sqrt(2 * p))
    return X, rng.poisson(means) if family == "poisson" else rng.binomial(1, means)


def model_of(X, y, family):
    return fl.GLM(X, y, family=family, prior=fl.priors.Normal(1), intercept=False)


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize("shape", [(150_000, 7), (120_001, 24)])
def test_few_columns_take_one_hessian_and_at_most_three_gradients(simd_path, shape, family, rng):
    X, y = simulated(rng, *shape, family)
    parts, orders = model_of(X, y, family).parts, []

    def target_on(every):
        target = parts.target(1, every)
        return target if every > 1 else lambda point, order: orders.append(order) or target(point, order)

    gradient, precision = newton_terms(X, y, family, approach(target_on, np.zeros(shape[1]), shape[0], proper=True))
    assert gradient @ np.linalg.solve(precision, gradient) < 1e-9
    assert orders in ([2, 1], [2, 1, 1], [2, 1, 1, 1])


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize("fault", ["rare column", "sorted", "far rows"])
def test_a_subsample_that_misleads(fault, family, rng):
    X, y = simulated(rng, 40_000, 6, family)
    if fault == "rare column":  # which is zero throughout the subsample
        X[:, 0] = 0
        X[300:500, 0], y[300:500] = 3, 400 if family == "poisson" else 1
    elif fault == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    else:
        X[300:310] *= 6
    laplace = fl.laplace(model_of(X, y, family))
    gradient, precision = newton_terms(X, y, family, laplace.mode)
    assert gradient @ np.linalg.solve(precision, gradient) < 1e-16
    assert_allclose(laplace.cov @ precision, np.eye(6), atol=1e-5)
