"""The rows of a GLM on Dask's workers. Each holds Rows of its own, and only sums over them come back."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._core.targets.foreign import Remote
from fastlap._core.targets.target import Target
from fastlap._util.columns import require_total
from fastlap._util.sources import OnDask, T, added
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightKind, WeightSums
from fastlap.engine.cumulants.rows import SummedCumulants
from fastlap.families import Family, Response
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.predictors import Predictors
from fastlap.regression.data.rows import (
    Information,
    PseudoObservations,
    Rows,
    checked_response,
    reweighted,
    stored_rows,
    weight_divisor,
)
from fastlap.regression.data.storage import evenly, preview


class _Preview(NamedTuple):
    """What some blocks show of themselves. `response` is a few rows that stand for theirs."""

    weights: WeightSums
    sample: Array
    constants: list[int]
    response: Response

    def merged(self, other: "_Preview") -> "_Preview":
        if not (self.weights.rows and other.weights.rows):
            return self if self.weights.rows else other
        constants = [j for j in self.constants if j in other.constants and self.sample[0, j] == other.sample[0, j]]
        sample = np.vstack([self.sample, other.sample])
        response = Response(*map(np.append, self.response, other.response))
        return _Preview(self.weights.merged(other.weights), sample[evenly(len(sample))], constants, response)


class DaskRows:
    """It answers as Rows does, wherever the answer is a sum. `response` stands for the data in a family's null fit."""

    remote, checksum = True, None

    def __init__(self, parts: OnDask, response: Response, n: int, p: int) -> None:
        self._parts, self.response, self.n, self._p = parts, response, n, p

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no hold on the workers' memory."""
        return DaskRows, (OnDask([]), self.response, self.n, self._p)

    def likelihood(self, family: Family, log_dispersion: float | None, threads: int, every: int = 1) -> Target:
        def own(rows: Rows) -> Target:
            return rows.likelihood(family, log_dispersion, 1, every)

        def evaluate(v: Array, order: int) -> tuple[Any, ...]:
            return self.summed(lambda rows: own(rows)(v, order))

        def values(points: Array) -> Array:
            return self.summed(lambda rows: own(rows).values(points))

        order = family.compile(self.response).dispersion_order if log_dispersion is None else 2
        return Remote(self._p + (log_dispersion is None), order, evaluate, values)

    def information(self, family: Family, log_dispersion: float, point: Array, threads: int) -> Information:
        return self._informed(lambda rows: rows.information(family, log_dispersion, point, 1))

    def gram(self, family: Family, threads: int) -> Information:
        return self._informed(lambda rows: rows.gram(family, 1))

    def _informed(self, function: Callable[[Rows], Information]) -> Information:
        sums: tuple[Any, ...] = self.summed(lambda rows: tuple(function(rows)))
        return Information(*sums)

    def pseudo_observations(
        self, family: Family, log_dispersion: float, point: Array, cov: Array, law: PseudoObservations, threads: int
    ) -> Array:
        return self.summed(lambda rows: rows.pseudo_observations(family, log_dispersion, point, cov, law, 1))

    def recoded(self, replaced: Indices, combinations: Array) -> "DaskRows":
        parts = self._parts.kept(lambda part: part and (part[0].recoded(replaced, combinations), None))
        return DaskRows(parts, self.response, self.n, self._p)

    def cumulants(self, point: Array, cumulant: CumulantFunction) -> SummedCumulants:
        return SummedCumulants(functools.partial(_over_cumulants, self, point, cumulant), self.n, self._p)

    def log_constant(self, family: Family) -> float:
        return self.summed(lambda rows: rows.log_constant(family))

    def score_variance(self, family: Family, point: Array) -> Array:
        return self.summed(lambda rows: rows.score_variance(family, point))

    def summed(self, function: Callable[[Rows], T]) -> T:
        return self._parts.reduce(lambda part: part and function(part[0]), added)


def read_dask_rows(
    X: Any,
    y: Any,
    given: dict[str, Any],
    weight_kind: WeightKind | None,
    predictors: Predictors,
    family: Family,
    intercept: bool,
) -> tuple[DaskRows, Layout]:
    """In two passes: one to check the data and lay out the columns, and one to store them."""
    source, names = OnDask.aligned(X=X, y=y, **given), predictors.names

    def read(X: Any, y: Any, *others: Any) -> tuple[Any, Response, Any]:
        matrix = predictors.read(X)
        return matrix, *checked_response(family, matrix.shape[0], y, **dict(zip(given, others, strict=True)))

    def previewed(*blocks: Any) -> _Preview:
        matrix, response, kept = read(*blocks)
        if not len(response.y):
            return _Preview(WeightSums(), np.empty(0), [], response)
        return _Preview(WeightSums.of(response.weights), *preview(matrix, kept), family.summarise(response))

    whole = source.reduce(previewed, _Preview.merged)
    if not whole.weights.rows:
        raise ValueError("X has no rows of positive weight. Pass at least one.")
    n, divisor = whole.weights.rows, weight_divisor(weight_kind, whole.weights)
    total, layout = require_total(whole.weights.total / divisor), Layout(whole.sample, whole.constants, intercept)

    def stored(*blocks: Any) -> tuple[Rows, Array] | None:
        matrix, response, kept = read(*blocks)
        response = reweighted(response, divisor)
        return stored_rows(matrix, response, kept, names, family, layout, 1) if len(response.y) else None

    parts = source.kept(stored)
    layout.measure(n, total, parts.reduce(lambda part: part and part[1], added))
    return DaskRows(parts, reweighted(whole.response, divisor), n, layout.p), layout


def _over_cumulants(shards: DaskRows, point: Array, cumulant: CumulantFunction, function: Callable[[Any], T]) -> T:
    return shards.summed(lambda rows: function(rows.cumulants(point, cumulant)))
