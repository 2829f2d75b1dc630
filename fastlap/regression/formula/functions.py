"""The fixed table of functions that a saved formula may call. Its names and parameters are part of the file format.

Each function works row by row, in time and memory that no argument's value can inflate.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

MAX_DECIMALS = 308  # 10 to a higher power is no double, and NumPy forms that power by repeated products


class Function(NamedTuple):
    """A function with the names of its parameters, which are NumPy's."""

    compute: Callable[..., Any]
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()


def log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def exp10(x: Any) -> Any:
    return 10.0**x


def _round(a: Any, decimals: int = 0) -> Any:
    if not abs(decimals) <= MAX_DECIMALS:
        raise ValueError(f"the number of decimals must be from -{MAX_DECIMALS} to {MAX_DECIMALS}")
    return np.round(a, decimals)


OF_ONE_ARGUMENT = (
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "cbrt", "ceil", "conjugate", "cos",
    "cosh", "deg2rad", "degrees", "exp", "exp2", "expm1", "fabs", "floor", "i0", "invert", "isfinite", "isinf", "isnan",
    "isnat", "isneginf", "isposinf", "log10", "log1p", "log2", "logical_not", "negative", "positive", "rad2deg",
    "radians", "reciprocal", "rint", "sign", "signbit", "sin", "sinc", "sinh", "spacing", "sqrt", "square", "tan",
    "tanh", "trunc",
)  # fmt: skip
OF_TWO_ARGUMENTS = (
    "add", "arctan2", "bitwise_and", "bitwise_or", "bitwise_xor", "copysign", "divide", "equal", "float_power",
    "floor_divide", "fmax", "fmin", "fmod", "gcd", "greater", "greater_equal", "heaviside", "hypot", "lcm", "ldexp",
    "less", "less_equal", "logaddexp", "logaddexp2", "logical_and", "logical_or", "logical_xor", "maximum", "minimum",
    "multiply", "nextafter", "not_equal", "power", "remainder", "right_shift", "subtract",
)  # fmt: skip

FUNCTIONS: dict[str, Function] = {
    **{name: Function(getattr(np, name), ("x",)) for name in OF_ONE_ARGUMENT},
    **{name: Function(getattr(np, name), ("x1", "x2")) for name in OF_TWO_ARGUMENTS},
    "log": Function(log, ("x",), ("base",)),
    "exp10": Function(exp10, ("x",)),
    "isna": Function(pd.isna, ("x",)),
    "round": Function(_round, ("a",), ("decimals",)),
    "clip": Function(np.clip, ("a", "a_min", "a_max")),
    "isclose": Function(np.isclose, ("a", "b"), ("rtol", "atol")),
    "nan_to_num": Function(np.nan_to_num, ("x",), keyword_only=("nan", "posinf", "neginf")),
    "where": Function(np.where, ("condition", "x", "y")),
    "select": Function(np.select, ("condlist", "choicelist"), ("default",)),
    "isin": Function(np.isin, ("element", "test_elements"), keyword_only=("invert",)),
    "digitize": Function(np.digitize, ("x", "bins"), ("right",)),
    "interp": Function(np.interp, ("x", "xp", "fp"), ("left", "right", "period")),
    # The one function here that reads other rows. A fit that uses it can be saved, but never predicts.
    "lag": Function(TRANSFORMS["lag"], ("x",), ("offset",)),
}
# Other spellings of those names, in NumPy, Python or R.
SYNONYMS = {
    "abs": "absolute", "acos": "arccos", "acosh": "arccosh", "around": "round", "asin": "arcsin", "asinh": "arcsinh",
    "atan": "arctan", "atan2": "arctan2", "atanh": "arctanh", "bitwise_invert": "invert", "bitwise_not": "invert",
    "bitwise_right_shift": "right_shift", "conj": "conjugate", "fix": "trunc", "mod": "remainder", "pow": "power",
    "true_divide": "divide", "ceiling": "ceil", "if_else": "where", "ifelse": "where", "is.na": "isna",
    "pmax": "maximum", "pmin": "minimum",
}  # fmt: skip

# The parameters that take a list of expressions, a list of constants, or one constant. The others take an expression.
LIST_PARAMETERS = {"condlist", "choicelist"}
TABLE_PARAMETERS = {"test_elements", "bins", "xp", "fp"}
CONSTANT_PARAMETERS = {
    "decimals", "rtol", "atol", "nan", "posinf", "neginf", "invert", "left", "right", "period", "offset",
}  # fmt: skip
# The functions that only compare, choose among, join or subtract their arguments, and so may be given text or objects.
TAKE_TEXT = {
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "clip", "where",
    "select", "isin", "digitize", "add", "subtract", "lag", "isna",
}  # fmt: skip
