import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import fastlap as fl
from fastlap.bases.axes import Axis
from fastlap.densities.results.moments import column_moments
from support.data import ERUPTIONS
from support.densities import modes

N, LAW = 20_000, stats.gamma(4, loc=1e3, scale=2)


@pytest.fixture(scope="module")
def fit():
    return fl.density(LAW.rvs(N, random_state=np.random.default_rng(0)), rng=0)


def assert_estimates(estimate, truth, standard_error):
    """Near the truth, with an interval that sampling theory agrees with. Smoothing may narrow it a little."""
    assert np.all(np.abs(estimate.value - truth) < 4 * standard_error)
    assert np.all((estimate.low < estimate.value) & (estimate.value < estimate.high))
    assert_allclose((estimate.high - estimate.low) / 3.92, standard_error, rtol=0.25)


def test_quantiles(fit):
    q = np.array([[0.1, 0.5], [0.75, 0.95]])
    assert_allclose(fit.quantile(q).value, fit.ppf(q), rtol=1e-12)
    assert_estimates(fit.quantile(q), LAW.ppf(q), np.sqrt(q * (1 - q) / N) / LAW.pdf(LAW.ppf(q)))


def test_probabilities(fit):
    x = np.array([1005, 1012, 1020])
    assert_allclose(fit.probability(x).value, 1 - fit.cdf(x), atol=1e-9)
    assert_estimates(fit.probability(x), LAW.sf(x), np.sqrt(LAW.sf(x) * LAW.cdf(x) / N))
    assert fit.probability(1005, 1012).value == pytest.approx(fit.cdf(1012) - fit.cdf(1005))
    assert fit.probability() == (1, 1, 1)
    assert fit.probability([]).low.shape == (0,)


def test_moments_and_entropy(fit):
    found, (_, variance, skewness, kurtosis) = fit.moments(), LAW.stats("mvsk")
    assert_estimates(found["mean"], LAW.mean(), np.sqrt(variance / N))
    assert_estimates(found["sd"], LAW.std(), np.sqrt(variance * (kurtosis + 2) / (4 * N)))
    for name, truth in (("skewness", skewness), ("kurtosis", kurtosis)):
        assert abs(found[name].value - truth) < found[name].high - found[name].low
    spread = LAW.expect(lambda x: LAW.logpdf(x) ** 2, ub=1200) - LAW.entropy() ** 2
    assert_estimates(fit.entropy(), LAW.entropy(), np.sqrt(spread / N))
    exact = -integrate.quad(lambda x: fit.pdf(x) * fit.logpdf(x), 990, 1100, points=[1000, 1010], limit=200)[0]
    assert fit.entropy().value == pytest.approx(exact, abs=1e-6)


def test_moments_that_heavy_tails_lack_are_nan(rng):
    assert np.isnan(fl.density(rng.standard_cauchy(5000), rng=0).moments()["sd"]).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_mean_that_one_tail_may_lack_has_an_open_interval(sign):
    x = stats.pareto(1.1).ppf((np.arange(200) + 0.5) / 200)
    value, *ends = sign * np.array(fl.density(sign * x, rng=0).moments()["mean"])
    assert abs(value - x.mean()) < stats.sem(x)
    assert 1 < min(ends) < x.mean()
    assert max(ends) == np.inf


def test_functions_of_the_caller(fit):
    assert_allclose(fit.expectation(lambda x: x), fit.moments()["mean"], rtol=1e-9)
    assert fit.expectation(lambda x: np.column_stack([np.sin(x), np.cos(x)])).low.shape == (2,)
    assert_allclose(fit.estimate(lambda f: f.pdf(1008))[1:], fit.band(1008), rtol=0.005)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_modes(scale):
    fit = fl.density(scale * ERUPTIONS, rng=0)
    found = fit.modes()
    assert found.count.value == 2
    assert found.probabilities[2] > 0.9
    assert sum(found.probabilities.values()) == pytest.approx(1)
    assert_allclose(found.places.value, modes(fit, scale, 6 * scale), atol=0.003 * scale)
    assert np.all((found.places.low < found.places.value) & (found.places.value < found.places.high))
    assert found.support.min() > 0.99
    assert fit.modes(prominence=0.4).count == (1, 1, 1)


def test_a_mode_on_a_bound(rng):
    assert_array_equal(fl.density(rng.exponential(size=2000), bounds=(0, None), rng=0).modes().places.value, [0])


def test_questions_go_round_a_period(rng):
    fit = fl.density(rng.normal(0.2, 20, 5000) % 360, period=360, rng=0)
    mean = fit.moments()["mean"]
    assert_estimates(mean, 0.2 + 360 * (mean.value > 180), 20 / np.sqrt(5000))
    assert fit.probability(340, 20).value == pytest.approx(1 - fit.cdf(340) + fit.cdf(20))
    assert fit.probability(high=20).value == pytest.approx(fit.cdf(20))
    assert fit.probability(340).value == pytest.approx(1 - fit.cdf(340))
    places = fit.modes().places
    assert len(places.value) == 1
    assert places.high - places.low < 15


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda fit: fit.quantile(90), ValueError, "q has 1 value.*between 0 and 1"),
        (lambda fit: fit.probability(2, 1), ValueError, "low has 1 value.*above high"),
        (lambda fit: fit.probability(np.nan), ValueError, "low has 1 value.*NaN"),
        (lambda fit: fit.entropy(95), ValueError, "level must be between 0 and 1"),
        (lambda fit: fit.expectation(3), TypeError, "function must be a callable"),
        (lambda fit: fit.expectation(np.sum), ValueError, "an entry for each"),
        (lambda fit: fit.marginal(0), TypeError, "one column already"),
    ],
)
def test_bad_questions(fit, ask, error, message):
    with pytest.raises(error, match=message):
        ask(fit)


def test_a_draw_that_is_all_at_one_node_has_no_spread_and_gives_no_warning():
    x = np.array([0.1, 0.7])
    weights = np.array([[0.5, 0.5], [0, 1 + 2e-16]])  # the second row sums to one only to rounding
    found = column_moments(lambda values: weights @ values, x, Axis(0, 1), 0.0, 1.0)
    assert_allclose(found["sd"], [0.3, 0], atol=1e-15)
    assert_allclose(found["skewness"], [0, np.nan], atol=1e-12)
