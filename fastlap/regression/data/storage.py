"""Puts X where the compiled likelihood can read it: in one packed copy, in a sparse one, or in its own file."""

import functools
from typing import Any

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK, InPlace, Matrix, Recoded, Sparse, empty_blocks, pack
from fastlap._util.repeats import column_sum, repeated
from fastlap._util.types import Array, Indices
from fastlap.engine.cumulants.blocks import fill
from fastlap.regression.data.layout import Centring
from fastlap.regression.predictors import is_sparse
from fastlap.regression.vectors import Vectors

# Rows that are set aside to choose the centring and to check predictions at. Both need only a rough idea of X, and a
# model keeps them, so they are few. It is not critical.
SAMPLE_ROWS = 64
SMALL_FILE = 2**20  # entries, or 8 MB. A memmap of no more is copied, which frees the model from the file
CHUNK_ENTRIES = 2**26  # packed in one compiled call, so that Ctrl-C is heard within a fraction of a second
CAST_ENTRIES = 2**22  # the same if they must first be cast or picked out, so that this temporary copy is 32 MB
# A checksum may differ by this share of its terms' total size, since BLAS may add them in another order each time.
CHECKSUM_ROUNDING = 1e-12


class MemmapChecksum:
    """Notices a change to a memmap that is read where it lies. `sizes` are its columns' root mean squares."""

    def __init__(self, X: Array, sizes: Array) -> None:
        self._X = X
        self._tolerances = CHECKSUM_ROUNDING * len(X) ** 2 * sizes
        self._sums = self._current_sums()

    def require_unchanged(self) -> None:
        if not np.all(np.abs(self._current_sums() - self._sums) <= self._tolerances):
            raise ValueError(
                "X is a memmap whose file has changed since this model was built. Build it again, or on np.array(X) "
                "to keep a copy."
            )

    @np.errstate(all="ignore")
    def _current_sums(self) -> Array:
        """Each column's sum, in which a row counts by its position, so that a shuffle shows too."""
        return np.asarray(np.arange(len(self._X), 2.0 * len(self._X)) @ self._X)


def preview(X: Any, kept: Indices | None) -> tuple[Array, list[int]]:
    """A sample of the rows `kept` (all if None), and the columns that are a constant other than zero in all of them."""
    positions = sample_positions(X.shape[0]) if kept is None else kept[sample_positions(len(kept))]
    sample = _dense(X[positions]).astype(np.float64, copy=False)
    # Each test reads more rows than the last, of the few columns that are left.
    candidates = [j for j in (sample[0] == sample[-1]).nonzero()[0].tolist() if sample[0, j]]
    candidates = [j for j in candidates if not np.count_nonzero(sample[:, j] != sample[0, j])]
    rows = slice(None) if kept is None else kept
    return sample, [j for j in candidates if (_dense(X[:, j : j + 1])[rows] == sample[0, j]).all()]


@functools.lru_cache(maxsize=1)  # for a loop of small fits
def sample_positions(count: int) -> Indices:
    """Evenly spaced positions among so many rows, from the first to the last."""
    size = min(count, SAMPLE_ROWS)
    positions = np.arange(size) * (count - 1) // max(size - 1, 1)
    positions.flags.writeable = False
    return positions


def store(
    X: Any, kept: Indices | None, weights: Array, others: list[Array], centring: Centring, threads: int
) -> tuple[Matrix, Array]:
    """The matrix of the rows `kept` and the `others`, and the weighted sum and sum of squares of each predictor."""
    if is_sparse(X):
        return _store_sparse(X if kept is None else X[kept], weights, others, centring)
    n, p, added = len(weights), centring.p, centring.added
    if isinstance(X, np.memmap) and _is_ready(X, kept) and X.filename is not None and X.size > SMALL_FILE:
        blocks = empty_blocks(n, len(others))
        moments = _pack(X, kept, weights, centring, blocks, None, dict(enumerate(others)), threads)
        return InPlace(blocks, X, centring.shifts[added:], added), moments
    blocks = empty_blocks(n, p + len(others))
    extras = dict(enumerate(others, start=p))
    if added:
        extras[0] = repeated(1.0, n)
    if isinstance(X, Vectors):
        moments = _pack_vectors(X, kept, weights, centring, blocks, extras, threads)
    else:
        moments = _pack(X, kept, weights, centring, blocks, added, extras, threads)
    return Matrix(blocks, n, p), moments


def recoded(matrix: Matrix, replaced: Indices, combinations: Array) -> Matrix:
    """The matrix whose column replaced[k] is matrix @ combinations[k]. A dense one shares its memory."""
    if not isinstance(matrix, Sparse):
        return Recoded(matrix, replaced, combinations)
    from scipy import sparse

    others, values, indices, starts = matrix.parts
    X = sparse.csr_array((values, indices, starts), (matrix.n, matrix.p))
    new_columns = sparse.eye_array(matrix.p, format="lil")
    new_columns[replaced] = combinations
    return _compiled_sparse(X @ new_columns.T.tocsr(), others)


def _is_ready(X: Any, kept: Indices | None) -> bool:
    """Whether compiled code can read the rows as they lie."""
    return bool(X.dtype == np.float64 and X.flags.aligned and kept is None)


def _pack(
    X: Any,
    kept: Indices | None,
    weights: Array,
    centring: Centring,
    blocks: Array,
    first_column: int | None,
    extras: dict[int, Array],
    threads: int,
) -> Array:
    """Fill the blocks with the shifted X, unless `first_column` is None, and with the `extras` by their columns.

    The result is the moments of the predictors.
    """
    added, ready = centring.added, _is_ready(X, kept)
    moments = np.zeros((centring.p, 2))
    if added:
        moments[0] = column_sum(weights)
    entries = CHUNK_ENTRIES if ready else CAST_ENTRIES
    step = ROWS_PER_BLOCK * (1 + entries // (ROWS_PER_BLOCK * centring.p))
    for start in range(0, len(weights), step):
        rows = slice(start, start + step)
        source = X[rows] if ready else np.require(X[rows if kept is None else kept[rows]], np.float64, ["ALIGNED"])
        parts = {column: values[rows] for column, values in extras.items()}
        out = blocks[start // ROWS_PER_BLOCK :]
        moments[added:] += pack(source, centring.shifts[added:], weights[rows], out, first_column, parts, threads)
    return moments


def _pack_vectors(
    X: Vectors,
    kept: Indices | None,
    weights: Array,
    centring: Centring,
    blocks: Array,
    extras: dict[int, Array],
    threads: int,
) -> Array:
    """As `_pack`, a column at a time."""
    moments = np.full((centring.p, 2), column_sum(weights))
    for j, column in enumerate(X.columns, start=centring.added):
        source = np.require(column if kept is None else column[kept], np.float64, ["ALIGNED"])[:, None]
        moments[j] = pack(source, centring.shifts[j : j + 1], weights, blocks, j, extras, threads)
        extras = {}
    return moments


def _store_sparse(X: Any, weights: Array, others: list[Array], centring: Centring) -> tuple[Matrix, Array]:
    from scipy import sparse

    ones = sparse.csr_array(np.ones((len(weights), 1)))
    X = sparse.hstack([ones, X] if centring.added else [X], format="csr", dtype=np.float64)
    if centring.shifts.any():  # a column that is shifted is far from zero, and so was all but full already
        X = X - ones @ sparse.csr_array(centring.shifts[None])
    matrix = _compiled_sparse(X, fill(empty_blocks(len(weights), len(others)), 0, others))
    squares = sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape)
    return matrix, np.column_stack([X.T @ weights, squares.T @ weights])


def _compiled_sparse(X: Any, other_blocks: Array) -> Sparse:
    X.sum_duplicates()
    return Sparse(other_blocks, X.data, X.indices.astype(np.intc, copy=False), X.indptr.astype(np.intp), X.shape[1])


def _dense(X: Any) -> Array:
    return X.toarray() if is_sparse(X) else np.asarray(X)
