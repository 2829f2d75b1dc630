"""Finds the rows that are skewed together, and integrates along the predictor that they nearly share.

Sites match one row at a time. The rows of a level with no events are each a little skewed in the same direction, and
the sites then leave out a fifth of that level's sd. Given the predictor that such a cluster shares, its rows are all
but independent. So that predictor's marginal is the Gaussian's times a one-dimensional integral for each row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._core.simd import simd
from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.promise import TAILS
from fastlap.engine.propagation.sweeps import Sites
from fastlap.engine.results.skew import skewed_scores
from fastlap.engine.results.tails import tail_scores

# A row belongs to a cluster if its predictor has at least this correlation with the cluster's.
MEMBER_CORRELATION = 0.6
# A cluster is integrated if its squared skewness plus the size of its kurtosis passes this. With less, the sites miss
# at most about 3% of its sd.
NOTABLE = 0.15
# Clusters are sought from this many rows at a time, or from as many as make this many correlations if that is fewer.
SEEDS = 32
MOST_CORRELATIONS = 2**21
FEWEST_SEEDS = 8
# The scores at which a cluster's marginal is found. It has at most this density at both ends, relative to its peak.
GRID = np.linspace(-8, 8, 41)
EDGE_DENSITY = 1e-3
# What a row has apart from its cluster is integrated by Gauss and Hermite's rule.
INNER_SCORES, INNER_WEIGHTS = hermite_e.hermegauss(3)
# That part keeps at least this sd, so that its mean can be divided by it.
LEAST_SPREAD = 1e-3
# A likelihood this many nats below its site has no mass, and has not yet underflowed.
LEAST_LOG_RATIO = -600


class Cluster(NamedTuple):
    """`covariances` are those of the coefficients with the shared predictor, and `correlations` those of the members'.

    `outside` is the sum over all the other rows of the sizes of their skewness along it.
    """

    members: Indices
    correlations: Array
    covariances: Array
    outside: float


class Marginals(NamedTuple):
    """The law of each cluster's standard score. `misfit` is the error in sds of its skewed interval's worse end.

    The rest has an entry for each member: its row, its cluster's number, its correlation with that score, and the mean
    of what its own score has apart from it, over that part's variance.
    """

    log_mass: Array
    mean: Array
    variance: Array
    skewness: Array
    misfit: Array
    members: Indices
    owners: Indices
    correlations: Array
    pulls: Array


class ClusterSearch:
    """The `clusters` of some settled sites, and which rows are `in_cluster`.

    `loose_skewness` is the most skewness, summed by size, that other rows gave to a predictor that was looked at and
    has no cluster.
    """

    def __init__(self, sites: Sites) -> None:
        self._sites, rows = sites, sites.rows
        self._skewness, self._kurtosis = sites.tilted.skewness, sites.tilted.kurtosis
        self._sizes = np.abs(self._skewness) + np.abs(self._kurtosis)
        self.clusters: list[Cluster] = []
        self.in_cluster: Mask = np.zeros(rows.n, dtype=bool)
        self.loose_skewness = 0.0
        # Rows of leverage h fill a direction when there are 1 / h of them, so this is the most that a cluster can be.
        leverages = np.clip(np.abs(sites.precisions) * sites.sds**2, 1 / rows.n, 1)
        potential = (self._skewness / leverages) ** 2 + np.abs(self._kurtosis) / leverages
        waiting = np.flatnonzero(potential > NOTABLE)
        waiting = waiting[np.argsort(-potential[waiting])]
        self._is_seen: Mask = np.zeros(rows.n, dtype=bool)
        count = min(SEEDS, max(MOST_CORRELATIONS // rows.n, FEWEST_SEEDS))
        while len(waiting) and self._search_from(_seeds(waiting, count)):
            waiting = waiting[~self._is_seen[waiting]]

    def _search_from(self, seeds: Indices) -> bool:
        """Add the clusters of these rows, and return whether there were any."""
        picks = np.zeros((len(seeds), self._sites.rows.n))
        picks[np.arange(len(seeds)), seeds] = 1
        promising, middles = [], []
        for seed, cluster in zip(seeds, self._around(picks), strict=True):
            if self._is_seen[seed]:
                continue
            self._is_seen[seed] = self._is_seen[cluster.members] = True
            if self._departure(cluster) > NOTABLE / 2:
                promising.append(seed)
                # A step of the power method moves the direction from the seed to the middle of its cluster.
                middles.append(np.zeros(len(self._skewness)))
                middles[-1][cluster.members] = cluster.correlations**3 * self._sizes[cluster.members]
            else:
                self._note_loose(cluster, seed)
        found = len(self.clusters)
        for seed, cluster in zip(promising, self._around(np.array(middles)) if middles else [], strict=True):
            if self._departure(cluster) > NOTABLE:
                self.clusters.append(cluster)
                self.in_cluster[cluster.members] = self._is_seen[cluster.members] = True
            elif not self.in_cluster[seed]:
                self._note_loose(cluster, seed)
        return len(self.clusters) > found

    def _around(self, weights: Array) -> Iterator[Cluster]:
        """For each weighted sum of the rows' scores, the rows that are near it and are in no cluster by then."""
        sites = self._sites
        functions = sites.rows.transposed_times(weights * sites.inverse_sds)
        covariances = functions @ sites.cov
        covariances /= np.sqrt(np.einsum("ij,ij->i", functions, covariances))[:, None]
        correlations = sites.rows.times(covariances)
        correlations *= sites.inverse_sds
        sizes = np.abs(correlations)
        is_near = sizes > MEMBER_CORRELATION
        sizes *= np.square(correlations)
        for k, total in enumerate(sizes @ np.abs(self._skewness)):
            members = is_near[k].nonzero()[0]
            members = members[~self.in_cluster[members]]
            outside = total - sizes[k, members] @ np.abs(self._skewness[members])
            yield Cluster(members, correlations[k, members], covariances[k], outside)

    def _departure(self, cluster: Cluster) -> float:
        """The squared skewness and the size of the kurtosis that its members give to its predictor."""
        members, cubes = cluster.members, cluster.correlations**3
        return (self._skewness[members] @ cubes) ** 2 + abs(self._kurtosis[members] @ (cubes * cluster.correlations))

    def _note_loose(self, cluster: Cluster, seed: int) -> None:
        terms = self._skewness[cluster.members] * cluster.correlations**3 * (cluster.members != seed)
        self.loose_skewness = max(self.loose_skewness, cluster.outside + abs(terms.sum()))


def _seeds(waiting: Indices, count: int) -> Indices:
    """The likeliest rows, and as many from all down the list, since neighbours in it are often of one cluster."""
    half = count // 2
    return np.append(waiting[:half], waiting[half :: 1 + len(waiting) // half])


def marginals_of(clusters: list[Cluster], sites: Sites) -> Marginals:
    """Integrate along each cluster. Where the grid does not hold the law, its `misfit` is infinite."""
    sizes = [len(cluster.members) for cluster in clusters]
    members, owners = np.concatenate([cluster.members for cluster in clusters]), np.repeat(range(len(sizes)), sizes)
    correlations = np.concatenate([cluster.correlations for cluster in clusters])
    step = 1 + MOST_CORRELATIONS // (len(GRID) * len(INNER_SCORES))
    parts = [slice(first, first + step) for first in range(0, len(members), step)]
    log_factors, pulls = np.hstack([_given_cluster(sites, members[part], correlations[part]) for part in parts])
    # Each row's factor is scaled to a mean of one, so that the product's mean is what the sites' evidence lacks.
    normal = np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()
    log_factors -= np.log(simd.exp(log_factors) @ normal)[:, None]
    masses = np.exp(np.add.reduceat(log_factors, np.cumsum([0, *sizes[:-1]]))) * normal

    totals = masses.sum(axis=1)
    masses /= totals[:, None]
    means = masses @ GRID
    deviations = GRID - means[:, None]
    variances = np.einsum("ij,ij,ij->i", masses, deviations, deviations)
    skewness = np.einsum("ij,ij,ij->i", masses, deviations, deviations**2) / variances**1.5
    ends = (_quantiles(masses) - means) / np.sqrt(variances)
    misfit = np.abs(ends - skewed_scores(tail_scores(TAILS[0]), skewness)).max(axis=0)
    misfit[~(masses[:, [0, -1]].max(axis=1) < EDGE_DENSITY * masses.max(axis=1))] = np.inf
    mean_pulls = np.einsum("ij,ij->i", masses[owners], pulls)
    return Marginals(np.log(totals), means, variances, skewness, misfit, members, owners, correlations, mean_pulls)


def _given_cluster(sites: Sites, rows: Indices, correlations: Array) -> Array:
    """At each score of its cluster, the log mean of a row's likelihood over its site, and the row's pull."""
    spreads = np.sqrt(np.maximum(1 - correlations**2, LEAST_SPREAD**2))[:, None]
    moves = sites.sds[rows, None] * (correlations[:, None] * GRID + spreads * INNER_SCORES[:, None, None])
    centres, slopes, precisions = (column[rows, None] for column in (sites.centres, sites.slopes, sites.precisions))
    values = sites.rows.values(sites.parameters, rows, (centres + moves).transpose(1, 0, 2)).transpose(1, 0, 2)
    log_ratios = values - moves * (slopes - precisions * moves / 2)
    log_ratios -= log_ratios[len(INNER_SCORES) // 2, :, len(GRID) // 2, None]
    ratios = simd.exp(np.maximum(log_ratios, LEAST_LOG_RATIO).ravel()).reshape(len(INNER_SCORES), -1)
    means, first_moments = (np.array([INNER_WEIGHTS, INNER_WEIGHTS * INNER_SCORES]) @ ratios).reshape(2, len(rows), -1)
    return np.array([simd.log(means), first_moments / (means * spreads)])


def _quantiles(masses: Array) -> Array:
    """The promised tails of laws on the GRID, of shape (2, laws). Their normal scores are all but linear in it."""
    from scipy.special import ndtri

    # A sum up to a node is the integral to half a step past it, less a term in the density's slope there.
    below = masses.cumsum(axis=1)[:, :-1] + np.diff(masses, axis=1) / 24
    scores = ndtri(np.clip(np.maximum.accumulate(below, axis=1), 1e-12, 1 - 1e-12))
    middles = (GRID[1:] + GRID[:-1]) / 2
    return np.array([np.interp(tail_scores(TAILS[0]), row, middles) for row in scores]).T
