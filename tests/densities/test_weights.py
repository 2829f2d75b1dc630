"""Sampling weights, against the Hajek estimates and their sandwich standard errors."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from support.data import DATA
from support.densities import AGES, heaped, modes

BIRTH_WEIGHTS = np.genfromtxt(DATA / "birthwt.csv", delimiter=",", names=True)["bwt"]


def survey(x, weights, **options):
    return fl.density(x, weights=weights, weight_kind="sampling", rng=0, **options)


def stratified(population, rng):
    """The top fifth is taken ten times as often, so Kish's effective size is wrong at both ends."""
    first = population if population.ndim == 1 else population[:, 0]
    chances = np.where(first > np.quantile(first, 0.8), 1, 0.1)
    kept = rng.random(len(first)) < chances
    return population[kept], 1 / chances[kept]


def assert_hajek(estimate, values, weights):
    """The smoothed value differs from the Hajek estimate by about one standard error at most, in root mean square."""
    mean = np.average(values, weights=weights)
    error = np.linalg.norm(weights * (values - mean)) / weights.sum()
    assert abs(estimate.value - mean) < 3 * error
    assert (estimate.high - estimate.low) / 3.92 == pytest.approx(error, rel=0.2)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.lognormal(0, 0.6, 20_000),
        lambda rng: rng.gamma(3, 2, 20_000) * (rng.random(20_000) < 0.6),
        lambda rng: rng.negative_binomial(2, 0.3, 20_000),
        lambda rng: rng.normal(100, 15, 20_000).round(),
        lambda rng: rng.lognormal(0, 0.6, 200_000),
    ],
    ids=["exact", "zero-inflated", "counts", "rounded", "long"],
)
def test_intervals_have_the_sandwich_width(make, rng):
    x, weights = stratified(make(rng), rng)
    fit, high = survey(x, weights), np.quantile(x, 0.8, method="lower") + 0.5
    assert_hajek(fit.moments()["mean"], x, weights)
    assert_hajek(fit.probability(low=high), x > high, weights)
    assert fit.n == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert f"{len(x)} rows with sampling weights" in str(fit)


def test_two_columns(rng):
    x, weights = stratified(rng.normal(size=(8000, 2)) @ [[1, 0.5], [0, 1]], rng)
    fit = survey(x, weights)
    assert_hajek(fit.marginal(0).probability(low=1.3), x[:, 0] > 1.3, weights)
    assert_hajek(fit.marginal(1).moments()["mean"], x[:, 1], weights)


def test_a_log_density_has_the_sandwich_covariance(rng):
    x, weights = stratified(rng.beta(2, 3, 40_000), rng)
    options = {"basis": fl.bases.Legendre(2, (0, 1)), "weights": weights, "weight_kind": "sampling"}
    post, terms = fl.fit(fl.LogDensity(x, prior=fl.priors.Flat(), **options), rng=0), options["basis"](x)
    counted = fl.laplace(fl.LogDensity(x, basis=options["basis"], prior=fl.priors.Flat(), weights=weights))
    scores = weights[:, None] * (terms - np.average(terms, axis=0, weights=weights))
    assert_allclose(post.mode, counted.mode, rtol=1e-6)
    assert_allclose(post.sd, np.sqrt(np.diagonal(counted.cov @ scores.T @ scores @ counted.cov)), rtol=0.1)
    assert post.log_evidence is None
    with pytest.raises(ValueError, match="needs a normal or flat prior"):
        fl.LogDensity(x, prior=fl.priors.StudentT(3, 1), **options)


@pytest.mark.parametrize("zeros", [0, 40])
def test_the_scale_does_not_matter_and_leaves_no_comb(zeros, rng):
    x, grid = np.append(BIRTH_WEIGHTS, np.zeros(zeros)), np.linspace(1500, 4500, 7)
    weights = rng.uniform(500, 3000, len(x))
    fit = survey(x, weights, method="laplace")
    assert len(modes(fit, 1000, 5000)) == 1
    for other in (1e-200 * weights, weights / weights.sum(), 1e200 * weights):
        assert_allclose(survey(x, other, method="laplace").band(grid), fit.band(grid), rtol=1e-4)
    assert_allclose(survey(da.from_array(x, 50), weights, method="laplace").band(grid), fit.band(grid), rtol=1e-4)
    for unlabelled in (weights, weights / weights.sum()):
        with pytest.raises(ValueError, match="weight_kind"):
            fl.density(x, weights=unlabelled)
        with pytest.raises(ValueError, match="weight_kind"):
            fl.LogDensity(x, weights=unlabelled, basis=fl.bases.Cosine(4, (0, 6000)), prior=fl.priors.Flat())


def test_equal_weights_change_nothing(rng):
    x, grid = rng.gamma(3, size=500), np.linspace(1, 6, 6)
    plain, weighted = fl.density(x, method="laplace"), survey(x, np.full(500, 37.3), method="laplace")
    assert_allclose(weighted.pdf(grid), plain.pdf(grid), rtol=1e-5)
    assert_allclose(weighted.sd, plain.sd, rtol=0.01)


def test_heaps_keep_their_weights(rng):
    x = heaped(AGES.rvs(5000, random_state=rng), [1, 5, 10], [0.5, 0.3, 0.2], rng)
    fit, grid = survey(x, rng.lognormal(5, 0.7, 5000)), AGES.ppf(np.linspace(0.01, 0.99, 50))
    assert "heaped" in str(fit)
    assert len(modes(fit, grid[0], grid[-1])) == 1
    assert np.abs(fit.cdf(grid) - AGES.cdf(grid)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(fit.n)


def test_a_fractional_count_ends_in_a_lighter_copy(rng):
    x, weights = rng.normal(size=40), np.append([2.5, 0, 0.25], np.ones(37))
    fit = fl.density(x, weights=weights, rng=0)
    each, table = (fit.to_arviz(x, given).log_likelihood["x"].values[0, 0] for given in (np.ones(40), weights))
    assert_allclose(table[:5], each[[0, 0, 0, 2, 3]] * [1, 1, 0.5, 0.25, 1])
