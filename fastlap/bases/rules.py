"""Quadrature rules for the uniform law on [0, 1], and on a cube."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastlap._core.density.design import BLOCK
from fastlap._util.types import Array, Indices

MAX_NODES = 2**20
# How many times finer the rule is that checks another.
CHECK_FACTOR = 4
CHECK_FACTOR_PER_AXIS = 1.25


class MidpointRule:
    """Equally spaced nodes. The error falls geometrically for smooth periodic integrands."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.points = (np.arange(size) + 0.5) / size
        self.weights = np.full(size, 1 / size)
        self.breaks = np.linspace(0, 1, size + 1)

    def split(self, parts: int) -> "MidpointRule":
        return MidpointRule(self.size * parts)

    def finer(self) -> "MidpointRule":
        return self.split(CHECK_FACTOR)


class PanelRule:
    """Gauss-Legendre on each panel between `breaks`, a block of nodes to a panel.

    Given `size`, the panels share that many nodes, and the rest of each block has weight zero.
    """

    def __init__(self, breaks: Array, size: int | None = None) -> None:
        self.breaks, self.panels = breaks, len(breaks) - 1
        self.size = size or self.panels * BLOCK
        orders = np.diff(np.arange(self.panels + 1) * self.size // self.panels)
        points, weights = _gauss_blocks()
        widths = np.diff(breaks)[:, None]
        self.points = (breaks[:-1, None] + widths * points[orders]).ravel()
        self.weights = (widths * weights[orders]).ravel()

    def split(self, parts: int, panels: Indices | slice = slice(None)) -> "PanelRule":
        """Cut these panels into equal parts. Every break stays."""
        cuts = self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * (np.arange(1, parts) / parts)
        return PanelRule(np.unique(np.concatenate([self.breaks, cuts[panels].ravel()])))

    def finer(self) -> "PanelRule":
        return self.split(CHECK_FACTOR)


Nodes: TypeAlias = tuple[Array, Array]  # points and weights


class ProductRule:
    """The grid of a rule on each axis, the last axis fastest. Each of `makers` gives a rule of a given size."""

    def __init__(self, makers: list[Callable[[int], Nodes]], counts: list[int]) -> None:
        self._makers, self._counts = makers, counts
        self.factors = [make(count) for make, count in zip(makers, counts, strict=True)]
        self.size = math.prod(len(points) for points, _ in self.factors)

    @property
    def points(self) -> Array:
        return grid([points for points, _ in self.factors])

    @property
    def weights(self) -> Array:
        return functools.reduce(np.multiply.outer, [weights for _, weights in self.factors]).ravel()

    def finer(self) -> "ProductRule":
        return ProductRule(self._makers, [math.ceil(CHECK_FACTOR_PER_AXIS * count) for count in self._counts])


Rule: TypeAlias = MidpointRule | PanelRule | ProductRule


def grid(columns: list[Array]) -> Array:
    """Every choice of a value from each, as rows."""
    return np.stack(np.meshgrid(*columns, indexing="ij"), axis=-1).reshape(-1, len(columns))


def per_axis(nodes: int, dimensions: int) -> list[int]:
    """Counts whose product is as near to `nodes` as a cube's can be."""
    return [max(1, round(nodes ** (1 / dimensions)))] * dimensions


@functools.lru_cache(maxsize=64)
def gauss(count: int) -> Nodes:
    roots, masses = np.polynomial.legendre.leggauss(count)
    return (roots + 1) / 2, masses / 2


@functools.cache
def _gauss_blocks() -> tuple[Array, Array]:
    """Row k holds the k-point rule on [0, 1]."""
    points, weights = np.full((BLOCK + 1, BLOCK), 0.5), np.zeros((BLOCK + 1, BLOCK))
    for order in range(1, BLOCK + 1):
        points[order, :order], weights[order, :order] = gauss(order)
    return points, weights
