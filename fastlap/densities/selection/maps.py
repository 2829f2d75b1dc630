"""The maps from x to u in [0, 1] that are worth trying on a sample, each with the log of its prior odds.

Such a map is an `Axis`. It warps x to t (linearly, by an asinh or by a log), is linear in t across the data, and levels
off in a tail beyond each end. Throughout, `step` is what the data were rounded to, or zero, and `least_scale` is the
narrowest feature that a map may magnify.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastlap._util.tally import sums_before
from fastlap._util.types import Array, Indices
from fastlap.bases.axes import Axis, FocusedAxis, JoinedAxis, PeriodicAxis, TailedAxis
from fastlap.bases.warps import Asinh, Linear, Logarithm, Warp
from fastlap.densities.data.column import Column
from fastlap.densities.data.options import LARGEST
from fastlap.densities.data.sketch import COUNT_ROUNDING, Sketch


class DensePart(NamedTuple):
    """The shortest interval with this `share` of the data and `least_values` distinct values. An asinh is tried around
    it if the range of the data is more than `range_ratio` times as wide.
    """

    share: float
    least_values: int
    range_ratio: float


# The first finds long tails: for 1e5 normal values the ratio is under 7. The second finds a sharp peak or a pole.
DENSE_PARTS = (DensePart(0.5, 2, 8), DensePart(0.1, 6, 300))
# The ratio needed is multiplied by 1 + this / n, since in a small sample it is noisy.
NOISY_SAMPLE_SIZE = 20
# Past 10 to this power it also grows, since even light tails then reach that far and the knots can follow them.
LARGE_SAMPLE_DIGITS = 5
# A further asinh must magnify this many times more than the last warp, to be worth a search of its own.
LEAST_MAGNIFICATION = 2
# It magnifies at most one over this, or x / scale could overflow.
LEAST_RELATIVE_SCALE = 1e-200
# A linear map is not tried if the range is this many times the densest half, which it would leave between two knots.
TOO_WIDE = 200
# A value is close to a bound if it lies within this share of the way from there to the median. A free tail would then
# put visible mass beyond the bound.
CLOSE_TO_BOUND = 0.2

# This many extreme observations set the width of a tail. Fewer would be noisy, and more would not be the tail.
TAIL_COUNT = 10
# A bound within this many tail widths of the data is where the density really ends. By then a tail is all but empty.
BOUND_IN_REACH = 4
# No tail is narrower than this share of the data's span, which keeps the map invertible in floating point.
LEAST_TAIL_WIDTH = 1e-9
# The k-th value from an end lies at a quarter of the depth of the 4k-th at an edge, and at two thirds of it in a tail.
# Below this ratio the end is taken as abrupt.
ABRUPT_RATIO = 0.36
# There k is half the root of n, but at most this, which keeps the test local. It needs a sample of more than 4k.
MOST_EDGE_COUNT = 100
LEAST_FOR_EDGE = 5 * TAIL_COUNT
# An abrupt end gets a map of its own only if its tail is this many times narrower than the usual one.
LEAST_SHARPENING = 2
# That map costs this many nats, since any sample gains some evidence if the map stops where it does.
EDGE_COST = 4.0
# It costs this over sqrt(n) more, since a small sample cannot tell a steep rise from an edge, and the bands of a false
# edge miss the rise. Without this and the full width of an edge's tail, 4 in 5 lognormal samples of 100 had one.
SMALL_SAMPLE_EDGE_COST = 20.0
# A second abrupt end adds only this, since a law with one edge often has two.
SECOND_EDGE_COST = 2.0

# Clusters are split by gaps this many times the spacings on their two sides together, which chance all but never gives.
WIDE_GAP = 25
# Each cluster needs knots of its own, so only this many gaps are used, from among this many of the widest.
MAX_GAPS = 7
GAPS_TRIED = 4 * MAX_GAPS
# A cluster gets at least this share of [0, 1], however few data it has, so that knots can resolve it.
LEAST_CLUSTER_SHARE = 0.05

# Periodic data with a smaller sd than this, in radians, are spread out to about this. They then fill half the circle.
CONCENTRATED = 0.5


def axes_for_column(column: Column) -> dict[Axis, float]:
    """The maps to try on a column, plainest first."""
    ties = column.ties
    step = ties.rounding.resolution or 0
    if column.period and column.reported_period:
        return {_periodic_axis(column.sketch, column.period, column.reported_period, step): 0}
    distinct_rows = column.row_sketch.thinned(ties.repeats)
    return candidate_axes(distinct_rows, column.support, step, ties.least_scale, column.piles)


def candidate_axes(
    sketch: Sketch, bounds: tuple[float, float], step: float, least_scale: float, piles: Sequence[float] = ()
) -> dict[Axis, float]:
    """The maps to try on data without a period, plainest first. Tails start right at any `piles`."""
    if len(sketch.values) == 1 and not step:
        return {Axis(*bounds): 0}
    warps: list[Warp] = [*_linear_and_asinh(sketch, bounds, step, least_scale)]
    warps += _logarithms(sketch, bounds, least_scale)
    axes: dict[Axis, float] = {}
    for warp in warps:
        axes.update(_with_tails(sketch, bounds, step, warp, piles))
    cuts = _cuts_between_clusters(sketch)
    if cuts:
        axes[_joined_axis(sketch, cuts, bounds, step, least_scale, piles)] = 0
    return axes


def _periodic_axis(sketch: Sketch, period: float, bounds: tuple[float, float], step: float) -> Axis:
    """The plain map of a period, or for concentrated data one that magnifies around their circular mean."""
    resultant = np.average(np.exp(2j * np.pi / period * sketch.values), weights=sketch.counts)
    sd_in_radians = max(math.sqrt(max(2 - 2 * abs(resultant), 0)), 2 * np.pi * step / period)
    if len(sketch.values) == 1 or not 0 < sd_in_radians < CONCENTRATED:
        return PeriodicAxis(*bounds)
    centre = period * float(np.angle(resultant)) / (2 * np.pi)
    return FocusedAxis(*bounds, centre, sd_in_radians / CONCENTRATED)


def _linear_and_asinh(sketch: Sketch, bounds: tuple[float, float], step: float, least_scale: float) -> list[Linear]:
    """The linear warp, and an asinh around each dense part that is narrow beside the range."""
    low = max(sketch.values[0] - step / 2, bounds[0])
    high = min(sketch.values[-1] + step / 2, bounds[1])
    span = high - low
    warps = [Linear(low + span / 2, span)]
    total = sketch.total
    size_factor = max(1 + NOISY_SAMPLE_SIZE / total, (math.log10(total) / LARGE_SAMPLE_DIGITS) ** 2)
    for part in DENSE_PARTS:
        if len(sketch.values) <= part.least_values:
            continue
        start, end = sketch.shortest_interval(part.share, part.least_values)
        scale = max(end - start, least_scale, LEAST_RELATIVE_SCALE * span)
        if span > part.range_ratio * scale * size_factor and scale < warps[-1].scale / LEAST_MAGNIFICATION:
            warps.append(Asinh(start + (end - start) / 2, scale))
    if len(warps) > 1 and span > TOO_WIDE * warps[1].scale:
        return warps[1:]
    return warps


def _logarithms(sketch: Sketch, bounds: tuple[float, float], least_scale: float) -> list[Logarithm]:
    """The log of the distance to each bound that the data come close to, where the density may behave as a power."""
    if bounds == (-math.inf, math.inf):
        return []
    low_margin = _log_margin(np.abs(sketch.values - bounds[0]), sketch.counts, least_scale)
    high_margin = _log_margin(np.abs(sketch.values - bounds[1])[::-1], sketch.counts[::-1], least_scale)
    if not (low_margin or high_margin):
        return []
    ends = (bounds[0] if low_margin else -math.inf, bounds[1] if high_margin else math.inf)
    return [Logarithm(ends, (low_margin, high_margin))]


def _log_margin(distances: Array, counts: Array, least_scale: float) -> float:
    """How near to a bound the log should reach, for data at these ascending distances; or zero if they keep away.

    It stops where the data can no longer tell: at the nearest value, or past as many again as lie on the bound.
    """
    seen = counts.cumsum()
    median = distances[np.searchsorted(seen, seen[-1] / 2)]
    if len(seen) <= TAIL_COUNT or not distances[0] < CLOSE_TO_BOUND * median:
        return 0.0
    nearest = 0
    if distances[0] == 0:
        nearest = min(int(np.searchsorted(seen, 2 * seen[0])), len(seen) - 1)
    return max(distances[nearest], least_scale, 1 / LARGEST)


def _with_tails(
    sketch: Sketch, bounds: tuple[float, float], step: float, warp: Warp, piles: Sequence[float]
) -> list[tuple[TailedAxis, float]]:
    """A map with tails as wide as the data's last spacings; and if those seem to end abruptly, one that does too."""
    values, counts = sketch.values, sketch.counts
    with np.errstate(over="ignore"):
        lows, highs = np.clip([values - step / 2, values + step / 2], *bounds)  # the ends of each rounding interval
        if values[0] in piles:
            lows[0] = values[0]
        if values[-1] in piles:
            highs[-1] = values[-1]
        t, lows_in_t, highs_in_t = warp(values), warp(lows), warp(highs)
        bounds_in_t = warp(np.array(bounds))
    first, last = lows_in_t[0], highs_in_t[-1]
    span = last - first

    widths = np.array([_tail_width(t - first, counts, span), _tail_width(last - t[::-1], counts[::-1], span)])
    reaches_bound = np.abs(bounds_in_t - [first, last]) <= BOUND_IN_REACH * widths
    low, high = np.where(reaches_bound, bounds, (lows[0], highs[-1]))
    axes = [(TailedAxis(bounds, warp, (low, high), (widths[0], widths[1])), 0.0)]

    edges = [_edge_width(highs_in_t - first, counts), _edge_width(last - lows_in_t[::-1], counts[::-1])]
    narrow = np.where(reaches_bound, widths, np.clip(edges, LEAST_TAIL_WIDTH * span, widths))
    abrupt_ends = int((narrow < widths / LEAST_SHARPENING).sum())
    if abrupt_ends:
        cost = EDGE_COST + SMALL_SAMPLE_EDGE_COST / math.sqrt(sketch.total) + SECOND_EDGE_COST * (abrupt_ends - 1)
        axes.append((TailedAxis(bounds, warp, (low, high), (narrow[0], narrow[1])), -cost))
    return axes


def _tail_width(depths: Array, counts: Array, span: float) -> float:
    """Twice the mean excess of the most extreme observations, which lie at these depths into the data.

    The mean excess is the scale of an exponential tail, and the slope of tanh(t / width) decays at 2 / width.
    """
    wanted = min(TAIL_COUNT, counts.sum() / 2)
    seen = counts.cumsum()
    last = min(int(np.searchsorted(seen, wanted * (1 - COUNT_ROUNDING))), len(counts) - 1)
    threshold = depths[last + 1] if last + 1 < len(counts) else span
    excess = float((threshold - depths[: last + 1]) @ counts[: last + 1] / seen[last])
    return max(2 * excess * wanted / seen[last], LEAST_TAIL_WIDTH * span)  # ties may carry `seen` far past `wanted`


def _edge_width(depths: Array, counts: Array) -> float:
    """Twice the spacing of the most extreme observations if they do not thin out, and otherwise infinity.

    The true edge lies an exponential distance past them, whose mean is that spacing. The tail then decays as its law.
    """
    seen = sums_before(counts)
    k = min(max(math.sqrt(seen[-1]) / 2, TAIL_COUNT), MOST_EDGE_COUNT)
    near, far = np.interp([k, 4 * k], seen, np.append(0, depths))
    return 2 * near / k if near < ABRUPT_RATIO * far and seen[-1] >= LEAST_FOR_EDGE else math.inf


def _cuts_between_clusters(sketch: Sketch) -> list[int]:
    """The index of the first value after each gap that is far wider than the spacing on either side of it.

    Each cluster keeps two values or more, and enough observations to set the width of its tails.
    """
    values = sketch.values
    gaps = np.diff(values)
    below = sums_before(sketch.counts)
    inner = np.flatnonzero(np.minimum(below[1:-1], below[-1] - below[1:-1]) >= TAIL_COUNT) + 1
    tried = _widest_first(inner, gaps[inner - 1], GAPS_TRIED)
    # Most samples have no cut, as this weaker form of the test below shows for all the gaps at once.
    reaches = values.take(np.add.outer([-TAIL_COUNT, -1, 0, TAIL_COUNT - 1], tried), mode="clip")
    if not (gaps[tried - 1] * TAIL_COUNT > WIDE_GAP * (reaches[1] - reaches[0] + reaches[3] - reaches[2])).any():
        return []
    cuts: list[int] = []
    for cut in tried.tolist():
        start = max((other for other in cuts if other < cut), default=0)
        end = min((other for other in cuts if other > cut), default=len(values))
        if min(cut - start, end - cut) < 2 or min(below[cut] - below[start], below[end] - below[cut]) < TAIL_COUNT:
            continue
        first = max(start, cut - TAIL_COUNT)
        last = min(end, cut + TAIL_COUNT) - 1
        spacing_below = (values[cut - 1] - values[first]) / (cut - 1 - first)
        spacing_above = (values[last] - values[cut]) / (last - cut)
        if gaps[cut - 1] > WIDE_GAP * (spacing_below + spacing_above) and len(cuts) < MAX_GAPS:
            cuts.append(cut)
    return sorted(cuts)


def _widest_first(places: Indices, gaps: Array, count: int) -> Indices:
    """The places of this many of the widest gaps."""
    wide = gaps >= (np.partition(gaps, -count)[-count] if len(gaps) > count else 0)
    return places[wide][np.argsort(-gaps[wide], kind="stable")[:count]]


def _joined_axis(
    sketch: Sketch,
    cuts: list[int],
    bounds: tuple[float, float],
    step: float,
    least_scale: float,
    piles: Sequence[float],
) -> JoinedAxis:
    """A map for each cluster, joined in the middle of each gap."""
    joins = [bounds[0], *((sketch.values[cut - 1] + sketch.values[cut]) / 2 for cut in cuts), bounds[1]]
    pieces, totals = [], []
    for (start, end), ends in zip(itertools.pairwise([0, *cuts, None]), itertools.pairwise(joins), strict=True):
        cluster = Sketch(*(field[start:end] for field in sketch))
        most_magnifying = _linear_and_asinh(cluster, ends, step, least_scale)[-1]
        piece, _ = _with_tails(cluster, ends, step, most_magnifying, piles)[0]
        pieces.append(piece)
        totals.append(cluster.total)
    # Exact shares would fit the clusters' masses outside the model, and the bands would miss their uncertainty.
    tenths = np.round(np.array(totals) / sketch.total + COUNT_ROUNDING, 1)
    return JoinedAxis(pieces, np.maximum(tenths, LEAST_CLUSTER_SHARE))
