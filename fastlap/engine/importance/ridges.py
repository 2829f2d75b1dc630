"""Directions in which a posterior has a long, thin tail. A proposal covers one only if it knows it very closely."""

from collections.abc import Callable

import numpy as np

from fastlap._util.types import Array

RADIUS = 30.0
STEPS, LENGTHS = 8, np.append(0, np.geomspace(0.01, 4, 10))
SAME = 1 - 1e-5  # the cosine between directions that part by a tenth of an sd at that radius


def ridges(log_density: Callable[[Array], Array], starts: Array, known: Array) -> Array:
    """Unit rows, other than the `known` ones, along which the density far out is locally highest.

    `log_density` takes rows of coordinates in which the bulk is about standard normal.
    """
    dim, found = starts.shape[1], list(known)
    points = _on_sphere(starts[starts.any(axis=1)])
    values = log_density(np.vstack([np.zeros(dim), points]))
    for point in points[values[1:] > values[0] - RADIUS**2 / 4]:
        for _ in range(STEPS):
            if np.abs(np.array(found) @ point).max() > SAME * RADIUS:
                break
            sides = log_density(point + np.vstack([np.eye(dim), -np.eye(dim)]) / 10).reshape(2, dim)
            slope = 5 * np.nan_to_num(sides[0] - sides[1], posinf=0, neginf=0)
            trials = _on_sphere(point + np.outer(LENGTHS, slope - (slope @ point) * point / RADIUS**2))
            values = log_density(trials)
            point = trials[values.argmax()]
            if not values.max() > values[0] + 1e-3:
                break
        if np.abs(np.array(found) @ point).max() < SAME * RADIUS:
            found.append(point / RADIUS)
    return np.array(found)[len(known) :]


def _on_sphere(points: Array) -> Array:
    return RADIUS * points / np.linalg.norm(points, axis=1)[:, None]
