"""The result for discrete data: a probability for each value, and no curve."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastlap._core.density.peaks import find_modes
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Mask
from fastlap.densities.data.observations import Sample
from fastlap.densities.results import plots
from fastlap.densities.results.atomic.atoms import PRIOR_COUNT, Atoms
from fastlap.densities.results.atomic.distributions import (
    DiscreteDistribution,
    discrete_quantiles,
    leading_sums,
    log_step_density,
    step_cells,
)
from fastlap.densities.results.atomic.ensemble import AtomicEnsemble, greatest_atoms
from fastlap.densities.results.atomic.probabilities import Probabilities
from fastlap.densities.results.atomic.unseen import dirichlet_prior
from fastlap.densities.results.contract import QUESTION_DRAWS
from fastlap.densities.results.estimates import Estimate, Modes
from fastlap.densities.results.fit import LISTED_ATOMS, PRINTED_QUANTILES, DensityFit
from fastlap.densities.results.plots import Style
from fastlap.densities.results.sample_size import SampleSize
from fastlap.engine.results.posterior import PosteriorData
from fastlap.engine.results.table import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A plot of many values leaves out those more than this many interquartile ranges beyond the quartiles, which would
# squeeze all the others into a corner.
PLOTTED_RANGES = 10


class DiscreteEnsemble(AtomicEnsemble):
    """The fitted distribution is that of the data, of which there were this many `observations`."""

    def __init__(self, probabilities: Probabilities, observations: float) -> None:
        super().__init__(probabilities.seen, probabilities.atoms.values)
        self._probabilities = probabilities
        self._observations = observations

    @cached_property
    def fitted(self) -> DiscreteDistribution:
        return DiscreteDistribution(self.atoms, self.atoms.shares)

    @cached_property
    def shares(self) -> Array:
        return np.vstack([self._probabilities.atoms.shares, self._probabilities.points])

    def distributions(self) -> Iterator[DiscreteDistribution]:
        return (DiscreteDistribution(self._probabilities.atoms, row) for row in self.shares[: 1 + QUESTION_DRAWS])

    def band(self, x: Array, level: float, simultaneous: bool) -> Array:
        first, last, step = step_cells(self._probabilities.atoms, x.ravel())
        cells, index = np.unique([first, last], axis=1, return_inverse=True)
        below = leading_sums(self.shares)
        tail = self._simultaneous_tail(level) if simultaneous else (1 - level) / 2
        _, low, high = Estimate.of(below[:, cells[1]] - below[:, cells[0]], 1 - 2 * tail)
        ends = np.array([low, np.maximum(high, self._unseen_limit(tail))])[:, index.ravel()] / step
        low, high = np.select([np.isnan(x), self.space.outside(x)], [np.nan, 0.0], ends.reshape(2, *x.shape))
        density = np.exp(self.fitted.logpdf(x))
        return np.array([np.minimum(low, density), np.maximum(high, density)])

    def quantiles(self, q: Array) -> Array:
        return discrete_quantiles(self.support, self.shares, q)

    def probability(self, ends: Array, level: float) -> Estimate:
        """Values that were not seen may still occur, between those that were or beyond them."""
        value, low, high = Estimate.of(np.minimum(self._atoms_between(ends), 1), level)
        least_high = np.where(self._holds_possible_value(ends), self._unseen_limit((1 - level) / 2), 0)
        high = np.maximum(high, least_high)
        return Estimate(value, low, high if high.ndim else float(high))

    def entropies(self) -> Array:
        return self._entropies_of_shares()

    def modes(self, prominence: float, level: float) -> Modes:
        """Each mode of a draw is matched to the nearest fitted mode, and the highest such match gives its place."""
        values, count = self.support, len(self.support)
        beside = np.column_stack([np.arange(count) - 1, np.arange(count) + 1])
        beside = beside % count if self.space.periodic else beside.clip(0, count - 1)
        is_mode = find_modes(self.shares, np.ones(count), beside, prominence)
        fitted = values[is_mode[0]]
        nearest = np.abs(values[:, None] - fitted).argmin(axis=1)
        matches = []
        for k in range(len(fitted)):
            candidates = is_mode & (nearest == k)
            highest = np.where(candidates, self.shares, -np.inf).argmax(axis=1)
            matches.append(values[highest[candidates.any(axis=1)]])
        return Modes.of(is_mode.sum(axis=1), matches, level)

    @property
    def nodes(self) -> Array:
        return self.support

    def expectations(self, values: Array) -> Array:
        return self.shares @ values

    def log_likelihoods(self, x: Array, draws: Array) -> Array:
        atoms = self._probabilities.atoms
        _, _, step = step_cells(atoms, x)
        return log_step_density(atoms, draws, x) + np.log(step)

    def plot(self, ax: "Axes | None", level: float, names: list[str], columns: list[int], style: Style) -> "Axes":
        values = self.atoms.values
        low, high = self.fitted.ppf(np.array([0.25, 0.75]))
        reach = PLOTTED_RANGES * (high - low) if len(values) > LISTED_ATOMS and high > low else np.inf
        shown = (low - reach <= values) & (values <= high + reach)
        estimates = np.transpose(list(self.atom_estimates(level).values()))[:, shown]
        return plots.masses(ax, values[shown], estimates[0], estimates[1:], names[0], level, style)

    def _holds_possible_value(self, ends: Array) -> Mask:
        """Whether any point of the data's grid lies from ends[0] to ends[1], and within the bounds."""
        if self.space.periodic:
            return np.array(True)
        step, origin = self.atoms.step, self.atoms.values[0]
        first, last = np.maximum(ends[0], self.atoms.bounds[0]), np.minimum(ends[1], self.atoms.bounds[1])
        if not step:
            return first <= last
        return np.ceil((first - origin) / step) <= np.floor((last - origin) / step)

    def _unseen_limit(self, tail: float) -> float:
        """The upper end of Jeffreys' interval for the probability of a value that was never seen."""
        from scipy.special import betaincinv

        return float(betaincinv(PRIOR_COUNT, self._observations + PRIOR_COUNT, 1 - tail))

    def _simultaneous_tail(self, level: float) -> float:
        """The tail probability at which the intervals of all the seen values hold together in `level` of the draws."""
        draws = self.shares[1:, self.shares[0] > 0]
        ranks = draws.argsort(axis=0).argsort(axis=0)
        most_extreme = np.minimum(ranks, len(draws) - 1 - ranks).min(axis=1)
        return min(float(np.quantile(most_extreme, 1 - level) + 0.5) / len(draws), (1 - level) / 2)


class DiscreteFit(DensityFit, form="discrete"):
    """A probability for each value. As a `Posterior`, it is that of those probabilities.

    Its `mode` is their observed shares. Nothing was approximated, so it has no `model` and no `laplace`.
    """

    model = None  # type: ignore[assignment]

    def __init__(self, probabilities: Probabilities, labels: list[Any], size: SampleSize) -> None:
        names = [f"P({_exact_text(value)})" for value in probabilities.atoms.values.tolist()]
        check = "Computed from independent draws of the probabilities' exact posterior."
        data = PosteriorData(names, probabilities, check, diagnostics="There are none, as the draws are exact.")
        super().__init__(data, DiscreteEnsemble(probabilities, size.n), labels, size)
        self.mode = probabilities.atoms.shares

    @classmethod
    def of(cls, atoms: Atoms, sample: Sample, labels: list[Any], seed: int) -> Self:
        """The result for a sample that has these values. Only its size is kept."""
        return cls(Probabilities(atoms, *dirichlet_prior(atoms), seed), labels, SampleSize.of(sample))

    def summary(self) -> Summary:
        estimates = self.atoms()
        listed = greatest_atoms(estimates, LISTED_ATOMS)
        value, low, high = np.transpose(list(listed.values()))
        columns = {"probability": (value, ".4g"), "2.5%": (low, ".4g"), "97.5%": (high, ".4g")}
        notes = []
        if len(estimates) > len(listed):
            notes.append(f"These are the {len(listed)} most common of {len(estimates)} values; atoms() has them all.")
        quantiles = (f"{p:.0%}: {x:.10g}" for p, x in zip(PRINTED_QUANTILES, self.ppf(PRINTED_QUANTILES), strict=True))
        notes.append(f"Quantiles: {', '.join(quantiles)}.")
        notes += ["The data are taken as discrete. If they are rounded measurements, give the resolution."]
        notes += [*self._censoring_lines(), self.check]
        return Summary.of(list(map(_exact_text, listed)), columns, notes, f"Discrete distribution of {self._size}")

    def _form_fields(self) -> Fields:
        return self._answer.to_record()

    @classmethod
    def _from_form_fields(cls, record: Record, labels: list[Any], size: SampleSize) -> Self:
        return cls(Probabilities.from_record(record), labels, size)


def _exact_text(value: float) -> str:
    """The shortest text that gives back this number, without the sign of a zero."""
    return repr(value + 0.0).removesuffix(".0")
