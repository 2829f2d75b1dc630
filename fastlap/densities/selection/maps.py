"""The maps from x to [0, 1] that are worth trying on a sample, each with the log of its prior odds."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.bases.axes import Axis, FocusedAxis, JoinedAxis, PeriodicAxis, TailedAxis
from fastlap.bases.warps import Asinh, Linear, Logarithm, Warp
from fastlap.densities.data.sketch import Sketch

TAIL_COUNT = 10  # the extreme observations whose spacing sets a tail's width
NEAR = 4  # a bound within this many tail widths of the data is where the density really ends
# An asinh is tried around the densest part of the data that has this share of them and this many distinct values, if
# the range is more than this many times as wide as that part; more so in a small sample, where it is noisy, and
# past 1e5, where even light tails reach that far and the knots can follow them.
DENSE_PARTS = ((0.5, 2, 8), (0.1, 6, 300))
# A linear map is not tried if the range is this many times the densest half, which it would leave between two knots.
TOO_WIDE = 200
CLOSE = 0.2  # a bound is close if the nearest value is within this share of the way to the median
# The k-th value from an end lies at a quarter of the depth of the 4k-th at an edge, and at two thirds of it in a tail.
ABRUPT = 0.36
EDGE_COST = 4.0  # nats. Any sample gains some evidence from a map that stops where it happens to
WIDE_GAP = 25  # times the spacings on its two sides together, which chance alone all but never gives
MAX_GAPS = 7
CONCENTRATED = 0.5  # radians; periodic data with a smaller sd are spread out to about this
LEAST_SHARE = 0.05  # of [0, 1] for a cluster, however few data it has


def periodic_axes(sketch: Sketch, period: float, bounds: tuple[float, float], step: float) -> dict[Axis, float]:
    resultant = np.average(np.exp(2j * np.pi / period * sketch.values), weights=sketch.counts)
    spread = max(math.sqrt(max(2 - 2 * abs(resultant), 0)), 2 * np.pi * step / period)  # the sd, in radians
    if len(sketch.values) == 1 or not 0 < spread < CONCENTRATED:
        return {PeriodicAxis(*bounds): 0}
    return {FocusedAxis(*bounds, period * float(np.angle(resultant)) / (2 * np.pi), spread / CONCENTRATED): 0}


def candidate_axes(
    sketch: Sketch, bounds: tuple[float, float], step: float, least_scale: float, piles: Sequence[float] = ()
) -> dict[Axis, float]:
    """Plainest first. `step` is what the data were rounded to, or zero. Tails start right at any `piles`."""
    if len(sketch.values) == 1 and not step:
        return {Axis(*bounds): 0}
    warps: list[Warp] = [*_even_and_asinh(sketch, bounds, step, least_scale), *_logarithms(sketch, bounds, least_scale)]
    axes: dict[Axis, float] = dict(one for warp in warps for one in _with_tails(sketch, bounds, step, warp, piles))
    if cuts := _cuts(sketch):
        joins = [bounds[0], *((sketch.values[cut - 1] + sketch.values[cut]) / 2 for cut in cuts), bounds[1]]
        clusters = list(map(Sketch, *(np.split(field, cuts) for field in sketch)))
        pieces = [
            _with_tails(cluster, ends, step, _even_and_asinh(cluster, ends, step, least_scale)[-1], piles)[0][0]
            for cluster, ends in zip(clusters, itertools.pairwise(joins), strict=True)
        ]
        shares = np.array([cluster.counts.sum() for cluster in clusters]) / sketch.counts.sum()
        # Exact shares would fit the clusters' masses outside the model, and the bands would miss their uncertainty.
        axes[JoinedAxis(pieces, np.maximum(np.round(shares + 1e-9, 1), LEAST_SHARE))] = 0
    return axes


def _even_and_asinh(sketch: Sketch, bounds: tuple[float, float], step: float, least_scale: float) -> list[Linear]:
    low, high = max(sketch.values[0] - step / 2, bounds[0]), min(sketch.values[-1] + step / 2, bounds[1])
    warps = [Linear(low + (high - low) / 2, high - low)]
    total = float(sketch.counts.sum())
    caution = max(1 + 20 / total, (math.log10(total) / 5) ** 2)
    for share, least, ratio in (part for part in DENSE_PARTS if len(sketch.values) > part[1]):
        start, end = sketch.shortest_interval(share, least)
        scale = max(end - start, least_scale, 1e-200 * (high - low))  # or x / scale could overflow
        if high - low > ratio * scale * caution and scale < warps[-1].scale / 2:
            warps.append(Asinh(start + (end - start) / 2, scale))
    return warps[1:] if len(warps) > 1 and high - low > TOO_WIDE * warps[1].scale else warps


def _logarithms(sketch: Sketch, bounds: tuple[float, float], least_scale: float) -> list[Logarithm]:
    """For data that come close to a bound, where the density may have a pole or vanish as a power."""
    ends, margins = [-math.inf, math.inf], [0.0, 0.0]
    for side, inwards in enumerate([slice(None), slice(None, None, -1)]):
        distances, seen = np.abs(sketch.values[inwards] - bounds[side]), sketch.counts[inwards].cumsum()
        if len(seen) > TAIL_COUNT and distances[0] < CLOSE * distances[np.searchsorted(seen, seen[-1] / 2)]:
            # The log stops where the data can no longer tell: at the nearest value, or past as many as the bound has.
            nearest = min(int(np.searchsorted(seen, 2 * seen[0] * (distances[0] == 0))), len(seen) - 1)
            ends[side], margins[side] = bounds[side], max(distances[nearest], least_scale, 1e-290)
    return [Logarithm((ends[0], ends[1]), (margins[0], margins[1]))] if any(margins) else []


def _cuts(sketch: Sketch) -> list[int]:
    """Where to split the sample: at gaps far wider than the spacing of the values on either side."""
    values, cuts = sketch.values, [0, len(sketch.values)]
    gaps, below = np.diff(values), np.append(0, sketch.counts.cumsum())
    inner = np.flatnonzero(np.minimum(below[1:-1], below[-1] - below[1:-1]) >= TAIL_COUNT) + 1
    for cut in _widest(inner, gaps[inner - 1], 4 * MAX_GAPS):
        start, end = max(c for c in cuts if c < cut), min(c for c in cuts if c > cut)
        if min(cut - start, end - cut) < 2 or min(below[cut] - below[start], below[end] - below[cut]) < TAIL_COUNT:
            continue
        first, last = max(start, cut - TAIL_COUNT), min(end, cut + TAIL_COUNT) - 1
        spacing = (values[cut - 1] - values[first]) / (cut - 1 - first) + (values[last] - values[cut]) / (last - cut)
        if gaps[cut - 1] > WIDE_GAP * spacing and len(cuts) < MAX_GAPS + 2:
            cuts.append(cut)
    return sorted(cuts)[1:-1]


def _widest(places: Indices, gaps: Array, count: int) -> list[int]:
    wide = gaps >= (np.partition(gaps, -count)[-count] if len(gaps) > count else 0)
    return list(places[wide][np.argsort(-gaps[wide], kind="stable")[:count]].tolist())


def _with_tails(
    sketch: Sketch, bounds: tuple[float, float], step: float, warp: Warp, piles: Sequence[float]
) -> list[tuple[TailedAxis, float]]:
    """A map with tails as wide as the data's last spacings; and if those seem to end abruptly, one that does too."""
    with np.errstate(over="ignore"):
        lows, highs = np.clip([sketch.values - step / 2, sketch.values + step / 2], *bounds)
        lows[0] = sketch.values[0] if sketch.values[0] in piles else lows[0]
        highs[-1] = sketch.values[-1] if sketch.values[-1] in piles else highs[-1]
        t, limits, lows_in_t, highs_in_t = warp(sketch.values), warp(np.array(bounds)), warp(lows), warp(highs)
    ends, counts = np.array([lows_in_t[0], highs_in_t[-1]]), sketch.counts
    span = ends[1] - ends[0]
    widths = np.array([_tail_width(t - ends[0], counts, span), _tail_width(ends[1] - t[::-1], counts[::-1], span)])
    reached = np.abs(limits - ends) <= NEAR * widths
    low, high = np.where(reached, bounds, (lows[0], highs[-1]))
    edges = [_edge_width(highs_in_t - ends[0], counts), _edge_width(ends[1] - lows_in_t[::-1], counts[::-1])]
    abrupt = np.where(reached, widths, np.clip(edges, 1e-9 * span, widths))
    sharpened = int((abrupt < widths / 2).sum())
    choices = [(widths, 0.0), (abrupt, -EDGE_COST * sharpened)][: 1 + bool(sharpened)]
    return [(TailedAxis(bounds, warp, (low, high), (left, right)), odds) for (left, right), odds in choices]


def _edge_width(depths: Array, counts: Array) -> float:
    """The spacing of the most extreme observations if they do not thin out, and otherwise infinity."""
    seen = np.append(0, counts.cumsum())
    count = float(np.clip(math.sqrt(seen[-1]) / 2, TAIL_COUNT, 10 * TAIL_COUNT))
    near, far = np.interp([count, 4 * count], seen, np.append(0, depths))
    return near / count if near < ABRUPT * far and seen[-1] >= 5 * TAIL_COUNT else math.inf


def _tail_width(depths: Array, counts: Array, span: float) -> float:
    """Twice the mean excess of the most extreme observations, which lie at these depths into the data.

    The mean excess is the scale of an exponential tail, and the slope of tanh(t / width) decays at 2 / width.
    """
    wanted, seen = min(TAIL_COUNT, counts.sum() / 2), counts.cumsum()
    last = min(int(np.searchsorted(seen, wanted * (1 - 1e-9))), len(counts) - 1)
    threshold = depths[last + 1] if last + 1 < len(counts) else span
    excess = float(np.average(threshold - depths[: last + 1], weights=counts[: last + 1]))
    return max(2 * excess * wanted / seen[last], 1e-9 * span)  # ties may have carried `seen` far past `wanted`
