"""The default prior of a wide regression, whose sums are in single precision where that holds their digits."""

import numpy as np
import pytest
from scipy.linalg import eigvalsh
from scipy.special import expit

import fastlap as fl
from fastlap.regression.data import single_precision
from fastlap.regression.data.rows import PseudoObservations

N, P = 2500, 70


def wide_data(design):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P))
    y = rng.random(N) < expit(X[:, 0] - X[:, 1])
    if design == "twins":
        X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    elif design == "outlier":
        X[0, 0] = 1e7
    elif design == "rare":
        X[:, 2] = (np.arange(N) < 20) & y
    elif design == "mixed units":
        X *= np.geomspace(1e-7, 1e7, P)
    elif design != "plain":
        X[:, 3] *= design
    return X, y


def test_rough_sums_match_their_definitions():
    X, y = wide_data("plain")
    model = fl.GLM(X, y, family="binomial")
    rows, point, ones = model.parts.data.rows, model.start(), np.column_stack([np.ones(N), X])
    eta = ones @ point
    weights = expit(eta) * expit(-eta)
    information = ones.T * weights @ ones
    cov = np.linalg.inv(information)
    shares = weights * np.sum(ones @ cov * ones, axis=1) / np.maximum(np.abs(eta) / 2, 1) ** 2
    rough = rows.information(model.family, np.empty(0), point, 2, rough=True).matrix
    pseudo = rows.pseudo_precision(model.family, np.empty(0), point, cov, PseudoObservations(0, 1, 2), 2)
    for found, exact in [(rough, information), (pseudo, ones.T * shares @ ones)]:
        assert 1e-10 < np.abs(eigvalsh(found, exact) - 1).max() < 1e-5
    np.testing.assert_allclose(rows.information(model.family, np.empty(0), point, 2).matrix, information, atol=1e-10)


@pytest.mark.parametrize("design", ["plain", "twins", "outlier", "rare", "mixed units", 1e-21, 1e21, 1e-60, 1e60])
def test_the_fit_is_that_of_double_precision(design, monkeypatch):
    X, y = wide_data(design)
    one, two = (fl.glm(X, y, family="binomial", method="laplace", threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.cov, two.cov)
    monkeypatch.setattr(single_precision, "FEWEST_COLUMNS", np.inf)
    exact = fl.glm(X, y, family="binomial", method="laplace")
    assert np.abs((one.mean - exact.mean) / exact.sd).max() < 1e-5
    np.testing.assert_allclose(one.sd, exact.sd, rtol=1e-5)
