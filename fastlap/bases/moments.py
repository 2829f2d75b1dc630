"""A sample compressed to a few weighted points per bin, in one pass, whatever the size of the basis."""

import functools

import numpy as np

from fastlap._core.density.binning import add_moments, empty_moments
from fastlap._util.types import Array, Chunks, Curve, SimpleMap
from fastlap.bases.axes import Space

IDENTITY = SimpleMap(0, 1, 1, 0, Curve.STRAIGHT)
# The compiled sweep keeps four moments in each bin or eight, which serve polynomials up to these degrees.
SHORT_MOMENT_DEGREE = 3
MAX_MOMENT_DEGREE = 7


def bin_moments(bins: int, degree: int, chunks: Chunks, to_unit: SimpleMap = IDENTITY) -> Array:
    """The moments of a sample up to at least this degree, with a row for each equal bin of u. Two samples' add."""
    highest = SHORT_MOMENT_DEGREE if degree <= SHORT_MOMENT_DEGREE else MAX_MOMENT_DEGREE
    moments = empty_moments(bins, highest + 1)
    for u, weights in chunks:
        add_moments(u, weights, to_unit, moments)
    return moments


def moments_on_axis(bins: int, degree: int, axis: Space, chunks: Chunks) -> Array:
    """`bin_moments` of chunks of x. A simple map is applied in the same sweep, and so leaves the cache to the bins."""
    if axis.simple is None:
        return bin_moments(bins, degree, axis.units(chunks))
    return bin_moments(bins, degree, chunks, axis.simple)


def equivalent_points(moments: Array) -> tuple[Array, Array]:
    """(offsets, weights): point k of a bin lies at offsets[k] of the way across it, and has weights[bin, k].

    A function that is a polynomial of the moments' degree (at most 7) in each bin has the same sum over these points as
    over the sample. They are Chebyshev points, so a smooth function loses little. Weights may be negative.
    """
    offsets, inverse = _chebyshev_points(moments.shape[1])
    return offsets, moments @ inverse


@functools.cache
def _chebyshev_points(count: int) -> tuple[Array, Array]:
    """The points as offsets in [0, 1], and the matrix that takes moments on [-1, 1] to their weights."""
    t = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    return (t + 1) / 2, np.linalg.inv(np.vander(t, increasing=True))
