"""The value of a part of a term, with the rows where it is missing.

NumPy says that NaN > 0 is False, which would recode a missing value in silence. Here, as in R, whatever is computed
from a missing value is missing, until a function that is meant for that replaces it.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlap.regression.formula.dtypes import plain


class LevelOptions(NamedTuple):
    """How C() or hashed() asks for values to be coded as levels."""

    contrasts: Any = None
    levels: list[Any] | None = None
    spans_intercept: bool = True
    reference: str | None = None  # the text of a level that is moved to the front

    def around(self, inner: "LevelOptions") -> "LevelOptions":
        """These options for values that have some already, as in C(factor(g, levels), Sum)."""
        contrasts = inner.contrasts if self.contrasts is None else self.contrasts
        if self.levels is not None:
            return self._replace(contrasts=contrasts)
        return self._replace(contrasts=contrasts, levels=inner.levels, reference=self.reference or inner.reference)


class Value(NamedTuple):
    """What a part of a term computes.

    Attributes
    ----------
    data
        A series, an array, a scalar or whatever else Python gives.
    missing
        A boolean for each row, or one for all the rows.
    entries
        The values in `data`, if it was written as a list.
    labels
        The label of each column, if `data` is a basis of splines or polynomials.
    level_options
        Given if `data` is to be coded as levels, whatever it holds.
    """

    data: Any
    missing: Any = np.False_
    entries: Sequence["Value"] = ()
    labels: Sequence[int] | None = None
    level_options: LevelOptions | None = None


class MissingRows(Exception):
    """Some rows are missing where none may be. The factor that catches this words the message."""

    def __init__(self, missing: Any) -> None:
        self.missing = missing


def require_complete(value: Value) -> None:
    if value.missing is not np.False_ and np.count_nonzero(value.missing):
        raise MissingRows(value.missing)


def any_missing(values: Iterable[Value]) -> Any:
    """The rows where any of these values is missing."""
    return functools.reduce(operator.or_, (value.missing for value in values), np.False_)


def nan_rows(data: Any, rows: int) -> Any:
    """The rows that hold a NaN or another null. There are none unless `data` has one entry for each of the `rows`."""
    if not isinstance(data, pd.Series | pd.DataFrame | np.ndarray) or data.shape[:1] != (rows,):
        return np.False_
    if isinstance(data, pd.Series):
        data = data.values  # a NumPy array if it holds one, and otherwise as its own
    if isinstance(data, np.ndarray) and data.dtype.kind in "biu":
        return np.False_
    nan = np.isnan(data) if isinstance(data, np.ndarray) and data.dtype.kind == "f" else np.asarray(pd.isna(data))
    return nan if nan.ndim == 1 else nan.any(axis=tuple(range(1, nan.ndim)))


def computed(data: Any, missing: Any, rows: int) -> Value:
    """The result of a step whose operands were `missing` in some rows. It is also missing where it is NaN.

    A summary such as x.mean() has no rows, so pandas may skip the missing ones.
    """
    data = plain(data)
    if pd.api.types.is_scalar(data):
        return Value(data, np.bool_(pd.isna(data)))
    return Value(data, missing | nan_rows(data, rows))
