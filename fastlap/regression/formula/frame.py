"""Reads the columns that a formula uses, from a frame of any library, as pandas series."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastlap._util.columns import column_labels, shared_index
from fastlap._util.sources import is_dask
from fastlap._util.types import Indices, Mask
from fastlap.regression.formula.column_types import ColumnType
from fastlap.regression.formula.dtypes import plain
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.values import nan_rows
from fastlap.regression.vectors import MANY, PLAIN, pandas_numbers


class Frame:
    """The columns of a frame or a dict, each converted to a plain dtype when it is first used.

    Attributes
    ----------
    labels
        Each column's label in the data, by the text that a formula calls it.
    given_rows
        The number of rows in the data.
    is_new
        Whether these are rows to predict, and not those of a fit.
    index
        Their pandas index, or None.
    kept
        The positions of the rows to read, or None for all.
    used
        The columns that have been read so far.
    """

    def __init__(self, data: Any, types: dict[str, ColumnType] | None = None) -> None:
        """New rows are converted to the `types` that the columns had at the fit."""
        self._data = data
        self._types = types or {}
        self.is_new = types is not None
        self.labels = _labels_by_name(data)
        if isinstance(data, Mapping):
            self.index = shared_index(**{name: data[label] for name, label in self.labels.items()})
            lengths = [len(values) for values in data.values() if not pd.api.types.is_scalar(values)]
            self.given_rows = max(lengths, default=1)
        else:
            self.index = data.index if isinstance(data, pd.DataFrame) else None
            self.given_rows = len(data)
        self.kept: Indices | None = None
        self.used: dict[str, pd.Series] = {}
        self._given: dict[str, pd.Series] = {}
        self._kept_index: pd.Index | None = None

    def __len__(self) -> int:
        return self.given_rows if self.kept is None else len(self.kept)

    def keep(self, rows: Mask) -> None:
        """From now on, read only these of the rows that are kept so far."""
        if np.count_nonzero(rows) < len(rows):
            self.kept = np.flatnonzero(rows) if self.kept is None else self.kept[rows]
            self.used, self._kept_index = {}, None

    def spread(self, values: Any) -> Any:
        """A vector for the kept rows as one for all the given rows, with zeros in the others."""
        if self.kept is None:
            return values
        spread = np.zeros(self.given_rows, values.dtype)
        spread[self.kept] = values
        return spread

    def position(self, row: int) -> int:
        """Where one of the kept rows stands in the data as they were given."""
        return int(row if self.kept is None else self.kept[row])

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.used:
            self.used[name] = self._read(name)
        return self.used[name]

    def _read(self, name: str) -> pd.Series:
        if name not in self.labels:
            raise FormulaError(f"The new rows lack the column `{name}`, which the formula uses. Add it.")
        series = plain(self._kept_rows_of(name))
        return self._types[name].convert(name, series) if name in self._types else series

    def complete_numbers(self, names: list[str]) -> dict[str, Any]:
        """Those of these columns that are plain numbers with none missing, as arrays. It spares making series."""
        if len(names) >= MANY and isinstance(self._data, pd.DataFrame):
            by_label = pandas_numbers(self._data, [self.labels[name] for name in names])
            arrays = {str(label): array for label, array in by_label.items()}
        else:
            arrays = {name: array for name in names if (array := self._plain_numbers(name)) is not None}
        kept = {name: array if self.kept is None else array[self.kept] for name, array in arrays.items()}
        return {name: array for name, array in kept.items() if not math.isnan(np.add.reduce(array))}

    def _plain_numbers(self, name: str) -> Any:
        """The column as an array, if it holds float64 or int64 for every row, and otherwise None."""
        values = self._data[self.labels[name]]
        if isinstance(values, pd.Series):
            self._given[name], values = values, values.values
        elif type(values).__module__.startswith("polars") and not values.null_count():
            values = values.to_numpy() if str(values.dtype) in ("Float64", "Int64") else None
        is_plain = type(values) is np.ndarray and values.dtype in PLAIN and values.shape == (self.given_rows,)
        return values if is_plain else None

    def nulls(self, name: str) -> Mask:
        """The kept rows in which this column has a missing value."""
        nulls = np.broadcast_to(nan_rows(self._all_rows_of(name), self.given_rows), self.given_rows)
        return nulls if self.kept is None else nulls[self.kept]

    def _kept_rows_of(self, name: str) -> pd.Series:
        series = self._all_rows_of(name)
        if self.kept is None:
            return series
        if self._kept_index is None:
            self._kept_index = series.index[self.kept]
        return pd.Series(series.array.take(self.kept), self._kept_index, series.dtype, copy=False)

    def _all_rows_of(self, name: str) -> pd.Series:
        if name not in self._given:
            self._given[name] = self._as_series(name, self._data[self.labels[name]])
        return self._given[name]

    def _as_series(self, name: str, values: Any) -> pd.Series:
        if isinstance(values, pd.Series):
            return values
        library = type(values).__module__.partition(".")[0]
        if library == "polars":
            values = _from_polars(values)
        elif library == "pyarrow":
            values = values.to_pandas(integer_object_nulls=True).array
        elif pd.api.types.is_scalar(values):
            values = [values] * self.given_rows
        if getattr(values, "ndim", 1) != 1 or len(values) != self.given_rows:
            raise FormulaError(
                f"The column `{name}` has shape {np.shape(values)}, but the data have {self.given_rows} rows. "
                "Give one value for each row."
            )
        if isinstance(values, np.ndarray) and not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        return pd.Series(values, self.index)


def _labels_by_name(data: Any) -> dict[str, Any]:
    """The labels of the columns, by their text. Refuses data that are no frame in memory."""
    labels = list(data) if isinstance(data, Mapping) else column_labels(data)
    if is_dask(data):
        raise TypeError("A formula needs its rows in memory, not on Dask's workers. Pass frame.compute().")
    if labels is None:
        raise TypeError(f"A formula needs a data frame or a dict of columns, not a {type(data).__name__}.")
    by_name = {str(label): label for label in labels}
    if len(by_name) < len(labels):
        names = pd.Index(map(str, labels))
        raise FormulaError(f"The frame has more than one column called {names[names.duplicated()][0]!r}. Rename one.")
    return by_name


def _from_polars(series: Any) -> Any:
    """The values of a polars series, in a form that pandas takes without pyarrow."""
    dtype = str(series.dtype)
    if dtype.startswith("Enum"):
        return pd.Categorical(series.to_list(), series.dtype.categories.to_list(), ordered=True)
    if dtype.startswith("Categorical"):
        return pd.Categorical(series.to_list())
    # NumPy would lose a time zone, and the low digits of integers that have 128 bits or nulls among them.
    has_nulls = series.null_count() and not dtype.startswith("Float")
    if getattr(series.dtype, "time_zone", None) or has_nulls or dtype.endswith("128"):
        return np.fromiter(series.to_list(), object, len(series))
    return series.to_numpy()
