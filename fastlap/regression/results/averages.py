"""The posterior of a weighted sum of E[y] over rows, in time that grows with the rows plus the draws.

Each draw is evaluated at a sample of the rows. What the sample misses is added to first order, from one pass over all
the rows at the posterior mean. Only the sample's error in the second order is left, which is small beside the posterior
sd wherever the rows are too many to take them all.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.engine.results.answers import Answer
from fastlap.regression.results.by_draw import means_by_draw
from fastlap.regression.results.specification import Specification

MOST_DRAWS = 10_000  # more are thinned, as they would add nothing that shows
# Evaluations of E[y] over all draws, sampled rows and sums. They take about 0.1 s.
EVALUATIONS = 2**25
LEAST_SAMPLED_ROWS = 200
ETA_STEP = 1e-4  # of a central difference. It leaves 12 digits, so that two sums can be differenced in their turn
PARAMETER_STEP = 1e-3  # the same, in posterior sds


class Shares(NamedTuple):
    """Each row's share of an average, and its share among the sampled rows, which is mostly zero."""

    exact: Array
    sampled: Array

    @classmethod
    def of(cls, weights: Array, sample_size: int) -> Self:
        exact = weights / weights.sum()
        return cls(exact, exact if len(exact) <= sample_size else sample_counts(exact, sample_size) / sample_size)

    def at(self, rows: Indices, factors: Array | float = 1.0) -> "Shares":
        return Shares(self.exact[rows] * factors, self.sampled[rows] * factors)


def sample_counts(weights: Array, size: int) -> Indices:
    """How often each row is in a stratified sample of this size, which is the same every time."""
    totals = weights.cumsum()
    places = (np.arange(size) + np.random.default_rng(0).random(size)) * (totals[-1] / size)
    return np.bincount(np.searchsorted(totals[:-1], places, side="right"), minlength=len(weights))


class Averager:
    """It forms `count` sums, among which it shares its work."""

    def __init__(self, specification: Specification, answer: Answer, count: int) -> None:
        self._specification = specification
        self._p = specification.coefficient_count
        self._mean = answer.mean
        self._steps = PARAMETER_STEP * answer.sd[self._p :]
        self.draws = np.asfortranarray(answer.points[:: 1 + len(answer.points) // MOST_DRAWS])  # as products read them
        self._deviations = self.draws - self._mean
        per_row = len(self.draws) * math.prod(specification.mean_shape)
        self.sample_size = max(LEAST_SAMPLED_ROWS, EVALUATIONS // (count * per_row))

    def total(self, design: Any, offsets: Array, shares: Shares) -> Array:
        """The sum of share E[y] in each draw, of shape (draws,) or (draws, categories)."""
        total = np.zeros((len(self.draws), *self._specification.mean_shape))
        picked = np.flatnonzero(shares.sampled)
        for rows, means in means_by_draw(self._specification, self.draws, design[picked], offsets[picked]):
            total += (shares.sampled[picked[rows]] @ np.moveaxis(means, (0, 1), (-2, -1))).T
        missed = shares.exact - shares.sampled
        if missed.any():
            value, gradient = self._tangent(design, offsets, missed)
            total += value + self._deviations @ gradient
        return total

    def _tangent(self, design: Any, offsets: Array, weights: Array) -> tuple[Array, Array]:
        """The weighted sum of E[y] at the posterior mean, and its gradient in all the coordinates."""
        specification, p = self._specification, self._p
        eta = design @ self._mean[:p] + offsets

        def at(eta: Array, point: Array) -> Array:
            return specification.mean_function(point[None])(eta[:, None])[:, 0]

        steps = ETA_STEP * np.maximum(np.abs(eta), np.finfo(float).tiny) if specification.family.walls else ETA_STEP
        rises = at(eta + steps, self._mean) - at(eta - steps, self._mean)
        gradient = [design.T @ (rises.T * (weights / (2 * steps))).T]
        for j, step in enumerate(self._steps, start=p):
            move = step * np.eye(1, len(self._mean), j)[0]
            gradient.append([weights @ (at(eta, self._mean + move) - at(eta, self._mean - move)) / (2 * step)])
        return weights @ at(eta, self._mean), np.concatenate(gradient)
