"""A user's function with the globals that it reads, as they stand now.

Numba freezes globals into the code that it compiles. A snapshot's `key` changes whenever they do, so that stale code
is never reused; and it compiles against copies, so that code already made stays true to its key.

What a function reads may also show that Numba must fail. That is found without importing Numba, which takes a while.
"""

import dis
import hashlib
import importlib.util
import sys
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap.custom.layout import ByName

OPTIONS = {"error_model": "numpy", "boundscheck": True}  # as NumPy behaves: 1 / 0 is infinite, and a bad index raises


# Numba compiles nothing from these packages.
FOREIGN_PACKAGES = {"scipy", "pandas", "polars", "xarray", "jax", "jaxlib", "torch", "sklearn", "statsmodels"}


class NotCompiled(Exception):
    """Numba cannot compile the functions, and the message says why."""


def is_jitted(function: Any) -> bool:
    extending = sys.modules.get("numba.extending")
    return hasattr(extending, "is_jitted") and bool(sys.modules["numba.extending"].is_jitted(function))


def calls_jitted(function: Any) -> bool:
    """Whether it is jitted, or leads to a function of the user's that is."""
    return is_jitted(function) or (isinstance(function, types.FunctionType) and Snapshot(function).has_jitted)


def require_plausible(functions: list[Any], args: tuple[Any, ...]) -> None:
    """Raise `NotCompiled` where Numba would, after seconds of trying."""
    for function in functions:
        if isinstance(function, ByName):
            raise NotCompiled("it takes no dict of parameters.")
        if not (isinstance(function, types.FunctionType) or is_jitted(function)):
            raise NotCompiled(f"it takes only plain functions, and not a {type(function).__name__}.")
        for name, value in Snapshot(function).reads():
            if isinstance(value, dict | list | set) or _is_foreign(value):
                raise NotCompiled(f"it does not take `{name}`.")
    _require_plain(args)


def unsuitable_argument(value: Any) -> NotCompiled:
    return NotCompiled(
        f"args holds a {type(value).__name__}, and it takes only numbers, their arrays and tuples. "
        "Convert it with np.asarray."
    )


def _require_plain(value: Any) -> None:
    if isinstance(value, tuple):
        for part in value:
            _require_plain(part)
    elif not (value is None or isinstance(value, np.ndarray | np.generic | int | float)):
        raise unsuitable_argument(value)


def _is_foreign(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return False  # it is judged by the members that are read
    if isinstance(value, np.ufunc):  # SciPy's special functions compile only with the extension numba-scipy
        is_special = getattr(sys.modules.get("scipy.special"), value.__name__, None) is value
        return is_special and importlib.util.find_spec("numba_scipy") is None
    owner = value if isinstance(value, types.FunctionType | type) else type(value)
    return str(owner.__module__).partition(".")[0] in FOREIGN_PACKAGES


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

    @cached_property
    def key(self) -> Hashable:
        captured = (*self._globals.values(), *self._cells, *self._defaults)
        return (self._function.__code__, tuple(self._globals), repr(self._options()), *map(self._key, captured))

    def reads(self) -> Iterator[tuple[str, Any]]:
        """Each global and closed-over value that it and its plain helpers read, with the name by which they do."""
        if self._jitted is not None:  # it may have parts that run in Python
            return
        code = self._function.__code__
        values = self._globals | dict(zip(code.co_freevars, self._cells, strict=True))
        for first, *attributes in _dotted_names_in(code, set(code.co_freevars)):
            name, value = first, values.get(first)
            for attribute in attributes:
                if isinstance(value, _Members | types.ModuleType):
                    members = value if isinstance(value, _Members) else vars(value)
                    name, value = f"{name}.{attribute}", members.get(attribute)
            if isinstance(value, Snapshot):
                yield from value.reads()
            elif not isinstance(value, _Members):
                yield name, value

    def compile(self) -> Any:
        """A jitted copy. The user's plain helper functions are jitted too."""
        import numba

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


def _dotted_names_in(code: types.CodeType, closed_over: set[str]) -> list[list[str]]:
    """Each global or closed-over name that this code loads, followed by the attributes that it takes of that."""
    chains: list[list[str]] = []
    chain: list[str] = []
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation == "LOAD_GLOBAL" or (operation == "LOAD_DEREF" and name in closed_over):
            chain = [name]
            chains.append(chain)
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(name)
        else:
            chain = []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            chains += _dotted_names_in(constant, closed_over & set(constant.co_freevars))
    return chains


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
