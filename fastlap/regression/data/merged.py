"""Merges rows that have the same predictors and offset, for a family whose columns simply add."""

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK, Matrix, empty_blocks
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import fill
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.rows import Rows

# Merging takes a second copy of the rows, which is worth it if at most this share of them is left. It is not critical.
MOST_LEFT = 0.8


def merge_repeats(rows: AnyRows, spreads: Array) -> AnyRows:
    """The same rows if few repeat, or if they are not packed in this process. `spreads` are those of the predictors."""
    if not isinstance(rows, Rows) or rows.matrix.packed is None:
        return rows
    packed = rows.matrix.packed
    key_columns = len(spreads) + 1  # the predictors and the offset

    def column(j: int) -> Array:
        return packed[:, j, :ROWS_PER_BLOCK].ravel()[: rows.n]

    # Sorting one number for each row is far cheaper than sorting rows. With irrational multipliers, few keys collide.
    sizes = np.append(np.where(spreads > 0, spreads, 1), 1)
    keys = sum(column(j) * (np.sqrt(j + np.pi) / size) for j, size in enumerate(sizes))
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) > MOST_LEFT * rows.n:
        return rows

    # A row that only shares its key with the first of its group gets a group of its own.
    collided = np.flatnonzero(sum(column(j) != column(j)[firsts[groups]] for j in range(key_columns)))
    groups[collided] = len(firsts) + np.arange(len(collided))
    firsts = np.append(firsts, collided)

    blocks = empty_blocks(len(firsts), packed.shape[1])
    for j in range(key_columns):
        fill(blocks, j, [column(j)[firsts]])
    for j in range(key_columns, packed.shape[1]):
        fill(blocks, j, [np.bincount(groups, column(j)).astype(float)])
    return Rows(Matrix(blocks, len(firsts), len(spreads)), rows.response)
