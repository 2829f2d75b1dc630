"""A model that is made from another's parts is the one that would be built afresh, and leaves the other as it was."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from fastlap._util.linalg import is_positive_definite
from fastlap.engine.model.stand_in import for_sampling
from fastlap.families import Gaussian, NegativeBinomial, Robit
from fastlap.priors import Normal, StudentT
from fastlap.regression.linalg import quadratic_forms
from fastlap.regression.model.log_radial import LogRadialModel
from support import reference


@pytest.fixture
def data(rng):
    """One column is centred inside, and the default prior recodes another."""
    z = rng.normal(size=(60, 2))
    return np.column_stack([100 + z[:, 0], z[:, 1], z[:, 1] + 1e-3 * rng.normal(size=60)]), rng.integers(2, size=60)


def point(model):
    return np.array([0.2, -0.003, 0.4, -0.1, 0.3])[: model.dim]


def assert_same_posterior(model, expected):
    v = point(expected)
    assert (model.names, model.notes(), model.traits) == (expected.names, expected.notes(), expected.traits)
    assert model.logp(v) == pytest.approx(expected.logp(v), rel=1e-9)
    assert_allclose(model.hessian(v), expected.hessian(v), rtol=1e-7)


@pytest.mark.parametrize("kind", [Gaussian, NegativeBinomial, Robit])
def test_fixing_the_hypers(kind, data):
    model = fl.GLM(*data, family=kind(fl.Hyper(0.1, 10)), prior=Normal(fl.Hyper(1, 50)))
    v = np.append(point(model), 0.5)
    before = model.logp(v)
    assert_same_posterior(model.at([3, 20]), fl.GLM(*data, family=kind(3), prior=Normal(20)))
    assert model.logp(v) == before


@pytest.mark.parametrize("weight_kind", ["counts", "sampling"])
@pytest.mark.parametrize("family", ["gaussian", "probit", "negative_binomial"])
def test_another_prior_in_place_of_the_default(family, weight_kind, data, rng):
    options = {"family": family, "weights": rng.integers(1, 4, 60), "weight_kind": weight_kind}
    model, prior = fl.GLM(*data, **options), StudentT(4, 3)
    assert model.parts.likelihood.design.recoding.moves
    before = model.grad(point(model))
    assert_same_posterior(model.with_prior(prior), fl.GLM(*data, prior=prior, **options))
    assert_array_equal(model.grad(point(model)), before)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
def test_the_default_in_place_of_another_prior(family, data):
    reverted = fl.GLM(*data, family=family, prior=Normal(1)).parts.with_default_prior(threads=1)
    expected = fl.GLM(*data, family=family).parts
    assert_allclose(reverted.mode(1).point, expected.mode(1).point, rtol=1e-9)
    assert reverted.log_constant == pytest.approx(expected.log_constant)


def test_log_radial_coordinates_keep_the_density(rng):
    x = rng.normal(size=(25, 2))
    model = fl.GLM(x, x[:, 0] + rng.normal(size=25) / 2 > 0, family=Robit(1), prior=Normal(100))
    stand_in = for_sampling(model)
    assert isinstance(stand_in, LogRadialModel)

    def original(v):
        points = v[None].copy()
        stand_in.to_user_scale(points)
        return points[0]

    assert_allclose(original(stand_in.start()), fl.laplace(model).mode, rtol=1e-6)
    for v in stand_in.start() + rng.normal(size=(4, 3)):
        log_jacobian = np.linalg.slogdet(reference.central_differences(original, v))[1]
        value = stand_in.target()(v, 0)[0] + stand_in.log_constant
        assert value == pytest.approx(model.logp(original(v)) + log_jacobian, abs=1e-6)


def test_the_shared_linear_algebra(rng):
    rows, root = rng.normal(size=(7, 3)), rng.normal(size=(3, 3))
    matrix = root.T @ root
    assert_allclose(quadratic_forms(rows, matrix), np.sum((rows @ root.T) ** 2, axis=1))
    least = np.linalg.eigvalsh(matrix)[0]
    assert is_positive_definite(matrix - 0.99 * least * np.eye(3))
    assert not is_positive_definite(matrix - 1.01 * least * np.eye(3))
