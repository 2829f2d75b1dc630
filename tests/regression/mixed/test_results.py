"""What a mixed fit answers: effects, predictions, checks, plots, ArviZ and files."""

import functools
import pickle

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from support.mixed import PRIOR_SD, PRIORS, glm, grouped

DATA = grouped()


@functools.cache
def slopes():
    return glm("y ~ x + (x | g)", DATA)


@functools.cache
def counts(method="auto"):
    return glm("count ~ x + s(t) + (1 | g)", DATA, family="poisson", method=method)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_a_seen_group_is_predicted_by_its_effects():
    fit = slopes()
    effects = fit.random_effects("g")["mean"].unstack()
    own = effects.Intercept[DATA.g].to_numpy() + effects.x[DATA.g].to_numpy() * DATA.x
    assert_allclose(fit.predict() - fit.predict(population=True), own, atol=1e-5)
    assert_allclose(fit.predict(DATA[::-1]), fit.predict()[::-1], rtol=1e-6)


def test_the_population_needs_no_column_of_groups():
    fit = slopes()
    found = fit.predict({"x": [0.0, 1.0]}, population=True)
    assert np.all(np.abs([found[0], found[1] - found[0]] - fit.mean[:2]) < 0.1 * fit.sd[:2])


def test_an_unseen_group_is_an_error_unless_it_is_to_be_sampled():
    with pytest.raises(ValueError, match=r"g has the level 99.*new_levels='sample'"):
        slopes().predict({"x": [0.0], "g": [99]})
    with pytest.raises(ValueError, match="new_levels"):
        slopes().predict(new_levels="zero")


def test_a_new_group_has_the_spread_of_the_groups_and_shares_it_among_its_rows():
    fit, new = slopes(), {"x": [2.0, 2.0, 2.0], "g": [98, 98, 99]}
    own = fit.predict_draws(new, 4000, rng=0, new_levels="sample") - fit.predict_draws(
        new, 4000, rng=0, population=True
    )
    _, _, a, b, correlation, _ = fit.sample(20_000, rng=0).T
    variance = np.mean(a**2 + 4 * correlation * a * b + 4 * b**2)
    assert_array_equal(own[:, 0], own[:, 1])
    assert abs(np.corrcoef(own[:, 0], own[:, 2])[0, 1]) < 4.5 / np.sqrt(4000)
    assert np.mean(own[:, 0] ** 2) == pytest.approx(variance, abs=4 * stats.sem(own[:, 0] ** 2))


def test_the_mean_of_a_new_group_averages_over_groups():
    fit = glm("count ~ 1 + (1 | g)", grouped(3000, 300), family="poisson")
    intercept, sd = fit.sample(20_000, rng=0).T
    assert fit.predict({"g": [-1]}, new_levels="sample")[0] == pytest.approx(
        np.exp(intercept + sd**2 / 2).mean(), rel=0.02
    )


def test_an_effect_is_the_average_slope():
    fit, step = counts(), 1e-4
    for name in "xt":
        up, down = (fit.predict(DATA.assign(**{name: DATA[name] + move})).mean() for move in (step, -step))
        found = fit.effect(name).iloc[0]
        assert found["mean"] == pytest.approx((up - down) / (2 * step), abs=0.1 * found.sd)
    with pytest.raises(ValueError, match="random_effects"):
        fit.effect("g")


@pytest.mark.parametrize("levels", [12, 60])
def test_loo_against_the_closed_form(levels):
    """With the sds held, y is jointly normal. Of 60 levels, 20 have one row."""
    frame = grouped(100, levels)
    model = fl.GLM("y ~ x + (1 | g)", frame, family=fl.families.Gaussian(1), **PRIORS).at(0.8)
    X, Z = np.column_stack([np.ones(100), frame.x]), np.eye(levels)[frame.g]
    precision = np.linalg.inv(PRIOR_SD**2 * X @ X.T + 0.64 * Z @ Z.T + np.eye(100))
    exact = stats.norm.logpdf(precision @ frame.y / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    found = fl.MixedFit(fl.fit(model, rng=0, progress=False)).loo()
    # From 4000 draws, a row's error is about its leverage times its squared residual, over 60.
    assert_allclose(found.pointwise, exact, atol=0.02, rtol=0.03)
    assert found.elpd == pytest.approx(exact.sum(), abs=0.3)


def test_loo_finds_a_small_group_whose_rows_lie_far_apart(rng):
    """Given the sds, y is jointly normal. A steep x shows any mate that is read from the wrong row."""
    x, g = rng.normal(size=600), rng.permutation(600) // 2
    frame = pd.DataFrame({"x": x, "g": g, "y": 3 * x + rng.normal(0, 2, 300)[g] + rng.normal(size=600)})
    model = fl.GLM("y ~ x + (1 | g)", frame, family=fl.families.Gaussian(1), **PRIORS).at(2.0)
    covariance = PRIOR_SD**2 * (1 + np.outer(x, x)) + 4 * (g[:, None] == g) + np.eye(600)
    precision = np.linalg.inv(covariance)
    exact = stats.norm.logpdf(precision @ frame.y / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    found = fl.MixedFit(fl.fit(model, rng=0, progress=False)).loo()
    assert_allclose(found.pointwise, exact, atol=0.1, rtol=0.05)  # from 400 draws of the other effects


def test_loo_against_refits():
    frame, formula = grouped(120, 20), "count ~ x + (1 | g)"
    found = glm(formula, frame, family="poisson", **PRIORS).loo().pointwise
    for row in [*np.argsort(found)[:3], 0, 1]:
        means = glm(formula, frame.drop(row), family="poisson", **PRIORS).predict_draws(frame.loc[[row]], 4000, rng=0)
        likelihoods = stats.poisson.pmf(frame["count"][row], means[:, 0])
        error = stats.sem(likelihoods) / likelihoods.mean()
        assert found[row] == pytest.approx(np.log(likelihoods.mean()), abs=0.05 + 4 * error)


def test_loo_prefers_the_groups_that_made_the_data():
    assert slopes().loo().elpd > glm("y ~ x", DATA).loo().elpd + 10


def test_log_likelihoods_residuals_and_replicates():
    fit = counts()
    means = fit.predict_draws(size=4000, rng=0)
    expected = stats.poisson.logpmf(DATA["count"], means).mean(axis=0)
    assert_allclose(fit.log_likelihood().mean(axis=0), expected, rtol=1e-4)
    assert stats.kstest(fit.residuals(rng=0), "norm").pvalue > 1e-3
    replicates = fit.sample_predictive(size=4000, rng=0)
    assert np.abs((replicates.mean(axis=0) - fit.predict()) / stats.sem(replicates)).max() < 4.5


def test_ordinal_predictions_are_probabilities():
    frame = DATA.assign(grade=pd.cut(DATA.y, [-np.inf, -0.5, 0.7, np.inf], labels=["low", "mid", "high"]))
    found = glm("grade ~ x + (1 | g)", frame, family="ordinal").predict()
    assert_allclose(found.sum(axis=1), 1)
    assert_allclose(found.mean(), frame.grade.value_counts(normalize=True, sort=False), atol=0.02)


def test_trials_and_an_offset(rng):
    frame = DATA.assign(n=50, k=rng.binomial(50, special.expit(DATA.x + DATA.g / 6 - 2)))
    fit = glm("cbind(k, n - k) ~ offset(x) + (1 | g)", frame, family="binomial")
    effects = fit.random_effects().to_numpy()
    assert np.all(np.abs(effects[:, 0] - (np.arange(12) - 5.5) / 6) < 2 * effects[:, 1])


@pytest.mark.parametrize("method", ["auto", "mcmc", "laplace"])
def test_arviz_has_the_effects_by_level(method):
    fit = counts(method)
    exported = fit.to_arviz()
    effects = exported.posterior["1|g"]
    assert effects.g.values.tolist() == list(range(12))
    assert_allclose(effects.mean(("chain", "draw")), fit.random_effects()["mean"], atol=1e-5)
    assert float(arviz.rhat(exported, var_names=["sd(1|g)"])["sd(1|g)"]) < 1.01
    assert exported.posterior_predictive["y"].shape[2] == exported.log_likelihood["y"].shape[2] == len(DATA)


def test_a_smooth_is_plotted_with_its_straight_part_and_its_band():
    fit = counts()
    (ax,) = fit.plot_smooths()
    t, curve = ax.lines[0].get_data()
    eta = fit.predict_draws({"x": 0.0, "t": t}, 4000, "linear", rng=0, population=True).mean(axis=0)
    assert np.ptp(curve - eta) < 1e-4
    assert ax.get_xlabel() == "t"
    assert len(ax.collections) == 1


def test_the_caterpillar_is_in_order_and_keeps_labels_as_text():
    fit = glm("y ~ x + (x | g)", DATA.assign(g="$" + DATA.g.astype(str) + "^{$"))
    axes = fit.plot_random_effects()
    axes[0].figure.canvas.draw()
    order = fit.random_effects()["mean"].unstack().Intercept.sort_values(ascending=False).index
    assert [label.get_text() for label in axes[0].get_yticklabels()] == order.tolist()
    assert [ax.get_title() for ax in axes] == ["Intercept", "x"]


def test_the_other_plots_draw():
    assert len(counts().plot_check(rng=0)) == 3
    assert counts().plot_effect("t").get_xlabel() == "t"
    assert len(glm("y ~ s(x, z) + s(t, by=h)", DATA, method="laplace").plot_smooths()) == 2


def test_what_a_model_lacks_is_named():
    with pytest.raises(ValueError, match="no smooth"):
        slopes().plot_smooths()
    with pytest.raises(ValueError, match="groupings, 'g', not 'h'"):
        slopes().random_effects("h")
    with pytest.raises(TypeError, match=r"fl\.fit"):
        fl.sample(slopes().model)


@pytest.mark.parametrize("method", ["auto", "mcmc", "laplace"])
@pytest.mark.parametrize("by", ["file", "pickle"])
def test_a_fit_comes_back_whole(method, by, tmp_path):
    fit, new = counts(method), DATA[:5].assign(g=[0, 1, 2, 50, 50])
    fit.save(tmp_path / "fit")
    back = fl.load(tmp_path / "fit") if by == "file" else pickle.loads(pickle.dumps(fit))
    assert isinstance(back, fl.MixedFit)
    assert str(back) == str(fit)
    pd.testing.assert_frame_equal(back.random_effects(), fit.random_effects())
    assert_array_equal(*(one.predict(new, level=0.9, new_levels="sample") for one in (back, fit)))
    assert_array_equal(*(one.plot_smooths()[0].lines[0].get_ydata() for one in (back, fit)))


@pytest.mark.parametrize("new_levels", ["raise", "sample"])
def test_a_known_group_of_another_type_is_not_taken_for_a_new_one(new_levels):
    by_text = glm("y ~ x + (1 | g)", pd.DataFrame(DATA).astype({"g": str}))
    for fit, label in (slopes(), "3"), (by_text, 3), (by_text, 3.0):
        with pytest.raises(ValueError, match=r"where the fit had '?3'?\. Give the column the type"):
            fit.predict({"x": [0.0], "g": [label]}, new_levels=new_levels)
    by_name, by_number = (slopes().predict({"x": [0.0], "g": [label]}, new_levels="sample") for label in ("new", -1))
    assert_array_equal(by_name, by_number)


def test_rows_without_their_groups_are_told_of_the_population():
    with pytest.raises(ValueError, match=r"lack the column `g`.*population=True"):
        slopes().predict({"x": [0.0]})


def test_loo_refits_a_lone_row_at_the_end_of_a_smooth(rng):
    x = np.append(rng.uniform(0, 1, 120), 1.6)
    frame = pd.DataFrame({"x": x, "y": np.append(rng.normal(size=120), 4)})
    fit = glm("y ~ s(x)", frame, **PRIORS)
    found = fit.loo()
    assert found.refits >= 1
    # The same prior and basis, with next to no weight on that row.
    weights = np.append(np.ones(120), 1e-9)
    refit = glm("y ~ s(x)", frame, weights=weights, weight_kind="counts", **PRIORS)
    likelihoods = np.exp(refit.log_likelihood()[:, -1] / weights[-1])
    error = stats.sem(likelihoods) / likelihoods.mean()
    assert found.pointwise[-1] == pytest.approx(np.log(likelihoods.mean()), abs=0.1 + 4 * error)
