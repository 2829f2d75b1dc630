"""A sample laid on the axis of a basis: as exact points, or as the intervals that its values were rounded from."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlap._tally import tally
from fastlap._types import Array
from fastlap.bases.axes import Space
from fastlap.models.observations import Sample

MAX_CELLS = 10_000
# An interval that is under this share of 1 / size counts as a point. Its log probability is then off by about
# 2e-5 times the square of how much the log density changes over 1 / size.
NARROW = 0.02


class Heaps(NamedTuple):
    """At each of `values`, `counts` of the observations were rounded to this coarser `step`."""

    step: float
    values: Array
    counts: Array


class Rounding(NamedTuple):
    resolution: float | None = None
    heaps: tuple[Heaps, ...] = ()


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

    def _place(self, sample: Sample, axis: Space, rounding: Rounding, size: int) -> Iterator[tuple[Array, Array | None]]:
        # Heaped observations come with the rest, so they are taken off again at the finest step.
        removed = [(heaps.values, -heaps.counts) for heaps in rounding.heaps]
        levels = [(rounding.resolution, (sample.chunks(), removed))]
        levels += [(heaps.step, ([(heaps.values, heaps.counts)], [])) for heaps in rounding.heaps]
        for step, sources in levels:
            centres, counts = np.empty(0), np.empty(0)
            for x, weights in (chunk for source in sources for chunk in source):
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
            if step and (filled := counts > 1e-9).any():
                self.counts = np.append(self.counts, counts[filled])
                self.centres = np.append(self.centres, axis.to_unit(centres[filled]))
                self.edges = np.hstack([self.edges, _cell_edges(axis, centres[filled], step)])
        self.edges = _shared(self.edges)


def _tally_cells(x: Array, weights: Array, step: float) -> tuple[Array, Array]:
    centres, counts = tally(x, weights, 1e-6 * step)
    if len(centres) > MAX_CELLS:
        raise ValueError(
            f"resolution={step:g} is given, but x has more than {MAX_CELLS} distinct values. "
            "Round x to that resolution, or pass resolution=None."
        )
    return centres, counts


def _cell_edges(axis: Space, centres: Array, step: float) -> Array:
    (low, high), lows, highs = axis.bounds, centres - step / 2, centres + step / 2
    if (lows == highs).any():
        raise ValueError(
            f"x is too large for double precision to hold its steps of {step:g}, as at "
            f"{lows[(lows == highs).argmax()]}. Subtract an offset from x first."
        )
    if not axis.periodic:
        lows, highs = np.maximum(lows, low), np.minimum(highs, high)
    elif step >= high - low:
        raise ValueError(f"resolution={step:g} must be less than the period of {axis}.")
    return np.clip([axis.to_unit(lows), axis.to_unit(highs)], 0, 1)


def _shared(edges: Array) -> Array:
    """Edges that differ by rounding error become one, or the sliver between would cost a panel."""
    if not edges.size:
        return edges
    distinct, _ = tally(edges.ravel(), np.ones(edges.size), 1e-5 * (np.diff(edges, axis=0) % 1).min())
    return distinct[np.searchsorted(distinct, edges, side="right") - 1]
