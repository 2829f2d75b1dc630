"""A record loses no digits that Python keeps, and is not blamed for those that SciPy loses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastlap as fl
from support.recording import recorded

ROWS = 20_000
X, Y = np.random.default_rng(0).exponential(size=(2, ROWS))
GROUPS = np.arange(ROWS) % 2

RESIDUALS = {
    "data less a shift": lambda v, y: y - v[0],
    "a shift less data": lambda v, y: v[0] - y,
    "term by term": lambda v, y: y - v[1] * X - v[0],
    "a shift for each group": lambda v, y: y - v[1] * X - v[[0, 2]][GROUPS],
}


@pytest.mark.parametrize("unit", [1, 2.0**-500])
@pytest.mark.parametrize("kind", RESIDUALS)
def test_a_sum_of_residuals_keeps_its_digits_far_from_the_origin(kind, unit):
    def logp(v, y):
        return np.sum(RESIDUALS[kind](v, y) / unit)

    point, y = unit * np.array([1e9 + 0.3, 0.7, 1e9 - 0.1]), unit * (1e9 + Y)
    assert_allclose(recorded(logp, point, (y,)).target()(point, 0)[0], logp(point, y), rtol=1e-13)


@pytest.mark.parametrize(
    "count",
    [
        lambda v: np.sum(np.round(v * X[:99], 1) == 0.3),
        lambda v: np.sum(np.floor(np.floor(49 + v * X[:99]) / 49)),
        lambda v: np.sum(np.mean(v * X[:490].reshape(10, 49) > 0, axis=1) == 1),
    ],
)
def test_quotients_of_whole_numbers_have_numpys_last_digit(count):
    point = np.array([0.5])
    assert recorded(count, point).target()(point, 0)[0] == count(point) > 0


def is_fitted_from_a_record(logp, start):
    return "Compiled from a record" in str(fl.fit(fl.Custom(logp, start), rng=0))


def with_an_outlier(v):
    """SciPy's log(1 - p) has one digit or none at the draws."""
    return stats.bernoulli.logpmf(0, special.expit(36 * v[0])) - 5000 * (v[0] - 1) ** 2


def test_scipys_rounding_does_not_cost_a_function_its_record():
    counts = np.random.default_rng(0).poisson(1e9, 1000)
    assert is_fitted_from_a_record(lambda v: stats.poisson.logpmf(counts, np.exp(v[0])).sum(), [np.log(1e9)])
    assert is_fitted_from_a_record(with_an_outlier, [0])


def test_scipys_rounding_excuses_no_larger_difference():
    calls = []

    def drifts(v):
        calls.append(None)
        return stats.bernoulli.logpmf(0, special.expit(v[0])) - v[0] ** 2 + 0.01 * (len(calls) > 8)

    assert not is_fitted_from_a_record(drifts, [0])
