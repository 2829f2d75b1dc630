"""A smooth's number of knots. It grows if it uses most of those it has, or if its residuals have a pattern."""

import math

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.regression.formula.smooths import UnfittedSmooth

# The share of its columns that a smooth's effective dimension may be, and that from which it grows twice at once.
MOST_USED, SATURATED = 0.8, 0.99
CELLS_PER_COLUMN = 4
FEWEST_ROWS_PER_CELL = 5
# A pattern counts if its chi-square is this many sds high. If chance does that, it costs only time.
PATTERN_SDS = 3.2


class Residuals:
    """The slopes of the rows' log-likelihoods at a fit, with two estimates of their variances."""

    def __init__(self, slopes: Array, curvatures: Array, counts: Array) -> None:
        self.slopes, self.squares, self.rows = slopes, np.square(slopes) / counts, counts.sum()
        # A row's variance is its information, times any overdispersion that all the rows show.
        information = np.maximum(-curvatures, 0)
        self.variances = information * max(self.squares.sum() / information.sum(), 1)


class Growing:
    """A `smooth` at its present size, for rows with these `counts`."""

    def __init__(self, unfitted: UnfittedSmooth, counts: Array) -> None:
        self._unfitted, self._counts, self._spreads = unfitted, counts, unfitted.spreads(counts)
        self._growths = 0
        self.smooth = unfitted.fitted(self._spreads, counts, 0)

    def grow(self, dimension: float, residuals: Residuals, room: int) -> int:
        """Add and count any columns that a fit of this effective `dimension` asks for, if there is `room`."""
        width = self.smooth.width
        if self._unfitted.term.knots or not (dimension > MOST_USED * width or self._has_pattern(dimension, residuals)):
            return 0
        is_saturated = dimension > SATURATED * width and len(self._spreads) == 1
        for steps in range(1 + is_saturated, 0, -1):
            larger = self._unfitted.fitted(self._spreads, self._counts, self._growths + steps)
            if 0 < larger.width - width <= room:
                self.smooth, self._growths = larger, self._growths + steps
                return larger.width - width
        return 0

    def _has_pattern(self, dimension: float, residuals: Residuals) -> bool:
        basis = self.smooth.basis
        total = min(CELLS_PER_COLUMN * basis.width, residuals.rows / (FEWEST_ROWS_PER_CELL * self.smooth.copies))
        if total < basis.width:  # the data could show nothing finer than the smooth can follow
            return False
        each = round(total ** (1 / len(basis.axes)))
        cells = np.ravel_multi_index(
            [(each * places).astype(np.intp) for places in self._places], [each] * len(basis.axes)
        )
        statistic = freedom = 0.0
        for by in self._unfitted.values.by.T:
            slopes, *variances = residuals.slopes, residuals.variances, residuals.squares
            if self.smooth.by:
                slopes, variances = by * slopes, [by * by * one for one in variances]
            sums, squares = np.bincount(cells, slopes), np.maximum(*(np.bincount(cells, one) for one in variances))
            statistic += float(np.sum(np.square(sums[squares > 0]) / squares[squares > 0]))
            freedom += np.count_nonzero(squares)
        return statistic - (freedom - dimension) > PATTERN_SDS * math.sqrt(2 * freedom)

    @cached_property
    def _places(self) -> list[Array]:
        """Each variable on a scale from zero to just under one, on which the knots lie evenly."""
        places = []
        for x, axis in zip(self._unfitted.values.arguments.T, self.smooth.basis.axes, strict=True):
            inside = axis.knots[0] + (x - axis.knots[0]) % np.ptp(axis.knots) if axis.periodic else x
            places.append(np.interp(inside, axis.knots, np.linspace(0, 1 - 1e-9, len(axis.knots))))
        return places
