"""Curves over hyperparameters from one set of reweighted draws, with errors by batch means."""

import itertools
import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.results.diagnostics import pareto_k

BATCHES = 40
# With fewer effective draws, or more weight on one batch, the batches say too little about the error.
FEWEST_EFFECTIVE, LARGEST_SHARE = 150, 0.12
SIMULATIONS = 4000


class Reweighted(ABC):
    """Draws, chain after chain, whose weights at t sum to the marginal likelihood there, up to a constant."""

    effective = math.inf  # how many independent draws they are worth

    @abstractmethod
    def log_weights(self, t: Array) -> Array: ...

    @abstractmethod
    def points(self, t: Array) -> Array:
        """The draws that those weights are for: on the user's scale, without the hyperparameters."""

    def at(self, t: Array) -> "Weights":
        log_weights = self.log_weights(t)
        peak = float(log_weights.max())
        weights = np.exp(log_weights - peak) if math.isfinite(peak) else np.ones(len(log_weights))
        total = float(weights.sum())
        weights /= total
        shares = by_batch(weights)
        even = weights @ weights < 1 / FEWEST_EFFECTIVE and shares.max() < LARGEST_SHARE and abs(peak) < 1e13
        return Weights(peak + math.log(total), weights, shares, self.caution(weights) if even else math.inf)

    def caution(self, terms: Array) -> float:
        """Batch means miss the correlation across batches, and most runs are short of a heavy tail's part in a sum."""
        heavy = float(np.clip(pareto_k(terms) - 0.2, 0, 0.8)) if terms.any() else 0.0
        return (1 + 2.5 * heavy) * math.sqrt(1 + 2 * BATCHES / max(self.effective, BATCHES))

    def over(self, rows: Array) -> tuple[Array, Array, Array]:
        """At each t: log m, the batches' shares in it, and the caution."""
        found = [(one.log_total, one.shares, one.caution) for one in map(self.at, rows)]
        log_totals, shares, cautions = (np.array([row[k] for row in found]) for k in range(3))
        return log_totals, shares.reshape(-1, BATCHES), cautions


class Weights(NamedTuple):
    log_total: float
    normalised: Array
    shares: Array  # by batch
    caution: float  # a factor for the errors; infinite if the weights are too uneven, or lost to rounding


def by_batch(terms: Array) -> Array:
    return np.add.reduceat(terms, np.arange(BATCHES) * len(terms) // BATCHES)


def standard_errors(residuals: Array) -> Array:
    """From each batch's part in an estimate's error, along the last axis."""
    return np.sqrt(np.square(residuals).sum(axis=-1) * BATCHES / (BATCHES - 1))


def multiplier(level: float, together: Array | None = None) -> float:
    """How many standard errors hold one estimate, or all those whose residuals are the rows of `together`."""
    from scipy.special import ndtr, stdtrit

    share, norms = (1 + level) / 2, np.zeros(0) if together is None else np.linalg.norm(together, axis=1)
    if together is not None and norms.any():
        # The largest of Gaussians with the estimates' correlations. The noise is fixed, so that bands repeat.
        noise, largest = np.random.default_rng(0).standard_normal((BATCHES, SIMULATIONS)), np.zeros(SIMULATIONS)
        for rows in np.array_split(together[norms > 0] / norms[norms > 0, None], 1 + len(norms) // 256):
            largest = np.maximum(largest, np.abs(rows @ noise).max(axis=0, initial=0))
        share = max(share, ndtr(np.quantile(largest, level)))
    return float(stdtrit(BATCHES - 1, share))


def stencil(count: int) -> Array:
    """Offsets for two derivatives: the origin, then plus and minus each axis and each sum of two."""
    axes = list(np.eye(count))
    steps = [*axes, *(first + second for first, second in itertools.combinations(axes, 2))]
    return np.array([np.zeros(count), *(side * step for step in steps for side in (1, -1))])


def stencil_derivatives(values: Array, count: int) -> tuple[Array, Array]:
    """Gradients and Hessians along the last axes, from values on the stencil along the first."""
    bends = values[1::2] + values[2::2] - 2 * values[0]
    hessians = np.zeros((*values.shape[1:], count, count))
    for i in range(count):
        hessians[..., i, i] = bends[i]
    for bend, (i, j) in zip(bends[count:], itertools.combinations(range(count), 2), strict=True):
        hessians[..., i, j] = hessians[..., j, i] = (bend - bends[i] - bends[j]) / 2
    return np.moveaxis(values[1 : 2 * count : 2] - values[2 : 2 * count + 1 : 2], 0, -1) / 2, hessians


def clipped_newton_steps(slopes: Array, curvatures: Array, axes: Array, longest: float) -> Array:
    """Newton's step for each of some quadratics, given the positive `curvatures` along the columns of its `axes`."""
    along_axes = np.einsum("...jk,...j->...k", axes, slopes) / curvatures
    return np.einsum("...jk,...k->...j", axes, np.clip(along_axes, -longest, longest))
