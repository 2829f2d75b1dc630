"""Drops the rows in which a formula meets a missing value, before any of its terms learns from them."""

import numpy as np

from fastlap._util.types import Mask
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.expressions import Expression
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.translation import translate
from fastlap.regression.formula.values import MissingRows, require_complete


def keep_complete_rows(frame: Frame, expressions: list[Expression]) -> None:
    """A row goes if a column is null in it and a factor of that column has no value there.

    So x.fillna(0) drops nothing. Nor does the log of a negative number, which stays an error.
    """
    incomplete = np.zeros(len(frame), bool)
    for expression in expressions:
        if expression.is_column:
            incomplete |= _nulls(expression, frame)
    _drop(frame, incomplete, expressions)
    for expression in expressions:
        # A factor stops at its first transform that meets a missing value, so it may take several rounds.
        while not expression.is_column and (lost := _lost_rows(expression, frame)).any():
            _drop(frame, lost, expressions)


def _nulls(expression: Expression, frame: Frame) -> Mask:
    nulls = np.zeros(len(frame), bool)
    for column in expression.columns.values():
        nulls |= frame.nulls(column)
    return nulls


def _lost_rows(expression: Expression, frame: Frame) -> Mask:
    nulls = _nulls(expression, frame)
    if not nulls.any():
        return nulls
    try:
        require_complete(translate(expression, frame).evaluate(frame))
    except MissingRows as error:
        return nulls & error.missing
    except Exception:  # as x.astype(int) raises at a NaN. Any other cause is reported once those rows are gone
        return nulls
    return np.zeros(len(frame), bool)


def _drop(frame: Frame, rows: Mask, expressions: list[Expression]) -> None:
    if rows.all():
        counts = {name: int(frame.nulls(name).sum()) for one in expressions for name in one.columns.values()}
        worst = max(counts, key=counts.__getitem__)
        raise FormulaError(
            f"Every row has a missing value, so none is left. `{worst}` is missing in {counts[worst]} of "
            f"{len(frame)}. Leave it out of the formula, or fill it in."
        )
    frame.keep(~rows)
