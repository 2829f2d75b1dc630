"""The built-in functions that must know about variables. Without one, each does what it always does."""

import builtins
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastlap.custom.recording.rules.selections import Selection
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import (
    LibraryObject,
    Traced,
    TracedScalar,
    as_array,
    call,
    constant,
    example_of,
    of_library,
    varies,
)
from fastlap.custom.recording.traced.containers import Container
from fastlap.custom.recording.traced.libraries import stand_in_for


def _is_row(value: Any) -> bool:
    """Whether iterating over it gives single numbers, of which some are variables."""
    if isinstance(value, (Traced, Container)):
        return varies(value) and value.ndim == 1  # type: ignore[union-attr]
    return type(value) in (list, tuple) and varies(value) and all(map(_is_number, value))


def _is_number(value: Any) -> bool:
    return isinstance(value, (TracedScalar, float, int, np.number, np.bool_))


def _row(value: Any) -> Any:
    return value if type(value) is Selection else as_array(list(value) if isinstance(value, Container) else value)


def _extreme(
    real: Callable[..., Any], beats: Callable[[Any, Any], Any], ufunc: np.ufunc, *args: Any, **kwargs: Any
) -> Any:
    """Python keeps the first item until a later one beats it. So it returns a NaN only if that comes first."""
    if len(args) == 1 and not isinstance(args[0], (Traced, Container)):
        args = (list(args[0]),)
    items = args[0] if len(args) == 1 else args
    if kwargs.get("key") is not None or not _is_row(items):
        return real(*args, **kwargs)
    if type(items) is tuple and len(items) == 2:
        first, second = items
        if not varies(second) and second == second:
            return ufunc(first, second)
        return call(np.where, beats(second, first), second, first)
    row = as_array(_row(items))
    if not len(row):
        return real([], **kwargs)
    return call((ufunc, "reduce"), call(np.where, row == row, row, row[0]))


def _sum(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    if isinstance(iterable, (Traced, Container)) and _is_row(iterable):
        return start + np.sum(_row(iterable))
    return sum(iterable, start)


def _truth(real: Callable[..., Any], function: Callable[..., Any], iterable: Iterable[Any]) -> Any:
    return function(_row(iterable)) if _is_row(iterable) else real(iterable)


def _sorted(iterable: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    """With a NaN among them Python's order is arbitrary, and differs from this one."""
    items = list(iterable)
    if key is not None or not _is_row(items):
        return sorted(items, key=key, reverse=reverse)
    return list(np.sort(as_array(items))[:: -1 if reverse else 1])


def _len(value: Any) -> Any:
    return value.count() if type(value) is Selection else len(value)


def _of_real_type(value: Any) -> Any:
    """A value of the type that Python would have here, for questions about that type."""
    return example_of(value) if isinstance(value, (Traced, LibraryObject)) else value


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(_of_real_type(value), constant(kinds))


def _hasattr(value: Any, name: str) -> bool:
    """Users tell a number from an array by the likes of `__len__`."""
    return hasattr(_of_real_type(value), name)


class _Type(LibraryObject):
    """`type`, whose result is the very stand-in that the name of the class gives."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        kind = type(_of_real_type(args[0]))
        return stand_in_for(kind) if kind in (float, int) or of_library(kind) else kind


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if not set(mode) <= set("rbt"):
        raise Unsupported("it writes to a file, which a record would not repeat. Move that out of the function.")
    return open(file, mode, *args, **kwargs)


def silent(*args: Any, **kwargs: Any) -> None:
    """In place of printing and logging. Python does those when it is asked for its value at the same point."""


REPLACEMENTS: dict[str, Any] = {
    "float": stand_in_for(float),
    "int": stand_in_for(int),
    "type": _Type(type),
    "max": functools.partial(_extreme, max, operator.gt, np.maximum),
    "min": functools.partial(_extreme, min, operator.lt, np.minimum),
    "sum": _sum,
    "any": functools.partial(_truth, any, np.any),
    "all": functools.partial(_truth, all, np.all),
    "sorted": _sorted,
    "len": _len,
    "isinstance": _isinstance,
    "issubclass": lambda kind, kinds: issubclass(constant(kind), constant(kinds)),
    "hasattr": _hasattr,
    "callable": lambda value: callable(constant(value)),
    "open": _open,
    "print": silent,
}
# The same by the id of the real function, for one that is reached under another name.
REPLACEMENTS_BY_ID = {id(getattr(builtins, name)): replacement for name, replacement in REPLACEMENTS.items()}
