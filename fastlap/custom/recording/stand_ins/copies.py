"""Chooses the stand-in for each value that a function reaches, and calls the function's copy."""

import collections
import copy
import enum
import functools
import inspect
import io
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlap.custom.arguments import Slot
from fastlap.custom.layout import ByName
from fastlap.custom.recording.stand_ins.builtins import REPLACEMENTS_BY_ID, silent
from fastlap.custom.recording.stand_ins.classes import Classes, can_copy
from fastlap.custom.recording.stand_ins.data import Data
from fastlap.custom.recording.stand_ins.functions import Functions, is_users_function
from fastlap.custom.recording.stand_ins.origins import is_pythons, is_transparent, is_users, package_of
from fastlap.custom.recording.tape import Unsupported, current
from fastlap.custom.recording.traced import LibraryObject, TracedArray, of_library, wrapped
from fastlap.custom.recording.traced.dispatch import LAST_RESORT, PLAIN, ReadOnly, StandIn
from fastlap.custom.recording.traced.libraries import home_of, stand_in_for

_REPORTS = frozenset(["debug", "info", "warning", "warn", "error", "exception", "critical", "log", "write", "flush"])


def call_copy(function: Callable[..., Any], args: tuple[Any, ...], variables: TracedArray, size: int) -> Any:
    """Call a copy of `function(v, *args)`. The first `size` variables are v, and the rest are those of the Slots.

    If it writes to a large array, which was lent and not copied, it is called again with copies of them all.
    """
    stand_ins = StandIns(variables[size:])
    try:
        return stand_ins.call(function, variables[:size].copy(), args)
    except ReadOnly:
        if not stand_ins.data.has_lent:
            raise
    return StandIns(variables[size:], copy_all=True).call(function, variables[:size].copy(), args)


class _Quiet(LibraryObject):
    """A logger, a stream or a module that reports. It stays silent, and so never holds on to a variable."""

    def __getattr__(self, name: str) -> Any:
        if name == "getLogger":
            return lambda *args: _Quiet(self._real.getLogger(*args))
        return silent if name in _REPORTS else super().__getattr__(name)


class StandIns:
    """Makes the stand-ins for one call. Each object gets one, however often it is reached."""

    def __init__(self, slots: Any = (), copy_all: bool = False) -> None:
        self._slots = slots
        self._made: dict[int, tuple[Any, Any]] = {}  # the real value is kept, so that its id is not used again
        self.data = Data(copy_all)
        self._functions = Functions(self.of, self._remember)
        self._classes = Classes(self.of, self._remember, self._functions.copy)

    def call(self, function: Callable[..., Any], v: TracedArray, args: tuple[Any, ...]) -> Any:
        """A refusal that the user's own code has caught is raised again."""
        token, refusals = LAST_RESORT.set(self.from_source), current().refusals
        refusals.clear()
        try:
            return self.of(function)(v, *self.of(args))
        finally:
            LAST_RESORT.reset(token)
            for refusal in refusals:  # a traceback starts at the frame that caught it
                if refusal.__traceback__ and is_users(str(refusal.__traceback__.tb_frame.f_globals.get("__name__"))):
                    raise refusal

    def of(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return value
        made = self._made.get(id(value))
        return made[1] if made else self._remember(value, self._new(value))

    def _remember(self, value: Any, stand_in: Any) -> Any:
        self._made[id(value)] = value, stand_in
        return stand_in

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray):
            return self._array(value)
        if kind in (tuple, frozenset):
            return value if PLAIN.issuperset(map(type, value)) else kind(map(self.of, value))
        if kind in _MUTABLE_CONTAINERS:
            return self._container(value)
        if kind is Slot:
            return self._slots[value.index]
        if isinstance(value, StandIn):
            return value
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        found = self._function(value) if callable(value) else None
        return self._object(value) if found is None else found

    def _array(self, array: NDArray[Any]) -> Any:
        if array.dtype == object:
            objects = self._remember(array, array.copy())
            for index, item in enumerate(array.flat):
                objects.flat[index] = self.of(item)
            return objects
        if type(array) in (np.ndarray, np.memmap, np.recarray):
            return self.data.of(array)
        found = wrapped(array)
        return found if isinstance(found, StandIn) else stand_in_for(array)

    def _container(self, real: Any) -> Any:
        container = self._remember(real, copy.copy(real))
        if isinstance(real, collections.defaultdict):
            container.default_factory = self.of(real.default_factory)
        items = [*real, *real.values()] if isinstance(real, dict) else real
        if PLAIN.issuperset(map(type, items)):
            return container
        container.clear()
        if isinstance(real, dict):
            for key, value in real.items():
                container[self.of(key)] = self.of(value)
        else:
            (container.update if isinstance(real, set) else container.extend)(map(self.of, real))
        return container

    def _module(self, module: types.ModuleType) -> Any:
        if is_users(module.__name__) or module.__name__ == "builtins":
            return self._functions.module(module)
        if module.__name__ in ("logging", "warnings"):
            return _Quiet(module)
        return module if is_transparent(module.__name__) else stand_in_for(module)

    def _class(self, kind: type) -> Any:
        if id(kind) in REPLACEMENTS_BY_ID:
            return REPLACEMENTS_BY_ID[id(kind)]
        if is_transparent(kind.__module__) or issubclass(kind, BaseException) or _is_enum(kind):
            return kind
        return self._classes.copy(kind) if _is_users_class(kind) else stand_in_for(kind)

    def _function(self, function: Any) -> Any:
        """The stand-in for any kind of function, or None for an object that is only callable."""
        kind = type(function)
        if id(function) in REPLACEMENTS_BY_ID:
            return REPLACEMENTS_BY_ID[id(function)]
        if kind is types.FunctionType and is_users_function(function):
            return self._functions.copy(function)
        if kind is ByName:
            return ByName(self.of(function.function), function.layout, "value")
        if kind is functools.partial:
            return functools.partial(self.of(function.func), *self.of(function.args), **self.of(function.keywords))
        if kind is np.vectorize:
            vectorizer = copy.copy(function)
            vectorizer.pyfunc = self.of(function.pyfunc)
            return LibraryObject(vectorizer)
        if package_of(kind.__module__) == "numba" and not of_library(source := _source_of_jitted(function)):
            return self.of(source) if hasattr(function, "py_func") else LibraryObject(np.vectorize(self.of(source)))
        if kind in (types.MethodType, types.BuiltinMethodType) and not isinstance(function.__self__, _NO_OWNER):
            return self._bound(function)
        if not hasattr(kind, "__get__") or of_library(function) or not hasattr(function, "__wrapped__"):
            return None
        if hasattr(function, "cache_info"):
            return self._functions.cached(function)
        if kind is types.FunctionType and is_users(str(function.__module__)):
            if hasattr(function, "dispatch"):
                return self._functions.dispatching(function)
            return self._functions.rewrap(function)
        return None

    def _bound(self, method: Any) -> Any:
        owner = self.of(method.__self__)
        if isinstance(owner, StandIn) or type(method) is types.BuiltinMethodType:
            return getattr(owner, method.__name__)
        return types.MethodType(self.of(method.__func__), owner)

    def _object(self, value: Any) -> Any:
        kind, home = type(value), home_of(value)
        if isinstance(value, (np.generic, np.dtype, BaseException)) or _is_enum(kind):
            return copy.copy(value) if isinstance(value, np.void) else value
        if of_library(value):
            return wrapped(value)
        if _is_users_class(kind) or (is_pythons(home) and kind.__name__ in _PYTHONS_HOLDERS):
            return self._classes.instance(value)
        if package_of(home) in ("logging", "warnings", "_warnings") or isinstance(value, io.IOBase):
            return silent if callable(value) else _Quiet(value)
        if isinstance(value, Iterator) and is_transparent(home):
            raise Unsupported("it reads from an iterator that outlives the call. Pass a list or an array instead.")
        if kind is types.MappingProxyType:
            return types.MappingProxyType(self.of(dict(value)))
        is_inert = inspect.isroutine(value) or not hasattr(value, "__setitem__")
        if (is_transparent(home) and is_inert) or isinstance(value, (int, float, str)):
            return value
        return stand_in_for(value)

    def from_source(self, function: Any) -> Any:
        """A copy of a function, class or method that NumPy has written in Python, made as if it were the user's."""
        if package_of(home_of(function)) != "numpy":
            return None
        if isinstance(function, type):
            return self._classes.copy(function) if can_copy(function) else None
        if isinstance(function, types.MethodType):
            owner = function.__self__
            if isinstance(owner, type) or not can_copy(type(owner)):
                return None
            made = self._made.get(id(owner))
            instance = self._classes.instance(owner)
            # The copy serves this one call. Elsewhere the object still goes by its library's rules.
            self._remember(owner, made[1] if made else stand_in_for(owner))
            return getattr(instance, function.__name__)
        source = inspect.unwrap(function)
        if not isinstance(source, types.FunctionType):
            return None
        found = self._functions.copy(source)
        self._remember(source, stand_in_for(source))
        return found


_MUTABLE_CONTAINERS = frozenset(
    [list, dict, set, collections.deque, collections.defaultdict, collections.OrderedDict, collections.Counter]
)
# The classes of Python's own whose instances only hold values in their attributes.
_PYTHONS_HOLDERS = frozenset(["SimpleNamespace", "Namespace", "ChainMap", "UserDict", "UserList"])
_NO_OWNER = (types.ModuleType, type(None))


def _is_enum(kind: type) -> bool:
    return issubclass(kind, enum.Enum)


def _is_users_class(kind: type) -> bool:
    return is_users(kind.__module__) and can_copy(kind) and not any(map(of_library, kind.__mro__))


def _source_of_jitted(function: Any) -> Any:
    return getattr(function, "py_func", None) or getattr(function, "__wrapped__", function)
