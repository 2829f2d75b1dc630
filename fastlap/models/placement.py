"""A sample laid on the axis of a basis: as exact points, or as the intervals that its values were rounded from."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlap._tally import tally
from fastlap._types import Array, Mask
from fastlap.bases.axes import Space
from fastlap.models.observations import Sample

MAX_CELLS = 10_000
# An interval that is under this share of 1 / size counts as a point. Its log probability is then off by about
# 2e-5 times the square of how much the log density changes over 1 / size.
NARROW, NARROW_HEAP = 0.02, 0.25
HEAVY = 0.01  # a heap with this share of the data is an interval however narrow, or the fit would pile up on it


class Heaps(NamedTuple):
    """At each of `values`, `counts` of the observations were rounded more coarsely, to these `widths`."""

    values: Array = np.empty(0)
    counts: Array = np.empty(0)
    widths: Array = np.empty(0)


class Intervals(NamedTuple):
    """`counts` observations at each of `values` lie anywhere from this far `below` it to this far `above`."""

    values: Array = np.empty(0)
    counts: Array = np.empty(0)
    below: Array = np.empty(0)
    above: Array = np.empty(0)

    @property
    def widths(self) -> Array:
        return self.below + self.above


class Rounding(NamedTuple):
    """To one step, or to the uneven `steps` of a grid; and for some observations more coarsely."""

    resolution: float | None = None
    heaps: Heaps = Heaps()
    steps: Intervals = Intervals()


class Placement:
    """Iterate once for the u of the observations that count as points, in chunks.

    That pass also counts them (`exact`), sums their log Jacobian (`log_constant`), and fills the intervals (cells)
    that are wide enough for `size` functions to tell: their `counts`, their `centres` and both `edges` in u.
    """

    def __init__(self, sample: Sample, axis: Space, rounding: Rounding, size: int) -> None:
        sample.require_within(axis)
        self.resolution, self.total, self.exact, self.log_constant = rounding.resolution, sample.total, 0.0, 0.0
        self.counts: Array = np.empty(0)
        self.centres: Array = np.empty(0)
        self.edges: Array = np.empty((2, 0))
        self._pass = self._place(sample, axis, rounding, size)

    def __iter__(self) -> Iterator[tuple[Array, Array | None]]:
        return vars(self).pop("_pass")

    def _place(
        self, sample: Sample, axis: Space, rounding: Rounding, size: int
    ) -> Iterator[tuple[Array, Array | None]]:
        step, heaps, steps = rounding
        apart = np.hstack([[heaps.values, heaps.counts, heaps.widths / 2, heaps.widths / 2], steps])
        if apart.size:
            apart = apart[:, are_wide(apart[0], apart[2] + apart[3], axis, size) | (apart[1] > HEAVY * self.total)]
        coarse = Intervals(*np.ascontiguousarray(apart))
        centres, counts = self.centres, self.counts
        # Those that have intervals of their own come with the rest, so they are taken off again.
        for x, weights in itertools.chain(sample.chunks(), [(coarse.values, -coarse.counts)] * bool(apart.size)):
            log_slopes = np.broadcast_to(axis.log_slope(x), len(x))
            if step:
                log_slopes = log_slopes + math.log(step)
                weights = np.ones(len(x)) if weights is None else weights
                wide = log_slopes > math.log(NARROW / size)
                centres, counts = _tally_cells(np.append(centres, x[wide]), np.append(counts, weights[wide]), step)
                x, weights, log_slopes = x[~wide], weights[~wide], log_slopes[~wide]
            self.exact += len(x) if weights is None else float(weights.sum())
            self.log_constant += float(log_slopes.sum() if weights is None else weights @ log_slopes)
            if len(x):
                yield axis.to_unit(x), weights
        # An interval's probability is its width times a density. This keeps the evidence in one unit on every axis.
        self.log_constant -= float(coarse.counts @ np.log(coarse.widths / (step or 1)))
        table = np.hstack([[centres, counts, *np.full((2, len(counts)), (step or 0) / 2)], coarse])
        cells = Intervals(*np.ascontiguousarray(table[:, table[1] > 1e-9]))
        if len(cells.values):
            self.counts, self.centres, self.edges = cells.counts, axis.to_unit(cells.values), _edges(axis, cells)


def are_wide(values: Array, widths: Array, axis: Space, size: int) -> Mask:
    """Of heaps and uneven steps. The others count as points, which is far quicker; the knots must not chase them."""
    return widths * np.exp(axis.log_slope(values)) > NARROW_HEAP / size


def _tally_cells(x: Array, weights: Array, step: float) -> tuple[Array, Array]:
    centres, counts = tally(x, weights, 1e-6 * step)
    if len(centres) > MAX_CELLS:
        raise ValueError(
            f"resolution={step:g} is given, but x has more than {MAX_CELLS} distinct values. "
            "Round x to that resolution, or pass resolution=None."
        )
    return centres, counts


def _edges(axis: Space, cells: Intervals) -> Array:
    (low, high), lows, highs, widths = axis.bounds, cells.values - cells.below, cells.values + cells.above, cells.widths
    if (lows == highs).any():
        raise ValueError(
            f"x is too large for double precision to hold its steps of {widths.min():g}, as at "
            f"{lows[(lows == highs).argmax()]}. Subtract an offset from x first."
        )
    if not axis.periodic:
        lows, highs = np.maximum(lows, low), np.minimum(highs, high)
    elif widths.max() >= high - low:
        raise ValueError(f"resolution={widths.max():g} must be less than the period of {axis}.")
    return _shared(np.clip([axis.to_unit(lows), axis.to_unit(highs)], 0, 1))


def _shared(edges: Array) -> Array:
    """Edges that differ by rounding error become one, or the sliver between would cost a panel."""
    distinct, _ = tally(edges.ravel(), np.ones(edges.size), 1e-5 * (np.diff(edges, axis=0) % 1).min())
    return distinct[np.searchsorted(distinct, edges, side="right") - 1]
