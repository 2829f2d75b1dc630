"""Formulas through formulaic, which left to itself drops incomplete rows and takes new levels for the reference."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelMatrices, ModelMatrix, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Term

from fastlap import _checks
from fastlap._lock import exclusive
from fastlap._types import Array
from fastlap.models.glm.predictors import Predictors, per_row, refuse_non_finite


class FormulaPredictors(Predictors):
    """Terms keep the order in which they are written, as a prior with an entry for each relies on it."""

    def __init__(self, formula: str, intercept: bool) -> None:
        if re.search(r"\boffset\s*\(", formula):
            raise ValueError(
                f"The formula {formula!r} has an offset() term. Pass that as the argument offset= instead."
            )
        self._formula = formula if intercept else f"{formula} - 1"

    @exclusive()
    def learn_both(self, data: Any, weights: Any, reserved: list[str]) -> tuple[Array, Array]:
        """X and y. Rows of weight zero teach the formula nothing, and come back as zeros. "." skips `reserved`."""
        frame, self._reserved = as_frame(data), reserved
        kept = per_row("weights", weights, len(frame), 1) != 0
        frame = as_frame(frame[kept]) if kept.any() and not kept.all() else frame
        both = self._evaluate(frame)
        if not (isinstance(both, ModelMatrices) and all(isinstance(side, ModelMatrix) for side in both)):
            raise ValueError(f"The formula must have the form 'y ~ a + b', not {self._formula!r}.")
        if both.lhs.shape[1] != 1 or _levels(both.lhs.model_spec):
            raise ValueError(
                f"The response must be one numeric column, but {self._formula!r} gives "
                f"{list(both.lhs.model_spec.column_names)}. Code it as a number, such as I(y == 'yes'), "
                "or give successes with trials=."
            )
        self._spec, self.names = both.rhs.model_spec, list(both.rhs.model_spec.column_names)
        matrix, y = _checks.floats("X", both.rhs.__wrapped__), _checks.floats("y", both.lhs.__wrapped__)[:, 0]
        few = sorted({0, len(frame) // 2}) if len(frame) else []
        alone = _checks.floats("X", self._evaluate(frame.iloc[few], self._spec).__wrapped__)
        rounding = 1e-9 * np.abs(matrix).max(axis=0, initial=0, where=np.isfinite(matrix))
        same = np.isclose(alone, matrix[few], rtol=1e-6, atol=rounding, equal_nan=True)
        self._not_row_wise = [self.names[j] for j in np.flatnonzero(~same.all(axis=0))]
        if len(frame) == len(kept):
            return matrix, y
        padded = np.zeros((len(kept), matrix.shape[1] + 1))
        padded[kept] = np.column_stack([y, matrix])
        return padded[:, 1:], padded[:, 0]

    @exclusive()
    def matrix(self, X: Any) -> Array:
        if self._not_row_wise:
            raise ValueError(
                f"The terms {self._not_row_wise} depend on other rows, so they would mean something else on new data. "
                "Use center() or scale(), which remember the fit, or compute them as columns."
            )
        frame = as_frame(X)
        frame = frame.astype({name: "category" for name in _levels(self._spec) if name in frame})
        for factor, known in _levels(self._spec).items():
            found = _levels(self._evaluate(frame, _alone(self._spec, factor)).model_spec).get(factor, [])
            if new := [level for level in found if level not in known]:
                raise ValueError(
                    f"{factor} has the level {new[0]!r}, which the fit did not see; it knows {known}. "
                    "Drop or recode those rows."
                )
        matrix = _checks.floats("X", self._evaluate(frame, self._spec).__wrapped__)
        refuse_non_finite(matrix, self.names)
        _checks.refuse_huge("X", matrix)
        return matrix

    def _evaluate(self, frame: pd.DataFrame, spec: Any = None) -> Any:
        try:
            if spec is None:
                context = PandasMaterializer(frame.drop(columns=self._reserved)).layered_context  # for "."
                spec = Formula.from_spec(self._formula, ordering="none", context=context)
                _require_few_levels(spec, frame)
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)  # a value outside the levels given to C()
                return spec.get_model_matrix(frame, na_action="raise", output="numpy")
        except _TooWide as error:
            raise ValueError(*error.args) from None
        except (FormulaicError, DataMismatchWarning, ValueError, TypeError, SyntaxError) as error:
            columns = ", ".join(f"{name} ({dtype})" for name, dtype in frame.dtypes.items())
            raise ValueError(
                f"{self._formula!r} cannot be applied to the columns {columns}. Terms must be numbers or categories, "
                f"not dates, and no row is dropped or recoded for you. {error}"
            ) from error


class _TooWide(Exception):
    """Passes the handler of formulaic's own errors."""


def _require_few_levels(formula: Any, frame: pd.DataFrame) -> None:
    """Before the matrix is made, since a column of identifiers would make it square."""
    for side in (getattr(formula, name, ()) for name in ("lhs", "rhs")):
        for term in side if isinstance(side, SimpleFormula) else ():
            columns = 1
            for factor in term.factors:
                coded = re.match(r"C\(\s*`?([^`,()]+?)`?\s*[,)]", factor.expr)
                name = coded[1] if coded else factor.expr
                if name in frame and (coded or frame[name].dtype.kind == "O"):
                    columns *= max(frame[name].nunique() - 1, 1)
            if columns > _checks.MAX_DIM:
                raise _TooWide(
                    f"The term {term} has at least {columns} columns, past the limit of {_checks.MAX_DIM}. "
                    "Merge its levels, or if it is a number held as text, convert it."
                )


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame of plain columns, from any frame or a dict."""
    if hasattr(data, "columns") and not isinstance(data, pd.DataFrame):
        data = {name: _from_polars(data[name]) for name in data.columns}
    if not isinstance(data, pd.DataFrame | dict):
        raise TypeError(f"A formula needs a data frame or a dict of columns, not a {type(data).__name__}.")
    frame = pd.DataFrame(data).infer_objects()
    if not frame.columns.is_unique:
        raise ValueError(
            f"The frame has more than one column called {frame.columns[frame.columns.duplicated()][0]!r}. Rename one."
        )
    return pd.DataFrame({name: _plain(frame[name]) for name in frame}, frame.index)


def _plain(series: pd.Series) -> Any:
    """Numbers wide enough that a product cannot overflow, text as objects, and only the levels in use."""
    kind = series.dtype.kind
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.remove_unused_categories()
    if kind in "biuf":
        values = series.to_numpy(np.float64, na_value=np.nan)
        # Small integers stay so, for the sake of the names of their levels.
        whole = kind != "f" and np.abs(values).max(initial=0) < 2**12
        return values.astype(bool if kind == "b" else np.int64) if whole else values
    return series.astype(object) if kind in "OU" else series


def _from_polars(series: Any) -> Any:
    ordered_levels = str(series.dtype).startswith("Enum")
    return pd.Categorical(series.to_list(), series.dtype.categories.to_list()) if ordered_levels else series.to_numpy()


def _levels(spec: Any) -> dict[str, list[Any]]:
    return {name: list(state["categories"]) for name, (_, state) in spec.encoder_state.items() if "categories" in state}


def _alone(spec: Any, name: str) -> Any:
    """A formula of this one factor that has forgotten its levels."""
    factor = next(factor for factor in spec.factors if factor.expr == name)
    return Formula([Term([factor])])
