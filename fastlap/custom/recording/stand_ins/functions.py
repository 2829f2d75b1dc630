"""Copies of a user's functions and modules. A copy has the same code, and stand-ins for all the names that it reads."""

import builtins
import contextlib
import dis
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from fastlap.custom.recording.rules import load_rules
from fastlap.custom.recording.stand_ins.builtins import REPLACEMENTS
from fastlap.custom.recording.stand_ins.forks import Forks
from fastlap.custom.recording.stand_ins.origins import is_users
from fastlap.custom.recording.stand_ins.rewriting import FORKS, rewritten
from fastlap.custom.recording.tape import Unsupported, current
from fastlap.custom.recording.traced import TracedScalar, constant, varies
from fastlap.custom.recording.traced.dispatch import PLAIN

StandInOf = Callable[[Any], Any]

# The interpreter reads these from a function's globals without asking `__missing__`.
_EAGER_NAMES = ("__name__", "__package__", "__spec__", "__file__", "__loader__")
_ENTER_HANDLER = dis.opmap["PUSH_EXC_INFO"]  # the instruction with which every handler begins


class Namespace(dict[str, Any]):
    """The globals of one module's copied functions. Each gets its stand-in when it is first read."""

    def __init__(self, real: dict[str, Any], of: StandInOf, built_in: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _EAGER_NAMES if name in real}, __builtins__=built_in)
        self._real, self._of, self._built_in = real, of, built_in

    def __missing__(self, name: str) -> Any:
        value = self[name] = self._of(self._real[name]) if name in self._real else self._built_in[name]
        return value

    def read_now(self, names: frozenset[str] | None) -> None:
        """Make the stand-ins of these globals, or of all, for code that takes this for a plain dict."""
        for name in list(self._real) if names is None else names & self._real.keys():
            with contextlib.suppress(Unsupported):  # that matters only if the name is used
                self[name]


class Module:
    """A user's module, whose attributes are the globals of its copied functions."""

    def __init__(self, real: types.ModuleType, namespace: Namespace, of: StandInOf) -> None:
        vars(self).update(_real=real, _namespace=namespace, _of=of)

    def __getattr__(self, name: str) -> Any:
        if name not in self._namespace:
            self._namespace[name] = self._of(getattr(self._real, name))
        return self._namespace[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self._namespace[name] = value


class Functions:
    """Makes the copies for one recording. `remember` is told of each before it is filled, since it may reach itself."""

    def __init__(self, of: StandInOf, remember: Callable[[Any, Any], Any]) -> None:
        self._of, self._remember = of, remember
        self._namespaces: dict[int, Namespace] = {}
        self._cells: dict[int, types.CellType] = {}
        self._built_in = vars(builtins) | REPLACEMENTS | {"__import__": self._import, FORKS: Forks()}

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        module = __import__(*args, **kwargs)
        load_rules()
        return self._of(module)

    def _namespace(self, real: dict[str, Any]) -> Namespace:
        if id(real) not in self._namespaces:
            self._namespaces[id(real)] = Namespace(real, self._of, self._built_in)
        return self._namespaces[id(real)]

    def module(self, real: types.ModuleType) -> Module:
        return Module(real, self._namespace(vars(real)), self._of)

    def copy(self, function: types.FunctionType) -> types.FunctionType:
        current().may_catch |= _has_handler(function.__code__)
        namespace = self._namespace(function.__globals__)
        cells = function.__closure__ or ()
        new_cells = [cell for cell in cells if id(cell) not in self._cells]  # functions may share a cell
        self._cells.update({id(cell): types.CellType() for cell in new_cells})
        closure = tuple(self._cells[id(cell)] for cell in cells)
        code = function.__code__
        if lines := frozenset(line.number for line in current().forked if line.code.co_filename == code.co_filename):
            code = rewritten(code, lines)
        copy = self._remember(function, types.FunctionType(code, namespace, function.__name__, None, closure))
        for cell in new_cells:
            with contextlib.suppress(ValueError):  # the cell is empty
                self._cells[id(cell)].cell_contents = self._of(cell.cell_contents)
        copy.__defaults__, copy.__kwdefaults__ = self._of(function.__defaults__), self._of(function.__kwdefaults__)
        vars(copy).update(self._of(vars(function)))
        namespace.read_now(_names_read_directly(function.__code__))
        return copy

    def rewrap(self, wrapper: types.FunctionType) -> types.FunctionType:
        """A library's decorator, such as np.errstate, around the copy of the user's function that it wraps."""
        closure = []
        for cell in wrapper.__closure__ or ():
            is_wrapped = cell.cell_contents is wrapper.__wrapped__  # type: ignore[attr-defined]
            closure.append(types.CellType(self._of(cell.cell_contents)) if is_wrapped else cell)
        copy = types.FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, tuple(closure))
        copy.__kwdefaults__ = wrapper.__kwdefaults__
        return copy

    def cached(self, function: Any) -> Callable[..., Any]:
        """A function under `lru_cache`. Its own cache serves plain arguments, and a new one serves variables."""
        results: dict[Any, Any] = {}

        def with_own_cache(*args: Any, **kwargs: Any) -> Any:
            if all(type(value) in PLAIN for value in (*args, *kwargs.values())):
                return self._of(function(*args, **kwargs))
            key = _cache_key((args, tuple(kwargs.items())))
            if key not in results:
                results[key] = self._of(function.__wrapped__)(*args, **kwargs)
            return results[key]

        return with_own_cache

    def dispatching(self, function: Any) -> Callable[..., Any]:
        """A function under `singledispatch`."""
        kind_of = REPLACEMENTS["type"]

        def dispatch(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            chosen = function.dispatch(constant(kind_of(first)))
            return self._of(chosen)(first, *args, **kwargs)

        return dispatch


def _cache_key(value: Any) -> Any:
    if type(value) is TracedScalar:
        return TracedScalar, value.cell
    return tuple(map(_cache_key, value)) if isinstance(value, tuple) and varies(value) else value


@functools.lru_cache(maxsize=1024)
def _names_read_directly(code: types.CodeType) -> frozenset[str] | None:
    """The body of a class does not go through `__missing__`. Nor does `eval`, which may read any name: that is None."""
    inner = [_names_read_directly(one) for one in code.co_consts if isinstance(one, types.CodeType)]
    if None in inner or "eval" in code.co_names or "exec" in code.co_names:
        return None
    return frozenset(() if code.co_flags & inspect.CO_OPTIMIZED else code.co_names).union(*filter(None, inner))


def _has_handler(code: types.CodeType) -> bool:
    """Whether it or a function inside it has a `try` or a `with`."""
    inner = (one for one in code.co_consts if isinstance(one, types.CodeType))
    return _ENTER_HANDLER in code.co_code[::2] or any(map(_has_handler, inner))


def is_users_function(function: types.FunctionType) -> bool:
    return is_users(str(function.__globals__.get("__name__")))
