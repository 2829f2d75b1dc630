"""The maps for censored data. Each ends at the horizons, and is joined there to a tail for all that lies beyond.

The spline is flat across such a tail, as a `ShelvedSpline`. So the data set its probability, and the map its shape.
"""

import math

import numpy as np

from fastlap.bases.axes import Axis, JoinedAxis, TailedAxis
from fastlap.bases.warps import Linear
from fastlap.densities.data.column import Column
from fastlap.densities.data.product_limit import ProductLimit
from fastlap.densities.data.sketch import COUNT_ROUNDING
from fastlap.densities.selection.maps import LEAST_TAIL_WIDTH, TAIL_COUNT, axes_for_column

# A tail has the length in u that keeps the slope of the map continuous, but at most this many times that of the data.
LONGEST_TAIL = 1.0
# That is rounded to a multiple of this, a power of two, so that the tail starts where a knot can lie.
TAIL_UNIT = 2**-12
# Where the warp is a log, an endless tail is at most this wide, which makes it fall as 1 / x^3. Any wider, and the
# fitted quantiles beyond the data would be astronomical.
WIDEST_LOG_TAIL = 1.0
# The join lies this share of the range of the data past the horizon, so that a value on the horizon is clear of it.
JOIN_MARGIN = 1e-9

# The prior sd of the jump in the log density at a join. After a last event the likelihood alone would put nothing in
# the tail, as Kaplan and Meier do, so the jump is held small. It grows by one for each so many censored rows beyond the
# last event. Those show that there is a tail, which may lie far off, as when some never have the event.
LEAST_JUMP_SD = 1.0
ROWS_PER_JUMP_SD = 4.0
MOST_JUMP_SD = 20.0


def candidate_maps(column: Column) -> dict[Axis, float]:
    """The maps to try on one column, plainest first, each with the log of its prior odds."""
    axes = axes_for_column(column)
    distinct: dict[object, tuple[Axis, float]] = {}
    for axis, log_odds in axes.items():
        key: object = axis
        if any(shelves(column)):
            assert isinstance(axis, TailedAxis | JoinedAxis)
            axis = _with_tails(axis, column)
            # A map that differed from an earlier one only by an abrupt end at a horizon is now the same.
            key = tuple((piece.warp, piece.core, piece.widths) for piece in axis.pieces)
        distinct.setdefault(key, (axis, log_odds))
    return dict(distinct.values())


def shelves(column: Column) -> tuple[bool, bool]:
    """Whether the maps have a tail beyond the low horizon, and beyond the high one. A bound may leave no room."""
    low, high = _joins(column)
    return column.support[0] < low, high < column.support[1]


def jump_sds(column: Column) -> tuple[float, float]:
    """The prior sds of the jump in the log density at the low and at the high join, or zero where there is no tail."""
    if not column.censored.total:
        return 0.0, 0.0
    left, right, _ = column.censored
    first, last = column.sketch.values[[0, -1]] + np.array([0.5, -0.5]) * column.ties.step
    outermost = np.array([left.counts[left.values <= first].sum(), right.counts[right.values >= last].sum()])
    sds = np.minimum(np.hypot(LEAST_JUMP_SD, outermost / column.ties.repeats / ROWS_PER_JUMP_SD), MOST_JUMP_SD)
    low, high = (sds * shelves(column)).tolist()
    return low, high


def inner_ends(axis: Axis, column: Column) -> tuple[float, float]:
    """Where in u the low tail of one of the `candidate_maps` ends, and the high one starts. Without them, 0 and 1."""
    low, high = shelves(column)
    if not isinstance(axis, JoinedAxis):
        return 0.0, 1.0
    return float(low * axis.lengths[0]), float(1 - high * axis.lengths[-1])


def _joins(column: Column) -> tuple[float, float]:
    low, high = column.censored.horizons
    margin = JOIN_MARGIN * float(column.row_sketch.values[-1] - column.row_sketch.values[0])
    return math.nextafter(low - margin, -math.inf), math.nextafter(high + margin, math.inf)


def _with_tails(axis: TailedAxis | JoinedAxis, column: Column) -> JoinedAxis:
    assert column.product_limit is not None
    pieces, lengths = (list(axis.pieces), axis.lengths) if isinstance(axis, JoinedAxis) else ([axis], np.ones(1))
    lengths = lengths / lengths.sum()
    joins, sides = _joins(column), np.flatnonzero(shelves(column)).tolist()
    for side in sides:
        pieces[-side] = _ending_at(pieces[-side], side, joins[side])
    tails: list[list[TailedAxis]] = [[], []]
    tail_lengths = np.zeros(2)
    for side in sides:
        last, join = pieces[-side], joins[side]
        width = _tail_width(last, side, column.product_limit, column.ties.repeats)
        ends = (join, axis.high) if side else (axis.low, join)
        tail, at_join = TailedAxis(ends, last.warp, (join, join), (width, width)), np.array([join])
        same_slope = lengths[-side] * np.exp(last.log_slope(at_join) - tail.log_slope(at_join)).item()
        if type(last.warp) is not Linear and width > WIDEST_LOG_TAIL and math.isinf(ends[side]):
            tail = TailedAxis(ends, last.warp, (join, join), (WIDEST_LOG_TAIL, WIDEST_LOG_TAIL))
        tails[side], tail_lengths[side] = [tail], np.clip(same_slope, TAIL_UNIT, LONGEST_TAIL)
    low, high = TAIL_UNIT * np.ceil(tail_lengths / (1 + tail_lengths.sum()) / TAIL_UNIT - COUNT_ROUNDING)
    lengths = np.concatenate([[low], (1 - low - high) * lengths, [high]])
    return JoinedAxis([*tails[0], *pieces, *tails[1]], lengths[lengths > 0])


def _ending_at(axis: TailedAxis, side: int, end: float) -> TailedAxis:
    """The same map, but with its core running up to a bound on the low (0) or the high (1) side."""

    def changed(pair: tuple[float, float], value: float) -> tuple[float, float]:
        return (pair[0], value) if side else (value, pair[1])

    return TailedAxis(changed(axis.bounds, end), axis.warp, changed(axis.core, end), axis.widths)


def _tail_width(axis: TailedAxis, side: int, estimate: ProductLimit, repeats: float) -> float:
    """One over the hazard in t of the last exact values, which makes the fitted density about continuous at the join.

    That is their exposure over their probability. It reads about the root of their number.
    """
    outwards = slice(None, None, 1 if side else -1)
    t, masses = axis.warp(np.clip(estimate.places, *axis.core))[outwards], estimate.masses[outwards]
    from_end = (estimate.exact[outwards] / repeats)[::-1].cumsum()[::-1]
    wanted = min(max(TAIL_COUNT, math.sqrt(from_end[0])), from_end[0] / 2)
    first = max(int(np.count_nonzero(from_end >= wanted)) - 2, 0)
    depths, masses = np.abs(t[first:] - t[first]), masses[first:]
    exposure = depths @ masses + depths[-1] * estimate.beyond[side]
    return max(float(exposure / (masses[1:].sum() or 1)), LEAST_TAIL_WIDTH * float(np.ptp(t)))
