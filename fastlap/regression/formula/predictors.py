"""The design matrix of a formula, at the fit and again for new rows."""

import collections
import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastlap._util import checks
from fastlap._util.lock import exclusive
from fastlap._util.types import Array
from fastlap.regression.data.predictors import Predictors, per_row, refuse_non_finite
from fastlap.regression.formula.blocks import blocks_of
from fastlap.regression.formula.coding import learn_coding
from fastlap.regression.formula.column_types import ColumnType
from fastlap.regression.formula.dtypes import is_numeric
from fastlap.regression.formula.errors import FormulaError, too_wide
from fastlap.regression.formula.evaluation import Remembered, Value, evaluate
from fastlap.regression.formula.expressions import Expression
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.misread import misread
from fastlap.regression.formula.terms import Term, parse_formula, term_name
from fastlap.regression.formula.transforms import Categorical


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """NumPy warns of log(0) and the like, but what matters is checked in the values."""
    with exclusive(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


class FormulaPredictors(Predictors):
    """Terms keep the order in which they are written, as a prior with an entry for each relies on it."""

    def __init__(self, formula: str, intercept: bool) -> None:
        self._formula, self._intercept = formula, bool(intercept)

    @_quietly()
    def learn_both(self, data: Any, weights: Any, reserved: list[str]) -> tuple[Array, Array]:
        """X and y. Rows of weight zero teach the formula nothing, and come back as zeros. "." skips `reserved`."""
        frame = Frame(data)
        formula = parse_formula(self._formula, tuple(frame.labels), tuple(reserved), self._intercept)
        if not len(frame):
            raise FormulaError("The frame is empty. Pass at least one row.")
        if weights is not None and 0 < len(kept := np.flatnonzero(per_row("weights", weights, len(frame), 1))) < len(
            frame
        ):
            frame.kept = kept
        y = _response(formula.response, frame)

        self._factors = list(dict.fromkeys(itertools.chain(*formula.terms)))
        self._remembered: dict[str, Remembered] = {}
        values, self._codings = self._evaluate(frame), {}
        for factor in self._factors:
            columns = {name: frame[name] for name in factor.columns.values()}
            self._codings[factor.name] = learn_coding(factor.name, values[factor.name], columns)
        self._choose_columns(formula.terms)
        self._types = {
            name: ColumnType.of(frame[name]) for factor in self._factors for name in factor.columns.values()
        }
        matrix = self._assemble(values, len(frame))
        if frame.kept is None:
            return matrix, y
        padded = np.zeros((frame.given_rows, matrix.shape[1] + 1), order="F")
        padded[frame.kept, 0], padded[frame.kept, 1:] = y, matrix
        return padded[:, 1:], padded[:, 0]

    @_quietly()
    def matrix(self, X: Any) -> Array:
        if dependent := [factor for factor in self._factors if factor.across_rows]:
            raise FormulaError(
                f"The terms {[factor.name for factor in dependent]} may depend on other rows, through "
                f"{dependent[0].across_rows}, so they would mean something else on new data. "
                "Use center() or scale(), which remember the fit, or compute them as columns."
            )
        frame = Frame(X, self._types)
        if not len(frame):
            return np.empty((0, len(self.names)))
        matrix = checks.for_kernels(self._assemble(self._evaluate(frame), len(frame)))
        refuse_non_finite(matrix, self.names)
        checks.refuse_huge("X", matrix)
        return matrix

    def _evaluate(self, frame: Frame) -> dict[str, Value]:
        return {factor.name: evaluate(factor, frame, self._remembered) for factor in self._factors}

    def _choose_columns(self, terms: Sequence[Term]) -> None:
        self._blocks, self.names = [], []
        by_term = blocks_of([[self._codings[factor.name] for factor in term] for term in terms])
        for term, blocks in zip(terms, by_term, strict=True):
            for block in blocks:
                names = [self._codings[name].names(reduced) for name, reduced in block.items()]
                if (width := math.prod(map(len, names))) > checks.MAX_DIM:
                    raise too_wide(term_name(term), width)
                self.names += [":".join(parts) or "Intercept" for parts in _first_fastest(names)]
                if len(self.names) > checks.MAX_DIM:
                    raise FormulaError(
                        f"The formula has at least {len(self.names)} columns, past the limit of {checks.MAX_DIM}. "
                        "Merge levels, or drop terms."
                    )
                self._blocks.append(block)
        if twice := [name for name, times in collections.Counter(self.names).items() if times > 1]:
            raise FormulaError(
                f"Two coefficients would be called {twice[0]!r}. Rename the column or level, or drop it."
            )

    def _assemble(self, values: dict[str, Value], rows: int) -> Array:
        used = dict.fromkeys(item for block in self._blocks for item in block.items())
        coded = {(name, reduced): self._codings[name].columns(values[name], reduced) for name, reduced in used}
        products = (parts for block in self._blocks for parts in _first_fastest([coded[i] for i in block.items()]))
        matrix = np.empty((rows, len(self.names)), order="F")
        for column, parts in zip(matrix.T, products, strict=True):
            column[:] = functools.reduce(np.multiply, parts) if parts else 1
        return matrix


def _first_fastest(factors: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Every choice of one column from each factor, in R's order."""
    return (choice[::-1] for choice in itertools.product(*reversed(factors)))


def _response(response: Expression, frame: Frame) -> Array:
    value = evaluate(response, frame, {})
    data, is_vector = value.data, np.shape(value.data)[1:] in ((), (1,))
    if is_vector and is_numeric(data) and not isinstance(value.marked, Categorical):
        return np.asarray(data, np.float64).ravel()
    if is_vector and (error := misread(response.name, data, may_be_levels=False)):
        raise error
    if not is_vector:
        raise FormulaError(f"The response must be one numeric column, but {response.name} has several. Fit each alone.")
    name, level = next(iter(response.columns), "y"), np.ravel(data).tolist()[0]
    raise FormulaError(
        f"The response must be one numeric column, but {response.name} gives categories. "
        f"Code it as a number, such as I({name} == {level!r}), or give successes with trials=."
    )
