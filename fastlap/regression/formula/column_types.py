"""Brings the columns of new rows to the types that they had at the fit, so that a term computes the same from them."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastlap._util.types import Indices
from fastlap.regression.formula.dtypes import EXACT_INTEGERS, kind_of, plain
from fastlap.regression.formula.errors import FormulaError, unseen_level


class ColumnType(NamedTuple):
    """A column's plain dtype, with its `kind` from `kind_of`, since the object dtype does not tell that."""

    kind: str
    dtype: Any

    @classmethod
    def of(cls, series: pd.Series) -> Self:
        return cls(kind_of(series), series.dtype)

    def convert(self, name: str, series: pd.Series) -> pd.Series:
        """A plain series of new values in this type. Missing values are left for the term to deal with or refuse."""
        if self.kind == "categories":
            return self._as_categories(name, series)
        if kind_of(series) == "categories":
            series = plain(series.astype(object))
        kind = kind_of(series)
        if self.kind == "objects" or (kind == self.kind and series.dtype == self.dtype):
            return series
        if self.kind == "text" and (kind == "text" or series.isna().all()):
            return series.astype(object)
        if series.isna().all():
            return series
        if self.kind == "booleans" and kind in ("numbers", "booleans") and series.dropna().isin([0, 1]).all():
            return plain(series.map({0: False, 1: True})) if kind == "numbers" else series
        if self.kind == "numbers" and kind in ("numbers", "booleans"):
            return self._as_numbers(series)
        if kind != self.kind:
            raise FormulaError(
                f"The column `{name}` held {self.kind} at the fit, but holds {kind} in the new rows, "
                f"such as {series.dropna().tolist()[0]!r}. Convert it."
            )
        if kind == "dates" and _has_time_zone(series.dtype) != _has_time_zone(self.dtype):
            raise FormulaError(f"The column `{name}` has a time zone at the fit or in the new rows, but not in both.")
        return series.astype(self.dtype)

    def _as_numbers(self, series: pd.Series) -> pd.Series:
        """Doubles if the fit had those, and otherwise integers if the new values are whole."""
        if series.dtype.kind == "O" and kind_of(series) == "numbers":  # integers that a double would round
            return series
        if self.dtype.kind == "f":
            return series.astype(np.float64)
        if series.dtype.kind == "i":
            return series
        numbers = series.astype(np.float64)
        are_whole = np.all((numbers % 1 == 0) & (numbers.abs() <= EXACT_INTEGERS))
        return numbers.astype(np.int64) if are_whole else numbers

    def _as_categories(self, name: str, series: pd.Series) -> pd.Series:
        """Unordered categories may gain new ones, since a term such as I(g == 'a') can take them."""
        categories = self.dtype.categories.tolist()
        codes, new = level_codes(series, categories)
        if new and self.dtype.ordered:
            raise unseen_level(name, new[0], categories)
        if new:
            categories += new
            codes, _ = level_codes(series, categories)
        return pd.Series(pd.Categorical.from_codes(codes, categories, self.dtype.ordered), series.index)


def _has_time_zone(dtype: Any) -> bool:
    return isinstance(dtype, pd.DatetimeTZDtype)


def level_codes(values: Any, levels: list[Any]) -> tuple[Indices, list[Any]]:
    """The position of each value among the levels, or else -1; and the distinct values that are not among them."""
    codes, distinct = pd.factorize(values)
    distinct = distinct.tolist()
    # A dict compares a large integer with a float exactly, where an index of pandas would round the integer.
    positions = {level: position for position, level in enumerate(levels)}
    new = [value for value in distinct if value not in positions]
    # A missing value has the code -1, and so picks the -1 that ends this table.
    table = np.array([*(positions.get(value, -1) for value in distinct), -1])
    return table[codes], new
