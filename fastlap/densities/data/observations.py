"""Columns of data with their weights, which are read in chunks and never copied whole."""

import copy
import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastlap._core.density.binning import thinned
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.columns import column
from fastlap._util.sources import Source, T
from fastlap._util.types import Array, Chunks, Mask
from fastlap._util.weights import WeightKind
from fastlap.bases.axes import Axis, Space

# A chunk is small enough to stay in the cache, and large enough that threads seldom wait for the GIL between chunks.
CHUNK = 2**18  # values of one column
CHUNK_ROWS = 2**14  # rows of several columns
COPIED_CHUNK = 2**16  # values that must be copied, which then stay in a nearer cache and need no fresh pages

# A step that is applied to the data as they are read. It turns one chunk of (values, weights) into any number of them.
Stage: TypeAlias = Callable[[Array, Array | None], Chunks]


class Weighting(NamedTuple):
    """How the data as given were weighted: the `kind` of weights, or None without any, and their number of `rows`."""

    kind: WeightKind | None
    rows: int


class Sample(ABC):
    """Weighted values or rows, which are seen only through passes over their chunks.

    `total` is the sum of the weights. Sampling weights are scaled so that it is Kish's effective sample size. Rows of
    weight zero are skipped.
    """

    def __init__(self, source: Source, total: float, weighting: Weighting, stages: tuple[Stage, ...] = ()) -> None:
        self.source = source
        self._stages = stages
        self.total = total
        self.weighting = weighting

    @property
    @abstractmethod
    def columns(self) -> list["Observations"]:
        """Each column by itself."""

    @abstractmethod
    def require_within(self, space: Space) -> None:
        """Raise an error that points to the first value outside the bounds, if there is one."""

    def reduce(self, task: Callable[[Chunks], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """Make one pass: run the task on each part of the data, and merge the results. A part may have no chunks."""
        return self.source.reduce(functools.partial(_run_on_part, task, self._stages), merge)

    def mapped(self, function: Callable[[Array], Array], name: str) -> "Observations":
        """The column whose values are this function of each chunk."""
        stages = (*self._stages, lambda x, weights: [(function(x), weights)])
        return Observations(self.source, self.total, self.weighting, name, stages)

    def staged(self, stage: Stage) -> Self:
        """The same sample, with one more step applied to each chunk."""
        other = copy.copy(self)
        other._stages = (*self._stages, stage)
        return other

    def simplified(self, space: Space) -> Space:
        """A map that agrees with this one at the data, and may be quicker."""
        return space


class Observations(Sample):
    """One column, whose values run from `low` to `high`. Errors call it `name`, and point into the source's column
    number `index`. It takes a pass to find those two, unless they are given as its `ends`.
    """

    def __init__(
        self,
        source: Source,
        total: float,
        weighting: Weighting,
        name: str,
        stages: tuple[Stage, ...],
        index: int = 0,
        ends: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(source, total, weighting, stages)
        self.name = name
        self._index = index
        self.low, self.high = map(float, ends or self.reduce(_extremes, _merged_extremes))
        if not (math.isfinite(self.low) and math.isfinite(self.high)):
            self._refuse(lambda x: ~np.isfinite(x), "NaN, missing or infinite", "Remove or replace them.")
        if not math.isfinite(self.high - self.low):
            raise ValueError(f"{name} runs from {self.low} to {self.high}, a range that overflows. Rescale it.")

    @property
    def columns(self) -> list["Observations"]:
        return [self]

    def simplified(self, space: Space) -> Space:
        return space.between(self.low, self.high)

    def unweighted(self) -> "Observations":
        """The same column with each row counted once."""
        rows = self.staged(lambda x, _: [(x, None)])
        rows.total = float(rows.reduce(_weight_sums)[0])
        return rows

    def part(self, source: Source) -> "Observations":
        """The same column at only the rows of this source, of which there must be some. Their weights stay the same."""
        part = Observations(source, 0.0, self.weighting, self.name, self._stages, self._index)
        part.total = float(part.reduce(_weight_sums)[0])
        return part

    def replaced_by(self, source: Source) -> "Observations":
        """The same column, as read from weighted values within its range that stand in for it."""
        return Observations(source, self.total, self.weighting, self.name, (), ends=(self.low, self.high))

    def without(
        self, values: Array, kept_shares: Array, ends: tuple[float, float] | None = None, total: float | None = None
    ) -> "Observations":
        """The same column, where each of these ascending values keeps only a share of its weight, or none.

        The `ends` of what is left, and the `total` of its counts, each spare a pass if they are known.
        """
        stage: Stage = functools.partial(_thinned, values, kept_shares)
        stages = (*self._stages, stage)
        rest = Observations(self.source, total or 0.0, self.weighting, self.name, stages, self._index, ends)
        if total and self.weighting.kind != "sampling":
            return rest
        total, squares = rest.reduce(_weight_sums).tolist()
        rest.total = total
        if self.weighting.kind == "sampling":  # the rest has an effective size of its own
            factor = total / squares
            rest = rest.staged(scaling_weights(factor))
            rest.total *= factor
        return rest

    def weights_around(self, values: Array) -> Array:
        """The sums of the weights (first row) and of their squares (second row) around some ascending values.

        The columns are for the data below the first value, at it, between it and the next, and so on.
        """
        return self.reduce(functools.partial(_weights_around, values))

    def require_within(self, space: Space) -> None:
        if space.outside(np.array([self.low, self.high])).any():
            remedy = "Widen the bounds or remove those values."
            self._refuse(space.outside, f"outside the bounds {space.bounds}", remedy)

    def _refuse(self, is_bad: Callable[[Array], Mask], fault: str, remedy: str) -> None:
        index = self._index  # so that a task which is sent to a cluster does not carry self

        def find(x: Any, weights: Any) -> BadEntries:
            values = _numbers(x).reshape(len(x), -1)[:, index] if len(x) else np.empty(0)
            bad = is_bad(values.astype(np.float64))
            if weights is not None:
                bad = bad & (column("weights", weights) > 0)
            return BadEntries.among(values, bad)

        self.source.reduce(find, operator.add).refuse(self.name, fault, remedy)


class Table(Sample):
    """Several columns side by side. Errors name them by a data frame's `labels`, or else by their numbers."""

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
        names = [f"x[{label!r}]" for label in labels] or [f"x[:, {j}]" for j in range(count)]
        self._columns = [
            Observations(source, total, weighting, name, (*stages, _selecting_column(j)), j)
            for j, name in enumerate(names)
        ]

    @property
    def columns(self) -> list[Observations]:
        return self._columns

    def require_within(self, space: Space) -> None:
        for observations, bounds, axis in zip(self.columns, space.bounds, space.axes, strict=True):
            if not axis.periodic:
                observations.require_within(Axis(*bounds))


@dataclass(frozen=True)
class BadEntries:
    """The `count` of bad entries in a run of `rows`, and the row and value of the `first`. Adjoining runs add."""

    rows: int
    count: int
    first: tuple[int, Any] | None

    @classmethod
    def among(cls, values: NDArray[Any], bad: Mask) -> "BadEntries":
        if not bad.any():
            return cls(len(values), 0, None)
        row = int(bad.argmax())
        return cls(len(values), int(bad.sum()), (row, values[row]))

    def __add__(self, later: "BadEntries") -> "BadEntries":
        first = self.first
        if first is None and later.first is not None:
            row, value = later.first
            first = (self.rows + row, value)
        return BadEntries(self.rows + later.rows, self.count + later.count, first)

    def refuse(self, name: str, fault: str, remedy: str) -> None:
        """Raise an error if there are any."""
        if self.first is not None:
            row, value = self.first
            raise checks.refusal(name, self.count, value, (row,), fault, remedy)


def scaling_weights(factor: float) -> Stage:
    """The stage that multiplies the weights by this factor."""
    return lambda x, weights: [(x, None if weights is None else factor * weights)]


def _selecting_column(j: int) -> Stage:
    return lambda x, weights: [(np.ascontiguousarray(x[:, j]), weights)]


def _thinned(values: Array, kept_shares: Array, x: Array, weights: Array | None) -> Chunks:
    """The stage behind `Observations.without`."""
    for start in range(0, len(x), COPIED_CHUNK):
        piece = slice(start, start + COPIED_CHUNK)
        kept = thinned(x[piece], None if weights is None else weights[piece], values, kept_shares)
        if len(kept[0]):
            yield kept


def _weight_sums(chunks: Chunks) -> Array:
    """Of the weights and of their squares."""
    sums = np.zeros(2)
    for x, weights in chunks:
        sums += len(x) if weights is None else [weights.sum(), weights @ weights]
    return sums


def _weights_around(values: Array, chunks: Chunks) -> Array:
    sums = np.zeros((2, 2 * len(values) + 1))
    for x, weights in chunks:
        if weights is None:
            weights = np.ones(len(x))
        following = np.searchsorted(values, x)
        is_on_value = np.append(values, np.nan)[following] == x
        slots = 2 * following + is_on_value
        sums[0] += np.bincount(slots, weights, sums.shape[1])
        sums[1] += np.bincount(slots, weights * weights, sums.shape[1])
    return sums


def _extremes(chunks: Chunks) -> tuple[float, float]:
    """The least and the greatest value. A NaN in the data shows in these."""
    return functools.reduce(_merged_extremes, (simd.extremes(values) for values, _ in chunks), (math.inf, -math.inf))


def _merged_extremes(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])  # unlike min and max, these keep a NaN


def _run_on_part(task: Callable[[Chunks], T], stages: tuple[Stage, ...], x: Any, weights: Any) -> T:
    chunks = _chunks(_numbers(x), None if weights is None else column("weights", weights))
    for stage in stages:
        chunks = _through(stage, chunks)
    return task(chunks)


def _through(stage: Stage, chunks: Chunks) -> Iterator[tuple[Array, Array | None]]:
    for values, weights in chunks:
        yield from stage(values, weights)


def _chunks(x: NDArray[Any], all_weights: NDArray[Any] | None) -> Iterator[tuple[Array, Array | None]]:
    """Contiguous float64 values and weights, without the rows of weight zero."""
    is_copied = x.dtype != np.float64 or not x.flags.c_contiguous
    length = CHUNK_ROWS if x.ndim > 1 else COPIED_CHUNK if is_copied else CHUNK
    for start in range(0, len(x), length):
        values = checks.for_kernels(x[start : start + length])
        weights = None if all_weights is None else checks.for_kernels(all_weights[start : start + length])
        if weights is None or weights.all():
            yield values, weights
        elif weights.any():
            yield values[weights > 0], weights[weights > 0]


def _numbers(x: Any) -> NDArray[Any]:
    """A part of x as an array, which is one-dimensional if it has one column."""
    array = checks.numbers_in("x", x)
    return array[:, 0] if array.shape[1:] == (1,) else array
