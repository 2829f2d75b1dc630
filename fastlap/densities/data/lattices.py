"""Tests whether counts on a grid are heaped on some coarser lattice. No origin is assumed, so x may be shifted."""

import math

import numpy as np

from fastlap._util.types import Array, Indices, Mask

# What people round to, in steps of the grid: decimal numbers, and parts of dozens, weeks, hours and days.
MULTIPLES = sorted(
    {*(m * 10**k for m in (1, 2, 5, 25) for k in range(5)), 3, 4, 6, 7, 8, 12, 14, 15, 16, 24, 30, 60, 120, 300, 600}
    | {900, 1440, 1800, 3600, 86_400, 100_000, 500_000, 1_000_000}
)[1:]
SURPRISE = 7.0  # nats of evidence for a lattice, beyond the log of its number of phases
LEAST_EXCESS = 0.03


def find_lattice(places: Indices, counts: Array) -> tuple[int, int] | None:
    """The multiple and phase with the clearest heaps, or a finer lattice through it whose other points have some."""
    found = {}
    for multiple in (m for m in MULTIPLES if 3 * m <= places[-1] - places[0]):
        totals = np.bincount(places % multiple, counts, multiple)
        phase = int(totals.argmax())
        if deviance(totals[phase], max(totals[phase - 1], totals[(phase + 1) % multiple])) < SURPRISE:
            continue
        if (surprise := _surprise(places, counts, multiple, phase)) > 0:
            found[multiple, phase] = surprise
    if not found:
        return None
    multiple, phase = max(found, key=lambda lattice: found[lattice])
    for finer in MULTIPLES[::-1]:
        if finer < multiple and multiple % finer == 0:
            away = np.abs((places - phase + multiple // 2) % multiple - multiple // 2) >= finer / 2
            if _surprise(places[away], counts[away], finer, phase % finer) > 0:
                multiple, phase = finer, phase % finer
    return multiple, phase


def deviance(middle: Array, side: Array) -> Array:
    """The log likelihood ratio for a count's being greater than the two beside it, whose mean is `side`."""
    mean = np.maximum((middle + 2 * side) / 3, 1e-300)
    ratio = middle * np.log(np.maximum(middle / mean, 1e-300)) + 2 * side * np.log(np.maximum(side / mean, 1e-300))
    return np.where(middle > (1 + LEAST_EXCESS) * side, ratio, 0)


def stands_alone(middle: Array, side: Array, further: Array) -> Mask:
    """A true peak raises its neighbours too, above those `further` out."""
    return middle - side >= 3 * (side - further)


def _surprise(places: Indices, counts: Array, multiple: int, phase: int) -> float:
    """By how many nats the lattice's total passes the test of standing above the totals one step to either side.

    It must do so without its two greatest heaps as well, lest one mode or one edge pass for heaping.
    """
    offsets = (places - phase) % multiple
    on = np.flatnonzero(offsets == 0)
    if len(on) < 3:
        return 0.0
    totals = np.array([counts[offsets == shift % multiple].sum() for shift in range(-2, 3)])
    whole = float(deviance(totals[2], totals[[1, 3]].max())) - math.log(multiple) - SURPRISE
    if whole <= 0 or (multiple > 3 and not stands_alone(totals[2], totals[[1, 3]].mean(), totals[[0, 4]].mean())):
        return 0.0
    around = places[on, None] + [-1, 0, 1]
    nearest = np.minimum(np.searchsorted(places, around), len(places) - 1)
    triples = counts[nearest] * (places[nearest] == around)
    rest = np.maximum(totals[1:4] - triples[np.argsort(triples @ [-1, 2, -1], kind="stable")[-2:]].sum(axis=0), 0)
    return whole if deviance(rest[1], rest[[0, 2]].max()) > SURPRISE / 2 else 0.0
