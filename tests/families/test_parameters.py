"""The likelihoods of the families that have parameters beside a dispersion, against SciPy, mpmath and R."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import fastlap as fl
from fastlap._core.optimise.newton import maximise
from fastlap.families import Ordinal, Response, StudentT, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from fastlap.priors import Flat, Normal
from support import reference
from support.data import DATA
from support.laws import ORDINAL_NOISES, SEVERAL_PARAMETERS, ZeroInflated, ordinal_probabilities, responses


def log_likelihoods(name, eta, y, own):
    """By SciPy, given the family's own parameters on the user's scale."""
    if name == "ordinal":
        return np.log(ordinal_probabilities(eta, own)[np.arange(len(y)), np.unique(y, return_inverse=True)[1]])
    if name == "student_t":
        return stats.t(own[0], eta, own[1]).logpdf(y)
    plain = stats.poisson(np.exp(eta)) if len(own) == 1 else stats.nbinom(own[1], own[1] / (own[1] + np.exp(eta)))
    return ZeroInflated(plain, own[0]).logpmf(y)


def own_log_prior(model, own, mean_eta, first_fit):
    """That of the unconstrained parameters, as the docs state it."""
    if model.family.name == "ordinal":
        gaps = np.diff(first_fit, prepend=0)
        return stats.norm(mean_eta, 100).logpdf(own[0]) + stats.expon(scale=gaps).logpdf(np.diff(own)).sum()
    if model.family.name == "student_t":
        total = stats.gamma(2, scale=10).logpdf(own[0]) - stats.gamma(2, scale=10).logsf(1) + np.log(own[0] - 1)
    else:
        total = np.log(own[0] * (1 - own[0]))
    if len(own) == 2:
        total += stats.expon(scale=model.parts.null_fit.dispersion_mean).logpdf(own[1]) + np.log(own[1])
    return total


@pytest.mark.parametrize(("n", "p"), [(61, 1), (1500, 9)])
@pytest.mark.parametrize("name", SEVERAL_PARAMETERS)
def test_logp_and_its_derivatives(simd_path, name, n, p, rng):
    X, offset, weights = rng.normal(size=(n, p)) / p, rng.normal(size=n) / 3, rng.integers(1, 5, n) / 2
    y = responses(name, X.sum(axis=1) + offset, rng)
    model = fl.GLM(X, y, family=name, prior=Normal(2), offset=offset, weights=weights)
    columns = X if name == "ordinal" else np.insert(X, 0, 1, axis=1)
    count = columns.shape[1]
    v = rng.normal(size=model.dim) / 2
    if name == "ordinal":
        v[count:] = np.sort(3 * v[count:])
    own, eta = model.coordinates.bounds.constrain(v.copy())[count:], columns @ v[:count] + offset

    expected = weights @ log_likelihoods(name, eta, y, own) + stats.norm(0, 2).logpdf(v[:count]).sum()
    first_fit = fl.GLM(X, y, family=name, offset=offset, weights=weights).prior.parameters
    expected += own_log_prior(model, own, np.average(eta, weights=weights), first_fit)
    assert model.logp(v) == pytest.approx(expected, rel=1e-11)
    for derivative, function in [(model.grad, model.logp), (model.hessian, model.grad)]:
        assert_allclose(derivative(v), reference.central_differences(function, v, 1e-6), rtol=1e-6, atol=1e-7 * n)

    points = model.coordinates.shear.undo(v) * rng.uniform(0.99, 1.01, (60, model.dim))
    assert_allclose(model.target().values(points), [model.target()(point, 0)[0] for point in points], rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "known", "left"),
    [
        ("student_t", {"df": 3.5}, [0, 1, 3]),
        ("student_t", {"sigma": 0.6}, [0, 1, 2]),
        ("zero_inflated_negative_binomial", {"zero_probability": 0.2}, [0, 1, 3]),
        ("zero_inflated_negative_binomial", {"shape": 0.6}, [0, 1, 2]),
    ],
)
def test_either_parameter_may_be_known(name, known, left, rng):
    x = rng.normal(size=300)
    y, v = responses(name, x, rng), np.array([0.3, 0.8, np.log(2.5 if name == "student_t" else 0.25), np.log(0.6)])
    free = fl.GLM(x, y, family=name)
    part = fl.GLM(x, y, family=type(free.family)(**known))
    assert part.names == [free.names[j] for j in left]
    _, gradient, hessian = free.parts.likelihood.target(1)(v, 2)
    found = part.parts.likelihood.target(1)(v[left], 2)
    assert_allclose(found[1], gradient[left], rtol=1e-10)
    assert_allclose(found[2], hessian[np.ix_(left, left)], rtol=1e-10)


def exact_ordinal(y, eta):
    cuts = [-mpmath.inf, 0, 0.5, 3, mpmath.inf]
    return mpmath.log(1 / (1 + mpmath.exp(eta - cuts[y + 1])) - 1 / (1 + mpmath.exp(eta - cuts[y])))


def exact_t(y, eta):
    return mpmath.log(6 * mpmath.sqrt(3) / mpmath.pi / (3 + (y - eta) ** 2) ** 2)


def exact_inflated_poisson(y, eta):
    return mpmath.log((y == 0) / 4 + 0.75 * mpmath.exp(y * eta - mpmath.exp(eta)) / mpmath.factorial(y))


def exact_inflated_negative_binomial(y, eta):
    mean = mpmath.exp(eta)
    return mpmath.log((y == 0) / 4 + 0.75 * (y + 1) * (2 / (2 + mean)) ** 2 * (mean / (2 + mean)) ** y)


@pytest.mark.parametrize(
    ("family", "parameters", "exact", "farthest"),
    [
        (Ordinal(), [0.5, 3], exact_ordinal, 800),
        (StudentT(3), np.log([3, 1]), exact_t, 1e100),
        (ZeroInflatedPoisson(), np.log([1 / 3]), exact_inflated_poisson, 290),
        (ZeroInflatedNegativeBinomial(2), np.log([1 / 3, 2]), exact_inflated_negative_binomial, 800),
    ],
    ids=SEVERAL_PARAMETERS,
)
def test_far_into_both_tails(simd_path, family, parameters, exact, farthest):
    response = Response(np.arange(4.0), np.ones(4), np.ones(4), np.zeros(4))
    family = family.for_response(response)
    etas = np.outer([-1, 1], [0.1, 1.75, 5, 40, farthest]).ravel()
    arguments = np.repeat(etas[:, None], 4, axis=1), np.array(family.columns(response)), np.tile(parameters, (10, 1))
    for order in range(3):
        found = family.compile(response).values(*arguments, order)
        if not order:
            found += family.log_constants(response, family.dispersion)
        with mpmath.workdps(450):
            expected = [[float(mpmath.diff(lambda x, y=y: exact(y, x), eta, order)) for y in range(4)] for eta in etas]
        assert_allclose(found, expected, rtol=1e-10, atol=1e-14)


def test_cuts_that_are_out_of_order_have_no_density():
    model = fl.GLM([0, 1, 2, 3, 4], [0, 1, 2, 1, 3], family="ordinal")
    assert model.traits.log_concave
    assert np.isfinite(model.logp([1, 0, 1, 2]))
    assert model.logp([1, 0, 2, 1]) == model.logp([1, 1, 0, 2]) == model.logp([1, 0, 1, 1]) == -np.inf


@pytest.mark.parametrize("link", Ordinal.links)
def test_the_ordinal_distribution_function(link, rng):
    values, cuts, eta = np.array([-2.0, 0, 5, 6]), np.array([0, 0.5, 3]), 4 * rng.normal(size=200)
    family = Ordinal(link=link).for_response(Response(values, np.ones(4), np.ones(4), np.zeros(4)))
    y, table = rng.integers(-3, 8, 200).astype(float), ordinal_probabilities(eta, cuts, ORDINAL_NOISES[link])
    for upper, counted in [(False, values <= y[:, None]), (True, values > y[:, None])]:
        found = family.cdf(y, eta, np.ones(200), cuts[1:], upper)
        assert_allclose(found, np.sum(table * counted, axis=1), rtol=1e-7, atol=1e-15)  # the table is of differences


def maximum_likelihood(model):
    """The estimates and their standard errors, on the unconstrained scale."""
    optimum = maximise(model.parts.likelihood.target(1), model.start())
    to_reported = model.coordinates.shear.apply(np.eye(model.dim))
    cov = to_reported.T @ np.linalg.inv(-optimum.hessian) @ to_reported
    return optimum.point @ to_reported, np.sqrt(np.diagonal(cov))


VISITS = "np.minimum(ftv, 3) ~ age + I(lwt / 100) + C(race)"
PREGNANCIES = "npreg ~ I(age / 10) + I(bmi / 10)"
# From MASS::polr and pscl::zeroinfl with reltol = 1e-15: the estimates, their standard errors and the log-likelihood.
FROM_R = {
    "polr": (
        (VISITS, "birthwt", {"family": "ordinal"}),
        [0.077049382, 0.12950521, -0.073631207, -0.47893437, 1.9161677, 3.1227996, 4.5879144],
        [0.027577, 0.502269, 0.441949, 0.325542, 0.891978, 0.911361, 0.95229],
        -210.6762879,
    ),
    "polr, probit": (
        (VISITS, "birthwt", {"family": "ordinal", "link": "probit"}),
        [0.045161799, 0.093500297, -0.0055825379, -0.26442778, 1.1571017, 1.8815684, 2.6579759],
        [0.0162644, 0.290079, 0.261201, 0.190598, 0.514334, 0.521908, 0.536758],
        -211.1390646,
    ),
    "polr, cloglog": (
        (VISITS, "birthwt", {"family": "ordinal", "link": "cloglog"}),
        [0.036152421, 0.15492816, 0.073117079, -0.17650157, 0.71029277, 1.4234769, 2.0409037],
        [0.01583, 0.272019, 0.253641, 0.173567, 0.479114, 0.482015, 0.489755],
        -212.9653979,
    ),
    "zeroinfl, poisson": (
        (PREGNANCIES, "pima", {"family": "zero_inflated_poisson"}),
        [-0.26351177, 0.40094976, 0.06443069, -2.4065471],
        [0.145919, 0.0182023, 0.0409861, 0.225011],
        -1199.773837,
    ),
    "zeroinfl, negbin": (
        (PREGNANCIES, "pima", {"family": "zero_inflated_negative_binomial"}),
        [-0.4140997, 0.53639991, -0.052079737, -4.3898042, 1.3504461],
        [0.198979, 0.0326879, 0.0538326, 0.896299, 0.149089],
        -1135.964417,
    ),
}


@pytest.mark.parametrize("case", FROM_R)
def test_it_matches_r(case):
    """R's standard errors come from differences, and have about three digits."""
    (formula, table, options), estimates, errors, log_likelihood = FROM_R[case]
    fit = fl.glm(formula, data=pd.read_csv(DATA / f"{table}.csv"), method="laplace", rng=0, **options)
    found, found_errors = maximum_likelihood(fit.model)
    assert_allclose(found / errors, np.divide(estimates, errors), atol=1e-4)
    assert_allclose(found_errors, errors, rtol=2e-3)
    reported = fit.model.coordinates.bounds.constrain(found)
    assert fit.log_likelihood(reported).sum() == pytest.approx(log_likelihood, abs=1e-6)
    # The default prior yields. That of a zero probability near zero is worth one extra zero.
    slopes = slice(0, 3)
    assert_allclose(fit.mean[slopes] / errors[slopes], np.divide(estimates, errors)[slopes], atol=0.25)
    assert_allclose(fit.sd[slopes], errors[slopes], rtol=0.04)


def test_the_t_matches_an_optimiser_on_scipy():
    quakes = pd.read_csv(DATA / "quakes.csv")
    x, y = quakes["mag"].to_numpy() - 4.5, quakes["stations"].to_numpy()

    def loss(v):
        return -stats.t.logpdf(y, 1 + np.exp(v[2]), v[0] + v[1] * x, np.exp(v[3])).sum()

    def gradient(v):
        return reference.central_differences(loss, v, 1e-4)

    best = optimize.minimize(loss, [30, 40, 1, 2], jac=gradient)
    errors = np.sqrt(np.diagonal(np.linalg.inv(reference.central_differences(gradient, best.x, 1e-3))))
    fit = fl.glm(x, y, family="student_t", prior=Flat(), method="laplace", rng=0)
    found, found_errors = maximum_likelihood(fit.model)
    assert_allclose(found / errors, best.x / errors, atol=1e-4)
    assert_allclose(found_errors, errors, rtol=1e-4)
    assert fit.log_likelihood([*found[:2], 1 + np.exp(found[2]), np.exp(found[3])]).sum() == pytest.approx(-best.fun)


def test_a_zero_probability_has_its_beta_posterior():
    """Counts this large are never zero by chance."""
    fit = fl.glm(np.ones(30), [0] * 4 + [50] * 26, family="zero_inflated_poisson", rng=0)
    exact = stats.beta(5, 27)
    assert abs(fit.mean[1] - exact.mean()) < 0.1 * exact.std()
    assert_allclose(fit.interval()[1], exact.interval(0.95), atol=0.2 * exact.std())
    assert abs(fit.mean[0] - special.digamma(1300) + np.log(26)) < 0.1 * fit.sd[0]
