"""A firmer prior for a spline where there are no data.

A roughness penalty lets the log density swing by many nats in a tail or a gap. Downwards that changes no probability,
and upwards it meets the likelihood as a wall. Such a posterior is far from normal, and only MCMC can sample it.
"""

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.roughness import Spline
from fastlap.engine.model.precision import DensePrecision

# Under a spline that expects less than one observation, the sd of the log density is held to this many nats, or if it
# is more, to this share of the way up to where it would expect one.
# Without this limit, half of the default fits of 100 values would need MCMC.
FREE_SD = 2.0
SHARE_OF_DEPTH = 0.22
# Neighbouring splines move together, so the extra precisions are found in turns. They need not converge closely.
RESCALINGS = 6


def firmer_prior_root(likelihood: Likelihood, basis: Spline, mode: Array, curvature: Array, prior_root: Array) -> Array:
    """A root of the prior precision, with enough added at each empty spline. `curvature` is the likelihood's."""
    _, shares = likelihood.partition(mode, 1)[:2]  # of the probability, under each spline
    depths = -np.log(np.maximum(likelihood.total * shares, np.finfo(np.float64).tiny))
    empty = depths > 0
    if not empty.any():
        return prior_root
    slopes = basis.at(basis.sites[empty]) - shares  # of the log density at each, in the coefficients
    allowed = np.maximum(FREE_SD, SHARE_OF_DEPTH * depths[empty]) ** 2
    prior_precision = prior_root.T @ prior_root
    covariance = slopes @ DensePrecision.from_matrix(curvature + prior_precision).dense_covariance() @ slopes.T
    if np.all(covariance.diagonal() <= allowed):
        return prior_root
    extra = np.maximum(1 / allowed - 1 / covariance.diagonal(), 0)
    for _ in range(RESCALINGS):
        extra *= np.linalg.solve(np.eye(len(extra)) + covariance * extra, covariance).diagonal() / allowed
    return np.asarray(np.linalg.qr(np.vstack([prior_root, np.sqrt(extra)[:, None] * slopes]), mode="r"))
