"""Whether a smooth needs more knots: because it uses most of those it has, or because its residuals have a pattern."""

import math

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.regression.formula.smooths import Smooth, SmoothValues

MOST_USED = 0.7  # the share of its columns that a smooth's effective dimension may be
CELLS_PER_COLUMN = 4
FEWEST_ROWS_PER_CELL = 5
# A pattern counts if its chi-square is this many sds high. If chance does that, it costs only time.
PATTERN_SDS = 3.2


def needs_growth(smooth: Smooth, values: SmoothValues, dimension: float, derivatives: Array, counts: Array) -> bool:
    """`derivatives` are the rows' slopes and curvatures at the fit, where the smooth has this effective `dimension`."""
    if dimension > MOST_USED * smooth.width:
        return True
    total = min(CELLS_PER_COLUMN * smooth.basis.width, counts.sum() / (FEWEST_ROWS_PER_CELL * smooth.copies))
    if total < smooth.basis.width:  # the data could show nothing finer than the smooth can follow
        return False
    each = round(total ** (1 / len(smooth.basis.axes)))
    cells = np.zeros(len(counts), np.intp)
    for x, axis in zip(values.arguments.T, smooth.basis.axes, strict=True):
        cells = cells * each + _cells(x, axis.knots, axis.periodic, each)
    # A row's variance is its information, times any overdispersion that all the rows show.
    slopes, variances = derivatives[0], np.maximum(-derivatives[1], 0)
    variances *= max(np.sum(np.square(slopes) / counts) / variances.sum(), 1)
    statistic = freedom = 0.0
    for by in values.by.T:
        sums = np.bincount(cells, by * slopes)
        squares = np.maximum(
            np.bincount(cells, by * by * variances), np.bincount(cells, np.square(by * slopes) / counts)
        )
        statistic += float(np.sum(np.square(sums[squares > 0]) / squares[squares > 0]))
        freedom += np.count_nonzero(squares)
    return statistic - (freedom - dimension) > PATTERN_SDS * math.sqrt(2 * freedom)


def _cells(x: Array, knots: Array, is_periodic: bool, count: int) -> Indices:
    """So many cells, which divide the gaps between the knots evenly."""
    if is_periodic:
        x = knots[0] + (x - knots[0]) % np.ptp(knots)
    return np.minimum(np.interp(x, knots, np.linspace(0, count, len(knots))).astype(np.intp), count - 1)
