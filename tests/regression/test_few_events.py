"""Censored regressions with no more events than coefficients."""

import numpy as np
import pytest
from scipy import linalg

import fastlap as fl
from fastlap.sklearn import GLMRegressor

FAMILIES = {"weibull": fl.families.Weibull, "lognormal": fl.families.Lognormal, "gaussian": fl.families.Gaussian}
EVENTS, SLOPES = 7, 8
TOO_FEW = "Too few events to infer sigma: the 9 coefficients can fit all 7 distinct uncensored rows"


def seven_events(name, rng, shortfall=(0, 1)):
    """The other rows are censored so far below a plane through the events, which they allow if that is positive."""
    X = rng.normal(size=(40, SLOPES))
    censored = np.arange(len(X)) >= EVENTS
    u = X @ rng.normal(0, 0.5, SLOPES) - censored * rng.uniform(*shortfall, len(X))
    return X, u if name == "gaussian" else np.exp(u), censored


@pytest.mark.parametrize("name", FAMILIES)
def test_the_refusal_names_the_cause_and_its_remedies_work(name, rng):
    X, y, censored = seven_events(name, rng)
    with pytest.raises(fl.InferenceError, match=TOO_FEW):
        fl.glm(X, y, family=name, censored=censored, rng=0)
    given = fl.glm(X, y, family=FAMILIES[name](sigma=0.5), censored=censored, rng=0)
    fewer = fl.glm(X[:, :2], y, family=name, censored=censored, rng=0)
    assert (len(given.names), fewer.names[-1]) == (SLOPES + 1, "sigma")


@pytest.mark.parametrize("name", FAMILIES)
def test_laplace_finds_the_funnel_in_sigma(name, rng):
    X, y, censored = seven_events(name, rng)
    with pytest.raises(fl.InferenceError, match="funnel along sigma"):
        fl.laplace(fl.GLM(X, y, family=name, censored=censored))


def test_copies_of_rows_and_the_estimator_get_the_same_refusal(rng):
    X, y, censored = seven_events("weibull", rng)
    with pytest.raises(fl.InferenceError, match=TOO_FEW):
        fl.glm(np.tile(X, (2, 1)), np.tile(y, 2), family="weibull", censored=np.tile(censored, 2), method="laplace")
    with pytest.raises(fl.InferenceError, match=TOO_FEW):
        GLMRegressor("weibull", method="laplace").fit(X, y, censored=censored)


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_fit_of_the_model_gets_the_same_refusal(method, rng):
    X, y, censored = seven_events("weibull", rng)
    with pytest.raises(fl.InferenceError, match=TOO_FEW):
        fl.fit(fl.GLM(X, y, family="weibull", censored=censored), method=method, rng=0)


def test_collinear_columns_are_still_blamed_where_events_are_many(rng):
    x, censored = rng.normal(size=100), np.arange(100) >= 50
    with pytest.raises(fl.InferenceError, match="collinear"):
        fl.glm(np.c_[x, x], rng.weibull(2, 100), family="weibull", censored=censored, prior=fl.priors.Flat(), rng=0)


def test_sigma_is_found_where_the_censored_rows_rule_out_an_exact_fit(rng):
    """The reference draws sigma and the events' noise from their priors, and solves for the coefficients."""
    X, y, censored = seven_events("weibull", rng, shortfall=(-0.5, 3))
    X, y, censored = np.vstack([X[:12], X[0]]), np.append(y[:12], 5 * y[0]), np.append(censored[:12], True)
    fit = fl.glm(X, y, family="weibull", censored=censored, rng=0)

    prior, design = fit.model.prior.form(fit.names[:-1]), np.column_stack([np.ones(len(X)), X])
    whitened, u, size = design @ np.linalg.inv(prior.root()), np.log(y) - design @ prior.mean, 400_000
    sigmas = rng.exponential(fit.model.parts.dispersion.prior_mean, (size, 1))
    scores = (u[:EVENTS] + sigmas * rng.gumbel(size=(size, EVENTS))) @ np.linalg.pinv(whitened[:EVENTS]).T
    log_weights = -np.sum(scores**2, axis=1) / 2
    scores += rng.normal(size=(size, SLOPES + 1 - EVENTS)) @ linalg.null_space(whitened[:EVENTS]).T
    log_weights -= np.exp(np.minimum((u[EVENTS:] - scores @ whitened[EVENTS:].T) / sigmas, 50)).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())
    assert weights.sum() ** 2 / np.sum(weights**2) > 3000
    mean = np.average(sigmas[:, 0], weights=weights)
    sd = np.sqrt(np.average((sigmas[:, 0] - mean) ** 2, weights=weights))
    assert fit.mean[-1] == pytest.approx(mean, abs=0.1 * sd)
    assert fit.sd[-1] == pytest.approx(sd, rel=0.1)
