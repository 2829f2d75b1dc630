"""Finds the rows that are skewed together.

Sites match one row at a time. The rows of a level with no events are each a little skewed in the same direction, and
the sites then leave out a fifth of that level's sd. Such a cluster is found from the rows' correlations alone.
"""

from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.propagation.sweeps import Sites

# A row belongs to a cluster if its predictor has at least this correlation with the cluster's.
MEMBER_CORRELATION = 0.6
# A cluster is integrated if its squared skewness plus the size of its kurtosis passes this. With less, the sites miss
# at most about 3% of its sd.
NOTABLE = 0.15
# Clusters are sought from this many rows at a time, or from as many as make this many correlations if that is fewer.
SEEDS = 64
MOST_CORRELATIONS = 2**21
FEWEST_SEEDS = 8


class Clusters(NamedTuple):
    """Each cluster has a row of `covariances`, those of the coefficients with its predictor's standard score.

    Its `outside` is the sum over all the other rows of the sizes of their skewness along it. The rest has an entry for
    each member, in order of their clusters: its row, its cluster's number, its correlation with that score, and the
    weight of its own score in it.
    """

    covariances: Array
    outside: Array
    members: Indices
    owners: Indices
    correlations: Array
    weights: Array

    def sums(self, terms: Array | Mask) -> Array:
        """The sum for each cluster of a term for each member."""
        return np.bincount(self.owners, terms, len(self.outside)).astype(float)

    def only(self, is_kept: Mask) -> "Clusters":
        kept = is_kept[self.owners]
        members, owners = self.members[kept], (is_kept.cumsum() - 1)[self.owners[kept]]
        rest = members, owners, self.correlations[kept], self.weights[kept]
        return Clusters(self.covariances[is_kept], self.outside[is_kept], *rest)

    def followed_by(self, other: "Clusters") -> "Clusters":
        other = other._replace(owners=other.owners + len(self.outside))
        return Clusters._make(map(np.concatenate, zip(self, other, strict=True)))


class ClusterSearch:
    """The `clusters` of some settled sites that are at least so `notable`, and which rows are `in_cluster`.

    `loose_skewness` is the most skewness, summed by size, that other rows gave to a predictor that was looked at and
    has no cluster.
    """

    def __init__(self, sites: Sites, notable: float = NOTABLE) -> None:
        self._sites, self._notable, rows = sites, notable, sites.rows
        self._skewness, self._kurtosis = sites.tilted.skewness, sites.tilted.kurtosis
        self._is_capped = sites.is_capped
        nothing, nobody = np.empty(0), np.empty(0, dtype=np.intp)
        self.clusters = Clusters(np.empty((0, rows.p)), nothing, nobody, nobody, nothing, nothing)
        self.in_cluster: Mask = np.zeros(rows.n, dtype=bool)
        self.loose_skewness = 0.0
        # Rows of leverage h fill a direction when there are 1 / h of them, so this is the most that a cluster can be.
        self._leverages = np.clip(np.abs(sites.precisions) * sites.sds**2, 1 / rows.n, 1)
        potential = (self._skewness / self._leverages) ** 2 + np.abs(self._kurtosis) / self._leverages
        potential[self._is_capped] = np.inf
        waiting = np.flatnonzero(potential > notable)
        waiting = waiting[np.argsort(-potential[waiting])]
        self._is_seen: Mask = np.zeros(rows.n, dtype=bool)
        count = min(SEEDS, max(MOST_CORRELATIONS // rows.n, FEWEST_SEEDS))
        while len(waiting) and self._search_from(_seeds(waiting, count)):
            waiting = waiting[~self._is_seen[waiting]]

    def _search_from(self, seeds: Indices) -> bool:
        """Add the clusters of these rows, and return whether there were any."""
        near = self._around(len(seeds), seeds, np.arange(len(seeds)), np.ones(len(seeds)))
        # A seed that is near an earlier one is left to that one's cluster.
        is_first = near.sums(near.members == seeds[near.owners]) > 0
        near, firsts = near.only(is_first), seeds[is_first]
        self._is_seen[seeds] = self._is_seen[near.members] = True
        is_promising = self._departures(near) > self._notable / 2
        self._note_loose(near.only(~is_promising), firsts[~is_promising])
        if not is_promising.any():
            return False
        # A step of the power method moves each direction to the one whose precision its members supply the most of.
        near, firsts = near.only(is_promising), firsts[is_promising]
        middles = self._around(
            len(firsts), near.members, near.owners, near.correlations * self._leverages[near.members]
        )
        is_notable = self._departures(middles) > self._notable
        found = middles.only(is_notable)
        self.clusters = self.clusters.followed_by(found)
        self.in_cluster[found.members] = self._is_seen[found.members] = True
        is_loose = ~is_notable & ~self.in_cluster[firsts]
        self._note_loose(middles.only(is_loose), firsts[is_loose])
        return bool(is_notable.any())

    def _around(self, count: int, rows: Indices, sums: Indices, weights: Array) -> Clusters:
        """The free rows near each of `count` sums. Each of these `rows` has its score in one of them, with a weight."""
        sites = self._sites
        of_rows = np.zeros((count, sites.rows.n))
        of_rows[sums, rows] = weights * sites.inverse_sds[rows]
        functions = sites.rows.transposed_times(of_rows)
        covariances = functions @ sites.cov
        covariances /= np.sqrt(np.einsum("ij,ij->i", functions, covariances))[:, None]
        sizes = np.abs(self._skewness)
        owners, correlations, totals = sites.rows.neighbours(covariances, sites.inverse_sds, sizes, MEMBER_CORRELATION)
        members = np.flatnonzero((owners >= 0) & ~self.in_cluster)
        members = members[np.argsort(owners[members], kind="stable")]
        owners, correlations = owners[members], correlations[members]
        outside = totals - np.bincount(owners, sizes[members] * np.abs(correlations) ** 3, count)
        return Clusters(
            covariances, outside, members, owners, correlations, of_rows[owners, members] * sites.sds[members]
        )

    def _departures(self, clusters: Clusters) -> Array:
        """The squared skewness, summed by size, and the size of the kurtosis that its members give each predictor."""
        members, correlations = clusters.members, clusters.correlations
        skewness = clusters.sums(np.abs(self._skewness[members] * correlations**3))
        kurtosis = clusters.sums(self._kurtosis[members] * correlations**4)
        return np.where(clusters.sums(self._is_capped[members]) > 0, np.inf, skewness**2 + np.abs(kurtosis))

    def _note_loose(self, clusters: Clusters, seeds: Indices) -> None:
        members = clusters.members
        terms = self._skewness[members] * clusters.correlations**3 * (members != seeds[clusters.owners])
        self.loose_skewness = float(
            np.max(clusters.outside + np.abs(clusters.sums(terms)), initial=self.loose_skewness)
        )


def _seeds(waiting: Indices, count: int) -> Indices:
    """The likeliest rows, and as many from all down the list, since neighbours in it are often of one cluster."""
    half = count // 2
    return np.append(waiting[:half], waiting[half :: 1 + len(waiting) // half])
