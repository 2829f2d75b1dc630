"""A mixture of Gaussians that is fitted to weighted points by EM."""

from typing import NamedTuple

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.types import Array, Indices

# A proposal need not be the best fit. From 6 steps to 15 its weights were about as even.
EM_STEPS = 8
# Each covariance is drawn towards the mean of them all, as by this many points for each coordinate. So it is definite.
PRIOR_POINTS_PER_COORDINATE = 0.2


class GaussianMixture(NamedTuple):
    """For each Gaussian: its share, its centre, and the lower triangular root of its covariance."""

    shares: Array
    centres: Array
    roots: Array


def fitted_mixture(z: Array, weights: Array, count: int, rng: np.random.Generator) -> GaussianMixture:
    """At most `count` Gaussians for whitened rows, whose weights add up to their effective number."""
    i, j = np.triu_indices(z.shape[1])
    statistics = np.column_stack([z[:, i] * z[:, j], z, np.ones(len(z))])  # both steps are linear in these
    seeds = z[rng.choice(len(z), count, replace=False, p=weights / weights.sum())]
    nearest = (z @ seeds.T - np.square(seeds).sum(axis=1) / 2).argmax(axis=1)
    mixture = _from_sums(((nearest == np.arange(count)[:, None]) * weights) @ statistics, i, j)
    for _ in range(EM_STEPS):
        log_densities = _natural_parameters(mixture, i, j) @ statistics.T
        memberships = simd.exp(log_densities - log_densities.max(axis=0))
        memberships *= weights / memberships.sum(axis=0)
        mixture = _from_sums(memberships @ statistics, i, j)
    return mixture


def _from_sums(sums: Array, i: Indices, j: Indices) -> GaussianMixture:
    """From a row of summed statistics for each Gaussian. One that holds less than a point is dropped."""
    sums, dim = sums[sums[:, -1] >= 1], sums.shape[1] - len(i) - 1
    sizes, means = sums[:, -1], sums[:, :-1] / sums[:, -1:]
    shares, centres = sizes / sizes.sum(), means[:, len(i) :]
    covariances = np.empty((len(sums), dim, dim))
    covariances[:, i, j] = covariances[:, j, i] = means[:, : len(i)] - centres[:, i] * centres[:, j]
    trust = (sizes / (sizes + PRIOR_POINTS_PER_COORDINATE * dim))[:, None, None]
    pooled = np.einsum("k,kij->ij", shares, covariances)
    return GaussianMixture(shares, centres, np.linalg.cholesky(trust * covariances + (1 - trust) * pooled))


def _natural_parameters(mixture: GaussianMixture, i: Indices, j: Indices) -> Array:
    """A row for each Gaussian, whose product with a point's statistics is its log density there plus its log share."""
    shares, centres, roots = mixture
    inverse_roots = np.linalg.inv(roots)
    precisions = inverse_roots.transpose(0, 2, 1) @ inverse_roots
    linear = np.einsum("kij,kj->ki", precisions, centres)
    log_volumes = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
    constants = np.log(shares) - log_volumes - (linear * centres).sum(axis=1) / 2
    return np.column_stack([-precisions[:, i, j] * np.where(i == j, 0.5, 1), linear, constants])
