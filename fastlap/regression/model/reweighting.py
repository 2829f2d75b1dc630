"""The same model with less weight on one row, for cross-validation. Its priors stay as they were placed."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK, Matrix, Recoded, empty_blocks
from fastlap._util.types import Array
from fastlap.regression.data.design import Design
from fastlap.regression.data.rows import Rows
from fastlap.regression.model.parts import Parts


def with_less_weight(parts: Parts, row: int, amount: float) -> Parts:
    """The row stays in its place, even with no weight left. The rows must be in this process."""
    stored, design = parts.data.rows, parts.likelihood.design
    assert isinstance(stored, Rows)
    assert isinstance(design.rows, Rows)
    weights = np.array(stored.response.weights)
    weights[row] -= amount
    response = stored.response._replace(weights=weights)
    columns = np.array(parts.family.columns(response.at(slice(row, row + 1))))[:, 0]

    def changed(rows: Rows) -> Rows:
        return Rows(_with_last_columns(rows.matrix, row, columns), response, rows.kept, rows.given_count, rows.checksum)

    rows = changed(design.rows)
    data = parts.data._replace(rows=rows if design.rows is stored else changed(stored), n=parts.data.n - amount)
    design = Design.of(rows, design.recoding, parts.family, data.layout, parts.null_fit, threads=1)
    return parts._replace(data=data, likelihood=replace(parts.likelihood, design=design))


def _with_last_columns(matrix: Matrix, row: int, values: Array) -> Matrix:
    """A matrix is built from its blocks, or from another matrix, and then from what can be shared."""
    recipe: Any = matrix.__reduce__()
    first, *shared = recipe[1]
    if isinstance(matrix, Recoded):
        return Recoded(_with_last_columns(first, row, values), *shared)
    blocks = empty_blocks(matrix.n, first.shape[1])
    blocks[:] = first
    blocks[row // ROWS_PER_BLOCK, -len(values) :, row % ROWS_PER_BLOCK] = values
    return type(matrix)(blocks, *shared)
