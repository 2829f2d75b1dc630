"""Brings the columns of new rows to the types that they had at the fit, so that a term computes the same from them."""

import datetime
import functools
import zoneinfo
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastlap._util.checks import MAX_DIM
from fastlap._util.labels import PANDAS_UNITS, NotStorable, label_to_record, labels_from_record
from fastlap._util.record import Fields, Record
from fastlap._util.types import Indices
from fastlap.regression.formula.dtypes import EXACT_INTEGERS, kind_of, plain
from fastlap.regression.formula.errors import FormulaError, unseen_level

# Of a saved column that must list them. A factor may have this many levels, and a file must not grow with the rows.
MAX_CATEGORIES = MAX_DIM + 1
MAX_UTC_OFFSET = 24 * 3600 - 1  # in seconds, as far as Python allows
SHORT_TEXT = 500  # rows. Up to about here, Python's strings are made and hashed in less than Arrow's overhead
STORED_TYPES = ("floats", "integers", "booleans", "text", "dates", "durations", "categories", "objects")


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
        distinct = Distinct.of(series)
        codes, new = level_codes(distinct, categories)
        if new and self.dtype.ordered:
            raise unseen_level(name, new[0], categories)
        if new:
            categories += new
            codes, _ = level_codes(distinct, categories)
        return pd.Series(pd.Categorical.from_codes(codes, _as_index(categories), self.dtype.ordered), series.index)

    def to_record(self) -> Fields:
        """Dates keep their time zone, since a term such as I(t >= "2020-01-02") reads its text in that zone."""
        if self.kind == "categories":
            return self._categories_to_record()
        if self.kind == "numbers":
            return {"type": "floats" if self.dtype.kind == "f" else "integers"}
        if _has_time_zone(self.dtype):
            return {"type": "dates", "unit": self.dtype.unit, "utc": True, "zone": _zone_to_field(self.dtype.tz)}
        if self.kind == "dates":
            return {"type": "dates", "unit": np.datetime_data(self.dtype)[0], "utc": False}
        if self.kind == "durations":
            return {"type": "durations", "unit": np.datetime_data(self.dtype)[0]}
        return {"type": self.kind}

    def _categories_to_record(self) -> Fields:
        """A saved term treats unordered categories as it does their plain values, so those need no list."""
        categories = pd.Series(self.dtype.categories)
        plain_type = ColumnType.of(plain(categories))
        # Making objects plain can change them, as it turns a decimal into a float, and levels would then not match.
        keeps_values = plain_type.kind == "text" or (isinstance(categories.dtype, np.dtype) and categories.dtype != "O")
        if keeps_values and not self.dtype.ordered:
            return plain_type.to_record()
        if len(categories) > MAX_CATEGORIES:
            raise NotStorable(f"its column declares {len(categories)} categories, past the limit of {MAX_CATEGORIES}")
        labels = [label_to_record(category) for category in categories.tolist()]
        zone = _zone_to_field(categories.dtype.tz) if _has_time_zone(categories.dtype) else None
        return {"type": "categories", "categories": labels, "ordered": bool(self.dtype.ordered), "zone": zone}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        match record.choice("type", STORED_TYPES):
            case "floats":
                return cls("numbers", np.dtype(np.float64))
            case "integers":
                return cls("numbers", np.dtype(np.int64))
            case "booleans":
                return cls("booleans", np.dtype(bool))
            case "text":
                return cls("text", pd.Series([""]).dtype)  # the default of this version of pandas
            case "dates":
                unit = record.choice("unit", PANDAS_UNITS)
                if record.flag("utc"):
                    return cls("dates", pd.DatetimeTZDtype(unit, _zone_from_record(record)))
                return cls("dates", np.dtype(f"M8[{unit}]"))
            case "durations":
                return cls("durations", np.dtype(f"m8[{record.choice('unit', PANDAS_UNITS)}]"))
            case "categories":
                categories = _as_index(labels_from_record(record, "categories", MAX_CATEGORIES))
                if _has_time_zone(categories.dtype):
                    categories = categories.tz_convert(_zone_from_record(record))
                return cls("categories", pd.CategoricalDtype(categories, record.flag("ordered")))
            case _:
                return cls("objects", np.dtype(object))


def _as_index(categories: list[Any]) -> pd.Index:
    """Tuples stay single values, where pandas would make a level of an index from each of their entries."""
    return pd.Index(categories, tupleize_cols=False)


def _has_time_zone(dtype: Any) -> bool:
    return isinstance(dtype, pd.DatetimeTZDtype)


@functools.cache
def _zone_names() -> set[str]:
    return zoneinfo.available_timezones()


def _zone_to_field(zone: datetime.tzinfo) -> str | int:
    """Its seconds east of UTC if those are fixed, and otherwise its IANA name."""
    offset = zone.utcoffset(None)
    if offset is not None:
        return round(offset.total_seconds())
    if str(zone) not in _zone_names():
        raise NotStorable(f"its column has the time zone {zone}, with no IANA name such as `tz_convert` would give it")
    return str(zone)


def _zone_from_record(record: Record) -> datetime.tzinfo:
    if "zone" not in record:
        return datetime.UTC
    if not isinstance(name := record.scalar("zone"), str):
        return datetime.timezone(datetime.timedelta(seconds=record.integer("zone", -MAX_UTC_OFFSET, MAX_UTC_OFFSET)))
    record.require(name in _zone_names(), "zone", "is not a time zone that this machine knows")
    return zoneinfo.ZoneInfo(name)


class Distinct(NamedTuple):
    """The distinct `values` of a column, and the position of each row's among them, or -1 if it is missing."""

    codes: Indices
    values: list[Any]

    @classmethod
    def of(cls, column: Any) -> Self:
        """Categories come in their declared order, and any others in that of the rows."""
        if isinstance(column, pd.Series):  # whose own methods would build an index of the values, which is slow
            is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind not in "mM"
            is_short_text = isinstance(column.dtype, pd.StringDtype) and len(column) <= SHORT_TEXT
            column = np.asarray(column.values) if is_plain or is_short_text else column.array
        if isinstance(column, pd.Categorical):
            present = np.bincount(column.codes + np.intp(1), minlength=len(column.categories) + 1)[1:] > 0
            return cls(np.append(present.cumsum() - 1, -1)[column.codes], column.categories[present].tolist())
        codes, values = pd.factorize(column)
        return cls(codes, (np.asarray(values, object) if isinstance(values.dtype, pd.StringDtype) else values).tolist())


def level_codes(column: Distinct, levels: list[Any]) -> tuple[Indices, list[Any]]:
    """The position of each row among the levels, or else -1; and the distinct values that are not among them."""
    codes, distinct = column
    # A dict compares a large integer with a float exactly, where an index of pandas would round the integer.
    positions = {_lookup_key(level): position for position, level in enumerate(levels)}
    found = [positions.get(_lookup_key(value), -1) for value in distinct]
    new = [value for value, position in zip(distinct, found, strict=True) if position < 0]
    # A missing value has the code -1, and so picks the -1 that ends this table.
    return np.array([*found, -1])[codes], new


def _lookup_key(level: Any) -> Any:
    """In the hour that repeats when clocks go back, one instant hashes differently in different time zones."""
    return level.tz_convert("UTC") if isinstance(level, pd.Timestamp) and level.tzinfo else level
