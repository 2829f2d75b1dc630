"""New observations from a log density on a cube."""

import numpy as np

from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import grid

ENVELOPE_CELLS = 2**15
MAX_PROPOSALS = 2**17  # at a time


def rejection_sample(basis: Basis, v: Array, size: int, rng: np.random.Generator) -> Array:
    """Under an envelope that is flat on each cell of a grid. If the density breaks through, it starts again higher."""
    dimensions = basis.axis.dimensions
    cells = round(ENVELOPE_CELLS ** (1 / dimensions))
    corners = grid([np.linspace(1e-9, 1 - 1e-9, cells + 1)] * dimensions)
    envelope = basis.series(corners, v).reshape((cells + 1,) * dimensions)
    for _ in range(dimensions):
        envelope = np.moveaxis(np.maximum(envelope[1:], envelope[:-1]), 0, -1)
    heights, kept = envelope.ravel() + 0.2, np.empty((size, dimensions))
    done = 0
    while done < size:
        chances, count = np.exp(heights - heights.max()), min(2 * (size - done) + 100, MAX_PROPOSALS)
        chosen = rng.choice(len(heights), count, p=chances / chances.sum())
        u = (
            np.transpose(np.unravel_index(chosen, envelope.shape)) + rng.uniform(2**-40, 1, (count, dimensions))
        ) / cells
        excess = basis.series(u, v) - heights[chosen]
        if excess.max() > 0:
            np.maximum.at(heights, chosen, heights[chosen] + np.where(excess > 0, excess + 0.5, 0))
            done = 0
            continue
        accepted = u[rng.standard_exponential(count) > -excess][: size - done]
        kept[done : done + len(accepted)] = accepted
        done += len(accepted)
    return kept
