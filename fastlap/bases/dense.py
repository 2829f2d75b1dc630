"""Bases with no structure for the quadrature to use: Legendre polynomials, and the user's own functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.density.design import BLOCK
from fastlap._core.density.legendre import orthonormal_legendre
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.portable import Portable
from fastlap._util.types import Array
from fastlap.bases.axes import Axis
from fastlap.bases.base import Basis, Penalty
from fastlap.bases.panels import resolving_breaks
from fastlap.bases.rules import Nodes, PanelRule, ProductRule, Rule, gauss, per_axis
from fastlap.bases.spaces import ProductSpace

# Each Hessian of a dense basis costs nodes times size^2, and the nodes grow with the size.
MAX_DENSE_SIZE = 1024
# Legendre's first rule has a panel for each degree, and this many more, since exp of a polynomial varies faster than
# the polynomial does. It is not critical, as the rule is refined wherever it falls short.
EXTRA_PANELS = 32
# Past this many nodes a single Gauss rule is slow to find, by an eigenproblem of that size, and panels are used.
MAX_GAUSS_NODES = 256
# The grid of a Dictionary grows as a power of its columns. With six, the first has only four nodes to an axis.
MAX_COLUMNS = 6
# That first grid has this many nodes, which is a whole square, cube, fourth power and sixth power.
FIRST_GRID_NODES = 4096
# A Dictionary's function is first called at this many points, to learn its size. They keep clear of the bounds.
TRIAL_POINTS = 7


class Legendre(Basis):
    """The Legendre polynomials sqrt(2j + 1) P_j(2u - 1) for j = 1..size, where u is x mapped to [0, 1].

    Parameters
    ----------
    size : int
        The highest degree, at most 1024. With 2, the density is a truncated normal one.
    bounds : (low, high)
        The finite interval of x that is mapped to [0, 1].

    Examples
    --------
    >>> fl.bases.Legendre(2, (0, 10))([0, 10]).round(3)
    array([[-1.732,  2.236],
           [ 1.732,  2.236]])
    """

    label = "legendre"
    max_size = MAX_DENSE_SIZE

    def at(self, u: Array) -> Array:
        return orthonormal_legendre(u, self.size).T

    def rule(self, nodes: int | None = None) -> Rule:
        # The polynomials oscillate evenly in arccos(2u - 1), so the panels are equal in that angle.
        panels = math.ceil(nodes / BLOCK) if nodes else self.size + EXTRA_PANELS
        return PanelRule((1 - np.cos(np.linspace(0, np.pi, panels + 1))) / 2, nodes)

    def factor_rule(self, nodes: int) -> Nodes:
        return gauss(nodes) if nodes <= MAX_GAUSS_NODES else super().factor_rule(nodes)

    def roughness(self, order: int) -> Penalty:
        # The integral of (u (1 - u))^k (k-th derivative)^2 is diagonal here, with entries (j + k)! / (j - k)!.
        return Penalty.diagonal(np.sqrt([float(math.perm(j + order, 2 * order)) for j in range(1, self.size + 1)]))


class Dictionary(Basis):
    """Any functions of x.

    They are code and not data, so a density on a Dictionary can be pickled but not saved.

    Parameters
    ----------
    function : callable
        Takes a vector of n values in the units of x, and returns a finite (n, size) matrix, with size at most 1024.
        With d columns it takes an (n, d) matrix, and must be smooth.
    bounds : (low, high), or a sequence of them
        The finite support. For d columns, at most six, give a pair for each.

    Attributes
    ----------
    function : callable
        As it was given.

    Examples
    --------
    These two terms make the density a gamma one, cut off at the bounds.

    >>> basis = fl.bases.Dictionary(lambda x: np.column_stack([np.log(x), x]), (0.01, 30))
    >>> basis([1.0, 2.0]).round(3)
    array([[0.   , 1.   ],
           [0.693, 2.   ]])
    """

    label = "function"
    max_size = MAX_DENSE_SIZE

    def __init__(self, function: Callable[[Array], ArrayLike], bounds: Any) -> None:
        if not callable(function):
            raise TypeError(f"function must be a callable that maps n values to an (n, size) matrix, not {function!r}.")
        if checks.is_pairs(bounds):
            checks.count("The number of pairs in bounds", len(bounds), 1, MAX_COLUMNS)
            axes = [Axis(*checks.bounds(pair, finite=True)) for pair in bounds]
            bounds = ProductSpace(axes) if len(axes) > 1 else axes[0]
        super().__init__(1, bounds)
        self._function_name = getattr(function, "__name__", "function")
        self._function = Portable(function, f"the Dictionary's function {self._function_name}")
        trial = (0.5 + TRIAL_POINTS * self.axis.lattice(TRIAL_POINTS)) / (TRIAL_POINTS + 1)
        self.size = checks.count("The number of functions", self._checked_values(trial).shape[1], 1, self.max_size)

    @property
    def function(self) -> Callable[[Array], ArrayLike]:
        """The function that was given."""
        return self._function.get()

    def in_words(self) -> str:
        return f"{self.size} functions given by {self._function_name}"

    def __repr__(self) -> str:
        return f"Dictionary({self._function_name}, {self.axis})"

    def at(self, u: Array) -> Array:
        return self._checked_values(u)[:, : self.size]

    def rule(self, nodes: int | None = None) -> Rule:
        columns = self.axis.dimensions
        if columns > 1:
            return ProductRule.of_sizes([gauss] * columns, per_axis(nodes or FIRST_GRID_NODES, columns))
        if nodes:
            return PanelRule(np.linspace(0, 1, math.ceil(nodes / BLOCK) + 1), nodes)
        return PanelRule(self._breaks)

    def roughness(self, order: int) -> Penalty:
        raise ValueError("Roughness needs derivatives, which a Dictionary does not have. Use Normal or Sobolev.")

    @cached_property
    def _breaks(self) -> Array:
        return resolving_breaks(self.at, self.size)

    def _checked_values(self, u: Array) -> Array:
        """The user's function at these u, as a finite matrix."""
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
