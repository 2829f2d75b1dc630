"""The products of a design with vectors by row, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlap as fl
from fastlap._core.rows import products


def stored(X, layout):
    given = sparse.csr_array(X) if layout == "sparse" else X
    model = fl.GLM(given, np.ones(len(X)), family="poisson", prior=fl.priors.Normal(1), intercept=False)
    return model.parts.data.rows.matrix


def all_products(matrix, vectors, weights, cov, threads):
    return [
        products.times(matrix, vectors, threads),
        products.transposed_times(matrix, weights, threads),
        products.quadratic_forms(matrix, cov, threads),
        products.gram(matrix, weights[0], threads),
        products.power_sums(matrix, vectors, weights, threads),
    ]


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize(("n", "p", "count"), [(2, 1, 1), (255, 3, 2), (256, 9, 5), (5001, 70, 3)])
def test_each_product_on_any_threads(n, p, count, layout, simd_path, rng):
    X = rng.normal(size=(n, p)) * ((rng.random((n, p)) < 0.3) | (n < 3))
    vectors, weights, root = rng.normal(size=(count, p)), rng.normal(size=(3, n)), rng.normal(size=(p, p))
    weights[2, n // 2 :] = 0
    cov, y = root @ root.T, vectors @ X.T
    sums = [y**3 @ weights[0], np.abs(y**3) @ weights[1], y**4 @ weights[2]]
    expected = [y, weights @ X, np.einsum("ij,jk,ik->i", X, cov, X), (X.T * weights[0]) @ X, sums]
    alone, shared = (all_products(stored(X, layout), vectors, weights, cov, threads) for threads in (1, 2))
    for found, again, exact in zip(alone, shared, expected, strict=True):
        assert_allclose(found, exact, rtol=0, atol=1e-12 * np.abs(exact).max())
        assert_array_equal(found, again)


def test_shapes_that_do_not_fit_are_refused(rng):
    matrix = stored(rng.normal(size=(10, 3)), "dense")
    for call in (
        lambda: products.times(matrix, np.ones((2, 4)), 1),
        lambda: products.transposed_times(matrix, np.ones((2, 9)), 1),
        lambda: products.quadratic_forms(matrix, np.eye(2), 1),
        lambda: products.gram(matrix, np.ones(11), 1),
    ):
        with pytest.raises(ValueError, match="must be"):
            call()
