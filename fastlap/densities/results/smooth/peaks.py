"""How many modes a density has, and where."""

import itertools
from dataclasses import dataclass

import numpy as np

from fastlap._core.density.peaks import find_modes
from fastlap._util.types import Array, Indices
from fastlap.bases.rules import PanelRule, grid
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.smooth.integrals import Ensemble

CELLS = 2**13  # in all, for several columns
BLOCK_ENTRIES = 2**21


@dataclass(frozen=True)
class Modes:
    """`count` is the number of modes, and `probabilities` has the posterior probability of each possible number.

    `places` are the modes of the fitted density, ascending. `support` is the probability that there is a mode nearer
    to each than to the others, and its interval assumes that there is.
    """

    count: Estimate
    probabilities: dict[int, float]
    places: Estimate
    support: Array


class _Cells:
    """A grid in u, with the cells that touch each one. At an end that is not periodic, a cell touches itself."""

    def __init__(self, ensemble: Ensemble) -> None:
        axes = ensemble.basis.axis.axes
        breaks: list[Array] = [np.linspace(0, 1, round(CELLS ** (1 / len(axes))) + 1)] * len(axes)
        if len(axes) == 1:
            breaks = [PanelRule(ensemble.breaks).split(4).breaks]
        self.periodic, self.bounds = (
            np.array([axis.periodic for axis in axes]),
            np.array([axis.bounds for axis in axes]),
        )
        self.u, self.widths = grid([(b[1:] + b[:-1]) / 2 for b in breaks]), grid([np.diff(b) for b in breaks])
        self._shape = [len(b) - 1 for b in breaks]
        self._indices = np.array(np.unravel_index(np.arange(len(self.u)), self._shape))
        self.neighbours = np.column_stack(
            [self.moved(step) for step in itertools.product((-1, 0, 1), repeat=len(axes))]
        )

    def moved(self, step: tuple[int, ...]) -> Indices:
        modes = ["wrap" if periodic else "clip" for periodic in self.periodic]
        return np.ravel_multi_index(tuple(self._indices + np.array(step)[:, None]), self._shape, mode=modes)  # type: ignore[call-overload]


def modes(ensemble: Ensemble, prominence: float, level: float) -> Modes:
    cells, space = _Cells(ensemble), ensemble.basis.axis
    rows, u, heights = _peaks(ensemble, cells, prominence)
    counts = np.bincount(rows)
    numbers, frequencies = np.unique(counts[1:], return_counts=True)

    offsets = u[:, None] - u[rows == 0]
    offsets = np.where(cells.periodic, (offsets + 0.5) % 1 - 0.5, offsets)
    owners = np.square(offsets).sum(axis=2).argmin(axis=1)
    x = space.from_unit(_as_points(np.where(cells.periodic, u % 1, u))).reshape(u.shape)
    periods = np.where(cells.periodic, np.diff(cells.bounds)[:, 0], 1)
    places, support = [], []
    for k in np.argsort(x[rows == 0, 0]):
        owned = np.flatnonzero(owners == k)
        owned = owned[np.lexsort((-heights[owned], rows[owned]))]
        highest = x[owned[np.unique(rows[owned], return_index=True)[1]]]
        highest -= cells.periodic * periods * np.round((highest - highest[0]) / periods)
        places.append(Estimate.of(highest if len(highest) > 1 else np.vstack([highest, np.nan * highest]), level))
        support.append((len(highest) - 1) / (len(counts) - 1))
    return Modes(
        Estimate.of(counts, level),
        dict(zip(numbers.tolist(), (frequencies / frequencies.sum()).tolist(), strict=True)),
        Estimate(*(_as_points(np.array(part)) for part in zip(*places, strict=True))),
        np.array(support),
    )


def _peaks(ensemble: Ensemble, cells: _Cells, prominence: float) -> tuple[Indices, Array, Array]:
    """For every mode of every density: which density, the u at the top of a parabola, and the log height."""
    space, points = ensemble.basis.axis, _as_points(cells.u)
    slopes = np.broadcast_to(space.log_slope(space.from_unit(points)), len(points))
    slopes = slopes - np.median(slopes)  # so that no unit of x overflows
    volumes, found = cells.widths.prod(axis=1) * np.exp(-slopes), []
    step = 1 + BLOCK_ENTRIES // len(points)
    for start in range(0, len(ensemble.points), step):
        heights = np.ascontiguousarray(ensemble.log_densities(points, slice(start, start + step)).T) + slopes
        rows, tops = np.nonzero(find_modes(np.exp(heights), volumes, cells.neighbours, prominence))
        u = cells.u[tops]
        for j, unit in enumerate(np.eye(space.dimensions, dtype=int)):
            before, after = cells.moved(tuple(-unit))[tops], cells.moved(tuple(unit))[tops]
            left, right = ((cells.widths[side, j] + cells.widths[tops, j]) / 2 for side in (before, after))
            rise, fall = (
                (heights[rows, tops] - heights[rows, before]) / left,
                (heights[rows, tops] - heights[rows, after]) / right,
            )
            share = np.divide(rise, rise + fall, out=np.full(len(u), 0.5), where=np.minimum(rise, fall) > 0)
            u[:, j] += (left + right) / 2 * share - left / 2
            for end, beside in enumerate((before, after)):  # where the curve still rises at a bound, that is the mode
                u[(beside == tops) & np.isfinite(cells.bounds[j, end]), j] = end
        found.append((start + rows, u, heights[rows, tops]))
    rows, u, heights = map(np.concatenate, zip(*found, strict=True))
    return rows, u, heights


def _as_points(u: Array) -> Array:
    return np.ascontiguousarray(u[:, 0]) if u.shape[1] == 1 else u
