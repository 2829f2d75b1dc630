"""A sample compressed to a few weighted points per bin, in one pass, whatever the size of the basis."""

import numpy as np

from fastlap._core.binning import add_moments
from fastlap._types import Array, Chunks


def equivalent_points(chunks: Chunks, bins: int, degree: int) -> tuple[Array, Array]:
    """(offsets, weights): point k of bin b lies at (b + offsets[k]) / bins and has weights[b, k].

    A function that is a polynomial of `degree` (at most 7) in each bin has the same sum over these points as over
    the sample. They are Chebyshev points, so a smooth function loses little. Weights may be negative.
    """
    count = 4 if degree < 4 else 8
    moments = np.zeros((bins, count))
    for u, weights in chunks:
        add_moments(u, weights, moments)
    t = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    return (t + 1) / 2, np.linalg.solve(np.vander(t, increasing=True).T, moments.T).T
