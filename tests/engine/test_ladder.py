import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from benchmarks.promise import problems
from benchmarks.promise.exact import by_long_run, by_quadrature, from_marginals
from fastlap.densities.results.smooth.fit import smooth_fit
from fastlap.engine.exploration import Checked, Declined
from fastlap.engine.fit import LADDERS
from fastlap.engine.laplace.mode_search import modes_of
from fastlap.engine.mcmc import precise_run
from fastlap.engine.results.answers import Gaussian
from support.hard_cases import Quadrature, regression
from support.promise import assert_errors_keep_promise, assert_promise

SLOW = (problems.many_columns, problems.beyond_reach)


def test_a_part_of_the_study():
    errors, rungs = [], set()
    for number, kind in enumerate(problems.KINDS):
        for index in range(0 if kind in SLOW else 2):
            model, exact = kind(np.random.default_rng([1, number, index]))
            fits = [fl.fit(model, rng=seed, progress=False) for seed in range(3)]
            errors += map(exact.error, fits)
            rungs |= {fit.method for fit in fits}
    assert np.sum(np.array(errors) > 1) <= 0.05 * len(errors)
    assert_errors_keep_promise(errors)
    assert rungs >= {"skew_laplace", "expectation_propagation", "checked_laplace", "importance"}


def _nearly_normal(v):
    return -(v @ v) / 2 - v[0] ** 4 / 1e4


def model_on(rung):
    rng = np.random.default_rng(0)
    if rung == "checked_laplace":
        return fl.Custom(_nearly_normal, np.ones(2))
    if rung == "importance":
        return fl.GLM(rng.normal(size=12), rng.normal(size=12), family="student_t")
    if rung == "nested_laplace":
        return fl.GLM(rng.normal(size=40), rng.poisson(3, 40), family="negative_binomial")
    n, p = {"skew_laplace": (40_000, 3), "expectation_propagation": (3000, 150), "mcmc": (30, 15)}[rung]
    X = rng.normal(size=(n, p))
    if rung == "mcmc":
        return fl.GLM(X, X[:, 0] > 0, family="binomial", prior=fl.priors.Normal(30))
    return fl.GLM(X, rng.logistic(size=n) < X[:, 0], family="binomial")


@pytest.mark.parametrize(
    ("rung", "sentence"),
    [
        ("skew_laplace", "higher derivatives are small"),
        ("expectation_propagation", "that expectation propagation leaves out are small"),
        ("nested_laplace", "are small given shape"),
        ("checked_laplace", "of the Laplace approximation in root mean square"),
        ("importance", "(?s)as Laplace's higher derivatives are large.*Importance sampling: .* Pareto k"),
        ("mcmc", "(?s)as Laplace's higher derivatives are large.*MCMC: .* R-hat"),
    ],
)
def test_each_rung_explains_itself_and_repeats_on_any_threads(rung, sentence):
    first, second = (fl.fit(model_on(rung), rng=3, threads=threads) for threads in (1, 2))
    assert first.method == rung
    assert re.search(sentence, first.diagnostics)
    assert str(first).endswith(first.check)
    assert str(pickle.loads(pickle.dumps(first))) == str(first)
    assert_array_equal(first.cov, second.cov)
    assert_array_equal(first.sample(10, rng=0), second.sample(10, rng=0))


def test_a_rung_is_added_in_one_place(monkeypatch):
    def declining(_):
        return Declined("the new rung declined")

    def answering(found):
        return Checked(Gaussian(found.laplace, found.seed), "The new rung answered.")

    first, *rest = LADDERS["auto"]
    monkeypatch.setitem(LADDERS, "auto", [first, declining, *rest])
    assert "new rung" not in fl.fit(model_on("skew_laplace"), rng=0).diagnostics
    assert "as the new rung declined" in fl.fit(model_on("importance"), rng=0).diagnostics
    monkeypatch.setitem(LADDERS, "auto", [first, answering, *rest])
    reason, own, _ = fl.fit(model_on("importance"), rng=0).diagnostics.splitlines()
    assert "as Laplace's higher" in reason
    assert own == "The new rung answered."


@pytest.mark.parametrize("errors", [[0.5, 0.5, 0.5, 1.5], [0.5, 0.5, 1.01, 1.01], [0.5, np.nan], [1.01] * 5 + [0] * 35])
def test_a_broken_promise_would_be_noticed(errors):
    assert_errors_keep_promise([0.5, 0.5, 0.5, 1.4])
    with pytest.raises(AssertionError):
        assert_errors_keep_promise(errors)


def test_the_skew_correction_against_quadrature(rng):
    X = np.column_stack([np.ones(400), rng.normal(size=400)])
    model, logp = regression(X, rng.poisson(np.exp(X @ [-1.7, 0.5])), "poisson", 2.5)
    fit = fl.GLMFit(fl.fit(model))
    exact, plain = by_quadrature(model), fl.fit(model, method="laplace")
    assert fit.method == "skew_laplace"
    assert exact.error(fit) < min(0.2, exact.error(plain) / 5)
    grid = Quadrature(fit.laplace, logp)
    assert abs(fit.log_evidence - plain.log_evidence - grid.evidence_error) < abs(grid.evidence_error) / 20

    draws, rows = fit.sample(400_000, rng=0), np.array([[1, 0], [1, 2.5]])
    assert_allclose(draws.mean(axis=0), fit.mean, atol=4 * fit.sd.max() / 400_000**0.5)
    standard = (grid.points - grid.mean) / exact.sd
    assert_allclose(stats.skew(draws), grid.mass @ standard**3, atol=4 * (6 / 400_000) ** 0.5)
    means, *ends = fit.predict(rows, level=0.95)
    eta = np.minimum(grid.points @ rows.T, 50)
    assert_allclose(means, grid.mass @ np.exp(eta), rtol=2e-3)
    quantiles = np.quantile(eta, [0.025, 0.975], axis=0, weights=grid.mass, method="inverted_cdf")
    assert np.all(np.abs(np.log(ends) - quantiles) < 0.05 * (draws @ rows.T).std(axis=0))


@pytest.mark.parametrize("family", ["binomial", "probit", "poisson", "gaussian", fl.families.Robit(0.7)], ids=str)
def test_predictions_by_formula_are_means_over_laplace(family, rng):
    X, new = rng.normal(size=(30, 1)), np.array([[0], [2], [-4.0]])
    fit = fl.glm(X, rng.logistic(size=30) < X[:, 0], family=family, method="laplace")
    scores = np.linspace(-12, 12, 20_001)
    for row, mean in zip(np.insert(new, 0, 1, axis=1), fit.predict(new), strict=True):
        eta = row @ fit.mean[:2] + np.sqrt(row @ fit.cov[:2, :2] @ row) * scores
        assert mean == pytest.approx(special.softmax(-(scores**2) / 2) @ fit.model.family.mean(eta), rel=1e-6)


def test_a_group_with_no_failures(rng):
    X = (np.arange(79) < 13)[:, None]
    model = fl.GLM(X, X[:, 0] | (rng.random(79) < 0.3), family="binomial", prior=fl.priors.Normal(7))
    exact = by_quadrature(model)
    assert assert_promise(model, exact, 40).method != "skew_laplace"
    assert exact.error(fl.fit(model, method="laplace")) > 5


def test_symmetric_data_do_not_pass_for_gaussian(rng):
    X = rng.normal(size=(30, 20))
    model = fl.GLM(np.vstack([X, X]), np.repeat([0, 1], 30), family="binomial", prior=fl.priors.Normal(2.5))
    assert fl.theory.next_order(fl.laplace(model)).shift < 1e-9
    post = fl.fit(model, rng=0)
    assert post.method not in ("skew_laplace", "checked_laplace")
    assert by_long_run(model).error(post) < 1


@pytest.mark.parametrize("df", [[3.0], [3.0, 1000, 1000, 1000]], ids=len)
def test_heavy_tails(df):
    assert_promise(problems.independent_t(np.array(df)), from_marginals([stats.t(one) for one in df]), 40)


def test_a_heavy_tail_along_no_coordinate(rng):
    model, exact = problems.turned(np.array([3.0, 1000, 1000, 1000, 1000]), rng)
    assert assert_promise(model, exact, 40).method == "importance"


def test_collapsed_weights_are_reported_and_never_returned(monkeypatch):
    monkeypatch.setattr(precise_run, "MAX_EVALUATIONS", 200_000)
    with pytest.raises(fl.InferenceError, match=r"weights are too uneven \(\d+ effective draws of \d+, Pareto k"):
        fl.fit(problems.independent_t(np.full(50, 3.0)), rng=0, progress=False)


@pytest.mark.parametrize("method", ["auto", "mcmc"])
@pytest.mark.parametrize(("gap", "dim"), [(6, 1), (40, 3)])
def test_two_modes_are_both_covered(gap, dim, method):
    means = np.array([np.full(dim, 20.0), 20 + gap * np.eye(dim)[0]])
    sds = np.ones((2, dim)) * [[1], [0.6]]
    model, exact = problems.mixture(np.array([0.7, 0.3]), means, sds, means[1])
    assert "covers the 2 modes" in str(assert_promise(model, exact, 20, method=method))


@pytest.mark.parametrize(
    ("shares", "means", "sds"),
    [
        ([0.999, 0.001], [[0], [0]], [[1], [100]]),
        ([0.5, 0.5], [[5, 5], [5, 5]], [[1e-4, 1], [1, 1]]),
        ([0.9, 0.1], np.ones((2, 4)), [[1] * 4, [300] * 4]),
        ([0.4, 0.6], [[0.05], [0]], [[0.7], [1e-4]]),
    ],
    ids=["contaminated", "slab in one coordinate", "slab in all", "spike at zero"],
)
def test_spikes_and_slabs(shares, means, sds):
    means = np.array(means, dtype=float)
    assert_promise(*problems.mixture(np.array(shares), means, np.array(sds, dtype=float), means[0] + 1e-5), 20)


def _labelled(v, centres):
    """Each cluster of data is explained by some component, with a mean and a second parameter."""
    means, others, total = v[: len(centres)], v[len(centres) :], 0.0
    for centre in centres:
        terms = -((means - centre) ** 2 + (others - centre / 10) ** 2) / 2
        total += terms.max() + np.log(np.exp(terms - terms.max()).sum())
    return total


def test_labels_switch():
    centres = np.array([0.0, 20, 50, 200])
    fit = fl.fit(fl.Custom(_labelled, np.append(centres, centres / 10), args=(centres,)), rng=0)
    assert "24 modes" in fit.check
    assert_allclose(fit.mean[:4], centres.mean(), atol=0.1 * centres.std())


@pytest.mark.parametrize("start", [0.3, 1, 5])
@pytest.mark.parametrize("rate", [0.01, 1, 37])
def test_an_exponential_beside_an_undeclared_edge_has_one_mode_and_no_shoulder(rate, start, rng):
    model = fl.Custom((lambda v: -rate * v[0] if v[0] >= 0 else -np.inf), [start / rate])
    (mode,) = modes_of(model, rng, 1)
    assert mode.value == pytest.approx(0, abs=1e-6)
    assert mode.precision.conditional_sds() * rate == pytest.approx(0.5 / np.sqrt(2), rel=0.02)


def test_ripples_are_not_far_modes():
    model, x = fl.Custom(lambda v: 0.2 * np.cos(40 * v[0]) - v[0] ** 2 / 2, [0.1]), np.linspace(-7, 7, 20_001)
    assert_promise(model, problems.from_points(model, x[:, None], np.exp(0.2 * np.cos(40 * x) - x**2 / 2)), 3)


def test_results_are_copies():
    fit = fl.fit(model_on("skew_laplace"))
    fit.mean[:], fit.cov[:] = 0, 0
    assert fit.mean.all()
    assert fit.sd.all()


def test_a_t_prior_at_odds_with_the_data():
    y, prior = 1 + stats.norm.ppf(np.arange(0.5, 20) / 20), fl.priors.StudentT(3, 0.03)
    model = fl.GLM(np.ones((20, 1)), y * 1.1, family=fl.families.Gaussian(1), prior=prior)
    assert "covers the 2 modes" in str(assert_promise(model, by_quadrature(model), 20))


def test_a_prior_whose_misfit_may_be_blamed_on_the_noise():
    y, prior = 10 + 0.5 * stats.norm.ppf(np.arange(0.5, 8) / 8), fl.priors.Normal(1.1)
    model = fl.GLM(np.ones((8, 1)), y, family="gaussian", prior=prior, intercept=False)
    mu, sigma = np.meshgrid(np.linspace(-8, 14, 1101), np.geomspace(0.05, 200, 1000))
    log_mass = stats.norm.logpdf(y[:, None, None], mu, sigma).sum(axis=0) + stats.norm.logpdf(mu, 0, 1.1)
    mass = special.softmax(log_mass - sigma / model.parts.null_fit.dispersion_mean + np.log(sigma)).ravel()
    assert_promise(model, problems.from_points(model, np.column_stack([mu.ravel(), sigma.ravel()]), mass), 20)


def test_a_default_density_with_much_data_needs_no_sampling(rng):
    fit = fl.density(rng.beta(1.5, 1.5, 10**6) * 0.5 + rng.integers(2, size=10**6) / 2, period=1)
    assert fit.method == "skew_laplace"
    x = np.linspace(0, 1, 9)
    sampled = smooth_fit(fl.fit(fit.model, method="mcmc", rng=0))
    low, high = np.log(sampled.band(x))
    assert np.all(np.abs(np.log(fit.band(x)) - [low, high]) < 2 * 0.2 * (high - low) / 3.92)


class Planted(Exception):
    pass


@pytest.mark.parametrize(
    "place",
    [
        "fit.laplace_error",
        "laplace.mode_search.Climber",
        "laplace.mode_search.relabellings",
        "laplace.mode_search.shoulders_under",
        "laplace.mode_search._Search._is_apart",
        "importance.proposal.probe",
        "importance.sampler.ImportanceSampler._add_ridges",
        "laplace.improper._is_resolved",
    ],
)
def test_a_bug_in_fastlap_is_not_taken_for_the_users(place, monkeypatch):
    def bug(*_):
        raise Planted

    def logp(v):
        return np.logaddexp(-((v[0] - 20) ** 2), -((v[0] - 20 - 6 * ("apart" in place or "ridges" in place)) ** 2))

    monkeypatch.setattr(f"fastlap.engine.{place}", bug)
    with pytest.raises(Planted):
        fl.fit(fl.Custom(logp, [20], bounds=[(0, None)]), rng=0)


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: None, lambda: [1, 2]], ids=["raise", "None", "shape"])
def test_the_users_failures_far_from_the_posterior_are_passed_over(failure):
    model = fl.Custom(lambda v: -(v[0] ** 2) / 2 if abs(v[0]) < 12 else failure(), [0])
    assert from_marginals([stats.norm()]).error(fl.fit(model, rng=0)) < 1
    assert fl.accuracy(fl.laplace(model), rng=0).tv < 1e-6


def test_each_mcmc_refusal_gives_its_own_cause(monkeypatch):
    def refusal(model):
        with pytest.raises(fl.InferenceError) as caught:
            fl.fit(model, method="mcmc", rng=0, progress=False)
        return str(caught.value), caught.value.partial

    monkeypatch.setattr(precise_run, "MAX_STORED_DRAWS", 4000)
    text, run = refusal(problems.independent_t(np.array([1000, 2.0])))
    assert run.rhat.max() <= 1.01
    assert "of v[1] still has a Monte Carlo standard error" in text
    assert "tails are so heavy" in text
    assert "R-hat" not in text

    light = problems.mixture(np.array([1 - 1e-5, 1e-5]), np.array([[500.0], [0]]), np.ones((2, 1)), [500])[0]
    assert "a light, far mode" in refusal(light)[0]

    text, run = refusal(fl.Custom(lambda v: 30 * np.cos(v[0]) - (v[0] / 1000) ** 2, [0]))
    assert run.rhat[0] > 1.01
    assert "disagree on v[0]" in text


def test_the_arms_of_a_banana_are_not_overlooked(rng):
    noise = rng.normal(size=(200_000, 10))
    noise[:, 1:] += 0.29 * noise[:, :1] ** 2
    model = fl.Custom(problems._banana, np.full(10, 0.1), args=(0.29,))
    assert assert_promise(model, problems.from_points(model, noise), 20).method == "importance"


def test_a_variance_that_does_not_exist_is_refused_without_chains():
    model = fl.Custom(lambda v: -(v[0] ** 2) / 2 - np.log1p(v[1] ** 2), [0, 1], bounds=[None, (0, None)])
    with pytest.raises(fl.InferenceError, match=r"sd of v\[1\].*single draws.*no variance"):
        fl.fit(model, rng=0)
