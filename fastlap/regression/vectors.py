"""The columns of a frame as vectors, which are read with little overhead and are not copied until they are stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlap._util.repeats import repeated

# From this many rows on, to copy a column takes longer than Python's work to handle it apart from the others.
LONG = 8192
# To take columns from pandas at once costs as much as to take this many singly.
MANY = 20
PLAIN = np.dtype(np.float64), np.dtype(np.int64)


class Vectors:
    """A matrix as its separate columns. Indexing it by rows, or by rows and columns, gives an array."""

    def __init__(self, columns: list[NDArray[Any]], rows: int) -> None:
        self.columns = columns
        self.shape = rows, len(columns)

    def __getitem__(self, key: Any) -> Any:
        rows, chosen = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(chosen, slice):
            return np.array([column[rows] for column in self.columns[chosen]], np.float64).T
        return self.columns[chosen][rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self[:]


def side_by_side(columns: list[Any], rows: int) -> Any:
    """The matrix of these vectors, any of which may be one number. It is `Vectors` if they are long."""
    if rows >= LONG and columns:
        return Vectors([column if np.ndim(column) else repeated(column, rows) for column in columns], rows)
    matrix = np.empty((rows, len(columns)), order="F")
    for unfilled, column in zip(matrix.T, columns, strict=True):
        unfilled[:] = column
    return matrix


def pandas_numbers(frame: Any, labels: list[Any]) -> dict[Any, NDArray[Any]]:
    """Those of these columns that hold float64 or int64, in a pandas frame. Many short ones are taken at once."""
    if not type(frame).__module__.startswith("pandas") or not frame.columns.is_unique:
        return {}
    numbers: dict[Any, NDArray[Any]] = {}
    if len(labels) < MANY or len(frame) >= LONG:
        for label in labels:
            if type(values := frame[label].values) is np.ndarray and values.dtype in PLAIN:
                numbers[label] = values
        return numbers
    positions = frame.columns.get_indexer(labels)
    dtypes = frame.dtypes.to_numpy()[positions]
    for dtype in PLAIN:
        chosen = [j for j, other in enumerate(dtypes) if isinstance(other, np.dtype) and other == dtype]
        numbers |= zip([labels[j] for j in chosen], frame.take(positions[chosen], axis=1).to_numpy().T, strict=True)
    return numbers
