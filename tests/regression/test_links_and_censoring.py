"""Whole fits under other links, with censoring, and of the families of positive amounts."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import fastlap as fl
from fastlap.families import Weibull
from fastlap.priors import Flat, Normal
from support import variants
from support.regressions import saved_and_loaded

each_variant = pytest.mark.parametrize("variant", variants.VARIANTS)
LAPLACE = {"method": "laplace", "rng": 0}


def assert_same(fit, expected, sds=1e-4):
    assert_allclose((fit.mean - expected.mean) / expected.sd, 0, atol=sds)
    assert_allclose(fit.sd, expected.sd, rtol=sds)


def assert_keeps_promise(fit, points, log_densities):
    """Against the exact posterior on an even grid of points, of shape (dim, nodes). It allows half as much again."""
    masses = special.softmax(log_densities)
    for j, values in enumerate(points):
        mean = masses @ values
        sd = np.sqrt(masses @ (values - mean) ** 2)
        assert abs(fit.mean[j] - mean) < 0.15 * sd
        assert abs(fit.sd[j] / sd - 1) < 0.15


@each_variant
def test_data_in_any_form_give_one_fit(variant, rng):
    X, y, options, _ = variants.simulate(variant, rng, 300)
    weights = rng.integers(0, 4, 300)
    by_row = {name: options.pop(name) for name in ("offset", "censored") if name in options}
    copies = {name: np.repeat(values, weights) for name, values in by_row.items()}
    expected = fl.glm(np.repeat(X, weights, axis=0), np.repeat(y, weights), **copies, **options, **LAPLACE)

    y, options = np.where(weights > 0, y, np.nan), options | LAPLACE
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": weights, **by_row})
    assert_same(fl.glm("y ~ .", frame, weights="w", **{name: name for name in by_row}, **options), expected)
    assert_same(fl.glm(sparse.csr_array(X), y, weights=weights, **by_row, **options), expected)
    on_dask = fl.glm(da.from_array(X, (170, 2)), da.from_array(y, 170), weights=weights, **by_row, **options)
    assert_same(on_dask, expected)


@each_variant
def test_what_comes_after_a_default_fit(variant, rng, tmp_path):
    X, y, options, truth = variants.simulate(variant, rng, 400)
    fit, offset = fl.glm(X, y, rng=0, **options), options["offset"]
    family, draws, new = fit.model.family, fit.sample(20_000, rng=1), {"X": X[:3], "offset": offset[:3]}
    assert np.abs((fit.mean - truth) / fit.sd).max() < 4

    eta, dispersions = draws[:, :1] + draws[:, 1:3] @ X.T + offset, draws[:, -1:]
    expected = variants.log_likelihoods(family, eta[:5], dispersions[:5], y, options.get("censored"))
    assert_allclose(fit.log_likelihood(draws[:5]), expected, atol=1e-10)

    law = variants.law(family, eta[:, :3], dispersions)
    means, predicted = law.mean(), fit.predict(level=0.9, **new)
    exact = [means.mean(axis=0), *np.quantile(means, [0.05, 0.95], axis=0)]
    # A quantile of 4000 draws has a standard error of 0.033 sd.
    assert np.abs((np.array(predicted) - exact) / means.std(axis=0)).max() < 0.15
    simulated = fit.sample_predictive(size=20_000, rng=2, **new)
    for ours, theirs in zip(simulated.T, law.rvs(random_state=rng).T, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-5

    loaded = saved_and_loaded(fit, tmp_path)
    assert_allclose(loaded.predict(level=0.9, **new), predicted, rtol=1e-6)  # skewed draws have a single-precision term
    assert str(loaded) == str(fit)


@each_variant
def test_equal_sampling_weights_give_about_the_plain_fit(variant, rng):
    X, y, options, _ = variants.simulate(variant, rng, 20_000)
    fit = fl.glm(X, y, weights=np.full(len(y), 7.0), weight_kind="sampling", **options, **LAPLACE)
    # The sandwich's sds are averages of squared scores, with a relative error of about 0.01.
    assert_same(fit, fl.glm(X, y, **options, **LAPLACE), 0.05)


@pytest.mark.parametrize(
    ("family", "dispersion"),
    [("gamma", 0.05), ("gamma", 1e4), ("gamma", 1e10), ("beta", 1.5), ("beta", 1e5), ("weibull", 1e-5), ("weibull", 9)],
)
def test_the_default_priors_yield_to_any_dispersion(family, dispersion, rng):
    x = rng.uniform(-1, 1, 500)
    y = variants.law(fl.families.as_family(family), x - 0.3, dispersion).rvs(random_state=rng)
    fit = fl.glm(x, y, family=family, rng=0)
    assert np.abs((fit.mean - [-0.3, 1, dispersion]) / fit.sd).max() < 3.5
    assert fit.sd[-1] < 0.1 * dispersion


@pytest.mark.parametrize("unit", [1e-9, 1e-40])
def test_a_beta_of_tiny_shares_is_a_gamma(unit, rng):
    y = unit * rng.gamma(100, 1 / 100, 4000)
    beta, gamma = (fl.glm(np.ones(4000), y, family=family, rng=0) for family in ("beta", "gamma"))
    assert_allclose((beta.mean * [1, unit] - gamma.mean) / gamma.sd, 0, atol=0.1)


@pytest.mark.parametrize("family", ["weibull", "student_t", fl.families.Gaussian(link="log")], ids=str)
@pytest.mark.parametrize("copies", [1, 4])
def test_as_many_coefficients_as_rows_need_a_sigma(family, copies, rng):
    with pytest.raises(ValueError, match=r"fit (all 6 observations|y) exactly.*\(sigma=\.\.\.\)"):
        fl.glm(rng.normal(size=(6, 9)), rng.exponential(size=6), family=family, weights=copies)


@pytest.mark.parametrize("unit", [1e-80, 1e60])
@pytest.mark.parametrize("variant", ["gamma", "gamma identity", "gamma inverse", "weibull censored", "lognormal"])
def test_the_units_of_y_change_only_those_of_predictions(variant, unit, rng):
    X, y, options, _ = variants.simulate(variant, rng, 50)
    options |= {"offset": None, **LAPLACE}
    fit, expected = fl.glm(X, unit * y, **options), fl.glm(X, y, **options)
    assert_allclose(fit.predict(X, level=0.9), unit * np.array(expected.predict(X, level=0.9)), rtol=1e-5)
    assert fit.mean[-1] == pytest.approx(expected.mean[-1], rel=1e-5)


@pytest.mark.parametrize("method", ["auto", "laplace"])
@pytest.mark.parametrize(("n", "p"), [(12, 3), (300, 3), (9000, 3)])
def test_a_lognormal_is_the_gaussian_of_the_logs(n, p, method, rng):
    X = rng.normal(size=(n, p))
    y, options = np.exp(50 + X[:, 0] + rng.normal(size=n)), {"method": method, "rng": 0, "offset": X[:, 1] ** 2}
    fit, expected = fl.glm(X, y, family="lognormal", **options), fl.glm(X, np.log(y), family="gaussian", **options)
    assert fit.method == expected.method
    assert_same(fit, expected, 1e-4 if method == "laplace" else 0.1)
    if expected.log_evidence is not None:
        assert fit.log_evidence == pytest.approx(expected.log_evidence - np.log(y).sum(), abs=0.1)


class TestCensoring:
    def test_the_printout_counts_each_kind(self):
        frame = {
            "x": [1, 2, 3, 4, 5, 6],
            "t": [1, 3, 2, 6, 4, 9],
            "lost": [0, 1, 0, -1, 1, None],
            "n": [1, 2, 3, 1, 5, 1],
        }
        fit = fl.glm("t ~ x", frame, family="weibull", censored="lost", weights="n", missing="drop", **LAPLACE)
        assert "4 exact (events seen), 7 right-censored (no event seen: the truth is above y), 1 left-" in str(fit)

    @pytest.mark.parametrize("family", ["weibull", "lognormal"])
    def test_the_priors_yield_when_few_events_are_seen(self, family, rng):
        x = rng.normal(size=20_000)
        times = variants.law(fl.families.as_family(family), x / 2, 3.0).rvs(random_state=rng)
        end = np.quantile(times, 0.005)
        arguments, options = (x, np.minimum(times, end)), {"family": family, "censored": times > end, **LAPLACE}
        fit = fl.glm(*arguments, **options)
        assert np.abs((fit.mean - [0, 0.5, 3]) / fit.sd).max() < 3.5
        assert np.abs((fit.mean - fl.glm(*arguments, prior=Flat(), **options).mean) / fit.sd).max() < 0.1

    def test_rows_that_are_all_censored_on_two_sides_are_a_probit_regression(self, rng):
        x, inspected = rng.normal(size=(2, 4000))
        side = np.where(x + rng.normal(size=4000) > inspected, 1, -1)
        fit = fl.glm(x, inspected, censored=side, prior=Flat(), **LAPLACE)
        probit = fl.glm(np.column_stack([x, inspected]), side > 0, family="probit", prior=Flat(), **LAPLACE).mode
        assert np.abs((fit.mode - np.append(probit[:2], 1) / -probit[2]) / fit.sd).max() < 0.05

    def test_no_failures_under_a_given_prior_and_sigma(self):
        times, eta = np.array([2.0, 3, 5]), np.linspace(-3, 9, 2001)
        fit = fl.glm(np.ones(3), times, family=Weibull(0.5), censored=True, prior=Normal(1, mean=1), rng=0)
        assert_keeps_promise(fit, [eta], stats.norm(1).logpdf(eta) - np.sum(times**2) * np.exp(-2 * eta))


class TestWalls:
    def test_a_gamma_response_of_all_but_zero_makes_a_spike_at_a_wall(self, rng):
        with pytest.raises(fl.InferenceError, match=r"has a spike there.*Use link='log'"):
            fl.glm(np.arange(30), rng.gamma(0.02, size=30), family="gamma", link="identity")

    @pytest.mark.parametrize("method", ["auto", "mcmc"])
    @pytest.mark.parametrize(
        ("family", "link", "y", "trials", "ranges"),
        [
            ("binomial", "log", [10, 19, 30], 30, [(-2, 0), (0, 1)]),
            ("binomial", "log", [100, 180, 298], 300, [(-1.5, -0.7), (0.3, 0.8)]),
            ("binomial", "identity", [0, 7, 20], 30, [(0, 0.3), (0, 0.5)]),
            ("poisson", "identity", [0, 3, 9], None, [(0, 8), (-4, 10)]),
            ("poisson", "sqrt", [0, 0, 9], None, [(0, 3), (-1, 3)]),
        ],
    )
    def test_a_posterior_that_a_wall_cuts_off(self, family, link, y, trials, ranges, method):
        x = np.array([0.0, 1, 2])
        fit = fl.glm(x, y, family=family, link=link, trials=trials, prior=Normal(5), method=method, rng=0)
        points = np.reshape(np.meshgrid(*(np.linspace(*ends, 701) for ends in ranges)), (2, -1))
        eta = points[0][:, None] + points[1][:, None] * x
        means = variants.INVERSE_LINKS[link](eta)
        inside = np.all((means > 0) & (means < 1) if trials else eta > 0, axis=1)
        law = stats.binom(trials, means[inside]) if trials else stats.poisson(means[inside])
        log_densities = law.logpmf(y).sum(axis=1) + stats.norm(0, 5).logpdf(points[:, inside]).sum(axis=0)
        assert_keeps_promise(fit, points[:, inside], log_densities)

    def test_derivatives_at_the_mode_are_trusted_only_far_from_a_wall(self):
        """The last row has only successes. So its likelihood is smooth up to its wall, which is under one sd away."""
        x, options = [0, 1, 2], {"family": "binomial", "link": "log", "trials": [4000, 4000, 1], "prior": Flat()}
        assert fl.glm(x, [1000, 1400, 1], rng=0, **options).method == "skew_laplace"
        fit = fl.glm(x, [1000, 1980, 1], rng=0, **options)
        points = np.reshape(np.meshgrid(np.linspace(-1.6, -1.2, 801), np.linspace(0.5, 0.9, 801)), (2, -1))
        points = points[:, points[0] + 2 * points[1] < 0]
        means = np.exp(points[0][:, None] + points[1][:, None] * x)
        assert_keeps_promise(fit, points, stats.binom(options["trials"], means).logpmf([1000, 1980, 1]).sum(axis=1))

    def test_a_start_is_found_without_an_intercept(self, rng):
        x = rng.uniform(0.5, 4, 200)
        y = rng.poisson(3 * x)
        fit = fl.glm(x, y, family="poisson", link="identity", intercept=False, prior=Flat(), **LAPLACE)
        assert fit.mode[0] == pytest.approx(y.sum() / x.sum())

    @pytest.mark.parametrize(("columns", "weight_kind"), [(12, "counts"), (2, "sampling")])
    def test_a_mode_on_a_wall_is_refused_where_it_cannot_be_sampled(self, columns, weight_kind, rng):
        X = rng.normal(size=(500, columns))
        y = X.sum(axis=1) > rng.logistic(size=500)
        with pytest.raises(fl.InferenceError, match=r"push some rows to that limit.*Use link='logit'"):
            fl.glm(X, y, family="binomial", link="log", weights=np.ones(500), weight_kind=weight_kind)

    def test_no_coefficients_are_inside(self):
        with pytest.raises(ValueError, match=r"to be above 0 in every row.*Add an intercept"):
            fl.glm([-1, 1, 2], [0, 1, 3], family="poisson", link="identity", intercept=False)

    def test_a_new_row_beyond_a_wall_has_the_mean_at_that_wall(self):
        fit = fl.glm([0, 1], [200, 400], trials=1000, family="binomial", link="log", rng=0)
        assert_allclose(fit.predict([9.0], level=0.9), 1)
        assert np.all(fit.sample_predictive([9.0], 50, trials=7, rng=0) == 7)
