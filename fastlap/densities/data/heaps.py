"""Splits the counts at round numbers into those that belong there and those that were rounded more coarsely."""

import math

import numpy as np

from fastlap._util.tally import tally
from fastlap._util.types import Array, Indices, Mask
from fastlap.densities.data.grids import ON_GRID, TIED, distance_from_whole, implied_step
from fastlap.densities.data.lattices import LEAST_HEAPS, Lattice, excess_evidence, find_lattice, stands_alone
from fastlap.densities.data.placement import Heaps
from fastlap.densities.data.sketch import Sketch

WHOLE_GRID = Lattice(1, 0)
# Beyond this many steps, a float has no digits left to tell whether a value is on the grid.
MAX_STEPS = 2**52
# This only ends the search. Amounts heaped at 5, 10, 50, 100, 500 and 1000 need six.
MAX_LATTICES = 8
# The two points to interpolate from are looked for this many lattice points to each side. It only has to reach past
# the points that coarser lattices take, and is not critical.
INTERPOLATION_REACH = 12
# Rounding to an end value may move this many times as much as the odds at the other heaps suggest, from a count this
# many Poisson sds above the one seen. Both are generous, so that only a plain excess is kept as a lump.
END_ODDS_FACTOR = 2
END_COUNT_SDS = 2

# Off any lattice, `LEAST_HEAPS` values must each stand this many nats above their neighbours: odds of 3000 to 1, since
# every value is tried. Once heaping is so established, weaker evidence does for further values.
CLEAR_HEAP = 8.0
LIKELY_HEAP = 2.0
# The greatest ratio of neighbouring heaps. One that is far less than both is chance, and one far greater a true lump.
GREATEST_HEAP_RATIO = 5

# Among exact values, this quantile of the ties is the weight of a value that was seen once.
SINGLE_QUANTILE = 0.1
# If chance ties hide the grid, only values with more than two copies and a tenth of the greatest count are used.
MORE_THAN_TWO = 2.5
CHANCE_TIE_FACTOR = 10
# Any few values lie near some fine grid. So there must be this many, within this share of a step of the grid, and on
# average at most this many steps apart.
LEAST_TIED_VALUES = 4
TIED_GRID_ERROR = 1e-3
MOST_STEPS_PER_TIE = 50
# Untied values join them if they are as near to the grid, or within this share of a step, which is rounding error.
STEP_ROUNDING = 1e-9


def heaps_on_grid(sketch: Sketch, step: float) -> tuple[Array, Array, list[Heaps]]:
    """The grid's values, the counts that stay at its own step, and the heaps."""
    offsets = (sketch.values - sketch.values[sketch.ties.argmax()]) / step
    on_grid = (distance_from_whole(offsets) < ON_GRID) & (np.abs(offsets) < MAX_STEPS)
    rounded = np.round(offsets[on_grid])
    distinct, counts = tally(rounded, sketch.ties[on_grid])
    values = sketch.values[on_grid][np.searchsorted(rounded, distinct)]
    places = distinct.astype(np.intp)
    follows_hidden = sketch.hidden[np.searchsorted(sketch.values, values) - 1] > 0

    by_lattice = {WHOLE_GRID: counts}
    while len(by_lattice) <= MAX_LATTICES:
        lattice = _next_lattice(places, by_lattice)
        if lattice is None:
            break
        by_lattice = _allocated(places, counts, follows_hidden, sorted([*by_lattice, lattice]))

    heaps = []
    for lattice, amounts in by_lattice.items():
        width = lattice.multiple * step
        heaps += remove_irregular_heaps(values, amounts, least_width=width)
        if lattice != WHOLE_GRID:
            used = amounts > 0
            heaps.append(Heaps(values[used], amounts[used], np.full(used.sum(), width)))
    return values, by_lattice[WHOLE_GRID], heaps


def heaps_among_exact(sketch: Sketch) -> list[Heaps]:
    """Where some observations are exact and others are rounded, the tied values alone lie on a grid."""
    single = np.quantile(sketch.ties, SINGLE_QUANTILE)
    for least_ties in (TIED * single, max(sketch.ties.max() / CHANCE_TIE_FACTOR, MORE_THAN_TWO * single)):
        tied = sketch.ties > least_ties
        step = implied_step(sketch.values[tied]) if tied.sum() >= LEAST_TIED_VALUES else 0.0
        if not step:
            continue
        offsets = (sketch.values - sketch.values[tied][0]) / step
        errors = distance_from_whole(offsets)
        if errors[tied].max() < TIED_GRID_ERROR and np.ptp(offsets[tied]) < MOST_STEPS_PER_TIE * tied.sum():
            on_grid = errors <= max(2 * errors[tied].max(), STEP_ROUNDING)
            ties = sketch.ties[on_grid]
            values, counts, coarser = heaps_on_grid(Sketch(sketch.values[on_grid], ties, np.zeros_like(ties)), step)
            return [Heaps(values, counts, np.full(len(values), step)), *coarser]
    return []


def remove_irregular_heaps(values: Array, counts: Array, least_width: float = 0.0) -> list[Heaps]:
    """Find heaps that lie on no one lattice, as after a change of units, and subtract them from `counts` in place.

    Each heap stands for the stretch to the nearest other one. Among them there may be coarser heaps still.
    """
    used = np.flatnonzero(counts > 0)
    if len(used) < 2 * LEAST_HEAPS + 1:  # each heap needs a value on both sides
        return []
    evidence, excess = _excess_over_neighbours(counts[used])
    if (evidence > CLEAR_HEAP).sum() < LEAST_HEAPS:
        return []
    members, excess = used[evidence > LIKELY_HEAP], excess[evidence > LIKELY_HEAP]

    padded = np.pad(excess, 1)
    beyond_chance = excess > np.minimum(padded[:-2], padded[2:]) / GREATEST_HEAP_RATIO
    members, excess = members[beyond_chance], excess[beyond_chance]
    padded = np.pad(excess, 1)
    excess = np.minimum(excess, GREATEST_HEAP_RATIO * np.maximum(padded[:-2], padded[2:]))

    counts[members] -= excess
    gaps = np.abs(np.diff(values[members], prepend=np.inf, append=np.inf))
    widths = np.maximum(np.minimum(gaps[:-1], gaps[1:]), least_width)
    coarser = remove_irregular_heaps(values[members], excess)
    return [Heaps(values[members], excess, widths), *coarser]


def _excess_over_neighbours(counts: Array) -> tuple[Array, Array]:
    """The nats of evidence that each count is a heap, and its excess over the mean of its neighbours."""
    padded = np.pad(counts, 2, "edge")
    below, above = padded[1:-3], padded[3:-1]
    side = (below + above) / 2
    further = (padded[:-4] + padded[4:]) / 2
    has_heap_shape = stands_alone(counts, side, further) & (counts > np.minimum(below, above))
    evidence = np.where(has_heap_shape, excess_evidence(counts, side), 0)
    evidence[[0, -1]] = 0
    return evidence, counts - side


def _next_lattice(places: Indices, by_lattice: dict[Lattice, Array]) -> Lattice | None:
    """A new lattice on which the counts of one of the known lattices are heaped."""
    for known, amounts in by_lattice.items():
        on_known = known.holds(places)
        found = find_lattice(places[on_known] // known.multiple, amounts[on_known])
        if found is not None:
            lattice = Lattice(known.multiple * found.multiple, known.phase + known.multiple * found.phase)
            if lattice not in by_lattice:
                return lattice
    return None


def _allocated(places: Indices, counts: Array, follows_hidden: Mask, lattices: list[Lattice]) -> dict[Lattice, Array]:
    """Share the counts among lattices, which go from fine to coarse.

    Each takes all that is left at the points that no coarser one has. At the others it takes what interpolation gives.
    """
    left = counts.copy()
    by_lattice = {}
    for k, lattice in enumerate(lattices):
        coarser = lattices[k + 1 :]
        amounts = np.where(lattice.holds(places), left, 0)
        shared = np.flatnonzero((amounts > 0) & _on_any(places, coarser))
        incomplete = follows_hidden if lattice == WHOLE_GRID else np.zeros_like(follows_hidden)
        expected = _interpolated(places, amounts, incomplete, shared, lattice.multiple, coarser)
        amounts[shared] = np.clip(expected, 0, left[shared])
        if lattice == WHOLE_GRID:
            _keep_end_lumps(places, counts, amounts, lattices[-1].multiple)
        by_lattice[lattice] = amounts
        left = left - amounts
    return by_lattice


def _on_any(places: Indices, lattices: list[Lattice]) -> Mask:
    result = np.zeros(places.shape, bool)
    for lattice in lattices:
        result |= lattice.holds(places)
    return result


def _interpolated(
    places: Indices, amounts: Array, follows_hidden: Mask, wanted: Indices, multiple: int, coarser: list[Lattice]
) -> Array:
    """The amount at each wanted place, by the cubic through the nearest two points on each side that no coarser
    lattice has.
    """
    reach = np.arange(1, INTERPOLATION_REACH + 1)
    sides = []
    for sign in (-1, 1):
        taken = _on_any(places[wanted, None] + sign * multiple * reach, coarser)
        sides.append(sign * reach[np.argsort(taken, axis=1, kind="stable")[:, :2]])
    offsets = np.hstack(sides)
    nodes = places[wanted, None] + multiple * offsets
    after = np.minimum(np.searchsorted(places, nodes), len(places) - 1)
    # A node that is missing had no data; or if the sketch hides values there, the lesser amount around it stands in.
    if_missing = np.where(follows_hidden[after], np.minimum(amounts[after], amounts[after - 1]), 0)
    at_nodes = np.where(places[after] == nodes, amounts[after], if_missing)
    vandermonde = offsets[..., None] ** np.arange(4.0)
    return np.linalg.solve(vandermonde, at_nodes[..., None])[:, 0, 0]


def _keep_end_lumps(places: Indices, counts: Array, staying: Array, coarsest: int) -> None:
    """Raise `staying` at the two ends, in place, so that only as much is heaped there as the other heaps would explain.

    An extreme value often holds a true lump, such as zeros.
    """
    heaping_odds = (counts - staying)[1:-1].sum() / (staying[1:-1].sum() + 1)
    for end in (0, -1):
        nearby = staying[np.abs(places - places[end]) <= coarsest / 2].sum()
        most_heaped = END_ODDS_FACTOR * heaping_odds * (nearby + 1 + END_COUNT_SDS * math.sqrt(nearby))
        staying[end] = max(staying[end], counts[end] - most_heaped)
