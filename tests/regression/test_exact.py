"""The exact posterior of a least squares model, against closed forms and quadrature at 80 digits."""

import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, optimize, sparse, stats

import fastlap as fl
from fastlap.families import Gaussian
from fastlap.priors import Flat, Normal

# In sds. Moments are exact but for rounding, and sigma's quantiles are read from a table.
MOMENTS, QUANTILES = 1e-6, 1e-3


class Reference:
    """A dense solve at 80 digits for each of many sigmas. Only X'WX is shared among them."""

    def __init__(self, X, y, log_sigmas, sd=np.inf, mean=0.0, weights=None):
        weights = np.ones(len(y)) if weights is None else weights
        p, self.log_sigmas = X.shape[1], log_sigmas
        prior_mean = np.sqrt(np.cov(y, aweights=weights, ddof=0))
        sds, rows = np.broadcast_to(sd, p), []
        with mpmath.workdps(80):
            A, b, m = mpmath.matrix(X), mpmath.matrix(y), mpmath.matrix(np.zeros(p) + mean)
            W, P = mpmath.diag(weights.tolist()), mpmath.diag([1 / mpmath.mpf(one) ** 2 for one in sds])
            gram, cross, squares = A.T * W * A, A.T * W * b, (b.T * W * b)[0]
            for s in map(mpmath.mpf, log_sigmas):
                t = mpmath.exp(-2 * s)
                cov, pull = (t * gram + P) ** -1, t * cross + P * m
                misfit = t * squares + (m.T * P * m)[0] - (pull.T * cov * pull)[0]
                value = (
                    (1 - weights.sum()) * s - mpmath.exp(s) / prior_mean + (mpmath.log(mpmath.det(cov)) - misfit) / 2
                )
                rows.append((value, list(cov * pull), cov.tolist()))
        values, self.means, self.covs = (np.array(column, float) for column in zip(*rows, strict=True))
        assert max(values[0], values[-1]) < values.max() - 16
        self.values, self.weights = values - values.max(), np.exp(values - np.logaddexp.reduce(values))
        constant = weights.sum() * np.log(2 * np.pi) / 2 + np.log(sds).sum() + np.log(prior_mean)
        self.log_evidence = np.logaddexp.reduce(values) + np.log(log_sigmas[1] - log_sigmas[0]) - constant
        joint = np.column_stack([self.means, np.exp(log_sigmas)])
        self.mean = joint[values.argmax()] + self.weights @ (joint - joint[values.argmax()])
        self.cov = (joint - self.mean).T * self.weights @ (joint - self.mean)
        self.cov[:p, :p] += np.tensordot(self.weights, self.covs, 1)
        self.sd = np.sqrt(self.cov.diagonal())

    def ends(self, row, tail):
        means, sds = self.means @ row, np.sqrt(self.covs @ row @ row)
        bracket, tolerance = ((means - 9 * sds).min(), (means + 9 * sds).max()), 1e-8 * sds.min()

        def end(beyond):
            return optimize.brentq(lambda x: self.weights @ beyond(x, means, sds) - tail, *bracket, xtol=tolerance)

        return end(stats.norm.cdf), end(stats.norm.sf)

    def sigma_ends(self, tail):
        from scipy.interpolate import make_interp_spline

        grid = np.linspace(self.log_sigmas[0], self.log_sigmas[-1], 200_000)
        density = np.exp(make_interp_spline(self.log_sigmas, self.values, k=7)(grid))
        cdf = integrate.cumulative_trapezoid(density, initial=0)
        return np.exp(np.interp([tail, 1 - tail], cdf / cdf[-1], grid))


def assert_exact(fit, exact, moments=MOMENTS):
    assert fit.method == "exact"
    assert_allclose((fit.mean - exact.mean) / exact.sd, 0, atol=moments)
    assert_allclose(fit.sd, exact.sd, rtol=moments)
    assert_allclose((fit.cov - exact.cov) / np.outer(exact.sd, exact.sd), 0, atol=2 * moments)
    for tail in (0.25, 0.025, 0.0005):
        ends = [*(exact.ends(row, tail) for row in np.eye(len(exact.sd) - 1)), exact.sigma_ends(tail)]
        assert_allclose((fit.interval(1 - 2 * tail) - ends) / exact.sd[:, None], 0, atol=max(3 * QUANTILES, moments))
    if np.isfinite(exact.log_evidence):
        assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=moments)
    else:
        assert fit.log_evidence is None


def simulated(rng, n, p, noise=0.5):
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    return X, X @ rng.normal(size=p) + noise * rng.normal(size=n)


@pytest.mark.parametrize(
    ("n", "p", "sd", "span"),
    [
        (30, 3, 2.0, (-2.5, 1, 80)),
        (30, 3, np.inf, (-2.5, 1, 80)),
        (30, 3, [1e6, 1e-3, 1e-15], (-2, 2, 80)),
        (5, 3, 1.0, (-7, 5, 100)),
        (3, 3, np.inf, (-20, 5, 140)),
        (3, 5, 1.0, (-20, 5, 140)),
        (3, 5, 1e7, (-20, 5, 140)),
    ],
)
def test_the_posterior_is_that_of_quadrature(n, p, sd, span, rng):
    X, y = simulated(rng, n, p)
    fit = fl.glm(X, y, family="gaussian", prior=Flat() if np.isinf(sd).all() else Normal(sd), rng=0)
    assert_exact(fit, Reference(X, y, np.linspace(*span), sd))


@pytest.mark.parametrize("sd", [1.0, 1e8])
def test_collinear_columns_are_left_to_the_prior(sd, rng):
    X, y = simulated(rng, 25, 3)
    X = np.round(8 * X) / 8  # so that the sum is exact
    X = np.column_stack([X, X[:, 1] + X[:, 2]])
    fit = fl.glm(X, y, family="gaussian", prior=Normal(sd), rng=0)
    assert_exact(fit, Reference(X, y, np.linspace(-2.5, 1.5, 80), sd))
    with pytest.raises(fl.InferenceError, match=r"flat along x\[1\], x\[2\], x\[3\]"):
        fl.glm(X, y, family="gaussian", prior=Flat())


def test_weights_offsets_and_far_columns(rng):
    X, y = simulated(rng, 20, 3)
    X[:, 1] += 2000
    weights, offset = rng.integers(1, 4, 20).astype(float), rng.normal(size=20)
    prior = Normal([3000, 1, 1], mean=[5, 0, 1])
    fit = fl.glm(X, y + offset, family="gaussian", prior=prior, weights=weights, offset=offset, rng=0)
    assert_exact(fit, Reference(X, y, np.linspace(-2.5, 1, 80), [3000, 1, 1], [5, 0, 1], weights))


def test_sparse_columns_under_priors_by_name(rng):
    X, y = simulated(rng, 30, 3)
    X[::2, 1:] = 0
    prior = {"Intercept": Normal(5), "x[0]": Normal(0.3, mean=1), "x[1]": Normal(2)}
    fit = fl.glm(sparse.csr_array(X[:, 1:]), y, prior=prior, rng=0)
    assert_exact(fit, Reference(X, y, np.linspace(-2.5, 2, 80), [5, 0.3, 2], [0, 1, 0]))


@pytest.mark.parametrize("n", [25, 5000])
def test_a_lognormal_is_the_same_model_in_log_y(n, rng):
    X, logs = simulated(rng, n, 3)
    options = {"prior": Normal(2), "weights": rng.integers(1, 4, n), "offset": rng.normal(size=n) / 3, "rng": 0}
    fit, normal = fl.glm(X, np.exp(logs), family="lognormal", **options), fl.glm(X, logs, **options)
    assert fit.method == "exact"
    assert_allclose(fit.interval(), normal.interval(), atol=1e-9)
    assert fit.log_evidence == pytest.approx(normal.log_evidence - options["weights"] @ logs, abs=1e-6)


@pytest.mark.parametrize("sigma", [None, 0.5])
def test_censoring_or_another_link_is_not_conjugate(sigma, rng):
    X, y = simulated(rng, 200, 3)
    for family, values in [(Gaussian(sigma), y), (fl.families.Lognormal(sigma), np.exp(y))]:
        assert fl.glm(X, values, family=family, censored=y > np.median(y), rng=0).method != "exact"
    assert fl.glm(X, y + 9, family=Gaussian(sigma, link="log"), rng=0).method != "exact"


def test_a_prior_that_conflicts_with_the_data_makes_two_modes():
    """Either the slope is the data's 10, or it is near the prior's 0 and the noise is large."""
    x = np.linspace(-1, 1, 12)
    X, y = np.column_stack([np.ones(12), x]), 10 * x + 0.01 * np.cos(9 * x)
    exact = Reference(X, y, np.linspace(-7, 6, 260), 0.9)
    assert 0.05 < exact.weights[exact.log_sigmas < -2].sum() < 0.95
    fit = fl.glm(X, y, family="gaussian", prior=Normal(0.9), rng=0)
    assert_exact(fit, exact)
    draws = fit.sample(100_000, rng=0)
    assert np.mean(draws[:, 2] < np.exp(-2)) == pytest.approx(exact.weights[exact.log_sigmas < -2].sum(), abs=0.007)


@pytest.mark.parametrize("copies", [1, 1e7])
def test_many_rows_under_a_flat_prior_give_students_t(copies, rng):
    """The prior of sigma tilts its posterior, by far less than the tolerance."""
    X, y = simulated(rng, 50_000, 4, noise=1e-3)
    fit = fl.glm(X, y, family="gaussian", prior=Flat(), weights=copies, rng=0)
    estimate, (squares,), *_ = np.linalg.lstsq(X, y)
    df = 50_000 * copies - 4 - 1
    law = stats.t(df, estimate, np.sqrt(squares / df * np.linalg.inv(X.T @ X).diagonal()))
    assert_allclose((fit.interval(0.99)[:4].T - law.interval(0.99)) / law.std(), 0, atol=1e-4)
    sigmas = np.sqrt(copies * squares / stats.chi2(df).ppf([0.995, 0.005]))
    assert_allclose(fit.interval(0.99)[4], sigmas, rtol=0, atol=QUANTILES * fit.sd[4])


@pytest.mark.parametrize("prior", [None, Normal(0.5)])
def test_a_weak_prior_on_many_columns_needs_no_eigendecomposition(prior, rng, monkeypatch):
    X, y = simulated(rng, 700, 40)
    model = fl.GLM(X, y / 5, family="gaussian", prior=prior)
    with monkeypatch.context() as patch:
        patch.setattr(np.linalg, "eigh", None)
        quick = fl.fit(model)
    monkeypatch.setattr("fastlap.regression.model.diagonal.LEAST_COSTLY", np.inf)
    full = fl.fit(model)
    assert_allclose((quick.cov - full.cov) / np.outer(full.sd, full.sd), 0, atol=MOMENTS)
    assert_allclose((quick.interval() - full.interval()) / full.sd[:, None], 0, atol=QUANTILES / 10)
    assert quick.log_evidence == pytest.approx(full.log_evidence, abs=MOMENTS)


def test_the_default_prior_gives_the_same_as_when_it_is_passed(rng):
    X, y = simulated(rng, 40, 4)
    fit = fl.glm(X, y, family="gaussian", rng=0)
    again = fl.glm(X, y, family="gaussian", prior=fit.model.prior, rng=0)
    assert_allclose(again.interval(), fit.interval(), rtol=1e-9)
    assert again.log_evidence == pytest.approx(fit.log_evidence, abs=1e-9)


def test_a_known_sigma_gives_the_conjugate_normal(rng):
    X, y = simulated(rng, 6, 9)
    fit = fl.glm(X, y, family=Gaussian(sigma=0.5), prior=Normal(2), rng=0)
    cov = np.linalg.inv(X.T @ X / 0.25 + np.eye(9) / 4)
    assert fit.method == "exact"
    assert_allclose(fit.mean, cov @ X.T @ y / 0.25, atol=1e-10)
    assert_allclose(fit.cov, cov, atol=1e-10)
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal(cov=4 * X @ X.T + np.eye(6) / 4).logpdf(y))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
def test_under_sampling_weights_it_is_the_posterior_of_the_sandwich(family, rng):
    x = rng.normal(size=60)
    y, weights = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x / 2))), rng.uniform(1, 9, 60)
    fit = fl.glm(x, y, family=family, weights=weights, weight_kind="sampling", rng=0)
    laplace = fl.laplace(fit.model)
    assert (fit.method, fit.log_evidence) == ("exact", None)
    assert_allclose(fit.mean[:2], laplace.mode[:2])
    assert_allclose(fit.cov[:2, :2], laplace.cov[:2, :2])
    if family != "poisson":
        logs = laplace.mode[2] + laplace.sd[2] * np.linspace(-10, 10, 201)
        density = np.exp([fit.model.logp([*laplace.mode[:2], s]) - fit.model.logp(laplace.mode) for s in logs])
        mean = np.average(np.exp(logs), weights=density)
        assert fit.mean[2] == pytest.approx(mean, rel=1e-8)
        assert fit.sd[2] ** 2 == pytest.approx(np.average((np.exp(logs) - mean) ** 2, weights=density), rel=1e-6)


def test_draws_and_linear_predictors_follow_the_posterior(rng):
    X, y = simulated(rng, 9, 3)
    fit, exact = fl.glm(X, y, family="gaussian", prior=Normal(1), rng=0), Reference(X, y, np.linspace(-4, 4, 100), 1)
    rows = np.array([[1, 2, -1], [0, 0, 0.0]])
    means, sds, ends = fit._answer.linear(rows, 0.05)
    assert_allclose(means, rows @ exact.mean[:3], atol=1e-7)
    assert_allclose(sds**2, np.diagonal(rows @ exact.cov[:3, :3] @ rows.T), atol=1e-7)
    assert_allclose(ends.T, [exact.ends(rows[0], 0.05), (0, 0)], atol=1e-6)

    draws = fit.sample(200_000, rng=0)
    assert len(np.unique(draws[:, 3])) == len(draws)
    for values, (low, high) in [(draws[:, :3] @ rows[0], ends[:, 0]), (draws[:, 3], exact.sigma_ends(0.05))]:
        assert_allclose([np.mean(values < low), np.mean(values > high)], 0.05, atol=4 * np.sqrt(0.05 / len(draws)))
    assert_allclose(np.corrcoef(draws.T), exact.cov / np.outer(exact.sd, exact.sd), atol=0.02)
    assert_allclose(fit._answer.points.std(axis=0), exact.sd, rtol=0.08)


def test_the_mode_is_found_only_when_it_is_asked_for(rng, monkeypatch):
    X, y = simulated(rng, 30, 12)
    with monkeypatch.context() as patch:
        patch.setattr("fastlap.engine.exact.maximise", None)
        fit = fl.glm(X, y, family="gaussian", rng=0)
        fit.interval()
    laplace = fl.laplace(fit.model)
    for result in (pickle.loads(pickle.dumps(fit)), fit):
        assert_allclose(result.laplace.mode, laplace.mode, atol=1e-8)
        assert_allclose(result.laplace.cov, laplace.cov, atol=1e-8)
    assert fl.glm(X[:12], y[:12], family="gaussian", prior=Flat()).mode is None  # the density rises into a funnel


def test_an_exact_fit_is_refused(rng):
    X, y = simulated(rng, 30, 3, noise=0)
    for prior in (None, Flat(), Normal(5)):
        with pytest.raises(fl.InferenceError, match=r"X fits y exactly.*Gaussian\(sigma=\.\.\.\)"):
            fl.glm(X, y, family="gaussian", prior=prior)


def test_dask_gives_the_same(rng):
    dask = pytest.importorskip("dask.array")
    X, y = simulated(rng, 300, 4)
    local = fl.glm(X, y, family="gaussian", prior=Normal(3), rng=0)
    remote = fl.glm(dask.from_array(X, (70, 4)), dask.from_array(y, 70), family="gaussian", prior=Normal(3), rng=0)
    assert remote.method == "exact"
    assert_allclose(remote.interval(), local.interval(), atol=1e-6)
    assert remote.log_evidence == pytest.approx(local.log_evidence, abs=1e-8)


@pytest.mark.parametrize("family", ["gaussian", Gaussian(sigma=1)])
def test_a_saved_fit_gives_the_same_and_does_not_grow_with_the_rows(family, rng, tmp_path):
    X, y = simulated(rng, 20_000, 3)
    fit = fl.glm(X, y, family=family, rng=0)
    fit.save(tmp_path / "fit")
    loaded = fl.load(tmp_path / "fit")
    assert (str(loaded), loaded.method, loaded.log_evidence) == (str(fit), "exact", fit.log_evidence)
    assert_array_equal(loaded.sample(5, rng=0), fit.sample(5, rng=0))
    assert_array_equal(loaded.predict(X[:3], level=0.9), fit.predict(X[:3], level=0.9))
    assert (tmp_path / "fit").stat().st_size < 20_000


# Ill-conditioned columns under a given prior.


def powers(rng, degree):
    """Raw powers on a range away from zero. At degree 10 their condition number is over 1e15."""
    x = rng.uniform(-9, -3, 82)
    return np.vander(x, degree + 1, increasing=True), np.tanh(x + 6)


@pytest.mark.parametrize("sd", [np.inf, 1e6, 1.0])
def test_a_polynomial_of_high_degree_keeps_its_digits(sd, rng):
    X, curve = powers(rng, 10)
    y = curve + 0.003 * rng.normal(size=82)
    fit = fl.glm(X, y, family="gaussian", prior=Flat() if sd == np.inf else Normal(sd), rng=0)
    with mpmath.workdps(60):
        A, t = mpmath.matrix(X), 1 / mpmath.mpf(fit.mode[-1]) ** 2
        cov = (t * A.T * A + mpmath.eye(11) / sd**2) ** -1
        mode = np.array(list(cov * (t * A.T * mpmath.matrix(y))), float)
    sds = np.sqrt(np.array(cov.tolist(), float).diagonal())
    assert_allclose((fit.mode[:-1] - mode) / sds, 0, atol=1e-5)  # QR's error is about 1e-6
    known = fl.glm(X, y, family=Gaussian(sigma=fit.mode[-1]), prior=fit.model.prior, rng=0)
    assert_allclose((known.mean - mode) / sds, 0, atol=1e-5)
    assert_allclose(known.sd, sds, rtol=1e-5)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
@pytest.mark.parametrize("prior", [Flat(), Normal(1e12), fl.priors.StudentT(3, 1e12)], ids=str)
def test_any_family_fits_raw_powers_as_it_does_orthogonal_ones(family, prior, rng):
    year = rng.uniform(1990, 2020, 600)
    t = (year - 2005) / 15
    y = rng.random(600) < 1 / (1 + np.exp(-np.sin(3 * t))) if family == "binomial" else rng.geometric(0.3 + t**2 / 3)
    raw = fl.laplace(fl.GLM(np.vander(year, 4, increasing=True), y, family=family, prior=prior))
    tidy = fl.laplace(fl.GLM(np.vander(t, 4, increasing=True), y, family=family, prior=Flat()))
    assert raw.mode[3] * 15**3 == pytest.approx(tidy.mode[3], abs=1e-5 * tidy.sd[3])
    assert raw.sd[3] * 15**3 == pytest.approx(tidy.sd[3], rel=1e-5)


@pytest.mark.parametrize("own", [Normal(10), fl.priors.StudentT(3, 10)], ids=str)
def test_a_prior_by_name_on_another_column_leaves_raw_powers_their_digits(own, rng):
    year, z = rng.uniform(1990, 2020, 600), rng.normal(size=600)
    y = rng.logistic(size=600) < z + np.sin(year / 5)
    raw, tidy = (
        fl.laplace(fl.GLM(np.column_stack([z, t, t**2, t**3]), y, family="binomial", prior={"x[0]": own}))
        for t in (year, year - 2005)
    )
    assert_allclose((raw.mode - tidy.mode)[[1, 4]] / tidy.sd[[1, 4]], 0, atol=1e-3)
    assert_allclose(raw.sd[[1, 4]], tidy.sd[[1, 4]], rtol=1e-3)


@pytest.mark.parametrize(
    "prior", [Normal(1e5), fl.priors.StudentT(3, 1e5, mean=2e4), Normal(precision=1e-10 * (np.eye(3) + 1))], ids=str
)
def test_recoding_leaves_the_log_posterior_as_it_was(prior, rng):
    X, y = simulated(rng, 30, 3)
    X[:, 1] += 100
    X[:, 2] = X[:, 1] + 1e-4 * X[:, 2]
    model = fl.GLM(X, y, family=Gaussian(sigma=1e4), prior=prior)
    sharp = fl.GLM(X, y, family=Gaussian(sigma=1), prior=prior)
    assert sharp.parts.prior.recoding.moves
    assert not model.parts.prior.recoding.moves
    v, change = np.array([3, 2e4, -2e4]), 1 - 1e-8  # in the precision of a row
    residuals = y - X @ v
    assert sharp.logp(v) == pytest.approx(model.logp(v) + 30 * np.log(1e4) - change * residuals @ residuals / 2)
    assert_allclose(sharp.grad(v), model.grad(v) + change * residuals @ X, rtol=1e-6)
    # The prior's part alone, which the likelihood would swamp.
    recoded, stored = (one.coordinates.shear for one in (sharp, model))
    for ours, theirs in zip(*(m.parts.log_prior()(s.undo(v))[1:] for m, s in [(sharp, recoded), (model, stored)])):  # noqa: B905
        expected = stored.of_derivative(theirs)
        assert_allclose(recoded.of_derivative(ours), expected, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize("n", [50, 5000])
@pytest.mark.parametrize("options", [{}, {"prior": Flat()}, {"method": "laplace"}, {"family": Gaussian(sigma=0.1)}])
def test_a_response_far_from_zero_fits_as_one_near_it(n, options, rng):
    X, y = simulated(rng, n, 3, noise=0.1)
    far = y + 1e12
    near, fit = (fl.glm(X, values, **{"family": "gaussian"} | options, rng=0) for values in (far - 1e12, far))
    spacing = np.spacing(1e12)
    assert fit.mean[0] - 1e12 == pytest.approx(near.mean[0], abs=2 * spacing)
    assert_allclose((fit.mean - near.mean)[1:] / near.sd[1:], 0, atol=0.01)
    assert_allclose(fit.sd, near.sd, rtol=1e-3)


def test_sampling_weights_settle_on_a_response_far_from_zero(rng):
    """The intercept's sd is only a few times the spacing of floats there."""
    X, y = simulated(rng, 20_000, 3, noise=0.1)
    far, weights = y + 1e12, rng.uniform(1, 3, len(y))
    near, fit = (fl.glm(X, values, weights=weights, weight_kind="sampling") for values in (far - 1e12, far))
    assert fit.mean[0] - 1e12 == pytest.approx(near.mean[0], abs=2 * np.spacing(1e12))
    assert_allclose((fit.mean - near.mean)[1:] / near.sd[1:], 0, atol=0.02)
    assert_allclose(fit.sd, near.sd, rtol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "student_t", "ordinal", "weibull"])
@pytest.mark.parametrize(
    "prior",
    [None, Flat(), fl.priors.StudentT(3, 1e14), {"x[0]": Normal(1)}, {"x[0]": fl.priors.StudentT(3, 1)}],
    ids=str,
)
def test_any_family_takes_columns_and_offsets_far_from_zero(family, prior, rng):
    X, offset = rng.normal(size=(300, 2)) + 1e12, rng.normal(size=300) / 3 + 1e12
    y = 1 + np.digitize((X[:, 0] - X[:, 1]) / 2 + rng.logistic(size=300), [-1, 0, 1])
    near, *far = (
        fl.laplace(fl.GLM(X - shift, y, family=family, prior=prior, offset=offset - level))
        for shift, level in [(1e12, 1e12), (0, 1e12), (1e12, 0)]
    )
    slopes = [near.names.index(name) for name in ("x[0]", "x[1]")]
    for fit in far:
        assert_allclose(((fit.mode - near.mode) / near.sd)[slopes], 0, atol=0.01)
        assert_allclose(fit.sd[slopes], near.sd[slopes], rtol=0.01)


@pytest.mark.parametrize("noise", [1e-6, 1, 1e4])
@pytest.mark.parametrize("kind", ["trends", "quintic", "timestamps"])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_least_squares_has_the_digits_of_qr(kind, noise, stored, rng):
    """The trends are six series that rise together, as in Longley's data. Rounding varies with the rows' order."""
    t = np.arange(21.0)
    X = {
        "trends": np.column_stack([t**0, 1947 + t, (50 + t[:, None] + rng.normal(size=(21, 5)) / 20) * 10 ** t[:5]]),
        "quintic": np.vander(t, 6, increasing=True),
        "timestamps": np.vander(1.7e9 + 1e6 * t, 4, increasing=True),
    }[kind]
    y = X @ (1e4 / X.max(axis=0)) + noise * rng.normal(size=21)
    with mpmath.workdps(120):
        A = mpmath.matrix(X)
        exact = np.array(list((A.T * A) ** -1 * (A.T * mpmath.matrix(y))), float)
    errors = []
    for order in (rng.permutation(21) for _ in range(20)):
        Q, R = np.linalg.qr(X[order])
        fit = fl.glm(stored(X[order]), y[order], prior=Flat(), intercept=False)
        errors.append([fit.mean[:-1] / exact - 1, linalg.solve_triangular(R, Q.T @ y[order]) / exact - 1])
    ours, by_qr = np.abs(errors).max(axis=2).mean(axis=0)
    assert ours < 2 * by_qr
