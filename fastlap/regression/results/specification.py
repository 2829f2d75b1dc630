"""All that a regression needs, besides its posterior, to predict new rows. Its saved form holds none of the data."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastlap._util import checks
from fastlap._util.columns import refuse_bad_weights, shared_index
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family, Response
from fastlap.families.base import family_from_record
from fastlap.regression.data.reading import named_column
from fastlap.regression.data.response import checked_trials
from fastlap.regression.model.glm import GLM
from fastlap.regression.predictors import Predictors, per_row
from fastlap.regression.results.cases import Cases, array_for_blas, matrix_of


@dataclass(frozen=True)
class Specification:
    """How a row and the coordinates of a regression give the distribution of that row's response.

    Attributes
    ----------
    predictors
        What makes a matrix of X.
    adds_intercept
        Whether the first coefficient is that of a column of ones, which the matrix lacks.
    family
        Its unknown parameters are the coordinates after the coefficients.
    has_offset
        Whether the fit had an offset, so that new rows need one.
    offset_column, trials_column
        The columns of the frame that these were read from, if they were given by name.
    """

    predictors: Predictors
    adds_intercept: bool
    family: Family
    has_offset: bool
    offset_column: str | None
    trials_column: str | None

    @classmethod
    def of_model(cls, model: GLM) -> Self:
        return cls(
            predictors=model.predictors,
            adds_intercept=bool(model.layout.added),
            family=model.family,
            has_offset=model.has_offset,
            offset_column=model.column_names.get("offset"),
            trials_column=model.column_names.get("trials"),
        )

    @property
    def coefficient_count(self) -> int:
        return len(self.predictors.names) + (1 if self.adds_intercept or self.family.has_cuts else 0)

    @property
    def entries_per_row(self) -> int:
        """At most so many of a design's columns are not zero in one row."""
        return self.coefficient_count

    @property
    def slope_count(self) -> int:
        """The same without a first cut, which is the last of them."""
        return self.coefficient_count - self.family.has_cuts

    @property
    def categories(self) -> list[Any]:
        """Those whose probabilities are predicted in place of E[y]. Only a family with cuts has any."""
        family: Any = self.family
        return family.categories if family.has_cuts else []

    @property
    def mean_shape(self) -> tuple[int, ...]:
        """That of one row's prediction."""
        return (len(self.categories),) if self.categories else ()

    def at_draws(self, draws: Array) -> tuple[Any, Array]:
        """The family with its other parameters from these draws, and its dispersion in each."""
        p = self.coefficient_count
        return self.family.at_draws(draws, p), self.family.dispersions_in(draws, p)

    def mean_function(self, draws: Array) -> Callable[[Array], Array]:
        """It takes eta of shape (rows, draws) to E[y] for one trial, of shape (rows, draws, *`mean_shape`)."""
        family, dispersions = self.at_draws(draws)
        if self.categories:
            return lambda eta: np.moveaxis(family.probabilities(eta), 0, -1)
        return lambda eta: family.mean_by_draw(eta, dispersions)

    def new_cases(self, X: Any, offset: Any, trials: Any, checked: bool) -> Cases:
        """Read a user's rows. Unless they are `checked` now, the values of X are left to `Cases.check`."""
        offset = _given_or_column("offset", offset, self.offset_column, X)
        trials = _given_or_column("trials", trials, self.trials_column, X)
        if offset is None:
            offset = self.predictors.offset(X)
        if self.has_offset and offset is None:
            raise ValueError(
                "This model was fitted with an offset, so new rows need one too. Pass offset=, even if it is 0."
            )
        index = shared_index(X=X, offset=offset, trials=trials)
        columns = self.predictors.matrix(X) if checked else self.predictors.unchecked(X)
        n = columns.shape[0]
        matrix = matrix_of(columns, self.adds_intercept or self.family.has_cuts)
        offsets, counts = _checked_offsets(offset, n), self._checked_trials(trials, n)
        check = functools.partial(self.predictors.matrix, X)
        return Cases(matrix, Shear(), offsets, counts, index, check, self.family.has_cuts, array_for_blas(columns))

    def with_given(self, fitted: Cases, offset: Any, trials: Any) -> Cases:
        """The fitted rows with any other offset or trials. As in new rows, their own trials count only if named."""
        for name, value in {"offset": offset, "trials": trials}.items():
            if isinstance(value, str):
                raise ValueError(f"{name}={value!r} names a column, but no X is given. Pass X, or {name} as numbers.")
        shared_index(data=fitted, offset=offset, trials=trials)
        if offset is not None:
            fitted = fitted._replace(offsets=_checked_offsets(offset, fitted.n))
        if trials is not None or self.trials_column is None:
            fitted = fitted._replace(trials=self._checked_trials(trials, fitted.n))
        return fitted

    def _checked_trials(self, trials: Any, n: int) -> Array:
        counts = checked_trials(self.family, trials, n)
        if trials is not None:
            checks.refuse_non_counts("trials", counts, "Give the number of attempts in each row.")
        return counts

    def to_record(self) -> Fields:
        return {
            "predictors": self.predictors.to_record(),
            "adds_intercept": self.adds_intercept,
            "family": self.family.to_record(),
            "has_offset": self.has_offset,
            "offset_column": self.offset_column,
            "trials_column": self.trials_column,
        }

    @classmethod
    def from_record(cls, record: Record, dim: int) -> Self:
        """The specification that goes with a posterior of `dim` coordinates."""
        loaded = cls(
            predictors=_predictors_from_record(record.record("predictors")),
            adds_intercept=record.flag("adds_intercept"),
            family=family_from_record(record.record("family")),
            has_offset=record.flag("has_offset"),
            offset_column=record.text("offset_column") if "offset_column" in record else None,
            trials_column=record.text("trials_column") if "trials_column" in record else None,
        )
        needed = loaded.coefficient_count + sum(one.value is None for one in loaded.family.parameters)
        record.require(
            not (loaded.adds_intercept and loaded.family.has_cuts), "adds_intercept", "must be false with cuts"
        )
        record.require(loaded.coefficient_count > 0, "predictors", "must give a column")
        record.require(needed <= dim, "predictors", f"needs {needed} coordinates, where the posterior has {dim}")
        return loaded


def case_weights(weights: Any, n: int, fitted: Response | None) -> Array:
    """What each of n rows counts for in an average: as given, or as in the `fitted` response, or else the same."""
    if weights is None and fitted is not None:
        return fitted.weights * fitted.trials
    result = per_row("weights", weights, n, 1)
    refuse_bad_weights(result)
    if not result.any():
        raise ValueError("There is no row to average over, as X is empty or all weights are zero. Pass at least one.")
    return result


def _checked_offsets(offset: Any, n: int) -> Array:
    offsets = per_row("offset", offset, n, 0)
    if offset is not None:
        checks.refuse_non_finite("offset", offsets)
    return offsets


def _given_or_column(name: str, given: Any, fitted_column: str | None, frame: Any) -> Any:
    """An offset or trials: numbers as they are, or else the column that is named now or was named at the fit."""
    value = fitted_column if given is None else given
    return named_column(name, value, frame) if isinstance(value, str) else value


def _predictors_from_record(record: Record) -> Predictors:
    kind = record.choice("kind", ("columns", "formula", "mixed_formula"))
    if kind == "columns":
        return Predictors.from_record(record)
    from fastlap.regression import formula  # only now, since it needs pandas and formulaic

    return (formula.FormulaPredictors if kind == "formula" else formula.MixedPredictors).from_record(record)
