"""Quadrature rules for the uniform law on [0, 1]."""

import functools
from typing import TypeAlias

import numpy as np

from fastlap._core.design import BLOCK
from fastlap._types import Array, Indices

MAX_NODES = 2**20
# How many times finer the rule is that checks another.
CHECK_FACTOR = 4


class MidpointRule:
    """Equally spaced nodes. The error falls geometrically for smooth periodic integrands."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.points = (np.arange(size) + 0.5) / size
        self.weights = np.full(size, 1 / size)
        self.breaks = np.linspace(0, 1, size + 1)

    def split(self, parts: int) -> "MidpointRule":
        return MidpointRule(self.size * parts)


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


Rule: TypeAlias = MidpointRule | PanelRule


@functools.cache
def _gauss_blocks() -> tuple[Array, Array]:
    """Row k holds the k-point rule on [0, 1]."""
    points, weights = np.full((BLOCK + 1, BLOCK), 0.5), np.zeros((BLOCK + 1, BLOCK))
    for order in range(1, BLOCK + 1):
        roots, masses = np.polynomial.legendre.leggauss(order)
        points[order, :order], weights[order, :order] = (roots + 1) / 2, masses / 2
    return points, weights
