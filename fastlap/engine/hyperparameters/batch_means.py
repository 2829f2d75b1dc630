"""Monte Carlo errors by batch means.

An estimate's residuals are each batch's part in its error. They lie along the last axis of an array.
"""

import numpy as np

from fastlap._util.types import Array

# Ten for each chain. Fewer would leave the errors themselves unsure, and more would be too short to be independent.
BATCHES = 40
SIMULATIONS = 4000  # of the largest error along a curve; they place a 95% level to about 0.3 of a point
ESTIMATES_PER_BLOCK = 256  # keeps the table of estimates by simulations to 8 MB


def batch_sums(terms: Array) -> Array:
    """The sums over consecutive batches along the first axis."""
    return np.add.reduceat(terms, np.arange(BATCHES) * len(terms) // BATCHES)


def standard_errors(residuals: Array) -> Array:
    return np.sqrt(np.square(residuals).sum(axis=-1) * BATCHES / (BATCHES - 1))


def covariance(residuals: Array) -> Array:
    """The covariance of the estimates whose residuals are the rows."""
    return residuals @ residuals.T * BATCHES / (BATCHES - 1)


def critical_value(level: float) -> float:
    """How many standard errors either way hold one estimate with this probability."""
    from scipy.special import stdtrit

    return float(stdtrit(BATCHES - 1, (1 + level) / 2))


def simultaneous_critical_value(level: float, residuals: Array) -> float:
    """How many standard errors either way hold, all at once, the estimates whose residuals are the rows."""
    from scipy.special import ndtr, stdtrit

    norms = np.linalg.norm(residuals, axis=1)
    directions = residuals[norms > 0] / norms[norms > 0, None]
    # The largest of Gaussians with the estimates' correlations. The noise is fixed, so that bands repeat.
    noise = np.random.default_rng(0).standard_normal((BATCHES, SIMULATIONS))
    largest = np.zeros(SIMULATIONS)
    for block in np.array_split(directions, 1 + len(norms) // ESTIMATES_PER_BLOCK):
        largest = np.maximum(largest, np.abs(block @ noise).max(axis=0, initial=0))
    # Its quantile is carried over to Student's t, since the standard errors are estimated.
    probability = max((1 + level) / 2, ndtr(np.quantile(largest, level)))
    return float(stdtrit(BATCHES - 1, probability))


def ellipsoid_critical_value(level: float, dim: int) -> float:
    """The squared Mahalanobis distance, under `covariance`, that holds a vector of estimates (Hotelling's T^2)."""
    from scipy.special import fdtri

    return float(dim * (BATCHES - 1) / (BATCHES - dim) * fdtri(dim, BATCHES - dim, level))
