"""NumPy's functions along a series: differences, grids, polynomials, integrals and convolutions."""

from typing import Any

import numpy as np

from fastlap.custom.recording.arithmetic import FEW_ENTRIES
from fastlap.custom.recording.traced import RULES, array_or_number, as_array, call, rule


@rule(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = as_array(a)
    edge_shape = [1 if index == axis % a.ndim else length for index, length in enumerate(a.shape)]
    parts = [as_array(part) for part in (prepend, a, append) if part is not None]
    if len(parts) > 1 and n > 0:
        a = np.concatenate([part if part.ndim else np.broadcast_to(part, edge_shape) for part in parts], axis)
    rows = np.moveaxis(a, axis, -1)
    for _ in range(n):
        rows = rows[..., 1:] != rows[..., :-1] if a.boolean else rows[..., 1:] - rows[..., :-1]
    return np.moveaxis(rows, -1, axis)


@rule(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    parts = (to_begin, diff(as_array(ary).ravel()), to_end)
    return np.concatenate([as_array(part).ravel() for part in parts if part is not None])


@rule(np.linspace)
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, *, axis: int = 0
) -> Any:
    start, stop, num = array_or_number(start), array_or_number(stop), int(num)
    step = (stop - start) / max(num - endpoint, 1)
    grid = start + np.arange(num).reshape(-1, *[1] * np.ndim(step)) * step
    if endpoint and num > 1:
        grid[-1] = stop
    grid = np.moveaxis(grid, 0, axis)
    return (grid, step) if retstep else grid


@rule(np.logspace)
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return base ** call(np.linspace, start, stop, num, endpoint)


@rule(np.geomspace)
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    start = array_or_number(start)
    return start * np.exp(call(np.linspace, 0.0, np.log(array_or_number(stop) / start), num, endpoint))


@rule(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Its length is a branch."""
    start, stop = (0, start) if stop is None else (start, stop)
    grid = start + step * as_array(np.arange(int(np.ceil((stop - start) / step))))
    return grid if dtype is None else grid.astype(dtype)


@rule(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x, coefficients = array_or_number(x), list(as_array(p))
    result = np.zeros(np.shape(x))[()] + (coefficients[0] if coefficients else 0)
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@rule(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = as_array(x)
    powers = [x**power if power else np.ones(len(x)) for power in range(len(x) if N is None else N)]
    return call(np.column_stack, powers if increasing else powers[::-1])


def rows_and_widths(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The values to integrate and the widths between their points, each along the last axis."""
    rows = call(np.moveaxis, as_array(y), axis, -1)
    if x is None:
        return rows, dx * as_array(np.ones(rows.shape[-1] - 1))
    x = as_array(x)
    return rows, np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))


@rule(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The sum of each value times half the widths on its two sides."""
    rows, widths = rows_and_widths(y, x, dx, axis)
    padded = np.pad(widths, [(0, 0)] * (widths.ndim - 1) + [(1, 1)])
    return np.sum(rows * ((padded[..., 1:] + padded[..., :-1]) / 2), axis=-1)


if hasattr(np, "trapz"):  # its name before NumPy 2.4
    RULES[vars(np)["trapz"]] = trapezoid


def full_convolution(rows: Any, kernel: Any) -> Any:
    """The convolution of each row with a flat kernel, at every overlap."""
    rows, kernel = as_array(rows), as_array(kernel)
    taps, length = len(kernel), rows.shape[-1] + len(kernel) - 1
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(taps - 1, taps - 1)])
    if taps <= FEW_ENTRIES:
        return sum(tap * padded[..., shift : shift + length] for shift, tap in enumerate(kernel[::-1]))
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, axis=-1).reshape(-1, taps)
    return windows.dot(kernel[::-1]).reshape(*rows.shape[:-1], length)


@rule(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    shorter, longer = sorted([np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v))], key=len)
    full, overhang = full_convolution(longer, shorter), len(shorter) - 1
    if mode == "full":
        start, length = 0, len(full)
    elif mode == "same":
        start, length = overhang // 2, len(longer)
    else:
        start, length = overhang, len(longer) - overhang
    return full[start : start + length]


@rule(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = as_array(a), as_array(v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]
