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
from fastlap.bases.moments import MAX_MOMENT_DEGREE, bin_moments, equivalent_points
from fastlap.bases.rules import Nodes, PanelRule, Rule

# The statistics come from the moments of the sample in each interval, which go up to this degree.
MAX_DEGREE = MAX_MOMENT_DEGREE
CUBIC = 3
# The first rule has at least this many panels. It is not critical, as the rule is refined wherever it falls short.
LEAST_PANELS = 32
# As a factor of a Tensor, the first rule has at least this many nodes in each interval, and this many in all. Four
# Gauss nodes are the fewest that integrate the product of two cubics exactly.
FACTOR_NODES_PER_INTERVAL = 4
LEAST_FACTOR_NODES = 24


class BSpline(Basis):
    """B-splines on equally spaced knots, which carry on past the bounds, as in P-splines.

    They sum to one, so adding a constant to every coefficient leaves a density as it is.

    Parameters
    ----------
    size : int
        The number of splines, above the degree and at most 4096. The knots cut the bounds into size - degree intervals.
    bounds : (low, high)
        The finite support.
    degree : int
        From 0, for a histogram, to 7.

    Attributes
    ----------
    degree : int
        As it was given.
    knots : ndarray of shape (size + degree + 1,)
        On the scale on which the bounds are 0 and 1.

    Examples
    --------
    >>> fl.bases.BSpline(3, (0, 10), degree=1)([0, 2.5, 10])
    array([[1. , 0. , 0. ],
           [0.5, 0.5, 0. ],
           [0. , 0. , 1. ]])
    """

    label = "spline"

    def __init__(self, size: int, bounds: Any, degree: int = 3) -> None:
        self.degree = checks.count("degree", degree, 0, MAX_DEGREE)
        super().__init__(checks.count("size", size, max(2, self.degree + 1), self.max_size), bounds)
        self.intervals = self.size - self.degree
        self.knots: Array = np.arange(-self.degree, self.size + 1) / self.intervals

    @property
    def breaks(self) -> Array:
        """The knots from 0 to 1."""
        return self.knots[self.degree : self.size + 1]

    @property
    def level(self) -> Array:
        return np.ones(self.size)

    @property
    def factor_nodes(self) -> int:
        return max(FACTOR_NODES_PER_INTERVAL, math.ceil(LEAST_FACTOR_NODES / self.intervals)) * self.intervals

    def in_words(self) -> str:
        return f"{self.size} B-splines of degree {self.degree} with evenly spaced knots"

    def __repr__(self) -> str:
        return f"BSpline({self.size}, {self.axis}, degree={self.degree})"

    def at(self, u: Array) -> Array:
        first, values = splines.pieces(self.knots, self.degree, u, u)
        result = np.zeros((len(u), self.size))
        flat_firsts = first + self.size * np.arange(len(u))
        result.ravel()[flat_firsts[:, None] + np.arange(self.degree + 1)] = values
        return result

    def series(self, u: Array, coefficients: Array) -> Array:
        columns = np.ascontiguousarray(coefficients).reshape(self.size, -1)
        return splines.series(self.knots, self.degree, u, columns).reshape(len(u), *coefficients.shape[1:])

    def statistics(self, chunks: Chunks) -> Array:
        """From the moments of the sample in each interval between knots, where each spline is a polynomial."""
        evened = ((self._evened(u), weights) for u, weights in chunks)
        offsets, weights = equivalent_points(bin_moments(self.intervals, self.degree, evened))
        u = self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * offsets
        pieces = splines.pieces(self.knots, self.degree, u.ravel(), u.ravel())[1].reshape(*u.shape, -1)
        functions = np.add.outer(np.arange(self.intervals), np.arange(self.degree + 1))
        return np.bincount(functions.ravel(), (weights[:, None] @ pieces).ravel()).astype(np.float64)

    def rule(self, nodes: int | None = None) -> PanelRule:
        if nodes is None:
            parts = math.ceil(LEAST_PANELS / self.intervals)
        else:
            parts = math.ceil(checks.count("nodes", nodes, self.intervals) / (BLOCK * self.intervals))
        if parts == 1:
            return PanelRule(self.breaks, nodes)
        steps = np.arange(self.intervals * parts + 1) / parts
        return PanelRule(np.interp(steps, np.arange(self.intervals + 1), self.breaks), nodes)

    def factor_rule(self, nodes: int) -> Nodes:
        return super().factor_rule(math.ceil(nodes / self.intervals) * self.intervals)

    def band(self, rule: PanelRule) -> BandedDesign:
        middles = (rule.breaks[:-1] + rule.breaks[1:]) / 2
        first, values = splines.pieces(self.knots, self.degree, rule.points, middles.repeat(BLOCK))
        return BandedDesign(values.reshape(rule.panels, BLOCK, -1), first[::BLOCK].copy(), self.size)

    def partition(self, rule: Rule) -> Partition:
        panels = rule.as_panels()
        return Partition(self.band(panels), panels.weights)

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
    """Cubic B-splines with knots at any `breaks` from 0 to 1.

    The three knots beyond each end mirror those inside it. On a periodic axis they repeat those at the other end.
    """

    def __init__(self, breaks: Array, axis: Space) -> None:
        super().__init__(len(breaks) - 1 + CUBIC, axis, CUBIC)
        widths = breaks[1:] - breaks[:-1]
        repeated = widths if axis.periodic else np.concatenate([widths, widths[::-1]])
        widths = repeated.take(np.arange(-CUBIC, len(widths) + CUBIC), mode="wrap")
        below_zero = -widths[CUBIC - 1 :: -1].cumsum()[::-1]
        above_one = 1 + widths[-CUBIC:].cumsum()
        self.knots = np.concatenate([below_zero, breaks, above_one])

    @classmethod
    def on_knots(cls, knots: Array, axis: Space) -> Self:
        """The splines on these knots, which include the three beyond each end."""
        spline = cls(knots[CUBIC:-CUBIC], axis)
        spline.knots = knots
        return spline

    @property
    def interpolation_knots(self) -> Array:
        return self.breaks

    def in_words(self) -> str:
        return f"{self.size} cubic B-splines with knots placed by the data"

    def __repr__(self) -> str:
        return f"{self.size} cubic B-splines on {self.axis}, with knots placed by the data"

    @property
    def sites(self) -> Array:
        """A u for each spline, such that the values there determine the coefficients."""
        breaks = self.breaks
        return np.concatenate([[0, breaks[1] / 3], breaks[1:-1], [(2 + breaks[-2]) / 3, 1]])

    def derivative(self, order: int) -> tuple[Array, Array]:
        """R such that |R v|^2 is about the integral of the squared derivative, and the u that each row belongs to.

        The derivative of a spline is a spline, whose coefficients are differences over the spans of the knots.
        """
        knots, rows = self.knots, np.eye(self.size)
        for k in range(1, order + 1):
            starts, ends = knots[k : -CUBIC - 1], knots[CUBIC + 1 : -k]
            widths = (ends - starts) / (CUBIC + 1 - k)
            rows = (rows[1:] - rows[:-1]) / widths[:, None]
        return rows * np.sqrt(widths)[:, None], (starts + ends) / 2

    def _evened(self, u: Array) -> Array:
        return np.interp(u, self.breaks, np.arange(self.intervals + 1) / self.intervals)


class PeriodicSpline(Combined):
    """Cubic B-splines round a period, with knots at any `breaks`. The last three are the first three again."""

    label = "spline"
    inner: AdaptedSpline

    def __init__(self, breaks: Array, axis: Space) -> None:
        size = len(breaks) - 1
        super().__init__(AdaptedSpline(breaks, axis), np.eye(size)[np.arange(size + CUBIC) % size])
        self.breaks = breaks
        self.sites = breaks[:-1]

    def in_words(self) -> str:
        return f"{self.size} cubic B-splines with knots placed by the data"

    def __repr__(self) -> str:
        return f"{self.size} cubic B-splines on {self.axis}, with knots placed by the data"

    @property
    def level(self) -> Array:
        return np.ones(self.size)

    @property
    def interpolation_knots(self) -> Array:
        return self.breaks

    def derivative(self, order: int) -> tuple[Array, Array]:
        """As for an AdaptedSpline, with a row for each place round the period."""
        rows, places = self.inner.derivative(order)
        return rows[: self.size] @ self.combinations, places[: self.size]

    def roughness(self, order: int) -> Penalty:
        wrapped = np.eye(self.size)[np.arange(self.size + order) % self.size]
        _, scales, directions = np.linalg.svd(np.diff(wrapped, order, axis=0))
        scales[-1] = 0  # that of the constant, which is zero but for rounding
        return Penalty(scales, 0, np.empty((0, self.size)), 2 * float(np.log(scales[:-1]).sum()), directions)


@functools.lru_cache(maxsize=32)
def _difference_penalty(size: int, order: int) -> Penalty:
    """The P-spline penalty |D v|^2, where D takes differences of this order. It leaves polynomials in j free."""
    polynomials, _ = np.linalg.qr(np.vander(np.linspace(-1, 1, size), order, increasing=True))
    # det(D D') is the product over j < order of C(size + j, 2j + 1) / C(2j, j).
    log_determinant = sum(math.log(math.comb(size + j, 2 * j + 1) / math.comb(2 * j, j)) for j in range(order))
    return Penalty(np.ones(size - order), order, polynomials[:, 1:].T / math.sqrt(size), log_determinant)
