"""A metric from draws and the gradients at them, which takes far fewer draws than their covariance does.

Along any direction of a Gaussian, the draws' sd over the gradients' sd is the variance. That holds however little of
the Gaussian the draws have covered. For any posterior, the root of that ratio is the scale under which the gradients
best match those of a standard normal. It is taken for each coordinate, and then along a few axes.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastlap._core.simd import simd
from fastlap._util.types import Array
from fastlap.engine.mcmc.metrics import cheapest_root, low_rank_cost, triangle_cost
from fastlap.engine.model.precision import DensePrecision, LowRankPrecision, Precision

# One window finds at most this many axes. Later ones can add to them, though the metric is then dense.
MAX_AXES = 24
# They are sought by this many steps of the power method.
POWER_STEPS = 2
# An axis that is stretched or shrunk by less than this factor is not worth its cost, and may be only noise.
LEAST_STRETCH = 1.25
# A scale is within this factor of the draws' sd. Where the density is flat or straight, the gradient does not vary.
MOST_BEYOND_DRAWS = 10
# Keeps a stuck coordinate's scale positive, as a share of the last one.
LEAST_SD = 1e-4
OWN_DRAWS = 1000  # of a metric's Gaussian, which give each scale to about 2%
# The steps of a trajectory are forecast from the products of at most this many draws with each other.
FORECAST_DRAWS = 100

# A step of NUTS with no metric takes as long as this many multiplications of a root, and more for each coordinate.
STEP_OVERHEAD = 600
STEP_OVERHEAD_PER_COORDINATE = 10
# A gradient takes about three values, in each nanosecond of which the two products could do four multiplications each.
MULTIPLICATIONS_PER_NANOSECOND = 12
# A value of unknown cost is taken to be as slow as one in Python, which a triangle outweighs from 700 coordinates on.
UNKNOWN_NANOSECONDS = 20_000


class Revision(NamedTuple):
    """The best metric, and how many times as long a trajectory should take under the last one."""

    metric: Precision
    gain: float


class _Stretching(NamedTuple):
    """The parts of a `LowRankPrecision`, and the relative number of steps that a trajectory should take under it."""

    scales: Array
    axes: Array
    stretches: Array
    steps: float


def revised_metric(metric: Precision, cost: float, nanoseconds: float, draws: Array, gradients: Array) -> Revision:
    """The quickest of three: this metric, whose root has that `cost`; a dense refinement of it; and a new one.

    A value of the target takes these `nanoseconds`, or else is of unknown cost. The two halves of the rows should be
    from different chains.
    """
    dim = metric.dim
    draws, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
    z, whitened_gradients = metric.whiten(draws), metric.whiten_gradients(gradients)
    sds = np.sqrt(metric.variances())
    refined, new = _stretching(z, whitened_gradients), _stretching(draws / sds, gradients * sds)

    half = len(z) // 2
    steps = np.array([_steps(z[half:], whitened_gradients[half:]), refined.steps, new.steps])
    costs = np.minimum([cost, np.inf, low_rank_cost(dim, len(new.axes))], triangle_cost(dim))
    nanoseconds = nanoseconds or UNKNOWN_NANOSECONDS
    overhead = STEP_OVERHEAD + STEP_OVERHEAD_PER_COORDINATE * dim + MULTIPLICATIONS_PER_NANOSECOND * nanoseconds
    times = steps * (overhead + costs)
    best = int(np.where(np.isfinite(times), times, np.inf).argmin())
    if best == 1:  # the refinement
        root = np.eye(dim) + refined.axes.T * (refined.stretches - 1) @ refined.axes
        metric = metric.adapted(refined.scales[:, None] * root)
    elif best == 2:  # the new one
        metric = LowRankPrecision(sds * new.scales, new.axes, new.stretches)
    return Revision(metric, float(times[0] / times[best]))


def quickest_form(metric: DensePrecision, nanoseconds: float) -> Precision:
    """This metric, or scales and a few axes that stand for it, by the draws and gradients of its own Gaussian."""
    scores = simd.normals(np.random.default_rng(0), OWN_DRAWS * metric.dim).reshape(OWN_DRAWS, metric.dim)
    gradients = -solve_triangular(metric.dense_root(), scores.T, trans="T", lower=True).T
    return revised_metric(metric, cheapest_root(metric).cost, nanoseconds, metric.unwhiten(scores), gradients).metric


def _stretching(z: Array, gradients: Array) -> _Stretching:
    """From centred rows. Half of them find the axes and the other half measure them, so that noise finds no stretch."""
    scales = _scales(z, gradients)
    z, gradients, half = z / scales, gradients * scales, len(z) // 2
    axes = _axes(z[:half], gradients[:half])
    z, gradients = z[half:], gradients[half:]
    stretches = _scales(z @ axes.T, gradients @ axes.T)
    kept = np.abs(np.log(stretches)) > np.log(LEAST_STRETCH)
    axes, stretches = axes[kept], stretches[kept]
    z = z + z @ axes.T * (1 / stretches - 1) @ axes
    gradients = gradients + gradients @ axes.T * (stretches - 1) @ axes
    return _Stretching(scales, axes, stretches, _steps(z, gradients))


def _scales(z: Array, gradients: Array) -> Array:
    """For each column, the root of the draws' spread over the gradients'."""
    spreads = np.maximum(np.sqrt(np.einsum("ij,ij->j", z, z) / len(z)), LEAST_SD)
    slopes = np.sqrt(np.einsum("ij,ij->j", gradients, gradients) / len(z))
    return np.sqrt(spreads / np.maximum(slopes, 1 / (MOST_BEYOND_DRAWS**2 * spreads)))


def _axes(z: Array, gradients: Array) -> Array:
    """Orthonormal rows along which the covariances C of the draws and G of the gradients differ most.

    Within the leading eigenvectors of G - C, they are those of the covariance S that solves S G S = C.
    """
    span = np.eye(z.shape[1])
    if z.shape[1] > MAX_AXES:
        span = (z + gradients)[:: max(len(z) // MAX_AXES, 1)][:MAX_AXES].T
        for _ in range(POWER_STEPS):
            span = np.linalg.qr(gradients.T @ (gradients @ span) - z.T @ (z @ span))[0]
        z, gradients = z @ span, gradients @ span
    prior = np.eye(z.shape[1])  # as of one more standard normal draw, which keeps both matrices definite
    values, vectors = np.linalg.eigh(gradients.T @ gradients + prior)
    root = vectors * np.sqrt(np.maximum(values, 1))
    middle_values, middle_vectors = np.linalg.eigh(root.T @ (z.T @ z + prior) @ root)
    root_of_s = vectors / np.sqrt(np.maximum(values, 1)) @ (middle_vectors * np.abs(middle_values) ** 0.25)
    return (span @ np.linalg.eigh(root_of_s @ root_of_s.T)[1]).T


def _steps(z: Array, gradients: Array) -> float:
    """(tr G^2 tr C^2)^(1/4). The first factor sets a leapfrog step's error, and the second the length to be crossed."""
    result = 1.0
    for rows in (z, gradients):
        some = rows[:: 1 + len(rows) // FORECAST_DRAWS]
        products = some @ some.T
        np.fill_diagonal(products, 0)  # the others' mean square is tr C^2
        result *= (np.vdot(products, products) / products.size) ** 0.25
    return result
