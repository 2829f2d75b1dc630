"""Residuals, the plots of a regression, and what ArviZ needs for its predictive check."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from fastlap.regression.results import replicates
from fastlap.regression.results.check_plot import turnbull
from support.every_family import CASES, simulate

LEAST_P_VALUE = 1e-4


@pytest.fixture
def plt():
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    yield plt
    plt.close("all")


def assert_standard_normal(residuals, x):
    for half in (x < 0, x >= 0):
        assert stats.kstest(residuals[half], "norm").pvalue > LEAST_P_VALUE


@pytest.mark.parametrize("name", CASES)
def test_residuals_are_normal_and_plots_are_drawn(name, rng, plt):
    X, y = simulate(CASES[name], rng, 4000)
    fit = fl.glm(X, y, method="laplace", **CASES[name].options)
    assert_standard_normal(fit.residuals(rng), X[:, 0])
    small = fl.glm(X[:200], y[:200], method="laplace", **CASES[name].options)
    assert len(small.plot_check(rng=rng)[2].lines[0].get_ydata()) == 200
    x, curve = small.plot_effect("x[0]").lines[0].get_data()
    expected = small.predict(X[:200] * [0, 1] + [x[10], 0]).mean(axis=0)
    assert curve[10] == pytest.approx(np.ravel(expected)[0], rel=0.02)


def test_residuals_of_trials_and_of_censored_rows(rng):
    x, trials = rng.normal(size=4000), rng.integers(0, 30, 4000)
    y = rng.binomial(trials, special.expit(x))
    assert_standard_normal(fl.glm(x, y, trials=trials, family="binomial", rng=rng).residuals(rng), x)
    y = x + rng.normal(size=4000)
    fit = fl.glm(x, np.clip(y, -1, 0.5), censored=1 * (y > 0.5) - (y < -1), rng=rng)
    assert_standard_normal(fit.residuals(rng), x)


def test_residuals_show_a_wrong_family_and_keep_a_far_outlier(rng):
    X, y = simulate(CASES["negative binomial"], rng, 2000)
    assert fl.glm(X, y, family="poisson", rng=rng).residuals(rng).std() > 1.3
    y = np.append([30.0, -30.0], rng.normal(size=1998))
    fit = fl.glm(X, y, rng=rng)
    assert_allclose(fit.residuals(), (y - fit.predict()) / fit.mean[-1], atol=1e-9)


def test_the_survival_curve_is_kaplan_and_meiers(rng):
    y, censored = rng.integers(1, 30, 200).astype(float), rng.random(200) < 0.4
    expected = stats.ecdf(stats.CensoredData.right_censored(y, censored)).sf
    times, beyond = turnbull(y, 1 * censored)
    assert_allclose(beyond, expected.evaluate(times), atol=1e-6)


def test_names_stay_text_and_terms_are_chosen(rng, plt):
    bad = r"$\bad{$"
    frame = pd.DataFrame({bad: rng.normal(size=200), "g": rng.choice([bad, "b", "c"], 200), "k": np.arange(200) % 3})
    frame["y"] = pd.Categorical.from_codes(rng.integers(0, 3, 200), ["low", bad, "high"], ordered=True)
    fit = fl.glm("y ~ . + C(k):g - k", frame, family="ordinal", method="laplace")
    for ax in (fit.plot_effect(bad), fit.plot_effect("g"), fit.plot_check()[0], fit.plot()):
        ax.figure.canvas.draw()  # which raises if that name is read as mathematics
    ax = fit.plot(terms=["g", "cut[1]"])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["g[T.b]", "g[T.c]", "cut[1]"]
    assert list(ax.lines[-1].get_xdata()) == [0, 0]
    assert len(fit.plot(terms="k:g").get_yticks()) == 6
    smooth = fl.glm("k ~ factor(g) + bs(x, df=4)", frame.assign(x=frame[bad]))
    assert [len(smooth.plot(terms=term).get_yticks()) for term in ("g", "x")] == [2, 4]
    with pytest.raises(ValueError, match="terms has 'h'"):
        fit.plot(terms="h")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")  # of ArviZ's own
@pytest.mark.filterwarnings("ignore:Variables y in 'observed' look discrete")  # ArviZ 1's advice on its other plots
@pytest.mark.parametrize("weighted", [False, True])
def test_arviz_draws_its_predictive_check(weighted, rng, plt, monkeypatch):
    az = pytest.importorskip("arviz")
    x, counts = rng.normal(size=50), rng.integers(0, 4, 50) if weighted else np.ones(50, int)
    y = rng.binomial(20, special.expit(x))
    fit = fl.glm(x, y, trials=20, weights=counts, family="binomial", rng=rng)
    exported = fit.to_arviz()
    assert_array_equal(exported.observed_data["y"], y.repeat(counts))
    assert exported.posterior_predictive["y"].dtype.kind == "i"
    expected = fit.predict(x, trials=20).repeat(counts)
    assert_allclose(exported.posterior_predictive["y"].mean(["chain", "draw"]), expected, atol=0.2)
    assert exported.posterior_predictive["y"].shape == exported.log_likelihood["y"].shape

    monkeypatch.setattr(replicates, "MOST_EXPORTED_REPLICATES", 4 * 10 * counts.sum())
    short = fit.to_arviz(log_likelihood=False)
    assert short.posterior_predictive["y"].shape == (4, 10, counts.sum())
    check = getattr(az, "plot_ppc", None) or az.plot_ppc_dist
    check(short)
    assert plt.get_fignums()
