"""Quicker ways through rounded and censored data give what the plain ones do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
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
