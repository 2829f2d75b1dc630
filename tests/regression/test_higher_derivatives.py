"""The skew correction in every family and under t priors, against the whole tensors by differences of the Hessian."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from benchmarks.promise.exact import by_quadrature
from benchmarks.promise.regressions import RESPONSES
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.families.base import BY_NAME

STEP = 0.02
PRIORS = {
    "default": lambda _: None,
    "t": lambda _: fl.priors.StudentT(4, 0.3, mean=0.1),
    "t by name": lambda _: {"x[1]": fl.priors.StudentT(4, 0.1)},
    "multivariate t": lambda p: fl.priors.StudentT(4, scatter=(np.eye(p) + 0.5) / 100),
}


def whitened_derivatives(lap):
    """T, and the full trace of F."""
    target, root = lap.model.target(), lap.factor

    def precision(move):
        return -root.T @ target(lap.centre + move, 2)[2] @ root

    ahead, behind = (np.array([precision(side * STEP * axis) for axis in root.T]) for side in (1, -1))
    return (ahead - behind) / (2 * STEP), np.einsum("kii->", ahead + behind - 2 * precision(0)) / STEP**2


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("family", [name for name in RESPONSES if name in BY_NAME])
def test_the_terms_are_those_of_the_whole_tensors(family, prior, rng):
    X = rng.normal([0, 5], size=(3000, 2))
    y = RESPONSES[family](rng, (X - [0, 5]) @ [0.5, 0.05])
    if (family, prior) == ("ordinal", "multivariate t"):
        pytest.skip("Beside the first cut's normal prior it is not radial, and so is checked by sampling.")
    coefficients = fl.GLM(X, y, family=family).layout.p
    lap = fl.laplace(fl.GLM(X, y, family=family, prior=PRIORS[prior](coefficients)))
    third, fourth_trace = whitened_derivatives(lap)
    trace, found = np.einsum("ijj", third), fl.theory.next_order(lap)
    # The differences are over an sd or more, and so differ by terms of two orders higher.
    tolerance = found.fourth_order**1.5
    assert_allclose((found.mean - lap.mode) / lap.sd, -lap.root @ trace / 2 / lap.sd, atol=tolerance)
    units = lap.root / lap.sd[:, None]
    assert_allclose(found.skewness, -np.einsum("ijk,ai,aj,ak->a", third, units, units, units), atol=tolerance)
    vectors = np.linalg.qr(rng.normal(size=units.shape))[0]
    assert_allclose(found.third.twice(vectors), np.einsum("ijk,ai,aj->ak", third, vectors, vectors), atol=tolerance)
    assert_allclose(found.third.trace, trace, atol=tolerance)
    gain = trace @ trace / 8 + np.sum(third**2) / 12 - fourth_trace / 8
    assert found.log_evidence - lap.log_evidence == pytest.approx(gain, abs=found.fourth_order**2)


def test_a_dispersion_is_reported_on_its_own_scale(rng):
    model = fl.GLM(np.ones(600), rng.poisson(8 * rng.gamma(1, size=600)), family="negative_binomial")
    exact, post = by_quadrature(model), fl.fit(model, rng=0)
    assert post.method == "skew_laplace"
    assert exact.error(post) < exact.error(fl.fit(model, method="laplace")) / 2
    draws = post.sample(100_000, rng=0)
    assert_allclose((draws.mean(axis=0) - post.mean) / post.sd, 0, atol=4 / 100_000**0.5)
    assert_allclose(np.cov(draws.T) / np.outer(post.sd, post.sd), post.cov / np.outer(post.sd, post.sd), atol=0.02)


def test_dask_gives_the_same_correction(rng):
    X = rng.normal(size=(4000, 2))
    y = rng.poisson(np.exp(1 + X[:, 0] / 2) * rng.gamma(1, size=4000))
    options = {"family": "negative_binomial", "prior": fl.priors.StudentT(3, 2), "rng": 0}
    local, remote = fl.glm(X, y, **options), fl.glm(da.from_array(X, (1500, 2)), da.from_array(y, 1500), **options)
    assert local.method == remote.method == "skew_laplace"
    assert_allclose(remote.interval(), local.interval(), rtol=1e-6)
    assert remote.log_evidence == pytest.approx(local.log_evidence, abs=1e-5)


@pytest.mark.parametrize(
    ("n", "family", "prior", "sources"),
    [
        (5000, "negative_binomial", None, (False, False)),
        (5000, "poisson", fl.priors.StudentT(3, 2.5), (False, False)),
        (5000, "poisson", fl.priors.StudentT(1, 0.001), (False, True)),
        (5000, "negative_binomial", fl.priors.Normal(0.001), (True, True)),
        (30, "negative_binomial", None, (True, True)),
    ],
)
def test_plentiful_data_rule_out_other_modes(n, family, prior, sources, rng):
    x = rng.normal(size=n)
    model = fl.GLM(x, rng.poisson(np.exp(2 + x) * rng.gamma(5, 1 / 5, n)), family=family, prior=prior)
    assert model.sources_of_modes(LocalGaussian.of(fl.laplace(model))) == sources
