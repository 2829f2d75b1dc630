"""The spaces that are worth trying on several columns: as they are, and along their principal axes."""

import functools

import numpy as np

from fastlap._util.types import Array, Chunks
from fastlap.bases.axes import Axis, TailedAxis
from fastlap.bases.spaces import UNCHANGED, MixedSpace, ProductSpace
from fastlap.bases.warps import Asinh, Linear, Logarithm, Warp
from fastlap.densities.data.column import Column
from fastlap.densities.data.observations import Table
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.selection.maps import candidate_axes
from fastlap.densities.selection.tensors.search import best_axis

CORRELATED = 0.3  # above this, principal axes are tried
THIN = 0.04  # and the columns as they are are not, if the correlations have an eigenvalue below this
OUTLYING = 12  # widths of the densest half of a column; rows beyond it do not count towards the correlation


def candidate_spaces(
    rows: Table, columns: list[Column], axes: list[Axis], repeats: float
) -> list[tuple[ProductSpace, Array]]:
    """Each with the lengths along its axes below which the data say nothing."""
    spaces, thinnest = list[tuple[ProductSpace, Array]](), 1.0
    halves = np.array([_densest_half(column) for column in columns])
    grains = np.array([column.grain for column in columns])
    for warps in _warpings(columns, axes, halves):
        free = [j for j, warp in enumerate(warps) if warp is not UNCHANGED]
        if len(free) < 2:
            continue
        sds, correlations = _robust_moments(rows, warps, free, halves)
        values, vectors = np.linalg.eigh(correlations)
        if values[0] < 1e-13:
            names = " and ".join(columns[j].observations.name for j in np.array(free)[np.abs(vectors[:, 0]) > 1e-3])
            raise ValueError(f"{names} are exactly collinear, so they have no joint density. Leave one out.")
        if np.abs(correlations - np.eye(len(free))).max() >= CORRELATED:
            mixing, thinnest = np.eye(len(columns)), min(thinnest, values[0])
            mixing[np.ix_(free, free)] = vectors.T / sds
            slopes = [np.exp(np.mean(warp.log_slope(half))) for warp, half in zip(warps, halves, strict=True)]
            space, lengths = MixedSpace(axes, warps, mixing), np.linalg.norm(mixing * slopes * grains, axis=1)
            _choose_axes(space, rows, free, lengths, repeats)
            spaces.append((space, lengths))
    return [(ProductSpace(axes), grains)] * bool(thinnest > THIN) + spaces


def _densest_half(column: Column) -> tuple[float, float]:
    """For a constant column, which has a resolution or two bounds, one step."""
    sketch = column.sketch
    return (
        sketch.shortest_interval(0.5) if len(sketch.values) > 1 else (sketch.values[0], sketch.values[0] + column.grain)
    )


def _warpings(columns: list[Column], axes: list[Axis], halves: Array) -> list[list[Warp]]:
    """The columns without bounds, standardised. If it differs, also with long tails drawn in and bounds sent away."""
    straight, bent = list[Warp](), list[Warp]()
    for column, axis, (low, high) in zip(columns, axes, halves, strict=True):
        extremes = column.observations.low, column.observations.high
        touches = bool(set(extremes) & set(axis.bounds))
        unbounded = np.isinf(axis.bounds).all()
        straight.append(Linear(low + (high - low) / 2, high - low) if unbounded else UNCHANGED)
        if unbounded:
            bent.append(axis.warp if isinstance(axis, TailedAxis) and isinstance(axis.warp, Asinh) else straight[-1])
        else:
            bent.append(UNCHANGED if axis.periodic or touches or low >= high else Logarithm(axis.bounds, (0, 0)))
    return [straight] if bent == straight else [straight, bent]


def _robust_moments(rows: Table, warps: list[Warp], free: list[int], halves: Array) -> tuple[Array, Array]:
    """The sds and correlations of these columns, once warped."""
    lows, highs = np.transpose([warps[j](halves[j]) for j in free])

    def products(chunks: Chunks) -> Array:
        sums = np.zeros((len(free) + 1,) * 2)
        for x, weights in chunks:
            t = np.column_stack([warps[j](x[:, j]) for j in free])
            z = np.column_stack([np.ones(len(x)), (t - (lows + highs) / 2) / (highs - lows)])
            near = (np.abs(z) < OUTLYING).all(axis=1)
            sums += z[near].T * (1 if weights is None else weights[near]) @ z[near]
        return sums

    sums = rows.reduce(products)
    if sums[0, 0] <= len(free) + 1:
        return highs - lows, np.eye(len(free))
    cov = sums[1:, 1:] / sums[0, 0] - np.outer(sums[0, 1:], sums[0, 1:]) / sums[0, 0] ** 2
    sds = np.sqrt(np.maximum(np.diagonal(cov), 1e-300))
    return (highs - lows) * sds, cov / np.outer(sds, sds)


def _choose_axes(space: MixedSpace, rows: Table, free: list[int], grains: Array, repeats: float) -> None:
    for j in free:
        observations = rows.mapped(functools.partial(_along, space, j), "A combination of the columns of x")
        axes = candidate_axes(Sketch.of(observations).thinned(repeats), (-np.inf, np.inf), 0, 2 * grains[j])
        space.axes[j] = best_axis(axes, observations, grains[j], repeats)


def _along(space: MixedSpace, j: int, x: Array) -> Array:
    return space.along_axes(x)[j]
