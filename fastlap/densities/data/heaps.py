"""Splits the counts at round numbers into those that belong there and those that were rounded more coarsely."""

import math

import numpy as np

from fastlap._util.tally import tally
from fastlap._util.types import Array, Indices, Mask
from fastlap.densities.data.grids import grid_step
from fastlap.densities.data.lattices import deviance, find_lattice, stands_alone
from fastlap.densities.data.placement import Heaps
from fastlap.densities.data.sketch import Sketch

MAX_LATTICES = 8
REACH = np.arange(1, 13)  # lattice points to either side, among which two are looked for to interpolate from
# Off any lattice, three values must stand this many nats above their neighbours. The lesser figure then does for more.
CLEAR, LIKELY = 8.0, 2.0
GREATEST_RATIO = 5  # between neighbouring heaps. One far less than both is chance; one far greater, a true lump


def heaps_on_grid(sketch: Sketch, step: float) -> tuple[Array, Array, list[Heaps]]:
    """The grid's values, the counts that stay at its own step, and the heaps."""
    offsets = (sketch.values - sketch.values[sketch.ties.argmax()]) / step
    on_grid = (np.abs(offsets - np.round(offsets)) < 0.05) & (np.abs(offsets) < 2**52)
    whole, counts = tally(np.round(offsets[on_grid]), sketch.ties[on_grid])
    values = sketch.values[on_grid][np.searchsorted(np.round(offsets[on_grid]), whole)]
    places, unseen = whole.astype(np.intp), sketch.hidden[np.searchsorted(sketch.values, values) - 1] > 0

    levels = {(1, 0): counts}
    while len(levels) <= MAX_LATTICES and (new := _new_lattice(places, levels)):
        levels = _allocate(places, counts, unseen, sorted([*levels, new]))
    heaps = []
    for (multiple, _), amounts in levels.items():
        heaps += peel(values, amounts, least_width=multiple * step)
        if multiple > 1:
            heaps.append(
                Heaps(values[amounts > 0], amounts[amounts > 0], np.full((amounts > 0).sum(), multiple * step))
            )
    return values, levels[1, 0], heaps


def peel(values: Array, counts: Array, least_width: float = 0.0) -> list[Heaps]:
    """Take heaps that lie on no one lattice out of `counts`, as after a change of units, or if they grow with x.

    Each stands for the stretch to the nearest other one. Among them there may be coarser heaps still.
    """
    used = np.flatnonzero(counts > 0)
    if len(used) < 7:
        return []
    around = np.pad(counts[used], 2, "edge")
    middle, side, further = around[2:-2], (around[1:-3] + around[3:-1]) / 2, (around[:-4] + around[4:]) / 2
    strengths = deviance(middle, side) * stands_alone(middle, side, further)
    strengths *= middle > np.minimum(around[1:-3], around[3:-1])
    strengths[[0, -1]] = 0
    if (strengths > CLEAR).sum() < 3:
        return []
    heaped = strengths > LIKELY
    members, excess = used[heaped], (middle - side)[heaped]
    beside = np.pad(excess, 1)
    real = excess > np.minimum(beside[:-2], beside[2:]) / GREATEST_RATIO
    members, excess, beside = members[real], excess[real], np.pad(excess[real], 1)
    excess = np.minimum(excess, GREATEST_RATIO * np.maximum(beside[:-2], beside[2:]))
    counts[members] -= excess
    gaps = np.abs(np.diff(values[members], prepend=np.inf, append=np.inf))
    coarser = peel(values[members], excess)
    return [Heaps(values[members], excess, np.maximum(np.minimum(gaps[:-1], gaps[1:]), least_width)), *coarser]


def _new_lattice(places: Indices, levels: dict[tuple[int, int], Array]) -> tuple[int, int] | None:
    for (multiple, phase), amounts in levels.items():
        on = places % multiple == phase
        if found := find_lattice(places[on] // multiple, amounts[on]):
            lattice = multiple * found[0], phase + multiple * found[1]
            if lattice not in levels:
                return lattice
    return None


def _allocate(
    places: Indices, counts: Array, unseen: Mask, lattices: list[tuple[int, int]]
) -> dict[tuple[int, int], Array]:
    """From fine to coarse, a lattice takes all that is left at points of its own, and as much where it shares them."""
    left, levels = counts.copy(), {}
    for k, (multiple, phase) in enumerate(lattices):
        amounts = left * (places % multiple == phase)
        shared = np.flatnonzero((amounts > 0) & _on_any(places, lattices[k + 1 :]))
        expected = _interpolate(places, amounts, unseen & (multiple == 1), shared, multiple, lattices[k + 1 :])
        amounts[shared] = np.clip(expected, 0, left[shared])
        if k == 0:
            _keep_end_lumps(places, counts, amounts, lattices[-1][0])
        levels[multiple, phase], left = amounts, left - amounts
    return levels


def _on_any(places: Indices, lattices: list[tuple[int, int]]) -> Mask:
    return np.any([places % multiple == phase for multiple, phase in lattices] or [places != places], axis=0)


def _interpolate(
    places: Indices, amounts: Array, unseen: Mask, wanted: Indices, multiple: int, others: list[tuple[int, int]]
) -> Array:
    """By the cubic through the nearest two points on each side that are on this lattice and none of the others."""
    sides = []
    for sign in (-1, 1):
        taken = _on_any(places[wanted, None] + sign * multiple * REACH, others)
        sides.append(sign * REACH[np.argsort(taken, axis=1, kind="stable")[:, :2]])
    offsets = np.hstack(sides)
    nodes = places[wanted, None] + multiple * offsets
    after = np.minimum(np.searchsorted(places, nodes), len(places) - 1)
    # Where the sketch has left values out, the lesser of those around stands in.
    counts = np.where(
        places[after] == nodes, amounts[after], unseen[after] * np.minimum(amounts[after], amounts[after - 1])
    )
    return np.linalg.solve(offsets[..., None] ** np.arange(4.0), counts[..., None])[:, 0, 0]


def _keep_end_lumps(places: Indices, counts: Array, staying: Array, reach: int) -> None:
    """An extreme value often holds a true lump, such as zeros. Only as much moves as other heaps would explain."""
    odds = (counts - staying)[1:-1].sum() / (staying[1:-1].sum() + 1)
    for end in (0, -1):
        nearby = staying[np.abs(places - places[end]) <= reach / 2].sum()
        staying[end] = max(staying[end], counts[end] - 2 * odds * (nearby + 1 + 2 * math.sqrt(nearby)))


def heaps_among_exact(sketch: Sketch) -> list[Heaps]:
    """Where some observations are exact and others are rounded, the tied values alone lie on a grid."""
    usual = np.quantile(sketch.ties, 0.1)
    for least in (1.5 * usual, max(sketch.ties.max() / 10, 2.5 * usual)):  # the second overlooks chance ties
        tied = sketch.ties > least
        if tied.sum() < 4 or not (step := grid_step(sketch.values[tied])):
            continue
        offsets = (sketch.values - sketch.values[tied][0]) / step
        errors = np.abs(offsets - np.round(offsets))
        if errors[tied].max() < 1e-3 and np.ptp(offsets[tied]) < 50 * tied.sum():
            on_grid = errors <= max(2 * errors[tied].max(), 1e-9)
            ties = sketch.ties[on_grid]
            values, counts, coarser = heaps_on_grid(Sketch(sketch.values[on_grid], ties, 0 * ties), step)
            return [Heaps(values, counts, np.full(len(values), step)), *coarser]
    return []
