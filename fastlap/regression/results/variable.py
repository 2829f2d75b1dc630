"""A variable of the data, and the design that some rows would have if it took other values."""

from typing import Any, NamedTuple

import numpy as np

from fastlap._util.lock import exclusive
from fastlap._util.types import Array, Indices
from fastlap.regression.data.cuts import with_cut_column
from fastlap.regression.results.cases import Cases
from fastlap.regression.results.specification import Specification

MOST_UNCODED_LEVELS = 100  # of a variable such as a date, which a formula uses neither as a number nor as a factor
MOST_LISTED = 20  # names in a message


class Piece(NamedTuple):
    """Some rows: their `design` where it is needed, and the `columns` of the data that a formula reads."""

    design: Any
    columns: dict[str, Any]
    offsets: Array


class Variable:
    """The variable `name` in these cases, which are the rows of X, or the fitted ones if that is None.

    If the user `gave_offset`, that stands for any offset() terms, and does not change with the variable.
    """

    @exclusive()
    def __init__(self, specification: Specification, cases: Cases, X: Any, name: str, gave_offset: bool) -> None:
        predictors: Any = specification.predictors
        self._formula = predictors if predictors.is_formula else None
        # Each variable's values, or the position of the design's column that has them.
        self._columns: dict[str, Any]
        if self._formula is None:
            self._columns = {label: j for j, label in enumerate(predictors.names, start=specification.adds_intercept)}
        else:
            self._columns = predictors.fitted_variables if X is None else predictors.variables_in(X)
        self.name = _checked_name(name, list(self._columns))
        self._cases = cases
        self._has_cuts = specification.family.has_cuts
        self._coded_terms = {} if self._formula is None else predictors.coded_terms(name)
        self._moves_offset = self._formula is not None and not gave_offset and predictors.has_offset_in(name)
        column = self._columns[name]
        self.values: Any  # in each row
        if isinstance(column, int):
            axis = np.eye(1, specification.coefficient_count, column)[0]
            self.values = cases._replace(offsets=np.zeros(cases.n)).linear_predictors(axis)
        else:
            self.values = np.asarray(column) if column.dtype.kind in "biuf" else column

    @exclusive()
    def levels(self) -> list[Any] | None:
        """The values to contrast, with the reference first, or None for a variable that has a slope."""
        if declared := next(filter(None, self._coded_terms.values()), None):
            return declared
        if self.values.dtype.kind == "b":
            return [False, True]
        if self.values.dtype.kind in "iuf":
            return [0, 1] if np.all((self.values == 0) | (self.values == 1)) else None
        distinct = self.values.unique().dropna()
        if len(distinct) > MOST_UNCODED_LEVELS:
            raise ValueError(
                f"{self.name!r} is neither a number nor a factor, and has {len(distinct)} distinct values. "
                "Compute the number that the formula makes of it as a column, and fit again."
            )
        return list(distinct[distinct.argsort()])

    def require_slope(self) -> None:
        if self._coded_terms:
            raise ValueError(
                f"E[y] jumps as {self.name!r} changes, through the term {next(iter(self._coded_terms))}, and so has no "
                f"slope. Use plot_effect({self.name!r}), or compute that term as a column and ask for its effect."
            )

    @exclusive()
    def piece(self, rows: Indices) -> Piece:
        """The rows at these ascending positions."""
        design: Any = None
        if any(isinstance(column, int) for column in self._columns.values()):
            design = self._cases.dense_design_at(rows)
        columns = {}
        if self._formula is not None:
            for name, column in self._columns.items():
                columns[name] = design[:, column] if isinstance(column, int) else column.take(rows)
        return Piece(design, columns, self._cases.offsets[rows])

    def design(self, piece: Piece, value: Any) -> Any:
        """The piece's design if the variable had this value, or in each row its own from an array."""
        if self._formula is None:
            design = piece.design.copy(order="K")
            design[:, self._columns[self.name]] = value
            return design
        matrix = self._formula.matrix(self._columns_at(piece, value))
        return with_cut_column(matrix) if self._has_cuts else matrix

    def offsets(self, piece: Piece, value: Any) -> Array:
        """Its offsets likewise."""
        if self._formula is None or not self._moves_offset:
            return piece.offsets
        changed, own = (self._formula.offset(columns) for columns in (self._columns_at(piece, value), piece.columns))
        return piece.offsets + (changed - own)

    @exclusive()
    def _columns_at(self, piece: Piece, value: Any) -> dict[str, Any]:
        import pandas as pd

        values = value if isinstance(value, np.ndarray) else pd.Series([value]).array.repeat(len(piece.offsets))
        return piece.columns | {self.name: values}


def _checked_name(name: Any, known: list[str]) -> str:
    listed = ", ".join(map(repr, known[:MOST_LISTED])) + (" and more" if len(known) > MOST_LISTED else "")
    if not isinstance(name, str):
        raise TypeError(f"name must be the name of a variable, not {name!r}. The model has: {listed or 'none'}.")
    if name not in known:
        raise ValueError(f"The model has no variable called {name!r}. Its variables are: {listed or 'none'}.")
    return name
