"""The result for continuous data, in one column or several."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastlap._util.checks import LARGEST
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.records.functions import basis_from_record, basis_to_record
from fastlap.bases.records.rules import rule_from_record, rule_to_record
from fastlap.bases.records.spaces import space_from_record, space_to_record
from fastlap.bases.rules import LineRule, Rule
from fastlap.densities.data.observations import Sample
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.results.fit import PRINTED_QUANTILES, QUANTILE_LABELS, DensityFit, distinguishing_format
from fastlap.densities.results.moments import with_one_sided_mean
from fastlap.densities.results.pending import PendingPosterior
from fastlap.densities.results.sample_size import SampleSize
from fastlap.densities.results.smooth.column import ColumnEnsemble
from fastlap.densities.results.smooth.ensemble import AnswerDraws
from fastlap.densities.results.smooth.joint import JointEnsemble
from fastlap.engine.model.with_hypers import MAX_HYPERS
from fastlap.engine.results.answers import Weighted
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.posterior import Posterior, PosteriorData
from fastlap.engine.results.table import Columns, Summary


class FittedCurve(NamedTuple):
    """All that a smooth result needs beside the posterior of its coefficients.

    The fitted log density has these `coefficients`. The printout has the `description` of the basis, then the notes of
    the posterior, and then these `notes` on the data. `log_normalisers` has the log of the normalising constant at each
    importance draw, if the sampler found those on its way.
    """

    basis: Basis
    rule: Rule
    coefficients: Array
    effective_dimension: float
    description: str
    notes: list[str]
    log_normalisers: Array | None

    def lines(self, posterior: PosteriorData) -> list[str]:
        """The sentences that end a printout."""
        return [f"Basis: {self.description}", *posterior.notes, *self.notes, posterior.check]

    def to_record(self) -> Fields:
        return {
            "basis": basis_to_record(self.basis),
            "map": space_to_record(self.basis.axis),
            "rule": rule_to_record(self.rule),
            "coefficients": self.coefficients,
            "effective_dimension": self.effective_dimension,
            "description": self.description,
            "notes": self.notes,
            "log_normalisers": self.log_normalisers,
        }

    @classmethod
    def from_record(cls, record: Record, posterior: PosteriorData) -> Self:
        """Read the curve that goes with this posterior of its coefficients."""
        coordinates = len(posterior.names)
        basis = basis_from_record(record.record("basis"), space_from_record(record.record("map")))
        record.require(
            basis.size <= coordinates <= basis.size + MAX_HYPERS,
            "basis",
            f"has {basis.size} functions, which does not fit a posterior of {coordinates} coordinates",
        )
        rule = rule_from_record(record.record("rule"), basis)
        coefficients = record.array("coefficients", (basis.size,))
        record.require(np.abs(coefficients).max() <= LARGEST, "coefficients", f"must be within {LARGEST:g} in size")
        dimension = record.number("effective_dimension")
        log_normalisers = None
        if isinstance(posterior.answer, Weighted) and "log_normalisers" in record:
            log_normalisers = record.array("log_normalisers", (len(posterior.answer.draws),))
        description, notes = record.text("description"), record.texts("notes")
        return cls(basis, rule, coefficients, dimension, description, notes, log_normalisers)


class SmoothFit(DensityFit, form="smooth"):
    """A density whose log is a sum of basis functions. As a `Posterior`, it is that of their coefficients."""

    _ensemble: ColumnEnsemble | JointEnsemble
    _ensemble_class: type[ColumnEnsemble | JointEnsemble]

    def __init__(self, data: PosteriorData, curve: FittedCurve, labels: list[Any], size: SampleSize) -> None:
        draws = AnswerDraws(data, curve.basis.size, curve.log_normalisers)
        super().__init__(data, self._ensemble_class(curve.basis, curve.rule, curve.coefficients, draws), labels, size)
        self._curve = curve

    def summary(self) -> Summary:
        title = f"Density of {self._size} (effective dimension {self._curve.effective_dimension:.1f})"
        lines = self._censoring_lines() + self._curve.lines(self._data)
        return Summary.of(QUANTILE_LABELS, self._printed_columns(), lines, title)

    @abstractmethod
    def _printed_columns(self) -> Columns:
        """The table of a printout, with a row for each of the PRINTED_QUANTILES."""

    def _form_fields(self) -> Fields:
        return {"curve": self._curve.to_record()} | Posterior._to_record(self)

    @classmethod
    def _from_form_fields(cls, record: Record, labels: list[Any], size: SampleSize) -> "SmoothFit":
        data = Posterior._from_record(record)._data
        return _of_curve(data, FittedCurve.from_record(record.record("curve"), data), labels, size)


class ColumnFit(SmoothFit):
    """The density of one column."""

    _ensemble_class = ColumnEnsemble

    def _printed_columns(self) -> Columns:
        x = self.ppf(PRINTED_QUANTILES)
        low, high = self.band(x)
        at_quantiles = {"density": (self.pdf(x), ".4g"), "2.5%": (low, ".4g"), "97.5%": (high, ".4g")}
        return {"x": (x, distinguishing_format(x))} | at_quantiles

    def _moments_by_draw(self) -> dict[str, Array]:
        return with_one_sided_mean(self._ensemble, self.n)


class JointFit(SmoothFit):
    """The joint density of several columns."""

    _ensemble_class = JointEnsemble

    def _printed_columns(self) -> Columns:
        columns = {}
        for position, name in enumerate(self._column_names):
            x = self._marginal_at(position).ppf(PRINTED_QUANTILES)
            columns[name] = (x, distinguishing_format(x))
        return columns


def smooth_fit(
    posterior: Posterior,
    notes: Sequence[str] = (),
    fitted: Laplace | None = None,
    labels: Sequence[Any] = (),
    sample: Sample | None = None,
) -> SmoothFit:
    """The densities that the posterior of a `LogDensity` describes.

    With Hypers the posterior has no mode, and that of `fitted` stands in. Only the size of the `sample` is kept.
    """
    model, fitted = posterior.model, fitted or posterior.laplace
    if not isinstance(model, LogDensity) or fitted is None:
        raise TypeError(f"A density needs the posterior of a LogDensity and a mode, and this one is of {model}.")
    basis = model.basis
    # The by-products of a LogDensity's mirrored target are its log normalisers.
    answer = None if isinstance(posterior._data, PendingPosterior) else posterior._answer
    log_normalisers = answer.by_products if isinstance(answer, Weighted) else None
    description = f"{basis.in_words()}, {basis.axis.in_words()}"
    curve = FittedCurve(
        basis, model.likelihood.rule, fitted.mode, fitted.effective_dimension, description, list(notes), log_normalisers
    )
    size = SampleSize(model.n, None, 0) if sample is None else SampleSize.of(sample)
    return _of_curve(posterior._data, curve, list(labels), size)


def _of_curve(data: PosteriorData, curve: FittedCurve, labels: list[Any], size: SampleSize) -> SmoothFit:
    """This is the one place where results tell one column from several."""
    kind = ColumnFit if isinstance(curve.rule, LineRule) else JointFit
    return kind(data, curve, labels, size)
