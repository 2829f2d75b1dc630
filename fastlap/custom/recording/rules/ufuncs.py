"""NumPy's elementwise functions."""

import functools
from typing import Any

import numpy as np

from fastlap._core.tape.elementwise import ARITIES
from fastlap.custom.recording.traced import RULES, as_array, elementwise, is_boolean, rule

PREDICATES = {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "isfinite"}

for name in ARITIES:
    if hasattr(np, name):
        RULES[getattr(np, name)] = functools.partial(elementwise, name, boolean=name in PREDICATES)


@rule(np.add)
def add(a: Any, b: Any) -> Any:
    return np.logical_or(a, b) if is_boolean(a) and is_boolean(b) else elementwise("add", a, b)


@rule(np.multiply)
def multiply(a: Any, b: Any) -> Any:
    return elementwise("multiply", a, b, boolean=is_boolean(a) and is_boolean(b))


@rule(np.where)
def where(condition: Any, yes: Any, no: Any) -> Any:
    halves = elementwise("keep_if", condition, yes), elementwise("keep_unless", condition, no)
    return elementwise("add", *halves, boolean=is_boolean(yes) and is_boolean(no))


RULES[np.greater] = lambda a, b: elementwise("less", b, a, boolean=True)
RULES[np.greater_equal] = lambda a, b: elementwise("less_equal", b, a, boolean=True)
RULES[np.logical_not] = RULES[np.invert] = lambda a: elementwise("equal", a, 0, boolean=True)
RULES[np.bitwise_and], RULES[np.bitwise_or] = RULES[np.logical_and], RULES[np.logical_or]
RULES[np.isnan] = lambda a: a != a
RULES[float] = lambda value: as_array(value).astype(float).item()
