"""The fields of a saved file, read through accessors that check each one.

A part of a result that can be saved has two methods::

    def to_record(self) -> Fields:
        return {"degree": self.degree, "knots": self.knots, "warp": self.warp.to_record()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        knots = record.array("knots", (None,))
        record.require(np.all(np.diff(knots) > 0), "knots", "must ascend")
        return cls(record.integer("degree", 0, 5), knots, Warp.from_record(record.record("warp")))

`to_record` gives a tree of dicts with text keys, lists or tuples, None, bools, ints, floats (infinite and NaN too),
text, and NumPy arrays of floats, integers or bools. NumPy's scalars count as Python's. Keys are the format's
vocabulary, so a user's own names go in lists. An optional field is None or left out: test `"name" in record`.

`from_record` must take the file for hostile. The accessors check types, shapes and ranges, and `require` checks the
rest. No array is larger than the file, but a number can be anything: bound each one that sets a size or a count.
A `ValueError` or `TypeError` from a constructor also counts as a damaged file, and `load` adds the path and a remedy.
Fields that nothing asks for are ignored.
"""

import math
import re
import reprlib
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastlap._util.types import Array, Indices, Mask

Fields: TypeAlias = dict[str, Any]
Scalar: TypeAlias = str | int | float | bool | None
Shape: TypeAlias = tuple[int | None, ...]  # None stands for an axis of any length


class Singles(np.ndarray):
    """An array that is viewed as this class is saved in single precision. All other floats are saved as doubles."""


class Record:
    """A dict of a saved file. `place` is its path from the top of the tree, such as "posterior.laplace"."""

    def __init__(self, fields: Fields, place: str = "") -> None:
        self._fields, self._place = fields, place

    def __contains__(self, name: str) -> bool:
        """Whether the field is present, and is not None."""
        return self._fields.get(name) is not None

    def invalid(self, name: str, problem: str) -> ValueError:
        """The error to raise for a field. The `problem` continues "the field x ...", as "must ascend" does."""
        return ValueError(f"the field {self._path(name)} {problem}")

    def require(self, condition: bool | np.bool_, name: str, problem: str) -> None:
        """Raise `invalid(name, problem)` unless the condition holds."""
        if not condition:
            raise self.invalid(name, problem)

    def record(self, name: str) -> "Record":
        """A nested dict."""
        return Record(self._typed(name, (dict,), "a group of fields"), self._path(name))

    def records(self, name: str, length: int | None = None, *, most: int | None = None) -> list["Record"]:
        """A list of nested dicts, of exactly this `length` or of at `most` this many."""
        entries = self._list(name, (dict,), "groups of fields", length, most)
        return [Record(fields, f"{self._path(name)}[{index}]") for index, fields in enumerate(entries)]

    def flag(self, name: str) -> bool:
        """True or False."""
        return self._typed(name, (bool,), "true or false")

    def integer(self, name: str, least: int, most: int) -> int:
        """A whole number from `least` to `most`."""
        value = self._typed(name, (int,), "a whole number")
        self.require(least <= value <= most, name, f"must be from {least} to {most}, not {reprlib.repr(value)}")
        return value

    def number(self, name: str, least: float = -math.inf, most: float = math.inf, *, finite: bool = True) -> float:
        """A float from `least` to `most`. It is never NaN, and may be infinite only if `finite` is False."""
        value = float(self._typed(name, (int, float), "a number"))
        self.require(least <= value <= most, name, f"must be from {least:g} to {most:g}, not {value!r}")
        self.require(math.isfinite(value) or not finite, name, f"must be finite, not {value!r}")
        return value

    def positive(self, name: str) -> float:
        """A finite float above zero."""
        value = self.number(name)
        self.require(value > 0, name, f"must be above zero, not {value!r}")
        return value

    def seed(self, name: str) -> int:
        """A seed of up to 128 bits, written as `str(seed)`, since many readers of JSON round long numbers."""
        digits = self.text(name)
        self.require(re.fullmatch("[0-9]{1,39}", digits) is not None, name, "must be text of at most 39 digits")
        return int(digits)

    def text(self, name: str) -> str:
        """Any text."""
        return self._typed(name, (str,), "text")

    def texts(self, name: str, length: int | None = None, *, most: int | None = None) -> list[str]:
        """A list of texts, of exactly this `length` or of at `most` this many."""
        return self._list(name, (str,), "texts", length, most)

    def choice(self, name: str, options: Collection[str]) -> str:
        """One of these texts."""
        value = self.text(name)
        self.require(value in options, name, f"must be one of {', '.join(options)}, not {reprlib.repr(value)}")
        return value

    def scalar(self, name: str) -> Scalar:
        """Text, a number of any value, a bool or None, such as the label of a column."""
        return self._typed(name, _SCALARS, "text or a number")

    def scalars(self, name: str, length: int | None = None, *, most: int | None = None) -> list[Scalar]:
        """A list of what `scalar` gives, such as the levels of a category."""
        return self._list(name, _SCALARS, "texts or numbers", length, most)

    def array(self, name: str, shape: Shape, *, finite: bool = True, order: str = "C") -> Array:
        """A writable float64 array of this shape. With `finite=False` it may hold infinities and NaN.

        It is C-contiguous, or with `order="K"` it is laid out as it was when it was saved.
        """
        array = self._array(name, shape, np.float64)
        if finite:
            self.require(np.isfinite(array).all(), name, "must hold only finite numbers")
        return array if order == "K" else np.asarray(array, order="C")

    def singles(self, name: str, shape: Shape) -> NDArray[np.float32]:
        """A finite array that was saved as `Singles`."""
        array = self._array(name, shape, np.float32)
        self.require(np.isfinite(array.sum(dtype=np.float64)), name, "must hold only finite numbers")
        return array

    def integers(self, name: str, shape: Shape, least: int, most: int) -> Indices:
        """An array of this shape, of whole numbers from `least` to `most`."""
        array = self._array(name, shape, np.int64)
        self.require(np.all((least <= array) & (array <= most)), name, f"must hold numbers from {least} to {most}")
        return np.asarray(array, np.intp, order="C")

    def flags(self, name: str, shape: Shape) -> Mask:
        """An array of bools of this shape."""
        return np.asarray(self._array(name, shape, np.bool_).view(np.uint8) != 0, order="C")

    def _path(self, name: str) -> str:
        return f"{self._place}.{name}" if self._place else name

    def _typed(self, name: str, types: tuple[type, ...], description: str) -> Any:
        """The types must match exactly, so that True is not taken for the number 1."""
        self.require(name in self._fields, name, "is missing")
        value = self._fields[name]
        if type(value) not in types:
            raise self.invalid(name, f"must be {description}, not {_describe(value)}")
        return value

    def _list(self, name: str, types: tuple[type, ...], plural: str, length: int | None, most: int | None) -> list[Any]:
        entries = self._typed(name, (list,), f"a list of {plural}")
        self.require(length is None or len(entries) == length, name, f"must have {length} entries, not {len(entries)}")
        self.require(most is None or len(entries) <= most, name, f"may have {most} entries, not {len(entries)}")
        for entry in entries:
            if type(entry) not in types:
                raise self.invalid(name, f"must hold {plural}, not {_describe(entry)}")
        return list(entries)

    def _array(self, name: str, shape: Shape, dtype: type[np.generic]) -> NDArray[Any]:
        array = self._typed(name, (np.ndarray,), "an array")
        self.require(array.dtype == dtype, name, f"must be an array of {np.dtype(dtype)}, not of {array.dtype}")
        axes_match = all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=False))
        wanted_shape = str(shape).replace("None", "any")
        self.require(
            array.ndim == len(shape) and axes_match, name, f"must have shape {wanted_shape}, not {array.shape}"
        )
        return array


_SCALARS = (str, int, float, bool, type(None))


def _describe(value: Any) -> str:
    descriptions = {dict: "a group of fields", list: "a list", np.ndarray: "an array"}
    return descriptions.get(type(value)) or reprlib.repr(value)
