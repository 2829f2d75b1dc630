"""Computes one factor of a formula for the rows of a frame, and explains what goes wrong on the way."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fastlap._util.labels import NotStorable
from fastlap._util.record import Fields, Record
from fastlap.regression.formula.dtypes import kind_of
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.expressions import Expression
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.misread import misread
from fastlap.regression.formula.nodes import Column, Node, Transformed, excess, node_from_record
from fastlap.regression.formula.translation import translate
from fastlap.regression.formula.values import MissingRows, Value, computed, require_complete


@dataclass
class Factor:
    """A variable of a formula, such as x, C(g) or bs(log(x), df=4). Terms are products of factors.

    Attributes
    ----------
    name
        As it is written, for messages.
    tree
        What computes it. The first evaluation fits its transforms.
    columns
        The names of the columns that it mentions.
    across_rows
        The text of a part that may depend on other rows, if there is one. Such a factor cannot predict.
    """

    name: str
    tree: Node
    columns: list[str]
    across_rows: str | None = None

    @classmethod
    def of(cls, expression: Expression, frame: Frame) -> Self:
        """A factor that is yet to be fitted to the rows of this frame."""
        columns = list(expression.columns.values())
        if expression.is_column:
            return cls(expression.name, Column(columns[0]), columns)
        with ExplainingErrors(expression.name, columns, frame):
            return cls(expression.name, translate(expression, frame), columns, expression.across_rows)

    def evaluate(self, frame: Frame) -> Value:
        """Its value for each row, with none missing."""
        with ExplainingErrors(self.name, self.columns, frame):
            value = self.tree.evaluate(frame)
            if not isinstance(self.tree, Column):
                self._require_rows_of(frame, value.data)
                if isinstance(value.data, list | tuple | pd.Index | pd.api.extensions.ExtensionArray):
                    value = computed(pd.Series(value.data), value.missing, len(frame))
            require_complete(value)
        return value

    def _require_rows_of(self, frame: Frame, data: Any) -> None:
        shape = np.shape(data)
        if shape[:1] != (len(frame),) or len(shape) > 2:
            raise FormulaError(f"The term {self.name} does not give one value for each of the {len(frame)} rows.")
        if isinstance(data, pd.Series | pd.DataFrame):
            for series in _columns_read(self.columns, frame).values():
                if not data.index.equals(series.index):
                    raise FormulaError(f"The term {self.name} gives its rows in another order than the frame has.")

    def columns_in_tree(self) -> list[str]:
        """The columns that new rows need, if the tree is plain. Those in the options of a transform are not needed."""
        return list(dict.fromkeys(node.name for node in self.tree.walk() if isinstance(node, Column)))

    def to_record(self) -> Fields:
        if problem := excess(self.tree):
            raise NotStorable(f"it {problem}")
        return {"name": self.name, "expression": self.tree.to_record(), "across_rows": self.across_rows}

    @classmethod
    def from_record(cls, record: Record, width: int) -> Self:
        """`width` is the number of columns that the expression should give."""
        tree = node_from_record(record.record("expression"))
        if problem := excess(tree):
            raise record.invalid("expression", problem)
        # No plain node drops columns, so a wider basis could only waste memory on its way to an error.
        widths = [node.fitted.width for node in tree.walk() if isinstance(node, Transformed)]
        record.require(max(widths, default=1) <= width, "expression", "makes more columns than its factor has")
        across_rows = record.text("across_rows") if "across_rows" in record else None
        factor = cls(record.text("name"), tree, [], across_rows)
        factor.columns = factor.columns_in_tree()
        return factor


@dataclass
class ExplainingErrors:
    """Turns whatever goes wrong in computing a term from these columns into an error that gives the cause."""

    term: str
    columns: list[str]
    frame: Frame

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The term is the user's code, so it may raise anything.
        if not isinstance(error, Exception) or isinstance(error, FormulaError | MemoryError):
            return
        columns = _columns_read(self.columns, self.frame)
        if isinstance(error, MissingRows):
            raise _missing_values(self.term, columns, error.missing, self.frame) from None
        raise _failure(self.term, columns, error) from error


def _columns_read(names: list[str], frame: Frame) -> dict[str, pd.Series]:
    """Only these are sure to exist, since new rows may lack the columns in the options of a transform."""
    return {name: frame.used[name] for name in names if name in frame.used}


def _missing_values(term: str, columns: dict[str, pd.Series], missing: Any, frame: Frame) -> FormulaError:
    """Blame a column that is null in the first missing row, or else the term itself."""
    rows = np.flatnonzero(np.broadcast_to(missing, len(frame)))
    where = f"in {len(rows)} of {len(frame)} rows, the first at position {frame.position(rows[0])}"
    for name, series in columns.items():
        if series.isna().iloc[rows[0]]:
            remedy = "Drop those rows" if frame.is_new else "Pass missing='drop' to leave out those rows"
            return FormulaError(f"`{name}` contains null (missing) values {where}. {remedy}, or fill them in.")
    inputs = " and ".join(f"{name} is {series.iloc[rows[0]]}" for name, series in columns.items())
    return FormulaError(f"{term} is undefined (NaN) {where}, where {inputs}. Change the term, or drop those rows.")


def _failure(term: str, columns: dict[str, pd.Series], error: Exception) -> FormulaError:
    """The cause of an error inside a term, which is often a column that does not hold numbers."""
    notes = []
    for name, series in columns.items():
        kind = kind_of(series)
        if kind in ("text", "objects") and (cause := misread(name, series, may_be_levels=False)):
            return cause
        if kind not in ("numbers", "booleans"):
            notes.append(f" `{name}` holds {kind}.")
        elif series.isna().any():
            notes.append(f" `{name}` contains null (missing) values.")
    reason = str(error).partition("\n")[0].rstrip(".")
    if "truth value of" in reason or "not 'Series'" in reason:
        reason = (
            "it treats a column as one number. Row by row, write np.maximum(a, b), np.where(condition, a, b) "
            "or x.astype(int)"
        )
    return FormulaError(f"The term {term} cannot be computed: {reason}.{''.join(notes)}")
