"""The design matrix of a formula, at the fit and again for new rows."""

import collections
import contextlib
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from fastlap._util import checks
from fastlap._util.labels import NotStorable
from fastlap._util.lock import exclusive
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Mask
from fastlap.regression.formula.blocks import Block, blocks_of
from fastlap.regression.formula.coding import (
    Coding,
    ColumnNames,
    LevelCoding,
    NumericCoding,
    coding_from_record,
    learn_coding,
    one_number,
)
from fastlap.regression.formula.column_types import ColumnType
from fastlap.regression.formula.complete import keep_complete_rows
from fastlap.regression.formula.errors import FormulaError, too_wide
from fastlap.regression.formula.factors import Factor
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.left_side import LeftSide, left_side
from fastlap.regression.formula.nodes import Column, Transformed
from fastlap.regression.formula.offsets import summed_offsets
from fastlap.regression.formula.products import Coded, dense_columns, first_fastest, is_worth_sparse, sparse_matrix
from fastlap.regression.formula.terms import INTERCEPT, Formula, Term, parse_formula, term_name
from fastlap.regression.formula.transforms import Categories
from fastlap.regression.predictors import Predictors, is_sparse, refuse_non_finite
from fastlap.regression.vectors import Vectors, pandas_numbers, side_by_side


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """NumPy warns of log(0) and the like, but what matters is checked in the values."""
    with exclusive(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


class FormulaPredictors(Predictors):
    """The columns that a formula makes from a frame. It learns them from the rows of the fit, or from a saved file.

    Each factor is computed and then coded as columns, and each block multiplies the columns of some factors. Terms keep
    the order in which they are written, as a prior with an entry for each coefficient relies on it.
    """

    is_formula = True

    def __init__(self, formula: str, intercept: bool = True, implied_intercept: bool = False) -> None:
        """An implied intercept has no column, but factors are coded as if it had, whatever the formula says."""
        super().__init__(labels=None, names=[])
        self._formula = formula
        self._intercept = bool(intercept)
        self._implied_intercept = implied_intercept
        self._factors: dict[str, Factor] = {}
        self._codings: dict[str, Coding] = {}
        self._blocks: list[Block] = []
        self._offsets: list[Factor] = []
        self._column_types: dict[str, ColumnType] = {}
        self.fitted_variables: dict[str, Any] = {}  # for effects at the fit's own rows. They are never saved

    @quietly()
    def learn_both(
        self,
        frame: Frame,
        reserved: Sequence[str] = (),
        usable: Mask | None = None,
        drop: bool = False,
        takes_levels: bool = False,
    ) -> tuple[Any, LeftSide]:
        """X and the response at the `usable` rows, less any incomplete ones if `drop`. The frame keeps those rows.

        "." skips the `reserved` columns. The response must be numbers unless the family `takes_levels`.
        """
        formula = parse_formula(self._formula, tuple(frame.labels), tuple(reserved), self._intercept)
        if not len(frame):
            raise FormulaError("The frame is empty. Pass at least one row.")
        if usable is not None:
            if not np.count_nonzero(usable):
                raise FormulaError("Every row has a weight of zero or a missing value. Pass at least one that has not.")
            frame.keep(usable)
        if drop:
            keep_complete_rows(frame, formula.expressions())
        left = left_side(formula.response, frame, takes_levels)
        self._offsets = [Factor.of(expression, frame) for expression in formula.offsets]
        for factor in self._offsets:
            self._column_types |= {column: ColumnType.of(frame[column]) for column in factor.columns}
        return self._learn_right_side(formula, frame), left

    def _learn_right_side(self, formula: Formula, frame: Frame) -> Any:
        return self._learn(formula.terms, frame)

    @classmethod
    def of_terms(cls, terms: Sequence[Term], frame: Frame) -> tuple[Self, Array]:
        """The predictors of some terms alone, such as those before a bar, and their dense matrix at the fit."""
        predictors = cls(" + ".join(map(term_name, terms)))
        return predictors, predictors._dense(predictors._learn(terms, frame))

    def dense_matrix(self, X: Any) -> Array:
        return self._dense(self.matrix(X))

    def _dense(self, matrix: Any) -> Array:
        return self._checked(matrix.toarray() if is_sparse(matrix) else np.asarray(matrix))

    @quietly()
    def matrix(self, X: Any) -> Any:
        """The same columns for new rows."""
        return self._checked(self._for_new_rows(self._new_frame(X), {}))

    @quietly()
    def unchecked(self, X: Any) -> Any:
        """A factor that is just a pandas column of doubles is taken as it is, with any missing values."""
        frame = self._new_frame(X)
        bare = {
            frame.labels[name]: name
            for name, factor in self._factors.items()
            if isinstance(factor.tree, Column) and factor.tree.name == name and name in frame.labels
            if self._column_types[name].kind == "numbers" and isinstance(self._codings[name], NumericCoding)
        }
        numbers = pandas_numbers(X, list(bare))
        return self._for_new_rows(frame, {bare[label]: x[None] for label, x in numbers.items() if x.dtype.kind == "f"})

    def _for_new_rows(self, frame: Frame, known: dict[str, Any]) -> Any:
        if not len(frame):
            return np.empty((0, len(self.names)))
        values = {name: known[name] if name in known else self._read(name, frame) for name in self._factors}
        return self._assemble(values, len(frame))

    def _read(self, name: str, frame: Frame) -> Any:
        return self._codings[name].read(name, self._factors[name].evaluate(frame).data)

    def _new_frame(self, X: Any) -> Frame:
        _require_row_wise(self._factors.values())
        return Frame(X, self._column_types)

    @quietly()
    def variables_in(self, X: Any) -> dict[str, Any]:
        """Each column of new rows that the formula reads, as a pandas array."""
        frame = self._new_frame(X)
        names = [name for name in self._columns_read() if name in frame.labels]
        return {name: frame[name].array for name in names}

    def coded_terms(self, variable: str) -> dict[str, list[Any] | None]:
        """The factors that code a function of this column as levels. Each has its levels, if they are the column's."""
        terms: dict[str, list[Any] | None] = {}
        for name, factor in self._factors.items():
            coding, tree = self._codings[name], factor.tree
            if variable in factor.columns and isinstance(coding, LevelCoding):
                while isinstance(tree, Transformed) and isinstance(tree.transform, Categories):
                    tree = tree.argument
                terms[name] = coding.reference_first() if isinstance(tree, Column) else None
        return terms

    def has_offset_in(self, variable: str) -> bool:
        return any(variable in factor.columns for factor in self._offsets)

    def _columns_read(self) -> list[str]:
        """Each comes once for every factor or offset() term that reads it."""
        return [column for factor in (*self._factors.values(), *self._offsets) for column in factor.columns]

    def _keep_variables(self, frame: Frame) -> None:
        """A number that is only a column of the design is known by its position. Any other variable is copied."""
        uses = collections.Counter(self._columns_read())
        position = 0
        for block in self._blocks:
            if len(block) == 1:
                (name,) = block
                tree = self._factors[name].tree
                if isinstance(tree, Column) and isinstance(self._codings[name], NumericCoding) and uses[tree.name] == 1:
                    self.fitted_variables[tree.name] = position
            position += self._width(block)
        self.fitted_variables = {
            name: self.fitted_variables[name] if name in self.fitted_variables else frame[name].array.copy()
            for name in uses
        }

    def offset(self, X: Any) -> Array | None:
        """The sum of the offset() terms at new rows, or at those that the fit's `Frame` keeps."""
        if not self._offsets:
            return None
        with quietly():
            if isinstance(X, Frame):
                return summed_offsets(self._offsets, X)
            _require_row_wise(self._offsets)
            return summed_offsets(self._offsets, Frame(X, self._column_types))

    def _learn(self, terms: Sequence[Term], frame: Frame) -> Any:
        """Fit the factors, their codings and the blocks to these rows, and give their design matrix."""
        values: dict[str, Any] = {}
        column_names: dict[str, ColumnNames] = {}
        expressions = {expression.name: expression for term in terms for expression in term}
        numbers = frame.complete_numbers([name for name, one in expressions.items() if one.columns.get(name) == name])
        for name, expression in expressions.items():
            self._factors[name] = factor = Factor.of(expression, frame)
            if name in numbers:
                learnt = one_number(name, numbers[name])
                self._column_types[name] = ColumnType("numbers", numbers[name].dtype)
            else:
                value = factor.evaluate(frame)
                columns = {column: frame[column] for column in factor.columns}
                learnt = learn_coding(name, value, columns)
                self._column_types |= {column: ColumnType.of(series) for column, series in columns.items()}
            self._codings[name], column_names[name], values[name] = learnt
        self._choose_blocks(terms, column_names)
        self._keep_variables(frame)
        matrix = self._assemble(values, len(frame))
        if frame.kept is not None:  # only here are the rows' true positions known
            sums = [column.sum() for column in matrix.columns] if isinstance(matrix, Vectors) else matrix.sum(axis=0)
            for j in np.flatnonzero(~np.isfinite(sums)).tolist():
                column = matrix[:, [j]].toarray().ravel() if is_sparse(matrix) else matrix[:, j]
                refuse_non_finite(frame.spread(column)[:, None], self.names[j : j + 1])
        return matrix

    def _choose_blocks(self, terms: Sequence[Term], column_names: dict[str, ColumnNames]) -> None:
        """Set the blocks, and the names of the columns that they give."""
        reducible = frozenset(name for name, names in column_names.items() if names.reduced is not None)
        if self._implied_intercept:
            terms = [INTERCEPT, *(term for term in terms if term != INTERCEPT)]
        by_term = blocks_of(tuple(tuple(factor.name for factor in term) for term in terms), reducible)
        for term, blocks in zip(terms, by_term, strict=True):
            if self._implied_intercept and term == INTERCEPT:
                continue
            first = len(self.names)
            for block in blocks:
                width = self._width(block)
                if width > checks.MAX_DIM:
                    raise too_wide(term_name(term), width)
                if len(self.names) + width > checks.MAX_DIM:
                    raise FormulaError(
                        f"The formula has at least {len(self.names) + width} columns, past the limit of "
                        f"{checks.MAX_DIM}. Merge levels, or drop terms."
                    )
                names = [column_names[name].of(reduced) for name, reduced in block.items()]
                self.names += [":".join(parts) or "Intercept" for parts in first_fastest(names)]
                self._blocks.append(block)
            self.terms[term_name(term)] = list(range(first, len(self.names)))
        if len(set(self.names)) < len(self.names):
            ((twice, _),) = collections.Counter(self.names).most_common(1)
            raise FormulaError(f"Two coefficients would be called {twice!r}. Rename the column or level, or drop it.")

    def _width(self, block: Block) -> int:
        return math.prod(self._codings[name].width(reduced) for name, reduced in block.items())

    def _coded_blocks(self, values: dict[str, Any]) -> list[list[Coded]]:
        """From each factor's values as its coding reads them. A factor of one level has no reduced columns."""
        return [
            [Coded(self._codings[name], reduced, values[name]) for name, reduced in block.items()]
            for block in filter(self._width, self._blocks)
        ]

    def _assemble(self, values: dict[str, Any], rows: int) -> Any:
        """The design, which is sparse if it is wide and mostly zeros."""
        blocks = self._coded_blocks(values)
        if is_worth_sparse(blocks, len(self.names)):
            return sparse_matrix(blocks, rows)
        return side_by_side(list(dense_columns(blocks)), rows)

    def to_record(self) -> Fields:
        columns: dict[str, Fields] = {}

        def record_of(factor: Factor, coding: Coding | None = None) -> Fields:
            try:
                fields = factor.to_record() | ({"coding": coding.to_record()} if coding else {})
                columns.update({name: self._column_types[name].to_record() for name in factor.columns_in_tree()})
            except NotStorable as error:
                raise ValueError(
                    f"The term {factor.name} cannot be saved: {error}. Compute it as a column of numbers or text and "
                    "fit again, or write it with operators, NumPy's elementwise functions and transforms such as bs()."
                ) from None
            return fields

        factors = [record_of(factor, self._codings[name]) for name, factor in self._factors.items()]
        offsets = [record_of(factor) for factor in self._offsets]
        positions = {name: position for position, name in enumerate(self._factors)}
        blocks = [
            {"factors": [{"factor": positions[name], "reduced": reduced} for name, reduced in block.items()]}
            for block in self._blocks
        ]
        return {
            "kind": "formula",
            "names": self.names,
            "formula": self._formula,
            "columns": [{"name": name, **column_type} for name, column_type in columns.items()],
            "factors": factors,
            "blocks": blocks,
            "offsets": offsets or None,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """The text of the formula is kept for people to read, and is never parsed."""
        loaded = cls(record.text("formula"))
        loaded.names = record.texts("names", most=checks.MAX_DIM)
        for column in record.records("columns"):
            loaded._column_types[column.text("name")] = ColumnType.from_record(column)
        for entry in record.records("factors", most=checks.MAX_DIM):
            coding = coding_from_record(entry.record("coding"))
            factor = loaded._factor_from_record(entry, coding.value_width)
            entry.require(factor.name not in loaded._factors, "name", "must differ from that of every other factor")
            loaded._factors[factor.name] = factor
            loaded._codings[factor.name] = coding
        names = list(loaded._factors)
        loaded._blocks = [_block_from_record(entry, names) for entry in record.records("blocks")]
        loaded._check_widths(record)
        if "offsets" in record:
            loaded._offsets = [
                loaded._factor_from_record(one, 1) for one in record.records("offsets", most=checks.MAX_DIM)
            ]
        return loaded

    def _factor_from_record(self, record: Record, width: int) -> Factor:
        factor = Factor.from_record(record, width)
        has_types = all(column in self._column_types for column in factor.columns)
        record.require(has_types, "expression", "reads a column that is not listed")
        return factor

    def _check_widths(self, record: Record) -> None:
        """The blocks must give the named columns, and so must bound the memory that the factors take."""
        widths = [self._width(block) for block in self._blocks]
        record.require(sum(widths) == len(self.names), "blocks", f"must give {len(self.names)} columns, one a name")
        used = {name for block, width in zip(self._blocks, widths, strict=True) if width for name in block}
        matrices = {name for name, coding in self._codings.items() if coding.value_width > 1}
        record.require(matrices <= used, "factors", "must not hold a basis that gives no column")


def _require_row_wise(factors: Iterable[Factor]) -> None:
    if dependent := [factor for factor in factors if factor.across_rows]:
        raise FormulaError(
            f"The terms {[factor.name for factor in dependent]} may depend on other rows, through "
            f"{dependent[0].across_rows}, so they would mean something else on new data. "
            "Use center() or scale(), which remember the fit, or compute them as columns."
        )


def _block_from_record(record: Record, names: list[str]) -> Block:
    entries = record.records("factors", most=len(names))
    block = {names[entry.integer("factor", 0, len(names) - 1)]: entry.flag("reduced") for entry in entries}
    record.require(len(block) == len(entries), "factors", "must not repeat a factor")
    return block
