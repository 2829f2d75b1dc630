"""The output of Markov chains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.results import export
from fastlap.engine.results.diagnostics import MIN_DRAWS, RHAT_LIMIT, Series
from fastlap.engine.results.table import Summarised, Summary


@dataclass(eq=False, repr=False)
class Draws(Summarised):
    """`values` has shape (chains, draws, dim). Each diagnostic has an entry per coordinate, and is computed on demand.

    The counts cover all chains after warm-up. `divergences` are moves given up because the energy error exploded,
    `undefined` those that met a density of zero or NaN, and `evaluations` those of the log density. `statistics`
    has the like for each draw, under ArviZ's names.
    """

    values: Array
    names: list[str]
    method: str
    sampler: str
    step_size: float
    acceptance_rate: float
    divergences: int
    undefined: int
    evaluations: int
    warmup_evaluations: int
    notes: list[str]
    statistics: dict[str, NDArray[Any]]

    @property
    def pooled(self) -> Array:
        """All chains together, of shape (chains * draws, dim)."""
        return self.values.reshape(-1, len(self.names))

    @cached_property
    def mean(self) -> Array:
        """Over all chains."""
        return self.pooled.mean(axis=0)

    @cached_property
    def sd(self) -> Array:
        """Over all chains."""
        return np.array([column.std(ddof=len(column) > 1) for column in self.pooled.T])

    @cached_property
    def rhat(self) -> Array:
        """Rank-normalised split R-hat. Above 1.01, the chains disagree."""
        return self._each(Series.rhat)

    @cached_property
    def ess_bulk(self) -> Array:
        """The rank-normalised effective sample size."""
        return self._each(Series.ess_bulk)

    @cached_property
    def ess_tail(self) -> Array:
        """The effective sample size of the 5% and 95% quantiles."""
        return self._each(Series.ess_tail)

    @cached_property
    def mcse_mean(self) -> Array:
        """The Monte Carlo standard error of `mean`."""
        return self._each(Series.mcse_mean)

    @cached_property
    def mcse_sd(self) -> Array:
        """The Monte Carlo standard error of `sd`."""
        return self._each(Series.mcse_sd)

    def summary(self) -> Summary:
        """Each mean and sd with its diagnostics, and how the sampler fared."""
        columns = {
            "mean": (self.mean, ".4g"),
            "sd": (self.sd, ".3g"),
            "mcse_mean": (self.mcse_mean, ".2g"),
            "mcse_sd": (self.mcse_sd, ".2g"),
            "ess_bulk": (self.ess_bulk, ".0f"),
            "ess_tail": (self.ess_tail, ".0f"),
            "r_hat": (self.rhat, ".3f"),
        }
        chains, draws, _ = self.values.shape
        lines = [
            f"{chains} x {draws} draws by {self.sampler}: step size {self.step_size:.3g}, "
            f"{self.acceptance_rate:.0%} accepted, {self.divergences} divergent, {self.undefined} undefined.",
            *self.notes,
        ]
        if self.divergences:
            lines.append(
                "Divergences can mean that the chains miss a narrow part of the posterior; fl.fit checks that."
            )
        if not self.rhat.max() <= RHAT_LIMIT:
            lines.append(f"R-hat is not below {RHAT_LIMIT}: do not rely on these draws. Run longer, or use fl.fit.")
        return Summary.of(self.names, columns, lines)

    def to_arviz(self) -> Any:
        """The chains for ArviZ, as the variable `parameter` along `name`, with the `statistics`. Needs arviz."""
        return export.to_arviz(self.values, self.names, self.statistics, None, method=self.method)

    @serial_blas
    def _each(self, function: Callable[[Series], float]) -> Array:
        if self.values.shape[1] < MIN_DRAWS:
            return np.full(len(self.names), np.nan)
        return np.array([function(Series(series)) for series in np.moveaxis(self.values, 2, 0)])
