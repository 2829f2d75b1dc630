"""The posterior over smooth densities of several columns."""

from typing import TYPE_CHECKING

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.bases.spaces import ProductSpace
from fastlap.densities.results import plots
from fastlap.densities.results.contract import one_column_only
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.moments import joint_moments
from fastlap.densities.results.plots import Style
from fastlap.densities.results.smooth import contours, marginals
from fastlap.densities.results.smooth.column import ColumnEnsemble
from fastlap.densities.results.smooth.distributions import JointDistribution
from fastlap.densities.results.smooth.ensemble import CoefficientDraws, SmoothEnsemble
from fastlap.densities.results.smooth.integrals import Integrals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A function that may have jumps, such as the indicator of a box, is averaged over a lattice of this many points. That
# is good to about 3e-4.
LATTICE_POINTS = 2**16
# This share of them follow the fitted mass along each axis. The rest are spread evenly, which bounds their weights.
SHARE_BY_MASS = 0.75
# A simultaneous band is held at this many points, about twice as many as a default basis can have terms.
BAND_POINTS = 2048
# Modes are sought among about this many cells, and then placed by parabolas. Each draw must sort them all.
MODE_CELLS = 2**13


class JointEnsemble(SmoothEnsemble):
    """Smooth functions are integrated on the grid that checked the rule, and others on a lattice."""

    space: ProductSpace

    @cached_property
    def fitted(self) -> JointDistribution:
        return self._distribution(self.mode, self.mode_log_partition)

    def quantiles(self, q: Array) -> Array:
        raise one_column_only("quantile", self.space.dimensions)

    def probability(self, ends: Array, level: float) -> Estimate:
        lows, highs = ends.reshape(2, -1, self.space.dimensions)
        inside = np.ones((len(self.nodes), len(lows)), bool)
        for j, axis in enumerate(self.space.column_axes):
            x, low, high = self.nodes[:, j, None], lows[:, j], highs[:, j]
            if axis.periodic:
                period = axis.high - axis.low
                inside &= ((x - low) % period <= (high - low) % period) | (high - low >= period)
            else:
                inside &= (low <= x) & (x <= high)
        probabilities = self.expectations(inside.astype(np.float64))
        return Estimate.of(probabilities.reshape(self.densities.number, *ends.shape[1:-1]), level)

    def moments(self) -> dict[str, Array]:
        on_grid = self._on_grid
        found = joint_moments(on_grid.expectations, on_grid.x, self.space.column_axes, *on_grid.location())
        for j in range(self.space.dimensions):
            # A grid cannot see far enough into the tails to tell whether a moment exists, but a marginal can.
            own = self.marginal(j).fitted_moments()
            if np.isnan(own["mean"][0]):
                found["mean"][:, j] = np.nan
            if np.isnan(own["sd"][0]):
                found["sd"][:, j] = found["correlation"][:, j] = found["correlation"][:, :, j] = np.nan
        return found

    def entropies(self) -> Array:
        return self._on_grid.entropies()

    @property
    def nodes(self) -> Array:
        return self._on_lattice.x

    def expectations(self, values: Array) -> Array:
        return self._on_lattice.expectations(values)

    def marginal(self, column: int) -> ColumnEnsemble:
        projection = marginals.Projection(self.fitted, column)
        mode = projection.coefficients(self.mode[None])[0]
        return ColumnEnsemble(projection.spline, projection.spline.rule(), mode, _MarginalDraws(self, projection))

    def plot(self, ax: "Axes | None", level: float, names: list[str], columns: list[int], style: Style) -> "Axes":
        return plots.contours(ax, *contours.highest_density_regions(self.fitted, columns), names, style)

    @cached_property
    def _on_grid(self) -> Integrals:
        finer = self.rule.finer()
        return Integrals(self.densities, finer.points, finer.weights)

    @cached_property
    def _on_lattice(self) -> Integrals:
        """An even lattice, drawn towards the mass along each axis and weighted to make up for that."""
        u, weights = self.space.lattice(LATTICE_POINTS), np.ones(LATTICE_POINTS)
        for j, (breaks, below) in enumerate(marginals.axis_cdfs(self.basis, self.rule, self.mode)):
            blended = SHARE_BY_MASS * below + (1 - SHARE_BY_MASS) * breaks
            weights *= (np.diff(breaks) / np.diff(blended))[np.searchsorted(blended[1:-1], u[:, j])]
            u[:, j] = np.interp(u[:, j], blended, breaks)
        return Integrals(self.densities, u, weights)

    def _distribution(self, v: Array, log_partition: float) -> JointDistribution:
        return JointDistribution(self.basis, self.rule, v, log_partition)

    def _band_grid(self) -> Array:
        return self.space.lattice(BAND_POINTS)

    def _mode_breaks(self) -> list[Array]:
        count = self.space.dimensions
        return [np.linspace(0, 1, round(MODE_CELLS ** (1 / count)) + 1)] * count


class _MarginalDraws(CoefficientDraws):
    """The marginal of each draw of a joint density, as the coefficients of a spline."""

    is_marginal = True

    def __init__(self, joint: JointEnsemble, projection: marginals.Projection) -> None:
        self._joint = joint
        self._projection = projection

    def unweighted(self) -> Array:
        return self._coefficients

    @cached_property
    def _coefficients(self) -> Array:
        return self._projection.coefficients(self._joint.densities.coefficients[1:])
