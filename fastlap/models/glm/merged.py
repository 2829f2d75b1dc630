"""Rows with the same predictors and offset, made one, for a family whose data simply add."""

import numpy as np

from fastlap._core.regression import ROWS_PER_BLOCK, empty_blocks
from fastlap._types import Array
from fastlap.models.blocks import fill
from fastlap.models.glm.rows import Rows

WORTHWHILE = 0.8  # of the rows left


def merge_repeats(rows: Rows) -> tuple[Array, int]:
    """Blocks and their number of rows."""

    def column(j: int) -> Array:
        return rows.blocks[:, j, :ROWS_PER_BLOCK].ravel()[: rows.n]

    sizes = np.append(np.where(rows.spreads > 0, rows.spreads, 1), 1)
    keys = sum(column(j) * (np.sqrt(j + np.pi) / size) for j, size in enumerate(sizes))
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) > WORTHWHILE * rows.n:
        return rows.blocks, rows.n
    strays = np.flatnonzero(sum(column(j) != column(j)[firsts[groups]] for j in range(len(sizes))))  # equal keys only
    groups[strays], firsts = len(firsts) + np.arange(len(strays)), np.append(firsts, strays)
    blocks = empty_blocks(len(firsts), rows.blocks.shape[1])
    for j in range(rows.blocks.shape[1]):
        fill(blocks, j, column(j)[firsts] if j < len(sizes) else np.bincount(groups, column(j)).astype(float))
    return blocks, len(firsts)
