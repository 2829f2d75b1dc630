"""Values of a target far from the posterior, where the density may be undefined."""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

# Many points are built and evaluated in groups of about this many numbers, which stay in the cache.
GROUP_VALUES = 2**16


def probe(target: Target, points: Array) -> Array:
    """The value at each point along the last axis, or minus infinity where that is not finite."""
    values = target.values(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
    return np.where(np.isfinite(values), values, -np.inf)


def probe_rays(target: Target, centre: Array, rays: Array, multiples: Array) -> Array:
    """A row for each ray, of the values at the centre plus these multiples of it."""
    size = 1 + GROUP_VALUES // (len(multiples) * len(centre))
    values = np.empty((len(rays), len(multiples)))
    for first in range(0, len(rays), size):
        points = multiples[:, None] * rays[first : first + size, None, :]
        points += centre
        values[first : first + size] = probe(target, points)
    return values
