"""Writes arrays into the blocks of rows that _core/rows/matrix.pyx reads."""

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK, Matrix, empty_blocks, pack
from fastlap._util.types import Array


def fill(blocks: Array, first_column: int, columns: list[Array]) -> Array:
    """Write the columns into the blocks, side by side from `first_column`, and return the blocks."""
    for index, values in enumerate(columns, start=first_column):
        whole, rest = divmod(len(values), ROWS_PER_BLOCK)
        blocks[:whole, index, :ROWS_PER_BLOCK] = values[: len(values) - rest].reshape(whole, ROWS_PER_BLOCK)
        blocks[whole:, index, :rest] = values[len(values) - rest :]
    return blocks


def as_matrix(predictors: Array, shift: Array, others: list[Array]) -> Matrix:
    """A matrix with the columns of predictors - shift, and then the others, of which the first is the offset."""
    n, p = predictors.shape
    blocks = empty_blocks(n, p + len(others))
    pack(predictors, shift, np.ones(n), blocks, 0, dict(enumerate(others, start=p)), 1)
    return Matrix(blocks, n, p)
