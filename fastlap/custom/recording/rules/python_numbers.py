"""The `math` module, `float` and `int`. Unlike NumPy's functions, they raise outside their domains."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastlap.custom.recording.traced import RULES, TracedScalar, as_array, call, elementwise, raise_if, rule


@rule(float)
def as_float(value: Any) -> Any:
    if type(value) is TracedScalar and not value.boolean:
        return value
    number = as_array(value).item()
    return TracedScalar(number.cell) if type(number) is TracedScalar else np.float64(number)


def _whole(rounding: np.ufunc, value: Any) -> Any:
    number = as_float(value)
    raise_if(np.isnan(number), ValueError("cannot convert float NaN to integer"))
    raise_if(np.isinf(number), OverflowError("cannot convert float infinity to integer"))
    return rounding(number)


RULES[int] = RULES[math.trunc] = functools.partial(_whole, np.trunc)
RULES[math.floor] = functools.partial(_whole, np.floor)
RULES[math.ceil] = functools.partial(_whole, np.ceil)


def check_domain(is_outside: Any) -> None:
    raise_if(is_outside, ValueError("math domain error"))


def check_range(overflows: Any) -> None:
    raise_if(overflows, OverflowError("math range error"))


def _check_overflow(argument: Any, result: Any) -> None:
    check_range(abs(result) - abs(argument) == math.inf)  # which is NaN if the argument is infinite too


def _checked(ufunc: Any, is_outside: Callable[..., Any] | None, *values: Any) -> Any:
    numbers = [as_float(value) for value in values]
    if is_outside is not None:
        check_domain(is_outside(*numbers))
    return call(ufunc, *numbers)


def _has_no_remainder(x: Any, y: Any) -> Any:
    return (np.isinf(x) | (y == 0)) & (x == x) & (y == y)


# Each function's twin in NumPy, and the test for arguments outside its domain.
_TWINS: dict[Any, tuple[Any, Callable[..., Any] | None]] = {
    math.sqrt: (np.sqrt, lambda x: x < 0),
    math.log2: (np.log2, lambda x: x <= 0),
    math.log10: (np.log10, lambda x: x <= 0),
    math.log1p: (np.log1p, lambda x: x <= -1),
    math.sin: (np.sin, np.isinf),
    math.cos: (np.cos, np.isinf),
    math.tan: (np.tan, np.isinf),
    math.asin: (np.arcsin, lambda x: abs(x) > 1),
    math.acos: (np.arccos, lambda x: abs(x) > 1),
    math.acosh: (np.arccosh, lambda x: x < 1),
    math.atanh: (np.arctanh, lambda x: abs(x) >= 1),
    math.fmod: (np.fmod, _has_no_remainder),
    math.atan: (np.arctan, None),
    math.atan2: (np.arctan2, None),
    math.asinh: (np.arcsinh, None),
    math.tanh: (np.tanh, None),
    math.cbrt: (np.cbrt, None),
    math.fabs: (np.fabs, None),
    math.copysign: (np.copysign, None),
    math.degrees: (np.degrees, None),
    math.radians: (np.radians, None),
    math.modf: (np.modf, None),
    math.isnan: (np.isnan, None),
    math.isinf: (np.isinf, None),
    math.isfinite: (np.isfinite, None),
}
for _function, (_twin, _is_outside) in _TWINS.items():
    RULES[_function] = functools.partial(_checked, _twin, _is_outside)


def _may_overflow(ufunc: np.ufunc, value: Any, *others: Any) -> Any:
    number = as_float(value)
    result = call(ufunc, number, *others)
    _check_overflow(number, result)
    return result


for _name in ("exp", "exp2", "expm1", "sinh", "cosh", "ldexp"):
    RULES[getattr(math, _name)] = functools.partial(_may_overflow, getattr(np, _name))


def _of_gamma(name: str, value: Any) -> Any:
    x = as_float(value)
    check_domain((x <= 0) & (x == np.floor(x)) & (name == "gamma" or np.isfinite(x)))
    result = elementwise(name, x)
    _check_overflow(x, result)
    return result


RULES[math.gamma], RULES[math.lgamma] = functools.partial(_of_gamma, "gamma"), functools.partial(_of_gamma, "gammaln")
RULES[math.erf] = lambda x: elementwise("erf", as_float(x))
RULES[math.erfc] = lambda x: elementwise("erfc", as_float(x))


@rule(math.log)
def log(x: Any, base: Any = None) -> Any:
    result = _checked(np.log, lambda number: number <= 0, x)
    return result if base is None else result / call(math.log, base)


@rule(math.pow)
def power(x: Any, y: Any) -> Any:
    x, y = as_float(x), as_float(y)
    result = x**y
    failed = np.isfinite(x) & np.isfinite(y) & ~np.isfinite(result)
    check_domain(failed & (np.isnan(result) | (x == 0)))
    check_range(failed)
    return result


@rule(math.remainder)
def remainder(x: Any, y: Any) -> Any:
    x, y = as_float(x), as_float(y)
    check_domain(_has_no_remainder(x, y))
    left = np.fmod(x, 2 * y)  # which is exact, and keeps whether the quotient is even
    return left - np.where(np.isinf(y), 0, y * np.rint(left / y))


@rule(math.hypot)
def hypot(*coordinates: Any) -> Any:
    return functools.reduce(np.hypot, map(as_float, coordinates[1:]), abs(as_float(coordinates[0])))


@rule(math.dist)
def distance(p: Any, q: Any) -> Any:
    return hypot(*[a - b for a, b in zip(p, q, strict=True)])


@rule(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = as_float(a), as_float(b)
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (np.isfinite(a - b) & (abs(a - b) <= tolerance))


# These two always run, since a generator does not show whether it holds a variable.
@rule(math.fsum, always=True)
def exact_sum(values: Iterable[Any]) -> Any:
    numbers = list(values)
    return np.sum(as_array(numbers)) if TracedScalar in map(type, numbers) else math.fsum(numbers)


@rule(math.prod, always=True)
def product(values: Iterable[Any], *, start: Any = 1) -> Any:
    return math.prod(values, start=start)
