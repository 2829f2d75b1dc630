"""The rows of a regression on Dask's workers. Each partition is Rows of its own, and only sums over them come back."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._core.targets.foreign import Remote
from fastlap._core.targets.target import Target
from fastlap._util.columns import require_total
from fastlap._util.sources import OnDask, T, added
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightKind, WeightSums
from fastlap.engine.cumulants.rows import CumulantRows, SummedCumulants
from fastlap.families import Family, Response
from fastlap.regression.data.cuts import with_cut_column
from fastlap.regression.data.layout import Centring, Layout
from fastlap.regression.data.missing import incomplete_rows, weighted_rows
from fastlap.regression.data.response import checked_response, weight_divisor, with_weights_divided
from fastlap.regression.data.rows import Information, PseudoObservations, Rows, stored_matrix
from fastlap.regression.data.storage import preview, sample_positions
from fastlap.regression.predictors import Predictors


class _Partition(NamedTuple):
    """What a worker keeps of a partition. One that has no row of positive weight is None instead."""

    rows: Rows
    moments: Array  # of its columns as they were first stored


class DaskRows:
    """It has the methods of Rows whose answers are sums, and each task uses one thread.

    `response` is only the family's summary of the responses.
    """

    remote = True
    checksum = None

    def __init__(self, partitions: OnDask, response: Response, n: int, p: int) -> None:
        self._partitions = partitions
        self.response = response
        self.n = n
        self._p = p

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no hold on the workers' memory."""
        return DaskRows, (OnDask([]), self.response, self.n, self._p)

    def summed(self, function: Callable[[Rows], T]) -> T:
        """The sum of function(rows) over the partitions. It may be a number, an array or a plain tuple of them."""
        return self._partitions.reduce(lambda part: part and function(part.rows), added)

    def likelihood(self, family: Family, parameters: Array, threads: int, every: int = 1) -> Target:
        def of_partition(rows: Rows) -> Target:
            return rows.likelihood(family, parameters, 1, every)

        def evaluate(v: Array, order: int) -> tuple[Any, ...]:
            return self.summed(lambda rows: of_partition(rows)(v, order))

        def values(points: Array) -> Array:
            return self.summed(lambda rows: of_partition(rows).values(points))

        unknown = int(np.isnan(parameters).sum())
        order = family.compile(self.response).parameter_order if unknown else 2
        return Remote(self._p + unknown, order, evaluate, values)

    def log_constant(self, family: Family) -> float:
        return self.summed(lambda rows: rows.log_constant(family))

    def information(
        self, family: Family, parameters: Array, point: Array, threads: int, rough: bool = False
    ) -> Information:
        return self._summed_information(lambda rows: rows.information(family, parameters, point, 1, rough))

    def gram(self, family: Family, threads: int, rough: bool = False) -> Information:
        return self._summed_information(lambda rows: rows.gram(family, 1, rough=rough))

    def pseudo_precision(
        self, family: Family, parameters: Array, point: Array, cov: Array, pseudo: PseudoObservations, threads: int
    ) -> Array:
        return self.summed(lambda rows: rows.pseudo_precision(family, parameters, point, cov, pseudo, 1))

    def cumulants(self, point: Array, function_of: Callable[[Response], CumulantFunction]) -> SummedCumulants:
        # A partial can be pickled with a fit, as a closure could not.
        return SummedCumulants(functools.partial(self._summed_cumulants, point, function_of), self.n, self._p)

    def score_variance(self, family: Family, point: Array) -> Array:
        return self.summed(lambda rows: rows.score_variance(family, point))

    def recoded(self, replaced: Indices, combinations: Array) -> "DaskRows":
        def recode(part: _Partition | None) -> _Partition | None:
            return part and part._replace(rows=part.rows.recoded(replaced, combinations))

        return DaskRows(self._partitions.kept(recode), self.response, self.n, self._p)

    def _summed_information(self, function: Callable[[Rows], Information]) -> Information:
        sums: tuple[Any, ...] = self.summed(lambda rows: tuple(function(rows)))
        return Information(*sums)

    def _summed_cumulants(
        self, point: Array, function_of: Callable[[Response], CumulantFunction], term: Callable[[CumulantRows], T]
    ) -> T:
        return self.summed(lambda rows: term(rows.cumulants(point, function_of)))


AnyRows: TypeAlias = Rows | DaskRows


class _Preview(NamedTuple):
    """What a first pass shows of some partitions."""

    weights: WeightSums
    sample: Array  # a few of their rows
    constant_columns: list[int]
    response: Response  # the family's summary of each
    given: int  # all their rows
    dropped: int

    def merged(self, other: "_Preview") -> "_Preview":
        given, dropped = self.given + other.given, self.dropped + other.dropped
        if not (self.weights.rows and other.weights.rows):
            return (self if self.weights.rows else other)._replace(given=given, dropped=dropped)
        constant_columns = [
            j for j in self.constant_columns if j in other.constant_columns and self.sample[0, j] == other.sample[0, j]
        ]
        both = np.vstack([self.sample, other.sample])
        sample = both[sample_positions(len(both))]
        response = Response(*map(np.append, self.response, other.response))
        return _Preview(self.weights.merged(other.weights), sample, constant_columns, response, given, dropped)


def read_dask_rows(
    X: Any,
    y: Any,
    by_row: dict[str, Any],
    weight_kind: WeightKind | None,
    drop: bool,
    predictors: Predictors,
    family: Family,
    intercept: bool,
) -> tuple[DaskRows, Layout, int, int]:
    """`read_rows` in two passes: one to check the data and choose the centring, and one to store them.

    It also counts the rows that were dropped for a missing value, and the others.
    """
    source = OnDask.aligned(X=X, y=y, **by_row)
    keywords = list(by_row)  # the tasks must not hold the whole columns

    def checked(X: Any, y: Any, *others: Any) -> tuple[Any, Response, Indices | None, int]:
        matrix, columns = predictors.read(X), dict(zip(keywords, others, strict=True))
        n = matrix.shape[0]
        dropped = np.zeros(n, bool)
        if drop:
            dropped = incomplete_rows(n, matrix, y=y, **columns) & weighted_rows(n, columns["weights"])
        if family.has_cuts:
            matrix = with_cut_column(matrix)
        return matrix, *checked_response(family, n, y, dropped=dropped, **columns), int(dropped.sum())

    def previewed(*blocks: Any) -> _Preview:
        matrix, response, kept, dropped = checked(*blocks)
        counts = matrix.shape[0], dropped
        if not len(response.y):
            return _Preview(WeightSums(), np.empty(0), [], response, *counts)
        return _Preview(WeightSums.of(response.weights), *preview(matrix, kept), family.summarise(response), *counts)

    whole = source.reduce(previewed, _Preview.merged)
    if not whole.weights.rows:
        raise ValueError("X has no rows of positive weight. Pass at least one.")
    divisor = weight_divisor(weight_kind, whole.weights)
    total_weight = require_total(whole.weights.total / divisor)
    centring = Centring.choose(whole.sample, whole.constant_columns, intercept)
    learned = family.for_response(whole.response)

    def stored(*blocks: Any) -> _Partition | None:
        block, response, kept, _ = checked(*blocks)
        if not len(response.y):
            return None
        response = with_weights_divided(response, divisor)
        matrix, moments = stored_matrix(block, response, kept, predictors.names, learned, centring, 1)
        return _Partition(Rows(matrix, response, kept, block.shape[0]), moments)

    partitions = source.kept(stored)
    layout = centring.measured(total_weight, partitions.reduce(lambda part: part and part.moments, added))
    rows = DaskRows(partitions, with_weights_divided(whole.response, divisor), whole.weights.rows, layout.p)
    return rows, layout, whole.dropped, whole.given - whole.dropped
