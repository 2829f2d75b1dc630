"""Certified upper bounds on the largest third and fourth derivative in any direction. No search is involved.

For a unit u, both are quadratic forms in U = u u'. Any such U has |U| = 1 and trace 1, so it is I / p + Y with Y
traceless and |Y|^2 = 1 - 1 / p. The maximum over all such Y is a trust-region problem, and every value of its dual
bounds it from above.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.cumulants.whitened import WhitenedRows

MAX_COST = 1e11  # multiplications, or a few seconds; past it, a looser bound that is already at hand is used
MAX_PAIRS = 1000  # of coordinates, so p <= 44; the tight fourth derivative takes the eigenvectors of a matrix this wide
ROUNDING = 1e-9  # a relative allowance for sums and eigenvalues, far above their error and far below what shows
CANCELLATION = 1e-13  # where T cancels to nothing, rounding may leave this share of the squares that cancelled
# The dual's multipliers, as multiples of the problem's scale. Each is valid, and steps of 10% come close to the best.
DUAL_MULTIPLIERS = np.geomspace(1e-8, 1e3, 256)


class Suprema(NamedTuple):
    """Upper bounds over all unit vectors u, for the whitened rows a."""

    third: float  # on T[u, u, u]
    fourth: float  # on sum w (a . u)^4
    frobenius: float  # on the norm of T
    longest: float  # on the length of a row

    @classmethod
    def of(cls, rows: CumulantRows, whitened: WhitenedRows) -> Self:
        """The bounds for a whitening in which sum w a a' is at most the identity."""
        if not np.isfinite(whitened.quartic).all():
            return cls(math.inf, math.inf, math.inf, math.inf)
        fourth = float(np.linalg.eigvalsh(whitened.quartic)[-1])
        pairs = whitened.p * (whitened.p + 1) // 2
        if pairs <= MAX_PAIRS and rows.n * pairs**2 / 2 <= MAX_COST:
            fourth = min(fourth, _tight_fourth(whitened))

        # By the Cauchy-Schwarz inequality, what bounds the fourth moments also bounds the squares of the third.
        third_squared, frobenius_squared = fourth, np.trace(whitened.quartic)
        if rows.third_gram_cost <= MAX_COST:
            gram = whitened.third_gram()
            third_squared = min(fourth, _tight_third_squared(whitened, gram))
            frobenius_squared = np.trace(gram)

        third = math.sqrt(max(third_squared, 0) + CANCELLATION * fourth)
        frobenius = math.sqrt(max(frobenius_squared, 0) + CANCELLATION * fourth)
        longest = math.sqrt(whitened.variances.max())
        return cls(*((1 + ROUNDING) * bound for bound in (third, max(fourth, 0), frobenius, longest)))


def _tight_third_squared(whitened: WhitenedRows, gram: Array) -> float:
    """A bound on |T[u, u, .]|^2 = |T[I / p] + T[Y]|^2, from the Gram matrix of T."""
    p = whitened.p
    at_identity = whitened.trace / p
    values, vectors = np.linalg.eigh(gram - p * np.outer(at_identity, at_identity))
    squared_slopes = np.maximum(values, 0) * (at_identity @ vectors) ** 2
    return _dual_bound(at_identity @ at_identity, squared_slopes, values, p)


def _tight_fourth(whitened: WhitenedRows) -> float:
    """A bound on sum w (a' U a)^2, with symmetric matrices written as vectors of their upper triangles."""
    p = whitened.p
    root_weights = np.sqrt(whitened.weights.second)
    identity = np.eye(p)[np.triu_indices(p)]
    moments = np.zeros((len(identity), len(identity)))
    for part, _, products in whitened.pair_products():
        products *= root_weights[part]
        moments += products @ products.T
    to_traceless = np.eye(len(identity)) - np.outer(identity, identity) / p
    values, vectors = np.linalg.eigh(to_traceless @ moments @ to_traceless)
    at_identity = moments @ identity / p
    return _dual_bound(at_identity @ identity / p, (at_identity @ to_traceless @ vectors) ** 2, values, p)


def _dual_bound(constant: float, squared_slopes: Array, values: Array, p: int) -> float:
    """A bound on constant + 2 slopes . y + sum values y^2 over all y with |y|^2 <= 1 - 1 / p."""
    scale = max(values[-1], constant)
    if p == 1 or not scale > 0:
        return constant
    multipliers = max(values[-1], 0) + scale * DUAL_MULTIPLIERS
    duals = multipliers * (1 - 1 / p) + (squared_slopes / (multipliers[:, None] - values)).sum(axis=1)
    return constant + float(duals.min())
