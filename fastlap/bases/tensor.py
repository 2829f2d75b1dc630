"""Products of one basis per column, whose log-partition function factors by axis."""

import copy
import functools
import math
from typing import Self

import numpy as np

from fastlap._core.density.composite import TensorDesign
from fastlap._core.density.log_density import Partition
from fastlap._util import checks
from fastlap._util.types import Array, Chunks
from fastlap.bases.axes import Axis
from fastlap.bases.base import Basis, Penalty, refuse_large_table
from fastlap.bases.rules import ProductRule, Rule, per_axis
from fastlap.bases.spaces import ProductSpace

# The products and the nodes both grow as a power of the columns. A fourth would leave only eight functions to each.
MAX_FACTORS = 3
# Rows of a sample at a time: enough for a matrix product to run at full speed, and few enough to stay in the cache.
BLOCK_ROWS = 2048


class Tensor(Basis):
    """Every product of one function from each of two or three bases, for x with as many columns.

    A basis that lacks the constant function gets it in first place, so that the others also appear alone. The last
    basis's index runs fastest. The product of constants alone is left out.

    Parameters
    ----------
    *bases : Basis
        One for each column. They may make at most 4096 products.

    Attributes
    ----------
    factors : tuple of Basis
        As they were given.

    Examples
    --------
    >>> basis = fl.bases.Tensor(fl.bases.Legendre(2, (0, 1)), fl.bases.Fourier(4, (0, 24)))
    >>> basis.size  # (1 + 2) (1 + 4) - 1
    14
    >>> basis([[0.5, 6.0], [0.9, 18.0]]).shape
    (2, 14)
    """

    label = "product"
    tabulated = False
    axis: ProductSpace

    def __init__(self, *bases: Basis) -> None:
        if not 2 <= len(bases) <= MAX_FACTORS:
            raise ValueError(f"Tensor takes 2 or 3 bases, not {len(bases)}. For more columns, use a Dictionary.")
        axes = []
        for basis in bases:
            checks.instance("basis", basis, Basis, "fl.bases.BSpline(10, (0, 1))")
            if not isinstance(basis.axis, Axis):
                raise ValueError(f"Each argument of Tensor must be a basis for one column, not {basis}.")
            axes.append(basis.axis)
        self._factors = bases
        # The number of functions along each axis, with any constant that is added to them.
        self.shape = tuple(basis.size + 1 if basis.level is None else basis.size for basis in bases)
        # If every factor got a constant, the first product is their product, and is skipped.
        self.skipped = 1 if all(basis.level is None for basis in bases) else 0
        size = checks.count("The number of products", math.prod(self.shape) - self.skipped, 1, self.max_size)
        super().__init__(size, ProductSpace(axes))

    def in_words(self) -> str:
        text = f"products of {' and '.join(factor.in_words() for factor in self.factors)}"
        return f"{text} along principal axes" if self.axis.mixed else text

    def __repr__(self) -> str:
        text = f"Tensor({', '.join(map(repr, self.factors))})"
        return f"{text} along principal axes" if self.axis.mixed else text

    @property
    def factors(self) -> tuple[Basis, ...]:
        return self._factors

    @property
    def level(self) -> Array | None:
        return None if self.skipped else functools.reduce(np.kron, map(_constant, self.factors))

    def at(self, u: Array) -> Array:
        return functools.reduce(_products_by_row, self._tables(list(u.T)))[:, self.skipped :]

    def series(self, u: Array, coefficients: Array) -> Array:
        # A few curves are summed over one axis at a time, which spares the table of all the products.
        curves = coefficients[0].size
        if curves >= self.shape[0]:
            return super().series(u, coefficients)
        padded = np.concatenate([np.zeros((self.skipped, curves)), coefficients.reshape(self.size, curves)])
        result = np.empty((len(u), curves))
        for rows in (slice(start, start + BLOCK_ROWS) for start in range(0, len(u), BLOCK_ROWS)):
            first, *others = self._tables(list(u[rows].T))
            sums = first @ padded.reshape(self.shape[0], -1)
            for table in others:
                sums = np.einsum("ij,ijk->ik", table, sums.reshape(*table.shape, -1))
            result[rows] = sums
        return result.reshape(len(u), *coefficients.shape[1:])

    def statistics(self, chunks: Chunks) -> Array:
        sums = np.zeros((self.shape[0], math.prod(self.shape[1:])))
        for u, weights in chunks:
            for start in range(0, len(u), BLOCK_ROWS):
                first, *others = self._tables(list(u[start : start + BLOCK_ROWS].T))
                first = first.T if weights is None else first.T * weights[start : start + BLOCK_ROWS]
                sums += first @ functools.reduce(_products_by_row, others)
        return sums.ravel()[self.skipped :]

    def rule(self, nodes: int | None = None) -> ProductRule:
        counts = per_axis(nodes, len(self.factors)) if nodes else [basis.factor_nodes for basis in self.factors]
        return ProductRule.of_sizes([basis.factor_rule for basis in self.factors], counts)

    def partition(self, rule: Rule) -> Partition:
        # The Hessian is summed one axis at a time, over that axis's pairs of functions.
        for (points, _), size in zip(rule.factors, self.shape, strict=True):
            refuse_large_table(rule.size // len(points), size**2, "Use fewer nodes or smaller bases.")
            refuse_large_table(len(points), size**2, "Use fewer nodes or smaller bases.")
        return Partition(TensorDesign(self._tables([points for points, _ in rule.factors]), self.skipped), rule.weights)

    def roughness(self, order: int) -> Penalty:
        """The sum of each axis's penalty, which is diagonal in the products of their eigenvectors."""
        squares, vectors = zip(*(_eigensystem(basis, order) for basis in self.factors), strict=True)
        scales = np.sqrt(functools.reduce(np.add.outer, squares)).ravel()
        directions = functools.reduce(np.kron, vectors)[:, self.skipped :]
        level = self.level
        trends = directions[1:][scales[1:] == 0] / (1 if level is None else math.sqrt(level.sum()))
        log_determinant = 2 * float(np.log(scales[scales > 0]).sum())
        return Penalty(scales[self.skipped :], 0, trends, log_determinant, directions[self.skipped :])

    def truncated(self, size: int) -> Self:
        raise ValueError("The products in a Tensor are in no order of frequency. Use Roughness, or smaller bases.")

    def on(self, space: ProductSpace) -> Self:
        """The same functions of u, in a space that has the same axes but may mix the columns first."""
        other = copy.copy(self)
        other.axis = space
        return other

    def _tables(self, columns: list[Array]) -> list[Array]:
        """Each factor's functions at its own column of u, after any constant that is added to them."""
        tables = []
        for basis, u, size in zip(self.factors, columns, self.shape, strict=True):
            table = basis.at(np.ascontiguousarray(u))
            tables.append(table if size == basis.size else np.column_stack([np.ones(len(table)), table]))
        return tables


def _products_by_row(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


def _constant(basis: Basis) -> Array:
    """The coefficients of the constant function along one axis."""
    level = basis.level
    return np.eye(1, basis.size + 1)[0] if level is None else level


def _eigensystem(basis: Basis, order: int) -> tuple[Array, Array]:
    """The eigenvalues of a factor's penalty, and its eigenvectors as rows, with the constant first."""
    penalty, constant = basis.roughness(order), _constant(basis)
    _, scales, vectors = np.linalg.svd(penalty.root(), full_matrices=False)
    others = np.pad(np.vstack([penalty.trends, vectors]), ((0, 0), (len(constant) - basis.size, 0)))
    rows = np.vstack([constant, others])
    return np.pad(scales**2, (1 + len(penalty.trends), 0)), rows / np.linalg.norm(rows, axis=1)[:, None]
