"""Writes arrays into the blocks of rows that _core/regression.pyx reads."""

import numpy as np

from fastlap._core.regression import ROWS_PER_BLOCK, empty_blocks, pack
from fastlap._types import Array


def fill(blocks: Array, column: int, values: Array) -> None:
    whole, rest = divmod(len(values), ROWS_PER_BLOCK)
    blocks[:whole, column, :ROWS_PER_BLOCK] = values[: len(values) - rest].reshape(whole, ROWS_PER_BLOCK)
    blocks[whole:, column, :rest] = values[len(values) - rest :]


def as_blocks(matrix: Array, shift: Array, others: list[Array]) -> Array:
    """The columns of matrix - shift, and then the others."""
    n, p = matrix.shape
    blocks = empty_blocks(n, p + len(others))
    pack(matrix, shift, np.ones(n), blocks, 0, 1)
    for column, values in enumerate(others, start=p):
        fill(blocks, column, values)
    return blocks
