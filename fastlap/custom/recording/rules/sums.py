"""NumPy's reductions and running sums, and the methods of its ufuncs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastlap._core.tape.products import SparseProduct
from fastlap._core.tape.sums import RunningSums
from fastlap.custom.recording.arithmetic import FEW_ENTRIES
from fastlap.custom.recording.reductions import Axis, reduce
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import (
    RULES,
    TracedArray,
    as_array,
    call,
    cells_of,
    constant,
    from_cells,
    is_boolean,
    record,
    rule,
    varies,
)
from fastlap.custom.recording.traced.arrays import laid_out_like

# The associative operations, each with the number that it leaves as it is.
NEUTRAL = {
    "add": 0.0,
    "multiply": 1.0,
    "maximum": -math.inf,
    "minimum": math.inf,
    "logaddexp": -math.inf,
    "hypot": 0.0,
    "logical_and": 1.0,
    "logical_or": 0.0,
}


def _check_options(a: Any, dtype: Any, out: Any) -> None:
    if out is not None:
        raise Unsupported("`out` cannot be recorded as a positional argument. Write out=... instead.")
    if dtype is not None and np.dtype(dtype).kind not in ("fi" if is_boolean(a) else "f"):
        raise Unsupported(f"it adds up parameters as {np.dtype(dtype)}. Leave out the dtype.")


def _reduce(
    name: str,
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    _check_options(a, dtype, out)
    is_logical = name.startswith("logical")
    boolean = is_logical or (name in ("maximum", "minimum") and is_boolean(a))
    if is_logical and not is_boolean(a):
        a = as_array(a) != 0
    cells = cells_of(a if where is True else call(np.where, where, a, NEUTRAL[name]))
    if not cells.size:
        options = {} if initial is None else {"initial": initial}
        return getattr(np, name).reduce(cells, axis, keepdims=keepdims, **options)
    if is_logical:  # a count is one quick step
        count = from_cells(reduce("add", cells, axis, keepdims))
        result = count > 0 if name == "logical_or" else count == cells.size // np.size(count)
    else:
        result = from_cells(reduce(name, cells, axis, keepdims), boolean)
    return result if initial is None else call(getattr(np, name), result, initial)


def _reduce_without_dtype(name: str, a: Any, axis: Axis = None, *args: Any, **kwargs: Any) -> Any:
    return _reduce(name, a, axis, None, *args, **kwargs)


total = RULES[np.sum] = functools.partial(_reduce, "add")
RULES[np.prod] = functools.partial(_reduce, "multiply")
RULES[np.max] = RULES[np.amax] = functools.partial(_reduce_without_dtype, "maximum")
RULES[np.min] = RULES[np.amin] = functools.partial(_reduce_without_dtype, "minimum")
RULES[np.any] = functools.partial(_reduce_without_dtype, "logical_or")
RULES[np.all] = functools.partial(_reduce_without_dtype, "logical_and")
RULES[np.count_nonzero] = lambda a, axis=None, *, keepdims=False: total(as_array(a) != 0, axis, keepdims=keepdims)


@rule(np.ptp)
def spread(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return _reduce("maximum", a, axis, keepdims=keepdims) - _reduce("minimum", a, axis, keepdims=keepdims)


def _count(a: TracedArray, axis: Axis, keepdims: bool, where: Any) -> Any:
    """How many entries each result of a reduction covers."""
    if where is True:
        reduced = range(a.ndim) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)
        return np.float64(math.prod(a.shape[index] for index in reduced))
    return call(np.sum, call(np.broadcast_to, where, a.shape), axis, keepdims=keepdims)


@rule(np.mean)
def mean(
    a: Any, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    a = as_array(a)
    return total(a, axis, dtype, out, keepdims, where=where) / _count(a, axis, keepdims, where)


@rule(np.var)
def variance(
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = as_array(a)
    squares = np.square(a - mean(a, axis, keepdims=True, where=where))
    freedom = np.maximum(_count(a, axis, keepdims, where) - ddof, 0)
    return total(squares, axis, dtype, out, keepdims, where=where) / freedom


RULES[np.std] = lambda *args, **kwargs: np.sqrt(variance(*args, **kwargs))


def _skipping_nan(function: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    a = as_array(a)
    return RULES[function](a, *args, where=(a == a) & kwargs.pop("where", True), **kwargs)


def _extreme_skipping_nan(name: str, a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    is_number = a == a
    extreme = _reduce(name, a, axis, keepdims=keepdims, where=is_number)
    return np.where(np.any(is_number, axis, keepdims=keepdims), extreme, math.nan)[()]


for _name in ("sum", "prod", "mean", "var", "std"):
    RULES[getattr(np, f"nan{_name}")] = functools.partial(_skipping_nan, getattr(np, _name))
RULES[np.nanmax] = functools.partial(_extreme_skipping_nan, "maximum")
RULES[np.nanmin] = functools.partial(_extreme_skipping_nan, "minimum")


@rule(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    weights = as_array(np.ones(a.shape) if weights is None else weights)
    if weights.shape != a.shape:
        weights = weights.reshape([-1 if index == axis % a.ndim else 1 for index in range(a.ndim)])
    weight = total(np.broadcast_to(weights, a.shape), axis, keepdims=keepdims)
    result = total(a * weights, axis, keepdims=keepdims) / weight
    return (result, weight) if returned else result


def _accumulate(name: str, a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    _check_options(a, dtype, out)
    boolean = name.startswith("logical") or (name in ("maximum", "minimum") and is_boolean(a))
    cells = cells_of(as_array(a) != 0 if boolean else a)
    rows = np.moveaxis(cells.ravel() if axis is None else cells, axis or 0, -1)
    length = rows.shape[-1]
    if name == "add" and length > FEW_ENTRIES:
        results = cells_of(record(RunningSums(rows.size // length, length), rows)).reshape(rows.shape)
    else:
        results = _scan(getattr(np, name), TracedArray(rows.copy())).cells
    results = np.moveaxis(results, -1, axis or 0)
    return TracedArray(results if axis is None else laid_out_like([cells], results), boolean)


def _scan(ufunc: np.ufunc, rows: TracedArray) -> TracedArray:
    """Accumulate in place along the last axis. After each step on long rows, every entry covers twice as many."""
    length = rows.shape[-1]
    if length <= FEW_ENTRIES:
        for index in range(1, length):
            rows[..., index] = ufunc(rows[..., index - 1], rows[..., index])
        return rows
    covered = 1
    while covered < length:
        rows[..., covered:] = ufunc(rows[..., :-covered], rows[..., covered:])
        covered *= 2
    return rows


cumsum = RULES[np.cumsum] = functools.partial(_accumulate, "add")
RULES[np.cumprod] = functools.partial(_accumulate, "multiply")
RULES[np.nancumsum] = lambda a, axis=None: cumsum(np.where(np.isnan(as_array(a)), 0, a), axis)
RULES[np.nancumprod] = lambda a, axis=None: _accumulate("multiply", np.where(np.isnan(as_array(a)), 1, a), axis)


def _along_first_axis(
    method: Callable[..., Any], name: str, array: Any, axis: Any = 0, *args: Any, **kwargs: Any
) -> Any:
    return method(name, array, axis, *args, **kwargs)


def _reduce_at(name: str, array: Any, indices: Any, axis: int = 0) -> Any:
    lines = call(np.moveaxis, as_array(array), axis, 0)
    starts = np.asarray(constant(indices))
    ends = np.maximum(np.append(starts[1:], len(lines)), starts + 1)
    parts = [_reduce(name, lines[start:end], 0) for start, end in zip(starts, ends, strict=True)]
    return call(np.moveaxis, as_array(parts), 0, axis)


for _name in NEUTRAL:
    RULES[getattr(np, _name), "reduce"] = functools.partial(_along_first_axis, _reduce, _name)
    RULES[getattr(np, _name), "accumulate"] = functools.partial(_along_first_axis, _accumulate, _name)
    RULES[getattr(np, _name), "reduceat"] = functools.partial(_reduce_at, _name)


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def group_sums(labels: Any, values: Any, count: int) -> Any:
    """The sum of the flat values that have each label below `count`. The labels are data."""
    starts = np.append(0, np.cumsum(np.bincount(labels, minlength=count)))
    members = np.argsort(labels, kind="stable")
    return as_array(record(SparseProduct(starts, members, np.ones(len(labels)), len(labels)), values))


@rule(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    if varies(x):
        raise Unsupported("np.bincount cannot count labels that depend on parameters. Sum comparisons instead.")
    labels = np.asarray(constant(x))
    return group_sums(labels, weights, len(np.bincount(labels, minlength=minlength)))


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    """Update in place, once for each time that a position is named."""
    places = TracedArray(np.arange(a.size).reshape(a.shape))[indices]
    if varies(places):
        raise Unsupported(f"{ufunc.__name__}.at cannot take positions that depend on parameters. Use np.where instead.")
    places = np.asarray(constant(places))
    if not (varies(a) or varies(b)):
        updated = np.array(constant(a))
        ufunc.at(updated, constant(indices), constant(b))
        a[...] = updated
        return
    places, values = places.ravel(), np.broadcast_to(as_array(b), places.shape).ravel()
    if ufunc in (np.add, np.subtract):
        a[...] = ufunc(a, group_sums(places, values, a.size).reshape(a.shape))
        return
    waiting = np.arange(len(places))
    while len(waiting):
        distinct, first = np.unique(places[waiting], return_index=True)
        a.flat[distinct] = ufunc(a.flat[distinct], values[waiting[first]])
        waiting = np.delete(waiting, first)


for _ufunc in [key for key in RULES if isinstance(key, np.ufunc) and key.nin == 2 and key.signature is None]:
    RULES[_ufunc, "outer"] = functools.partial(_outer, _ufunc)
    rule((_ufunc, "at"), always=True)(functools.partial(_at, _ufunc))
