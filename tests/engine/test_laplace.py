import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import fastlap as fl
from fastlap.bases import BSpline, Cosine, Dictionary, Fourier, Legendre
from fastlap.priors import Flat, Normal, Roughness, Sobolev
from support import reference

UNIT = (0, 1)


def distance_in_sds(lap, mode):
    return np.sqrt((lap.mode - mode) @ lap.precision @ (lap.mode - mode))


@pytest.mark.parametrize(
    "basis", [Cosine(24, UNIT), Fourier(11, UNIT), Legendre(12, UNIT), BSpline(15, UNIT)], ids=repr
)
def test_matches_the_reference(simd_path, basis, rng):
    x, prior_precision = rng.beta(2, 5, 2000), np.diag(np.arange(1, basis.size + 1) ** 2 / 30)
    lap = fl.laplace(fl.LogDensity(x, basis=basis, prior=Sobolev(1, 30)))
    mode, precision = reference.penalised_mle(basis, x, prior_precision)
    assert distance_in_sds(lap, mode) < 1e-6
    assert_allclose(lap.precision, precision, atol=1e-6)
    assert_allclose(lap.cov @ precision, np.eye(basis.size), atol=1e-7)
    assert lap.effective_dimension == pytest.approx(np.trace(np.linalg.solve(precision, precision - prior_precision)))


def test_normal_sufficient_statistics_give_the_normal_mle(rng):
    x = rng.normal(3, 0.5, 500)
    basis = Dictionary(lambda x: np.column_stack([x, x**2]), (-10, 20))
    lap = fl.laplace(fl.LogDensity(x, basis=basis, prior=Flat()))
    assert_allclose(lap.mode, [x.mean() / x.var(), -0.5 / x.var()], rtol=1e-7)
    assert lap.log_evidence is None
    assert lap.effective_dimension == pytest.approx(2)


def test_log_evidence_nears_the_integral_as_one_over_n(rng):
    basis = Cosine(2, (0, 5))
    for n in (50, 5000):
        x = 5 * rng.beta(2, 3, n)
        lap = fl.laplace(fl.LogDensity(x, basis=basis, prior=Normal(2)))
        assert lap.log_evidence == pytest.approx(reference.GridPosterior(basis, x, 2).log_evidence, abs=1 / n)


def test_samples_have_the_mode_and_covariance(rng):
    lap, size = fl.laplace(fl.LogDensity(rng.beta(2, 5, 100), basis=Cosine(3, UNIT), prior=Flat())), 100_000
    z = (lap.sample(size, rng) - lap.mode) @ np.linalg.cholesky(lap.precision)
    assert_allclose(z.mean(axis=0), 0, atol=4 / np.sqrt(size))
    assert_allclose(np.cov(z.T), np.eye(3), atol=4 * np.sqrt(2 / size))


@pytest.mark.parametrize(
    "prior", [Flat(), Roughness(2, 5), Normal(precision=5 * np.diff(np.eye(9), 2) @ np.diff(np.eye(9), 2).T)], ids=repr
)
def test_pinning_the_level_of_splines_changes_no_density(prior, rng):
    x, basis = rng.random(400), BSpline(9, UNIT)
    lap = fl.laplace(fl.LogDensity(x, basis=basis, prior=prior))
    penalty = (not isinstance(prior, Flat)) * 5 * np.diff(np.eye(9), 2) @ np.diff(np.eye(9), 2).T
    mode, precision = reference.penalised_mle(basis, x, penalty + np.diag(np.eye(9)[0]))  # pinned another way
    contrasts = np.diff(np.eye(9), axis=0)
    assert_allclose(contrasts @ lap.mode, contrasts @ mode, atol=1e-8)
    assert_allclose(contrasts @ lap.cov @ contrasts.T, contrasts @ np.linalg.solve(precision, contrasts.T), atol=1e-8)
    assert lap.log_evidence is None


class TestQuadratureIsRefined:
    def test_for_a_peak_narrower_than_the_default_nodes(self, rng):
        x, basis = rng.normal(0.5, 0.0005, 1000), Fourier(1, UNIT)
        model = fl.LogDensity(x, basis=basis, prior=Flat())
        mean = -np.cos(2 * np.pi * x).mean()
        concentration = optimize.brentq(lambda a: special.i1e(a) / special.i0e(a) - mean, 1, 1e7)
        assert fl.laplace(model).mode[0] == pytest.approx(-concentration / np.sqrt(2), rel=1e-7)
        assert model.likelihood.rule.size > basis.rule().size

    @pytest.mark.parametrize("basis", [Cosine(8, UNIT), Legendre(4, UNIT), BSpline(12, UNIT)], ids=repr)
    def test_for_each_kind_of_rule(self, basis, rng):
        x = rng.normal(0.37, 0.002, 20_000)
        model = fl.LogDensity(x, basis=basis, prior=Normal(300))
        mode, _ = reference.penalised_mle(basis, x, np.eye(basis.size) / 300**2, panels=7200)
        assert distance_in_sds(fl.laplace(model), mode) < 1e-5
        assert model.likelihood.rule.size > basis.rule().size

    @pytest.mark.parametrize(("low", "high"), [(1 / np.pi, 2), (0.086, 2), (0.3, 0.3002)])
    def test_around_jumps_and_narrow_bumps(self, low, high, rng):
        x, length = np.append(rng.beta(2, 3, 10**6), (low + min(high, 1)) / 2), min(high, 1) - low
        basis = Dictionary(lambda x: (low < x) & (x < high), UNIT)
        lap = fl.laplace(fl.LogDensity(x, basis=basis, prior=Flat()))
        assert distance_in_sds(lap, special.logit(basis(x).mean()) - special.logit(length)) < 1e-4

    def test_or_else_it_is_an_error(self):
        needle = Dictionary(lambda x: x == 0.3, UNIT)
        with pytest.raises(fl.InferenceError, match="cannot resolve"):
            fl.laplace(fl.LogDensity([0.1, 0.3, 0.3, 0.9], basis=needle, prior=Normal(10)))

    def test_where_the_draws_go_though_the_mode_is_fine(self):
        model = fl.LogDensity([0.3, 0.6], basis=Fourier(2, UNIT), prior=Normal(3))
        sharp = np.array([[4e4, 1e4]])
        exact = np.log(special.i0e(np.sqrt(2) * np.hypot(*sharp[0]))) + np.sqrt(2) * np.hypot(*sharp[0])
        assert model.refined(np.array([model.start()])) is model
        assert abs(model.likelihood.partition.values(sharp)[0] - exact) > 0.1
        assert model.refined(sharp).likelihood.partition.values(sharp)[0] == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(
    ("x", "basis", "message"),
    [
        (np.linspace(0, 0.5, 50), BSpline(4, UNIT, degree=0), r"levels off along spline\[4\],"),
        (
            np.linspace(0, 1, 50),
            Dictionary(lambda x: np.column_stack([x, x**2, 2 * x]), UNIT),
            r"flat along function\[1\], function\[3\],",
        ),
        (np.linspace(0, 1, 50), Dictionary(lambda x: np.column_stack([x, x**0]), UNIT), r"flat along function\[2\],"),
        (np.linspace(0, 0.4, 50), BSpline(12, UNIT), "no .*mode"),
        ([0.3] * 9, Cosine(2, UNIT), "no .*mode"),
        ([0.2, 0.5, 0.7], Cosine(12, UNIT), "no .*mode"),
    ],
)
def test_a_missing_mode_is_an_error_that_says_why(x, basis, message):
    model = fl.LogDensity(x, basis=basis, prior=Flat())
    for algorithm in (fl.laplace, fl.sample, fl.fit):
        with pytest.raises(fl.InferenceError, match=message):
            algorithm(model)


def test_the_factor_is_the_triangular_root_on_the_internal_scale(rng):
    x = rng.normal(1000, 1, 200)  # so far from zero that the internal scale is not the user's
    model = fl.GLM(x, rng.poisson(3, 200), family="poisson", prior=fl.priors.Flat())
    lap = fl.laplace(model)
    value, _, hessian = model.target()(lap.centre, 2)
    assert value == pytest.approx(lap.value)
    assert np.array_equal(lap.factor, np.tril(lap.factor))
    assert np.allclose(lap.factor.T @ -hessian @ lap.factor, np.eye(2), atol=1e-4)
    assert not np.allclose(lap.factor, lap.root)
