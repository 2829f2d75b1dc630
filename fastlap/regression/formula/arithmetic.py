"""The operators inside a term, with the meaning that they have in R.

NumPy's integers wrap around and its booleans add up to True. Here booleans count as 0 and 1, and integers stay exact
while they fit, so that C(k // 10) has whole levels, and become doubles otherwise.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fastlap.regression.formula.dtypes import is_numeric, kind_of
from fastlap.regression.formula.misread import spells_numbers

LARGEST_INTEGER = 9.2e18  # just under 2**63, by more than the rounding of a trial in doubles

BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: lambda a, b: a * 2**b,
    ast.RShift: lambda a, b: a // 2**b,
}
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# Functions and methods that need integers or booleans, or that cannot overflow. All others are given doubles.
TAKE_INTEGERS = {
    "I", "abs", "absolute", "sign", "round", "around", "clip", "minimum", "maximum", "min", "max", "mod", "remainder",
    "fmod", "floor_divide", "floordiv", "gcd", "lcm", "invert", "bitwise_not", "bitwise_and", "bitwise_or",
    "bitwise_xor", "right_shift", "ldexp", "take", "choose", "select", "where", "mask", "digitize", "searchsorted",
    "isin", "between", "eq", "ne", "lt", "le", "gt", "ge", "equal", "not_equal", "less", "less_equal", "greater",
    "greater_equal", "astype", "map", "apply", "replace", "fillna", "combine_first", "array", "asarray", "copy",
    "rename", "to_numpy", "to_list", "tolist", "int64", "int32", "unique", "bincount", "shift", "ffill", "bfill", "lag",
    "groupby", "duplicated", "value_counts", "rank", "sort", "sorted", "list", "set", "c", "range", "str", "datetime64",
    "timedelta64", "Treatment", "treatment", "SAS",
}  # fmt: skip


def doubles(value: Any) -> Any:
    if not is_numeric(value):
        return value
    return value.astype(np.float64) if isinstance(value, pd.Series | np.ndarray) else np.float64(value)


def widened(argument: Any) -> Any:
    """A function's argument with its columns as doubles. Python's own integers may be options, such as an axis."""
    if isinstance(argument, list | tuple):
        return type(argument)(map(widened, argument))
    return argument if isinstance(argument, int) else doubles(argument)


def binary(operation: type, left: Any, right: Any) -> Any:
    if operation is ast.Pow and kind_of(left) == kind_of(right) == "booleans":
        raise ValueError("^ is a power here, and both of its sides are booleans. For exclusive or, write a != b")
    function = BINARY[operation]
    if not (is_numeric(left) and is_numeric(right)):
        if operation is not ast.Add and "text" in (kind_of(left), kind_of(right)):
            raise TypeError("it does arithmetic on text")
        return function(left, right)
    trial = function(doubles(left), doubles(right))
    if operation is ast.Div or not (_is_integer(left) and _is_integer(right)):
        return trial
    if not np.all(np.abs(trial) < LARGEST_INTEGER) or (operation is ast.Pow and np.any(right < 0)):
        return trial
    try:
        return function(left + 0, right + 0)  # True + 0 is 1
    except OverflowError:  # a constant beyond int64
        return trial


def _is_integer(value: Any) -> bool:
    dtype = np.asarray(value).dtype
    return dtype.kind in "biu" or (dtype.kind == "O" and not np.any(pd.isna(value)))


def negative(value: Any) -> Any:
    return -value if isinstance(value, int | float) or not is_numeric(value) else binary(ast.Sub, 0, value)


def truth(value: Any) -> Any:
    """An operand of &, | or ~ as booleans. On other integers, R's logic and Python's bitwise operators disagree."""
    if not is_numeric(value) or not np.all((value == 0) | (value == 1) | pd.isna(value)):
        raise ValueError(
            "&, | and ! take only True and False, or 1 and 0. Compare first, as in (a > 0) & (b > 0), "
            "or write np.bitwise_and(a, b) for bits"
        )
    return np.equal(value, 1)


def compare(operation: type, left: Any, right: Any) -> Any:
    if operation not in COMPARISONS:
        raise ValueError("`in` and `is` do not work row by row. Write g.isin(['a', 'b']) or x.isna()")
    require_comparable(left, right)
    is_ordering = operation not in (ast.Eq, ast.NotEq)
    if is_ordering and any(
        np.ndim(side) and kind_of(side) == "text" and spells_numbers(side) for side in (left, right)
    ):
        raise TypeError("it orders numbers as text, where '10' comes before '9'")
    return COMPARISONS[operation](left, right)


def require_comparable(left: Any, right: Any) -> None:
    """pandas finds that '1' differs from 1, where R finds them equal."""
    kinds = {kind_of(side.cat.categories if kind_of(side) == "categories" else side) for side in (left, right)}
    if "text" in kinds and kinds & {"numbers", "booleans"} and not (np.all(pd.isna(left)) or np.all(pd.isna(right))):
        raise TypeError("it compares text with numbers or booleans. Quote text, and nothing else")
