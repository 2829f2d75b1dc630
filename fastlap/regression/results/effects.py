"""How the average of E[y] over the rows changes with one variable: its slope, its contrasts, or its whole curve."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.engine.results.answers import Answer
from fastlap.regression.results.averages import Averager, Shares, sample_counts
from fastlap.regression.results.cases import CHUNK_ENTRIES, MOST_CHUNK_ROWS
from fastlap.regression.results.joint import HasLinear
from fastlap.regression.results.specification import Specification
from fastlap.regression.results.variable import Piece, Variable

# A slope is a central difference with this step, in sds of the variable. A positive variable may be logged, so near
# zero the step is this share of its value, down to where rounding would show.
STEP = 1e-4
LEAST_STEP = 1e-9
# Slopes from one step and from twice that differ by a half at a jump, and by almost nothing if the terms are smooth.
SMOOTH_WITHIN = 0.1
CURVE_POINTS = 41
MOST_CURVE_ROWS = 20_000  # a curve averages over a sample of so many rows, which moves it by under 1% of their spread


class Estimates(NamedTuple):
    """Each array has shape (quantities,) or (quantities, categories)."""

    mean: Array
    sd: Array
    low: Array
    high: Array


class Term(NamedTuple):
    """Some rows' part in the sum numbered `which`, if the variable had this `value`. Shares are times the `factors`."""

    which: int
    rows: Indices
    piece: Piece
    value: Any
    factors: Array | float = 1.0


class Effects:
    """Averages over the rows of a variable's cases, by these weights."""

    def __init__(self, specification: Specification, answer: Answer, variable: Variable, weights: Array) -> None:
        self._specification = specification
        self._answer = answer
        self._variable = variable
        self._weights = weights

    def slope(self, tail: float) -> Estimates:
        """The average derivative of E[y]."""
        variable = self._variable
        variable.require_slope()
        x = np.asarray(variable.values, np.float64)
        low, high = x.min(), x.max()
        scale = x.std() or abs(high) or 1.0
        steps = np.clip(STEP * x, LEAST_STEP * scale, STEP * scale) if low > 0 else np.full(len(x), STEP * scale)
        steps = np.maximum(steps, 4 * np.spacing(np.abs(x)))

        def around(rows: Indices, multiple: int) -> tuple[Array, Array]:
            """Steps stay within the range of the data, beyond which a term may have no value."""
            ends = x[rows] - multiple * steps[rows], x[rows] + multiple * steps[rows]
            return (np.maximum(ends[0], low), np.minimum(ends[1], high)) if low < high else ends

        def terms() -> Iterator[Term]:
            for number, (rows, piece) in enumerate(self._pieces(self._weights)):
                below, above = around(rows, 1)
                if not number:
                    self._require_smooth(piece, (below, above), around(rows, 2))
                yield Term(0, rows, piece, above, 1 / (above - below))
                yield Term(0, rows, piece, below, 1 / (below - above))

        return self._finite(self._estimates(terms(), self._weights, np.ones((1, 1)), tail))

    def contrasts(self, levels: list[Any], tail: float) -> Estimates:
        """The average of E[y] if all rows had each level after the first, less that if all had the first."""
        differences = np.eye(len(levels))[1:] - np.eye(1, len(levels))
        return self._finite(self._estimates(self._set_to(levels, self._weights), self._weights, differences, tail))

    def curve(self, values: list[Any], tail: float) -> Estimates:
        """The average of E[y] if all rows had each of these values. It is NaN where that may be infinite."""
        weights = self._weights
        if len(weights) > MOST_CURVE_ROWS:
            weights = sample_counts(weights, MOST_CURVE_ROWS).astype(np.float64)
        return self._estimates(self._set_to(values, weights), weights, np.eye(len(values)), tail)

    def _set_to(self, values: list[Any], weights: Array) -> Iterator[Term]:
        for rows, piece in self._pieces(weights):
            yield from (Term(which, rows, piece, value) for which, value in enumerate(values))

    def _pieces(self, weights: Array) -> Iterator[tuple[Indices, Piece]]:
        present = np.flatnonzero(weights)
        size = max(1, min(MOST_CHUNK_ROWS, CHUNK_ENTRIES // self._specification.entries_per_row))
        for start in range(0, len(present), size):
            rows = present[start : start + size]
            yield rows, self._variable.piece(rows)

    @np.errstate(over="ignore", invalid="ignore")
    def _estimates(self, terms: Iterator[Term], weights: Array, combinations: Array, tail: float) -> Estimates:
        """Each row of `combinations` makes one quantity of the sums."""
        specification, answer, count = self._specification, self._answer, combinations.shape[1]
        if specification.family.mean_is_eta:
            return self._linear_estimates(terms, weights / weights.sum(), combinations, tail)
        averager = Averager(specification, answer, max(count, 2))
        shares = Shares.of(weights, averager.sample_size)
        sums = np.zeros((count, len(averager.draws), *specification.mean_shape))
        for which, rows, piece, value, factors in terms:
            design, offsets = self._variable.design(piece, value), self._variable.offsets(piece, value)
            sums[which] += averager.total(design, offsets, shares.at(rows, factors))
        is_finite = np.isfinite(sums).reshape(count, -1).all(axis=1)
        sums[~is_finite] = 0
        draws = np.tensordot(combinations, sums, 1)
        draws[combinations[:, ~is_finite].any(axis=1)] = np.nan
        return _of_draws(draws, tail)

    def _linear_estimates(self, terms: Iterator[Term], shares: Array, combinations: Array, tail: float) -> Estimates:
        """If E[y] is eta, its average is the linear predictor of the average row."""
        answer, p = self._answer, self._specification.coefficient_count
        sums = np.zeros((combinations.shape[1], p + 1))
        for which, rows, piece, value, factors in terms:
            weights = shares[rows] * factors
            sums[which, :p] += weights @ self._variable.design(piece, value)
            sums[which, p] += weights @ self._variable.offsets(piece, value)
        combined = combinations @ sums
        design, offsets = combined[:, :p], combined[:, p]
        if not isinstance(answer, HasLinear):
            estimates = _of_draws(design @ answer.points[:, :p].T + offsets[:, None], tail)
            return estimates._replace(mean=design @ answer.mean[:p] + offsets)
        means, sds, ends = answer.linear(design, tail)
        return Estimates(means + offsets, sds, *(ends + offsets))

    def _finite(self, estimates: Estimates) -> Estimates:
        if not np.isfinite(estimates.mean).all():
            raise ValueError(
                f"{self._variable.name!r} has no finite effect, since E[y] is infinite at some rows in some draws. "
                "Pass rows as X that lie nearer the data, or fit with a tighter prior or another link."
            )
        return estimates

    def _require_smooth(self, piece: Piece, *spans: tuple[Array, Array]) -> None:
        near, far = (
            (1 / (above - below)) @ abs(self._variable.design(piece, above) - self._variable.design(piece, below))
            for below, above in spans
        )
        if np.any(np.abs(near - far) > SMOOTH_WITHIN * near):
            name = self._variable.name
            raise ValueError(
                f"E[y] has no slope in {name!r} at some rows, where a term jumps or is infinitely steep. "
                f"Use plot_effect({name!r}), or compare predict_draws at two values of it."
            )


def curve_values(variable: Variable) -> list[float]:
    """Even steps over the range of a numeric variable."""
    return np.linspace(np.min(variable.values), np.max(variable.values), CURVE_POINTS).tolist()


def _of_draws(draws: Array, tail: float) -> Estimates:
    """The draws lie along the second axis."""
    return Estimates(draws.mean(axis=1), draws.std(axis=1), *np.quantile(draws, [tail, 1 - tail], axis=1))
