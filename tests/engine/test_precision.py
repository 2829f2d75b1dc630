"""Every kind of precision against NumPy, and the algorithms on each kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastlap as fl
from benchmarks.promise.exact import from_normals
from fastlap.engine.importance.components import Component
from fastlap.engine.importance.sampler import ImportanceSampler
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape
from fastlap.engine.laplace.mode_search import find_modes, modes_of
from fastlap.engine.mcmc.precise_run import precise_run
from fastlap.engine.model.precision import DensePrecision, DiagonalPrecision, LowRankPrecision

SDS = np.array([1e-3, 0.5, 2, 1e4])
COVARIANCE = (0.6 ** np.abs(np.subtract.outer(range(4), range(4)))) * np.outer(SDS, SDS)
MATRIX = np.linalg.inv(COVARIANCE / np.outer(SDS, SDS)) / np.outer(SDS, SDS)
ROOT = np.linalg.cholesky(COVARIANCE)
TURN = stats.ortho_group(4, seed=0).rvs()

# A new kind gets a row here, with the covariance that it stands for.
KINDS = {
    "from a root": (DensePrecision(ROOT), COVARIANCE),
    "from any root": (DensePrecision.from_covariance_root(ROOT @ TURN), COVARIANCE),
    "from a covariance": (DensePrecision.from_covariance(COVARIANCE), COVARIANCE),
    "from a matrix": (DensePrecision.from_matrix(MATRIX), COVARIANCE),
    "from a Hessian": (DensePrecision.from_hessian(-MATRIX), COVARIANCE),
    "diagonal": (DiagonalPrecision(SDS), np.diag(SDS**2)),
    "low rank": (
        LowRankPrecision(SDS, TURN[:2], np.array([0.5, 3])),
        (TURN.T * [0.25, 9, 1, 1] @ TURN) * np.outer(SDS, SDS),
    ),
}


def root_of(precision):
    return precision.unwhiten(np.eye(4)).T


@pytest.mark.parametrize(("precision", "covariance"), KINDS.values(), ids=KINDS)
class TestAgainstNumPy:
    def test_summaries(self, precision, covariance):
        assert precision.dim == 4
        assert precision.log_determinant == pytest.approx(-np.linalg.slogdet(covariance)[1])
        assert precision.log_volume == pytest.approx(np.linalg.slogdet(covariance)[1] / 2)
        assert_allclose(precision.variances(), np.diagonal(covariance))
        assert_allclose(precision.conditional_sds(), np.diagonal(np.linalg.inv(covariance)) ** -0.5)
        assert_allclose(precision.covariances(np.array([3, 1])), covariance[[3, 1]])
        assert_allclose(precision.dense_covariance(), covariance)
        assert_allclose(precision.dense_root(), np.linalg.cholesky(covariance))
        assert_allclose(precision.triangular().unwhiten(np.eye(4)).T, np.linalg.cholesky(covariance))
        assert_allclose(root_of(precision) @ root_of(precision).T, covariance)

    @pytest.mark.parametrize("order", ["C", "F"])
    @pytest.mark.parametrize("shape", [(4,), (4, 4), (7, 4), (0, 4), (2, 3, 4)], ids=str)
    def test_products(self, precision, covariance, shape, order, rng):
        root, given = root_of(precision), np.asarray(rng.normal(size=shape), order=order)
        given.flags.writeable = False
        assert_allclose(precision.whiten(given), given @ np.linalg.inv(root).T)
        assert_allclose(precision.unwhiten(given), given @ root.T)
        assert_allclose(precision.whiten_gradients(given), given @ root)
        assert_allclose(precision.solve(given), given @ covariance)
        if len(shape) == 2:
            assert_allclose(precision.unwhiten_overwriting(given.copy(order)), given @ root.T)

    def test_changes(self, precision, covariance, rng):
        multipliers, change, root = rng.lognormal(size=4), rng.normal(size=(4, 4)), root_of(precision)
        stretched = precision.stretched(multipliers)
        assert type(stretched) is type(precision)
        assert_allclose(stretched.dense_covariance(), covariance * np.outer(multipliers, multipliers))
        assert_allclose(precision.adapted(change).dense_root(), np.linalg.cholesky(root @ change @ change.T @ root.T))

    def test_a_local_gaussian(self, precision, covariance, rng):
        points, law = SDS * rng.normal(size=(5, 4)), stats.multivariate_normal(cov=covariance / np.outer(SDS, SDS))
        gaussian = LocalGaussian(SDS, precision, 3.0)
        expected = 3 + law.logpdf(points / SDS - 1) - law.logpdf(np.zeros(4))
        assert_allclose(gaussian.log_density(points), expected)
        assert gaussian.distance(points[0]) == pytest.approx(np.sqrt(2 * (3 - expected[0])))

    def test_a_proposal_has_the_density_of_its_draws(self, precision, covariance, rng):
        component = Component(SDS, precision)
        z = component.draw(40_000, rng)
        whole = component.log_densities(z)[1]
        standardised = component.offsets(z).T / SDS
        wider = stats.multivariate_normal(cov=2 * covariance / np.outer(SDS, SDS))
        weights = np.exp(wider.logpdf(standardised) - np.log(SDS).sum() - whole)
        assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / 200)


@pytest.mark.parametrize("matrix", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0], [0, -1]]])
def test_a_matrix_that_is_not_definite_is_refused(matrix):
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        DensePrecision.from_matrix(np.array(matrix, dtype=float))


def test_factoring_keeps_its_argument_and_takes_no_coordinates_at_all():
    for order in "CF":
        matrix = MATRIX.copy(order)
        DensePrecision.from_matrix(matrix)
        assert_array_equal(matrix, MATRIX)
    assert DensePrecision.from_matrix(np.empty((0, 0))).solve(np.empty((3, 0))).shape == (3, 0)


SHARES, MEANS, WIDTHS = np.array([0.7, 0.3]), np.array([[20.0, 20], [32, 15]]), np.array([[1, 0.3], [0.5, 2]])


def two_normals(v):
    return np.logaddexp.reduce(np.log(SHARES / WIDTHS.prod(axis=1)) - np.square((v - MEANS) / WIDTHS).sum(axis=1) / 2)


@pytest.mark.parametrize(
    "kind", [DiagonalPrecision, lambda sds: DensePrecision(np.diag(sds))], ids=["diagonal", "dense"]
)
def test_the_search_and_both_samplers_run_on_each_kind(kind, rng):
    model, exact = fl.Custom(two_normals, MEANS[0]), from_normals(SHARES, MEANS, WIDTHS)
    modes = [LocalGaussian(mean, kind(sds), two_normals(mean)) for mean, sds in zip(MEANS, WIDTHS, strict=True)]
    assert_allclose([mode.centre for mode in find_modes(model, modes[1], rng, 1)], MEANS, atol=1e-6)
    weighted = ImportanceSampler(model, modes, None, rng, 1).answer()
    run = precise_run(model, modes, seed=0, threads=1)
    for mean in (weighted.mean, run.mean):
        assert np.all(np.abs(mean - exact.mean) < 0.1 * exact.sd)


def test_a_kink_gets_a_diagonal_precision(rng):
    (mode,) = modes_of(fl.Custom((lambda v: -np.abs(v / [1, 50]).sum()), [0.3, 7]), rng, 1)
    assert mode.shape is Shape.ROUGH
    assert isinstance(mode.precision, DiagonalPrecision)
    assert_allclose(mode.precision.conditional_sds(), [0.5, 25], rtol=0.02)
