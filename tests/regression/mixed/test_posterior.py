"""Mixed fits against posteriors that were found in other ways."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fastlap as fl
from benchmarks.mixed.problems import random_problem
from benchmarks.mixed.reference import LOG_LIKELIHOODS
from fastlap.regression.mixed import joint
from support.mixed import PRIORS, errors, exact_binary, exact_gaussian, glm, grouped, sleepstudy
from support.promise import assert_errors_keep_promise, assert_promise

# The log of a mean of weights with 2000 effective draws has a standard error of at most 0.022. This allows four.
EVIDENCE_TOLERANCE = 0.09


def assert_effects_keep_promise(fit, exact):
    assert_errors_keep_promise(errors(fit.random_effects(), exact.effects))


@pytest.mark.parametrize("method", ["auto", "mcmc"])
@pytest.mark.parametrize(("levels", "sd"), [(12, 1), (4, 1), (12, 0)])
def test_normal_groups_against_a_grid(levels, sd, method, rng):
    frame = grouped(96, levels)
    frame["y"] = frame.x + sd * rng.normal(size=levels)[frame.g] + rng.normal(size=96)
    exact = exact_gaussian(np.column_stack([np.ones(96), frame.x]), np.eye(levels)[frame.g], frame.y.to_numpy(), 1)
    model = fl.GLM("y ~ x + (1 | g)", frame, family=fl.families.Gaussian(1), **PRIORS)
    fit = fl.MixedFit(assert_promise(model, exact, 4, method=method))
    assert fit.names == ["Intercept", "x", "sd(1|g)"]
    assert_effects_keep_promise(fit, exact)
    if method == "auto":
        assert fit.method == "importance"
        assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=EVIDENCE_TOLERANCE)


def test_a_smooth_against_a_grid():
    frame = grouped(150)
    model = fl.GLM("y ~ s(t)", frame, family=fl.families.Gaussian(1), **PRIORS)
    (smooth,) = model.ordinary.predictors.smooths
    X, Z = np.column_stack([np.ones(150), frame.t]), smooth.basis.columns(smooth.values(frame))
    exact = exact_gaussian(X, Z, frame.y.to_numpy(), 1)
    fit = assert_promise(model, exact, 4)
    assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=EVIDENCE_TOLERANCE)


@functools.cache
def binary_groups(levels, size, sd):
    rng = np.random.default_rng(1)
    events = rng.random((levels, size)) < special.expit(rng.normal(-1.5, sd, (levels, 1)))
    frame = pd.DataFrame({"y": 1 * events.ravel(), "g": np.repeat(np.arange(levels), size)})
    return frame, exact_binary(events.sum(axis=1), np.full(levels, size))


@pytest.mark.parametrize("method", ["auto", "mcmc"])
@pytest.mark.parametrize(("levels", "size", "sd"), [(150, 5, 4), (6, 30, 1)])
def test_binary_groups_against_quadrature(levels, size, sd, method):
    frame, exact = binary_groups(levels, size, sd)
    fit = fl.MixedFit(
        assert_promise(fl.GLM("y ~ (1 | g)", frame, family="binomial", **PRIORS), exact, 3, method=method)
    )
    assert_effects_keep_promise(fit, exact)
    if method == "auto":
        assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=EVIDENCE_TOLERANCE)


def test_laplace_is_far_off_in_small_binary_groups_and_says_that_it_is_unchecked():
    frame, exact = binary_groups(150, 5, 4)
    fit = glm("y ~ (1 | g)", frame, family="binomial", method="laplace", **PRIORS)
    assert exact.error(fit) > 3
    assert "unchecked" in fit.check


def test_laplace_is_close_in_large_groups():
    fits = [glm("count ~ x + (1 | g)", grouped(9000, 300), family="poisson", method=one) for one in ("laplace", "auto")]
    assert errors(*(fit.to_frame() for fit in fits)).max() < 1


@pytest.mark.parametrize("family", LOG_LIKELIHOODS)
def test_importance_sampling_and_chains_agree_in_every_family(family):
    """The first integrates the groups out and the second samples them. Each may be off by a tolerance."""
    problem = random_problem(np.random.default_rng(0), "one factor", family)
    fits = [fl.fit(problem.model(), method=method, rng=0, progress=False) for method in ("auto", "mcmc")]
    assert [fit.method for fit in fits] == ["importance", "mcmc"]
    assert errors(fits[0].to_frame(), fits[1].to_frame()).max() < 2


@pytest.mark.parametrize("terms", ["(x | g)", "(1 | school/g)", "(1 | g) + (1 | h)", "s(t) + (0 + x | g)"])
def test_importance_sampling_and_chains_agree_in_every_structure(terms):
    fits = [glm(f"count ~ x + {terms}", grouped(), family="poisson", method=method) for method in ("auto", "mcmc")]
    assert errors(fits[0].to_frame(), fits[1].to_frame()).max() < 2
    assert errors(*(fit.random_effects("school" if "school" in terms else "g") for fit in fits)).max() < 2


def test_many_rows_take_an_emulator_and_agree_with_laplace():
    """With 20,000 rows for each group the coefficient's posterior is normal."""
    frame = grouped(200_000, 10)
    fit, mode = (glm("event ~ x + (1 | g)", frame, family="binomial", method=method) for method in ("auto", "laplace"))
    assert "polynomial" in fit.diagnostics
    assert errors(fit.to_frame()[1:2], mode.to_frame()[1:2]) < 1


def test_sleepstudy_has_the_coefficients_and_the_scales_of_lme4():
    fit = glm("Reaction ~ Days + (Days | Subject)", sleepstudy(), scale_prior=fl.priors.Gamma(1, 0.01))
    assert fit.names == ["Intercept", "Days", "sd(1|Subject)", "sd(Days|Subject)", "cor(1,Days|Subject)", "sigma"]
    # The design is balanced, so the coefficients do not depend on the scales. The others are lme4's REML estimates.
    assert np.all(np.abs(fit.mean[:2] - [251.405, 10.467]) < 0.1 * fit.sd[:2])
    assert np.all(np.abs(fit.mean[2:] - [24.741, 5.922, 0.066, 25.592]) < 0.5 * fit.sd[2:])


def test_empirical_bayes_finds_the_top_of_the_exact_marginal_likelihood():
    """Under a flat prior on the coefficients, that is the restricted likelihood."""
    frame = grouped()
    X, Z, y = np.column_stack([np.ones(len(frame)), frame.x]), np.eye(12)[frame.g], frame.y.to_numpy()

    def restricted(sd):
        inverse = np.linalg.inv(np.eye(len(y)) + sd**2 * Z @ Z.T)
        gram, pulled = X.T @ inverse @ X, X.T @ inverse @ y
        squares = y @ inverse @ y - pulled @ np.linalg.solve(gram, pulled)
        return (np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(gram)[1] - squares) / 2

    model = fl.GLM("y ~ x + (1 | g)", frame, family=fl.families.Gaussian(1), prior=fl.priors.Normal(1e4))
    chosen = fl.empirical_bayes(model, rng=0, progress=False)
    top = max(map(restricted, np.linspace(0.2, 2, 91)))
    assert restricted(chosen.optimum) > top - 0.02
    held = fl.fit(model.at(chosen.optimum), rng=0, progress=False)
    assert held.mean[2] == pytest.approx(chosen.optimum, rel=1e-3)


def test_the_printout_gives_each_terms_effective_dimension():
    """For balanced normal groups it is the levels less one, times the share of a group's mean that is its own."""
    frame = grouped(600, 30)
    model = fl.GLM("y ~ (1 | g)", frame, family=fl.families.Gaussian(1), prior=fl.priors.Normal(1e4)).at(0.3)
    share = 0.3**2 / (0.3**2 + 1 / 20)
    assert f"(1 | g): 30 levels, effective dimension {29 * share:.1f}" in str(fl.fit(model, rng=0, progress=False))


@pytest.mark.parametrize(("levels", "size", "sd"), [(150, 5, 4), (6, 30, 1)])
def test_effects_that_share_their_passes_keep_the_promise(levels, size, sd, monkeypatch):
    monkeypatch.setattr(joint, "ROWS_BUDGET", 1)
    frame, exact = binary_groups(levels, size, sd)
    assert_effects_keep_promise(glm("y ~ (1 | g)", frame, family="binomial", **PRIORS), exact)
