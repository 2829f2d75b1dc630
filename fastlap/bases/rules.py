"""Quadrature rules for the uniform law on [0, 1], and on the unit cube."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastlap._core.density.design import BLOCK
from fastlap._util.grids import grid
from fastlap._util.types import Array, Indices
from fastlap.bases.tolerances import GridTolerance, LineTolerance, Tolerance

# The most nodes in one column, and in several. A pass over either takes milliseconds, and a fit makes thousands.
MAX_NODES = 2**20
MAX_GRID_NODES = 2**22
# A rule is checked by one with this many times its nodes, whose own error is then negligible beside the first's.
CHECK_FACTOR = 4
# The same for each axis of a grid. It is far less, as three axes raise it to the third power: about twice the nodes.
CHECK_FACTOR_PER_AXIS = 1.25
# A Gauss panel takes the place of this many midpoints. Its BLOCK nodes are then at least as dense as they were.
MIDPOINTS_PER_PANEL = 4
# Two rules' masses that differ by less than this share of the total differ only by rounding.
MASS_ROUNDING = 1e-14
# Refinement halves the panels whose error is within this factor of the worst. More would waste nodes, and fewer rounds.
WORST_ERROR_FACTOR = 100

Nodes: TypeAlias = tuple[Array, Array]  # points and weights


class Rule(ABC):
    """Nodes in u, with weights that sum to one.

    Attributes
    ----------
    size
        The number of nodes. `points` may hold further ones of weight zero, as padding.
    equally_spaced
        Whether the nodes are the midpoints of equal intervals of [0, 1], as an FFT needs.
    tolerance
        How closely it must agree with the `finer` rule.
    max_nodes
        The size of the largest rule of this kind.
    """

    size: int
    equally_spaced = False
    tolerance: Tolerance
    max_nodes: int

    @property
    @abstractmethod
    def factors(self) -> list[Nodes]:
        """The rule along each axis."""

    @property
    def points(self) -> Array:
        """A vector in one column. In several, a row for each node of the grid, with the last axis running fastest."""
        return self.factors[0][0]

    @property
    def weights(self) -> Array:
        """One for each of the `points`."""
        return functools.reduce(np.multiply.outer, [weights for _, weights in self.factors]).ravel()

    @abstractmethod
    def finer(self) -> "Rule":
        """The rule that checks this one."""

    @abstractmethod
    def refined(self, log_density: Callable[[Array], Array]) -> "Rule":
        """The next rule to try, if this one is too coarse for this unnormalised log density of u."""

    @property
    @abstractmethod
    def next_check_size(self) -> float:
        """About the most nodes that the rule which checks the `refined` one can have."""

    @abstractmethod
    def as_panels(self) -> "PanelRule":
        """A rule of panels that is at least as fine. Splines and rounded data need one, and have one column."""


class LineRule(Rule):
    """A rule on [0, 1], whose nodes lie in the intervals between `breaks`."""

    tolerance = LineTolerance()
    max_nodes = MAX_NODES

    def __init__(self, points: Array, weights: Array, breaks: Array, size: int) -> None:
        self._nodes = points, weights
        self.breaks = breaks
        self.size = size

    @property
    def factors(self) -> list[Nodes]:
        return [self._nodes]

    @property
    def weights(self) -> Array:
        return self._nodes[1]

    @property
    def next_check_size(self) -> float:
        return 2 * CHECK_FACTOR * self.size


class MidpointRule(LineRule):
    """Equally spaced nodes. The error falls geometrically for smooth periodic integrands."""

    equally_spaced = True

    def __init__(self, size: int) -> None:
        super().__init__((np.arange(size) + 0.5) / size, np.full(size, 1 / size), np.linspace(0, 1, size + 1), size)

    def finer(self) -> "MidpointRule":
        return MidpointRule(CHECK_FACTOR * self.size)

    def refined(self, log_density: Callable[[Array], Array]) -> "MidpointRule":
        return MidpointRule(2 * self.size)

    def as_panels(self) -> "PanelRule":
        return PanelRule(self.breaks[::MIDPOINTS_PER_PANEL])


class PanelRule(LineRule):
    """Gauss-Legendre on each panel between `breaks`, with BLOCK nodes to a panel.

    Given `size`, the panels share that many nodes, and the rest of each block has weight zero.
    """

    def __init__(self, breaks: Array, size: int | None = None) -> None:
        self.panels = len(breaks) - 1
        orders = np.diff(np.arange(self.panels + 1) * size // self.panels) if size else BLOCK
        size = size or self.panels * BLOCK
        points, weights = _gauss_blocks()
        starts, widths = breaks[:-1, None], (breaks[1:] - breaks[:-1])[:, None]
        super().__init__((starts + widths * points[orders]).ravel(), (widths * weights[orders]).ravel(), breaks, size)

    def split(self, parts: int, panels: Indices | slice = slice(None)) -> "PanelRule":
        """Cut these panels into equal parts. Every break stays."""
        cuts = self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * (np.arange(1, parts) / parts)
        return PanelRule(np.unique(np.concatenate([self.breaks, cuts[panels].ravel()])))

    def finer(self) -> "PanelRule":
        return self.split(CHECK_FACTOR)

    def refined(self, log_density: Callable[[Array], Array]) -> "PanelRule":
        """Halve the panels on whose mass the finer rule disagrees most, or all of them if it agrees on each."""
        fine = self.finer()
        heights, fine_heights = log_density(self.points), log_density(fine.points)
        peak = max(heights.max(), fine_heights.max())
        masses = (self.weights * np.exp(heights - peak)).reshape(-1, BLOCK).sum(axis=1)
        coarse_panels = np.searchsorted(self.breaks, fine.breaks[:-1], side="right") - 1
        fine_masses = np.bincount(coarse_panels.repeat(BLOCK), fine.weights * np.exp(fine_heights - peak))
        errors = np.abs(masses - fine_masses)
        if errors.max() > MASS_ROUNDING * masses.sum():
            return self.split(2, np.flatnonzero(errors > errors.max() / WORST_ERROR_FACTOR))
        return self.split(2)

    def as_panels(self) -> "PanelRule":
        return self


class ProductRule(Rule):
    """The grid of one rule on each axis. `make_finer` gives the grid that checks it, or is None if there is none."""

    tolerance = GridTolerance()
    max_nodes = MAX_GRID_NODES

    def __init__(self, factors: list[Nodes], make_finer: Callable[[], "ProductRule"] | None = None) -> None:
        self._factors = factors
        self._make_finer = make_finer
        self.size = math.prod(len(points) for points, _ in factors)

    @classmethod
    def of_sizes(cls, makers: list[Callable[[int], Nodes]], counts: list[int]) -> "ProductRule":
        """The grid for which each of `makers` gives a rule of about its count of nodes."""
        factors = [make(count) for make, count in zip(makers, counts, strict=True)]
        finer_counts = [math.ceil(CHECK_FACTOR_PER_AXIS * count) for count in counts]
        return cls(factors, functools.partial(cls.of_sizes, makers, finer_counts))

    @property
    def factors(self) -> list[Nodes]:
        return self._factors

    @property
    def points(self) -> Array:
        return grid([points for points, _ in self.factors])

    def finer(self) -> "ProductRule":
        if self._make_finer is None:
            raise ValueError("This grid is the finest that is known, so it cannot be refined.")
        return self._make_finer()

    def refined(self, log_density: Callable[[Array], Array]) -> "ProductRule":
        return self.finer()

    @property
    def next_check_size(self) -> float:
        return self.size * CHECK_FACTOR_PER_AXIS ** (2 * len(self.factors))

    def as_panels(self) -> PanelRule:
        raise TypeError(f"A rule for {len(self.factors)} columns has no panels.")


def per_axis(nodes: int, dimensions: int) -> list[int]:
    """Equal counts for the axes of a grid, whose product is as near to `nodes` as it can be."""
    return [max(1, round(nodes ** (1 / dimensions)))] * dimensions


@functools.lru_cache(maxsize=64)
def gauss(count: int) -> Nodes:
    """The Gauss-Legendre rule of this many nodes on [0, 1]."""
    roots, masses = np.polynomial.legendre.leggauss(count)
    return (roots + 1) / 2, masses / 2


@functools.cache
def _gauss_blocks() -> tuple[Array, Array]:
    """Points and weights whose row k holds the k-point rule on [0, 1], padded to BLOCK nodes by weights of zero."""
    points, weights = np.full((BLOCK + 1, BLOCK), 0.5), np.zeros((BLOCK + 1, BLOCK))
    for order in range(1, BLOCK + 1):
        points[order, :order], weights[order, :order] = gauss(order)
    return points, weights
