"""Where a spline's knots go: closer where the data are dense, and halved again wherever the fit asks for more."""

import math

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array, Mask
from fastlap.bases.axes import Axis
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import Ties
from fastlap.densities.selection.splines.knot_spacing import least_everywhere, least_spacings

FINEST = 2**14  # knots are multiples of one over this
# No interval starts with more than this, as its share of the data plus its share of the axis.
FIRST_SHARE = 0.2 / math.sqrt(6)
FEW = 10  # added to the count of the data, so that a handful do not draw the knots to them
CROWDED = 0.5  # an interval is halved if the data determine more than this share of a difference beside it
SURPRISE = 2.0  # nats, beyond the log of the number of places looked at


class Mesh:
    """Knots in u for data of which `ranks` lie below these ascending `places`. Neighbours differ at most twofold."""

    def __init__(self, axis: Axis, places: Array, ranks: Array, sketch: Sketch, ties: Ties) -> None:
        self._axis, self._places, self._ranks = axis, places, ranks
        self._total, self._repeats = float(sketch.counts.sum()), ties.repeats
        self._least_in_x = least_everywhere(sketch, ties)
        self._tied, self._least = least_spacings(axis, sketch, ties, self._least_in_x)

    def spline(self, breaks: Array) -> AdaptedSpline | PeriodicSpline:
        return (PeriodicSpline if self._axis.periodic else AdaptedSpline)(breaks, self._axis)

    def first(self) -> Array:
        breaks: Array = np.linspace(0, 1, 5 if self._axis.periodic else 3)
        while True:
            shares = np.diff(
                np.interp(breaks, self._places, self._ranks) / (self._total + FEW * self._repeats) + breaks
            )
            breaks, before = self._halved(breaks, shares > FIRST_SHARE), len(breaks)
            if len(breaks) == before:
                return self._balanced(breaks)

    def refined(self, breaks: Array, places: Array, freedom: Array, misfits: Array) -> Array:
        """`freedom` is given at `places`. Each row of `misfits` is a stretch of u that needs two intervals or more."""
        freedom = np.pad(np.interp((breaks[1:] + breaks[:-1]) / 2, places, freedom), 1)
        breaks = self._halved(breaks, np.max([freedom[:-2], freedom[1:-1], freedom[2:]], axis=0) > CROWDED)
        low, high = misfits.T[:, :, None]
        wanted = (high - low) / 2
        while len(misfits):
            near = (breaks[1:] > low - wanted) & (breaks[:-1] < high + wanted)
            breaks, before = self._halved(breaks, (near & (np.diff(breaks) > 1.4 * wanted)).any(axis=0)), len(breaks)
            if len(breaks) == before:
                break
        return self._balanced(breaks)

    def misfits(self, basis: AdaptedSpline | PeriodicSpline, v: Array) -> Array:
        """Stretches between data, of any length, that hold far more or fewer than this fit expects."""
        if len(self._places) < 3:
            return np.empty((0, 2))
        grid = np.sort(np.concatenate([basis.rule().points, self._places]), kind="stable")
        heights = basis.series(grid, v)
        density = simd.exp(heights - heights.max())
        cumulative = np.append(0, (np.diff(grid) * (density[1:] + density[:-1])).cumsum())
        expected = self._total / self._repeats / cumulative[-1] * np.interp(self._places, grid, cumulative)
        found, ranks = [], self._ranks / self._repeats
        for lag in (2**power for power in range(int(math.log2(len(self._places))))):
            seen, due = (np.maximum(total[lag:] - total[:-lag], 1e-3) for total in (ranks, expected))
            least = math.log(len(seen) / lag) + SURPRISE + math.log(lag) / 2
            firsts = np.flatnonzero(np.square(seen - due) > least * due)  # no deviance exceeds this chi-square
            seen, due = seen[firsts], due[firsts]
            deviances = seen * np.log(seen / due) - seen + due
            found.append(np.array([deviances, self._places[firsts], self._places[firsts + lag]])[:, deviances > least])
        return _strongest_apart(np.hstack(found).T)

    def _balanced(self, breaks: Array) -> Array:
        while True:
            widths = np.diff(breaks).take(range(-1, len(breaks)), mode="wrap" if self._axis.periodic else "clip")
            breaks, before = self._halved(breaks, widths[1:-1] > 2 * np.minimum(widths[:-2], widths[2:])), len(breaks)
            if len(breaks) == before:
                return breaks

    def _halved(self, breaks: Array, wanted: Mask) -> Array:
        if not wanted.any():
            return breaks
        middles, least = (breaks[1:] + breaks[:-1]) / 2, np.full(len(wanted), 1 / FINEST)
        if self._least_in_x:
            least = np.maximum(least, self._least_in_x * np.exp(self._axis.log_slope(self._axis.from_unit(middles))))
        np.maximum.at(least, np.searchsorted(breaks[1:-1], self._tied), self._least)
        return np.sort(np.concatenate([breaks, middles[wanted & (breaks[1:] - breaks[:-1] >= 2 * least)]]))


def _strongest_apart(found: Array) -> Array:
    """Of rows (strength, low, high), the (low, high) of each that no stronger one comes near."""
    found, kept = found[np.argsort(-found[:, 0], kind="stable"), 1:], []
    while len(found):
        low, high = found[0]
        kept.append((low, high))
        found = found[(found[:, 0] > 2 * high - low) | (found[:, 1] < 2 * low - high)]
    return np.array(kept).reshape(-1, 2)
