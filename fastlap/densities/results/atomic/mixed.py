"""The result for data with point masses: atoms beside a density."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.densities.data.observations import Observations
from fastlap.densities.results import estimates
from fastlap.densities.results.atomic.atoms import PRIOR_COUNT, Atoms
from fastlap.densities.results.atomic.ensemble import AtomicCurve, AtomicFit, mixed_quantiles
from fastlap.densities.results.curve import Curve
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.fit import PROBABILITIES, QUANTILE_LABELS, DensityFit, with_format
from fastlap.densities.results.smooth import views
from fastlap.densities.results.smooth.bands import Bands
from fastlap.densities.results.smooth.peaks import Modes
from fastlap.engine.results import plots
from fastlap.engine.results.table import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LISTED = 12  # atoms, the greatest, in a printout or a plot


class MixedFit(AtomicFit):
    """The atoms' probabilities and the density of the rest are independent a posteriori, unless sampling weights
    tie them together.

    As a `Posterior`, this is that of the density's coefficients.
    """

    _smooth: DensityFit

    def __init__(self, atoms: Atoms, smooth: DensityFit, observations: Observations, seed: int) -> None:
        vars(self).update(vars(smooth))
        AtomicCurve.__init__(self, atoms, atoms.shares, smooth, smooth._labels)
        self._support, self._seed = atoms.values, seed
        self.n, self._weighting = observations.total, observations.weighting

    @property
    def log_evidence(self) -> None:
        """None, as the atoms were chosen by looking at the data."""
        return None

    def band(self, x: ArrayLike, level: float = 0.95, simultaneous: bool = False) -> tuple[Any, Any]:
        return self._scaled.band(x, level, simultaneous)

    @serial_blas
    def entropy(self, level: float = 0.95) -> Estimate:
        entropies = self._table_entropies() + self._table[:, -1] * self._smooth._ensemble.entropies()
        return Estimate.of(entropies, checks.between("level", level, 0, 1))

    def modes(self, level: float = 0.95, *, prominence: float = 0.01) -> Modes:
        return self._smooth.modes(level, prominence=prominence)

    def summary(self) -> Summary:
        """A few quantiles with their intervals, each point mass, and the choices behind the density."""
        lines = [f"Point mass at {x:.10g}: probability {text}." for x, text in self._described(0.95).items()]
        if (unlisted := len(self._support) - LISTED) > 0:
            lines.append(f"There are {unlisted} more point masses, which atoms() lists.")
        title = f"Distribution of {self._size}: point masses, and a density for the other {self._shares[-1]:.1%}"
        x, low, high = self.quantile(PROBABILITIES)
        digits = with_format(np.concatenate([x, low, high]))[1]
        columns = {"x": (x, digits), "2.5%": (low, digits), "97.5%": (high, digits)}
        return Summary.of(QUANTILE_LABELS, columns, [*lines, *self._notes, self.check], title)

    def _described(self, level: float) -> dict[float, str]:
        """The probabilities of the greatest atoms, with their intervals."""
        greatest = sorted(sorted(self.atoms(level).items(), key=lambda atom: -atom[1].value)[:LISTED])
        return {x: f"{p:.3g} ({low:.3g} to {high:.3g})" for x, (p, low, high) in greatest}

    def _plot_column(self, ax: "Axes | None", level: float) -> "Axes":
        x = views.plot_grid(self._smooth, self._axis.periodic)
        ax = self._plot_curve(ax, level, x, self._shares[-1] * views.pole_ceiling(self._smooth, x))
        described = self._described(level)
        return plots.point_masses(
            ax, np.array(list(described)), [f"P({x:.10g}) = {text}" for x, text in described.items()]
        )

    def _share_draws(self, points: Array) -> Array:
        """A row of probabilities to go with each row of coefficients."""
        rng, scores = np.random.default_rng([self._seed, 2]), None
        if (slopes := self.model.total_slopes) is not None:
            unexplained = max(1 - float(slopes @ self.cov @ slopes), 0.0)
            scores = (points - self.mean) @ slopes + np.sqrt(unexplained) * rng.standard_normal(len(points))
        return self._atoms.draws(np.full(len(self._shares), PRIOR_COUNT), len(points), rng, scores)

    @cached_property
    def _table(self) -> Array:  # type: ignore[override]
        return np.vstack([self._shares, self._share_draws(self._smooth._ensemble.points[1:])])

    @cached_property
    def _scaled(self) -> DensityFit:
        """The continuous part, with each draw behind its bands multiplied by a draw of its share."""
        scaled, (points, log_partitions, weights) = copy.copy(self._smooth), self._smooth._band_draws()
        log_shares = np.log(self._share_draws(points)[:, -1])
        scaled._bands = Bands(self._basis, self._rule, points, log_partitions - log_shares, weights)
        return scaled

    def _quantiles(self, q: Array) -> Array:
        smooth = self._smooth
        below = smooth._ensemble.cumulative(np.clip(smooth._axis.to_unit(np.clip(self._support, *smooth.bounds)), 0, 1))
        below[0] = smooth.cdf(self._support)
        return mixed_quantiles(self._support, self._table, below, smooth._quantiles, q)

    def _probability(self, ends: Array, level: float) -> Estimate:
        smooth = estimates.probabilities(self._smooth._ensemble, ends)
        return Estimate.of(np.minimum(self._mass_between(ends) + (smooth.T * self._table[:, -1]).T, 1), level)

    @property
    def _nodes(self) -> Array:
        return np.append(self._support, self._smooth._nodes)

    def _expectations(self, values: Array) -> Array:
        at_atoms, elsewhere = np.split(values, [len(self._support)])
        return self._table[:, :-1] @ at_atoms + self._table[:, -1:] * self._smooth._expectations(elsewhere)

    def _curves(self) -> Iterator[Curve]:
        pairs = zip(self._table, self._smooth._curves(), strict=True)
        return (AtomicCurve(self._atoms, shares, curve, self._labels) for shares, curve in pairs)

    def _log_likelihoods(self, x: Array, draws: Array) -> Array:
        (index, is_atom), smooth = self._atoms.find(x), self._smooth
        table = np.log(self._share_draws(draws))[:, np.where(is_atom, index, -1)]
        inside = ~is_atom & ~smooth._axis.outside(x)
        table[:, inside] += smooth._log_likelihoods(x[inside], draws)
        table[:, ~is_atom & ~inside] = -np.inf
        return table
