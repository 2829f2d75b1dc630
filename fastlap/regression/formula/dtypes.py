"""Reduces the many dtypes of NumPy, pandas and Arrow to a few plain ones, so that a term means the same in all."""

from typing import Any

import numpy as np
import pandas as pd

from fastlap._util.columns import from_dictionary, is_ordered_dictionary

EXACT_INTEGERS = 2**53  # a double holds every integer up to this size
INT64_LIMIT = 2**63  # an int64 holds every integer below this size

KINDS_BY_DTYPE_CODE = {
    "b": "booleans",
    "i": "numbers",
    "u": "numbers",
    "f": "numbers",
    "M": "dates",
    "m": "durations",
    "U": "text",
}
KINDS_BY_INFERRED_TYPE = {"boolean": "booleans", "integer": "numbers", "string": "text"}


def kind_of(values: Any) -> str:
    """What a plain series, an array or a scalar holds, in a word that a message can use.

    It is "numbers", "booleans", "text", "categories", "dates" or "durations", and otherwise "objects".
    """
    dtype = values.dtype if hasattr(values, "dtype") else np.asarray(values).dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categories"
    if isinstance(dtype, pd.StringDtype):
        return "text"
    if dtype.kind == "O":
        return KINDS_BY_INFERRED_TYPE.get(pd.api.types.infer_dtype(np.ravel(values)), "objects")
    return KINDS_BY_DTYPE_CODE.get(dtype.kind, "objects")


def as_array(values: Any) -> Any:
    """As np.asarray, which takes ten times as long over a series because it asks for attributes that it lacks."""
    return np.asarray(values.values if isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype) else values)


def is_numeric(value: Any) -> bool:
    """Whether this is a number or a boolean, or a series or an array of those."""
    has_numeric_type = isinstance(value, pd.Series | np.ndarray | np.generic | int | float)
    return has_numeric_type and kind_of(value) in ("numbers", "booleans")


def plain(values: Any) -> Any:
    """A series or an array with numbers as int64 or float64, dates as datetime64, and no nullable dtype.

    Booleans with missing values among them stay objects, as do integers that neither dtype would hold exactly.
    Anything but a series or an array is returned as it is.
    """
    if not isinstance(values, pd.Series | np.ndarray) or isinstance(dtype := values.dtype, pd.CategoricalDtype):
        return values
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _at_full_width(values, dtype)
    if isinstance(values, np.ndarray):
        return plain(pd.Series(values.ravel(), dtype=object)).to_numpy().reshape(values.shape)
    is_default_text = dtype == "str" and dtype.kind == "O"  # pandas 3's, which has NaN for a missing value
    if is_default_text or isinstance(dtype, pd.DatetimeTZDtype):
        return values
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype") and not values.hasnans:
        return plain(values.astype(dtype.numpy_dtype))
    if isinstance(dtype, pd.StringDtype) or (isinstance(dtype, pd.ArrowDtype) and dtype.kind == "U"):
        return pd.Series(values.to_numpy(object, na_value=np.nan), values.index, object)
    if is_ordered_dictionary(dtype):
        return from_dictionary(values)
    if str(dtype).startswith("dictionary"):
        return values.astype(object).astype("category")
    return _from_objects(values.astype(object))


def _at_full_width(values: Any, dtype: np.dtype[Any]) -> Any:
    """Values of this NumPy dtype, with any numbers in 64 bits."""
    if dtype.kind == "u" and values.size and int(values.max()) >= INT64_LIMIT:
        return values.astype(object)
    wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(dtype.kind, dtype)
    return values if dtype == wide else values.astype(wide)


def _from_objects(series: pd.Series) -> pd.Series:
    """A series of Python objects, in the plain dtype that holds them if there is one."""
    if pd.api.types.infer_dtype(series, skipna=False) == "string":
        return series
    missing = series.isna().to_numpy()
    present = series
    if missing.any():
        present = series[~missing]
        series = series.mask(missing, np.nan)
    held = pd.api.types.infer_dtype(present)
    if held in ("date", "datetime", "datetime64"):
        zones = {getattr(value, "tzinfo", None) for value in present}
        return pd.to_datetime(series, utc=len(zones) > 1)
    if held in ("timedelta", "timedelta64"):
        return pd.to_timedelta(series)
    if held == "boolean":
        return series if missing.any() else series.astype(bool)
    if held in ("integer", "decimal"):
        return _exact_if_whole(series, missing)
    if held == "floating" or all(map(_is_real_number_type, set(map(type, present.to_numpy())))):
        return series.astype(np.float64)
    return series


def _exact_if_whole(series: pd.Series, missing: Any) -> pd.Series:
    """Integers or decimals as numbers. Whole ones keep every digit, since they may be codes."""
    numbers = series.astype(np.float64)
    if not np.all(numbers[~missing] % 1 == 0):
        return numbers
    largest = np.abs(numbers[~missing].to_numpy()).max(initial=0)
    if largest < EXACT_INTEGERS:
        return numbers if missing.any() else numbers.astype(np.int64)
    entries = [np.nan if is_missing else int(value) for value, is_missing in zip(series, missing, strict=True)]
    integers = pd.Series(entries, series.index, object)
    return integers if missing.any() or largest >= INT64_LIMIT else integers.astype(np.int64)


def _is_real_number_type(kind: type) -> bool:
    not_real = str, bytes, np.complexfloating, np.datetime64, np.timedelta64, np.ndarray
    return hasattr(kind, "__float__") and not issubclass(kind, not_real)
