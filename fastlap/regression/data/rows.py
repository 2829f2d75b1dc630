"""The rows of a regression that lie in this process, and the sums over them. dask_rows.py has the same on Dask."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._core.regression.information import ObservationCounts, information, pseudo_observations
from fastlap._core.regression.likelihood import Regression
from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._core.rows.matrix import ROWS_PER_BLOCK, InPlace, Matrix
from fastlap._core.targets.target import Target
from fastlap._util.columns import require_total
from fastlap._util.repeats import column_sum, is_repeat
from fastlap._util.sources import T
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightKind, WeightSums
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.families import Family, Response
from fastlap.regression.data import single_precision, storage
from fastlap.regression.data.layout import Centring, Layout
from fastlap.regression.data.response import weight_divisor, with_weights_divided
from fastlap.regression.predictors import OR_DROP, refuse_non_finite


class Information(NamedTuple):
    """Sums over rows, each weighted by its information W about its own linear predictor."""

    matrix: Array  # X'WX
    column_sums: Array  # X'W
    score: Array  # the likelihood's gradient
    total: float  # the sum of W


class PseudoObservations(NamedTuple):
    """What the default prior says of a row's linear predictor, which is that it is normal about `level`.

    Its sd is `least_sd`, or more if that would leave the row's fitted value over `most_sds` away.
    """

    level: float
    least_sd: float
    most_sds: float


class Rows:
    """The rows of positive weight: their internal predictors in a compiled `matrix`, and their `response`.

    They are those at the positions `kept` among the `given_count` rows of the data, or all of them if that is None. A
    matrix that reads a memmap has its `checksum`. The matrix may instead have fewer rows with the same likelihood.
    """

    remote = False

    def __init__(
        self,
        matrix: Matrix,
        response: Response,
        kept: Indices | None = None,
        given_count: int = 0,
        checksum: storage.MemmapChecksum | None = None,
    ) -> None:
        self.matrix = matrix
        self.response = response
        self.kept = kept
        self.given_count = given_count
        self.checksum = checksum
        self.n = matrix.n

    def likelihood(self, family: Family, parameters: Array, threads: int, every: int = 1) -> Target:
        """The log-likelihood less its constant, over one block of rows in `every`.

        Its coordinates are the coefficients, and then those of the family's `parameters` that are NaN.
        """
        return Regression(self.matrix, family.compile(self.response), parameters, threads, every)

    def log_constant(self, family: Family) -> float:
        """What `likelihood` leaves out."""
        constants = family.log_constants(self.response, family.dispersion)
        return float(np.sum(self.response.weights * constants))

    def information(
        self, family: Family, parameters: Array, point: Array, threads: int, rough: bool = False
    ) -> Information:
        """The information about the coefficients at this point. If `rough`, four digits of its matrix will do."""
        return self._information(family.compile_information(self.response), parameters, point, threads, 1, rough)

    def gram(self, family: Family, threads: int, every: int = 1, rough: bool = False) -> Information:
        """The same sums where W counts a row's observations, over one block of rows in `every`."""
        family_columns = self.matrix.others - 1  # the first of the others is the offset
        counts = ObservationCounts(family_columns, family.counting_columns)
        return self._information(counts, np.empty(0), np.zeros(self.matrix.p), threads, every, rough)

    def _information(
        self, compiled: CompiledFamily, parameters: Array, point: Array, threads: int, every: int, rough: bool
    ) -> Information:
        arguments = self.matrix, compiled, parameters, point, threads, every
        if rough and single_precision.pays(self.matrix):
            sums = Information(*information(*arguments, single=True))
            if single_precision.suffices(sums.matrix):
                return sums
        return Information(*information(*arguments))

    def pseudo_precision(
        self, family: Family, parameters: Array, point: Array, cov: Array, pseudo: PseudoObservations, threads: int
    ) -> Array:
        """The precision of the pseudo-observations, as default_prior/placement.py defines it."""
        compiled = family.compile_information(self.response)
        arguments = self.matrix, compiled, parameters, point, cov, *pseudo, threads
        if single_precision.pays(self.matrix) and single_precision.suffices(cov):
            precision = pseudo_observations(*arguments, single=True)
            if single_precision.suffices(precision):
                return precision
        return pseudo_observations(*arguments)

    def cumulants(self, point: Array, function_of: Callable[[Response], CumulantFunction]) -> CumulantRows:
        """The higher derivatives of the likelihood at this point."""
        return CumulantRows(self.matrix, point, function_of(self.response))

    def score_variance(self, family: Family, point: Array) -> Array:
        """The sum of s s' over the scores s of the observations. Each trial is one, as in a row of its own."""
        compiled = family.compile(self.response)
        parameters = family.known_parameters[None]
        result = np.zeros((len(point), len(point)))
        for _, x, response in self.chunks():
            eta = point @ x + response.offset
            ones = np.ones(len(eta))
            for y, counts in family.single_outcomes(response):
                data = np.array(family.columns(response._replace(y=y, trials=ones, weights=ones)))
                slopes = compiled.values(eta[None], data, parameters, order=1)[0]
                result += (x * (slopes**2 * counts * response.weights)) @ x.T
        return result

    def recoded(self, replaced: Indices, combinations: Array) -> "Rows":
        """The rows in which column replaced[k] is X @ combinations[k]."""
        matrix = storage.recoded(self.matrix, replaced, combinations)
        return Rows(matrix, self.response, self.kept, self.given_count, self.checksum)

    def summed(self, function: Callable[["Rows"], T]) -> T:
        """function(rows), which DaskRows adds up over its parts."""
        return function(self)

    def transposed(self) -> Array:
        """A dense copy of the internal predictors, of shape (p, n)."""
        return self.matrix.read(0, self.matrix.blocks)

    def chunks(self, entries: int = 0) -> Iterator[tuple[slice, Array, Response]]:
        """Some rows' positions, transposed predictors and response: a block at a time, or about this many entries."""
        step = 1 + entries // (ROWS_PER_BLOCK * self.matrix.p)
        for first in range(0, self.matrix.blocks, step):
            rows = slice(first * ROWS_PER_BLOCK, (first + step) * ROWS_PER_BLOCK)
            yield rows, self.matrix.read(first, first + step), self.response.at(rows)


def read_rows(
    X: Any,
    response: Response,
    kept: Indices | None,
    weight_kind: WeightKind | None,
    names: list[str],
    family: Family,
    intercept: bool,
    threads: int,
) -> tuple[Rows, Layout]:
    """Check and store a matrix X with these column `names`. It has all the given rows, or only those `kept`."""
    if X.shape[0] == len(response.y):
        kept = None
    if len(response.y) and not is_repeat(response.weights, 1):
        response = with_weights_divided(response, weight_divisor(weight_kind, WeightSums.of(response.weights)))
    total_weight = require_total(column_sum(response.weights))
    centring = Centring.choose(*storage.preview(X, kept), intercept)
    matrix, moments = stored_matrix(X, response, kept, names, family, centring, threads)
    layout = centring.measured(total_weight, moments)
    checksum = storage.MemmapChecksum(X, layout.sizes[layout.added :]) if isinstance(matrix, InPlace) else None
    return Rows(matrix, response, kept, X.shape[0], checksum), layout


def stored_matrix(
    X: Any, response: Response, kept: Indices | None, names: list[str], family: Family, centring: Centring, threads: int
) -> tuple[Matrix, Array]:
    """The compiled matrix of the rows `kept`, and its columns' moments, which show any value that is not finite."""
    others = [response.offset, *family.columns(response)]
    matrix, moments = storage.store(X, kept, response.weights, others, centring, threads)
    if np.count_nonzero(np.isfinite(moments)) < moments.size:
        refuse_non_finite(X, names, True if kept is None else np.isin(np.arange(X.shape[0]), kept), OR_DROP)
        raise ValueError("X has values so large that their squares overflow. Rescale its columns.")
    return matrix, moments
