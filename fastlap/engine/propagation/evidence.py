"""The log evidence: that of the sites, and what clusters and pairs of rows add to it.

Two rows whose predictors have the correlation c add k3 k3' c^3 / 6 + k4 k4' c^4 / 24, in their tilted cumulants. Each
coefficient brings its own pairs, so the sum grows with their number even while every marginal stays accurate.
"""

import math

import numpy as np

from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Indices
from fastlap.engine.propagation.clusters import MOST_CORRELATIONS, Clusters, ClusterSearch
from fastlap.engine.propagation.marginals import marginals_of
from fastlap.engine.propagation.sweeps import Marginal, Sites

# The errors of all the clusters add up, so milder ones are integrated than for the marginals. At the marginals'
# threshold, 300 levels with 2 events in 10 rows each lose 0.3 nats.
NOTABLE_IN_EVIDENCE = 0.03
# So many rows are paired with all the others, and stand for the rest. In 3000 rows that errs by about 0.01 nats.
PAIRED_ROWS = 512


@serial_blas
@np.errstate(all="ignore")
def corrected_evidence(sites: Sites, marginal: Marginal | None) -> float:
    """That of settled sites, with their clusters and their pairs."""
    clusters = ClusterSearch(sites, NOTABLE_IN_EVIDENCE).clusters
    of_clusters = float(marginals_of(clusters, sites).log_mass.sum()) if len(clusters.members) else 0.0
    return sites.log_evidence(marginal) + of_clusters + _of_pairs(sites, clusters)


def _of_pairs(sites: Sites, clusters: Clusters) -> float:
    """The sum over the pairs, less the part of it along each cluster's predictor, which that one's integral has."""
    rows, cov, skewness, kurtosis = sites.rows, sites.cov, sites.tilted.skewness, sites.tilted.kurtosis
    sds = np.sqrt(np.maximum(rows.quadratic_forms(cov), 0))
    inverse_sds = np.divide(1, sds, out=np.zeros(rows.n), where=sds > 0)
    counted = np.zeros(rows.n)
    for cumulants, order in (skewness, 3), (kurtosis, 4):
        along = cumulants[clusters.members] * clusters.correlations**order
        counted[clusters.members] += along * (clusters.sums(along)[clusters.owners] - along) / math.factorial(order)

    chosen, weights = _representatives(np.abs(skewness) + np.abs(kurtosis), np.argsort(skewness))
    total, step = -weights @ counted[chosen], 1 + MOST_CORRELATIONS // rows.n
    for first in range(0, len(chosen), step):
        some = chosen[first : first + step]
        own, picks = (np.arange(len(some)), some), np.zeros((len(some), rows.n))
        picks[own] = inverse_sds[some]
        correlations = rows.times(rows.transposed_times(picks) @ cov) * inverse_sds
        correlations[own] = 0
        cubes = np.square(correlations) * correlations
        terms = skewness[some] * (cubes @ skewness) / 6 + kurtosis[some] * (cubes * correlations @ kurtosis) / 24
        total += weights[first : first + step] @ terms
    return float(total) / 2  # as each pair was met from both its rows


def _representatives(sizes: Array, order: Indices) -> tuple[Indices, Array]:
    """A systematic sample along this order, with chances in proportion to the sizes, and one over each one's chance."""
    if np.count_nonzero(sizes) <= PAIRED_ROWS:
        return np.flatnonzero(sizes), np.ones(np.count_nonzero(sizes))
    chances = np.minimum(PAIRED_ROWS * sizes[order] / sizes.sum(), 1)
    is_chosen = np.diff(np.floor(chances.cumsum() + 0.5), prepend=0) > 0
    return order[is_chosen], 1 / chances[is_chosen]
