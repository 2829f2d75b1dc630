"""What `density` returns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlap._lazy import cached_property
from fastlap._types import Array
from fastlap.models.log_density import LogDensity
from fastlap.results.answers import Weighted
from fastlap.results.densities.bands import Bands
from fastlap.results.densities.density import Density
from fastlap.results.laplace import Laplace
from fastlap.results.posterior import Posterior
from fastlap.results.table import Summary, table

PROBABILITIES = [0.05, 0.25, 0.5, 0.75, 0.95]


class DensityFit(Density, Posterior):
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
        self._effective_dimension = fitted.effective_dimension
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
        lines = [
            f"Density of {self.model.n:.10g} observations (effective dimension {self._effective_dimension:.1f})",
            table([f"{p:.0%} quantile" for p in PROBABILITIES], columns),
            *self._notes,
            self.check,
        ]
        return Summary("\n".join(lines))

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
