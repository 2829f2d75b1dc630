"""A GLM's weights as counts and as sampling weights."""

import pickle

import arviz as az
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import fastlap as fl
from benchmarks.calibration import regressions, surveys
from fastlap.families import Robit
from fastlap.priors import Flat, Normal
from fastlap.sklearn import GLMClassifier, GLMRegressor

FAMILIES = ["gaussian", "binomial", "probit", Robit(3), "poisson", "negative_binomial"]


def survey(family, n, rng):
    X = rng.normal(size=(n, 2))
    y = 1.0 * regressions.respond("robit" if isinstance(family, Robit) else family, X[:, 0] / 2, rng)[0]
    return X, y, rng.uniform(500, 3000, n) * np.where(y > 0, 1, 4)


def sampled(X, y, weights, family, **options):
    return fl.glm(X, y, family=family, weights=weights, weight_kind="sampling", rng=0, **options)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 50)])
@pytest.mark.parametrize("scale", [lambda w: w, lambda w: w / w.sum(), lambda w: w * 1e-30])
def test_weights_that_are_plainly_not_counts_are_refused(scale, store, rng):
    X, y, weights = survey("poisson", 189, rng)
    with pytest.raises(ValueError, match=r"fractional and have a mean of .* weight_kind='sampling'"):
        fl.glm(store(X), y, family="poisson", weights=scale(weights))


def test_counts_may_be_large_or_fractional_or_declared(rng):
    X, y, weights = survey("poisson", 100, rng)

    def precision(weights, **options):
        return fl.laplace(fl.GLM(X, y, family="poisson", prior=Flat(), weights=weights, **options)).precision

    assert_allclose(precision(weights, weight_kind="counts"), weights.mean() * precision(weights / weights.mean()))
    assert_allclose(precision(np.full(100, 0.1) * 30_000), 3000 * precision(None))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_kind": "survey", "weights": 2}, "weight_kind must be one of 'counts', 'sampling', not 'survey'"),
        ({"weight_kind": "sampling"}, "without weights"),
        ({"weight_kind": "sampling", "weights": 0}, "weights sum to 0"),
        ({"weight_kind": "sampling", "weights": 1e308}, "overflows"),
        ({"weight_kind": "sampling", "weights": [1, 1, 0, 0, 0, 0]}, "2 rows leave too few"),
        ({"weight_kind": "sampling", "weights": 2, "family": Robit(fl.Hyper(1, 9))}, "Give df a value"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        fl.glm(np.arange(6), [0, 1, 0, 1, 1, 0], **{"family": "binomial", **options})


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("prior", [None, Flat(), Normal(100)])
def test_the_covariance_is_the_sandwich(family, prior, rng):
    X, y, weights = survey(family, 5000, rng)
    design, estimate = np.column_stack([np.ones(5000), X]), np.zeros(3)
    for _ in range(30):
        eta = design @ estimate
        means = {"gaussian": eta, "binomial": special.expit(eta), "poisson": np.exp(eta)}[family]
        variances = {"gaussian": 1, "binomial": means * (1 - means), "poisson": means}[family]
        bread = np.linalg.inv(design.T * weights * variances @ design)
        estimate = estimate + bread @ design.T @ (weights * (y - means))
    cov = bread @ (design.T * (weights * (y - means)) ** 2 @ design) @ bread
    fit = sampled(
        X + 1000, y, weights, family, prior=prior if isinstance(prior, Flat | None) else Normal([1e6, 99, 99])
    )
    assert_allclose(fit.mode[1:3], estimate[1:], atol=0.03 * np.sqrt(cov[1, 1]))
    assert_allclose(fit.laplace.sd[1:3], np.sqrt(np.diag(cov))[1:], rtol=0.01)
    assert fit.log_evidence is None
    assert "sampling weights" in str(fit)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_sampling_weights_on_any_scale_and_wherever_they_are_held(family, rng):
    X, y, weights = survey(family, 400, rng)
    weights[:7] = 0
    expected = sampled(X[7:], y[7:], weights[7:], family, method="laplace")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": weights})
    for arguments in [
        (X, y, weights / weights.sum()),
        (sparse.csr_array(X), y, weights * 1e200),
        (da.from_array(X, 150), y, weights * 1e-200),
        ("y ~ a + b", frame, "w"),
    ]:
        fit = pickle.loads(pickle.dumps(sampled(*arguments, family, method="laplace")))
        assert_allclose(fit.interval(), expected.interval(), atol=1e-5 * expected.sd.min())


def test_sampling_weights_in_the_estimators(rng):
    for estimator, family in [(GLMClassifier, "binomial"), (GLMRegressor, "gaussian")]:
        X, y, weights = survey(family, 200, rng)
        with pytest.raises(ValueError, match="weight_kind"):
            estimator().fit(X, y, sample_weight=weights)
        fitted = estimator(weight_kind="sampling", random_state=0).fit(X, y, sample_weight=weights)
        assert_allclose(fitted.posterior_.interval(), sampled(X, y, weights, family).interval())


@pytest.mark.parametrize("design", surveys.DESIGNS, ids=lambda design: design.__name__)
def test_intervals_cover_under_unequal_chances(design, rng):
    shares = [surveys.covered(design, family, 400, rng)[:4].mean() for family in surveys.FAMILIES for _ in range(40)]
    assert abs(np.mean(shares) - 0.95) < 3.5 * np.std(shares) / np.sqrt(len(shares))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("own_weight", [0.1, 1, 10])
@pytest.mark.parametrize(("size", "risk"), [(5, 0.1), (60, 0.01)])
def test_a_group_that_expects_half_an_event_and_has_none_is_no_evidence(family, own_weight, size, risk, rng):
    group = np.arange(2000) < size
    weights = rng.uniform(1, 3, 2000) * np.where(group, own_weight, 1)
    low, high = sampled(group, (rng.random(2000) < risk) & ~group, weights, family).interval()[1]
    assert -8 < low < 0 < high


@pytest.mark.parametrize("ratio", [1e2, 1e4, 1e7])
def test_a_stratum_of_very_light_rows(ratio, rng):
    group = np.repeat([0, 1], 20_000)
    y = rng.poisson(np.where(group, 0.05, 5))
    fit, totals = sampled(group, y, np.where(group, 1, ratio), "poisson"), np.bincount(group, y)
    assert fit.mean[1] == pytest.approx(np.log(totals[1] / totals[0]), abs=0.1 * fit.sd[1])
    assert fit.sd[1] == pytest.approx(np.sqrt(np.sum(1 / totals)), rel=0.05)


@pytest.mark.parametrize("ratio", [10, 1e3, 1e5])
def test_a_case_control_study_of_a_rare_outcome(ratio):
    """With one binary exposure, the estimate and its variance are Woolf's at any ratio."""
    cells = np.array([300, 200, 100, 400])
    exposed, case = np.repeat([1, 0, 1, 0], cells), np.repeat([1, 1, 0, 0], cells)
    fit = sampled(exposed, case, np.where(case, 1, ratio), "binomial")
    assert fit.mean[1] == pytest.approx(np.log(6), abs=0.1 * fit.sd[1])
    assert fit.sd[1] == pytest.approx(np.sqrt(np.sum(1 / cells)), rel=0.03)


def test_an_exact_fit_leaves_no_residuals_to_go_by(rng):
    x, weights = rng.normal(size=(30, 1)), rng.uniform(1, 9, 30)
    with pytest.raises(fl.InferenceError, match="fits y exactly"):
        sampled(x, 2 * x[:, 0] + 1, weights, "gaussian")
    fitted = GLMRegressor(weight_kind="sampling").fit(x, 2 * x[:, 0] + 1, sample_weight=weights)
    assert_allclose([fitted.intercept_, *fitted.coef_], [1, 2], rtol=1e-5)


def test_uncentred_products_and_collinear_columns_under_sampling_weights(rng):
    t, weights = 1.0 * rng.integers(-5, 5, 600), rng.lognormal(0, 0.7, 600)
    y = rng.poisson(np.exp(t**3 / 100))
    written = np.column_stack([(t[:, None] + 2020) ** [1, 2, 3], t])
    fit, centred = (sampled(X, y, weights, "poisson", method="laplace") for X in (written, t[:, None] ** [1, 2, 3]))
    assert_allclose(fit.predict(written, level=0.9), centred.predict(t[:, None] ** [1, 2, 3], level=0.9), rtol=1e-4)


class TestLeaveOneOut:
    @pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x"])
    def test_counts_give_what_single_rows_do(self, formula):
        table = pd.DataFrame({"x": [0, 0, 1, 1, 2], "y": [0, 1, 0, 1, 1], "n": [130, 70, 60, 140, 0]})
        single = table.loc[table.index.repeat(table.n)].reset_index(drop=True)
        counted, listed = (
            fl.glm(formula, frame, family="binomial", weights=weights, rng=0).to_arviz()
            for frame, weights in [(table, "n"), (single, None)]
        )
        assert_array_equal(counted.observed_data["y"], single.y)
        assert_allclose(counted.log_likelihood["y"], listed.log_likelihood["y"], rtol=1e-5)
        assert az.loo(counted, pointwise=True).pareto_k.max() < 0.5

    def test_a_fractional_count_ends_in_a_lighter_copy(self):
        fit = fl.glm([0, 1, 2], [1, 4, 2], family="poisson", weights=[2.5, 0.25, 1], rng=0)
        exported = fit.to_arviz(flat=True)
        table, point = exported.log_likelihood["y"].values[0, 0], exported.posterior["parameter"].values[0, 0]
        each = fit.log_likelihood(point)[0] / [2.5, 0.25, 1]
        assert_allclose(table, each[[0, 0, 0, 1, 2]] * [1, 1, 0.5, 0.25, 1])

    def test_huge_counts_are_left_out_or_refused(self):
        fit = fl.glm([0, 1], [1, 4], family="poisson", weights=10**10, rng=0)
        assert not hasattr(fit.to_arviz(), "log_likelihood")
        with pytest.raises(ValueError, match="log_likelihood=False"):
            fit.to_arviz(log_likelihood=True)

    def test_a_sampled_row_is_one_observation(self, rng):
        X, y, weights = survey("poisson", 50, rng)
        assert sampled(X, y, weights, "poisson").to_arviz().log_likelihood["y"].shape[-1] == 50
