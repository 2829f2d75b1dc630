"""What a target's gradients at draws from a Gaussian say of that Gaussian. Unlike weights, they serve in any dimension.

If the Gaussian is the posterior, the whitened gradient at a standard normal score z is exactly -z.
"""

import numpy as np

from fastlap._core.optimise.gradients import gradients_at
from fastlap._core.simd import simd
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian

# Antithetic pairs cancel the part of the gradient that is linear, so this many give its mean well.
DRAWS = 128
# Centring ends after this many steps, or after one that mends less than this Kullback-Leibler divergence.
MAX_STEPS = 6
SETTLED = 0.1


def antithetic_scores(count: int, dim: int) -> Array:
    """About this many standard normal rows, in opposite pairs. They are the same at every call."""
    pairs = count // 2 + 1
    half = simd.normals(np.random.default_rng(0), pairs * dim).reshape(pairs, dim)
    return np.vstack([half, -half])


def misfit(target: Target, gaussian: LocalGaussian) -> float:
    """The median over draws of |gradient + z|^2 per coordinate. A draw outside the support counts as infinite."""
    precision, scores = gaussian.precision, antithetic_scores(DRAWS, target.dim)
    gradients = precision.whiten_gradients(gradients_at(target, gaussian.centre + precision.unwhiten(scores)))
    middle = float(np.sort(np.square(gradients + scores).mean(axis=1))[len(scores) // 2])
    return np.inf if np.isnan(middle) else middle


def centre_of_mass(target: Target, gaussian: LocalGaussian) -> Array | None:
    """The centre at which the mean gradient under a Gaussian of this precision is zero, by Newton's method.

    That Gaussian is the nearest to the posterior in Kullback-Leibler divergence. None means that the steps grew.
    """
    centre, precision, last_divergence = gaussian.centre, gaussian.precision, np.inf
    offsets = precision.unwhiten(antithetic_scores(DRAWS, target.dim))
    for _ in range(MAX_STEPS):
        step = precision.whiten_gradients(gradients_at(target, centre + offsets).mean(axis=0))
        divergence = float(step @ step) / 2
        if not divergence < last_divergence:
            return None
        centre, last_divergence = centre + precision.unwhiten(step), divergence
        if divergence < SETTLED:
            break
    return centre
