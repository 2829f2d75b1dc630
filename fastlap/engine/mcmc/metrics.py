"""The form in which chains hold their metric. Each step multiplies by its root twice, so the cheapest form is taken."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlap._core.mcmc.roots import EnvelopeRoot, LowRankRoot, Root, TriangularRoot
from fastlap._util.linalg import lower_inverse
from fastlap._util.types import Array
from fastlap.engine.model.precision import DiagonalPrecision, LowRankPrecision, Precision

# With fewer coordinates than this, a triangle takes under a microsecond, and no structure is sought.
FEWEST_FOR_STRUCTURE = 128
# An entry of a precision counts as zero if it is a partial correlation below this. Differences and the inversion of
# a root leave noise where the Hessian has zeros.
NEGLIGIBLE_ENTRY = 1e-9
# A coordinate is put last if it meets this share of the others, as an intercept does, so that it widens no other row.
DENSE_SHARE = 0.25
# Substitution waits on each row in turn, so an entry of an envelope takes this many times as long as a triangle's.
ENVELOPE_SLOWDOWN = 3


class ChainRoot(NamedTuple):
    """A root L of a metric's covariance, its inverse on one deviation, and the multiplications that L z takes."""

    compiled: Root
    whiten: Callable[[Array], Array]
    cost: float


def triangular_root(metric: Precision) -> ChainRoot:
    triangular = metric.triangular()
    return ChainRoot(TriangularRoot(triangular.dense_root()), triangular.whiten, triangle_cost(metric.dim))


def cheapest_root(metric: Precision) -> ChainRoot:
    """It need not be the root by which the metric itself whitens."""
    if isinstance(metric, DiagonalPrecision) and metric.dim >= FEWEST_FOR_STRUCTURE:
        scaling = LowRankRoot(metric.conditional_sds(), np.empty((0, metric.dim)), np.empty(0))
        return ChainRoot(scaling, metric.whiten, metric.dim)
    if isinstance(metric, LowRankPrecision) and low_rank_cost(metric.dim, len(metric.axes)) < triangle_cost(metric.dim):
        compiled = LowRankRoot(metric.scales, metric.axes, metric.stretches)
        return ChainRoot(compiled, metric.whiten, low_rank_cost(metric.dim, len(metric.axes)))
    return (metric.dim >= FEWEST_FOR_STRUCTURE and _envelope_root(metric)) or triangular_root(metric)


def triangle_cost(dim: int) -> float:
    return dim * (dim + 1) / 2


def low_rank_cost(dim: int, rank: int) -> float:
    return dim * (2 * rank + 1)


def _envelope_root(metric: Precision) -> ChainRoot | None:
    """For a precision that is banded but for a few coordinates, as that of a random walk or a lattice is."""
    inverse_root = lower_inverse(metric.dense_root())
    matrix = inverse_root.T @ inverse_root
    sizes = np.sqrt(np.diagonal(matrix))
    is_nonzero = np.abs(matrix) > NEGLIGIBLE_ENTRY * np.outer(sizes, sizes)
    order = np.argsort(is_nonzero.mean(axis=1) > DENSE_SHARE, kind="stable")
    reordered = np.ix_(order, order)
    cost = ENVELOPE_SLOWDOWN * float(np.sum(1 + np.arange(metric.dim) - is_nonzero[reordered].argmax(axis=1)))
    if cost > triangle_cost(metric.dim):
        return None
    factor, failed = lapack.dpotrf(np.where(is_nonzero, matrix, 0)[reordered], lower=True)
    if failed:
        return None
    return ChainRoot(EnvelopeRoot(factor, order), lambda deviation: deviation[order] @ factor, cost)
