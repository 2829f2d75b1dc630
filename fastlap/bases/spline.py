"""B-splines: on equally spaced knots, on any knots, and round a period."""

import functools
import math
from typing import Any, Self

import numpy as np

from fastlap._core.density import splines
from fastlap._core.density.design import BLOCK, BandedDesign
from fastlap._core.density.log_density import Partition
from fastlap._util import checks
from fastlap._util.types import Array, Chunks
from fastlap.bases.axes import Space
from fastlap.bases.base import Basis, Penalty
from fastlap.bases.combined import Combined
from fastlap.bases.moments import bin_moments, equivalent_points
from fastlap.bases.rules import Nodes, PanelRule, Rule


class BSpline(Basis):
    """`size` B-splines of `degree` (0 to 7) on equally spaced knots, which carry on past the bounds, as in P-splines.

    They sum to one, so adding a constant to every coefficient leaves a density as it is.
    """

    label = "spline"

    def __init__(self, size: int, bounds: Any, degree: int = 3) -> None:
        self.degree = checks.count("degree", degree, 0, 7)
        super().__init__(checks.count("size", size, max(2, self.degree + 1), self.max_size), bounds)
        self.intervals = self.size - self.degree
        self.knots = np.arange(-self.degree, self.size + 1) / self.intervals

    @property
    def breaks(self) -> Array:
        """The knots from 0 to 1."""
        return self.knots[self.degree : self.size + 1]

    @property
    def level(self) -> Array:
        return np.ones(self.size)

    @property
    def factor_nodes(self) -> int:
        return max(4, math.ceil(24 / self.intervals)) * self.intervals

    def __repr__(self) -> str:
        return f"BSpline({self.size}, {self.axis}, degree={self.degree})"

    def at(self, u: Array) -> Array:
        first, values = splines.pieces(self.knots, self.degree, u, u)
        result = np.zeros((len(u), self.size))
        result.ravel()[(first + self.size * np.arange(len(u)))[:, None] + np.arange(self.degree + 1)] = values
        return result

    def series(self, u: Array, coefficients: Array) -> Array:
        columns = np.ascontiguousarray(coefficients).reshape(self.size, -1)
        return splines.series(self.knots, self.degree, u, columns).reshape(len(u), *coefficients.shape[1:])

    def statistics(self, chunks: Chunks) -> Array:
        evened = ((self._evened(u), weights) for u, weights in chunks)
        offsets, weights = equivalent_points(bin_moments(self.intervals, self.degree, evened))
        u = self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * offsets
        pieces = splines.pieces(self.knots, self.degree, u.ravel(), u.ravel())[1].reshape(*u.shape, -1)
        functions = np.add.outer(np.arange(self.intervals), np.arange(self.degree + 1))
        return np.bincount(functions.ravel(), (weights[:, None] @ pieces).ravel()).astype(np.float64)

    def rule(self, nodes: int | None = None) -> PanelRule:
        if nodes is None:
            parts = math.ceil(32 / self.intervals)
        else:
            parts = math.ceil(checks.count("nodes", nodes, self.intervals) / (BLOCK * self.intervals))
        steps = np.arange(self.intervals * parts + 1) / parts
        return PanelRule(np.interp(steps, np.arange(self.intervals + 1), self.breaks), nodes)

    def factor_rule(self, nodes: int) -> Nodes:
        return super().factor_rule(math.ceil(nodes / self.intervals) * self.intervals)

    def band(self, rule: PanelRule) -> BandedDesign:
        middles = (rule.breaks[:-1] + rule.breaks[1:]) / 2
        first, values = splines.pieces(self.knots, self.degree, rule.points, middles.repeat(BLOCK))
        return BandedDesign(values.reshape(rule.panels, BLOCK, -1), first[::BLOCK].copy(), self.size)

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

    def _evened(self, u: Array) -> Array:
        """u, stretched within each interval so that the knots are equally spaced."""
        return u


class AdaptedSpline(BSpline):
    """Cubic B-splines with knots at any `breaks` from 0 to 1. Beyond the ends they mirror those inside, or repeat."""

    def __init__(self, breaks: Array, axis: Space) -> None:
        super().__init__(len(breaks) + 2, axis)
        widths = np.pad(np.diff(breaks), 3, "wrap" if axis.periodic else "symmetric")
        self.knots = np.concatenate([-widths[2::-1].cumsum()[::-1], breaks, 1 + widths[-3:].cumsum()])

    def __repr__(self) -> str:
        return f"{self.size} cubic B-splines on {self.axis}, with knots placed by the data"

    @property
    def sites(self) -> Array:
        """A u for each spline, such that the values there determine the coefficients."""
        return np.insert(self.breaks, [1, -1], [self.breaks[1] / 3, (2 + self.breaks[-2]) / 3])

    def derivative(self, order: int) -> tuple[Array, Array]:
        """R such that |R v|^2 is about the integral of the squared derivative, and the u that each row belongs to.

        The derivative of a spline is a spline, whose coefficients are differences over the spans of the knots.
        """
        knots, rows = self.knots, np.eye(self.size)
        for k in range(1, order + 1):
            starts, ends = knots[k:-4], knots[4:-k]
            widths = (ends - starts) / (4 - k)
            rows = np.diff(rows, axis=0) / widths[:, None]
        return rows * np.sqrt(widths)[:, None], (starts + ends) / 2

    def _evened(self, u: Array) -> Array:
        return np.interp(u, self.breaks, np.arange(self.intervals + 1) / self.intervals)


class PeriodicSpline(Combined):
    """The same round a period: the last three splines are the first three again."""

    label = "spline"
    inner: AdaptedSpline

    def __init__(self, breaks: Array, axis: Space) -> None:
        size = len(breaks) - 1
        super().__init__(AdaptedSpline(breaks, axis), np.eye(size)[np.arange(size + 3) % size])
        self.breaks, self.sites = breaks, breaks[:-1]

    def __repr__(self) -> str:
        return f"{self.size} cubic B-splines on {self.axis}, with knots placed by the data"

    @property
    def level(self) -> Array:
        return np.ones(self.size)

    def derivative(self, order: int) -> tuple[Array, Array]:
        rows, places = self.inner.derivative(order)
        return rows[: self.size] @ self.combinations, places[: self.size]

    def roughness(self, order: int) -> Penalty:
        _, scales, directions = np.linalg.svd(
            np.diff(np.eye(self.size)[np.arange(self.size + order) % self.size], order, 0)
        )
        scales[-1] = 0
        return Penalty(scales, 0, np.empty((0, self.size)), 2 * float(np.log(scales[:-1]).sum()), directions)


@functools.lru_cache(maxsize=32)
def _difference_penalty(size: int, order: int) -> Penalty:
    polynomials, _ = np.linalg.qr(np.vander(np.linspace(-1, 1, size), order, increasing=True))
    # det(D D') is the product over j < order of C(size + j, 2j + 1) / C(2j, j).
    log_determinant = sum(math.log(math.comb(size + j, 2 * j + 1) / math.comb(2 * j, j)) for j in range(order))
    return Penalty(np.ones(size - order), order, polynomials[:, 1:].T / math.sqrt(size), log_determinant)
