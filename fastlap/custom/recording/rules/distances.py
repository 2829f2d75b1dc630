"""The distances of scipy.spatial, as in the kernel of a Gaussian process."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import TracedArray, as_array, cells_of, rule


def _points(value: Any) -> TracedArray:
    points = as_array(value)
    if points.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    return points


def _distances(differences: list[Any], metric: Any, w: Any) -> Any:
    """From the differences in each coordinate."""
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        raise Unsupported(f"the metric {metric!r} cannot be recorded. Write it with differences and np.sum.")
    terms = [abs(difference) if metric == "cityblock" else difference**2 for difference in differences]
    if w is not None:
        if np.any(as_array(w) < 0):
            raise ValueError("Input weights should be all non-negative")
        terms = [weight * term for weight, term in zip(as_array(w), terms, strict=True)]
    total = sum(terms)
    return np.sqrt(total) if metric == "euclidean" else total


@rule(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, w: Any = None) -> Any:
    return _distances([a[:, None] - b for a, b in zip(_points(XA).T, _points(XB).T, strict=True)], metric, w)


@rule(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, w: Any = None) -> Any:
    points = _points(X)
    first, second = np.triu_indices(len(points), 1)
    return _distances([column[first] - column[second] for column in points.T], metric, w)


@rule(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    """SciPy moves the positions of the cells."""
    X = as_array(X)
    if checks and X.ndim == 2 and (np.any(X != X.T) or np.any(np.diag(X) != 0)):
        raise ValueError("Distance matrix 'X' must be symmetric, with a diagonal of zeros.")
    positions = distance.squareform(np.arange(1, X.size + 1).reshape(X.shape), force, checks=False)
    return TracedArray(np.append(0.0, cells_of(X))[positions])
