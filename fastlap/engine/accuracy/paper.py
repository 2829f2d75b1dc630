"""Theorems 3.3 and 3.4 of Spokoiny (2023), with certified constants.

The symbols and the numbers in the formulas are the paper's. docs/methods/theory.md lists the misprints corrected.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.engine.accuracy.result import PaperBound
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.cumulants.whitened import WhitenedRows

NU = 2 / 3
# The paper's x, of which the best is taken. Below this range exp(-x) makes a bound vacuous, and above it adds nothing.
TAIL_EXPONENTS = np.geomspace(0.5, 80, 200)
# By the remark after condition (C_o), any share of the prior's precision may be counted with the likelihood's. All of
# it is always tried. Each of these takes the suprema again, so they are few.
PRIOR_SHARES = (0.0, 0.01, 0.1)
NEGLIGIBLE_PRIOR = 1e-3  # with less of the curvature than this in every direction, no share changes a bound visibly
LEAST_CURVATURE = 1e-6  # a norm that is flatter than this in some direction is too near singular to whiten by


class Smoothness(NamedTuple):
    """On balls of some radii: omega of (3.5), and the tau3 and tau4 of conditions (T3) and (T4)."""

    omega: Array
    tau3: Array
    tau4: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, rows: CumulantRows, suprema: Suprema, radii: Array) -> Self:
        tau4, tau4_of_gradient = rows.fourth_derivative_bounds(radii, suprema.fourth, suprema.longest)
        omega = (suprema.third + tau4 * radii / 4) * radii / 3
        tau3 = suprema.third + tau4_of_gradient * radii / 3
        return cls(omega, tau3, tau4)


def radius(dimension: float, x: Array | float) -> Array:
    """r / nu of (3.3) and (3.4), for this effective dimension."""
    return (2 * math.sqrt(dimension) + np.sqrt(2 * x)) / NU


def paper_bound(
    rows: CumulantRows, root: Array, whitened: WhitenedRows, suprema: Suprema, allowance: float
) -> PaperBound:
    """The best bound over x and the prior's share, plus an `allowance` for rounding.

    `root` is that of Laplace's covariance, and `whitened` and `suprema` are in its coordinates.
    """
    candidates = [_in_one_norm(rows, suprema, whitened.p, prior_share=1)]
    candidates += _with_less_of_the_prior(rows, root, whitened, suprema)
    # If the conditions fail in every norm, the one that comes nearest to them is reported.
    best = min(candidates, key=lambda found: (found.tv or math.inf, found.omega * found.dimension))
    if best.tv is None:
        return best
    symmetric = min(found.symmetric for found in candidates if found.symmetric)
    return best._replace(tv=min(best.tv + allowance, 1.0), symmetric=min(symmetric + allowance, 1.0))


def _with_less_of_the_prior(
    rows: CumulantRows, root: Array, whitened: WhitenedRows, suprema: Suprema
) -> list[PaperBound]:
    """The bounds in the norms that count only PRIOR_SHARES of the prior, if any of them can help."""
    likelihood_shares, axes = np.linalg.eigh(whitened.information)
    likelihood_shares = np.clip(likelihood_shares, 0, 1)
    least_dimension = likelihood_shares.sum()
    # A smaller share only raises tau3. So if condition (3.11) fails even at the least dimension, it fails for all.
    may_hold = suprema.third * radius(least_dimension, TAIL_EXPONENTS[0]) * least_dimension <= 2
    if not may_hold or likelihood_shares[0] >= 1 - NEGLIGIBLE_PRIOR:
        return []
    bounds = []
    for prior_share in PRIOR_SHARES:
        curvatures = likelihood_shares + prior_share * (1 - likelihood_shares)
        if curvatures[0] > LEAST_CURVATURE:
            in_this_norm = rows.whitened(root @ (axes / np.sqrt(curvatures)))
            bounds.append(_in_one_norm(rows, Suprema.of(rows, in_this_norm), curvatures.sum(), prior_share))
    return bounds


@np.errstate(all="ignore")
def _in_one_norm(rows: CumulantRows, suprema: Suprema, p: float, prior_share: float) -> PaperBound:
    """The best bound over x, in a norm whose effective dimension is p."""
    radii = radius(p, TAIL_EXPONENTS)
    omega, tau3, tau4 = Smoothness.of(rows, suprema, radii)

    conditions = (omega <= 1 / 3) & (omega * p <= 2 / 3)
    by_theorem_33 = _total_variation(0.75 * omega * p / (1 - omega), conditions)

    conditions = (tau3 * radii <= 0.75) & (tau3 * radii * p <= 2)  # (3.11)
    gap = 1 - tau3 * radii / 3
    by_theorem_34 = _total_variation(tau3 * (p + 1) ** 1.5 / (4 * gap**1.5), conditions)
    on_symmetric_sets = _total_variation((tau3**2 * (p + 2) ** 3 + 2 * tau4 * (p + 1) ** 2) / (16 * gap**2), conditions)

    on_all_sets = np.minimum(by_theorem_33, by_theorem_34)
    best = int(on_all_sets.argmin())
    tv, theorem = _reported(on_all_sets[best]), None
    if tv is not None:
        theorem = "3.3" if by_theorem_33[best] < by_theorem_34[best] else "3.4"
    return PaperBound(
        tv=tv,
        symmetric=_reported(min(on_all_sets[best], on_symmetric_sets.min())),
        theorem=theorem,
        x=float(TAIL_EXPONENTS[best]),
        omega=float(omega[best]),
        tau3=float(tau3[best]),
        tau4=float(tau4[best]),
        dimension=float(p),
        prior_share=float(prior_share),
    )


def _total_variation(errors: Array, conditions: Mask) -> Array:
    """(3.10) at each x, or infinity where the conditions fail. The paper writes the `errors` as diamonds.

    From y = 1/3 on it says nothing, and past 1 it would turn negative. There 1 + y stands in, so that x can be ranked.
    """
    y = errors + np.exp(-TAIL_EXPONENTS)
    return np.where(conditions, np.where(y < 1 / 3, 2 * y / (1 - y), 1 + y), np.inf)


def _reported(bound: float) -> float | None:
    return min(float(bound), 1.0) if bound < math.inf else None
