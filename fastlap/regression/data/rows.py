"""The rows of a GLM that lie in this process, and what can be computed from them. dask_rows.py does so over Dask."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.regression.information import ObservationCounts, information, pseudo_observations
from fastlap._core.regression.likelihood import Regression
from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._core.rows.matrix import ROWS_PER_BLOCK, InPlace, Matrix
from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.columns import column, refuse_bad_weights, require_total
from fastlap._util.repeats import column_sum
from fastlap._util.sources import T
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightKind, WeightSums, refuse_unless_counts
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.families import Family, Response
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.predictors import per_row, refuse_non_finite
from fastlap.regression.data.storage import MemmapChecksum, preview, recoded, store


class Information(NamedTuple):
    """Sums over rows, each weighted by its information W about its own linear predictor."""

    matrix: Array  # X'WX
    column_sums: Array  # X'W
    score: Array  # the likelihood's gradient
    total: float  # of W


class PseudoObservations(NamedTuple):
    """Of a pseudo-observation's linear predictor: normal about `level`, with an sd that is at least `least_sd`, and
    leaves the row's fitted value at most `most_sds` away.
    """

    level: float
    least_sd: float
    most_sds: float


class Rows:
    """`response` is that of the rows of positive weight, which are those `kept` of the `given`, or all if None."""

    remote = False
    checksum: MemmapChecksum | None = None

    def __init__(self, matrix: Matrix, response: Response, kept: Indices | None = None, given: int = 0) -> None:
        self.matrix, self.response, self.kept, self.given, self.n = matrix, response, kept, given, matrix.n

    def likelihood(self, family: Family, log_dispersion: float | None, threads: int, every: int = 1) -> Target:
        return Regression(self.matrix, family.compile(self.response), log_dispersion, threads, every)

    def information(self, family: Family, log_dispersion: float, point: Array, threads: int) -> Information:
        return Information(
            *information(self.matrix, family.compile_information(self.response), log_dispersion, point, threads)
        )

    def gram(self, family: Family, threads: int, every: int = 1) -> Information:
        """The same sums where W counts a row's observations, over one block of rows in `every`."""
        counts = ObservationCounts(self.matrix.others - 1, family.counting_columns)
        return Information(*information(self.matrix, counts, 0, np.zeros(self.matrix.p), threads, every))

    def pseudo_observations(
        self, family: Family, log_dispersion: float, point: Array, cov: Array, law: PseudoObservations, threads: int
    ) -> Array:
        """The default prior's precision. See default_prior.py."""
        return pseudo_observations(
            self.matrix, family.compile_information(self.response), log_dispersion, point, cov, *law, threads
        )

    def recoded(self, replaced: Indices, combinations: Array) -> "Rows":
        """The rows in which column replaced[k] is X @ combinations[k]."""
        rows = Rows(recoded(self.matrix, replaced, combinations), self.response, self.kept, self.given)
        rows.checksum = self.checksum
        return rows

    def cumulants(self, point: Array, function: CumulantFunction) -> CumulantRows:
        return CumulantRows(self.matrix, point, function)

    def log_constant(self, family: Family) -> float:
        constants = family.log_constants(self.response, family.dispersion)
        return float(np.sum(self.response.weights * constants))

    def summed(self, function: Callable[["Rows"], T]) -> T:
        """What DaskRows adds up over its parts."""
        return function(self)

    def chunks(self, entries: int = 0) -> Iterator[tuple[Array, Response]]:
        """Some rows' internal predictors, transposed, and their response: a block at a time, or about this many."""
        step = 1 + entries // (ROWS_PER_BLOCK * self.matrix.p)
        for first in range(0, self.matrix.blocks, step):
            rows = slice(first * ROWS_PER_BLOCK, (first + step) * ROWS_PER_BLOCK)
            yield self.matrix.read(first, first + step), Response(*(values[rows] for values in self.response))

    def score_variance(self, family: Family, point: Array) -> Array:
        compiled, result = family.compile(self.response), np.zeros((len(point), len(point)))
        log_dispersion = np.log([family.dispersion or 1.0])
        for x, part in self.chunks():
            eta = point @ x + part.offset
            ones = np.ones(len(eta))
            # Each trial is an observation, as it would be in a row of its own.
            for y, counts in family.single_outcomes(part):
                data = np.array(family.columns(Response(y, ones, ones, part.offset)))
                slopes = compiled.values(eta[None], data, log_dispersion, order=1)[0]
                result += (x * (slopes**2 * counts * part.weights)) @ x.T
        return result


def read_rows(
    X: Any,
    y: Any,
    given: dict[str, Any],
    weight_kind: WeightKind | None,
    names: list[str],
    family: Family,
    intercept: bool,
    threads: int,
) -> tuple[Rows, Layout]:
    """`given` has the offset, the weights and the trials."""
    response, kept = checked_response(family, X.shape[0], y, **given)
    if given["weights"] is not None:
        response = reweighted(response, weight_divisor(weight_kind, WeightSums.of(response.weights)))
    total = require_total(column_sum(response.weights))
    layout = Layout(*preview(X, kept), intercept)
    rows, moments = stored_rows(X, response, kept, names, family, layout, threads)
    layout.measure(rows.n, total, moments)
    if isinstance(rows.matrix, InPlace):
        rows.checksum = MemmapChecksum(X, layout.sizes[layout.added :])
    return rows, layout


def weight_divisor(weight_kind: WeightKind | None, sums: WeightSums) -> float:
    """Counts stay as they are, and sampling weights are brought to a mean of 1."""
    if weight_kind is None:
        refuse_unless_counts(sums)
    if weight_kind != "sampling" or not sums.rows:
        return 1.0
    if not math.isfinite(sums.total):
        raise ValueError("weights are so large that their sum overflows. Divide them by a constant.")
    return sums.total / sums.rows


def reweighted(response: Response, divisor: float) -> Response:
    return response if divisor == 1 else response._replace(weights=response.weights / divisor)


def stored_rows(
    X: Any, response: Response, kept: Indices | None, names: list[str], family: Family, layout: Layout, threads: int
) -> tuple[Rows, Array]:
    """With the moments that the layout is measured by."""
    matrix, moments = store(X, kept, response.weights, [response.offset, *family.columns(response)], layout, threads)
    if np.count_nonzero(np.isfinite(moments)) < moments.size:
        refuse_non_finite(X, names, True if kept is None else np.isin(np.arange(X.shape[0]), kept))
        raise ValueError("X has values so large that their squares overflow. Rescale its columns.")
    return Rows(matrix, response, kept, X.shape[0]), moments


def checked_trials(family: Family, trials: Any, n: int) -> Array:
    if trials is not None and not family.takes_trials:
        raise ValueError(f"trials is for the binomial families, not {family}. Use weights or an offset.")
    return per_row("trials", trials, n, 1)


def checked_response(
    family: Family, n: int, y: Any, offset: Any, weights: Any, trials: Any
) -> tuple[Response, Indices | None]:
    """A copy of the response at the rows of positive weight, and their positions unless that is all of them."""
    response = Response(
        per_row("y", column("y", y), n, 0),
        checked_trials(family, trials, n),
        per_row("weights", weights, n, 1),
        per_row("offset", offset, n, 0),
    )
    kept = None
    if weights is not None:
        refuse_bad_weights(response.weights)
        kept = None if response.weights.all() else np.flatnonzero(response.weights)
    if kept is not None:  # whatever the other rows hold is harmless, and positions in messages stay right
        response = Response(*(np.where(response.weights > 0, values, 0) for values in response))
    checks.refuse_huge("y", response.y)
    if offset is not None:
        checks.refuse_huge("offset", response.offset)
    if trials is not None:
        checks.refuse_non_counts("trials", response.trials, "Give the number of attempts in each row.")
        checks.refuse_huge("trials", response.trials)
    family.check(response.y, response.trials)
    if kept is not None:
        return Response(*(values[kept] for values in response)), kept
    return Response(*(values.copy() if values.strides[0] else values for values in response)), None
