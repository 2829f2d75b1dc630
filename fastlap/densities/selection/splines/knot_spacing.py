"""How close knots may come, if a spline is to chase neither the rounding of the data nor their ties."""

import numpy as np

from fastlap._util.types import Array
from fastlap.bases.axes import Axis
from fastlap.densities.data.grids import grid_gaps
from fastlap.densities.data.placement import are_wide
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import Ties

# The least knot spacing in rounding steps. Any less would leave the shape within an interval free, on a thin, curved
# ridge of the posterior; or, for data that are taken as exact, would chase the grid.
STEPS_IF_ROUNDED, STEPS_IF_EXACT = 0.7, 2.0
STEPS_IF_HEAPED, MAJOR_HEAP = 0.3, 0.1  # for a heap that holds this share of the data in its interval
TYPICAL_SIZE = 64  # of a basis, for judging which rounding intervals are narrow
TIED = 2.5  # fewer observations at one value could draw no spike


def least_everywhere(sketch: Sketch, ties: Ties) -> float:
    """In x, by the grid, or by heaps that hold nearly all the data."""
    steps = STEPS_IF_ROUNDED if ties.rounding.resolution else STEPS_IF_EXACT
    return max(steps * ties.step, STEPS_IF_ROUNDED * ties.width(float(sketch.counts.sum()), 0.9))


def least_spacings(axis: Axis, sketch: Sketch, ties: Ties, least_in_x: float) -> tuple[Array, Array]:
    """Places in u, and how far apart knots must be there."""
    values, heaps, below = sketch.values, ties.rounding.heaps, sketch.counts.cumsum()
    heaped = np.searchsorted(values, heaps.values)
    least = np.maximum(least_in_x, _around_ties(sketch, ties))
    np.maximum.at(
        least, heaped, STEPS_IF_EXACT * heaps.widths * ~are_wide(heaps.values, heaps.widths, axis, TYPICAL_SIZE)
    )
    # The split of a heap's count is only estimated, and the fit could hide the error inside its interval.
    ends = np.clip(heaps.values + np.outer([-0.4, 0.4], heaps.widths), values[0], values[-1])
    major = heaps.counts > MAJOR_HEAP * np.diff(np.interp(ends, values, below), axis=0)[0]
    x = np.concatenate([values, heaps.values[major], *ends[:, major]])
    least = np.append(least, np.tile(STEPS_IF_HEAPED * heaps.widths[major], 3))
    x, least = x[least > 0], least[least > 0]
    return axis.to_unit(x), np.minimum(least * np.exp(axis.log_slope(x)), np.where(least > least_in_x, 1 / 8, 1))


def _around_ties(sketch: Sketch, ties: Ties) -> Array:
    """In x: past the gaps beside each tied value, and if it stands out, far enough for it to be lost in noise."""
    values, counts = sketch.values, ties.unheaped(sketch) / ties.repeats
    if len(values) < 2 or counts.max() < TIED:
        return np.zeros(len(values))
    gaps, beside = grid_gaps(values, counts).max(axis=0), np.pad(counts, 1)
    least = np.where((counts >= TIED) & (gaps > 1.5 * ties.step), 1.5 * gaps, 0)
    below, excess = sketch.counts.cumsum(), counts - np.maximum(beside[:-2], beside[2:])
    lone = np.flatnonzero(excess >= np.maximum(TIED, 0.8 * counts))
    reach = np.minimum(excess[lone] ** 2 * ties.repeats / 8, np.maximum(below[-1] / 40, 2 * sketch.ties[lone]))
    low, high = np.interp([below[lone] - sketch.counts[lone] - reach, below[lone] + reach], below, values)
    least[lone] = np.maximum(least[lone], high - low)
    return least
