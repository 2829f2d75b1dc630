"""Turns a factor's values into columns of the design.

A factor whose columns span a constant, as the indicators of its levels do, has two codings: the full one, and a reduced
one without that constant. blocks.py chooses between them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from fastlap._util.checks import MAX_DIM
from fastlap._util.labels import label_to_record, labels_from_record
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.regression.formula.column_types import Distinct, level_codes
from fastlap.regression.formula.dtypes import as_array, is_numeric, kind_of
from fastlap.regression.formula.errors import FormulaError, listed, too_wide, unseen_level
from fastlap.regression.formula.misread import misread
from fastlap.regression.formula.values import LevelOptions, Value

CONSTANT_SUM_TOLERANCE = 1e-10  # relative; a spline basis sums to one within a few roundings
MAX_LEVELS = MAX_DIM + 1  # whose reduced coding fills the widest design


class Coding(ABC):
    """How the values of one factor become columns."""

    @property
    @abstractmethod
    def value_width(self) -> int:
        """The number of columns of the factor's value."""

    @abstractmethod
    def width(self, reduced: bool) -> int:
        """The number of columns of the full or the reduced coding."""

    @abstractmethod
    def entries(self, reduced: bool) -> float:
        """How many of those columns are not zero in a typical row."""

    @abstractmethod
    def read(self, name: str, data: Any) -> Any:
        """The checked values of the factor with this name, in the form that `columns` takes."""

    @abstractmethod
    def columns(self, values: Any, reduced: bool) -> Any:
        """The full or the reduced coding, of shape (columns, rows)."""

    @abstractmethod
    def sparse_rows(self, values: Any, reduced: bool) -> Any:
        """The same as a compressed matrix of shape (rows, columns)."""

    @abstractmethod
    def to_record(self) -> Fields: ...


@dataclass
class NumericCoding(Coding):
    """The columns of numbers as they are. The reduced coding leaves out the first."""

    count: int

    @property
    def value_width(self) -> int:
        return self.count

    def width(self, reduced: bool) -> int:
        return self.count - 1 if reduced else self.count

    def entries(self, reduced: bool) -> float:
        return self.width(reduced)

    def read(self, name: str, data: Any) -> Array:
        matrix = as_array(data)
        if not is_numeric(matrix) or matrix.size != len(matrix) * self.count:
            raise FormulaError(f"The term {name} does not give {self.count} column(s) of numbers, as at the fit.")
        return np.asarray(matrix, np.float64).reshape(len(matrix), self.count).T

    def columns(self, values: Array, reduced: bool) -> Array:
        return values[1:] if reduced else values

    def sparse_rows(self, values: Array, reduced: bool) -> Any:
        from scipy.sparse import csr_array

        matrix = self.columns(values, reduced).T
        rows, width = matrix.shape
        return csr_array((matrix.ravel(), np.tile(np.arange(width), rows), np.arange(rows + 1) * width), matrix.shape)

    def to_record(self) -> Fields:
        return {"kind": "numbers", "columns": self.count}


class ContrastMatrices(NamedTuple):
    """Each has a row for each level."""

    full: Array
    reduced: Array

    def of(self, reduced: bool) -> Array:
        return self.reduced if reduced else self.full


@dataclass
class LevelCoding(Coding):
    """Each level's row of the contrasts. Without those it is their indicators, less the reference's if reduced."""

    levels: list[Any]
    contrasts: ContrastMatrices | None = None
    reference: int = 0  # its position among the levels

    @property
    def value_width(self) -> int:
        return 1

    def width(self, reduced: bool) -> int:
        if self.contrasts is None:
            return len(self.levels) - 1 if reduced else len(self.levels)
        return self.contrasts.of(reduced).shape[1]

    def entries(self, reduced: bool) -> float:
        return 1 if self.contrasts is None else int(np.count_nonzero(self.contrasts.of(reduced))) / len(self.levels)

    def read(self, name: str, data: Any) -> Any:
        """The position of each row's level."""
        if np.ndim(data) != 1:
            raise FormulaError(f"The term {name} does not give one column of levels, as at the fit.")
        codes, new = level_codes(Distinct.of(data), self.levels)
        if new:
            raise unseen_level(name, new[0], self.levels)
        return codes

    def columns(self, values: Any, reduced: bool) -> Any:
        if self.contrasts is None:
            coded = [j for j in range(len(self.levels)) if not reduced or j != self.reference]
            return np.array(coded, np.intp)[:, None] == values
        return self.contrasts.of(reduced).T[:, values]

    def sparse_rows(self, values: Any, reduced: bool) -> Any:
        from scipy.sparse import csr_array

        if self.contrasts is not None:
            return csr_array(self.contrasts.of(reduced))[values]
        left_out = self.reference if reduced else len(self.levels)
        has_entry = values != left_out
        indices, starts = (values - (values > left_out))[has_entry], np.append(0, has_entry.cumsum())
        return csr_array((np.ones(len(indices)), indices, starts), (len(values), self.width(reduced)))

    def reference_first(self) -> list[Any]:
        """The levels, starting with the one whose reduced coding is all zeros if there is one."""
        first = self.reference if self.contrasts is None else int(self.contrasts.reduced.any(axis=1).argmin())
        return [self.levels[first], *self.levels[:first], *self.levels[first + 1 :]]

    def to_record(self) -> Fields:
        levels = [label_to_record(level) for level in self.levels]
        if self.reference:
            return {"kind": "treatment", "levels": levels, "reference": self.reference}
        return {"kind": "levels", "levels": levels, "contrasts": self.contrasts and self.contrasts._asdict()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        levels = labels_from_record(record, "levels", MAX_LEVELS)
        record.require(len(levels) > 0, "levels", "must not be empty")
        if record.text("kind") == "treatment":
            return cls(levels, reference=record.integer("reference", 0, len(levels) - 1))
        if "contrasts" not in record:
            return cls(levels)
        contrasts, shape = record.record("contrasts"), (len(levels), None)
        return cls(levels, ContrastMatrices(contrasts.array("full", shape), contrasts.array("reduced", shape)))


def coding_from_record(record: Record) -> Coding:
    if record.choice("kind", ("numbers", "levels", "treatment")) != "numbers":
        return LevelCoding.from_record(record)
    return NumericCoding(record.integer("columns", 1, MAX_LEVELS))


class ColumnNames(NamedTuple):
    """The names of the columns of each coding. There is no reduced one unless the full one spans a constant."""

    full: list[str]
    reduced: list[str] | None = None

    def of(self, reduced: bool) -> list[str]:
        return self.reduced if reduced and self.reduced is not None else self.full


class Learnt(NamedTuple):
    """A factor's coding, the names of its columns, and the fit's rows as it `read`s them."""

    coding: Coding
    names: ColumnNames
    values: Any


def learn_coding(name: str, value: Value, columns: dict[str, pd.Series]) -> Learnt:
    """Choose the coding from a factor's value at the fit. `columns` are those that it was computed from."""
    if value.data.ndim == 2:
        return _matrix_coding(name, value)
    if value.level_options is not None:
        return _level_coding(name, distinct_values(value.data), kind_of(value.data), value.level_options)
    kind = kind_of(value.data)
    if kind == "numbers":
        return one_number(name, as_array(value.data))
    if kind == "booleans":  # two levels, as in R and patsy, which matters in x:flag and without an intercept
        names = ColumnNames([f"{name}[False]", f"{name}[True]"], [name])
        return Learnt(LevelCoding([False, True]), names, as_array(value.data).astype(np.intp))
    if kind not in ("text", "categories"):
        _refuse_if_misread(name, value.data, value.data, columns)
    distinct = distinct_values(value.data)
    if kind == "text":
        _refuse_if_misread(name, value.data, np.array(distinct.values, object), columns)
    return _level_coding(name, distinct, kind, LevelOptions())


def one_number(name: str, values: Any) -> Learnt:
    """The coding of an array of numbers as one column."""
    return Learnt(NumericCoding(1), ColumnNames([name]), np.asarray(values, np.float64)[None])


def _refuse_if_misread(name: str, data: Any, examples: Any, columns: dict[str, pd.Series]) -> None:
    """Text that a term makes from sound columns, as k.astype(str) does, is meant as levels whatever it spells."""
    own_name = next((label for label, column in columns.items() if data is column), None)
    if own_name is None and kind_of(data) == "text":
        texts = {label: column for label, column in columns.items() if kind_of(column) in ("text", "objects")}
        if not any(misread(label, column) for label, column in texts.items()):
            return
    if error := misread(own_name or name, examples):
        raise error


def _matrix_coding(name: str, value: Value) -> Learnt:
    matrix = np.asarray(value.data)
    if value.level_options is not None or not is_numeric(matrix):
        raise FormulaError(f"The term {name} has several columns, so it must be numeric. Give each its own term.")
    labels = value.labels or getattr(value.data, "columns", range(matrix.shape[1]))
    names = [f"{name}[{label}]" for label in labels]
    # The columns of cr(), cc() and bs(include_intercept=True) sum to one, as the indicators of levels do.
    sums = matrix.sum(axis=1, dtype=np.float64)
    spans_constant = min(matrix.shape) > 1 and np.ptp(sums) < CONSTANT_SUM_TOLERANCE * np.abs(sums[0])
    coding = NumericCoding(len(names))
    return Learnt(coding, ColumnNames(names, names[1:] if spans_constant else None), coding.read(name, matrix))


def _level_coding(name: str, distinct: Distinct, kind: str, options: LevelOptions) -> Learnt:
    levels = levels_of(name, distinct, kind, options)
    if len(levels) > MAX_LEVELS:
        raise too_wide(name, len(levels) - 1)
    # Treatment contrasts need no matrices, whose size is the square of the number of levels.
    is_treatment = type(options.contrasts) is TreatmentContrasts and options.contrasts.base in levels
    reference = levels.index(options.contrasts.base) if is_treatment else 0
    if options.contrasts is not None and not is_treatment and len(levels) > 1:
        matrices, names = _contrasts(name, levels, options.contrasts)
    else:
        # An index of dates prints them without a time of day, if none has one.
        labels = pd.Index(levels).astype(str).tolist() if isinstance(levels[0], pd.Timestamp) else levels
        matrices = None
        others = [*labels[:reference], *labels[reference + 1 :]]
        names = ColumnNames([f"{name}[{label}]" for label in labels], [f"{name}[T.{label}]" for label in others])
    codes, _ = level_codes(distinct, levels)
    coding = LevelCoding(levels, matrices, reference)
    return Learnt(coding, names if options.spans_intercept else ColumnNames(names.full), codes)


def distinct_values(data: Any) -> Distinct:
    try:
        return Distinct.of(data)
    except TypeError as error:
        raise FormulaError(f"Values of an {error} cannot be levels. Convert them to text.") from None


def levels_of(name: str, distinct: Distinct, kind: str, options: LevelOptions) -> list[Any]:
    """The levels that a factor's rows have: in their nominated or declared order, or else sorted."""
    levels = distinct.values
    if kind != "categories":
        try:
            levels = sorted(levels)
        except TypeError:  # they are of mixed types
            levels = sorted(levels, key=str)
    if options.levels is not None:
        levels = _in_nominated_order(name, levels, options.levels)
    return levels if options.reference is None else _with_reference_first(name, levels, options.reference)


def _with_reference_first(name: str, levels: list[Any], reference: str) -> list[Any]:
    """A whole number may be named without its decimal point, as R prints it."""
    for position, level in enumerate(levels):
        if str(level) == reference or (isinstance(level, float) and str(level) == f"{reference}.0"):
            return [level, *levels[:position], *levels[position + 1 :]]
    raise FormulaError(f"{name} has no level {reference!r}. Choose the reference from {listed(levels)}.")


def _in_nominated_order(name: str, levels: list[Any], nominated: list[Any]) -> list[Any]:
    """Nominated levels that no row has are left out."""
    order, present = dict.fromkeys(nominated), set(levels)
    if new := [level for level in levels if level not in order]:
        raise FormulaError(f"{name} has values outside of the nominated levels: {listed(new)}. Add them to levels=.")
    return [level for level in order if level in present]


def _contrasts(name: str, levels: list[Any], given: Any) -> tuple[ContrastMatrices, ColumnNames]:
    """The matrices and the names that formulaic gives for the second argument of C()."""
    if isinstance(given, dict | list | tuple | np.ndarray):
        given = CustomContrasts(given)
    try:
        contrasts = given() if callable(given) else given
    except TypeError:
        contrasts = None
    if not isinstance(contrasts, Contrasts):
        raise FormulaError(
            f"The second argument of {name} is not a set of contrasts. "
            "Write Treatment('b'), Sum, Helmert, Diff, Poly or a matrix with a row for each level."
        )
    matrices, names = [], []
    for reduced in (False, True):
        try:
            table = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
        except ValueError as error:
            raise FormulaError(f"The contrasts of {name} do not fit its levels, {listed(levels)}. {error}") from None
        template = contrasts.get_factor_format(levels, reduced)
        matrices.append(np.ascontiguousarray(table, np.float64))
        names.append([template.format(name=name, field=label) for label in table.columns])
    return ContrastMatrices(*matrices), ColumnNames(*names)
