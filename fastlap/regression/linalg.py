"""The pieces of linear algebra that several parts of a regression share."""

import numpy as np
from scipy.linalg import lapack

from fastlap._util.types import Array


def quadratic_forms(rows: Array, matrix: Array) -> Array:
    """x' matrix x for each row x. It is fastest if the rows are the transpose of a contiguous array."""
    return np.einsum("ji,ji->i", matrix @ rows.T, rows.T)


def is_positive_definite(matrix: Array) -> bool:
    """Whether Cholesky's method succeeds on this symmetric matrix."""
    _, failed = lapack.dpotrf(matrix)
    return not failed
