"""The result for discrete data: a probability for each value, and no curve."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.density.peaks import find_modes
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.densities.data.observations import Observations
from fastlap.densities.results.atomic.atoms import PRIOR_COUNT, Atoms
from fastlap.densities.results.atomic.ensemble import (
    AtomicCurve,
    AtomicFit,
    discrete_quantiles,
    log_step_density,
    step_cells,
)
from fastlap.densities.results.curve import Curve
from fastlap.densities.results.density import QUESTION_DRAWS
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.fit import PROBABILITIES
from fastlap.densities.results.smooth.peaks import Modes
from fastlap.engine.results import plots
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.table import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LISTED = 12  # values, the most common, in a printout
DRAWS, MOST_ENTRIES = 4 * QUESTION_DRAWS, 2**19  # draws are cheap for a few values, so there are more while they fit
SHOWN = 10  # a plot leaves out values that lie more than this many interquartile ranges beyond the quartiles


class Probabilities(Answer):
    """Independent draws of the probability of each of the `atoms`, which include some values beyond the data."""

    method = "exact"

    def __init__(self, seen: Atoms, seed: int) -> None:
        (self.atoms, self._prior), self._seed = seen.with_unseen(), seed

    @cached_property
    def points(self) -> Array:
        size = int(np.clip(MOST_ENTRIES // len(self._prior), QUESTION_DRAWS, DRAWS))
        return self.sample(size, np.random.default_rng([self._seed, 2]))

    @property
    def mean(self) -> Array:
        return self.points.mean(axis=0)

    @property
    def sd(self) -> Array:
        return self.points.std(axis=0, ddof=1)

    @property
    def cov(self) -> Array:
        return np.atleast_2d(np.cov(self.points.T))

    @property
    def log_evidence(self) -> None:
        return None

    def interval(self, tail: float) -> Array:
        return np.quantile(self.points, [tail, 1 - tail], axis=0).T

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self.atoms.draws(self._prior, size, rng)


class DiscreteFit(AtomicFit):
    """The fitted distribution is that of the data. As a `Posterior`, this is that of the probabilities.

    It has no `model` and no `laplace`.
    """

    _answer: Probabilities

    def __init__(self, atoms: Atoms, observations: Observations, labels: list[Any], seed: int) -> None:
        AtomicCurve.__init__(self, atoms, atoms.shares, None, labels)
        self.n, self._weighting = observations.total, observations.weighting
        self._answer = answer = Probabilities(atoms, seed)
        self._support, self.mode, self.method = answer.atoms.values, answer.atoms.shares, answer.method
        self.names = [f"P({_exact(value)})" for value in self._support.tolist()]
        self.model = self.laplace = self.draws = None  # type: ignore[assignment]
        self.check = "The intervals are from independent draws of the probabilities' exact posterior."

    @serial_blas
    def band(self, x: ArrayLike, level: float = 0.95, simultaneous: bool = False) -> tuple[Any, Any]:
        x, level = checks.floats("x", x), checks.between("level", level, 0, 1)
        first, last, step = step_cells(self._answer.atoms, x.ravel())
        cells, index = np.unique([first, last], axis=1, return_inverse=True)
        below = np.pad(self._table.cumsum(axis=1), [(0, 0), (1, 0)])
        masses = below[:, cells[1]] - below[:, cells[0]]
        tail = self._simultaneous_tail(level) if simultaneous else (1 - level) / 2
        _, low, high = Estimate.of(masses, 1 - 2 * tail)
        ends = np.array([low, np.maximum(high, self._unseen_limit(tail))])[:, index.ravel()] / step
        ends = np.select([np.isnan(x), self._axis.outside(x)], [np.nan, 0.0], ends.reshape(2, *x.shape))
        return np.minimum(ends[0], self.pdf(x)), np.maximum(ends[1], self.pdf(x))

    def entropy(self, level: float = 0.95) -> Estimate:
        return Estimate.of(self._table_entropies(), checks.between("level", level, 0, 1))

    def modes(self, level: float = 0.95, *, prominence: float = 0.01) -> Modes:
        level, prominence = checks.between("level", level, 0, 1), checks.between("prominence", prominence, 0, 0.5)
        values, cells = self._support, np.arange(len(self._support))
        beside = np.column_stack([cells - 1, cells + 1])
        beside = beside % len(cells) if self._axis.periodic else beside.clip(0, len(cells) - 1)
        peaks = find_modes(self._table, np.ones(len(values)), beside, prominence)
        counts, fitted = peaks.sum(axis=1), np.flatnonzero(peaks[0])
        owners = np.abs(values[:, None] - values[fitted]).argmin(axis=1)
        places, support = [], []
        for k in range(len(fitted)):
            heights = np.where(peaks & (owners == k), self._table, -1)
            tops = values[heights.argmax(axis=1)[heights.max(axis=1) >= 0]]
            places.append(Estimate.of(tops if len(tops) > 1 else np.append(tops, np.nan), level))
            support.append((len(tops) - 1) / (len(counts) - 1))
        numbers, frequencies = np.unique(counts[1:], return_counts=True)
        probabilities = dict(zip(numbers.tolist(), (frequencies / frequencies.sum()).tolist(), strict=True))
        return Modes(Estimate.of(counts, level), probabilities, Estimate(*np.transpose(places)), np.array(support))

    def summary(self) -> Summary:
        """The probabilities of the most common values."""
        found = self.atoms()
        common = sorted(sorted(found, key=lambda value: -found[value].value)[:LISTED])
        columns = zip(("probability", "2.5%", "97.5%"), np.transpose([found[value] for value in common]), strict=True)
        quantiles = (f"{p:.0%}: {x:.10g}" for p, x in zip(PROBABILITIES, self.ppf(PROBABILITIES), strict=True))
        notes = [f"Quantiles: {', '.join(quantiles)}."]
        if len(found) > LISTED:
            notes.insert(0, f"These are the {LISTED} most common of {len(found)} values; atoms() has them all.")
        notes += ["The data are taken as discrete. If they are rounded measurements, give the resolution.", self.check]
        title = f"Discrete distribution of {self._size}"
        return Summary.of(list(map(_exact, common)), {name: (part, ".4g") for name, part in columns}, notes, title)

    def _plot_column(self, ax: "Axes | None", level: float) -> "Axes":
        values, (low, high) = self._atoms.values, self.ppf([0.25, 0.75])
        reach = SHOWN * (high - low) if len(values) > LISTED and high > low else np.inf
        near = (low - reach <= values) & (values <= high + reach)
        found, name = np.transpose(list(self.atoms(level).values()))[:, near], str(next(iter(self._labels), "x"))
        return plots.masses(ax, values[near], found[0], found[1:], name, level)

    @cached_property
    def _table(self) -> Array:  # type: ignore[override]
        return np.vstack([self._answer.atoms.shares, self._answer.points])

    def _quantiles(self, q: Array) -> Array:
        return discrete_quantiles(self._support, self._table, q)

    def _probability(self, ends: Array, level: float) -> Estimate:
        """Values that were not seen may still occur, between those that were or beyond them."""
        masses = np.minimum(self._mass_between(ends), 1)
        value, low, high = Estimate.of(masses, level)
        step, origin, possible = self._atoms.step, self._atoms.values[0], np.array(True)
        if not self._axis.periodic:
            first, last = np.maximum(ends[0], self.bounds[0]), np.minimum(ends[1], self.bounds[1])
            possible = np.floor((last - origin) / step) >= np.ceil((first - origin) / step) if step else first <= last
        high = np.maximum(high, possible * self._unseen_limit((1 - level) / 2))
        return Estimate(value, low, high if high.ndim else float(high))

    def _unseen_limit(self, tail: float) -> float:
        """The upper end of Jeffreys' interval for the probability of a value that was never seen."""
        from scipy.special import betaincinv

        return float(betaincinv(PRIOR_COUNT, self.n + PRIOR_COUNT, 1 - tail))

    def _simultaneous_tail(self, level: float) -> float:
        """The tail probability at which the intervals of all the seen values hold together in `level` of the draws."""
        draws = self._table[1:, self._table[0] > 0]
        ranks = draws.argsort(axis=0).argsort(axis=0)
        extreme = np.minimum(ranks, len(draws) - 1 - ranks).min(axis=1)
        return min(float(np.quantile(extreme, 1 - level) + 0.5) / len(draws), (1 - level) / 2)

    @property
    def _nodes(self) -> Array:
        return self._support

    def _expectations(self, values: Array) -> Array:
        return self._table @ values

    def _curves(self) -> Iterator[Curve]:
        return (AtomicCurve(self._answer.atoms, row, None, self._labels) for row in self._table[: QUESTION_DRAWS + 1])

    def _log_likelihoods(self, x: Array, draws: Array) -> Array:
        atoms = self._answer.atoms
        return log_step_density(atoms, draws, x) + np.log(step_cells(atoms, x)[2])


def _exact(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")
