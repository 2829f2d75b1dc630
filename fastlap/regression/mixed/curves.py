"""The whole curve of a smooth: its penalised part, and the straight one, which lies among the ordinary coefficients."""

from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.regression.formula.smooths import Smooth, SmoothValues, ones
from fastlap.regression.mixed.cases import Effects
from fastlap.regression.results.cases import Cases

CURVE_POINTS, SURFACE_POINTS = 200, 40
# An ordinary column is straight in a smooth's variables if it is this near to their span, as a share of its own sd.
STRAIGHT_WITHIN = 1e-6


class Curve(NamedTuple):
    """Draws of shape (points, draws), at the `grids` of each variable. A surface's first variable changes slowest."""

    label: str
    grids: list[Array]
    draws: Array


def straight_parts(smooth: Smooth, values: SmoothValues, cases: Cases) -> Array:
    """The matrix that takes the ordinary coefficients to those of the smooth's straight shapes, in any coding."""
    pairs = [(_lines(smooth, SmoothValues(values.arguments[rows], values.by[rows])), rows) for rows in cases.chunks()]
    first = cases.dense_design(slice(0, 1))[0]  # is taken out, so that a column far from zero keeps its digits
    gram = sum(lines.T @ lines for lines, _ in pairs)
    sums = sum(lines.T @ (cases.dense_design(rows) - first) for lines, rows in pairs)
    matrix = np.linalg.lstsq(gram, sums)[0]
    misfits = totals = 0.0
    for lines, rows in pairs:
        design = cases.dense_design(rows) - first
        misfits, totals = (
            misfits + np.square(design - lines @ matrix).sum(axis=0),
            totals + np.square(design).sum(axis=0),
        )
    return (matrix * (misfits <= STRAIGHT_WITHIN**2 * totals))[1:]


def _lines(smooth: Smooth, values: SmoothValues) -> Array:
    """A constant, and then each column of `by` times each straight shape."""
    shapes = np.ones((len(values.by), 1))
    for x, axis in zip(values.arguments.T, smooth.basis.axes, strict=True):
        if not axis.periodic:
            shapes = np.hstack([shapes, shapes * ((x - axis.knots.mean()) / np.ptp(axis.knots))[:, None]])
    return np.hstack([shapes[:, :1], (values.by[:, :, None] * shapes[:, None]).reshape(len(shapes), -1)])


def curves_of(effects: Effects, k: int, straight: Array) -> list[Curve]:
    """One for each column of smooth k's `by`. Unless a number multiplies it, each is centred over its knots."""
    smooth, start = effects.predictors.smooths[k], effects.joint.starts[len(effects.predictors.groupings) + k]
    axes, is_slope = smooth.basis.axes, smooth.by is not None and smooth.copies == 1
    penalised = effects.at(slice(start, start + smooth.width))
    of_lines = straight @ effects.ordinary[:, : effects.specification.coefficient_count].T

    def drawn(grids: list[Array], copy: int) -> Array:
        x = np.column_stack([grid.ravel() for grid in np.meshgrid(*grids, indexing="ij")])
        own = penalised.reshape(smooth.copies, smooth.basis.width, -1)[copy]
        lines = _lines(smooth, values := SmoothValues(x, ones(len(x))))[:, 1:]
        return smooth.basis.columns(values) @ own + lines @ of_lines.reshape(smooth.copies, lines.shape[1], -1)[copy]

    grids: list[Array] = [
        np.linspace(axis.knots[0], axis.knots[-1], CURVE_POINTS if len(axes) == 1 else SURFACE_POINTS) for axis in axes
    ]
    knots: list[Array] = [(axis.knots[1:] + axis.knots[:-1]) / 2 for axis in axes]
    return [
        Curve(label, grids, drawn(grids, copy) - (0 if is_slope else drawn(knots, copy).mean(axis=0)))
        for copy, label in enumerate(smooth.by.names if smooth.by else [""])
    ]
