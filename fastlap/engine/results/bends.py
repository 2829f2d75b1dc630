"""Tabulated laws along a few directions of a skewed Gaussian, where a skewness alone does not describe the posterior.

The level of a factor may have heavy tails, or a shoulder. A bend gives such a direction its whole law. A linear
function with the correlation r to that direction is r times a variable of that law, plus an independent remainder. Each
bend moves that function's quantiles by as much as it would if the remainder were normal.
"""

import math
from typing import Self

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Indices
from fastlap.engine.results.tails import skewed_scores

# A bend's distribution function is held at these points. Its law has mean 0 and sd 1.
POINTS = np.linspace(-15, 15, 301)
# Quantiles are found at these correlations, and interpolated. The first is too small for a bend to matter.
CORRELATIONS = np.array([0.3, 0.5, 0.65, 0.8, 0.9, 0.96, 1])
# And at these normal scores, past which a bend adds no more.
SCORES = np.linspace(-4, 4, 65)
UNIT_ROUNDING = 1e-6


class Bends:
    """Unit rows of `directions` in whitened coordinates, each with its `skewness` and a row of `probabilities`."""

    def __init__(self, directions: Array, skewness: Array, probabilities: Array) -> None:
        self.directions, self.skewness, self.probabilities = directions, skewness, probabilities

    def at_scores(self, scores: Array, functions: Array) -> Array:
        """What they add to Cornish and Fisher's quantiles of each unit row of `functions`, of shape (scores, rows)."""
        correlations = functions @ self.directions.T
        rows, bends = np.nonzero(np.abs(correlations) > CORRELATIONS[0])
        total = np.zeros((len(functions), len(scores)))
        if len(rows):
            correlations = correlations[rows, bends, None]
            signs = np.sign(correlations)
            by_size, by_score = _cell(np.abs(correlations), CORRELATIONS), _cell(signs * scores, SCORES)
            terms = sum(u * v * self._table[i, bends[:, None], j] for i, u in by_size for j, v in by_score)
            np.add.at(total, rows, signs * terms)
        return total.T

    def moves(self, noise: Array) -> Array:
        """What they add to the skewed draws that these standard normal rows make, in whitened coordinates."""
        scores, bends = noise @ self.directions.T, np.arange(len(self.skewness))
        # Unlike a quantile, the parabola of a draw does turn back.
        table = self._table[-1] + skewed_scores(SCORES, self.skewness).T - SCORES
        table -= np.outer(self.skewness, SCORES**2 - 1) / 6
        return sum(share * table[bends, j] for j, share in _cell(scores, SCORES)) @ self.directions

    @cached_property
    def _table(self) -> Array:
        """The exact quantiles less Cornish and Fisher's, of shape (correlations, bends, scores)."""
        from scipy.special import ndtr, ndtri

        table = np.zeros((len(CORRELATIONS), len(self.skewness), len(SCORES)))
        masses = np.diff(self.probabilities, axis=1)
        steps = np.subtract.outer(np.arange(len(POINTS)), np.arange(masses.shape[1]))
        gaps = (np.arange(-masses.shape[1], len(POINTS)) - 0.5) * (POINTS[1] - POINTS[0])
        for rows, r in zip(table[1:], CORRELATIONS[1:], strict=True):
            below = self.probabilities
            if r < 1:
                below = below[:, :1] + masses @ ndtr(gaps * r / math.sqrt(1 - r * r))[steps + masses.shape[1]].T
            rows[:] = [np.interp(SCORES, scores, r * POINTS) for scores in ndtri(np.clip(below, 1e-12, 1 - 1e-12))]
            rows -= skewed_scores(SCORES, r**3 * self.skewness).T
        return table

    def to_record(self) -> Fields:
        return {"directions": self.directions, "skewness": self.skewness, "probabilities": self.probabilities}

    @classmethod
    def from_record(cls, record: Record, dim: int) -> Self:
        directions = record.array("directions", (None, dim))
        probabilities = record.array("probabilities", (len(directions), len(POINTS)))
        lengths = np.linalg.norm(directions, axis=1)
        record.require(np.all(np.abs(lengths - 1) < UNIT_ROUNDING), "directions", "must have rows of length one")
        steps = np.diff(probabilities, axis=1, prepend=0, append=1)
        record.require(np.all(steps >= 0), "probabilities", "must rise from 0 to 1 along each row")
        return cls(directions, record.array("skewness", (len(directions),)), probabilities)


def _cell(x: Array, knots: Array) -> list[tuple[Indices, Array]]:
    """The knot on either side of each x, and its share in a linear interpolation."""
    positions = np.interp(x, knots, np.arange(len(knots)))
    lower = np.minimum(positions.astype(np.intp), len(knots) - 2)
    return [(lower, 1 + lower - positions), (lower + 1, positions - lower)]
