"""Quicker ways through data and draws give what the plain ones do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from fastlap._core.density.curves import inverse_rows, log_densities_by_draw
from fastlap._core.simd import simd
from fastlap.densities.data import column

SAMPLES = {
    "rounded": lambda rng: {"x": np.round(rng.normal(170, 9, 300))},
    "across a seam": lambda rng: {"x": rng.integers(0, 24, 300), "period": 24, "resolution": 1},
    "censored": lambda rng: {"x": rng.normal(size=300), "censored": rng.choice([-1, 0, 0, 0, 1], 300)},
}


@pytest.mark.parametrize("name", SAMPLES)
def test_mirrored_draws_have_the_target_s_values(simd_path, name, rng):
    fit = fl.density(**SAMPLES[name](rng), method="laplace")
    model, centre = fit.model, fit.mode
    assert model.likelihood.cells
    offsets = np.ascontiguousarray((fit.laplace.sample(21, rng) - centre).T)
    offsets[:, -1] += 400  # too far out for the shared exponentials
    points = simd.mirrored(centre, offsets).T
    values, log_partitions = model.mirrored_target(2).evaluate(centre, offsets, points)
    assert_allclose(values, model.target().values(points), rtol=1e-10)
    assert_allclose(log_partitions, model.likelihood.partition.values(points), atol=1e-10)


@pytest.mark.parametrize("weight_kind", [None, "counts", "sampling"])
def test_a_long_rounded_sample_is_fitted_from_its_distinct_values(monkeypatch, weight_kind, rng):
    x = np.round(rng.gamma(12, 3.5, 20_000))
    options = {"weights": rng.integers(1, 4, len(x)) if weight_kind else None, "weight_kind": weight_kind}
    condensed = fl.density(x, method="laplace", **options)
    monkeypatch.setattr(column, "LEAST_CONDENSED_ROWS", np.inf)
    grid = np.linspace(15, 90, 20)
    assert_allclose(condensed.logpdf(grid), fl.density(x, method="laplace", **options).logpdf(grid), atol=1e-6)


@pytest.mark.parametrize("size", [100, 1000])
def test_aimed_draws_of_rounded_data_agree_with_chains(size, rng):
    fit = fl.density(np.round(rng.gamma(12, 3.5, size)), rng=rng)
    assert fit.model.likelihood.cells
    assert fit.method == "importance"
    chains = fl.sample(fit.model, draws=5000, rng=rng, progress=False)
    assert np.all(np.abs(fit.mean - chains.mean) < 0.1 * chains.sd + 4 * chains.mcse_mean)
    assert np.all(np.abs(fit.sd - chains.sd) < 0.1 * chains.sd + 4 * chains.mcse_sd)


@pytest.mark.parametrize("terms", [0, 4, 8, 9])
@pytest.mark.parametrize("draws", [3, 16, 21])
def test_log_densities_by_draw_are_a_matrix_product(simd_path, terms, draws, rng):
    table = rng.normal(size=(5, 12)) * rng.permuted(np.tile(np.arange(12) < terms, (5, 1)), axis=1)
    coefficients, log_partitions = rng.normal(size=(12, draws)), rng.normal(size=draws)
    found = log_densities_by_draw(table, coefficients, log_partitions)
    assert_allclose(found, table @ coefficients - log_partitions, atol=1e-13)


def test_inverse_rows_interpolate_as_numpy_does(rng):
    cdfs = np.sort(rng.random((6, 30)).round(1), axis=1)  # with flat stretches
    places, probabilities = np.sort(rng.random(30)), np.hstack([rng.uniform(-0.2, 1.2, (6, 50)), cdfs[:, ::7]])
    expected = [np.interp(row, cdf, places) for row, cdf in zip(probabilities, cdfs, strict=True)]
    assert_allclose(inverse_rows(cdfs, places, probabilities), expected)
