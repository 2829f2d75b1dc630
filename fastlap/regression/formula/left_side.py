"""Computes the response of a formula."""

import ast
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlap._util.types import Array, Mask
from fastlap.regression.formula.coding import distinct_values, levels_of
from fastlap.regression.formula.dtypes import as_array, is_numeric, kind_of
from fastlap.regression.formula.errors import FormulaError, listed
from fastlap.regression.formula.expressions import Expression
from fastlap.regression.formula.factors import Factor
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.misread import misread
from fastlap.regression.formula.terms import Response
from fastlap.regression.formula.values import Value


class LeftSide(NamedTuple):
    """The response, at the rows that the frame keeps."""

    name: str
    values: Any  # doubles, or a column of text, booleans or categories
    failures: Array | None = None  # of cbind(), whose successes are the values
    is_ratio: bool = False  # whether it is written as a / b
    censored: Array | None = None  # of Surv(), whose times are the values


def left_side(written: Response, frame: Frame, takes_levels: bool) -> LeftSide:
    """Compute the response. It must be numbers unless the family `takes_levels`."""
    parts = written.parts
    if len(parts) == 1 and parts[0].is_column:
        (column,) = parts[0].columns.values()
        if numbers := frame.complete_numbers([column]):
            return LeftSide(parts[0].name, np.asarray(numbers[column], np.float64))
    values = [_one_column(part, frame) for part in parts]
    if written.function:
        name, first = f"{written.function}({parts[0].name}, {parts[1].name})", _numbers(parts[0], values[0])
        if written.function == "cbind":
            return LeftSide(name, first, failures=_numbers(parts[1], values[1]))
        return LeftSide(name, first, censored=np.where(_events(name, parts[1], values[1]), 0.0, written.censored_side))
    (response,), (value,) = parts, values
    if takes_levels and value.level_options is not None:
        if value.level_options.contrasts is not None:
            raise FormulaError(
                f"The response {response.name} takes no contrasts. Order its levels, as in C(y, levels=['no', 'yes'])."
            )
        levels = levels_of(response.name, distinct_values(value.data), kind_of(value.data), value.level_options)
        ordered = value.level_options.levels is not None or getattr(value.data.dtype, "ordered", False)
        return LeftSide(response.name, pd.Categorical(np.asarray(value.data, object), levels, ordered))
    if takes_levels and kind_of(value.data) in ("text", "booleans", "categories"):
        return LeftSide(response.name, value.data)
    return LeftSide(response.name, _numbers(response, value), is_ratio=_is_ratio(response.tree))


def _one_column(response: Expression, frame: Frame) -> Value:
    value = Factor.of(response, frame).evaluate(frame)
    if value.data.shape[1:] not in ((), (1,)):
        raise FormulaError(f"The response must be one numeric column, but {response.name} has several. Fit each alone.")
    return value


def _numbers(response: Expression, value: Value) -> Array:
    if is_numeric(value.data) and value.level_options is None:
        return np.asarray(as_array(value.data), np.float64).ravel()
    if error := misread(response.name, value.data, may_be_levels=False):
        raise error
    column = next(iter(response.columns), "y")
    level = np.ravel(value.data).tolist()[0]
    raise FormulaError(
        f"The response must be one numeric column, but {response.name} gives categories. For two of them, pass "
        f"family='binomial' without trials. Or code it as a number, such as I({column} == {level!r})."
    )


def _events(name: str, event: Expression, value: Value) -> Mask:
    """As in R, the codes are 0 and 1, or else 1 and 2, and the higher one is the event."""
    codes = pd.unique(np.ravel(value.data)).tolist()
    for high in (1, 2):
        if set(codes) <= {high - 1, high}:
            return np.ravel(value.data) == high
    raise FormulaError(
        f"The event of {name} has the values {listed(codes)}, not 0 and 1, 1 and 2, or booleans. "
        f"Say which is the event, as with {event.name} == {codes[-1]!r}."
    )


def _is_ratio(tree: ast.expr) -> bool:
    match tree:
        case ast.Call(ast.Name("I"), [inner]):
            return _is_ratio(inner)
        case ast.BinOp(op=ast.Div()):
            return True
    return False
