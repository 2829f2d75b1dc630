"""The base of the stand-ins for libraries' own kinds of array, such as a pandas Series or a masked array."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastlap._core.tape.cells import has_variable
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced.arrays import TracedArray, from_cells, plain_key
from fastlap.custom.recording.traced.dispatch import (
    ARRAY_LIKES,
    ArrayLike,
    adopted,
    call,
    constant,
    varies,
    wrapped,
    wrapper,
)
from fastlap.custom.recording.traced.libraries import LibraryObject, protected
from fastlap.custom.recording.traced.methods import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS

_UFUNCS = {f"__{name}__": ufunc for name, ufunc in (BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS).items()}
_REFLECTED = {f"__r{name}__": ufunc for name, ufunc in BINARY_OPERATORS.items()}


def is_elementwise(function: Any) -> bool:
    return (isinstance(function, np.ufunc) and function.signature is None) or function is np.clip


class Container(LibraryObject, ArrayLike):
    """The library's own container, which holds cells if it is `varying`, and stands for truth values if `boolean`.

    The library does all the work on data. It also moves cells, by the attributes and methods in MOVERS. Any other
    method needs one named `record_<name>` here before it can take a variable.
    """

    MOVERS: ClassVar[frozenset[str]] = frozenset()
    _varying: bool
    _boolean: bool

    def __init__(self, real: Any, varying: bool = False, boolean: bool = False) -> None:
        vars(self).update(_real=real, _varying=varying, _boolean=boolean)

    def __init_subclass__(cls, serves: tuple[type, ...]) -> None:
        ARRAY_LIKES.extend(serves)
        for kind in serves:
            wrapper.register(kind, cls)

    def holds_variable(self) -> bool:
        return self._varying

    def for_rule(self) -> Any:
        return self._real

    def as_plain(self) -> Any:
        return protected(TracedArray(np.asarray(self._real), self._boolean))

    def contain_result(self, build: Callable[[NDArray[Any]], Any], result: Any) -> Any:
        """A rule's result in a container of this kind, which `build` makes of its cells."""
        if type(result) is tuple:
            return tuple(self.contain_result(build, part) for part in result)
        if type(result) is not TracedArray:
            return result
        if not varies(result):
            return wrapped(build(constant(result)))
        return type(self)(build(result.cells), True, result.boolean)

    def refusal_of(self, what: str) -> Unsupported:
        return Unsupported(
            f"{what} cannot be recorded on a {type(self._real).__name__} together with parameters. Take plain arrays "
            "first, with np.asarray."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc if method == "__call__" else (ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.as_plain() if self._varying else self._real, dtype, copy=copy or None)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and self._boolean:
            return np.dtype(np.bool_)
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(type(self._real), name, None)
        if hasattr(type(self), f"record_{name}") or (callable(member) and not isinstance(member, type)):
            return functools.partial(self._operate, name)
        if self._varying and name not in self.MOVERS and hasattr(type(self._real), name):
            raise self.refusal_of(name)
        return self._moved(getattr(self._real, name))

    def _operate(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(adopted, args))
        if not (self._varying or varies(args) or varies(kwargs)):
            return self.natively(name, *args, **kwargs)
        if recorded := getattr(type(self), f"record_{name.strip('_')}", None):
            return recorded(self, *args, **kwargs)
        if name in _UFUNCS:
            return call(_UFUNCS[name], self, *args)
        if name in _REFLECTED:
            return call(_REFLECTED[name], *args, self)
        if name in self.MOVERS and not (varies(args) or varies(kwargs)):
            return self._moved(getattr(self._real, name)(*constant(args), **constant(kwargs)))
        raise self.refusal_of(name)

    def natively(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The library's own method, on data."""
        if not hasattr(self._real, name):
            return NotImplemented
        return self._moved(LibraryObject(self._real).__getattr__(name)(*args, **kwargs), is_wrapped=True)

    def _moved(self, part: Any, is_wrapped: bool = False) -> Any:
        """The stand-in for something that the library has taken out of this container."""
        if self._varying and isinstance(part, float):
            return from_cells(np.array(part), self._boolean)
        result = part if is_wrapped else wrapped(part)
        if self._varying and isinstance(result, Container):
            varying = result.search_for_variables()
            return type(result)(part, varying or self._boolean, self._boolean)
        if self._varying and isinstance(part, np.ndarray):
            if part.dtype == object:
                raise self.refusal_of("a mixture of types")
            result = TracedArray(part, self._boolean)
        if type(result) is not TracedArray:
            return result
        is_entry = not is_wrapped and getattr(self._real, "dtype", None) == np.dtype(object)
        return protected(result) if is_entry or not result.cells.flags.owndata else result

    def record_to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return call(np.array, self._moved(self._real.to_numpy()), dtype)

    def search_for_variables(self) -> bool:
        return has_variable(np.asarray(self._real))

    def __getitem__(self, key: Any) -> Any:
        return self._moved(self._real[plain_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        raise self.refusal_of("assignment")

    def __iter__(self) -> Iterator[Any]:
        return map(self._moved, self._real)

    def __bool__(self) -> bool:
        return bool(self.as_plain() if self._varying else self._real)

    def __float__(self) -> float:
        return float(self.as_plain())

    def __repr__(self) -> str:
        return f"<a {type(self._real).__name__} that depends on parameters>" if self._varying else repr(self._real)

    def _update(self, name: str, other: Any) -> "Container":
        """An operator such as +=. It leaves the library's old container alone, since that may be the user's."""
        vars(self).update(vars(self._operate(name, other)))
        return self


def _in_place(name: str) -> Callable[[Container, Any], Container]:
    return lambda self, other: self._update(name, other)


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]:
    setattr(Container, f"__i{_name}__", _in_place(f"__{_name}__"))
