import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats

import fastlap as fl
from fastlap import theory
from fastlap.theory import chi_square
from support import reference
from support.hard_cases import Quadrature, density, regression

PRECISION, SIGMA, TRUTH = np.array([0.5, 30, 4, 200]), 2.0, np.array([1, -0.3, 0.2, 0.05])


class Linear:
    """A Gaussian model, in which everything has a closed form. One column is far enough from zero to be centred."""

    def __init__(self, rng, n=60):
        self.X = np.column_stack([np.ones(n), rng.normal(size=(n, 3)) + np.array([0, 0, 80])])
        self.y = self.X @ TRUTH + SIGMA * rng.normal(size=n)
        prior = fl.priors.Normal(precision=PRECISION)
        self.lap = fl.laplace(fl.GLM(self.X, self.y, family=fl.families.Gaussian(SIGMA), prior=prior))
        self.F = self.X.T @ self.X / SIGMA**2
        self.FG = self.F + np.diag(PRECISION)


@pytest.fixture
def linear(rng):
    return Linear(rng)


def logistic(rng, trials, truth=(0.8, -0.6), scale=2.5):
    X = np.column_stack([np.ones(30), np.linspace(-2, 2, 30)])
    return regression(X, rng.binomial(trials, special.expit(X @ truth)), "binomial", scale, trials)


def test_dimensions(linear):
    found, scores = (
        theory.dimensions(linear.lap),
        linear.X * (linear.y - linear.X @ linear.lap.mode)[:, None] / SIGMA**2,
    )
    noise = linalg.eigvalsh(scores.T @ scores, linear.FG)
    p, n = np.trace(np.linalg.solve(linear.FG, linear.F)), np.linalg.eigvalsh(linear.FG)[0]
    assert_allclose(found, [p, noise.sum(), noise[-1], True, n], rtol=1e-8)
    ratios = found.estimation_ratio, found.concentration_ratio, found.approximation_ratio
    assert_allclose(ratios, np.array([noise.sum(), p, p**3]) / n, rtol=1e-8)
    assert theory.estimation_radius(linear.lap, 3) == pytest.approx(np.sqrt(noise.sum()) + np.sqrt(6 * noise[-1]))


def test_the_sandwich_sees_overdispersion_and_counts_weights_as_rows(rng):
    X, y = rng.normal(size=(20_000, 2)), rng.poisson(2 * rng.gamma(1, size=20_000))  # variance / mean = 3
    found = theory.dimensions(fl.laplace(fl.GLM(X, y, family="poisson")))
    assert found.noise / found.laplace == pytest.approx(3, rel=0.1)
    weighted = fl.GLM(X[:50], y[:50], family="poisson", weights=3)
    repeated = fl.GLM(np.tile(X[:50], (3, 1)), np.tile(y[:50], 3), family="poisson")
    assert_allclose(*(theory.dimensions(fl.laplace(model)) for model in (weighted, repeated)))


def test_the_sandwich_counts_trials_as_rows():
    grouped = fl.GLM([[0], [1]], [300, 600], trials=1000, family="binomial")
    weighted = fl.GLM([[0], [0], [1], [1]], [1, 0, 1, 0], weights=[300, 700, 600, 400], family="binomial")
    for model in (grouped, weighted):
        assert theory.dimensions(fl.laplace(model)).noise == pytest.approx(2, rel=0.01)


def test_the_level_of_a_spline_and_the_origin_of_a_column_change_nothing(rng):
    t = rng.random(2000)
    lap = fl.laplace(fl.LogDensity(t, basis=fl.bases.BSpline(6, (0, 1)), prior=fl.priors.Roughness(2, 1)))
    assert theory.expansions(lap, np.ones(6)).loss == pytest.approx(theory.expansions(lap, np.zeros(6)).loss)
    y = rng.logistic(size=2000) < t
    near, far = (theory.bvm(fl.laplace(fl.GLM(x[:, None], y, family="binomial"))) for x in (t, 1.7e9 + 60 * t))
    assert far.limit.tv_bound == pytest.approx(near.limit.tv_bound, rel=1e-3)


def test_the_sandwich_of_a_density(rng):
    x, basis = rng.beta(0.5, 3, 500), fl.bases.Cosine(3, (0, 1))
    lap = fl.laplace(fl.LogDensity(x, basis=basis, prior=fl.priors.Normal(0.1)))
    assert theory.dimensions(lap).noise == pytest.approx(lap.effective_dimension)
    expected = np.trace(lap.cov @ np.cov(reference.design(basis, x).T, ddof=0)) * 500
    assert theory.dimensions(lap, basis(x)).noise == pytest.approx(expected)


@pytest.mark.parametrize("x", [0.5, 3, 10])
def test_the_posterior_concentrates_and_contracts(x, rng):
    model, logp = logistic(rng, 300)
    lap = fl.laplace(model)
    exact, radius = Quadrature(lap, logp), theory.concentration_radius(lap, x)
    assert radius == pytest.approx(1.5 * (2 * np.sqrt(lap.effective_dimension) + np.sqrt(2 * x)))
    offsets = exact.points - lap.mode
    assert exact.mass @ (np.sum(offsets @ (lap.precision - np.eye(2) / 2.5**2) * offsets, axis=1) > radius**2) < np.exp(
        -x
    )
    radius = theory.contraction_radius(lap, x, [0.8, -0.6])
    assert exact.mass @ (np.linalg.norm(exact.points - [0.8, -0.6], axis=1) > radius) < 2 * np.exp(-x)
    assert radius == pytest.approx(theory.contraction_radius(lap, x), rel=0.01)


def test_contraction_radius_is_its_formula(linear):
    n, least = np.linalg.eigvalsh(linear.FG)[0], np.linalg.eigvalsh(linear.F)[0]
    spread = min(theory.concentration_radius(linear.lap, 2) / np.sqrt(least), 1.5 * (2 * 2 + 2) / np.sqrt(n))
    bias = np.linalg.norm(np.linalg.solve(linear.FG, PRECISION * TRUTH))
    expected = 3 * theory.estimation_radius(linear.lap, 2) / np.sqrt(n) + 3 * bias + spread
    assert theory.contraction_radius(linear.lap, 2, TRUTH) == pytest.approx(expected)


@pytest.mark.parametrize("level", [1e-12, 0.05, 0.5, 0.95, 1 - 1e-12])
def test_weighted_chi_square_quantiles(level):
    for df in (1, 2, 7, 2000):
        expected = stats.chi2.ppf(level, df) if level < 0.5 else stats.chi2.isf(1 - level, df)
        assert chi_square.quantile(np.full(df, 3.0), level) == pytest.approx(3 * expected, rel=1e-9, abs=0)
    for small in (0.4, 1e-3):  # pairs of equal weights make a sum of two exponentials
        x = chi_square.quantile(np.array([1, 1, small, small]), level) / 2
        if level < 0.5:
            below = integrate.quad(lambda t, x=x, s=small: np.exp(-t) * -np.expm1((t - x) / s), 0, x, epsabs=0)[0]
            assert below == pytest.approx(level, rel=1e-7, abs=0)
        else:
            assert (np.exp(-x) - small * np.exp(-x / small)) / (1 - small) == pytest.approx(1 - level, rel=1e-8, abs=0)


@pytest.mark.parametrize("Q", [None, "information", np.eye(4), [0, 1, -1, 0], np.arange(24).reshape(6, 4)], ids=str)
def test_ellipsoids_hold_their_level(Q, linear):
    region = theory.credible_ellipsoid(linear.lap, 0.9, Q=Q)
    assert region.contains(linear.lap.sample(200_000, rng=0)).mean() == pytest.approx(0.9, abs=4 * 0.3 / 200_000**0.5)
    if Q is None or isinstance(Q, str):
        assert_allclose(region.Q.T @ region.Q, linear.FG if Q is None else linear.F, rtol=1e-7)


def test_an_ellipsoid_at_the_mean_holds_its_level_of_the_posterior(rng):
    model, logp = logistic(rng, 10)
    lap = fl.laplace(model)
    exact, region = Quadrature(lap, logp), theory.credible_ellipsoid(lap, 0.9, "mean", np.eye(2), rng=0)
    assert np.all(np.abs(region.center - exact.mean) < np.abs(lap.mode - exact.mean) / 10)
    assert exact.mass @ region.contains(exact.points) == pytest.approx(0.9, abs=27 / 300 / 10)


def test_the_mean_of_a_bounded_model_is_on_laplaces_scale():
    lap = fl.laplace(fl.Custom(lambda v: 2 * np.log(v[0]) - v[0], [1], bounds=[(0, None)]))
    centre = theory.credible_ellipsoid(lap, 0.9, "mean", rng=0).center
    assert centre[0] == pytest.approx(special.digamma(3), abs=0.1 * np.sqrt(special.polygamma(1, 3)))


def test_inexact(linear):
    lap = linear.lap
    same = theory.inexact(lap, lap.mode, lap.cov)
    assert_allclose([same.distance, same.tv_bound], 0, atol=1e-6)
    shift = lap.root @ [0.3, 0, 0.4, 0]
    moved = theory.inexact(lap, lap.mode + shift, lap.cov)
    assert moved.distance == pytest.approx(0.25 * 2 / np.sqrt(4))
    assert 2 * stats.norm.cdf(0.25) - 1 < moved.tv_bound == pytest.approx(0.25)
    wider = theory.inexact(lap, lap.mode, 1.5 * lap.cov)
    assert wider.distance == pytest.approx(4 * 0.5 * (1 / 2 + 1 / 3))
    crossing = 4 * np.log(1.5) * 3
    assert stats.chi2.cdf(crossing, 4) - stats.chi2.cdf(crossing / 1.5, 4) < wider.tv_bound < 0.3
    assert wider.ellipsoid(0.9).radius ** 2 == pytest.approx(1.5 * stats.chi2.ppf(0.9, 4))
    assert wider.distance_applies
    assert not theory.inexact(lap, lap.mode, lap.cov, Q=np.eye(4)[:2]).distance_applies


def test_bvm(linear):
    found = theory.bvm(linear.lap)
    assert found.light_penalty == pytest.approx(2 * linalg.eigvalsh(np.diag(PRECISION), linear.FG)[-1])
    assert found.light_bias == pytest.approx(PRECISION @ linear.lap.mode**2 / 2)
    assert_allclose(found.limit.center, np.linalg.lstsq(linear.X, linear.y)[0], rtol=1e-7)
    assert_allclose(found.limit.cov, np.linalg.inv(linear.F), rtol=1e-7)
    separated = fl.GLM([[-1], [1]], [0, 1], family="binomial", prior=fl.priors.Normal(1), intercept=False)
    assert theory.bvm(fl.laplace(separated)).limit is None


def test_balance(linear):
    w = theory.balance(linear.lap.model)
    assert np.trace(np.linalg.solve(linear.F + w * np.diag(PRECISION), linear.F)) == pytest.approx(w)


def test_rate_optimal_priors(rng):
    assert theory.sobolev_w(10**5, 4, 2) == pytest.approx(10**8 / 10**5)
    x, basis = rng.random(10**5), fl.bases.Cosine(64, (0, 1))
    assert fl.LogDensity(x, basis=basis, prior=theory.truncation_prior(10**5, 2)).dim == 10
    lap = fl.laplace(fl.LogDensity(x, basis=basis, prior=theory.sobolev_prior(10**5, 4, 2)))
    assert lap.effective_dimension == pytest.approx(np.sum(1 / (1 + (np.arange(1, 65) / 10) ** 8)), rel=0.01)


def test_expansions_are_exact_for_a_linear_model(linear):
    found, bias = theory.expansions(linear.lap, TRUTH), -np.linalg.solve(linear.FG, PRECISION * TRUTH)
    noise, error = linear.X.T @ (linear.y - linear.X @ TRUTH) / SIGMA**2, linear.lap.mode - TRUTH
    assert_allclose([found.bias, found.first_order_bias, found.penalised_truth - TRUTH], [bias] * 3, rtol=1e-6)
    assert_allclose([found.fisher_remainder, found.wilks_remainder], 0, atol=1e-7)
    assert found.noise**2 == pytest.approx(noise @ np.linalg.solve(linear.FG, noise))
    assert found.loss == pytest.approx(error @ linear.FG @ error)
    assert found.risk == pytest.approx(linear.lap.effective_dimension + bias @ linear.FG @ bias)


def test_remainders_are_within_their_bounds_and_the_risk_is_the_mean_loss(rng):
    runs = [theory.expansions(fl.laplace(logistic(rng, 300, scale=0.1)[0]), [0.8, -0.6]) for _ in range(200)]
    assert all(0 < run.fisher_remainder <= run.fisher_bound for run in runs)
    assert all(abs(run.wilks_remainder) <= run.wilks_bound for run in runs)
    losses = np.array([run.loss for run in runs])
    assert runs[0].risk == pytest.approx(losses.mean(), abs=4 * losses.std() / np.sqrt(200))


@pytest.mark.parametrize("kind", ["logistic", "poisson", "density"])
def test_the_next_order_gains_a_power_of_n(kind, rng):
    def errors(n):
        X = np.column_stack([np.ones(8), np.linspace(-1, 2, 8)])
        if kind == "density":
            model, logp = density(np.linspace(0.1, 1, 8) ** 2, fl.bases.Cosine(2, (0, 1)), 3, n)
        else:
            y, family = n * np.array([1, 2, 1, 1, 3, 2, 5, 4]) // 10, "binomial" if kind == "logistic" else kind
            model, logp = regression(X, y, family, 3, n)
        lap = fl.laplace(model)
        exact, terms = Quadrature(lap, logp), theory.next_order(lap)
        evidence = lap.log_evidence + exact.evidence_error
        return np.abs([np.linalg.norm((terms.mean - exact.mean) / lap.sd), terms.log_evidence - evidence])

    assert_allclose(np.log10(errors(1000) / errors(100)), [-1.5, -2], atol=0.1)


def test_bad_input(linear):
    lap, robit = linear.lap, fl.GLM([[0], [1], [2]], [0, 1, 0], family=fl.families.Robit(3))
    inferred = fl.laplace(fl.GLM(linear.X, linear.y, family="gaussian"))
    for call, message in [
        (lambda: theory.concentration_radius(lap, -1), "x must be"),
        (lambda: theory.credible_ellipsoid(lap, 95), "level must be"),
        (lambda: theory.credible_ellipsoid(lap, 0.9, Q=np.eye(3)), "4 columns"),
        (lambda: theory.credible_ellipsoid(lap, 0.9, [0, 1]), "center"),
        (lambda: theory.inexact(lap, lap.mode, -np.eye(4)), "cov"),
        (lambda: theory.dimensions(lap, np.ones(4)), "scores must have shape"),
        (lambda: theory.bvm(inferred), "needs a Gaussian prior"),
        (lambda: theory.balance(lap.model.with_prior(fl.priors.Flat())), "no precision to scale"),
        (lambda: theory.sobolev_w(100, 1, 2), "Raise s"),
        (lambda: theory.expansions(fl.laplace(robit), [0, 0]), "linear in the data"),
        (lambda: theory.next_order(fl.laplace(fl.Custom(lambda v: -v @ v, [1.0]))), "with a normal or t prior"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
