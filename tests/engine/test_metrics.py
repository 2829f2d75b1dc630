"""The forms of a chain's metric, and the metric that gradients give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlap._core.mcmc.roots import EnvelopeRoot, LowRankRoot, TriangularRoot
from fastlap._core.mcmc.samplers import SplitHamiltonian
from fastlap._core.targets.foreign import Callback
from fastlap.engine.mcmc.gradient_metric import quickest_form, revised_metric
from fastlap.engine.mcmc.metrics import cheapest_root, triangle_cost
from fastlap.engine.model.precision import DensePrecision, DiagonalPrecision, LowRankPrecision


def low_rank(dim, rank, rng):
    axes = np.linalg.qr(rng.normal(size=(dim, rank)))[0].T
    return LowRankPrecision(np.exp(rng.normal(size=dim)), axes, np.geomspace(0.2, 3, rank))


def banded(width, dense, rng, dim=203):
    """A band, and some coordinates that meet all the others."""
    gaps = np.abs(np.subtract.outer(range(dim), range(dim)))
    matrix = rng.normal(size=(dim, dim)) * (gaps <= width)
    matrix[dense] = rng.normal(size=(len(dense), dim))
    matrix += matrix.T
    return DensePrecision.from_matrix(matrix + np.diag(1 + np.abs(matrix).sum(axis=1)))


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda rng: low_rank(37, 0, rng), LowRankRoot),
        (lambda rng: low_rank(37, 5, rng), LowRankRoot),
        (lambda rng: low_rank(5, 4, rng), TriangularRoot),
        (lambda rng: banded(1, [], rng), EnvelopeRoot),
        (lambda rng: banded(13, [0, 77, 202], rng), EnvelopeRoot),
        (lambda rng: banded(100, [], rng), TriangularRoot),
    ],
)
def test_each_root_makes_its_gaussian_standard(build, kind, rng, simd_path):
    """Split HMC conserves the energy exactly if both products are right, and only then."""
    metric = build(rng)
    root, centre, matrix = cheapest_root(metric), rng.normal(size=metric.dim), np.linalg.inv(metric.dense_covariance())
    assert isinstance(root.compiled, kind)

    def logp(v):
        return -(v - centre) @ matrix @ (v - centre) / 2

    target = Callback(metric.dim, logp, lambda v: matrix @ (centre - v))
    chain, start = SplitHamiltonian(target, centre, root.compiled, np.random.SFC64(0)), rng.normal(size=metric.dim)
    assert chain.move_to(root.whiten(start - centre)) == pytest.approx(logp(start))
    chain.run(np.empty((10, metric.dim)))
    assert chain.acceptance_sum == pytest.approx(10, abs=1e-6)


@pytest.mark.parametrize(("dim", "rank"), [(6, 3), (100, 0), (100, 3)])
def test_a_few_windows_of_gradients_learn_a_gaussian(dim, rank, rng):
    true, metric = low_rank(dim, rank, rng), DiagonalPrecision(np.ones(dim))
    for _ in range(4):
        draws = true.unwhiten(rng.normal(size=(160, dim)))
        metric, gain = revised_metric(
            metric, triangle_cost(dim), 0, draws, -draws @ np.linalg.inv(true.dense_covariance())
        )
    sds = np.linalg.svd(metric.whiten(true.dense_root().T), compute_uv=False)
    assert_allclose(np.log(sds), 0, atol=np.log(1.5))  # the covariance of 160 draws would miss by a factor of five
    assert gain < 1.2


def test_a_large_dense_metric_gives_way_to_scales_and_a_few_axes(rng):
    true = low_rank(600, 2, rng)
    metric = quickest_form(true.triangular(), 5000)
    assert cheapest_root(metric).cost < triangle_cost(600) / 20
    sds = np.linalg.svd(metric.whiten(true.dense_root().T), compute_uv=False)
    assert_allclose(np.log(sds), 0, atol=np.log(2))
