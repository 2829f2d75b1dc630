"""Formulas through formulaic, which left to itself drops incomplete rows and takes new levels for the reference."""

import re
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelMatrices, ModelMatrix
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Term

from fastlap import _checks
from fastlap._types import Array
from fastlap.models.glm.predictors import Predictors, refuse_non_finite


class FormulaPredictors(Predictors):
    """Terms keep the order in which they are written, as a prior with an entry for each relies on it."""

    def __init__(self, formula: str, intercept: bool) -> None:
        if re.search(r"\boffset\s*\(", formula):
            raise ValueError(
                f"The formula {formula!r} has an offset() term. Pass that as the argument offset= instead."
            )
        self._formula = formula if intercept else f"{formula} - 1"

    def learn_both(self, data: Any) -> tuple[Array, Array]:
        """X and y."""
        frame = as_frame(data)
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
        return _checks.floats("X", both.rhs.__wrapped__), _checks.floats("y", both.lhs.__wrapped__)[:, 0]

    def matrix(self, X: Any) -> Array:
        frame = as_frame(X)
        for factor, known in _levels(self._spec).items():
            found = _levels(self._evaluate(frame, _alone(self._spec, factor)).model_spec).get(factor, [])
            if new := [level for level in found if level not in known]:
                raise ValueError(
                    f"{factor} has the level {new[0]!r}, which the fit did not see; it knows {known}. "
                    "Drop or recode those rows."
                )
        matrix = _checks.floats("X", self._evaluate(frame, self._spec).__wrapped__)
        refuse_non_finite(matrix, self.names)
        return matrix

    def _evaluate(self, frame: pd.DataFrame, spec: Any = None) -> Any:
        try:
            context = PandasMaterializer(frame).layered_context  # so that "." knows the columns
            spec = Formula.from_spec(self._formula, ordering="none", context=context) if spec is None else spec
            with np.errstate(all="ignore"):
                return spec.get_model_matrix(frame, na_action="raise", output="numpy")
        except (FormulaicError, ValueError, SyntaxError) as error:
            raise ValueError(
                f"{self._formula!r} cannot be applied to a frame with the columns {list(frame.columns)}. "
                f"No row is ever dropped for you. {error}"
            ) from error


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame whose categoricals have only the levels in use. Others would be columns of zeros."""
    if hasattr(data, "columns") and not isinstance(data, pd.DataFrame):
        data = {name: _from_polars(data[name]) for name in data.columns}
    if not isinstance(data, pd.DataFrame | dict):
        raise TypeError(f"A formula needs a data frame or a dict of columns, not a {type(data).__name__}.")
    frame = pd.DataFrame(data).copy(deep=False)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return frame


def _from_polars(series: Any) -> Any:
    ordered_levels = str(series.dtype).startswith("Enum")
    return pd.Categorical(series.to_list(), series.dtype.categories.to_list()) if ordered_levels else series.to_numpy()


def _levels(spec: Any) -> dict[str, list[Any]]:
    return {name: list(state["categories"]) for name, (_, state) in spec.encoder_state.items() if "categories" in state}


def _alone(spec: Any, name: str) -> Any:
    """A formula of this one factor that has forgotten its levels."""
    factor = next(factor for factor in spec.factors if factor.expr == name)
    return Formula([Term([factor])])
