"""Checks the data and weights that a user gave, and makes a `Sample` of them."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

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
from fastlap.densities.data.observations import CHUNK_ROWS, Observations, Stage, Table, Weighting, _Found, _scaling


def read_sample(
    x: Any,
    weights: ArrayLike | None,
    basis: Basis | None,
    threads: int | None = None,
    weight_kind: WeightKind | None = None,
) -> Observations | Table:
    require_weight_kind(weight_kind, weights is not None)
    source: Source
    if is_dask(x):
        shape = (math.inf, *x.shape[1:])
        source = OnDask.aligned(x=x, weights=weights)
    else:
        shared_index(x=x, weights=weights)
        array, weights = checks.numbers_in("x", x), None if weights is None else column("weights", weights)
        shape = array.shape
    if len(shape) not in (1, 2):
        raise ValueError(f"x must be one-dimensional, or have a column for each variable, not {shape}. Reshape it.")
    columns = int(shape[1]) if len(shape) == 2 else 1
    limit = MAX_FACTORS if basis is None else basis.axis.dimensions
    if shape[0] <= limit < columns:
        raise ValueError(f"x has the shape {shape}, but must have a row for each observation. Pass x.T.")
    if basis is not None and columns != limit:
        raise ValueError(
            f"x has {columns} column{'s' * (columns > 1)}, but basis={basis} is for {limit} column{'s' * (limit > 1)}."
        )
    if columns > limit:
        raise ValueError(
            f"x has {columns} columns, and a density of free shape can have at most {limit}. Fit fewer at a time, or "
            "choose the terms of the log density yourself with basis=fl.bases.Dictionary(function, bounds)."
        )
    if not is_dask(x):
        if weights is not None:
            require_length("weights", np.asarray(weights), "x", len(array))
        source = InMemory([array, weights], thread_count(threads))
    rows, sums = _sizes(source) if weights is not None or is_dask(x) else (len(array), WeightSums())
    if not (rows and columns):
        raise ValueError("x is empty; pass at least two observations.")
    stages: tuple[Stage, ...] = ()
    if weights is None:
        total, weighting = float(rows), Weighting(None, rows)
    elif weight_kind == "sampling":
        if not sys.float_info.min < sums.total < math.inf:
            raise ValueError(f"weights sum to {sums.total:g}. Scale them to a sum that is positive and finite.")
        total, weighting = sums.effective_rows, Weighting("sampling", sums.rows)
        stages = (_scaling(total / sums.total),)
    else:
        if weight_kind is None:
            refuse_unless_counts(sums)
        total, weighting = require_total(sums.total), Weighting("counts", sums.rows)
    if columns > 1:
        return Table(source, total, weighting, stages, column_labels(x) or [], columns)
    return Observations(source, total, weighting, "x", stages)


def own_name(x: Any) -> list[Any]:
    """Of a single column, if it is a named series or a frame."""
    name = getattr(x, "name", None) if hasattr(x, "value_counts") else None  # a Dask array's name is a token
    return column_labels(x) or ([name] if name else [])


def _sizes(source: Source) -> tuple[int, WeightSums]:
    """The number of rows, and the sums of any weights, which are checked here."""

    def sizes(x: Any, weights: Any) -> tuple[int, WeightSums, bool]:
        if weights is None:
            return len(x), WeightSums(), False
        weights, sums = column("weights", weights), WeightSums()
        require_length("weights", weights, "x", len(x))
        for start in range(0, len(weights), CHUNK_ROWS):
            some = checks.for_kernels(weights[start : start + CHUNK_ROWS])
            if not 0 <= some.min() <= some.max() < math.inf:
                return len(x), sums, True
            sums = sums.merged(WeightSums.of(some))
        return len(x), sums, False

    rows, sums, faulty = source.reduce(sizes, lambda a, b: (a[0] + b[0], a[1].merged(b[1]), a[2] or b[2]))
    if faulty:
        for test, fault, remedy in [
            (lambda w: ~np.isfinite(w), "NaN, missing or infinite", "Remove or replace them."),
            (lambda w: w < 0, "negative", WHAT_WEIGHTS_ARE),
        ]:
            find = functools.partial(_bad_weights, test)
            source.reduce(find, operator.add).refuse("weights", fault, remedy)
    return rows, sums


def _bad_weights(test: Callable[[Array], Mask], _: Any, weights: Any) -> _Found:
    values = column("weights", weights)
    return _Found(values, test(values))
