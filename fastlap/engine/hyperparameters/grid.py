"""Values on a grid of hyperparameters."""

from typing import Any

import numpy as np

from fastlap._util.types import Array
from fastlap.bases.rules import grid
from fastlap.engine.hyperparameters.ranges import Box
from fastlap.errors import InferenceError


class Grid:
    """`nodes` are the rows of the product of `lines`. log m falls by about half a nat over each of `widths`.

    At each node there is a rough `forecast` of log m, and one of `misfits`: how far z is from standard normal.
    """

    forecast: Array
    misfits: Array

    def __init__(self, box: Box, lines: list[Array], widths: Array) -> None:
        self.box, self.lines, self.widths, self.nodes = box, lines, widths, grid(lines)

    def summed_over_first(self, box: Box) -> "Grid":
        """For the other axes, whose `box` this is."""
        rest = Grid(box, self.lines[1:], self.widths[1:])
        log_masses = self.forecast.reshape(-1, len(rest.nodes)) + np.log(np.gradient(self.lines[0]))[:, None]
        rest.forecast = np.logaddexp.reduce(log_masses)
        rest.misfits = self.misfits.reshape(log_masses.shape)[log_masses.argmax(axis=0), np.arange(len(rest.nodes))]
        return rest

    def filled(self, table: Array) -> Array:
        """A row for each node. Those that hold a NaN become the nearest that does not."""
        usable = np.flatnonzero(~np.isnan(table).any(axis=1))
        if not len(usable):
            raise InferenceError(f"The log posterior is not finite across the range of {', '.join(self.box.names)}.")
        scaled = self.nodes / self.box.lengths
        return table[usable[np.linalg.norm(scaled[:, None] - scaled[usable], axis=2).argmin(axis=1)]]

    def interpolant(self, table: Array) -> Any:
        """The cubic spline through a row of values at each node."""
        from scipy.interpolate import NdBSpline, make_interp_spline

        coefficients, knots = table.reshape(*map(len, self.lines), -1), list[Array]()
        for axis, nodes in enumerate(self.lines):
            spline = make_interp_spline(nodes, coefficients, axis=axis)
            coefficients, knots = np.moveaxis(spline.c, 0, axis), [*knots, spline.t]
        return NdBSpline(tuple(knots), np.ascontiguousarray(coefficients), 3)
