"""Calls a user's function in Python, and reads what it returns: a number, or an array of NumPy, JAX or PyTorch."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array

FUNCTION_NAMES = ("logp", "grad", "hess")

DOUBLE_ERROR, SINGLE_ERROR = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
SINGLE_BITS = 24
# A value with at most this many significant bits, such as -2.5, says nothing of the arithmetic that gave it.
ROUND_NUMBER_BITS = 12


@np.errstate(all="ignore")  # a NaN is a rejected point, and no cause for a warning
def call_user(function: Callable[..., Any], v: Array, args: tuple[Any, ...], order: int) -> Array:
    """Call a user's log density, or its derivative of this order."""
    return _as_array(function(v, *args), v, order)


@np.errstate(all="ignore")
def call_for_both(function: Callable[..., Any], v: Array, args: tuple[Any, ...]) -> Array:
    """Call a log density that returns its gradient too. The result is the value followed by the gradient.

    Where the density is zero the gradient means nothing, so the function may leave it out.
    """
    result = function(v, *args)
    value = _as_array(result[0] if isinstance(result, tuple | list) else result, v, 0)
    if not math.isfinite(value):
        return np.full(1 + len(v), value)
    return np.append(value, _as_array(_pair(result)[1], v, 1))


def try_at_start(
    order: int, function: Any, together: bool, x0: Array, args: tuple[Any, ...], where: str
) -> list[Array]:
    """Check what the derivative of this order returns at x0, and give that in its own dtype.

    With `together`, it is a log density that returns its gradient too. `where` has the Hypers' values, for an error.
    """
    name = FUNCTION_NAMES[order]
    if not callable(function):
        raise TypeError(
            f"{name} must be a function of (v, *args){', or True' if order == 1 else ''}, not {function!r}."
        )
    with np.errstate(all="ignore"):
        returned = function(x0.copy(), *args)
    if together:
        value, gradient = _pair(returned)
        return [_checked(name, value, 0, x0, where), _checked("The gradient from logp", gradient, 1, x0, where)]
    if order == 0 and isinstance(returned, tuple) and len(returned) > 1:
        raise ValueError(
            f"logp returned {len(returned)} values at x0, but must return one number. If the second is its gradient, "
            "pass grad=True. If the rest are emcee's blobs, pass lambda *a: logp(*a)[0], and compute them from the "
            "result's sample()."
        )
    return [_checked(name, returned, order, x0, where)]


def relative_error_of(results: list[Array], second_value: Callable[[], Any]) -> float:
    """The rounding error of functions that gave these results at x0, of which the first is the log density.

    Single precision shows in a dtype. After `float(value)` it shows only in the bits, since a double seldom ends where
    a single does. A value at x0 may end there by being a round number, so a `second_value` nearby then decides.
    """
    error = max([DOUBLE_ERROR, *(float(np.finfo(one.dtype).eps) for one in results if one.dtype.kind == "f")])
    if error == DOUBLE_ERROR and _fits(results[0].item(), SINGLE_BITS):
        with contextlib.suppress(Exception):  # a run will judge an exception so near to x0
            value = float(second_value())
            if _fits(value, SINGLE_BITS) and not _fits(value, ROUND_NUMBER_BITS):
                return SINGLE_ERROR
    return error


def _fits(value: float, bits: int) -> bool:
    return math.ldexp(math.frexp(value)[0], bits).is_integer()


def _checked(name: str, returned: Any, order: int, x0: Array, where: str) -> Array:
    result, shape = checks.numbers_in(f"What {name} returned", detached(returned)), x0.shape * order
    if result.size != math.prod(shape):
        wanted = "one number; sum over the data" if order == 0 else f"an array of shape {shape}"
        raise ValueError(f"{name} returned shape {result.shape} at x0, but must return {wanted}.")
    if not np.isfinite(result).all():
        remedy = "Start where the density is positive"
        if where:
            remedy += ", and narrow each range to where it is"
        raise ValueError(f"{name} is not finite at x0 = {x0}{where}: it gave {result}. {remedy}.")
    return result


def _pair(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(
            f"With grad=True, logp must return the pair (value, gradient), but it returned {result!r}. "
            "Return both, or leave grad out."
        )
    return result[0], result[1]


def _as_array(result: Any, v: Array, order: int) -> Array:
    if result is None:  # NumPy would take it for NaN
        raise TypeError(f"Your function returned None at {v}. For a density of zero, return -np.inf.")
    return np.asarray(detached(result), dtype=np.float64).reshape((len(v),) * order)


def detached(result: Any) -> Any:
    """A PyTorch tensor gives up its numbers only once it has left its graph and its device."""
    if hasattr(result, "detach"):
        return result.detach().cpu().numpy()
    return [detached(part) for part in result] if isinstance(result, tuple | list) else result
