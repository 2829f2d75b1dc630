"""Takes the data of a regression in whatever form they come, to rows in this process or on Dask's workers."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlap._util import checks
from fastlap._util.columns import column, column_labels, require_length, shared_index
from fastlap._util.lock import exclusive
from fastlap._util.repeats import column_sum
from fastlap._util.sources import is_dask
from fastlap._util.types import Array, Indices, Mask
from fastlap._util.weights import WeightKind
from fastlap.families import Family
from fastlap.families.ordinal import FIRST_CUT
from fastlap.regression.data import cuts
from fastlap.regression.data.dask_rows import AnyRows, read_dask_rows
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.missing import Missing, describe_dropped, incomplete_rows, weighted_rows
from fastlap.regression.data.outcomes import Categories, are_proportions, categories_of, successes_of, two_levels
from fastlap.regression.data.response import checked_response, checked_trials
from fastlap.regression.data.rows import read_rows
from fastlap.regression.predictors import NamedMatrix, Predictors


class RegressionData(NamedTuple):
    """The data as they were read, which every variant of a model shares.

    Rows that were dropped for a missing value leave no trace but in the `notes`: it is as if they were never given.
    """

    predictors: Predictors  # which makes the same columns for new rows
    rows: AnyRows
    layout: Layout
    n: float  # the sum of the weights
    weight_kind: WeightKind | None
    has_offset: bool
    column_names: dict[str, str]  # the column of the offset, the weights or the trials, where it was given by name
    index: Any  # the pandas index of the given rows, with those of weight zero, or None if they had none
    levels: list[Any] | None  # what y = 0, 1 and so on stand for, if the response was not numbers
    notes: list[str]  # how the data were read, for the printout
    family: Family  # as it was asked for, with what it has learned from the response

    @property
    def coefficient_names(self) -> list[str]:
        if self.family.has_cuts:
            return [*self.predictors.names, FIRST_CUT]
        return ["Intercept", *self.predictors.names] if self.layout.added else list(self.predictors.names)


class _Table(NamedTuple):
    """Data in this process, before their values are checked. All but the `matrix` have an entry for each given row."""

    predictors: Predictors
    matrix: Any  # of all the rows, or only of those that are `used`
    y: Array | Categories
    by_row: dict[str, Any]
    used: Mask  # neither dropped, nor of weight zero
    dropped: Mask
    name: str = "y"  # of the response
    is_ratio: bool = False  # whether a formula wrote the response as one


def is_mixed_formula(X: Any) -> bool:
    """Whether X is a formula with random effects or smooths."""
    if not isinstance(X, str):
        return False
    from fastlap.regression.formula import is_mixed  # which imports pandas, and so is slow to import

    return is_mixed(X)


def response_or_frame(X: Any, y: Any, data: Any) -> Any:
    """The response that goes with a matrix X, or the frame that goes with a formula, by whichever name it came."""
    if not isinstance(X, str):
        if data is not None:
            raise TypeError("data= is for a formula, and X is none. Write glm('y ~ a + b', data=frame), or glm(X, y).")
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
    missing: Missing,
    family: Family,
    intercept: bool,
    threads: int,
) -> RegressionData:
    """`X, y` may be a formula and a frame. `by_row` has the offset, weights and trials, or their columns' names."""
    drop = checks.choice("missing", missing, ["raise", "drop"]) == "drop"
    frame = y if isinstance(X, str) else X
    column_names = {name: value for name, value in by_row.items() if isinstance(value, str)}
    by_row = by_row | {name: named_column(name, label, frame) for name, label in column_names.items()}
    reserved = list(column_names.values())

    rows: AnyRows
    notes: list[str]
    labels = None
    intercept = intercept and not family.has_cuts
    if is_dask(frame):
        predictors = _dask_predictors(X, reserved, intercept or family.has_cuts)
        if family.has_cuts:
            y, labels = cuts.lazy_ranks(y)
        rows, layout, dropped, remaining = read_dask_rows(
            X, y, by_row, weight_kind, drop, predictors, family, intercept
        )
        family = family.for_response(rows.response, labels)
        index, levels, notes = None, None, []
    else:
        if isinstance(X, str):
            table, index = _from_formula(X, y, by_row, reserved, drop, family, intercept)
        else:
            index = shared_index(X=X, y=y, **by_row)
            table = _from_matrix(X, y, by_row, reserved, drop, family)
        by_row = table.by_row  # with what a formula adds to it
        family = family.with_censoring(by_row["censored"] is not None)
        predictors, add_ones = table.predictors, intercept and not isinstance(X, str)  # a formula makes its own
        if family.has_cuts:
            y, labels = cuts.ranks(table.name, table.y) if isinstance(table.y, Categories) else (table.y, None)
            table = table._replace(matrix=cuts.with_cut_column(table.matrix), y=y)
        _require_size(table.matrix.shape, add_ones)
        numbers, levels, notes = _response_as_numbers(table, family)
        dropped = int(np.count_nonzero(table.dropped))
        remaining = len(numbers) - dropped
        if not remaining:
            raise ValueError("Every row has a missing value, so none is left. Leave out the columns that are empty.")
        response, kept = checked_response(family, len(numbers), numbers, dropped=table.dropped, **table.by_row)
        family = family.for_response(response, labels)
        rows, layout = read_rows(table.matrix, response, kept, weight_kind, predictors.names, family, add_ones, threads)
        rows.kept, rows.given_count = _among_remaining(kept, table.dropped, remaining), remaining
        if dropped and index is not None:
            index = index[~table.dropped]
    if family.has_cuts:
        cuts.require_no_constant(layout, predictors.names)
    if dropped:
        notes.append(describe_dropped(dropped, remaining))
    n, has_offset = column_sum(rows.response.weights), by_row["offset"] is not None
    return RegressionData(
        predictors, rows, layout, n, weight_kind, has_offset, column_names, index, levels, notes, family
    )


@exclusive()
def named_column(name: str, label: str, frame: Any) -> Any:
    """The column with this label, which the argument `name` asked for."""
    labels = frame if isinstance(frame, Mapping) else column_labels(frame)
    if labels is None or label not in labels:
        remedy = f"Add that column, or pass {name} as an array."
        if name == "offset" and "(" in label:
            remedy = f"To compute it, write offset({label}) as a term of a formula."
        elif close := difflib.get_close_matches(label, map(str, labels or ()), 1):
            remedy = f"Did you mean {close[0]!r}?"
        raise ValueError(f"{name}={label!r} names no column of the frame. {remedy}")
    return frame[label]


def _takes_levels(family: Family, by_row: dict[str, Any]) -> bool:
    """Whether the response may be text, booleans or categories."""
    return family.has_cuts or (family.takes_trials and by_row["trials"] is None)


def _from_matrix(X: Any, y: Any, by_row: dict[str, Any], reserved: list[str], drop: bool, family: Family) -> _Table:
    if isinstance(X, NamedMatrix):
        predictors, X = Predictors(labels=None, names=X.names), X.matrix
    else:
        predictors = Predictors.of(X, reserved)
    matrix = predictors.learn(X)
    n = matrix.shape[0]
    categories = categories_of(y) if _takes_levels(family, by_row) else None
    numbers = _numeric_response(y) if categories is None else categories.codes
    require_length("y", numbers, "X", n)
    used, dropped = weighted_rows(n, by_row["weights"]), np.zeros(n, bool)
    if drop:
        dropped = used & incomplete_rows(n, matrix, y=numbers, **by_row)
        used &= ~dropped
    return _Table(predictors, matrix, categories or numbers, by_row, used, dropped)


def _numeric_response(y: Any) -> Array:
    try:
        return column("y", y)
    except TypeError as error:
        hint = " If it has two outcomes, pass family='binomial' without trials." if categories_of(y) else ""
        raise TypeError(f"{error}{hint}") from None


def _from_formula(
    text: str, data: Any, by_row: dict[str, Any], reserved: list[str], drop: bool, family: Family, intercept: bool
) -> tuple[_Table, Any]:
    """The table, and the pandas index of its rows if they have one."""
    from fastlap.regression import formula  # which imports pandas, and so is slow to import

    kind = formula.MixedPredictors if formula.is_mixed(text) else formula.FormulaPredictors
    frame, predictors = formula.Frame(data), kind(text, intercept, implied_intercept=family.has_cuts)
    index, n = shared_index(X=frame, **by_row), len(frame)
    weighted = weighted_rows(n, by_row["weights"])
    usable = weighted & ~incomplete_rows(n, **by_row) if drop else weighted
    matrix, left = predictors.learn_both(frame, reserved, usable, drop, _takes_levels(family, by_row))
    used = frame.spread(np.ones(len(frame), bool))

    if (offset := predictors.offset(frame)) is not None:
        if by_row["offset"] is not None:
            raise ValueError("The formula has offset(), and offset= is given too. Write both as offset() terms.")
        by_row = by_row | {"offset": frame.spread(offset)}
    if left.censored is not None:
        if by_row["censored"] is not None or not family.takes_censoring:
            raise ValueError(
                f"{left.name} gives censored times, so it needs the family 'weibull', 'lognormal' or 'gaussian', "
                "and no censored=."
            )
        by_row = by_row | {"censored": frame.spread(left.censored)}

    y: Array | Categories
    if left.failures is not None:
        if family.has_cuts or not _takes_levels(family, by_row):
            raise ValueError(
                f"{left.name} gives successes and failures, so it needs a family such as 'binomial', and no trials=."
            )
        y, failures = frame.spread(left.values), frame.spread(left.failures)
        checks.refuse_non_counts(f"The first column of {left.name}", y, "Give numbers of successes.")
        checks.refuse_non_counts(f"The second column of {left.name}", failures, "Give numbers of failures.")
        by_row = by_row | {"trials": y + failures}
    elif categories := categories_of(left.values):
        y = categories._replace(codes=frame.spread(categories.codes))
    else:
        y = frame.spread(left.values)
    return _Table(predictors, matrix, y, by_row, used, weighted & ~used, left.name, left.is_ratio), index


def _response_as_numbers(table: _Table, family: Family) -> tuple[Array, list[Any] | None, list[str]]:
    """y as the family takes it, the levels that it stands for, and the lines that say how it was read."""
    name, y, given_trials = table.name, table.y, table.by_row["trials"]
    if isinstance(y, Categories):
        other, event = levels = two_levels(name, y, table.used)
        return y.positions_in(levels), levels, [f"Event: {name} is {event!r}, against {other!r}"]
    if not family.takes_trials or given_trials is None:
        return y, None, []
    trials = np.where(table.used, checked_trials(family, given_trials, len(y)), 0)
    y = np.where(table.used, y, 0).astype(np.float64)
    if y.max() > 1 or not np.any((y > 0) & (trials > 1)):
        return y, None, []
    if are_proportions(y) or table.is_ratio:
        return successes_of(y, trials), None, [f"Response: {name} is read as proportions of the trials"]
    return y, None, [f"Response: {name} is 0 or 1, and is read as counts of successes, not as proportions"]


def _among_remaining(kept: Indices | None, dropped: Mask, remaining: int) -> Indices | None:
    """Positions among the given rows, as positions among those that were not dropped. None stands for all."""
    return None if kept is None or len(kept) == remaining else kept - np.cumsum(dropped)[kept]


def _dask_predictors(X: Any, reserved: list[str], intercept: bool) -> Predictors:
    if is_mixed_formula(X):
        raise ValueError(
            f"The formula {X!r} has random effects or smooths, which need all the rows in one process. "
            "Select its columns from the Dask frame, and call .compute() on them."
        )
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
    if columns > checks.MAX_DIM:
        raise ValueError(f"X has {columns} columns, past the limit of {checks.MAX_DIM}. Is it transposed?")
