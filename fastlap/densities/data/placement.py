"""A sample laid on the axis of a basis: as exact points, or as the intervals that its values were rounded from.

This is the last pass over the data. The points are reduced to sufficient statistics, and the intervals to counts.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from fastlap._util.tally import tally
from fastlap._util.types import Array, Chunks, Mask
from fastlap.bases.axes import Space
from fastlap.densities.data.censored import UNCENSORED, Censored
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.sketch import COUNT_ROUNDING

# Each interval costs a panel of quadrature nodes. Data with more than this many were not rounded to the given step.
MAX_CELLS = 10_000
# An interval whose width in u is under this share of 1 / (size of the basis) counts as a point. Its log probability is
# then off by about 2e-5 times the square of how much the log density changes over 1 / size.
NARROW = 0.02
# Heaps and uneven steps count as points up to this greater share. That is far quicker, for a larger error.
NARROW_HEAP = 0.25
# A heap with this share of the data is an interval however narrow it is, or the fit would pile up on it.
HEAVY_HEAP = 0.01
# Values within the first share of a step are one cell, and edges within the second share of the narrowest cell are one
# edge. Both are far above rounding error and far below what changes a probability.
SAME_CELL = 1e-6
SAME_EDGE = 1e-5
# The cell of a censored observation is at least this wide in u, even if its limit is a rounding error from a bound.
LEAST_TAIL = 1e-12

# Gives sufficient statistics of some chunks of x, under a map to u. Those of two samples add.
Summary: TypeAlias = Callable[[Space, Chunks], Array]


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

    @classmethod
    def centred(cls, values: Array, counts: Array, widths: Array) -> "Intervals":
        return cls(values, counts, widths / 2, widths / 2)

    @property
    def widths(self) -> Array:
        return self.below + self.above

    def followed_by(self, other: "Intervals") -> "Intervals":
        return Intervals(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def where(self, kept: Mask) -> "Intervals":
        return Intervals(*(field[kept] for field in self))


class Rounding(NamedTuple):
    """How a column was rounded: to one `resolution` or to a grid's uneven `steps`, and at `heaps` more coarsely."""

    resolution: float | None = None
    heaps: Heaps = Heaps()
    steps: Intervals = Intervals()


class Placement(NamedTuple):
    """Where a sample lies in u.

    Attributes
    ----------
    resolution
        The step that the data were rounded to, if there is one.
    total, exact
        The number of observations, and how many of them count as points.
    log_constant
        The part of the log-likelihood that no coefficient changes: mostly the log Jacobians of the points.
    counts, centres, edges
        The other observations lie in intervals, or cells. `edges` has a row of lower ends and a row of upper ends.
    censored
        The last cells are those of these censored observations. They reach from a limit to an end of the axis: first
        to 0 and then to 1, and on each side the shortest first. They have no `centres`.
    """

    resolution: float | None
    total: float
    exact: float
    log_constant: float
    counts: Array
    centres: Array
    edges: Array
    censored: Censored = UNCENSORED

    @property
    def rounded(self) -> int:
        """The number of cells that are not those of censored observations."""
        return len(self.centres)

    def with_censored(self, censored: Censored, axis: Space) -> "Placement":
        """The same placement with these observations too, where it had no censored ones.

        No value that was seen lies past a horizon, so the intervals of rounded ones are cut off there.
        """
        if not censored.total:
            return self
        left = np.clip(axis.to_unit(censored.left.values), LEAST_TAIL, 1)
        right = np.clip(axis.to_unit(censored.right.values[::-1]), 0, 1 - LEAST_TAIL)
        edges = [np.append(np.zeros(len(left)), right), np.append(left, np.ones(len(right)))]
        cut = np.clip(self.edges, *axis.to_unit(np.clip(censored.horizons, *axis.bounds)))
        return self._replace(
            total=self.total + censored.total,
            counts=np.concatenate([self.counts, censored.left.counts, censored.right.counts[::-1]]),
            edges=np.hstack([np.where(cut[0] < cut[1], cut, self.edges), edges]),
            censored=censored,
        )


def place(sample: Sample, axis: Space, rounding: Rounding, size: int, summarise: Summary) -> tuple[Placement, Array]:
    """The placement and the summary of its points. A cell is kept if `size` functions can tell it from a point."""
    sample.require_within(axis)
    step = rounding.resolution
    read = functools.partial(_read_part, sample.simplified(axis), step, size, summarise)
    whole = sample.reduce(read, _Part.merged)

    coarse = _coarser_intervals(rounding, axis, size, sample.total)
    log_constant = whole.log_constant
    if len(coarse.values):
        # These observations were read with the rest, so they are taken off again by negative weights.
        whole = whole.merged(read([(coarse.values, -coarse.counts)]))
        # An interval's probability is its width times a density. This keeps the evidence in one unit on every axis.
        log_constant = whole.log_constant - float(coarse.counts @ np.log(coarse.widths / (step or 1)))

    cells = Intervals.centred(whole.values, whole.counts, np.full(len(whole.counts), step or 0.0)).followed_by(coarse)
    cells = cells.where(cells.counts > COUNT_ROUNDING)
    if len(cells.values):
        centres, edges = axis.to_unit(cells.values), _edges_in_unit(axis, cells)
    else:
        centres, edges = np.empty(0), np.empty((2, 0))
    return Placement(step, sample.total, whole.exact, log_constant, cells.counts, centres, edges), whole.summary


def are_wide(values: Array, widths: Array, axis: Space, size: int) -> Mask:
    """Which heaps or uneven steps are kept as intervals. The others count as points, which knots must not chase."""
    return widths * np.exp(axis.log_slope(values)) > NARROW_HEAP / size


def _coarser_intervals(rounding: Rounding, axis: Space, size: int, total: float) -> Intervals:
    """The heaps and uneven steps that need intervals of their own."""
    intervals = rounding.steps
    if len(rounding.heaps.values):
        intervals = Intervals.centred(*rounding.heaps).followed_by(rounding.steps)
    if not len(intervals.values):
        return intervals
    is_heavy = intervals.counts > HEAVY_HEAP * total
    return intervals.where(are_wide(intervals.values, intervals.widths, axis, size) | is_heavy)


class _Part:
    """The running totals over some of the data. `values` and `counts` are those of its cells of one `step`."""

    summary: Array

    def __init__(self, step: float | None) -> None:
        self.step = step
        self.exact = 0.0
        self.log_constant = 0.0
        self.values: Array = np.empty(0)
        self.counts: Array = np.empty(0)

    def points_among(self, chunks: Chunks, axis: Space, size: int) -> Iterator[tuple[Array, Array | None]]:
        """Pass on the observations that count as points, and add the others to the cells."""
        for x, weights in chunks:
            if self.step:
                weights = np.ones(len(x)) if weights is None else weights
                wide = np.broadcast_to(axis.log_slope(x) > math.log(NARROW / size) - math.log(self.step), len(x))
                self.values, self.counts = self._cells_with(x[wide], weights[wide], self.step)
                x, weights = x[~wide], weights[~wide]
            count = len(x) if weights is None else float(weights.sum())
            self.exact += count
            if len(x):
                yield x, weights
            # This comes second, as the summary hides the wait for memory behind its own work and this does not.
            self.log_constant += axis.log_jacobian(x, weights) + count * math.log(self.step or 1)

    def merged(self, other: "_Part") -> "_Part":
        """The totals over both parts."""
        both = _Part(self.step)
        both.summary = self.summary + other.summary
        both.exact = self.exact + other.exact
        both.log_constant = self.log_constant + other.log_constant
        if self.step:
            both.values, both.counts = self._cells_with(other.values, other.counts, self.step)
        return both

    def _cells_with(self, x: Array, weights: Array, step: float) -> tuple[Array, Array]:
        values, counts = tally(np.append(self.values, x), np.append(self.counts, weights), SAME_CELL * step)
        if len(values) > MAX_CELLS:
            raise ValueError(
                f"resolution={step:g} is given, but x has more than {MAX_CELLS} distinct values. "
                "Round x to that resolution, or pass resolution=None."
            )
        return values, counts


def _read_part(axis: Space, step: float | None, size: int, summarise: Summary, chunks: Chunks) -> _Part:
    part = _Part(step)
    part.summary = summarise(axis, part.points_among(chunks, axis, size))
    return part


def _edges_in_unit(axis: Space, cells: Intervals) -> Array:
    low, high = axis.bounds
    lows, highs = cells.values - cells.below, cells.values + cells.above
    if (lows == highs).any():
        raise ValueError(
            f"x is too large for double precision to hold its steps of {cells.widths.min():g}, as at "
            f"{lows[(lows == highs).argmax()]}. Subtract an offset from x first."
        )
    if not axis.periodic:
        lows, highs = np.maximum(lows, low), np.minimum(highs, high)
    elif cells.widths.max() >= high - low:
        raise ValueError(f"resolution={cells.widths.max():g} must be less than the period of {axis}.")
    edges = np.clip([axis.to_unit(lows), axis.to_unit(highs)], 0, 1)

    # Edges that differ by rounding error become one, or the sliver between them would cost a panel.
    narrowest = ((edges[1] - edges[0]) % 1).min()
    distinct, _ = tally(edges.ravel(), np.ones(edges.size), SAME_EDGE * narrowest)
    return distinct[np.searchsorted(distinct, edges, side="right") - 1]
