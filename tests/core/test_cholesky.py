"""The factor that takes a factor's levels singly, against NumPy's dense algebra."""

import numpy as np
import pytest

from fastlap._core.optimise.cholesky import cholesky_of


def gram(numeric, *levels):
    """X'WX of some numeric columns and the dummies of some factors, in a random order, plus the identity."""
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(900, numeric)), *(np.eye(k)[rng.integers(k, size=900)] for k in levels)])
    X = rng.permutation(X, axis=1)
    return X.T * rng.random(900) @ X + np.eye(X.shape[1])


@pytest.mark.parametrize(
    ("columns", "singles"),
    [((1,), 0), ((7,), 0), ((70,), 0), ((3, 20), 0), ((3, 101), 101), ((0, 60), 60), ((2, 12, 150), 150), ((90, 9), 0)],
)
def test_it_matches_dense_algebra(columns, singles):
    matrix = gram(*columns)
    factor, vector = cholesky_of(matrix), np.sin(np.arange(len(matrix)) + 1)
    assert factor.singles == singles
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
    np.testing.assert_allclose(factor.solve(vector), np.linalg.solve(matrix, vector), atol=1e-12)
    np.testing.assert_allclose(factor.inverse(), np.linalg.inv(matrix), atol=1e-12)
    np.testing.assert_allclose(factor.root().T @ factor.root(), matrix, atol=1e-10)
    np.testing.assert_allclose(factor.root() @ factor.unwhiten(vector), vector, atol=1e-12)


@pytest.mark.parametrize("columns", [(7,), (3, 101), (2, 12, 150)])
def test_only_a_definite_matrix_has_a_factor(columns):
    matrix = gram(*columns)
    least = np.linalg.eigvalsh(matrix)[0] * np.eye(len(matrix))
    assert cholesky_of(matrix - 0.999 * least) is not None
    assert cholesky_of(matrix - 1.001 * least) is None
    raised = np.linalg.slogdet(matrix + 0.1 * np.diag(np.diag(matrix)))[1]
    assert cholesky_of(matrix, jitter=0.1).log_determinant == pytest.approx(raised, rel=1e-12)
    matrix[0, 1] = matrix[1, 0] = np.nan
    assert cholesky_of(matrix) is None


def test_shapes_are_checked():
    with pytest.raises(ValueError, match="no Cholesky factor"):
        cholesky_of(np.ones((2, 3)))
    with pytest.raises(ValueError, match="does not fit 2"):
        cholesky_of(np.eye(2)).solve(np.ones(3))
