"""ArviZ, SciPy's gaussian_kde, notebooks and matplotlib."""

from html.parser import HTMLParser

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import fastlap as fl

NAME = "<img src=x onerror=alert(1)> a/b & $c$"


def frame(rng, n=60):
    x = rng.normal(size=n)
    return pd.DataFrame({NAME: x, "noise": rng.normal(size=n)}), 1 + 2 * x + rng.normal(size=n)


@pytest.mark.parametrize("method", ["auto", "laplace", "mcmc"])
def test_loo_against_the_exact_predictive_densities(method, rng):
    X, y = frame(rng)
    fit = fl.glm(X, y, family=fl.families.Gaussian(1), prior=fl.priors.Normal(3), method=method, rng=0)
    design = np.column_stack([np.ones(len(y)), X])
    precision = np.linalg.inv(9 * design @ design.T + np.eye(len(y)))
    exact = stats.norm(0, precision.diagonal() ** -0.5).logpdf(precision @ y / precision.diagonal())
    data = fit.to_arviz()
    loo = az.loo(data, pointwise=True)
    found = loo.loo_i if az.__version__.startswith("0.") else loo.elpd_i
    # An importance estimate from about 1500 effective draws, whose log weights have this sd.
    errors = data.log_likelihood["y"].std(("chain", "draw")).to_numpy() / np.sqrt(1500)
    assert np.all(np.abs(found - exact) < 6 * errors + 1e-3)
    summary = az.summary(data, round_to=6)
    assert list(summary.index) == ["Intercept", "_img src=x onerror=alert(1)> a_b & $c$", "noise"]
    assert np.all(np.abs(summary["mean"].astype(float) - fit.mean) < 0.1 * fit.sd)
    assert summary["r_hat"].astype(float).max() < 1.02


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # pandas, on ArviZ's own code
def test_compare_and_netcdf(rng, tmp_path):
    X, y = frame(rng)
    weights = np.append([0, 0], np.ones(58))
    fits = {name: fl.glm(X[[name]], y, family="gaussian", weights=weights, method="mcmc", rng=0) for name in X}
    data = {name: fit.to_arviz(flat=True) for name, fit in fits.items()}
    assert list(az.compare(data).index) == [NAME, "noise"]
    data[NAME].to_netcdf(tmp_path / "fit.nc")
    back, fit = az.from_netcdf(tmp_path / "fit.nc"), fits[NAME]
    assert_array_equal(back.posterior["parameter"], fit.draws.values)
    assert list(back.posterior["name"].to_numpy()) == fit.names
    assert_array_equal(back.observed_data["y"].sel(row=range(2, 60)), y[2:])
    assert_array_equal(back.log_likelihood["y"].to_numpy().reshape(-1, 58), fit.log_likelihood()[:, 2:])
    assert back.posterior.attrs["check"] == fit.check


@pytest.mark.parametrize("source", ["fit", "draws"])
def test_each_named_parameter_is_a_variable_that_arviz_and_netcdf_accept(source, rng, tmp_path):
    names = ["mu", "L[1,1]", "L[2,1]", "L[1,2]", "L[2,2]", "a/b", "a_b", "chain", "sample", "L_dim_0", "g[T.b]", "(x) "]
    X = pd.DataFrame(rng.normal(size=(200, len(names))), columns=names)
    fit = fl.glm(X, X @ np.arange(len(names)), family=fl.families.Gaussian(1), intercept=False, method="mcmc", rng=0)
    (fit if source == "fit" else fit.draws).to_arviz().to_netcdf(tmp_path / "fit.nc")
    data = az.from_netcdf(tmp_path / "fit.nc")
    scalars = {"mu": 0, "a_b_": 5, "a_b": 6, "chain_": 7, "sample_": 8, "L_dim_0": 9, "g[T.b]": 10, "_x)_": 11}
    assert set(data.posterior.data_vars) == {"L", *scalars}
    for name, column in scalars.items():
        assert_array_equal(data.posterior[name], fit.draws.values[..., column])
    assert_array_equal(data.posterior["L"].sel(L_dim_0_=2, L_dim_1=1), fit.draws.values[..., 2])
    summary = az.summary(data, round_to=6)
    assert len(summary) == len(names)
    assert float(summary["mean"]["L[1, 2]"]) == pytest.approx(fit.mean[3], abs=1e-6)
    assert az.extract(data).sizes["sample"] == len(fit.draws.pooled)


def test_coordinates_without_names_of_their_own_stay_in_one_variable(rng):
    unnamed = fl.fit(fl.Custom(lambda v: stats.norm.logpdf(v).sum(), [0.0, 0.0]), method="laplace")
    for fit in (unnamed, fl.density(rng.normal(size=50), method="laplace")):
        posterior = fit.to_arviz().posterior
        assert list(posterior.data_vars) == ["parameter"]
        assert list(posterior["name"].to_numpy()) == fit.names


def test_large_log_likelihoods_are_left_out_unless_asked_for(rng, monkeypatch):
    fit = fl.fit(fl.GLM(*frame(rng), family="gaussian"), rng=0)
    monkeypatch.setattr("fastlap.engine.results.posterior.MAX_DEFAULT_LOG_LIKELIHOODS", 1000)
    assert not hasattr(fit.to_arviz(), "log_likelihood")
    assert fit.to_arviz(log_likelihood=True).log_likelihood["y"].shape[2] == 60
    with pytest.raises(TypeError, match="has no rows"):
        fl.fit(fl.Custom(lambda v: stats.norm.logpdf(v[0]), [0.0]), method="laplace").to_arviz(log_likelihood=True)


@pytest.mark.parametrize("columns", [(), (2,)])
def test_a_densitys_rows_come_from_the_caller(columns, rng):
    x = rng.normal(size=(300, *columns))
    fit = fl.density(x, rng=0)
    assert not hasattr(fit.to_arviz(), "log_likelihood")
    table = fit.to_arviz(x).log_likelihood["x"].to_numpy().reshape(-1, 300)
    low, high = np.log(fit.band(x, 0.5))
    assert np.all((low < np.median(table, axis=0)) & (np.median(table, axis=0) < high))
    with pytest.raises(ValueError, match="x has 1 value that is NaN"):
        fit.to_arviz(np.where(np.arange(x.size).reshape(x.shape), x, np.nan))


@pytest.mark.parametrize("d", [1, 2])
def test_a_density_stands_in_for_gaussian_kde(d, rng):
    x = rng.normal(size=(d, 2000))
    ours, theirs = fl.density(x.T, method="laplace"), stats.gaussian_kde(x)
    for points in [x[:, :50], x[:, 0], x[:, :d], *([0.5, x[0, :9].tolist()] if d == 1 else [])]:
        found = ours(points)
        assert found.shape == theirs(points).shape
        assert_allclose(found, stats.norm.pdf(np.reshape(points, (d, -1))).prod(axis=0), atol=0.03)
        assert_array_equal(ours.evaluate(points), found)
    assert (ours.d, ours.n) == (theirs.d, theirs.n)
    assert ours.resample().shape == x.shape  # an old SciPy rounds its own size down to 1999
    for size in (0, 5):
        assert ours.resample(size).shape == theirs.resample(size).shape
    assert_array_equal(ours.resample(5, seed=1), ours.resample(5, 1))
    with pytest.raises(ValueError, match=r"points has the shape \(50, 3\)"):
        ours(np.zeros((50, 3)))
    if d == 1:
        assert ours.integrate_box_1d(-1, 2) == pytest.approx(integrate.quad(ours.pdf, -1, 2)[0], abs=1e-7)
        assert (ours.integrate_box_1d(-np.inf, np.inf), ours.integrate_box_1d(np.inf, -np.inf)) == (1, -1)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def results(rng):
    X, y = frame(rng)
    model = fl.GLM(X, y, family=fl.families.Gaussian(1))
    unknown = fl.GLM(X, y, family=fl.families.Gaussian(1), prior=fl.priors.Normal(fl.Hyper(0.3, 30, name=NAME)))
    return [
        fl.glm(X, y, family="gaussian", rng=0),
        fl.density(X.round(), method="laplace"),
        fl.empirical_bayes(unknown, rng=0),
        fl.laplace(model),
        fl.sample(model, draws=50, rng=0),
    ]


def test_html_tables_hold_the_text_and_escape_names(rng):
    found = results(rng)
    for result in [*found, found[0].summary(), fl.accuracy(found[3], rng=0)]:
        page = Page(result._repr_html_())
        assert {"table", "td"} <= page.tags <= {"div", "table", "caption", "thead", "tbody", "tr", "th", "td", "p"}
        assert NAME in page.texts or isinstance(result, fl.Accuracy)
        assert " ".join(page.texts).split() == repr(result).split() or isinstance(result, fl.Laplace)


def test_plots_draw_on_the_axes_that_they_are_given(rng):
    regression, joint, hyper, *_ = results(rng)
    drawn = [regression, joint, joint.marginal(NAME), hyper, hyper.sensitivity(lambda v, h: v[:, 1], vectorized=True)]
    figure, axes = plt.subplots(len(drawn))
    open_figures = plt.get_fignums()
    for result, ax in zip(drawn, axes, strict=True):
        assert result.plot(ax=ax) is ax
        assert ax.has_data()
    figure.canvas.draw()
    assert plt.get_fignums() == open_figures
    plt.close(figure)


@pytest.mark.parametrize("method", ["rw", "hmc", "nuts"])
def test_sampler_statistics(method, rng):
    model = fl.GLM(rng.normal(size=(9, 2)), rng.poisson(0.3, 9), family="poisson", intercept=False)
    run = fl.sample(model, method=method, step_size=1.5, draws=300, rng=0)
    found = run.to_arviz().sample_stats
    assert np.ptp(found["lp"].to_numpy().ravel() - [model.logp(v) for v in run.pooled]) < 1e-10
    assert (found["n_steps"].sum(), found["diverging"].sum()) == (run.evaluations, run.divergences)
    assert run.divergences or method != "nuts"
    assert float(found["acceptance_rate"].mean()) == pytest.approx(run.acceptance_rate)
    assert (found["step_size"] == 1.5).all()


def test_statistics_stay_with_their_draws_as_a_run_is_thinned_and_extended(rng):
    model = fl.LogDensity(rng.beta(9, 9, 40), basis=fl.bases.BSpline(12, (0, 1)), prior=fl.priors.Normal(8))
    fit = fl.fit(model, method="mcmc", rng=0)
    lp = fit.to_arviz().sample_stats["lp"].to_numpy()
    assert lp.shape[1] > 1000
    assert np.ptp(lp.ravel() - fit.model.target().values(fit.draws.pooled)) < 1e-9


def test_a_series_names_its_axis(rng):
    ax = fl.density(pd.Series(rng.normal(size=50), name=NAME), method="laplace").plot()
    assert ax.get_xlabel() == NAME
    plt.close(ax.figure)
