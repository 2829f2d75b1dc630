"""The maps from x to [0, 1] that are worth trying on a sample."""

import math

import numpy as np

from fastlap._types import Array
from fastlap.bases.axes import Axis, PeriodicAxis, TailedAxis
from fastlap.inference.density.sketch import Sketch

TAIL_COUNT = 10  # the extreme observations whose spacing sets a tail's width
NEAR = 4  # a bound within this many tail widths of the data is where the density really ends
# An asinh map is tried around the densest part of the data, for each of these shares of them, if the range is more
# than this many times as wide as that part.
DENSE_PARTS = {0.5: 8, 0.1: 100}


def periodic_axis(low: float, high: float, period: float, bounds: tuple[float, float] | None) -> PeriodicAxis:
    """One period: `bounds` if given, or else from zero, unless the data are centred on zero."""
    if bounds is None:
        start = -period / 2 if -period / 2 <= low < 0 and high <= period / 2 else 0.0
        return PeriodicAxis(start, start + period)
    if not math.isclose(bounds[1] - bounds[0], period):
        raise ValueError(f"bounds={bounds} must span exactly one period={period:g}; or leave bounds out.")
    return PeriodicAxis(*bounds)


def candidate_axes(sketch: Sketch, bounds: tuple[float, float], step: float, least_scale: float) -> list[Axis]:
    """The linear map first. `step` is what the data were rounded to, or zero."""
    low, high = max(sketch.values[0] - step / 2, bounds[0]), min(sketch.values[-1] + step / 2, bounds[1])
    if low == high:
        return [Axis(*bounds)]
    maps = [(low + (high - low) / 2, high - low, False)]
    for share, ratio in DENSE_PARTS.items() if len(sketch.values) > 2 else ():
        start, end = sketch.shortest_interval(share)
        scale = max(end - start, least_scale)
        if high - low > ratio * scale and scale < maps[-1][1] / 2:
            maps.append((start + (end - start) / 2, scale, True))
    return [_tailed_axis(sketch, bounds, (low, high), *choice) for choice in maps]


def _tailed_axis(
    sketch: Sketch, bounds: tuple[float, float], data: tuple[float, float], centre: float, scale: float, compress: bool
) -> TailedAxis:
    stretch = TailedAxis(bounds, centre, scale, compress, data, (1, 1)).stretch
    t, ends, limits = stretch(sketch.values), stretch(np.array(data)), stretch(np.array(bounds))
    widths = (
        _tail_width(t - ends[0], sketch.counts, ends[1] - ends[0]),
        _tail_width(ends[1] - t[::-1], sketch.counts[::-1], ends[1] - ends[0]),
    )
    low, high = np.where(np.abs(limits - ends) <= NEAR * np.array(widths), bounds, data)
    return TailedAxis(bounds, centre, scale, compress, (low, high), widths)


def _tail_width(depths: Array, counts: Array, span: float) -> float:
    """Twice the mean excess of the most extreme observations, which lie at these depths into the data.

    The mean excess is the scale of an exponential tail, and the slope of tanh(t / width) decays at 2 / width.
    """
    wanted, seen = min(TAIL_COUNT, counts.sum() / 2), counts.cumsum()
    last = min(int(np.searchsorted(seen, wanted * (1 - 1e-9))), len(counts) - 1)
    threshold = depths[last + 1] if last + 1 < len(counts) else span
    excess = float(np.average(threshold - depths[: last + 1], weights=counts[: last + 1]))
    return max(2 * excess * wanted / seen[last], 1e-9 * span)  # ties may have carried `seen` far past `wanted`
