"""Calls a function or a method inside a term, so that integers cannot overflow and missing values stay missing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fastlap.regression.formula.dtypes import is_numeric, kind_of
from fastlap.regression.formula.operators import doubles, require_comparable
from fastlap.regression.formula.values import Value, any_missing, computed, nan_rows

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
# Those whose result is known even where their argument is missing.
MISSING_TESTS = {"isna", "isnull", "notna", "notnull", "isnan", "isnat", "isfinite"}
# Those that replace or skip a NaN, and the options with which others do.
FILLING = {
    "fillna", "nan_to_num", "combine_first", "replace", "fmax", "fmin", "ffill", "bfill", "interpolate", "nansum",
    "nanmean", "nanmedian", "nanmin", "nanmax",
}  # fmt: skip
FILLING_OPTIONS = {"na", "na_value", "na_rep", "fill_value"}


def call(name: str, function: Callable[..., Any], args: list[Value], options: dict[str, Value], rows: int) -> Value:
    """Call a function, by the rules for its `name`. For a method, `function` takes the owner as its first argument."""
    operands = [*args, *options.values()]
    if isinstance(function, np.ufunc) and (len(args) > function.nin or "out" in options):
        # NumPy would take the extra argument for the place of the result, and overwrite it.
        raise TypeError(f"np.{function.__name__}() takes {function.nin} argument(s), not {len(operands)}")
    if name == "isin" and len(operands) > 1 and operands[1].entries:
        require_comparable(operands[0].data, operands[1].entries[0].data)

    prepare = _preparation(name, function, args)
    data = function(*(prepare(arg.data) for arg in args), **{key: prepare(one.data) for key, one in options.items()})
    if name in ("map", "apply") and kind_of(data) == "categories" and kind_of(data.cat.categories) != "text":
        data = data.astype(object)  # pandas keeps the dtype, but scores given to levels are numbers

    if name in MISSING_TESTS:
        missing = np.False_
    elif name in FILLING or not FILLING_OPTIONS.isdisjoint(options):
        missing = _missing_after_filling(operands, rows)
    else:
        missing = _missing_where_used(name, function, operands)
    return computed(data, missing, rows)


def _preparation(name: str, function: Callable[..., Any], args: list[Value]) -> Callable[[Any], Any]:
    """What is done to each argument before the call."""
    applies_ufunc = any(isinstance(arg.data, np.ufunc) for arg in args)  # as k.apply(np.square) does
    if name in TAKE_INTEGERS and not applies_ufunc:
        return lambda data: data
    return doubles if isinstance(function, np.ufunc) else _columns_as_doubles


def _columns_as_doubles(argument: Any) -> Any:
    """Columns are copied, as a function may write to its argument. Python's integers stay, as they may be options."""
    if isinstance(argument, list | tuple):
        return type(argument)(map(_columns_as_doubles, argument))
    if isinstance(argument, pd.Series | np.ndarray) and is_numeric(argument):
        return argument.astype(np.float64)
    return argument if isinstance(argument, int) else doubles(argument)


def _missing_after_filling(operands: list[Value], rows: int) -> Any:
    """A NaN is filled, but not a False that came from comparing one."""
    missing = np.False_
    for operand in operands:
        for value in operand.entries or [operand]:
            if np.ndim(value.data):  # an accessor such as .str is no array
                missing = missing | (value.missing & ~nan_rows(value.data, rows))
    return missing


def _missing_where_used(name: str, function: Callable[..., Any], operands: list[Value]) -> Any:
    """Any missing operand makes the result missing, unless it is an alternative that a condition passed over."""
    if function is np.select and operands[0].entries and operands[1].entries:
        alternatives = list(zip(operands[0].entries, operands[1].entries, strict=True))
        otherwise = operands[2:]
    elif function is np.where and len(operands) == 3:
        alternatives = [(operands[0], operands[1])]
        otherwise = [operands[2]]
    elif name == "where" and len(operands) == 3:  # x.where(condition, other)
        alternatives = [(operands[1], operands[0])]
        otherwise = [operands[2]]
    elif name == "mask" and len(operands) == 3:  # x.mask(condition, other)
        alternatives = [(operands[1], operands[2])]
        otherwise = [operands[0]]
    else:
        return any_missing(operands)
    if any(np.ndim(condition.data) > 1 or callable(condition.data) for condition, _ in alternatives):
        return any_missing(operands)
    missing = any_missing(otherwise)
    for condition, chosen in reversed(alternatives):
        missing = condition.missing | np.where(np.asarray(condition.data, bool), chosen.missing, missing)
    return missing
