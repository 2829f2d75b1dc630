"""What a basis must provide, with defaults that assume no structure."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.density.design import BLOCK, BandedDesign, DenseDesign
from fastlap._core.density.log_density import Partition
from fastlap._util import checks
from fastlap._util.types import Array, Chunks
from fastlap.bases.axes import Axis, Space
from fastlap.bases.rules import Nodes, PanelRule, Rule

MAX_TABLE_ENTRIES = 2**27  # 1 GiB of basis values at the nodes
BLOCK_ENTRIES = 2**17  # of the n x size matrix at a time, which then stays in cache


class Penalty(NamedTuple):
    """Roughness as |scales * (order-th differences of v)|^2, or as |scales * (directions @ v)|^2.

    `trends` spans what that leaves free, bar a constant: each row maps v to a root mean square amplitude, and the
    rows are orthogonal. `log_determinant` is that of the quadratic form on the remaining directions.
    """

    scales: Array
    order: int
    trends: Array
    log_determinant: float
    directions: Array | None = None

    def root(self) -> Array:
        """R, where the roughness is |R v|^2, without its rows of zeros."""
        rows = np.diff(np.eye(len(self.scales) + self.order), self.order, axis=0)
        return (self.scales[:, None] * (rows if self.directions is None else self.directions))[self.scales > 0]

    @classmethod
    def diagonal(cls, scales: Array) -> "Penalty":
        """For an orthonormal basis."""
        free = np.flatnonzero(scales == 0)
        trends = (np.arange(len(scales)) == free[:, None]).astype(np.float64)
        return cls(scales, 0, trends, 2 * float(np.log(scales[scales > 0]).sum()))


class Basis(ABC):
    """`size` functions on `bounds`. Subclasses work in u, which is x mapped to [0, 1] by `axis`."""

    label: str  # of the coefficients
    max_size = 4096
    tabulated = True  # whether `partition` holds a table that grows as nodes times size

    def __init__(self, size: int, bounds: Any) -> None:
        self.size = checks.count("size", size, 1, self.max_size)
        self.axis = bounds if isinstance(bounds, Space) else Axis(*checks.bounds(bounds, finite=True))

    @property
    def bounds(self) -> Any:
        return self.axis.bounds

    @property
    def level(self) -> Array | None:
        """The coefficients, each zero or one, of the constant function, if the basis holds it."""
        return None

    @property
    def factor_nodes(self) -> int:
        """How many nodes its axis needs at first, in a Tensor."""
        return max(20, math.ceil(2.5 * self.size))

    @property
    def names(self) -> list[str]:
        return [f"{self.label}[{j}]" for j in range(1, self.size + 1)]

    def __call__(self, x: ArrayLike) -> Array:
        """The functions at each x, or each row of x, along a new last axis. A single x gives one row."""
        x = np.atleast_1d(checks.finite_array("x", x))
        points, shape = checks.points("x", x, self.axis.dimensions)
        checks.result_shape(f"x of shape {x.shape}", len(points), self.size)
        checks.refuse_entries("x", x, self.axis.outside(x), f"outside the bounds {self.bounds}", "Widen the bounds.")
        return self.at(self.axis.to_unit(points)).reshape(*(shape or (1,)), self.size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size}, {self.axis})"

    @abstractmethod
    def at(self, u: Array) -> Array:
        """The (len(u), size) matrix."""

    @abstractmethod
    def rule(self, nodes: int | None = None) -> Rule:
        """The default quadrature rule, or one of exactly this many nodes."""

    @abstractmethod
    def roughness(self, order: int) -> Penalty:
        """The penalty on the order-th derivative."""

    def factor_rule(self, nodes: int) -> Nodes:
        """The rule along its axis, in a Tensor."""
        rule = self.rule(nodes)
        return rule.points[rule.weights > 0], rule.weights[rule.weights > 0]

    def truncated(self, size: int) -> Self:
        """The first `size` functions."""
        shorter = copy.copy(self)
        shorter.size = size
        return shorter

    def repeated(self, *periods: float | None) -> Self:
        """The same functions, with each column of x taken modulo its period, if it has one."""
        periodic = copy.copy(self)
        periodic.axis = self.axis.repeated(list(periods))
        return periodic

    def series(self, u: Array, coefficients: Array) -> Array:
        """at(u) @ coefficients, without the whole matrix."""
        result = np.empty((len(u), *coefficients.shape[1:]))
        for rows in self._blocks(len(u)):
            result[rows] = self.at(u[rows]) @ coefficients
        return result

    def statistics(self, chunks: Chunks) -> Array:
        """The weighted sum of the functions over a sample of u."""
        sums = np.zeros(self.size)
        for u, weights in chunks:
            for rows in self._blocks(len(u)):
                values = self.at(u[rows])
                sums += values.sum(axis=0) if weights is None else weights[rows] @ values
        return sums

    def statistics_on(self, axis: Space, chunks: Chunks) -> Array:
        """The same over a sample of x."""
        return self.statistics(axis.units(chunks))

    def partition(self, rule: Rule) -> Partition:
        """The compiled log-partition function on this rule, by whatever structure the basis has."""
        return Partition(DenseDesign(self._table(rule)), rule.weights)

    def band(self, rule: PanelRule) -> BandedDesign:
        """The functions at the nodes, panel by panel."""
        return BandedDesign(self._table(rule).reshape(-1, BLOCK, self.size), np.zeros(rule.panels, np.intp), self.size)

    def _table(self, rule: Rule) -> Array:
        refuse_large_table(rule.size, self.size, "Use fewer nodes or a smaller basis.")
        return np.ascontiguousarray(self.at(rule.points))

    def _blocks(self, n: int) -> Iterator[slice]:
        step = BLOCK_ENTRIES // self.size
        return (slice(start, start + step) for start in range(0, n, step))


def refuse_large_table(nodes: int, columns: int, remedy: str) -> None:
    if nodes * columns > MAX_TABLE_ENTRIES:
        raise ValueError(
            f"Quadrature needs a table of {nodes} x {columns} values, past the limit of {MAX_TABLE_ENTRIES}. {remedy}"
        )
