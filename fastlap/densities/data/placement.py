"""A sample laid on the axis of a basis: as exact points, or as the intervals that its values were rounded from."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from fastlap._util.tally import tally
from fastlap._util.types import Array, Chunks, Mask
from fastlap.bases.axes import Space
from fastlap.densities.data.observations import Observations, Sample

MAX_CELLS = 10_000
# An interval that is under this share of 1 / size counts as a point. Its log probability is then off by about
# 2e-5 times the square of how much the log density changes over 1 / size.
NARROW, NARROW_HEAP = 0.02, 0.25
HEAVY = 0.01  # a heap with this share of the data is an interval however narrow, or the fit would pile up on it

Summary: TypeAlias = Callable[[Space, Chunks], Array]  # of some x, on this map. Those of two samples add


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


class Placement(NamedTuple):
    """`exact` of the `total` observations count as points, and their log Jacobians sum to `log_constant`.

    The others lie in intervals (cells), which have `counts`, and `centres` and both `edges` in u.
    """

    resolution: float | None
    total: float
    exact: float
    log_constant: float
    counts: Array
    centres: Array
    edges: Array


class _Part(NamedTuple):
    """What a part of the data adds. `values` are those of its cells of one step."""

    summary: Array
    exact: float
    log_constant: float
    values: Array
    counts: Array


def place(sample: Sample, axis: Space, rounding: Rounding, size: int, summarise: Summary) -> tuple[Placement, Array]:
    """In one pass. Cells are kept if `size` functions can tell them from points. The points are summarised."""
    sample.require_within(axis)
    step, heaps, steps = rounding
    apart = np.hstack([[heaps.values, heaps.counts, heaps.widths / 2, heaps.widths / 2], steps])
    if apart.size:
        apart = apart[:, are_wide(apart[0], apart[2] + apart[3], axis, size) | (apart[1] > HEAVY * sample.total)]
    coarse = Intervals(*np.ascontiguousarray(apart))
    quicker = axis.between(sample.low, sample.high) if isinstance(sample, Observations) else axis
    task, merge = functools.partial(_part, quicker, step, size, summarise), functools.partial(_merged, step)
    whole = sample.reduce(task, merge)
    if apart.size:  # those that have intervals of their own came with the rest, so they are taken off again
        whole = merge(whole, task([(coarse.values, -coarse.counts)]))

    # An interval's probability is its width times a density. This keeps the evidence in one unit on every axis.
    log_constant = whole.log_constant - float(coarse.counts @ np.log(coarse.widths / (step or 1)))
    table = np.hstack([[whole.values, whole.counts, *np.full((2, len(whole.counts)), (step or 0) / 2)], coarse])
    cells = Intervals(*np.ascontiguousarray(table[:, table[1] > 1e-9]))
    in_unit = (
        (axis.to_unit(cells.values), _edges(axis, cells)) if len(cells.values) else (np.empty(0), np.empty((2, 0)))
    )
    return Placement(step, sample.total, whole.exact, log_constant, cells.counts, *in_unit), whole.summary


def _part(axis: Space, step: float | None, size: int, summarise: Summary, chunks: Chunks) -> _Part:
    exact = log_constant = 0.0
    cells: tuple[Array, Array] = np.empty(0), np.empty(0)

    def points() -> Iterator[tuple[Array, Array | None]]:
        nonlocal exact, log_constant, cells
        for x, weights in chunks:
            if step:
                weights = np.ones(len(x)) if weights is None else weights
                wide = np.broadcast_to(axis.log_slope(x) > math.log(NARROW / size) - math.log(step), len(x))
                cells = _tally_cells(np.append(cells[0], x[wide]), np.append(cells[1], weights[wide]), step)
                x, weights = x[~wide], weights[~wide]
            count = len(x) if weights is None else float(weights.sum())
            exact += count
            log_constant += axis.log_jacobian(x, weights) + count * math.log(step or 1)
            if len(x):
                yield x, weights

    summary = summarise(axis, points())
    return _Part(summary, exact, log_constant, *cells)


def _merged(step: float | None, a: _Part, b: _Part) -> _Part:
    cells = np.append(a.values, b.values), np.append(a.counts, b.counts)
    cells = _tally_cells(*cells, step) if step else cells
    return _Part(a.summary + b.summary, a.exact + b.exact, a.log_constant + b.log_constant, *cells)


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
