"""Finds the values of a continuous column that are atoms, and tells them from heaps and repeated rows.

A spike is a value with more copies than the density around it explains. It is an atom unless there are so many spikes
that they are more likely heaps or repeated rows. Then it must tower over the others.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices, Mask
from fastlap.densities.data.discreteness import HEAVY_END_SHARE, MOST_SCATTERED_VALUES
from fastlap.densities.data.grids import ADJACENT, FINE_ROUNDING, greater_neighbour, rounding_step
from fastlap.densities.data.lattices import excess_evidence
from fastlap.densities.data.sketch import COUNT_ROUNDING, Sketch

# Where nothing else is tied, this many copies make an atom. An end of the data needs fewer, since a floor or a ceiling
# is common, and a duplicated row seldom falls just there.
LEAST_COPIES_AT_END = 2
LEAST_COPIES_INSIDE = 5
# On a grid, an atom also has this many times the count of its neighbours. Heaping and narrow peaks reach 4 inside.
RATIO_AT_END = 2
RATIO_INSIDE = 5
# It must also beat chance by this many nats, or odds of 150 to 1. Inside, the log of the number of values is added.
ATOM_EVIDENCE = 5.0

# The density around a value is read from this many others on each side: few enough to be local, and enough for their
# median to ignore a run of codes.
NEIGHBOURS = 6
# A run of at most this many adjacent values, such as 997 to 999, may be codes, and is not its own background.
MOST_CODES = 4
# At the foot of a slope the nearest values are far more common than the adjacent one. They raise the background to at
# most this many times its count.
MOST_BACKGROUND_RATIO = 3

# More spikes than this are heaps or repeated rows. Real data have a floor, a ceiling and a few codes.
MOST_ATOMS = 8
# So are this many or more, if most of the gaps between them are equal to within this share.
LEAST_EVEN_SPIKES = 5
EVEN_GAP_SHARE = 0.6
EVEN_GAP_TOLERANCE = 0.01
# Among those, an atom has this many times the others' copies after the first. Heaps differ less from their neighbours.
TOWERING_INSIDE = 4
TOWERING_AT_END = 3
# Inside the data it must also hold this share of them. Smoothing over a lesser one costs little.
TOWERING_SHARE = 0.005


class FoundAtoms(NamedTuple):
    """The `indices` of the atoms in a sketch, and how much of each one's count is the rounded `background` under it."""

    indices: Indices
    background: Array

    @classmethod
    def whole(cls, indices: Indices) -> "FoundAtoms":
        """Atoms with nothing under them."""
        return cls(indices, np.zeros(len(indices)))


class _Spikes(NamedTuple):
    """For each value: whether it stands out at all, whether it does so beyond doubt, whether it is far from all but a
    few others, and the count that the density around would give it.
    """

    raised: Mask
    clear: Mask
    isolated: Mask
    background: Array


def step_without_atoms(sketch: Sketch) -> float:
    """The step of the grid that the data lie on, or zero. A few heavy values cannot make a grid by themselves."""
    descending = np.sort(sketch.ties)[::-1]
    usual = descending[min(MOST_ATOMS, len(descending) // 2)]
    single = sketch.ties <= 1
    for most_copies in (TOWERING_INSIDE * usual, 1):
        step = rounding_step(Sketch(sketch.values, np.minimum(sketch.ties, most_copies), sketch.hidden))
        # A code far from the rest would otherwise make them all one point of a huge grid.
        if step and np.count_nonzero(single[1:] & (np.diff(sketch.values) < step / 2)) <= len(single) / 2:
            return step
    return 0.0


def find_point_masses(sketch: Sketch, step: float, periodic: bool) -> FoundAtoms:
    """The atoms of data that lie on a grid of this step, or on none if it is zero."""
    ties = sketch.ties
    at_end = np.zeros(len(ties), bool)
    at_end[[0, -1]] = not periodic
    tied = ties > 1 + COUNT_ROUNDING
    if step:
        spikes = _spikes_on_grid(sketch, step, tied, at_end)
        at_end |= spikes.isolated
    else:
        spikes = _Spikes(tied, tied, np.zeros(len(ties), bool), np.zeros(len(ties)))

    candidates = spikes.clear & (ties >= np.where(at_end, LEAST_COPIES_AT_END, LEAST_COPIES_INSIDE))
    doubted = _may_be_heaps(sketch, step, spikes, at_end, periodic)
    candidates &= ~doubted | at_end | (ties >= TOWERING_SHARE * sketch.total)
    rivals = spikes.raised & ~spikes.isolated
    for j in np.flatnonzero(candidates & doubted).tolist():
        candidates[j] = _towers(j, ties, rivals, at_end[j])
    indices = np.flatnonzero(candidates)
    return FoundAtoms(indices, np.where(at_end, 0, spikes.background)[indices])


def _spikes_on_grid(sketch: Sketch, step: float, tied: Mask, at_end: Mask) -> _Spikes:
    ties = sketch.ties
    background, usual, isolated = _surroundings(sketch, step)
    at_end = at_end | isolated
    # On a sparse grid a value is seen only if it occurs, so its first copy is no evidence.
    extra = np.maximum(ties - 1, background)
    poisson_evidence = extra * np.log(extra / background) - extra + background
    evidence = np.where(background < 1, poisson_evidence, excess_evidence(ties, background))

    raised = tied & (ties >= RATIO_AT_END * background)
    clear = raised & (evidence > ATOM_EVIDENCE + np.where(at_end, 0, math.log(len(ties))))
    clear &= at_end | (ties >= np.maximum(RATIO_INSIDE * background, TOWERING_INSIDE * usual))
    return _Spikes(raised, clear, isolated, background)


def _surroundings(sketch: Sketch, step: float) -> tuple[Array, Array, Mask]:
    """For each value on a grid: the count that its neighbours would give it, the usual count of those that occur, and
    whether it is far from all but a few others.
    """
    places = (sketch.values - sketch.values[0]) / step
    gaps = np.diff(sketch.values) / step
    in_long_run = _group_sizes(gaps > ADJACENT) > MOST_CODES
    adjacent = greater_neighbour(sketch.ties, (gaps < ADJACENT) & in_long_run[1:])

    # Where the grid is sparse, the background is the usual count nearby times the share of the grid that is filled.
    width = min(2 * NEIGHBOURS + 1, len(places))
    window = np.clip(np.arange(len(places)) - NEIGHBOURS, 0, len(places) - width)[:, None] + np.arange(width)
    usual = np.median(sketch.counts[window], axis=1)
    nearby = usual * (width - 1) / np.maximum(places[window[:, -1]] - places[window[:, 0]], 1)
    background = np.where(adjacent > 0, np.clip(nearby, adjacent, MOST_BACKGROUND_RATIO * adjacent), nearby)

    interquartile_range = np.ptp(np.quantile(places, [0.25, 0.75]))
    isolated = _group_sizes(gaps > interquartile_range + FINE_ROUNDING) <= MOST_CODES
    return background, usual, isolated


def _group_sizes(separates: Mask) -> Indices:
    """For each value, how many are in its group. `separates` says which gaps lie between groups."""
    groups = np.append(0, np.cumsum(separates))
    return np.bincount(groups)[groups]


def _may_be_heaps(sketch: Sketch, step: float, spikes: _Spikes, at_end: Mask, periodic: bool) -> Mask:
    """Which values would have to tower over the other spikes, to be taken for atoms."""
    doubted = np.full(len(at_end), _are_too_many(sketch, spikes.raised, step))
    if not step:
        return doubted
    # Inside a grid, a spike among others is more likely a heap however few they are.
    doubted = (doubted | ~at_end) & ~spikes.isolated
    gaps = np.diff(sketch.values)
    if not periodic and len(gaps) > 2 * NEIGHBOURS and np.median(gaps) < ADJACENT * step:
        # A heap would draw on the values beside it, so a heavy end with none beside it is no heap.
        for end in (0, -1):
            if sketch.ties[end] >= HEAVY_END_SHARE * sketch.total and gaps[end] >= NEIGHBOURS * step:
                doubted[end] = False
    return doubted


def _are_too_many(sketch: Sketch, raised: Mask, step: float) -> bool:
    """Whether the spikes are too many or too evenly spaced to be atoms. Among exact values, large ones may be more."""
    copies = sketch.ties[raised]
    small = np.count_nonzero(copies < LEAST_COPIES_INSIDE)
    if small > 2:  # there are only two ends for them to be atoms at
        return True
    if len(copies) >= LEAST_EVEN_SPIKES and not raised[[0, -1]].all():
        gaps = np.diff(sketch.values[raised])
        if np.mean(np.abs(gaps / np.median(gaps) - 1) < EVEN_GAP_TOLERANCE) > EVEN_GAP_SHARE:
            return True
    most = MOST_ATOMS if step or small else MOST_SCATTERED_VALUES
    return len(copies) > min(most, max(len(raised) / 2, 2))


def _towers(j: int, ties: Array, rivals: Mask, at_end: bool) -> bool:
    """Whether value j towers over all but one of the nearest other spikes; and inside, over all but a few anywhere."""
    others = np.flatnonzero(rivals & (np.arange(len(ties)) != j))
    if len(others) < 2:
        return True
    nearest = others[np.argsort(np.abs(others - j), kind="stable")[:NEIGHBOURS]]
    local = np.sort(ties[nearest])[-2]
    if at_end:
        return bool(ties[j] - 1 >= TOWERING_AT_END * (local - 1))
    anywhere = np.sort(ties[others])[-min(MOST_CODES, (len(others) + 1) // 2)]
    return bool(ties[j] - 1 >= TOWERING_INSIDE * (max(local, anywhere) - 1))
