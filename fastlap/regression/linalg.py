"""The pieces of linear algebra that several parts of a regression share."""

import numpy as np

from fastlap._util.types import Array


def quadratic_forms(rows: Array, matrix: Array) -> Array:
    """x' matrix x for each row x. It is fastest if the rows are the transpose of a contiguous array."""
    return np.einsum("ji,ji->i", matrix @ rows.T, rows.T)
