"""Interpolation that a fit needs. Importing scipy.interpolate would take many times as long as a small fit."""

import numpy as np

from fastlap._core.density.splines import series
from fastlap._util.types import Array


def cubic_spline(nodes: Array, table: Array) -> tuple[Array, Array]:
    """The knots and B-spline coefficients of the not-a-knot spline through a row of the table at four or more nodes."""
    knots = np.concatenate([np.full(4, nodes[0]), nodes[2:-2], np.full(4, nodes[-1])])
    design = series(knots, 3, nodes, np.eye(len(nodes)))
    return knots, np.linalg.solve(design, table.reshape(len(nodes), -1)).reshape(table.shape)


class MonotoneCubic:
    """The piecewise cubic through three or more points that has no extreme between them (Fritsch and Butland 1984).

    It is SciPy's `PchipInterpolator`, for `nodes` that ascend.
    """

    def __init__(self, nodes: Array, values: Array) -> None:
        widths = np.diff(nodes)
        secants = np.diff(values) / widths
        before, after = secants[:-1], secants[1:]
        # An inner slope is a weighted harmonic mean of the secants on either side, or zero at an extreme.
        first_weights, second_weights = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
        slopes = np.zeros(len(nodes))
        products, divisors = before * after, first_weights * after + second_weights * before
        np.divide((first_weights + second_weights) * products, divisors, out=slopes[1:-1], where=products > 0)
        slopes[0], slopes[-1] = _end_slope(widths, secants), _end_slope(widths[::-1], secants[::-1])
        bends = (slopes[:-1] + slopes[1:] - 2 * secants) / widths
        self._nodes = nodes
        self._coefficients = np.array(
            [values[:-1], slopes[:-1], (secants - slopes[:-1]) / widths - bends, bends / widths]
        )

    def __call__(self, x: Array) -> Array:
        pieces = np.searchsorted(self._nodes[1:-1], x)
        offsets = x - self._nodes[pieces]
        constant, linear, quadratic, cubic = self._coefficients[:, pieces]
        return constant + offsets * (linear + offsets * (quadratic + offsets * cubic))


def _end_slope(widths: Array, secants: Array) -> float:
    """That of the parabola through the first three points, within the range that keeps the first piece monotone."""
    slope = ((2 * widths[0] + widths[1]) * secants[0] - widths[0] * secants[1]) / (widths[0] + widths[1])
    low, high = sorted([0, 3 * secants[0]])
    return float(min(max(slope, low), high))
