"""Copies of a user's classes and of their instances.

The copy of a class derives from the copies of its bases, and not from the class itself. So `super()` and `isinstance`
keep their meaning, and no hook of the user's sees a new subclass.
"""

import abc
import collections
import enum
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

from fastlap.custom.recording.stand_ins.functions import StandInOf
from fastlap.custom.recording.stand_ins.origins import is_pythons, is_users, package_of
from fastlap.custom.recording.traced import of_library
from fastlap.custom.recording.traced.dispatch import PLAIN

# The bases, written in C, whose instances `Classes.instance` knows how to fill.
_KNOWN_BASES = (object, tuple, list, dict, collections.OrderedDict, types.SimpleNamespace)
_DROPPED_BASES = (typing.Generic, typing.Protocol, abc.ABC)
_DROPPED_MEMBERS = frozenset(
    ["__dict__", "__weakref__", "__slots__", "__del__", "__init_subclass__", "_abc_impl", "__abstractmethods__"]
)
_READING_ALL = frozenset(["__dict__", "__reduce_ex__", "__getstate__"])  # the last two serve the `copy` module
_HEAP_TYPE = 1 << 9  # the flag of a class that was made while the program ran


def can_copy(kind: type) -> bool:
    """Whether all of an instance's state is in its attributes, or in a built-in container."""
    if issubclass(kind, (type, enum.Enum, BaseException)) or getattr(kind, "__array_ufunc__", None) is not None:
        return False
    return all(base in _KNOWN_BASES or not _is_compiled(base) for base in kind.__mro__)


def _is_compiled(kind: type) -> bool:
    members = vars(kind)
    return isinstance(members.get("__new__"), types.BuiltinFunctionType) or not kind.__flags__ & _HEAP_TYPE


class _Later:
    """A class's attribute that gets its stand-in when it is first read."""

    def __init__(self, value: Any, of: StandInOf) -> None:
        self._value, self._of = value, of

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self._of(self._value)


class Classes:
    """Makes the copies for one recording. `copy_function` copies any function, even a library's."""

    def __init__(self, of: StandInOf, remember: Callable[[Any, Any], Any], copy_function: StandInOf) -> None:
        self._of, self._remember, self._copy_function = of, remember, copy_function
        self._classes: dict[type, type] = {}
        self._unread: dict[int, dict[str, Any]] = {}  # the real attributes of each copied instance, until they are read

    def copy(self, kind: type) -> type:
        if kind in self._classes:
            return self._classes[kind]
        is_own = not is_pythons(kind.__module__)  # the likes of SimpleNamespace need only a subclass
        bases = [self._base(base, kind) for base in kind.__bases__ if base not in _DROPPED_BASES] if is_own else [kind]
        if kind in self._classes:  # a method of a base has reached it
            return self._classes[kind]
        copy: Any = type(kind.__name__, tuple(bases), {"__module__": kind.__module__})
        self._classes[kind] = copy
        for name, member in vars(kind).items() if is_own else ():
            if name not in _DROPPED_MEMBERS and not isinstance(member, types.MemberDescriptorType):
                setattr(copy, name, self._member(member, copy, name))
        copy.__getattribute__ = self._reader(copy.__getattribute__)
        return copy

    def _base(self, base: type, kind: type) -> type:
        is_beside = package_of(base.__module__) == package_of(kind.__module__)
        return self.copy(base) if is_users(base.__module__) or is_beside else base

    def _member(self, member: Any, owner: type, name: str) -> Any:
        kind = type(member)
        if kind is types.FunctionType:
            return self._method(member, owner)
        if kind in (staticmethod, classmethod):
            return kind(self._method(member.__func__, owner))
        if kind is property:
            return property(*[self._method(one, owner) for one in (member.fget, member.fset, member.fdel)])
        if kind is functools.cached_property:
            cached = functools.cached_property(self._of(member.func))
            cached.__set_name__(owner, name)
            return cached
        if kind is functools.partialmethod:
            return kind(self._of(member.func), *self._of(member.args), **self._of(member.keywords))
        if kind in PLAIN or (name.startswith("__") and not callable(member) and not hasattr(kind, "__get__")):
            return member  # it describes the class, and holds no data of the model's
        if hasattr(kind, "__get__"):
            return self._of(member) if is_users(kind.__module__) or hasattr(member, "__wrapped__") else member
        return _Later(member, self._of)

    def _method(self, function: Any, owner: type) -> Any:
        """A library's function goes by its rule, unless the class that is being copied is the library's own."""
        if type(function) is types.FunctionType and of_library(function) and of_library(owner):
            return self._copy_function(function)
        return self._of(function)

    def _reader(self, read: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        """A `__getattribute__` that first gives an unread attribute its stand-in, unless it has been set since."""

        def read_attribute(instance: Any, name: str) -> Any:
            unread = self._unread.get(id(instance))
            if unread and (name in unread or name in _READING_ALL):
                attributes = object.__getattribute__(instance, "__dict__")
                for one in list(unread) if name in _READING_ALL else [name]:
                    if one in unread:
                        attributes.setdefault(one, self._of(unread.pop(one)))
            return read(instance, name)

        return read_attribute

    def instance(self, real: Any) -> Any:
        kind: Any = self.copy(type(real))
        base: Any = next(base for base in kind.__mro__ if base in _KNOWN_BASES)
        copy = tuple.__new__(kind, map(self._of, real)) if base is tuple else base.__new__(kind)
        self._remember(real, copy)
        self._unread[id(copy)] = _attributes_of(real)
        if base is list:
            list.extend(copy, map(self._of, list.__iter__(real)))
        elif isinstance(real, dict):
            for key, value in base.items(real):
                base.__setitem__(copy, key, self._of(value))
        return copy


def _attributes_of(instance: Any) -> dict[str, Any]:
    """Those in its dict and in its slots."""
    attributes = dict(vars(instance)) if type(instance).__dictoffset__ else {}
    for kind in type(instance).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(instance, name):
                attributes[name] = slot.__get__(instance)
    return attributes
