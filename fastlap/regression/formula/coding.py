"""Turns a factor's values into columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts

from fastlap._util.checks import MAX_DIM
from fastlap._util.types import Array
from fastlap.regression.formula.column_types import level_codes
from fastlap.regression.formula.dtypes import is_numeric, kind_of
from fastlap.regression.formula.errors import FormulaError, listed, too_wide, unseen_level
from fastlap.regression.formula.evaluation import Value
from fastlap.regression.formula.misread import misread
from fastlap.regression.formula.transforms import Basis, Categorical

CONSTANT_SUM_TOLERANCE = 1e-10  # relative; a spline basis sums to one within a few roundings


@dataclass
class Coding:
    """How one factor becomes columns. Without `contrasts`, the reduced coding is the full one less its first column."""

    name: str
    full_names: list[str]
    reduced_names: list[str] | None = None  # if the full columns span a constant
    levels: list[Any] | None = None
    contrasts: tuple[Array, Array] | None = None  # full and reduced, with a row for each level

    @property
    def spans_constant(self) -> bool:
        return self.reduced_names is not None

    def names(self, reduced: bool) -> list[str]:
        return self.reduced_names if reduced and self.reduced_names is not None else self.full_names

    def columns(self, value: Value, reduced: bool) -> Any:
        """Of shape (columns, rows)."""
        if self.levels is None:
            return np.atleast_2d(np.asarray(value.data, np.float64).T)[int(reduced) :]
        codes, new = level_codes(value.data, self.levels)
        if new:
            raise unseen_level(self.name, new[0], self.levels)
        if self.contrasts:
            return self.contrasts[reduced].T[:, codes]
        return np.arange(int(reduced), len(self.levels))[:, None] == codes


def learn_coding(name: str, value: Value, columns: dict[str, pd.Series]) -> Coding:
    """`columns` are those that the factor was computed from."""
    data, marked = value.data, value.marked
    if np.ndim(data) == 2:
        return _matrix_coding(name, data, marked)
    if isinstance(marked, Categorical):
        return _categorical_coding(name, marked)
    kind = kind_of(data)
    if kind == "numbers":
        return Coding(name, [name])
    if kind == "booleans":  # two levels, as in R and patsy, which matters in x:flag and without an intercept
        return Coding(name, [f"{name}[False]", f"{name}[True]"], [name], [False, True])
    # Text that a term makes from something else, as with k.astype(str), is meant as levels.
    name_of_column = next((label for label, column in columns.items() if data is column), None)
    is_suspect = (
        name_of_column or kind != "text" or any(misread(*item) for item in columns.items() if _is_text(item[1]))
    )
    if is_suspect and (error := misread(name_of_column or name, data)):
        raise error
    return _categorical_coding(name, Categorical(data, None, None, spans_intercept=True))


def _is_text(column: pd.Series) -> bool:
    return kind_of(column) in ("text", "objects")


def _matrix_coding(name: str, data: Any, marked: Basis | Categorical | None) -> Coding:
    matrix = np.asarray(data)
    if isinstance(marked, Categorical) or not is_numeric(matrix):
        raise FormulaError(f"The term {name} has several columns, so it must be numeric. Give each its own term.")
    labels = marked.labels if marked else getattr(data, "columns", range(matrix.shape[1]))
    names, sums = [f"{name}[{label}]" for label in labels], matrix.sum(axis=1, dtype=np.float64)
    # The columns of cr(), cc() and bs(include_intercept=True) sum to one, as the indicators of levels do.
    spans_constant = len(names) > 1 and len(sums) > 1 and np.ptp(sums) < CONSTANT_SUM_TOLERANCE * np.abs(sums[0])
    return Coding(name, names, names[1:] if spans_constant else None)


def _categorical_coding(name: str, factor: Categorical) -> Coding:
    levels = _levels_in(factor.values)
    if factor.levels is not None:
        nominated, present = dict.fromkeys(factor.levels), set(levels)
        if new := [level for level in levels if level not in nominated]:
            raise FormulaError(
                f"{name} has values outside of the nominated levels: {listed(new)}. Add them to levels=."
            )
        levels = [level for level in nominated if level in present]
    if len(levels) - 1 > MAX_DIM:
        raise too_wide(name, len(levels) - 1)
    labels = pd.Index(levels).astype(str).tolist() if isinstance(levels[0], pd.Timestamp) else levels
    coding = Coding(name, [f"{name}[{x}]" for x in labels], [f"{name}[T.{x}]" for x in labels[1:]], levels)
    if factor.contrasts is not None and len(levels) > 1:
        _apply_contrasts(coding, levels, factor.contrasts)
    if not factor.spans_intercept:
        coding.reduced_names = None
    return coding


def _levels_in(values: Any) -> list[Any]:
    """In their declared order, or else sorted."""
    if kind_of(values) == "categories":
        values = pd.Categorical(values)
        return values.categories[np.bincount(values.codes, minlength=len(values.categories)) > 0].tolist()
    try:
        levels = pd.factorize(values)[1].tolist()
    except TypeError as error:
        raise FormulaError(f"Values of an {error} cannot be levels. Convert them to text.") from None
    try:
        return sorted(levels)
    except TypeError:  # of mixed types
        return sorted(levels, key=str)


def _apply_contrasts(coding: Coding, levels: list[Any], contrasts: Any) -> None:
    if isinstance(contrasts, dict | list | tuple | np.ndarray):
        contrasts = CustomContrasts(contrasts)
    try:
        contrasts = contrasts() if callable(contrasts) else contrasts
    except TypeError:
        contrasts = None
    if not isinstance(contrasts, Contrasts):
        raise FormulaError(
            f"The second argument of {coding.name} is not a set of contrasts. "
            "Write Treatment('b'), Sum, Helmert, Diff, Poly or a matrix with a row for each level."
        )
    try:
        tables = [contrasts.get_coding_matrix(levels, reduced_rank=reduced) for reduced in (False, True)]
    except ValueError as error:
        raise FormulaError(f"The contrasts of {coding.name} do not fit its levels, {listed(levels)}. {error}") from None
    coding.contrasts = tables[0].to_numpy(np.float64), tables[1].to_numpy(np.float64)
    coding.full_names, coding.reduced_names = (
        [contrasts.get_factor_format(levels, reduced).format(name=coding.name, field=label) for label in table.columns]
        for reduced, table in zip((False, True), tables, strict=True)
    )
