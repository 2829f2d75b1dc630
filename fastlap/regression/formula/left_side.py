"""Computes the response of a formula."""

import ast
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlap._util.types import Array
from fastlap.regression.formula.coding import distinct_values, levels_of
from fastlap.regression.formula.dtypes import as_array, is_numeric, kind_of
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.expressions import Expression
from fastlap.regression.formula.factors import Factor
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.misread import misread
from fastlap.regression.formula.values import Value


class LeftSide(NamedTuple):
    """The response, at the rows that the frame keeps."""

    name: str
    values: Any  # doubles, or a column of text, booleans or categories
    failures: Array | None = None  # of cbind(), whose successes are the values
    is_ratio: bool = False  # whether it is written as a / b


def left_side(responses: tuple[Expression, ...], frame: Frame, takes_levels: bool) -> LeftSide:
    """Compute one response, or the two columns of cbind(). It must be numbers unless the family `takes_levels`."""
    values = [_one_column(response, frame) for response in responses]
    if len(responses) == 2:
        successes, failures = map(_numbers, responses, values)
        return LeftSide(f"cbind({responses[0].name}, {responses[1].name})", successes, failures)
    (response,), (value,) = responses, values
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


def _is_ratio(tree: ast.expr) -> bool:
    match tree:
        case ast.Call(ast.Name("I"), [inner]):
            return _is_ratio(inner)
        case ast.BinOp(op=ast.Div()):
            return True
    return False
