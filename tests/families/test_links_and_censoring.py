"""The likelihoods under other links and with censoring, and those of the families of positive amounts."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from fastlap.families import Beta, Binomial, Gamma, Lognormal, Response, Weibull
from fastlap.priors import Flat
from support import reference, variants

each_variant = pytest.mark.parametrize("variant", variants.VARIANTS)


@pytest.mark.parametrize("n", [13, 601])
@each_variant
def test_logp_and_its_derivatives(simd_path, variant, n, rng):
    X, y, options, truth = variants.simulate(variant, rng, n)
    weights = rng.integers(0, 7, n) / 2
    model = fl.GLM(X, y, prior=Flat(), weights=weights, **options)
    v = np.append(truth[:3], np.log(truth[3:]))
    eta = v[0] + X @ v[1:3] + options["offset"]
    expected = weights @ variants.log_likelihoods(model.family, eta, truth[-1], y, options.get("censored"))
    if model.dim > 3:
        mean = model.parts.null_fit.dispersion_mean
        expected += v[3] - truth[3] / mean - np.log(mean)
    assert model.logp(v) == pytest.approx(expected, rel=1e-12)
    assert_allclose(model.grad(v), reference.central_differences(model.logp, v), rtol=1e-7, atol=1e-8 * n)
    assert_allclose(model.hessian(v), reference.central_differences(model.grad, v), rtol=1e-7, atol=1e-8 * n)

    # Each order has its own way to the value and the slopes. Some of these points lie beyond any walls.
    target, points = model.target(), model.start() + np.outer(np.linspace(-6, 6, 9), np.eye(model.dim)[0])
    values = [[target(point, order)[0] for point in points] for order in range(3)]
    assert_allclose(values, [target.values(points)] * 3, rtol=1e-11)
    assert np.isfinite(values).all() == (model.family.walls is None)
    assert_allclose(target(points[4], 1)[1], target(points[4], 2)[1], atol=1e-10 * n)


@each_variant
def test_its_claims_are_true(variant, rng):
    _, y, options, truth = variants.simulate(variant, rng, 60)
    family = variants.family_of(variant)
    response = Response(y, np.ones(60), np.ones(60), options["offset"], options.get("censored", np.zeros(60)) * 1.0)
    grids = {"None": (-5, 4), "above 0": (0.05, 20), "below 0": (-6, -0.05), "between 0 and 1": (0.02, 0.98)}
    eta = np.repeat(np.linspace(*grids[str(family.walls)], 99)[:, None], 60, axis=1)
    arguments = eta, np.array(family.columns(response)), np.tile(np.log(truth[3:]), (99, 1))
    values, curvatures = (family.compile(response).values(*arguments, order) for order in (0, 2))

    assert np.all(np.diff(values, 2, axis=0) <= 1e-12 * (1 + np.abs(values[1:-1]))) == family.log_concave
    assert np.allclose(curvatures, curvatures[:, :1], rtol=1e-9, atol=0) == family.canonical_link
    assert np.allclose(curvatures, -(truth[-1] ** -2)) == family.least_squares
    assert family.cumulant_function is None
    assert family.compile_information(response).values(*arguments, 2).max() <= 0

    halves = [family.summarise(response.at(half)) for half in np.s_[:25, 25:]]
    assert_allclose(family.null_fit(Response(*map(np.append, *halves)), True)[:4], family.null_fit(response, True)[:4])


@each_variant
def test_its_means_and_its_distribution_function(variant, rng):
    family = variants.family_of(variant)
    dispersion = variants.DISPERSIONS.get(family.name)
    family = family.with_dispersion(dispersion) if dispersion else family
    level, reach = variants.level_and_reach(family)
    eta = level + reach * np.linspace(-1, 1, 50)
    law = variants.law(family, eta, dispersion)
    assert_allclose(family.mean(eta), law.mean(), rtol=1e-12)

    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    averages = variants.law(family, eta[:, None] + 0.03 * nodes, dispersion).mean() @ weights / weights.sum()
    assert_allclose(family.normal_mean(eta, np.full(50, 0.03)), averages, rtol=1e-6)

    y = law.rvs(random_state=rng).astype(float)
    for upper, expected in ((False, law.cdf(y)), (True, law.sf(y))):
        assert_allclose(family.cdf(y, eta, np.ones(50), family.known_parameters, upper), expected, rtol=1e-9)


def log_gamma_density(y, eta, a):
    return a * mpmath.log(a * y) - a * eta - a * y / mpmath.exp(eta) - mpmath.loggamma(a) - mpmath.log(y)


def log_beta_density(y, eta, phi):
    a, b = phi / (1 + mpmath.exp(-eta)), phi / (1 + mpmath.exp(eta))
    gammas = mpmath.loggamma(phi) - mpmath.loggamma(a) - mpmath.loggamma(b)
    return gammas + (a - 1) * mpmath.log(y) + (b - 1) * mpmath.log1p(-y)


def log_extreme_cdf(z):
    return mpmath.log(-mpmath.expm1(-mpmath.exp(z)))


def log_normal_cdf(z):
    return mpmath.log(mpmath.ncdf(z)) if z < 0 else mpmath.log1p(-mpmath.ncdf(-z))


def of_score(function):
    return lambda y, eta, sigma: function((mpmath.log(y) - eta) / sigma)


# The family, the censoring, the exact log-likelihood, and some (y, eta, dispersion).
FAR_CASES = {
    "gamma": (Gamma, 0, log_gamma_density, [(1e-300, 5, 0.05), (1e90, 207, 1e4), (2, 0.69315, 1e9), (3, -200, 99)]),
    "beta": (
        Beta,
        0,
        log_beta_density,
        [(1e-300, -800, 3), (1e-300, 2, 0.01), (1 - 1e-15, 34, 1e5), (0.3, -0.85, 1e5), (0.5, 900, 20)],
    ),
    "beta of tiny shares": (
        Beta,
        0,
        log_beta_density,
        [(1e-12, -27.5, 1e14), (2e-9, -20, 3e10), (0.3, -0.8, 331)],
    ),
    "weibull right": (Weibull, 1, of_score(lambda z: -mpmath.exp(z)), [(1e-200, 9, 2), (1e90, 9, 2)]),
    "weibull left": (Weibull, -1, of_score(log_extreme_cdf), [(1e-200, 9, 0.1), (1, 20, 1), (1, -3, 1), (1, -9, 1)]),
    "lognormal right": (Lognormal, 1, of_score(lambda z: log_normal_cdf(-z)), [(1, x, 0.01) for x in (-50, -0.9, 0.2)]),
    "lognormal left": (Lognormal, -1, of_score(log_normal_cdf), [(1, x, 2) for x in (1e6, 202, 198, 29, -20)]),
}


@pytest.mark.parametrize("case", FAR_CASES)
def test_far_tails_and_extreme_dispersions(simd_path, case):
    kind, censored, exact, points = FAR_CASES[case]
    for y, eta, dispersion in points:
        family = kind(dispersion).with_censoring(bool(censored))
        model = fl.GLM([[1]], [y], family=family, prior=Flat(), censored=[censored] if censored else None)
        rows, point = model.parts.data.rows, np.array([eta, np.log(dispersion)])
        value, gradient, hessian = rows.likelihood(family, np.array([np.nan]), 1)(point, 2)
        found = [value + rows.log_constant(family), *gradient, *hessian[np.triu_indices(2)]]
        with mpmath.workdps(60):
            expected = [
                float(mpmath.diff(lambda e, s, y=y: exact(mpmath.mpf(y), e, mpmath.exp(s)), point.tolist(), orders))
                for orders in [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
            ]
        # Terms of about the dispersion's size cancel.
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12 + 1e-14 * dispersion, err_msg=str((y, eta, dispersion)))


@pytest.mark.parametrize("y", [0, 1])
def test_cloglog_far_into_both_tails(simd_path, y):
    model = fl.GLM([[1]], [y], family=Binomial(link="cloglog"), prior=Flat())
    exact = log_extreme_cdf if y else lambda eta: -mpmath.exp(eta)
    for eta in (-1e4, -299, -40, -3, 0.5, 3, 7, 200):
        with mpmath.workdps(60):
            expected = [float(mpmath.diff(exact, eta, order)) for order in range(3)]
        found = [model.logp([eta]), model.grad([eta])[0], model.hessian([eta])[0, 0]]
        assert_allclose(found, expected, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson", "link": "logit"}, "link='logit'. Its links are 'log', 'identity', 'sqrt'"),
        ({"family": "weibull", "link": "identity"}, "Its links are 'log'"),
        ({"family": "gamma", "link": np.log}, "Its links are 'log', 'identity', 'inverse'"),
        ({"family": fl.families.Robit(3), "link": "logit"}, "Leave link out"),
        ({"family": Binomial(link="log"), "link": "logit"}, "contradicts family=Binomial\\(link='log'\\)"),
        ({"family": "poisson", "censored": [0, 1, 0]}, "that take it are 'gaussian', 'lognormal', 'weibull'"),
        ({"family": "gaussian", "censored": [1, 2, 1]}, "not 0, 1 or -1; the first is 2.0 at position 1"),
        ({"family": "gaussian", "censored": [0, np.nan, 1]}, "censored has 1 value that is NaN"),
        ({"family": "gaussian", "censored": [0, 1]}, "censored"),
        ({"family": "gaussian", "censored": [True] * 3}, "Every row is right-censored.*pass 1 - event"),
        ({"family": "gaussian", "censored": -1}, "Every row is left-censored"),
        ({"family": "gamma"}, "zero or negative; the first is 0.0 at position 1. .* Model the zeros apart"),
        ({"family": "lognormal"}, "zero or negative.*censored=-1"),
        ({"family": "beta"}, "3 values that are exactly 0 or 1.*family='binomial'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fl.GLM([1, 2, 3], [1, 0, 1], **options)


def test_a_link_changes_neither_the_given_family_nor_its_class():
    family = Binomial()
    assert not fl.GLM([1, 2, 3], [1, 0, 1], family=family, link="cloglog").family.canonical_link
    assert family.canonical_link
    assert Binomial(link="log").with_link("logit").cumulant_function is Binomial.cumulant_function
