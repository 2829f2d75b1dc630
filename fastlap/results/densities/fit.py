"""What `density` returns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._lazy import cached_property
from fastlap._threads import serial_blas
from fastlap._types import Array
from fastlap.models.log_density import LogDensity
from fastlap.results import export
from fastlap.results.answers import Weighted
from fastlap.results.densities.bands import Bands
from fastlap.results.densities.density import Density
from fastlap.results.densities.kde import KernelStandIn
from fastlap.results.laplace import Laplace
from fastlap.results.posterior import Posterior
from fastlap.results.table import Summary

PROBABILITIES = [0.05, 0.25, 0.5, 0.75, 0.95]


class DensityFit(Density, KernelStandIn, Posterior):
    """A posterior over densities, which is also a `Posterior` of their coefficients.

    `pdf`, `logpdf`, `cdf`, `ppf` and `rvs` describe the density at its mode, in the units of x. `band` gives credible
    bands; `quantile`, `probability`, `moments`, `entropy`, `modes`, `expectation` and `estimate` give intervals.
    """

    model: LogDensity

    def __init__(
        self, posterior: Posterior, notes: list[str], fitted: Laplace | None = None, labels: Sequence[Any] = ()
    ) -> None:
        """With Hypers there is no mode, and that of `fitted` stands in."""
        vars(self).update(vars(posterior))
        fitted = fitted or posterior.laplace
        assert fitted is not None
        self._effective_dimension, self.n = fitted.effective_dimension, self.model.n
        self._notes = [f"Basis: {self.model.basis}", *self._notes, *notes]
        Density.__init__(self, self.model.basis, self.model.likelihood.rule, fitted.mode, list(labels))

    def summary(self) -> Summary:
        """The density at a few quantiles, or the quantiles of each of several columns; and the choices behind it."""
        if (count := self._basis.axis.dimensions) > 1:
            quantiles = {self._column_name(j): self.marginal(j) for j in range(count)}
            columns = {name: _with_format(marginal.ppf(PROBABILITIES)) for name, marginal in quantiles.items()}
        else:
            x = self.ppf(PROBABILITIES)
            values = dict(zip(("density", "2.5%", "97.5%"), (self.pdf(x), *self.band(x)), strict=True))
            columns = {"x": _with_format(x)} | {name: (column, ".4g") for name, column in values.items()}
        title = f"Density of {self.n:.10g} observations (effective dimension {self._effective_dimension:.1f})"
        return Summary.of([f"{p:.0%} quantile" for p in PROBABILITIES], columns, [*self._notes, self.check], title)

    @serial_blas
    def to_arviz(self, x: ArrayLike | None = None) -> Any:  # type: ignore[override]
        """The draws of the coefficients for ArviZ, as for any `Posterior`. Needs arviz.

        A fit does not keep its data. Pass them again as `x` for the log density of each row, which `az.loo` needs.
        """
        values = self._chains()
        if x is None:
            return self._exported(values, None)
        axis, draws = self._basis.axis, self.model.coefficients(values.reshape(-1, self.model.dim))
        given = _checks.finite_array("x", self._in_order(x))
        _checks.refuse_entries("x", given, axis.outside(given), f"outside the bounds {self.bounds}", "Leave them out.")
        rows, _ = _checks.points("x", given, axis.dimensions)
        _checks.result_shape("x", len(draws), len(rows), remedy="Pass some of the rows, or none.")
        table = self._basis.series(axis.to_unit(rows), np.ascontiguousarray(draws.T)).T
        table += axis.log_slope(rows)
        table -= self._log_partitions(draws)[:, None]
        return self._exported(values, export.Observed("x", np.arange(len(rows)), rows, table))

    def _draws(self) -> Array:
        return self.model.coefficients(self._answer.points)

    @cached_property
    def _bands(self) -> Bands:
        """Importance draws keep their weights, as resampling would waste those that were aimed at the tails."""
        if not isinstance(answer := self._answer, Weighted):
            return super()._bands
        points, known = answer.draws[:, : self._basis.size], answer.log_partitions
        log_partitions = self._log_partitions(points) if known is None else known
        return Bands(self._basis, self._rule, points, log_partitions, answer.weights)

    def _log_partitions(self, points: Array) -> Array:
        return self.model.likelihood.partition.values(points)


def _with_format(x: Array) -> tuple[Array, str]:
    """With enough digits to tell the rows apart."""
    return x, f".{4 + max(0, int(math.log10(np.abs(x).max() / np.ptp(x))))}g"
