"""Constant sparse matrices: their products with variables, and their linear combinations with variable weights."""

import functools
import operator
from typing import Any, TypeAlias

from scipy import sparse

from fastlap._core.tape.products import SparseProduct
from fastlap._util.types import Array
from fastlap.custom.recording.linear_algebra.products import sparse_product
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import as_array, cells_of, constant, from_cells, method_rule, wrapped

Term: TypeAlias = tuple[Any, Any]  # a weight, which is a number or a variable, and a constant sparse matrix


class Combination:
    """A weighted sum of constant sparse matrices. It is never formed: each is multiplied on its own."""

    __array_ufunc__ = None  # so that arrays leave their operators to these

    def __init__(self, terms: list[Term]) -> None:
        self._terms = terms
        self.shape, self.ndim = terms[0][1].shape, terms[0][1].ndim
        # For SciPy's older classes, * is the product of matrices. A sum has the class of its first term.
        self._is_matrix = sparse.isspmatrix(terms[0][1])

    def _mapped(self, function: Any) -> "Combination":
        return Combination([(weight, function(matrix)) for weight, matrix in self._terms])

    def _weighted(self, function: Any) -> Any:
        return functools.reduce(operator.add, [weight * function(matrix) for weight, matrix in self._terms])

    def __add__(self, other: Any) -> Any:
        if _is_sparse(other) and other.shape == self.shape:
            return Combination(self._terms + _combination(other)._terms)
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
        return Combination([(weight * as_array(other)[()], matrix) for weight, matrix in self._terms])

    def __mul__(self, other: Any) -> Any:
        return self.dot(other) if self._is_matrix else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        return self.__rmatmul__(other) if self._is_matrix and not _is_scalar(other) else self.multiply(other)

    def __truediv__(self, other: Any) -> Any:
        return self.multiply(1 / as_array(other))

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if _is_scalar(other) else self @ other

    def __matmul__(self, other: Any) -> Any:
        if _is_sparse(other):
            terms = _combination(other)._terms
            return Combination([(a * b, left @ right) for a, left in self._terms for b, right in terms])
        cells = cells_of(other)
        return self._weighted(lambda matrix: from_cells(_product(matrix, cells)))

    def __rmatmul__(self, other: Any) -> Any:
        return _combination(other) @ self if _is_sparse(other) else (self.T @ as_array(other).T).T

    def transpose(self) -> "Combination":
        return self._mapped(operator.attrgetter("T"))

    T = property(transpose)

    def toarray(self) -> Any:
        return self._weighted(lambda matrix: wrapped(matrix.toarray()))

    def diagonal(self, k: int = 0) -> Any:
        return self._weighted(lambda matrix: wrapped(matrix.diagonal(k)))

    def tocsr(self, copy: bool = False) -> "Combination":
        return self

    tocsc = tocoo = tocsr

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise Unsupported("it hands on a sparse matrix that depends on a parameter. Call its toarray() first.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._terms[0][1], name):
            raise AttributeError(name)
        raise Unsupported(f"it takes {name} of a sparse matrix that depends on a parameter. Use @ or toarray().")


def _is_sparse(value: Any) -> bool:
    return isinstance(value, Combination) or sparse.issparse(constant(value))


def _is_scalar(value: Any) -> bool:
    return not _is_sparse(value) and not cells_of(value).ndim


def _combination(value: Any) -> Combination:
    return value if isinstance(value, Combination) else Combination([(1.0, constant(value))])


def _product(matrix: Any, right: Array) -> Array:
    if matrix.dtype.kind not in "biuf" or max(matrix.ndim, right.ndim) > 2:
        raise Unsupported("only real sparse matrices can be recorded, in products with vectors and matrices.")
    if not right.ndim or len(right) != matrix.shape[-1]:
        raise ValueError(f"matmul: dimension mismatch between the shapes {matrix.shape} and {right.shape}")
    rows = (matrix if matrix.ndim == 2 else matrix.reshape(1, -1)).tocsr()
    count = rows.indptr[-1]
    width = right.shape[1] if right.ndim == 2 else 1
    operation = SparseProduct(rows.indptr, rows.indices[:count], rows.data[:count], len(right), width)
    return sparse_product(operation, right).reshape(matrix.shape[:-1] + right.shape[1:])


def _as_combination(name: str, matrix: Any, other: Any) -> Any:
    return getattr(_combination(matrix), name)(other)


_OPERATORS = [f"__{side}{name}__" for name in ("add", "sub", "mul", "matmul") for side in ("", "r")]
for _name in [*_OPERATORS, "__truediv__", "dot", "multiply"]:
    for _kind in (sparse.sparray, sparse.spmatrix):
        method_rule(_kind, _name)(functools.partial(_as_combination, _name))
