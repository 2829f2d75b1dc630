"""How close knots may come, if a spline is to chase neither the rounding of the data nor their ties."""

import numpy as np

from fastlap._util.types import Array
from fastlap.bases.axes import Axis
from fastlap.densities.data.grids import ADJACENT, gaps_around
from fastlap.densities.data.placement import are_wide
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import Ties

# Which rounding intervals count as points is decided before the knots are, for a basis of this usual size.
TYPICAL_SIZE = 64

# The least knot spacing in rounding steps. Any less would leave the shape within an interval free, on a thin, curved
# ridge of the posterior.
STEPS_IF_ROUNDED = 0.7
# Where rounded data are taken as exact, a spline with less than two steps between knots could follow the grid.
STEPS_IF_EXACT = 2.0
# Heaps act as the grid does if this share of the data is rounded to them.
MOSTLY_HEAPED = 0.9

# A heap is major if it holds this share of the data in its interval. The split of its count is only estimated, and
# with knots closer than this share of its width, the fit could hide the error inside the interval.
MAJOR_HEAP = 0.1
STEPS_IF_HEAPED = 0.3
# Its interval is taken to reach this share of its width to each side, which stops short of the next heap's.
HEAP_REACH = 0.4

# Fewer observations than this at one value could draw no spike.
SPIKE_COUNT = 2.5
# Around more, knots are this many times the wider gap apart, so that no spline sees that value alone.
GAPS_AROUND_TIE = 1.5
# A tied value stands alone if this share of its count is in excess of its neighbours'.
LONE_SHARE = 0.8
# An excess k is two Poisson sds among k^2 / 4 observations, so an interval with k^2 / 8 on each side loses it in noise.
EXCESS_SQUARED_PER_SIDE = 8
# Each side is held to one part in this many of the data, or else to this many times the tie, lest one value make much
# of the curve stiff. For the same reason, no tie forces knots further apart than this share of the axis.
PARTS_PER_SIDE = 40
TIES_PER_SIDE = 2
WIDEST_FORCED_SPACING = 1 / 8


def least_spacing_everywhere(sketch: Sketch, ties: Ties) -> float:
    """The least knot spacing in x that the grid allows, or heaps that hold nearly all the data."""
    steps = STEPS_IF_ROUNDED if ties.rounding.resolution else STEPS_IF_EXACT
    return max(steps * ties.step, STEPS_IF_ROUNDED * ties.coarsest_step(MOSTLY_HEAPED * sketch.total))


def least_spacings_near_ties(axis: Axis, sketch: Sketch, ties: Ties, least_everywhere: float) -> tuple[Array, Array]:
    """Ascending places in u, and how far apart in u the knots must be at each."""
    heaps = ties.rounding.heaps
    if not (least_everywhere or len(heaps.values)) and sketch.ties.max() < SPIKE_COUNT:
        return np.empty(0), np.empty(0)
    at_values = np.maximum(least_everywhere, _spacings_around_ties(sketch, ties))
    as_points = ~are_wide(heaps.values, heaps.widths, axis, TYPICAL_SIZE)
    heaped = np.searchsorted(sketch.values, heaps.values[as_points])
    np.maximum.at(at_values, heaped, STEPS_IF_EXACT * heaps.widths[as_points])

    across_heaps, at_heaps = _spacings_across_major_heaps(sketch, ties)
    x = np.append(sketch.values, across_heaps)
    in_x = np.append(at_values, at_heaps)
    x, in_x = x[in_x > 0], in_x[in_x > 0]
    widest = np.where(in_x > least_everywhere, WIDEST_FORCED_SPACING, 1)
    u = axis.to_unit(x)
    order = u.argsort()
    return u[order], np.minimum(in_x * np.exp(axis.log_slope(x)), widest)[order]


def _spacings_across_major_heaps(sketch: Sketch, ties: Ties) -> tuple[Array, Array]:
    """The middle and both ends of each major heap's interval, and the least spacing in x at each of those."""
    values, heaps = sketch.values, ties.rounding.heaps
    ends = np.clip(heaps.values + np.outer([-HEAP_REACH, HEAP_REACH], heaps.widths), values[0], values[-1])
    below_low, below_high = np.interp(ends, values, sketch.counts.cumsum())
    major = heaps.counts > MAJOR_HEAP * (below_high - below_low)
    return np.concatenate([heaps.values[major], *ends[:, major]]), np.tile(STEPS_IF_HEAPED * heaps.widths[major], 3)


def _spacings_around_ties(sketch: Sketch, ties: Ties) -> Array:
    """The least spacing in x at each value, for the ties that neither heaps nor repeated rows explain."""
    values = sketch.values
    counts = ties.unheaped(sketch) / ties.repeats
    if len(values) < 2 or counts.max() < SPIKE_COUNT:
        return np.zeros(len(values))
    gaps = gaps_around(values, counts).max(axis=0)
    spacings = np.where((counts >= SPIKE_COUNT) & (gaps > ADJACENT * ties.step), GAPS_AROUND_TIE * gaps, 0)

    padded = np.pad(counts, 1)
    excess = counts - np.maximum(padded[:-2], padded[2:])
    lone = np.flatnonzero(excess >= np.maximum(SPIKE_COUNT, LONE_SHARE * counts))
    below = sketch.counts.cumsum()
    most_per_side = np.maximum(below[-1] / PARTS_PER_SIDE, TIES_PER_SIDE * sketch.ties[lone])
    per_side = np.minimum(excess[lone] ** 2 * ties.repeats / EXCESS_SQUARED_PER_SIDE, most_per_side)
    low, high = np.interp([below[lone] - sketch.counts[lone] - per_side, below[lone] + per_side], below, values)
    spacings[lone] = np.maximum(spacings[lone], high - low)
    return spacings
