"""Quantiles of many quantities at once."""

import numpy as np

from fastlap._types import Array


def quantiles(curves: Array, probabilities: list[float]) -> Array:
    """A row per probability. NumPy's sort is vectorised, and beats the selection in np.quantile."""
    ordered = np.sort(curves, axis=1).T
    ranks = np.array(probabilities) * (len(ordered) - 1)
    below = np.minimum(ranks.astype(np.intp), len(ordered) - 2)
    return ordered[below] + (ranks - below)[:, None] * (ordered[below + 1] - ordered[below])
