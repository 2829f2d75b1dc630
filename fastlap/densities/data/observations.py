"""Columns of data with their weights: checked once, then read in chunks and never copied whole."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.columns import column
from fastlap._util.sources import Source, T
from fastlap._util.types import Array, Chunks, Mask
from fastlap._util.weights import WeightKind
from fastlap.bases.axes import Space
from fastlap.bases.spaces import ProductSpace

CHUNK, CHUNK_ROWS = 2**18, 2**14  # of one column and of several: within the cache, yet seldom waiting for the GIL

Stage: TypeAlias = Callable[[Array, Array | None], Chunks]  # makes one chunk into others


class Weighting(NamedTuple):
    """How the data as given were weighted: the `kind` of weights, or None without any, and their number of `rows`."""

    kind: WeightKind | None
    rows: int


class Sample:
    """Values or rows, `total` of them by their weights. A row of weight zero is not there at all.

    Sampling weights are scaled so that `total` is Kish's effective sample size.
    """

    def __init__(self, source: Source, total: float, weighting: Weighting, stages: tuple[Stage, ...] = ()) -> None:
        self._source, self.total, self.weighting, self._stages = source, total, weighting, stages

    def reduce(self, task: Callable[[Chunks], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """One pass: the task's results for each part of the data, merged. A part may have no chunks."""
        return self._source.reduce(functools.partial(_read, task, self._stages), merge)

    def mapped(self, function: Callable[[Array], Array], name: str) -> "Observations":
        """The column that this makes of each chunk."""
        stages = (*self._stages, lambda x, weights: [(function(x), weights)])
        return Observations(self._source, self.total, self.weighting, name, stages)

    def staged(self, stage: Stage) -> Self:
        other = copy.copy(self)
        other._stages = (*self._stages, stage)
        return other

    def require_within(self, axis: Space) -> None:
        raise NotImplementedError


class Observations(Sample):
    """One column, from `low` to `high`. `index` says which of the source's it is, so that errors can point into it."""

    def __init__(
        self, source: Source, total: float, weighting: Weighting, name: str, stages: tuple[Stage, ...], index: int = 0
    ) -> None:
        super().__init__(source, total, weighting, stages)
        self.name, self._index = name, index
        self.low, self.high = map(float, self.reduce(_extremes, lambda a, b: np.minimum(a, b)) * [1, -1])
        if not (math.isfinite(self.low) and math.isfinite(self.high)):
            self._refuse(lambda x: ~np.isfinite(x), "NaN, missing or infinite", "Remove or replace them.")
        if not math.isfinite(self.high - self.low):
            raise ValueError(f"{name} runs from {self.low} to {self.high}, a range that overflows. Rescale it.")

    def unweighted(self) -> "Observations":
        """With each row counted once."""
        rows = self.staged(lambda x, _: [(x, None)])
        rows.total = rows.reduce(lambda chunks: float(sum(len(x) for x, _ in chunks)))
        return rows

    def without(self, values: Array, kept: Array) -> "Observations":
        """With the weight of each of these ascending `values` multiplied by its entry of `kept`, which may be zero."""
        stage: Stage = functools.partial(_thinned, values, kept)
        rest = Observations(self._source, 0.0, self.weighting, self.name, (*self._stages, stage), self._index)
        (rest.total,), (squares,) = rest.weights_around(np.empty(0)).tolist()
        if self.weighting.kind == "sampling":
            factor = rest.total / squares
            rest = rest.staged(_scaling(factor))
            rest.total *= factor
        return rest

    def weights_around(self, values: Array) -> Array:
        """Two rows, the sums of the weights and of their squares: below the first of these ascending values, at it,
        between it and the next, and so on.
        """
        return self.reduce(functools.partial(_weights_around, values))

    def require_within(self, axis: Space) -> None:
        if axis.outside(np.array([self.low, self.high])).any():
            self._refuse(axis.outside, f"outside the bounds {axis.bounds}", "Widen the bounds or remove those values.")

    def _refuse(self, test: Callable[[Array], Mask], fault: str, remedy: str) -> None:
        index = self._index

        def find(x: Any, weights: Any) -> _Found:
            values = _numbers(x).reshape(len(x), -1)[:, index] if len(x) else np.empty(0)
            present = True if weights is None else column("weights", weights) > 0
            return _Found(values, test(values.astype(np.float64)) & present)

        self._source.reduce(find, operator.add).refuse(self.name, fault, remedy)


class Table(Sample):
    """Several `columns` side by side. `labels` are a data frame's names for them."""

    def __init__(
        self,
        source: Source,
        total: float,
        weighting: Weighting,
        stages: tuple[Stage, ...],
        labels: list[Any],
        count: int,
    ) -> None:
        super().__init__(source, total, weighting, stages)
        self.labels = labels
        names = [f"x[{label!r}]" for label in labels] or [f"x[:, {j}]" for j in range(count)]
        self.columns = [
            Observations(source, total, weighting, name, (*stages, _selection(j)), j) for j, name in enumerate(names)
        ]

    def require_within(self, axis: Space) -> None:
        assert isinstance(axis, ProductSpace)
        for observations, factor in zip(self.columns, axis.column_axes, strict=True):
            observations.require_within(factor)


class _Found:
    """How many of some values are bad, and the first of them. Those of adjoining runs of rows add."""

    def __init__(self, values: NDArray[Any], bad: Mask) -> None:
        self.rows, self.count = len(values), int(bad.sum())
        self.first = (int(bad.argmax()), values[bad.argmax()]) if self.count else None

    def __add__(self, later: "_Found") -> "_Found":
        both = copy.copy(self)
        both.rows, both.count = self.rows + later.rows, self.count + later.count
        both.first = self.first or (later.first and (self.rows + later.first[0], later.first[1]))
        return both

    def refuse(self, name: str, fault: str, remedy: str) -> None:
        if self.first:
            raise checks.refusal(name, self.count, self.first[1], self.first[:1], fault, remedy)


def _numbers(x: Any) -> NDArray[Any]:
    array = checks.numbers_in("x", x)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _selection(j: int) -> Stage:
    return lambda x, weights: [(np.ascontiguousarray(x[:, j]), weights)]


def _scaling(factor: float) -> Stage:
    return lambda x, weights: [(x, None if weights is None else factor * weights)]


def _thinned(values: Array, kept: Array, x: Array, weights: Array | None) -> Chunks:
    stays = ~np.isin(x, values[kept == 0])
    x, weights = x[stays], None if weights is None else weights[stays]
    for value, share in zip(values[kept > 0], kept[kept > 0], strict=True):
        weights = np.where(x == value, share, 1) * (1 if weights is None else weights)
    return [(x, weights)] if len(x) else []


def _weights_around(values: Array, chunks: Chunks) -> Array:
    sums = np.zeros((2, 2 * len(values) + 1))
    for x, given in chunks:
        weights, after = np.ones(len(x)) if given is None else given, np.searchsorted(values, x)
        slots = 2 * after + (np.append(values, np.nan)[after] == x)
        sums += [np.bincount(slots, power, sums.shape[1]) for power in (weights, weights * weights)]
    return sums


def _read(task: Callable[[Chunks], T], stages: tuple[Stage, ...], x: Any, weights: Any) -> T:
    chunks = _chunks(_numbers(x), None if weights is None else column("weights", weights))
    for stage in stages:
        chunks = _through(stage, chunks)
    return task(chunks)


def _through(stage: Stage, chunks: Chunks) -> Iterator[tuple[Array, Array | None]]:
    return (result for chunk in chunks for result in stage(*chunk))


def _chunks(x: NDArray[Any], all_weights: NDArray[Any] | None) -> Iterator[tuple[Array, Array | None]]:
    step = CHUNK if x.ndim == 1 else CHUNK_ROWS
    for start in range(0, len(x), step):
        values = checks.for_kernels(x[start : start + step])
        weights = None if all_weights is None else checks.for_kernels(all_weights[start : start + step])
        if weights is None or weights.all():
            yield values, weights
        elif weights.any():
            yield values[weights > 0], weights[weights > 0]


def _extremes(chunks: Chunks) -> Array:
    """The least value, and minus the greatest."""
    return np.min(np.array([(np.inf, -np.inf), *(simd.extremes(values) for values, _ in chunks)]) * [1, -1], axis=0)
