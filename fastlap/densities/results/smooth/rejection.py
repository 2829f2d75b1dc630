"""New observations from a log density on a cube, by rejection sampling."""

import numpy as np

from fastlap._util.grids import grid
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.errors import InferenceError

# The envelope is flat on each of about this many cells. More would take longer to set up, and reject fewer proposals.
ENVELOPE_CELLS = 2**15
# In each cell it starts this many nats above the highest corner. A fifth of the proposals are lost to that margin.
ENVELOPE_MARGIN = 0.2
# Where the density breaks through, the envelope is raised this many nats past it, so that this seldom happens twice.
RAISED_MARGIN = 0.5
# Each round proposes twice what is still wanted and this many more, so that one round is usually enough.
# After a round that gives nothing, the spare ones are doubled.
SPARE_PROPOSALS = 100
# No round is larger than this, which bounds its memory.
MAX_PROPOSALS = 2**17
# The corners keep this far inside the cube, and proposals this share of a cell, since x may be infinite on its faces.
CORNER_INSET = 1e-9
PROPOSAL_INSET = 2**-40
# Sampling is given up if this share of the proposals is not accepted, since a thousand draws would take minutes. It is
# judged after enough proposals for ten to be expected.
LEAST_ACCEPTANCE = 1e-5
PROPOSALS_TO_JUDGE = 10 / LEAST_ACCEPTANCE


def rejection_sample(basis: Basis, v: Array, size: int, rng: np.random.Generator) -> Array:
    """Rows of u. If the density breaks through the envelope, that is raised and the sample is started again."""
    dimensions = basis.axis.dimensions
    cells = round(ENVELOPE_CELLS ** (1 / dimensions))
    envelope = _highest_corners(basis, v, cells).ravel() + ENVELOPE_MARGIN
    sample, done = np.empty((size, dimensions)), 0
    spare, proposed, acceptable = SPARE_PROPOSALS, 0, 0.0
    while done < size:
        if not np.isfinite(envelope.max()) or (
            proposed > PROPOSALS_TO_JUDGE and acceptable < LEAST_ACCEPTANCE * proposed
        ):
            raise InferenceError(
                "This density is too sharp within its bounds to draw from. Fit it again with narrower bounds, or draw "
                "each column from its marginal."
            )
        count = min(2 * (size - done) + spare, MAX_PROPOSALS)
        chances = np.exp(envelope - envelope.max())
        chosen = rng.choice(len(envelope), count, p=chances / chances.sum())
        corners = np.transpose(np.unravel_index(chosen, (cells,) * dimensions))
        u = (corners + rng.uniform(PROPOSAL_INSET, 1, (count, dimensions))) / cells
        excess = basis.series(u, v) - envelope[chosen]
        proposed += count
        acceptable += np.nansum(np.exp(np.minimum(excess, 0)))
        if excess.max() > 0:
            np.maximum.at(envelope, chosen, envelope[chosen] + np.where(excess > 0, excess + RAISED_MARGIN, 0))
            done = 0
            continue
        accepted = u[rng.standard_exponential(count) > -excess][: size - done]
        sample[done : done + len(accepted)] = accepted
        done += len(accepted)
        if not len(accepted):
            spare *= 2
    return sample


def _highest_corners(basis: Basis, v: Array, cells: int) -> Array:
    """The greatest log density among the corners of each cell, in a grid with this many cells along each axis."""
    dimensions = basis.axis.dimensions
    corners = grid([np.linspace(CORNER_INSET, 1 - CORNER_INSET, cells + 1)] * dimensions)
    heights = basis.series(corners, v).reshape((cells + 1,) * dimensions)
    for _ in range(dimensions):
        heights = np.moveaxis(np.maximum(heights[1:], heights[:-1]), 0, -1)
    return heights
