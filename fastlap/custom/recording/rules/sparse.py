"""Sparse matrices: the products of constant ones with variables, and their combinations with variable weights."""

import functools
import operator
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastlap._core.tape.products import SparseProduct
from fastlap._util.types import Array
from fastlap.custom.recording.linear_algebra.products import sparse_product
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import (
    StandIn,
    array_or_number,
    as_array,
    cells_of,
    constant,
    from_cells,
    method_rule,
    rule,
)


class Diagonal:
    """A diagonal matrix of variables."""

    ndim = 2

    def __init__(self, entries: Any) -> None:
        self.entries, self.shape = entries, (len(entries), len(entries))

    @property
    def T(self) -> "Diagonal":
        return self


# A weight, which is a number or a variable, times a product of constant sparse matrices and `Diagonal` ones.
Term: TypeAlias = tuple[Any, list[Any]]


class Combination(StandIn):
    """A sparse matrix that depends on variables, as a sum of terms. It is never formed: each factor acts on its own.

    For SciPy's older classes, * is the product of matrices. Whether it `is_matrix` says if it stands for one of them.
    """

    __array_ufunc__ = None  # so that arrays leave their operators to these

    def __init__(self, terms: list[Term], is_matrix: bool) -> None:
        self._terms, self._is_matrix = terms, is_matrix
        factors = terms[0][1]
        self.shape = factors[0].shape[:-1] + factors[-1].shape[-1:]
        self.ndim = len(self.shape)

    def holds_variable(self) -> bool:
        return True

    def __add__(self, other: Any) -> Any:
        if _is_sparse(other) and other.shape == self.shape:
            return Combination(self._terms + _combination(other)._terms, self._is_matrix)
        return self._as_dense_term(other) + other

    def __radd__(self, other: Any) -> Any:
        return _combination(other) + self if _is_sparse(other) else self + other

    def _as_dense_term(self, other: Any) -> Any:
        if _is_sparse(other):
            raise ValueError("inconsistent shapes")
        if self._is_matrix or not cells_of(other).ndim:
            raise Unsupported("it adds a sparse matrix to something dense. Call its toarray() first.")
        return self.toarray()

    def __neg__(self) -> Any:
        return self.multiply(-1.0)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> "Combination":
        if _is_sparse(other) or cells_of(other).ndim:
            raise Unsupported("it multiplies a sparse matrix entry by entry. Scale the vector in its product instead.")
        scale = array_or_number(other)
        return Combination([(weight * scale, factors) for weight, factors in self._terms], self._is_matrix)

    def __mul__(self, other: Any) -> Any:
        return self.dot(other) if self._is_matrix else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        return self.__rmatmul__(other) if self._is_matrix and not _is_scalar(other) else self.multiply(other)

    def __truediv__(self, other: Any) -> Any:
        return self.multiply(1 / as_array(other))

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if _is_scalar(other) else self @ other

    def __matmul__(self, other: Any) -> Any:
        shape = other.shape if _is_sparse(other) else cells_of(other).shape
        if not shape or shape[0] != self.shape[-1]:
            raise ValueError(f"matmul: dimension mismatch between the shapes {self.shape} and {shape}")
        if _is_sparse(other):
            terms = [(a * b, left + right) for a, left in self._terms for b, right in _combination(other)._terms]
            return Combination(terms, self._is_matrix)
        parts = [
            weight * from_cells(functools.reduce(_product, reversed(factors), cells_of(other)))
            for weight, factors in self._terms
        ]
        return functools.reduce(operator.add, parts)

    def __rmatmul__(self, other: Any) -> Any:
        return _combination(other) @ self if _is_sparse(other) else (self.T @ as_array(other).T).T

    def transpose(self) -> "Combination":
        terms = [(weight, [factor.T for factor in reversed(factors)]) for weight, factors in self._terms]
        return Combination(terms, self._is_matrix)

    T = property(transpose)

    def toarray(self) -> Any:
        return self @ np.eye(self.shape[-1])

    def diagonal(self, k: int = 0) -> Any:
        return as_array(cells_of(self.toarray()).diagonal(k).copy())

    def tocsr(self, copy: bool = False) -> "Combination":
        return self

    tocsc = tocoo = tocsr

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise Unsupported("it hands on a sparse matrix that depends on a parameter. Call its toarray() first.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(sparse.csr_matrix, name):
            raise AttributeError(name)
        raise Unsupported(f"it takes {name} of a sparse matrix that depends on a parameter. Use @ or toarray().")


def _is_sparse(value: Any) -> bool:
    return isinstance(value, Combination) or sparse.issparse(constant(value))


def _is_scalar(value: Any) -> bool:
    return not _is_sparse(value) and not cells_of(value).ndim


def _combination(value: Any) -> Combination:
    if isinstance(value, Combination):
        return value
    return Combination([(1.0, [constant(value)])], sparse.isspmatrix(constant(value)))


def _product(right: Array, matrix: Any) -> Array:
    if isinstance(matrix, Diagonal):
        return cells_of(matrix.entries * as_array(right.T)).T
    if matrix.dtype.kind not in "biuf" or max(matrix.ndim, right.ndim) > 2:
        raise Unsupported("only real sparse matrices can be recorded, in products with vectors and matrices.")
    rows = (matrix if matrix.ndim == 2 else matrix.reshape(1, -1)).tocsr()
    count = rows.indptr[-1]
    width = right.shape[1] if right.ndim == 2 else 1
    operation = SparseProduct(rows.indptr, rows.indices[:count], rows.data[:count], len(right), width)
    return sparse_product(operation, right).reshape(matrix.shape[:-1] + right.shape[1:])


@rule(sparse.diags_array)
def diags_array(diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None) -> Combination:
    return _from_diagonals(diagonals, offsets, shape, is_matrix=False)


@rule(sparse.diags)
def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None) -> Combination:
    return _from_diagonals(diagonals, offsets, shape, is_matrix=True)


def _from_diagonals(diagonals: Any, offsets: Any, shape: Any, is_matrix: bool) -> Combination:
    """Each diagonal is moved to its place by a shifted identity on either side."""
    offsets = constant(offsets)
    if not np.ndim(offsets) and not cells_of(diagonals[0]).ndim:
        diagonals = [diagonals]
    pairs = list(zip((as_array(cells_of(one).flatten()) for one in diagonals), np.ravel(offsets).tolist(), strict=True))
    rows, columns = shape or [len(pairs[0][0]) + abs(pairs[0][1])] * 2
    terms: list[Term] = []
    for entries, offset in pairs:
        length = min(rows + offset, columns - offset, rows, columns)
        if len(entries) == 1:
            terms.append((entries[0], [sparse.eye_array(rows, columns, k=offset)]))
        elif len(entries) < length:
            raise ValueError(f"A diagonal of length {len(entries)} at offset {offset} does not fit {rows, columns}.")
        else:
            left = [sparse.eye_array(rows, length, k=min(offset, 0))] if length < rows else []
            right = [sparse.eye_array(length, columns, k=max(offset, 0))] if length < columns else []
            terms.append((1.0, [*left, Diagonal(entries[:length]), *right]))
    return Combination(terms, is_matrix)


def _as_combination(name: str, matrix: Any, other: Any) -> Any:
    return getattr(_combination(matrix), name)(other)


_OPERATORS = [f"__{side}{name}__" for name in ("add", "sub", "mul", "matmul") for side in ("", "r")]
for _name in [*_OPERATORS, "__truediv__", "dot", "multiply"]:
    for _kind in (sparse.sparray, sparse.spmatrix):
        method_rule(_kind, _name)(functools.partial(_as_combination, _name))
