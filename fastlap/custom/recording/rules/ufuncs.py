"""NumPy's elementwise functions. A whole number that depends on a parameter is held as a float."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._core.tape.elementwise import ARITIES
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import (
    RULES,
    array_or_number,
    as_array,
    call,
    cells_of,
    concrete,
    elementwise,
    from_cells,
    is_boolean,
    rule,
    varies,
)

PREDICATES = {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "isfinite"}

for name in ARITIES:
    if hasattr(np, name):
        RULES[getattr(np, name)] = functools.partial(elementwise, name, boolean=name in PREDICATES)


def formula(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `rule`, for a function that takes only numbers and arrays, and may use NumPy's operators on them."""

    def register(written: Callable[..., Any]) -> Callable[..., Any]:
        return rule(*functions)(lambda *values: written(*map(array_or_number, values)))

    return register


@rule(np.add)
def add(a: Any, b: Any) -> Any:
    if is_boolean(a) and is_boolean(b):
        return elementwise("logical_or", a, b, boolean=True)
    return elementwise("add", a, b)


def _closed_on_truth_values(name: str, a: Any, b: Any) -> Any:
    return elementwise(name, a, b, boolean=is_boolean(a) and is_boolean(b))


for name in ("multiply", "maximum", "minimum"):
    RULES[getattr(np, name)] = functools.partial(_closed_on_truth_values, name)


@rule(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return call(np.nonzero, condition)
    yes, no = choices
    boolean = is_boolean(yes) and is_boolean(no)
    if not varies(condition):  # then it only moves cells
        return from_cells(np.where(concrete(condition), cells_of(yes), cells_of(no)), boolean)
    halves = [("keep_if", yes), ("keep_unless", no)]
    needed = [half for half in halves if not (isinstance(half[1], (int, float)) and half[1] == 0)] or halves
    parts = [elementwise(name, condition, choice, boolean=boolean) for name, choice in needed]
    return parts[0] if len(parts) == 1 else elementwise("add", *parts, boolean=boolean)


def _on_truth_values(logical: np.ufunc, *values: Any) -> Any:
    if not all(map(is_boolean, values)):
        raise Unsupported("it applies &, |, ^ or ~ to numbers that depend on parameters. Compare them first: x != 0.")
    return logical(*map(array_or_number, values))


RULES[np.bitwise_and] = functools.partial(_on_truth_values, np.logical_and)
RULES[np.bitwise_or] = functools.partial(_on_truth_values, np.logical_or)
RULES[np.bitwise_xor] = functools.partial(_on_truth_values, np.logical_xor)
RULES[np.invert] = functools.partial(_on_truth_values, np.logical_not)

RULES[np.greater] = lambda a, b: elementwise("less", b, a, boolean=True)
RULES[np.greater_equal] = lambda a, b: elementwise("less_equal", b, a, boolean=True)
RULES[np.logical_not] = lambda a: elementwise("equal", a, 0, boolean=True)
RULES[np.isnan] = lambda a: elementwise("not_equal", a, a, boolean=True)
RULES[np.fabs], RULES[np.float_power] = RULES[np.absolute], RULES[np.power]
RULES[np.fix] = RULES[np.trunc]

formula(np.logical_xor)(lambda a, b: (a != 0) != (b != 0))
formula(np.isinf)(lambda a: abs(a) == math.inf)
formula(np.isposinf)(lambda a: a == math.inf)
formula(np.isneginf)(lambda a: a == -math.inf)
formula(np.signbit)(lambda a: (a < 0) | (np.divide(1, a) < 0))
formula(np.copysign)(lambda a, b: abs(a) * np.where(np.signbit(b), -1.0, 1.0))
formula(np.positive, np.conjugate)(lambda a: a.copy())
formula(np.reciprocal)(lambda a: 1 / a)
formula(np.ceil)(lambda a: -np.floor(-a))
formula(np.exp2)(lambda a: 2.0**a)
formula(np.log2)(lambda a: np.log(a) / math.log(2))
formula(np.log10)(lambda a: np.log(a) / math.log(10))
formula(np.logaddexp2)(lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2))
formula(np.radians, np.deg2rad)(lambda a: a * (math.pi / 180))
formula(np.degrees, np.rad2deg)(lambda a: a * (180 / math.pi))
formula(np.ldexp)(lambda a, exponent: a * 2.0**exponent)
formula(np.fmax)(lambda a, b: where((a >= b) | np.isnan(b), a, b))
formula(np.fmin)(lambda a, b: where((a <= b) | np.isnan(b), a, b))
formula(np.heaviside)(lambda a, at_zero: where(a == 0, at_zero, np.maximum(np.sign(a), 0)))
formula(np.modf)(lambda a: (np.where(np.isinf(a), 0.0, a - np.trunc(a))[()], np.trunc(a)))
formula(np.divmod)(lambda a, b: (a // b, a % b))


@formula(np.sinc)
def sinc(a: Any) -> Any:
    return np.where(a == 0, 1.0, np.sin(math.pi * a) / (math.pi * a))[()]


@formula(np.remainder)
def remainder(a: Any, b: Any) -> Any:
    """It has the sign of b, where `fmod` has that of a."""
    left = np.fmod(a, b)
    return left + np.where(_is_across_zero(left, b), b, 0)


@formula(np.floor_divide)
def floor_divide(a: Any, b: Any) -> Any:
    """It agrees with the remainder, which the floor of a rounded quotient need not."""
    left = np.fmod(a, b)
    return np.where(b == 0, a / b, np.rint((a - left) / b) - _is_across_zero(left, b))[()]


def _is_across_zero(left: Any, divisor: Any) -> Any:
    return np.sign(left) * np.sign(divisor) < 0


@rule(np.round, np.around)
def round_to(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(array_or_number(a) * scale) / scale if decimals >= 0 else np.rint(array_or_number(a) / scale) * scale


@rule(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result, low, high = array_or_number(a).copy(), min if a_min is None else a_min, max if a_max is None else a_max
    result = result if low is None else call(np.maximum, result, low)
    return result if high is None else call(np.minimum, result, high)


@rule(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    given, largest = array_or_number(x), np.finfo(float).max
    result = np.where(given == math.inf, largest if posinf is None else posinf, given)
    result = np.where(given == -math.inf, -largest if neginf is None else neginf, result)
    result = np.where(np.isnan(given), nan, result)[()]
    if copy or not np.ndim(result):
        return result
    x[...] = result
    return x


@rule(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = array_or_number(a), array_or_number(b)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


RULES[np.allclose] = lambda *args, **kwargs: np.all(isclose(*args, **kwargs))


@rule(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    if a1 is None or a2 is None:
        return False
    a1, a2 = as_array(a1), as_array(a2)
    return a1.shape == a2.shape and np.all(a1 == a2)


@rule(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = call(np.where, condition, choice, result)
    return result


@rule(np.piecewise, always=True)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    """Each function gets the entries that its condition selects, and a later condition overrides an earlier one."""
    x = call(np.asarray, x)
    if not isinstance(condlist, (list, tuple)) and np.ndim(condlist) <= x.ndim:
        condlist = [condlist]
    conditions = [call(np.ravel, call(np.not_equal, condition, 0)) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~call(np.any, conditions, axis=0))
    result = call(np.zeros_like, x.ravel())
    for condition, function in zip(conditions, funclist, strict=True):
        result[condition] = function(x.ravel()[condition], *args, **kwargs) if callable(function) else function
    return result.reshape(x.shape)
