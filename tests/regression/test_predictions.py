"""`predict`, `predict_draws` and odds ratios, against each family's mean averaged over the posterior's draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, sparse, special, stats

import fastlap as fl
from fastlap.families.base import BY_NAME
from fastlap.families.normal_average import normal_average
from fastlap.regression.results import expected
from support.every_family import CASES, law_by_draw, linear_predictors, simulate


def test_every_family_has_a_case():
    assert {fl.families.as_family(case.options["family"]).name for case in CASES.values()} == set(BY_NAME)


@pytest.mark.parametrize(("n", "method"), [(120, "auto"), (3000, "auto"), (500, "laplace")])
@pytest.mark.parametrize("name", CASES)
def test_means_and_intervals_are_those_of_the_draws(name, n, method, rng, tmp_path):
    case = CASES[name]
    X, y = simulate(case, rng, n)
    fit, new = fl.glm(X, y, method=method, rng=rng, **case.options), 1.5 * X[:8]
    means = law_by_draw(case, fit, fit.sample(40_000, rng), new).mean()
    mean, low, high = fit.predict(new, level=0.9)
    # 4000 draws give a mean to 0.016 sd and these quantiles to 0.035, and a skewed E[y] stretches the latter.
    assert np.all(np.abs(mean - means.mean(axis=0)) < 0.06 * means.std(axis=0))
    assert_allclose([(means < low).mean(axis=0), (means > high).mean(axis=0)], 0.05, atol=0.015)

    draws = fit.sample(50, rng=1)
    assert_allclose(fit.predict_draws(new, 50, rng=1), law_by_draw(case, fit, draws, new).mean(), rtol=1e-8)
    assert_allclose(fit.predict_draws(new, 50, "linear", rng=1), linear_predictors(fit, draws, new), atol=1e-12)
    assert_allclose(fit.predict(), fit.predict(X), rtol=1e-10)
    fit.save(tmp_path / "fit")
    assert_allclose(fl.load(tmp_path / "fit").predict(new), mean, rtol=1e-10)


@pytest.mark.parametrize("name", ["binomial", "negative binomial", "ordinal", "weibull", "zero-inflated poisson"])
def test_many_rows_of_a_sampled_posterior_need_only_its_moments(name, rng, monkeypatch):
    X, y = simulate(CASES[name], rng, 80)
    fit = fl.glm(X, y, method="mcmc", rng=rng, **CASES[name].options)
    means = law_by_draw(CASES[name], fit, fit.draws.pooled, X).mean()
    monkeypatch.setattr(expected, "LITTLE_WORK", 0)
    assert np.all(np.abs(fit.predict() - means.mean(axis=0)) < 0.03 * means.std(axis=0))


def test_a_skewed_row_is_averaged_over_the_draws(rng, monkeypatch):
    """A group with no events has a posterior that is far from normal, beside one whose posterior is narrow."""
    monkeypatch.setattr(expected, "LITTLE_WORK", 0)
    fit = fl.glm([0, 1], [300, 0], trials=[1000, 20], family="binomial", rng=rng)
    means = special.expit(fit.sample(40_000, rng) @ [[1, 1], [0, 1]])
    assert np.all(np.abs(fit.predict([0, 1]) - means.mean(axis=0)) < 0.03 * means.std(axis=0))


@pytest.mark.parametrize("sd", [0, 0.05, 0.25, 0.5, 0.75, 1.25, 2.5, 30, 100])
def test_normal_averages_at_the_limit_of_each_rule(sd):
    centres = np.linspace(-6, 3, 10)
    exact = [
        integrate.quad(lambda z, c=c: special.expit(c + sd * z) * stats.norm.pdf(z), -9, 9, points=[0])[0]
        for c in centres
    ]
    assert_allclose(normal_average(special.expit, centres, np.full(10, sd)), exact, rtol=1e-7)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "ordinal"])
def test_any_layout_and_any_company_give_the_same_rows(simd_path, name, rng):
    X, y = simulate(CASES[name], rng, 50_001, 23)
    X = X.astype(np.float32).astype(float)
    frame = pd.DataFrame(X).rename(columns="x{}".format)
    fit = fl.glm(frame[:3000], y[:3000], method="laplace", **CASES[name].options)
    means = fit.predict(X)
    by_formula = fl.glm("y ~ .", frame.assign(y=y)[:3000], method="laplace", **CASES[name].options)
    assert_allclose(by_formula.predict(frame), means, atol=1e-6)
    for same in (np.asfortranarray(X), X.astype(np.float32), sparse.csr_array(X), frame, X.repeat(2, 1)[:, ::2]):
        assert_allclose(fit.predict(same), means, atol=1e-12)
    assert_allclose(fit.predict(X[::-1000]), means[::-1000], atol=1e-12)
    assert len(fit.predict(X[:0])) == len(by_formula.predict(frame[:0])) == 0


@pytest.mark.parametrize("name", ["poisson", "ordinal"])
def test_a_far_origin_costs_no_digits(name, rng):
    X, y = simulate(CASES[name], rng, 400)
    near, far = (fl.glm(X + shift, y, method="laplace", **CASES[name].options) for shift in (0, 1e8))
    assert_allclose(far.predict(X + 1e8), near.predict(X), rtol=2e-3 if name == "ordinal" else 1e-5)
    assert_allclose(far.predict(), far.predict(X + 1e8), rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_bad_values_are_found_from_the_result(family, bad, rng):
    frame = pd.DataFrame({"a": rng.normal(size=900), "b": rng.normal(size=900), "y": rng.poisson(2, 900)})
    spoilt = frame.assign(b=frame.b.mask(frame.index == 700, bad))
    by_columns, by_formula = (
        fl.glm(frame[["a", "b"]], frame.y, family=family),
        fl.glm("y ~ a + b", frame, family=family),
    )
    for fit, rows in [(by_columns, spoilt), (by_columns, spoilt[["a", "b"]].to_numpy().copy()), (by_formula, spoilt)]:
        with pytest.raises(ValueError, match=r"700|beyond 1e\+100"):
            fit.predict(rows)


def test_fitted_rows_keep_their_index_offset_and_named_trials(rng, tmp_path):
    frame = pd.DataFrame({"x": rng.normal(size=60), "o": rng.normal(size=60), "n": 9, "w": np.arange(60) % 3})
    frame = frame.assign(y=rng.integers(0, 10, 60), x=frame.x.mask(frame.index == 4)).set_axis(np.arange(60)[::-1])
    fit = fl.glm("y ~ x", frame, family="binomial", offset="o", trials="n", weights="w", missing="drop", rng=rng)
    used = frame.dropna().query("w > 0")
    for own, given in zip(fit.predict(level=0.5), fit.predict(used, level=0.5), strict=True):
        pd.testing.assert_series_equal(own, given)
    assert_allclose(fit.predict(trials=1, offset=0), fit.predict(used, trials=1, offset=0))
    assert_array_equal(fit.sample_predictive(size=5, rng=0), fit.sample_predictive(used, 5, rng=0))
    assert fit.residuals().index.equals(used.index)
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match=r"predict needs rows.*Pass X"):
        fl.load(tmp_path / "fit").predict()
    with pytest.raises(ValueError, match="scale must be one of"):
        fit.predict_draws(scale="link")


def test_what_needs_the_rows_says_so_on_dask(rng):
    array = pytest.importorskip("dask.array")
    X, y = simulate(CASES["poisson"], rng, 2000)
    fit = fl.glm(array.from_array(X, (500, 2)), array.from_array(y, 500), family="poisson", rng=rng)
    for method in (fit.predict, fit.predict_draws, fit.loo, fit.residuals, fit.plot_check, lambda: fit.effect("x[0]")):
        with pytest.raises(ValueError, match="Dask's workers"):
            method()
    assert fit.effect("x[0]", X=X).shape == (1, 4)


@pytest.mark.parametrize("method", ["auto", "laplace", "mcmc"])
def test_odds_ratios_are_the_posterior_of_the_exponential(method, rng):
    fit = fl.glm([0, 1], [20, 45], trials=70, family="binomial", method=method, rng=rng)
    ratios, frame = np.exp(fit.sample(200_000, rng)), fit.to_frame(0.8, exponentiate=True)
    assert_allclose(frame["mean"], ratios.mean(axis=0), rtol=0.005)
    assert_allclose(frame["sd"], ratios.std(axis=0), rtol=0.02)
    assert_allclose(frame[["low", "high"]], np.exp(fit.interval(0.8)))
    assert frame["mean"].iloc[1] > 1.05 * np.exp(fit.mean[1])


@pytest.mark.parametrize("name", ["weibull", "ordinal"])
def test_ratios_leave_out_the_familys_parameters(name, rng):
    fit = fl.glm(*simulate(CASES[name], rng, 300), rng=rng, **CASES[name].options)
    assert fit.to_frame(exponentiate=True).index[-1] == "x[1]"
