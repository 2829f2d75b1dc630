"""Average slopes and contrasts, against sums over every row in every draw."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse, special

import fastlap as fl
from fastlap.regression.results import averages
from support.every_family import CASES, law_by_draw, simulate


def assert_summarises(frame, draws, within=1e-3):
    """`draws` has a column for each row of the frame. `within` is in its sds."""
    draws = draws.reshape(len(draws), -1)
    expected = np.array([draws.mean(axis=0), draws.std(axis=0), *np.quantile(draws, [0.025, 0.975], axis=0)]).T
    assert list(frame.columns) == ["mean", "sd", "low", "high"]
    assert np.max(np.abs(frame.to_numpy() - expected) / expected[:, 1:2]) < within


@pytest.fixture
def people(rng):
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 70, 400),
            "dose": rng.lognormal(size=400),
            "z": rng.normal(size=400) + 1000,
            "g": rng.choice(["a", "b", "$c$"], 400),
            "k": rng.integers(1, 4, 400),
            "smoke": rng.integers(0, 2, 400),
            "flag": rng.random(400) < 0.3,
        }
    )
    return frame.assign(y=rng.random(400) < special.expit((frame.age - 45) / 20 + frame.smoke - 0.5))


FORMULA = "y ~ bs(age, df=4) + smoke * log(dose) + age:flag + g + C(k, Treatment(2)) + z"


@pytest.mark.parametrize("name", CASES)
def test_slopes_and_steps_in_every_family(name, rng, monkeypatch):
    case = CASES[name]
    X, y = simulate(case, rng, 700)
    X[:, 1] = X[:, 1] > 0
    weights = rng.integers(1, 4, 700)
    fit = fl.glm(X, y, weights=weights, rng=rng, **case.options)
    draws = fit._answer.points[:: 1 + len(fit._answer.points) // 4000]

    def average(rows):
        return np.average(law_by_draw(case, fit, draws, rows).mean(), axis=1, weights=weights)

    slopes = (average(X + np.array([1e-4, 0])) - average(X - np.array([1e-4, 0]))) / 2e-4
    steps = average(X * [1, 0] + [0, 1]) - average(X * [1, 0])
    monkeypatch.setattr(averages, "EVALUATIONS", 1)  # so that the rows are sampled, as they are in large data
    # The reference may have other draws, or stand against a closed form. Its quantiles have an error of 0.045 sd.
    assert_summarises(fit.effect("x[0]"), slopes, within=0.18)
    assert_summarises(fit.effect("x[1]"), steps, within=0.18)


def test_sampling_the_rows_changes_little(rng, monkeypatch):
    X, y = simulate(CASES["poisson"], rng, 3000, 10)
    fit = fl.glm(sparse.csr_array(X), y, family="poisson", rng=rng)
    draws = fit._answer.points
    exact = draws[:, 3] * np.exp(draws[:, :1] + draws[:, 1:] @ X.T).mean(axis=1)
    assert_summarises(fit.effect("x[2]"), exact)
    monkeypatch.setattr(averages, "EVALUATIONS", 1)
    assert_summarises(fit.effect("x[2]"), exact, within=0.03)


def test_a_variable_changes_in_every_term(people, rng, tmp_path):
    fit = fl.glm(FORMULA, people, family="binomial", method="laplace", rng=rng)
    draws = fit._answer.points

    def probabilities(**changes):
        return special.expit(draws @ fit.model.predictors.matrix(people.assign(**changes)).T)

    for name in ("age", "dose", "z"):
        slopes = (probabilities(**{name: people[name] + 1e-6}) - probabilities(**{name: people[name] - 1e-6})) / 2e-6
        assert_summarises(fit.effect(name), slopes.mean(axis=1))
    for name, levels in {"smoke": [0, 1], "flag": [False, True], "g": ["$c$", "a", "b"], "k": [2, 1, 3]}.items():
        first, *others = (probabilities(**{name: level}).mean(axis=1) for level in levels)
        assert_summarises(fit.effect(name), (others - first).T)
    assert [list(fit.effect(name).index) for name in ("flag", "k")] == [["flag"], ["k[1 - 2]", "k[3 - 2]"]]

    fit.save(tmp_path / "fit")
    loaded = fl.load(tmp_path / "fit")
    for name in ("age", "g", "smoke"):
        pd.testing.assert_frame_equal(loaded.effect(name, X=people), fit.effect(name))
    with pytest.raises(ValueError, match=r"effect needs rows.*Pass X"):
        loaded.effect("age")


def test_a_linear_models_effect_is_its_coefficient(people, rng):
    fit = fl.glm("dose ~ age + smoke + g", people, rng=rng)
    effects = pd.concat([fit.effect(name, 0.8) for name in ("age", "smoke", "g")])
    assert np.max(np.abs(effects.to_numpy() - fit.to_frame(0.8).to_numpy()[1:-1]) / effects[["sd"]].to_numpy()) < 0.02


def test_counts_and_trials_are_copies(people):
    grouped = people.groupby(["age", "smoke"], as_index=False).agg(y=("y", "sum"), n=("y", "size"))
    counted = people.groupby(["age", "smoke", "y"], as_index=False).size()
    options = {"family": "binomial", "method": "laplace", "prior": fl.priors.Normal(5), "rng": 0}
    expected = fl.glm("y ~ age * smoke", people, **options).effect("smoke")
    assert_allclose(fl.glm("y ~ age * smoke", grouped, trials="n", **options).effect("smoke"), expected, rtol=1e-5)
    assert_allclose(fl.glm("y ~ age * smoke", counted, weights="size", **options).effect("smoke"), expected, rtol=1e-5)


def test_the_fit_keeps_its_own_copy_of_the_variables(people):
    columns = {name: np.array(people[name]) for name in people}
    fit = fl.glm(FORMULA, columns, family="binomial", method="laplace", rng=0)
    before = fit.effect("age")
    columns["age"][:] = 30
    columns["z"][:] = 0
    pd.testing.assert_frame_equal(fit.effect("age"), before)


@pytest.mark.parametrize(
    ("formula", "name", "message"),
    [
        ("y ~ age", "dose", "no variable called 'dose'. Its variables are: 'age'"),
        ("y ~ I(age > 40)", "age", "jumps as 'age' changes"),
        ("y ~ np.floor(age / 10)", "age", "no slope in 'age'"),
    ],
)
def test_what_has_no_effect_is_refused(people, formula, name, message):
    with pytest.raises(ValueError, match=message):
        fl.glm(formula, people, family="binomial", method="laplace").effect(name)


def test_rows_beyond_a_wall_have_no_finite_effect(rng):
    X, y = simulate(CASES["gamma, inverse"], rng, 200)
    fit = fl.glm(X, y, method="laplace", **CASES["gamma, inverse"].options)
    with pytest.raises(ValueError, match="infinite at some rows"):
        fit.effect("x[0]", X=X - 100)


@pytest.mark.parametrize("terms", ["age", "age + log(dose)"])
def test_an_offset_term_changes_with_its_variable(people, terms, rng):
    people["y"] = rng.poisson(2 * people.dose)
    fit = fl.glm(f"y ~ {terms} + offset(log(dose))", people, family="poisson", method="laplace", rng=rng)
    draws = fit._answer.points
    rates = np.exp(draws @ fit.model.predictors.matrix(people).T).mean(axis=1)
    power = draws[:, 2] if "dose" in terms else 0
    for X in (None, people):
        assert_summarises(fit.effect("dose", X=X), (1 + power) * rates)
    if "dose" in terms:
        assert_summarises(fit.effect("dose", offset=np.log(people.dose)), power * rates)


@pytest.mark.parametrize(("family", "model"), [("binomial", "logit"), ("probit", "probit"), ("poisson", "poisson")])
def test_against_statsmodels(family, model, rng):
    formulas = pytest.importorskip("statsmodels.formula.api")
    X, y = simulate(CASES[family], rng, 20_000)
    frame = pd.DataFrame({"x": X[:, 0], "d": 1 * (X[:, 1] > 0), "y": y})
    theirs = getattr(formulas, model)("y ~ x + d", frame).fit(disp=False).get_margeff(dummy=True)
    fit = fl.glm("y ~ x + d", frame, family=family, prior=fl.priors.Flat(), rng=rng)
    ours = pd.concat([fit.effect("x"), fit.effect("d")])
    # The promise, since a posterior of so many rows is all but the normal that the delta method gives.
    assert np.all(np.abs(ours["mean"] - theirs.margeff) < 0.1 * theirs.margeff_se)
    assert_allclose(ours["sd"], theirs.margeff_se, rtol=0.1)


def test_labelled_effects_share_a_legend_and_do_not_hide_each_other(rng):
    frame = pd.DataFrame({"x": rng.normal(size=200), "g": ["a", "_b"] * 100, "h": ["u", "u", "v", "v"] * 50})
    frame["y"] = np.where(frame["g"] == "a", 2, -1) * frame["x"] + rng.normal(0, 0.1, 200)
    fit = fl.glm("y ~ x * g + h", frame, rng=0)
    curves, points = Figure().subplots(2)
    for group in "a", "_b":
        fit.plot_effect("x", curves, X=frame[frame["g"] == group], label=group)
        fit.plot_effect("h", points, X=frame[frame["g"] == group], label=group)
    legend = curves.get_legend()
    slopes = {line.get_color(): np.polyfit(*line.get_data(), 1)[0] for line in curves.lines[::2]}
    assert [text.get_text() for text in legend.get_texts()] == ["a", "_b"]
    assert_allclose([slopes[handle.get_color()] for handle in legend.legend_handles], [2, -1], atol=0.05)
    assert "E[y]" in curves.get_ylabel()
    assert np.all(points.lines[1].get_xdata() > points.lines[0].get_xdata())
