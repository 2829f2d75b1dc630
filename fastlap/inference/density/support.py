"""The maps from x to [0, 1] that are worth trying on a sample."""

import math

import numpy as np

from fastlap._types import Array
from fastlap.bases.axes import Asinh, Axis, Linear, PeriodicAxis, TailedAxis
from fastlap.inference.density.sketch import Sketch

TAIL_COUNT = 10  # the extreme observations whose spacing sets a tail's width
NEAR = 4  # a bound within this many tail widths of the data is where the density really ends
# An asinh is tried around the densest part of the data, for each of these shares of them, if the range is more than
# this many times as wide as that part.
DENSE_PARTS = {0.5: 8, 0.1: 100}
# A linear map is not tried if the range is this many times the densest half, which it would leave between two knots.
TOO_WIDE = 200
WIDE_GAP = 0.1  # of the range of the central 98%
LEAST_CLUSTER = 0.01  # of the sample


def periodic_axis(low: float, high: float, period: float, bounds: tuple[float, float] | None) -> PeriodicAxis:
    """One period: `bounds` if given, or else from zero, unless the data are centred on zero."""
    if bounds is None:
        start = -period / 2 if -period / 2 <= low < 0 and high <= period / 2 else 0.0
        return PeriodicAxis(start, start + period)
    if not math.isclose(bounds[1] - bounds[0], period):
        raise ValueError(f"bounds={bounds} must span exactly one period={period:g}; or leave bounds out.")
    return PeriodicAxis(*bounds)


def candidate_axes(sketch: Sketch, bounds: tuple[float, float], step: float, least_scale: float) -> list[Axis]:
    """Plainest first. `step` is what the data were rounded to, or zero."""
    low, high = max(sketch.values[0] - step / 2, bounds[0]), min(sketch.values[-1] + step / 2, bounds[1])
    if low == high:
        return [Axis(*bounds)]
    warps: list[Linear | Asinh] = []
    if len(sketch.values) > 2:
        scales = [high - low]
        for share, ratio in DENSE_PARTS.items():
            centre, scale = _densest(sketch, share, least_scale)
            if high - low > ratio * scale and scale < scales[-1] / 2:
                warps.append(Asinh(np.array([centre]), np.array([scale])))
                scales.append(scale)
    if not warps or high - low < TOO_WIDE * _densest(sketch, 0.5, least_scale)[1]:
        warps.insert(0, Linear(low + (high - low) / 2, high - low))
    if len(clusters := _clusters(sketch)) > 1:
        centres, widths = np.array([_densest(cluster, 0.5, least_scale) for cluster in clusters]).T
        if (np.diff(centres) > DENSE_PARTS[0.5] * np.maximum(widths[:-1], widths[1:])).all():
            warps.append(Asinh(centres, widths))
    return [_tailed_axis(sketch, bounds, (low, high), warp) for warp in warps]


def _densest(sketch: Sketch, share: float, least_width: float) -> tuple[float, float]:
    """The centre and the width of the shortest interval with this share of the sample."""
    start, end = sketch.shortest_interval(share)
    return start + (end - start) / 2, max(end - start, least_width)


def _clusters(sketch: Sketch) -> list[Sketch]:
    """The sample cut at its wide gaps, without the pieces that are only a few stray values."""
    shares = sketch.counts.cumsum() / sketch.counts.sum()
    low, high = sketch.values[np.searchsorted(shares, [LEAST_CLUSTER * (1 - 1e-9), 1 - LEAST_CLUSTER * (1 - 1e-9)])]
    cuts = np.flatnonzero(np.diff(sketch.values) > WIDE_GAP * (high - low)) + 1
    pieces = map(Sketch, np.split(sketch.values, cuts), np.split(sketch.counts, cuts))
    least = max(5, LEAST_CLUSTER * sketch.counts.sum())
    return [piece for piece in pieces if len(piece.values) > 2 and piece.counts.sum() >= least]


def _tailed_axis(
    sketch: Sketch, bounds: tuple[float, float], data: tuple[float, float], warp: Linear | Asinh
) -> TailedAxis:
    with np.errstate(over="ignore"):
        t, ends, limits = warp(sketch.values), warp(np.array(data)), warp(np.array(bounds))
    widths = (
        _tail_width(t - ends[0], sketch.counts, ends[1] - ends[0]),
        _tail_width(ends[1] - t[::-1], sketch.counts[::-1], ends[1] - ends[0]),
    )
    low, high = np.where(np.abs(limits - ends) <= NEAR * np.array(widths), bounds, data)
    return TailedAxis(bounds, warp, (low, high), widths)


def _tail_width(depths: Array, counts: Array, span: float) -> float:
    """Twice the mean excess of the most extreme observations, which lie at these depths into the data.

    The mean excess is the scale of an exponential tail, and the slope of tanh(t / width) decays at 2 / width.
    """
    wanted, seen = min(TAIL_COUNT, counts.sum() / 2), counts.cumsum()
    last = min(int(np.searchsorted(seen, wanted * (1 - 1e-9))), len(counts) - 1)
    threshold = depths[last + 1] if last + 1 < len(counts) else span
    excess = float(np.average(threshold - depths[: last + 1], weights=counts[: last + 1]))
    return max(2 * excess * wanted / seen[last], 1e-9 * span)  # ties may have carried `seen` far past `wanted`
