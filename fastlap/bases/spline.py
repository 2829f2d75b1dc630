"""B-splines on equally spaced knots."""

import functools
import math
from typing import Any, Self

import numpy as np

from fastlap import _checks
from fastlap._core.design import BLOCK, BandedDesign
from fastlap._core.log_density import Partition
from fastlap._types import Array, Chunks, Indices
from fastlap.bases.base import Basis, Penalty
from fastlap.bases.moments import equivalent_points
from fastlap.bases.rules import PanelRule, Rule


class BSpline(Basis):
    """`size` B-splines of `degree` (0 to 7) on equally spaced knots, which carry on past the bounds, as in P-splines.

    They sum to one, so adding a constant to every coefficient leaves a density as it is.
    """

    label = "spline"
    sums_to_one = True

    def __init__(self, size: int, bounds: Any, degree: int = 3) -> None:
        self.degree = _checks.count("degree", degree, 0, 7)
        super().__init__(_checks.count("size", size, max(2, self.degree + 1), self.max_size), bounds)
        self.intervals = self.size - self.degree

    def __repr__(self) -> str:
        return f"BSpline({self.size}, {self.axis}, degree={self.degree})"

    def at(self, u: Array) -> Array:
        first = self._interval(u)
        result = np.zeros((len(u), self.size))
        np.put_along_axis(result, first[:, None] + np.arange(self.degree + 1), self._pieces(u, first), axis=1)
        return result

    def series(self, u: Array, coefficients: Array) -> Array:
        result = np.zeros((len(u), *coefficients.shape[1:]))
        for rows in self._blocks(len(u)):
            first = self._interval(u[rows])
            for d, piece in enumerate(self._pieces(u[rows], first).T):
                result[rows] += (piece * coefficients[first + d].T).T
        return result

    def statistics(self, chunks: Chunks) -> Array:
        offsets, weights = equivalent_points(chunks, self.intervals, self.degree)
        by_interval = weights @ _nonzero_splines(offsets, self.degree)
        return np.sum([np.pad(sums, (d, self.degree - d)) for d, sums in enumerate(by_interval.T)], axis=0)

    def halved(self, statistics: Array) -> tuple["BSpline", Array]:
        """The basis with every other knot, and its statistics: each of its splines is a binomial sum of these."""
        degree = self.degree
        binomials = [math.comb(degree + 1, k) / 2**degree for k in range(degree + 2)]
        return BSpline(self.intervals // 2 + degree, self.axis, degree), np.convolve(statistics, binomials)[1::2].copy()

    def rule(self, nodes: int | None = None) -> PanelRule:
        if nodes is None:
            parts = math.ceil(32 / self.intervals)
        else:
            parts = math.ceil(_checks.count("nodes", nodes, self.intervals) / (BLOCK * self.intervals))
        return PanelRule(np.linspace(0, 1, self.intervals * parts + 1), nodes)

    def band(self, rule: PanelRule) -> BandedDesign:
        first = self._interval((rule.breaks[:-1] + rule.breaks[1:]) / 2)
        values = self._pieces(rule.points, first.repeat(BLOCK))
        return BandedDesign(values.reshape(rule.panels, BLOCK, -1), first, self.size)

    def partition(self, rule: Rule) -> Partition:
        assert isinstance(rule, PanelRule)
        return Partition(self.band(rule), rule.weights)

    def roughness(self, order: int) -> Penalty:
        if order >= self.size:
            raise ValueError(f"Roughness of order {order} needs more than {self.size} splines; lower the order.")
        return _difference_penalty(self.size, order)

    def truncated(self, size: int) -> Self:
        raise ValueError(
            "Truncation would drop the B-splines at one end of the bounds. Use Roughness, or a smaller BSpline."
        )

    def _interval(self, u: Array) -> Indices:
        return np.clip((u * self.intervals).astype(np.intp), 0, self.intervals - 1)

    def _pieces(self, u: Array, interval: Indices) -> Array:
        return _nonzero_splines(u * self.intervals - interval, self.degree)


def _nonzero_splines(t: Array, degree: int) -> Array:
    """The degree + 1 splines that are nonzero at t in [0, 1] of an interval, by the Cox-de Boor recursion."""
    values = np.zeros((degree + 1, len(t)))
    values[0] = 1
    for k in range(1, degree + 1):
        rising = values[:k] * (t + np.arange(k - 1, -1, -1)[:, None]) / k
        values[:k] -= rising
        values[1 : k + 1] += rising
    return values.T


@functools.lru_cache(maxsize=32)
def _difference_penalty(size: int, order: int) -> Penalty:
    polynomials, _ = np.linalg.qr(np.vander(np.linspace(-1, 1, size), order, increasing=True))
    # det(D D') is the product over j < order of C(size + j, 2j + 1) / C(2j, j).
    log_determinant = sum(math.log(math.comb(size + j, 2 * j + 1) / math.comb(2 * j, j)) for j in range(order))
    return Penalty(np.ones(size - order), order, polynomials[:, 1:].T / math.sqrt(size), log_determinant)
