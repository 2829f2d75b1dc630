"""Theorems 3.3 and 3.4 of Spokoiny (2023), with certified constants. docs/theory.md lists the misprints corrected."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.engine.accuracy.result import PaperBound
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.rows import CumulantRows
from fastlap.engine.cumulants.whitened import WhitenedRows
from fastlap.engine.results.laplace import Laplace

NU = 2 / 3
TAIL_EXPONENTS = np.geomspace(0.5, 80, 200)  # the paper's x
# By the remark after condition (C_o), any share of the prior's precision may be counted with the likelihood's.
PRIOR_SHARES = (0.0, 0.01, 0.1)
NEGLIGIBLE_PRIOR = 1e-3


class Smoothness(NamedTuple):
    """On balls of some radii: omega of (3.5), and the tau3 and tau4 of conditions (T3) and (T4)."""

    omega: Array
    tau3: Array
    tau4: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, rows: CumulantRows, suprema: Suprema, radii: Array) -> "Smoothness":
        tau4, of_gradient = rows.fourth_derivative_bounds(radii, suprema.fourth, suprema.longest)
        return cls((suprema.third + tau4 * radii / 4) * radii / 3, suprema.third + of_gradient * radii / 3, tau4)


def radius(dimension: float, x: Array | float) -> Array:
    """r / nu of (3.3) and (3.4)."""
    return (2 * math.sqrt(dimension) + np.sqrt(2 * x)) / NU


def paper_bound(
    laplace: Laplace, rows: CumulantRows, whitened: WhitenedRows, suprema: Suprema, allowance: float
) -> PaperBound:
    """The best over x and the prior's share, plus an `allowance` for rounding. The rows are whitened by Laplace."""
    informed, axes = np.linalg.eigh(whitened.information)
    informed = np.clip(informed, 0, 1)
    candidates = [_in_one_norm(rows, suprema, whitened.p, 1)]
    # A smaller share only raises tau3, so if this fails, every share does.
    hopeful = suprema.third * radius(informed.sum(), TAIL_EXPONENTS[0]) * informed.sum() <= 2
    for share in PRIOR_SHARES if hopeful and informed[0] < 1 - NEGLIGIBLE_PRIOR else ():
        curvatures = informed + share * (1 - informed)
        if curvatures[0] > 1e-6:
            in_norm = Suprema.of(rows, rows.whitened(laplace.factor @ (axes / np.sqrt(curvatures))))
            candidates.append(_in_one_norm(rows, in_norm, curvatures.sum(), share))
    best = min(candidates, key=lambda found: (found.tv or math.inf, found.omega * found.dimension))
    if best.tv is None:
        return best
    symmetric = min(found.symmetric for found in candidates if found.symmetric)
    return best._replace(tv=min(best.tv + allowance, 1.0), symmetric=min(symmetric + allowance, 1.0))


@np.errstate(all="ignore")
def _in_one_norm(rows: CumulantRows, suprema: Suprema, p: float, share: float) -> PaperBound:
    x = TAIL_EXPONENTS
    radii = radius(p, x)
    omega, tau3, tau4 = Smoothness.of(rows, suprema, radii)
    gap, smooth = 1 - tau3 * radii / 3, (tau3 * radii <= 0.75) & (tau3 * radii * p <= 2)
    second = _total_variation(0.75 * omega * p / (1 - omega), (omega <= 1 / 3) & (omega * p <= 2 / 3))
    third = _total_variation(tau3 * (p + 1) ** 1.5 / (4 * gap**1.5), smooth)
    fourth = _total_variation((tau3**2 * (p + 2) ** 3 + 2 * tau4 * (p + 1) ** 2) / (16 * gap**2), smooth)
    both = np.minimum(second, third)
    i = int(both.argmin())
    tv, symmetric = (min(float(v), 1.0) if v < math.inf else None for v in (both[i], min(both[i], fourth.min())))
    theorem = None if tv is None else "3.3" if second[i] < third[i] else "3.4"
    return PaperBound(tv, symmetric, theorem, *map(float, (x[i], omega[i], tau3[i], tau4[i], p, share)))


def _total_variation(diamonds: Array, valid: Mask) -> Array:
    """(3.10), or infinity where the conditions fail. Past y = 1/3 it says nothing, and past 1 it turns negative."""
    y = diamonds + np.exp(-TAIL_EXPONENTS)
    return np.where(valid, np.where(y < 1 / 3, 2 * y / (1 - y), 1 + y), np.inf)
