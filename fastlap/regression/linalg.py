"""The pieces of linear algebra that several parts of a regression share."""

import numpy as np

from fastlap._core.optimise.cholesky import Cholesky, cholesky_of
from fastlap._util.linalg import JITTER
from fastlap._util.types import Array


def quadratic_forms(rows: Array, matrix: Array) -> Array:
    """x' matrix x for each row x. It is fastest if the rows are the transpose of a contiguous array."""
    return np.einsum("ji,ji->i", matrix @ rows.T, rows.T)


def jittered_factor(matrix: Array) -> Cholesky:
    """The factor of a positive semidefinite matrix with a positive diagonal, once it is definite beyond rounding."""
    factor = cholesky_of(matrix, JITTER)
    if factor is None:
        raise np.linalg.LinAlgError("The precision matrix is not positive definite.")
    return factor
