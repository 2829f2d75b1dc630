"""A likelihood's third derivative T, in the forms that turn normal draws into skewed ones."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from fastlap._util.types import Array

# A fit forms the whole tensor only up to this many coordinates, where it takes 2 MB and still fits in the cache.
MAX_FORMED_DIM = 64
# Products with T are formed for about this many entries at a time, for the same reason, but for at least so many
# vectors, so that each pass over T is shared. Neither value is critical.
BLOCK_ENTRIES = 2**18
FEWEST_VECTORS = 16
# In single precision, smaller entries are set to zero. They change no draw, and their cubes would be slow subnormals.
NEGLIGIBLE = 1e-12


class ThirdDerivative(ABC):
    """A symmetric tensor T of order three. Its `trace` is the vector of sum_j T_ijj."""

    trace: Array

    @abstractmethod
    def twice(self, vectors: Array) -> Array:
        """T[u, u, .] for each row u, in the precision of the rows."""


class Tabulated(ThirdDerivative):
    """T in one table."""

    _table: Array  # the matrix by which a row u is first multiplied

    def twice(self, vectors: Array) -> Array:
        table = self._table
        if vectors.dtype == np.float32:
            table = np.where(np.abs(table) > NEGLIGIBLE, table, 0).astype(np.float32)
        result = np.empty_like(vectors)
        step = FEWEST_VECTORS + BLOCK_ENTRIES // (1 + table.shape[1])
        for start in range(0, len(vectors), step):
            result[start : start + step] = self._twice_by(table, vectors[start : start + step])
        return result

    @abstractmethod
    def _twice_by(self, table: Array, vectors: Array) -> Array:
        """`twice` for a block of rows, with the table in their precision."""


class WholeTensor(Tabulated):
    """T with all its entries."""

    def __init__(self, tensor: Array) -> None:
        self.tensor = tensor
        self.trace = np.einsum("ijj->i", tensor)
        self._table = tensor.reshape(len(tensor), -1)

    def __add__(self, other: Self) -> "WholeTensor":
        return WholeTensor(self.tensor + other.tensor)

    def _twice_by(self, table: Array, vectors: Array) -> Array:
        once = (vectors @ table).reshape(-1, *self.tensor.shape[1:])
        return np.einsum("ijk,ik->ij", once, vectors)


class SumOfCubes(Tabulated):
    """T = sum_k a_k^3, over the rows a_k of `terms`."""

    def __init__(self, terms: Array) -> None:
        self.terms = terms
        self.trace = np.einsum("ki,ki->k", terms, terms) @ terms
        self._table = terms.T

    def __add__(self, other: Self) -> "SumOfCubes":
        return SumOfCubes(np.vstack([self.terms, other.terms]))

    def _twice_by(self, table: Array, vectors: Array) -> Array:
        projections = vectors @ table
        return np.square(projections, out=projections) @ table.T


class WithSlices(ThirdDerivative):
    """T[u, u, u] = rest[u, u, u] + sum_k (e_k . u) (u' M_k u), for the rows e of `axes` and symmetric `matrices` M."""

    def __init__(self, rest: ThirdDerivative, axes: Array, matrices: Array) -> None:
        self._rest, self._axes, self._matrices = rest, axes, matrices
        self.trace = rest.trace + (np.einsum("kii->k", matrices) @ axes + 2 * np.einsum("kij,kj", matrices, axes)) / 3

    def twice(self, vectors: Array) -> Array:
        result = self._rest.twice(vectors)
        for axis, matrix in zip(self._axes, self._matrices, strict=True):
            images = vectors @ matrix.astype(vectors.dtype, copy=False)
            squares = np.einsum("ij,ij->i", images, vectors)
            result += (np.outer(squares, axis) + 2 * (vectors @ axis)[:, None] * images) / 3
        return result


def weighted_cubes(columns: Array, weights: Array, in_part: bool) -> ThirdDerivative:
    """T = sum_i weights_i a_i^3 for the columns a_i, as a whole tensor if that is the smaller form.

    One that is `in_part` of a sum is whole whenever the coordinates are few, so that all parts have one form and add
    without growing.
    """
    scaled = columns * np.cbrt(weights)
    dim, count = scaled.shape
    if dim <= MAX_FORMED_DIM and (in_part or dim**2 < count):
        return WholeTensor(np.stack([(scaled * row) @ scaled.T for row in scaled], axis=1))
    return SumOfCubes(scaled.T)
