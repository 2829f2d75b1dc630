"""Turns the X that users hold into a matrix, at the fit and again for new rows."""

import collections
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastlap._util import checks
from fastlap._util.columns import column, column_labels, require_length
from fastlap._util.labels import NotStorable, label_to_record, labels_from_record
from fastlap._util.lock import exclusive
from fastlap._util.record import Fields, Record
from fastlap._util.repeats import repeated
from fastlap._util.sources import is_dask
from fastlap._util.types import Array
from fastlap.regression.vectors import pandas_numbers, side_by_side

OR_DROP = " Or pass missing='drop', which leaves out the rows that have a missing value."


@dataclass
class NamedMatrix:
    """An X whose columns have names for their coefficients, but are still found by position in new rows."""

    matrix: Any
    names: list[str]


class Predictors:
    """The columns of an array, by position, or of a pandas, polars or pyarrow frame, by label.

    `labels` is None if the fit had no frame. `names` are those of the columns' coefficients. `terms` has the
    positions of the columns that each term of a formula gave at the fit.
    """

    is_formula = False

    def __init__(self, labels: list[Any] | None, names: list[str]) -> None:
        self._labels = labels
        self.names = names
        self.terms: dict[str, list[int]] = {}

    @classmethod
    def of(cls, X: Any, without: Collection[str]) -> Self:
        """The predictors of a fit to X. `without` names the columns that have another use, such as the offset."""
        present = column_labels(X)
        if present is None:
            return cls(None, [])
        labels = [label for label in present if label not in without]
        if twice := [label for label, times in collections.Counter(labels).items() if times > 1]:
            raise ValueError(f"X has more than one column called {twice[0]!r}. Rename or drop one.")
        return cls(labels, [str(label) for label in labels])

    def learn(self, X: Any) -> Any:
        """The matrix of the fit, whose columns get names if they have none. For a Dask X it has no rows."""
        matrix = np.empty((0, len(self.names) or math.prod(X.shape[1:]))) if is_dask(X) else self.read(X)
        self.names = self.names or [f"x[{j}]" for j in range(matrix.shape[1])]
        return matrix

    def matrix(self, X: Any) -> Any:
        """The same columns for new rows, checked and in float64."""
        return self._checked(self.unchecked(X))

    def unchecked(self, X: Any) -> Any:
        """The same as they lie, perhaps as `Vectors`, and with no look at their values."""
        matrix = self.read(X)
        if matrix.shape[1] != len(self.names):
            raise ValueError(
                f"X has shape {np.shape(X)}, but the model was fitted to {len(self.names)} columns: {self.names}. "
                "Pass a row for each case."
            )
        return matrix

    def offset(self, X: Any) -> Array | None:
        """What a formula's offset() terms add to the linear predictor of new rows, or None if there are none."""
        return None

    def _checked(self, matrix: Any) -> Any:
        refuse_non_finite(matrix, self.names)
        matrix = matrix.astype(np.float64) if is_sparse(matrix) else checks.for_kernels(matrix)
        checks.refuse_huge("X", np.asarray(matrix.data) if is_sparse(matrix) else matrix)
        return matrix

    def read(self, X: Any) -> Any:
        """X as a dense or sparse matrix or as `Vectors`, in its own dtype if it has one. Its values are not checked."""
        if is_sparse(X):
            return _compressed_rows(X)
        present = column_labels(X)
        if present is None or self._labels is None:
            return _from_array(X)
        if missing := sorted(set(self._labels).difference(present), key=self._labels.index):
            raise ValueError(f"X lacks the columns {missing}, which the model was fitted to. Add them.")
        return _from_frame(X, self._labels)

    def to_record(self) -> Fields:
        try:
            labels = None if self._labels is None else [label_to_record(label) for label in self._labels]
        except NotStorable as error:
            raise ValueError(
                f"The label of a column of X cannot be saved: {error}. Fit X.rename(columns=str) instead."
            ) from None
        return {"kind": "columns", "names": self.names, "labels": labels}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        names = record.texts("names", most=checks.MAX_DIM)
        labels = labels_from_record(record, "labels", checks.MAX_DIM) if "labels" in record else None
        record.require(labels is None or len(labels) == len(names), "labels", "must be as many as the names")
        return cls(labels, names)


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's sparse matrices, which is told without the cost of importing scipy.sparse."""
    return hasattr(type(X), "tocsr")


def _compressed_rows(X: Any) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array(X if X.ndim == 2 else X.reshape(-1, 1))
    checks.numbers_in("X", matrix.data)
    return matrix


def _from_array(X: Any) -> NDArray[Any]:
    """A vector is one column. A memmap stays one, so that it can be read where it lies."""
    numbers = checks.numbers_in("X", X)
    matrix = X if isinstance(X, np.memmap) else numbers
    if matrix.ndim not in (1, 2):
        raise ValueError(f"X must have a row for each case and a column for each predictor, not shape {matrix.shape}.")
    return matrix if matrix.ndim == 2 else matrix[:, None]


@exclusive()
def _from_frame(X: Any, labels: list[Any]) -> Any:
    numbers = pandas_numbers(X, labels)
    columns = [numbers[label] if label in numbers else _frame_column(label, X[label]) for label in labels]
    return side_by_side(columns, len(X))


def _frame_column(label: Any, values: Any) -> NDArray[Any]:
    dtype = str(values.dtype if hasattr(values, "dtype") else values.type)  # pyarrow has the latter
    if dtype.lower().startswith(("categor", "enum", "dictionary", "str", "large_str")):
        raise TypeError(
            f"Column {label!r} of X holds text or categories (dtype {dtype}). Use a formula, which codes levels, "
            "or convert it to numbers."
        )
    return column(f"Column {label!r} of X", values)


def per_row(name: str, value: Any, n: int, default: float) -> Array:
    """A float64 vector with an entry for each row of X, from None or a number too. It may be a read-only view."""
    if value is None or np.ndim(value) == 0:
        return repeated(float(default if value is None else checks.floats(name, value)), n)
    vector = checks.for_kernels(column(name, value))
    require_length(name, vector, "X", n)
    return vector


def refuse_non_finite(matrix: Any, names: list[str], kept: Any = True, if_missing: str = "") -> None:
    """Name the first column that has a NaN or an infinity, among the rows that the mask `kept` selects.

    `if_missing` is added to the message if there is a NaN.
    """
    if is_sparse(matrix):
        for j in np.unique(matrix.indices[~np.isfinite(matrix.data)]).tolist():
            refuse_non_finite(matrix[:, j : j + 1].toarray(), names[j : j + 1], kept, if_missing)
        return
    matrix = np.asarray(matrix)
    bad = ~np.isfinite(matrix) & np.reshape(kept, (-1, 1))
    if bad.any():
        j = int(bad.any(axis=0).argmax())
        fault, remedy = "NaN, missing or infinite", "Remove those rows or fill them in."
        if np.isnan(matrix[bad[:, j], j]).any():
            remedy += if_missing
        checks.refuse_entries(f"Column {names[j]!r} of X", matrix[:, j], bad[:, j], fault, remedy)
