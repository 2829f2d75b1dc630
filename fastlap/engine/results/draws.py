"""The output of Markov chains."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.model.parameters import NamedAxes
from fastlap.engine.results import export
from fastlap.engine.results.diagnostics import MIN_DRAWS, RHAT_LIMIT, Series
from fastlap.engine.results.named import NamedCoordinates, distinct_count, pick
from fastlap.engine.results.table import Summarised, Summary


@dataclass(eq=False, repr=False)
class Draws(Summarised, NamedCoordinates):
    """Draws from Markov chains, with their diagnostics.

    They come from `fl.sample`, or are the `draws` of a fit that MCMC answered. Each diagnostic has an entry for each
    coordinate and is computed on demand. It is NaN for a coordinate that never moves, and for chains of under 4 draws.

    Attributes
    ----------
    values : ndarray of shape (chains, draws, dim)
        The draws after warm-up, on the user's scale.
    names : list of str
        The name of each coordinate.
    method : {"rw", "mala", "hmc", "nuts"}
        The sampler that made the draws.
    sampler : str
        Its name in full.
    step_size : float
        Its step after warm-up, in units of the sds that precondition it.
    acceptance_rate : float
        The mean probability of accepting a move.
    divergences : int
        How many moves were given up because the error in their energy exploded. All counts cover all the chains.
    undefined : int
        How many moves met a density of zero or NaN.
    evaluations, warmup_evaluations : int
        How often the log density was evaluated after warm-up, and during it.
    notes : list of str
        The model's lines in the printout, such as its prior.
    statistics : dict of str to ndarray of shape (chains, draws)
        `lp`, `acceptance_rate`, `n_steps`, `diverging` and `step_size` for each draw, as ArviZ names them.

    Examples
    --------
    >>> model = fl.GLM([[0.0], [1.0], [2.0], [3.0]], [1, 3, 4, 9], family="poisson")
    >>> draws = fl.sample(model, draws=2000, rng=0)
    >>> draws.values.shape
    (4, 2000, 2)
    >>> bool(draws.rhat.max() < 1.01)
    True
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
    axes: NamedAxes = field(default_factory=dict)

    @property
    def pooled(self) -> Array:
        """The draws of all the chains together, of shape (chains * draws, dim)."""
        return self.values.reshape(-1, len(self.names))

    @cached_property
    def mean(self) -> Array:
        """The mean of each coordinate over all the chains."""
        return self.pooled.mean(axis=0)

    @cached_property
    def sd(self) -> Array:
        """The standard deviation of each coordinate over all the chains."""
        ddof = 1 if len(self.pooled) > 1 else 0
        # One column at a time needs no second copy of the draws.
        return np.array([column.std(ddof=ddof) for column in self.pooled.T])

    @cached_property
    def rhat(self) -> Array:
        """The rank-normalised split R-hat of each coordinate. Above 1.01, the chains disagree."""
        return self._each(Series.rhat)

    @cached_property
    def ess_bulk(self) -> Array:
        """The rank-normalised effective sample size of each coordinate."""
        return self._each(Series.ess_bulk)

    @cached_property
    def ess_tail(self) -> Array:
        """The smaller of the effective sample sizes of each coordinate's 5% and 95% quantiles."""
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
        """Tabulate each mean and sd with its diagnostics, and say how the sampler fared.

        Returns
        -------
        str
            What `print` shows. In a notebook it shows as a table.
        """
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

    def to_arviz(self, *, flat: bool = False) -> Any:
        """Export the chains to ArviZ, with a variable for each parameter of `named_draws`. This needs arviz.

        Parameters
        ----------
        flat : bool
            Whether to give the one variable `parameter`, along `name`, in place of one for each named parameter. A
            model whose coordinates were given no names always has this form.

        Returns
        -------
        arviz.InferenceData, or xarray.DataTree from ArviZ 1 on
            It has the groups `posterior` and `sample_stats`.
        """
        return export.to_arviz(
            self.values, self.names, self.statistics, None, {"method": self.method}, flat, axes=self.axes
        )

    def _interval(self, tail: float) -> Array:
        """The quantiles `tail` and 1 - `tail` of each coordinate, of shape (dim, 2)."""
        return np.quantile(self.pooled, [tail, 1 - tail], axis=0).T

    def _estimates(self, tail: float) -> tuple[Array, Array, Array]:
        return self.mean, self.sd, self._interval(tail)

    def _random_rows(self, size: int, rng: np.random.Generator) -> Array:
        return pick(self.pooled, size, rng)

    def _distinct_rows(self) -> float:
        return distinct_count(self.pooled)

    def _to_record(self) -> Fields:
        return {
            "values": self.values,
            "method": self.method,
            "sampler": self.sampler,
            "step_size": self.step_size,
            "acceptance_rate": self.acceptance_rate,
            "divergences": self.divergences,
            "undefined": self.undefined,
            "evaluations": self.evaluations,
            "warmup_evaluations": self.warmup_evaluations,
            "notes": self.notes,
            "statistics": self.statistics,
        }

    @classmethod
    def _from_record(cls, record: Record, names: list[str]) -> Self:
        values = record.array("values", (None, None, len(names)), order="K")
        shape = values.shape[:2]
        record.require(shape[0] >= 1 and shape[1] >= MIN_DRAWS, "values", f"must have chains of {MIN_DRAWS} draws")
        statistics = record.record("statistics")
        return cls(
            values=values,
            names=names,
            method=record.text("method"),
            sampler=record.text("sampler"),
            step_size=record.positive("step_size"),
            acceptance_rate=record.number("acceptance_rate", 0),
            divergences=record.integer("divergences", 0, sys.maxsize),
            undefined=record.integer("undefined", 0, sys.maxsize),
            evaluations=record.integer("evaluations", 0, sys.maxsize),
            warmup_evaluations=record.integer("warmup_evaluations", 0, sys.maxsize),
            notes=record.texts("notes"),
            statistics={
                "lp": statistics.array("lp", shape, finite=False),
                "acceptance_rate": statistics.array("acceptance_rate", shape, finite=False),
                "n_steps": statistics.integers("n_steps", shape, 0, sys.maxsize),
                "diverging": statistics.flags("diverging", shape),
                "step_size": statistics.array("step_size", shape),
            },
        )

    @serial_blas
    def _each(self, function: Callable[[Series], float]) -> Array:
        if self.values.shape[1] < MIN_DRAWS:
            return np.full(len(self.names), np.nan)
        return np.array([function(Series(series)) for series in np.moveaxis(self.values, 2, 0)])
