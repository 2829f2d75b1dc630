"""The posterior over smooth densities of one column."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.bases.rules import LineRule, PanelRule
from fastlap.densities.results.contract import Distribution
from fastlap.densities.results.curve_plot import plot_curve
from fastlap.densities.results.estimates import Estimate, Modes
from fastlap.densities.results.moments import column_moments
from fastlap.densities.results.plots import Style
from fastlap.densities.results.smooth.distributions import ColumnDistribution
from fastlap.densities.results.smooth.ensemble import SmoothEnsemble
from fastlap.densities.results.smooth.integrals import ColumnIntegrals, LogDensities
from fastlap.densities.results.smooth.peaks import modes_within
from fastlap.densities.results.tails.extended import ExtendedDraws, open_sides

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A simultaneous band is held on a grid with this many steps for each function, and at least LEAST_BAND_STEPS. The
# curves can stray little between points that close.
BAND_STEPS_PER_FUNCTION = 4
LEAST_BAND_STEPS = 128
# The grid keeps this far inside [0, 1], as a Dictionary may be infinite on a bound.
BAND_INSET = 1e-9
# Modes are sought among this many cells to each panel, so at least a thousand in all, and then placed by a parabola.
MODE_CELLS_PER_PANEL = 4


class ColumnEnsemble(SmoothEnsemble):
    """Its integrals are by Gauss's rule on panels, and its bands are held on a grid that follows the rule's."""

    rule: LineRule

    @cached_property
    def fitted(self) -> ColumnDistribution:
        return self._distribution(self.mode, self.mode_log_partition)

    @cached_property
    def integrals(self) -> ColumnIntegrals:
        return ColumnIntegrals(self.densities, self.rule.breaks)

    def distributions(self) -> Iterator[Distribution]:
        return self._extended.distributions(super().distributions())

    def quantiles(self, q: Array) -> Array:
        """`q` may also have a row for each draw."""
        return self._extended.quantiles(q)

    def cdfs(self, x: Array) -> Array:
        """The distribution function by draw, at a vector of x. With a period, x is taken modulo that."""
        if not self.space.periodic:
            x = np.clip(x, *self.space.bounds)
        return self._extended.cdfs(x)

    def probabilities(self, ends: Array) -> Array:
        """The probability by draw from ends[0] to ends[1]."""
        below = self.cdfs(ends.ravel()).reshape(self.densities.number, *ends.shape)
        between = below[:, 1] - below[:, 0]
        if not self.space.periodic:
            return between
        whole_period = ends[1] - ends[0] >= np.ptp(self.space.bounds)
        return np.where(whole_period, 1, between % 1)

    def probability(self, ends: Array, level: float) -> Estimate:
        return Estimate.of(self.probabilities(ends), level)

    def moments(self) -> dict[str, Array]:
        return column_moments(self.expectations, self.nodes, self.space, *self.integrals.location())

    def fitted_moments(self) -> dict[str, Array]:
        """Those of the fitted density alone, which need no draws."""
        alone = LogDensities(self.basis, self.mode[None], np.array([self.mode_log_partition]))
        integrals = ColumnIntegrals(alone, self.rule.breaks)
        return column_moments(integrals.expectations, integrals.x, self.space, *integrals.location())

    def entropies(self) -> Array:
        return self.integrals.entropies()

    def modes_between(self, ends: tuple[float, float], prominence: float, level: float) -> Modes:
        (breaks,) = self._mode_breaks()
        low, high = self.space.to_unit(np.clip(ends, *self.space.bounds))
        return modes_within(self.densities, breaks[(low <= breaks) & (breaks <= high)], prominence, level)

    @property
    def nodes(self) -> Array:
        return self.integrals.x

    def expectations(self, values: Array) -> Array:
        return self._extended.expectations(values)

    def plot(self, ax: "Axes | None", level: float, names: list[str], columns: list[int], style: Style) -> "Axes":
        return plot_curve(ax, self, self.fitted, 1.0, level, names[0], style)

    @cached_property
    def _extended(self) -> ExtendedDraws:
        return ExtendedDraws(self.fitted, self.integrals, [] if self._draws.is_marginal else open_sides(self.space))

    def _distribution(self, v: Array, log_partition: float) -> ColumnDistribution:
        return ColumnDistribution(self.basis, self.rule, v, log_partition)

    def _band_grid(self) -> Array:
        breaks = self.rule.breaks
        steps = max(LEAST_BAND_STEPS, BAND_STEPS_PER_FUNCTION * self.basis.size)
        u = np.interp(np.linspace(0, len(breaks) - 1, steps + 1), np.arange(len(breaks)), breaks)
        return np.clip(u, BAND_INSET, 1 - BAND_INSET)

    def _mode_breaks(self) -> list[Array]:
        return [PanelRule(self.integrals.breaks).split(MODE_CELLS_PER_PANEL).breaks]
