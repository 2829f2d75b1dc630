"""Expectation propagation against closed forms, quadrature and long runs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, sparse, special, stats

import fastlap as fl
from benchmarks.promise.exact import Exact, by_long_run, by_quadrature, from_marginals
from fastlap._core.regression.tilted import RowTerms
from fastlap.engine.fit import MAX_PROPAGATION_ERROR
from fastlap.engine.propagation import sweeps
from fastlap.engine.propagation.result import Propagated
from fastlap.engine.propagation.sites import StackedRows
from support.regressions import saved_and_loaded

METHOD = "expectation_propagation"
Flat, Normal = fl.priors.Flat, fl.priors.Normal


def propagated(model):
    lap = fl.laplace(model)
    return Propagated(lap, StackedRows(model.factors(), 1), 1)


def one_row(family, y):
    rows = fl.GLM([[1.0]], [y], family=family, prior=Normal(1), offset=0.25).parts.data.rows
    return RowTerms(rows.matrix, family.compile(rows.response))


@pytest.mark.parametrize(
    ("family", "y", "log_likelihood"),
    [
        (fl.families.Binomial(), 1, special.log_expit),
        (fl.families.Probit(), 0, lambda eta: special.log_ndtr(-eta)),
        (fl.families.Poisson(), 2, lambda eta: 2 * eta - np.exp(eta)),
    ],
)
@pytest.mark.parametrize("sd", [1e-3, 0.5, 3, 12])
def test_a_tilted_law_against_quadrature(family, y, log_likelihood, sd, simd_path):
    centre, slope, precision = 0.3, 0.2 / (1 + sd), 0.4 / (1 + sd**2)

    def density(z):
        rise = log_likelihood(0.25 + centre + sd * z) - log_likelihood(0.25 + centre)
        return np.exp(rise - slope * sd * z + precision * (sd * z) ** 2 / 2) * stats.norm.pdf(z)

    z = np.linspace(-14, 14, 200_001)
    mass = integrate.trapezoid(density(z), z)
    mean = integrate.trapezoid(z * density(z), z) / mass
    variance, third, fourth = (integrate.trapezoid((z - mean) ** k * density(z), z) / mass for k in (2, 3, 4))
    exact = [np.log(mass), mean, variance, third / variance**1.5, fourth / variance**2 - 3]
    found = one_row(family, y).tilted(np.empty(0), *np.array([[centre], [sd], [slope], [precision]]), 1)[:, 0]
    # The rule's own errors are taken out, so those that remain shrink with the row's departure from a normal.
    assert np.all(np.abs(found - exact) < np.array([1, 1, 3, 10, 30]) * 2e-3 * min(sd, 1) ** 2)


def test_a_law_with_no_mass_in_reach_is_not_finite():
    found = one_row(fl.families.Binomial(), 1).tilted(np.empty(0), *np.array([[0.0], [1], [0], [2]]), 1)
    assert not np.isfinite(found[0, 0])


def test_a_single_row_is_exact():
    """The log of a Poisson rate, under a flat prior, is that of a gamma variable."""
    found = propagated(fl.GLM([[1.0]], [3], family="poisson", prior=Flat()))
    mean, variance, skewness = stats.loggamma(3).stats("mvs")
    assert_allclose([found.mean[0], found.laplace.sd[0] ** 2, found.skewness[0]], [mean, variance, skewness], atol=5e-3)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_levels_with_few_events_are_integrated_as_clusters(layout):
    """Each level's rate is gamma. Sites alone, one for each of its twelve rows, leave out a tenth of its sd."""
    events = np.tile([2, 3, 4, 8, 30], 30)
    y = np.array([np.bincount(np.arange(count) % 12, minlength=12) for count in events]).ravel()
    X = layout(np.repeat(np.eye(len(events)), 12, axis=0))
    post = fl.glm(X, y, family="poisson", prior=Flat(), intercept=False, rng=0)
    assert post.method == METHOD
    assert from_marginals([stats.loggamma(count, loc=-np.log(12)) for count in events]).error(post) < 0.25


@pytest.mark.parametrize(("pattern", "levels"), [([0, 1, 2, 5], 40), ([0, 1, 2, 5], 300), ([2, 3, 5, 8], 300)])
def test_the_evidence_of_a_factor(pattern, levels):
    """The levels are independent, so their errors add up."""
    events = np.resize(pattern, levels)
    X, y = sparse.eye_array(levels, format="csr")[np.arange(10 * levels) // 10], np.arange(10) < events[:, None]
    post = fl.glm(X, y.ravel(), family="binomial", prior=Normal(2), intercept=False, rng=0)
    eta = np.linspace(-20, 20, 4001)
    log_joint = np.outer(events, eta) - 10 * np.logaddexp(0, eta) + stats.norm(0, 2).logpdf(eta)
    exact = np.log(integrate.trapezoid(np.exp(log_joint), eta)).sum()
    assert post.method == METHOD
    assert post.log_evidence == pytest.approx(exact, abs=0.1)


def test_a_dispersion_is_integrated_over_many_coefficients(rng):
    """Under a flat prior the mode's sigma is 8% too small here, which is over two of its sds."""
    n, p = 400, 60
    X, y = rng.normal(size=(n, p)), rng.normal(size=n)
    model = fl.GLM(X, y, family="gaussian", prior=Flat(), intercept=False)
    coefficients, (squares,) = np.linalg.lstsq(X, y)[:2]
    logs = np.linspace(-0.5, 0.5, 2001)
    masses = special.softmax((1 + p - n) * logs - squares / 2 * np.exp(-2 * logs) - np.exp(logs) / np.sqrt(y @ y / n))
    mean = masses @ logs
    variances = np.diagonal(np.linalg.inv(X.T @ X)) * (masses @ np.exp(2 * logs))
    sds = np.sqrt(np.append(variances, masses @ (logs - mean) ** 2))
    found = propagated(model)
    assert_allclose((found.mean - np.append(coefficients, mean)) / sds, 0, atol=0.02)
    assert_allclose(found.laplace.sd, sds, rtol=0.01)


def test_a_t_prior_gets_sites_of_its_own(rng):
    x = rng.normal(size=25)
    model = fl.GLM(
        x + 50, rng.poisson(np.exp(x / 2)), family="poisson", prior=fl.priors.StudentT(7, [100, 0.5], mean=0.1)
    )
    exact, found = by_quadrature(model), propagated(model)
    assert_allclose((found.mean - exact.mean) / exact.sd, 0, atol=0.01)
    assert_allclose(found.laplace.sd, exact.sd, rtol=0.02)


def wide_logistic(rng):
    X = rng.normal(size=(60, 90))
    return fl.GLM(X, X[:, 0] > rng.logistic(size=60), family="binomial", prior=Normal(0.3))


def rare_events(rng):
    """The intercept's variance has a term for each slope, which no skewness shows."""
    return fl.GLM(rng.normal(size=(600, 40)), rng.poisson(0.2, 600), family="poisson", prior=Normal(3))


def overdispersed(rng):
    X = rng.normal(size=(400, 50))
    return fl.GLM(X, rng.poisson(np.exp(1.5 + X[:, 0] / 2) * rng.gamma(1, size=400)), family="negative_binomial")


def factor_and_slope(rng):
    levels, x = np.arange(480) % 60, rng.normal(size=480)
    y = rng.logistic(size=480) < x + rng.normal(size=60)[levels] - 1
    return fl.GLM(np.column_stack([x, np.eye(60)[levels, 1:]]), y, family="binomial")


@pytest.mark.parametrize("problem", [wide_logistic, rare_events, overdispersed, factor_and_slope])
def test_it_keeps_the_promise_where_laplace_does_not(problem, rng, tmp_path):
    model = problem(rng)
    exact, post = by_long_run(model), fl.GLMFit(fl.fit(model, rng=0))
    assert post.method == METHOD
    assert exact.error(post) < 1 < exact.error(fl.fit(model, method="laplace"))

    draws = post.sample(40_000, rng=0)
    assert_allclose((draws.mean(axis=0) - post.mean) / post.sd, 0, atol=5 / 200)
    loaded = saved_and_loaded(post, tmp_path)
    assert (loaded.method, loaded.log_evidence, str(loaded)) == (METHOD, post.log_evidence, str(post))
    assert_allclose(loaded.interval(), post.interval(), rtol=1e-14)
    assert_allclose(loaded.laplace.cov, post.laplace.cov, rtol=1e-14)


def test_a_level_with_a_heavy_tail_keeps_its_whole_law(tmp_path):
    """With no events, a level has the t prior's tail on one side. Each is a one-dimensional integral."""
    events = np.tile([0, 1, 4, 10], 8)
    X, y = np.repeat(np.eye(32), 10, axis=0), (np.arange(10) < events[:, None]).ravel()
    post = fl.glm(X, y, family="binomial", prior=fl.priors.StudentT(5, 2.5), intercept=False, rng=0)
    eta = np.linspace(-300, 300, 60_001)
    log_joint = np.outer(events[:4], eta) - 10 * np.logaddexp(0, eta) + stats.t(5, scale=2.5).logpdf(eta)
    laws = [stats.rv_histogram((row, np.append(eta, 300.01) - 0.005), density=True) for row in np.exp(log_joint)]
    exact = Exact(*(np.tile(part.T, 8).T for part in from_marginals(laws)[:3]))
    assert post.method == METHOD
    assert exact.error(post) < 0.25

    ends, sds = exact.ends.T, exact.sd
    assert_allclose((special.logit(post.predict(np.eye(32), level=0.95)[1:]) - ends) / sds, 0, atol=0.05)
    for draws in (post.sample(4000, rng=0), post._answer.points):
        # Eight levels share each law, so each share of a tail rests on 32,000 draws.
        shares = np.mean([draws < ends[0], draws > ends[1]], axis=1).reshape(2, 8, 4).mean(axis=1)
        assert_allclose(shares, 0.025, atol=0.003 + 4 * np.sqrt(0.025 / 32_000))
    assert_allclose(saved_and_loaded(post, tmp_path).interval(0.8), post.interval(0.8), rtol=1e-14)


def test_a_tail_without_a_variance_is_refused():
    X, y = np.repeat(np.eye(2), 10, axis=0), np.arange(20) > 14
    with pytest.raises(sweeps.NotSettled, match="tail"):
        propagated(fl.GLM(X, y, family="binomial", prior=fl.priors.StudentT(2, 2.5), intercept=False))


def test_parameters_that_move_far_from_the_mode_are_noticed(rng):
    """The levels' fit takes a third of the overdispersion at the mode, and hides how it trades against extra zeros."""
    levels = np.arange(600) % 40
    counts = rng.poisson(rng.gamma(3, np.exp(1 + rng.normal(0, 0.4, 40)[levels]) / 3))
    model = fl.GLM(np.eye(40)[levels, 1:], counts * (rng.random(600) > 0.3), family="zero_inflated_negative_binomial")
    assert propagated(model).errors["parameters"] > MAX_PROPAGATION_ERROR
    assert by_long_run(model).error(fl.fit(model, rng=0)) < 1


def test_a_large_error_is_left_to_sampling(rng):
    X = rng.normal(size=(20, 3))
    post = fl.glm(X, X[:, 0] > 0, family="binomial", prior=Normal(30), rng=0)
    assert "expectation propagation may err by" in post.diagnostics


def test_sweeps_that_do_not_settle_are_left_to_sampling(monkeypatch, rng):
    monkeypatch.setattr(sweeps, "MAX_SWEEPS", 1)
    assert "expectation propagation did not settle" in fl.fit(rare_events(rng), rng=0).diagnostics


def test_a_row_of_zeros_and_counts_as_weights_change_nothing(rng):
    X, y = rng.normal(size=(40, 8)), rng.poisson(1, 40)
    options = {"family": "poisson", "prior": Normal(1), "intercept": False}
    plain = propagated(fl.GLM(np.tile(X, (2, 1)), np.tile(y, 2), **options))
    other = propagated(fl.GLM(np.vstack([X, np.zeros(8)]), np.append(y, 1), weights=2, **options))
    assert_allclose((other.mean - plain.mean) / plain.laplace.sd, 0, atol=0.02)
    assert_allclose(other.laplace.sd, plain.laplace.sd, rtol=0.02)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("size", [5, 10, 43, 200])
def test_a_group_with_no_events_under_a_wide_prior(family, size, rng):
    """Its likelihood is a wall, which its many rows overshoot together."""
    group = np.arange(6 * size) < size
    y = ~group * (rng.poisson(1, 6 * size) if family == "poisson" else rng.integers(2, size=6 * size))
    model = fl.GLM(group, y, family=family, prior=Normal(10))
    post = fl.fit(model, rng=0)
    assert by_quadrature(model).error(post) < 1


@pytest.mark.parametrize("df", [3, 7])
def test_a_t_prior_that_outweighs_the_data_is_not_taken_for_a_normal(df):
    model = fl.GLM(np.ones((6, 1)), np.full(6, 12), family=fl.families.Gaussian(10), prior=fl.priors.StudentT(df, 0.37))
    post = fl.fit(model, rng=0)
    assert post.method != "skew_laplace"
    assert by_quadrature(model).error(post) < 1
