"""Bases with no structure for the quadrature to use: Legendre polynomials, and the user's own functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.density.design import BLOCK
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.portable import Portable
from fastlap._util.types import Array
from fastlap.bases.axes import Axis
from fastlap.bases.base import Basis, Penalty
from fastlap.bases.rules import Nodes, PanelRule, ProductRule, Rule, gauss, per_axis
from fastlap.bases.spaces import ProductSpace

PROBED_VALUES = 2**22
MAX_EXTRA_PANELS = 4096
MAX_COLUMNS = 6  # the grid of nodes grows as a power of this
FIRST_GRID = 4096


class Legendre(Basis):
    """sqrt(2j + 1) P_j(2u - 1) for j = 1..size, where u is x mapped from `bounds` to [0, 1]."""

    label = "legendre"
    max_size = 1024

    def at(self, u: Array) -> Array:
        return np.polynomial.legendre.legvander(2 * u - 1, self.size)[:, 1:] * np.sqrt(2 * np.arange(self.size) + 3)

    def rule(self, nodes: int | None = None) -> Rule:
        # The polynomials oscillate evenly in the angle, and so fastest at the ends.
        panels = math.ceil(nodes / BLOCK) if nodes else self.size + 32
        return PanelRule((1 - np.cos(np.linspace(0, np.pi, panels + 1))) / 2, nodes)

    def factor_rule(self, nodes: int) -> Nodes:
        return gauss(nodes) if nodes <= 256 else super().factor_rule(nodes)

    def roughness(self, order: int) -> Penalty:
        # The integral of (u (1 - u))^k (k-th derivative)^2 is diagonal here, with entries (j + k)! / (j - k)!.
        return Penalty.diagonal(np.sqrt([float(math.perm(j + order, 2 * order)) for j in range(1, self.size + 1)]))


class Dictionary(Basis):
    """Any functions: `function(x)` takes a vector of n values, in the units of x, and returns an (n, size) matrix.

    If `bounds` has a pair for each of d columns, at most six, then x has shape (n, d) and the functions must be smooth.
    """

    label = "function"
    max_size = 1024

    def __init__(self, function: Callable[[Array], ArrayLike], bounds: Any) -> None:
        if not callable(function):
            raise TypeError(f"function must be a callable that maps n values to an (n, size) matrix, not {function!r}.")
        if checks.is_pairs(bounds):
            checks.count("The number of pairs in bounds", len(bounds), 1, MAX_COLUMNS)
            axes = [Axis(*checks.bounds(pair, finite=True)) for pair in bounds]
            bounds = ProductSpace(axes) if len(axes) > 1 else axes[0]
        super().__init__(1, bounds)
        self._label = getattr(function, "__name__", "function")
        self._function = Portable(function, f"the Dictionary's function {self._label}")
        size = self._call((1 + 14 * self.axis.lattice(7)) / 16).shape[1]
        self.size = checks.count("The number of functions", size, 1, self.max_size)

    @property
    def function(self) -> Callable[[Array], ArrayLike]:
        return self._function.get()

    def __repr__(self) -> str:
        return f"Dictionary({self._label}, {self.axis})"

    def at(self, u: Array) -> Array:
        return self._call(u)[:, : self.size]

    def rule(self, nodes: int | None = None) -> Rule:
        if (dimensions := self.axis.dimensions) > 1:
            return ProductRule([gauss] * dimensions, per_axis(nodes or FIRST_GRID, dimensions))
        if nodes:
            return PanelRule(np.linspace(0, 1, math.ceil(nodes / BLOCK) + 1), nodes)
        return PanelRule(self._breaks)

    def roughness(self, order: int) -> Penalty:
        raise ValueError("Roughness needs derivatives, which a Dictionary does not have. Use Normal or Sobolev.")

    @cached_property
    def _breaks(self) -> Array:
        """Panels, halved until the polynomial through each one's nodes follows every function at many points between.

        Two quadrature rules can both miss a narrow bump or a jump near a panel's end, and so agree.
        """
        panels, nodes = max(64, self.size), PanelRule(np.array([0.0, 1.0])).points
        breaks, starts, width, ranges = [np.ones(1)], np.arange(panels) / panels, 1 / panels, None
        while len(starts) and sum(map(len, breaks)) + len(starts) < panels + MAX_EXTRA_PANELS:
            breaks.append(starts)
            probes = np.linspace(1e-13 / width, 1 - 1e-13 / width, 12 + int(width * PROBED_VALUES / panels))
            values = self.at((starts[:, None] + width * np.append(nodes, probes)).ravel()).reshape(
                len(starts), -1, self.size
            )
            ranges = np.ptp(values, axis=(0, 1)) + 1e-9 * np.abs(values).max(axis=(0, 1)) if ranges is None else ranges
            interpolate = np.vander(2 * probes - 1, BLOCK) @ np.linalg.inv(np.vander(2 * nodes - 1, BLOCK))
            errors = np.abs(interpolate @ values[:, :BLOCK] - values[:, BLOCK:]).max(axis=1)
            rough = starts[(errors > max(1e-4, 1e-10 / width) * ranges).any(axis=1) & (width > 1e-10)]
            width /= 2
            starts = np.append(rough, rough + width)
        return np.unique(np.concatenate(breaks))

    def _call(self, u: Array) -> Array:
        x = self.axis.from_unit(u)
        values = checks.floats("function(x)", self.function(x))
        if values.ndim not in (1, 2) or len(values) != len(x):
            raise ValueError(
                f"function(x) must have a row for each of the {len(x)} values of x, but has shape {values.shape}. "
                "Build it with np.column_stack."
            )
        values = values.reshape(len(x), -1)
        finite = np.isfinite(values).all(axis=1)
        if not finite.all():
            raise ValueError(
                f"function(x) is not finite at x = {x[finite.argmin()]}. Keep the bounds clear of that point."
            )
        return values
