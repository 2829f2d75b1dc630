"""How many modes a smooth density has, and where, from its values on a grid of cells."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.density.peaks import find_modes
from fastlap._core.simd import simd
from fastlap._util.grids import grid
from fastlap._util.types import Array, Indices
from fastlap.bases.axes import Space
from fastlap.densities.results.estimates import Estimate, Modes
from fastlap.densities.results.smooth.integrals import LogDensities

# Values of the densities that are held at a time: 16 MiB, however many cells and draws there are.
BLOCK_ENTRIES = 2**21


class _Cells:
    """A grid in u with these `breaks` along each axis. `u` and `widths` have a row for each cell."""

    def __init__(self, space: Space, breaks: list[Array]) -> None:
        self.periodic = np.array([axis.periodic for axis in space.axes])
        self.bounds = np.array([axis.bounds for axis in space.axes])
        self.u = grid([(ends[1:] + ends[:-1]) / 2 for ends in breaks])
        self.widths = grid([np.diff(ends) for ends in breaks])
        self._shape = [len(ends) - 1 for ends in breaks]
        self._indices = np.array(np.unravel_index(np.arange(len(self.u)), self._shape))
        steps = itertools.product((-1, 0, 1), repeat=len(breaks))
        self.neighbours = np.column_stack([self.moved(np.array(step)) for step in steps])

    def moved(self, step: Indices) -> Indices:
        """The cell that lies this step from each. At an end that is not periodic, a cell is its own neighbour."""
        at_ends: Any = ["wrap" if periodic else "clip" for periodic in self.periodic]
        return np.asarray(np.ravel_multi_index(tuple(self._indices + step[:, None]), self._shape, mode=at_ends))


class _Peaks(NamedTuple):
    """An entry for every mode of every density: which density it belongs to, its row of u, and its log height."""

    densities: Indices
    u: Array
    heights: Array


def smooth_modes(densities: LogDensities, breaks: list[Array], prominence: float, level: float) -> Modes:
    """Each mode of a draw is matched to the nearest fitted mode, and the highest such match gives its place."""
    space = densities.basis.axis
    cells = _Cells(space, breaks)
    peaks = _find_peaks(densities, cells, prominence)
    is_fitted = peaks.densities == 0

    offsets = peaks.u[:, None] - peaks.u[is_fitted]
    offsets = np.where(cells.periodic, (offsets + 0.5) % 1 - 0.5, offsets)
    nearest = np.square(offsets).sum(axis=2).argmin(axis=1)
    x = space.from_unit(_as_points(np.where(cells.periodic, peaks.u % 1, peaks.u))).reshape(peaks.u.shape)

    matches = []
    for k in np.argsort(x[is_fitted, 0]):
        near = np.flatnonzero(nearest == k)
        near = near[np.lexsort((-peaks.heights[near], peaks.densities[near]))]
        _, highest = np.unique(peaks.densities[near], return_index=True)
        places = x[near[highest]]
        for j in np.flatnonzero(cells.periodic):  # to within half a period of the fitted mode
            period = cells.bounds[j, 1] - cells.bounds[j, 0]
            places[:, j] -= period * np.round((places[:, j] - places[0, j]) / period)
        matches.append(_as_points(places))
    return Modes.of(np.bincount(peaks.densities), matches, level)


def modes_within(densities: LogDensities, breaks: Array, prominence: float, level: float) -> Modes:
    """The modes in part of one column. One in a cell at which that part is cut off is put at the bound beyond it."""
    space = densities.basis.axis
    modes = smooth_modes(densities, [breaks], prominence, level)
    first, last = space.from_unit(breaks[[1, -2]])
    x = np.array(modes.places)
    at_cuts = [(x < first) & (breaks[0] > 0), (x > last) & (breaks[-1] < 1)]
    return dataclasses.replace(modes, places=Estimate(*np.select(at_cuts, space.bounds, x)))


def _find_peaks(densities: LogDensities, cells: _Cells, prominence: float) -> _Peaks:
    """The modes are those of the densities of x, and not of u."""
    space, points = densities.basis.axis, _as_points(cells.u)
    log_slopes = np.broadcast_to(space.log_slope(space.from_unit(points)), len(points))
    log_slopes = log_slopes - np.median(log_slopes)  # so that no unit of x overflows
    volumes = cells.widths.prod(axis=1) * np.exp(-log_slopes)
    step, blocks = 1 + BLOCK_ENTRIES // len(points), []
    for start in range(0, densities.number, step):
        heights = np.ascontiguousarray(densities.at(points, slice(start, start + step)).T) + log_slopes
        rows, tops = np.nonzero(find_modes(simd.exp(heights), volumes, cells.neighbours, prominence))
        blocks.append(_Peaks(start + rows, _summits(cells, heights, rows, tops), heights[rows, tops]))
    return _Peaks(*map(np.concatenate, zip(*blocks, strict=True)))


def _summits(cells: _Cells, heights: Array, rows: Indices, tops: Indices) -> Array:
    """The u at the top of a parabola along each axis, through each of the cells `tops` and the two beside it."""
    u, top_heights = cells.u[tops], heights[rows, tops]
    for j, unit in enumerate(np.eye(u.shape[1], dtype=np.intp)):
        before, after = cells.moved(-unit)[tops], cells.moved(unit)[tops]
        left = (cells.widths[before, j] + cells.widths[tops, j]) / 2
        right = (cells.widths[after, j] + cells.widths[tops, j]) / 2
        rise = (top_heights - heights[rows, before]) / left
        fall = (top_heights - heights[rows, after]) / right
        share = np.divide(rise, rise + fall, out=np.full(len(u), 0.5), where=np.minimum(rise, fall) > 0)
        u[:, j] += (left + right) / 2 * share - left / 2
        for end, beside in enumerate((before, after)):  # where the curve still rises at a bound, that is the mode
            u[(beside == tops) & np.isfinite(cells.bounds[j, end]), j] = end
    return u


def _as_points(rows: Array) -> Array:
    """A matrix of one column as a vector, which is how a space of one column takes its points."""
    return np.ascontiguousarray(rows[:, 0]) if rows.shape[1] == 1 else rows
