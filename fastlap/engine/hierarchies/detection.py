"""Finds the coordinates that are scales, from how each changes the curvature along the others.

If t changes the log curvature along coordinate j at the rate s_j, the mere widths of the others carry the information
sum(s_j^2) / 2 about t. A sampler that holds them fixed mixes in t as slowly as that share of its information is large.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.gradients import Gradients
from fastlap.engine.laplace.half_nat import guessed_widths
from fastlap.engine.mcmc.scales import curvature_slopes

MOST_SCALES = 8  # each adds two passes over the coordinates to every gradient
# A scale's share, times the effective number of coordinates that it narrows, must reach this. An item's discrimination
# narrows its difficulty, and usually has less.
LEAST_STRENGTH = 0.45
LEAST_KNOWN_STRENGTH = 0.03  # for one that was a scale at an earlier point
# It must also have this share. With less, centred chains lose under a tenth of their speed.
LEAST_SHARE = 0.04
LEAST_KNOWN_SHARE = 0.02  # as a scale loses some share to each of its effects that is taken for a scale
NECK_SHARE = 0.4  # with more, the prior outweighs the data on most effects
MOST_MEMBERS = 0.8  # the share of a scale's members that counts as most of them
# A scale narrows a coordinate if it does so at this share of its greatest rate. A lower rate may be rounding.
LEAST_RATE = 1e-4
# The differences span this share of a width, which keeps a scale with an undeclared bound inside it.
REACH = 0.5


class Scale(NamedTuple):
    """A `coordinate` that narrows the `members`.

    `rate` is the fastest change of a log curvature in it, with its sign, and `sd` is its own width given the others.
    `chief` is the member that it narrows far more than any other, if there is one.
    """

    coordinate: int
    share: float
    members: Indices
    rate: float
    sd: float
    chief: int | None

    @property
    def marginal_sd(self) -> float:
        """A guess, as if every effect had the same share of prior. No log sd changes by more than a half over it."""
        return min(self.sd / max(1 - math.sqrt(self.share), 1e-3), 1 / abs(self.rate))


@np.errstate(all="ignore")
def scales_at(target: Target, relative_error: float, point: Array, known: Sequence[int] = ()) -> list[Scale]:
    """In the order of their claims to the effects: the most specific, those nearest to a neck, and the strongest."""
    steps = REACH * guessed_widths(target, point, relative_error)
    rates, bends = curvature_slopes(Gradients(target, relative_error, steps).target, point, steps)
    rates, curvatures = np.nan_to_num(rates, posinf=0, neginf=0), np.nan_to_num(np.abs(bends), nan=1) / steps**2
    chosen: list[int] = []
    is_known = np.isin(np.arange(len(point)), known)
    least_strengths = np.where(is_known, LEAST_KNOWN_STRENGTH, LEAST_STRENGTH)
    least_shares = np.where(is_known, LEAST_KNOWN_SHARE, LEAST_SHARE)
    while len(chosen) < min(MOST_SCALES, len(point) - 1):
        strengths = _strengths(rates, curvatures, least_shares)
        strengths[chosen] = strengths[strengths < least_strengths] = 0
        if not strengths.any():
            break
        chosen.append(int(strengths.argmax()))
        rates[chosen[-1]] = 0  # every effect changes the curvature along its scale, which does not make it one
    sums = np.einsum("ij,ij->j", rates, rates)
    scales = []
    for k in chosen:
        sizes, information = np.abs(rates[:, k]), sums[k] / 2 + curvatures[k]
        if sizes.any():
            members = np.flatnonzero(sizes > LEAST_RATE * sizes.max())
            first = int(sizes.argmax())
            chief = first if np.sum(sizes > sizes[first] / 2) == 1 else None
            scales.append(Scale(k, sums[k] / 2 / information, members, rates[first, k], information**-0.5, chief))
    scales.sort(key=lambda scale: -scale.share if scale.share > NECK_SHARE else 0)
    return sorted(scales, key=lambda scale: any(_takes_in(scale, other) for other in scales))


def _takes_in(scale: Scale, other: Scale) -> bool:
    """Whether it narrows the other's members and many more, as a noise sd does those of each group's sd."""
    shared = np.isin(other.members, scale.members).mean()
    return bool(shared > MOST_MEMBERS and 1 < len(other.members) < MOST_MEMBERS * len(scale.members))


def _strengths(rates: Array, curvatures: Array, least_shares: Array) -> Array:
    """A kink makes the rates of its location large too, but of either sign, so only their balance counts."""
    squares = rates**2
    sums, balances = squares.sum(axis=0), rates.sum(axis=0) / np.abs(rates).sum(axis=0)
    shares, counts = sums / (sums + 2 * curvatures), sums**2 / np.einsum("ij,ij->j", squares, squares)
    return np.nan_to_num(np.where(shares > least_shares, shares * counts * balances**2, 0), posinf=0)


def coordinates_of(scales: list[Scale]) -> list[int]:
    return [scale.coordinate for scale in scales]


def with_others(scales: list[Scale], others: list[Scale], dim: int) -> list[Scale]:
    """As many more as there is room for among so many coordinates."""
    known = coordinates_of(scales)
    return [*scales, *(scale for scale in others if scale.coordinate not in known)][: min(MOST_SCALES, dim - 1)]
