"""Indexing by masks and positions that depend on parameters.

The length of `x[mask]` then depends on them too. So the selection is put off: all of x goes through the elementwise
steps that follow, and the mask is applied by the sum or the assignment that ends them. Any other use is a branch on the
whole mask.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlap._core.tape.elementwise import Elementwise
from fastlap.custom.recording.rules.positions import look_up
from fastlap.custom.recording.tape import Cells, current
from fastlap.custom.recording.traced import (
    Traced,
    TracedArray,
    as_array,
    call,
    cells_of,
    concrete,
    is_boolean,
    raise_if,
    rule,
    varies,
)
from fastlap.custom.recording.traced.arrays import plain_key
from fastlap.custom.recording.traced.containers import is_elementwise
from fastlap.custom.recording.traced.dispatch import ArrayLike, as_plain

_ELEMENTWISE_METHODS = frozenset(["pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf"])
_UNIVARIATE_CLASSES = frozenset(["rv_continuous", "rv_discrete"])
_REDUCTIONS = frozenset([np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.nansum, np.max, np.min])
_KEEPING_ROWS = frozenset([np.copy, np.array, np.asarray, np.zeros_like, np.ones_like, np.round])


class Selection(Traced, ArrayLike):
    """The `rows` at which a flat `mask` of variables is true. With `are_positions`, they are 0, 1, 2 and so on."""

    def __init__(self, rows: TracedArray, mask: TracedArray, are_positions: bool = False) -> None:
        self.rows, self.mask, self.are_positions = rows, mask, are_positions
        self._taken: TracedArray | None = None

    boolean = property(lambda self: self.rows.boolean)
    dtype = property(lambda self: self.rows.dtype)
    ndim = property(lambda self: self.rows.ndim)
    shape = property(lambda self: (self.count(), *self.rows.shape[1:]))
    size = property(lambda self: math.prod(self.shape))

    def count(self) -> Any:
        return np.sum(self.mask)

    def holds_variable(self) -> bool:
        return True

    def as_example(self) -> Any:
        return self.as_plain().as_example()

    def as_concrete(self) -> Any:
        return concrete(self.as_plain())

    def as_plain(self) -> TracedArray:
        """From here on it is an ordinary array, which may be written to."""
        if self._taken is None:
            self._taken = self.rows[concrete(self.mask)]
        return self._taken

    def is_put_off(self, mask: TracedArray) -> bool:
        """Whether its rows still stand for it, under this same mask."""
        return self._taken is None and _are_same(self.mask.cells, mask.cells)

    def result_of(
        self, function: Any, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        values = [*args, *kwargs.values()]
        selections = [value for value in values if isinstance(value, ArrayLike)]
        if all(type(one) is Selection and one.is_put_off(self.mask) for one in selections):
            row_args = [_rows_of(value) for value in args]
            row_kwargs = {key: _rows_of(value) for key, value in kwargs.items()}
            is_first = len(selections) == 1 and bool(args) and args[0] is self
            if _is_elementwise(function, args) and all(map(self._broadcasts, values)):
                return self._like(proceed(*row_args, **row_kwargs))
            if function in _KEEPING_ROWS and is_first and set(kwargs) <= {"dtype", "copy", "decimals"}:
                return self._like(proceed(*row_args, **row_kwargs))
            if function in (np.matmul, np.dot) and is_first and self.ndim == 2 and cells_of(args[1]).ndim in (1, 2):
                return self._like(proceed(*row_args))
            if function in (np.matmul, np.dot) and [one.ndim for one in selections] == [1, 1]:  # type: ignore[attr-defined]
                return np.sum(args[0] * args[1])
            if function in _REDUCTIONS and is_first and len(args) == 1 and set(kwargs) <= {"axis", "ddof"}:
                return self._reduced(function, kwargs)
            if function is np.size and len(values) == 1:
                return self.size
        return self.plainly(proceed, args, kwargs)

    def _like(self, rows: Any) -> Any:
        return tuple(map(self._like, rows)) if type(rows) is tuple else Selection(rows, self.mask)

    def _broadcasts(self, value: Any) -> bool:
        """Whether an operand is the same for all rows, or has been selected like them."""
        if type(value) is Selection:
            return value.ndim == self.ndim
        shape = () if value is None else cells_of(value).shape
        return len(shape) < self.ndim or (len(shape) == self.ndim and shape[0] == 1)

    def _reduced(self, function: Any, options: dict[str, Any]) -> Any:
        axis = options.get("axis")
        if axis is not None and 0 not in np.ravel(axis) % self.ndim:
            return self._like(call(function, self.rows, **options))
        if function in (np.max, np.min):
            raise_if(~np.any(self.mask), ValueError("zero-size array to a reduction which has no identity"))
            options["initial"] = -math.inf if function is np.max else math.inf
        return call(function, self.rows, where=self.mask.reshape(-1, *[1] * (self.ndim - 1)), **options)

    def _update(self, ufunc: np.ufunc, other: Any) -> "Selection":
        result = call(ufunc, self, other)
        if type(result) is Selection:
            self.rows, self.are_positions = result.rows, False
        else:
            self.as_plain()[...] = result
        return self

    __iadd__ = functools.partialmethod(_update, np.add)
    __isub__ = functools.partialmethod(_update, np.subtract)
    __imul__ = functools.partialmethod(_update, np.multiply)
    __itruediv__ = functools.partialmethod(_update, np.divide)
    __ipow__ = functools.partialmethod(_update, np.power)

    def __len__(self) -> int:
        return int(self.count())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_plain())

    def __getitem__(self, key: Any) -> Any:
        if self._taken is None and type(key) is tuple and key and _is_whole(key[0]) and _is_basic(key):
            return Selection(self.rows[key], self.mask)
        if self._taken is None and self.are_positions and type(key) is int and key in (0, -1):
            raise_if(~np.any(self.mask), IndexError("index is out of bounds for axis 0 with size 0"))
            return np.argmax(self.mask) if key == 0 else len(self.mask) - 1 - np.argmax(self.mask[::-1])
        return self.as_plain()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.as_plain()[key] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.as_plain().__array__(dtype, copy)

    def tolist(self) -> Any:
        return self.as_plain().tolist()

    def __repr__(self) -> str:
        return "<an array whose length depends on parameters>"


def _rows_of(value: Any) -> Any:
    return value.rows if type(value) is Selection else value


def _is_elementwise(function: Any, args: tuple[Any, ...]) -> bool:
    if is_elementwise(function) or (function is np.where and len(args) == 3):
        return True
    owner = getattr(function, "__self__", None)
    classes = {kind.__name__ for kind in type(getattr(owner, "dist", owner)).__mro__}
    return getattr(function, "__name__", None) in _ELEMENTWISE_METHODS and not classes.isdisjoint(_UNIVARIATE_CLASSES)


def _are_same(a: Cells, b: Cells) -> bool:
    """Whether these cells are the same ones, or come from like elementwise steps, as when a mask is written twice."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return type(a) is type(b) and a == b
    if a.shape != b.shape or a.tobytes() == b.tobytes():
        return a.shape == b.shape
    first, second = current().producer(a), current().producer(b)
    if not (first and second and type(first[0]) is Elementwise and type(second[0]) is Elementwise):
        return False
    return first[0].name == second[0].name and all(map(_are_same, first[1], second[1]))


def _is_whole(part: Any) -> bool:
    return type(part) is slice and part == slice(None)


def _is_basic(key: tuple[Any, ...]) -> bool:
    return all(part is None or part is ... or isinstance(part, (int, slice)) for part in key) and not varies(key)


def _leading_mask(array: TracedArray, key: tuple[Any, ...]) -> TracedArray | None:
    """The mask of variables that a key starts with, if that covers the array's first axes and the rest is basic."""
    first = key[0]
    if type(first) is Selection and first.are_positions and first.is_put_off(first.mask):
        first = first.mask
    if type(first) is not TracedArray or not first.boolean or not first.ndim or not _is_basic(key[1:]):
        return None
    return first if array.shape[: first.ndim] == first.shape else None


@rule(operator.getitem)
def get_item(array: TracedArray, key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    mask = _leading_mask(array, parts)
    if mask is not None and array.dtype.kind in "biuf":
        rows = array[(*[slice(None)] * mask.ndim, *parts[1:])]
        return Selection(rows.reshape(mask.size, *rows.shape[mask.ndim :]).copy(), mask.flatten())
    if type(key) is Selection and key.is_put_off(key.mask) and not (varies(key.rows) or key.boolean):
        positions = np.asarray(key.rows)
        if positions.dtype.kind in "iu" and np.all((-len(array) <= positions) & (positions < len(array))):
            return Selection(array[positions], key.mask)
    parts = tuple(plain_key(part) if type(part) is slice or is_boolean(part) else as_plain(part) for part in parts)
    if varies(parts) and array.size and array.dtype.kind in "biuf":
        return look_up(array, parts)
    return array[plain_key(parts)]


@rule(operator.setitem)
def set_item(array: TracedArray, key: Any, value: Any) -> None:
    parts = key if type(key) is tuple else (key,)
    mask = _leading_mask(array, parts)
    if mask is not None and array.dtype.kind in "bf":
        whole = (*[slice(None)] * mask.ndim, *parts[1:])
        shape = array[whole].shape
        row_ndim = len(shape) - mask.ndim
        if type(value) is Selection and value.is_put_off(mask.ravel()) and value.ndim == 1 + row_ndim:
            value = value.rows.reshape(mask.shape + value.rows.shape[1:])
        elif type(value) is Selection or cells_of(value).ndim > row_ndim:
            mask = None
        if mask is not None:
            array[whole] = call(np.where, mask.reshape(mask.shape + (1,) * row_ndim), value, array[whole])
            return
    array[plain_key(key)] = value


@rule(np.flatnonzero)
def flatnonzero(a: Any) -> Selection:
    mask = as_array(a).flatten() if is_boolean(a) else as_array(a).ravel() != 0
    return Selection(TracedArray(np.arange(mask.size)), mask, are_positions=True)


@rule(np.nonzero)
def nonzero(a: Any) -> Any:
    return (flatnonzero(a),) if as_array(a).ndim == 1 else call(np.nonzero, concrete(as_array(a) != 0))


@rule(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return as_array(arr).ravel()[as_array(condition).ravel() != 0]


@rule(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return call(np.take, a, call(np.flatnonzero, condition), axis)
