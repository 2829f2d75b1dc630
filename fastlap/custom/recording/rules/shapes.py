"""NumPy's functions that only move numbers, make arrays or ask about their shapes. Most run as they are, on cells."""

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import (
    RULES,
    TracedArray,
    as_array,
    call,
    cells_of,
    constant,
    example_of,
    is_boolean,
    method_rule,
    rule,
    varies,
    wrapped,
)
from fastlap.custom.recording.traced.arrays import plain_key
from fastlap.custom.recording.traced.dispatch import NeedsFloats, as_it_is

# Each function, with the position and the name of every argument whose numbers it moves. Any other is a shape, an axis
# or a position.
MOVERS: dict[Any, dict[int, str]] = {
    **{function: {0: "a"} for function in (np.reshape, np.transpose, np.copy, np.squeeze, np.repeat, np.resize)},
    **{function: {0: "a"} for function in (np.swapaxes, np.moveaxis, np.rollaxis, np.expand_dims, np.roll)},
    **{function: {0: "m"} for function in (np.flip, np.fliplr, np.flipud, np.rot90, np.tril, np.triu)},
    **{function: {0: "ary"} for function in (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)},
    **{function: {0: "x"} for function in (np.matrix_transpose, np.lib.stride_tricks.sliding_window_view)},
    **{function: {0: "v"} for function in (np.diag, np.diagflat)},
    np.diagonal: {0: "a"},
    np.real: {0: "val"},
    np.tile: {0: "A"},
    np.broadcast_to: {0: "array"},
    np.delete: {0: "arr"},
    np.append: {0: "arr", 1: "values"},
    np.insert: {0: "arr", 2: "values"},
    np.ascontiguousarray: {0: "a"},
    np.asfortranarray: {0: "a"},
}
JOINERS = [np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack]


def _move(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run one of the MOVERS on the cells of the arguments that it moves, and on plain values of the others."""
    moved, arguments = MOVERS[function], [*enumerate(args), *kwargs.items()]
    if function is np.insert:
        _require_floats(args[0] if args else kwargs["arr"])
    is_moved = [key in moved or key in moved.values() for key, _ in arguments]
    boolean = all(is_boolean(value) for (_, value), moves in zip(arguments, is_moved, strict=True) if moves)
    values = [
        cells_of(value) if moves else plain_key(value) for (_, value), moves in zip(arguments, is_moved, strict=True)
    ]
    return _holding(function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))), boolean)


def _require_floats(array: Any) -> None:
    """NumPy casts what it inserts to the array's dtype."""
    dtype = np.asarray(example_of(array)).dtype
    if dtype.kind != "f":
        raise NeedsFloats(dtype)


def _holding(result: Any, boolean: bool) -> Any:
    """Recording arrays in place of the arrays of cells in a result."""
    if isinstance(result, (tuple, list)):
        return type(result)(_holding(part, boolean) for part in result)
    return TracedArray(np.asarray(result), boolean)


def _join(function: Callable[..., Any], arrays: Any, /, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    joined = TracedArray(function([cells_of(array) for array in arrays], *args, **kwargs), is_boolean(arrays))
    return joined if dtype is None else array(joined, dtype)


def _move_each(function: Callable[..., Any], /, *arrays: Any, **kwargs: Any) -> Any:
    """For a function with one result for each array. An array of data keeps its dtype."""
    results = function(*[cells_of(one) if varies(one) else constant(one) for one in arrays], **kwargs)
    parts = results if isinstance(results, (tuple, list)) else [results]
    held = tuple(TracedArray(part, varies(one) and is_boolean(one)) for part, one in zip(parts, arrays, strict=True))
    return held if parts is results else held[0]


def _ask(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a function whose result does not depend on the numbers in its arguments."""
    return as_it_is(function, example_of(args), {key: example_of(one) for key, one in kwargs.items()})


def _zeros(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """In place of unwritten memory, which may still hold the cells of an earlier array."""
    result = _ask(function, *args, **kwargs)
    if type(result) is TracedArray and result.dtype.kind == "f" and "buffer" not in kwargs:
        result[...] = 0
    return result


_function: Any
for _function in MOVERS:
    RULES[_function] = functools.partial(_move, _function)
for _function in JOINERS:
    RULES[_function] = functools.partial(_join, _function)
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays, np.meshgrid):
    RULES[_function] = functools.partial(_move_each, _function)
for _function in (
    *(np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj, np.isreal, np.iscomplex),
    *(np.result_type, np.common_type, np.zeros_like, np.ones_like, np.imag),
    *(np.tril_indices_from, np.triu_indices_from, np.diag_indices_from),
):
    RULES[_function] = functools.partial(_ask, _function)
for _function in (np.empty, np.empty_like, np.ndarray):
    rule(_function, always=True)(functools.partial(_zeros, _function))


@rule(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    cells = cells_of(a)
    if order in ("A", "K") and cells.ndim > 1:
        raise Unsupported(f"order={order!r} depends on how an array lies in memory. Use 'C' or 'F'.")
    return TracedArray(np.ravel(cells, order), is_boolean(a))  # type: ignore[call-overload]


@rule(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Any:
    """A conversion to a shorter float is only rounding, and is left out."""
    given, kind = as_array(object), None if dtype is None else np.dtype(dtype).kind
    if kind == "b":
        given = as_array(given != 0)
    elif kind in ("i", "u") and not given.boolean:
        given = as_array(np.trunc(given))
    elif kind not in (None, "f", "O", "i", "u"):
        raise Unsupported(f"it converts a parameter to {np.dtype(dtype)}. Keep it a real number.")
    cells = np.array(given.cells, copy=copy or None, order=order, ndmin=ndmin)
    if given.boolean and kind not in (None, "b"):
        return TracedArray(cells.copy())
    return TracedArray(cells, given.boolean)


@rule(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


def _convert(kind: type, value: Any) -> Any:
    return asarray(value, kind)[()]


for _function in (np.float64, np.float32, np.longdouble, np.int64, np.int32, np.bool_):
    RULES[_function] = functools.partial(_convert, _function)


@rule(np.fromiter, always=True)
def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1) -> Any:
    values = list(iter) if count < 0 else [value for _, value in zip(range(count), iter, strict=False)]
    return array(values, dtype) if varies(values) else wrapped(np.fromiter(constant(values), dtype, count))


@rule(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    filling = asarray(fill_value, dtype)
    return TracedArray(np.full(plain_key(shape), filling.cells, order=order), filling.boolean)


@rule(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    result = _ask(np.zeros_like, a, dtype, shape=shape)
    result[...] = fill_value
    return result


def _of_sizes(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A size that depends on a parameter is a branch."""
    return as_it_is(function, plain_key(args), kwargs)


for _function in (np.zeros, np.ones, np.eye):
    RULES[_function] = functools.partial(_of_sizes, _function)


@rule(np.broadcast)
def broadcast(*arrays: Any) -> Any:
    """It tells the shape, and cannot be iterated over."""
    joint = np.broadcast(*example_of(arrays))
    return types.SimpleNamespace(shape=joint.shape, ndim=joint.ndim, size=joint.size)


@rule(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    """The length is a branch."""
    start, end = 0, len(filt)
    while "f" in trim.lower() and start < end and filt[start] == 0:
        start += 1
    while "b" in trim.lower() and start < end and filt[end - 1] == 0:
        end -= 1
    return filt[start:end]


@rule(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    if mode == "constant":
        if varies(kwargs):
            _require_floats(array)
        kwargs["constant_values"] = cells_of(kwargs.get("constant_values", 0))
    elif mode not in ("edge", "wrap", "reflect", "symmetric") or kwargs:
        raise Unsupported(f"np.pad cannot be recorded with mode={mode!r} and {kwargs}. Use np.concatenate instead.")
    return TracedArray(np.pad(cells_of(array), constant(pad_width), mode, **kwargs), is_boolean(array))


@rule(np.block)
def block(arrays: Any) -> Any:
    def nested_cells(part: Any) -> Any:
        return [nested_cells(one) for one in part] if type(part) is list else cells_of(part)

    return TracedArray(np.block(nested_cells(arrays)), is_boolean(arrays))


@method_rule(type(np.r_), "__getitem__")
@method_rule(type(np.c_), "__getitem__")
def concatenation(joiner: Any, key: Any) -> Any:
    """np.r_[...] and np.c_[...]"""
    parts = key if type(key) is tuple else (key,)
    if any(type(part) is slice and varies(part) for part in parts):
        raise Unsupported("np.r_ cannot make a range from parameters. Use np.linspace instead.")
    cells = tuple(part if isinstance(part, (str, slice)) else cells_of(part) for part in parts)
    return TracedArray(joiner[cells], is_boolean(parts))


@rule(np.fill_diagonal, always=True)
def fill_diagonal(a: Any, val: Any) -> None:
    length = min(a.shape)
    a[(np.arange(length),) * a.ndim] = call(np.resize, val, length)


@rule(np.copyto, always=True)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    dst[...] = src if where is True else call(np.where, where, src, dst)


@rule(np.putmask, always=True)
def putmask(a: Any, mask: Any, values: Any) -> None:
    a[...] = call(np.where, mask, call(np.resize, values, a.shape), a)


@rule(np.put, always=True)
def put(a: Any, ind: Any, v: Any) -> None:
    a.flat[ind] = v


@rule(np.apply_along_axis, always=True)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = call(np.moveaxis, call(np.asarray, arr), axis, -1)
    outer, axis = lines.shape[:-1], axis % lines.ndim
    parts = [func1d(lines[index], *args, **kwargs) for index in np.ndindex(outer)]
    results = call(np.array, parts, np.asarray(example_of(parts[0])).dtype)  # the first decides, as in NumPy
    inner = range(results.ndim - 1)
    results = results.reshape(outer + results.shape[1:])
    return call(np.moveaxis, results, [len(outer) + k for k in inner], [axis + k for k in inner])


@method_rule(np.vectorize, "__call__", always=True)
def vectorized(vectorizer: Any, *args: Any, **kwargs: Any) -> Any:
    """The function is called on each entry in turn. The dtype of the result is that of the first call, as in NumPy."""
    if vectorizer.signature is not None:
        raise Unsupported("np.vectorize cannot be recorded with a signature. Write a loop or whole arrays instead.")
    arguments = dict([*enumerate(args), *kwargs.items()])
    looped = [key for key in arguments if key not in vectorizer.excluded]
    arrays = call(np.broadcast_arrays, *[call(np.asarray, arguments[key]) for key in looped])
    results = []
    for entries in zip(*[one.ravel().tolist() for one in arrays], strict=True):
        arguments.update(zip(looped, entries, strict=True))
        results.append(
            vectorizer.pyfunc(*map(arguments.get, range(len(args))), **{key: arguments[key] for key in kwargs})
        )
    is_several = bool(results) and type(results[0]) is tuple
    columns = list(zip(*results, strict=True)) if is_several else [results]
    dtypes = vectorizer.otypes or [np.asarray(example_of(column[0])).dtype for column in columns]
    outputs = tuple(
        call(np.array, list(column), dtype).reshape(arrays[0].shape)
        for column, dtype in zip(columns, dtypes, strict=True)
    )
    return outputs if is_several else outputs[0]


@rule(np.vectorize, always=True)
def vectorize(pyfunc: Any, *args: Any, **kwargs: Any) -> Any:
    """It keeps the stand-in of a library's function."""
    return wrapped(np.vectorize(pyfunc, *constant(args), **constant(kwargs)))
