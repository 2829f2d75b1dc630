"""Integrates along the predictor that a cluster's rows nearly share.

Given that predictor, the rows are all but independent. So its marginal is the Gaussian's times a one-dimensional
integral for each row.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._core.simd import simd
from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.promise import TAILS
from fastlap.engine.propagation.clusters import Clusters
from fastlap.engine.propagation.sweeps import Sites
from fastlap.engine.results.bends import POINTS
from fastlap.engine.results.tails import skewed_scores, tail_scores


class Grid(NamedTuple):
    """The scores at which a cluster's marginal is found, each one's width, and the edges between them."""

    scores: Array
    widths: Array
    edges: Array

    @classmethod
    def of(cls, count: int) -> "Grid":
        """The trapezoid rule in even steps, which are stretched to reach 90."""
        steps = np.linspace(-3.2, 3.2, 2 * count - 1)
        places = 2.5 * np.sinh(steps + steps**3 / 30)
        return cls(places[::2], np.hypot(2.5, places[::2]) * (1 + steps[::2] ** 2 / 10), places[1::2])


# The usual grid's scores are 0.35 apart in the middle. The fine one serves a law with a wall, as under separation: one
# whose mass falls from over this share at one node, by more than this factor at the next.
USUAL_GRID, FINE_GRID = Grid.of(47), Grid.of(231)
WALL_MASS, WALL_FALL = 0.02, 30
# The grid holds a law if each of its last nodes has less than this share of the variance. A t of 3 degrees of freedom
# then has under 4% of it further out.
EDGE_SHARE = 0.01
# It resolves a law if the odd and even nodes agree on the mass to this share. The error is about its square.
AGREEMENT = 0.1
# What a row has apart from its cluster is integrated by Gauss and Hermite's rule.
INNER_SCORES, INNER_WEIGHTS = hermite_e.hermegauss(3)
# That part keeps at least this sd, so that its mean can be divided by it.
LEAST_SPREAD = 1e-3
# A likelihood this many nats below its site has no mass.
LEAST_LOG_RATIO = -600
NODES_AT_ONCE = 2**19


class Marginals(NamedTuple):
    """The law of each cluster's standard score.

    `normal_scores` are those of its distribution function at the POINTS of a bend, once it has mean 0 and sd 1.
    `misfit` is the error in sds of its skewed interval's worse end, and is infinite if the grid does not hold the law.
    `pulls` has for each member the mean of what its own score has apart from the cluster, over that part's variance.
    """

    log_mass: Array
    mean: Array
    variance: Array
    skewness: Array
    misfit: Array
    normal_scores: Array
    pulls: Array


def marginals_of(clusters: Clusters, sites: Sites) -> Marginals:
    laws, has_wall = _on_grid(clusters, sites, *USUAL_GRID)
    if has_wall.any():
        *of_clusters, pulls = _on_grid(clusters.only(has_wall), sites, *FINE_GRID)[0]
        for values, finer in zip(laws, of_clusters, strict=False):
            values[has_wall] = finer
        laws.pulls[has_wall[clusters.owners]] = pulls
    return laws


def _on_grid(clusters: Clusters, sites: Sites, grid: Array, widths: Array, edges: Array) -> tuple[Marginals, Mask]:
    """The laws, and which of them fall too steeply for this grid."""
    from scipy.special import ndtri

    starts = np.searchsorted(clusters.owners, np.arange(len(clusters.outside)))
    log_factors, pulls = _given_clusters(clusters, starts, sites, grid)
    # Each row's factor is scaled to a mean of one, so that the product's mean is what the sites' evidence lacks.
    log_normal = np.log(widths / (widths @ np.exp(-(grid**2) / 2))) - grid**2 / 2
    log_means, is_capped = np.log(simd.exp(log_factors + log_normal).sum(axis=1)), sites.is_capped[clusters.members]
    log_factors -= np.where(is_capped, sites.tilted.log_mass[clusters.members], log_means)[:, None]
    masses = np.exp(np.add.reduceat(log_factors, starts) + log_normal)

    totals = masses.sum(axis=1)
    masses /= totals[:, None]
    means = masses @ grid
    deviations = grid - means[:, None]
    squares = masses * deviations**2
    variances = squares.sum(axis=1)
    skewness = np.einsum("ij,ij->i", squares, deviations) / variances**1.5
    # A sum up to a node is the integral to the next edge, less a term in the density's slope there.
    below = masses.cumsum(axis=1)[:, :-1] + np.diff(masses, axis=1) / 24
    scores = ndtri(np.clip(np.maximum.accumulate(below, axis=1), 1e-12, 1 - 1e-12))
    tails = tail_scores(TAILS[0])
    ends = (np.array([np.interp(tails, row, edges) for row in scores]).T - means) / np.sqrt(variances)
    misfit = np.abs(ends - skewed_scores(tails, skewness)).max(axis=0)
    is_held = squares[:, [0, -1]].max(axis=1) < EDGE_SHARE * variances
    misfit[~(is_held & (np.abs(2 * masses[:, ::2].sum(axis=1) - 1) < AGREEMENT))] = np.inf
    mean_pulls = np.einsum("ij,ij->i", masses[clusters.owners], pulls)
    points = means[:, None] + np.sqrt(variances)[:, None] * POINTS
    standardised = np.array([np.interp(at, edges, row) for at, row in zip(points, scores, strict=True)])
    lower, higher = np.minimum(masses[:, 1:], masses[:, :-1]), np.maximum(masses[:, 1:], masses[:, :-1])
    has_wall = np.count_nonzero((higher > WALL_MASS) & (higher > WALL_FALL * lower), axis=1) > 0
    return Marginals(np.log(totals), means, variances, skewness, misfit, standardised, mean_pulls), has_wall


def _given_clusters(clusters: Clusters, starts: Indices, sites: Sites, grid: Array) -> tuple[Array, Array]:
    """At each score of its cluster, the log mean of a member's likelihood over its site, and the member's pull."""
    members, correlations = clusters.members, clusters.correlations
    spreads = np.sqrt(np.maximum(1 - correlations**2, LEAST_SPREAD**2))[:, None]
    step = NODES_AT_ONCE // len(grid)
    parts = [slice(first, first + step) for first in range(0, len(members), step)]
    below, middle, above = np.hstack([_log_ratios(sites, members[k], correlations[k], spreads[k], grid) for k in parts])
    # Under the cluster's weights, what its members have apart from it adds up to zero. So a slope that is in proportion
    # to those weights does nothing, and it is taken out: far from the middle, independent parts would make much of it.
    shares = clusters.weights[:, None] * spreads
    common = np.add.reduceat((above - below) * shares, starts) / np.add.reduceat(2 * shares**2, starts)
    idle = shares * np.nan_to_num(common)[clusters.owners]
    below, above = below + idle, above - idle
    highest = np.maximum(np.maximum(below, above), middle)
    ratios = simd.exp(np.maximum(np.array([below, middle, above]) - highest, LEAST_LOG_RATIO).ravel()).reshape(3, -1)
    means, first_moments = (np.array([INNER_WEIGHTS, INNER_WEIGHTS * INNER_SCORES]) @ ratios).reshape(2, *middle.shape)
    log_means = highest + simd.log(means / INNER_WEIGHTS.sum())
    return np.where(middle > LEAST_LOG_RATIO, log_means, LEAST_LOG_RATIO), first_moments / (means * spreads)


def _log_ratios(sites: Sites, rows: Indices, correlations: Array, spreads: Array, grid: Array) -> Array:
    """Each row's likelihood over its site, of shape (inner scores, rows, grid). It is one at the row's centre."""
    moves = sites.sds[rows, None] * (correlations[:, None] * grid + spreads * INNER_SCORES[:, None, None])
    centres, slopes, precisions = (column[rows, None] for column in (sites.centres, sites.slopes, sites.precisions))
    values = sites.rows.values(sites.parameters, rows, (centres + moves).transpose(1, 0, 2)).transpose(1, 0, 2)
    log_ratios = values - moves * (slopes - precisions * moves / 2)
    return np.fmax(log_ratios - log_ratios[1, :, len(grid) // 2, None], LEAST_LOG_RATIO)
