"""One pass over a large sample that serves every map which is tried on it.

The pass keeps cubic moments in bins that double in width with each octave of distance from a centre, as those of an
asinh or a log map about do. On each map, a few weighted points for each bin then stand in for the sample.

They give the exact sum of any function that is a cubic in x within each bin. A spline on a map departs from that only
where a knot divides a bin, and then by about a thousandth of (the bin's width / the knots' spacing)^3.
"""

import functools
import math
from collections.abc import Collection, Iterator

import numpy as np

from fastlap._core.density.spreading import spread
from fastlap._util.sources import InMemory
from fastlap._util.types import Array, Curve, SimpleMap
from fastlap.bases.axes import LEAST_INVERTIBLE_SCALE, Axis, JoinedAxis, TailedAxis
from fastlap.bases.moments import SHORT_MOMENT_DEGREE, bin_moments
from fastlap.bases.warps import Asinh, Linear, Logarithm, Warp
from fastlap.densities.data.column import Column
from fastlap.densities.data.observations import Observations

# With fewer distinct observations than this, a pass for each map takes no longer.
LEAST_GRADED = 2**20
# A map gets its own pass if a bin spans more than this many of that map's bins, so that it loses sight of no feature.
MOST_BINS_SPANNED = 4
# A bin of at most this many observations may span this many, since knots keep far apart where the data are so sparse.
SPARSE_COUNT = 64
MOST_SPANNED_IF_SPARSE = 16
# A bin must be this wide beside its distance from zero, so that floats place its points to a millionth of it.
LEAST_RELATIVE_WIDTH = 1e-10


def stand_ins(column: Column, axes: Collection[Axis], bins: int) -> Iterator[Observations]:
    """For each map in turn, observations that have the column's cubic moments in this many equal bins of u."""
    observations = column.condensed
    pieces = [piece for axis in axes for piece in (axis.pieces if isinstance(axis, JoinedAxis) else [axis])]
    warps = [piece.warp for piece in pieces if isinstance(piece, TailedAxis)]
    is_worthwhile = len(warps) > 1 or any(type(warp) is not Linear for warp in warps)
    grading = _grading(observations, warps, bins) if is_worthwhile and _is_large_and_exact(column) else None
    if grading is None:
        yield from [observations] * len(axes)
        return
    to_unit, edges = grading
    moments = observations.reduce(functools.partial(bin_moments, bins, SHORT_MOMENT_DEGREE, to_unit=to_unit))
    counts = moments[:, 0] / column.ties.repeats
    most_spanned = np.select([counts > SPARSE_COUNT, counts > 0], [MOST_BINS_SPANNED, MOST_SPANNED_IF_SPARSE], np.inf)
    low, high = observations.low, observations.high
    for axis in axes:
        spans = bins * np.diff(axis.to_unit(np.clip(edges, low, high)))
        if np.any(spans > most_spanned):
            yield observations
        else:
            points = spread(moments, edges, low, high, axis.from_unit(np.arange(bins) / bins))
            yield observations.replaced_by(InMemory(points, threads=1))


def _is_large_and_exact(column: Column) -> bool:
    """Rounding intervals are counted at the values themselves, which the points do not keep."""
    resolution, heaps, steps = column.ties.rounding
    has_intervals = resolution or len(heaps.values) or len(steps.values)
    return not has_intervals and column.row_sketch.hidden.sum() >= LEAST_GRADED * column.ties.repeats


def _focus(warp: Warp, low: float, high: float) -> tuple[float, float]:
    """The place that a warp magnifies most for data in this range, and how far from there it is about linear."""
    if isinstance(warp, Asinh):
        return warp.centre, warp.scale
    if isinstance(warp, Logarithm):
        if math.isfinite(warp.bounds[0]):
            return low, low - warp.bounds[0] + warp.margins[0]
        return high, warp.bounds[1] - high + warp.margins[1]
    return low, high - low


@np.errstate(over="ignore", invalid="ignore")
def _grading(observations: Observations, warps: list[Warp], bins: int) -> tuple[SimpleMap, Array] | None:
    """A map that follows the most magnifying warp, and the edges in x of its equal bins, unless floats cannot hold it.

    Each octave has a whole number of bins, so the map is linear within each.
    """
    low, high = observations.low, observations.high
    centre, scale = min((_focus(warp, low, high) for warp in warps), key=lambda focus: focus[1])
    if scale < LEAST_INVERTIBLE_SCALE or not math.isfinite((high - low) / scale):
        return None
    t = (np.array([low, high]) - centre) / scale
    fractions, exponents = np.frexp(1 + np.abs(t))
    first, last = np.sign(t) * (exponents - 2 + 2 * fractions)
    per_octave = math.floor((bins - 2) / (last - first))
    below_centre = math.ceil(-first * per_octave)

    octaves = (np.arange(bins + 1) - below_centre) / per_octave
    whole = np.floor(np.abs(octaves))
    edges = centre + scale * np.sign(octaves) * (np.exp2(whole) * (1 + np.abs(octaves) - whole) - 1)
    if not np.all(np.diff(edges) > LEAST_RELATIVE_WIDTH * np.abs(edges[1:])):
        return None
    return SimpleMap(centre, 1 / scale, per_octave / bins, below_centre / bins, Curve.OCTAVES), edges
