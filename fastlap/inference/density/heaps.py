"""Finds the round numbers that some observations were rounded to, among others on a finer grid."""

import math

import numpy as np

from fastlap._tally import tally
from fastlap._types import Array, Indices
from fastlap.inference.density.sketch import Sketch
from fastlap.models.placement import Heaps

# What people round to, in steps of the grid: decimal numbers, and parts of dozens, weeks, hours and days.
MULTIPLES = sorted(
    {*(m * 10**k for m in (1, 2, 5, 25) for k in range(7)), 3, 4, 6, 7, 8, 12, 14, 15, 16, 24, 30, 60, 120, 300, 600}
    | {900, 1440, 1800, 3600, 86_400}
)[1:]
SURPRISE = 7.0  # nats of evidence for a lattice, beyond the log of its number of phases
LEAST_EXCESS = 0.03
MAX_LATTICES = 4


def find_heaps(sketch: Sketch, step: float) -> tuple[Heaps, ...]:
    """Finest first. No origin is assumed, so that a shift of x moves the heaps with it."""
    values, counts = tally(sketch.values, sketch.ties, 1e-3 * step)
    offsets = np.round(np.diff(values) / step)
    if offsets.sum() > 2**52:
        return ()
    places = np.append(0, offsets.cumsum()).astype(np.intp)
    unseen = sketch.hidden[np.searchsorted(sketch.values, values[1:]) - 1] > 0
    moved: dict[int, Array] = {}
    _move_heaps(places, counts, unseen, np.arange(len(places)), 1, moved)
    return tuple(
        Heaps(multiple * step, values[heaped > 0], heaped[heaped > 0])
        for multiple, heaped in sorted(moved.items())
        if heaped.any()
    )


def _move_heaps(
    places: Indices, counts: Array, unseen: Array, members: Indices, scale: int, moved: dict[int, Array]
) -> None:
    """Take from `counts` whatever stands above its neighbours on a lattice, and look for coarser heaps in that.

    `places` are on a grid of `scale` steps. The sketch leaves out the values after those where `unseen` is true.
    """
    for _ in range(MAX_LATTICES):
        if not (lattice := _lattice(places, counts)):
            return
        multiple, phase = lattice
        on = np.flatnonzero(places % multiple == phase)
        # Beyond the ends there is no telling, and across unseen values the next one seen stands in.
        adjacent = (np.diff(places) == 1) | unseen
        sides = np.append(np.nan, counts[:-1] * adjacent), np.append(counts[1:] * adjacent, np.nan)
        excess = np.maximum(counts - np.nanmean(sides, axis=0), 0)[on]
        counts[on] -= excess
        heaped = moved.setdefault(scale * multiple, np.zeros(len(next(iter(moved.values()), counts))))
        _move_heaps(places[on] // multiple, excess, np.zeros(len(on) - 1, bool), members[on], scale * multiple, moved)
        heaped[members[on]] += excess


def _lattice(places: Indices, counts: Array) -> tuple[int, int] | None:
    """The multiple and phase with the clearest heaps, or a finer lattice through it whose other points have some."""
    found = {}
    for multiple in (m for m in MULTIPLES if 3 * m <= places[-1] - places[0]):
        phases, totals = tally(places % multiple, counts)
        phase = int(phases[totals.argmax()])
        if (surprise := _surprise(places, counts, multiple, phase)) > 0:
            found[multiple, phase] = surprise
    if not found:
        return None
    multiple, phase = max(found, key=lambda lattice: found[lattice])
    for finer in (m for m in MULTIPLES[::-1] if m < multiple):
        if multiple % finer == 0:
            away = np.abs((places - phase + multiple // 2) % multiple - multiple // 2) >= finer / 2
            if _surprise(places[away], counts[away], finer, phase % finer) > 0:
                multiple, phase = finer, phase % finer
    return multiple, phase


def _surprise(places: Indices, counts: Array, multiple: int, phase: int) -> float:
    """By how many nats the lattice's total passes the test of standing above the totals one step to either side.

    It must do so without its two greatest heaps as well, lest one mode or one edge pass for heaping. It must also stand
    alone, since a row of true peaks would raise its neighbours too.
    """
    offsets = (places - phase) % multiple
    on = np.flatnonzero(offsets == 0)
    if len(on) < 3:
        return 0.0
    totals = np.array([counts[offsets == shift % multiple].sum() for shift in range(-2, 3)])
    if multiple > 3 and totals[2] - totals[[1, 3]].mean() < 3 * (totals[[1, 3]].mean() - totals[[0, 4]].mean()):
        return 0.0
    if (whole := _deviance(*totals[1:4]) - math.log(multiple) - SURPRISE) <= 0:
        return 0.0
    around = places[on, None] + [-1, 0, 1]
    nearest = np.minimum(np.searchsorted(places, around), len(places) - 1)
    triples = counts[nearest] * (places[nearest] == around)
    greatest = triples[np.argsort(triples @ [-1, 2, -1], kind="stable")[-2:]]
    return whole if _deviance(*np.maximum(totals[1:4] - greatest.sum(axis=0), 0)) > SURPRISE / 2 else 0.0


def _deviance(left: float, middle: float, right: float) -> float:
    """The log likelihood ratio for the middle count's being greater than those beside it."""
    if middle <= (1 + LEAST_EXCESS) * max(left, right):
        return 0.0
    mean, side = (left + middle + right) / 3, (left + right) / 2
    return middle * math.log(middle / mean) + 2 * side * math.log(max(side, 1e-300) / mean)
