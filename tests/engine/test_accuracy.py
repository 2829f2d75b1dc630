import importlib
import pickle

import arviz
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import fastlap as fl
from fastlap._core.rows.cumulants import Exponential, Softplus
from fastlap.engine.accuracy import suprema
from fastlap.engine.accuracy.envelopes import Envelopes
from fastlap.engine.accuracy.paper import Smoothness
from fastlap.engine.accuracy.sampled import upper_confidence
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.engine.cumulants.remainder import exp_remainder
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.results.diagnostics import pareto_k
from support.hard_cases import KINDS, Quadrature, density, hard_case, regression


def rows_at(lap):
    """The likelihood's rows at the mode, and the same whitened by Laplace."""
    rows = lap.model.cumulants(lap.centre)
    return rows, rows.whitened(lap.internal_precision.dense_root())


def logistic(rng, n, p, trials=1):
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = rng.binomial(trials, special.expit(X @ rng.normal(size=p) / np.sqrt(p)))
    return regression(X, y, "binomial", 2.5, trials)


# Of each kind's ten cases, in how many the certified bound, the paper's and its symmetric one say something. They use
# no randomness, so a lower count means that a bound has been lost.
INFORMATIVE = {
    "plain": (10, 4, 4),
    "separation": (7, 0, 0),
    "leverage": (5, 2, 2),
    "miscoded": (0, 0, 0),
    "zero counts": (4, 2, 2),
    "wide": (5, 5, 5),
    "symmetric": (10, 5, 5),
    "empty region": (9, 5, 5),
    "spline": (10, 3, 3),
}


@pytest.mark.parametrize("kind", KINDS)
def test_no_bound_is_below_the_truth(kind):
    informative, reliable = np.zeros(3, dtype=int), 0
    for seed in range(10):
        model, logp = hard_case(kind, np.random.default_rng([KINDS.index(kind), seed]))
        lap = fl.laplace(model)
        exact, found = Quadrature(lap, logp), fl.accuracy(lap, rng=seed, draws=4000)
        assert exact.tv <= found.bound <= found.certified_bound <= 1
        assert found.bound < 1.5 * exact.tv
        if found.paper_bound is not None:
            assert exact.tv <= found.paper_bound
            assert exact.symmetric_tv <= found.paper.symmetric <= found.paper_bound
        bounds = found.certified_bound, found.paper_bound, found.paper.symmetric
        informative += [bound is not None and bound < 0.99 for bound in bounds]
        if found.reliable:  # the grid has an error of its own at a wall
            reliable += 1
            assert found.tv == pytest.approx(exact.tv, abs=4.5 * found.tv_error + 0.01 * exact.tv)

        rows, whitened = rows_at(lap)
        envelopes = Envelopes(rows, whitened, suprema.Suprema.of(rows, whitened), 1e-6)
        inside = (exact.radii < envelopes.radii[-1]) & (exact.deltas > -1e200)
        shells, deltas = np.searchsorted(envelopes.radii, exact.radii[inside]), exact.deltas[inside]
        assert exact.mass[inside].sum() > 0.01
        assert np.all(deltas <= envelopes.high[shells] + 1e-7)
        assert np.all(deltas >= envelopes.low[shells] - 1e-7)
    assert np.all(informative >= INFORMATIVE[kind]), informative
    assert reliable >= 8


def test_a_row_whose_weight_underflows_still_counts(rng):
    """It cuts the posterior off at zero, about one sd from the mode."""
    x = np.append(np.tile([-1.0, 1.0], 500), -99999)
    y = np.append(np.tile([0, 1], 500) ^ (np.arange(1000) < 488), 0)
    model, logp = regression(x[:, None], y, "binomial", 2.5)
    lap = fl.laplace(model)
    exact, found = Quadrature(lap, logp), fl.accuracy(lap, rng=rng)
    assert exact.tv == pytest.approx(stats.norm.sf(lap.mode[0] / lap.sd[0]), abs=0.002)
    assert 0.2 < exact.tv <= found.bound
    assert fl.fit(model, rng=rng).method in ("importance", "mcmc")


@pytest.mark.parametrize("kind", ["logistic", "poisson", "density"])
def test_the_bounds_are_tight_with_much_data(kind, rng):
    if kind == "logistic":
        model, logp = logistic(rng, 100, 2, trials=10_000)
    elif kind == "poisson":
        model, logp = regression(np.column_stack([np.ones(50), rng.normal(size=50)]), [3000] * 50, "poisson", 10)
    else:
        model, logp = density(rng.beta(2, 2, 100), fl.bases.Cosine(2, (0, 1)), 1, 10_000)
    lap = fl.laplace(model)
    exact, found = Quadrature(lap, logp), fl.accuracy(lap, rng=rng)
    assert exact.tv < found.bound < 1.5 * exact.tv < found.certified_bound < 5 * exact.tv < found.paper_bound < 0.1
    assert exact.symmetric_tv < found.paper.symmetric < found.paper_bound / 10
    assert found.log_evidence - lap.log_evidence == pytest.approx(exact.evidence_error, abs=1e-4)
    assert "Theorem 3.4" in repr(pickle.loads(pickle.dumps(found)))


def test_the_papers_bound_is_its_formula(rng):
    paper = fl.accuracy(fl.laplace(logistic(rng, 100, 3, trials=10_000)[0]), rng=rng).paper
    p, omega = paper.dimension, paper.tau3 * (2 * np.sqrt(paper.dimension) + np.sqrt(2 * paper.x)) / 2
    y = paper.tau3 * (p + 1) ** 1.5 / (4 * (1 - omega) ** 1.5) + np.exp(-paper.x)
    assert paper.tv == pytest.approx(2 * y / (1 - y))


@pytest.mark.parametrize("kind", ["logistic", "density"])
def test_omega_tau3_and_tau4_hold_on_their_ball(kind, rng):
    model = (
        logistic(rng, 400, 3)[0] if kind == "logistic" else density(rng.random(400), fl.bases.Cosine(3, (0, 1)), 1)[0]
    )
    lap, radius = fl.laplace(model), 3.0
    rows, whitened = rows_at(lap)
    omega, tau3, tau4 = Smoothness.of(rows, suprema.Suprema.of(rows, whitened), np.array([radius]))
    for z in stats.uniform_direction(3).rvs(200, rng) * rng.uniform(1, radius, (200, 1)):
        u, r = lap.root @ z, np.linalg.norm(z)
        third = model.logp(lap.mode + u) - model.logp(lap.mode) + r * r / 2
        cubic = u @ (model.hessian(lap.mode + u / 1000) - model.hessian(lap.mode - u / 1000)) @ u * 500 / 6
        assert abs(third) <= min(omega * r**2 / 2, tau3 * r**3 / 6)
        assert abs(model.grad(lap.mode + u) @ u + r * r) <= tau3 * r**3 / 2
        assert abs(third - cubic) <= tau4 * r**4 / 24


@pytest.mark.parametrize(("n", "p"), [(200, 1), (200, 2), (300, 6), (12, 9)])
def test_suprema_are_above_any_that_a_search_finds(n, p, rng, monkeypatch):
    X = rng.standard_t(5, (n, p)) + 1
    lap = fl.laplace(regression(X, rng.poisson(2, n), "poisson", 1)[0])
    a, w = X @ lap.root, np.exp(X @ lap.mode)

    def searched(power):
        def negated(u):
            return -w @ (a @ u / np.linalg.norm(u)) ** power

        return max(-optimize.minimize(negated, start).fun for start in [*rng.normal(size=(20, p)), a.sum(axis=0)])

    third, fourth, tight = searched(3), searched(4), suprema.Suprema.of(*rows_at(lap))
    assert third <= tight.third < 1.5 * third
    assert fourth <= tight.fourth < 1.5 * fourth
    assert tight.frobenius == pytest.approx(np.linalg.norm(np.einsum("i,ij,ik,il->jkl", w, a, a, a)))
    monkeypatch.setattr(suprema, "MAX_COST", 0)
    assert np.all(np.array(suprema.Suprema.of(*rows_at(lap))) >= np.array(tight) * (1 - 1e-12))


def _softplus(eta):
    return mpmath.log1p(mpmath.exp(eta))


@pytest.mark.parametrize(("function", "b"), [(Exponential(), mpmath.exp), (Softplus(), _softplus)])
def test_a_cumulant_function_has_the_derivatives_and_suprema_that_it_claims(function, b):
    eta = np.linspace(-12, 12, 97)
    with mpmath.workdps(40):
        _, _, second, third, fourth, _, sixth = np.array([list(mpmath.diffs(b, one, 6)) for one in eta], dtype=float).T
    counts = [np.full(len(eta), 6 / function.columns)] * function.columns
    matrix = as_matrix(eta[:, None], np.zeros(1), [np.zeros(len(eta)), *counts])
    weights = CumulantRows(matrix, np.ones(1), pickle.loads(pickle.dumps(function))).weights
    assert_allclose([weights.second, weights.third, weights.fourth], 6 * np.array([second, third, fourth]), atol=1e-14)

    assert np.all(np.abs([third, fourth]) <= second * (1 + 1e-12))
    assert np.max((third / second) ** 2 - fourth / second) == pytest.approx(function.max_log_concavity)
    for derivative, supremum in [(fourth, function.max_fourth), (sixth, function.max_sixth)]:
        assert supremum == np.inf or np.abs(derivative).max() == pytest.approx(supremum)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_exp_remainder(order):
    y = np.array([0, 1e-9, 0.3, 0.999, 1, 1.5, 40, 600])
    assert_allclose(exp_remainder(order, y), [float(mpmath.hyp1f1(1, order + 1, v)) for v in y], rtol=1e-12)


@pytest.mark.parametrize("mean", [0.002, 0.3])
def test_the_confidence_limit_holds_at_its_level(mean, rng):
    limits = np.array([upper_confidence(1.0 * (rng.random(300) < mean), 0.05) for _ in range(500)])
    assert np.sum(limits < mean) <= stats.binom.ppf(0.999, 500, 0.05)
    assert np.median(limits) < mean + 0.12


def _t(v, df):
    return -(df + 1) / 2 * np.log1p(v[0] ** 2 / df)


def _log_gamma(v, shape):
    return shape * v[0] - np.exp(v[0])


def _two_normals(v, gap):
    return np.logaddexp(-(v[0] ** 2) / 2, -((v[0] - gap) ** 2) / 2 - 1)


@pytest.mark.parametrize(("logp", "arg"), [(_t, 1.0), (_t, 3.0), (_t, 200.0), (_log_gamma, 2.0), (_two_normals, 12.0)])
def test_the_estimate_and_its_error_for_any_model(logp, arg):
    lap = fl.laplace(fl.Custom(logp, [0.1], args=(arg,)))
    u = np.linspace(-14, 14, 200_001)
    x, slopes = np.sinh(u), np.cosh(u)
    with np.errstate(over="ignore"):
        mass = np.exp(logp([x], arg)) * slopes
    mass /= integrate.trapezoid(mass, u)
    exact = integrate.trapezoid(np.abs(mass - stats.norm.pdf(x, lap.mode, lap.sd) * slopes), u) / 2
    runs = [fl.accuracy(lap, rng=seed, draws=4000) for seed in range(40)]
    scores = np.array([(run.tv - exact) / run.tv_error for run in runs])
    assert abs(scores.mean()) < 4 / np.sqrt(40)
    assert 0.55 < scores.std() < 1.45  # four standard errors
    assert runs[0].bound is runs[0].certified_bound is runs[0].paper_bound is None
    assert "No bound applies" in repr(runs[0])


def test_the_report_says_when_there_is_nothing_to_trust(rng):
    found = fl.accuracy(fl.laplace(logistic(rng, 60, 60)[0]), rng=rng, draws=1000)
    assert (found.bound, found.certified_bound, found.paper_bound) == (1, 1, None)
    assert all(text in repr(found) for text in ["too uneven", "vacuous", "conditions fail"])


def test_units_and_threads_change_nothing(rng):
    X, y = rng.normal(size=(30_000, 2)), rng.integers(2, size=30_000)
    laps = [fl.laplace(fl.GLM(data, y, family="binomial")) for data in (X, X * [1e-6, 3.6e12] + [0, 1.7e18])]
    first, threaded, rescaled = (
        fl.accuracy(lap, rng=1, draws=500, threads=t) for lap, t in [(laps[0], 1), (laps[0], 2), (laps[1], 1)]
    )
    assert first == threaded
    assert rescaled.certified_bound == pytest.approx(first.certified_bound, rel=1e-4)
    assert rescaled.paper_bound == pytest.approx(first.paper_bound, rel=1e-4)


def test_the_bounds_allow_for_the_rounding_of_an_intercept():
    u = np.linspace(-1, 1, 11)
    y, x = np.round(1e6 * special.expit(u + 0.3)), 1.7e12 + 10 * u
    lap, centred = (
        fl.laplace(fl.GLM(column[:, None], y, trials=1e6, family="binomial", prior=fl.priors.Flat()))
        for column in (x, x - 1.7e12)
    )
    intercept = mpmath.fdot(lap.mode.tolist(), [1, 1.7e12])
    distance = 2 * stats.norm.cdf(abs(float(intercept) - centred.mode[0]) / centred.sd[0] / 2) - 1
    found = fl.accuracy(lap, rng=0)
    assert fl.accuracy(centred, rng=0).certified_bound < distance < min(found.bound, found.paper.symmetric)


@pytest.mark.parametrize("count", [1e8, 1e12, 1e16])
def test_rounding_is_not_passed_off_as_distance(count):
    """The log of a gamma variable has skewness count^-1/2, and so TV = E|z|^3 / (12 sqrt(count))."""
    found = fl.accuracy(fl.laplace(fl.GLM([[1]], [count], family="poisson", prior=fl.priors.Flat())), rng=0)
    exact = np.sqrt(8 / np.pi) / 12 / np.sqrt(count)
    assert abs(found.tv - exact) < 4 * found.tv_error
    assert max(exact, found.tv) <= found.certified_bound < 1e-4


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.9])
def test_pareto_k_against_arviz(shape, rng):
    weights = 1 + stats.genpareto(shape).rvs(70**2, rng)  # ArviZ 0 rounds the tail, 3 sqrt(n), up; 1 rounds it down
    if arviz.__version__.startswith("0."):
        _, theirs = arviz.psislw(np.log(weights))
    else:  # it takes log-likelihoods
        _, theirs = importlib.import_module("arviz_stats.base").array_stats.psislw(-np.log(weights))
    assert pareto_k(weights) == pytest.approx(float(theirs), abs=1e-9)


def test_a_function_that_fails_far_out():
    def logp(v):
        if abs(v[0]) > 40:
            raise OverflowError("out of range")
        return -(v[0] ** 2) / 2

    lap = fl.laplace(fl.Custom(logp, [0.3]))
    assert fl.accuracy(lap, rng=0).tv < 1e-5
    assert fl.fit(lap.model, rng=0).method == "checked_laplace"


def test_bad_input(rng):
    model = logistic(rng, 50, 2)[0]
    with pytest.raises(TypeError, match=r"lap must be the result of fl.laplace"):
        fl.accuracy(model)
    with pytest.raises(ValueError, match="draws"):
        fl.accuracy(fl.laplace(model), draws=10**12)
