import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import fastlap as fl
from support import reference
from support.data import DATA, ERUPTIONS, WAITING
from support.densities import BASIS, FEW, assert_holds, modes, quick

GALAXIES = np.loadtxt(DATA / "galaxies.csv", skiprows=1)


@pytest.fixture(scope="module")
def faithful():
    return fl.density(ERUPTIONS, rng=0)


SAMPLES = {
    "eruptions": lambda rng: (ERUPTIONS, {}),
    "rounded": lambda rng: (WAITING, {}),
    "galaxies": lambda rng: (GALAXIES, {}),
    "five points": lambda rng: ([1, 2, 4, 7, 9], {}),
    "two points": lambda rng: ([0.3, 1.1], {}),
    "outlier": lambda rng: (np.append(rng.normal(size=200), 1e6), {}),
    "clusters": lambda rng: (rng.normal(size=600) + 1000 * rng.integers(0, 2, 600), {}),
    "five levels": lambda rng: (rng.choice(5, 100_000, p=[0.1, 0.05, 0.2, 0.4, 0.25]), {"resolution": 1}),
    "one bound": lambda rng: (rng.exponential(size=500), {"bounds": (0, None)}),
    "two bounds": lambda rng: (rng.beta(0.7, 2, 500), {"bounds": (0, 1)}),
    "distant bounds": lambda rng: (rng.normal(50, 1, 500), {"bounds": (0, 1e6)}),
    "period": lambda rng: (rng.vonmises(3, 4, 300), {"period": 2 * np.pi}),
    "narrow on a period": lambda rng: (rng.normal(90, 1, 500), {"period": 360}),
    "given basis": lambda rng: (rng.beta(2, 4, 300), {"basis": fl.bases.Legendre(10, (0, 1))}),
    "given prior": lambda rng: (ERUPTIONS, {"prior": fl.priors.Sobolev(2, 20)}),
    "dictionary": lambda rng: (
        ERUPTIONS,
        {"basis": fl.bases.Dictionary(lambda x: np.sin(np.outer(x, [1, 2, 3])), (1, 6))},
    ),
}


@pytest.mark.parametrize("case", SAMPLES)
def test_is_a_distribution_with_nested_bands(case, rng):
    x, options = SAMPLES[case](rng)
    fit = fl.density(x, rng=0, **options)
    q = np.concatenate([[1e-9, 1e-6], np.linspace(0.001, 0.999, 40), [1 - 1e-6, 1 - 1e-9]])
    grid = fit.ppf(q)
    assert_allclose(fit.cdf(grid), q, atol=1e-11)
    assert_array_equal(fit.ppf([0, 1]), fit.bounds)
    for low, high, mass in zip(grid[2:-3:6], grid[3:-2:6], np.diff(q)[2:-2:6], strict=True):
        assert integrate.quad(fit.pdf, low, high)[0] == pytest.approx(mass, rel=1e-6)
    assert np.isfinite(fit.logpdf(x)).all()
    assert stats.kstest(fit.rvs(5000, rng), fit.cdf).pvalue > 1e-4

    (low, high), (lowest, highest) = fit.band(grid), fit.band(grid, simultaneous=True)
    assert np.all((lowest >= 0) & (lowest <= low) & (low < high) & (high <= highest) & np.isfinite(highest))


@pytest.mark.parametrize(
    ("law", "bounds"),
    [
        (stats.norm(), None),
        (stats.cauchy(), None),
        (stats.lognorm(2), None),
        (stats.expon(), (0, np.inf)),
        (stats.beta(2, 5), (0, 1)),
        (stats.uniform(), None),
    ],
    ids=lambda value: getattr(getattr(value, "dist", None), "name", ""),
)
@pytest.mark.parametrize("n", [2000, 200_000])
def test_recovers_known_laws(law, bounds, n, rng):
    fit = quick(law.rvs(n, random_state=rng), bounds=bounds)
    x = law.ppf(np.linspace(0.001, 0.999, 500))
    # At least as near as the empirical distribution function is, 999 times in 1000.
    assert np.abs(fit.cdf(x) - law.cdf(x)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(n)


def test_old_faithful_has_its_two_modes(faithful):
    assert_allclose(modes(faithful, 1, 6), [1.95, 4.45], atol=0.1)
    assert_allclose(modes(quick(WAITING), 35, 105), [53, 80], atol=2)


def test_the_basis_grows_for_narrow_peaks(rng):
    which = rng.integers(0, 10, 5000)
    fit = quick(np.where(which < 5, rng.normal(size=5000), rng.normal((which - 7) / 2, 0.1)))
    assert_allclose(modes(fit, -1.2, 1.2), [-1, -0.5, 0, 0.5, 1], atol=0.05)


def test_says_when_the_model_cannot_follow_the_data(faithful):
    assert "Take care" not in str(faithful)
    assert "Take care near x = " in str(quick(ERUPTIONS, basis=fl.bases.Cosine(1, (1, 6))))


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_bands_against_quadrature(method):
    fit = fl.density(FEW, basis=BASIS, prior=fl.priors.Normal(3), method=method, rng=0)
    effective = fit.draws.ess_tail.min() if fit.draws else int(re.search(r"(\d+) effective draws", fit.diagnostics)[1])
    exact, x = reference.GridPosterior(BASIS, FEW, 3), np.linspace(0, 1, 101)
    curves = reference.design(BASIS, x) @ exact.points.T - exact.phi
    for curve, ends in zip(curves[::10], np.log(fit.band(x[::10])).T, strict=True):
        sd = np.sqrt(exact.mass @ (curve - exact.mass @ curve) ** 2)
        assert_allclose(ends, exact.quantiles(curve, [0.025, 0.975]), atol=0.2 * sd)
    for level in (0.5, 0.95):
        low, high = np.log(fit.band(x, level, simultaneous=True))[:, :, None]
        held = exact.mass @ np.all((low <= curves) & (curves <= high), axis=0)
        assert held == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / effective))


def test_simultaneous_band_holds_fresh_curves_and_stays_bounded_in_gaps():
    fit, x = fl.density(GALAXIES, method="mcmc", rng=0), np.linspace(5000, 40_000, 300)
    fresh = fl.sample(fit.model, draws=2500, rng=1)
    basis = fit.model.basis
    curves = (
        fresh.pooled @ basis(x).T
        - fit.model.likelihood.partition.values(fresh.pooled)[:, None]
        + basis.axis.log_slope(x)
    )
    low, high = fit.band(x, simultaneous=True)
    held = np.all((np.log(low) <= curves) & (curves <= np.log(high)), axis=1).mean()
    error = np.sqrt(0.95 * 0.05 * (1 / fresh.ess_tail.min() + 1 / fit.draws.ess_tail.min()))
    assert held == pytest.approx(0.95, abs=4 * error)
    assert high[(x > 11_000) & (x < 15_000) | (x > 28_000)].max() < fit.pdf(x).max() / 2  # where data are scarce
    assert_allclose(fit.band(x[:3], simultaneous=True), [low[:3], high[:3]])


def test_only_the_bands_depend_on_the_seed(faithful):
    other, x = fl.density(ERUPTIONS, rng=1), np.linspace(1, 6, 9)
    assert_array_equal(other.pdf(x), faithful.pdf(x))
    assert not np.array_equal(other.band(x), faithful.band(x))
    assert_array_equal(fl.density(ERUPTIONS, rng=0, threads=1).band(x), faithful.band(x))


@pytest.mark.parametrize("x", [ERUPTIONS, WAITING, GALAXIES, np.append(ERUPTIONS, 1e4)], ids=len)
@pytest.mark.parametrize(("a", "b"), [(1e-9, 0), (1e9, 0), (3, 3e9), (-1, 0)])
def test_units_do_not_matter(x, a, b):
    grid = np.quantile(x, np.linspace(0.05, 0.95, 19))
    assert_allclose(abs(a) * quick(a * x + b).pdf(a * grid + b), quick(x).pdf(grid), rtol=1e-4)


@pytest.mark.parametrize("x", [GALAXIES, WAITING, np.array([0.0, 1, 3])], ids=len)
def test_weights_are_counts(x, rng):
    counts, grid = rng.integers(1, 4, len(x)), np.linspace(x.min(), x.max(), 20)
    weighted = quick(np.append(x, -1e9), weights=np.append(counts, 0), rng=0)
    repeated = quick(rng.permutation(x.repeat(counts)), rng=0)
    assert_allclose(weighted.pdf(grid), repeated.pdf(grid), rtol=1e-5)
    assert_allclose(weighted.band(grid), repeated.band(grid), rtol=1e-4)


@pytest.mark.parametrize(("a", "b"), [(1e-3, 0), (1e6, 0), (1, 2000)])
def test_a_dictionary_may_be_in_any_units(a, b, rng):
    x = a * rng.normal(5, 1, 500) + b
    fit = quick(x, basis=fl.bases.Dictionary(lambda x: np.column_stack([x, x**2]), (b, b + 10 * a)))
    # At the evidence's weight, each of the two functions widens the variance by 2 / n.
    assert_allclose(fit.pdf(x), stats.norm(x.mean(), x.std() * np.sqrt(1 + 4 / len(x))).pdf(x), rtol=0.02)


def test_a_dictionary_may_be_infinite_on_its_bounds(rng):
    x, basis = rng.beta(2, 5, 500), fl.bases.Dictionary(lambda x: np.log([x, 1 - x]).T, (0, 1))
    fit = fl.density(x, basis=basis, prior=fl.priors.Flat(), rng=0)
    assert_allclose(fit.mode + 1, stats.beta.fit(x, floc=0, fscale=1)[:2], rtol=1e-6)
    assert np.isfinite(fit.plot().get_ylim()).all()


@pytest.mark.parametrize(
    ("law", "bounds"),
    [(stats.beta(0.5, 0.5), (0, 1)), (stats.gamma(0.2), (0, None)), (stats.weibull_max(0.6), (None, 0))],
    ids=["both ends", "below", "above"],
)
def test_poles_at_bounds(law, bounds, rng):
    fit, x = fl.density(law.rvs(5000, random_state=rng), bounds=bounds, rng=0), law.ppf(np.linspace(0.002, 0.998, 200))
    assert_holds(fit, law, x)
    assert np.abs(fit.logpdf(x) - law.logpdf(x)).mean() < 4 * np.sqrt(fit.laplace.effective_dimension / 5000)


def test_an_edge_is_found_without_bounds(rng):
    fit = fl.density(rng.exponential(size=2000), rng=0)
    assert_holds(fit, stats.expon(), np.linspace(0.01, 4, 50))
    assert fit.cdf(-0.01) < 1e-4


def test_smoothness_varies_from_place_to_place(rng):
    fit = quick(np.append(rng.normal(size=18_000), rng.normal(1, 0.003, 2000)))
    assert len(modes(fit, -3, 0.9)) == 1
    assert fit.pdf(1) == pytest.approx(0.1 * stats.norm(0, 0.003).pdf(0) + 0.22, rel=4 * np.sqrt(1.5 / 2000))


@pytest.mark.parametrize("law", [stats.t(3), stats.gamma(3)], ids=["t", "gamma"])
def test_bands_cover_although_the_smoothness_is_unknown(law, rng):
    x = law.ppf(np.linspace(0.03, 0.97, 30))
    bands = np.array([quick(law.rvs(100, random_state=rng), rng=0).band(x) for _ in range(40)])
    held = np.mean((bands[:, 0] < law.pdf(x)) & (law.pdf(x) < bands[:, 1]), axis=1)
    assert held.mean() > 0.95 - 3 * stats.sem(held)


def test_no_dip_at_a_bound_and_nothing_beyond_it(rng):
    fit = fl.density(np.append(rng.exponential(size=2000), 0), bounds=(0, np.inf), rng=0)
    low, high = fit.band(0, level=0.999)
    assert low < 1 < high < 1.5
    x = np.array([[-5, 0.5], [np.nan, np.inf]])
    assert_array_equal(fit.pdf(x), [[0, fit.pdf(0.5)], [np.nan, 0]])
    assert_array_equal(fit.cdf(x), [[0, fit.cdf(0.5)], [np.nan, 1]])
    assert_allclose(fit.band(x)[1], [[0, fit.band(0.5)[1]], [np.nan, 0]])


def test_without_bounds_the_log_density_is_finite_everywhere(faithful):
    assert np.isfinite(faithful.logpdf([-1e100, -50, 50, 1e100])).all()


def test_a_period_joins_the_ends(rng):
    fit = fl.density(rng.normal(355, 20, 300) % 360, period=360, rng=0)
    assert_allclose(modes(fit, 180, 540), [355], atol=5)
    assert_allclose(fit.band([-1e-9, 720]), fit.band([0, 0]), rtol=1e-6)


def test_shapes(faithful):
    for function in (faithful.pdf, faithful.logpdf, faithful.cdf, faithful.ppf, lambda x: faithful.band(x)[0]):
        assert isinstance(function(0.5), float)
        assert function(np.full((2, 3), 0.5)).shape == (2, 3)
        assert function([]).shape == (0,)
    assert faithful.rvs((2, 3)).shape == (2, 3)
    assert isinstance(faithful.rvs(), float)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda x: x.astype(np.int8),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(object),
        lambda x: x.repeat(2)[::2],
        lambda x: x[:, None],
        lambda x: np.ma.masked_less(x, 0),
        lambda x: pd.Series(x).astype("Int64"),
        lambda x: pd.DataFrame({"waiting": x}),
        pl.Series,
    ],
)
def test_data_as_users_hold_them(convert):
    assert_array_equal(quick(convert(WAITING)).mode, quick(WAITING).mode)


def test_summary_plot_and_pickle(faithful):
    assert all(text in str(faithful) for text in ["272 observations", "B-splines", "smooth curves", "Computed by"])
    ax = faithful.plot()
    x, y = ax.lines[0].get_data()
    assert_array_equal(y, faithful.pdf(x))
    assert [band.get_label() for band in ax.collections] == ["simultaneous 95% band", "pointwise 95% band"]
    assert_array_equal(pickle.loads(pickle.dumps(faithful)).band(x), faithful.band(x))


def test_memory_does_not_grow_with_the_data(rng):
    x, peaks = rng.normal(size=24_000_000).astype(np.float32), []
    for part in (x[:8_000_000], x):
        tracemalloc.start()
        quick(part, weights=np.broadcast_to(1, part.shape), rng=0).band([0, 1])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 16_000_000 / 2  # less than half a byte for each further point


def test_a_fit_imports_nothing_heavy():
    heavy = {"numba", "pandas", "matplotlib", "tqdm", "scipy.stats", "scipy.special", "scipy.optimize"}
    code = "import sys, fastlap as fl; fl.density([1, 2, 4, 8], progress=False).band(3); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not heavy & set(imported)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1, 2, np.nan, np.inf], {}, "2 values that are NaN, missing or infinite; the first is nan at position 2"),
        ([1, None, 3], {}, "missing.*position 1"),
        (pd.Series([1, 2, pd.NA], dtype=object), {}, "missing.*position 2"),
        (np.ma.masked_equal([1, 2, 3, -999], -999), {}, "missing.*position 3"),
        ([], {}, "x is empty"),
        ([1.5], {}, "at least two"),
        ([0.1] * 10, {}, "constant.*no spread"),
        ([1.0] * 4, {"bounds": (0, None)}, "constant.*no spread"),
        (3.0, {}, r"one-dimensional.*not \(\)"),
        (np.ones((5, 2, 2)), {}, r"one-dimensional.*not \(5, 2, 2\)"),
        ([[1, 2], [3]], {}, "unequal length"),
        ([-1e308, 1e308], {}, "overflows"),
        ([1, 2, 5], {"bounds": (0, 4)}, "outside the bounds.*5 at position 2"),
        ([1, 2, 5], {"bounds": (6, 0)}, "low < high"),
        ([1, 2, 5], {"bounds": (0, 6), "basis": BASIS}, "differs from the bounds"),
        ([1, 2, 5], {"bounds": (0, 6), "period": 7}, "exactly one period"),
        ([1, 2, 5], {"resolution": "fine"}, "resolution must be"),
        ([1, 2, 5], {"weights": [1, 1]}, "weights has 2 entries, but x has 3"),
        ([1, 2, 5], {"weights": [1, -1, 4]}, "negative"),
        ([1, 2, 5], {"weights": [1, np.nan, 4]}, "weights has 1 value"),
        ([1, 2, 5], {"weights": [0, 0, 0]}, "weights sum to 0"),
        ([1, 2, 5], {"weights": [0.2, 0.3, 0.5]}, "weight_kind='sampling'"),
        ([1, 2, 5], {"weights": [0.2, 0.3, 0.5], "weight_kind": "counts"}, "1 observation in all"),
        ([1, 2, 5], {"weights": [1, 1, 99], "weight_kind": "sampling"}, "effective sample size of 1.04"),
        ([1, 2, 5], {"weights": [0, 0, 0], "weight_kind": "sampling"}, "weights sum to 0"),
        ([1, 2, 5], {"weight_kind": "sampling"}, "without weights"),
        ([1, 2, 5], {"weights": [1, 1, 1], "weight_kind": "survey"}, "weight_kind must be one of"),
        ([1, 2, 5], {"resolution": "discrete", "prior": fl.priors.Normal(1)}, "takes no basis or prior"),
        (np.arange(5000), {"resolution": "discrete"}, "too many distinct values"),
        (pd.Series([1, 2, 5]), {"weights": pd.Series([1, 2, 3])[::-1]}, "different pandas indexes"),
    ],
)
def test_bad_values(x, options, message):
    with pytest.raises(ValueError, match=message):
        fl.density(x, **options)


@pytest.mark.parametrize(
    ("x", "message"),
    [(["1", "2"], "text"), ([1j, 2], "complex"), (np.array(["2020", "2021"], "M8[D]"), "dates"), ({1, 2}, "a set")],
)
def test_bad_types(x, message):
    with pytest.raises(TypeError, match=message):
        fl.density(x)


def test_bands_between_knots_are_the_quantiles_of_the_curves():
    """Beside a gap, the spread changes a hundredfold within one interval."""
    fit = fl.density(GALAXIES, method="mcmc", rng=0)
    x = np.linspace(8000, 36_000, 400)
    curves = fit.draws.pooled @ fit.model.basis(x).T - fit.model.likelihood.partition.values(fit.draws.pooled)[:, None]
    expected = np.quantile(curves, [0.025, 0.975], axis=0) + fit.model.basis.axis.log_slope(x)
    shown = expected > -700  # the rest underflow
    with np.errstate(divide="ignore"):
        errors = np.abs(np.log(fit.band(x)) - expected) / curves.std(axis=0)
    assert errors[shown].max() < 0.1  # half of what `fit` promises


@pytest.mark.parametrize("centres", [(0, 1e4), (0, 1e6), (0, 1e3, 1e6)])
@pytest.mark.parametrize("n", [60, 800, 20_000])
def test_far_clusters_are_not_fitted_by_spikes_between_the_quadrature_nodes(centres, n):
    for rng in map(np.random.default_rng, range(5)):
        x = rng.normal(size=n) + np.array(centres)[rng.integers(0, len(centres), n)]
        assert stats.kstest(x, quick(x).cdf).pvalue > 0.01  # a fit to x is closer to it than the truth is
