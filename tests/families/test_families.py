import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from fastlap.families import Gaussian, NegativeBinomial, Robit
from fastlap.families.base import BY_NAME
from fastlap.priors import Flat, Normal, StudentT
from support import reference
from support.laws import ZeroInflated

# Each family with SciPy's law of y, given eta, the trials and the dispersion.
LAWS = {
    "gaussian": ("gaussian", lambda eta, _, sd: stats.norm(eta, sd)),
    "gaussian, sigma given": (Gaussian(0.7), lambda eta, *_: stats.norm(eta, 0.7)),
    "binomial": ("binomial", lambda eta, trials, _: stats.binom(trials, special.expit(eta))),
    "probit": ("probit", lambda eta, trials, _: stats.binom(trials, special.ndtr(eta))),
    "robit": (Robit(2.7), lambda eta, trials, _: stats.binom(trials, special.stdtr(2.7, eta))),
    "poisson": ("poisson", lambda eta, *_: stats.poisson(np.exp(eta))),
    "negative binomial": ("negative_binomial", lambda eta, _, r: stats.nbinom(r, r / (r + np.exp(eta)))),
    "negative binomial, shape given": (NegativeBinomial(3), lambda eta, *_: stats.nbinom(3, 3 / (3 + np.exp(eta)))),
    "gamma": ("gamma", lambda eta, _, a: stats.gamma(a, scale=np.exp(eta) / a)),
    "beta": ("beta", lambda eta, _, phi: stats.beta(phi * special.expit(eta), phi * special.expit(-eta))),
    "weibull": ("weibull", lambda eta, _, sigma: stats.weibull_min(1 / sigma, scale=np.exp(eta))),
    "lognormal": ("lognormal", lambda eta, _, sigma: stats.lognorm(sigma, scale=np.exp(eta))),
    # test_parameters.py infers these families' other parameters too, and has the ordinal family.
    "t, df given": (fl.families.StudentT(df=6.5), lambda eta, _, sd: stats.t(6.5, eta, sd)),
    "zero-inflated poisson, probability given": (
        fl.families.ZeroInflatedPoisson(0.3),
        lambda eta, *_: ZeroInflated(stats.poisson(np.exp(eta)), 0.3),
    ),
    "zero-inflated negative binomial, probability given": (
        fl.families.ZeroInflatedNegativeBinomial(zero_probability=0.3),
        lambda eta, _, r: ZeroInflated(stats.nbinom(r, r / (r + np.exp(eta))), 0.3),
    ),
}


def log_probability(law, y):
    return law.logpmf(y) if hasattr(law.dist, "logpmf") else law.logpdf(y)


def simulate(case, rng, n, p, dispersion=2.0):
    family, law = LAWS[case]
    X, offset = rng.normal(size=(n, p)) / np.sqrt(p), rng.normal(size=n) / 3
    trials = rng.integers(1, 5, n) if fl.families.as_family(family).takes_trials else None
    y = law(X.sum(axis=1) / 2 + offset, trials, dispersion).rvs(random_state=rng)
    return X, y, {"family": family, "offset": offset, "trials": trials, "weights": rng.integers(0, 7, n) / 2}


def test_every_family_has_a_law_here():
    assert {fl.families.as_family(family).name for family, _ in LAWS.values()} == set(BY_NAME) - {"ordinal"}


@pytest.mark.parametrize(("n", "p"), [(13, 1), (256, 7), (3001, 26)])
@pytest.mark.parametrize("case", LAWS)
def test_logp_and_its_derivatives(simd_path, case, n, p, rng):
    X, y, options = simulate(case, rng, n, p)
    model = fl.GLM(X, y, prior=Normal(2), **options)
    v = rng.normal(size=model.dim) / 2
    law = LAWS[case][1](v[0] + X @ v[1 : p + 1] + options["offset"], options["trials"], np.exp(v[-1]))
    expected = options["weights"] @ log_probability(law, y) + stats.norm(0, 2).logpdf(v[: p + 1]).sum()
    if model.dim > p + 1:
        expected += stats.expon(scale=model.parts.null_fit.dispersion_mean).logpdf(np.exp(v[-1])) + v[-1]
    assert model.logp(v) == pytest.approx(expected, rel=1e-12)
    assert_allclose(model.grad(v), reference.central_differences(model.logp, v), rtol=1e-7, atol=1e-8 * n)
    assert_allclose(model.hessian(v), reference.central_differences(model.grad, v), rtol=1e-7, atol=1e-8 * n)


@pytest.mark.parametrize(("n", "p", "count"), [(13, 1, 1), (700, 7, 33), (9001, 26, 130)])
@pytest.mark.parametrize("case", LAWS)
def test_many_values_at_once(simd_path, case, n, p, count, rng):
    X, y, options = simulate(case, rng, n, p)
    model = fl.GLM(X, y, **options)
    points = rng.normal(size=(count, model.dim)) * rng.choice([0.01, 1, 30], (count, 1))
    values = model.target().values(points)
    assert_allclose(values, [model.target()(point, 0)[0] for point in points], rtol=1e-11)
    assert_array_equal(values, model.target(2).values(points))


@pytest.mark.parametrize(("n", "p"), [(13, 1), (700, 7), (40_001, 26)])
@pytest.mark.parametrize("case", ["binomial", "poisson"])
def test_higher_derivatives(simd_path, case, n, p, rng):
    X, y, options = simulate(case, rng, n, p)
    X[:, 0] += 100  # so that it is centred inside
    lap = fl.laplace(fl.GLM(X, y, **options))
    X = np.insert(X, 0, 1, axis=1)
    eta, a, terms = X @ lap.mode + options["offset"], X @ lap.root, fl.theory.next_order(lap)
    if case == "poisson":
        second = third = options["weights"] * np.exp(eta)
    else:
        second = options["weights"] * options["trials"] * special.expit(eta) * special.expit(-eta)
        third = -second * np.tanh(eta / 2)
    s = np.linalg.norm(a, axis=1)
    assert_allclose((terms.mean - lap.mode) / lap.sd, -lap.root @ (third * s**2 @ a) / 2 / lap.sd, atol=1e-8)
    assert_allclose(terms.skewness, -third @ (a @ lap.root.T / lap.sd) ** 3, atol=1e-8)
    quartic = a.T * (second * special.hyp1f1(1, 5, 3 * s) * s**2) @ a
    assert terms.fourth_order == pytest.approx(np.linalg.eigvalsh(quartic)[-1], rel=1e-5)


@pytest.mark.parametrize("noise", [1, 1e-7])
def test_many_gaussian_rows_are_compressed_without_loss(noise, rng):
    z, weights = rng.normal(size=(5000, 2)), rng.integers(1, 4, 5000) / 2
    X, y = np.column_stack([z[:, 0], z[:, 0], 1e6 + z[:, 1]]), z.sum(axis=1) + noise * rng.normal(size=5000)
    model = fl.GLM(X, y, family="gaussian", prior=Normal(1e6), weights=weights)
    for spread in (noise / 100, 1):
        v = np.array([0, 0.25, 0.75, 1, np.log(noise)]) + spread * rng.normal(size=5)
        eta = v[0] + X[:, :2] @ v[1:3] + (X[:, 2] - 1e6) * v[3]
        v[0] -= 1e6 * v[3]
        expected = weights @ stats.norm(eta, np.exp(v[4])).logpdf(y) + stats.norm(0, 1e6).logpdf(v[:4]).sum()
        expected += stats.expon(scale=model.parts.null_fit.dispersion_mean).logpdf(np.exp(v[4])) + v[4]
        assert model.logp(v) == pytest.approx(expected, rel=1e-5 if noise < 1 else 1e-9)


@pytest.mark.parametrize("case", LAWS)
def test_predictions_and_row_likelihoods(case, rng):
    # At a sigma of 2 a lognormal's kurtosis is 9e6, so 40,000 draws would say nothing of its variance.
    X, y, options = simulate(case, rng, 300, 2, 0.5 if case == "lognormal" else 2.0)
    fit = fl.glm(X, y, method="mcmc", rng=0, **options)
    draws, new = fit.draws.pooled, {"offset": options["offset"][:4]}
    if options["trials"] is not None:
        new["trials"] = options["trials"][:4]
    law = LAWS[case][1](draws[:, :1] + draws[:, 1:3] @ X.T + options["offset"], options["trials"], draws[:, -1:])
    assert_allclose(fit.log_likelihood(), options["weights"] * log_probability(law, y), atol=1e-10)

    means, variances = law.mean()[:, :4], law.var()[:, :4]
    mean, low, high = fit.predict(X[:4], level=0.9, **new)
    assert_allclose(mean, means.mean(axis=0), rtol=1e-10)
    assert_allclose([low, high], np.quantile(means, [0.05, 0.95], axis=0), rtol=1e-5)
    simulated, variance = fit.sample_predictive(X[:4], 40_000, rng=1, **new), variances.mean(axis=0) + means.var(axis=0)
    squares = (simulated - mean) ** 2
    assert np.all(np.abs(simulated.mean(axis=0) - mean) < 4 * np.sqrt(variance / 40_000))
    assert np.all(np.abs(squares.mean(axis=0) - variance) < 4 * squares.std(axis=0) / 200)


def log_t_cdf(df):
    def log_cdf(x):
        tail = mpmath.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2
        return mpmath.log(tail) if x < 0 else mpmath.log1p(-tail)

    return (
        log_cdf,
        lambda x: (1 + x * x / df) ** (-(df + 1) / 2) / mpmath.sqrt(df) / mpmath.beta(df / 2, 0.5),
        lambda x: -(df + 1) * x / (df + x * x),
    )


def log_normal_cdf(x):
    return mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))


@pytest.mark.parametrize(
    ("family", "functions"),
    [
        (
            "binomial",
            (
                lambda x: -mpmath.log1p(mpmath.exp(-x)),
                lambda x: mpmath.sech(x / 2) ** 2 / 4,
                lambda x: -mpmath.tanh(x / 2),
            ),
        ),
        ("probit", (log_normal_cdf, mpmath.npdf, lambda x: -x)),
        *((Robit(df), log_t_cdf(mpmath.mpf(df))) for df in (0.01, 0.5, 1, 7.3, 1000)),
    ],
    ids=lambda value: str(value)[:16],
)
def test_links_far_into_both_tails(simd_path, family, functions):
    model = fl.GLM([[1]], [1], family=family, prior=Flat())
    log_cdf, density, score = functions
    with mpmath.workdps(80):
        for eta in np.outer([-1, 1], [1e-9, 0.3, 0.9, 1.7, 5, 30, 40, 99, 101, 800, 1e8]).ravel():
            x = mpmath.mpf(eta)
            slope = density(x) / mpmath.exp(log_cdf(x))
            expected = [float(log_cdf(x)), float(slope), float(slope * (score(x) - slope))]
            assert_allclose(
                [model.logp([eta]), model.grad([eta])[0], model.hessian([eta])[0, 0]], expected, rtol=1e-10, atol=1e-300
            )


@pytest.mark.parametrize("df", [0.1, 0.487, 2.99, 7.99, 24.9, 79.9, 400, 1000])
def test_the_t_link_and_its_slopes_in_x_and_df(simd_path, df):
    """Most closely where its two continued fractions meet, and at the largest df for each of their lengths."""
    joint = fl.GLM([[1]], [1], family=Robit(fl.Hyper(0.01, 1e4)), prior=Flat()).log_joint()
    meeting = np.sqrt(9 * df / (df + 8)) * np.array([0.9, 0.99, 0.9999, 1.0001, 1.01, 1.1])
    with mpmath.workdps(60):
        for x in np.outer([-1, 1], [1e-9, 1e-3, 0.5, *meeting, 6, 30, 1e4, 1e99, 1e200]).ravel():
            at, up, down = mpmath.mpf(x), 1 + mpmath.mpf(1e-20), 1 - mpmath.mpf(1e-20)
            log_cdf, density, _ = log_t_cdf(mpmath.mpf(df))
            by_df = (log_t_cdf(df * up)[0](at) - log_t_cdf(df * down)[0](at)) / (df * (up - down))
            value, gradient = joint(np.array([x, df]), 1)
            expected = [float(log_cdf(at)), float(density(at) / mpmath.exp(log_cdf(at))), float(by_df)]
            assert_allclose([value, *gradient], expected, rtol=1e-10, atol=1e-300)


def test_repeated_robit_rows_are_evaluated_once(rng):
    X, offset = rng.integers(3, size=(4000, 2)) * [1, 1e-17], rng.integers(2, size=4000) / 2
    y, weights, v = rng.integers(3, size=4000), rng.random(4000), np.array([0.3, -0.5, 1e17])
    model = fl.GLM(X, y, family=Robit(1.5), trials=2, weights=weights, offset=offset, prior=Flat())
    expected = weights @ stats.binom(2, special.stdtr(1.5, v[0] + X @ v[1:] + offset)).logpmf(y)
    assert model.logp(v) == pytest.approx(expected, rel=1e-12)
    assert (
        model.traits.nanoseconds
        < fl.GLM(rng.normal(size=(20, 2)), y[:20], trials=2, family=Robit(1.5)).traits.nanoseconds
    )


@pytest.mark.parametrize("shape", [1e-6, 0.5, 30, 1e5, 1e13])
@pytest.mark.parametrize("y", [0, 3, 20_000, 10**9])
def test_negative_binomial_at_any_shape_and_count(shape, y):
    model, v = fl.GLM([[1]], [y], family="negative_binomial", prior=Flat()), np.log([y + 0.5, shape])
    prior_mean = model.parts.null_fit.dispersion_mean

    def exact(s):
        r, mu = mpmath.exp(s), mpmath.exp(mpmath.mpf(v[0]))
        gammas = mpmath.loggamma(y + r) - mpmath.loggamma(r) - mpmath.loggamma(y + 1)
        return (
            gammas
            + r * mpmath.log(r / (r + mu))
            + y * mpmath.log(mu / (r + mu))
            + s
            - r / prior_mean
            - mpmath.log(prior_mean)
        )

    with mpmath.workdps(60):
        expected = [float(mpmath.diff(exact, mpmath.mpf(v[1]), order)) for order in range(3)]
    # The terms that cancel are of size min(y, shape) log(y).
    rounding = 1e-13 * (1 + min(y, shape)) * np.log(3 + y)
    assert_allclose([model.logp(v), model.grad(v)[1], model.hessian(v)[1, 1]], expected, rtol=1e-12, atol=rounding)


SCATTER = np.array([[2.0, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])


@pytest.mark.parametrize(
    ("prior", "logpdf"),
    [
        (StudentT(3, [1, 2, 5], mean=1), lambda v: stats.t(3, 1, [1, 2, 5]).logpdf(v).sum()),
        (StudentT(0.5, scatter=SCATTER, mean=[0, 1, 2]), stats.multivariate_t([0, 1, 2], SCATTER, 0.5).logpdf),
        (Normal(precision=SCATTER), stats.multivariate_normal(cov=np.linalg.inv(SCATTER)).logpdf),
    ],
    ids=["independent t", "multivariate t", "normal"],
)
def test_priors_are_on_the_coefficients_as_given_though_a_column_is_centred(prior, logpdf, rng):
    X, y = rng.normal(size=(50, 2)) + np.array([0, 100]), rng.integers(0, 2, 50)
    model, v = fl.GLM(X, y, family="binomial", prior=prior), np.array([-2.5, 0.3, 0.02])
    assert model.coordinates.shear.moves
    assert model.logp(v) == pytest.approx(stats.bernoulli(special.expit(v[0] + X @ v[1:])).logpmf(y).sum() + logpdf(v))
    assert_allclose(model.grad(v), reference.central_differences(model.logp, v, 1e-7), rtol=1e-6)
    assert_allclose(model.hessian(v), reference.central_differences(model.grad, v, 1e-7), rtol=1e-6)


@pytest.mark.parametrize("case", ["binomial", "gaussian"])
def test_a_large_fit_has_the_same_bits_on_any_number_of_threads(case, rng):
    X, y, options = simulate(case, rng, 60_000, 12)
    one, *others = (fl.glm(X, y, method="laplace", threads=threads, **options) for threads in (1, 2, 5))
    for other in others:
        assert_array_equal(other.laplace.mode, one.laplace.mode)
        assert_array_equal(other.laplace.cov, one.laplace.cov)
    assert np.abs(one.model.grad(one.laplace.mode) * one.laplace.sd).max() < 1e-8
