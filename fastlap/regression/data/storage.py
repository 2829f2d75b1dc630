"""Puts X where the compiled likelihood can read it: in one packed copy, in a sparse one, or in its own file."""

from typing import Any

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK, InPlace, Matrix, Recoded, Sparse, empty_blocks, pack
from fastlap._util.repeats import column_sum, repeated
from fastlap._util.types import Array, Indices
from fastlap.engine.cumulants.blocks import fill
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.predictors import is_sparse

SAMPLE_ROWS = 64
SMALL_FILE = 2**20  # entries. A memmap of no more is copied, which frees the model from the file
CHUNK_ENTRIES, CAST_ENTRIES = 2**26, 2**22  # of X, packed at a time; and if they must first be cast or picked out


class MemmapChecksum:
    """A memmap that is read where it lies, and so may change. `sizes` are its columns' root mean squares."""

    def __init__(self, X: Array, sizes: Array) -> None:
        self._X, self._rounding = X, 1e-12 * len(X) ** 2 * sizes
        self._sums = self._weighed()

    def require_unchanged(self) -> None:
        if not np.all(np.abs(self._weighed() - self._sums) <= self._rounding):
            raise ValueError(
                "X is a memmap whose file has changed since this model was built. Build it again, or on np.array(X) "
                "to keep a copy."
            )

    @np.errstate(all="ignore")
    def _weighed(self) -> Array:
        """Each row counts by its position, so that a shuffle shows too."""
        return np.asarray(np.arange(len(self._X), 2.0 * len(self._X)) @ self._X)


def preview(X: Any, kept: Indices | None) -> tuple[Array, list[int]]:
    """Some of the rows `kept` (all if None), and the columns that are a constant other than zero in all of them."""
    count = X.shape[0] if kept is None else len(kept)
    picks = evenly(count)
    sample = _dense(X[picks if kept is None else kept[picks]]).astype(np.float64, copy=False)
    candidates = [j for j in (sample[0] == sample[-1]).nonzero()[0].tolist() if sample[0, j]]
    candidates = [j for j in candidates if not np.count_nonzero(sample[:, j] != sample[0, j])]
    rows = slice(None) if kept is None else kept
    return sample, [j for j in candidates if (_dense(X[:, j : j + 1])[rows] == sample[0, j]).all()]


def evenly(count: int) -> Indices:
    """Positions from first to last, for a sample of rows."""
    size = min(count, SAMPLE_ROWS)
    return np.arange(size) * (count - 1) // max(size - 1, 1)


def store(
    X: Any, kept: Indices | None, weights: Array, others: list[Array], layout: Layout, threads: int
) -> tuple[Matrix, Array]:
    """The matrix, and the weighted sum and sum of squares of each of its predictors."""
    n, p, added = len(weights), layout.p, layout.added
    if is_sparse(X):
        return _sparse(X if kept is None else X[kept], weights, fill(empty_blocks(n, len(others)), 0, others), layout)
    ready = X.dtype == np.float64 and X.flags.aligned and kept is None
    in_place = ready and isinstance(X, np.memmap) and X.filename is not None and X.size > SMALL_FILE
    blocks, moments = empty_blocks(n, p * (not in_place) + len(others)), np.zeros((p, 2))
    step = ROWS_PER_BLOCK * (1 + (CHUNK_ENTRIES if ready else CAST_ENTRIES) // (ROWS_PER_BLOCK * p))
    extras = dict(enumerate(others, start=p * (not in_place)))
    if added:
        moments[0] = column_sum(weights)
        extras |= {} if in_place else {0: repeated(1.0, n)}
    for start in range(0, n, step):
        rows = slice(start, start + step)
        source = X[rows] if ready else np.require(X[rows if kept is None else kept[rows]], np.float64, ["ALIGNED"])
        out, first = blocks[start // ROWS_PER_BLOCK :], None if in_place else added
        parts = {column: values[rows] for column, values in extras.items()}
        moments[added:] += pack(source, layout.shifts[added:], weights[rows], out, first, parts, threads)
    return InPlace(blocks, X, layout.shifts[added:], added) if in_place else Matrix(blocks, n, p), moments


def _sparse(X: Any, weights: Array, others: Array, layout: Layout) -> tuple[Matrix, Array]:
    """A column that is shifted is far from zero, and so was all but full already."""
    from scipy import sparse

    ones = sparse.csr_array(np.ones((len(weights), 1)))
    X = sparse.hstack([ones] * layout.added + [X], format="csr", dtype=np.float64)
    if layout.shifts.any():
        X = X - ones @ sparse.csr_array(layout.shifts[None])
    matrix = _compiled(X, others)
    squares = sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape)
    return matrix, np.column_stack([X.T @ weights, squares.T @ weights])


def recoded(matrix: Matrix, replaced: Indices, combinations: Array) -> Matrix:
    """The matrix whose column replaced[k] is matrix @ combinations[k]. A dense one shares its memory."""
    if not isinstance(matrix, Sparse):
        return Recoded(matrix, replaced, combinations)
    from scipy import sparse

    others, values, indices, starts = matrix.parts
    columns = sparse.eye_array(matrix.p, format="lil")
    columns[replaced] = combinations
    return _compiled(sparse.csr_array((values, indices, starts), (matrix.n, matrix.p)) @ columns.T.tocsr(), others)


def _compiled(X: Any, others: Array) -> Sparse:
    X.sum_duplicates()
    return Sparse(others, X.data, X.indices.astype(np.intc, copy=False), X.indptr.astype(np.intp), X.shape[1])


def _dense(X: Any) -> Array:
    return X.toarray() if is_sparse(X) else np.asarray(X)
