"""All that a regression needs, besides its posterior, to predict new rows. It holds none of the fit's data."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fastlap._util import checks
from fastlap._util.columns import shared_index
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.families import Family
from fastlap.families.base import family_from_record
from fastlap.regression.data.cuts import with_cut_column
from fastlap.regression.data.reading import named_column
from fastlap.regression.data.response import checked_trials
from fastlap.regression.model.glm import GLM
from fastlap.regression.predictors import Predictors, per_row


class NewRows(NamedTuple):
    """Checked rows to predict. The `matrix` is dense or sparse, and `index` is their pandas index or None."""

    matrix: Any
    offsets: Array
    trials: Array
    index: Any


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

    def dispersions(self, draws: Array) -> Array:
        """The family's dispersion in each draw."""
        return self.family.dispersions_in(draws, self.coefficient_count)

    def new_rows(self, X: Any, offset: Any, trials: Any) -> NewRows:
        """Read and check a user's rows."""
        offset = _given_or_column("offset", offset, self.offset_column, X)
        trials = _given_or_column("trials", trials, self.trials_column, X)
        if offset is None:
            offset = self.predictors.offset(X)
        if self.has_offset and offset is None:
            raise ValueError(
                "This model was fitted with an offset, so new rows need one too. Pass offset=, even if it is 0."
            )
        index = shared_index(X=X, offset=offset, trials=trials)
        matrix = self.predictors.matrix(X)
        if self.family.has_cuts:
            matrix = with_cut_column(matrix)
        offsets = per_row("offset", offset, matrix.shape[0], 0)
        counts = checked_trials(self.family, trials, matrix.shape[0])
        checks.refuse_non_finite("offset", offsets)
        checks.refuse_non_counts("trials", counts, "Give the number of attempts in each row.")
        return NewRows(matrix, offsets, counts, index)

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


def _given_or_column(name: str, given: Any, fitted_column: str | None, frame: Any) -> Any:
    """An offset or trials: numbers as they are, or else the column that is named now or was named at the fit."""
    value = fitted_column if given is None else given
    return named_column(name, value, frame) if isinstance(value, str) else value


def _predictors_from_record(record: Record) -> Predictors:
    if record.choice("kind", ("columns", "formula")) == "columns":
        return Predictors.from_record(record)
    from fastlap.regression.formula import FormulaPredictors  # only now, since it needs pandas and formulaic

    return FormulaPredictors.from_record(record)
