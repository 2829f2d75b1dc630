"""A `gaussian_kde` of data at variable points, as when an earlier study's draws serve as a prior."""

from typing import Any

import numpy as np
from scipy import special, stats

from fastlap._util.linalg import LOG_2PI
from fastlap.custom.recording.traced import as_array, call, method_rule


@method_rule(stats.gaussian_kde, "logpdf")
def logpdf(kde: Any, x: Any) -> Any:
    """The points are columns, or else one row that is a single point."""
    points = np.atleast_2d(as_array(x))
    points = points.T if points.shape == (1, kde.d) else points
    if len(points) != kde.d:
        raise ValueError(f"points have dimension {len(points)}, dataset has dimension {kde.d}")
    whitening, centre = np.linalg.inv(np.linalg.cholesky(kde.covariance)), kde.dataset.mean(axis=1, keepdims=True)
    gaps = (whitening @ (points - centre))[:, :, None] - (whitening @ (kde.dataset - centre))[:, None]
    constant = np.log(np.diagonal(whitening)).sum() - kde.d * LOG_2PI / 2
    return call(special.logsumexp, np.log(kde.weights) - np.sum(gaps**2, 0) / 2, axis=1) + constant


@method_rule(stats.gaussian_kde, "__call__", "evaluate", "pdf")
def pdf(kde: Any, x: Any) -> Any:
    return np.exp(logpdf(kde, x))
