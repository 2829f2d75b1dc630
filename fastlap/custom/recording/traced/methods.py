"""NumPy's operators and methods for recording values, each by way of the function that does the same."""

import dis
import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced.dispatch import (
    NeedsNumber,
    StandIn,
    call,
    constant,
    example_of,
    varies,
)

BINARY_OPERATORS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
UNARY_OPERATORS: dict[str, np.ufunc] = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


def operator_methods(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """The methods for an operator with the recording value on its left, and on its right."""

    def left(self: Any, other: Any) -> Any:
        if isinstance(other, Traced):
            return call(ufunc, self, other)
        if isinstance(other, StandIn) or getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        if other is None and ufunc in (np.equal, np.not_equal):
            return call(ufunc, example_of(self), other)
        return call(ufunc, self, other)

    return left, lambda self, other: call(ufunc, other, self)


def as_method(function: Any) -> Callable[..., Any]:
    """The method that takes the same arguments as this function does after its first."""
    return lambda *args, **kwargs: call(function, *args, **kwargs)


class Traced(StandIn):
    """What recording arrays and numbers share: NumPy's operators and methods, each by its function's rule."""

    __slots__ = ()
    __array_priority__ = __pandas_priority__ = 10_000  # so that other types' operators leave the work to these
    boolean: bool

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc if method == "__call__" else (ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    __add__, __radd__ = operator_methods(np.add)
    __sub__, __rsub__ = operator_methods(np.subtract)
    __mul__, __rmul__ = operator_methods(np.multiply)
    __truediv__, __rtruediv__ = operator_methods(np.divide)
    __floordiv__, __rfloordiv__ = operator_methods(np.floor_divide)
    __mod__, __rmod__ = operator_methods(np.remainder)
    __divmod__, __rdivmod__ = operator_methods(np.divmod)
    __pow__, __rpow__ = operator_methods(np.power)
    __matmul__, __rmatmul__ = operator_methods(np.matmul)
    __and__, __rand__ = operator_methods(np.bitwise_and)
    __or__, __ror__ = operator_methods(np.bitwise_or)
    __xor__, __rxor__ = operator_methods(np.bitwise_xor)
    __lshift__, __rlshift__ = operator_methods(np.left_shift)
    __rshift__, __rrshift__ = operator_methods(np.right_shift)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (operator_methods(ufunc)[0] for ufunc in COMPARISONS.values())
    __neg__, __pos__, __abs__, __invert__ = map(as_method, UNARY_OPERATORS.values())

    sum, prod, mean, var, std = map(as_method, [np.sum, np.prod, np.mean, np.var, np.std])
    max, min, any, all, argmax, argmin = map(as_method, [np.max, np.min, np.any, np.all, np.argmax, np.argmin])
    cumsum, cumprod, dot, trace, round = map(as_method, [np.cumsum, np.cumprod, np.dot, np.trace, np.round])
    ravel, squeeze, swapaxes, diagonal = map(as_method, [np.ravel, np.squeeze, np.swapaxes, np.diagonal])
    repeat, take, nonzero, argsort = map(as_method, [np.repeat, np.take, np.nonzero, np.argsort])
    conj, conjugate, searchsorted = map(as_method, [np.conjugate, np.conjugate, np.searchsorted])
    real, imag, mT = (property(as_method(function)) for function in [np.real, np.imag, np.matrix_transpose])

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes: Any) -> Any:
        return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return call(np.ravel, self, order).copy()

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> Any:
        return call(np.clip, self, min, max, **kwargs)

    def copy(self, order: str = "C") -> Any:
        return self._like_self(call(np.copy, self, order))

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self._like_self(call(np.array, self, dtype, copy=copy or None))

    def _like_self(self, array: Any) -> Any:
        return array

    def as_concrete(self) -> Any:
        """The plain array that this is at the point of recording, which is a branch."""
        raise NotImplementedError

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise Unsupported("it pickles an array or sends it to another process. Compute in the function itself.")

    @property
    def T(self) -> Any:
        return self.transpose()

    def __bool__(self) -> bool:
        return bool((self if self.boolean or not varies(self) else self != 0).as_concrete())

    def __int__(self) -> int:
        return int((call(np.trunc, self) if varies(self) else self).as_concrete().item())

    def __index__(self) -> int:
        return int(self) if varies(self) else operator.index(constant(self))

    def __float__(self) -> float:
        if not varies(self):
            return float(constant(self))
        if _is_formatting(sys._getframe(1)):
            return math.nan
        raise NeedsNumber

    def __format__(self, specification: str) -> str:
        return repr(self) if varies(self) else format(constant(self), specification)


def _is_formatting(frame: FrameType) -> bool:
    """Whether the frame is at a `%`. Only a string's asks for a float there, to put it in a message."""
    return any(one.offset == frame.f_lasti and one.argrepr == "%" for one in dis.get_instructions(frame.f_code))
