"""Cartesian products."""

import numpy as np

from fastlap._util.types import Array


def grid(columns: list[Array]) -> Array:
    """Every choice of one value from each of these vectors, as rows. The last vector runs fastest."""
    return np.stack(np.meshgrid(*columns, indexing="ij"), axis=-1).reshape(-1, len(columns))
