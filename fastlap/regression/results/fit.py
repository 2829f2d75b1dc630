"""What `glm` returns."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.util.order import quantiles
from fastlap._util import checks
from fastlap._util.columns import shared_index
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.results.answers import Gaussian
from fastlap.engine.results.posterior import Posterior
from fastlap.regression.data.predictors import is_sparse, per_row
from fastlap.regression.data.reading import named_column
from fastlap.regression.data.rows import checked_trials
from fastlap.regression.model.glm import GLM

BLOCK_ENTRIES = 2**16  # linear predictors held at a time
FORMULA_ROWS = 1024
# Blocks of rows, with the means of E[y] and the ends of its intervals.
Predictions: TypeAlias = Iterator[tuple[slice, Array, Array | None]]


class GLMFit(Posterior):
    """The posterior of a generalised linear model. New X is an array, or a frame with the same names.

    A model that was fitted with an offset needs one for new rows. An offset or trials that were given by the name of a
    column are read from that column of the new frame.
    """

    model: GLM
    _file_kind = "regression"

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior._data)

    @serial_blas
    def predict(
        self, X: Any, *, offset: ArrayLike | None = None, trials: ArrayLike | None = None, level: float | None = None
    ) -> Any:
        """The posterior mean of E[y] for each row, or (mean, low, high) with a credible `level`.

        Without `trials`, a binomial mean is a probability. Given pandas rows, the results are series with their index.
        """
        tail = None if level is None else (1 - checks.between("level", level, 0, 1)) / 2
        matrix, offsets, counts, index = self._new_rows(X, offset, trials)
        results, answer = np.empty((1 if tail is None else 3, matrix.shape[0])), self._answer
        if isinstance(answer, Gaussian):
            blocks = self._predict_by_formula(answer, matrix, offsets, tail)
        else:
            blocks = self._predict_by_draws(matrix, offsets, tail)
        for rows, means, ends in blocks:
            results[0, rows] = means
            if ends is not None:
                results[1:, rows] = ends
        labelled = [_labelled(values * counts, index) for values in results]
        return labelled[0] if tail is None else tuple(labelled)

    @serial_blas
    def sample_predictive(
        self,
        X: Any,
        size: int = 1000,
        *,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Any:
        """New responses, of shape (size, rows). Each of the `size` has its own draw of the coefficients."""
        matrix, offsets, counts, _ = self._new_rows(X, offset, trials)
        generator, family = checks.generator(rng), self.model.family
        size = checks.count("size", size, 1)
        checks.result_shape(f"size={size}", size, matrix.shape[0])
        points = self.sample(size, generator)
        result, scales = np.empty((size, matrix.shape[0])), family.dispersions_in(points, self.model.layout.p)
        for rows, eta in self._linear_predictors(matrix, offsets, points):
            means = family.mean_by_draw(eta, scales)
            result[:, rows] = family.simulate(generator, means, counts[rows, None], scales).T
        return result

    @serial_blas
    def log_likelihood(self, points: ArrayLike | None = None) -> Array:
        """The log-likelihood of each fitted row times its weight, of shape (draws, rows).

        It is taken at `points`, rows on the scale of `mean`, or by default at every posterior draw.
        """
        draws = self._answer.points if points is None else np.atleast_2d(checks.finite_array("points", points))
        return self.model.pointwise().log_likelihoods(checks.shaped("points", draws, (len(draws), self.model.dim)))

    def _new_rows(self, X: Any, offset: Any, trials: Any) -> tuple[Array, Array, Array, Any]:
        model = self.model
        given = {"offset": offset, "trials": trials}
        for name, value in given.items():
            if isinstance(label := model.column_names.get(name) if value is None else value, str):
                given[name] = named_column(name, label, X)
        if model.has_offset and given["offset"] is None:
            raise ValueError(
                "This model was fitted with an offset, so new rows need one too. Pass offset=, even if it is 0."
            )
        index, matrix = shared_index(X=X, **given), model.predictors.matrix(X)
        offsets, counts = (
            per_row("offset", given["offset"], matrix.shape[0], 0),
            checked_trials(model.family, given["trials"], matrix.shape[0]),
        )
        checks.refuse_non_finite("offset", offsets)
        checks.refuse_non_counts("trials", counts, "Give the number of attempts in each row.")
        return matrix, offsets, counts, index

    def _predict_by_draws(self, matrix: Array, offsets: Array, tail: float | None) -> Predictions:
        family, points = self.model.family, self._answer.points
        for rows, eta in self._linear_predictors(matrix, offsets, points):
            means = family.mean_by_draw(eta, family.dispersions_in(points, self.model.layout.p))
            # An infinite mean has no neighbour to interpolate with.
            yield (
                rows,
                family.average_of_draws(means),
                quantiles(np.minimum(means, 1e308, order="C"), [tail, 1 - tail]) if tail else None,
            )

    def _predict_by_formula(self, answer: Gaussian, matrix: Any, offsets: Array, tail: float | None) -> Predictions:
        for rows in (slice(start, start + FORMULA_ROWS) for start in range(0, matrix.shape[0], FORMULA_ROWS)):
            some = matrix[rows].toarray() if is_sparse(matrix) else matrix[rows]
            design = np.hstack([np.ones((len(some), self.model.layout.added)), some])
            centres, sds, ends = answer.linear(design, tail)
            means = self.model.family.normal_mean(centres + offsets[rows], sds)
            yield rows, means, None if ends is None else self.model.family.mean(ends + offsets[rows])

    def _linear_predictors(self, matrix: Array, offsets: Array, points: Array) -> Iterator[tuple[slice, Array]]:
        """Blocks of shape (rows, draws)."""
        added, coefficients = self.model.layout.added, np.ascontiguousarray(points[:, : self.model.layout.p].T)
        step = max(8, BLOCK_ENTRIES // len(points))
        for start in range(0, matrix.shape[0], step):
            rows = slice(start, start + step)
            yield rows, matrix[rows] @ coefficients[added:] + offsets[rows, None] + added * coefficients[0]


def _labelled(values: Array, index: Any) -> Any:
    if index is None:
        return values
    import pandas as pd

    return pd.Series(values, index)
