"""Checks the data and weights that a user gave, and makes a `Sample` of them."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.columns import WHAT_WEIGHTS_ARE, column, column_labels, require_length, require_total, shared_index
from fastlap._util.sources import InMemory, OnDask, Source, is_dask
from fastlap._util.threads import thread_count
from fastlap._util.types import Array, Mask
from fastlap._util.weights import WeightKind, WeightSums, refuse_unless_counts, require_weight_kind
from fastlap.bases.base import Basis
from fastlap.bases.tensor import MAX_FACTORS
from fastlap.densities.data.observations import (
    CHUNK_ROWS,
    BadEntries,
    Observations,
    Sample,
    Stage,
    Table,
    Weighting,
    scaling_weights,
)
from fastlap.densities.data.sides import CodedRows, codes_beside


def read_sample(
    x: Any,
    weights: ArrayLike | None,
    basis: Basis | None,
    threads: int | None = None,
    weight_kind: WeightKind | None = None,
    censored: ArrayLike | None = None,
) -> Sample:
    """Check x and its weights, which may be in memory or on Dask. A `basis` fixes the number of columns.

    Given `censored`, the sample has all the rows, and its source is `CodedRows`, which can take them apart.
    """
    require_weight_kind(weight_kind, weights is not None)
    by_row = {"weights": weights} if censored is None else {"weights": weights, "censored": censored}
    source: Source
    if is_dask(x):
        source = OnDask.aligned(x=x, **by_row)
        columns = _count_columns((math.inf, *x.shape[1:]), basis)  # counting the rows takes a pass
    else:
        shared_index(x=x, **by_row)
        array = checks.numbers_in("x", x)
        columns = _count_columns(array.shape, basis)
        if weights is not None:
            weights = column("weights", weights)
            require_length("weights", weights, "x", len(array))
        codes = [] if censored is None else [codes_beside(censored, array)]
        source = InMemory([array, weights, *codes], thread_count(threads))
    if censored is not None:
        source = CodedRows(source)
    if is_dask(x) or weights is not None:
        rows, sums = _count_rows_and_check_weights(source)
    else:
        rows, sums = len(array), WeightSums()
    if not (rows and columns):
        raise ValueError("x is empty; pass at least two observations.")

    stages: tuple[Stage, ...] = ()
    if weights is None:
        total = float(rows)
        weighting = Weighting(None, rows)
    elif weight_kind == "sampling":
        if not sys.float_info.min < sums.total < math.inf:
            raise ValueError(f"weights sum to {sums.total:g}. Scale them to a sum that is positive and finite.")
        total = sums.effective_rows
        weighting = Weighting("sampling", sums.rows)
        stages = (scaling_weights(total / sums.total),)
    else:
        if weight_kind is None:
            refuse_unless_counts(sums)
        total = require_total(sums.total)
        weighting = Weighting("counts", sums.rows)

    if columns > 1:
        return Table(source, total, weighting, stages, column_labels(x) or [], columns)
    return Observations(source, total, weighting, "x", stages)


def labels_of(x: Any) -> list[Any]:
    """The names of a frame's columns, or the name of a series. An array has none."""
    name = getattr(x, "name", None) if hasattr(x, "value_counts") else None  # a Dask array's name is a token
    return column_labels(x) or ([name] if name else [])


def _count_columns(shape: tuple[float, ...], basis: Basis | None) -> int:
    """The number of columns, after checking that a density, or this basis, can have so many."""
    if len(shape) not in (1, 2):
        raise ValueError(f"x must be one-dimensional, or have a column for each variable, not {shape}. Reshape it.")
    columns = int(shape[1]) if len(shape) == 2 else 1
    limit = MAX_FACTORS if basis is None else basis.axis.dimensions
    if shape[0] <= limit < columns:
        raise ValueError(f"x has the shape {shape}, but must have a row for each observation. Pass x.T.")
    if basis is not None and columns != limit:
        raise ValueError(f"x has {_in_words(columns)}, but basis={basis} is for {_in_words(limit)}.")
    if columns > limit:
        raise ValueError(
            f"x has {columns} columns, and a density of free shape can have at most {limit}. Fit fewer at a time, or "
            "choose the terms of the log density yourself with basis=fl.bases.Dictionary(function, bounds)."
        )
    return columns


def _in_words(columns: int) -> str:
    return "1 column" if columns == 1 else f"{columns} columns"


class _Totals(NamedTuple):
    """What one part of the data adds to the number of rows and the sums of the weights."""

    rows: int
    sums: WeightSums
    has_bad_weights: bool

    @classmethod
    def of(cls, x: Any, weights: Any) -> "_Totals":
        sums = WeightSums()
        if weights is None:
            return cls(len(x), sums, False)
        weights = column("weights", weights)
        require_length("weights", weights, "x", len(x))
        for start in range(0, len(weights), CHUNK_ROWS):
            chunk = checks.for_kernels(weights[start : start + CHUNK_ROWS])
            if not 0 <= chunk.min() <= chunk.max() < math.inf:
                return cls(len(x), sums, True)
            sums = sums.merged(WeightSums.of(chunk))
        return cls(len(x), sums, False)

    def merged(self, other: "_Totals") -> "_Totals":
        has_bad_weights = self.has_bad_weights or other.has_bad_weights
        return _Totals(self.rows + other.rows, self.sums.merged(other.sums), has_bad_weights)


def _count_rows_and_check_weights(source: Source) -> tuple[int, WeightSums]:
    """The number of rows and the sums of any weights, in one pass. Only bad weights cost another, to name them."""
    totals = source.reduce(_Totals.of, _Totals.merged)
    if totals.has_bad_weights:
        _refuse_weights(source, lambda w: ~np.isfinite(w), "NaN, missing or infinite", "Remove or replace them.")
        _refuse_weights(source, lambda w: w < 0, "negative", WHAT_WEIGHTS_ARE)
    return totals.rows, totals.sums


def _refuse_weights(source: Source, is_bad: Callable[[Array], Mask], fault: str, remedy: str) -> None:
    source.reduce(functools.partial(_bad_weights, is_bad), operator.add).refuse("weights", fault, remedy)


def _bad_weights(is_bad: Callable[[Array], Mask], _: Any, weights: Any) -> BadEntries:
    values = column("weights", weights)
    return BadEntries.among(values, is_bad(values))
