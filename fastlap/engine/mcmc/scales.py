"""Finds the scales of a posterior: coordinates that set the width of others, as the sd of a centred hierarchy does."""

from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.gradients import gradients_at
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.probes import GROUP_VALUES, probe

# In a larger model only this many coordinates are tried as scales, since each takes 4 dim values of the target.
MOST_TRIED = 16
# Only the strongest few scales are followed, since each takes thousands of gradients.
MOST_SCALES = 4
# A candidate is moved this many sds either way, which keeps it within the draws.
PROBE_SDS = 1.5
# It must narrow two other coordinates by this much in log width, and all of them by this much together. Normal
# hierarchies with 0.5% of their mass in the neck give over twice these.
LEAST_NARROWING = 0.15
LEAST_TOTAL_NARROWING = 1.0
# A candidate that is picked by its derivatives must promise this share of that total, as they hold only at the centre.
LEAST_PROMISE = 0.25


class Scale(NamedTuple):
    """A coordinate that sets the width of others."""

    coordinate: int
    sign: int  # 1 if the other coordinates widen as this one grows, and otherwise -1
    steepest: float  # the most that another's log width changes, from PROBE_SDS on one side to as far on the other


def find_scales(target: Target, points: Array) -> list[Scale]:
    """The strongest scales, strongest first, as seen from these draws on the internal scale."""
    dim = points.shape[1]
    centre, sds = np.sort(points, axis=0)[len(points) // 2], points.std(axis=0)
    least_total = min(LEAST_TOTAL_NARROWING, 2 * LEAST_NARROWING * (dim - 1))
    candidates = np.arange(dim) if dim <= MOST_TRIED else _likeliest(target, points, centre, sds)
    size = 1 + GROUP_VALUES // (4 * dim**2)
    strengths: dict[Scale, float] = {}
    for first in range(0, len(candidates), size):
        group = candidates[first : first + size]
        for coordinate, widenings in zip(group.tolist(), _log_widenings(target, centre, sds, group), strict=True):
            total = float(widenings.sum())
            sign = 1 if total > 0 else -1
            if abs(total) > least_total and np.sum(sign * widenings > LEAST_NARROWING) >= min(2, dim - 1):
                strengths[Scale(coordinate, sign, float(np.abs(widenings).max()))] = abs(total)
    return sorted(strengths, key=lambda scale: -strengths[scale])[:MOST_SCALES]


def _likeliest(target: Target, points: Array, centre: Array, sds: Array) -> Indices:
    """The coordinates to try in a large model."""
    if target.order:
        # The size of the sum of `_log_widenings` to first order.
        totals = PROBE_SDS * sds * np.abs(curvature_slopes(target, centre, sds)[0].sum(axis=0))
        if np.isfinite(totals).all():
            best = np.argsort(-totals)[:MOST_TRIED]
            return best[totals[best] > LEAST_PROMISE * LEAST_TOTAL_NARROWING]
    # The log density is higher where the posterior is narrower, so it moves with the scales.
    values = np.nan_to_num(target.values(points))
    return np.argsort(-np.abs((values - values.mean()) @ (points - points.mean(axis=0)) / sds))[:MOST_TRIED]


def curvature_slopes(target: Target, centre: Array, steps: Array) -> tuple[Array, Array]:
    """A row for each coordinate, of the slopes of its log curvature in the others; and the bend over its own step.

    The second difference of the gradient along j is the gradient of the curvature along j, so this takes 2 dim of them.
    """
    at_centre = gradients_at(target, centre[None])
    above, below = (gradients_at(target, centre + side * np.diag(steps)) for side in (1, -1))
    bends = np.diagonal(below - above) * steps / 2
    log_slopes = (2 * at_centre - above - below) / np.where(bends > 0, bends, np.inf)[:, None]
    np.fill_diagonal(log_slopes, 0)
    return log_slopes, bends


def _log_widenings(target: Target, centre: Array, sds: Array, candidates: Indices) -> Array:
    """A row for each candidate: the change in each other coordinate's log width, as it grows across the centre."""
    dim, steps = len(centre), np.diag(sds)
    stencil = centre + np.vstack([np.zeros(dim), steps, -steps])
    shifts = PROBE_SDS * np.vstack([-steps[candidates], steps[candidates]])
    values = probe(target, stencil + shifts[:, None, :])
    below, above = (2 * values[:, :1] - values[:, 1 : dim + 1] - values[:, dim + 1 :]).reshape(2, -1, dim)
    widenings = np.log(below / above) / 2
    widenings[np.arange(len(candidates)), candidates] = 0
    return np.where(np.isfinite(widenings), widenings, 0)
