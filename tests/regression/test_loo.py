"""Leave-one-out, against fits without each row: in closed form for the normal model, and by quadrature or by draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastlap as fl
from fastlap.priors import Flat, Normal
from support.every_family import CASES, law_by_draw, log_density, simulate

PRIOR_SD = 3


def normal_log_evidence(X, y, sigma_mean):
    """Under Normal(PRIOR_SD) on all the coefficients and an exponential prior on sigma."""
    variances, axes = np.linalg.eigh(PRIOR_SD**2 * (1 + X @ X.T))
    log_sigmas = np.linspace(-9, 6, 1500)
    sds = np.sqrt(np.maximum(variances, 0) + np.exp(2 * log_sigmas)[:, None])
    log_prior = stats.expon(scale=sigma_mean).logpdf(np.exp(log_sigmas)) + log_sigmas
    return special.logsumexp(stats.norm(0, sds).logpdf(y @ axes).sum(axis=1) + log_prior)


@pytest.mark.parametrize("trouble", ["none", "outlier", "leverage", "lone level", "wide"])
def test_normal_model_against_its_evidences(trouble, rng):
    X = rng.normal(size=(30, 26 if trouble == "wide" else 3))
    if trouble == "leverage":
        X[0, 0] = 25
    if trouble == "lone level":
        X[:, 0] = np.arange(30) == 0
    y = X.sum(axis=1) + rng.normal(size=30) + 15 * (np.arange(30) == 0) * (trouble == "outlier")
    fit = fl.glm(X, y, prior=Normal(PRIOR_SD), rng=rng)
    scale = fit.model.parts.null_fit.dispersion_mean
    without = [normal_log_evidence(np.delete(X, i, 0), np.delete(y, i), scale) for i in range(30)]
    exact, loo = normal_log_evidence(X, y, scale) - np.array(without), fit.loo()
    assert_allclose(loo.pointwise, exact, atol=1e-3)
    assert loo.elpd == pytest.approx(exact.sum(), abs=1e-2)
    assert loo.se == pytest.approx(np.sqrt(30) * exact.std(ddof=1), rel=1e-3)
    if trouble != "wide":  # where sigma rests on three spare rows, and moves far without one
        assert loo.refits <= (trouble == "outlier")
        sampled = fl.glm(X, y, prior=Normal(PRIOR_SD), method="mcmc", rng=rng).loo()
        assert_allclose(sampled.pointwise, exact, atol=0.15)
        assert sampled.elpd == pytest.approx(exact.sum(), abs=0.6)


@pytest.mark.parametrize("name", ["binomial", "poisson"])
@pytest.mark.parametrize("trouble", ["outlier", "leverage", "lone level"])
def test_two_coefficients_against_a_grid(name, trouble, rng):
    case = CASES[name]
    X, y = simulate(case, rng, 25, 1)
    if trouble == "lone level":
        X[:, 0] = np.arange(25) == 0
    else:
        X[0], y[0] = (-6, 1) if trouble == "leverage" else (-2, 1 if name == "binomial" else 15)
    loo = fl.glm(X, y, prior=Normal(PRIOR_SD), rng=rng, **case.options).loo()
    a, b = np.meshgrid(np.linspace(-4, 4, 161), np.linspace(-14, 14, 561))
    with np.errstate(all="ignore"):
        rows = np.maximum(log_density(case.law(a.reshape(-1, 1) + b.reshape(-1, 1) * X.T, {}), y), -1e6)
    total = rows.sum(axis=1, keepdims=True) - (a**2 + b**2).reshape(-1, 1) / (2 * PRIOR_SD**2)
    exact = special.logsumexp(total) - special.logsumexp(total - rows, axis=0)
    within = special.logsumexp(total + rows, axis=0) - special.logsumexp(total)
    assert_allclose(loo.pointwise, exact, atol=0.15)
    assert loo.p_loo == pytest.approx(np.sum(within - exact), abs=0.3)


@pytest.mark.parametrize("name", CASES)
def test_every_family_against_real_refits(name, rng):
    case = CASES[name]
    X, y = simulate(case, rng, 150)
    fit = fl.glm(X, y, rng=rng, **case.options)
    loo = fit.loo()
    # Rows this many are tame enough for importance sampling, which checks them all.
    table = log_density(law_by_draw(case, fit, fit.sample(8000, rng), X), y)
    assert loo.elpd == pytest.approx(np.sum(np.log(8000) - special.logsumexp(-table, axis=0)), abs=0.5)
    assert loo.p_loo == pytest.approx(len(fit.names), rel=0.6)
    for i in np.argsort(table.var(axis=0))[-2:]:
        refit = fl.glm(np.delete(X, i, 0), np.delete(y, i), prior=fit.model.prior, rng=rng, **case.options)
        values = log_density(law_by_draw(case, refit, refit.sample(8000, rng), X[i : i + 1]), y[i])
        assert loo.pointwise[i] == pytest.approx(special.logsumexp(values) - np.log(8000), abs=0.15)


def test_censored_rows_have_the_probability_of_their_range(rng):
    X, y = simulate(CASES["weibull"], rng, 300)
    fit = fl.glm(X, np.minimum(y, 2), family="weibull", censored=y > 2, rng=rng)
    law = law_by_draw(CASES["weibull"], fit, fit.sample(8000, rng), X)
    table = np.where(y > 2, law.logsf(2), law.logpdf(y))
    assert_allclose(fit.loo().pointwise, np.log(8000) - special.logsumexp(-table, axis=0), atol=0.06)


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_a_count_is_so_many_copies(name, rng):
    X, y = simulate(CASES[name], rng, 40)
    counts = np.append(2, rng.integers(0, 4, 39))
    X[0] = 6  # which has leverage, even with one of its copies left
    options = CASES[name].options | {"prior": Normal(PRIOR_SD), "rng": rng}
    weighted = fl.glm(X, y, weights=counts, **options).loo()
    copied = fl.glm(X.repeat(counts, axis=0), y.repeat(counts), **options).loo()
    assert_allclose(weighted.pointwise.repeat(counts[counts > 0]), copied.pointwise, atol=0.15)
    assert_allclose([weighted.elpd, weighted.se, weighted.p_loo], [copied.elpd, copied.se, copied.p_loo], atol=0.5)


def test_models_are_compared_row_by_row(rng):
    X, y = simulate(CASES["poisson"], rng, 300)
    both, one = (fl.glm(columns, y, family="poisson", rng=rng).loo() for columns in (X, X[:, :1]))
    difference = both.compare(one)
    assert difference.elpd == pytest.approx(both.elpd - one.elpd)
    assert difference.se == pytest.approx(np.sqrt(300) * np.std(both.pointwise - one.pointwise, ddof=1))
    assert f"{difference.elpd:.1f}" in str(difference)
    assert "300 observations" in str(both)
    with pytest.raises(ValueError, match="different responses"):
        both.compare(fl.glm(X, y[::-1], family="poisson", rng=rng).loo())


def test_what_cannot_be_left_out_is_explained(rng, tmp_path):
    X, y = simulate(CASES["gaussian"], rng, 50)
    with pytest.raises(ValueError, match="weight_kind='sampling'"):
        fl.glm(X, y, weights=rng.random(50), weight_kind="sampling", rng=rng).loo()
    X[:, 0] = np.arange(50) == 7
    fit = fl.glm(X, y, prior=Flat(), rng=rng)
    with pytest.raises(fl.InferenceError, match="without the row at position 7"):
        fit.loo()
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match="loo needs the model and its data"):
        fl.load(tmp_path / "fit").loo()
