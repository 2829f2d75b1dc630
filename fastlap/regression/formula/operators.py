"""The operators inside a term, with the meaning that they have in R.

NumPy's integers wrap around and its booleans add up to True. Here booleans count as 0 and 1, and integers stay exact
while they fit, so that C(k // 10) has whole levels, and become doubles otherwise.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fastlap.regression.formula.dtypes import is_numeric, kind_of
from fastlap.regression.formula.misread import spells_numbers
from fastlap.regression.formula.values import Value, computed

LARGEST_INTEGER = 9.2e18  # just under 2**63, by more than the rounding of a trial in doubles

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
BINARY = (*ARITHMETIC, *COMPARISONS, "&", "|")
UNARY = ("-", "!")


def unary(symbol: str, value: Value, rows: int) -> Value:
    """Apply one of the `UNARY` operators."""
    if symbol == "!":
        data = np.logical_not(_as_booleans(value.data))
    elif is_numeric(value.data) and not isinstance(value.data, int | float):
        data = _arithmetic("-", 0, value.data)  # NumPy will not negate booleans
    else:
        data = -value.data
    return computed(data, value.missing, rows)


def binary(symbol: str, left: Value, right: Value, rows: int) -> Value:
    """Apply one of the `BINARY` operators."""
    refuse_column_beside_matrix([left.data, right.data], rows)
    if symbol in ARITHMETIC:
        data = _arithmetic(symbol, left.data, right.data)
    elif symbol in COMPARISONS:
        data = _compare(symbol, left.data, right.data)
    else:
        return _logic(symbol, left, right)
    return computed(data, left.missing | right.missing, rows)


def doubles(value: Any) -> Any:
    """Numbers and booleans as float64, and anything else as it is."""
    if not is_numeric(value):
        return value
    if not isinstance(value, pd.Series | np.ndarray):
        return np.float64(value)
    return value if value.dtype == np.float64 else value.astype(np.float64)


def refuse_column_beside_matrix(operands: Iterable[Any], rows: int) -> None:
    """NumPy would lay the column along each row of the matrix, and so mix the rows or square their number."""
    shapes = [data.shape for data in operands if isinstance(data, pd.Series | np.ndarray)]
    if (rows,) in shapes and any(len(shape) == 2 and shape[0] == rows for shape in shapes):
        raise ValueError("it combines a matrix with one column. For their product, write a:b")


def refuse_text_and_objects(data: Any) -> None:
    """Python repeats text under * and formats it under %, which is no arithmetic and can fill the memory."""
    if isinstance(data, pd.Series | np.ndarray | str | bytes) and not is_numeric(data):
        kind = kind_of(data)
        if kind in ("text", "categories") or (kind == "objects" and np.asarray(data).dtype.kind != "c"):
            raise TypeError(f"it does arithmetic on {kind}")


def require_comparable(left: Any, right: Any) -> None:
    """pandas finds that '1' differs from 1, where R finds them equal. So the comparison is refused."""
    kinds = {kind_of(side.cat.categories if kind_of(side) == "categories" else side) for side in (left, right)}
    if "text" in kinds and kinds & {"numbers", "booleans"} and not (np.all(pd.isna(left)) or np.all(pd.isna(right))):
        raise TypeError("it compares text with numbers or booleans. Quote text, and nothing else")


def _arithmetic(symbol: str, left: Any, right: Any) -> Any:
    """The result is first found in doubles, and then in integers if both sides are integers and it would fit."""
    if symbol == "**" and kind_of(left) == kind_of(right) == "booleans":
        raise ValueError("^ is a power here, and both of its sides are booleans. For exclusive or, write a != b")
    function = ARITHMETIC[symbol]
    if not (is_numeric(left) and is_numeric(right)):
        if symbol == "-" and "text" in (kind_of(left), kind_of(right)):
            raise TypeError("it does arithmetic on text")
        if symbol not in ("+", "-"):
            refuse_text_and_objects(left)
            refuse_text_and_objects(right)
        return function(left, right)
    trial = function(doubles(left), doubles(right))
    if symbol == "/" or not (_is_integer(left) and _is_integer(right)):
        return trial
    if not np.all(np.abs(trial) < LARGEST_INTEGER) or (symbol == "**" and np.any(right < 0)):
        return trial
    try:
        return function(left + 0, right + 0)  # adding 0 makes integers of booleans
    except OverflowError:  # one side is a constant beyond int64
        return trial


def _is_integer(numbers: Any) -> bool:
    """Plain numbers are objects only if they are huge integers or booleans with missing values among them."""
    dtype = np.asarray(numbers).dtype
    return dtype.kind in "biu" or (dtype.kind == "O" and not np.any(pd.isna(numbers)))


def _compare(symbol: str, left: Any, right: Any) -> Any:
    require_comparable(left, right)
    if symbol not in ("==", "!="):
        for side in (left, right):
            if np.ndim(side) and kind_of(side) == "text" and spells_numbers(side):
                raise TypeError("it orders numbers as text, where '10' comes before '9'")
    return COMPARISONS[symbol](left, right)


def _logic(symbol: str, left: Value, right: Value) -> Value:
    """As in R, one side can settle the result: True | missing is True, and False & missing is False."""
    if max(np.ndim(left.data), np.ndim(right.data)) > 1:
        raise ValueError("& and | take one column on each side")
    first, second = _as_booleans(left.data), _as_booleans(right.data)
    settling_value = symbol == "|"
    settled_by_first = np.asarray(first == settling_value) & ~left.missing
    settled_by_second = np.asarray(second == settling_value) & ~right.missing
    missing = (left.missing | right.missing) & ~(settled_by_first | settled_by_second)
    return Value(first | second if symbol == "|" else first & second, missing)


def _as_booleans(data: Any) -> Any:
    """An operand of &, | or !. On integers other than 0 and 1, R's logic and Python's bitwise operators disagree."""
    if not is_numeric(data) or not np.all((data == 0) | (data == 1) | pd.isna(data)):
        raise ValueError(
            "&, | and ! take only True and False, or 1 and 0. Compare first, as in (a > 0) & (b > 0), "
            "or write np.bitwise_and(a, b) for bits"
        )
    return np.equal(data, 1)
