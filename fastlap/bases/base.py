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

# A table of the functions at the quadrature nodes may take 1 GiB.
MAX_TABLE_ENTRIES = 2**27
# The matrix of functions at many points is formed in blocks of 1 MiB, which stay in the cache.
BLOCK_ENTRIES = 2**17
# The Hessian of this many coefficients takes 128 MiB, and about a second to factor.
MAX_SIZE = 4096
# The first rule along an axis of a Tensor has this many nodes for each function, and at least LEAST_FACTOR_NODES.
# Neither is critical: a rule that is too coarse is refined, at the price of another search for the mode.
FACTOR_NODES_PER_FUNCTION = 2.5
LEAST_FACTOR_NODES = 20


class Penalty(NamedTuple):
    """The roughness of a log density, as a quadratic form in its coefficients v.

    It is |scales * (differences of v of this order)|^2, or |scales * (directions @ v)|^2 if there are `directions`.

    Attributes
    ----------
    trends
        Orthogonal rows that span what the penalty leaves free, apart from a constant. Each maps v to the root mean
        square amplitude of one trend.
    log_determinant
        That of the quadratic form on the directions that it penalises.
    """

    scales: Array
    order: int
    trends: Array
    log_determinant: float
    directions: Array | None = None

    def root(self) -> Array:
        """The matrix R for which the roughness is |R v|^2, without its rows of zeros."""
        rows = self.directions
        if rows is None:
            rows = np.diff(np.eye(len(self.scales) + self.order), self.order, axis=0)
        return (self.scales[:, None] * rows)[self.scales > 0]

    @classmethod
    def diagonal(cls, scales: Array) -> "Penalty":
        """The penalty |scales * v|^2, for an orthonormal basis."""
        free = np.flatnonzero(scales == 0)
        trends = (np.arange(len(scales)) == free[:, None]).astype(np.float64)
        return cls(scales, 0, trends, 2 * float(np.log(scales[scales > 0]).sum()))


class Basis(ABC):
    """A set of functions whose weighted sum is a log density.

    Call a basis with n values of x for the (n, size) matrix of its functions there. A subclass works in u, which is x
    mapped to [0, 1], and defines `at`, `rule` and `roughness`. A density on such a subclass cannot be saved.

    Parameters
    ----------
    size : int
        The number of functions.
    bounds : (low, high)
        The finite interval of x on which they are defined.

    Attributes
    ----------
    size : int
        The number of functions.
    bounds : tuple
        The pair (low, high), or such a pair for each column.
    names : list of str
        The name of each function's coefficient.

    Examples
    --------
    >>> basis = fl.bases.Legendre(2, (0, 10))
    >>> basis.names
    ['legendre[1]', 'legendre[2]']
    >>> basis([2.0, 5.0, 9.0]).shape
    (3, 2)
    """

    label: str  # the stem of the coefficients' names
    max_size = MAX_SIZE
    tabulated = True  # whether `partition` holds a table that grows as nodes times size

    def __init__(self, size: int, bounds: Any) -> None:
        self.size = checks.count("size", size, 1, self.max_size)
        self.axis = bounds if isinstance(bounds, Space) else Axis(*checks.bounds(bounds, finite=True))

    @property
    def bounds(self) -> Any:
        """The pair (low, high), or such a pair for each column."""
        return self.axis.bounds

    @property
    def names(self) -> list[str]:
        """The name of each function's coefficient."""
        return [f"{self.label}[{j}]" for j in range(1, self.size + 1)]

    def __call__(self, x: ArrayLike) -> Array:
        """Evaluate the functions.

        Parameters
        ----------
        x : array_like
            Values within the bounds. With several columns, those lie along the last axis.

        Returns
        -------
        ndarray
            The functions at each value or row of x, along a new last axis. A single x gives one row.
        """
        x = np.atleast_1d(checks.finite_array("x", x))
        points, shape = checks.points("x", x, self.axis.dimensions)
        checks.result_shape(f"x of shape {x.shape}", len(points), self.size)
        checks.refuse_entries("x", x, self.axis.outside(x), f"outside the bounds {self.bounds}", "Widen the bounds.")
        return self.at(self.axis.to_unit(points)).reshape(*(shape or (1,)), self.size)

    def in_words(self) -> str:
        """Describe the functions for a printout, without their bounds.

        Returns
        -------
        str
            A phrase that can follow "Basis:".
        """
        return f"{self.size} {type(self).__name__} functions"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size}, {self.axis})"

    @abstractmethod
    def at(self, u: Array) -> Array:
        """Evaluate the functions on the unit scale, with no checks.

        Parameters
        ----------
        u : ndarray of shape (n,) or (n, columns)
            Points in [0, 1], or in the unit cube.

        Returns
        -------
        ndarray of shape (n, size)
            A row for each point.
        """

    @abstractmethod
    def rule(self, nodes: int | None = None) -> Rule:
        """Build a quadrature rule that normalises the densities of this basis.

        Parameters
        ----------
        nodes : int, optional
            The rule must have exactly this many. By default the basis chooses.

        Returns
        -------
        Rule
            Nodes in u, with weights that sum to one.
        """

    @abstractmethod
    def roughness(self, order: int) -> Penalty:
        """Build the penalty on a derivative of the log density.

        Parameters
        ----------
        order : int
            Which derivative, from 1 up.

        Returns
        -------
        Penalty
            A quadratic form in the coefficients, with the trends that it leaves free.
        """

    @property
    def level(self) -> Array | None:
        """The coefficients, each zero or one, of the constant function. None if the basis does not hold it."""
        return None

    @property
    def interpolation_knots(self) -> Array | None:
        """Knots in u between which the functions are cubics, if they are close enough to interpolate a band on."""
        return None

    @property
    def factors(self) -> tuple["Basis", ...]:
        """The bases of which this one is the product. Unless it is a Tensor, that is itself alone."""
        return (self,)

    @property
    def factor_nodes(self) -> int:
        """How many nodes its axis needs at first, as a factor of a Tensor."""
        return max(LEAST_FACTOR_NODES, math.ceil(FACTOR_NODES_PER_FUNCTION * self.size))

    def factor_rule(self, nodes: int) -> Nodes:
        """Build the rule along its axis, as a factor of a Tensor.

        Parameters
        ----------
        nodes : int
            About how many it should have.

        Returns
        -------
        points, weights : ndarray
            By default, the nodes of `rule` that have any weight.
        """
        rule = self.rule(nodes)
        used = rule.weights > 0
        return rule.points[used], rule.weights[used]

    def truncated(self, size: int) -> Self:
        """Keep the first functions, as a `Truncation` prior asks.

        Override it to raise a `ValueError` if the functions are not in order of roughness.

        Parameters
        ----------
        size : int
            How many to keep.

        Returns
        -------
        Basis
            A copy of that size.
        """
        shorter = copy.copy(self)
        shorter.size = size
        return shorter

    def repeated(self, *periods: float | None) -> Self:
        """Take each column of x modulo its period.

        Parameters
        ----------
        *periods : float or None
            One for each column, with None for a column that has no period.

        Returns
        -------
        Basis
            A copy with the same functions of u.
        """
        periodic = copy.copy(self)
        periodic.axis = self.axis.repeated(list(periods))
        return periodic

    def series(self, u: Array, coefficients: Array) -> Array:
        """Evaluate `at(u) @ coefficients`, without forming the whole matrix.

        Parameters
        ----------
        u : ndarray of shape (n,) or (n, columns)
            Points in [0, 1], or in the unit cube.
        coefficients : ndarray of shape (size,) or (size, k)
            One set of coefficients, or a column for each of k.

        Returns
        -------
        ndarray of shape (n,) or (n, k)
            The weighted sums of the functions.
        """
        result = np.empty((len(u), *coefficients.shape[1:]))
        for rows in self._blocks(len(u)):
            result[rows] = self.at(u[rows]) @ coefficients
        return result

    def statistics(self, chunks: Chunks) -> Array:
        """Sum each function over a sample of u.

        The default evaluates every function at every point. Override it if the basis has a faster way.

        Parameters
        ----------
        chunks : iterable of (u, weights)
            The parts of the sample. Weights of None are all one.

        Returns
        -------
        ndarray of shape (size,)
            The weighted sums, which are the sufficient statistics.
        """
        sums = np.zeros(self.size)
        for u, weights in chunks:
            for rows in self._blocks(len(u)):
                values = self.at(u[rows])
                sums += values.sum(axis=0) if weights is None else weights[rows] @ values
        return sums

    def statistics_on(self, axis: Space, chunks: Chunks) -> Array:
        """Sum each function over a sample of x. The default maps it to u, and calls `statistics`.

        Parameters
        ----------
        axis : Space
            The map from x to u.
        chunks : iterable of (x, weights)
            The parts of the sample. Weights of None are all one.

        Returns
        -------
        ndarray of shape (size,)
            The weighted sums.
        """
        return self.statistics(axis.units(chunks))

    def partition(self, rule: Rule) -> Partition:
        """Build the compiled log-partition function.

        The default holds a dense table of the functions at the nodes. Override it if the basis has structure.

        Parameters
        ----------
        rule : Rule
            The quadrature rule.

        Returns
        -------
        Partition
            It gives the log of the normalising constant, with its derivatives in the coefficients.
        """
        return Partition(DenseDesign(self._table(rule)), rule.weights)

    def band(self, rule: PanelRule) -> BandedDesign:
        """Tabulate the functions as a band matrix, which rounded data need. By default the band is full.

        Parameters
        ----------
        rule : PanelRule
            The quadrature rule.

        Returns
        -------
        BandedDesign
            The functions at the nodes, with a block of rows for each panel.
        """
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
