"""Tests whether counts on a grid are heaped on some coarser lattice. No origin is assumed, so x may be shifted.

Throughout, `places` are the ascending whole numbers of steps at which the `counts` lie.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices, Mask

# What people round to, in steps of the grid: decimal numbers, and parts of dozens, weeks, hours and days.
DECIMAL_MULTIPLES = {digits * 10**power for digits in (1, 2, 5, 25) for power in range(5)} | {10**5, 5 * 10**5, 10**6}
OTHER_MULTIPLES = {3, 4, 6, 7, 8, 12, 14, 15, 16, 24, 30, 60, 120, 300, 600, 900, 1440, 1800, 3600, 86_400}
MULTIPLES = sorted((DECIMAL_MULTIPLES | OTHER_MULTIPLES) - {1})

# The nats of evidence that a lattice needs, beyond the log of its number of phases. That is odds of about 1000 to 1,
# since dozens of multiples are tried.
LATTICE_EVIDENCE = 7.0
# A count is no heap unless it is this share above its neighbours. In a huge sample, mere curvature is significant.
LEAST_EXCESS = 0.03
# A lattice needs this many heaps, since one or two may be a mode and an edge.
LEAST_HEAPS = 3
# A heap rises above its neighbours by at least this many times their own rise. A smooth peak's ratio is a third.
LEAST_ABRUPTNESS = 3
# Stands in for zero under a log, so that 0 log 0 = 0.
TINY = 1e-300


class Lattice(NamedTuple):
    """The places that leave the remainder `phase` when divided by `multiple`."""

    multiple: int
    phase: int

    def holds(self, places: Indices) -> Mask:
        return places % self.multiple == self.phase


def find_lattice(places: Indices, counts: Array) -> Lattice | None:
    """The lattice with the clearest heaps, or a finer lattice through it whose other points have heaps too."""
    margins: dict[Lattice, float] = {}
    for multiple in MULTIPLES:
        if LEAST_HEAPS * multiple > places[-1] - places[0]:
            break
        totals = np.bincount(places % multiple, counts, multiple)
        phase = int(totals.argmax())
        beside = max(totals[phase - 1], totals[(phase + 1) % multiple])
        if excess_evidence(totals[phase], beside) < LATTICE_EVIDENCE:
            continue  # this is a quick part of the full test
        lattice = Lattice(multiple, phase)
        margin = _margin_of_evidence(places, counts, lattice)
        if margin > 0:
            margins[lattice] = margin
    if not margins:
        return None
    return _finest_through(max(margins, key=lambda lattice: margins[lattice]), places, counts)


def excess_evidence(middle: Array, side: Array) -> Array:
    """The Poisson log likelihood ratio for a count's being greater than the two beside it, whose mean is `side`."""
    mean = np.maximum((middle + 2 * side) / 3, TINY)
    ratio = middle * np.log(np.maximum(middle / mean, TINY)) + 2 * side * np.log(np.maximum(side / mean, TINY))
    return np.where(middle > (1 + LEAST_EXCESS) * side, ratio, 0)


def stands_alone(middle: Array, side: Array, further: Array) -> Mask:
    """Whether a count rises as a heap does. A true peak would raise its neighbours too, above those `further` out."""
    return middle - side >= LEAST_ABRUPTNESS * (side - further)


def _finest_through(lattice: Lattice, places: Indices, counts: Array) -> Lattice:
    """Go from tens to fives, say, if the fives that are not tens are heaped as well."""
    for multiple in reversed(MULTIPLES):
        if multiple < lattice.multiple and lattice.multiple % multiple == 0:
            half = lattice.multiple // 2
            distances = np.abs((places - lattice.phase + half) % lattice.multiple - half)
            away = distances >= multiple / 2
            finer = Lattice(multiple, lattice.phase % multiple)
            if _margin_of_evidence(places[away], counts[away], finer) > 0:
                lattice = finer
    return lattice


def _margin_of_evidence(places: Indices, counts: Array, lattice: Lattice) -> float:
    """By how many nats the lattice's total passes the test of standing above the totals one step to either side.

    It is zero unless half the evidence remains without the two greatest heaps, lest a mode or an edge pass for heaping.
    """
    multiple = lattice.multiple
    offsets = (places - lattice.phase) % multiple
    heaps = np.flatnonzero(offsets == 0)
    if len(heaps) < LEAST_HEAPS:
        return 0.0
    totals = np.array([counts[offsets == shift % multiple].sum() for shift in (-2, -1, 0, 1, 2)])
    middle, sides, further = totals[2], totals[[1, 3]], totals[[0, 4]]
    margin = float(excess_evidence(middle, sides.max())) - math.log(multiple) - LATTICE_EVIDENCE
    has_further_points = multiple > 3  # otherwise two steps away is beside or on the next heap
    if margin <= 0 or (has_further_points and not stands_alone(middle, sides.mean(), further.mean())):
        return 0.0

    around = places[heaps, None] + [-1, 0, 1]
    nearest = np.minimum(np.searchsorted(places, around), len(places) - 1)
    triples = np.where(places[nearest] == around, counts[nearest], 0)
    greatest_two = np.argsort(triples @ [-1, 2, -1], kind="stable")[-2:]
    below, middle, above = np.maximum(totals[1:4] - triples[greatest_two].sum(axis=0), 0)
    return margin if excess_evidence(middle, max(below, above)) > LATTICE_EVIDENCE / 2 else 0.0
