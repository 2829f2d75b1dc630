"""Rows with the same predictors and offset, made one, for a family whose data simply add."""

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK, Matrix, empty_blocks
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import fill
from fastlap.regression.data.dask_rows import DaskRows
from fastlap.regression.data.rows import Rows

WORTHWHILE = 0.8  # of the rows left


def merge_repeats(rows: Rows | DaskRows, spreads: Array) -> Rows | DaskRows:
    """The same rows if few repeat, or if they are not packed in this process."""
    if not isinstance(rows, Rows) or (packed := rows.matrix.packed) is None:
        return rows

    def column(j: int) -> Array:
        return packed[:, j, :ROWS_PER_BLOCK].ravel()[: rows.n]

    sizes = np.append(np.where(spreads > 0, spreads, 1), 1)
    keys = sum(column(j) * (np.sqrt(j + np.pi) / size) for j, size in enumerate(sizes))
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) > WORTHWHILE * rows.n:
        return rows
    strays = np.flatnonzero(sum(column(j) != column(j)[firsts[groups]] for j in range(len(sizes))))  # equal keys only
    groups[strays], firsts = len(firsts) + np.arange(len(strays)), np.append(firsts, strays)
    blocks = empty_blocks(len(firsts), packed.shape[1])
    for j in range(packed.shape[1]):
        fill(blocks, j, [column(j)[firsts] if j < len(sizes) else np.bincount(groups, column(j)).astype(float)])
    return Rows(Matrix(blocks, len(firsts), len(spreads)), rows.response)
