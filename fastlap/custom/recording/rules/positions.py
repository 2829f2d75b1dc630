"""Sorting, searching, interpolation and indexing by positions that depend on parameters. None of it is a branch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._core.tape.positions import ArgSort, SearchSorted, Take
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import (
    RULES,
    TracedArray,
    array_or_number,
    as_array,
    call,
    cells_of,
    constant,
    from_cells,
    is_boolean,
    raise_if,
    record,
    rule,
    varies,
)
from fastlap.custom.recording.traced.arrays import laid_out_like


def read(table: Any, positions: Any) -> Any:
    """The entries of a table, flattened by rows, at positions that lie inside it."""
    table, positions = as_array(table), as_array(positions)
    if not positions.size:
        return positions
    found = record(Take(table.size, positions.size), table, positions)
    return from_cells(cells_of(found).reshape(positions.shape), table.boolean)


def _from_start(positions: Any, length: int) -> Any:
    """Positions along an axis, of which the negative ones count from its end."""
    positions = array_or_number(positions)
    raise_if(~np.all((positions >= -length) & (positions < length)), IndexError("index is out of bounds"))
    return positions + length * (positions < 0)


def look_up(array: TracedArray, key: tuple[Any, ...]) -> Any:
    """array[key], where the key has numbers that depend on parameters, and no mask or slice that does.

    NumPy finds the flat position of each result as if those numbers were zero. What they add to it is found by indexing
    a broadcast array of their offsets in the same way.
    """
    varying = {place: as_array(part) for place, part in enumerate(key) if varies(part)}
    at_zero = tuple(
        np.zeros(varying[place].shape, np.intp) if place in varying else constant(part)
        for place, part in enumerate(key)
    )
    positions: Any = np.arange(array.size).reshape(array.shape)[at_zero]
    for place, part in varying.items():
        axis = _axis_of(at_zero, place, array.ndim)
        offsets = as_array(_from_start(part, array.shape[axis]) * math.prod(array.shape[axis + 1 :]))
        shape = (*array.shape[:axis], part.size, *array.shape[axis + 1 :])
        spread = np.broadcast_to(offsets.cells.reshape(-1, *[1] * (array.ndim - axis - 1)), shape)
        numbered = (*at_zero[:place], np.arange(part.size).reshape(part.shape), *at_zero[place + 1 :])
        positions = positions + from_cells(np.asarray(spread[numbered]))
    return read(array, positions)


def _axis_of(key: tuple[Any, ...], place: int, ndim: int) -> int:
    """The axis that one part of a key indexes."""

    def axes_used(parts: tuple[Any, ...]) -> int:
        return sum(np.ndim(part) if is_boolean(part) else part is not None for part in parts)

    is_after_ellipsis = any(part is ... for part in key[:place])
    return ndim - axes_used(key[place:]) if is_after_ellipsis else axes_used(key[:place])


@rule(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = (as_array(a).ravel(), 0) if axis is None else (as_array(a), axis)
    if mode != "raise":
        length = a.shape[axis]
        indices = call(np.remainder, indices, length) if mode == "wrap" else call(np.clip, indices, 0, length - 1)
    return a[(*[slice(None)] * (axis % a.ndim), indices if varies(indices) else np.asarray(constant(indices), np.intp))]


@rule(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, axis = (as_array(arr).ravel(), 0) if axis is None else (as_array(arr), axis)
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return arr[tuple(key)]


@rule(np.choose)
def choose(a: Any, choices: Any) -> Any:
    index, *options = call(np.broadcast_arrays, a, *choices)
    return take_along_axis(options, index[None], 0)[0]


def _rows(a: Any, axis: int | None) -> TracedArray:
    """The array with this axis last, or flat if there is none."""
    return as_array(a).ravel() if axis is None else call(np.moveaxis, as_array(a), axis, -1)


def _reduced_shape(a: Any, axis: int | None) -> tuple[int, ...]:
    """The shape of a reduction along this axis with `keepdims`."""
    return np.sum(np.zeros(as_array(a).shape), axis, keepdims=True).shape


def _order_of(rows: TracedArray) -> Any:
    length = rows.shape[-1]
    return record(ArgSort(rows.size // length, length), rows).reshape(rows.shape)


@rule(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.moveaxis(_order_of(_rows(a, axis)), -1, axis or 0)


@rule(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    rows = _rows(a, axis)
    starts = np.arange(0, rows.size, rows.shape[-1]).reshape(*rows.shape[:-1], 1)
    result = np.moveaxis(read(rows, _order_of(rows) + starts), -1, axis or 0)
    return result if axis is None else TracedArray(laid_out_like([cells_of(a)], result.cells), result.boolean)


@rule(np.quantile)
def quantile(a: Any, q: Any, axis: int | None = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    if method != "linear" or isinstance(axis, tuple):
        raise Unsupported("a quantile of parameters can be recorded only along one axis, with method='linear'.")
    ordered = np.moveaxis(sort(_rows(a, axis)), -1, 0)
    place = call(np.multiply, q, len(ordered) - 1.0)
    low, high = (ordered[rounding(place).astype(int)] for rounding in (np.floor, np.ceil))
    share = np.reshape(place - np.floor(place), np.shape(place) + (1,) * (ordered.ndim - 1))
    result = np.where(np.isnan(ordered[-1]), math.nan, np.where(share == 0, low, (1 - share) * low + share * high))
    if keepdims:
        return np.reshape(result, np.shape(place) + _reduced_shape(a, axis))
    return result[()]


RULES[np.percentile] = lambda a, q, *args, **kwargs: quantile(a, call(np.divide, q, 100), *args, **kwargs)
RULES[np.median] = lambda a, axis=None, *, keepdims=False: quantile(a, 0.5, axis, keepdims=keepdims)


@rule(np.nanmedian)
def nanmedian(a: Any, axis: int | None = None) -> Any:
    """Sorting puts NaN last, so the middle lies at half the count of the rest."""
    ordered = sort(_rows(a, axis))
    count = np.sum(ordered == ordered, axis=-1, keepdims=True)
    middle = np.concatenate([np.maximum(count - 1, 0) // 2, count // 2], axis=-1)
    return np.mean(take_along_axis(ordered, middle), axis=-1)


def _first_extreme(extreme: Callable[..., Any], a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The position of the first NaN, or else of the first entry that is the extreme one."""
    rows = _rows(a, axis)
    length = rows.shape[-1]
    is_extreme = (rows == extreme(rows, axis=-1, keepdims=True)) | np.isnan(rows)
    result = np.min(np.where(is_extreme, np.arange(length), length), axis=-1)
    return np.reshape(result, _reduced_shape(a, axis)) if keepdims else result


RULES[np.argmax] = functools.partial(_first_extreme, np.max)
RULES[np.argmin] = functools.partial(_first_extreme, np.min)


@rule(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = as_array(a), as_array(v)
    return record(SearchSorted(a.size, v.size, side == "right"), a, v).reshape(v.shape)[()]


@rule(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = as_array(bins), "left" if right else "right"
    unordered = ValueError("bins must be monotonically increasing or decreasing")
    if bins[0] > bins[-1]:
        raise_if(np.any(bins[:-1] < bins[1:]), unordered)
        return len(bins) - searchsorted(bins[::-1], x, side)
    raise_if(np.any(bins[:-1] > bins[1:]), unordered)
    return searchsorted(bins, x, side)


@rule(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, knots, values = (array_or_number(one) for one in (x, xp, fp))
    if period is not None:
        x, knots, left, right = x % abs(period), knots % abs(period), None, None
        order = np.argsort(knots)
        knots = np.hstack([knots[order[-1]] - abs(period), knots[order], knots[order[0]] + abs(period)])
        values = np.hstack([values[order[-1]], values[order], values[order[0]]])
    if np.any(knots[:-1] > knots[1:]):
        raise Unsupported("np.interp is given an `xp` that does not increase, for which it has no meaning. Sort it.")
    # Piece number k starts at knot k - 1. The first and the last are level, and the last has the last knot to itself.
    starts = np.hstack([knots[0], knots])
    levels = np.hstack([values[0] if left is None else left, values])
    slopes = np.hstack([0.0, np.diff(values) / np.diff(knots), 0.0])
    piece = searchsorted(knots, x, "right")
    start, level, slope = (_entries(table, piece) for table in (starts, levels, slopes))
    result = level + np.where((x == start) & ~np.isfinite(slope), 0, slope * (np.clip(x, knots[0], knots[-1]) - start))
    return result if right is None else np.where(x > knots[-1], right, result)[()]


def _entries(table: Any, positions: Any) -> Any:
    return read(table, positions) if varies(positions) else as_array(table)[np.asarray(positions, np.intp)]
