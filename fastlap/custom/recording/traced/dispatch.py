"""Sends a call of a library to its rule if an argument holds a variable, and otherwise to the library itself."""

import functools
import importlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from fastlap.custom.recording.tape import Unsupported, current

Rule = TypeVar("Rule", bound=Callable[..., Any])

# How to record each library function, if a variable is among its arguments. The key of a ufunc's method, such as
# np.add.reduce, is the pair of the ufunc and the method's name.
RULES: dict[Any, Callable[..., Any]] = {}
# The same for the methods of libraries' objects, by the class and the method's name.
METHOD_RULES: dict[tuple[type, str], Callable[..., Any]] = {}
# The rules that run even if no argument is seen to hold a variable, as when one of them is a function of the user's.
ALWAYS: set[Callable[..., Any]] = set()
# Modules of rules that are imported only once a function or class without a rule is met, by how its public name begins.
DEFERRED: dict[str, str] = {}

# Given a library's function that has no rule, this returns something to run on the variables instead, or None.
LAST_RESORT: ContextVar[Callable[[Any], Any] | None] = ContextVar("last_resort", default=None)

NUMBERS = frozenset([float, int, np.float64, np.int64])
# The commonest types that need no stand-in and hold none.
PLAIN = NUMBERS | {bool, np.bool_, str, bytes, complex, range, type(None), type(...)}
# The types that a rule can be given as they are. The recording arrays add themselves.
READY: set[Any] = {*PLAIN, np.ndarray}


class NoRule(Unsupported):
    """A library's `function` was given a variable, and has no rule."""

    def __init__(self, function: Any) -> None:
        self.function = function
        super().__init__(f"{name_of(function)} cannot be recorded.")


class ReadOnly(Unsupported):
    """The function wrote to a read-only array, which may be a view of the user's own."""

    def __init__(self) -> None:
        super().__init__("it writes to an array that another object owns. Write to a copy.")


class NeedsFloats(Unsupported):
    """A variable was stored in an array whose dtype cannot hold it."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(f"it stores a parameter in an array of {dtype}. Make that array with dtype=float.")


class NeedsNumber(Unsupported):
    """Code that has no stand-in asked for a variable's value."""

    def __init__(self) -> None:
        super().__init__("it hands a parameter to compiled code that wants a plain number. Write that step with NumPy.")


class StandIn:
    """Anything that takes the place of a real value while a function is recorded."""

    __slots__ = ()

    def holds_variable(self) -> bool:
        raise NotImplementedError

    def as_constant(self) -> Any:
        """The real value, if it holds no variable."""
        return self

    def as_example(self) -> Any:
        """A real value of the same type, shape and dtype, whose numbers mean nothing."""
        return self.as_constant()

    def for_rule(self) -> Any:
        """What a rule is given in its place."""
        return self


class ArrayLike(StandIn):
    """An array with conventions of its own, such as labels or a mask, of which the rules know nothing."""

    __slots__ = ()

    def as_plain(self) -> Any:
        """The recording array that `np.asarray` would make of it."""
        raise NotImplementedError

    def result_of(
        self, function: Any, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """The result of a library's function, among whose arguments this is. `proceed` records it on other ones."""
        raise NotImplementedError

    def plainly(self, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a function on plain arrays in place of every ArrayLike."""
        return proceed(*map(as_plain, args), **{key: as_plain(one) for key, one in kwargs.items()})


def as_plain(value: Any) -> Any:
    """A value without the conventions of an ArrayLike."""
    return value.as_plain() if isinstance(value, ArrayLike) else value


def rule(*functions: Any, always: bool = False) -> Callable[[Rule], Rule]:
    """Declare how to record these functions. The rule gets the arguments as they were given."""
    return _registrar(RULES, functions, always)


def method_rule(kind: type, *names: str, always: bool = False) -> Callable[[Rule], Rule]:
    """Declare how to record these methods of a library's class and its subclasses. The rule gets the object first."""
    return _registrar(METHOD_RULES, [(kind, name) for name in names], always)


def _registrar(table: dict[Any, Callable[..., Any]], keys: Any, always: bool) -> Callable[[Rule], Rule]:
    def register(recorded: Rule) -> Rule:
        table.update(dict.fromkeys(keys, recorded))
        if always:
            ALWAYS.add(recorded)
        return recorded

    return register


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function: by its rule if an argument holds a variable, and otherwise as it is."""
    if not kwargs and READY.issuperset(map(type, args)) and any(map(varies, args)):
        recorded = RULES.get(function)
        if recorded is not None and len(args) <= getattr(function, "nin", len(args)):  # the commonest case by far
            current().library_calls += 1
            return recorded(*args)
    if type(function) is np.ufunc and (kwargs or len(args) > function.nin):
        return _call_ufunc(function, args, kwargs)
    if kwargs.get("out") is not None:
        out = kwargs.pop("out")
        return _stored(call(function, *args, **kwargs), out, True)
    kwargs.pop("out", None)
    real = getattr(*function) if type(function) is tuple else function
    if function not in RULES:
        _load_deferred_rules(real)
    return _dispatch(real, RULES.get(function), args, kwargs)


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """As `call`, for a method of a library's object."""
    recorded = _method_rule_for(owner, name)
    if recorded is None and _load_deferred_rules(type(owner)):
        recorded = _method_rule_for(owner, name)
    return _dispatch(getattr(owner, name), recorded, args, kwargs, (owner,))


def _method_rule_for(owner: Any, name: str) -> Callable[..., Any] | None:
    return next((METHOD_RULES[kind, name] for kind in type(owner).__mro__ if (kind, name) in METHOD_RULES), None)


def _load_deferred_rules(definition: Any) -> bool:
    """Import the deferred rules that may serve this function or class, and say whether there are any."""
    public_module = str(getattr(definition, "__module__", "")).partition("._")[0]
    name = f"{public_module}.{getattr(definition, '__name__', '')}"
    modules = [importlib.import_module(module) for start, module in DEFERRED.items() if name.startswith(start)]
    return bool(modules)


def _call_ufunc(ufunc: np.ufunc, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Deal with the keywords that all ufuncs take, so that their rules need not."""
    out, where = kwargs.pop("out", args[ufunc.nin :] or None), kwargs.pop("where", True)
    args = args[: ufunc.nin]
    if varies(args):
        kwargs = {key: one for key, one in kwargs.items() if key not in ("casting", "order", "subok")}
        if "dtype" in kwargs and np.dtype(constant(kwargs["dtype"])).kind == "f":
            del kwargs["dtype"]
            args = tuple(call(np.multiply, one, 1.0) for one in args)
    result = _dispatch(ufunc, RULES.get(ufunc), args, kwargs)
    if out is ...:  # which asks for an array, even without an axis
        return call(np.asarray, result)
    return result if out is None else _stored(result, out, where)


def _stored(result: Any, out: Any, where: Any) -> Any:
    """Write a result to `out`, which may be an array or a tuple of them, and return that."""
    if type(out) is tuple:
        parts = zip(result if len(out) > 1 else [result], out, strict=True)
        stored = tuple(part if array is None else _stored(part, array, where) for part, array in parts)
        return stored if len(out) > 1 else stored[0]
    if where is not True:
        result = call(np.where, where, result, out)
    if isinstance(out, np.ndarray) and varies(result):  # as in a rule's `plain += variable`, which rebinds the name
        return result
    out[...] = result
    return out


def _dispatch(real: Any, recorded: Any, args: Any, kwargs: dict[str, Any], owner: tuple[Any, ...] = ()) -> Any:
    current().library_calls += 1
    if not (varies(args) or (kwargs and varies(kwargs))):
        if recorded not in ALWAYS:
            return as_it_is(real, args, kwargs)
    else:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) not in PLAIN and isinstance(adopted(value), ArrayLike):
                proceed = functools.partial(_again, real, recorded, owner)
                args, kwargs = tuple(map(adopted, args)), {key: adopted(one) for key, one in kwargs.items()}
                return adopted(value).result_of(real, proceed, args, kwargs)
    if recorded is None:
        return by_last_resort(real, args, kwargs)
    return recorded(*owner, *map(_for_rule, args), **{key: _for_rule(one) for key, one in kwargs.items()})


def _again(real: Any, recorded: Any, owner: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
    return _dispatch(real, recorded, args, kwargs, owner)


def _for_rule(value: Any) -> Any:
    return value.for_rule() if isinstance(value, StandIn) else value


def as_it_is(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The library's own result for arguments that hold no variable."""
    try:
        result = function(*map(constant, args), **constant(kwargs))
    except ValueError as error:
        if "read-only" in str(error):
            raise ReadOnly from None
        if any(type(one) is NeedsNumber for one in current().refusals):  # compiled code has gone on despite it
            raise NoRule(function) from None
        raise
    except (NeedsNumber, SystemError):  # a function among the arguments has returned a variable to compiled code
        raise NoRule(function) from None
    if type(result) is np.ndarray and args and type(args[0]) not in READY and _is_part_of(result, args[0]):
        result = result.view()
        result.flags.writeable = False
    return wrapped(result)


def _is_part_of(array: Any, value: Any) -> bool:
    """Whether it shares memory with a library's object, such as a Series, which may be the user's own."""
    real = constant(value) if isinstance(value, StandIn) else None
    return hasattr(type(real), "__array__") and np.may_share_memory(array, np.asarray(real))


def by_last_resort(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a library's function from its own Python source, if that is possible."""
    find = LAST_RESORT.get()
    substitute = find(function) if find else None
    if substitute is None:
        raise NoRule(function)
    try:
        return substitute(*args, **kwargs)
    except (Exception, NoRule) as error:
        raise NoRule(function) from error


def name_of(function: Any) -> str:
    """A library's function or method, much as a user would write it."""
    name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    if owner is None or type(owner) is type(np):
        return name
    owner_name = getattr(owner, "__name__", None) or getattr(owner, "name", None)
    return f"{owner_name if isinstance(owner_name, str) else type(owner).__name__}.{name}"


def varies(value: Any) -> bool:
    """Whether it holds a variable, at any depth of tuples, lists and dicts."""
    if type(value) in PLAIN:
        return False
    if isinstance(value, StandIn):
        return value.holds_variable()
    if isinstance(value, (tuple, list)):
        return any(map(varies, value))
    if isinstance(value, dict):
        return any(map(varies, value.values()))
    if type(value) is slice:
        return varies((value.start, value.stop, value.step))
    return type(value) is np.ndarray and value.dtype == object and any(map(varies, value.flat))


def constant(value: Any) -> Any:
    """A value that holds no variable, with real values in place of stand-ins."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if isinstance(value, StandIn):
        return value.as_constant()
    if kind is tuple or kind is list:
        return kind(map(constant, value))
    return {key: constant(part) for key, part in value.items()} if kind is dict else value


def example_of(value: Any) -> Any:
    """A real value of the same type, shape and dtype, for questions that do not depend on its numbers."""
    if isinstance(value, StandIn):
        return value.as_example()
    return type(value)(map(example_of, value)) if type(value) in (tuple, list) else value


def wrapped(value: Any) -> Any:
    """A library's result as a stand-in, so that variables can be assigned into it or handed to its methods."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind is tuple or kind is list:
        return kind(map(wrapped, value))
    if kind is dict:
        return {key: wrapped(part) for key, part in value.items()}
    if isinstance(value, tuple) and hasattr(kind, "_make") and not getattr(value, "__dict__", None):
        return kind._make(map(wrapped, value))
    return wrapper(value)


@functools.singledispatch
def wrapper(value: Any) -> Any:
    """The stand-in for a library's value. Each kind of stand-in registers the types that it serves."""
    return value


# The types of real values whose stand-ins are ArrayLike.
ARRAY_LIKES: list[type] = []


def adopted(value: Any) -> Any:
    """The stand-in for a real Series or the like, which a library may have handed to a function of the user's."""
    if isinstance(value, StandIn) or type(value) in PLAIN or type(value) is np.ndarray:
        return value
    return wrapper(value) if isinstance(value, tuple(ARRAY_LIKES)) else value
