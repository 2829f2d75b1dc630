"""The points that stand in for a large sample, against the sample itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from fastlap._core.density.spreading import spread
from fastlap.bases.axes import JoinedAxis
from fastlap.densities.data import graded
from fastlap.densities.data.column import Column
from fastlap.densities.data.options import Options
from fastlap.densities.data.reading import read_sample
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.selection.censored_maps import candidate_maps

SAMPLES = {
    "heavy tails": lambda rng, n: {"x": rng.standard_cauchy(n)},
    "an edge": lambda rng, n: {"x": 1e3 + rng.pareto(2.5, n)},
    "a pole at an upper bound": lambda rng, n: {"x": -rng.gamma(0.6, size=n), "bounds": (None, 0)},
    "an atom": lambda rng, n: {"x": np.where(rng.random(n) < 0.1, 0, rng.gamma(3, size=n))},
    "sampling weights": lambda rng, n: {
        "x": rng.standard_t(3, n),
        "weights": rng.uniform(1, 2, n),
        "weight_kind": "sampling",
    },
    "censored": lambda rng, n: {"x": rng.lognormal(size=n), "censored": rng.random(n) < 0.05},
}


def moments_in(edges, x, weights=None):
    bins = np.searchsorted(edges, x) - 1
    t = 2 * (x - edges[bins]) / np.diff(edges)[bins] - 1
    weights = np.ones(len(x)) if weights is None else weights
    return np.column_stack([np.bincount(bins, weights * t**k, len(edges) - 1) for k in range(4)])


@pytest.mark.parametrize("size", [1, 30, 300, 100_000])
def test_points_have_the_moments_of_each_bin_and_keep_within_the_data(size, rng):
    x, edges = 1 + rng.gamma(1.5, size=size), np.geomspace(0.9, 30, 41)
    moments = moments_in(edges, x)
    points, weights = spread(moments, edges, x.min(), x.max(), np.linspace(0, 30, 300))
    assert_allclose(moments_in(edges, points, weights), moments, atol=1e-8)
    assert weights.min() > 0
    assert x.min() <= points.min() <= points.max() <= x.max()


def test_a_bin_is_shared_among_its_pieces_as_its_values_are(rng):
    """Within a bin, the counts of a cubic density depart from its projection by no more than their Poisson noise."""
    x, edges, cuts = rng.beta(2, 3, 10**6), np.linspace(0, 1, 6), np.linspace(0.03, 0.97, 38)
    points, weights = spread(moments_in(edges, x), edges, x.min(), x.max(), cuts)
    counts = np.histogram(x, cuts)[0]
    assert np.all(np.abs(np.histogram(points, cuts, weights=weights)[0] - counts) < 5 * np.sqrt(counts))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_curve_is_within_a_hundredth_of_an_sd_of_that_from_a_pass_for_each_map(monkeypatch, name, rng):
    served = []
    monkeypatch.setattr(graded, "LEAST_GRADED", 10_000)
    monkeypatch.setattr(graded, "spread", lambda *arguments: served.append(1) or spread(*arguments))
    arguments = SAMPLES[name](rng, 200_000)
    quick = fl.density(**arguments, method="laplace")
    assert served
    monkeypatch.setattr(graded, "LEAST_GRADED", np.inf)
    plain = fl.density(**arguments, method="laplace")

    grid = np.quantile(arguments["x"][arguments["x"] != 0], np.linspace(0, 1, 200))
    low, high = np.log(plain.band(grid))
    assert np.all(np.abs(quick.logpdf(grid) - plain.logpdf(grid)) < 0.01 * (high - low) / 4)


@pytest.mark.parametrize("size", [40, 40_000])
def test_a_map_that_magnifies_one_bin_reads_the_sample_itself(size, rng):
    x = np.append(rng.standard_t(3, 2 * graded.LEAST_GRADED), rng.normal(1e4, 1e-2, size))
    observations = read_sample(x, None, None)
    column = Column(observations, Sketch.of(observations), Options(None, None, "auto"), find_piles=True)
    maps = candidate_maps(column)
    samples = dict(zip(maps, graded.stand_ins(column, maps, 2**14), strict=True))
    (by_cluster,) = (axis for axis in maps if isinstance(axis, JoinedAxis))
    assert samples[by_cluster] is observations


@pytest.mark.parametrize("df", [1, 3])
def test_the_sufficient_statistics_are_those_of_the_sample(df, rng):
    x = rng.standard_t(df, 2 * graded.LEAST_GRADED)
    fit = fl.density(x, method="laplace")
    likelihood = fit.model.likelihood
    exact = likelihood.basis.statistics([(likelihood.basis.axis.to_unit(x), None)])
    assert_allclose(likelihood.statistics, exact, rtol=1e-9, atol=1e-3)


def test_threads_layout_and_dask_change_nothing(rng):
    da = pytest.importorskip("dask.array")
    x = rng.standard_t(3, 2 * graded.LEAST_GRADED)
    mode = fl.density(x, method="laplace", threads=1).mode
    assert np.array_equal(fl.density(x, method="laplace", threads=2).mode, mode)
    for same in (x.repeat(2)[::2], da.from_array(x, chunks=700_000)):
        assert_allclose(fl.density(same, method="laplace").mode, mode, atol=1e-6)
