"""A GLM's default priors yield to the data, ignore how the columns are coded, and keep thin data sensible."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlap as fl
from benchmarks.calibration import regressions
from fastlap.families import Family, Robit
from fastlap.priors import Flat, Normal, StudentT
from fastlap.sklearn import GLMClassifier
from support.data import DATA

FAMILIES = ["gaussian", "binomial", "probit", Robit(3), "poisson", "negative_binomial"]
DISCRETE = FAMILIES[1:]


def respond(family, eta, rng):
    return 1.0 * regressions.respond("robit" if isinstance(family, Robit) else family, eta, rng)[0]


def laplace(X, y, family="binomial", **options):
    return fl.laplace(fl.GLM(X, y, family=family, **options))


def linear(lap, X):
    """The mode and sd of the linear predictor, for a model that added its own intercept or had none."""
    design = np.column_stack([np.ones(len(X))] * lap.model.layout.added + [X])
    p = design.shape[1]
    return design @ lap.mode[:p], np.linalg.norm(design @ lap.root[:p], axis=1)


def assert_same_fit(one, other, tolerance):
    (means, sds), (other_means, other_sds) = one, other
    assert np.all(np.abs(means - other_means) < tolerance * sds)
    assert_allclose(sds, other_sds, rtol=tolerance)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n", "p"), [(500, 3), (3000, 37), (40_000, 6)])
def test_the_precision_is_that_of_pseudo_observations_shared_by_leverage(simd_path, store, n, p, rng):
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.5)
    y = rng.poisson(np.exp(3 + X[:, 0] * 2))
    design = np.column_stack([np.ones(n), X])
    eta, level = design @ laplace(X, y, "poisson", prior=Flat()).mode, np.log((y.sum() + 0.5) / n)
    leverages = np.sum(np.linalg.qr(design * np.exp(eta / 2)[:, None])[0] ** 2, axis=1)
    expected = design.T * leverages / np.maximum(2.5, np.abs(eta - level) / 2) ** 2 @ design
    form = fl.GLM(store(X), y, family="poisson").prior.form(["a"] * (p + 1))
    assert_allclose(form.precision, expected, atol=1e-5 * expected.diagonal().min())
    assert_allclose(form.mean, np.append(level, np.zeros(p)))
    assert form.log_constant == pytest.approx(np.linalg.slogdet(expected / (2 * np.pi))[1] / 2, abs=1e-4)


def calendar_designs(n, rng):
    """Each as it is written, the same model in well-scaled columns, and the linear predictor."""
    year, group, z = 1.0 * rng.integers(2015, 2025, n), 1.0 * rng.integers(0, 2, n), rng.normal(size=n)
    t, gap = year - 2020, rng.normal(size=n)
    return {
        "interaction": (
            np.column_stack([year, group, year * group]),
            np.column_stack([t, group, t * group]),
            t * group / 2,
        ),
        "square": (year[:, None] ** [1, 2], t[:, None] ** [1, 2], 1 - t**2 / 8),
        "cubic": (year[:, None] ** [1, 2, 3], t[:, None] ** [1, 2, 3], t**3 / 50),
        "quartic": (year[:, None] ** [1, 2, 3, 4], t[:, None] ** [1, 2, 3, 4], -(t**4) / 200),
        "nearly equal": (np.column_stack([z, z + gap / 2**20]), np.column_stack([z, gap / 2**20]), gap),
    }


@pytest.mark.parametrize("design", ["interaction", "square", "cubic", "quartic", "nearly equal"])
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_uncentred_products_agree_with_maximum_likelihood(family, design, rng):
    written, scaled, eta = calendar_designs(1000, rng)[design]
    y, last = respond(family, eta, rng), written.shape[1]
    default, flat = laplace(written, y, family), laplace(scaled, y, family, prior=Flat())
    assert abs(default.mode[last] - flat.mode[last]) < 0.2 * flat.sd[last]
    assert default.sd[last] == pytest.approx(flat.sd[last], rel=0.03)
    expected = linear(laplace(scaled, y, family), scaled)
    # The coefficients of a quartic in the year cancel to 12 digits in any prediction that is made from them.
    rounding = 4 * np.finfo(float).eps * np.max(np.abs(written) @ np.abs(default.mode[1 : last + 1]) / expected[1])
    assert_same_fit(linear(default, written), expected, 1e-4 + rounding)


def test_an_interaction_with_the_year_through_a_formula_and_an_estimator(rng):
    X, scaled, eta = calendar_designs(1000, rng)["interaction"]
    y = respond("binomial", eta, rng)
    fit = fl.glm("y ~ year*g", {"year": X[:, 0], "g": X[:, 1], "y": y}, family="binomial", rng=0)
    flat = fl.glm(scaled, y, family="binomial", prior=Flat(), rng=0)
    assert_allclose(fit.interval()[3], flat.interval()[3], atol=0.2 * flat.sd[3])
    assert GLMClassifier(random_state=0).fit(X, y).coef_[0, 2] == pytest.approx(fit.mean[3], abs=0.01 * fit.sd[3])


def test_the_skewness_of_recoded_coefficients_against_mcmc(rng):
    X, _, eta = calendar_designs(300, rng)["square"]
    model = fl.GLM(X, respond("poisson", eta - 1, rng), family="poisson")
    assert len(model.coordinates.shear.moved) > 1
    found, draws = fl.theory.next_order(fl.laplace(model)), fl.sample(model, draws=50_000, rng=0, progress=False)
    error = np.sqrt(6 / draws.ess_tail.min())
    assert np.all(np.abs(found.skewness) > 5 * error)
    assert_allclose(found.skewness, stats.skew(draws.pooled), atol=4 * error + found.fourth_order**1.5)


@pytest.mark.parametrize("separated", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_no_recoding_changes_the_fit(family, separated, rng):
    dummies, z = np.eye(4)[np.arange(120) % 4], rng.normal(size=120)
    y = respond(family, z / 2 + dummies @ [0.5, 0, -0.5, 1], rng) * (1 - separated * dummies[:, 0])
    X = np.column_stack([dummies[:, 1:], z])
    expected = linear(laplace(X, y, family), X)
    mixed, no_intercept = X @ rng.normal(size=(4, 4)) + rng.normal(0, 100, 4), np.column_stack([dummies, z])
    assert_same_fit(linear(laplace(mixed, y, family), mixed), expected, 1e-3)
    assert_same_fit(linear(laplace(no_intercept, y, family, intercept=False), no_intercept), expected, 1e-3)
    assert_same_fit(linear(laplace(no_intercept, y, family), no_intercept), expected, 1e-3)  # collinear


@pytest.mark.parametrize("family", ["binomial", "probit", Robit(3)], ids=str)
def test_trials_give_the_prior_that_single_rows_do(family, rng):
    X, trials = rng.normal(size=(8, 2)), rng.integers(1, 9, 8)
    successes = rng.binomial(trials, special.expit(2 * X[:, 0] - 1))
    outcomes = np.concatenate([np.arange(n) < k for n, k in zip(trials, successes, strict=True)])
    grouped, single = laplace(X, successes, family, trials=trials), laplace(X.repeat(trials, 0), outcomes, family)
    assert_same_fit(linear(grouped, X), linear(single, X), 1e-6)


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_recoded_columns_wherever_they_are_stored(family, rng, tmp_path):
    written, scaled, eta = calendar_designs(180_000, rng)["cubic"]
    dummies = np.eye(3)[rng.integers(3, size=len(eta))]
    X, y = np.column_stack([written, dummies]), respond(family, eta, rng)
    scaled = np.column_stack([scaled, dummies[:, 1:]])
    np.save(tmp_path / "X.npy", X)
    expected = linear(laplace(scaled, y, family), scaled[:50])
    for held in [X, sparse.csr_array(X), np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X, (70_000, 6))]:
        assert_same_fit(linear(laplace(held, y, family), X[:50]), expected, 1e-3)


def test_a_recoded_model_in_the_users_coordinates(rng):
    X, _, eta = calendar_designs(200, rng)["interaction"]
    y = respond("poisson", eta / 2, rng)
    fit = fl.glm(X, y, family="poisson", rng=0)
    v, model = fit.sample(1, 0)[0], pickle.loads(pickle.dumps(fit.model))
    rows = stats.poisson(np.exp(v[0] + X @ v[1:])).logpmf(y)
    assert_allclose(fit.log_likelihood(v)[0], rows, atol=1e-8)
    assert model.with_prior(Flat()).logp(v) == pytest.approx(rows.sum())
    given = fl.GLM(X, y, family="poisson", prior=model.prior)
    assert given.logp(v) == pytest.approx(model.logp(v), abs=1e-6)
    assert_allclose(given.grad(v), model.grad(v), rtol=1e-6)
    assert_allclose(given.hessian(v), model.hessian(v), rtol=1e-6)


@pytest.mark.parametrize("family", DISCRETE, ids=str)
def test_no_event_in_a_group_of_five_is_no_evidence(family, rng):
    group = np.arange(2000) < 5
    fit = fl.glm(group, (rng.random(2000) < 0.1) & ~group, family=family, rng=0)
    low, high = fit.interval()[1]
    assert -8 < low < 0 < high
    assert fit.predict([1], level=0.95)[2][0] > 0.15  # five rows without an event have a chance of 0.44 at this risk


def test_a_rare_group_without_an_effect_is_seldom_given_one():
    """Over the exact law of its number of events."""
    rows, exclusions = np.array([[0], [1]]), 0
    for events in range(6):
        fit = fl.glm(rows, [1000, events], family="binomial", trials=[9995, 5], rng=0)
        exclusions += stats.binom(5, 0.1).pmf(events) * (np.prod(fit.interval()[1]) > 0)
    assert exclusions < 0.1
    assert fl.glm(rows, [1000, 0], family="binomial", trials=[9995, 5], rng=0).predict([1], level=0.95)[2] > 0.2


def test_no_event_in_a_large_group_is_strong_evidence():
    fit = fl.glm([0, 1], [1000, 0], family="binomial", trials=[10_000, 1000], rng=0)
    assert 0.001 < fit.predict([1], level=0.95)[2][0] < 0.01  # the rule of three gives 0.003


@pytest.mark.parametrize("far", [9999, 1e9, 1e13])
@pytest.mark.parametrize("family", ["binomial", "probit"])
def test_a_rightly_classified_outlier_changes_nothing(family, far, rng):
    x = rng.normal(size=300)
    y = respond(family, 2 * x, rng)
    fit, without = laplace(np.append(x, far), np.append(y, 1), family), laplace(x, y, family)
    assert_same_fit((fit.mode, fit.sd), (without.mode, without.sd), 0.01)


@pytest.mark.parametrize(
    ("make", "slope"), [(lambda rng: rng.lognormal(0, 2, 1000), 1), (lambda rng: rng.normal(size=1000), 30)]
)
def test_skewed_predictors_and_strong_effects_are_covered(make, slope, rng):
    covered = 0
    for _ in range(100):
        x = make(rng)
        low, high = fl.glm(x, respond("binomial", slope * x - 2, rng), family="binomial", rng=rng).interval()[1]
        covered += low < slope < high
    assert covered >= stats.binom(100, 0.95).ppf(0.001)


@pytest.mark.parametrize("prior", [None, Normal(10)])
def test_a_far_row_that_a_subsample_misses(prior, rng):
    x = np.append(rng.normal(size=20_000), 1e4)
    y = rng.poisson(np.exp(np.append(x[:-1], 0) / 2))
    lap = laplace(x, y, "poisson", prior=prior)
    assert np.abs(lap.model.grad(lap.mode) * lap.sd).max() < 1e-6


def test_effects_far_past_the_priors_sd_come_through(rng):
    group = np.arange(200) == 0
    y = rng.normal(size=200) + 40 * group
    # A prior whose sd is half the effect moves it by 4 / 40 standard errors, which here are 1.
    assert laplace(group, y, "gaussian").mode[1] == pytest.approx(y[0] - y[1:].mean() - 0.1, abs=0.02)
    counts = laplace([0, 1], [10**9, 25], "poisson")
    assert counts.mode[1] == pytest.approx(np.log(25e-9), abs=0.1 * counts.sd[1])


def test_separated_data_keep_an_effect_of_firths_size():
    """In a two by two table, Firth's estimate adds one half to each cell."""
    lap = laplace([0, 1], [17, 13], trials=[66, 13])
    firth = special.logit(13.5 / 14) - special.logit(17.5 / 67)
    assert abs(lap.mode[1] - firth) < lap.sd[1]
    assert lap.mode[1] > 2 * lap.sd[1]


@pytest.mark.parametrize("n", [200, 50_000])
@pytest.mark.parametrize(("family", "noise"), [("binomial", None), ("gaussian", 1e-5)])
def test_copies_of_a_column_share_its_effect_and_leave_the_rest_to_the_prior(family, noise, n, rng):
    z = rng.normal(size=n)
    y = z + noise * rng.normal(size=n) if noise else respond(family, z, rng)
    single, lap = laplace(z, y, family), laplace(np.column_stack([z, 3 * z, 0 * z]), y, family)
    assert_allclose(lap.mode[1:4], np.array([1 / 2, 1 / 6, 0]) * single.mode[1], atol=1e-3 * single.sd[1])
    assert np.linalg.norm([1, 3] @ lap.root[1:3]) == pytest.approx(single.sd[1], rel=1e-3)
    assert np.all((lap.sd[1:4] > 0.5) & (lap.sd[1:4] < 3))
    assert "collinear" in str(lap.model.prior)


@pytest.mark.parametrize("p", [58, 150])
def test_about_as_many_columns_as_rows_or_more(p, rng):
    factors = rng.normal(size=(560, 3))
    X = (factors @ rng.normal(size=(3, p)) + rng.normal(size=(560, p))) * 10 ** rng.uniform(-3, 3, p) + 1000
    y = 2 * factors[:, 0] + rng.normal(size=560)
    mean, low, high = fl.glm(X[:60], y[:60], family="gaussian", rng=0).predict(X[60:], level=0.95)
    assert np.mean((mean - y[60:]) ** 2) < 0.75 * y.var()
    assert np.mean((low < 2 * factors[60:, 0]) & (2 * factors[60:, 0] < high)) > 0.9
    risks = fl.glm(X[:60], y[:60] > 0, family="binomial", rng=0).predict(X[60:])
    assert np.mean(np.log(np.where(y[60:] > 0, risks, 1 - risks))) > np.log(0.55)


def test_a_strong_effect_among_more_columns_than_rows(rng):
    X = rng.normal(size=(50, 100))
    low, high = fl.glm(X, 5 * X[:, 0] + rng.normal(size=50), family="gaussian", rng=0).interval()[1]
    assert 0 < low < 5 < high


def test_an_uncentred_product_among_more_columns_than_rows(rng):
    X, _, eta = calendar_designs(100, rng)["interaction"]
    X = np.column_stack([X, rng.normal(size=(100, 120))])
    model = fl.GLM(X, 2 * eta + rng.normal(size=100) / 2, family=fl.families.Gaussian(0.5))
    lap, form = fl.laplace(model), model.prior.form(model.names)
    assert abs(lap.mode[3] - 1) < 3 * lap.sd[3] < 1
    assert form.log_constant == pytest.approx(np.linalg.slogdet(form.root())[1] - 62 * np.log(2 * np.pi))


def test_redundant_columns_are_not_taken_for_too_many(rng):
    X, scaled, eta = calendar_designs(120, rng)["interaction"]
    person = np.arange(120) // 2
    y, dummies = eta + rng.normal(size=60)[person] + rng.normal(size=120) / 3, np.eye(60)[person]
    nested = np.column_stack([X, dummies, np.eye(30)[person // 2], np.eye(30)[person % 30]])
    lap, flat = laplace(nested, y, "gaussian"), laplace(np.c_[scaled, dummies[:, 1:]], y, "gaussian", prior=Flat())
    assert lap.mode[3] == pytest.approx(flat.mode[3], abs=0.2 * flat.sd[3])
    table = laplace(
        [[2019, 0, 1, 0], [2019, 1, 0, 2019], [2021, 0, 1, 0], [2021, 1, 0, 2021]], [500, 300, 500, 700], "poisson"
    )
    assert table.mode[4] == pytest.approx(np.log(7 / 3) / 2, abs=0.05 * table.sd[4])


def test_many_columns_that_separate_the_outcomes_predict_as_well_as_a_tuned_ridge():
    X, y = load_breast_cancer(return_X_y=True)
    tuned = make_pipeline(StandardScaler(), LogisticRegression())
    risks = [cross_val_predict(one, X, y, method="predict_proba") for one in (GLMClassifier(random_state=0), tuned)]
    ours, theirs = (-np.log(risk[np.arange(len(y)), y]) for risk in risks)
    assert np.mean(ours - theirs) < 3 * np.std(ours - theirs) / np.sqrt(len(y))


def test_the_ridge_for_separated_data_leaves_an_uncentred_product_to_the_data(rng):
    X, _, eta = calendar_designs(150, rng)["interaction"]
    fit = fl.glm(
        np.column_stack([X, rng.normal(size=(150, 15))]),
        eta + rng.normal(size=150) / 99 > 0.25,
        family="binomial",
        rng=0,
    )
    assert "separate" in str(fit.model.prior)
    assert fit.interval()[3, 0] > 0
    assert fit.mean[3] > np.abs(fit.mean[4:]).max()  # a ridge alone would leave it a thousandth of these null slopes


def test_a_robits_unknown_df_is_not_held_up_by_the_prior(rng):
    x = rng.normal(size=2000)
    y, family = rng.random(2000) < stats.t(0.5).cdf(10 * x), Robit(fl.Hyper(0.3, 30))
    default, wide = (fl.glm(x, y, family=family, prior=prior, rng=0) for prior in (None, Normal(1000)))
    assert np.all(np.abs(default.mean - wide.mean) < 0.5 * wide.sd)


def test_a_saturated_table_of_counts_is_reproduced(rng):
    frame = pd.DataFrame({"a": np.arange(36) % 6, "b": np.arange(36) // 6, "y": rng.integers(30, 3000, 36)})
    fit = fl.glm("y ~ C(a)*C(b)", frame, family="poisson", rng=0)
    assert np.all(np.abs(fit.predict(frame) - frame.y) < 0.1 * np.sqrt(frame.y))


@pytest.mark.parametrize("seed", range(6))
def test_predictions_from_few_overdispersed_counts(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(100, 5)), rng.negative_binomial(0.1, 0.25, 100)
    (mean, low, high), (again, *_) = (
        fl.glm(X, y, family="negative_binomial", rng=k).predict(X, level=0.95) for k in (0, 1)
    )
    assert np.all((low < mean) & (mean < high))
    assert mean.max() < 10 * y.max()
    assert np.all(np.abs(np.log(mean / again)) < 0.1 * np.log(high / low))  # 0.4 sd, for two answers of 0.2 each


def test_an_average_of_lognormal_draws_is_steadier_than_the_plain_one_and_no_more_biased(rng):
    draws = np.exp(2 * rng.normal(size=(400, 4000)))
    ratios, plain = fl.families.Poisson().average_of_draws(draws) / np.exp(2), draws.mean(axis=1) / np.exp(2)
    assert np.mean((ratios - 1) ** 2) < np.mean((plain - 1) ** 2)
    assert abs(ratios.mean() - 1) < plain.std()


def test_the_shapes_prior_reaches_as_far_as_the_data_allow(rng):
    y = rng.negative_binomial(0.5, 0.2, 150)
    model = fl.GLM(np.empty((150, 0)), y, family="negative_binomial")
    shapes = np.geomspace(0.1, 10, 2000)
    profile = stats.nbinom(shapes[:, None], (shapes / (shapes + y.mean()))[:, None]).logpmf(y).sum(axis=1)
    profile -= np.log(150 / (1 / y.mean() + 1 / shapes)) / 2  # the intercept is integrated out
    limit = shapes[profile > profile.max() - 2].max()
    assert float(model.notes()[-1].split()[-1]) == pytest.approx(limit, rel=0.02)
    assert fl.GLM(np.empty((150, 0)), y, family="negative_binomial", prior=Normal(0.1)).notes()[-1] == model.notes()[-1]


@pytest.mark.parametrize("design", regressions.DESIGNS, ids=lambda design: design.__name__)
def test_default_intervals_cover_the_truth(design):
    found = [
        outcome
        for family in regressions.FAMILIES[:6]
        for outcome in regressions.outcomes(design, family, 12, seed=0, rows=(100, 1500), only_regular=True)
    ]
    share = regressions.coverage(found)[0]
    assert len(found) >= 12
    assert share > 0.95 - 3.5 * np.sqrt(0.95 * 0.05 / len(found))  # as if a regression's coefficients missed together


@pytest.mark.parametrize("name", regressions.ORDINAL_LINKS)
def test_strong_ordinal_effects_are_not_shrunk(name, rng):
    """Every pseudo-observation pulls on the common scale of the slopes and cuts, so many of them show a bias most."""
    noise, errors = regressions.ORDINAL_LINKS[name], []
    slopes = np.full(16, 1.5 * stats.logistic.pdf(0) / noise.pdf(0))
    cuts = np.linalg.norm(slopes) * np.array([-1.2, -0.4, 0.4, 1.2])
    for _ in range(150):
        X = rng.normal(size=(500, len(slopes)))
        y = np.digitize(X @ slopes + noise.rvs(size=len(X), random_state=rng), cuts)
        fit = fl.glm(X, y, family=regressions.GIVEN_AS.get(name, name), rng=rng)
        errors.append(np.log(fit.mean[: len(slopes)].mean() / slopes[0]))
    assert abs(np.mean(errors)) < 0.4 * np.std(errors)


def test_the_study_calls_ordinal_groups_that_share_no_category_irregular():
    """Each group straddles a cut of its own, so it informs its own slope only if the gaps are known."""
    group = np.repeat([-1.0, 0.0, 1.0], 1000)[:, None]
    apart = stats.norm.cdf(np.array([-20, -10, 0, 20]) - 20 * group)
    overlapping = stats.norm.cdf(np.array([-1, -0.5, 0, 1]) - group)
    dummies = np.column_stack([group == 0, group == 1])
    assert regressions.least_events_with_cuts(dummies, apart) < 0.01
    assert regressions.least_events_with_cuts(dummies, overlapping) > 100


class TestLogConcave:
    def test_it_is_not_assumed(self, rng):
        class Unclaimed(fl.families.Poisson):
            log_concave = Family.log_concave

        fit = fl.glm(rng.normal(size=50), rng.poisson(2, 50), family=Unclaimed(), rng=0)
        assert not fit.model.traits.log_concave
        assert "search found no other mode" in fit.diagnostics


class TestConflict:
    @pytest.fixture
    def births(self):
        return pd.read_csv(DATA / "birthwt.csv")

    @pytest.mark.parametrize("method", ["auto", "laplace"])
    def test_a_prior_in_the_wrong_units_is_used_and_named(self, births, method):
        fit = fl.glm("bwt ~ lwt + ftv", births, family="gaussian", prior=Normal(100), method=method, rng=0)
        assert fit.mean[1] > 15
        (line,) = [line for line in str(fit).splitlines() if "conflicts" in line]
        assert "Intercept = 23" in line
        assert "lwt = 4." in line
        assert "ftv" not in line
        assert "conflicts" in fit._repr_html_()

    def test_a_conflict_that_is_blamed_on_the_noise(self, births):
        assert "Intercept = 23" in str(fl.glm("bwt ~ lwt", births, family="gaussian", prior=Normal(0.01), rng=0))

    @pytest.mark.parametrize("family", DISCRETE, ids=str)
    @pytest.mark.parametrize("prior", [Normal(0.03), StudentT(1000, 0.02)], ids=["normal", "t"])
    def test_every_family(self, family, prior, rng):
        X = rng.normal(size=(300, 2))
        fit = fl.glm(X, respond(family, X[:, 1], rng), family=family, prior=prior, method="laplace")
        assert "x[1] =" in str(fit)

    def test_a_prior_that_is_right_is_left_in_peace(self, rng):
        alarms = 0
        for _ in range(150):
            X, truth = rng.normal(size=(60, 4)), rng.normal(0, 0.3, 5)
            y = respond("poisson", truth[0] + X @ truth[1:], rng)
            alarms += "conflicts" in str(fl.glm(X, y, family="poisson", prior=Normal(0.3), method="laplace"))
        assert alarms <= stats.binom(150, 0.01).ppf(0.999)

    def test_a_conflict_among_collinear_columns(self, rng):
        group = rng.integers(3, size=300)
        y = 3000 + 300 * group + 500 * rng.normal(size=300)
        fit = fl.glm(np.eye(3)[group], y, family="gaussian", prior=Normal(10), rng=0)
        assert "conflicts with the data on Intercept" in str(fit)

    def test_what_the_data_leave_free_is_no_conflict(self, rng):
        z = rng.normal(size=200)
        prior = Normal([3, 3, 0.1], mean=[0, -50, 50])
        assert "conflicts" not in str(fl.glm(np.c_[z, z], rng.poisson(1, 200), family="poisson", prior=prior, rng=0))

    def test_it_outlasts_the_workers(self, rng):
        X = rng.normal(size=(2000, 2))
        fit = fl.glm(da.from_array(X, 700), rng.poisson(np.exp(X[:, 1])), family="poisson", prior=Normal(0.01), rng=0)
        assert "x[1] = " in str(pickle.loads(pickle.dumps(fit)))
