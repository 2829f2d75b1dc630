"""Saves single values of any usual type: the labels of columns, the levels of factors and the constants of terms.

A value is read back as one that compares and hashes the same. An instant loses its time zone, which changes neither.
"""

import datetime
import decimal
import reprlib
import sys
import uuid
from typing import Any

import numpy as np

from fastlap._util.archive import MAX_INTEGER_BITS
from fastlap._util.record import Fields, Record

# The units of NumPy's dates and durations, and those of them that pandas has.
NUMPY_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
PANDAS_UNITS = ("s", "ms", "us", "ns")
MAX_TICKS = 2**63 - 1  # dates and durations are counted in an int64, whose least value stands for a missing one

# The types that are stored as text, with how each is written and read.
AS_TEXT: dict[str, tuple[type, Any, Any]] = {
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "uuid": (uuid.UUID, str, uuid.UUID),
}
PANDAS_TYPES = ("timestamp", "duration", "period", "interval")
TYPES = ("plain", "tuple", "complex", "datetime64", "timedelta64", *AS_TEXT, *PANDAS_TYPES)


class NotStorable(ValueError):
    """Something that a file cannot hold. The message is a clause, and the catcher adds the place and the remedy."""


def label_to_record(value: Any) -> Fields:
    """The fields of one value. Raises `NotStorable` if it is of none of the `TYPES`."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"type": type(value).__name__, **_ticks(value)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise NotStorable(f"a file cannot hold an integer of more than {MAX_INTEGER_BITS} bits")
    if value is None or isinstance(value, str | int | float):
        return {"type": "plain", "value": value}
    if isinstance(value, tuple):
        return {"type": "tuple", "entries": [label_to_record(entry) for entry in value]}
    if isinstance(value, complex):
        return {"type": "complex", "real": value.real, "imaginary": value.imag}
    if "pandas" in sys.modules and (fields := _pandas_to_record(value)):
        return fields
    for name, (kind, write, _) in AS_TEXT.items():
        if type(value) is kind:
            return {"type": name, "value": write(value)}
    raise NotStorable(f"a file cannot hold {reprlib.repr(value)}, which is of type {type(value).__name__}")


def label_from_record(record: Record) -> Any:
    """The value that `label_to_record` wrote."""
    kind = record.choice("type", TYPES)
    if kind == "plain":
        return record.scalar("value")
    if kind == "tuple":
        return tuple(label_from_record(entry) for entry in record.records("entries"))
    if kind == "complex":
        return complex(record.number("real", finite=False), record.number("imaginary", finite=False))
    if kind in ("datetime64", "timedelta64"):
        return _from_ticks(record, np.datetime64 if kind == "datetime64" else np.timedelta64, NUMPY_UNITS)
    try:
        value = AS_TEXT[kind][2](record.text("value")) if kind in AS_TEXT else _pandas_from_record(kind, record)
        repr(value)  # pandas accepts some dates that it then cannot print
    except (ArithmeticError, NotImplementedError) as error:
        raise record.invalid("type", f"is {kind}, but its value is not valid ({error})") from None
    return value


def labels_from_record(record: Record, name: str, most: int) -> list[Any]:
    """A list of at `most` this many distinct values."""
    labels = [label_from_record(entry) for entry in record.records(name, most=most)]
    record.require(len(set(labels)) == len(labels), name, "must not repeat a value")
    return labels


def _ticks(value: Any) -> Fields:
    """A NumPy date or duration as a count of its unit. Dates count from the start of 1970."""
    unit, step = np.datetime_data(value.dtype)
    if unit not in NUMPY_UNITS or np.isnat(value):
        raise NotStorable(f"a file cannot hold {value!r}")
    return {"ticks": int(value.astype(np.int64)) * step, "unit": unit}


def _from_ticks(record: Record, kind: Any, units: tuple[str, ...]) -> Any:
    return kind(record.integer("ticks", -MAX_TICKS, MAX_TICKS), record.choice("unit", units))


def _pandas_to_record(value: Any) -> Fields | None:
    import pandas as pd

    if isinstance(value, datetime.datetime):
        return {"type": "timestamp", **_ticks(pd.Timestamp(value).to_datetime64()), "utc": value.tzinfo is not None}
    if isinstance(value, datetime.timedelta):
        return {"type": "duration", **_ticks(pd.Timedelta(value).to_timedelta64())}
    if isinstance(value, pd.Period):
        return {"type": "period", "ordinal": value.ordinal, "frequency": value.freqstr}
    if isinstance(value, pd.Interval):
        ends = {"left": label_to_record(value.left), "right": label_to_record(value.right)}
        return {"type": "interval", **ends, "closed": value.closed}
    return None


def _pandas_from_record(kind: str, record: Record) -> Any:
    import pandas as pd

    if kind == "timestamp":
        instant = pd.Timestamp(_from_ticks(record, np.datetime64, PANDAS_UNITS))
        return instant.tz_localize("UTC") if record.flag("utc") else instant
    if kind == "duration":
        return pd.Timedelta(_from_ticks(record, np.timedelta64, PANDAS_UNITS))
    if kind == "period":
        return pd.Period(ordinal=record.integer("ordinal", -MAX_TICKS, MAX_TICKS), freq=record.text("frequency"))
    left, right = label_from_record(record.record("left")), label_from_record(record.record("right"))
    return pd.Interval(left, right, record.choice("closed", ("left", "right", "both", "neither")))
