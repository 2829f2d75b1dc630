"""Intervals beyond the extreme observations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from benchmarks.calibration import tails
from fastlap.densities.results.tails import pareto
from fastlap.densities.results.tails.tail import Side, Tail


def ideal_sample(law, n):
    return law.ppf((np.arange(n) + 0.5) / n)


@pytest.fixture(scope="module")
def lognormal():
    return fl.density(ideal_sample(stats.lognorm(1), 2000), rng=0)


@pytest.mark.parametrize("shape", [-0.3, 0.05, 0.6])
def test_the_posterior_of_the_shape_is_that_of_a_direct_quadrature(shape, rng):
    y = ideal_sample(stats.genpareto(shape), 40)
    y /= y[-1]
    shapes, scales = np.linspace(-1.5, 2, 300)[:, None], np.geomspace(1e-3, 3, 300)
    variances = pareto.SHAPE_PRIOR_SD**2 * np.where(shapes > 0, 40 / (40 + pareto.COUNT_FOR_HEAVY_TAILS), 1)
    log_likelihoods = stats.genpareto.logpdf(y[:, None, None], shapes, scale=scales).sum(axis=0)
    weights = special.softmax(log_likelihoods - shapes**2 / (2 * variances))
    mean = np.sum(weights * shapes)
    sd = np.sqrt(np.sum(weights * (shapes - mean) ** 2))

    draws = pareto.Excesses(y[:-1], np.ones(39)).draws(4000, rng)
    assert draws.shapes.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.shapes.std() == pytest.approx(sd, rel=0.1)
    assert draws.scales.mean() == pytest.approx(np.sum(weights * (scales + shapes)), rel=0.05)


def test_integrals_over_a_tail_go_on_past_the_last_node():
    shapes, ones = np.array([[-0.4], [0.1], [0.4], [0.7], [1.2]]), np.ones((5, 1))
    x = np.linspace(0, 40, 4001)
    tail = Tail(Side(1, 2.0, np.inf), ones, ones, shapes, ones)
    found, _ = tail.integrals(x, np.column_stack([x, x**2]), 0)
    laws = [stats.genpareto(shape, loc=2) for shape in shapes[:, 0]]
    assert_allclose(found[:, 0], [*(law.mean() for law in laws[:4]), np.inf], rtol=0.01)
    assert_allclose(found[:, 1], [*(law.moment(2) for law in laws[:3]), np.inf, np.inf], rtol=0.02)


def test_far_intervals_cover_and_are_of_use():
    """To within three binomial errors. The 0.999 quantile's interval is a few times its distance from the median."""
    samples = 30
    found = tails.study("Pareto(3)", 200, samples)
    for question, (held, _) in found.items():
        assert held.mean() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / samples), question
    assert np.median(found["Far quantiles"][1][:, 1]) < 5


@pytest.mark.parametrize("q", [1e-5, 0.3, 0.999, 1 - 1e-5])
def test_quantiles_and_probabilities_agree(lognormal, q):
    value, low, high = lognormal.quantile(q)
    assert low < value < high
    found = np.array([lognormal.probability(high=low).high, lognormal.probability(high=high).low])
    assert_allclose(found, q, atol=0.02 * min(q, 1 - q))


def test_a_lognormal_has_an_sd(lognormal):
    value, low, high = lognormal.moments()["sd"]
    assert value == pytest.approx(stats.lognorm(1).std(), rel=0.1)
    assert 0.8 * value < low < stats.lognorm(1).std() < high


def test_a_bounded_function_has_a_finite_interval_under_any_tail():
    found = fl.density(ideal_sample(stats.cauchy(), 300), rng=0).expectation(np.tanh)
    assert -0.15 < found.low < 0 < found.high < 0.15


def test_a_light_tail_widens_the_mean_s_interval_only_a_little():
    """Student's interval knows that the tails are normal. Not knowing costs about 15%."""
    _, low, high = fl.density(ideal_sample(stats.norm(), 100), rng=0).moments()["mean"]
    assert 1 < (high - low) / (2 * stats.t(99).ppf(0.975) / 10) < 1.25


def test_a_far_mode_is_not_taken_for_a_heavy_tail():
    x = np.append(ideal_sample(stats.norm(), 4900), ideal_sample(stats.norm(8), 100))
    fit = fl.density(x, rng=0)
    assert fit.moments()["sd"].high < 1.1 * x.std()
    assert fit.quantile(0.9999).high < 15


def test_a_tail_stops_at_a_bound():
    fit = fl.density(ideal_sample(stats.pareto(1.5), 100), bounds=(None, 1e12), rng=0)
    assert fit.quantile(1 - 1e-12).high <= 1e12
    assert fit.probability(low=1e12) == (0, 0, 0)
    assert np.isfinite(fit.moments()["kurtosis"]).all()


def test_a_loaded_density_has_the_same_tails(lognormal, tmp_path):
    lognormal.save(tmp_path / "lognormal.fastlap")
    assert_array_equal(fl.load(tmp_path / "lognormal.fastlap").quantile(0.9999), lognormal.quantile(0.9999))


def test_the_draws_given_to_a_function_have_the_new_tails(lognormal):
    def in_the_tail(f):
        x = f.ppf(0.9999)
        slope = (f.cdf(x + 1e-3) - f.cdf(x - 1e-3)) / 2e-3
        return x, f.cdf(x), f.pdf(x) / slope, f.cdf(f.ppf(0.3))

    found = np.array(lognormal.estimate(in_the_tail))
    assert_allclose(found[:, 0], lognormal.quantile(0.9999), rtol=1e-3)
    assert_allclose(found[:, 1:], [[0.9999, 1, 0.3]] * 3, rtol=1e-4)


def test_an_abrupt_end_is_known_to_a_few_spacings():
    """The least of n exponential values lies an exponential distance over n from zero, so 3 / n in 95% of samples."""
    x = ideal_sample(stats.expon(), 2000)
    _, low, high = fl.density(x, rng=0).quantile(1e-5)
    assert 2 < (high - low) * len(x) < 10
