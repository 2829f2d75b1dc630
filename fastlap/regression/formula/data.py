"""Reads the columns that a formula uses, from any frame, as pandas series of a few plain dtypes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlap._util.columns import column_labels, shared_index
from fastlap._util.sources import is_dask
from fastlap._util.types import Indices
from fastlap.regression.formula.errors import FormulaError, listed

EXACT_INTEGERS = 2**53  # a double holds every integer up to this size
KINDS = {"b": "booleans", "i": "numbers", "u": "numbers", "f": "numbers", "M": "dates", "m": "durations", "U": "text"}
OBJECT_KINDS = {"boolean": "booleans", "integer": "numbers", "string": "text"}
NUMBER_AS_TEXT = re.compile(r"\s*[-+\u2212$€£]*\s*[.,]?\d([.,'\s]?\d)*\.?([eE][-+]?\d+)?\s*[%€]?\s*")
DATE_AS_TEXT = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d{2,4})([ T]\d\d?:\d\d.*)?\s*")
MISSING_AS_TEXT = re.compile(r"\W*(na|n/a|nan|null|none|missing|unknown|inf)?\W*", re.IGNORECASE)
TEXT_SAMPLE = 1000  # distinct values that are looked at to tell what a column of text holds


class ColumnType(NamedTuple):
    kind: str  # as from kind_of(), since the object dtype does not tell
    dtype: Any


class Frame:
    """The columns of a frame or a dict, each converted when it is first used.

    `dtypes` are those of the fit, which new rows are brought to. `kept`, once set, selects rows.
    """

    def __init__(self, data: Any, dtypes: dict[str, ColumnType] | None = None) -> None:
        self._index = data.index if isinstance(data, pd.DataFrame) else None
        labels = list(data) if isinstance(data, Mapping) else column_labels(data)
        if is_dask(data):
            raise TypeError("A formula needs its rows in memory, not on Dask's workers. Pass frame.compute().")
        if labels is None:
            raise TypeError(f"A formula needs a data frame or a dict of columns, not a {type(data).__name__}.")
        if isinstance(data, Mapping):
            self._index = shared_index(**{str(label): data[label] for label in labels})
            self.given = max(
                (len(data[label]) for label in labels if not pd.api.types.is_scalar(data[label])), default=1
            )
        else:
            self.given = len(data)
        self._data, self._dtypes, self.labels = data, dtypes or {}, {str(label): label for label in labels}
        if len(self.labels) < len(labels):
            names = pd.Index(map(str, labels))
            raise FormulaError(
                f"The frame has more than one column called {names[names.duplicated()][0]!r}. Rename one."
            )
        self.kept: Indices | None = None
        self.used: dict[str, pd.Series] = {}

    def __len__(self) -> int:
        return self.given if self.kept is None else len(self.kept)

    def position(self, row: int) -> int:
        """Where a row stands in the data as they were given."""
        return int(row if self.kept is None else self.kept[row])

    def dtype(self, name: str) -> ColumnType:
        return ColumnType(kind_of(self[name]), self[name].dtype)

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.used:
            if name not in self.labels:
                raise FormulaError(f"The new rows lack the column `{name}`, which the formula uses. Add it.")
            series = self._series(name, self._data[self.labels[name]])
            series = plain(series if self.kept is None else series.iloc[self.kept])
            self.used[name] = _as_at_the_fit(name, series, self._dtypes[name]) if name in self._dtypes else series
        return self.used[name]

    def _series(self, name: str, values: Any) -> pd.Series:
        if isinstance(values, pd.Series):
            return values
        library = type(values).__module__.partition(".")[0]
        if library == "polars":
            values = _from_polars(values)
        elif library == "pyarrow":
            values = values.to_pandas(integer_object_nulls=True).array
        elif pd.api.types.is_scalar(values):
            values = [values] * self.given
        if getattr(values, "ndim", 1) != 1 or len(values) != self.given:
            raise FormulaError(
                f"The column `{name}` has shape {np.shape(values)}, but the data have {self.given} rows. "
                "Give one value for each row."
            )
        if isinstance(values, np.ndarray) and not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        return pd.Series(values, self._index)


def _from_polars(series: Any) -> Any:
    dtype = str(series.dtype)
    if dtype.startswith("Enum"):
        return pd.Categorical(series.to_list(), series.dtype.categories.to_list(), ordered=True)
    if dtype.startswith("Categorical"):
        return pd.Categorical(series.to_list())
    # NumPy would lose a time zone, and the low digits of integers that have nulls among them.
    if getattr(series.dtype, "time_zone", None) or series.null_count() or dtype.endswith("128"):
        return np.fromiter(series.to_list(), object, len(series))
    return series.to_numpy()


def plain(values: Any) -> Any:
    """A series or an array with numbers as int64 or float64, dates as datetime64, and no nullable dtype.

    Booleans with missing values among them stay objects, as do integers that neither dtype would hold exactly.
    """
    if not isinstance(values, pd.Series | np.ndarray) or isinstance(values.dtype, pd.CategoricalDtype):
        return values
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        if dtype.kind == "u" and values.size and values.max() > np.iinfo(np.int64).max:
            return values.astype(object)
        wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(dtype.kind, dtype)
        return values if dtype == wide else values.astype(wide)
    if isinstance(values, np.ndarray):
        return plain(pd.Series(values.ravel(), dtype=object)).to_numpy().reshape(values.shape)
    if isinstance(dtype, pd.DatetimeTZDtype) or (dtype == "str" and dtype.kind == "O"):
        return values
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype") and not values.hasnans:
        return plain(values.astype(dtype.numpy_dtype))
    if isinstance(dtype, pd.StringDtype) or (isinstance(dtype, pd.ArrowDtype) and dtype.kind == "U"):
        return pd.Series(values.to_numpy(object, na_value=np.nan), values.index, object)
    if str(dtype).startswith("dictionary"):
        return values.astype(object).astype("category")
    return _from_objects(values.astype(object))


def _from_objects(series: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(series, skipna=False) == "string":
        return series
    missing = series.isna().to_numpy()
    present = series[~missing] if missing.any() else series
    held = pd.api.types.infer_dtype(present)
    series = series.mask(missing, np.nan) if missing.any() else series
    if held in ("date", "datetime", "datetime64"):
        return pd.to_datetime(series, utc=len({getattr(value, "tzinfo", None) for value in present}) > 1)
    if held in ("timedelta", "timedelta64"):
        return pd.to_timedelta(series)
    if held == "boolean":
        return series if missing.any() else series.astype(bool)
    are_numbers = held in ("integer", "floating", "decimal") or all(map(_is_number, set(map(type, present.to_numpy()))))
    if not are_numbers:
        return series
    numbers = series.astype(np.float64)
    if held not in ("integer", "decimal") or not np.all(numbers[~missing] % 1 == 0):
        return numbers
    if not (largest := numbers.abs().max()) >= EXACT_INTEGERS:
        return numbers if missing.any() else numbers.astype(np.int64)
    integers = pd.Series([value if value != value else int(value) for value in series], series.index, object)
    return integers if missing.any() or largest >= 2**63 else integers.astype(np.int64)


def _is_number(kind: type) -> bool:
    not_real = str, bytes, np.complexfloating, np.datetime64, np.timedelta64, np.ndarray
    return hasattr(kind, "__float__") and not issubclass(kind, not_real)


def kind_of(values: Any) -> str:
    """What a plain series, an array or a scalar holds, in words that a message can use."""
    dtype = values.dtype if hasattr(values, "dtype") else np.asarray(values).dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categories"
    if isinstance(dtype, pd.StringDtype):
        return "text"
    if dtype.kind == "O":
        return OBJECT_KINDS.get(pd.api.types.infer_dtype(np.ravel(values)), "objects")
    return KINDS.get(dtype.kind, "objects")


def _as_at_the_fit(name: str, series: pd.Series, fitted: ColumnType) -> pd.Series:
    """New values in the dtype of `fitted`, so that a term computes the same whatever frame they come in."""
    if fitted.kind == "categories":
        return _as_categories(name, series, fitted.dtype)
    if kind_of(series) == "categories":
        series = plain(series.astype(object))
    kind, wanted = kind_of(series), fitted.kind
    if series.dtype == fitted.dtype and kind == wanted:
        return series
    if wanted == "objects" or (series.isna().all() and wanted != "text"):
        return series
    if wanted == "text" and (kind == "text" or series.isna().all()):
        return series.astype(object)
    if wanted == "booleans" and kind in ("numbers", "booleans") and series.dropna().isin([0, 1]).all():
        return plain(series.map({0: False, 1: True})) if kind == "numbers" else series
    if wanted == "numbers" and kind in ("numbers", "booleans"):
        if kind == "numbers" and series.dtype.kind == "O":
            return series
        numbers = series.astype(np.float64)
        whole = np.all((numbers % 1 == 0) & (numbers.abs() <= EXACT_INTEGERS))
        if fitted.dtype.kind == "f":
            return numbers
        return series if series.dtype.kind == "i" else numbers.astype(np.int64) if whole else numbers
    if wanted == kind == "dates" and (series.dt.tz is None) != (getattr(fitted.dtype, "tz", None) is None):
        raise FormulaError(f"The column `{name}` has a time zone at the fit or in the new rows, but not in both.")
    if wanted == kind:
        return series.astype(fitted.dtype)
    raise FormulaError(
        f"The column `{name}` held {wanted} at the fit, but holds {kind} in the new rows, "
        f"such as {series.dropna().tolist()[0]!r}. Convert it."
    )


def _as_categories(name: str, series: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    known = dtype.categories.tolist()
    codes, new = level_codes(series, known)
    if new and dtype.ordered:
        raise unseen_level(name, new[0], known)
    if new:
        codes, _ = level_codes(series, known := known + new)
    return pd.Series(pd.Categorical.from_codes(codes, known, dtype.ordered), series.index)


def level_codes(values: Any, levels: list[Any]) -> tuple[Indices, list[Any]]:
    """The position of each value among the levels, or else -1; and the values that are not among them."""
    codes, found = pd.factorize(values)
    positions = {level: position for position, level in enumerate(levels)}  # Python compares 2**60 and 2.0 exactly
    found = found.tolist()
    new = [value for value in found if value not in positions]
    return np.array([*(positions.get(value, -1) for value in found), -1])[codes], new


def unseen_level(name: str, level: Any, levels: list[Any]) -> FormulaError:
    return FormulaError(
        f"{name} has the level {level!r}, which the fit did not see; it knows {listed(levels)}. "
        "Drop or recode those rows."
    )


def misread(name: str, values: Any, as_levels: bool = True) -> FormulaError | None:
    """The error for values that are neither numbers nor plainly categories, which only C() may take as levels."""
    kind = kind_of(values)
    if kind in ("numbers", "booleans", "categories"):
        return None
    remedy = f", or write C({name}) if its values are categories." if as_levels else "."
    if kind in ("dates", "durations"):
        span = f"({name} - np.datetime64('2020-01-01'))" if kind == "dates" else name
        return FormulaError(
            f"`{name}` holds {kind}, and terms must be numbers or categories, not {kind}. "
            f"Count days with I({span} / np.timedelta64(1, 'D')){remedy}"
        )
    if kind == "objects":
        values = pd.Series(np.ravel(values), dtype=object).dropna()
        types = set(map(type, values))
        if not any(issubclass(one, str) for one in types):
            held = " and ".join(sorted(one.__name__ for one in types))
            return FormulaError(f"`{name}` holds objects of type {held}, not numbers. Convert it to numbers{remedy}")
        values = values.astype(str)
    texts = _distinct_texts(values)
    for pattern, held, cure in ((NUMBER_AS_TEXT, "numbers", "to_numeric"), (DATE_AS_TEXT, "dates", "to_datetime")):
        if _mostly(pattern, texts):
            example = next(filter(pattern.fullmatch, texts))
            others = [text for text in texts if not pattern.fullmatch(text)]
            strays = f", with {listed(others[:3])} among them" if others else ""
            return FormulaError(
                f"`{name}` has {held} held as text, such as {example!r}{strays}. Convert it with pd.{cure}(){remedy}"
            )
    if kind == "objects":
        return FormulaError(f"`{name}` mixes text with other objects. Convert it to one type{remedy}")
    return None


def spells_numbers(text: Any) -> bool:
    return _mostly(NUMBER_AS_TEXT, _distinct_texts(text))


def _distinct_texts(values: Any) -> list[str]:
    return [str(value) for value in pd.unique(values)[:TEXT_SAMPLE].tolist() if isinstance(value, str)]


def _mostly(pattern: re.Pattern[str], texts: list[str]) -> bool:
    """Whether more than half match, not counting marks for a missing value."""
    matches = [bool(pattern.fullmatch(text)) for text in texts if not MISSING_AS_TEXT.fullmatch(text)]
    return 2 * sum(matches) > len(matches)
