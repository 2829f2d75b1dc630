"""The stand-in for a module, class, function or object of a library."""

import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import chance
from fastlap.custom.recording.traced.arrays import TracedArray
from fastlap.custom.recording.traced.dispatch import (
    PLAIN,
    StandIn,
    call,
    call_method,
    constant,
    example_of,
    varies,
    wrapped,
    wrapper,
)
from fastlap.custom.recording.traced.methods import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS

# The packages whose code is never run on variables. It has rules instead, or cannot be recorded.
LIBRARIES = frozenset(["numpy", "scipy", "math", "fastlap", "pandas", "polars", "numba"])
_RECORDER = __name__.removesuffix("traced.libraries")


def home_of(value: Any) -> str:
    """The name of the module that defines a function or class, or an object's class."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, type) or inspect.isroutine(value):
        owner = getattr(value, "__self__", None)
        return str(getattr(value, "__module__", None)) if owner is None else home_of(owner)
    return type(value).__module__


def of_library(value: Any) -> bool:
    """Whether it is a module, class, function or object of a library, and needs a LibraryObject."""
    if isinstance(value, (np.generic, np.ndarray, np.dtype, BaseException)):
        return False
    if isinstance(value, type) and issubclass(value, BaseException):
        return False
    home = home_of(value)
    return home.partition(".")[0] in LIBRARIES and not home.startswith(_RECORDER)


def _is_function(value: Any) -> bool:
    return isinstance(value, np.ufunc) or inspect.isroutine(value)


def protected(value: Any) -> Any:
    """A part of a library's object, which may be the user's own, in a form that cannot be written to."""
    if type(value) is TracedArray and value.cells.flags.writeable:
        value = TracedArray(value.cells.view(), value.boolean)
        value.cells.flags.writeable = False
    return value


class LibraryObject(StandIn):
    """Stands in for a module, class, function or object of a library, whose functions and methods go by their rules."""

    __array_ufunc__: Any = None  # so that NumPy's operators leave the work to these
    __pandas_priority__ = 10_000
    _real: Any

    def __init__(self, real: Any) -> None:
        vars(self)["_real"] = real

    def holds_variable(self) -> bool:
        return False

    def as_constant(self) -> Any:
        return self._real

    def for_rule(self) -> Any:
        """The library's own object or class. A function keeps its stand-in, since a rule may call it on variables."""
        return self if _is_function(self._real) else self._real

    def __getattr__(self, name: str) -> Any:
        real = self._real
        if name.startswith("__array"):
            raise AttributeError(name)
        if name == "dtype" and isinstance(real, type):  # by which NumPy takes this for the type itself
            return np.dtype(real)
        member = getattr(real, name)
        if not isinstance(real, (types.ModuleType, type)):
            if inspect.isroutine(member):
                caller = _caller(member, real, name)
                if hasattr(type(real), name):  # a method stays the same, and a loop may ask for it many times
                    vars(self)[name] = caller
                return caller
            return protected(wrapped(member))
        if callable(member) or isinstance(member, types.ModuleType):
            is_exception = isinstance(member, type) and issubclass(member, BaseException)
            vars(self)[name] = found = member if is_exception else stand_in_for(member)
            return found
        return protected(wrapped(member))

    def __setattr__(self, name: str, value: Any) -> None:
        if varies(value):
            raise Unsupported(f"it stores a parameter in a {type(self._real).__name__}. Make a new one instead.")
        setattr(self._real, name, constant(value))

    @functools.cached_property
    def _call(self) -> Callable[..., Any]:
        real = self._real
        owner = getattr(real, "__self__", None) if inspect.isroutine(real) else None
        if not (owner is None or isinstance(owner, (types.ModuleType, type))):
            return _caller(real, owner, real.__name__)
        return _caller(real) if isinstance(real, type) or _is_function(real) else _caller(real, real, "__call__")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(example_of(value), self._real)

    def __subclasscheck__(self, kind: Any) -> bool:
        return issubclass(constant(kind), self._real)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(self._real, type):  # an annotation
            return operator.getitem(self._real, constant(key))  # type: ignore[call-overload]
        return call_method(self._real, "__getitem__", key)

    def __iter__(self) -> Iterator[Any]:
        return map(wrapped, self._real)

    def __len__(self) -> int:
        return len(self._real)

    def __bool__(self) -> bool:
        return bool(self._real)

    def __hash__(self) -> int:
        return hash(self._real)

    def __copy__(self) -> Any:
        return self.copy() if hasattr(type(self._real), "copy") else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        return repr(self._real)

    def _operate(self, name: str, /, *args: Any) -> Any:
        """Call one of the methods behind Python's operators."""
        if not hasattr(type(self._real), name):
            return NotImplemented
        if isinstance(self._real, type):
            return getattr(type(self._real), name)(self._real, *constant(args))
        return call_method(self._real, name, *args)


def _caller(function: Any, owner: Any = None, name: str = "") -> Callable[..., Any]:
    """What calls a function, or the method of this name, by its rule."""
    if isinstance(owner, np.ufunc):
        return functools.partial(call, (owner, name))
    by_rule = functools.partial(call, function) if owner is None else functools.partial(call_method, owner, name)
    if not chance.may_draw(function):
        return by_rule

    def checked(*args: Any, **kwargs: Any) -> Any:
        chance.check_repeatable(function, args, kwargs)
        result = by_rule(*args, **kwargs)
        chance.note_result(result)
        return result

    return checked


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: self._operate(name, *args)


for _name in [
    *BINARY_OPERATORS,
    *[f"r{name}" for name in BINARY_OPERATORS],
    *COMPARISONS,
    *UNARY_OPERATORS,
    *["setitem", "contains", "next", "enter", "exit"],
]:
    setattr(LibraryObject, f"__{_name}__", _forwarded(f"__{_name}__"))

_STAND_INS: weakref.WeakValueDictionary[int, LibraryObject] = weakref.WeakValueDictionary()


def stand_in_for(real: Any) -> LibraryObject:
    """The one stand-in that a library's object has at a time, so that `is` keeps its meaning."""
    found = _STAND_INS.get(id(real))
    if found is None:
        found = _STAND_INS[id(real)] = LibraryObject(real)
    return found


@wrapper.register(object)
def _wrap_object(value: Any) -> Any:
    if type(value) in PLAIN or isinstance(value, StandIn):
        return value
    if isinstance(value, types.GeneratorType):
        return map(wrapped, value)
    return stand_in_for(value) if of_library(value) or type(value).__module__ == "random" else value
