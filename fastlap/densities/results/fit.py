"""What `density` returns. Each of its three forms is a subclass: smooth, mixed with point masses, or discrete."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.columns import column, refuse_bad_weights, require_length
from fastlap._util.labels import NotStorable, label_from_record, label_to_record
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightSums, copies_of, split_into_copies
from fastlap.densities.results.censoring import Censoring
from fastlap.densities.results.contract import Ensemble
from fastlap.densities.results.density import Density, checked_level
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.kde import GaussianKdeMethods
from fastlap.densities.results.sample_size import SampleSize
from fastlap.engine.results import export
from fastlap.engine.results.posterior import Posterior, PosteriorData
from fastlap.engine.results.table import Summary

# A printout describes a distribution at these quantiles, and lists at most this many atoms, so as to fit on a screen.
PRINTED_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
QUANTILE_LABELS = [f"{p:.0%} quantile" for p in PRINTED_QUANTILES]
LISTED_ATOMS = 12
# It gives the distance between its values of x to this many significant digits.
PRINTED_DIGITS = 4
# This starts the saved form of a fit to censored data. A reader that knows nothing of censoring then refuses the file,
# where it would otherwise give intervals that are too narrow.
CENSORED_FORM = "censored_"


class DensityFit(Density, GaussianKdeMethods, Posterior):
    """A posterior over the distribution of one or more columns, as `fl.density` returns it.

    `pdf`, `logpdf`, `cdf`, `ppf` and `rvs` describe the distribution at the posterior mode, in the units of x. `band`
    gives credible bands, and `quantile`, `probability`, `moments`, `entropy`, `modes`, `expectation` and `estimate`
    give values with credible intervals.

    Point masses, and the values of discrete data, are `atoms`. `pmf` gives their probabilities, and `cdf`, `ppf`, `rvs`
    and the questions include them.

    It is also a `Posterior`, so it has `mean`, `sample`, `to_frame` and `save`. Its coordinates are the coefficients of
    the log density, followed by any Hypers. For discrete data they are the probabilities of the values.

    Attributes
    ----------
    n : float
        The number of observations. With sampling weights, it is the effective number.
    model : LogDensity or None
        The model of the continuous part, or None for discrete data. No method needs it, and a loaded result has none.

    Examples
    --------
    >>> x = np.random.default_rng(0).gamma(3, size=2000)
    >>> fit = fl.density(x, bounds=(0, None), rng=0)
    >>> fit.n, fit.bounds
    (2000.0, (0.0, inf))
    >>> value, low, high = fit.moments()["mean"]
    >>> round(value), low < 3 < high
    (3, True)
    """

    _file_kind = "density"
    _form: ClassVar[str]  # as a saved file names it
    _readers: ClassVar[dict[str, type["DensityFit"]]] = {}

    def __init_subclass__(cls, form: str | None = None) -> None:
        """A subclass that names a `form` is the one that reads the saved files of that form."""
        if form is not None:
            cls._form = form
            cls._readers[form] = cls

    def __init__(self, data: PosteriorData, ensemble: Ensemble, labels: list[Any], size: SampleSize) -> None:
        Posterior.__init__(self, data)
        Density.__init__(self, ensemble, labels)
        self._size = size
        self.n = size.n

    @serial_blas
    def atoms(self, level: float = 0.95) -> dict[float, Estimate]:
        """Estimate the probability of each value that has one of its own: point masses, or all of discrete data.

        Parameters
        ----------
        level : float
            The posterior probability of each interval.

        Returns
        -------
        dict
            From each such value, ascending, to the `Estimate` of its probability. It is empty if there are none.

        Examples
        --------
        >>> amounts = np.append(np.zeros(300), np.random.default_rng(0).gamma(2, 500, size=700))
        >>> {value: estimate.value for value, estimate in fl.density(amounts, rng=0).atoms().items()}
        {0.0: 0.3}
        """
        return self._ensemble.atom_estimates(checked_level(level))

    @abstractmethod
    def summary(self) -> Summary:
        """Tabulate the distribution, with the choices behind it and how the answer was checked.

        One column gets its density at a few quantiles, and several columns get the quantiles of each. Point masses and
        the most common values of discrete data get their probabilities.

        Returns
        -------
        str
            What `print` shows. In a notebook it shows as a table.
        """

    @serial_blas
    def to_arviz(  # type: ignore[override]
        self, x: ArrayLike | None = None, weights: ArrayLike | None = None, *, flat: bool = True
    ) -> Any:
        """Export the draws of the coordinates to ArviZ, as any `Posterior` does. It needs arviz.

        Parameters
        ----------
        x : array_like, optional
            The data again, as a fit does not keep them. They give the log-likelihood of each row, which `az.loo` needs.
        weights : array_like, optional
            Those of `x`, if the fit had weights. A row with a count of 3 is exported three times, so that `az.loo`
            leaves out one observation at a time. Other weights multiply the row's log-likelihood.
        flat : bool, default True
            Give the one variable `parameter` along `name`. Otherwise each named parameter is a variable.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The second from ArviZ 1 on.
        """
        values = self._chains()
        if x is None:
            return self._exported(values, None, flat)
        if self._hiding:
            raise ValueError("x cannot be exported for a density that was fitted with censored. Call to_arviz().")
        draws = values.reshape(-1, len(self.names))
        rows, _ = checks.points("x", self._floats("x", x), self.d)
        picked, factors = self._exported_rows(rows, weights, len(draws))
        given = checks.finite_array("x", rows[picked])
        outside = self._space.outside(given)
        checks.refuse_entries("x", given, outside, f"outside the bounds {self.bounds}", "Leave them out.")
        table = self._ensemble.log_likelihoods(given, draws)
        table *= factors
        return self._exported(values, export.Observed("x", np.arange(len(given)), given, table), flat)

    def _exported_rows(self, x: Array, weights: ArrayLike | None, draws: int) -> tuple[Indices, Array]:
        """Which rows of x to export, with repeats, and the factor on the log-likelihood of each."""
        kind = self._size.weight_kind
        if weights is None and (kind == "sampling" or (kind == "counts" and len(x) != self.n)):
            raise ValueError(
                f"This density was fitted with weights, and x has {len(x)} rows for its {self._size}. "
                "Pass the weights too, as to_arviz(x, weights)."
            )
        given = np.ones(len(x)) if weights is None else checks.for_kernels(column("weights", weights))
        require_length("weights", given, "x", len(x))
        refuse_bad_weights(given)
        if kind == "sampling" and given.any():
            sums = WeightSums.of(given)
            given = given * (sums.effective_rows / sums.total)
        copies = copies_of(given, kind)
        checks.result_shape("x", draws, int(copies.sum()), remedy="Pass some of the rows, or none.")
        return split_into_copies(given, copies)

    @abstractmethod
    def _form_fields(self) -> Fields:
        """The top-level fields of a saved file that depend on the form."""

    @classmethod
    @abstractmethod
    def _from_form_fields(cls, record: Record, labels: list[Any], size: SampleSize) -> "DensityFit":
        """The inverse of `_form_fields`."""

    def _to_record(self) -> Fields:
        try:
            labels = [label_to_record(label) for label in self._labels]
        except NotStorable as error:
            raise ValueError(f"The columns of x cannot be saved: {error}. Rename them, and fit again.") from None
        fields: Fields = {"form": self._form, "sample": self._size.to_record(), "labels": labels}
        if self._censoring:
            fields["censoring"] = self._censoring.to_record()
        if self._hiding:
            fields["form"] = CENSORED_FORM + self._form
        return fields | self._form_fields()

    @classmethod
    def _from_record(cls, record: Record) -> "DensityFit":
        form = record.choice("form", [*cls._readers, CENSORED_FORM + "smooth", CENSORED_FORM + "mixed"])
        reader = cls._readers[form.removeprefix(CENSORED_FORM)]
        labels = [label_from_record(label) for label in record.records("labels", most=checks.MAX_DIM)]
        fit = reader._from_form_fields(record, labels, SampleSize.from_record(record.record("sample")))
        record.require(len(labels) in (0, fit.d), "labels", f"must have no entries or {fit.d}, not {len(labels)}")
        if form.startswith(CENSORED_FORM) or "censoring" in record:
            record.require(fit.d == 1 and not fit._space.periodic, "censoring", "needs one column without a period")
            fit._censoring = Censoring.from_record(record.record("censoring"), fit.bounds)
            record.require(bool(fit._hiding) == form.startswith(CENSORED_FORM), "censoring", "does not fit the form")
        return fit

    def _censoring_lines(self) -> list[str]:
        """What a printout says of any censoring."""
        return self._censoring.lines(self._distribution) if self._censoring else []


def distinguishing_format(x: Array) -> str:
    """A format with enough digits to tell these values apart, however far they are from zero."""
    spread = np.ptp(x)
    if not 0 < spread < math.inf:
        return ".10g"
    return f".{PRINTED_DIGITS + max(0, int(math.log10(np.abs(x).max() / spread)))}g"
