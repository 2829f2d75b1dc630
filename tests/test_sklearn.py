import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastlap as fl
from fastlap.sklearn import DensityEstimator, GLMClassifier, GLMRegressor

TOO_WIDE = dict.fromkeys(
    [
        "check_dtype_object",
        "check_estimators_dtypes",
        "check_n_features_in_after_fitting",
        "check_positive_only_tag_during_fit",
        "check_sample_weight_equivalence_on_dense_data",
    ],
    "It has more than three features, which a density cannot.",
)


@pytest.mark.parametrize("estimator", [GLMClassifier(), GLMRegressor(), GLMRegressor("lognormal")], ids=repr)
def test_a_glm_passes_every_check(estimator):
    assert sum(check["status"] == "passed" for check in check_estimator(estimator, on_skip=None)) > 50


def test_an_ordinal_classifier_fails_only_the_check_of_text_without_an_order():
    checks = check_estimator(GLMClassifier("ordinal", method="laplace"), on_skip=None, on_fail=None)
    failures = {check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"}
    assert failures.keys() == {"check_classifiers_classes"}
    assert "needs an order" in str(failures["check_classifiers_classes"])


def test_a_density_passes_every_check_of_three_features_or_fewer():
    checks = check_estimator(DensityEstimator(method="laplace"), expected_failed_checks=TOO_WIDE, on_skip=None)
    failures = {check["check_name"]: check["exception"] for check in checks if check["status"] == "xfail"}
    assert failures.keys() == TOO_WIDE.keys()
    assert all("at most 3" in str(error.__cause__ or error) for error in failures.values())


@pytest.mark.parametrize("rows", [3000, 30_000])  # merged and sorted, and not
@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # in 1.10, for an alpha that 1.6 lacks
def test_a_classifier_agrees_with_scikit_learns(rows, rng):
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["age", "dose", "mass"])
    y = np.where(rng.random(rows) < special.expit(X["dose"] - 0.5), "yes", "no")
    ours, theirs = GLMClassifier(random_state=0).fit(X, y), LogisticRegression(C=np.inf, tol=1e-8).fit(X, y)
    posterior = ours.posterior_
    assert posterior.names == ["Intercept", "age", "dose", "mass"]
    differences = np.append(ours.intercept_ - theirs.intercept_, ours.coef_ - theirs.coef_)
    assert np.all(np.abs(differences) < 0.2 * posterior.sd)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.01)
    own = stats.bernoulli(special.expit(posterior.mean[0] + X @ posterior.mean[1:])).logpmf(y == "yes")
    assert_allclose(posterior.log_likelihood(posterior.mean)[0], own)


def test_in_pipelines_and_searches(rng):
    x = rng.uniform(-2, 2, (400, 1))
    counts = rng.poisson(np.exp(1 - x[:, 0] ** 2))
    steps = PolynomialFeatures(include_bias=False), StandardScaler(), GLMRegressor("poisson", random_state=0)
    search = GridSearchCV(make_pipeline(*steps), {"polynomialfeatures__degree": [1, 2]}, cv=3).fit(x, counts)
    assert search.best_params_ == {"polynomialfeatures__degree": 2}
    mean, low, high = search.best_estimator_.predict([[0.0]], level=0.999)
    assert low < np.e < high
    assert low < mean < high

    X = rng.normal(size=(300, 2)) + 4 * np.eye(3, 2).repeat(100, axis=0)
    assert cross_val_score(OneVsRestClassifier(GLMClassifier(random_state=0)), X, np.arange(300) // 100).min() > 0.85

    bases, law = [fl.bases.Cosine(size, (0, 1)) for size in (1, 8)], stats.beta(6, 6)
    search = GridSearchCV(DensityEstimator(random_state=np.random.RandomState(0)), {"basis": bases}, cv=3)
    assert search.fit(law.rvs((3000, 1), rng)).best_params_["basis"].size == 8
    assert stats.kstest(search.best_estimator_.sample(200, 0)[:, 0], law.cdf).pvalue > 1e-3


def test_a_density_scores_as_it_does_alone(rng):
    X, weights = rng.normal(size=(200, 2)), rng.integers(0, 3, 200)
    estimator = DensityEstimator(method="laplace").fit(X, sample_weight=weights)
    assert_array_equal(estimator.score_samples(X), fl.density(X, weights=weights, method="laplace").logpdf(X))
    assert estimator.sample(7).shape == (7, 2)


@pytest.mark.parametrize("slopes", [[2.0, -1.0], [0.0, 0.0]])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_response_without_noise_is_interpolated(slopes, form, rng):
    X = rng.normal(size=(50, 2))
    fitted = GLMRegressor(random_state=0).fit(form(X), 3 + X @ slopes)
    assert_allclose([fitted.intercept_, *fitted.coef_], [3, *slopes], atol=1e-4)


def test_a_failure_that_is_not_an_exact_fit_is_passed_on(rng):
    x = rng.normal(size=(50, 1))
    with pytest.raises(fl.InferenceError):
        GLMRegressor(prior=fl.priors.Flat()).fit(np.hstack([x, x]), rng.normal(size=50))
    with pytest.raises(ValueError, match="not for classes"):
        GLMClassifier("poisson").fit(x, x[:, 0] > 0)


def test_a_frames_names_reach_every_part_of_the_posterior(rng):
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
    post = GLMRegressor("poisson", method="mcmc", random_state=0).fit(X, rng.poisson(2, 40)).posterior_
    assert post.names == post.laplace.names == post.draws.names == post.model.names == ["Intercept", "a", "b"]


@pytest.mark.parametrize(
    ("family", "link", "argument"),
    [
        *[("gamma", "inverse", None), ("beta", "cloglog", None), ("student_t", None, None), ("gaussian", "log", None)],
        *[("zero_inflated_poisson", None, None), ("zero_inflated_negative_binomial", None, None)],
        *[("weibull", None, "censored"), ("lognormal", None, "censored"), ("gaussian", None, "censored")],
        ("binomial", "cloglog", "trials"),
    ],
)
def test_a_regressor_is_glm_with_priors_by_feature_name(family, link, argument, rng):
    X = pd.DataFrame(rng.integers(3, size=(400, 2)), columns=["age", "dose"])  # many rows repeat, and are merged
    counts = rng.integers(1, 8, 400) * (rng.random(400) < 0.7)
    y = counts if family.startswith("zero") else (1 + counts + X["dose"]) / 12
    by_row = {"censored": rng.integers(-1, 2, 400), "trials": 12 * rng.integers(1, 3, 400)}
    by_row, weights = {argument: by_row[argument]} if argument else {}, rng.integers(3, size=400)
    options = {"link": link, "prior": {"age": fl.priors.Normal(0.01)}, "method": "laplace"}
    fitted = GLMRegressor(family, **options).fit(X, y, weights, **by_row)
    expected = fl.glm(X, y, family=family, weights=weights, **options, **by_row)
    assert fitted.posterior_.names == expected.names
    assert fitted.posterior_.sd[1] < 0.01
    assert np.all(np.abs(fitted.posterior_.mode - expected.mode) < 0.01 * expected.sd)


def test_a_regressor_draws_means_and_responses(rng):
    x = rng.normal(size=(2000, 1))
    fitted, new = GLMRegressor("gamma", random_state=0).fit(x, rng.gamma(4, np.exp(x[:, 0]) / 4)), [[0.0], [1.0]]
    means, responses = fitted.predict_draws(new, 4000, 0), fitted.sample_predictive(new, 4000, 0)
    for draws in (means, responses):
        assert np.all(np.abs(draws.mean(axis=0) - fitted.predict(new)) < 4 * stats.sem(draws))
    assert_allclose(responses.std(axis=0), [1 / 2, np.e / 2], rtol=0.1)
    assert np.all(means.std(axis=0) < responses.std(axis=0) / 10)


@pytest.mark.parametrize(("family", "levels"), [("ordinal", ["low", "mid", "high", "top"]), ("probit", ["yes", "no"])])
def test_a_classifiers_columns_follow_its_sorted_classes(family, levels, rng):
    x, new = rng.normal(size=(1500, 1)), [[-1.0], [2.0]]
    ranks = np.digitize(x[:, 0] + rng.logistic(size=1500), np.linspace(-1, 1, len(levels) - 1))
    y = pd.Series(pd.Categorical.from_codes(ranks, levels, ordered=True))
    fitted = GLMClassifier(family, random_state=0).fit(x, y)
    assert fitted.classes_.tolist() == sorted(levels)
    assert fitted.predict([[-9.0], [9.0]]).tolist() == [levels[0], levels[-1]]
    at_most = special.expit(np.linspace(-1, 1, len(levels) - 1) - x)
    true_loss = log_loss(ranks, np.diff(at_most, prepend=0, append=1))
    assert_allclose(log_loss(y, fitted.predict_proba(x)), true_loss, atol=0.01)  # 3000 times the gap is chi-squared

    means, lows, highs = fitted.predict_proba(new, level=0.9)
    draws = fitted.predict_draws(new, 4000, 0)
    assert_allclose(np.mean((lows < draws) & (draws < highs), axis=0), 0.9, atol=0.03)
    assert np.all((lows < means) & (means < highs))
    shares = np.mean(fitted.sample_predictive(new, 4000, 0)[..., None] == fitted.classes_, axis=0)
    assert_allclose(shares, means, atol=4 * 0.5 / np.sqrt(4000))


def test_an_ordinal_class_of_no_weight_has_no_probability(rng):
    x, y = rng.normal(size=(200, 1)), rng.choice([10, 20, 30], 200)
    fitted = GLMClassifier("ordinal", random_state=0).fit(x, y, sample_weight=y != 20)
    assert_array_equal(fitted.predict_proba(x)[:, 1], 0)
    assert set(fitted.sample_predictive(x, 5).ravel()) == {10, 30}
    with pytest.raises(ValueError, match="Use GLMClassifier"):
        GLMRegressor("ordinal").fit(x, y)
