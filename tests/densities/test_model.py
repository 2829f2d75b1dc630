import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import fastlap as fl
from fastlap.bases import BSpline, Cosine, Dictionary, Fourier, Legendre
from fastlap.priors import Flat, Normal, Roughness, Sobolev, Truncation
from support import reference

BOUNDS = (-1.0, 3.0)
BASES = [
    Cosine(6, BOUNDS),
    Fourier(5, BOUNDS),
    Legendre(4, BOUNDS),
    BSpline(11, BOUNDS),
    Dictionary(lambda x: np.column_stack([x, np.sin(3 * x)]), BOUNDS),
]


@pytest.fixture
def x(rng):
    return 4 * rng.beta(2, 4, 300) - 1


def assert_derivatives_match_differences(model, v, atol=1e-6):
    assert_allclose(model.grad(v), reference.central_differences(model.logp, v), rtol=1e-6, atol=atol)
    assert_allclose(model.hessian(v), reference.central_differences(model.grad, v), rtol=1e-6, atol=atol)


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_logp_is_the_log_joint_density(simd_path, basis, x, rng):
    model, v = fl.LogDensity(x, basis=basis, prior=Normal(2, mean=0.1)), rng.normal(size=basis.size) / 2
    points, weights = reference.gauss_rule(*BOUNDS)
    log_area = special.logsumexp(reference.design(basis, points) @ v, b=4 * weights)
    expected = (reference.design(basis, x) @ v - log_area).sum() + stats.norm(0.1, 2).logpdf(v).sum()
    assert model.logp(v) == pytest.approx(expected, abs=1e-9)
    assert_derivatives_match_differences(model, v)


@pytest.mark.parametrize("resolution", [0.25, 0.6])  # cells that meet, and cells that overlap
@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_rounded_values_count_as_intervals(simd_path, basis, resolution, x, rng):
    x, v = np.append(np.round(4 * x) / 4, BOUNDS), rng.normal(size=basis.size) / 2
    model = fl.LogDensity(x, basis=basis, prior=Normal(2), resolution=resolution)

    def area(low, high):
        points, weights = reference.gauss_rule(max(low, -1), min(high, 3))
        return np.exp(reference.design(basis, points) @ v) @ weights * (min(high, 3) - max(low, -1))

    values, counts = np.unique(x, return_counts=True)
    masses = [area(value - resolution / 2, value + resolution / 2) / area(*BOUNDS) for value in values]
    assert model.logp(v) == pytest.approx(counts @ np.log(masses) + stats.norm(0, 2).logpdf(v).sum(), abs=1e-8)
    assert_derivatives_match_differences(model, v)


def test_narrow_intervals_count_as_points_times_their_width(x, rng):
    v, options = rng.normal(size=6), {"basis": BASES[0], "prior": Flat()}
    exact = fl.LogDensity(x, **options).logp(v)
    assert fl.LogDensity(x, resolution=1e-9, **options).logp(v) == pytest.approx(exact + len(x) * np.log(1e-9))


def test_wide_and_narrow_intervals_together(rng):
    x = np.round(rng.lognormal(1, 3, 2000))
    model = fl.density(x, resolution=1, method="laplace").model
    assert 0 < model.likelihood.cells < len(np.unique(x))
    assert_derivatives_match_differences(model, fl.laplace(model).sample(1, rng)[0], atol=1e-4)


def test_an_interval_across_the_seam_of_a_period_is_whole():
    basis, v = Fourier(2, (0, 2 * np.pi)).repeated(2 * np.pi), np.array([0.8, -0.5])
    model = fl.LogDensity([0, 0.1, 1], basis=basis, prior=Flat(), resolution=1)
    law = stats.vonmises(np.sqrt(2) * np.hypot(*v), np.arctan2(v[1], v[0]))
    expected = sum(np.log(law.cdf(value + 0.5) - law.cdf(value - 0.5)) for value in [0, 0.1, 1])
    assert model.logp(v) == pytest.approx(expected, abs=1e-9)
    assert_derivatives_match_differences(model, v)


def prior_terms(x, basis, prior, v):
    """What a prior adds to logp and to minus its Hessian."""
    with_prior, with_unit = (fl.LogDensity(x, basis=basis, prior=each) for each in (prior, Normal(1)))
    log_prior = with_prior.logp(v) - with_unit.logp(v) + stats.norm.logpdf(v).sum()
    assert_derivatives_match_differences(with_prior, v)
    return log_prior, with_unit.hessian(v) - with_prior.hessian(v) + np.eye(len(v))


MATRIX = np.diag([1e-2, 1, 2, 1e2]) + 0.005


@pytest.mark.parametrize(
    ("basis", "prior", "mean", "precision"),
    [
        (Cosine(4, BOUNDS), Sobolev(1.5, 7), 0, np.diag(np.arange(1, 5) ** 3 / 7)),
        (Cosine(4, BOUNDS), Normal([1, 2, 4, 5], mean=[1, 0, 0, 2]), [1, 0, 0, 2], np.diag([1, 1 / 4, 1 / 16, 1 / 25])),
        (Cosine(4, BOUNDS), Normal(precision=3), 0, 3 * np.eye(4)),
        (Cosine(4, BOUNDS), Normal(precision=MATRIX, mean=1), 1, MATRIX),
        (Cosine(4, BOUNDS), Roughness(2, 0.01), 0, 0.01 * np.diag((np.pi * np.arange(1, 5)) ** 4)),
        (Fourier(4, BOUNDS), Roughness(1, 0.1), 0, 0.1 * np.diag((2 * np.pi * np.array([1, 1, 2, 2])) ** 2)),
    ],
)
def test_proper_priors_are_normalised_normals(basis, prior, mean, precision, x, rng):
    v = rng.normal(size=4)
    log_prior, curvature = prior_terms(x, basis, prior, v)
    assert_allclose(curvature, precision, atol=1e-9)
    assert log_prior == pytest.approx(stats.multivariate_normal(np.zeros(4) + mean, np.linalg.inv(precision)).logpdf(v))


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_spline_roughness_with_its_trends_and_level_is_a_normalised_normal(order, x, rng):
    v = rng.normal(size=11)
    log_prior, precision = prior_terms(x, BSpline(11, BOUNDS), Roughness(order, 3, trend_scale=2), v)
    assert log_prior == pytest.approx(stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(v))
    differences = np.diff(np.eye(11), order, axis=0)
    assert np.linalg.matrix_rank(precision - 3 * differences.T @ differences, tol=1e-8) == order


def test_legendre_roughness_is_the_weighted_integral(x, rng):
    v = rng.normal(size=4)
    series = np.polynomial.Legendre(np.append(0, v * np.sqrt([3, 5, 7, 9])), domain=[0, 1])
    roughness, _ = integrate.quad(lambda u: (u * (1 - u) * series.deriv(2)(u)) ** 2, 0, 1)
    assert v @ prior_terms(x, Legendre(4, BOUNDS), Roughness(2, 1), v)[1] @ v == pytest.approx(roughness)


def test_truncation_is_a_flat_prior_on_a_shorter_basis(x):
    truncated = fl.LogDensity(x, basis=Cosine(20, BOUNDS), prior=Truncation(3))
    assert truncated.dim == len(truncated.names) == 3
    assert_allclose(fl.laplace(truncated).mode, reference.penalised_mle(Cosine(3, BOUNDS), x, np.zeros((3, 3)))[0])


@pytest.mark.parametrize("resolution", [None, 0.1])
@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_weights_are_counts(basis, resolution, x, rng):
    counts, v = rng.integers(0, 4, len(x)), rng.normal(size=basis.size)
    options = {"basis": basis, "prior": Flat(), "resolution": resolution}
    weighted = fl.LogDensity(np.append(x, [99, np.nan]), weights=np.append(counts, [0, 0]), **options)
    assert weighted.logp(v) == pytest.approx(fl.LogDensity(x.repeat(counts), **options).logp(v), rel=1e-12)


def test_a_model_keeps_nothing_of_its_inputs_and_pickles(x):
    scale = np.ones(6)
    model = fl.LogDensity(x, basis=Cosine(6, BOUNDS), prior=Normal(scale))
    expected = fl.laplace(fl.LogDensity(x.copy(), basis=Cosine(6, BOUNDS), prior=Normal(1))).mode
    x[:], scale[:] = 0, 9
    assert_array_equal(fl.laplace(model).mode, expected)
    assert_array_equal(fl.laplace(pickle.loads(pickle.dumps(model))).mode, expected)


def build(x=(0, 1, 2), **changes):
    return fl.LogDensity(x, **{"basis": Cosine(3, BOUNDS), "prior": Flat(), **changes})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: build([0, 5, 6]), ValueError, "2 values that are outside the bounds.*5 at position 1"),
        (lambda: build(basis="cosine"), TypeError, "basis must be a basis such as"),
        (lambda: build(prior=None), TypeError, "prior must be a prior such as"),
        (lambda: build(prior=Normal([1, 2])), ValueError, r"scale has shape \(2,\).*cosine\[3\]"),
        (lambda: build(prior=Truncation(4)), ValueError, "more than the 3 functions"),
        (lambda: build(basis=BASES[3], prior=Truncation(4)), ValueError, "Use Roughness"),
        (lambda: build(basis=BASES[4], prior=Roughness(2, 1)), ValueError, "Use Normal"),
        (lambda: build(resolution=0), ValueError, "resolution must be finite and above 0"),
        (lambda: build([1e16, 1e16 + 2], basis=Cosine(3, (1e16, 1e16 + 4)), resolution=1), ValueError, "an offset"),
        (lambda: build(np.linspace(0, 1, 10**5), resolution=0.1), ValueError, "more than 10000 distinct"),
        (lambda: build().logp([1, 2]), ValueError, r"v must have shape \(3,\)"),
        (lambda: Normal(), ValueError, "either scale or precision"),
        (lambda: Normal(1, precision=1), ValueError, "either scale or precision"),
        (lambda: Normal([1, -1]), ValueError, "scale has 1 value that is not positive"),
        (lambda: Normal(precision=[[1, 2], [2, 1]]), ValueError, "positive semidefinite"),
        (lambda: Normal(precision=[[1, 0.5], [0, 1]]), ValueError, "symmetric"),
        (lambda: Sobolev(2, -1), ValueError, "w must be"),
        (lambda: Roughness(0, 1), ValueError, "order must be"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
