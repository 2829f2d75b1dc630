"""Columns of data with their count weights: checked once, then read in chunks and never copied whole."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlap import _checks
from fastlap._types import Array, Mask
from fastlap.bases.axes import Space
from fastlap.bases.base import Basis
from fastlap.bases.spaces import ProductSpace
from fastlap.bases.tensor import MAX_FACTORS
from fastlap.models.columns import column, require_length, shared_index, total_weight

CHUNK = 2**14  # with its temporaries, it stays in the L2 cache


class Observations:
    """One column. `total` counts them, from `low` to `high`. A row of weight zero is not there at all."""

    def __init__(self, x: ArrayLike, weights: ArrayLike | None = None, name: str = "x") -> None:
        self._x, self.name = column("x", x), name
        if not len(self._x):
            raise ValueError("x is empty; pass at least two observations.")
        self._weights = None if weights is None else column("weights", weights)
        self.total = float(len(self._x))
        if self._weights is not None:
            require_length("weights", self._weights, "x", len(self._x))
            self.total = total_weight(self._weights)

        self._maps: tuple[Callable[[Array], Array], ...] = ()
        self._find_range()

    def through(self, function: Callable[[Array], Array]) -> "Observations":
        """The same, with this applied to each chunk as it is read."""
        other = copy.copy(self)
        other._maps = (*self._maps, function)
        other._find_range()
        return other

    def _find_range(self) -> None:
        extremes = np.array([(values.min(), values.max()) for values, _ in self.chunks()])
        if not np.isfinite(extremes).all():
            self._refuse(~np.isfinite(self._x), "NaN, missing or infinite", "Remove or replace them.")
        self.low, self.high = float(extremes.min()), float(extremes.max())
        if not math.isfinite(self.high - self.low):
            raise ValueError(f"{self.name} runs from {self.low} to {self.high}, a range that overflows. Rescale it.")

    def chunks(self) -> Iterator[tuple[Array, Array | None]]:
        for values, weights in self._stored_chunks():
            yield functools.reduce(lambda x, function: function(x), self._maps, values), weights

    def _stored_chunks(self) -> Iterator[tuple[Array, Array | None]]:
        for start in range(0, len(self._x), CHUNK):
            values = _checks.for_kernels(self._x[start : start + CHUNK])
            if self._weights is None:
                yield values, None
                continue
            weights = _checks.for_kernels(self._weights[start : start + CHUNK])
            if weights.all():
                yield values, weights
            elif weights.any():
                yield values[weights > 0], weights[weights > 0]

    def require_within(self, axis: Space) -> None:
        if axis.outside(np.array([self.low, self.high])).any():
            fault = f"outside the bounds {axis.bounds}"
            self._refuse(axis.outside(self._x.astype(np.float64)), fault, "Widen the bounds or remove those values.")

    def _refuse(self, bad: Mask, fault: str, remedy: str) -> None:
        bad = bad if self._weights is None else bad & (self._weights > 0)
        _checks.refuse_entries(self.name, self._x, bad, fault, remedy)


class Rows:
    """Several `columns` side by side. `labels` are a data frame's names for them."""

    def __init__(self, x: Any, matrix: NDArray[Any], weights: ArrayLike | None) -> None:
        shared_index(x=x, weights=weights)
        self.labels = column_labels(x)
        names = [f"x[{label!r}]" for label in self.labels] or [f"x[:, {j}]" for j in range(matrix.shape[1])]
        self.columns = [Observations(values, weights, name) for values, name in zip(matrix.T, names, strict=True)]
        self.total = self.columns[0].total

    def chunks(self) -> Iterator[tuple[Array, Array | None]]:
        for pieces in zip(*(observations.chunks() for observations in self.columns), strict=True):
            yield np.column_stack([values for values, _ in pieces]), pieces[0][1]

    def require_within(self, axis: Space) -> None:
        assert isinstance(axis, ProductSpace)
        for observations, factor in zip(self.columns, axis.column_axes, strict=True):
            observations.require_within(factor)


Sample: TypeAlias = Observations | Rows


def read_sample(x: Any, weights: ArrayLike | None, basis: Basis | None) -> Sample:
    array = _checks.numbers_in("x", x)
    columns = array.shape[1] if array.ndim == 2 else 1
    limit = MAX_FACTORS if basis is None else basis.axis.dimensions
    if array.ndim == 2 and len(array) <= limit < columns:
        raise ValueError(f"x has the shape {array.shape}, but must have a row for each observation. Pass x.T.")
    if basis is not None and columns != limit:
        raise ValueError(f"x has the shape {array.shape}, but basis={basis} is for {limit} column{'s' * (limit > 1)}.")
    if columns > limit:
        raise ValueError(
            f"x has {columns} columns, and a density of free shape can have at most {limit}. Fit fewer at a time, or "
            "choose the terms of the log density yourself with basis=fl.bases.Dictionary(function, bounds)."
        )
    if columns > 1:
        return Rows(x, array, weights)
    shared_index(x=x, weights=weights)
    return Observations(array, weights)


def column_labels(x: Any) -> list[Any]:
    return list(getattr(x, "columns", []))
