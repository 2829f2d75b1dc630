"""Directions in which a posterior has a long, thin tail. A proposal covers one only if it knows it very closely.

They are the local maxima of the density on a large sphere, in coordinates where the bulk is about standard normal.
"""

from collections.abc import Callable

import numpy as np

from fastlap._util.types import Array

# The sphere's radius, in sds. A normal has fallen by 450 nats there, so a heavy tail stands out clearly.
RADIUS = 30.0
# A start is on the flank of a ridge if the density has fallen by less than half as much as a normal's would.
MOST_FALL = RADIUS**2 / 4
# Two directions with this cosine are the same: they part by about a tenth of an sd at that radius.
SAME_COSINE = 1 - 1e-5
# Across a ridge the density is still about standard normal, so steepest ascent needs only a few steps.
MAX_STEPS = 8
# The multiples of the slope that each step tries. One would be exact for a standard normal, and zero stays in place.
STEP_LENGTHS = np.append(0, np.geomspace(0.01, 4, 10))
DIFFERENCE_STEP = 0.1  # in sds
LEAST_GAIN = 1e-3  # in nats; a step of about a twentieth of an sd gains this much


def find_ridges(log_density: Callable[[Array], Array], starts: Array, known: Array) -> Array:
    """Unit rows, other than the `known` ones, along which the density far out is locally highest.

    `log_density` takes rows of whitened coordinates, and the rows of `starts` are directions from which to climb.
    """
    points = _on_sphere(starts[starts.any(axis=1)])
    values = log_density(np.vstack([np.zeros(starts.shape[1]), points]))
    directions = known
    for start in points[values[1:] > values[0] - MOST_FALL]:
        top = _climb_on_sphere(log_density, start, directions)
        if _is_new(top, directions):
            directions = np.vstack([directions, top / RADIUS])
    return directions[len(known) :]


def _climb_on_sphere(log_density: Callable[[Array], Array], point: Array, known: Array) -> Array:
    """Steepest ascent, until it gains little or comes to a known direction."""
    nudges = DIFFERENCE_STEP * np.eye(len(point))
    for _ in range(MAX_STEPS):
        if not _is_new(point, known):
            break
        above, below = log_density(point + np.vstack([nudges, -nudges])).reshape(2, -1)
        slope = np.nan_to_num(above - below, posinf=0, neginf=0) / (2 * DIFFERENCE_STEP)
        tangent = slope - (slope @ point) * point / RADIUS**2
        trials = _on_sphere(point + np.outer(STEP_LENGTHS, tangent))
        values = log_density(trials)
        point = trials[values.argmax()]
        if not values.max() > values[0] + LEAST_GAIN:
            break
    return point


def _is_new(point: Array, directions: Array) -> bool:
    return bool(np.abs(directions @ point).max() < SAME_COSINE * RADIUS)


def _on_sphere(points: Array) -> Array:
    return RADIUS * points / np.linalg.norm(points, axis=1)[:, None]
