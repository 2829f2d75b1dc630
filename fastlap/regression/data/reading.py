"""Takes the data of a regression in whatever form they come, to rows in this process or on Dask's workers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastlap._util.checks import MAX_DIM
from fastlap._util.columns import column_labels, shared_index
from fastlap._util.lock import exclusive
from fastlap._util.repeats import column_sum
from fastlap._util.sources import is_dask
from fastlap._util.weights import WeightKind
from fastlap.families import Family
from fastlap.regression.data.dask_rows import AnyRows, read_dask_rows
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import read_rows
from fastlap.regression.predictors import Predictors


class RegressionData(NamedTuple):
    """The data as they were read, which every variant of a model shares."""

    predictors: Predictors  # which makes the same columns for new rows
    rows: AnyRows
    layout: Layout
    n: float  # the sum of the weights
    weight_kind: WeightKind | None
    has_offset: bool
    column_names: dict[str, str]  # the column of the offset, the weights or the trials, where it was given by name

    @property
    def coefficient_names(self) -> list[str]:
        return ["Intercept", *self.predictors.names] if self.layout.added else list(self.predictors.names)


def response_or_frame(X: Any, y: Any, data: Any) -> Any:
    """The response that goes with a matrix X, or the frame that goes with a formula, by whichever name it came."""
    if not isinstance(X, str):
        if data is not None:
            raise TypeError(
                "data= is for a formula, and X is not one. Write glm('y ~ a + b', data=frame), or glm(X, y)."
            )
        if y is None:
            raise TypeError("y is not given. Write glm(X, y), or glm('y ~ a + b', data=frame).")
        return y
    if y is not None and data is not None:
        raise TypeError(f"The formula {X!r} names its response and takes one frame, but both y and data are given.")
    if y is None and data is None:
        raise TypeError(f"The formula {X!r} needs a frame to find its columns in. Pass data=frame.")
    return data if y is None else y


def read(
    X: Any,
    y: Any,
    by_row: dict[str, Any],
    weight_kind: WeightKind | None,
    family: Family,
    intercept: bool,
    threads: int,
) -> RegressionData:
    """`X, y` may be a formula and a frame. `by_row` has the offset, weights and trials, or their columns' names."""
    frame = y if isinstance(X, str) else X
    column_names = {name: value for name, value in by_row.items() if isinstance(value, str)}
    by_row = by_row | {name: named_column(name, label, frame) for name, label in column_names.items()}
    reserved = list(column_names.values())

    rows: AnyRows
    if is_dask(frame):
        predictors = _dask_predictors(X, reserved, intercept)
        rows, layout = read_dask_rows(X, y, by_row, weight_kind, predictors, family, intercept)
    else:
        shared_index(X=frame, y=y, **by_row)
        predictors, matrix, response = _local_columns(X, y, by_row["weights"], reserved, intercept)
        add_ones = intercept and not isinstance(X, str)  # a formula makes its own
        _require_size(matrix.shape, add_ones)
        rows, layout = read_rows(matrix, response, by_row, weight_kind, predictors.names, family, add_ones, threads)
    n = column_sum(rows.response.weights)
    return RegressionData(predictors, rows, layout, n, weight_kind, by_row["offset"] is not None, column_names)


@exclusive()
def named_column(name: str, label: str, frame: Any) -> Any:
    """The column with this label, which the argument `name` asked for."""
    labels = frame if isinstance(frame, Mapping) else column_labels(frame)
    if labels is None or label not in labels:
        raise ValueError(f"{name}={label!r} names no column of the frame. Add that column, or pass {name} as an array.")
    return frame[label]


def _local_columns(X: Any, y: Any, weights: Any, reserved: list[str], intercept: bool) -> tuple[Predictors, Any, Any]:
    """The predictors, their matrix and the response. The `reserved` columns have other uses."""
    if isinstance(X, str):
        from fastlap.regression.formula import FormulaPredictors  # which imports pandas, and so is slow to import

        formula = FormulaPredictors(X, intercept)
        return formula, *formula.learn_both(y, weights, reserved)
    predictors = Predictors.of(X, reserved)
    return predictors, predictors.learn(X), y


def _dask_predictors(X: Any, reserved: list[str], intercept: bool) -> Predictors:
    if isinstance(X, str):
        raise ValueError(
            f"The formula {X!r} is given with a Dask frame, whose levels cannot be known block by block. "
            "Pass X and y instead, with numeric columns, as from dask.dataframe.get_dummies."
        )
    predictors = Predictors.of(X, reserved)
    _require_size((1, predictors.learn(X).shape[1]), intercept)  # its rows are counted as they are read
    return predictors


def _require_size(shape: tuple[int, int], add_ones: bool) -> None:
    rows, columns = shape
    if not rows or not (columns or add_ones):
        raise ValueError(f"X is empty, with shape {shape}. Pass at least one row, and a predictor or an intercept.")
    if columns > MAX_DIM:
        raise ValueError(f"X has {columns} columns, past the limit of {MAX_DIM}. Is it transposed?")
