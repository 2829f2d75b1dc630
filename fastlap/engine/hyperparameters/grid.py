"""A grid of hyperparameters, and values at its nodes."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastlap._util.grids import grid
from fastlap._util.interpolation import cubic_spline
from fastlap._util.types import Array, Indices
from fastlap.engine.hyperparameters.ranges import HyperRanges
from fastlap.errors import InferenceError

if TYPE_CHECKING:
    from scipy.interpolate import NdBSpline

# A log density's falls are interpolated as log(1 + fall / this), since far falls of thousands would make a spline ring.
# Falls of fewer nats than this, which are those that a plot shows, change little.
SOFTENED_FALL = 10


class HyperGrid:
    """`nodes` are the rows of the product of `lines` of t, with the first axis slowest. log m has about these `widths`.

    It `is_rugged` if Laplace's evidence has ripples that took extra nodes to follow.
    """

    def __init__(self, ranges: HyperRanges, lines: list[Array], widths: Array, is_rugged: bool) -> None:
        self.ranges = ranges
        self.lines = lines
        self.widths = widths
        self.is_rugged = is_rugged
        self.nodes = grid(lines)

    def outwards_from(self, t: Array) -> Indices:
        """The nodes in order of their distance from t. Fits made in this order each start near a finished one."""
        return np.argsort(self.ranges.distances(self.nodes, t))

    def filled(self, table: Array) -> Array:
        """A table with a row for each node, in which each row that holds a NaN is replaced by the nearest without."""
        usable = np.flatnonzero(~np.isnan(table).any(axis=1))
        if not len(usable):
            raise InferenceError(f"The log posterior is not finite across the range of {', '.join(self.ranges.names)}.")
        scaled = self.nodes / self.ranges.lengths
        distances = np.linalg.norm(scaled[:, None] - scaled[usable], axis=2)
        return table[usable[distances.argmin(axis=1)]]

    def interpolant(self, table: Array) -> "NdBSpline":
        """The cubic spline through a row of values at each node."""
        from scipy.interpolate import NdBSpline

        coefficients = table.reshape(*map(len, self.lines), -1)
        knots = []
        for axis, line in enumerate(self.lines):
            own_knots, along_axis = cubic_spline(line, np.moveaxis(coefficients, axis, 0))
            coefficients = np.moveaxis(along_axis, 0, axis)
            knots.append(own_knots)
        return NdBSpline(tuple(knots), np.ascontiguousarray(coefficients), 3)


class Forecast(NamedTuple):
    """What the Gaussian fits say at each node of a grid, before any sampling."""

    grid: HyperGrid
    log_marginal: Array  # a rough log m, up to a constant
    misfits: Array  # how far z is from standard normal: about the sd of the log ratio of the two densities

    def without_first_axis(self, ranges: HyperRanges) -> "Forecast":
        """The forecast for the other axes, whose `ranges` these are. m is integrated over the first."""
        whole = self.grid
        rest = HyperGrid(ranges, whole.lines[1:], whole.widths[1:], whole.is_rugged)
        log_masses = self.log_marginal.reshape(-1, len(rest.nodes)) + np.log(np.gradient(whole.lines[0]))[:, None]
        heaviest = log_masses.argmax(axis=0)
        misfits = self.misfits.reshape(log_masses.shape)[heaviest, np.arange(len(rest.nodes))]
        return Forecast(rest, np.logaddexp.reduce(log_masses), misfits)


class InterpolatedEvidence:
    """A log evidence between the nodes of a grid, less its highest value at them."""

    def __init__(self, grid: HyperGrid, log_evidence: Array) -> None:
        falls = log_evidence.max() - log_evidence
        self._spline = grid.interpolant(np.log1p(falls / SOFTENED_FALL)[:, None])

    def __call__(self, t: Array) -> Array:
        return -SOFTENED_FALL * np.expm1(self._spline(t)[:, 0])
