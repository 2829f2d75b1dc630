"""Small pieces of linear algebra on covariances and their factors."""

import math

import numpy as np
from scipy.linalg import lapack, qr

from fastlap._util.types import Array

LOG_2PI = math.log(2 * math.pi)
JITTER = 1e-13  # of the diagonal: a few hundred rounding errors


def lower_factor(root: Array) -> Array:
    """The Cholesky factor of root @ root.T, without squaring the condition number."""
    lower = qr(root.T, mode="r")[0].T
    return lower * np.sign(np.diagonal(lower))


def lower_inverse(factor: Array) -> Array:
    """Of a lower triangular matrix."""
    return lapack.dtrtri(factor, lower=True)[0]


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix."""
    root = lower_inverse(np.linalg.cholesky(matrix))
    return root.T @ root


def solve_definite(matrix: Array, right: Array) -> Array:
    """matrix^-1 right, for a positive definite matrix. Cholesky's method is not affected by its rows' scales."""
    _, solution, failed = lapack.dposv(matrix, right)
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return solution


def jittered(matrix: Array) -> Array:
    """A copy of a positive semidefinite matrix that is definite beyond rounding, if its diagonal is positive."""
    result = matrix.copy()
    result.ravel()[:: len(result) + 1] *= 1 + JITTER
    return result


def conditional_sds(root: Array) -> Array:
    """Of each coordinate given the others, under the covariance root @ root.T."""
    return 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
