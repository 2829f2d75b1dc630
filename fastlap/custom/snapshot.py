"""A user's function with the globals that it reads, as they stand now.

Numba freezes globals into the code that it compiles. A snapshot's `key` changes whenever they do, so that stale code
is never reused; and it compiles against copies, so that code already made stays true to its key.
"""

import hashlib
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

OPTIONS = {"error_model": "numpy", "boundscheck": True}  # as NumPy behaves: 1 / 0 is infinite, and a bad index raises


class _Members(dict[str, Any]):
    """What a function reads from one of the user's own modules."""


class Snapshot:
    """`callers` is the code of the functions that led to this one, which ends the descent at a recursive call."""

    def __init__(self, function: Any, callers: tuple[types.CodeType, ...] = ()) -> None:
        self._jitted = function if is_jitted(function) else None
        self._function: types.FunctionType = function.py_func if self._jitted else function
        self.has_jitted = self._jitted is not None
        self._compiled: Any = None
        code = self._function.__code__
        self._callers, self._names = (*callers, code), _names_in(code)
        self._globals = {
            name: self._capture(self._function.__globals__[name])
            for name in self._names
            if name in self._function.__globals__
        }
        self._cells = [self._capture(cell.cell_contents) for cell in self._function.__closure__ or ()]
        self._defaults = [self._capture(value) for value in self._function.__defaults__ or ()]
        captured = (*self._globals.values(), *self._cells, *self._defaults)
        self.key: Hashable = (code, tuple(self._globals), repr(self._options()), *map(self._key, captured))

    def compile(self) -> Any:
        """A jitted copy. The user's plain helper functions are jitted too."""
        if self._compiled is None:
            self._compiled = numba.njit(**self._options())(self._copy(Snapshot.compile))
        return self._compiled

    def as_written(self) -> Any:
        """A copy in which only what the user jitted is jitted. Unlike the original, that holds no stale globals."""
        return self._copy(Snapshot.as_written) if self._jitted is None else self.compile()

    def _copy(self, helper: Callable[["Snapshot"], Any]) -> types.FunctionType:
        function = self._function
        namespace = {name: _frozen(value, helper) for name, value in self._globals.items()}
        cells = tuple(types.CellType(_frozen(value, helper)) for value in self._cells)
        defaults = tuple(_frozen(value, helper) for value in self._defaults) or None
        copy = types.FunctionType(
            function.__code__, {"__name__": function.__module__, **namespace}, None, defaults, cells
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _options(self) -> dict[str, Any]:
        if self._jitted is None:
            return OPTIONS
        chosen = self._jitted.targetoptions
        return {"locals": self._jitted.locals} | {
            name: chosen[name] for name in (*OPTIONS, "fastmath") if name in chosen
        }

    def _capture(self, value: Any, parents: tuple[types.ModuleType, ...] = ()) -> Any:
        """Take a snapshot of a function or module of the user's own. Leave anything else as it is."""
        if isinstance(value, types.ModuleType) and not _in_library(value) and value not in parents:
            used = {name: member for name, member in vars(value).items() if name in self._names}
            return _Members({name: self._capture(member, (*parents, value)) for name, member in used.items()})
        function = value.py_func if is_jitted(value) else value
        if not isinstance(function, types.FunctionType) or function.__code__ in self._callers:
            return value
        if _in_library(sys.modules.get(function.__module__)) and function.__globals__ is not self._function.__globals__:
            return value
        snapshot = Snapshot(value, self._callers)
        self.has_jitted |= snapshot.has_jitted
        return snapshot

    def _key(self, value: Any) -> Hashable:
        if isinstance(value, Snapshot):
            return value.key
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, tuple):
            return type(value), *map(self._key, value)
        if isinstance(value, int | float | complex | str | np.generic):
            return repr((type(value), value))
        if isinstance(value, _Members):
            return tuple((name, self._key(member)) for name, member in value.items())
        return id(value)  # the snapshot keeps it alive


def _in_library(module: types.ModuleType | None) -> bool:
    package = getattr(module, "__name__", "").partition(".")[0]
    installed = any(folder in str(getattr(module, "__file__", "")) for folder in ("site-packages", "dist-packages"))
    return installed or package == "fastlap" or package in sys.stdlib_module_names


def _names_in(code: types.CodeType) -> list[str]:
    """The globals and attributes that this code names, in its nested functions too."""
    nested = (
        name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in _names_in(constant)
    )
    return sorted({*code.co_names, *nested})


def _frozen(value: Any, helper: Callable[[Snapshot], Any]) -> Any:
    """A copy, in which `helper` makes a function of each Snapshot."""
    if isinstance(value, Snapshot):
        return helper(value)
    if isinstance(value, _Members):
        module = types.ModuleType("snapshot")
        vars(module).update({name: _frozen(member, helper) for name, member in value.items()})
        return module
    if isinstance(value, tuple):
        parts = [_frozen(part, helper) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return value.copy() if isinstance(value, np.ndarray) else value
