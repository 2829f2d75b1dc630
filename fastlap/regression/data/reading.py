"""Takes the data of a GLM in whatever form they come, to rows in this process or on Dask's workers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlap._util.checks import MAX_DIM
from fastlap._util.columns import column_labels, shared_index
from fastlap._util.lock import exclusive
from fastlap._util.sources import is_dask
from fastlap._util.weights import WeightKind
from fastlap.families import Family
from fastlap.regression.data.dask_rows import DaskRows, read_dask_rows
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.predictors import Predictors
from fastlap.regression.data.rows import Rows, read_rows


def read(
    X: Any, y: Any, given: dict[str, Any], weight_kind: WeightKind | None, family: Family, intercept: bool, threads: int
) -> tuple[Predictors, Rows | DaskRows, Layout]:
    """`X, y` may be a formula and a frame. `given` has the offset, weights and trials, or their columns' names."""
    frame = y if isinstance(X, str) else X
    labels = {name: value for name, value in given.items() if isinstance(value, str)}
    reserved = list(labels.values())
    given = given | {name: named_column(name, label, frame) for name, label in labels.items()}
    if is_dask(frame):
        if isinstance(X, str):
            raise ValueError(
                f"The formula {X!r} is given with a Dask frame, whose levels cannot be known block by block. "
                "Pass X and y instead, with numeric columns, as from dask.dataframe.get_dummies."
            )
        predictors = Predictors.of(X, reserved)
        _require_size(np.empty((1, predictors.learn(X).shape[1])), intercept)
        return predictors, *read_dask_rows(X, y, given, weight_kind, predictors, family, intercept)

    shared_index(X=frame, y=y, **given)
    if isinstance(X, str):
        from fastlap.regression.formula import FormulaPredictors

        predictors = formula = FormulaPredictors(X, intercept)
        (matrix, y), intercept = formula.learn_both(y, given["weights"], reserved), False  # it makes its own
    else:
        predictors = Predictors.of(X, reserved)
        matrix = predictors.learn(X)
    _require_size(matrix, intercept)
    return predictors, *read_rows(matrix, y, given, weight_kind, predictors.names, family, intercept, threads)


@exclusive()
def named_column(name: str, label: str, frame: Any) -> Any:
    if label not in (frame if isinstance(frame, Mapping) else column_labels(frame) or ()):
        raise ValueError(f"{name}={label!r} names no column of the frame. Add that column, or pass {name} as an array.")
    return frame[label]


def _require_size(matrix: Any, ones: bool) -> None:
    if not matrix.shape[0] or not (matrix.shape[1] or ones):
        raise ValueError(
            f"X is empty, with shape {matrix.shape}. Pass at least one row, and a predictor or an intercept."
        )
    if matrix.shape[1] > MAX_DIM:
        raise ValueError(f"X has {matrix.shape[1]} columns, past the limit of {MAX_DIM}. Is it transposed?")
