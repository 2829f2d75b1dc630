"""The spaces that are worth trying on several columns: as they are, and along their principal axes.

Products of functions of each column describe a thin, slanted cloud badly. Along its principal axes it is upright.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Chunks
from fastlap.bases.axes import Axis, TailedAxis
from fastlap.bases.spaces import UNCHANGED, MixedSpace, ProductSpace
from fastlap.bases.warps import Asinh, Linear, Logarithm, Warp
from fastlap.densities.data.column import Column
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import LEAST_STEPS_IF_ROUNDED
from fastlap.densities.selection.maps import candidate_axes
from fastlap.densities.selection.tensors.search import best_axis

# Principal axes are tried if a correlation reaches this. Below it the cloud is nearly round, and they gain little.
CORRELATED = 0.3
# The columns as they are are not tried if their correlations have an eigenvalue below this, as at a correlation of
# 0.96. That cloud would need a very fine quadrature, only to lose.
THIN = 0.04
# An eigenvalue below this is rounding error, so the columns are collinear. The error names those with a loading above
# the second number.
COLLINEAR = 1e-13
LEAST_LOADING = 1e-3
# Rows further out than this many widths of a column's densest half do not count towards the correlations. That is 16
# sds of a normal law, so only outliers and codes are left out.
OUTLYING = 12
# This stands in for a variance of zero, so that correlations can be formed.
LEAST_VARIANCE = 1e-300


class CandidateSpace(NamedTuple):
    """A space, and the length along each of its axes below which the data say nothing."""

    space: ProductSpace
    finest_details: Array


def candidate_spaces(rows: Sample, columns: list[Column], axes: list[Axis], repeats: float) -> list[CandidateSpace]:
    """The spaces to try, plainest first. `axes` are the best maps of the columns one by one."""
    densest_halves = np.array([_densest_half(column) for column in columns])
    finest_details = np.array([column.finest_detail for column in columns])
    rotated = []
    is_thin = False
    for warps in _ways_to_warp(columns, axes, densest_halves):
        mixed = [j for j, warp in enumerate(warps) if warp is not UNCHANGED]
        if len(mixed) < 2:
            continue
        sds, correlations = _robust_moments(rows, warps, mixed, densest_halves)
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        if eigenvalues[0] < COLLINEAR:
            involved = np.array(mixed)[np.abs(eigenvectors[:, 0]) > LEAST_LOADING]
            names = " and ".join(columns[j].observations.name for j in involved)
            raise ValueError(f"{names} are exactly collinear, so they have no joint density. Leave one out.")
        if np.abs(correlations - np.eye(len(mixed))).max() < CORRELATED:
            continue
        is_thin = is_thin or eigenvalues[0] <= THIN

        mixing = np.eye(len(columns))
        mixing[np.ix_(mixed, mixed)] = eigenvectors.T / sds
        space = MixedSpace(axes, warps, mixing)
        slopes = [np.exp(np.mean(warp.log_slope(half))) for warp, half in zip(warps, densest_halves, strict=True)]
        details = np.linalg.norm(mixing * slopes * finest_details, axis=1)
        for j in mixed:
            space.axes[j] = _best_principal_axis(rows, space, j, details[j], repeats)
        rotated.append(CandidateSpace(space, details))
    return rotated if is_thin else [CandidateSpace(ProductSpace(axes), finest_details), *rotated]


def _densest_half(column: Column) -> tuple[float, float]:
    """The sketch's densest half; or for a constant column, which has a resolution or two bounds, one step."""
    values = column.sketch.values
    if len(values) == 1:
        return values[0], values[0] + column.finest_detail
    return column.sketch.densest_half()


def _ways_to_warp(columns: list[Column], axes: list[Axis], densest_halves: Array) -> list[list[Warp]]:
    """One or two choices of a warp for each column. Only a column that is warped onto the whole line can be mixed.

    The first choice standardises the unbounded columns. The second also draws in long tails, and sends bounds to
    infinity unless the data touch them.
    """
    linear: list[Warp] = []
    curved: list[Warp] = []
    for column, axis, (low, high) in zip(columns, axes, densest_halves, strict=True):
        if np.isinf(axis.bounds).all():
            standardised = Linear(low + (high - low) / 2, high - low)
            linear.append(standardised)
            curved.append(axis.warp if isinstance(axis, TailedAxis) and isinstance(axis.warp, Asinh) else standardised)
        else:
            touches_bound = column.observations.low in axis.bounds or column.observations.high in axis.bounds
            must_stay = axis.periodic or touches_bound or low >= high
            linear.append(UNCHANGED)
            curved.append(UNCHANGED if must_stay else Logarithm(axis.bounds, (0, 0)))
    return [linear] if curved == linear else [linear, curved]


def _robust_moments(rows: Sample, warps: list[Warp], mixed: list[int], densest_halves: Array) -> tuple[Array, Array]:
    """The sds and correlations of the `mixed` columns, once warped, without any outliers."""
    lows, highs = np.transpose([warps[j](densest_halves[j]) for j in mixed])

    def cross_products(chunks: Chunks) -> Array:
        """The sums of z z', where z is a one followed by the roughly standardised columns."""
        sums = np.zeros((len(mixed) + 1, len(mixed) + 1))
        for x, weights in chunks:
            t = np.column_stack([warps[j](x[:, j]) for j in mixed])
            z = np.column_stack([np.ones(len(x)), (t - (lows + highs) / 2) / (highs - lows)])
            near = (np.abs(z) < OUTLYING).all(axis=1)
            sums += z[near].T * (1 if weights is None else weights[near]) @ z[near]
        return sums

    sums = rows.reduce(cross_products)
    count, totals = sums[0, 0], sums[0, 1:]
    if count <= len(mixed) + 1:  # so few rows are all but collinear by chance
        return highs - lows, np.eye(len(mixed))
    cov = sums[1:, 1:] / count - np.outer(totals, totals) / count**2
    sds = np.sqrt(np.maximum(np.diagonal(cov), LEAST_VARIANCE))
    return (highs - lows) * sds, cov / np.outer(sds, sds)


def _best_principal_axis(rows: Sample, space: MixedSpace, j: int, finest_detail: float, repeats: float) -> Axis:
    """The best map for the j-th principal component, taken as a column by itself."""
    component = rows.mapped(functools.partial(_component, space, j), "A combination of the columns of x")
    sketch = Sketch.of(component).thinned(repeats)
    log_odds = candidate_axes(sketch, (-np.inf, np.inf), step=0, least_scale=LEAST_STEPS_IF_ROUNDED * finest_detail)
    return best_axis(log_odds, component, finest_detail, repeats)


def _component(space: MixedSpace, j: int, x: Array) -> Array:
    return space.along_axes(x)[j]
