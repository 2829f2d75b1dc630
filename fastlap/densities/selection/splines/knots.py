"""Where a spline's knots go: closer where the data are dense, and halved again wherever the fit asks for more.

The knots within [0, 1] are its `breaks`. A misfit is a stretch of u, given as a row (low, high), that holds far more or
fewer observations than a fit expects.
"""

import math

import numpy as np

from fastlap._core.density.knots import Halving, deviant_stretches, too_wide
from fastlap._core.simd import simd
from fastlap._util.tally import sums_before
from fastlap._util.types import Array
from fastlap.bases.axes import Axis
from fastlap.bases.shelved import ShelvedSpline
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.densities.data.column import Column
from fastlap.densities.selection.censored_maps import inner_ends, jump_sds
from fastlap.densities.selection.smoothness.roughness import Spline
from fastlap.densities.selection.splines.knot_spacing import least_spacing_everywhere, least_spacings_near_ties

# Knots lie on the edges of this many equal bins. Their moments take half a megabyte, and so stay in the cache.
FINEST_BINS = 2**14
# Halving starts from this many intervals. A period needs more, so that no cubic spline overlaps itself.
FIRST_INTERVALS = 2
FIRST_INTERVALS_IF_PERIODIC = 4
# No interval starts with more than this, as its share of the data plus its share of the axis. It is about a twelfth,
# which gives some 35 splines. It is irrational, so that rounding error never decides whether a share exceeds it.
FIRST_SHARE = 0.2 / math.sqrt(6)
# This is added to the count of the data, so that a handful do not draw the knots to them.
PSEUDO_COUNT = 10
# An interval is halved if the data determine more than this share of a difference beside it. The knots, and not the
# prior, are then what limits the detail.
CROWDED_FREEDOM = 0.5
# A misfit needs this many nats of evidence, beyond the log of the number of stretches looked at. The bar is low, since
# a false alarm costs only a round of knots that the evidence then rejects.
MISFIT_EVIDENCE = 2.0
# Near a misfit, intervals are halved while they are this many times half its length. At about sqrt(2), they end as
# near to that as halving allows.
WIDTH_TOLERANCE = 1.4
# Counts are held above this, so that an empty stretch has a finite deviance.
LEAST_COUNT = 1e-3


class KnotPlacer:
    """Proposes knots in u for data of which `ranks` lie below these ascending `places`.

    Knots come only by halving intervals, and neighbouring intervals differ at most twofold where the spacing allows.
    The ranks are among the observations that are not censored. All beyond a horizon is one interval, which is flat.
    """

    def __init__(self, axis: Axis, places: Array, ranks: Array, column: Column) -> None:
        sketch, ties = column.sketch, column.ties
        self._product_limit = column.product_limit
        self._jump_sds = jump_sds(column)
        self._ends = inner_ends(axis, column)  # of the part that knots may cut up
        self._slack = 2 / FINEST_BINS * any(self._jump_sds)  # beside a shelf, halves are equal only to within a bin
        self._axis = axis
        self._places = places
        self._ranks = ranks
        self._total = sketch.total
        self._repeats = ties.repeats
        self._least_in_x = least_spacing_everywhere(sketch, ties)
        at_ties = least_spacings_near_ties(axis, sketch, ties, self._least_in_x)
        self._halved = Halving(FINEST_BINS, self._least_in_u if self._least_in_x else None, *at_ties).halved

    def spline(self, breaks: Array) -> Spline:
        """The basis with these knots."""
        if any(self._jump_sds):
            return ShelvedSpline(breaks, self._axis, self._jump_sds)
        return PeriodicSpline(breaks, self._axis) if self._axis.periodic else AdaptedSpline(breaks, self._axis)

    def first_breaks(self) -> Array:
        """Knots that follow the data in part, and in part lie evenly."""
        intervals = FIRST_INTERVALS_IF_PERIODIC if self._axis.periodic else FIRST_INTERVALS
        breaks: Array = np.linspace(*self._ends, intervals + 1)
        shares_below = self._ranks / (self._total + PSEUDO_COUNT * self._repeats)
        while True:
            below = np.interp(breaks, self._places, shares_below) + breaks
            finer = self._halved(breaks, below[1:] - below[:-1] > FIRST_SHARE)
            if len(finer) == len(breaks):
                return self._completed(breaks)
            breaks = finer

    def refined(self, breaks: Array, places: Array, degrees_of_freedom: Array, misfits: Array) -> Array:
        """More knots: where the differences at `places` have many degrees of freedom, and two across each misfit."""
        breaks = breaks[(self._ends[0] <= breaks) & (breaks <= self._ends[1])]
        crowded = np.interp((breaks[1:] + breaks[:-1]) / 2, places, degrees_of_freedom) > CROWDED_FREEDOM
        with_neighbours = crowded.copy()
        with_neighbours[1:] |= crowded[:-1]
        with_neighbours[:-1] |= crowded[1:]
        breaks = self._halved(breaks, with_neighbours)
        return self._completed(self._resolving(breaks, misfits) if len(misfits) else breaks)

    def misfits(self, basis: Spline, coefficients: Array) -> Array:
        """The misfits of this curve, strongest first. Stretches of 1, 2, 4 and more places are tested by deviance."""
        if len(self._places) < 3:
            return np.empty((0, 2))
        observed, expected = self._ranks / self._repeats, self._expected_below(basis, coefficients)
        return _strongest_apart(deviant_stretches(self._places, observed, expected, LEAST_COUNT, MISFIT_EVIDENCE))

    def _expected_below(self, basis: Spline, coefficients: Array) -> Array:
        """The number of distinct observations that this curve expects below each place, by the trapezium rule."""
        points = [basis.rule().points, self._places]
        if any(self._jump_sds):  # the density jumps at their edges
            points.append(np.concatenate([[0, 1], self._ends, np.nextafter(self._ends, [0, 1])]))
        grid = np.sort(np.concatenate(points), kind="stable")
        log_density = basis.series(grid, coefficients)
        density = simd.exp(log_density - log_density.max())
        masses = (grid[1:] - grid[:-1]) * (density[1:] + density[:-1])
        observers: Array | float = self._total
        if self._product_limit is not None:
            observers = self._product_limit.observers(self._axis.from_unit((grid[1:] + grid[:-1]) / 2))
        return np.interp(self._places, grid, sums_before(observers * masses)) / (self._repeats * masses.sum())

    def _resolving(self, breaks: Array, misfits: Array) -> Array:
        """Halve the intervals on and beside each misfit until they are about half its length."""
        lows, highs = misfits[:, :1], misfits[:, 1:]
        wanted = (highs - lows) / 2
        while True:
            near = (breaks[1:] > lows - wanted) & (breaks[:-1] < highs + wanted)
            is_wide = near & (np.diff(breaks) > WIDTH_TOLERANCE * wanted)  # with a row for each misfit
            finer = self._halved(breaks, np.logical_or.reduce(is_wide))
            if len(finer) == len(breaks):
                return breaks
            breaks = finer

    def _completed(self, breaks: Array) -> Array:
        """Halve each interval that is more than twice as wide as a neighbour, until none is. Then add any shelves."""
        while True:
            finer = self._halved(breaks, too_wide(breaks, self._axis.periodic, self._slack))
            if len(finer) == len(breaks):
                return np.union1d(breaks, [0, 1]) if any(self._jump_sds) else breaks
            breaks = finer

    def _least_in_u(self, u: Array) -> Array:
        """The least knot spacing that the grid allows at these places."""
        return np.full(len(u), self._least_in_x * np.exp(self._axis.log_slope(self._axis.from_unit(u))))


def _strongest_apart(found: Array) -> Array:
    """Of rows (strength, low, high), the (low, high) of each that is not within a stronger one's length of that one."""
    stretches = found[np.argsort(-found[:, 0], kind="stable"), 1:]
    kept = []
    while len(stretches):
        low, high = stretches[0]
        kept.append((low, high))
        stretches = stretches[(stretches[:, 0] > 2 * high - low) | (stretches[:, 1] < 2 * low - high)]
    return np.array(kept).reshape(-1, 2)
