"""The rows at which a fit is asked something: new ones, or its own. Both are read where they lie, a chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.regression.prediction import Columns, linear_moments
from fastlap._core.rows.matrix import ROWS_PER_BLOCK, InPlace, Matrix, Sparse, empty_blocks
from fastlap._util import checks
from fastlap._util.repeats import is_repeat
from fastlap._util.threads import in_parallel, thread_count
from fastlap._util.types import Array, Indices
from fastlap.engine.model.coordinates import Shear
from fastlap.regression.data.cuts import with_cut_column
from fastlap.regression.data.rows import Rows
from fastlap.regression.model.glm import GLM
from fastlap.regression.predictors import is_sparse
from fastlap.regression.vectors import Vectors

# A chunk has enough rows to hide Python's overhead, and few enough that a vector over them stays in the cache.
MOST_CHUNK_ROWS = 2**15
CHUNK_ENTRIES = 2**21  # or 16 MB, if a chunk is made dense
# Starting threads takes about as long as reading so many entries does.
ENTRIES_WORTH_THREADS = 2**20


class Cases(NamedTuple):
    """Rows with all the model's columns, the intercept's too.

    Attributes
    ----------
    matrix
        None if there are no rows.
    shear
        From the coefficients of the matrix's columns, which may be centred, to the user's.
    index
        Their pandas index, or None.
    check
        It raises the error for a value in the matrix that is missing or huge. To look first would double the time of a
        prediction, so it is called only if a result shows the need.
    ones_are_cut
        Whether the matrix starts with ones in place of the last column of a model with cuts, which is minus ones.
    array
        The matrix without any ones that it adds, if that is a user's contiguous array of doubles.
    """

    matrix: Matrix | None
    shear: Shear
    offsets: Array
    trials: Array
    index: Any
    check: Callable[[], object] = object
    ones_are_cut: bool = False
    array: Array | None = None

    @classmethod
    def of_model(cls, model: GLM, purpose: str) -> "Cases":
        """The rows that a model was fitted to, as it stores them. An error says that this `purpose` needs them."""
        data = model.parts.data
        if not isinstance(data.rows, Rows):
            raise ValueError(f"{purpose} needs every row, and X is on Dask's workers. Fit X.compute() instead.")
        model.require_unchanged()
        index = data.index if data.index is None or data.rows.kept is None else data.index[data.rows.kept]
        return cls(data.rows.matrix, data.layout.shear, model.response.offset, model.response.trials, index)

    @property
    def n(self) -> int:
        return len(self.offsets)

    def times_trials(self, means: Array) -> Array:
        """E[y] for one trial, with the rows along its last axis, as that for each row's trials. It works in place."""
        if self.n and not is_repeat(self.trials, 1):
            means *= self.trials
        return means

    def chunks(self) -> list[slice]:
        """Runs of whole blocks, which cover the rows."""
        if self.matrix is None:
            return []
        size = ROWS_PER_BLOCK * max(1, min(MOST_CHUNK_ROWS, CHUNK_ENTRIES // self.matrix.p) // ROWS_PER_BLOCK)
        return [slice(start, min(start + size, self.n)) for start in range(0, self.n, size)]

    def for_each_chunk(self, task: Callable[[slice], None]) -> None:
        """On threads, if there is enough work."""
        many = self.matrix is not None and self.n * self.matrix.p > ENTRIES_WORTH_THREADS
        in_parallel(task, self.chunks(), thread_count(None) if many else 1)

    def products(self, chunk: slice, coefficients: Array, kept: int) -> Array:
        """The chunk times each of the first `kept` rows of coefficients, and then the sum of squares for the rest."""
        assert self.matrix is not None
        return linear_moments(self.matrix, self._for_matrix(coefficients), kept, *_blocks_of(chunk))

    def fill_product(self, chunk: slice, coefficients: Array, out: Array) -> None:
        """The chunk times one vector of coefficients. BLAS reads an array in half the time that a transpose takes."""
        if self.array is None:
            out[:] = self.products(chunk, coefficients[None], 1)[0]
            return
        own = self._for_matrix(coefficients[None])[0]
        added = len(own) - self.array.shape[1]
        np.matmul(self.array[chunk], own[added:], out=out)
        if added:
            out += own[0]

    def _for_matrix(self, coefficients: Array) -> Array:
        if self.ones_are_cut:
            coefficients = np.hstack([-coefficients[:, -1:], coefficients[:, :-1]])
        return self.shear.undo(coefficients) if self.shear.moves else checks.for_kernels(coefficients)

    def linear_predictors(self, coefficients: Array) -> Array:
        """Those of all the rows, with their offsets, at one vector of coefficients."""
        return (
            np.concatenate([self.products(chunk, coefficients[None], 1)[0] for chunk in self.chunks()]) + self.offsets
        )

    def design(self, chunk: slice) -> Any:
        """The chunk's rows of the user's columns. They are sparse if the matrix is, and none is centred."""
        assert self.matrix is not None
        if isinstance(self.matrix, Sparse) and not self.shear.moves:
            from scipy.sparse import csr_array

            _, values, indices, starts = self.matrix.parts
            starts = starts[chunk.start : chunk.stop + 1]
            entries = slice(starts[0], starts[-1])
            rows = csr_array((values[entries], indices[entries], starts - starts[0]), (len(starts) - 1, self.matrix.p))
        else:
            rows = self.matrix.read(*_blocks_of(chunk)).T
        if self.ones_are_cut:
            return with_cut_column(rows[:, 1:])
        return self.shear.of_rows(rows) if self.shear.moves else rows

    def dense_design(self, chunk: slice) -> Array:
        return _dense(self.design(chunk))

    def design_at(self, rows: Indices) -> Any:
        """`design` for the rows at these positions, in any order. There must be at least one."""
        distinct, places = np.unique(rows, return_inverse=True)
        parts = []
        for chunk in self.chunks():
            if len(inside := distinct[slice(*np.searchsorted(distinct, [chunk.start, chunk.stop]))]):
                start = int(inside[0]) // ROWS_PER_BLOCK * ROWS_PER_BLOCK
                parts.append(self.design(slice(start, int(inside[-1]) + 1))[inside - start])
        if is_sparse(parts[0]):
            from scipy import sparse

            return sparse.vstack(parts, format="csr")[places]
        return np.concatenate(parts)[places]

    def dense_design_at(self, rows: Indices) -> Array:
        return _dense(self.design_at(rows))

    def at(self, rows: Indices, design: Any = None) -> "Cases":
        """The cases at these positions. Their `design` is read, unless it is given."""
        matrix = matrix_of(_dense(self.design_at(rows) if design is None else design), add_ones=False)
        return Cases(matrix, Shear(), self.offsets[rows], self.trials[rows], None)


def matrix_of(X: Any, add_ones: bool) -> Matrix | None:
    """An array, a sparse matrix or `Vectors`, as a compiled matrix. Dense doubles are not copied."""
    n, p = X.shape
    if not n:
        return None
    if is_sparse(X):
        return _sparse_matrix(X, add_ones)
    if isinstance(X, np.ndarray) and X.strides[0] != X.itemsize:
        return InPlace(empty_blocks(n, 1), np.require(X, np.float64, "A"), np.zeros(p), int(add_ones))
    vectors = X.columns if isinstance(X, Vectors) else list(X.T)
    if vectors and not add_ones and is_repeat(vectors[0], 1):  # a formula's own intercept
        vectors, add_ones = vectors[1:], True
    return Columns([checks.for_kernels(vector) for vector in vectors], n, int(add_ones))


def array_for_blas(X: Any) -> Array | None:
    return X if isinstance(X, np.ndarray) and X.dtype == np.float64 and X.flags.forc and X.flags.aligned else None


def _sparse_matrix(X: Any, add_ones: bool) -> Sparse:
    from scipy import sparse

    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    X = sparse.hstack([ones, X], format="csr", dtype=np.float64) if add_ones else X.astype(np.float64)
    X.sum_duplicates()
    return Sparse(empty_blocks(X.shape[0], 1), X.data, X.indices.astype(np.intc), X.indptr.astype(np.intp), X.shape[1])


def _blocks_of(chunk: slice) -> tuple[int, int]:
    return chunk.start // ROWS_PER_BLOCK, -(-chunk.stop // ROWS_PER_BLOCK)


def _dense(rows: Any) -> Array:
    return rows.toarray() if is_sparse(rows) else rows
