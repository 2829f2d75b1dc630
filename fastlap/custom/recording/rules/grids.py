"""Linear interpolation in a grid of data at variable points, as in a table of precomputed models."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import interpolate

from fastlap.custom.recording.rules.positions import read
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import as_array, call, method_rule, raise_if


@method_rule(interpolate.RegularGridInterpolator, "__call__")
def at_points(table: Any, xi: Any, method: str | None = None) -> Any:
    """Each corner of a point's cell is weighted by the product, over the axes, of the point's nearness to it."""
    if (method or table.method) != "linear" or min(map(len, table.grid)) < 2:
        raise Unsupported("a grid can be recorded only with method='linear', and two points or more on each axis.")
    dim, values = len(table.grid), np.asarray(table.values)
    points = _as_rows(xi, dim)
    rows, sizes = points.reshape(-1, dim), values.shape[:dim]
    lows, highs = np.array([axis[[0, -1]] for axis in table.grid], float).T
    if table.bounds_error:
        raise_if(~np.all((rows >= lows) & (rows <= highs)), ValueError("One of the requested xi is out of bounds."))

    places, shares = np.arange(math.prod(values.shape[dim:])), []
    strides = [math.prod(sizes[k + 1 :]) * len(places) for k in range(dim)]
    first: Any = places
    for k, axis in enumerate(np.asarray(one, float) for one in table.grid):
        x = rows[:, k : k + 1]
        cell = call(np.searchsorted, axis[1:-1], x, "right")
        share = (x - read(axis, cell)) / read(np.diff(axis), cell)
        first = first + cell * strides[k]
        shares.append((1 - share, share))
    # One read serves all the corners, since each keeps a copy of the table.
    corners = np.array(list(itertools.product([0, 1], repeat=dim)))
    entries = read(values.ravel(), first + (corners @ strides)[:, None, None])
    for below, above in shares:
        entries = entries[: len(entries) // 2] * below + entries[len(entries) // 2 :] * above
    result: Any = entries[0]
    if not table.bounds_error and table.fill_value is not None:
        result = np.where(np.any((rows < lows) | (rows > highs), 1, keepdims=True), table.fill_value, result)
    return result.reshape(points.shape[:-1] + values.shape[dim:])


def _as_rows(xi: Any, dim: int) -> Any:
    """An array whose last axis has each point's coordinates. A tuple has an array for each coordinate."""
    points: Any
    if isinstance(xi, tuple) and len(xi) > 1:
        points = np.stack(call(np.broadcast_arrays, *map(as_array, xi)), -1)
    else:
        points = as_array(xi[0] if isinstance(xi, tuple) else xi)
        points = points.reshape(-1, dim) if points.ndim == 1 else points
    if points.shape[-1:] != (dim,):
        raise ValueError(f"The points have shape {points.shape}, but the grid has dimension {dim}.")
    return points
