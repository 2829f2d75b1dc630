"""The arrays and numbers that a function is given while it is recorded.

They are no subclass of NumPy's. So whatever would read a variable as a number, unseen, meets an error instead.
"""

import numbers
import operator
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlap._core.tape.cells import entry, has_variable, single
from fastlap._core.tape.operation import Operation
from fastlap._util.types import Array
from fastlap.custom.recording import arithmetic
from fastlap.custom.recording.tape import Line, Unsupported, current
from fastlap.custom.recording.traced.dispatch import (
    NUMBERS,
    READY,
    RULES,
    ArrayLike,
    NeedsFloats,
    ReadOnly,
    adopted,
    as_it_is,
    call,
    constant,
    varies,
    wrapped,
    wrapper,
)
from fastlap.custom.recording.traced.methods import Traced, as_method, operator_methods


def cells_of(value: Any) -> Array:
    """The float64 cells of anything that NumPy would take for an array. They may be the value's own."""
    kind = type(value)
    if kind is TracedScalar:
        return np.array(entry(value.cell))
    if kind is TracedArray:
        array = value.cells
    elif kind is np.ndarray or kind in NUMBERS:
        array = np.asarray(value)
    elif isinstance(value, (tuple, list)):
        return np.array([_entries_of(part) for part in value], dtype=np.float64)
    elif isinstance(value := adopted(value), ArrayLike):
        return cells_of(value.as_plain())
    else:
        array = _foreign_array(constant(value))
    if array.dtype.kind in "biuf":
        return np.asarray(array, dtype=np.float64)
    if array.dtype == object and (array.ndim or isinstance(array.item(), Traced)):
        return cells_of(array.tolist())
    if array.dtype == object and isinstance(array.item(), numbers.Real):
        return array.astype(np.float64)
    if array.dtype.kind == "c":
        raise Unsupported("it computes with complex numbers. Write the real and imaginary parts apart.")
    found = type(array.item()).__name__ if array.dtype == object else array.dtype
    raise Unsupported(f"it combines a parameter with a value of type {found}. Convert that to an array of floats.")


def _entries_of(value: Any) -> Any:
    kind = type(value)
    return entry(value.cell) if kind is TracedScalar else value if kind in NUMBERS else cells_of(value)


def _foreign_array(value: Any) -> NDArray[Any]:
    """A type that overrides NumPy's ufuncs may have units or labels, which a plain array would silently lose."""
    kind = type(value)
    handler = getattr(kind, "__array_ufunc__", None)
    if handler not in (None, np.ndarray.__array_ufunc__) and not kind.__module__.startswith("pandas"):
        raise Unsupported(f"it combines a parameter with a {kind.__name__}. Convert that with np.asarray first.")
    return np.asarray(value)


def from_cells(cells: Array, boolean: bool = False) -> Any:
    """A recording array of these cells, or a number if they have no axis. `boolean` cells stand for truth values."""
    return TracedArray(cells, boolean) if cells.ndim else _number(single(cells.item()), boolean)


def as_array(value: Any) -> "TracedArray":
    """A recording array of float64 or of truth values, whether or not it holds a variable."""
    return TracedArray(cells_of(value), is_boolean(value))


def array_or_number(value: Any) -> Any:
    """As `as_array`, but a value without an axis becomes a number. Either way its operators are NumPy's."""
    return value if type(value) is TracedScalar else as_array(value)[()]


def _number(cell: int | float, boolean: bool) -> Any:
    if type(cell) is int:
        return TracedScalar(cell, boolean)
    return np.bool_(cell) if boolean else np.float64(cell)


def is_boolean(value: Any) -> bool:
    if type(value) is TracedScalar:
        return value.boolean
    if type(value) is TracedArray:
        return value.boolean or value.cells.dtype.kind == "b"
    if isinstance(value, (tuple, list)):
        return bool(value) and all(map(is_boolean, value))
    return isinstance(value, bool) or getattr(getattr(value, "dtype", None), "kind", None) == "b"


def elementwise(name: str, *values: Any, boolean: bool = False) -> Any:
    """Record an operation of _core/simd/c/operations.h on any arrays or numbers."""
    cells = []
    for value in values:
        if type(value) is TracedScalar:
            cells.append(value.cell)
        elif type(value) in NUMBERS:
            cells.append(float(value))
        else:
            arrays = list(map(cells_of, values))
            return from_cells(laid_out_like(arrays, arithmetic.broadcast(name, *arrays)), boolean)
    return _number(arithmetic.apply(name, *cells), boolean)


def laid_out_like(operands: list[Array], cells: Array) -> Array:
    """A result in the memory order that NumPy would give it, which decides whether its `ravel` is a view or a copy."""
    if (
        cells.ndim < 2
        or not cells.size
        or (cells.flags.c_contiguous and all(one.flags.c_contiguous for one in operands))
    ):
        return cells
    arrays: list[Any] = [*operands, None]  # the iterator allocates the last as a ufunc does
    result = np.nditer(arrays).operands[-1]
    result[...] = cells
    return result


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
    found = current().guard(cells.flatten()).reshape(cells.shape)
    if current().decide is None:
        current().branches.setdefault(_users_line(), []).append(found.tobytes())
    return found != 0 if is_boolean(value) else found


def _users_line() -> Line:
    """The innermost line that is running outside the recorder and NumPy."""
    frame: Any = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("fastlap.", "numpy.")):
        frame = frame.f_back
    return Line(frame.f_code, frame.f_lineno, str(frame.f_globals.get("__name__")))


def raise_if(condition: Any, error: Exception) -> None:
    """Raise the error where a single truth value holds, as `if` would, but with one guard for all such checks."""
    tape = current()
    # A solver's function, such as an ODE's right-hand side, takes its own branches.
    if tape.faults is not None and type(condition) is TracedScalar and tape.decide is None:
        tape.faults.append(condition.cell)
    elif condition:
        raise error


def _scalar_operator(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """As `operator_methods`, with a short way for two numbers, since a Python loop takes this one for every step."""
    (general_left, general_right), apply = operator_methods(getattr(np, name)), arithmetic.apply

    def left(self: "TracedScalar", other: Any) -> Any:
        kind = type(other)
        if kind is TracedScalar and not (other.boolean and self.boolean):
            return TracedScalar(apply(name, self.cell, other.cell))
        if kind in NUMBERS:
            return TracedScalar(apply(name, self.cell, float(other)))
        if name == "multiply" and isinstance(other, (list, tuple)):  # it counts repetitions
            return other * operator.index(self)
        if kind is TracedScalar and name == "add":
            raise Unsupported(
                "it adds two comparisons, which is a count in Python and an `or` in NumPy. Write int(a) + int(b), or "
                "a | b."
            )
        return general_left(self, other)

    def right(self: "TracedScalar", other: Any) -> Any:
        if type(other) in NUMBERS:
            return TracedScalar(apply(name, float(other), self.cell))
        if name == "multiply" and isinstance(other, (list, tuple)):
            return left(self, other)
        return general_right(self, other)

    return left, right


def _scalar_comparisons(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """The methods for a comparison and for its mirror image, with the same short way."""
    forwards, _ = operator_methods(getattr(np, name))
    backwards, _ = operator_methods(getattr(np, name.replace("less", "greater")))

    def below(self: "TracedScalar", other: Any) -> Any:
        return elementwise(name, self, other, boolean=True) if type(other) in NUMBERS else forwards(self, other)

    def above(self: "TracedScalar", other: Any) -> Any:
        return elementwise(name, other, self, boolean=True) if type(other) in NUMBERS else backwards(self, other)

    return below, above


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

    __lt__, __gt__ = _scalar_comparisons("less")
    __le__, __ge__ = _scalar_comparisons("less_equal")

    def __abs__(self) -> "TracedScalar":
        return TracedScalar(arithmetic.apply("absolute", self.cell), self.boolean)

    def __neg__(self) -> "TracedScalar":
        return TracedScalar(arithmetic.apply("negative", self.cell))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        """An entry of the data times a variable comes here, so it too has a short way."""
        if type(args[0]) in NUMBERS and ufunc in _ARITHMETIC and method == "__call__" and not kwargs:
            return TracedScalar(arithmetic.apply(_ARITHMETIC[ufunc], float(args[0]), self.cell))
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def holds_variable(self) -> bool:
        return True

    def as_example(self) -> Any:
        return self.dtype.type(1)

    def as_concrete(self) -> Any:
        return concrete(self)

    def _like_self(self, array: Any) -> Any:
        return array[()]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.bool_ if self.boolean else np.float64)

    def __getitem__(self, key: Any) -> Any:
        return TracedArray(cells_of(self), self.boolean)[key]

    __iter__ = None  # or Python would take it for a sequence

    def item(self) -> "TracedScalar":
        return self

    tolist = item

    def is_integer(self) -> Any:
        return self % 1 == 0

    def __round__(self, digits: int | None = None) -> Any:
        return call(int, call(np.rint, self)) if digits is None else call(np.round, self, digits)

    def __hash__(self) -> int:
        """A whole number can choose an entry of a dict, which is a branch."""
        if not self.is_integer():
            raise Unsupported("it uses a parameter as the key of a dict or a cache. Compute the value afresh instead.")
        return hash(int(self))

    def __repr__(self) -> str:
        """Unlike variables have unlike texts, since a text may serve as a key."""
        return f"<variable {self.cell:x}>"


_ARITHMETIC = {getattr(np, name): name for name in ["add", "subtract", "multiply", "divide", "power"]}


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

    def holds_variable(self) -> bool:
        return has_variable(self.cells)

    def as_constant(self) -> NDArray[Any]:
        return self.cells != 0 if self.boolean else self.cells

    def as_example(self) -> NDArray[Any]:
        return np.broadcast_to(True, self.shape) if self.boolean else self.cells

    def as_concrete(self) -> Any:
        return concrete(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self.cells = self.cells.reshape(shape)

    ndim = property(lambda self: self.cells.ndim)
    size = property(lambda self: self.cells.size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.bool_) if self.boolean else self.cells.dtype

    @property
    def flat(self) -> "_Flat":
        return _Flat(self)

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, [np.add, np.subtract, np.multiply, np.divide])
    __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(_in_place, [np.floor_divide, np.mod, np.power, np.matmul])
    __iand__, __ior__, __ixor__ = map(_in_place, [np.bitwise_and, np.bitwise_or, np.bitwise_xor])
    __ilshift__, __irshift__ = map(_in_place, [np.left_shift, np.right_shift])

    def __pow__(self, other: Any) -> Any:
        """On data NumPy's operator has short cuts that np.power lacks."""
        if type(other) in NUMBERS and not varies(self):
            return wrapped(constant(self) ** other)
        return Traced.__pow__(self, other)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        return map(self._part, self.cells)

    def __contains__(self, value: Any) -> bool:
        return bool(call(np.any, self == value))

    def __getitem__(self, key: Any) -> Any:
        if type(key) in NUMBERS:
            return self._part(self.cells[key])
        return RULES[operator.getitem](self, key) if varies(key) else self._part(self.cells[constant(key)])

    def _part(self, part: Any) -> Any:
        """What indexing the cells has given, as a recording value. Only a NaN, which is unequal to itself, can vary."""
        if type(part) is np.float64:
            return _number(single(part), self.boolean) if self.boolean or part != part else part
        return TracedArray(part, self.boolean) if isinstance(part, np.ndarray) else part

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) not in NUMBERS and varies(key):
            RULES[operator.setitem](self, key, value)
            return
        if not self.cells.flags.writeable:
            raise ReadOnly
        if self.cells.dtype != np.float64:
            if not varies(value):
                self.cells[constant(key)] = constant(value)
                return
            self._make_room_for_variables()
        self.cells[constant(key)] = _entries_of(call(np.not_equal, value, 0) if self.boolean else value)

    def _make_room_for_variables(self) -> None:
        """Move truth values or short floats to cells of float64. No view of the old cells may stay behind."""
        dtype = self.dtype
        refusal = NeedsFloats(dtype)
        if dtype.kind not in "bf":
            raise refusal
        memory = weakref.ref(self.cells.base if isinstance(self.cells.base, np.ndarray) else self.cells)
        self.cells, self.boolean = self.cells.astype(np.float64), dtype.kind == "b"
        if memory() is not None:  # a view keeps the old cells alive, and would not see what is written here
            raise refusal

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Data as they are, and a mask by a branch on each entry. Other variables can only be held as objects."""
        if self.boolean or not varies(self):
            return np.array(concrete(self), dtype, copy=copy or None)
        objects = np.empty(self.size, object)
        objects[:] = list(TracedArray(self.cells.ravel()))
        return objects.reshape(self.shape).astype(dtype or object)

    def __getattr__(self, name: str) -> Any:
        """Any other attribute of an array, for data."""
        if name.startswith("__") or name == "cells" or not hasattr(self.cells, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if varies(self) and name not in ("flags", "strides", "itemsize", "nbytes"):
            raise Unsupported(f"an array's {name} cannot be recorded. Use indexing and NumPy's functions instead.")
        member = getattr(constant(self), name)
        return as_method(member) if callable(member) else wrapped(member)

    def item(self, *index: int) -> Any:
        found = self.cells.item(*index)
        may_vary = type(found) is float and found != found
        return _number(single(found), self.boolean) if self.boolean or may_vary else found

    def tolist(self) -> Any:
        if not varies(self):
            return constant(self).tolist()
        return [part.tolist() if self.ndim > 1 else part for part in self] if self.ndim else self.item()

    def view(self, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs):
            return self[...]
        if varies(self):
            raise Unsupported("it views a parameter's bytes as another type. Use astype instead.")
        return as_it_is(constant(self).view, args, kwargs)

    def fill(self, value: Any) -> None:
        self[...] = value

    def put(self, indices: Any, values: Any) -> None:
        self.flat[indices] = values

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = call(np.sort, self, *args, **kwargs)

    def __repr__(self) -> str:
        return (
            f"<variables {zlib.crc32(self.cells.tobytes()):x} of shape {self.shape}>"
            if varies(self)
            else repr(constant(self))
        )


READY.update([TracedScalar, TracedArray])


class _Flat(ArrayLike):
    """An array's `flat`."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    def holds_variable(self) -> bool:
        return varies(self._array)

    def as_plain(self) -> Any:
        return self._array.flatten()

    def as_constant(self) -> Any:
        return constant(self._array).flat

    def result_of(
        self, function: Any, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return self.plainly(proceed, args, kwargs)

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return map(self._array._part, self._array.cells.flat)

    def __getitem__(self, key: Any) -> Any:
        return self._array.ravel()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        """The values are repeated or cut, to fill the places."""
        places = np.ravel(np.arange(self._array.size)[plain_key(key)])
        self._array[np.unravel_index(places, self._array.shape)] = call(np.resize, value, len(places))


def plain_key(key: Any) -> Any:
    """An index without recording values. One that depends on a parameter is a branch."""
    if type(key) is tuple:
        return tuple(map(plain_key, key))
    if type(key) is slice:
        return slice(*map(plain_key, (key.start, key.stop, key.step)))
    if not varies(key):
        return constant(key)
    found = concrete(key)
    return found if found.dtype == np.bool_ else found.astype(np.intp)[()]


@wrapper.register(np.ndarray)
def _wrap_array(array: NDArray[Any]) -> Any:
    """An array of objects holds variables as they are. A subclass that is not known here stays what it is."""
    if type(array) is np.memmap:
        return TracedArray(np.asarray(array))
    if type(array) is np.ndarray and isinstance(array.base, (memoryview, bytearray)):  # the buffer may be the user's
        array = array.view()
        array.flags.writeable = False
    return TracedArray(array) if type(array) in (np.ndarray, np.recarray) and array.dtype != object else array
