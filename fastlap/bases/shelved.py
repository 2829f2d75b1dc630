"""A spline that is flat at one or both ends of the axis, where censored data give a probability but no shape."""

import numpy as np

from fastlap._core.density import splines
from fastlap._core.density.design import BLOCK, BandedDesign
from fastlap._util.types import Array, Chunks, Mask
from fastlap.bases.axes import Space
from fastlap.bases.rules import PanelRule
from fastlap.bases.spline import CUBIC, AdaptedSpline


class ShelvedSpline(AdaptedSpline):
    """Cubic B-splines, but for the first or the last interval, or both, which are flat shelves.

    The splines are those of the other intervals, cut off at each shelf, which has its indicator as one more function.
    So they still sum to one, and a shelf's probability has one coefficient, which the rest of the curve does not share.
    Several free coefficients that the data only constrain in sum would make the posterior a thin, curved ridge.

    `jump_sds` has the prior sd of the jump in the log density at the low shelf and at the high one, or zero for none.
    """

    def __init__(self, breaks: Array, axis: Space, jump_sds: tuple[float, float]) -> None:
        super().__init__(breaks, axis)
        self.jump_sds = jump_sds
        self.shelves = shelves = (jump_sds[0] > 0, jump_sds[1] > 0)
        self._breaks = breaks
        self._edges = (breaks[1] if shelves[0] else -np.inf, breaks[-2] if shelves[1] else np.inf)
        # The knots beyond an edge mirror those inside it. One more makes room for the shelf among the splines.
        inner = breaks[self._kept(len(breaks))]
        self.knots = np.pad(inner, (CUBIC + shelves[0], CUBIC + shelves[1]), "reflect", reflect_type="odd")

    @property
    def breaks(self) -> Array:
        return self._breaks

    @property
    def steps(self) -> Array:
        """A row for each shelf, which takes the coefficients to the jump at its edge, over the prior sd of that."""
        sides = np.flatnonzero(self.shelves)
        jumps = self.at(sides.astype(np.float64)) - self.at(np.array(self._edges)[sides])
        return jumps / np.array(self.jump_sds)[sides, None]

    @property
    def sites(self) -> Array:
        inner = self.breaks[self._kept(len(self.breaks))]
        return np.union1d(self.breaks, [(2 * inner[0] + inner[1]) / 3, (inner[-2] + 2 * inner[-1]) / 3])

    def at(self, u: Array) -> Array:
        values = super().at(u)
        for end, on_shelf in self._on_shelves(u):
            values[on_shelf] = 0
            values[on_shelf, end] = 1
        return values

    def series(self, u: Array, coefficients: Array) -> Array:
        values = super().series(u, coefficients)
        for end, on_shelf in self._on_shelves(u):
            values[on_shelf] = coefficients[end]
        return values

    def statistics(self, chunks: Chunks) -> Array:
        sums = np.zeros(self.size)
        for u, given in chunks:
            weights = np.ones(len(u)) if given is None else given.copy()
            for end, on_shelf in self._on_shelves(u):
                sums[end] += weights[on_shelf].sum()
                weights[on_shelf] = 0
            sums += super().statistics([(u, weights)])
        return sums

    def band(self, rule: PanelRule) -> BandedDesign:
        middles = ((rule.breaks[:-1] + rule.breaks[1:]) / 2).repeat(BLOCK)
        first, values = splines.pieces(self.knots, CUBIC, rule.points, middles)
        for end, on_shelf in self._on_shelves(middles):
            values[on_shelf] = np.eye(CUBIC + 1)[end]
        return BandedDesign(values.reshape(rule.panels, BLOCK, -1), first[::BLOCK].copy(), self.size)

    def derivative(self, order: int) -> tuple[Array, Array]:
        """Without the rows that touch a shelf, whose `steps` are no roughness."""
        rows, places = super().derivative(order)
        kept = self._kept(len(rows))
        return rows[kept], places[kept]

    def _kept(self, count: int) -> slice:
        return slice(int(self.shelves[0]), count - self.shelves[1])

    def _on_shelves(self, u: Array) -> list[tuple[int, Mask]]:
        """For each end, the index of its coefficient, and which u lie on a shelf there."""
        return [(0, u < self._edges[0]), (-1, u > self._edges[1])]
