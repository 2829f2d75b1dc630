"""Certified upper bounds on the largest third and fourth derivative in any direction. No search is involved.

For a unit u, both are quadratic forms in U = u u'. Any such U has |U| = 1 and trace 1, so it is I / p + Y with Y
traceless and |Y|^2 = 1 - 1 / p. The maximum over all such Y is a trust-region problem, and every value of its dual
bounds it from above.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.cumulants.whitened import WhitenedRows

MAX_COST = 1e11  # multiplications; past it, the cheap bounds are used
MAX_PAIRS = 1000
SAFETY = 1 + 1e-9  # for rounding


class Suprema(NamedTuple):
    """Over unit u, `third` bounds T[u, u, u] and `fourth` bounds sum w (a . u)^4. `frobenius` bounds |T|."""

    third: float
    fourth: float
    frobenius: float
    longest: float  # the largest s

    @classmethod
    def of(cls, rows: CumulantRows, whitened: WhitenedRows) -> "Suprema":
        """For a whitening in which sum w a a' is at most I."""
        p, longest = whitened.p, math.sqrt(whitened.variances.max())
        if not np.isfinite(whitened.quartic).all():
            return cls(math.inf, math.inf, math.inf, math.inf)
        # By Cauchy and Schwarz, `spread` is at least the Gram matrix of T too.
        fourth, squares = np.linalg.eigvalsh(whitened.quartic)[-1], np.trace(whitened.quartic)
        pairs = p * (p + 1) // 2
        if pairs <= MAX_PAIRS and rows.n * pairs**2 / 2 <= MAX_COST:
            fourth = min(fourth, _tight_fourth(whitened))
        third_squared = fourth
        if rows.third_gram_cost <= MAX_COST:
            gram, centre = whitened.third_gram(), whitened.trace / p
            values, vectors = np.linalg.eigh(gram - p * np.outer(centre, centre))
            dual = _dual_bound(centre @ centre, np.maximum(values, 0) * (centre @ vectors) ** 2, values, p)
            third_squared, squares = min(fourth, dual), np.trace(gram)
        # Where T cancels to nothing, rounding leaves a little of the terms that cancelled.
        third, frobenius = (math.sqrt(max(value, 0) + 1e-13 * fourth) for value in (third_squared, squares))
        return cls(SAFETY * third, SAFETY * max(float(fourth), 0), SAFETY * frobenius, SAFETY * longest)


def _tight_fourth(whitened: WhitenedRows) -> float:
    p, roots = whitened.p, np.sqrt(whitened.weights.second)
    identity = np.eye(p)[np.triu_indices(p)]
    moments = np.zeros((len(identity),) * 2)
    for part, _, products in whitened.pair_products():
        products *= roots[part]
        moments += products @ products.T
    traceless = np.eye(len(identity)) - np.outer(identity, identity) / p
    values, vectors = np.linalg.eigh(traceless @ moments @ traceless)
    pull = moments @ identity / p
    return _dual_bound(pull @ identity / p, (pull @ traceless @ vectors) ** 2, values, p)


def _dual_bound(constant: float, squares: Array, values: Array, p: int) -> float:
    """At least constant + 2 b . y + sum values y^2 for every |y|^2 <= 1 - 1 / p, where b^2 = squares."""
    scale = max(values[-1], constant)
    if p == 1 or not scale > 0:
        return constant
    multipliers = max(values[-1], 0) + scale * np.geomspace(1e-8, 1e3, 256)
    return constant + float((multipliers * (1 - 1 / p) + (squares / (multipliers[:, None] - values)).sum(axis=1)).min())
