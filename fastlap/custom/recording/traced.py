"""The arrays and numbers that a function is given while it is recorded.

They are no subclass of NumPy's. So whatever would read a variable as a number, unseen, meets an error instead.
"""

import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastlap._core.tape.cells import entry, has_variable, single
from fastlap._core.tape.operation import Operation
from fastlap._util.types import Array
from fastlap.custom.recording import arithmetic
from fastlap.custom.recording.tape import Unsupported, current

Rule = TypeVar("Rule", bound=Callable[..., Any])

# How to record each library function, if a variable is among its arguments. The key of a ufunc's method, such as
# np.add.reduce, is the pair of the ufunc and the method's name.
RULES: dict[Any, Callable[..., Any]] = {}
# The same for the methods of libraries' objects, by the class and the method's name.
METHOD_RULES: dict[tuple[type, str], Callable[..., Any]] = {}
# The rules that run even if no argument is seen to hold a variable, as when one of them is a function of the user's.
ALWAYS: set[Callable[..., Any]] = set()

LIBRARIES = frozenset(["numpy", "scipy", "math", "fastlap"])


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
    real = getattr(*function) if type(function) is tuple else function
    return _dispatch(real, RULES.get(function), (), args, kwargs)


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """As `call`, for a method of a library's object."""
    rules = (METHOD_RULES[kind, name] for kind in type(owner).__mro__ if (kind, name) in METHOD_RULES)
    return _dispatch(getattr(owner, name), next(rules, None), (owner,), args, kwargs)


def _dispatch(real: Any, recorded: Any, owner: tuple[Any, ...], args: Any, kwargs: dict[str, Any]) -> Any:
    current().library_calls += 1
    if not (recorded in ALWAYS or varies(args) or (kwargs and varies(kwargs))):
        return wrapped(real(*constant(args), **constant(kwargs)))
    if recorded is None:
        name = getattr(real, "__qualname__", None) or getattr(real, "__name__", type(real).__name__)
        raise Unsupported(f"{name} cannot be recorded. Write it with arithmetic and elementary functions.")
    return recorded(*owner, *map(_real_object, args), **{key: _real_object(one) for key, one in kwargs.items()})


def _real_object(value: Any) -> Any:
    """The library's own object or class. A function keeps its stand-in, since a rule may call it on variables."""
    return value._real if type(value) is LibraryObject and not _is_function(value._real) else value


def _is_function(value: Any) -> bool:
    return isinstance(value, np.ufunc) or inspect.isroutine(value)


def of_library(value: Any) -> bool:
    """Whether it is a module, class, function or object of a library that has rules, and needs a stand-in."""
    if isinstance(value, np.generic | np.ndarray | np.dtype | BaseException):
        return False
    if isinstance(value, type) and issubclass(value, BaseException):
        return False
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in LIBRARIES
    owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    if owner is not None:
        return of_library(owner)
    home = value if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) else type(value)
    module = str(home.__module__)
    return module.partition(".")[0] in LIBRARIES and not module.startswith(__package__ or "")


class LibraryObject:
    """Stands in for a module, class, function or object of a library, whose functions and methods go by their rules."""

    __slots__ = ("_real",)
    __array_ufunc__ = None  # so that NumPy's operators leave the work to these

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):
            raise AttributeError(name)
        real = self._real
        member = getattr(real, name)
        if isinstance(real, np.ufunc) and callable(member):
            return functools.partial(call, (real, name))
        if inspect.isroutine(member) and not isinstance(real, types.ModuleType | type):
            return functools.partial(call_method, real, name)
        return wrapped(member)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        real = self._real
        owner = getattr(real, "__self__", None) if inspect.isroutine(real) else None
        if isinstance(owner, np.ufunc):
            return call((owner, real.__name__), *args, **kwargs)
        if not (owner is None or isinstance(owner, types.ModuleType | type)):
            return call_method(owner, real.__name__, *args, **kwargs)
        if isinstance(real, type) or _is_function(real):
            return call(real, *args, **kwargs)
        return call_method(real, "__call__", *args, **kwargs)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(constant(value), self._real)

    def __bool__(self) -> bool:
        return bool(self._real)


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: call_method(self._real, name, *args) if hasattr(self._real, name) else NotImplemented


for _name in ["add", "sub", "mul", "truediv", "pow", "matmul"]:
    setattr(LibraryObject, f"__{_name}__", _forwarded(f"__{_name}__"))
    setattr(LibraryObject, f"__r{_name}__", _forwarded(f"__r{_name}__"))
for _name in ["neg", "getitem", "len", "iter", "enter", "exit"]:
    setattr(LibraryObject, f"__{_name}__", _forwarded(f"__{_name}__"))


def varies(value: Any) -> bool:
    """Whether it holds a variable, at any depth of tuples, lists and dicts."""
    kind = type(value)
    if kind is TracedScalar:
        return True
    if kind is TracedArray:
        return has_variable(value.cells)
    if isinstance(value, tuple | list):
        return any(map(varies, value))
    if kind is dict:
        return any(map(varies, value.values()))
    return kind is np.ndarray and value.dtype == object and any(map(varies, value.flat))


def constant(value: Any) -> Any:
    """A value that holds no variable, with plain arrays in place of recording ones."""
    kind = type(value)
    if kind is TracedArray:
        return value.cells != 0 if value.boolean else value.cells
    if kind is LibraryObject:
        return value._real
    if kind is tuple or kind is list:
        return kind(map(constant, value))
    return {key: constant(part) for key, part in value.items()} if kind is dict else value


def wrapped(value: Any) -> Any:
    """A library's result, with recording arrays in place of plain ones, so that variables can be assigned into them."""
    kind = type(value)
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return TracedArray(value)
    if kind is tuple or kind is list:
        return kind(map(wrapped, value))
    return (
        LibraryObject(value) if kind not in _NUMBERS and not isinstance(value, tuple) and of_library(value) else value
    )


def cells_of(value: Any) -> Array:
    """The float64 cells of anything that NumPy would take for an array. They may be the value's own."""
    kind = type(value)
    if kind is TracedScalar:
        return np.array(entry(value.cell))
    if kind is TracedArray:
        return np.asarray(value.cells, dtype=np.float64)
    if isinstance(value, tuple | list):
        return np.array([entry(part.cell) if type(part) is TracedScalar else cells_of(part) for part in value])
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    if array.dtype == object and array.ndim:
        return cells_of(array.tolist())
    raise Unsupported(f"it computes with {array.dtype} values, and only real numbers can be recorded.")


def from_cells(cells: Array, boolean: bool = False) -> Any:
    """A recording array of these cells, or a number if they have no axis. `boolean` cells stand for truth values."""
    return TracedArray(cells, boolean) if cells.ndim else _number(cells.item(), boolean)


def as_array(value: Any) -> "TracedArray":
    """A recording array of float64 or of truth values, whether or not it holds a variable."""
    return TracedArray(cells_of(value), is_boolean(value))


def _number(cell_entry: float, boolean: bool) -> Any:
    cell = single(cell_entry)
    if type(cell) is int:
        return TracedScalar(cell, boolean)
    return np.bool_(cell) if boolean else np.float64(cell)


def is_boolean(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_boolean, value))
    return isinstance(value, bool) or getattr(value, "dtype", None) == np.bool_


def elementwise(name: str, *values: Any, boolean: bool = False) -> Any:
    """Record an operation of _core/simd/c/operations.h on any arrays or numbers."""
    return from_cells(arithmetic.broadcast(name, *map(cells_of, values)), boolean)


def record(operation: Operation, *values: Any) -> Any:
    """Record a compiled operation on these arrays, each flattened by rows. The result is flat."""
    inputs = [cells_of(value).flatten() for value in values]
    if any(map(has_variable, inputs)):
        return TracedArray(current().add(operation, *inputs))
    return wrapped(operation(*inputs))


def concrete(value: Any) -> Any:
    """The plain array that a value is at the point of recording. The path then holds only where it is the same."""
    if not varies(value):
        return constant(value)
    cells = cells_of(value)
    numbers = current().guard(cells.flatten()).reshape(cells.shape)
    return numbers != 0 if is_boolean(value) else numbers


def _has_own_operators(value: Any) -> bool:
    """Whether it has asked NumPy's arrays to leave their operators to it."""
    return getattr(type(value), "__array_ufunc__", False) is None


def _operator(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """The methods for an operator with the recording value on its left, and on its right."""

    def left(self: Any, other: Any) -> Any:
        return NotImplemented if _has_own_operators(other) else call(ufunc, self, other)

    return left, lambda self, other: call(ufunc, other, self)


def _method(function: Any) -> Callable[..., Any]:
    """The method that takes the same arguments as this function does after its first."""
    return lambda *args, **kwargs: call(function, *args, **kwargs)


class Traced:
    """What recording arrays and numbers share: NumPy's operators and methods, each by its function's rule."""

    __slots__ = ()
    __array_priority__ = __pandas_priority__ = 10_000  # so that other types' operators leave the work to these
    boolean: bool

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else (ufunc, method)
        if "out" not in kwargs or not varies([args, kwargs]):
            return call(function, *args, **kwargs)
        (out,), where = kwargs.pop("out"), kwargs.pop("where", True)
        result = call(function, *args, **kwargs)
        result = result if where is True else call(np.where, where, result, out)
        if type(out) is not TracedArray:  # as in `plain += variable`, which binds the name to the result
            return result
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    __add__, __radd__ = _operator(np.add)
    __sub__, __rsub__ = _operator(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder)
    __pow__, __rpow__ = _operator(np.power)
    __matmul__, __rmatmul__ = _operator(np.matmul)
    __and__, __rand__ = _operator(np.bitwise_and)
    __or__, __ror__ = _operator(np.bitwise_or)
    __xor__, __rxor__ = _operator(np.bitwise_xor)
    __lt__, __le__, __gt__, __ge__ = map(_method, [np.less, np.less_equal, np.greater, np.greater_equal])
    __eq__, __ne__ = map(_method, [np.equal, np.not_equal])
    __neg__, __pos__, __abs__, __invert__ = map(_method, [np.negative, np.positive, np.absolute, np.invert])

    sum, prod, mean, var, std = map(_method, [np.sum, np.prod, np.mean, np.var, np.std])
    max, min, any, all, argmax, argmin = map(_method, [np.max, np.min, np.any, np.all, np.argmax, np.argmin])
    cumsum, cumprod, dot, trace, clip, round = map(
        _method, [np.cumsum, np.cumprod, np.dot, np.trace, np.clip, np.round]
    )
    ravel, squeeze, swapaxes, diagonal = map(_method, [np.ravel, np.squeeze, np.swapaxes, np.diagonal])
    repeat, take, nonzero, argsort = map(_method, [np.repeat, np.take, np.nonzero, np.argsort])

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes: Any) -> Any:
        return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return call(np.ravel, self, order).copy()

    def copy(self, order: str = "C") -> Any:
        return call(np.copy, self, order)[()]

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return call(np.array, self, dtype, copy=copy or None)[()]

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def real(self) -> Any:
        return self

    def __bool__(self) -> bool:
        return bool(concrete(self if self.boolean or not varies(self) else self != 0))

    def __int__(self) -> int:
        return int(concrete(call(np.trunc, self) if varies(self) else self).item())

    def __index__(self) -> int:
        return int(self) if varies(self) else operator.index(constant(self))

    def __float__(self) -> float:
        if varies(self):
            raise Unsupported("it hands a parameter to code that wants a plain number. Use NumPy's function instead.")
        return float(constant(self))

    def __format__(self, specification: str) -> str:
        return repr(self) if varies(self) else format(constant(self), specification)


def _scalar_operator(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """As `_operator`, with a short way for two numbers, since a Python loop takes this one for every step."""
    ufunc, apply = getattr(np, name), arithmetic.apply

    def left(self: "TracedScalar", other: Any) -> Any:
        kind = type(other)
        if kind is TracedScalar and not other.boolean:
            return TracedScalar(apply(name, self.cell, other.cell))
        if kind in _NUMBERS:
            return TracedScalar(apply(name, self.cell, float(other)))
        return NotImplemented if _has_own_operators(other) else call(ufunc, self, other)

    def right(self: "TracedScalar", other: Any) -> Any:
        if type(other) in _NUMBERS:
            return TracedScalar(apply(name, float(other), self.cell))
        return call(ufunc, other, self)

    return left, right


_NUMBERS = frozenset([float, int, np.float64, np.int64])


class TracedScalar(Traced):
    """One variable, in the place of a `np.float64`, or of a `np.bool_` if it is `boolean`."""

    __slots__ = ("boolean", "cell")
    shape, ndim, size = (), 0, 1

    def __init__(self, cell: Any, boolean: bool = False) -> None:
        self.cell, self.boolean = cell, boolean

    __add__, __radd__ = _scalar_operator("add")
    __sub__, __rsub__ = _scalar_operator("subtract")
    __mul__, __rmul__ = _scalar_operator("multiply")
    __truediv__, __rtruediv__ = _scalar_operator("divide")
    __pow__, __rpow__ = _scalar_operator("power")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.bool_ if self.boolean else np.float64)

    def __getitem__(self, key: Any) -> Any:
        return TracedArray(cells_of(self), self.boolean)[key]

    __iter__ = None  # or Python would take it for a sequence

    def item(self) -> "TracedScalar":
        return self

    def __repr__(self) -> str:
        return "<a parameter>"


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def update(self: "TracedArray", other: Any) -> "TracedArray":
        self[...] = call(ufunc, self, other)
        return self

    return update


class TracedArray(Traced):
    """An array of `cells`, which it shares with its views as NumPy's arrays share their numbers.

    Cells of float64 may hold variables, and stand for truth values if it is `boolean`. Any other dtype is plain data.
    """

    __slots__ = ("boolean", "cells")

    def __init__(self, cells: NDArray[Any], boolean: bool = False) -> None:
        self.cells, self.boolean = cells, boolean

    shape = property(lambda self: self.cells.shape)
    ndim = property(lambda self: self.cells.ndim)
    size = property(lambda self: self.cells.size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.bool_) if self.boolean else self.cells.dtype

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, [np.add, np.subtract, np.multiply, np.divide])
    __ipow__, __iand__, __ior__ = map(_in_place, [np.power, np.bitwise_and, np.bitwise_or])

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        return map(self._part, self.cells)

    def __getitem__(self, key: Any) -> Any:
        return self._part(self.cells[key if type(key) is int else _plain_key(key)])

    def _part(self, part: Any) -> Any:
        """What indexing the cells has given."""
        if type(part) is np.float64:
            return _number(part, self.boolean) if self.boolean or part != part else part
        return TracedArray(part, self.boolean) if type(part) is np.ndarray else part

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.cells.dtype != np.float64:
            if not varies(value):
                self.cells[_plain_key(key)] = constant(value)
                return
            if self.cells.dtype != np.bool_:
                raise Unsupported(f"it stores a parameter in an array of {self.dtype}. Make that array of float64.")
            self.cells, self.boolean = cells_of(self), True
        if type(value) is TracedScalar and type(key) is int and not self.boolean:
            self.cells[key] = entry(value.cell)
        elif type(key) is TracedArray and key.boolean and key.shape == self.shape and np.ndim(cells_of(value)) == 0:
            self.cells[...] = cells_of(call(np.where, key, value, self))  # which needs no branch on the mask
        else:
            self.cells[_plain_key(key)] = cells_of(call(np.not_equal, value, 0) if self.boolean else value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Data as they are, and a mask by a branch on each entry. Other variables can only be held as objects."""
        if self.boolean or not varies(self):
            return np.array(concrete(self), dtype, copy=copy or None)
        objects = np.empty(self.size, object)
        objects[:] = list(TracedArray(self.cells.ravel()))
        return objects.reshape(self.shape).astype(dtype or object)

    def __getattr__(self, name: str) -> Any:
        """Any other attribute of an array, for data."""
        if name.startswith("__") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if varies(self):
            raise Unsupported(f"an array's {name} cannot be recorded. Use indexing and NumPy's functions instead.")
        member = getattr(constant(self), name)
        return _method(member) if callable(member) else wrapped(member)

    def item(self, *index: int) -> Any:
        found = self.cells.item(*index)
        return _number(found, self.boolean) if self.boolean or found != found else found

    def tolist(self) -> Any:
        if not varies(self):
            return constant(self).tolist()
        return [part.tolist() if self.ndim > 1 else part for part in self] if self.ndim else self.item()

    def fill(self, value: Any) -> None:
        self[...] = value

    def __repr__(self) -> str:
        return f"<an array of shape {self.shape} that depends on parameters>" if varies(self) else repr(constant(self))


def _plain_key(key: Any) -> Any:
    """An index without recording values. One that depends on a parameter is a branch."""
    if type(key) is tuple:
        return tuple(map(_plain_key, key))
    if not varies(key):
        return constant(key)
    numbers = concrete(key)
    return numbers if numbers.dtype == np.bool_ else numbers.astype(np.intp)
