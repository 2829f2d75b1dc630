"""What `density` returns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.columns import column, refuse_bad_weights, require_length
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightSums, copies_of, split_into_copies
from fastlap.densities.data.observations import Sample, Weighting
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.results.density import Density
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.kde import KernelStandIn
from fastlap.densities.results.smooth.bands import Bands
from fastlap.engine.results import export
from fastlap.engine.results.answers import Weighted
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.posterior import Posterior
from fastlap.engine.results.table import Summary

PROBABILITIES = [0.05, 0.25, 0.5, 0.75, 0.95]
BEYOND_DATA = 1.0  # observations that are expected beyond the point at which a heavy tail is winsorised
QUANTILE_LABELS = [f"{p:.0%} quantile" for p in PROBABILITIES]


class DensityFit(Density, KernelStandIn, Posterior):
    """A posterior over densities, which is also a `Posterior` of their coefficients.

    `pdf`, `logpdf`, `cdf`, `ppf` and `rvs` describe the density at its mode, in the units of x. `band` gives credible
    bands; `quantile`, `probability`, `moments`, `entropy`, `modes`, `expectation` and `estimate` give intervals.

    Point masses, and the values of discrete data, are `atoms`. `pmf` gives their probabilities, and `cdf`, `ppf`, `rvs`
    and the questions include them. `n` is the number of observations; with sampling weights, the effective number.
    """

    model: LogDensity
    _file_kind = "density"

    def __init__(
        self,
        posterior: Posterior,
        notes: list[str],
        fitted: Laplace | None = None,
        labels: Sequence[Any] = (),
        sample: Sample | None = None,
    ) -> None:
        """With Hypers there is no mode, and that of `fitted` stands in. Only the size of the `sample` is kept."""
        Posterior.__init__(self, posterior._data)
        fitted = fitted or posterior.laplace
        assert fitted is not None
        self._effective_dimension = fitted.effective_dimension
        self.n, self._weighting = (sample.total, sample.weighting) if sample else (self.model.n, Weighting(None, 0))
        self._notes = [f"Basis: {self.model.basis}", *self._notes, *notes]
        Density.__init__(self, self.model.basis, self.model.likelihood.rule, fitted.mode, list(labels))

    def atoms(self, level: float = 0.95) -> dict[float, Estimate]:
        """The values that have a probability of their own: point masses, or all those of discrete data.

        Parameters
        ----------
        level : float
            The probability of each interval.

        Returns
        -------
        dict
            From each such value, ascending, to the `Estimate` of its probability. Empty if there are none.
        """
        checks.between("level", level, 0, 1)
        return {}

    def _moments(self) -> dict[str, Array]:
        """If only one tail is too heavy for a mean, the data still bound the mean on the other side.

        Its value then has the heavy tail winsorised at the edge of the data, and its interval is open that way.
        """
        found = self._integrated_moments()
        if self._axis.dimensions > 1 or not np.isnan(found["mean"][0]):
            return found
        low, centre, high = self.ppf([BEYOND_DATA / self.n, 0.5, 1 - BEYOND_DATA / self.n])
        x = np.column_stack([np.minimum(self._nodes, high), np.maximum(self._nodes, low)])
        with np.errstate(over="ignore", invalid="ignore"):
            means = centre + self._expectations(x - centre)
        for mean, side in zip(means.T, (1, -1), strict=True):
            if not np.isnan(mean[0]):
                mean[1:][side * (mean[1:] - mean[0]) > 0] = side * np.inf
                found["mean"] = mean
        return found

    def summary(self) -> Summary:
        """The density at a few quantiles, or the quantiles of each of several columns; and the choices behind it."""
        title = f"Density of {self._size} (effective dimension {self._effective_dimension:.1f})"
        if (count := self._axis.dimensions) > 1:
            quantiles = {self._column_name(j): self.marginal(j) for j in range(count)}
            columns = {name: with_format(marginal.ppf(PROBABILITIES)) for name, marginal in quantiles.items()}
        else:
            x = self.ppf(PROBABILITIES)
            values = dict(zip(("density", "2.5%", "97.5%"), (self.pdf(x), *self.band(x)), strict=True))
            columns = {"x": with_format(x)} | {name: (column, ".4g") for name, column in values.items()}
        return Summary.of(QUANTILE_LABELS, columns, [*self._notes, self.check], title)

    @property
    def _size(self) -> str:
        if self._weighting.kind == "sampling":
            return f"{self._weighting.rows} rows with sampling weights, worth {self.n:.0f} observations"
        return f"{self.n:.10g} observations"

    @serial_blas
    def to_arviz(self, x: ArrayLike | None = None, weights: ArrayLike | None = None) -> Any:  # type: ignore[override]
        """The draws of the coefficients for ArviZ, as for any `Posterior`. Needs arviz.

        Parameters
        ----------
        x : array_like, optional
            The data again, as a fit does not keep them. They give the log-likelihood of each row, which `az.loo` needs.
        weights : array_like, optional
            Those of `x`, if the fit had weights. A row with a count of 3 is exported three times, so that `az.loo`
            leaves out one observation at a time. Other weights multiply the row's log-likelihood.

        Returns
        -------
        arviz.InferenceData, or xarray.DataTree from ArviZ 1 on
        """
        values = self._chains()
        if x is None:
            return self._exported(values, None)
        axis, draws = self._axis, values.reshape(-1, len(self.names))
        rows, _ = checks.points("x", checks.floats("x", self._in_order(x)), axis.dimensions)
        picked, factors = self._exported_rows(rows, weights, len(draws))
        given = checks.finite_array("x", rows[picked])
        checks.refuse_entries("x", given, axis.outside(given), f"outside the bounds {self.bounds}", "Leave them out.")
        table = self._log_likelihoods(given, draws)
        table *= factors
        return self._exported(values, export.Observed("x", np.arange(len(given)), given, table))

    def _exported_rows(self, x: Array, weights: ArrayLike | None, draws: int) -> tuple[Indices, Array]:
        """Which rows of x to export, with repeats, and the factor on the log-likelihood of each."""
        kind = self._weighting.kind
        if weights is None and (kind == "sampling" or (kind == "counts" and len(x) != self.n)):
            raise ValueError(
                f"This density was fitted with weights, and x has {len(x)} rows for its {self._size}. "
                "Pass the weights too, as to_arviz(x, weights)."
            )
        given = np.ones(len(x)) if weights is None else checks.for_kernels(column("weights", weights))
        require_length("weights", given, "x", len(x))
        refuse_bad_weights(given)
        if kind == "sampling" and (sums := WeightSums.of(given)).rows:
            given = given * (sums.effective_rows / sums.total)
        copies = copies_of(given, kind)
        checks.result_shape("x", draws, int(copies.sum()), remedy="Pass some of the rows, or none.")
        return split_into_copies(given, copies)

    def _log_likelihoods(self, x: Array, draws: Array) -> Array:
        """Of shape (draws, rows of x)."""
        draws = self.model._coefficients(draws)
        table = self._basis.series(self._axis.to_unit(x), np.ascontiguousarray(draws.T)).T
        table += self._axis.log_slope(x)
        table -= self._log_partitions(draws)[:, None]
        return table

    def _draws(self) -> Array:
        return self.model._coefficients(self._answer.points)

    @cached_property
    def _bands(self) -> Bands:
        return Bands(self._basis, self._rule, *self._band_draws())

    def _band_draws(self) -> tuple[Array, Array, Array | None]:
        """Coefficients, their log partitions and any weights.

        Importance draws keep their weights, as resampling would waste those that were aimed at the tails.
        """
        if not isinstance(answer := self._answer, Weighted):
            return self._draws(), self._log_partitions(self._draws()), None
        points, known = answer.draws[:, : self._basis.size], answer.by_products
        return points, self._log_partitions(points) if known is None else known, answer.weights

    def _log_partitions(self, points: Array) -> Array:
        return self.model.likelihood.partition.values(points)


def with_format(x: Array) -> tuple[Array, str]:
    """With enough digits to tell the rows apart."""
    if not np.ptp(x):
        return x, ".10g"
    return x, f".{4 + max(0, int(math.log10(np.abs(x).max() / np.ptp(x))))}g"
